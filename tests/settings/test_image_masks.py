import struct
import subprocess
import sys
import zlib

import cv2
import numpy as np
import pytest

CAMERA = "cameras:\n  a:\n    source: a.mp4\n"
IMAGE = np.full((48, 64), 255, np.uint8)
IMAGE[:16, 8:32] = 0
IGNORED = 255 - IMAGE


def encode_image(suffix, image=IMAGE, *parameters):
    return cv2.imencode(suffix, image, parameters)[1].tobytes()


def make_png_with_size(width, height):
    png = encode_image(".png")
    header = b"IHDR" + struct.pack(">II", width, height) + png[24:29]
    return png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]


ENCODINGS = {
    **{suffix: encode_image(suffix) for suffix in (".pgm", ".pbm", ".png", ".jpg", ".bmp", ".webp")},
    ".gif": encode_image(".gif", cv2.cvtColor(IMAGE, cv2.COLOR_GRAY2BGR)),
    "ascii": encode_image(".pgm", IMAGE, cv2.IMWRITE_PXM_BINARY, 0),
    "comment": b"P5\n# Created by GIMP\n64 48\n255\n" + IMAGE.tobytes(),
    "maxval 1": b"P5 64 48 1\n" + (IMAGE // 255).tobytes(),
    "16 bit": encode_image(".png", IMAGE * np.uint16(257)),
    "grey levels": encode_image(".png", IMAGE // 4 + 100),
    "colour": encode_image(".ppm", cv2.cvtColor(IMAGE, cv2.COLOR_GRAY2BGR)),
    "black on transparent": encode_image(".png", np.dstack([np.zeros_like(IMAGE)] * 3 + [IGNORED])),
}


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_image_mask_ignores_black_in_any_format(load_config, tmp_path, encoding):
    (tmp_path / "mask.pgm").write_bytes(ENCODINGS[encoding])
    (mask,) = load_config(f"{CAMERA}    masks: [mask.pgm]").cameras["a"].masks
    assert np.array_equal(mask.to_array(), IGNORED)


@pytest.mark.parametrize(
    ("text", "area_count"),
    [
        ("    masks: my mask.PNG", 1),
        ("    masks: [my mask.PNG, [[0, 0], [1, 0], [1, 1]], ./my mask.PNG]", 3),
        ("    masks: {tree: {coordinates: my mask.PNG}}", 1),
        ("    masks: 0,0,1,0,1,1\ndefaults: {masks: my mask.PNG}", 2),
    ],
)
@pytest.mark.parametrize("key", ["masks", "privacy"])
def test_image_mask_works_wherever_a_polygon_does(load_config, tmp_path, key, text, area_count):
    (tmp_path / "my mask.PNG").write_bytes(ENCODINGS[".png"])
    areas = getattr(load_config(CAMERA + text.replace("masks", key)).cameras["a"], key)
    assert (areas[0].name, len(areas)) == ("my mask.PNG", area_count)


def test_image_mask_edit_changes_settings(load_config, tmp_path):
    results = []
    for image in (IMAGE, IMAGE, IGNORED):
        (tmp_path / "mask.pgm").write_bytes(encode_image(".pgm", image))
        results.append(load_config(f"{CAMERA}    masks: mask.pgm"))
    assert results[0] == results[1] != results[2]


@pytest.mark.parametrize(
    "content",
    [b"", b"not an image", ENCODINGS[".pgm"][:999], ENCODINGS[".png"][:60], make_png_with_size(30_000, 30_000), None],
    ids=["empty", "text", "truncated pgm", "truncated png", "too many pixels", "missing"],
)
def test_image_mask_issue_names_line_and_path(get_issues, tmp_path, content):
    path = tmp_path / "mask.pgm"
    if content is not None:
        path.write_bytes(content)
    (issue,) = get_issues(f"{CAMERA}    masks:\n    - 0,0,1,0,1,1\n    - mask.pgm")
    assert issue.startswith(f"6: cameras.a.masks: {f'{path} is not a file' if content is None else 'cannot decode'}")


@pytest.mark.parametrize(
    ("line", "expected"),
    [("zones: {a: {coordinates: a.png}}", "only under `masks`"), ("masks: http://u:hunter2@host/a.png", "local file")],
)
def test_image_mask_is_rejected_as_zone_or_url(get_issues, line, expected):
    (issue,) = get_issues(f"{CAMERA}    {line}")
    assert expected in issue
    assert "hunter2" not in issue


def test_image_mask_loads_without_numba(write_config, tmp_path):
    (tmp_path / "mask.pgm").write_bytes(ENCODINGS[".pgm"])
    path = write_config(f"{CAMERA}    masks: mask.pgm")
    script = (
        "import sys; from edgegmm.settings.loader.load import load_settings as l; l(sys.argv[1]); print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", script, path], text=True, timeout=60).split()
    assert "av" in modules
    assert "numba" not in modules

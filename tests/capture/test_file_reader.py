import subprocess
import wave

import cv2
import numpy as np
import pytest

from edgegmm.capture.errors import CaptureError
from edgegmm.capture.ffmpeg import frame_conversion
from edgegmm.capture.file_reader import VideoFileReader
from edgegmm.cli import main
from edgegmm.imaging.drawing import render_image
from tests.capture.clips import encode_video, hash_frame, make_solid_image, open_reader, read_all_frames, read_frame
from tests.synthetic_video import Scene, make_walker

ORANGE = (230, 120, 30)


def get_full_range_colour(image):
    y, cb, cr = (128.0 if plane is None else plane.mean() for plane in (image.y, image.cb, image.cr))
    if image.full_range:
        return y, cb, cr
    return (y - 16) * 255 / 219, (cb - 128) * 255 / 224 + 128, (cr - 128) * 255 / 224 + 128


@pytest.mark.parametrize(
    ("codec", "pix_fmt", "full_range"),
    [
        ("ffv1", "yuv420p", False),
        ("ffv1", "yuv420p", True),
        ("ffv1", "yuv422p", False),
        ("ffv1", "yuv444p", False),
        ("ffv1", "yuv420p10le", False),
        ("ffv1", "yuv420p10le", True),
        ("ffv1", "gray", True),
        ("ffv1", "gray16le", True),
        ("ffv1", "bgr0", True),
        ("mjpeg", "yuvj422p", True),
        ("png", "rgb24", True),
        ("rawvideo", "nv12", False),
    ],
)
def test_frame_converter_preserves_colour_in_every_pixel_format(tmp_path, codec, pix_fmt, full_range):
    name = "a.mov" if codec == "png" else "a.mkv"
    path = encode_video(tmp_path / name, [make_solid_image(ORANGE, 67, 45)] * 2, codec, pix_fmt, full_range=full_range)
    image = read_all_frames(path)[1].image
    y, cr, cb = cv2.cvtColor(make_solid_image(ORANGE), cv2.COLOR_RGB2YCrCb)[0, 0]
    assert image.size == (67, 45)
    assert image.y.dtype == np.uint8 and image.y.strides[1] == 1
    assert get_full_range_colour(image) == pytest.approx((y, 128, 128) if "gray" in pix_fmt else (y, cb, cr), abs=2.5)


def test_frame_converter_views_outlive_the_decoder(clip):
    with VideoFileReader(clip) as recording:
        copied = [hash_frame(frame) for frame in recording.read_frames()]
    kept = read_all_frames(clip)
    assert not kept[0].image.y.flags.owndata
    assert [hash_frame(frame) for frame in kept] == copied and len(set(copied)) > 50


def test_file_reader_converts_only_requested_frames(clip, monkeypatch):
    made, make, asked = [], frame_conversion.FrameConverter.convert_frame, []
    monkeypatch.setattr(
        frame_conversion.FrameConverter, "convert_frame", lambda *arguments: made.append(1) or make(*arguments)
    )
    frames = read_all_frames(clip, lambda time: asked.append(time) or len(asked) % 10 == 1)
    assert asked == pytest.approx(np.arange(60) / 20)
    assert len(made) == len(frames) == 6


def test_file_reader_preserves_variable_frame_times(tmp_path):
    path = encode_video(tmp_path / "a.mkv", [make_solid_image(9)] * 5, times=[500, 600, 1500, 1600, 60500])
    assert [frame.stream_time for frame in read_all_frames(path)] == pytest.approx([0, 0.1, 1, 1.1, 60])


@pytest.mark.parametrize("name", ["a.mp4", "a.ts", "a.h264", "a.avi"])
def test_file_reader_returns_b_frames_in_display_order(tmp_path, name):
    images = [make_solid_image(8 * index) for index in range(25)]
    frames = read_all_frames(
        encode_video(tmp_path / name, images, "libx264", options={"x264-params": "bframes=3:b-adapt=0"})
    )
    assert len(frames) == 25
    assert (np.diff([frame.image.y.mean() for frame in frames]) > 0).all()
    assert np.diff([frame.stream_time for frame in frames]) == pytest.approx(0.1, abs=0.07)


def test_file_reader_adds_the_rotation_tag_to_rotate(tmp_path, clip):
    image = make_solid_image(0)
    image[:, :16] = 255
    plain, tagged = encode_video(tmp_path / "plain.mp4", [image] * 2, "libx264"), tmp_path / "tagged.mp4"
    # The track's matrix, turned a quarter clockwise as a phone held upright writes it.
    identity = b"".join(value.to_bytes(4, "big", signed=True) for value in (65536, 0, 0, 0, 65536))
    turned = b"".join(value.to_bytes(4, "big", signed=True) for value in (0, 65536, 0, -65536, 0))
    before, track, after = plain.read_bytes().partition(b"tkhd")
    tagged.write_bytes(before + track + after.replace(identity, turned, 1))
    subprocess.run(["ffmpeg", "-v", "error", "-i", tagged, "-frames:v", "1", tmp_path / "shown.png"], check=True)
    image = read_all_frames(tagged)[0].image
    upright = np.rot90(image.y, -image.rotation // 90)
    assert np.array_equal(upright > 128, cv2.imread(str(tmp_path / "shown.png"), 0) > 128) and image.size == (48, 64)
    assert read_all_frames(tagged, rotate=270)[0].image.rotation == 0


def test_file_reader_sorts_images_naturally_and_ignores_other_files(tmp_path):
    for number, suffix in [(10, "png"), (9, "JPG"), (100, "bmp")]:
        cv2.imwrite(str(tmp_path / f"100%d frame{number}.{suffix}"), make_solid_image(number))
    (tmp_path / "._frame1.jpg").write_bytes(b"resource fork")
    (tmp_path / "notes.txt").write_text("hello")
    frames = read_all_frames(tmp_path)
    assert [frame.image.y.mean() for frame in frames] == pytest.approx([9, 10, 100], abs=0.4)
    assert [frame.stream_time for frame in frames] == pytest.approx([0, 0.1, 0.2])


def test_file_reader_never_parses_a_name_as_a_protocol(tmp_path, clip, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "2027-01-04T18:00 é?#.mp4").write_bytes(clip.read_bytes())
    assert len(read_all_frames("2027-01-04T18:00 é?#.mp4")) == 60


def test_file_reader_reads_a_truncated_transport_stream(tmp_path):
    path = Scene(2, [make_walker(0)]).write(tmp_path / "a.ts", keyframe_seconds=0.5)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    assert 8 <= len(read_all_frames(path)) < 20


@pytest.mark.parametrize("bad_index", [0, 1, 11, 19])
@pytest.mark.parametrize("damage", ["aspect", "empty", "text", "truncated"])
def test_file_reader_skips_and_names_a_bad_image(tmp_path, bad_index, damage):
    noise = np.random.default_rng(0).integers(0, 255, (48, 64, 3), np.uint8)
    jpeg = cv2.imencode(".jpg", noise[:36])[1].tobytes()
    bad = {"aspect": cv2.imencode(".jpg", noise)[1].tobytes(), "empty": b"", "text": b"hello", "truncated": jpeg[:1200]}
    for index in range(20):
        (tmp_path / f"{index}.jpg").write_bytes(bad[damage] if index == bad_index else jpeg)
    skips = []
    with VideoFileReader(tmp_path, on_skip=skips.append) as reader:
        assert [frame.image.size for frame in reader.read_frames()] == [(64, 36)] * 19
    assert [(skip.start_time, f"/{bad_index}.jpg" in skip.reason) for skip in skips] == [(bad_index / 10, True)]


def test_file_reader_follows_a_lasting_change_of_aspect_ratio(tmp_path):
    for index in range(20):
        cv2.imwrite(str(tmp_path / f"{index}.png"), make_solid_image(9, 64, 36 if index < 10 else 48))
    assert [frame.image.size[1] for frame in read_all_frames(tmp_path)] == [36] * 10 + [48] * 9


@pytest.mark.parametrize(("input_fps", "expected_fps"), [(None, 25), (4, 4)])
def test_file_reader_times_raw_mjpeg_by_input_fps(tmp_path, input_fps, expected_fps):
    (path := tmp_path / "a.mjpeg").write_bytes(cv2.imencode(".jpg", make_solid_image(9))[1].tobytes() * 5)
    with VideoFileReader(path, input_fps=input_fps) as reader:
        assert [frame.stream_time for frame in reader.read_frames()] == pytest.approx(np.arange(5) / expected_fps)
    assert (reader.rate, reader.rate_is_assumed) == (expected_fps, input_fps is None)


def test_replay_prints_the_assumed_rate_and_the_skipped_times(tmp_path, capsys):
    for index, image in enumerate(Scene(10, [make_walker(5, seconds=4)]).images()):
        cv2.imwrite(str(tmp_path / f"{index}.jpg"), cv2.resize(image, (320, 180)) if index == 48 else image)
    (tmp_path / "61.jpg").write_bytes(b"")
    assert main.main(["replay", str(tmp_path)]) == 0
    output, errors = capsys.readouterr()
    assert "1 event in 00:09.9" in output and "assuming 10 fps" in errors
    assert f"00:04.8 to 00:04.9 was not analysed: {tmp_path}/48.jpg is 320x180" in errors
    assert f"00:06.1 to 00:06.2 was not analysed: {tmp_path}/61.jpg" in errors
    assert main.main(["replay", str(tmp_path), "--input-fps", "20"]) == 0
    output, errors = capsys.readouterr()
    assert "in 00:05.0" in output and "assuming" not in errors


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.h264"])
def test_render_image_honours_the_sample_aspect_ratio(tmp_path, name):
    options = {"x264-params": "sar=16/11:bframes=0"}
    path = encode_video(tmp_path / name, [make_solid_image(9, 704, 576)] * 2, "libx264", options=options)
    assert render_image(read_all_frames(path)[0].image, (), 640).shape == (360, 640, 3)
    assert render_image(read_all_frames(path, rotate=90)[0].image, (), 288).shape == (512, 288, 3)
    with open_reader(path) as reader:
        assert read_frame(reader).image.display_size == (1024, 576)


def write_audio(path):
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(bytes(1600))


@pytest.mark.parametrize(
    ("name", "make", "cause"),
    [
        ("a.mp4", lambda path: None, "missing"),
        ("a.mp4", lambda path: path.touch(), "not_video"),
        ("a.mp4", lambda path: path.write_text("hello\n" * 100), "not_video"),
        ("a.txt", lambda path: path.write_text("hello there\n" * 1000), "not_video"),
        ("a.jpg", lambda path: path.write_text("hello\n" * 100), "not_video"),
        ("a.h264", lambda path: path.write_text("hello\n" * 100), "not_video"),
        ("a", lambda path: path.mkdir(), "not_video"),
        ("a.wav", write_audio, "no_video"),
        ("a.mkv", lambda path: encode_video(path, [make_solid_image(0, 8200, 16)]), "too_large"),
        ("a.pgm", lambda path: path.write_bytes(b"P5 8000 8000 255\n" + bytes(999)), "too_large"),
        ("a.pgm", lambda path: path.write_bytes(b"P5 60000 60000 255\n" + bytes(999)), "too_large"),
        ("a.y4m", lambda path: path.write_bytes(b"YUV4MPEG2 W16000 H16000 F25:1\nFRAME\n" + bytes(99)), "too_large"),
    ],
)
def test_file_reader_rejects_a_bad_file_in_one_line(tmp_path, capfd, name, make, cause):
    make(tmp_path / name)
    with pytest.raises(CaptureError) as raised:
        read_all_frames(tmp_path / name)
    assert raised.value.cause == cause
    assert name in str(raised.value) and "\n" not in str(raised.value)
    assert capfd.readouterr().err == ""


def test_decoder_skips_deblocking_only_for_large_min_area(tmp_path):
    path = Scene(0.6, [make_walker(-2)], size=(1280, 720)).write(tmp_path / "a.mp4", bit_rate=500_000)
    exact = read_all_frames(path, fast_decoding=False)
    fast = read_all_frames(path, min_area=0.001)
    assert hash_frame(fast[0]) == hash_frame(exact[0])
    assert 0 < cv2.absdiff(fast[-1].image.y, exact[-1].image.y).mean() < 1
    zone = {"coordinates": [[0, 0], [1, 0], [1, 1]], "min_area": 0.0001}
    for settings in ({"min_area": 0.0001}, {"min_area": 0.001, "zones": {"far": zone}}):
        assert hash_frame(read_all_frames(path, **settings)[-1]) == hash_frame(exact[-1])

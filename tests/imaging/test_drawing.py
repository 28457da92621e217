import cv2
import numpy as np
import pytest

from edgegmm.imaging.crop import crop_image
from edgegmm.imaging.drawing import annotate_image, draw_lines, draw_mask, redact_jpeg, render_image
from edgegmm.imaging.jpeg import decode_jpeg, encode_jpeg, read_jpeg_comment, read_jpeg_region
from edgegmm.records import FOREGROUND, SHADOW, DetectorOutput, FrameResult, PlanarImage
from edgegmm.settings.schema.camera import CameraSettings
from tests.factories import GREY, make_rectangle, make_track


@pytest.mark.parametrize("width", [1280, 640, 333, 100, 32])
def test_render_image_leaks_no_private_pixel_at_any_width(width):
    privacy = CameraSettings(privacy=[make_rectangle(0.3, 0.2, 0.7, 0.6)]).privacy
    images = []
    for secret in (0, 255):
        luma, chroma = np.full((720, 1280), 128, np.uint8), np.full((360, 640), 128, np.uint8)
        luma[144:432, 384:896] = chroma[72:216, 192:448] = secret
        images.append(render_image(PlanarImage(luma, chroma, chroma), privacy, width))
    assert np.array_equal(*images)
    assert images[0][0, 0].min() > 100


@pytest.mark.parametrize("seed", range(24))
def test_render_image_leaks_no_private_pixel_into_a_crop(seed):
    rng = np.random.default_rng(seed)
    quarter_turns = seed % 4
    privacy = CameraSettings(privacy=[make_rectangle(0.3, 0.2, 0.7, 0.6)]).privacy
    requested_region = (*rng.uniform(0, 0.25, 2), *rng.uniform(0.5, 0.75, 2))
    max_width = int(rng.choice([32, 100, 333, 1280]))
    images = []
    for secret in (0, 255):
        luma, chroma = np.full((360, 640), 128, np.uint8), np.full((180, 320), 128, np.uint8)
        luma[72:216, 192:448] = chroma[36:108, 96:224] = secret
        planes = [np.rot90(plane, quarter_turns).copy() for plane in (luma, chroma, chroma)]
        cropped, region = crop_image(PlanarImage(*planes, rotation=90 * quarter_turns), requested_region)
        assert region == pytest.approx(requested_region, abs=0.025)
        images.append(render_image(cropped, privacy, max_width, region))
    assert np.array_equal(*images)
    assert images[0].max() > 100


def test_redact_jpeg_applies_a_later_privacy_area_to_a_crop():
    region = (0.5, 0.25, 0.5, 0.5)
    jpeg = encode_jpeg(np.full((64, 128, 3), 200, np.uint8), comment="abc", region=region)
    redacted = redact_jpeg(jpeg, CameraSettings(privacy=[make_rectangle(0, 0, 0.75, 1)]).privacy)
    image = decode_jpeg(redacted)
    assert image[:, :64].max() < 5
    assert image[:, 72:].min() > 190
    assert (read_jpeg_comment(redacted), read_jpeg_region(redacted)) == ("abc", region)
    assert redact_jpeg(b"", ()) is redact_jpeg(b"not a JPEG", ()) is None


def test_draw_lines_points_the_arrow_forward():
    image = np.zeros((200, 200, 3), np.uint8)
    draw_lines(image, CameraSettings(lines={"a": {"coordinates": [[0, 0.5], [1, 0.5]]}}).lines)
    assert image[104:110, 90:110].any()
    assert not image[:97, 90:110].any()


def test_draw_mask_tints_only_labelled_pixels():
    mask = np.zeros((30, 40), np.uint8)
    mask[10:20, 10:20], mask[20:25, 10:30] = FOREGROUND, SHADOW
    image = render_image(GREY, (), 160)
    draw_mask(image, mask)
    redness = np.sign(image[..., 2].astype(int) - image[..., 0])
    assert np.array_equal(redness, np.kron((mask == FOREGROUND) * 1 - (mask == SHADOW), np.ones((4, 4))))


@pytest.mark.parametrize("width", [160, 3])
def test_annotate_image_keeps_privacy_areas_black(width):
    full_image = make_rectangle(0, 0, 1, 1)
    zones = {"Entrée 大门": {"coordinates": full_image}}
    settings = CameraSettings(zones=zones, masks=[full_image], privacy=[make_rectangle(0, 0, 0.5, 1)])
    image = render_image(GREY, settings.privacy, width)
    output = DetectorOutput(np.full((30, 40), FOREGROUND, np.uint8), (make_track((0, 0, 1, 1)),))
    annotate_image(image, FrameResult(True, frozenset(zones), detector_output=output), settings)
    assert not image[:, : width // 2].any()


def test_encode_jpeg_comment_does_not_change_image():
    image = render_image(GREY, (), 160)
    plain, commented = encode_jpeg(image), encode_jpeg(image, comment="é1")
    assert (read_jpeg_comment(plain), read_jpeg_comment(commented)) == ("", "é1")
    assert commented[6:10] == b"JFIF"
    assert np.array_equal(*(cv2.imdecode(np.frombuffer(jpeg, np.uint8), 1) for jpeg in (plain, commented)))

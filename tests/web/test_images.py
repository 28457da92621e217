"""Every image that the page serves, against privacy areas; and the crops of near misses."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from edgegmm.imaging.jpeg import encode_jpeg
from edgegmm.records import FOREGROUND, DetectorOutput, FrameResult, NearMiss, PlanarImage
from edgegmm.web import near_misses
from edgegmm.web.api import VIEWS
from tests.factories import GREY, make_frame, make_rectangle
from tests.web.fake_backend import FakeBackend, make_start_result

LEFT = make_rectangle(0, 0, 0.5, 1)
CENTRED_NEAR_MISS = NearMiss(0, (0.45, 0.45, 0.1, 0.1), "some_rule", 1, 2, "min_area", "")
BLACK_LIMIT = 24  # JPEG rings at the edge of a black area


def list_near_misses(backend):
    return backend.send_request("/api/activity").json["near_misses"]


def fetch_all_images(backend, near_miss_id):
    responses = {view: backend.send_request("/api/picture", view=view) for view in VIEWS}
    responses["thumbnail"] = backend.send_request("/api/thumbnail", id="old")
    responses["crop"] = backend.send_request("/api/crop", id=near_miss_id)
    return responses


def get_left_maximum(image):
    return image[:, : image.shape[1] // 2].mean(axis=2).max()


def observe_event_and_near_miss(backend):
    backend.observe_result(make_start_result("old", box=(0.1, 0.3, 0.8, 0.4), near_misses=(CENTRED_NEAR_MISS,)))
    return list_near_misses(backend)[0]["id"]


def test_images_black_out_privacy_area_added_after_capture(backend):
    near_miss_id = observe_event_and_near_miss(backend)
    before = backend.send_request("/api/activity").json
    assert min(get_left_maximum(response.image) for response in fetch_all_images(backend, near_miss_id).values()) > 60
    backend.send_request("/api/settings", {"privacy": [LEFT]})
    for name, response in fetch_all_images(backend, near_miss_id).items():
        assert get_left_maximum(response.image) < BLACK_LIMIT, name
        assert response.image[:, -8:].mean() > 60, name
    after = backend.send_request("/api/activity").json
    assert after["events"][0]["thumbnail"] != before["events"][0]["thumbnail"]
    assert after["near_misses"][0]["crop"] != before["near_misses"][0]["crop"]


@pytest.mark.parametrize("sample_aspect_ratio", [0.75, 1.0, 1.45])
def test_views_have_the_display_aspect_ratio(backend, sample_aspect_ratio):
    image = replace(GREY, sample_aspect_ratio=sample_aspect_ratio)
    backend.observe_result(make_start_result("old"), image=image)
    for view in VIEWS:
        height, width = backend.send_request("/api/picture", view=view).image.shape[:2]
        assert width / height == pytest.approx(image.display_size[0] / image.display_size[1], rel=0.02), view


def test_cropped_thumbnail_blacks_out_later_privacy_area_at_its_pixels(backend):
    jpeg = encode_jpeg(np.full((100, 100, 3), 200, np.uint8), region=(0.5, 0.5, 0.5, 0.5))
    backend.observe_result(make_start_result("old", jpeg=jpeg))
    backend.send_request("/api/settings", {"privacy": [make_rectangle(0, 0, 0.75, 0.75)]})
    image = backend.send_request("/api/thumbnail", id="old").image
    assert image[:50, :50].max() < BLACK_LIMIT
    assert min(image[60:].min(), image[:, 60:].min()) > 150


def test_images_keep_privacy_area_deleted_after_capture(backend):
    backend.apply_changes("drive", {"privacy": [LEFT]})
    near_miss_id = observe_event_and_near_miss(backend)
    backend.apply_changes("drive", {"privacy": []})
    responses = fetch_all_images(backend, near_miss_id)
    assert max(get_left_maximum(responses[name].image) for name in ("live", "heat", "crop")) < BLACK_LIMIT
    backend.observe_result(make_start_result("new"), 1.0)
    assert get_left_maximum(backend.send_request("/api/picture").image) > 60


@pytest.mark.parametrize("change", [{"rotate": 180}, {"source": "other.mp4"}])
def test_images_from_previous_source_or_rotation_are_withheld(backend, change):
    near_miss_id = observe_event_and_near_miss(backend)
    backend.reload_file({"drive": change})
    statuses = {name: response.status for name, response in fetch_all_images(backend, near_miss_id).items()}
    assert statuses == dict.fromkeys(VIEWS, 204) | {"thumbnail": 404, "crop": 404}
    backend.observe_result(make_start_result("new"), 1.0)
    statuses = {name: response.status for name, response in fetch_all_images(backend, near_miss_id).items()}
    assert statuses == dict.fromkeys(VIEWS, 200) | {"thumbnail": 404, "crop": 404}


def test_live_view_applies_rotation_tag_of_the_source(backend):
    backend.observe_result(make_start_result("a"), image=replace(GREY, rotation=90))
    assert backend.send_request("/api/picture").image.shape == (160, 120, 3)


def test_live_view_tints_image_mask_and_edits_keep_it(tmp_path):
    cv2.imwrite(tmp_path / "mask.png", np.repeat([[0] * 80 + [255] * 80], 120, axis=0).astype(np.uint8))
    with FakeBackend({"drive": {"masks": [str(tmp_path / "mask.png")]}}) as backend:
        form = backend.send_request("/api/edit", {"key": "masks", "before": None, "after": LEFT}).json
        assert form["values"]["masks"] == [LEFT]
        assert form["image_masks"]["masks"] == [str(tmp_path / "mask.png")]
        backend.observe_result(make_start_result("a"))
        image = backend.send_request("/api/picture").image
    assert np.ptp(image[10, 10]) > 30 > np.ptp(image[10, 150])


@pytest.mark.parametrize("delay_seconds", [0.3, 1.0, 3.5])
def test_crop_shows_object_that_left_before_the_report(backend, delay_seconds):
    visible_steps = range(47, 51) if delay_seconds > 0.5 else [50]
    for step in range(50 + round(10 * delay_seconds) + 1):
        luma = np.full((720, 1280), 30, np.uint8)
        mask = np.zeros((90, 160), np.uint8)
        if step in visible_steps:
            luma[324:396, 576:704] = 230
            mask[41:49, 72:88] = FOREGROUND
        result = FrameResult(False, detector_output=DetectorOutput(mask))
        backend.observe_result(result, step / 10, image=PlanarImage(luma, full_range=True))
    output = DetectorOutput(mask, near_misses=(replace(CENTRED_NEAR_MISS, stream_time=5.0),))
    backend.server.add_result("drive", None, FrameResult(False, detector_output=output))
    crop = backend.send_request("/api/crop", id=list_near_misses(backend)[0]["id"]).image
    assert crop[len(crop) // 2, len(crop) // 2].min() > 200
    assert crop[2, 2].max() < 60


def test_near_miss_log_groups_by_rule_and_keeps_the_largest_example():
    log = near_misses.NearMissLog()
    log.add_frame(make_frame(0), np.zeros((12, 16), np.uint8), ())
    visitor = replace(CENTRED_NEAR_MISS, box=(0.1, 0.1, 0.2, 0.4))
    log.add_near_miss(replace(CENTRED_NEAR_MISS, rule="rare"))
    log.add_near_miss(visitor)
    for second in range(100):
        log.add_near_miss(replace(CENTRED_NEAR_MISS, stream_time=second))
    frequent, rare = log.get_groups()
    assert (frequent.count, len(frequent.examples), rare.count) == (101, near_misses.MAX_EXAMPLES, 1)
    latest, largest, _ = frequent.examples
    assert (latest.near_miss.stream_time, latest.sample) == (99, None)
    assert largest.near_miss == visitor
    for number in range(100):
        log.add_near_miss(replace(CENTRED_NEAR_MISS, key=f"zones.{number}.min_area"))
    assert len(log.get_groups()) == near_misses.MAX_GROUPS

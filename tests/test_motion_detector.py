import json
import math
import re
from pathlib import Path

import cv2
import jsonschema
import numpy as np
import pytest

import edgegmm
from edgegmm.imaging.jpeg import read_jpeg_comment
from tests.factories import decode_jpeg, make_rectangle
from tests.synthetic_video import Scene, make_walker

EVENT_SCHEMA = json.loads((Path(edgegmm.__file__).parent / "mqtt/event.schema.json").read_text())
SCENE = Scene(seconds=11, objects=[make_walker(entry_time=5)])
ZONES = {"right": {"coordinates": np.array(make_rectangle(0.6, 0, 1, 1))}}
LINES = {"middle": {"coordinates": [[0.5, 1], [0.5, 0]]}}
GREY_FRAME = np.full((48, 64), 128, np.uint8)


@pytest.fixture(scope="module")
def images():
    return list(SCENE.images())


def process_images(images, first_timestamp=0.0, **settings):
    detector = edgegmm.MotionDetector(**{"quiet_seconds": 1} | settings)
    results = [detector.process_frame(image, first_timestamp + index / SCENE.fps) for index, image in enumerate(images)]
    return [*results, detector.close()]


def get_events(results):
    return [event for result in results for event in result.events]


@pytest.mark.parametrize("first_timestamp", [0, 1_800_000_000])
def test_motion_detector_reports_a_visit(images, first_timestamp):
    epoch = 1_800_000_000 - first_timestamp
    results = process_images(images, first_timestamp, name="yard", epoch=epoch, zones=ZONES, lines=LINES)
    start, *updates, end = events = get_events(results)
    for event in events:
        jsonschema.validate(json.loads(json.dumps(event)), EVENT_SCHEMA)
    assert (start["event_type"], start["camera"], end["reason"], end["zones"]) == ("start", "yard", "quiet", ["right"])
    assert {update["event_type"] for update in updates} == {"update"}
    assert 5 <= start["stream_time"] - first_timestamp <= 6
    assert start["time"].startswith("2027-01-15T08:00:05")
    (crossing,) = [crossing for result in results for crossing in result.crossings]
    assert crossing["direction"] == "forward"
    assert crossing["stream_time"] - first_timestamp == pytest.approx(7.1, abs=0.3)
    assert read_jpeg_comment(next(result.thumbnail for result in results if result.events)) == start["id"]
    during = results[80]
    assert (during.motion, during.occupancy, during.zones, during.occupied_zones) == (True, True, {"right"}, {"right"})
    assert [track.zones for track in during.objects] == [("right",)]
    truth = SCENE.render_sample(80).truth == 255
    assert (during.mask[truth] == 255).mean() > 0.8 > 0.05 > (during.mask[~truth] == 255).mean()
    assert during.analysed
    assert not all(result.analysed for result in results[:-1])  # `idle_fps` applies


def test_motion_detector_ends_an_open_event_on_close(images):
    detector = edgegmm.MotionDetector()
    for index, image in enumerate(images[:70]):
        result = detector.process_frame(image, index / SCENE.fps)
    closed = detector.close()
    assert (result.motion, closed.motion, closed.occupancy, closed.mask.shape) == (True, False, False, (240, 320))
    assert closed.events[-1]["reason"] == "source_ended"
    assert detector.close().events == []
    with pytest.raises(ValueError, match="after close"):
        detector.process_frame(image, 100)


@pytest.mark.parametrize("is_grey", [False, True])
def test_motion_detector_does_not_keep_the_array_that_it_was_given(images, is_grey):
    images = [cv2.cvtColor(image, cv2.COLOR_BGR2GRAY) for image in images] if is_grey else images

    def reuse_buffer():
        buffer = np.empty_like(images[0])
        for image in images:
            buffer[:] = image
            yield buffer

    reused, separate = (
        [decode_jpeg(result.thumbnail) for result in process_images(source) if result.thumbnail]
        for source in (reuse_buffer(), images)
    )
    assert len(reused) > 1
    assert np.array_equal(reused, separate)


def test_motion_detector_applies_rotate_and_privacy(images):
    results = process_images(map(np.rot90, images), rotate=90, privacy=[make_rectangle(0, 0, 1, 0.2)])
    thumbnail = decode_jpeg(next(result.thumbnail for result in results if result.thumbnail))
    assert thumbnail.shape[:2] == results[0].mask.shape == (240, 320)
    assert thumbnail[:48].max() < 10 < thumbnail[56:].mean()


@pytest.mark.parametrize("shape", [(1, 1), (3, 5, 1), (17, 33, 3), (2, 700, 3)], ids=str)
def test_motion_detector_accepts_any_frame_size_and_a_change_of_it(shape):
    frames = [GREY_FRAME] * 3 + [np.full(shape, 90, np.uint8)] * 3
    assert [result.mask.shape for result in process_images(frames)[:-1]] == [frame.shape[:2] for frame in frames]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"quiet_second": 2}, "did you mean `quiet_seconds`"),
        ({"sensitivity": 500}, "out of range"),
        ({"source": "rtsp://camera.example/"}, "not detection"),
        ({"main_source": "rtsp://camera.example/"}, "not detection"),
        ({"enabled": False}, "not detection"),
        ({"rotate": 45}, "not a choice"),
        ({"required_zones": ["gate"]}, "no zone `gate`"),
        ({"masks": [Path("missing.png")]}, "missing.png"),
    ],
)
def test_motion_detector_refuses_invalid_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        edgegmm.MotionDetector(**settings)


@pytest.mark.parametrize(
    ("frame", "timestamp", "error", "message"),
    [
        (None, 2, TypeError, "uint8 array, not NoneType"),
        (np.zeros((8, 8, 3)), 2, TypeError, "not float64"),
        (np.zeros((8, 8, 4), np.uint8), 2, ValueError, r"not \(8, 8, 4\)"),
        (GREY_FRAME, 1, ValueError, "must rise, but 1.0 follows 1.0"),
        (GREY_FRAME, math.nan, ValueError, "finite"),
        (GREY_FRAME, "2", TypeError, "number of seconds, not str"),
    ],
)
def test_process_frame_refuses_invalid_arguments_and_continues(frame, timestamp, error, message):
    detector = edgegmm.MotionDetector()
    detector.process_frame(GREY_FRAME, 1)
    with pytest.raises(error, match=message):
        detector.process_frame(frame, timestamp)
    assert detector.process_frame(GREY_FRAME, np.float32(2)).analysed


def test_documented_example_reports_a_visit_and_saves_its_thumbnail(tmp_path, monkeypatch, capsys):
    page = (Path(__file__).parents[1] / "docs/python.md").read_text()
    SCENE.write(tmp_path / "clip.mp4")
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"## MotionDetector.*?```python\n(.*?)```", page, re.DOTALL)[1], {})
    first_line, *_, last_line = capsys.readouterr().out.splitlines()
    assert re.fullmatch(r"start 5\.\d+ \['gate'\]", first_line)
    assert last_line.startswith("end")
    assert cv2.imread("visitor.jpg").shape[1::-1] == SCENE.size

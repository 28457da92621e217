"""At default settings, each type of object raises one event, including objects that stop or park."""

import numpy as np
import pytest

from edgegmm.records import FOREGROUND, SHADOW
from tests.synthetic_video import MovingObject, Scene, make_walker
from tests.synthetic_video.run_pipeline import QUIET_SECONDS, compute_overlap, get_true_box, run_pipeline

ENTRY_TIME = 6.0
END_DELAY = QUIET_SECONDS + 2  # an event has ended this long after the last movement
ABSORB = {"model": {"absorb_seconds": 8}}

# Each case is (object, maximum seconds from entry to the event's start).
OBJECTS = {
    "plain": (make_walker(ENTRY_TIME), 1.0),
    "small and far": (MovingObject(((ENTRY_TIME, 0, 0.53), (ENTRY_TIME + 8, 0.3, 0.53)), height=0.08), 3.0),
    "very slow": (MovingObject(((ENTRY_TIME, 0, 0.62), (ENTRY_TIME + 25, 0.2, 0.62)), seed=1), 12.0),
    "low contrast": (make_walker(ENTRY_TIME, y=0.72, contrast=0.25), 1.5),
    "filling the picture": (make_walker(ENTRY_TIME, seconds=5, y=0.45, shape="car", height=1.3, seed=1), 1.5),
    "close to the lens": (make_walker(ENTRY_TIME, y=0.95, height=4.0, seed=3), 2.0),
    "quick": (make_walker(ENTRY_TIME, seconds=1.0), 1.0),
    "quick car": (make_walker(ENTRY_TIME + 0.1, seconds=1.0, shape="car", height=0.25, leftwards=True), 1.0),
}


@pytest.mark.parametrize("case", OBJECTS)
def test_detector_raises_one_event_per_object(case):
    moving_object, within = OBJECTS[case]
    run_pipeline(Scene(moving_object.exit_time + 1, [moving_object])).assert_one_event_for(moving_object, within)


def test_detector_raises_one_event_for_wandering_object():
    waypoints = [
        (0, 0, 0.6),
        (2, 0.4, 0.6),
        (3, 0.4, 0.6),
        (5, 0.7, 0.75),
        (6, 0.7, 0.75),
        (8, 0.35, 0.55),
        (11, 1, 0.6),
    ]
    moving_object = MovingObject([(ENTRY_TIME + time, x, y) for time, x, y in waypoints])
    run = run_pipeline(Scene(moving_object.exit_time + END_DELAY, [moving_object]))
    run.assert_one_event_for(moving_object)
    (end,) = run.get_events("end")
    assert end.reason == "quiet"
    assert end.stream_time > moving_object.exit_time


def test_detector_keeps_stopped_object_in_mask_and_ends_event():
    stop_time = ENTRY_TIME + 2
    departure_time = ENTRY_TIME + 22
    moving_object = MovingObject(
        ((ENTRY_TIME, 0, 0.62), (stop_time, 0.5, 0.62), (departure_time, 0.5, 0.62), (departure_time + 2, 1, 0.62))
    )
    run = run_pipeline(Scene(moving_object.exit_time, [moving_object]))
    for output, truth in run.get_outputs_between(stop_time, departure_time):
        assert np.mean(output.mask[truth == FOREGROUND] == FOREGROUND) > 0.8
    assert run.starts == pytest.approx([ENTRY_TIME + 0.75, departure_time + 0.75], abs=0.75)
    assert stop_time < run.ends[0] < stop_time + END_DELAY


def test_detector_absorbs_parked_car_and_reports_departure_without_ghost():
    park_time = ENTRY_TIME + 3
    departure_time = ENTRY_TIME + 20
    car = MovingObject(
        ((ENTRY_TIME, 0, 0.7), (park_time, 0.5, 0.7), (departure_time, 0.5, 0.7), (departure_time + 3, 1, 0.7)),
        0.25,
        "car",
        seed=1,
    )
    run = run_pipeline(Scene(car.exit_time + 8, [car]), **ABSORB)
    assert run.starts == pytest.approx([ENTRY_TIME + 0.75, departure_time + 0.75], abs=0.75)
    assert run.ends == pytest.approx([park_time + END_DELAY / 2, car.exit_time + END_DELAY / 2], abs=END_DELAY / 2)
    for output, truth in run.get_outputs_between(park_time, park_time + 4):
        assert np.mean(output.mask[truth == FOREGROUND] == FOREGROUND) > 0.8
    for output, _ in run.get_outputs_between(departure_time - 3, departure_time) + run.get_outputs_between(
        car.exit_time + 5, car.exit_time + 8
    ):
        assert np.mean(output.mask == FOREGROUND) < 0.001


def test_detector_reports_departure_of_background_car_without_ghost():
    departure_time = ENTRY_TIME + 2
    car = MovingObject(((0, 0.5, 0.7), (departure_time, 0.5, 0.7), (departure_time + 3, 1, 0.7)), 0.25, "car")
    run = run_pipeline(Scene(car.exit_time + 8, [car]))
    assert run.starts == pytest.approx([departure_time + 0.75], abs=0.75)
    assert run.ends == pytest.approx([car.exit_time + END_DELAY / 2], abs=END_DELAY / 2)
    for output, _ in run.get_outputs_between(car.exit_time + 5, car.exit_time + 8):
        assert np.mean(output.mask == FOREGROUND) < 0.001


@pytest.fixture(scope="module")
def shadow_results():
    moving_object = make_walker(ENTRY_TIME, seconds=6, y=0.55, height=0.5, shadow=True, seed=1)
    return run_pipeline(Scene(moving_object.exit_time, [moving_object])).get_outputs_between(
        ENTRY_TIME + 1.5, ENTRY_TIME + 3.5
    )


def test_mask_labels_shadows(shadow_results):
    labels = np.concatenate([output.mask[truth == SHADOW] for output, truth in shadow_results])
    assert np.mean(labels == SHADOW) > 0.5
    assert np.mean(labels == FOREGROUND) < 0.15


def test_track_box_excludes_shadow(shadow_results):
    assert all(len(output.tracks) == 1 for output, _ in shadow_results)
    overlaps = [compute_overlap(output.tracks[0].box, get_true_box(truth)) for output, truth in shadow_results]
    assert np.median(overlaps) > 0.7  # a box around the shadow too scores about 0.3

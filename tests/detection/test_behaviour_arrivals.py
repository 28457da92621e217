"""Objects are reported however they arrive, and what is not a moving object is not."""

from dataclasses import replace

import pytest

from edgegmm.records import AnalysisLimits
from tests.detection.test_recovery import get_scene_kinds, run_frames
from tests.synthetic_video import MovingObject, Scene, make_walker, to_frame
from tests.synthetic_video.disturbances import LightSwitch, Tree
from tests.synthetic_video.disturbances.view import Autofocus, BlinkingLight, Gusts, Pan, WrappedFrames
from tests.synthetic_video.run_pipeline import QUIET_SECONDS, run_pipeline


@pytest.mark.parametrize("fps", [0.4, 1, 2])
def test_detector_reports_object_at_low_frame_rate(fps):
    walker = make_walker(14, seconds=6)
    run = run_pipeline(Scene(25, [walker], fps=fps), quiet_seconds=4)
    run.assert_one_event_for(walker, within=1 + 1 / fps)


def test_detector_reports_object_seen_in_a_single_frame():
    car = make_walker(9.2, seconds=1.6, shape="car", height=0.25)
    run_pipeline(Scene(14, [car], fps=1)).assert_one_event_for(car)


@pytest.mark.parametrize("fps", [1, 10])
def test_detector_reports_object_in_view_from_the_first_frame(fps):
    walker = MovingObject(((0, 0.3, 0.62), (4, 1, 0.62)))
    run = run_pipeline(Scene(10, [walker], fps=fps))
    assert len(run.starts) == 1
    assert run.starts[0] <= 2
    assert run.ends == pytest.approx([4 + QUIET_SECONDS], abs=1.1)


def test_detector_reports_object_that_arrived_during_a_gap():
    walker = MovingObject(((6, 0, 0.62), (8, 0.5, 0.62), (20, 0.5, 0.62)))
    frames = list(Scene(12, [walker]).frames())
    run = run_frames([*frames[:60], replace(frames[90], after_gap=True), *frames[91:]])
    assert run.starts == pytest.approx([9], abs=0.5)


def test_detector_reports_object_that_arrived_in_the_dark():
    walker = MovingObject(((5, 0, 0.62), (7, 0.4, 0.62), (9, 0.4, 0.62), (14, 0.6, 0.62)))
    run = run_pipeline(Scene(14, [walker], [LightSwitch(9, ambient=0.00001)], noise=1))
    assert len(run.starts) == 1
    assert run.starts[0] < 11


def make_approach_frames(get_height, seconds):
    """An object stands at the centre from 6 s, with the height that `get_height` gives for the time since."""
    for index in range(round(10 * seconds)):
        time = index / 10
        objects = [MovingObject(((6, 0.5, 0.55), (99, 0.5, 0.55)), get_height(time - 6))] if time >= 6 else []
        yield to_frame(Scene(seconds, objects).render_sample(index).image, time)


@pytest.mark.parametrize(
    ("get_height", "within"),
    [(lambda time: 0.6 / (7 - time), 3), (lambda time: min(0.3 + 16 * time, 8), 0.6)],
    ids=["walking towards the camera", "filling the picture"],
)
def test_detector_reports_object_that_only_grows(get_height, within):
    starts = run_frames(make_approach_frames(get_height, 10)).starts
    assert len(starts) == 1
    assert 6 <= starts[0] <= 6 + within


def test_detector_boxes_each_car_on_a_busy_path():
    cars = [make_walker(5 + 1.5 * index, seconds=2.5, shape="car", height=0.15, seed=index) for index in range(12)]
    run = run_pipeline(Scene(cars[-1].exit_time, cars))
    for car in cars:
        output, _ = run.get_outputs_between(car.entry_time + 1.1, car.entry_time + 1.4)[0]
        assert any(track.moving and track.box[0] < 0.5 < track.box[0] + track.box[2] for track in output.tracks)


def test_detector_ends_event_for_parked_car_with_hazard_light():
    car = MovingObject(((5, 0, 0.7), (8, 0.5, 0.7), (99, 0.5, 0.7)), 0.25, "car", seed=1)
    run = run_pipeline(Scene(30, [car], [BlinkingLight(8.5, centre=(0.65, 0.72))]))
    assert len(run.starts) == 1
    assert run.ends == pytest.approx([12], abs=2)


def test_detector_raises_no_further_event_for_dropped_parcel():
    parcel = MovingObject(((7, 0.5, 0.75), (99, 0.5, 0.75)), 0.07, "car", seed=2)
    walker = make_walker(5)
    run = run_pipeline(Scene(30, [parcel, walker], noise=4), model={"absorb_seconds": 12})
    run.assert_one_event_for(walker)
    assert run.ends == pytest.approx([walker.exit_time + QUIET_SECONDS], abs=1)


def test_detector_ends_event_for_object_that_disappears_into_foliage():
    walker = MovingObject(((6, 0, 0.3), (9, 0.8, 0.3)), height=0.25)
    run = run_pipeline(Scene(25, [walker], [Tree()]))
    run.assert_one_event_for(walker)
    assert run.ends == pytest.approx([walker.exit_time + QUIET_SECONDS + 1], abs=1.5)


VIEW_CHANGES = {
    "pan": Pan(6),
    "slow pan": Pan(6, right=0.9, seconds=8),
    "autofocus": Autofocus(6, 9.2),
    "wrapped frames": WrappedFrames(6, 6.4),
    "gusts": Gusts(),
}


@pytest.mark.parametrize("fps", [2, 10])
@pytest.mark.parametrize("change", VIEW_CHANGES)
def test_detector_ignores_view_change_and_then_reports_object(change, fps):
    walker = make_walker(22)
    run = run_pipeline(Scene(walker.exit_time, [walker], [VIEW_CHANGES[change]], fps=fps))
    assert run.starts == pytest.approx([walker.entry_time + 0.75], abs=0.75)
    assert get_scene_kinds(run) == ["moved"] * ("pan" in change)


def test_detector_keeps_stationary_track_through_change_of_size():
    walker = MovingObject(((5, 0, 0.62), (7, 0.5, 0.62), (99, 0.5, 0.62)))
    run = run_frames(
        Scene(16, [walker]).frames(),
        lambda pipeline, time: pipeline.set_limits(AnalysisLimits(scale=0.5 if 10 < time < 13 else 1)),
    )
    assert len(run.starts) == 1
    assert {tuple(track.id for track in result.objects) for time, result in run.results.items() if time > 7} == {(1,)}

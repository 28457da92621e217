"""Scene changes, as published on a camera's `scene` topic."""

import pytest

from tests.synthetic_video import Scene, make_walker
from tests.synthetic_video.disturbances import Cover, Infrared, Knock, LightSwitch, Shake
from tests.synthetic_video.run_pipeline import run_pipeline

START_TIME = 8.0
END_TIME = 18.0


def assert_reported(run, *expected, allowed=()):
    """Assert that exactly the `expected` (kind, time) pairs are reported, within 6 s. An initial `day` is ignored."""
    changes = [(kind, time) for kind, time in run.scene_changes if kind not in allowed]
    changes = [(kind, time) for kind, time in changes if time >= START_TIME or kind != "day"]
    assert [kind for kind, _ in changes] == [kind for kind, _ in expected]
    assert [time for _, time in changes] == pytest.approx([time + 3 for _, time in expected], abs=3)


def test_scene_change_reports_light_on_and_off():
    run = run_pipeline(Scene(END_TIME + 6, disturbances=[LightSwitch(START_TIME, END_TIME)]))
    assert_reported(run, ("lighting", START_TIME), ("lighting", END_TIME))


def test_scene_change_reports_night_and_day():
    run = run_pipeline(Scene(END_TIME + 6, disturbances=[Infrared(START_TIME, END_TIME)]))
    assert_reported(run, ("night", START_TIME), ("day", END_TIME), allowed=["lighting"])


@pytest.mark.parametrize("level", [25, 150], ids=["dark cloth", "pale paint"])
def test_scene_change_reports_cover_and_detection_resumes(level):
    moving_object = make_walker(END_TIME + 6)
    run = run_pipeline(Scene(moving_object.exit_time, [moving_object], [Cover(START_TIME, END_TIME, level=level)]))
    assert_reported(run, ("covered", START_TIME), ("uncovered", END_TIME), allowed=["lighting"])
    run.assert_one_event_for(moving_object)


def test_scene_change_reports_move_and_detection_resumes():
    moving_object = make_walker(END_TIME)
    knock = Knock(START_TIME, right=0.0, down=-0.2, degrees=2)  # the ground truth is not shifted, so keep the column
    run = run_pipeline(Scene(moving_object.exit_time, [moving_object], [knock]))
    assert_reported(run, ("moved", START_TIME))
    run.assert_one_event_for(moving_object)


@pytest.mark.parametrize(
    "scene_arguments",
    [
        {"objects": [make_walker(START_TIME)]},
        {"objects": [make_walker(START_TIME, y=0.45, shape="car", height=1.3, seed=1)]},
        {"disturbances": [Shake(START_TIME)]},
    ],
    ids=["a walker", "a passing van", "shake"],
)
def test_scene_change_ignores_objects_and_shake(scene_arguments):
    assert_reported(run_pipeline(Scene(START_TIME + 8, **scene_arguments)))

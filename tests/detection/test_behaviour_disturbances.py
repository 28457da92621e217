"""At default settings, no disturbance raises an event or hides an object that enters during it."""

import zlib

import av
import pytest

from edgegmm import BackgroundSubtractor
from tests.synthetic_video import MovingObject, Scene, make_walker
from tests.synthetic_video.disturbances import (
    Clouds,
    Cobweb,
    Dusk,
    ExposureHunt,
    Headlights,
    Infrared,
    Insects,
    LightSwitch,
    NightNoise,
    Rain,
    Screen,
    Shake,
    Snow,
    Timestamp,
    Tree,
    Water,
)
from tests.synthetic_video.run_pipeline import QUIET_SECONDS, run_pipeline

ONSET = 8.0
BEFORE_START = -9.0  # in steady state by the first frame
NIGHT = LightSwitch(ambient=0.2, power=0)
PORCH_LAMP = {"ambient": 0.35, "centre": (0.25, 0.55), "radius": 0.3}

# Each case is (disturbances, seconds from ONSET until an object enters).
CASES = {
    "light on": ([LightSwitch(ONSET)], 0.0),
    "light off": ([LightSwitch(BEFORE_START, ONSET)], 0.0),
    "light on in a part": ([LightSwitch(ONSET, **PORCH_LAMP)], 0.0),
    "light off in a part": ([LightSwitch(BEFORE_START, ONSET, **PORCH_LAMP)], 0.0),
    "to infrared": ([Infrared(ONSET)], 0.2),
    "back from infrared": ([Infrared(BEFORE_START, ONSET)], 0.2),
    "exposure hunting": ([ExposureHunt(ONSET)], 2.0),
    "cloud shadows": ([Clouds(ONSET)], 3.0),
    "dusk": ([Dusk(ONSET - 2), NightNoise(ONSET - 2, spread=4, ramp=12)], 5.0),
    "headlights": ([Headlights(ONSET)], 0.5),
    "headlights from the far side": ([Headlights(ONSET, seconds=5, leftwards=True, power=0.8)], 1.5),
    "rain": ([NIGHT, Rain(ONSET)], 3.0),
    "snow": ([NIGHT, Snow(ONSET)], 3.0),
    "insects": ([NIGHT, Insects(ONSET)], 2.0),
    "cobweb": ([NIGHT, Cobweb(hub=(0.55, 0.4))], 3.0),
    "tree": ([Tree(centre=(0.25, 0.4))], 3.0),
    "water": ([Water()], 3.0),
    "screen": ([Screen()], 3.0),
    "night noise": ([NIGHT, NightNoise(BEFORE_START)], 3.0),
    "shake": ([Shake(ONSET)], 2.0),
    "timestamp": ([Timestamp()], 3.5),
}


@pytest.mark.parametrize("case", CASES)
def test_detector_ignores_disturbance(case):
    disturbances, _ = CASES[case]
    assert run_pipeline(Scene(ONSET + 10, disturbances=disturbances)).starts == []


@pytest.mark.parametrize("case", CASES)
def test_detector_reports_object_during_disturbance(case):
    disturbances, delay = CASES[case]
    moving_object = make_walker(ONSET + delay, seed=zlib.crc32(case.encode()))
    run = run_pipeline(Scene(moving_object.exit_time + QUIET_SECONDS + 4, [moving_object], disturbances, seed=1))
    run.assert_one_event_for(moving_object)
    assert len(run.ends) == 1


@pytest.mark.parametrize("lights", [{"start": ONSET}, {"start": BEFORE_START, "end": ONSET}], ids=["on", "off"])
def test_background_adapts_to_lasting_illumination_change(lights):
    subtractor = BackgroundSubtractor(10)
    for image in Scene(ONSET + 5, disturbances=[LightSwitch(**lights, ambient=0.6, power=0.5)]).images():
        subtractor.apply(image)
    assert subtractor.background().mean() == pytest.approx(image.mean(), abs=3)


def encode_at_low_bit_rate(scene, directory):
    """Return the decoded frames. At this bit rate, the image blurs between keyframes and sharpens at each one."""
    with av.open(str(scene.write(directory / "starved.mp4", bit_rate=40_000))) as container:
        return [frame.to_ndarray(format="bgr24") for frame in container.decode(video=0)]


def test_detector_ignores_keyframe_pulsing(tmp_path):
    scene = Scene(ONSET + 8, disturbances=[NIGHT, NightNoise(BEFORE_START)])
    assert run_pipeline(scene, encode_at_low_bit_rate(scene, tmp_path)).starts == []


def test_detector_reports_object_during_keyframe_pulsing(tmp_path):
    moving_object = make_walker(ONSET)
    scene = Scene(moving_object.exit_time, [moving_object], [NIGHT, NightNoise(BEFORE_START)])
    run_pipeline(scene, encode_at_low_bit_rate(scene, tmp_path)).assert_one_event_for(moving_object)


# In view only in the first frame, which becomes the background, so it leaves a ghost.
GHOST_OBJECT = MovingObject(((0, 0.3, 0.62), (0.01, 0.3, 0.62)), seed=1)


def test_detector_ignores_ghost():
    run = run_pipeline(Scene(ONSET + 6, [GHOST_OBJECT]))
    assert run.starts == []
    assert not any(output.mask.any() for output, _ in run.get_outputs_between(2, ONSET + 6))


def test_detector_reports_object_crossing_ghost():
    moving_object = make_walker(5)
    run_pipeline(Scene(moving_object.exit_time, [GHOST_OBJECT, moving_object])).assert_one_event_for(moving_object)


STARTUP_DISTURBANCES = {
    "plain": [],
    "exposure still settling": [ExposureHunt(-1, 2.5, stops=1)],
    "infrared still settling": [Infrared(0)],
    "all in motion": [Tree(), Water(), Rain(BEFORE_START), NightNoise(BEFORE_START, spread=5)],
}


@pytest.mark.parametrize("start", STARTUP_DISTURBANCES)
def test_detector_ignores_startup_disturbance(start):
    assert run_pipeline(Scene(8, disturbances=STARTUP_DISTURBANCES[start])).starts == []


def test_detector_reports_object_entering_during_startup():
    moving_object = make_walker(1, seconds=6)
    run_pipeline(Scene(moving_object.exit_time, [moving_object])).assert_one_event_for(moving_object, within=1)

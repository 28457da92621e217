import random

import pytest

from edgegmm.events.frame_rate import FrameRateLimiter
from edgegmm.records import AnalysisLimits
from edgegmm.settings.schema.camera import CameraSettings
from tests.factories import make_timestamps


def get_admitted_times(timestamps, has_activity=lambda time: True, limits=None, **settings):
    settings = CameraSettings(**{"fps": 10, "idle_fps": 2} | settings)
    limiter = FrameRateLimiter(settings)
    admitted = []
    limiter.configure(settings, limits or AnalysisLimits())
    for time in timestamps:
        if limiter.should_analyse_frame(time):
            admitted.append(time)
            if has_activity(time):
                limiter.set_active(time)
    return admitted


@pytest.mark.parametrize("seed", range(5))
def test_limiter_admits_every_frame_of_a_jittery_source_at_the_set_rate(seed):
    rng = random.Random(seed)
    timestamps = [1 + time + rng.uniform(-0.04, 0.04) for time in make_timestamps(0, 300)]
    assert get_admitted_times(timestamps) == timestamps


@pytest.mark.parametrize("source_fps", [4, 10, 12.5, 15, 25, 29.97, 60])
def test_limiter_meets_and_never_exceeds_the_rate(source_fps):
    timestamps = make_timestamps(0, 100, source_fps)
    assert len(get_admitted_times(timestamps)) == pytest.approx(100 * min(10, source_fps), abs=1)
    assert len(get_admitted_times(timestamps, lambda time: False)) == pytest.approx(200, abs=1)


def test_limiter_subsamples_a_multiple_of_the_rate_evenly():
    timestamps = [round(time, 3) for time in make_timestamps(0, 60, 30)]
    assert get_admitted_times(timestamps)[1:] == timestamps[1::3]


def test_limiter_uses_the_full_rate_only_around_activity():
    admitted = get_admitted_times(make_timestamps(0, 20), lambda time: 5 <= time < 8)
    first_activity = min(time for time in admitted if time >= 5)
    assert [time for time in admitted if first_activity <= time < 8.5] == make_timestamps(first_activity, 8.5)
    assert sum(time >= 10 for time in admitted) == 20


def test_limiter_admits_no_burst_after_an_outage():
    assert len(get_admitted_times([0, *make_timestamps(1000, 1001, 100)])) <= 12


@pytest.mark.parametrize(
    ("options", "expected_fps"),
    [({"limits": AnalysisLimits(max_fps=3)}, 3), ({"detect": False}, 1), ({"fps": 0.5}, 0.5), ({"idle_fps": 30}, 10)],
)
def test_limiter_applies_the_lowest_limit(options, expected_fps):
    assert len(get_admitted_times(make_timestamps(0, 100, 30), **options)) == pytest.approx(100 * expected_fps, abs=1)

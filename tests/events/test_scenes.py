"""Lines, occupancy, required zones, size limits, `night` and `tamper` on generated video, with the real detector."""

import random
from collections import Counter

import pytest

from edgegmm.pipeline import Pipeline
from edgegmm.settings.schema.camera import CameraSettings
from tests.factories import make_rectangle
from tests.synthetic_video import MovingObject, Scene, make_walker
from tests.synthetic_video.disturbances.camera import Cover, Infrared, Knock
from tests.synthetic_video.run_pipeline import run_pipeline

LINES = {"middle": {"coordinates": [[0.5, 1], [0.5, 0]]}}  # forward is rightwards


def get_crossings(scene, lines=LINES, **settings):
    results = run_pipeline(scene, lines=lines, **settings).results
    return [crossing for result in results.values() for crossing in result.crossings]


def get_on_times(run, sensor):
    return [time for time, result in run.results.items() if getattr(result, sensor)]


@pytest.mark.parametrize("seed", range(6))
def test_lines_count_a_random_sequence_of_walkers_exactly(seed):
    rng = random.Random(seed)
    directions = [rng.choice(["forward", "backward"]) for _ in range(4)]
    walkers = [
        make_walker(
            3 + 4 * index,
            seconds=rng.uniform(2, 5),
            y=rng.uniform(0.4, 0.7),
            leftwards=direction == "backward",
            height=rng.uniform(0.2, 0.5),
            shadow=rng.random() < 0.5,
            seed=rng.randrange(5),
        )
        for index, direction in enumerate(directions)
    ]
    x = rng.uniform(0.25, 0.75)
    crossings = get_crossings(Scene(22, walkers, seed=seed), {"line": {"coordinates": [[x, 1], [x, 0]]}}, idle_fps=2)
    assert Counter(crossing.direction for crossing in crossings) == Counter(directions)


@pytest.mark.parametrize("line_x", [0.35, 0.5])
def test_lines_count_two_walkers_who_pass_each_other(line_x):
    scene = Scene(9, [make_walker(3, 5), make_walker(3, 5, y=0.58, leftwards=True, seed=1)])
    crossings = get_crossings(scene, {"line": {"coordinates": [[line_x, 1], [line_x, 0]]}})
    assert sorted(crossing.direction for crossing in crossings) == ["backward", "forward"]
    assert len({crossing.track.id for crossing in crossings}) == 2


def test_lines_count_a_walker_who_hovers_once():
    hovering = [(5 + index, 0.5 + 0.04 * (-1) ** index, 0.6) for index in range(7)]
    scene = Scene(16, [MovingObject(((3, 0, 0.6), *hovering, (13, 1, 0.6)))])
    assert [crossing.direction for crossing in get_crossings(scene)] == ["forward"]


def test_occupancy_lasts_while_a_walker_stands_still():
    scene = Scene(20, [MovingObject(((3, 0, 0.6), (5, 0.5, 0.6), (14, 0.5, 0.6), (16, 1, 0.6)))])
    run = run_pipeline(scene, zones={"centre": {"coordinates": make_rectangle(0.4, 0, 0.6, 1)}})
    on_times = get_on_times(run, "occupancy")
    assert 3 <= on_times[0] <= 4
    assert 16 <= on_times[-1] <= 18
    assert on_times == [time for time in run.results if on_times[0] <= time <= on_times[-1]]
    assert all(
        result.occupied_zones == {"centre"} and not result.motion
        for time, result in run.results.items()
        if 9 <= time <= 14
    )


def test_required_zones_ignore_the_road_and_report_an_entry_at_once():
    cars = [make_walker(start, 3, y=0.2, shape="car", height=0.15, seed=start) for start in (3, 6, 9, 12)]
    zones = {"drive": {"coordinates": make_rectangle(0.5, 0.6, 1, 1)}}
    run = run_pipeline(Scene(16, [*cars, make_walker(5, 6, y=0.7)]), zones=zones, required_zones=["drive"])
    (start,) = run.get_events("start")
    assert start.stream_time == pytest.approx(7.8, abs=0.4)
    assert (start.duration, [track.zones for track in start.objects]) == (0, [("drive",)])
    assert run.ends == [pytest.approx(13, abs=0.4)]
    assert all(result.thumbnail.box[1] > 0.4 for result in run.results.values() if result.thumbnail)


def test_max_area_ignores_a_large_car_from_its_entry_to_its_exit():
    walker = make_walker(9, 3)
    run = run_pipeline(Scene(12, [make_walker(3, 3, shape="car", height=0.4), walker]), max_area=0.08)
    run.assert_one_event_for(walker)
    near_misses = [miss for result in run.results.values() for miss in result.detector_output.near_misses]
    assert [miss.key for miss in near_misses].count("max_area") == 1


@pytest.mark.parametrize(("start", "end"), [(0, 6), (2, 8), (6, 10)])
def test_night_is_right_from_the_first_frame(start, end):
    run = run_pipeline(Scene(12, disturbances=[Infrared(start=start, end=end)]))
    for time, result in run.results.items():
        if time == 0 or not (0 <= time - start < 1 or 0 <= time - end < 1):
            assert result.night == (start <= time < end), time


def test_night_is_right_after_a_new_model():
    pipeline = Pipeline("yard", CameraSettings())
    for index, frame in enumerate(Scene(2, disturbances=[Infrared()]).frames()):
        assert pipeline.step(frame).night
        assert pipeline.configure(CameraSettings(model={"algorithm": "adaptive", "absorb_seconds": 30 + index})).night


@pytest.mark.parametrize(("disturbance", "expected_end"), [(Cover(start=5, end=12), 12.5), (Knock(start=5), 19.8)])
def test_tamper_follows_a_covered_or_moved_camera(disturbance, expected_end):
    run = run_pipeline(Scene(20, disturbances=[disturbance]))
    on_times = get_on_times(run, "tamper")
    assert (on_times[0], on_times[-1]) == pytest.approx((8.3, expected_end), abs=0.8)
    assert not get_on_times(run, "night")

import math
import random
from dataclasses import replace

import numpy as np
import pytest

from edgegmm.events.lines import CrossingDetector
from edgegmm.settings.schema.camera import CameraSettings
from tests.factories import make_frame, make_track

HORIZONTAL = [[0, 0.5], [1, 0.5]]
SIZE = 0.1


def make_settings(**lines):
    return CameraSettings(lines={name: {"coordinates": points} for name, points in lines.items()})


def make_track_at(x, y, **fields):
    return replace(make_track((x - SIZE / 2, y - SIZE / 2, SIZE, SIZE)), **fields)


def count_crossings(segment, points, **fields):
    """Return the directions for an object whose centre visits `points` at 10 fps, and is then lost."""
    detector = CrossingDetector("drive", make_settings(line=segment))
    frames = [[]] * 10 + [[make_track_at(*point, **fields)] if point else [] for point in points] + [[]] * 20
    steps = (detector.step(make_frame(index / 10), tracks) for index, tracks in enumerate(frames))
    return [crossing.direction for crossings in steps for crossing in crossings]


def make_path(*corners, step_count=20):
    return [
        tuple(point)
        for start, end in zip(corners, corners[1:], strict=False)
        for point in np.linspace(start, end, step_count)
    ]


@pytest.mark.parametrize(
    ("segment", "corners", "expected"),
    [
        (HORIZONTAL, [(0.5, 0.1), (0.5, 0.9)], ["forward"]),
        (HORIZONTAL, [(0.5, 0.9), (0.5, 0.1)], ["backward"]),
        (HORIZONTAL[::-1], [(0.5, 0.1), (0.5, 0.9)], ["backward"]),
        ([[0.5, 1], [0.5, 0]], [(0.1, 0.5), (0.9, 0.5)], ["forward"]),
        (HORIZONTAL, [(0.5, 0.1), (0.5, 0.9), (0.5, 0.1)], ["forward", "backward"]),
        (HORIZONTAL, [(0.5, 0.1), (0.5, 0.505), (0.5, 0.1)], []),  # only touches it
        (HORIZONTAL, [(0.5, 0.1), (0.5, 0.9), (0.5, 0.47)], ["forward", "backward"]),  # lost before it is clear
        ([[0.3, 0.5], [0.6, 0.5]], [(0.62, 0.1), (0.62, 0.9)], []),  # beyond the end
        ([[0.3, 0.5], [0.6, 0.5]], [(0.8, 0.1), (0.8, 0.9), (0.4, 0.9), (0.4, 0.1)], ["backward"]),
        ([[0.5, 0.9], [0.5, 0.53]], [(0.1, 0.5), (0.9, 0.5)], ["forward"]),  # only its lower half passes the segment
        ([[0.5, 0.47], [0.5, 0.1]], [(0.1, 0.5), (0.9, 0.5)], []),  # only its upper half does
    ],
)
def test_crossing_detector_reports_directions(segment, corners, expected):
    assert count_crossings(segment, make_path(*corners)) == expected


def test_crossing_detector_counts_an_object_that_hovers_once():
    hovering = [(0.5, 0.5 + 0.04 * math.sin(index)) for index in range(100)]
    points = make_path((0.5, 0.1), (0.5, 0.5)) + hovering + make_path((0.5, 0.5), (0.5, 0.9))
    assert count_crossings(HORIZONTAL, points) == ["forward"]


@pytest.mark.parametrize(("age", "expected"), [(0.5, ["forward"]), (60, [])])
def test_crossing_detector_counts_a_crossing_before_confirmation(age, expected):
    assert count_crossings(HORIZONTAL, [(0.5, 0.7), (0.5, 0.8)], origin=(0.5, 0.3), age=age) == expected


def test_crossing_detector_counts_a_crossing_while_unobserved():
    assert count_crossings(HORIZONTAL, [(0.5, 0.3), *[None] * 10, (0.5, 0.7)]) == ["forward"]


def test_crossing_detector_does_not_reuse_the_origin_of_a_track_that_returns():
    points = [(0.5, 0.7), *[None] * 20, (0.5, 0.8)]
    assert count_crossings(HORIZONTAL, points, origin=(0.5, 0.3), age=0.5) == ["forward"]


def test_configure_keeps_the_state_of_an_unchanged_line_and_starts_a_new_one_at_the_present_position():
    detector = CrossingDetector("drive", make_settings(kept=HORIZONTAL, moved=HORIZONTAL))
    detector.step(make_frame(0), [make_track_at(0.5, 0.3)])
    assert not detector.step(make_frame(0.1), [make_track_at(0.5, 0.505)])
    detector.configure(make_settings(kept=HORIZONTAL, moved=[[0, 0.4], [1, 0.4]], added=[[0, 0.6], [1, 0.6]]))
    crossings = detector.step(make_frame(0.2), [make_track_at(0.5, 0.7)])
    assert [(item.camera, item.line, item.track.id) for item in crossings] == [
        ("drive", "kept", 1),
        ("drive", "added", 1),
    ]
    assert len({crossing.id for crossing in crossings}) == 2


@pytest.mark.parametrize("seed", range(50))
def test_crossing_detector_matches_plain_geometry_for_a_straight_path(seed):
    rng = np.random.default_rng(seed)
    start_x, end_x = rng.uniform(0.1, 0.9, 2)
    left, right = rng.uniform(0, 0.45), rng.uniform(0.55, 1)
    corners = [(start_x, 0.1), (end_x, 0.9)][:: rng.choice([1, -1])]
    expected = ["forward" if corners[0][1] < 0.5 else "backward"] * bool(left <= (start_x + end_x) / 2 <= right)
    assert count_crossings([[left, 0.5], [right, 0.5]], make_path(*corners, step_count=rng.integers(2, 40))) == expected


@pytest.mark.parametrize("seed", range(30))
def test_crossing_detector_alternates_and_conserves_the_net_count_for_a_random_walk(seed):
    rng = random.Random(seed)
    positions = [0.1, *(rng.gauss(0.5, rng.choice([0.01, 0.1])) for _ in range(200)), rng.choice([0.1, 0.9])]
    directions = count_crossings(HORIZONTAL, [(0.5, y) for y in positions])
    assert directions == (["forward", "backward"] * 100)[: len(directions)]
    assert len(directions) % 2 == (positions[-1] > 0.5)

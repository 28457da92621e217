"""Detects objects that cross line segments.

An object is on the side of its box's centre. With hysteresis, it changes side only once the centre is well beyond the
line. That counts as a crossing if it last passed the line between the segment's ends.
"""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field

from edgegmm.events.size_limits import MAX_ABSENCE_SECONDS
from edgegmm.events.state_machine import MAX_CONFIRMATION_SECONDS, TIME_TOLERANCE
from edgegmm.records import Crossing, Direction, Frame, Track
from edgegmm.settings.schema.camera import CameraSettings
from edgegmm.settings.schema.polygons import Segment

# The distance beyond the line that completes a crossing, as a fraction of the box's extent across the line.
FIRST_MARGIN = 0.15
RETURN_MARGIN = 0.5  # after a crossing, the whole box must be clear of the line


@dataclass(frozen=True, slots=True, eq=False)
class _Line:
    name: str
    segment: Segment
    normal_x: float  # towards the `forward` side; its length is the segment's
    normal_y: float
    offset: float

    def compute_distance(self, x: float, y: float) -> float:
        """Return the signed distance, in units of the normal's length."""
        return self.normal_x * x + self.normal_y * y - self.offset

    def is_between_ends(self, x: float, top: float, bottom: float) -> bool:
        """Return whether any of the vertical span from `top` to `bottom` projects onto the segment."""
        (start_x, start_y), (end_x, end_y) = self.segment
        dx = end_x - start_x
        dy = end_y - start_y
        low, high = sorted((x - start_x) * dx + (y - start_y) * dy for y in (top, bottom))
        return high >= 0 and low <= dx * dx + dy * dy


@dataclass(slots=True)
class _LineState:
    """One object's relation to one line."""

    line: _Line
    side: int  # 1 after a forward crossing, else -1
    margin: float = FIRST_MARGIN
    passed_between_ends: bool = False


@dataclass(slots=True)
class _Path:
    track: Track  # its last moving observation
    x: float
    y: float
    seen_time: float
    states: list[_LineState] = field(default_factory=list)

    def set_lines(self, lines: Sequence[_Line]) -> None:
        known_states = {state.line: state for state in self.states}
        self.states = [
            known_states.get(line) or _LineState(line, 1 if line.compute_distance(self.x, self.y) > 0 else -1)
            for line in lines
        ]


class CrossingDetector:
    def __init__(self, camera_name: str, settings: CameraSettings) -> None:
        self.lines: list[_Line] = []
        self._camera_name = camera_name
        self._paths: dict[int, _Path] = {}
        self._max_lost_id = 0
        self._start_time: float | None = None  # movement before this time was not observed with the present lines
        self.configure(settings)

    def configure(self, settings: CameraSettings) -> None:
        """Keep the state of each line that is unchanged."""
        known_lines = {(line.name, line.segment): line for line in self.lines}
        self.lines = [
            known_lines.get((name, line.coordinates)) or _make_line(name, line.coordinates)
            for name, line in settings.lines.items()
        ]
        if not known_lines:
            self.reset()
        for path in self._paths.values():
            path.set_lines(self.lines)

    def reset(self) -> None:
        self._paths.clear()
        self._start_time = None

    def step(self, frame: Frame, objects: Sequence[Track], event_id: str | None = None) -> tuple[Crossing, ...]:
        now = frame.stream_time
        if self._start_time is None:
            self._start_time = now
        crossings: list[tuple[_Line, Direction, Track]] = []
        for track in objects:
            path = self._paths.get(track.id) or self._start_path(track, now, self._start_time)
            path.seen_time = now
            if not track.moving:
                continue
            left, top, width, height = track.box
            x = left + width / 2
            y = top + height / 2
            for state in path.states:
                line = state.line
                if (line.normal_x * x + line.normal_y * y - line.offset) * state.side < 0:
                    _note_passage(state, path, x, y, height)
                    crossings += _try_change_side(state, track, x, y, state.margin)
            path.track = track
            path.x = x
            path.y = y
        if len(self._paths) > len(objects):
            crossings += self._remove_lost_paths(now)
        if not crossings:
            return ()
        return tuple(
            Crossing(uuid.uuid4().hex, self._camera_name, line.name, direction, track, frame.wall_time, now, event_id)
            for line, direction, track in crossings
        )

    def _start_path(self, track: Track, now: float, start_time: float) -> _Path:
        """A newly confirmed track starts at its origin, so a crossing before its confirmation counts."""
        left, top, width, height = track.box
        x, y = left + width / 2, top + height / 2
        is_new = track.id > self._max_lost_id
        if track.origin and is_new and track.age <= min(now - start_time + TIME_TOLERANCE, MAX_CONFIRMATION_SECONDS):
            x, y = track.origin
        path = self._paths[track.id] = _Path(track, x, y, now)
        path.set_lines(self.lines)
        return path

    def _remove_lost_paths(self, now: float) -> list[tuple[_Line, Direction, Track]]:
        """An object that returned over a line, and was lost before it was clear of it, has still crossed."""
        crossings = []
        for track_id in [key for key, path in self._paths.items() if now - path.seen_time > MAX_ABSENCE_SECONDS]:
            path = self._paths.pop(track_id)
            self._max_lost_id = max(self._max_lost_id, track_id)
            for state in path.states:
                crossings += _try_change_side(state, path.track, path.x, path.y, FIRST_MARGIN)
        return crossings


def _make_line(name: str, segment: Segment) -> _Line:
    (start_x, start_y), (end_x, end_y) = segment
    normal_x, normal_y = start_y - end_y, end_x - start_x
    return _Line(name, segment, normal_x, normal_y, normal_x * start_x + normal_y * start_y)


def _note_passage(state: _LineState, path: _Path, x: float, y: float, height: float) -> None:
    """If the step from `path` to (x, y) passed the line, record where. A line on the ground catches the feet."""
    previous_distance = state.line.compute_distance(path.x, path.y)
    if previous_distance * state.side >= 0:
        fraction = previous_distance / (previous_distance - state.line.compute_distance(x, y))
        passage_x = path.x + (x - path.x) * fraction
        passage_y = path.y + (y - path.y) * fraction
        state.passed_between_ends = state.line.is_between_ends(passage_x, passage_y, passage_y + height / 2)


def _try_change_side(
    state: _LineState, track: Track, x: float, y: float, margin: float
) -> list[tuple[_Line, Direction, Track]]:
    """Change `state.side` if (x, y) is `margin` beyond the line. Return the crossing, if that is one."""
    line = state.line
    _, _, width, height = track.box
    if -state.side * line.compute_distance(x, y) < margin * (abs(line.normal_x) * width + abs(line.normal_y) * height):
        return []
    state.side = -state.side
    if not state.passed_between_ends:
        return []
    state.margin = RETURN_MARGIN
    return [(line, "forward" if state.side > 0 else "backward", track)]

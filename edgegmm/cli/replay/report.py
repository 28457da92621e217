"""The text output of `replay`: events and, with `--explain`, near misses and the settings to change."""

import math
import time
from collections import Counter
from collections.abc import Iterator

from edgegmm.cli.replay.mask_suggestions import EventMotion, ObjectGroup
from edgegmm.records import Box, Event, FrameResult, NearMiss
from edgegmm.settings.schema.camera import CameraSettings
from edgegmm.tracking.advice import MIN_AREA_LIMIT

INDENT = " " * 22
MAX_LISTED_OBJECTS = 6  # objects or groups of objects for each event


def format_timestamp(seconds: float) -> str:
    """Format as [H:]MM:SS.t, as video players do."""
    minutes, tenths = divmod(round(seconds * 10), 600)
    hours, minutes = divmod(minutes, 60)
    return f"{f'{hours}:' if hours else ''}{minutes:02}:{tenths / 10:04.1f}"


class ReplayReport:
    def __init__(self, settings: CameraSettings, explain: bool, has_start_time: bool = False) -> None:
        self._has_start_time = has_start_time
        self._settings = settings
        self._explain = explain
        self._event_count = 0
        self._rule_counts: Counter[str] = Counter()
        self._crossing_counts: Counter[tuple[str, str]] = Counter()  # by line and direction
        self._learning = True
        self._event_start_time = math.inf  # while none is open
        self._event_motion = EventMotion()  # of the open event
        self._zones: tuple[str, ...] = ()  # that the open event has entered

    def format_result(self, now: float, result: FrameResult) -> Iterator[str]:
        detector_output = result.detector_output
        if self._explain and detector_output:
            if self._learning and not detector_output.learning:
                yield _format_line(now, "ready", "the background is learnt; no event could start before now")
            self._learning = detector_output.learning
            for miss in detector_output.near_misses:
                self._rule_counts[miss.rule] += 1
                yield from _format_near_miss(miss, miss.stream_time >= self._event_start_time)
        for change in result.scene_changes:
            yield _format_line(change.stream_time, "scene", change.kind)
        for event in result.events:
            yield from self._format_event(event)
        for crossing in result.crossings:
            self._crossing_counts[crossing.line, crossing.direction] += 1
            text = f"{crossing.line} {crossing.direction}: object #{crossing.track.id}"
            yield _format_line(crossing.stream_time, "crossing", text)
        if self._explain and detector_output and result.motion:
            self._event_motion.add_output(now, detector_output)

    def format_summary(self, seconds: float) -> str:
        text = f"{_format_count(self._event_count, 'event', 'events')} in {format_timestamp(seconds)} of video"
        if not self._settings.detect:
            return f"{text}: `detect` is off for this camera"
        if self._explain:
            rules = ", ".join(f"{rule} {count}" for rule, count in self._rule_counts.most_common())
            text += f"; {_format_count(self._rule_counts.total(), 'near miss', 'near misses')}" + (
                f" ({rules})" if rules else ""
            )
            if not self._event_count:
                text += f"\n{_describe_size_limit(self._settings.min_area)}"
        counts = self._crossing_counts
        for line in self._settings.lines:
            text += f"\nline {line}: {counts[line, 'forward']} forward, {counts[line, 'backward']} backward"
        return text

    def _format_event(self, event: Event) -> Iterator[str]:
        zones = f" in {', '.join(event.zones)}" if event.zones else ""
        if event.event_type == "end":
            self._event_start_time = math.inf
            yield _format_line(
                event.stream_time, "end", f"event {self._event_count}{zones}: {event.duration:.1f} s, {event.reason}"
            )
            if event.clip:
                yield f"{INDENT}clip {event.clip}"
            if self._explain:
                yield from (INDENT + text for text in self._explain_event(event))
            return
        if event.event_type == "start":
            self._event_count += 1
            self._event_start_time = event.stream_time
            self._event_motion = EventMotion()
        elif event.zones == self._zones:
            return  # a busy scene has a new object every second
        self._zones = event.zones
        objects = _format_count(len(event.objects), "object", "objects")
        yield _format_line(event.stream_time, event.event_type, f"event {self._event_count}{zones}: {objects}")
        if self._has_start_time and event.event_type == "start":
            yield f"{INDENT}began at {time.strftime('%Y-%m-%d %H:%M:%S %Z', time.localtime(event.started_at))}"
        if self._explain and event.event_type == "start":
            track = event.objects[0]
            yield (
                f"{INDENT}area {track.area:.3g} at {_format_position(track.box)}, in view for {track.age:.1f} s; "
                f"min_area is {self._settings.min_area:g} and sensitivity {self._settings.sensitivity}"
            )

    def _explain_event(self, event: Event) -> Iterator[str]:
        if event.reason == "quiet":
            yield f"nothing moved for {self._settings.quiet_seconds:g} s (quiet_seconds)"
        elif event.reason == "too_long":
            yield f"it reached {self._settings.max_event_seconds:g} s (max_event_seconds)"
        groups = self._event_motion.group_objects()
        # The object that started the event, then the others by decreasing duration.
        others = sorted(groups[1:], key=lambda group: group.start_time - group.end_time)
        for group in [*groups[:1], *others][:MAX_LISTED_OBJECTS]:
            yield from _format_group(group)
        if len(groups) > MAX_LISTED_OBJECTS:
            yield f"and {len(groups) - MAX_LISTED_OBJECTS} more that moved for less time"


def _format_group(group: ObjectGroup) -> Iterator[str]:
    subject = f"object #{group.track_ids[0]}" if len(group.track_ids) == 1 else f"{len(group.track_ids)} objects"
    location = f"around {_format_position(group.bounds)}"
    if group.has_crossed:
        x, y, width, height = group.bounds
        location = f"across the picture (x {x:.2f} to {x + width:.2f}, y {y:.2f} to {y + height:.2f})"
    yield f"{subject} moved {location} from {format_timestamp(group.start_time)} to {format_timestamp(group.end_time)}"
    advice = f"  if unwanted: raise min_area above {group.max_area:.3g}"
    if group.mask:
        advice += ", or add to masks: " + ",".join(f"{value:g}" for point in group.mask for value in point)
    yield advice


def _format_near_miss(miss: NearMiss, in_event: bool) -> Iterator[str]:
    suffix = ", beside an event" if in_event else ""
    yield _format_line(miss.stream_time, "near miss", f"at {_format_position(miss.box)}{suffix}: {miss.explanation}")
    key = miss.key if miss.direction else "none"
    yield f"{INDENT}rule {miss.rule}: measured {miss.measured:.3g}, needed {miss.needed:.3g}; key to change: {key}"


def _describe_size_limit(min_area: float) -> str:
    """An object far below `min_area` is not tracked, so no near miss explains its absence."""
    if min_area <= MIN_AREA_LIMIT:
        return f"an object under {MIN_AREA_LIMIT:.5f} of the picture is too small to detect at any setting"
    advice = f"lower min_area, at most to {MIN_AREA_LIMIT:.5f}"
    return f"an object far below min_area gives no near miss; to look for one, {advice}"


def _format_line(seconds: float, label: str, text: str) -> str:
    return f"{format_timestamp(seconds):>9}  {label:<11}{text}"


def _format_position(box: Box) -> str:
    return f"({box[0] + box[2] / 2:.2f}, {box[1] + box[3] / 2:.2f})"


def _format_count(count: int, singular: str, plural: str) -> str:
    return f"{count} {singular if count == 1 else plural}"

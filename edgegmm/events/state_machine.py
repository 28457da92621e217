"""Turns moving tracks into event messages. This is the only owner of a camera's open event.

Every `start` is followed by exactly one `end`, with sequence numbers counting from 0. Durations use stream time only.
Wall time is only copied into messages, so a step of the wall clock changes nothing else.
"""

import heapq
import math
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import get_args

from edgegmm.records import EndReason, Event, EventChange, EventType, Frame, Track
from edgegmm.settings.schema.camera import CameraSettings

MIN_UPDATE_INTERVAL_SECONDS = 1.0  # between an event's messages, except those that its end causes
MAX_CONFIRMATION_SECONDS = 10.0  # an older track was background for a while, so its first detection is irrelevant
MAX_OBJECTS_PER_MESSAGE = 32
TIME_TOLERANCE = 1e-6  # seconds; keeps a deadline that coincides with a frame from rounding to the next frame


@dataclass(slots=True)
class _OpenEvent:
    id: str
    started_at: float  # wall time
    start_time: float  # stream time, as are the next two
    last_motion_time: float
    last_message_time: float
    sequence: int = 0  # of the next message
    zones: dict[str, None] = field(default_factory=dict)  # an ordered set, in order of entry
    track_ids: set[int] = field(default_factory=set)
    objects: Sequence[Track] = ()
    changes: set[EventChange] = field(default_factory=set)  # since the last message


class EventStateMachine:
    def __init__(self, camera_name: str, settings: CameraSettings) -> None:
        self.settings = settings
        self._camera_name = camera_name
        self._open_event: _OpenEvent | None = None
        self._stream_time = self._wall_time = 0.0
        self._last_end_time = -math.inf

    @property
    def open_event_id(self) -> str | None:
        return self._open_event.id if self._open_event else None

    def advance(self, frame: Frame, objects: Sequence[Track]) -> EndReason | None:
        """Advance to `frame`, and return the reason for which the open event must now end, if any.

        For each frame, call this, `end_event` if there is a reason, `record_objects`, and `flush_message`.
        `objects` are those that may start or prolong an event.
        """
        now = self._stream_time = frame.stream_time
        self._wall_time = frame.wall_time
        event = self._open_event
        if event is None:
            return None
        is_overdue = now - event.last_motion_time >= self.settings.quiet_seconds - TIME_TOLERANCE
        if is_overdue and not any(track.moving for track in objects):
            return "quiet"
        return "too_long" if now - event.start_time >= self.settings.max_event_seconds - TIME_TOLERANCE else None

    def record_objects(self, objects: Sequence[Track], max_known_id: int) -> None:
        """Start or prolong an event if any of `objects` moves. Ids above `max_known_id` are newly confirmed."""
        moving_tracks = [track for track in objects if track.moving]
        if not moving_tracks:
            return
        now = self._stream_time
        event = self._open_event
        if event is None:
            delay = self._compute_confirmation_delay(moving_tracks, max_known_id)
            event = self._open_event = _OpenEvent(uuid.uuid4().hex, self._wall_time - delay, now - delay, now, now)
        for track in moving_tracks:
            if track.id not in event.track_ids:
                event.track_ids.add(track.id)
                event.changes.add("object")
            for zone in track.zones:
                if zone not in event.zones:
                    event.zones[zone] = None
                    event.changes.add("zone")
        event.objects = moving_tracks
        event.last_motion_time = now

    def record_thumbnail(self, event_id: str) -> None:
        """Have the next message of the event, if it is open, announce a new thumbnail."""
        if self._open_event and self._open_event.id == event_id:
            self._open_event.changes.add("thumbnail")

    def flush_message(self) -> tuple[Event, ...]:
        """Return the open event's `start`, or an `update` if one is due."""
        event = self._open_event
        if event is None or not event.changes:
            return ()
        if event.sequence == 0:
            return (self._build_message(event, "start"),)
        is_due = self._stream_time - event.last_message_time >= MIN_UPDATE_INTERVAL_SECONDS - TIME_TOLERANCE
        return (self._build_message(event, "update"),) if is_due else ()

    def end_event(self, reason: EndReason, wall_time: float | None = None) -> tuple[Event, ...]:
        """Return the open event's `end`, after an `update` for an unannounced thumbnail.

        `wall_time` defaults to that of the last frame.
        """
        event = self._open_event
        if event is None:
            return ()
        self._open_event = None
        if wall_time is not None:
            self._wall_time = wall_time
        self._last_end_time = self._stream_time
        if event.sequence == 0:  # an exception came between `record_objects` and `flush_message`
            return self._build_message(event, "start"), self._build_message(event, "end", reason)
        updates = (self._build_message(event, "update"),) if "thumbnail" in event.changes else ()
        return (*updates, self._build_message(event, "end", reason))

    def _compute_confirmation_delay(self, moving_tracks: Sequence[Track], max_known_id: int) -> float:
        """Return the seconds by which to backdate a start: the age of the oldest newly confirmed track, or 0."""
        age = max((track.age for track in moving_tracks if track.id > max_known_id), default=0.0)
        max_delay = min(self.settings.max_event_seconds / 2, MAX_CONFIRMATION_SECONDS)
        return min(age, self._stream_time - self._last_end_time, max_delay)

    def _build_message(self, event: _OpenEvent, event_type: EventType, reason: EndReason | None = None) -> Event:
        message = Event(
            event_type=event_type,
            id=event.id,
            sequence=event.sequence,
            camera=self._camera_name,
            wall_time=self._wall_time,
            started_at=event.started_at,
            stream_time=self._stream_time,
            duration=self._stream_time - event.start_time,
            zones=tuple(event.zones),
            objects=tuple(heapq.nlargest(MAX_OBJECTS_PER_MESSAGE, event.objects, key=lambda track: track.area)),
            reason=reason,
            changes=tuple(sorted(event.changes, key=get_args(EventChange).index)) if event_type == "update" else (),
        )
        event.sequence += 1
        event.last_message_time = self._stream_time
        event.changes.clear()
        return message

"""Passes events, crossings and thumbnails to the history."""

import threading
import time
from dataclasses import replace
from pathlib import Path

from edgegmm.daemon.sinks import ResultSink
from edgegmm.payloads import build_crossing_payload, build_end_payload, build_event_payload, encode
from edgegmm.records import EndReason, Event, Frame, FrameResult
from edgegmm.settings.schema.root import Settings
from edgegmm.storage.history.pending import CrossingMessage, EventUpdate
from edgegmm.storage.history.views import View
from edgegmm.storage.history.writer import HistoryWriter


class HistorySink(ResultSink):
    """Does no I/O itself. It follows open events while `history` is off too, so that a reload can start mid-event."""

    def __init__(self, settings: Settings, config_path: Path | None) -> None:
        self.writer = HistoryWriter(config_path, self._get_open_event_ids)
        self._lock = threading.Lock()
        self._latest_events: dict[str, Event] = {}  # each camera's last message
        self._views: dict[str, View] = {}  # by camera; empty while `history` is off
        self.configure(settings)

    def configure(self, settings: Settings) -> None:
        cameras = settings.get_enabled_cameras()
        with self._lock:
            for camera in self._latest_events.keys() - cameras.keys():
                self._end_event(self._latest_events.pop(camera), "disabled")
            self.writer.configure(settings)
            was_on = bool(self._views)
            self._views = {name: self.writer.create_view(name, cameras[name]) for name in cameras if settings.history}
            for event in self._latest_events.values():
                if not was_on and event.event_type != "end":
                    self._add_message(event)

    def publish_result(self, camera: str, frame: Frame | None, result: FrameResult) -> None:
        if not (result.events or result.crossings or result.thumbnail):
            return
        with self._lock:
            known_events = {event.id: event for event in (self._latest_events.get(camera), *result.events) if event}
            for event in result.events:
                if (latest := self._latest_events.get(camera)) and latest.id != event.id:
                    self._end_event(latest, "interrupted")
                self._latest_events[camera] = event
                self._add_message(event)
            for crossing in result.crossings:
                if crossing.event_id in known_events:
                    item = CrossingMessage(crossing.id, crossing.stream_time, encode(build_crossing_payload(crossing)))
                    self.writer.add_update(EventUpdate(known_events[crossing.event_id], crossings=(item,)))
            for thumbnail in (result.previous_event_thumbnail, result.thumbnail):
                if thumbnail and thumbnail.event_id in known_events and (view := self._views.get(camera)):
                    self.writer.add_update(EventUpdate(known_events[thumbnail.event_id], thumbnail=(thumbnail, view)))

    def close(self) -> None:
        with self._lock:
            while self._latest_events:
                self._end_event(self._latest_events.popitem()[1], "shutdown")
        self.writer.close()

    def _add_message(self, event: Event) -> None:
        if self._views:
            self.writer.add_update(EventUpdate(event, encode(build_event_payload(event))))

    def _end_event(self, last: Event, reason: EndReason) -> None:
        """End an event that a hung worker left open."""
        if last.event_type != "end":
            message = encode(build_end_payload(build_event_payload(last), reason, time.time()))
            self.writer.add_update(EventUpdate(replace(last, event_type="end"), message))

    def _get_open_event_ids(self) -> set[str]:
        with self._lock:
            return {event.id for event in self._latest_events.values() if event.event_type != "end"}

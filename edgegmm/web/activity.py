"""One camera's recent frames, events, near misses and heat map, in bounded memory and never on disk.

`add_result` runs on the camera's thread even with no client connected, so it draws and encodes nothing.
"""

import itertools
import threading
from dataclasses import dataclass

from edgegmm.events.motion_map import MaskSuggestion, MotionMap
from edgegmm.records import Event, Frame, FrameResult, Pixels, Thumbnail
from edgegmm.settings.schema.camera import CameraSettings
from edgegmm.web.images import Privacy
from edgegmm.web.near_misses import NearMissGroup, NearMissLog

MAX_EVENTS = 24
MAX_THUMBNAIL_BYTES = 2_000_000
MAX_SUGGESTIONS = 5

_serials = itertools.count(1)


@dataclass(frozen=True, slots=True)
class LatestFrame:
    """Unredacted. `privacy` holds the areas that were in force when the frame was captured."""

    serial: int
    frame: Frame
    result: FrameResult
    privacy: Privacy


@dataclass(frozen=True, slots=True)
class StoredThumbnail:
    serial: int
    jpeg: bytes


class CameraActivity:
    """Thread-safe.

    Methods take the camera's current settings. A change of `source` or `rotate` changes what coordinates refer to, so
    privacy areas would cover the wrong pixels of older images: those are withheld at once, and discarded with the next
    result. Nothing is returned for a camera that is not `enabled`.
    """

    def __init__(self) -> None:
        self.latest_result = FrameResult(motion=False)
        self._lock = threading.Lock()
        self._events: dict[str, Event] = {}  # the last message of each, oldest event first
        self._discard_images(None)

    def _discard_images(self, geometry: tuple[str, int] | None) -> None:
        self._geometry = geometry
        self._latest_frame: LatestFrame | None = None
        self._thumbnails: dict[str, StoredThumbnail] = {}
        self._near_misses = NearMissLog()
        self._motion_map = MotionMap()

    def _is_current(self, camera: CameraSettings) -> bool:
        return camera.enabled and self._geometry == (camera.source, camera.rotate)

    def add_result(self, camera: CameraSettings, frame: Frame | None, result: FrameResult) -> None:
        with self._lock:
            self.latest_result = result
            if not self._is_current(camera):
                self._discard_images((camera.source, camera.rotate))
            if frame:
                self._add_frame(frame, result, camera.privacy)
            if not self._latest_frame:
                # A result with no frame before it closes an event of the previous `source` or `rotate`.
                self._events |= {event.id: event for event in result.events}
                return
            for message in result.get_messages():
                self._add_message(message)
            for near_miss in result.detector_output.near_misses if result.detector_output else ():
                self._near_misses.add_near_miss(near_miss)

    def _add_frame(self, frame: Frame, result: FrameResult, privacy: Privacy) -> None:
        self._latest_frame = LatestFrame(next(_serials), frame, result, privacy)
        if output := result.detector_output:
            self._near_misses.add_frame(frame, output.mask, privacy)
            if not output.learning:
                self._motion_map.add_output(frame.stream_time, output)

    def _add_message(self, message: Thumbnail | Event) -> None:
        if isinstance(message, Thumbnail):
            self._thumbnails[message.event_id] = StoredThumbnail(next(_serials), message.jpeg)
            while (
                len(self._thumbnails) > 1
                and sum(len(stored.jpeg) for stored in self._thumbnails.values()) > MAX_THUMBNAIL_BYTES
            ):
                del self._thumbnails[next(iter(self._thumbnails))]
        else:
            self._events[message.id] = message
            for event_id in list(self._events)[:-MAX_EVENTS]:
                del self._events[event_id]
                self._thumbnails.pop(event_id, None)

    def get_latest_frame(self, camera: CameraSettings) -> LatestFrame | None:
        with self._lock:
            return self._latest_frame if self._is_current(camera) else None

    def get_events(self) -> list[Event]:
        """Return the last message of each event, newest event first."""
        with self._lock:
            return list(reversed(self._events.values()))

    def get_thumbnail(self, camera: CameraSettings, event_id: str) -> StoredThumbnail | None:
        with self._lock:
            return self._thumbnails.get(event_id) if self._is_current(camera) else None

    def get_near_miss_groups(self, camera: CameraSettings) -> list[NearMissGroup]:
        with self._lock:
            return self._near_misses.get_groups() if self._is_current(camera) else []

    def get_heat_levels(self) -> Pixels:
        with self._lock:
            return self._motion_map.get_levels()

    def suggest_masks(self, camera: CameraSettings) -> list[MaskSuggestion]:
        with self._lock:
            if not self._is_current(camera):
                return []
            return self._motion_map.suggest_masks(camera.masks + camera.privacy)[:MAX_SUGGESTIONS]

    def clear_heatmap(self) -> None:
        with self._lock:
            self._motion_map = MotionMap()

"""The only route from one camera to the sinks. It owns the camera's status and counters."""

import logging
import threading
from collections import Counter
from dataclasses import dataclass, replace

from edgegmm.daemon.sinks import ResultSink
from edgegmm.records import CameraCounters, Frame, FrameResult
from edgegmm.settings.schema.camera import CameraSettings

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class CameraStatus:
    online: bool = False
    cause: str | None = None  # why the camera is offline
    last_error: str | None = None  # kept after recovery


def is_same_view(first: CameraSettings, second: CameraSettings) -> bool:
    """Return whether image coordinates refer to the same part of the scene under both settings."""
    return (first.source, first.rotate) == (second.source, second.rotate)


class CameraOutput:
    """Thread-safe. One lock orders the worker's results against the supervisor's calls, even if the worker hangs."""

    def __init__(self, name: str, settings: CameraSettings, sink: ResultSink) -> None:
        self.status = CameraStatus()  # replaced, never mutated
        self._name = name
        self._sink = sink
        self._lock = threading.Lock()
        self._image_settings: CameraSettings | None = settings
        self._closed = False
        self._frame_count = self._event_count = 0
        self._near_miss_counts = Counter[str]()

    def get_counters(self) -> CameraCounters:
        with self._lock:
            return CameraCounters(self._frame_count, self._event_count, dict(self._near_miss_counts))

    def restrict_images(self, settings: CameraSettings | None) -> None:
        """From now on, discard images that were not produced for the view and privacy of `settings`; all if None."""
        with self._lock:
            self._image_settings = settings

    def is_current_view(self, settings: CameraSettings) -> bool:
        """Return whether the privacy areas in force are valid for images produced under `settings`."""
        current = self._image_settings
        return current is not None and is_same_view(current, settings)

    def publish_result(self, frame: Frame | None, result: FrameResult, settings: CameraSettings) -> None:
        """Publish a result that was produced under `settings`. A result with a `frame` sets the camera online."""
        with self._lock:
            if self._closed:
                return
            if frame and not self.status.online:
                log.info("%s: online, %dx%d", self._name, *frame.image.size, extra={"repeats": True})
                self._set_status(replace(self.status, online=True, cause=None))
            self._record_result(frame, result)
            if settings is not self._image_settings:
                frame, result = self._discard_stale_images(frame, result, settings)
            self._sink.publish_result(self._name, frame, result)

    def publish_snapshot(self, jpeg: bytes, settings: CameraSettings) -> bool:
        """Publish an image that was rendered under `settings`. Return False if they no longer allow it."""
        with self._lock:
            is_allowed = not self._closed and self._allows_rendered_image(settings)
            if is_allowed:
                self._sink.publish_snapshot(self._name, jpeg)
            return is_allowed

    def set_offline(self, cause: str, error: str) -> None:
        with self._lock:
            if not self._closed:
                self._set_status(CameraStatus(False, cause, error))

    def close(self) -> None:
        """Publish `offline`, and nothing afterwards: another worker may take over the camera's name."""
        with self._lock:
            if not self._closed:
                self._closed = True
                self._set_status(replace(self.status, online=False))

    def _set_status(self, status: CameraStatus) -> None:
        self.status = status
        self._sink.publish_camera_status(self._name, status.online)

    def _record_result(self, frame: Frame | None, result: FrameResult) -> None:
        self._frame_count += frame is not None
        if result.detector_output and result.detector_output.near_misses:
            self._near_miss_counts.update(near_miss.rule for near_miss in result.detector_output.near_misses)
        for event in result.events:
            if event.event_type == "start":
                self._event_count += 1
                log.info("%s: motion started", self._name)
            elif event.event_type == "end":
                log.info("%s: motion ended after %.1f s (%s)", self._name, event.duration, event.reason)

    def _discard_stale_images(
        self, frame: Frame | None, result: FrameResult, settings: CameraSettings
    ) -> tuple[Frame | None, FrameResult]:
        if self._allows_rendered_image(settings):
            return frame, result
        frame = frame if self.is_current_view(settings) else None
        return frame, replace(result, thumbnail=None, previous_event_thumbnail=None)

    def _allows_rendered_image(self, settings: CameraSettings) -> bool:
        current = self._image_settings
        return current is not None and is_same_view(current, settings) and set(current.privacy) <= set(settings.privacy)

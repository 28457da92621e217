"""Selects the frames to analyse: at `fps` while a sensor may be about to turn on, and at `idle_fps` otherwise."""

import math

from edgegmm.records import AnalysisLimits
from edgegmm.settings.schema.camera import CameraSettings
from edgegmm.token_bucket import TokenBucket

BUCKET_CAPACITY = 1.9  # frames; absorbs timestamp jitter, but never admits two frames at the same instant
ACTIVE_HOLD_SECONDS = 1.0  # the full rate continues this long after the last activity
MIN_FOLLOWING_FPS = 5.0  # while an object moves; a lower rate would miss its best view, or lose it before a line
DISABLED_FPS = 1.0  # keeps the background model current, so that enabling detection raises no event


class FrameRateLimiter:
    """Needs no lock: only `should_analyse_frame` (on the reader thread) writes the bucket, and it writes no rate."""

    def __init__(self, settings: CameraSettings) -> None:
        self.configure(settings, AnalysisLimits())
        self._active_deadline = -math.inf
        self._is_following = False
        self._bucket = TokenBucket(BUCKET_CAPACITY)

    def configure(self, settings: CameraSettings, limits: AnalysisLimits) -> None:
        active_fps = min(settings.fps, limits.max_fps or math.inf, math.inf if settings.detect else DISABLED_FPS)
        self._active_fps = active_fps
        self._idle_fps = min(active_fps, settings.idle_fps)
        min_following_fps = MIN_FOLLOWING_FPS if settings.thumbnail or settings.lines else 0.0
        self._following_fps = min(active_fps, max(settings.idle_fps, min_following_fps))

    def set_active(self, stream_time: float) -> None:
        """Select the full rate, because the frame at `stream_time` has activity."""
        self._active_deadline = stream_time + max(ACTIVE_HOLD_SECONDS, 2 / self._active_fps)
        self._is_following = False

    def set_following(self, stream_time: float) -> None:
        """Select the rate for a moving object that can turn on no further sensor."""
        self._active_deadline = stream_time + ACTIVE_HOLD_SECONDS
        self._is_following = True

    def should_analyse_frame(self, stream_time: float) -> bool:
        """Call once for each frame, in order: returning True consumes a token."""
        return self._bucket.try_consume(stream_time, self._get_fps(stream_time))

    def is_frame_due(self, stream_time: float) -> bool:
        """Predict `should_analyse_frame`, without consuming a token."""
        return self._bucket.has_token(stream_time, self._get_fps(stream_time))

    def _get_fps(self, stream_time: float) -> float:
        if stream_time >= self._active_deadline:
            return self._idle_fps
        return self._following_fps if self._is_following else self._active_fps

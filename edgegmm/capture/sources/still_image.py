"""Polls an HTTP URL that returns one image for each request."""

import threading
import time
from collections.abc import Callable, Generator
from contextlib import closing

import av

from edgegmm.capture.errors import CaptureError
from edgegmm.capture.ffmpeg.error_mapping import map_error
from edgegmm.capture.ffmpeg.log_capture import FFmpegLog
from edgegmm.capture.sources.container import demux_live, open_container
from edgegmm.capture.sources.resolve import Source
from edgegmm.sleep import sleep_unless_cancelled

MIN_INTERVAL_SECONDS = 0.2
MAX_INTERVAL_SECONDS = 3.0  # well inside the frame queue's stall timeout
RETRY_SECONDS = 0.5
MAX_OUTAGE_SECONDS = 4.0
LOGIN_BACKOFF_SECONDS = (0.5, 2.5)  # few retries, since cameras lock accounts


class StillImagePoller:
    """Requests go through FFmpeg, which already handles the login and TLS."""

    def __init__(
        self, source: Source, get_fps: Callable[[], float], ffmpeg_log: FFmpegLog, cancelled: threading.Event
    ) -> None:
        self._source = source
        self._get_fps = get_fps
        self._ffmpeg_log = ffmpeg_log
        self._cancelled = cancelled

    def read_packets(self) -> Generator[av.Packet]:
        """Retry failed requests, and raise CaptureError once they have failed for `MAX_OUTAGE_SECONDS`."""
        deadline = time.monotonic() + self._get_interval()
        outage_start_time: float | None = None
        login_backoffs = iter(LOGIN_BACKOFF_SECONDS)
        while sleep_unless_cancelled(deadline - time.monotonic(), self._cancelled):
            request_time = time.monotonic()
            try:
                yield from self._request_image()
            except (CaptureError, av.FFmpegError, OSError) as raised:
                error = map_error(raised, self._source, self._ffmpeg_log)
                backoff = min(RETRY_SECONDS, self._get_interval())
                if error.cause == "wrong_password" and not (backoff := next(login_backoffs, 0.0)):
                    raise error from None
                outage_start_time = outage_start_time or request_time
                if request_time - outage_start_time >= MAX_OUTAGE_SECONDS:
                    raise error from None
                deadline = request_time + backoff
            else:
                outage_start_time = None
                login_backoffs = iter(LOGIN_BACKOFF_SECONDS)
                deadline = request_time + self._get_interval()

    def _get_interval(self) -> float:
        return min(max(1 / self._get_fps(), MIN_INTERVAL_SECONDS), MAX_INTERVAL_SECONDS)

    def _request_image(self) -> Generator[av.Packet]:
        with (
            open_container(self._source, self._ffmpeg_log) as container,
            closing(demux_live(container, self._source, self._ffmpeg_log)) as packets,
        ):
            if (first_packet := next(packets, None)) is None:
                raise CaptureError("not_video", self._source.label, "the response is empty")
            yield first_packet
            yield from packets

"""Demuxes a camera's `main_source` into a packet buffer, with no decoding."""

import logging
import threading
import time
from typing import cast, override

from edgegmm.capture.decode_loop import FrameConsumer
from edgegmm.capture.errors import CaptureError, describe_main_error
from edgegmm.capture.ffmpeg.log_capture import FFmpegLog
from edgegmm.capture.reader import Reader
from edgegmm.capture.sources.connection import Connection
from edgegmm.capture.sources.resolve import Source
from edgegmm.recording.packet_buffer import PacketBuffer
from edgegmm.redaction import redact
from edgegmm.settings.schema.camera import CameraSettings

log = logging.getLogger(__name__)

COALESCE_SECONDS = 0.2
MIN_BLOCKED_SECONDS = 0.003  # a read this long found the socket buffer empty
MAX_DELAY_SECONDS = 0.15


class MainReader(Reader):
    """Reconnects as a `Reader` does, but delivers no frames. `settings` are those of `get_main_settings`."""

    def __init__(self, name: str, settings: CameraSettings, buffer: PacketBuffer) -> None:
        super().__init__(f"{name} main", settings, cast(FrameConsumer, None))
        self.cause: str | None = None  # why it is not connected
        self.last_error: str | None = None  # kept after recovery
        self._name = name
        self._buffer = buffer
        self._source_connected = threading.Event()

    def start_after(self, source_connected: threading.Event) -> None:
        """Connect once `source_connected` is set: a wrong shared login must not count twice towards a lockout."""
        self._source_connected = source_connected
        self.start()

    @override
    def _read_until_error(self, cancelled: threading.Event) -> CaptureError:
        while not self._source_connected.wait(1.0):
            if cancelled.is_set():
                return CaptureError("closed", "`main_source`")
        error = super()._read_until_error(cancelled)
        if not cancelled.is_set():
            self.last_error = redact(describe_main_error(error))
            if error.cause != self.cause:
                log.warning("%s: using the substream, since `main_source` failed: %s", self._name, self.last_error)
            self.cause = error.cause
        return error

    def _coalesce_reads(self, arrival_time: float) -> None:
        """Unless packets are already late, let the next ones gather in the socket buffer: one wake-up, not dozens."""
        if arrival_time - self._buffer.latest_time - self._buffer.clock_offset < MAX_DELAY_SECONDS:
            time.sleep(COALESCE_SECONDS)

    @override
    def _decode_connection(self, source: Source, ffmpeg_log: FFmpegLog, cancelled: threading.Event) -> None:
        with Connection(source, lambda: self._state.settings, ffmpeg_log, cancelled) as connection:
            tap = self._buffer.open_tap(connection)
            is_first_packet = True
            for packet in connection.read_packets():
                now = time.monotonic()
                tap.add_packet(packet, now)
                if connection.transport == "tcp" and connection.blocked_seconds > MIN_BLOCKED_SECONDS:
                    self._coalesce_reads(now)
                if is_first_packet:
                    is_first_packet = False
                    self._queue.online = True  # resets the backoff
                    self.cause = None
                    log.info("%s: `main_source` is online", self._name, extra={"repeats": True})

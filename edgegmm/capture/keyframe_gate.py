"""`idle_keyframes`: while a scene is empty, only its keyframes are decoded.

The packets after a keyframe are buffered. If the next keyframe has no foreground either, they are discarded. Otherwise
they are released in order, so that analysis sees the object from its first frame, and the whole next group of pictures
(GOP) is decoded too.
"""

import math
from collections.abc import Callable

import av
from av.video.frame import VideoFrame

from edgegmm.capture.ffmpeg.decoder import Decoder

MAX_GOP_SECONDS = 5.5  # bounds the delay of an event: a longer GOP is decoded in full
MAX_GOP_BYTES = 16 << 20
MAX_GOP_PACKETS = 1024
MIN_GOP_PACKETS = 4  # with fewer, checking each keyframe saves nothing

type GateOutput = tuple[av.Packet | VideoFrame, float]  # a packet to decode or a decoded keyframe, and its arrival time


def is_gop_bufferable(seconds: float, packet_count: int, byte_count: int) -> bool:
    """Return whether `idle_keyframes` has an effect on a stream with such a GOP."""
    return packet_count >= MIN_GOP_PACKETS and _is_within_limits(seconds, packet_count, byte_count)


def _is_within_limits(seconds: float, packet_count: int, byte_count: int) -> bool:
    return seconds <= MAX_GOP_SECONDS and packet_count <= MAX_GOP_PACKETS and byte_count <= MAX_GOP_BYTES


class KeyframeGate:
    """Sits between the demuxer and `decoder`.

    `has_foreground` takes a keyframe, and the seconds by which it follows the last output.
    """

    def __init__(
        self, decoder: Decoder, is_idle: Callable[[], bool], has_foreground: Callable[[VideoFrame, float], bool]
    ) -> None:
        self.skipped_count = 0  # packets that were never decoded
        self.is_buffering = False
        self._decoder = decoder
        self._is_idle = is_idle
        self._has_foreground = has_foreground
        self._buffer: list[GateOutput] = []  # starts with a keyframe that has already been output
        self._gop_start_time = math.nan
        self._last_output_time = -math.inf
        self._gop_packet_count = self._gop_byte_count = 0
        self._previous_was_corrupt = False

    def filter_packet(self, packet: av.Packet, arrival_time: float) -> list[GateOutput]:
        """Return what to process now, in order."""
        # The parser returns a packet only when the next one starts, so a sequence gap may belong to either.
        follows_gap = self._previous_was_corrupt
        self._previous_was_corrupt = packet.is_corrupt
        if packet.is_keyframe:
            return self._filter_keyframe(packet, arrival_time, has_gap=follows_gap or packet.is_corrupt)
        self._gop_packet_count += 1
        self._gop_byte_count += packet.size
        if not self.is_buffering:
            self._last_output_time = arrival_time
            return [(packet, arrival_time)]
        self._buffer.append((packet, arrival_time))
        fits = _is_within_limits(arrival_time - self._gop_start_time, self._gop_packet_count, self._gop_byte_count)
        return [] if fits and self._is_idle() else self.release_packets()

    def release_packets(self) -> list[GateOutput]:
        """Stop buffering, and return the buffered packets."""
        released = self._buffer
        self._buffer = []
        self.is_buffering = False
        return released

    def _filter_keyframe(self, packet: av.Packet, arrival_time: float, has_gap: bool) -> list[GateOutput]:
        gop_seconds = arrival_time - self._gop_start_time
        can_buffer = math.isnan(gop_seconds) or is_gop_bufferable(
            gop_seconds, self._gop_packet_count, self._gop_byte_count
        )
        self._gop_start_time = arrival_time
        self._gop_packet_count = 1
        self._gop_byte_count = packet.size
        frame = self._decoder.decode_keyframe(packet, has_gap) if can_buffer and self._is_idle() else None
        elapsed_seconds = min(arrival_time - self._last_output_time, MAX_GOP_SECONDS)
        self._last_output_time = arrival_time
        if frame is None or self._has_foreground(frame, elapsed_seconds):
            return [*self.release_packets(), (packet, arrival_time)]
        self.skipped_count += max(len(self._buffer) - 1, 0)
        self._buffer = [(packet, arrival_time)]
        self.is_buffering = True
        self._decoder.restart_from(packet)
        return [(frame, arrival_time)]

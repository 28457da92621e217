"""Copies of demuxed packets that are independent of their container, on a continuous timeline."""

import re
from collections import deque
from dataclasses import dataclass, replace
from typing import NamedTuple

import av
from av.bitstream import BitStreamFilterContext
from av.video.stream import VideoStream

from edgegmm.capture.stream_clock import MIN_STEP_SECONDS

START_CODE = b"\0\0\0\1"
MAX_REORDER_COUNT = 16  # the limit of H.264 and H.265
MAX_FIRST_TIMESTAMP = 0.5


class _NalSyntax(NamedTuple):
    type_shift: int
    type_mask: int
    slice_types: range
    parameter_set_types: range


NAL_SYNTAXES = {
    "h264": _NalSyntax(0, 0x1F, range(1, 6), range(7, 9)),
    "hevc": _NalSyntax(1, 0x3F, range(32), range(32, 35)),
}


@dataclass(frozen=True, slots=True)
class StreamFormat:
    """What a decoder needs, beside the packets. H.264 and H.265 are always in Annex B form."""

    codec: str
    extradata: bytes  # for H.264 and H.265, the latest parameter sets
    intra_only: bool
    has_pts: bool  # if not, times are in decoding order
    raw_layout: tuple[int, int, str] | None = None  # width, height and pixel format, unless the packets state them
    sample_aspect_ratio: float = 0.0  # as the container states it; 0 if it does not


class StoredPacket(NamedTuple):
    number: int  # consecutive, unless packets were lost
    data: bytes
    time: float  # of presentation, in seconds on the stream's `PacketTimeline`
    is_keyframe: bool
    is_corrupt: bool
    format: StreamFormat


class PacketTimeline:
    """Gives packets in decoding order presentation times that follow their timestamps, but never jump."""

    def __init__(self) -> None:
        self.latest_time = 0.0
        self.offset: float | None = None  # time minus timestamp
        self._recent_times = deque[float](maxlen=MAX_REORDER_COUNT)
        self._untimed_count = 0

    def mark_discontinuity(self) -> None:
        self.offset = None
        self._untimed_count = 0

    def advance(self, timestamp: float | None, is_keyframe: bool, default_step: float, max_step: float) -> float:
        """Advance by `default_step` if `timestamp` is missing, goes back, or is over `max_step` seconds ahead."""
        if timestamp is None:
            self._untimed_count += 1
        else:
            if self.offset is None and self._untimed_count == 1 and timestamp <= MAX_FIRST_TIMESTAMP:
                self.offset = self.latest_time  # FFmpeg omits the first timestamp of an RTSP stream, which is 0
            if self.offset is not None:
                time = timestamp + self.offset
                recent_times = self._recent_times
                if 0 < time - self.latest_time <= max_step:
                    self.latest_time = time
                    recent_times.append(time)
                    return time
                if not is_keyframe and min(recent_times) < time < self.latest_time and time not in recent_times:
                    recent_times.append(time)  # a B-frame
                    return time
        self.latest_time += max(default_step, MIN_STEP_SECONDS)
        self._recent_times.append(self.latest_time)
        if timestamp is not None:
            self.offset = self.latest_time - timestamp
        return self.latest_time


class PacketCopier:
    """Copies the packets of one open stream."""

    def __init__(self, stream: VideoStream, has_pts: bool) -> None:
        context = stream.codec_context
        codec = context.codec.canonical_name
        extradata = context.extradata or b""
        self._annex_b_filter = None
        raw_layout = None
        if codec in NAL_SYNTAXES:
            if extradata.startswith(b"\1"):  # length-prefixed, as in MP4
                self._annex_b_filter = BitStreamFilterContext(f"{codec}_mp4toannexb", stream)
            extradata = b"" if self._annex_b_filter else find_parameter_sets(codec, extradata)
        elif context.pix_fmt:
            raw_layout = context.width, context.height, context.pix_fmt
        aspect_ratio = float(stream.sample_aspect_ratio or 0)
        self.format = StreamFormat(codec, extradata, context.codec.intra_only, has_pts, raw_layout, aspect_ratio)

    def copy_packet(self, packet: av.Packet, number: int, time: float) -> StoredPacket:
        data = bytes(packet)
        is_keyframe = packet.is_keyframe or self.format.intra_only
        is_corrupt = packet.is_corrupt
        if self._annex_b_filter:
            try:  # the filter empties its argument
                data = b"".join(map(bytes, self._annex_b_filter.filter(av.Packet(data))))
            except av.FFmpegError:
                return StoredPacket(number, b"", time, False, True, self.format)
        if is_keyframe and self.format.codec in NAL_SYNTAXES:
            parameter_sets = find_parameter_sets(self.format.codec, data)
            if parameter_sets and parameter_sets != self.format.extradata and not is_corrupt:
                self.format = replace(self.format, extradata=parameter_sets)
            is_keyframe = bool(self.format.extradata)  # decoding cannot start without them
        return StoredPacket(number, data, time, is_keyframe, is_corrupt, self.format)


def find_parameter_sets(codec: str, data: bytes) -> bytes:
    """Return the parameter sets ahead of the first slice in Annex B `data`; nothing unless each type is present."""
    syntax = NAL_SYNTAXES[codec]
    units: dict[bytes, int] = {}
    unit_start = unit_type = None
    for match in re.finditer(rb"\x00\x00\x01(.)|\Z", data, re.DOTALL):
        if unit_type in syntax.parameter_set_types:
            units[data[unit_start : match.start()].rstrip(b"\0")] = unit_type or 0
        if not match[1] or (unit_type := match[1][0] >> syntax.type_shift & syntax.type_mask) in syntax.slice_types:
            break
        unit_start = match.start(1)
    is_complete = len(set(units.values())) == len(syntax.parameter_set_types)
    return b"".join(START_CODE + unit for unit in units) if is_complete else b""

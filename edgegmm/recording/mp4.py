"""MP4 writers. A file is fragmented while it grows, so it plays after a crash, and becomes a plain MP4 when closed."""

import heapq
import io
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from fractions import Fraction
from typing import BinaryIO

import av
from av.video.stream import VideoStream

from edgegmm.capture.ffmpeg.decoder import SIZE_LIMIT_OPTIONS
from edgegmm.capture.video_writer import convert_to_frame
from edgegmm.imaging.drawing import render_image
from edgegmm.recording.packet_decoder import TICKS_PER_SECOND
from edgegmm.recording.packets import MAX_REORDER_COUNT, NAL_SYNTAXES, START_CODE, StoredPacket, StreamFormat
from edgegmm.records import PlanarImage
from edgegmm.settings.schema.polygons import Area

TIME_BASE = Fraction(1, TICKS_PER_SECOND)
MUXER_OPTIONS = {"movflags": "hybrid_fragmented+delay_moov", "frag_duration": "1000000", "flush_packets": "1"}
WRITE_BUFFER_BYTES = 1 << 20  # so that a fragment is usually one write
PLAYABLE_PIXEL_FORMATS = {"h264": ("yuv420p", "yuvj420p"), "hevc": ("yuv420p", "yuvj420p", "yuv420p10le")}
ENCODER_OPTIONS = {"preset": "superfast", "tune": "zerolatency", "crf": "25", "g": "30"}
DEFAULT_FRAME_TICKS = TICKS_PER_SECOND // 15
MAX_ENCODED_SIDE = 1280  # pixels, in the daemon


class CopyError(ValueError):
    """The packets cannot be copied into a playable MP4 track, and must be encoded."""


class Mp4Writer:
    """Methods raise OSError if the file cannot be written, and av.FFmpegError if the video is invalid."""

    def __init__(self, file: BinaryIO, metadata: Mapping[str, str]) -> None:
        self.frame_count = 0
        self._container = av.open(file, "w", "mp4", MUXER_OPTIONS, buffer_size=WRITE_BUFFER_BYTES)
        self._container.metadata.update(metadata)
        self._pending_packet: av.Packet | None = None  # its duration is known only when the next one arrives
        self._frame_ticks = DEFAULT_FRAME_TICKS
        self._has_failed = False

    def close(self) -> None:
        """Complete the file. After a failed write, only release the muxer."""
        if self._has_failed:
            self.abort()
            return
        with self._container:
            self._mux_packet(None)

    def abort(self) -> None:
        """Release the muxer after an error. It may still write to the file."""
        with suppress(OSError, ValueError, av.FFmpegError):
            self._container.close()

    def _mux_packet(self, packet: av.Packet | None) -> None:
        previous, self._pending_packet = self._pending_packet, packet
        self.frame_count += packet is not None
        if previous is not None:
            if packet is not None and packet.dts is not None and previous.dts is not None:
                self._frame_ticks = packet.dts - previous.dts
            previous.duration = self._frame_ticks
            try:
                self._container.mux_one(previous)
            except Exception:
                self._has_failed = True
                raise


class CopyWriter(Mp4Writer):
    """Copies H.264 or H.265. `initial_packets` start at a keyframe; they are only inspected, not yet written."""

    def __init__(
        self, file: BinaryIO, metadata: Mapping[str, str], initial_packets: Sequence[StoredPacket], rotation: int
    ) -> None:
        keyframe = initial_packets[0]
        stream_format = self._format = keyframe.format
        if stream_format.codec not in NAL_SYNTAXES:
            raise CopyError(f"browsers do not play {stream_format.codec}")
        # FFmpeg's parser reads the size, profile and pixel format from the keyframe.
        sample = io.BytesIO(stream_format.extradata + keyframe.data)
        with av.open(sample, "r", stream_format.codec, {**SIZE_LIMIT_OPTIONS, "threads": "1"}) as probe:
            template = probe.streams.video[0]
            if template.codec_context.pix_fmt not in PLAYABLE_PIXEL_FORMATS[stream_format.codec]:
                raise CopyError(f"browsers do not play the pixel format {template.codec_context.pix_fmt}")
            self._reorder_depth = max(template.video_delay, _measure_reorder_depth(initial_packets))
            if self._reorder_depth and not stream_format.has_pts:
                raise CopyError("the B-frames have no timestamps")
            super().__init__(file, metadata)
            self._stream = self._container.add_stream_from_template(template, opaque=True)
        self._stream.time_base = TIME_BASE
        if stream_format.sample_aspect_ratio:
            self._stream.sample_aspect_ratio = Fraction(stream_format.sample_aspect_ratio).limit_denominator(1000)
        if stream_format.codec == "hevc":
            self._stream.codec_context.codec_tag = "hvc1"  # Apple's players reject the default, hev1
        if rotation:
            self._stream.set_display_rotation(-rotation)
        self._start_time = keyframe.time
        # A decoding time is the presentation time of `_reorder_depth` frames earlier.
        self._decoding_ticks = [
            (index - self._reorder_depth) * DEFAULT_FRAME_TICKS for index in range(self._reorder_depth)
        ]
        self._last_dts = -math.inf
        self._last_number = -1
        self._resume_time = keyframe.time

    def write_packet(self, packet: StoredPacket) -> None:
        """Raise CopyError if the format has changed. After missing packets, `packet` must be a keyframe."""
        if packet.format is not self._format:
            if _get_track_parameters(packet.format) != _get_track_parameters(self._format):
                raise CopyError("the stream's format changed")
            self._format = packet.format
        data = packet.data
        if packet.number != self._last_number + 1:
            self._resume_time = packet.time
            data = packet.format.extradata + data if self.frame_count else data
        self._last_number = packet.number
        if packet.time < self._resume_time or not data:  # the leading frames of an open GOP need earlier packets
            return
        pts = round((packet.time - self._start_time) * TICKS_PER_SECOND)
        dts = self._last_dts = max(heapq.heappushpop(self._decoding_ticks, pts), self._last_dts + 1)
        output = av.Packet(data)
        output.stream = self._stream
        output.time_base = TIME_BASE
        output.dts = int(dts)
        output.pts = max(pts, int(dts))
        output.is_keyframe = packet.is_keyframe
        self._mux_packet(output)


class EncodingWriter(Mp4Writer):
    """Encodes upright H.264 with privacy areas black. The first image sets the size, at most `max_side` pixels."""

    def __init__(self, file: BinaryIO, metadata: Mapping[str, str], max_side: float = math.inf) -> None:
        super().__init__(file, metadata)
        self._max_side = max_side
        self._stream: VideoStream | None = None
        self._start_time = 0.0
        self._last_pts = -1

    def write_image(self, image: PlanarImage, time: float, privacy: tuple[Area, ...]) -> None:
        if self._stream is None:
            self._stream = self._add_stream(image)
            self._start_time = time
        encoder = self._stream.codec_context
        frame = convert_to_frame(render_image(image, privacy, encoder.width), (encoder.width, encoder.height))
        frame.pts = self._last_pts = max(self._last_pts + 1, round((time - self._start_time) * TICKS_PER_SECOND))
        frame.time_base = TIME_BASE
        for packet in self._stream.encode(frame):  # `zerolatency` delays no frame
            self._mux_packet(packet)

    def _add_stream(self, image: PlanarImage) -> VideoStream:
        stream = self._container.add_stream("libx264", 15, ENCODER_OPTIONS)
        encoder = stream.codec_context
        scale = min(1.0, self._max_side / max(image.display_size))
        encoder.width, encoder.height = (2 * math.ceil(round(side * scale) / 2) for side in image.display_size)
        encoder.time_base = stream.time_base = TIME_BASE
        encoder.thread_count = 1
        return stream


def _measure_reorder_depth(packets: Sequence[StoredPacket]) -> int:
    """Return the most packets that precede one in decoding order and follow it in presentation order."""
    times = [packet.time for packet in packets]
    if times == sorted(times):
        return 0
    return max(
        sum(earlier > time for earlier in times[max(0, index - MAX_REORDER_COUNT) : index])
        for index, time in enumerate(times)
    )


def _get_track_parameters(stream_format: StreamFormat) -> tuple[str, bytes]:
    """Return what cannot change within a track. H.264 keeps its picture parameter sets in the packets."""
    if stream_format.codec != "h264":
        return stream_format.codec, stream_format.extradata
    units = stream_format.extradata.split(START_CODE)
    return stream_format.codec, b"".join(unit for unit in units if unit and unit[0] & 0x1F == 7)

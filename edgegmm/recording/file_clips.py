"""Cuts clips out of a recording, after its analysis."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO

import av

from edgegmm.capture.errors import CaptureError
from edgegmm.capture.ffmpeg.log_capture import FFmpegLog
from edgegmm.capture.file_reader import VideoFileReader
from edgegmm.capture.sources.container import find_video_stream, has_timestamps, open_container
from edgegmm.capture.sources.resolve import resolve_file
from edgegmm.capture.stream_clock import MAX_FILE_STEP_SECONDS
from edgegmm.recording.clip_redaction import build_clip_metadata
from edgegmm.recording.mp4 import CopyError, CopyWriter, EncodingWriter, Mp4Writer
from edgegmm.recording.packet_buffer import MAX_BYTES
from edgegmm.recording.packets import PacketCopier, PacketTimeline, StoredPacket
from edgegmm.settings.schema.camera import CameraSettings

LOOKAHEAD_COUNT = 32  # packets that show how far frames are reordered


@dataclass(frozen=True, slots=True)
class ClipRange:
    path: Path
    start_time: float  # stream time, as is the next
    end_time: float
    rotation: int


@dataclass(frozen=True, slots=True)
class Recording:
    path: Path
    settings: CameraSettings
    input_fps: float | None
    start_wall_time: float


def cut_clips(recording: Recording, clips: Sequence[ClipRange]) -> None:
    """Write `clips`, which are in order and may overlap. Packets are copied if possible, and otherwise encoded."""
    remaining = deque(clips)
    if remaining and not (recording.settings.privacy or recording.path.is_dir()):
        with suppress(CopyError, CaptureError, av.FFmpegError):
            _copy_clips(recording, remaining)
    if remaining:
        _encode_clips(recording, remaining)


def _copy_clips(recording: Recording, remaining: deque[ClipRange]) -> None:
    """Remove each clip from `remaining` once it is complete."""
    pending = deque(remaining)
    writers: dict[ClipRange, tuple[CopyWriter, ExitStack]] = {}
    gop: list[StoredPacket] = []
    gop_byte_count = 0
    with ExitStack() as stack:
        packets = stack.enter_context(_read_packets(recording))
        lookahead = deque(islice(packets, LOOKAHEAD_COUNT))
        while lookahead and remaining:
            packet = lookahead.popleft()
            lookahead.extend(islice(packets, 1))
            for clip in [clip for clip in writers if packet.time > clip.end_time]:
                writers.pop(clip)[1].close()
                remaining.remove(clip)
            if packet.is_keyframe and not (gop and pending and pending[0].start_time < packet.time):
                gop = []
                gop_byte_count = 0
            if gop or packet.is_keyframe:
                gop.append(packet)
                gop_byte_count += len(packet.data)
            for writer, _ in writers.values():
                writer.write_packet(packet)
            while pending and packet.time >= pending[0].start_time and (gop or gop_byte_count):
                if not gop:
                    raise CopyError("the keyframe interval is too long")
                clip = pending.popleft()
                clip_stack = stack.enter_context(ExitStack())
                file = clip_stack.enter_context(_create_file(clip.path))
                metadata = build_clip_metadata(recording.start_wall_time + gop[0].time)
                writer = CopyWriter(file, metadata, list(chain(gop, lookahead)), clip.rotation)
                writers[clip] = clip_stack.enter_context(_close_on_exit(writer)), clip_stack
                for earlier_packet in gop:
                    writer.write_packet(earlier_packet)
            if packet.is_keyframe:
                gop = [packet]
                gop_byte_count = len(packet.data)
            elif gop_byte_count > MAX_BYTES:
                gop = []
    for clip in writers:
        remaining.remove(clip)


def _encode_clips(recording: Recording, remaining: deque[ClipRange]) -> None:
    settings = recording.settings.model_copy(update={"fast_decoding": False})
    writers: dict[ClipRange, tuple[EncodingWriter, ExitStack]] = {}
    with ExitStack() as stack:
        reader = stack.enter_context(VideoFileReader(recording.path, settings, recording.input_fps))
        for frame in reader.read_frames(lambda time: bool(writers) or not remaining or time >= remaining[0].start_time):
            while remaining and frame.stream_time >= remaining[0].start_time:
                clip = remaining.popleft()
                clip_stack = stack.enter_context(ExitStack())
                file = clip_stack.enter_context(_create_file(clip.path))
                writer = EncodingWriter(file, build_clip_metadata(recording.start_wall_time + frame.stream_time))
                writers[clip] = clip_stack.enter_context(_close_on_exit(writer)), clip_stack
            for clip, (writer, clip_stack) in list(writers.items()):
                writer.write_image(frame.image, frame.stream_time, settings.privacy)
                if frame.stream_time >= clip.end_time:
                    clip_stack.close()
                    del writers[clip]
            if not (writers or remaining):
                break


@contextmanager
def _read_packets(recording: Recording) -> Iterator[Iterator[StoredPacket]]:
    """The packets' times equal the stream times that `VideoFileReader` gives their frames."""
    source = resolve_file(recording.path)
    with FFmpegLog() as ffmpeg_log, open_container(source, ffmpeg_log) as container:
        stream = find_video_stream(container, source)
        is_timed = has_timestamps(container) and not recording.input_fps
        has_pts = is_timed and container.format.name != "avi"
        interval = 1 / (recording.input_fps or float(stream.guessed_rate or 25))
        time_base = float(stream.time_base or 0)
        copier = PacketCopier(stream, has_pts)

        def copy_packets() -> Iterator[StoredPacket]:
            timeline = PacketTimeline()
            origin = math.nan
            for number, packet in enumerate(packet for packet in container.demux(stream) if packet.size):
                ffmpeg_log.take_messages()
                ticks = packet.pts if has_pts else packet.dts if is_timed else None
                timestamp = None if ticks is None else ticks * time_base
                time = timeline.advance(timestamp, packet.is_keyframe, interval, MAX_FILE_STEP_SECONDS)
                if not number:  # an edit list gives the frames that it hides negative timestamps
                    origin = time - (min(timestamp or 0.0, 0.0) if packet.is_discard else 0.0)
                yield copier.copy_packet(packet, number, time - origin)

        yield copy_packets()


@contextmanager
def _create_file(path: Path) -> Iterator[BinaryIO]:
    """`path` appears only once it is complete."""
    temporary_path = path.with_name(f".{path.name}")
    try:
        with temporary_path.open("w+b") as file:
            yield file
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def _close_on_exit[W: Mp4Writer](writer: W) -> Iterator[W]:
    try:
        yield writer
        writer.close()
    finally:
        writer.abort()

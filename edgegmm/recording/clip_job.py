"""Writes one live event's clip from the packet buffers, on a thread of its own.

The thread polls the buffer, so a slow disk or encoder adds no memory: it loses the packets that the buffer has dropped.
If the clip cannot continue as it began (a new privacy area, a failed main stream, another format), it is rewritten
from its start, which the buffers keep for that purpose.
"""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import BinaryIO

import av

from edgegmm.recording.alignment import SAME_VIEW, ViewScale, reframe_image
from edgegmm.recording.clip_redaction import build_clip_metadata
from edgegmm.recording.main_stream import MainStream
from edgegmm.recording.mp4 import MAX_ENCODED_SIDE, CopyError, CopyWriter, EncodingWriter, Mp4Writer
from edgegmm.recording.packet_buffer import STALL_SECONDS, PacketBuffer
from edgegmm.recording.packet_decoder import PacketDecoder
from edgegmm.recording.packets import StoredPacket
from edgegmm.records import Event, PlanarImage
from edgegmm.settings.schema.camera import CameraSettings
from edgegmm.settings.schema.polygons import Area
from edgegmm.sleep import sleep_unless_cancelled
from edgegmm.storage.history.clip_file import ClipFile, ClipStore

log = logging.getLogger(__name__)

POLL_SECONDS = 1.0
BUSY_POLL_SECONDS = 0.05
TAIL_SECONDS = 0.3  # past the end, so that reordered frames before it are complete
COVERAGE_TOLERANCE_SECONDS = 1.0
MAX_ENCODED_FPS = 16.0
MAX_ENCODER_LAG_SECONDS = 8.0  # beyond it, only keyframes are encoded
MIN_KEYFRAME_INTERVAL_SECONDS = 0.9
COMPLETION_SECONDS = 4.3  # from the `end` message to the last frame
SHUTDOWN_SECONDS = 0.6
HURRY_FRACTION = 0.75  # of either, after which only keyframes are encoded


@dataclass(frozen=True, slots=True)
class ClipSources:
    sub_buffer: PacketBuffer
    main_stream: MainStream | None
    sub_image: PlanarImage  # a recent frame, for its rotation and view
    removed_privacy: Mapping[Area, float] = field(default_factory=dict)  # the `sub_buffer` time of each area's removal


@dataclass(frozen=True, slots=True)
class _Plan:
    buffer: PacketBuffer
    time_offset: float  # the buffer's time minus the substream's
    scale: ViewScale
    privacy: tuple[Area, ...]
    should_encode: bool


class _Restart(Exception):
    """The clip must be rewritten under a new plan."""


class ClipJob:
    """Public methods never block, except `join`."""

    def __init__(
        self,
        event: Event,
        settings: CameraSettings,
        sources: ClipSources,
        store: ClipStore,
        has_spare_cpu: Callable[[], bool],
    ) -> None:
        self.cpu_seconds = 0.0
        self.has_failed = False  # there will be no file
        self._event = event
        self._settings = settings
        self._sub_buffer = sources.sub_buffer
        self._main_stream = sources.main_stream
        self._sub_image = sources.sub_image
        self._store = store
        self._has_spare_cpu = has_spare_cpu
        self._privacy = settings.privacy
        self._must_encode = False
        self._has_frames = False
        # On the substream's timeline.
        self._pre_seconds = settings.clips.pre_seconds if settings.clips else 0.0
        self._start_time = event.stream_time + self._sub_buffer.stream_time_offset - event.duration - self._pre_seconds
        self._end_time = math.inf
        self._first_sub_time = max(self._start_time, self._sub_buffer.get_start_time(self._start_time))
        self._ended = threading.Event()
        self._wait_deadline = self._hurry_deadline = self._deadline = math.inf  # monotonic
        self._held_buffers = [self._sub_buffer]
        self._sub_buffer.hold_packets(self, self._start_time, is_required=False)
        keyframe_time = self._sub_buffer.get_start_time(self._start_time)  # where a copy would start
        if main := self._main_stream:
            offset = self._get_main_offset(main)
            self._held_buffers.append(main.buffer)
            main.buffer.hold_packets(self, self._start_time + offset, is_required=False)
            keyframe_time = min(keyframe_time, main.buffer.get_start_time(self._start_time + offset) - offset)
        removed_areas = sources.removed_privacy.items()
        self.add_privacy(tuple(area for area, removal_time in removed_areas if removal_time >= keyframe_time))
        self._thread = threading.Thread(target=self._run, name=f"clip {event.camera}", daemon=True)
        self._thread.start()

    @property
    def is_running(self) -> bool:
        return self._thread.is_alive()

    @property
    def has_video(self) -> bool:
        """Whether the file has frames, or is about to."""
        return not self.has_failed and (self._has_frames or self._sub_buffer.get_start_time(math.inf) < math.inf)

    def add_privacy(self, areas: tuple[Area, ...]) -> None:
        """An area stays black for the whole clip, even if it is removed meanwhile."""
        self._privacy = tuple(dict.fromkeys(self._privacy + areas))

    def finish(self, stream_time: float | None) -> None:
        """End the clip at `stream_time`, or at the latest packet. A second call has no effect."""
        if not self._ended.is_set():
            buffer = self._sub_buffer
            end_time = math.inf if stream_time is None else stream_time + buffer.stream_time_offset
            self._end_time = min(end_time, buffer.latest_time)
            self._set_deadlines(STALL_SECONDS, COMPLETION_SECONDS)
            self._ended.set()

    def request_stop(self) -> None:
        """End the clip within `SHUTDOWN_SECONDS`."""
        self.finish(None)
        self._set_deadlines(0.0, SHUTDOWN_SECONDS)

    def join(self, timeout: float) -> None:
        self._thread.join(timeout)

    def _set_deadlines(self, wait_seconds: float, completion_seconds: float) -> None:
        now = time.monotonic()
        self._wait_deadline = min(self._wait_deadline, now + wait_seconds)
        self._hurry_deadline = min(self._hurry_deadline, now + HURRY_FRACTION * completion_seconds)
        self._deadline = min(self._deadline, now + completion_seconds)

    def _run(self) -> None:
        clip = None
        is_complete = False
        try:
            clip = self._store.open_clip(self._event, self._settings)
            while not self._try_write_clip(clip):
                clip.file.seek(0)
                clip.file.truncate()
            is_complete = True
        except av.FFmpegError as error:  # some are also OSErrors
            log.warning("%s: a clip ends early, since its video is invalid: %s", self._event.camera, error.strerror)
        except OSError as error:
            if clip:
                self._store.report_error(error)
        except Exception:
            log.exception("%s: could not write a clip", self._event.camera)
        finally:
            for buffer in self._held_buffers:
                buffer.release_packets(self)
                buffer.release_packets(self._thread)
            self.has_failed = not (clip and self._has_frames and (is_complete or _contains_video(clip.file)))
            if clip:
                clip.close(discard=self.has_failed)
            self.cpu_seconds = time.thread_time()

    def _try_write_clip(self, clip: ClipFile) -> bool:
        """Return False if the file must be rewritten."""
        plan = self._make_plan()
        self._has_frames = False
        try:
            (self._encode_packets if plan.should_encode else self._copy_packets)(plan, clip)
        except _Restart:
            return False
        except CopyError as error:
            if self._has_frames and not self._can_restart():
                log.warning("%s: a clip ends early, since %s", self._event.camera, error)
                return True
            if self._has_frames and plan.buffer is not self._sub_buffer:
                self._main_stream = None
            else:
                self._must_encode = True
            return False
        return True

    def _make_plan(self) -> _Plan:
        privacy = self._privacy
        if (main := self._main_stream) and main.is_available:
            offset = self._get_main_offset(main)
            first_time = main.buffer.get_start_time(self._start_time + offset) - offset
            is_covered = first_time <= self._first_sub_time + COVERAGE_TOLERANCE_SECONDS
            if is_covered and (scale := main.resolve_scale(self._sub_image, bool(privacy))):
                return _Plan(main.buffer, offset, scale, privacy, self._must_encode or bool(privacy))
        self._main_stream = None
        return _Plan(self._sub_buffer, 0.0, SAME_VIEW, privacy, self._must_encode or bool(privacy))

    def _get_main_offset(self, main: MainStream) -> float:
        return main.convert_time(self._sub_buffer.clock_offset)

    def _can_restart(self) -> bool:
        first_time = self._sub_buffer.get_start_time(self._start_time)
        return (
            first_time <= self._first_sub_time + COVERAGE_TOLERANCE_SECONDS and time.monotonic() < self._hurry_deadline
        )

    def _check_privacy(self, plan: _Plan) -> None:
        if self._privacy != plan.privacy and self._can_restart():
            raise _Restart

    def _build_metadata(self, plan: _Plan, first_time: float, scale: ViewScale) -> dict[str, str]:
        seconds_before_event = self._start_time + self._pre_seconds - (first_time - plan.time_offset)
        return build_clip_metadata(self._event.started_at - seconds_before_event, scale)

    def _copy_packets(self, plan: _Plan, clip: ClipFile) -> None:
        writer = None
        try:
            for packets in self._read_batches(plan, clip):
                self._check_privacy(plan)
                if self._privacy:
                    raise CopyError("a privacy area was added after its start had left the buffer")
                if not packets:
                    continue
                if writer is None:
                    metadata = self._build_metadata(plan, packets[0].time, plan.scale)
                    writer = CopyWriter(clip.file, metadata, packets, self._sub_image.rotation)
                    self._has_frames = True
                for packet in packets:
                    writer.write_packet(packet)
        finally:
            _close_writer(writer)

    def _encode_packets(self, plan: _Plan, clip: ClipFile) -> None:
        writer = None
        decoder = PacketDecoder(self._sub_image.rotation)
        next_time = self._start_time + plan.time_offset
        main_size = None
        try:
            for decoded in decoder.decode_packets(self._pace_packets(plan, clip)):
                if plan.buffer is not self._sub_buffer and decoded.image.size != (main_size or decoded.image.size):
                    raise CopyError("the main stream's size changed")  # `plan.scale` may no longer hold
                main_size = decoded.image.size
                if decoded.time < next_time:
                    continue
                next_time = decoded.time + 1 / MAX_ENCODED_FPS
                if writer is None:
                    metadata = self._build_metadata(plan, decoded.time, SAME_VIEW)
                    writer = EncodingWriter(clip.file, metadata, MAX_ENCODED_SIDE)
                writer.write_image(reframe_image(decoded.image, plan.scale), decoded.time, self._privacy)
                self._has_frames = True
        finally:
            _close_writer(writer)

    def _pace_packets(self, plan: _Plan, clip: ClipFile) -> Iterator[StoredPacket]:
        """Yield packets while `cpu_budget` allows. When that takes too long, skip to the next keyframe."""
        pass_start_time = time.monotonic()
        keyframe_time = -math.inf
        is_skipping = False
        for packets in self._read_batches(plan, clip):
            self._check_privacy(plan)
            for packet in packets:
                self._check_privacy(plan)
                if is_skipping and not packet.is_keyframe:
                    continue
                arrival_time = max(packet.time + plan.buffer.clock_offset, pass_start_time)
                is_skipping = not self._wait_for_cpu(arrival_time + MAX_ENCODER_LAG_SECONDS)
                if time.monotonic() >= self._deadline:
                    return
                if not is_skipping:
                    yield packet
                elif packet.is_keyframe and packet.time >= keyframe_time + MIN_KEYFRAME_INTERVAL_SECONDS:
                    keyframe_time = packet.time
                    yield packet
                self.cpu_seconds = time.thread_time()

    def _wait_for_cpu(self, deadline: float) -> bool:
        while time.monotonic() < min(deadline, self._hurry_deadline):
            if self._has_spare_cpu():
                return True
            time.sleep(BUSY_POLL_SECONDS)
        return False

    def _read_batches(self, plan: _Plan, clip: ClipFile) -> Iterator[list[StoredPacket]]:
        """Yield the clip's new packets at each poll, until its end. A batch may be empty."""
        buffer = plan.buffer
        last = None
        while not clip.should_stop:
            is_last_batch = (
                buffer.latest_time >= self._end_time + plan.time_offset or time.monotonic() >= self._wait_deadline
            )
            start_time = self._start_time + plan.time_offset
            packets = buffer.get_packets_after(last) if last else buffer.get_packets_from(start_time)
            if main := self._main_stream:
                has_gap = last and packets and packets[-1].number - last.number != len(packets)
                if (has_gap or not main.is_available) and self._can_restart():
                    self._main_stream = None
                    raise _Restart
            last = packets[-1] if packets else last
            buffer.hold_packets(self._thread, last.time if last else start_time, is_required=True)
            end_time = self._end_time + plan.time_offset + TAIL_SECONDS
            yield packets[: next((index for index, packet in enumerate(packets) if packet.time > end_time), None)]
            self.cpu_seconds = time.thread_time()
            if is_last_batch or (last and last.time > end_time):
                yield []  # lets the consumer see a last change of the privacy areas
                return
            if not sleep_unless_cancelled(POLL_SECONDS, self._ended):
                time.sleep(BUSY_POLL_SECONDS)


def _close_writer(writer: Mp4Writer | None) -> None:
    if writer:
        writer.close()


def _contains_video(file: BinaryIO) -> bool:
    """After a failed write, return whether the file holds a fragment that can be played."""
    try:
        file.seek(0)
        with av.open(file, "r", "mp4", {"probesize": "32", "analyzeduration": "0", "skip_frame": "all"}) as container:
            return any(packet.size and not packet.is_corrupt for packet in container.demux(video=0))
    except OSError, av.FFmpegError, IndexError:
        return False

"""A camera's `main_source`: its buffered packets, and the images that correspond to the substream's."""

import logging
import math
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from edgegmm.recording.alignment import (
    SAME_VIEW,
    ViewScale,
    estimate_view_scale,
    has_same_aspect_ratio,
    reframe_image,
)
from edgegmm.recording.frame_matching import match_frame
from edgegmm.recording.main_reader import MainReader
from edgegmm.recording.packet_buffer import PacketBuffer
from edgegmm.recording.packet_decoder import PacketDecoder, TimedImage
from edgegmm.recording.packets import StoredPacket
from edgegmm.records import Box, PlanarImage
from edgegmm.settings.schema.camera import CameraSettings

log = logging.getLogger(__name__)

# The seconds around the expected time that are searched, before and after the latency has been measured.
WIDE_WINDOW = (-2.0, 3.0)
NARROW_WINDOW = (-0.4, 0.4)
IMAGE_TIMEOUT_SECONDS = 6.0
POLL_SECONDS = 0.05
VIEW_ERROR = "`main_source` could not be aligned with `source`; give both streams the same field of view"


@dataclass(frozen=True, slots=True)
class MainStreamStatus:
    """The value of `main_source` in `stats`."""

    online: bool  # if not, images and clips come from the substream
    cause: str | None
    last_error: str | None
    latency: float | None  # seconds behind the substream


class MainStream:
    """Thread-safe. The methods that return a scale or an image decode, so never call them on a camera's threads."""

    def __init__(self, name: str, settings: CameraSettings, has_spare_cpu: Callable[[], bool]) -> None:
        self.settings = settings
        self.buffer = PacketBuffer()
        self.reader = MainReader(name, settings, self.buffer)
        self._name = name
        self._has_spare_cpu = has_spare_cpu
        self._latency: float | None = None
        self._confirmed_scale: tuple[object, ViewScale] | None = None  # with the formats that it is valid for
        self._is_misaligned = False

    def get_status(self) -> MainStreamStatus:
        cause = self.reader.cause or ("misaligned" if self._is_misaligned else None)
        if not cause and not self.buffer.is_current:
            cause = "no_keyframe" if self.buffer.is_receiving else "no_packets"
        last_error = VIEW_ERROR if cause == "misaligned" else self.reader.last_error
        return MainStreamStatus(cause is None, cause, last_error, self._latency and round(self._latency, 2))

    @property
    def is_available(self) -> bool:
        return self.reader.cause is None and self.buffer.is_current

    def convert_time(self, sub_arrival_time: float) -> float:
        """Return the buffer's time for the moment that the substream delivered at a monotonic time."""
        return sub_arrival_time + (self._latency or 0.0) - self.buffer.clock_offset

    def resolve_scale(self, sub_image: PlanarImage, has_privacy: bool) -> ViewScale | None:
        """Return None if the stream is unavailable, or if privacy areas could not be placed on it with certainty."""
        keyframes = self.buffer.get_packets_from(math.inf)[:1]
        if not (self.is_available and keyframes):
            return None
        formats = keyframes[0].format, sub_image.display_size
        if (confirmed := self._confirmed_scale) and confirmed[0] == formats:
            return confirmed[1]
        decoded = next(PacketDecoder(sub_image.rotation).decode_packets(keyframes), None)
        if decoded is None or decoded.is_damaged:
            return None
        scale = estimate_view_scale(sub_image, decoded.image)
        if scale:
            self._confirmed_scale = formats, scale
        elif not has_privacy and has_same_aspect_ratio(sub_image, decoded.image):
            scale = SAME_VIEW
        if scale is None and not self._is_misaligned:
            log.warning("%s: using the substream, since %s", self._name, VIEW_ERROR)
        self._is_misaligned = scale is None
        return scale

    def decode_latest_image(self, sub_image: PlanarImage, has_privacy: bool) -> PlanarImage | None:
        """Return the newest frame, with the view of `sub_image`."""
        scale = self.resolve_scale(sub_image, has_privacy)
        if scale is None:
            return None
        deadline = time.monotonic() + IMAGE_TIMEOUT_SECONDS
        latest = None
        packets = self._pace_packets(self.buffer.get_packets_from(math.inf), deadline)
        for decoded in PacketDecoder(sub_image.rotation).decode_packets(packets):
            latest = decoded
        is_usable = latest and not latest.is_damaged and time.monotonic() < deadline
        return reframe_image(latest.image, scale) if latest and is_usable else None

    def find_image(
        self, sub_image: PlanarImage, sub_arrival_time: float, box: Box, has_privacy: bool
    ) -> PlanarImage | None:
        """Return the frame that shows the object in `box` as `sub_image` does, with the view of `sub_image`."""
        scale = self.resolve_scale(sub_image, has_privacy)
        if scale is None:
            return None
        deadline = time.monotonic() + IMAGE_TIMEOUT_SECONDS
        for before, after in [WIDE_WINDOW] if self._latency is None else [NARROW_WINDOW, WIDE_WINDOW]:
            expected_time = self.convert_time(sub_arrival_time)
            images = self._decode_range(expected_time + before, expected_time + after, sub_image.rotation, deadline)
            reframed = (replace(decoded, image=reframe_image(decoded.image, scale)) for decoded in images)
            match = match_frame(sub_image, box, reframed, expected_time)
            if time.monotonic() >= deadline:
                break
            # At the edge of the narrow window, a better frame probably lies beyond it.
            if match and (after == WIDE_WINDOW[1] or abs(match.time - expected_time) < 0.75 * after):
                if match.is_distinct:
                    self._latency = match.time + self.buffer.clock_offset - sub_arrival_time
                return match.image
        return None

    def _decode_range(self, start_time: float, end_time: float, rotation: int, deadline: float) -> Iterator[TimedImage]:
        packets = self._pace_packets(self._follow_packets(start_time, deadline), deadline)
        for decoded in PacketDecoder(rotation).decode_packets(packets):
            if decoded.time > end_time:
                return
            if decoded.time >= start_time:
                yield decoded

    def _follow_packets(self, start_time: float, deadline: float) -> Iterator[StoredPacket]:
        """Yield the buffered packets for `start_time`, and then each new one."""
        packets = self.buffer.get_packets_from(start_time)
        while packets:
            yield from packets
            last = packets[-1]
            while not (packets := self.buffer.get_packets_after(last)):
                if not self.is_available or time.monotonic() >= deadline:
                    return
                time.sleep(POLL_SECONDS)

    def _pace_packets(self, packets: Iterable[StoredPacket], deadline: float) -> Iterator[StoredPacket]:
        for packet in packets:
            while not self._has_spare_cpu() and time.monotonic() < deadline:
                time.sleep(POLL_SECONDS)
            if time.monotonic() >= deadline:
                return
            yield packet

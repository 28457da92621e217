"""Videos whose frames carry their own index, and the parts around a clip job."""

import time
from fractions import Fraction
from itertools import chain
from types import SimpleNamespace

import av
import cv2
import numpy as np

from edgegmm.capture.ffmpeg.frame_conversion import FrameConverter
from edgegmm.records import Event
from edgegmm.storage.history.clip_file import ClipFile

FPS = 10
SIZE = (160, 96)
BIT_COUNT = 10
CODEC_OPTIONS = {
    "libx264": {"preset": "veryfast", "x264-params": "scenecut=0:b-adapt=0:threads=1"},
    "libx265": {"preset": "ultrafast", "x265-params": "scenecut=0:b-adapt=0:pools=none:log-level=none"},
}


def stamp_index(image, index):
    """Draw `index` in binary along the top edge."""
    height, width = image.shape[:2]
    for bit in range(BIT_COUNT):
        image[: height // 8, bit * width // BIT_COUNT : (bit + 1) * width // BIT_COUNT] = (
            230 if index >> bit & 1 else 20
        )
    return image


def read_index(luma):
    height, width = luma.shape[:2]
    return sum(
        int(luma[height // 16, (2 * bit + 1) * width // (2 * BIT_COUNT)] > 128) << bit for bit in range(BIT_COUNT)
    )


def make_indexed_images(seconds, size=SIZE):
    texture = cv2.resize(np.random.default_rng(0).integers(100, 220, (12, 20, 3), np.uint8), size)
    return (stamp_index(texture.copy(), index) for index in range(round(seconds * FPS)))


def encode_video(path, images, encoder="libx264", b_frames=0, keyframe_seconds=1, pixel_format="yuv420p", **metadata):
    first = next(images)
    with av.open(str(path), "w") as container:
        container.metadata.update(metadata)
        options = CODEC_OPTIONS.get(encoder, {}) | {"g": str(keyframe_seconds * FPS), "bf": str(b_frames)}
        if encoder == "libx265":
            options["x265-params"] += f":bframes={b_frames}"
        stream = container.add_stream(encoder, Fraction(FPS), options)
        context = stream.codec_context
        context.height, context.width = first.shape[:2]
        context.pix_fmt = pixel_format
        for image in chain([first], images):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, format="bgr24")))
        container.mux(stream.encode())
    return path


def decode_clip(path):
    """Return the frames' times, lumas and indices, and the stream's properties."""
    with av.open(str(path)) as container:
        stream = container.streams.video[0]
        frames = list(container.decode(stream))
        lumas = [frame.to_ndarray(format="gray") for frame in frames]
        assert frames and not any(frame.is_corrupt for frame in frames)
        return SimpleNamespace(
            times=[frame.time for frame in frames],
            lumas=lumas,
            indices=list(map(read_index, lumas)),
            size=lumas[0].shape[::-1],
            rotation=frames[0].rotation,
            tag=stream.codec_context.codec_tag,
            duration=container.duration / av.time_base,
        )


class PacketFeeder:
    """Feeds a file to a buffer without waiting, as if each packet had arrived on time."""

    def __init__(self, buffer, path, start_time=None, jumps=None):
        self.start_time = start_time or time.monotonic()
        self._jumps = jumps or {}
        self._jump_seconds = 0
        self._count = 0
        with av.open(str(path)) as container:
            self.image = FrameConverter().convert_frame(next(container.decode(video=0)), 0)
        with av.open(str(path)) as container:
            stream = container.streams.video[0]
            time_base = float(stream.time_base)
            connection = SimpleNamespace(
                stream=stream, to_seconds=lambda pts: None if pts is None else pts * time_base + self._jump_seconds
            )
            self._tap = buffer.open_tap(connection)
            self._packets = [packet for packet in container.demux(stream) if packet.size]

    def feed_until(self, seconds):
        while self._count < min(seconds * FPS, len(self._packets)):
            packet = self._packets[self._count]
            self._jump_seconds += self._jumps.get(self._count, 0)
            self._tap.add_packet(packet, self.start_time + self._count / FPS)
            if packet.is_keyframe:
                self._tap.mark_frame(packet.pts, float((packet.pts - self._packets[0].pts) * packet.time_base))
            self._count += 1


class FakeClipStore:
    is_available = True

    def __init__(self, directory):
        self.path = directory / "clip.mp4"
        self.errors = []

    def open_clip(self, _event, _settings):
        self.clip = ClipFile(self.path.name, self.open_file(), lambda _: None)
        return self.clip

    def open_file(self):
        return self.path.open("w+b", buffering=0)

    def report_error(self, error):
        self.errors.append(error)


def make_start_event(stream_time, duration=0.0):
    return Event("start", "id", 0, "drive", 1.8e9, 1.8e9 - duration, stream_time, duration)

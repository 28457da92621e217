"""Writes BGR images as H.264."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import BinaryIO

import av
import cv2
import numpy as np

from edgegmm.errors import UserError
from edgegmm.records import Pixels

CONTAINERS = {".mp4": "mp4", ".mkv": "matroska", ".mov": "mov", ".ts": "mpegts"}
TIME_BASE = Fraction(1, 90000)


def build_camera_options(fps: int, bit_rate: int) -> dict[str, str]:
    """Return x264 options that match a typical camera: main profile, no B-frames, a keyframe every 2 s."""
    rate = str(bit_rate)
    encoding = {"preset": "superfast", "tune": "zerolatency", "profile": "main", "g": str(2 * fps)}
    return encoding | {"b": rate, "maxrate": rate, "bufsize": rate}


def convert_to_frame(image: Pixels, size: tuple[int, int]) -> av.VideoFrame:
    """Convert a BGR image to YUV 4:2:0 of `size`, whose sides are even."""
    resized = image if image.shape[1::-1] == size else cv2.resize(image, size)
    planes = np.asarray(cv2.cvtColor(resized, cv2.COLOR_BGR2YUV_I420), np.uint8)
    return av.VideoFrame.from_ndarray(planes, format="yuv420p")


class VideoWriter:
    """Writes to a path, or MPEG-TS to an open pipe. The first image sets the size."""

    def __init__(self, target: Path | BinaryIO, fps: float, options: dict[str, str]) -> None:
        self._target = target
        self._failed = False
        container = "mpegts"
        if isinstance(target, Path):
            if target.suffix.lower() not in CONTAINERS:
                raise UserError(f"cannot write {target}: the name must end in {', '.join(CONTAINERS)}", status=2)
            container = CONTAINERS[target.suffix.lower()]
            with self._translate_errors():
                target.touch()  # FFmpeg would find a bad path only at the first frame
        self._container = av.open(f"file:{target}" if isinstance(target, Path) else target, "w", format=container)
        self._stream = self._container.add_stream("libx264", Fraction(fps).limit_denominator(1001), options)
        self._encoder = self._stream.codec_context
        self._encoder.time_base = TIME_BASE
        self._size: tuple[int, int] | None = None
        self._last_pts = -1

    def write(self, image: Pixels, seconds: float) -> None:
        height, width = image.shape[:2]
        if self._size is None:
            self._encoder.width, self._encoder.height = self._size = width + width % 2, height + height % 2
        frame = convert_to_frame(image, self._size)
        self._last_pts = max(self._last_pts + 1, round(seconds / TIME_BASE))
        frame.pts = self._last_pts
        frame.time_base = TIME_BASE
        with self._translate_errors():
            self._container.mux(self._stream.encode(frame))

    def __enter__(self) -> VideoWriter:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._failed:
            with suppress(OSError, av.FFmpegError):
                self._container.close()
            return
        with self._translate_errors(), self._container:
            if self._size:
                self._container.mux(self._stream.encode())

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, av.FFmpegError) as error:
            self._failed = True
            target_label = self._target if isinstance(self._target, Path) else "to the video pipe"
            raise UserError(f"cannot write {target_label}: {error.strerror}") from None

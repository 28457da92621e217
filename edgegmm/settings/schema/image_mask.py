"""Masks given as image files, in Motion's convention: black is ignored."""

import os
import re
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

lazy import av
lazy import numpy as np
lazy from numpy.typing import NDArray

MAX_IMAGE_BYTES = 100_000_000
MAX_IMAGE_PIXELS = 36_000_000  # an 8K frame has 33 million
BLACK_THRESHOLD = 128  # a pixel whose luma is below this is ignored

_IMAGE_PATH = re.compile(r"/|\.[A-Za-z]{2,5}$")
# By file signature, not suffix. FFmpeg's own probe rejects a PGM whose header is on one line.
_CODECS = {b"P": "pgm", b"\x89PNG": "png", b"\xff\xd8": "mjpeg", b"BM": "bmp", b"RIFF": "webp", b"GIF8": "gif"}


@dataclass(frozen=True)
class ImageMask:
    """A decoded mask file. Equality includes the pixels, so a reload detects an edited image."""

    name: str  # the path as written in the configuration
    path: Path
    width: int
    height: int
    compressed_bits: bytes = field(repr=False)

    def to_array(self) -> NDArray[np.uint8]:
        """Return uint8 (height, width): 255 where the image is ignored, else 0."""
        bits = np.frombuffer(zlib.decompress(self.compressed_bits), np.uint8)
        return np.unpackbits(bits, count=self.height * self.width).reshape(self.height, self.width) * np.uint8(255)


class ImageMaskLoader:
    """Loads each path once, relative to `directory`. If `directory` is None, every path is refused."""

    def __init__(self, directory: Path | None) -> None:
        self._directory = directory
        self._masks: dict[str, ImageMask] = {}

    def load_mask(self, name: str) -> ImageMask:
        if self._directory is None:
            raise ValueError("an image mask can only be set in the configuration file")
        if name not in self._masks:
            path = (self._directory / os.path.expanduser(name)).absolute()  # noqa: PTH111  no error for an unknown user
            is_ignored = _decode_ignored_pixels(path)
            height, width = is_ignored.shape
            self._masks[name] = ImageMask(name, path, width, height, zlib.compress(np.packbits(is_ignored).tobytes()))
        return self._masks[name]


def is_image_path(value: object) -> bool:
    """Return whether `value` is a path, and so not polygon coordinates."""
    return isinstance(value, Path) or (isinstance(value, str) and bool(_IMAGE_PATH.search(value.strip())))


def _decode_ignored_pixels(path: Path) -> NDArray[np.bool_]:
    """Return bool (height, width): true for dark, opaque pixels."""
    if ":/" in str(path):  # a URL, which is not printed because it may hold a password
        raise ValueError("a mask must be a local file, not a URL")
    if not os.path.isfile(path):  # noqa: PTH113  Path.is_file raises for EACCES
        raise ValueError(f"{path} is not a file that this user can reach; correct the path or its permissions")
    try:
        if path.stat().st_size > MAX_IMAGE_BYTES:
            raise ValueError(f"{path} is too large; a mask image may be at most {MAX_IMAGE_BYTES:,} bytes")
        content = path.read_bytes()
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}; let this user read it") from None
    try:
        codec = next(codec for signature, codec in _CODECS.items() if content.startswith(signature))
        decoder = cast("av.VideoCodecContext", av.CodecContext.create(codec, "r"))
        decoder.options = {"max_pixels": str(MAX_IMAGE_PIXELS), "err_detect": "explode"}
        frame = (decoder.decode(av.Packet(content)) + decoder.decode(None))[0]
    except av.FFmpegError, IndexError, StopIteration:
        raise ValueError(
            f"cannot decode {path}; save it as a PGM, PNG, JPEG, BMP, GIF or WebP image "
            f"of at most {MAX_IMAGE_PIXELS:,} pixels"
        ) from None
    red, green, blue, alpha = np.moveaxis(frame.to_ndarray(format="rgba"), 2, 0)
    luma = (red * np.uint16(77) + green * np.uint16(150) + blue * np.uint16(29)) >> 8  # BT.601
    return np.asarray((luma < BLACK_THRESHOLD) & (alpha >= 128))

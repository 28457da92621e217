"""Conversion between OpenCV's interleaved BGR and planar images. YCbCr is full-range BT.601."""

from typing import Literal

import cv2
import numpy as np

from edgegmm.jit.decorators import jit_inline, kernel
from edgegmm.jit.simd import LANES, Colour16, I16x16, load_channels, store
from edgegmm.records import Pixels

ColourSpace = Literal["ycbcr", "rgb"]

_CHROMA_OFFSET = 128 * 256 + 128  # 128.5 in 8.8 fixed point; the half rounds to nearest
_UINT8 = np.dtype(np.uint8)


@jit_inline
def convert_to_ycbcr(blue: I16x16, green: I16x16, red: I16x16) -> Colour16:
    """Convert one tile, with 8.8 fixed-point coefficients."""
    y = (29 * blue + 150 * green + 77 * red + 128) >> 8
    return y, ((blue - y) * 144 + _CHROMA_OFFSET) >> 8, ((red - y) * 182 + _CHROMA_OFFSET) >> 8


@kernel
def _deinterleave(image: Pixels, planes: Pixels, to_ycbcr: bool) -> None:
    """Convert `image`, uint8 BGR (height, width, 3), to `planes`, uint8 YCbCr or RGB (3, height, width).

    The image must have at least LANES pixels.
    """
    pixel_count = image.size // 3
    for start in range(0, pixel_count, LANES):
        offset = min(start, pixel_count - LANES)  # the last tile overlaps its neighbour
        third, second, first = load_channels(image, 3 * offset)
        if to_ycbcr:
            first, second, third = convert_to_ycbcr(third, second, first)
        store(planes, offset, first)
        store(planes, pixel_count + offset, second)
        store(planes, 2 * pixel_count + offset, third)


def validate_frame(frame: object) -> Pixels:
    """Return a caller's `frame` as uint8 (height, width, 3) or (height, width), or raise TypeError or ValueError."""
    if not isinstance(frame, np.ndarray) or frame.dtype != _UINT8:
        raise TypeError(f"a frame must be a uint8 array, not {getattr(frame, 'dtype', type(frame).__name__)}")
    channels = frame.shape[2:]
    if channels not in ((3,), (), (1,)) or frame.ndim < 2 or not frame.size:
        raise ValueError(f"a frame must be height x width (grey) or height x width x 3 (BGR), not {frame.shape}")
    return frame[..., 0] if channels == (1,) else frame


def bgr_to_planes(image: Pixels, colour_space: ColourSpace = "ycbcr") -> Pixels:
    height, width = image.shape[:2]
    if height * width < LANES:
        return bgr_to_planes(np.tile(image, (LANES, 1, 1)), colour_space)[:, :height].copy()
    planes = np.empty((3, height, width), np.uint8)
    _deinterleave(np.ascontiguousarray(image), planes, colour_space == "ycbcr")
    return planes


def planes_to_bgr(planes: Pixels, colour_space: ColourSpace = "ycbcr") -> Pixels:
    if colour_space == "rgb":
        return np.asarray(cv2.merge(list(planes[::-1])))
    return np.asarray(cv2.cvtColor(cv2.merge([planes[0], planes[2], planes[1]]), cv2.COLOR_YCrCb2BGR))

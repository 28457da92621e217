"""Inline pixel operations that several kernels share."""

import numpy as np
from numpy.typing import NDArray

from edgegmm.jit.decorators import jit_inline
from edgegmm.jit.simd import (
    LANES,
    Colour16,
    Mask16,
    Vector,
    iota,
    load,
    load_i16,
    maximum,
    minimum,
    store,
    sum_halves,
    to_f32,
    to_i16,
)


@jit_inline
def load_pixels(planes: NDArray[np.generic], offset: int, channel_stride: int) -> Colour16:
    """Load one tile of three channels as F32x16."""
    return load(planes, offset), load(planes, channel_stride + offset), load(planes, 2 * channel_stride + offset)


@jit_inline
def load_pixels_i16(planes: NDArray[np.generic], offset: int, channel_stride: int) -> Colour16:
    """Load one tile of three channels as I16x16."""
    return (
        load_i16(planes, offset),
        load_i16(planes, channel_stride + offset),
        load_i16(planes, 2 * channel_stride + offset),
    )


@jit_inline
def make_range_mask(column: int, start: int, end: int) -> Mask16:
    """Return the lanes of the tile at `column` whose columns are in [start, end)."""
    return (to_i16(iota()) >= max(start - column, 0)) & (to_i16(iota()) < min(end - column, LANES))


@jit_inline
def median3(a: float, b: float, c: float) -> float:
    return max(min(a, b), min(max(a, b), c))


@jit_inline
def clip_to_u8(value: Vector) -> Vector:
    return minimum(maximum(value, 0), 255)


@jit_inline
def horizontal_sum(value: Vector) -> float:
    first, second = sum_halves(to_f32(value))
    return first + second


@jit_inline
def l1_distance(first: Colour16, second: Colour16) -> Vector:
    """Return the sum of absolute channel differences, in grey levels."""
    return abs(first[0] - second[0]) + abs(first[1] - second[1]) + abs(first[2] - second[2])


@jit_inline
def fill(plane: NDArray[np.generic], value: int) -> None:
    for offset in range(0, plane.size, LANES):
        store(plane, offset, value)

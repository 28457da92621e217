"""Aligned allocation, and conversion between image planes and tiles.

A tile is LANES consecutive pixels in row-major order. The last tile is padded by repeating the last pixel.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from edgegmm.jit.decorators import kernel
from edgegmm.jit.simd import LANES, load, store
from edgegmm.records import Floats, Pixels

CACHE_LINE_BYTES = 64  # bytes


def aligned_zeros(*shape: int, dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """Return a zeroed array that starts on a cache line, so that no vector load spans two lines."""
    size = math.prod(shape)
    buffer = np.zeros(size + CACHE_LINE_BYTES, dtype)
    return buffer[-buffer.ctypes.data % CACHE_LINE_BYTES // buffer.itemsize :][:size].reshape(shape)


def zeros_u8(*shape: int) -> Pixels:
    return aligned_zeros(*shape, dtype=np.uint8)


def pad_to_tiles[Scalar: np.generic](planes: NDArray[Scalar]) -> NDArray[Scalar]:
    """Flatten (..., height, width) to contiguous (..., tile_count * LANES), copying only if necessary."""
    rows = planes.reshape(*planes.shape[:-2], -1)
    if padding := -rows.shape[-1] % LANES:
        rows = np.concatenate([rows, rows[..., -1:].repeat(padding, axis=-1)], axis=-1)
    return np.ascontiguousarray(rows)


def to_tiles[Scalar: np.generic](planes: NDArray[Scalar]) -> NDArray[Scalar]:
    """Convert (..., height, width) to (tile_count, ..., LANES)."""
    return np.moveaxis(pad_to_tiles(planes).reshape(*planes.shape[:-2], -1, LANES), -2, 0)


def from_tiles[Scalar: np.generic](tiles: NDArray[Scalar], shape: tuple[int, int]) -> NDArray[Scalar]:
    """Convert (tile_count, ..., LANES) to (..., *shape)."""
    rows = np.moveaxis(tiles, 0, -2).reshape(*tiles.shape[1:-1], -1)
    return np.ascontiguousarray(rows[..., : math.prod(shape)]).reshape(*rows.shape[:-1], *shape)


def round_to_planes(tiles: NDArray[np.float32], first_field: int, shape: tuple[int, int]) -> Pixels:
    """Round three consecutive fields of `tiles` (tile_count, fields, LANES) to uint8 planes (3, *shape)."""
    rows = np.empty((3, len(tiles) * LANES), np.uint8)
    _round_colours(tiles, first_field, rows)
    return np.ascontiguousarray(rows[:, : math.prod(shape)]).reshape(3, *shape)


@kernel
def _round_colours(tiles: Floats, first_field: int, rows: Pixels) -> None:
    """Write fields of `tiles`, float32 (tile_count, fields, LANES), to `rows`, uint8 (3, tile_count * LANES)."""
    for tile in range(len(tiles)):
        for channel in range(3):
            value = load(tiles, (tile * tiles.shape[1] + first_field + channel) * LANES)
            store(rows, channel * rows.shape[1] + tile * LANES, value + 0.5)

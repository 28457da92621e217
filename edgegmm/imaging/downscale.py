"""Box-filter downscaling from a source frame to the analysis planes, in one pass where the sizes allow.

Each output pixel is the mean of a box whose width is a power of two; a tall box is sampled on alternate rows. The
output width is a multiple of LANES, so the ratio may be inexact. Each tile then starts at its exact source position,
and a few columns between tiles are skipped or read twice.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from edgegmm.imaging.colour import bgr_to_planes, convert_to_ycbcr
from edgegmm.imaging.resize import CHROMA_RANGE, LUMA_RANGE, resize_image, to_upright_planes
from edgegmm.jit.arrays import aligned_zeros, zeros_u8
from edgegmm.jit.decorators import bind_kernel, jit_inline, kernel
from edgegmm.jit.simd import (
    LANES,
    I16x16,
    count_trailing_zeros,
    load_channel_pair_sums,
    load_channels,
    load_i16,
    make_shuffle,
    prefetch,
    store,
    to_f32,
    to_i16,
    unsigned_to_f32,
)
from edgegmm.records import Pixels, PlanarImage

MAX_BOX_WIDTH = 32
MAX_RATIO_ERROR = 0.06  # relative error of the horizontal scale
MAX_BOX_SAMPLES = 256
_FRACTION_BITS = 16

_select_even_lanes = make_shuffle(range(0, 2 * LANES, 2))
_select_odd_lanes = make_shuffle(range(1, 2 * LANES, 2))


@jit_inline
def _choose_box_size(source_shape: tuple[int, ...], height: int, width: int) -> tuple[int, int]:
    """Return the box's (rows, columns). `columns` is 0 if no box fits the two sizes."""
    rows, columns = source_shape[0] // height, 1
    while columns < MAX_BOX_WIDTH and 1.5 * columns * width < source_shape[1]:
        columns *= 2
    fits = abs(source_shape[1] / (columns * width) - 1) < MAX_RATIO_ERROR and source_shape[1] >= columns * LANES
    return rows, columns if fits and rows > 0 and source_shape[0] - rows * height < rows else 0


@jit_inline
def _get_column_step(source_width: int, width: int, columns: int) -> int:
    """Return source columns per output column, in fixed point, such that the last tile ends at the right edge."""
    return ((source_width - columns * LANES) << _FRACTION_BITS) // max(width - LANES, 1)


@jit_inline
def _get_row_step(rows: int, columns: int) -> int:
    """Return the row stride within a box. Memory reads dominate the cost, and the sum must fit in 16 bits."""
    return max(2 if rows >= 4 and rows % 2 == 0 else 1, -(-rows * columns // MAX_BOX_SAMPLES))


@jit_inline
def _count_box_samples(rows: int, columns: int) -> int:
    return len(range(0, rows, _get_row_step(rows, columns))) * columns


@jit_inline
def _reduce_adjacent(sums: NDArray[np.uint16], offset: int, tile_count: int) -> I16x16:
    """Sum adjacent lanes of `tile_count` tiles, in place, until one tile remains. Return that tile."""
    while tile_count > 1:
        tile_count //= 2
        for tile in range(tile_count):
            first = load_i16(sums, offset + 2 * tile * LANES)
            second = load_i16(sums, offset + (2 * tile + 1) * LANES)
            store(sums, offset + tile * LANES, _select_even_lanes(first, second) + _select_odd_lanes(first, second))
    return load_i16(sums, offset)


@jit_inline
def _divide_rounded(summed: I16x16, sample_count: int) -> I16x16:
    if sample_count & (sample_count - 1):
        return to_i16(unsigned_to_f32(summed) * (1 / sample_count) + 0.5)
    return (summed + sample_count // 2) >> count_trailing_zeros(sample_count)


@jit_inline
def _average_plane(
    source: Pixels,
    rows: int,
    columns: int,
    range_transform: tuple[float, float],
    sums: NDArray[np.uint16],
    output: Pixels,
) -> None:
    (height, width) = output.shape
    stride = source.strides[0]
    row_step = _get_row_step(rows, columns)
    gain = to_f32(range_transform[0] / _count_box_samples(rows, columns))
    bias = to_f32(range_transform[1] + 0.5)
    column_step = _get_column_step(source.shape[1], width, columns)
    for row in range(height):
        for column in range(0, width, LANES):
            box_offset = row * rows * stride + (column * column_step >> _FRACTION_BITS)
            for tile in range(columns):
                summed = load_i16(source, box_offset + tile * LANES)
                for line in range(row_step, rows, row_step):
                    summed += load_i16(source, box_offset + line * stride + tile * LANES)
                store(sums, tile * LANES, summed)
            store(output, row * width + column, unsigned_to_f32(_reduce_adjacent(sums, 0, columns)) * gain + bias)


@kernel
def _downscale_yuv(
    sums: NDArray[np.uint16], planes: Pixels, y: Pixels, cb: Pixels, cr: Pixels, full_range: bool
) -> bool:
    """Downscale the uint8 2-D planes `y`, `cb` and `cr` into `planes`, uint8 full-range (3, height, width).

    `sums` is uint16 scratch (3, MAX_BOX_WIDTH * LANES). Return False if a plane's size or strides are unsupported.
    """
    for channel, source in enumerate((y, cb, cr)):
        rows, columns = _choose_box_size(source.shape, planes.shape[1], planes.shape[2])
        if not columns or source.strides[1] != 1:
            return False
        range_transform = (1.0, 0.0) if full_range else CHROMA_RANGE if channel else LUMA_RANGE
        # Literal box sizes let LLVM unroll the inner loops.
        if rows == columns == 1:
            _average_plane(source, 1, 1, range_transform, sums, planes[channel])
        elif rows == columns == 2:
            _average_plane(source, 2, 2, range_transform, sums, planes[channel])
        else:
            _average_plane(source, rows, columns, range_transform, sums, planes[channel])
    return True


@jit_inline
def _average_bgr(image: Pixels, rows: int, columns: int, sums: NDArray[np.uint16], planes: Pixels) -> None:
    _, height, width = planes.shape
    channel_stride = MAX_BOX_WIDTH * LANES
    row_step = _get_row_step(rows, columns)
    stride = image.shape[1]
    sample_count = _count_box_samples(rows, columns)
    column_step = _get_column_step(stride, width, columns)
    tile_count = max(columns // 2, 1)
    for row in range(height):
        for column in range(0, width, LANES):
            box_offset = row * rows * stride + (column * column_step >> _FRACTION_BITS)
            for tile in range(tile_count):
                blue = green = red = to_i16(0)
                for line in range(0, rows, row_step):
                    offset = 3 * (box_offset + line * stride + 2 * tile * LANES)
                    prefetch(image, offset + 3 * rows * stride)
                    prefetch(image, offset + 3 * (rows * stride + LANES))
                    pixels = load_channel_pair_sums(image, offset) if columns > 1 else load_channels(image, offset)
                    blue, green, red = blue + pixels[0], green + pixels[1], red + pixels[2]
                for channel, summed in enumerate((blue, green, red)):
                    store(sums, channel * channel_stride + tile * LANES, summed)
            blue = _divide_rounded(_reduce_adjacent(sums, 0, tile_count), sample_count)
            green = _divide_rounded(_reduce_adjacent(sums, channel_stride, tile_count), sample_count)
            means = convert_to_ycbcr(
                blue, green, _divide_rounded(_reduce_adjacent(sums, 2 * channel_stride, tile_count), sample_count)
            )
            for channel in range(3):
                store(planes, (channel * height + row) * width + column, means[channel])


@kernel
def _downscale_bgr(sums: NDArray[np.uint16], planes: Pixels, image: Pixels) -> bool:
    """Downscale `image`, contiguous uint8 BGR (rows, columns, 3), into `planes`, uint8 YCbCr (3, height, width).

    `sums` is uint16 scratch (3, MAX_BOX_WIDTH * LANES). Return False if the size is unsupported.
    """
    rows, columns = _choose_box_size(image.shape, planes.shape[1], planes.shape[2])
    if rows == columns == 1:
        _average_bgr(image, 1, 1, sums, planes)
    elif rows == columns == 2:
        _average_bgr(image, 2, 2, sums, planes)
    elif columns:
        _average_bgr(image, rows, columns, sums, planes)
    return columns > 0


class Downscaler:
    """Writes each frame to `planes`: upright, full-range YCbCr, uint8 (3, height, width)."""

    def __init__(self, height: int, width: int) -> None:
        self.planes = zeros_u8(3, height, width)
        self._size = width, height
        self._sums = aligned_zeros(3, MAX_BOX_WIDTH * LANES, dtype=np.uint16)

    def downscale_yuv(self, image: PlanarImage) -> None:
        is_upright_colour = image.cb is not None and not image.rotation
        if not (is_upright_colour and self._downscale_yuv(image.y, image.cb, image.cr, image.full_range)):
            np.copyto(self.planes, to_upright_planes(image, *self._size))

    def downscale_bgr(self, image: Pixels) -> None:
        """`image` must be C-contiguous."""
        if not self._downscale_bgr(image):
            np.copyto(self.planes, bgr_to_planes(resize_image(image, *self._size)))

    @cached_property
    def _downscale_yuv(self) -> Callable[..., bool]:
        strided_plane = zeros_u8(2, 4)[:, :2]  # decoders pad their rows
        return bind_kernel(
            _downscale_yuv, (self._sums, self.planes), strided_plane, strided_plane, strided_plane, False
        )

    @cached_property
    def _downscale_bgr(self) -> Callable[..., bool]:
        return bind_kernel(_downscale_bgr, (self._sums, self.planes), zeros_u8(1, 1, 3))

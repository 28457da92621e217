"""Separable filters on uint8 (height, width) arrays, with width a multiple of LANES. Borders are replicated."""

from edgegmm.jit.decorators import jit_function, jit_inline
from edgegmm.jit.simd import LANES, I16x16, load_i16, make_shuffle, maximum, minimum, store
from edgegmm.records import Pixels

CLOSING_REACH = 4  # pixels: the distance over which an input of `close_mask` affects the output

_GAUSSIAN, _DILATE, _ERODE = range(3)
_reverse_lanes = make_shuffle(range(LANES - 1, -1, -1))
_two_left, _one_left, _one_right, _two_right = (
    make_shuffle(range(offset, offset + LANES)) for offset in (LANES - 2, LANES - 1, 1, 2)
)


@jit_inline
def _combine_taps(
    operation: int, far_before: I16x16, near_before: I16x16, middle: I16x16, near_after: I16x16, far_after: I16x16
) -> I16x16:
    if operation == _GAUSSIAN:
        return near_before + near_after + 2 * middle
    if operation == _DILATE:
        return maximum(maximum(maximum(far_before, near_before), maximum(near_after, far_after)), middle)
    return minimum(minimum(minimum(far_before, near_before), minimum(near_after, far_after)), middle)


@jit_inline
def _filter_vertically(operation: int, source: Pixels, row_offsets: tuple[int, ...], offset: int) -> I16x16:
    above = (load_i16(source, row_offsets[0] + offset), load_i16(source, row_offsets[1] + offset))
    below = load_i16(source, row_offsets[3] + offset)
    return _combine_taps(
        operation,
        above[0],
        above[1],
        load_i16(source, row_offsets[2] + offset),
        below,
        load_i16(source, row_offsets[4] + offset),
    )


@jit_inline
def _apply_filter(operation: int, source: Pixels, output: Pixels) -> None:
    height, width = source.shape
    last_row_offset = (height - 1) * width
    for offset in range(0, height * width, width):
        row_offsets = (
            max(offset - 2 * width, 0),
            max(offset - width, 0),
            offset,
            min(offset + width, last_row_offset),
            min(offset + 2 * width, last_row_offset),
        )
        current = _filter_vertically(operation, source, row_offsets, 0)
        previous = _reverse_lanes(current, current)
        for column in range(0, width, LANES):
            following = (
                _filter_vertically(operation, source, row_offsets, column + LANES)
                if column + LANES < width
                else _reverse_lanes(current, current)
            )
            left = _two_left(previous, current), _one_left(previous, current)
            value = _combine_taps(
                operation, left[0], left[1], current, _one_right(current, following), _two_right(current, following)
            )
            store(output, offset + column, (value + 8) >> 4 if operation == _GAUSSIAN else value)
            previous = current
            current = following


@jit_function
def gaussian_blur(source: Pixels, output: Pixels) -> None:
    """Apply a 3x3 Gaussian filter to `source`."""
    _apply_filter(_GAUSSIAN, source, output)


@jit_function
def close_mask(mask: Pixels, scratch: Pixels) -> None:
    """Apply a morphological closing with a 5x5 square to `mask`, in place."""
    _apply_filter(_DILATE, mask, scratch)
    _apply_filter(_ERODE, scratch, mask)

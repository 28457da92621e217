"""Estimates a block-wise gain and chroma offset between the background and the frame.

Illumination preserves texture and varies smoothly, whereas objects add edges. The estimate is therefore grown from seed
blocks that agree with the prediction, through blocks that a single gain explains, and stops at new edges. The remaining
blocks are interpolated from their neighbours.
"""

import math

import numpy as np
from numpy.typing import NDArray

from edgegmm.background.adaptive.storage import SIGMA_SCALE
from edgegmm.imaging.pixel_ops import median3
from edgegmm.jit.decorators import jit_function, jit_inline
from edgegmm.jit.simd import (
    LANES,
    I16x16,
    count_trailing_zeros,
    dot_halves,
    load,
    load_i16,
    store,
    sum_halves,
    to_bitmask,
    to_f32,
    where,
)
from edgegmm.records import Floats, Pixels

BLOCK_SIZE = LANES // 2
LOG_GAIN, CB, CR, RESIDUAL, MODEL_VARIANCE, MEAN_LUMA = range(6)  # channels of `blocks`; `field` has the first three
BLACK_OFFSET = 2.0  # keeps ratios finite

RESIDUAL_FLOOR = 6.0  # squared grey levels
RESIDUAL_VARIANCE_FACTOR = 2.5  # multiplies the model variance plus the noise variance
RESIDUAL_LUMA_FRACTION = 0.02  # of a block's brightness
RESIDUAL_FRACTION_PER_GAIN = 0.06
SEED_TOLERANCE = 0.04  # log gain
MAX_NEIGHBOUR_DIFFERENCE = 0.25  # log gain between adjacent blocks
CHROMA_PER_LOG_GAIN = 50.0  # the chroma offset equivalent to a log gain of 1
QUANTILE_SAMPLES = 64  # blocks sampled for a quantile
_PADDING_VALUE = 1e30

OUTLIER, INLIER, ACCEPTED = range(3)


@jit_inline
def _load_rows(plane: Pixels, offset: int, width: int) -> tuple[I16x16, ...]:
    """Load alternate rows of two adjacent blocks."""
    return (
        load_i16(plane, offset),
        load_i16(plane, offset + 2 * width),
        load_i16(plane, offset + 4 * width),
        load_i16(plane, offset + 6 * width),
    )


@jit_inline
def _sum_blocks(plane: Pixels, offset: int, width: int) -> tuple[float, float]:
    rows = _load_rows(plane, offset, width)
    return sum_halves(rows[0] + rows[1] + rows[2] + rows[3])


@jit_inline
def _compute_gradients(planes: Pixels, offset: int, horizontal_step: int, last_step: int) -> tuple[I16x16, ...]:
    """Return the horizontal and vertical luma differences of `_load_rows`. `last_step` leads down from the last row."""
    width = planes.shape[2]
    rows = _load_rows(planes, offset, width)
    beside = _load_rows(planes, offset + horizontal_step, width)
    below = load_i16(planes, offset + 6 * width + last_step)
    horizontal = beside[0] - rows[0], beside[1] - rows[1], beside[2] - rows[2], beside[3] - rows[3]
    return horizontal + (rows[1] - rows[0], rows[2] - rows[1], rows[3] - rows[2], below - rows[3])


@jit_function
def measure_blocks(planes: Pixels, background: Pixels, protected: Pixels, blocks: Floats, states: Pixels) -> None:
    """Fit a gain and chroma offsets to each block, and mark the blocks with no `protected` pixel as INLIER.

    `planes` is uint8 (3, height, width) and `background` uint8 (5, height, width); loads may run past the luma plane
    into the next. The outputs are `blocks`, float32 (6, rows, columns), and `states`, uint8 (rows, columns).
    """
    _, height, width = planes.shape
    plane_size = height * width
    sample_count = np.float32(BLOCK_SIZE * BLOCK_SIZE // 2)
    for row in range(blocks.shape[1]):
        top = min(row * BLOCK_SIZE, height - BLOCK_SIZE)
        last_step = 2 * width if top + BLOCK_SIZE < height else 0
        for column in range(0, width, LANES):
            offset = top * width + column
            horizontal_step = -2 if column and column + LANES == width else 2
            gradients = _compute_gradients(planes, offset, horizontal_step, last_step)
            background_gradients = _compute_gradients(background, offset, horizontal_step, last_step)
            luma = (
                _sum_blocks(planes, offset, width),
                _sum_blocks(background, offset, width),
                dot_halves(gradients, gradients),
                dot_halves(gradients, background_gradients),
                dot_halves(background_gradients, background_gradients),
            )
            chroma = (
                _sum_blocks(planes, plane_size + offset, width),
                _sum_blocks(planes, 2 * plane_size + offset, width),
                _sum_blocks(background, plane_size + offset, width),
                _sum_blocks(background, 2 * plane_size + offset, width),
            )
            sigmas = _load_rows(background, 3 * plane_size + offset, width)
            variances = dot_halves(sigmas, sigmas)
            protected_sums = _sum_blocks(protected, offset, width)
            for half in range(2):
                block = column // BLOCK_SIZE + half
                level = luma[0][half] / sample_count + BLACK_OFFSET
                gain = level / (luma[1][half] / sample_count + BLACK_OFFSET)
                blocks[LOG_GAIN, row, block] = math.log(gain)
                blocks[MEAN_LUMA, row, block] = level
                blocks[CB, row, block] = (
                    chroma[0][half] / sample_count - 128 - (chroma[2][half] / sample_count - 128) * gain
                )
                blocks[CR, row, block] = (
                    chroma[1][half] / sample_count - 128 - (chroma[3][half] / sample_count - 128) * gain
                )
                # Each sample has two gradients, and each gradient the variance of two pixels.
                residual = luma[2][half] - 2 * gain * luma[3][half] + gain * gain * luma[4][half]
                blocks[RESIDUAL, row, block] = residual / (4 * sample_count)
                blocks[MODEL_VARIANCE, row, block] = gain * gain * variances[half] / (sample_count * SIGMA_SCALE**2)
                states[row, block] = INLIER if protected_sums[half] == 0 else OUTLIER


@jit_inline
def _select_by_rank(values: Floats, count: int, rank: int) -> float:
    """Return `sorted(values[:count])[rank]`. Comparing all pairs costs less than a sort's branch mispredictions."""
    store(values, count, _PADDING_VALUE)
    selected = -_PADDING_VALUE
    for offset in range(0, count, LANES):
        candidates = load(values, offset)
        smaller_counts = to_f32(0)
        for value in values[:count]:
            smaller_counts += where(candidates > value, to_f32(1), 0)
        lanes = to_bitmask(smaller_counts <= rank)
        while lanes:
            selected = max(selected, values[offset + count_trailing_zeros(lanes)])
            lanes &= lanes - 1
    return selected


@jit_function
def _sample_quantile(values: Floats, baseline: Floats, states: Pixels, quantile: float, scratch: Floats) -> float:
    """Return a `quantile` of `values` - `baseline` over a subsample of the inlier blocks, or 0 if there are too few."""
    count = 0
    for index in range(0, states.size, (states.size // QUANTILE_SAMPLES + 1) | 1):
        scratch[count] = values.flat[index] - baseline.flat[index]
        count += states.flat[index] == INLIER
    return _select_by_rank(scratch, count, int(count * quantile)) if count > QUANTILE_SAMPLES // 8 else 0.0


@jit_inline
def _compute_block_difference(
    first: Floats, row: int, column: int, second: Floats, other_row: int, other_column: int
) -> float:
    chroma_difference = abs(first[CB, row, column] - second[CB, other_row, other_column])
    chroma_difference += abs(first[CR, row, column] - second[CR, other_row, other_column])
    return max(
        abs(first[LOG_GAIN, row, column] - second[LOG_GAIN, other_row, other_column]),
        chroma_difference / CHROMA_PER_LOG_GAIN,
    )


@jit_inline
def _copy_block(blocks: Floats, row: int, column: int, field: Floats) -> None:
    for channel in range(3):
        field[channel, row, column] = blocks[channel, row, column]


@jit_inline
def _has_inlier_neighbour(states: Pixels, row: int, column: int) -> bool:
    rows, columns = states.shape
    return (
        (states[max(row - 1, 0), column] == INLIER)
        | (states[min(row + 1, rows - 1), column] == INLIER)
        | (states[row, max(column - 1, 0)] == INLIER)
        | (states[row, min(column + 1, columns - 1)] == INLIER)
    )


@jit_inline
def _sort_column3(values: Floats, row: int, column: int) -> tuple[float, float, float]:
    a = values[max(row - 1, 0), column]
    b = values[row, column]
    c = values[min(row + 1, len(values) - 1), column]
    return min(a, b, c), median3(a, b, c), max(a, b, c)


@jit_function
def _median_filter(values: Floats, scratch: Floats) -> None:
    """Apply a 3x3 median filter to `values`, in place."""
    rows, columns = values.shape
    for row in range(rows):
        left = centre = _sort_column3(values, row, 0)
        for column in range(columns):
            right = _sort_column3(values, row, min(column + 1, columns - 1))
            low, high = max(left[0], centre[0], right[0]), min(left[2], centre[2], right[2])
            scratch[row, column] = median3(low, median3(left[1], centre[1], right[1]), high)
            left = centre
            centre = right
    for row in range(rows):
        for column in range(columns):
            values[row, column] = scratch[row, column]


@jit_function
def update_illumination_field(
    blocks: Floats, states: Pixels, field: Floats, scratch: Floats, queue: NDArray[np.int64]
) -> float:
    """Update `field`, float32 (3, rows, columns), from the output of `measure_blocks`, which is overwritten.

    Return the frame's noise variance in excess of the model's, in squared grey levels. `queue` is scratch.
    """
    (rows, columns) = states.shape
    queued_count = 0
    noise_variance = max(_sample_quantile(blocks[RESIDUAL], blocks[MODEL_VARIANCE], states, 0.4, scratch), 0.0)
    for row in range(rows):
        for column in range(columns):
            luma_tolerance = (
                RESIDUAL_LUMA_FRACTION + RESIDUAL_FRACTION_PER_GAIN * min(abs(blocks[LOG_GAIN, row, column]), 0.7)
            ) * blocks[MEAN_LUMA, row, column]
            if (
                blocks[RESIDUAL, row, column]
                > RESIDUAL_FLOOR
                + RESIDUAL_VARIANCE_FACTOR * (blocks[MODEL_VARIANCE, row, column] + noise_variance)
                + luma_tolerance**2
            ):
                states[row, column] = OUTLIER
    for channel in range(3):
        median_change = _sample_quantile(blocks[channel], field[channel], states, 0.5, scratch)
        for row in range(rows):
            for column in range(columns):
                field[channel, row, column] += median_change
    for row in range(rows):
        for column in range(columns):
            if (
                states[row, column] == INLIER
                and _compute_block_difference(blocks, row, column, field, row, column) < SEED_TOLERANCE
            ):
                states[row, column] = ACCEPTED
    for row in range(rows):
        for column in range(columns):
            if states[row, column] == ACCEPTED:
                _copy_block(blocks, row, column, field)
                queue[queued_count, 0] = row
                queue[queued_count, 1] = column
                queued_count += _has_inlier_neighbour(states, row, column)
    while queued_count:
        queued_count -= 1
        row, column = queue[queued_count, 0], queue[queued_count, 1]
        _copy_block(blocks, row, column, field)
        for next_row, next_column in ((row - 1, column), (row + 1, column), (row, column - 1), (row, column + 1)):
            inside = 0 <= next_row < rows and 0 <= next_column < columns
            if (
                inside
                and states[next_row, next_column] == INLIER
                and _compute_block_difference(blocks, row, column, blocks, next_row, next_column)
                < MAX_NEIGHBOUR_DIFFERENCE
            ):
                states[next_row, next_column] = ACCEPTED
                queue[queued_count, 0] = next_row
                queue[queued_count, 1] = next_column
                queued_count += 1
    for direction in (1, -1, 1):
        for row in range(rows) if direction > 0 else range(rows - 1, -1, -1):
            above, below = max(row - 1, 0), min(row + 1, rows - 1)
            for column in range(columns) if direction > 0 else range(columns - 1, -1, -1):
                if states[row, column] != ACCEPTED:
                    left, right = max(column - 1, 0), min(column + 1, columns - 1)
                    for channel in range(3):
                        vertical_sum = field[channel, above, column] + field[channel, below, column]
                        field[channel, row, column] = (
                            vertical_sum + field[channel, row, left] + field[channel, row, right]
                        ) / 4
    for channel in range(3):
        _median_filter(field[channel], blocks[channel])
    return noise_variance

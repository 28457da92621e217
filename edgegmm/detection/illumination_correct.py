"""Maps the frame to the background's illumination, and computes the extra variance that matching it needs."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgegmm.background.adaptive.storage import SIGMA_SCALE, AdaptiveState, ExtraVariance, apply_gain_to_tile
from edgegmm.detection.buffers import BackgroundComparison
from edgegmm.detection.illumination_estimate import (
    BLACK_OFFSET,
    BLOCK_SIZE,
    CB,
    CR,
    LOG_GAIN,
    MEAN_LUMA,
    QUANTILE_SAMPLES,
    measure_blocks,
    update_illumination_field,
)
from edgegmm.detection.scene_change import BACKGROUND_RELIT, RESET_BACKGROUND
from edgegmm.imaging.pixel_ops import load_pixels_i16
from edgegmm.jit.arrays import aligned_zeros, zeros_u8
from edgegmm.jit.decorators import jit_function, jit_inline
from edgegmm.jit.simd import LANES, F32x16, any_lane, iota, load, load_i16, maximum, minimum, store, to_i16, where
from edgegmm.jit.structs import RecordArray, make_records
from edgegmm.records import Floats, Pixels

SATURATION_LEVEL = 250
GAIN_UNCERTAINTY = 3  # channel index in `IlluminationState.upsampled`
MIN_LOG_GAIN = 0.05  # mean |log gain| above which a stable field is applied to the model
STABLE_LOG_GAIN_CHANGE = 0.02
RESET_LOG_GAIN = 1.8  # mean log gain

# The extra sigma's limits, in grey levels, and the weight of each source of uncertainty.
MIN_LUMA_SIGMA = 1.9
MIN_CHROMA_SIGMA = 2.1
MAX_EXTRA_SIGMA = 63.0
BRIGHTNESS_SIGMA_WEIGHT = 0.015
EDGE_SIGMA_WEIGHT = 0.1
GAIN_SIGMA_WEIGHT = 0.05
GAIN_GRADIENT_SIGMA_WEIGHT = 0.2
NOISE_VARIANCE_WEIGHT = 1.0


class AdaptationTimer:
    seconds_since_check: float


class IlluminationState(NamedTuple):
    field: Floats  # (3, block rows, block columns): log gain, Cb offset and Cr offset
    upsampled: Floats
    previous_log_gain: Floats  # (block rows, block columns), at the last check
    timer: RecordArray[AdaptationTimer]
    blocks: Floats  # this and the following fields are scratch
    states: Pixels
    scratch: Floats
    queue: NDArray[np.int64]
    row_values: Floats


def make_illumination_state(height: int, width: int) -> IlluminationState:
    rows, columns = math.ceil(height / BLOCK_SIZE), width // BLOCK_SIZE
    return IlluminationState(
        field=aligned_zeros(3, rows, columns),
        upsampled=aligned_zeros(rows, 4, width + LANES),
        previous_log_gain=aligned_zeros(rows, columns),
        timer=make_records(AdaptationTimer),
        blocks=aligned_zeros(MEAN_LUMA + 1, rows, columns),
        states=zeros_u8(rows, columns),
        scratch=aligned_zeros(QUANTILE_SAMPLES + LANES),
        queue=np.zeros((rows * columns, 2), np.int64),
        row_values=aligned_zeros(4, columns + 2),
    )


@jit_function
def _upsample_columns(field: Floats, row_values: Floats, upsampled: Floats) -> None:
    """Interpolate each row of `field` to the image width: 1 / gain, Cb and Cr offsets, and gain uncertainty."""
    _, rows, columns = field.shape
    for row in range(rows):
        for padded_column in range(columns + 2):
            column = min(max(padded_column - 1, 0), columns - 1)
            gain = field[LOG_GAIN, row, column]
            gain_gradient = abs(
                field[LOG_GAIN, max(row - 1, 0), column] - field[LOG_GAIN, min(row + 1, rows - 1), column]
            )
            gain_gradient += abs(
                field[LOG_GAIN, row, max(column - 1, 0)] - field[LOG_GAIN, row, min(column + 1, columns - 1)]
            )
            row_values[LOG_GAIN, padded_column] = math.exp(-gain)
            row_values[GAIN_UNCERTAINTY, padded_column] = (
                GAIN_SIGMA_WEIGHT * abs(gain) + GAIN_GRADIENT_SIGMA_WEIGHT * gain_gradient
            )
            row_values[CB, padded_column] = field[CB, row, column]
            row_values[CR, padded_column] = field[CR, row, column]
        for channel in range(4):
            for padded_column in range(columns + 1):
                start = row_values[channel, padded_column]
                slope = (row_values[channel, padded_column + 1] - start) / np.float32(BLOCK_SIZE)
                # The next block overwrites the upper half of the vector.
                offset = (row * 4 + channel) * upsampled.shape[2] + padded_column * BLOCK_SIZE
                store(upsampled, offset, start + slope * (iota() + 0.5))


@jit_inline
def _get_block_position(upsampled: Floats, row: int) -> float:
    """Return the fractional block row of the pixel `row`."""
    return min(max((row + 0.5) / BLOCK_SIZE - 0.5, 0.0), len(upsampled) - 1.001)


@jit_inline
def _interpolate_rows(upsampled: Floats, channel: int, position: float, column: int) -> F32x16:
    offset = (int(position) * 4 + channel) * upsampled.shape[2] + column + BLOCK_SIZE // 2
    upper = load(upsampled, offset)
    return upper + (load(upsampled, offset + 4 * upsampled.shape[2]) - upper) * (position - int(position))


@jit_function
def _apply_correction(
    planes: Pixels,
    background: Pixels,
    upsampled: Floats,
    noise_variance: float,
    edge_weight: float,
    output: Pixels,
    extra_variance: ExtraVariance,
) -> None:
    _, height, width = planes.shape
    plane_size = height * width
    luma_floor = MIN_LUMA_SIGMA**2 + noise_variance * NOISE_VARIANCE_WEIGHT
    chroma_floor = MIN_CHROMA_SIGMA**2 + noise_variance * 0.1
    for row in range(height):
        position = _get_block_position(upsampled, row)
        above, below = min(row, 1) * width, min(height - 1 - row, 1) * width
        for column in range(0, width, LANES):
            offset = row * width + column
            inverse_gain = _interpolate_rows(upsampled, LOG_GAIN, position, column)
            gain_uncertainty = _interpolate_rows(upsampled, GAIN_UNCERTAINTY, position, column)
            y = load_i16(planes, offset)
            mean, mean_cb, mean_cr = load_pixels_i16(background, offset, plane_size)
            level = to_i16(minimum((y + BLACK_OFFSET) * inverse_gain + (0.5 - BLACK_OFFSET), 255))
            if any_lane(maximum(y, mean) > SATURATION_LEVEL):  # a saturated value is only a lower bound
                level = where(
                    y > SATURATION_LEVEL,
                    maximum(level, mean),
                    where(mean > SATURATION_LEVEL, minimum(level, mean), level),
                )
            store(output, offset, level)
            for channel in (CB, CR):
                chroma_offset = _interpolate_rows(upsampled, channel, position, column)
                centred = load(planes, channel * plane_size + offset) - 128
                store(output, channel * plane_size + offset, (centred - chroma_offset) * inverse_gain + 128.5)
            horizontal_gradient = abs(load_i16(background, offset + 1) - load_i16(background, max(offset - 1, 0)))
            edge_sigma = (
                horizontal_gradient + abs(load_i16(background, offset + below) - load_i16(background, offset - above))
            ) * edge_weight
            brightness_sigma = mean * (BRIGHTNESS_SIGMA_WEIGHT + gain_uncertainty)
            colour_sigma = (abs(mean_cb - 128) + abs(mean_cr - 128) + 0.3 * mean) * gain_uncertainty
            luma = (
                luma_floor * (inverse_gain * inverse_gain)
                + brightness_sigma * brightness_sigma
                + edge_sigma * edge_sigma
            )
            chroma = (
                chroma_floor * (inverse_gain * inverse_gain)
                + colour_sigma * colour_sigma
                + edge_sigma * edge_sigma * 0.05
            )
            store(extra_variance, offset, minimum(maximum(luma, 1), MAX_EXTRA_SIGMA**2) * SIGMA_SCALE**2)
            store(extra_variance, plane_size + offset, minimum(maximum(chroma, 1), MAX_EXTRA_SIGMA**2) * SIGMA_SCALE**2)


@jit_function
def correct_illumination(
    illumination: IlluminationState, planes: Pixels, comparison: BackgroundComparison, protected: Pixels, jitter: float
) -> None:
    """Write `comparison.planes` and `comparison.extra_variance`.

    `planes` is uint8 YCbCr (3, height, width), and may alias `comparison.planes`. `jitter` is in pixels.
    """
    measure_blocks(planes, comparison.background, protected, illumination.blocks, illumination.states)
    noise_variance = update_illumination_field(
        illumination.blocks, illumination.states, illumination.field, illumination.scratch, illumination.queue
    )
    _upsample_columns(illumination.field, illumination.row_values, illumination.upsampled)
    _apply_correction(
        planes,
        comparison.background,
        illumination.upsampled,
        noise_variance,
        EDGE_SIGMA_WEIGHT + min(0.1 * jitter, 0.25),
        comparison.planes,
        comparison.extra_variance,
    )


@jit_function
def reset_illumination(illumination: IlluminationState) -> None:
    illumination.field.fill(0)


@jit_function
def adapt_model_to_illumination(illumination: IlluminationState, model: AdaptiveState, elapsed_seconds: float) -> int:
    """Once a second, apply a stable gain field with mean |log gain| above MIN_LOG_GAIN to `model`.

    Return BACKGROUND_RELIT if so, and otherwise 0. If the mean log gain exceeds RESET_LOG_GAIN, the model was learnt in
    too little light: leave it unchanged, and return RESET_BACKGROUND.
    """
    timer = illumination.timer[0]
    upsampled = illumination.upsampled
    timer.seconds_since_check += elapsed_seconds
    if timer.seconds_since_check < 1:
        return 0
    timer.seconds_since_check = mean_magnitude = mean_change = mean_log_gain = 0.0
    for row in range(illumination.previous_log_gain.shape[0]):
        for column in range(illumination.previous_log_gain.shape[1]):
            gain = illumination.field[LOG_GAIN, row, column]
            mean_log_gain += gain / illumination.previous_log_gain.size
            mean_magnitude += abs(gain) / illumination.previous_log_gain.size
            mean_change += abs(gain - illumination.previous_log_gain[row, column]) / illumination.previous_log_gain.size
            illumination.previous_log_gain[row, column] = gain
    if mean_magnitude > MIN_LOG_GAIN and mean_change < STABLE_LOG_GAIN_CHANGE + MIN_LOG_GAIN * mean_magnitude:
        if mean_log_gain > RESET_LOG_GAIN:
            return RESET_BACKGROUND
        tiles_per_row = upsampled.shape[2] // LANES - 1
        for tile in range(model.counts.shape[1]):
            position = _get_block_position(upsampled, tile // tiles_per_row)
            column = tile % tiles_per_row * LANES
            gain = 1 / _interpolate_rows(upsampled, LOG_GAIN, position, column)
            chroma_offsets = (
                _interpolate_rows(upsampled, CB, position, column),
                _interpolate_rows(upsampled, CR, position, column),
            )
            apply_gain_to_tile(model, tile, gain, (BLACK_OFFSET * (gain - 1),) + chroma_offsets)
        reset_illumination(illumination)
        return BACKGROUND_RELIT
    return 0

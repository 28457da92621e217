"""Converts Mahalanobis distances to a filtered foreground mask, with shadow scores."""

from typing import NamedTuple

from edgegmm.background.adaptive.storage import DISTANCE_SCALE, MIN_DISTANCE, MIN_DISTANCE_SIGMAS
from edgegmm.detection.buffers import BackgroundComparison, ChangeMaps
from edgegmm.imaging.morphology import CLOSING_REACH, close_mask, gaussian_blur
from edgegmm.imaging.pixel_ops import horizontal_sum, l1_distance, load_pixels, load_pixels_i16
from edgegmm.jit.arrays import zeros_u8
from edgegmm.jit.decorators import jit_function, jit_inline
from edgegmm.jit.simd import (
    LANES,
    I16x16,
    Mask16,
    any_lane,
    load,
    load_i16,
    maximum,
    minimum,
    store,
    to_f32,
    to_i16,
    where,
)
from edgegmm.jit.structs import RecordArray, make_records
from edgegmm.records import Pixels

SENSITIVITY_GAIN_SCALE = 64  # the gain at the default sensitivity; gain 0 marks a masked pixel
FULL_SCORE_SIGMAS = 4.5  # distance at which a pixel's score saturates
SCORE_THRESHOLD = 0.45  # smoothed score, 0..1, above which a pixel is foreground
HALO_CONTRAST_RATIO = (9, 20)  # a pixel below this fraction of a neighbour's contrast is blur, and scores 0
FREQUENCY_TIME_CONSTANT_SECONDS = 10.0
FREQUENCY_WEIGHT = 1.0
GLOBAL_CHANGE_FRACTION = 0.2  # above this mean score, the foreground frequency is not updated
SHADOW_MIN_LUMA_RATIO = 0.62  # of the darkest shadow to its background
SHADOW_CHROMA_TOLERANCE = 4.0
SHADOW_SKYLIGHT_TOLERANCE = 6.0
PRECIPITATION_HOLD_SECONDS = 3.0
PRECIPITATION_MIN_TILES = 10  # more suppressed tiles in a frame extend the precipitation state


class PrecipitationState:
    remaining_seconds: float


class ForegroundBuffers(NamedTuple):
    raw_scores: Pixels  # (2, height, width): `ChangeMaps.scores` before smoothing
    previous_scores: Pixels  # (height, width)
    precipitation: RecordArray[PrecipitationState]


def make_foreground_buffers(height: int, width: int) -> ForegroundBuffers:
    return ForegroundBuffers(
        zeros_u8(2, height, width),
        zeros_u8(height, width),
        make_records(PrecipitationState),
    )


@jit_inline
def _compute_contrast(planes: Pixels, background: Pixels, offset: int, plane_size: int) -> I16x16:
    return l1_distance(load_pixels_i16(planes, offset, plane_size), load_pixels_i16(background, offset, plane_size))


@jit_inline
def _is_shadow(planes: Pixels, background: Pixels, offset: int, plane_size: int) -> Mask16:
    """Return the lanes that are moderately darker than the background and have the same chromaticity."""
    y, cb, cr = load_pixels(planes, offset, plane_size)
    mean, mean_cb, mean_cr = load_pixels(background, offset, plane_size)
    ratio = (y + 4) / (mean + 4)
    chroma_error = abs(cb - 128 - (mean_cb - 128) * ratio) + abs(cr - 128 - (mean_cr - 128) * ratio)
    tolerance = (
        SHADOW_CHROMA_TOLERANCE
        + 0.15 * (abs(mean_cb - 128) + abs(mean_cr - 128))
        + SHADOW_SKYLIGHT_TOLERANCE * (1 - ratio)
    )
    return (ratio > SHADOW_MIN_LUMA_RATIO) & (ratio < 1) & (chroma_error < tolerance)


@jit_function
def _compute_scores(
    foreground_buffers: ForegroundBuffers, comparison: BackgroundComparison, sensitivity_gain: Pixels, is_raining: bool
) -> tuple[float, int]:
    """Write `raw_scores`. If `is_raining`, a brighter pixel must also have scored in the previous frame.

    Return the mean score, 0..1, and the number of tiles that this rule suppressed.
    """
    planes, background, distances, _ = comparison
    suppressed_tile_count = 0
    score_sum = to_f32(0)
    plane_size = distances.size
    width = distances.shape[1]
    for offset in range(0, plane_size, LANES):
        if not any_lane(load_i16(distances, offset) > MIN_DISTANCE):
            store(foreground_buffers.previous_scores, offset, 0)
            store(foreground_buffers.raw_scores, offset, 0)
            store(foreground_buffers.raw_scores, plane_size + offset, 0)
            continue
        distance = load(distances, offset) * (1 / DISTANCE_SCALE)
        gain = load(sensitivity_gain, offset) * (1 / SENSITIVITY_GAIN_SCALE)
        # Distances are clamped at MIN_DISTANCE_SIGMAS, so a gain above 1 scales only the excess.
        excess = minimum((distance - MIN_DISTANCE_SIGMAS) * gain, distance * gain - MIN_DISTANCE_SIGMAS)
        score = non_shadow_score = to_i16(minimum(excess * (255 / (FULL_SCORE_SIGMAS - MIN_DISTANCE_SIGMAS)), 255))
        is_new = load_i16(foreground_buffers.previous_scores, offset) == 0
        store(foreground_buffers.previous_scores, offset, score)
        if any_lane(score > 0):
            neighbour_offsets = (
                max(offset - 1, 0),
                min(offset + 1, plane_size - LANES),
                max(offset - width, 0),
                min(offset + width, plane_size - LANES),
            )
            horizontal_contrast = maximum(
                _compute_contrast(planes, background, neighbour_offsets[0], plane_size),
                _compute_contrast(planes, background, neighbour_offsets[1], plane_size),
            )
            vertical_contrast = maximum(
                _compute_contrast(planes, background, neighbour_offsets[2], plane_size),
                _compute_contrast(planes, background, neighbour_offsets[3], plane_size),
            )
            score = where(
                _compute_contrast(planes, background, offset, plane_size) * HALO_CONTRAST_RATIO[1]
                < maximum(horizontal_contrast, vertical_contrast) * HALO_CONTRAST_RATIO[0],
                0,
                score,
            )
            if is_raining:
                is_particle = is_new & (load_i16(planes, offset) > load_i16(background, offset))
                suppressed_tile_count += any_lane(is_particle & (score > 128))
                score = where(is_particle, 0, score)
            non_shadow_score = score
            if any_lane((score > 0) & (load_i16(planes, offset) < load_i16(background, offset))):
                non_shadow_score = where(_is_shadow(planes, background, offset, plane_size), 0, score)
            score_sum += score
        store(foreground_buffers.raw_scores, offset, score)
        store(foreground_buffers.raw_scores, plane_size + offset, non_shadow_score)
    return horizontal_sum(score_sum) / (255 * plane_size), suppressed_tile_count


@jit_function
def _threshold_scores(changes: ChangeMaps, protected: Pixels, sensitivity_gain: Pixels, rate: float) -> tuple[int, int]:
    """Write `changes.mask`; the threshold rises with the foreground frequency.

    Return the first and last rows with foreground. If there is none, the first is the greater.
    """
    first_offset = protected.size
    last_offset = 0
    for offset in range(0, protected.size, LANES):
        score = load(changes.scores, offset) * (1 / 255)
        frequency = load(changes.foreground_frequency, offset)
        is_foreground = (score > minimum(SCORE_THRESHOLD + FREQUENCY_WEIGHT * frequency, 0.9)) & (
            load_i16(sensitivity_gain, offset) > 0
        )
        if any_lane(is_foreground):
            first_offset = min(first_offset, offset)
            last_offset = offset
        store(changes.previous_mask, offset, load_i16(changes.mask, offset))
        store(changes.mask, offset, where(is_foreground, 255, 0))
        store(
            changes.foreground_frequency,
            offset,
            where(load(protected, offset) > 0, frequency, maximum(frequency + (score - frequency) * rate, 1e-6)),
        )
    return first_offset // protected.shape[1], last_offset // protected.shape[1]


@jit_function
def extract_foreground(
    foreground_buffers: ForegroundBuffers,
    changes: ChangeMaps,
    comparison: BackgroundComparison,
    sensitivity_gain: Pixels,
    protected: Pixels,
    elapsed_seconds: float,
) -> bool:
    """Fill `changes` from `comparison`, and return whether there is any foreground.

    `sensitivity_gain` (in 1 / SENSITIVITY_GAIN_SCALE) and `protected` are uint8 (height, width).
    """
    precipitation = foreground_buffers.precipitation[0]
    mean_score, suppressed_tile_count = _compute_scores(
        foreground_buffers, comparison, sensitivity_gain, precipitation.remaining_seconds > 0
    )
    precipitation.remaining_seconds = (
        PRECIPITATION_HOLD_SECONDS
        if suppressed_tile_count > PRECIPITATION_MIN_TILES
        else precipitation.remaining_seconds - elapsed_seconds
    )
    gaussian_blur(foreground_buffers.raw_scores[0], changes.scores[0])
    first_row, last_row = _threshold_scores(
        changes,
        protected,
        sensitivity_gain,
        0.0 if mean_score > GLOBAL_CHANGE_FRACTION else elapsed_seconds / FREQUENCY_TIME_CONSTANT_SECONDS,
    )
    if first_row > last_row:
        return False
    top = max(first_row - CLOSING_REACH, 0)
    bottom = last_row + CLOSING_REACH + 1
    gaussian_blur(foreground_buffers.raw_scores[1][top:bottom], changes.scores[1][top:bottom])
    close_mask(changes.mask[top:bottom], foreground_buffers.raw_scores[0][top:bottom])
    return True

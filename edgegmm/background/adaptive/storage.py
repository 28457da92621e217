"""Storage layout and per-tile accessors of the `adaptive` mixture.

Invariants:
- Each pixel's components are sorted by descending weight. Weight 0 marks an unused slot.
- `counts[0, tile]` is the maximum component count among the tile's pixels, and `counts[1, tile]` the maximum count of
  background components. Loops stop there, and every weight beyond `counts[0, tile]` is 0.
- `lookup_table` is an 8-bit copy of the background components, and is all that classification reads. A luma sigma of 0
  marks a component that is not background.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgegmm.imaging.pixel_ops import clip_to_u8, load_pixels_i16
from edgegmm.jit.decorators import jit_inline
from edgegmm.jit.simd import (
    LANES,
    Colour16,
    F32x16,
    I16x16,
    Mask16,
    Vector,
    any_lane,
    load,
    load_i16,
    load_scalar,
    maximum,
    minimum,
    sqrt,
    store,
    to_f32,
    to_i16,
    unsigned_to_f32,
    where,
)
from edgegmm.jit.structs import RecordArray
from edgegmm.records import Floats, Pixels

# Y, Cb, Cr, luma variance, and chroma variance summed over Cb and Cr. The lookup table holds sigmas instead.
FIELD_COUNT = 5
MEAN_SCALE = 256.0  # fixed-point units per grey level
VARIANCE_SCALE = 64.0  # fixed-point units per squared grey level
SIGMA_SCALE = 4  # lookup-table sigma units per grey level

MIN_DISTANCE_SIGMAS = 2.0  # smaller Mahalanobis distances are clamped to this
DISTANCE_SCALE = 16  # distance units per sigma
MIN_DISTANCE = int(MIN_DISTANCE_SIGMAS * DISTANCE_SCALE)
INITIAL_VARIANCE = (64.0, 9.0)  # luma and chroma, in squared grey levels
VARIANCE_RANGE = (0.25, 900.0)
BACKGROUND_WEIGHT_RATIO = 0.15  # a component is background above this fraction of the dominant component's weight

# (2, height, width): variance added to luma and chroma when matching, in (1 / SIGMA_SCALE level) squared. Never 0.
type ExtraVariance = NDArray[np.uint16]


type LumaChroma = tuple[Vector, Vector]
type Gaussian16 = tuple[Vector, ...]  # the FIELD_COUNT fields of one component, for one tile


class UpdateSchedule:
    max_components: int
    memory_seconds: float
    absorb_seconds: float
    age: float  # seconds; 0 before the first frame
    band_index: int  # the next band to update
    band_count: int
    dither: float  # in [0, 1); added before truncation, so that steps below the fixed-point resolution accumulate


class AdaptiveState(NamedTuple):
    weights: Floats  # (components, tiles, LANES)
    gaussians: NDArray[np.uint16]  # (components, tiles, FIELD_COUNT, LANES), in fixed point
    counts: Pixels  # (2, tiles)
    lookup_table: Pixels  # (components, FIELD_COUNT, tiles * LANES)
    schedule: RecordArray[UpdateSchedule]
    samples: Floats  # scratch: (BATCH_TILES, SAMPLE_FIELD_COUNT, LANES)
    queue: NDArray[np.uint16]  # scratch: tile indices


@jit_inline
def get_weight_offset(model: AdaptiveState, component_index: int, tile: int) -> int:
    return (component_index * model.counts.shape[1] + tile) * LANES


@jit_inline
def load_gaussian(model: AdaptiveState, component_index: int, tile: int) -> Gaussian16:
    """Return a component's fields as unsigned fixed-point I16x16."""
    gaussians = model.gaussians
    offset = get_weight_offset(model, component_index, tile) * FIELD_COUNT
    return load_pixels_i16(gaussians, offset, LANES) + (
        load_i16(gaussians, offset + 3 * LANES),
        load_i16(gaussians, offset + 4 * LANES),
    )


@jit_inline
def store_gaussian(model: AdaptiveState, component_index: int, tile: int, gaussian: Gaussian16) -> None:
    for field in range(FIELD_COUNT):
        store(
            model.gaussians,
            get_weight_offset(model, component_index, tile) * FIELD_COUNT + field * LANES,
            gaussian[field],
        )


@jit_inline
def to_fixed_point(gaussian: Gaussian16) -> Gaussian16:
    """Convert means in grey levels and variances in squared grey levels to fixed point."""
    y, cb, cr, luma, chroma = gaussian
    means = to_i16(y * MEAN_SCALE + 0.5), to_i16(cb * MEAN_SCALE + 0.5), to_i16(cr * MEAN_SCALE + 0.5)
    return means + variances_to_fixed_point(luma, chroma)


@jit_inline
def variances_to_fixed_point(luma: F32x16, chroma: F32x16) -> LumaChroma:
    return to_i16(luma * VARIANCE_SCALE + 0.5), to_i16(chroma * VARIANCE_SCALE + 0.5)


@jit_inline
def gaussian_to_f32(gaussian: Gaussian16) -> Gaussian16:
    """Convert the fields to F32x16, still in fixed-point units."""
    return (
        unsigned_to_f32(gaussian[0]),
        unsigned_to_f32(gaussian[1]),
        unsigned_to_f32(gaussian[2]),
        unsigned_to_f32(gaussian[3]),
        unsigned_to_f32(gaussian[4]),
    )


@jit_inline
def _from_fixed_point(gaussian: Gaussian16) -> Gaussian16:
    y, cb, cr, luma, chroma = gaussian_to_f32(gaussian)
    return y / MEAN_SCALE, cb / MEAN_SCALE, cr / MEAN_SCALE, luma / VARIANCE_SCALE, chroma / VARIANCE_SCALE


@jit_inline
def replace_component(
    model: AdaptiveState, component_index: int, tile: int, lane_mask: Mask16, weight: Vector, gaussian: Gaussian16
) -> None:
    """Overwrite a component with `weight` and the fixed-point `gaussian`, in the lanes of `lane_mask`."""
    offset = get_weight_offset(model, component_index, tile)
    old = load_gaussian(model, component_index, tile)
    store(model.weights, offset, where(lane_mask, weight, load(model.weights, offset)))
    means = (
        where(lane_mask, gaussian[0], old[0]),
        where(lane_mask, gaussian[1], old[1]),
        where(lane_mask, gaussian[2], old[2]),
    )
    store_gaussian(
        model,
        component_index,
        tile,
        means + (where(lane_mask, gaussian[3], old[3]), where(lane_mask, gaussian[4], old[4])),
    )


@jit_inline
def load_extra_variance(extra_variance: ExtraVariance, offset: int, plane_size: int) -> LumaChroma:
    return load_i16(extra_variance, offset), load_i16(extra_variance, plane_size + offset)


@jit_inline
def compute_mahalanobis_ratio(
    luma_error: F32x16, chroma_error: F32x16, luma_variance: F32x16, chroma_variance: F32x16
) -> tuple[F32x16, F32x16]:
    """Return the squared Mahalanobis distance as (numerator, denominator), so that comparisons need no division."""
    return luma_error * chroma_variance + chroma_error * luma_variance, luma_variance * chroma_variance


@jit_inline
def clamp_variance(variance: F32x16, scale: float) -> F32x16:
    return minimum(maximum(variance, VARIANCE_RANGE[0] * scale), VARIANCE_RANGE[1] * scale)


@jit_inline
def _to_table_sigma(variance: I16x16) -> I16x16:
    return to_i16(sqrt(unsigned_to_f32(variance)) * (SIGMA_SCALE / VARIANCE_SCALE**0.5) + 0.5)


@jit_inline
def refresh_lookup_table(model: AdaptiveState, tile: int, max_count: int) -> None:
    """Recount the tile's components (at most `max_count`), and copy the background ones to the lookup table."""
    weights = model.weights
    lookup_table = model.lookup_table
    plane_size = model.lookup_table.shape[2]
    min_background_weight = load(weights, tile * LANES) * BACKGROUND_WEIGHT_RATIO
    used_count = background_count = 1
    for component_index in range(1, max_count):
        weight = load(weights, get_weight_offset(model, component_index, tile))
        used_count = used_count + any_lane(weight > 0)
        background_count = background_count + any_lane(weight > min_background_weight)
    model.counts[0, tile] = used_count
    model.counts[1, tile] = background_count
    for component_index in range(background_count):
        y, cb, cr, luma, chroma = load_gaussian(model, component_index, tile)
        is_background = load(weights, get_weight_offset(model, component_index, tile)) > min_background_weight
        offset = component_index * FIELD_COUNT * plane_size + tile * LANES
        store(lookup_table, offset, (y + 128) >> 8)
        store(lookup_table, offset + plane_size, (cb + 128) >> 8)
        store(lookup_table, offset + 2 * plane_size, (cr + 128) >> 8)
        store(lookup_table, offset + 3 * plane_size, where(is_background, _to_table_sigma(luma), 0))
        store(lookup_table, offset + 4 * plane_size, _to_table_sigma(chroma))


@jit_inline
def reset_tile(model: AdaptiveState, tile: int, pixels: Colour16, lane_mask: Mask16, weight: float) -> None:
    """Make `pixels` the only component in the lanes of `lane_mask`."""
    old = _from_fixed_point(load_gaussian(model, 0, tile))
    component_count = load_scalar(model.counts, tile)
    variances = maximum(old[3], INITIAL_VARIANCE[0] / 2), maximum(old[4], INITIAL_VARIANCE[1] / 2)
    replace_component(model, 0, tile, lane_mask, to_f32(weight), to_fixed_point(pixels + variances))
    for component_index in range(1, component_count):
        offset = get_weight_offset(model, component_index, tile)
        store(model.weights, offset, where(lane_mask, 0, load(model.weights, offset)))
    refresh_lookup_table(model, tile, component_count)


@jit_inline
def apply_gain_to_tile(model: AdaptiveState, tile: int, gain: F32x16, offsets: Colour16) -> None:
    """Apply an illumination `gain` and (Y, Cb, Cr) `offsets` to every component of a tile.

    Variance growth is capped, since much of a dark pixel's variance is a noise floor that does not scale.
    """
    component_count = load_scalar(model.counts, tile)
    for component_index in range(component_count):
        y, cb, cr, luma, chroma = _from_fixed_point(load_gaussian(model, component_index, tile))
        cb = clip_to_u8((cb - 128) * gain + 128 + offsets[1])
        cr = clip_to_u8((cr - 128) * gain + 128 + offsets[2])
        luma = clamp_variance(minimum(luma * gain * gain, maximum(luma, INITIAL_VARIANCE[0] / 2)), 1)
        chroma = clamp_variance(minimum(chroma * gain * gain, maximum(chroma, INITIAL_VARIANCE[1] / 2)), 1)
        store_gaussian(
            model, component_index, tile, to_fixed_point((clip_to_u8(y * gain + offsets[0]), cb, cr, luma, chroma))
        )
    refresh_lookup_table(model, tile, component_count)

"""One recursive update of a batch of the `adaptive` mixture's tiles. docs/methods.md has the equations.

Whether a tile needs its next component is unpredictable, and a branch misprediction costs more than the arithmetic.
Each step therefore runs branch-free over the batch, and queues the tiles that need the next step.

All weights decay in the last step. A matched component first gets a weight increment that is divided by the decay.
"""

from edgegmm.background.adaptive.storage import (
    FIELD_COUNT,
    INITIAL_VARIANCE,
    MEAN_SCALE,
    SIGMA_SCALE,
    VARIANCE_SCALE,
    AdaptiveState,
    LumaChroma,
    clamp_variance,
    compute_mahalanobis_ratio,
    gaussian_to_f32,
    get_weight_offset,
    load_gaussian,
    refresh_lookup_table,
    replace_component,
    store_gaussian,
    variances_to_fixed_point,
)
from edgegmm.imaging.pixel_ops import load_pixels
from edgegmm.jit.decorators import jit_function, jit_inline
from edgegmm.jit.simd import (
    LANES,
    Colour16,
    F32x16,
    any_lane,
    load,
    load_scalar,
    maximum,
    minimum,
    prefetch,
    store,
    to_f32,
    to_i16,
    unsigned_to_f32,
    where,
)

BATCH_TILES = 32  # few enough that their samples stay in the L1 cache

# An update sample is Y, Cb and Cr in fixed-point units, followed by the fields below.
SAMPLE_FIELD_COUNT = 7
_EXTRA_VARIANCE = 3  # two fields: luma and chroma
_RATE = 5
_WEIGHT_INCREMENT = 6  # set to 0 once the pixel has matched

_EXTRA_VARIANCE_SCALE = VARIANCE_SCALE / SIGMA_SCALE**2
_ERROR_TO_VARIANCE = VARIANCE_SCALE / MEAN_SCALE**2  # converts a squared fixed-point difference of means

MATCH_SIGMAS = 3.0  # Mahalanobis distance within which a sample updates a component
MAX_VARIANCE_RATE = 0.2  # keeps two similar samples from collapsing a new component's variance
COMPLEXITY_PRIOR = 0.025  # Zivkovic's cT: a component that matches a smaller fraction of samples is pruned


@jit_inline
def _get_sample_offset(batch_index: int, field: int) -> int:
    return (batch_index * SAMPLE_FIELD_COUNT + field) * LANES


@jit_inline
def set_update_sample(
    model: AdaptiveState, batch_index: int, pixels: Colour16, extra_variance: LumaChroma, rate: F32x16
) -> None:
    """Store the update sample and learning `rate` for the tile at `batch_index`."""
    means = pixels[0] * MEAN_SCALE, pixels[1] * MEAN_SCALE, pixels[2] * MEAN_SCALE
    variances = (
        unsigned_to_f32(extra_variance[0]) * _EXTRA_VARIANCE_SCALE,
        unsigned_to_f32(extra_variance[1]) * _EXTRA_VARIANCE_SCALE,
    )
    sample = means + variances + (rate, rate * (1 + COMPLEXITY_PRIOR) / (1 - rate))
    for field in range(SAMPLE_FIELD_COUNT):
        store(model.samples, _get_sample_offset(batch_index, field), sample[field])


@jit_inline
def _get_decayed_weight(model: AdaptiveState, component_index: int, first_tile: int, batch_index: int) -> F32x16:
    rate = load(model.samples, _get_sample_offset(batch_index, _RATE))
    return maximum(
        load(model.weights, get_weight_offset(model, component_index, first_tile + batch_index)) * (1 - rate)
        - COMPLEXITY_PRIOR * rate,
        0,
    )


@jit_inline
def _prefetch_gaussian(model: AdaptiveState, component_index: int, tile: int) -> None:
    for field in range(0, FIELD_COUNT, 2):
        prefetch(model.gaussians, get_weight_offset(model, component_index, tile) * FIELD_COUNT + field * LANES)


@jit_inline
def _update_matching_component(
    model: AdaptiveState, component_index: int, first_tile: int, batch_index: int, dither: F32x16
) -> bool:
    """Update the component in the lanes where it is the first match. Return whether any lane is still unmatched."""
    samples = model.samples
    offset = get_weight_offset(model, component_index, first_tile + batch_index)
    y, cb, cr = load_pixels(samples, _get_sample_offset(batch_index, 0), LANES)
    extra_variance = (
        load(samples, _get_sample_offset(batch_index, _EXTRA_VARIANCE)),
        load(samples, _get_sample_offset(batch_index, _EXTRA_VARIANCE + 1)),
    )
    rate = load(samples, _get_sample_offset(batch_index, _RATE))
    weight_increment = load(samples, _get_sample_offset(batch_index, _WEIGHT_INCREMENT))
    weight = load(model.weights, offset)
    mean_y, mean_cb, mean_cr, luma, chroma = gaussian_to_f32(
        load_gaussian(model, component_index, first_tile + batch_index)
    )
    dy, dcb, dcr = y - mean_y, cb - mean_cb, cr - mean_cr
    luma_error = dy * dy
    chroma_error = dcb * dcb + dcr * dcr
    numerator, denominator = compute_mahalanobis_ratio(
        luma_error, chroma_error, luma + extra_variance[0], chroma + extra_variance[1]
    )
    matched = (
        minimum(minimum(weight_increment, weight), denominator * (MATCH_SIGMAS**2 / _ERROR_TO_VARIANCE) - numerator) > 0
    )
    mean_rate = where(matched, rate / (weight * (1 - rate) + rate), 0)
    variance_rate = minimum(mean_rate, MAX_VARIANCE_RATE)
    luma = clamp_variance(luma + (luma_error * _ERROR_TO_VARIANCE - luma) * variance_rate + dither, VARIANCE_SCALE)
    chroma = clamp_variance(
        chroma + (chroma_error * _ERROR_TO_VARIANCE - chroma) * variance_rate + dither, VARIANCE_SCALE
    )
    means = mean_y + dither + dy * mean_rate, mean_cb + dither + dcb * mean_rate, mean_cr + dither + dcr * mean_rate
    store_gaussian(model, component_index, first_tile + batch_index, means + (luma, chroma))
    store(model.weights, offset, where(matched, weight + weight_increment, weight))
    weight_increment = where(matched, 0, weight_increment)
    store(samples, _get_sample_offset(batch_index, _WEIGHT_INCREMENT), weight_increment)
    return any_lane(weight_increment > 0)


@jit_inline
def _match_batch(model: AdaptiveState, first_tile: int, batch_size: int, dither: F32x16) -> int:
    """Return the number of tiles with an unmatched pixel. Their batch indices are in `model.queue[BATCH_TILES:]`."""
    queue = model.queue
    queued_count = batch_size
    unmatched_tile_count = 0
    component_index = 0
    for batch_index in range(batch_size):
        queue[batch_index] = batch_index
    while queued_count:
        pending_count = queued_count
        queued_count = 0
        for index in range(pending_count):
            batch_index = load_scalar(queue, index)
            unmatched = _update_matching_component(model, component_index, first_tile, batch_index, dither)
            has_next_component = load_scalar(model.counts, first_tile + batch_index) > component_index + 1
            queue[queued_count] = queue[BATCH_TILES + unmatched_tile_count] = batch_index
            queued_count = queued_count + (unmatched & has_next_component)
            unmatched_tile_count = unmatched_tile_count + (unmatched & (not has_next_component))
            _prefetch_gaussian(model, component_index + (unmatched & has_next_component), first_tile + batch_index)
        component_index += 1
    return unmatched_tile_count


@jit_inline
def _add_component(model: AdaptiveState, first_tile: int, batch_index: int, max_components: int) -> None:
    """Create a component for each unmatched pixel, in the last slot, or in a new one if that is in use and allowed."""
    tile = first_tile + batch_index
    weight_increment = load(model.samples, _get_sample_offset(batch_index, _WEIGHT_INCREMENT))
    component_count = load_scalar(model.counts, tile)
    component_count += (component_count < max_components) & any_lane(
        (weight_increment > 0) & (_get_decayed_weight(model, component_count - 1, first_tile, batch_index) > 0)
    )
    model.counts[0, tile] = component_count
    y, cb, cr = load_pixels(model.samples, _get_sample_offset(batch_index, 0), LANES)
    variances = variances_to_fixed_point(INITIAL_VARIANCE[0], INITIAL_VARIANCE[1])
    replace_component(
        model,
        component_count - 1,
        tile,
        weight_increment > 0,
        weight_increment,
        (to_i16(y), to_i16(cb), to_i16(cr)) + variances,
    )


@jit_inline
def _decay_and_sort(model: AdaptiveState, first_tile: int, batch_size: int, component_count: int) -> None:
    """Decay the weights and restore their order. Only one weight per pixel rose, so one bubble pass suffices."""
    weights = model.weights
    queue = model.queue
    for component_index in range(component_count - 1, -1, -1):
        queued_count = 0
        next_index = min(component_index + 1, component_count - 1)
        for batch_index in range(batch_size):
            offset = get_weight_offset(model, component_index, first_tile + batch_index)
            prefetch(weights, offset + BATCH_TILES * LANES)
            weight = _get_decayed_weight(model, component_index, first_tile, batch_index)
            store(weights, offset, weight)
            queue[queued_count] = batch_index
            queued_count += any_lane(
                load(weights, get_weight_offset(model, next_index, first_tile + batch_index)) > weight
            )
        for index in range(queued_count):
            tile = first_tile + load_scalar(queue, index)
            upper = load(weights, get_weight_offset(model, component_index, tile))
            lower = load(weights, get_weight_offset(model, next_index, tile))
            gaussians = load_gaussian(model, component_index, tile), load_gaussian(model, next_index, tile)
            replace_component(model, component_index, tile, lower > upper, lower, gaussians[1])
            replace_component(model, next_index, tile, lower > upper, upper, gaussians[0])


@jit_function
def update_batch(model: AdaptiveState, first_tile: int, batch_size: int) -> None:
    """Update `batch_size` tiles from `first_tile`, with the samples that `set_update_sample` stored."""
    schedule = model.schedule[0]
    component_count = 1
    for index in range(_match_batch(model, first_tile, batch_size, to_f32(schedule.dither))):
        _add_component(model, first_tile, load_scalar(model.queue, BATCH_TILES + index), schedule.max_components)
    for tile in range(first_tile, first_tile + batch_size):
        component_count = max(component_count, load_scalar(model.counts, tile))
    _decay_and_sort(model, first_tile, batch_size, component_count)
    for tile in range(first_tile, first_tile + batch_size):
        _prefetch_gaussian(model, 0, tile + BATCH_TILES)
        refresh_lookup_table(model, tile, component_count)

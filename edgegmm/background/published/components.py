"""The rules that add, delete and sort a tile's components. `update` describes the layout."""

from edgegmm.background.gaussian import MEAN, VARIANCE, WEIGHT
from edgegmm.background.published.options import KernelOptions, KernelParameters
from edgegmm.background.published.update import IDLE_FRAMES, MIN_WEIGHT, TileView
from edgegmm.jit.decorators import jit_inline
from edgegmm.jit.simd import LANES, Colour16, F32x16, Mask16, any_lane, false_mask, load, maximum, store, to_f32, where
from edgegmm.records import Floats


@jit_inline
def add_component(
    tile: TileView,
    component_count: int,
    colour: Colour16,
    unmatched: Mask16,
    options: KernelOptions,
    parameters: KernelParameters,
) -> int:
    """Create a component for each `unmatched` pixel, in a free slot or by replacement. Return the new count."""
    state, base_offset, stride = tile
    if component_count < parameters.components and any_lane(
        unmatched & (load(state, base_offset + (component_count - 1) * stride + WEIGHT) > 0)
    ):
        component_count += 1
    slot = where(
        unmatched,
        _find_lightest_slot(tile, component_count) if options.replaces_lightest else to_f32(component_count - 1),
        -1,
    )
    for component_index in range(0 if options.replaces_lightest else component_count - 1, component_count):
        offset = base_offset + component_index * stride
        in_slot = slot == component_index
        _store_masked(state, offset + WEIGHT, in_slot, 0)
        for channel in range(3):
            _store_masked(state, offset + MEAN + channel * LANES, in_slot, colour[channel])
        _store_masked(state, offset + VARIANCE, in_slot, parameters.initial_variance)
        if options.expires:
            _store_masked(state, offset + IDLE_FRAMES, in_slot, 0)
    # Rescale only the other components: scaling the new one would put it below its expiry weight.
    weight = parameters.initial_weight if parameters.components > 1 else 1.0
    _renormalise(tile, component_count, unmatched, 1 - weight)
    for component_index in range(0 if options.replaces_lightest else component_count - 1, component_count):
        _store_masked(state, base_offset + component_index * stride + WEIGHT, slot == component_index, weight)
    return component_count


@jit_inline
def expire_component(tile: TileView, component_count: int, parameters: KernelParameters) -> None:
    """Huang's equation 9: delete a pixel's last component if it ranks below a new one and has been idle long enough."""
    state, base_offset, stride = tile
    found_last = false_mask()
    deleted = false_mask()
    initial_weight = to_f32(parameters.initial_weight)
    for component_index in range(component_count - 1, 0, -1):
        offset = base_offset + component_index * stride
        weight = load(state, offset + WEIGHT)
        weak = (weight < initial_weight) & _outranks(
            initial_weight, to_f32(parameters.initial_variance), weight, load(state, offset + VARIANCE), 1
        )
        expired = ~found_last & (weight > 0) & weak & (load(state, offset + IDLE_FRAMES) >= parameters.expiry_frames)
        store(state, offset + WEIGHT, where(expired, 0, weight))
        found_last = found_last | (weight > 0)
        deleted = deleted | expired
    if any_lane(deleted):
        _renormalise(tile, component_count, deleted, 1.0)


@jit_inline
def sort_components(tile: TileView, component_count: int, component_stride: int, options: KernelOptions) -> int:
    """Sort the components by rank (stable insertion sort). Return the count without trailing unused slots."""
    state, base_offset, stride = tile
    for component_index in range(1, component_count):
        for slot in range(component_index, 0, -1):
            offset = base_offset + slot * stride
            previous_offset = base_offset + (slot - 1) * stride
            should_swap = _outranks(
                load(state, offset + WEIGHT),
                load(state, offset + VARIANCE),
                load(state, previous_offset + WEIGHT),
                load(state, previous_offset + VARIANCE),
                options.sigma_power,
            )
            if not any_lane(should_swap):
                break
            for field in range(0, component_stride, LANES):
                lower, upper = load(state, offset + field), load(state, previous_offset + field)
                store(state, offset + field, where(should_swap, upper, lower))
                store(state, previous_offset + field, where(should_swap, lower, upper))
    while component_count > 1 and not any_lane(load(state, base_offset + (component_count - 1) * stride + WEIGHT) > 0):
        component_count -= 1
    return component_count


@jit_inline
def _outranks(
    weight: F32x16, variance: F32x16, other_weight: F32x16, other_variance: F32x16, sigma_power: int
) -> Mask16:
    """Compare weight / sigma ** `sigma_power`, with no square root or division."""
    if sigma_power == 0:
        return weight > other_weight
    if sigma_power == 1:
        return weight * weight * other_variance > other_weight * other_weight * variance
    return weight * other_variance > other_weight * variance


@jit_inline
def _find_lightest_slot(tile: TileView, component_count: int) -> F32x16:
    """Return the index of the lowest weight in each lane; the last one on a tie."""
    state, base_offset, stride = tile
    slot = to_f32(0)
    min_weight = load(state, base_offset + WEIGHT)
    for component_index in range(1, component_count):
        weight = load(state, base_offset + component_index * stride + WEIGHT)
        slot = where(weight <= min_weight, component_index, slot)
        min_weight = where(weight <= min_weight, weight, min_weight)
    return slot


@jit_inline
def _renormalise(tile: TileView, component_count: int, lane_mask: Mask16, total: float) -> None:
    state, base_offset, stride = tile
    weight_sum = to_f32(0)
    for component_index in range(component_count):
        weight_sum += load(state, base_offset + component_index * stride + WEIGHT)
    scale = where(lane_mask, total / maximum(weight_sum, MIN_WEIGHT), 1)
    for component_index in range(component_count):
        store(
            state,
            base_offset + component_index * stride + WEIGHT,
            scale * load(state, base_offset + component_index * stride + WEIGHT),
        )


@jit_inline
def _store_masked(state: Floats, offset: int, lane_mask: Mask16, value: F32x16) -> None:
    store(state, offset, where(lane_mask, value, load(state, offset)))

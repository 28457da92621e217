"""The rules that match, classify and update one tile of pixels.

Component `i` of a `TileView` starts at flat offset `offset + i * stride` of `state`. Components are in rank order.
`component_count` is the maximum among the tile's pixels; a pixel with fewer has weight 0 in the remaining slots.
"""

from edgegmm.background.gaussian import (
    COMPONENT_STRIDE,
    MEAN,
    VARIANCE,
    WEIGHT,
    compute_density,
    squared_distance,
    store_colour,
)
from edgegmm.background.published.options import KernelOptions, KernelParameters
from edgegmm.imaging.pixel_ops import load_pixels
from edgegmm.jit.decorators import jit_inline
from edgegmm.jit.simd import (
    LANES,
    Colour16,
    F32x16,
    Mask16,
    any_lane,
    false_mask,
    load,
    maximum,
    minimum,
    store,
    to_f32,
    where,
)
from edgegmm.records import Floats

type TileView = tuple[Floats, int, int]  # state, offset, stride

IDLE_FRAMES = COMPONENT_STRIDE  # offset of an extra field, if components expire: frames since the last match
NO_MATCH = 255

# Floors that keep decaying values out of the denormal range, where many CPUs are slow.
MIN_WEIGHT = 1e-8
_MIN_MEAN = 1e-6
_MIN_RESPONSIBILITY = 1e-12


@jit_inline
def find_first_match(
    tile: TileView, component_count: int, colour: Colour16, parameters: KernelParameters
) -> tuple[F32x16, F32x16, F32x16]:
    """Return the rank of the first component within lambda sigmas, its weight, and the weight ranked before it."""
    state, offset, stride = tile
    rank = to_f32(NO_MATCH)
    matched_weight = to_f32(0)
    preceding_weight = to_f32(0)
    unmatched = ~false_mask()
    for component_index in range(component_count):
        weight = load(state, offset + WEIGHT)
        distance = squared_distance(colour, load_pixels(state, offset + MEAN, LANES))
        is_match = unmatched & (weight > 0) & (distance < parameters.squared_sigmas * load(state, offset + VARIANCE))
        rank = where(is_match, component_index, rank)
        matched_weight = where(is_match, weight, matched_weight)
        unmatched = unmatched & ~is_match
        if not any_lane(unmatched):
            break
        preceding_weight = where(unmatched, preceding_weight + weight, preceding_weight)
        offset += stride
    return rank, matched_weight, preceding_weight


@jit_inline
def is_background_component(rank: F32x16, preceding_weight: F32x16, parameters: KernelParameters) -> Mask16:
    """Stauffer and Grimson's classifier: background is the first components whose cumulative weight exceeds T."""
    return (rank < parameters.background_components) & (preceding_weight <= parameters.background_weight)


@jit_inline
def classify_by_background_image(
    image: Floats, offset: int, colour: Colour16, matched_weight: F32x16, parameters: KernelParameters
) -> Mask16:
    """Apply the weight-mean classifier, and update its background `image`.

    A matched pixel is background within a distance of `image` that grows once its weight exceeds the mean, 1/K.
    """
    background_colour = load_pixels(image, offset, LANES)
    max_distance = parameters.image_distance * maximum(matched_weight * parameters.components, 1)
    background = (matched_weight > 0) & (squared_distance(colour, background_colour) < max_distance * max_distance)
    store_colour(
        image,
        offset,
        _blend_mean(background_colour, colour, where(background, parameters.mean_rate, parameters.image_rate)),
    )
    return background


@jit_inline
def compute_responsibilities(
    tile: TileView, component_count: int, colour: Colour16, rank: F32x16, responsibilities: Floats
) -> None:
    """The E step of online EM: write each component's responsibility, which is 0 in unmatched lanes."""
    state, offset, stride = tile
    total = to_f32(0)
    for component_index in range(component_count):
        likelihood = load(state, offset + WEIGHT) * _compute_component_density(state, offset, colour)
        store(responsibilities, component_index * LANES, likelihood)
        total = total + likelihood
        offset += stride
    scale = where(rank == NO_MATCH, 0, 1 / maximum(total, 1e-35))
    for component_index in range(component_count):
        responsibility = load(responsibilities, component_index * LANES) * scale
        store(responsibilities, component_index * LANES, where(responsibility > _MIN_RESPONSIBILITY, responsibility, 0))


@jit_inline
def update_components(
    tile: TileView,
    component_count: int,
    colour: Colour16,
    rank: F32x16,
    responsibilities: Floats,
    options: KernelOptions,
    parameters: KernelParameters,
) -> None:
    """Equations 1.14 to 1.17 of online EM. The other methods use the same update with responsibilities of 0 or 1."""
    state, offset, stride = tile
    for component_index in range(component_count):
        responsibility = (
            load(responsibilities, component_index * LANES) if options.soft else where(rank == component_index, 1, 0)
        )
        previous_weight = load(state, offset + WEIGHT)
        weight = maximum(previous_weight + parameters.weight_rate * (responsibility - previous_weight), MIN_WEIGHT)
        store(state, offset + WEIGHT, where(previous_weight > 0, weight, 0))
        if options.expires:
            store(state, offset + IDLE_FRAMES, where(rank == component_index, 0, load(state, offset + IDLE_FRAMES) + 1))
        if any_lane(responsibility > 0):
            rate_factor = (
                responsibility * _compute_component_density(state, offset, colour)
                if options.density_rate
                else responsibility / weight
            )
            mean = _blend_mean(
                load_pixels(state, offset + MEAN, LANES), colour, minimum(parameters.mean_rate * rate_factor, 1)
            )
            variance = load(state, offset + VARIANCE)
            variance += minimum(parameters.variance_rate * rate_factor, 1) * (squared_distance(colour, mean) - variance)
            store_colour(state, offset + MEAN, mean)
            store(state, offset + VARIANCE, maximum(variance, parameters.min_variance))
        offset += stride


@jit_inline
def _compute_component_density(state: Floats, offset: int, colour: Colour16) -> F32x16:
    precision = 1 / load(state, offset + VARIANCE)
    return compute_density(squared_distance(colour, load_pixels(state, offset + MEAN, LANES)) * precision, precision)


@jit_inline
def _blend_mean(mean: Colour16, colour: Colour16, rate: F32x16) -> Colour16:
    return (
        maximum(mean[0] + rate * (colour[0] - mean[0]), _MIN_MEAN),
        maximum(mean[1] + rate * (colour[1] - mean[1]), _MIN_MEAN),
        maximum(mean[2] + rate * (colour[2] - mean[2]), _MIN_MEAN),
    )

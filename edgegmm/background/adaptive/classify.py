"""Classification against the `adaptive` mixture: binary labels for BGR images, or Mahalanobis distances for planes.

A sweep tests the dominant component on every tile, and queues the tiles that still have unmatched pixels for the next
component. That causes fewer branch mispredictions than finishing each tile in turn.
"""

from collections.abc import Callable

from edgegmm.background.adaptive.storage import (
    DISTANCE_SCALE,
    FIELD_COUNT,
    MIN_DISTANCE,
    MIN_DISTANCE_SIGMAS,
    SIGMA_SCALE,
    AdaptiveState,
    ExtraVariance,
    LumaChroma,
    compute_mahalanobis_ratio,
    load_extra_variance,
)
from edgegmm.imaging.colour import convert_to_ycbcr
from edgegmm.imaging.pixel_ops import load_pixels_i16
from edgegmm.jit.arrays import CACHE_LINE_BYTES
from edgegmm.jit.decorators import jit_function, jit_inline
from edgegmm.jit.simd import (
    LANES,
    Colour16,
    F32x16,
    Mask16,
    any_lane,
    load_channels,
    load_i16,
    load_scalar,
    maximum,
    minimum,
    prefetch,
    saturating_add,
    sqrt,
    store,
    to_i16,
    unsigned_to_f32,
    where,
)
from edgegmm.records import Pixels

SWEEP_TILES = 512  # few enough that the pixels are still cached when the queue revisits them
PREFETCH_TILES = 48  # the model is evicted from the CPU cache between frames
QUEUE_PREFETCH_TILES = 8
BARE_EXTRA_SIGMA = (4.0, 2.0)  # luma and chroma, in grey levels; the squares are added to each component's variances
BARE_THRESHOLD_SIGMAS = 3.5


@jit_inline
def get_bare_extra_variance() -> LumaChroma:
    return to_i16((BARE_EXTRA_SIGMA[0] * SIGMA_SCALE) ** 2), to_i16((BARE_EXTRA_SIGMA[1] * SIGMA_SCALE) ** 2)


@jit_inline
def load_bgr_tile(image: Pixels, tile: int) -> Colour16:
    return convert_to_ycbcr(*load_channels(image, 3 * tile * LANES))


@jit_inline
def _prefetch_entry(model: AdaptiveState, component_index: int, tile: int) -> None:
    for field in range(FIELD_COUNT):
        prefetch(
            model.lookup_table, (component_index * FIELD_COUNT + field) * model.lookup_table.shape[2] + tile * LANES
        )


@jit_inline
def _compare_component(
    model: AdaptiveState, component_index: int, tile: int, pixels: Colour16, extra_variance: LumaChroma
) -> tuple[LumaChroma, LumaChroma, Mask16]:
    """Return the (luma, chroma) squared errors, the (luma, chroma) variances, and the component's background mask.

    Values are unsigned I16x16: errors in squared grey levels, and variances in (1 / SIGMA_SCALE level) squared.
    """
    (y, cb, cr) = pixels
    lookup_table = model.lookup_table
    plane_size = model.lookup_table.shape[2]
    entry_offset = component_index * FIELD_COUNT * plane_size + tile * LANES
    mean_y, mean_cb, mean_cr = load_pixels_i16(lookup_table, entry_offset, plane_size)
    luma_sigma = load_i16(lookup_table, entry_offset + 3 * plane_size)
    chroma_sigma = load_i16(lookup_table, entry_offset + 4 * plane_size)
    dy, dcb, dcr = y - mean_y, cb - mean_cb, cr - mean_cr
    errors = dy * dy, saturating_add(dcb * dcb, dcr * dcr)
    return (
        errors,
        (
            saturating_add(luma_sigma * luma_sigma, extra_variance[0]),
            saturating_add(chroma_sigma * chroma_sigma, extra_variance[1]),
        ),
        luma_sigma > 0,
    )


@jit_inline
def _compute_distance_ratio(errors: LumaChroma, variances: LumaChroma) -> tuple[F32x16, F32x16]:
    """Return the squared Mahalanobis distance divided by SIGMA_SCALE ** 2, as (numerator, denominator)."""
    return compute_mahalanobis_ratio(
        unsigned_to_f32(errors[0]),
        unsigned_to_f32(errors[1]),
        unsigned_to_f32(variances[0]),
        unsigned_to_f32(variances[1]),
    )


@jit_inline
def _is_within_threshold_bound(errors: LumaChroma, variances: LumaChroma) -> bool:
    """Return whether all squared distances are under 8 in luma and 4 in chroma, so within BARE_THRESHOLD_SIGMAS."""
    return not any_lane((errors[0] >> 1 >= variances[0] >> 2) | (errors[1] >> 1 >= variances[1] >> 3))


@jit_inline
def _label_tile(model: AdaptiveState, component_index: int, tile: int, image: Pixels, labels: Pixels) -> bool:
    errors, variances, is_background = _compare_component(
        model, component_index, tile, load_bgr_tile(image, tile), get_bare_extra_variance()
    )
    if not component_index and _is_within_threshold_bound(errors, variances):
        store(labels, tile * LANES, 0)
        return False
    numerator, denominator = _compute_distance_ratio(errors, variances)
    is_foreground = numerator > denominator * (BARE_THRESHOLD_SIGMAS / SIGMA_SCALE) ** 2
    if component_index:
        is_foreground = (is_foreground | ~is_background) & (load_i16(labels, tile * LANES) > 0)
    store(labels, tile * LANES, where(is_foreground, to_i16(255), 0))
    return any_lane(is_foreground)


@jit_inline
def _measure_tile(
    model: AdaptiveState, component_index: int, tile: int, inputs: tuple[Pixels, ExtraVariance], distances: Pixels
) -> bool:
    (planes, extra_variance) = inputs
    offset = tile * LANES
    plane_size = model.lookup_table.shape[2]
    errors, variances, is_background = _compare_component(
        model,
        component_index,
        tile,
        load_pixels_i16(planes, offset, plane_size),
        load_extra_variance(extra_variance, offset, plane_size),
    )
    numerator, denominator = _compute_distance_ratio(errors, variances)
    if not component_index and not any_lane(
        numerator > denominator * (MIN_DISTANCE_SIGMAS / SIGMA_SCALE) ** 2
    ):  # skip the division and square root
        store(distances, offset, MIN_DISTANCE)
        return False
    distance = maximum(
        to_i16(minimum(sqrt(numerator / denominator) * (SIGMA_SCALE * DISTANCE_SCALE), 255)), MIN_DISTANCE
    )
    if component_index:
        distance = minimum(where(is_background, distance, 255), load_i16(distances, offset))
    store(distances, offset, distance)
    return any_lane(distance > MIN_DISTANCE)


def _make_sweep(process_tile: Callable[..., bool]) -> Callable[..., None]:
    """Specialize the sweep for `process_tile`, which tests one component and returns whether any pixel is unmatched."""

    @jit_inline
    def sweep(model: AdaptiveState, inputs: object, results: Pixels) -> None:
        queue = model.queue
        counts = model.counts
        tile_count = model.counts.shape[1]
        for first_tile in range(0, tile_count, SWEEP_TILES):
            queued_count = 0
            component_index = 1
            for tile in range(first_tile, min(first_tile + SWEEP_TILES, tile_count)):
                if not tile & (CACHE_LINE_BYTES // LANES - 1):
                    _prefetch_entry(model, 0, tile + PREFETCH_TILES)
                    prefetch(results, (tile + PREFETCH_TILES) * LANES)
                queue[queued_count] = tile - first_tile
                queued_count += process_tile(model, 0, tile, inputs, results) & (
                    load_scalar(counts, tile_count + tile) > 1
                )
            while queued_count:
                pending_count = queued_count
                queued_count = 0
                for index in range(pending_count):
                    _prefetch_entry(
                        model,
                        component_index,
                        first_tile + load_scalar(queue, min(index + QUEUE_PREFETCH_TILES, pending_count - 1)),
                    )
                    tile = first_tile + load_scalar(queue, index)
                    queue[queued_count] = tile - first_tile
                    queued_count += process_tile(model, component_index, tile, inputs, results) & (
                        load_scalar(counts, tile_count + tile) > component_index + 1
                    )
                component_index += 1

    return sweep


_label_all_tiles = _make_sweep(_label_tile)
_measure_all_tiles = _make_sweep(_measure_tile)


@jit_function
def label_pixels(model: AdaptiveState, image: Pixels, labels: Pixels) -> None:
    """Classify `image`, uint8 BGR (height, width, 3), into `labels`, uint8 (height, width): 0 or 255 (foreground)."""
    _label_all_tiles(model, image, labels)


@jit_function
def compute_distances(model: AdaptiveState, planes: Pixels, extra_variance: ExtraVariance, distances: Pixels) -> None:
    """Write each pixel's Mahalanobis distance to its nearest background component.

    `planes` is uint8 YCbCr (3, height, width). `distances` is uint8 (height, width), in 1 / DISTANCE_SCALE sigma,
    clamped to MIN_DISTANCE..255.
    """
    _measure_all_tiles(model, (planes, extra_variance), distances)

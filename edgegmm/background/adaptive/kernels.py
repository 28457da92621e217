"""Whole-image kernels of the `adaptive` mixture. Each frame updates one band, for sequential memory access."""

import math

from edgegmm.background.adaptive.classify import get_bare_extra_variance, label_pixels, load_bgr_tile
from edgegmm.background.adaptive.storage import (
    BACKGROUND_WEIGHT_RATIO,
    AdaptiveState,
    ExtraVariance,
    UpdateSchedule,
    load_extra_variance,
    refresh_lookup_table,
    reset_tile,
)
from edgegmm.background.adaptive.update import BATCH_TILES, set_update_sample, update_batch
from edgegmm.imaging.pixel_ops import load_pixels
from edgegmm.jit.decorators import jit_function, jit_inline, kernel
from edgegmm.jit.simd import LANES, any_lane, false_mask, load, load_i16, to_f32, where
from edgegmm.records import Pixels

UPDATE_INTERVAL_SECONDS = 0.4  # between updates of one pixel, after RAMP_UP_SECONDS
RAMP_UP_SECONDS = 4.0
MAX_BANDS = 30
MAX_LEARNING_RATE = 0.5  # per update
INITIAL_AGE_SECONDS = 0.1  # the age given to a model that has seen one frame
# A background colour that was seen for less than UNVERIFIED_SECONDS may be an object in the first frames. Even under a
# protected object, a colour that then lasts GHOST_SECONDS joins the background, which removes that object's ghost.
UNVERIFIED_SECONDS = 1.1
GHOST_SECONDS = 2.0
GOLDEN_RATIO_CONJUGATE = (5**0.5 - 1) / 2

# Per-pixel update modes. FAST lets a young model learn quickly; NORMAL scales the rate down by the model's age;
# PROTECTED updates only an unverified background; REPLACE makes it the only background component at once.
UPDATE_FAST, UPDATE_NORMAL, UPDATE_PROTECTED, UPDATE_REPLACE = range(4)


@jit_inline
def _get_saturated_weight(schedule: UpdateSchedule) -> float:
    """Return the weight of a component that has matched every frame since the model was reset."""
    return 1 - math.exp(-schedule.age / schedule.memory_seconds)


@jit_inline
def _advance_band(model: AdaptiveState, elapsed_seconds: float) -> tuple[int, int, float]:
    """Return the next band's first tile, its end tile (exclusive), and the seconds between its updates."""
    schedule = model.schedule[0]
    tile_count = model.counts.shape[1]
    schedule.age += elapsed_seconds
    if schedule.band_index == 0:
        interval = UPDATE_INTERVAL_SECONDS * min(1.0, schedule.age / RAMP_UP_SECONDS)
        schedule.band_count = max(1, min(int(interval / max(elapsed_seconds, 1e-3) + 0.5), MAX_BANDS))
        schedule.dither = (schedule.dither + GOLDEN_RATIO_CONJUGATE) % 0.99  # closer to 1, float32 sums round up
    band_index = schedule.band_index
    band_count = schedule.band_count
    schedule.band_index = (band_index + 1) % band_count
    return (
        band_index * tile_count // band_count,
        (band_index + 1) * tile_count // band_count,
        elapsed_seconds * band_count,
    )


@jit_inline
def _reset_schedule(model: AdaptiveState) -> float:
    schedule = model.schedule[0]
    schedule.age = INITIAL_AGE_SECONDS
    schedule.band_index = 0
    return _get_saturated_weight(schedule)


@kernel
def refresh_all_lookup_tables(model: AdaptiveState) -> None:
    """Rebuild `model.lookup_table` and `model.counts` from the weights and Gaussians."""
    for tile in range(model.counts.shape[1]):
        refresh_lookup_table(model, tile, model.counts[0, tile])


@kernel
def segment_bgr(model: AdaptiveState, image: Pixels, elapsed_seconds: float, labels: Pixels) -> None:
    """Classify `image` into `labels`, and update one band of the model.

    `image` is uint8 BGR (height, width, 3) and `labels` is uint8 (height, width), 0 or 255. Both must cover whole
    tiles.
    """
    schedule = model.schedule[0]
    tile_count = model.counts.shape[1]
    if not schedule.age:
        weight = _reset_schedule(model)
        for tile in range(tile_count):
            reset_tile(model, tile, load_bgr_tile(image, tile), ~false_mask(), weight)
    label_pixels(model, image, labels)
    first_tile, end_tile, update_seconds = _advance_band(model, elapsed_seconds)
    rate = to_f32(min(update_seconds / schedule.memory_seconds, MAX_LEARNING_RATE))
    for batch_start in range(first_tile, end_tile, BATCH_TILES):
        batch_size = min(BATCH_TILES, end_tile - batch_start)
        for batch_index in range(batch_size):
            set_update_sample(
                model, batch_index, load_bgr_tile(image, batch_start + batch_index), get_bare_extra_variance(), rate
            )
        update_batch(model, batch_start, batch_size)


@jit_function
def reset_model(model: AdaptiveState, planes: Pixels) -> None:
    """Make `planes`, uint8 YCbCr (3, height, width), the only background component."""
    weight = _reset_schedule(model)
    for tile in range(model.counts.shape[1]):
        reset_tile(model, tile, load_pixels(planes, tile * LANES, model.lookup_table.shape[2]), ~false_mask(), weight)


@jit_function
def update_model(
    model: AdaptiveState, planes: Pixels, extra_variance: ExtraVariance, update_modes: Pixels, elapsed_seconds: float
) -> None:
    """Update one band from `planes`, uint8 YCbCr (3, height, width), and apply UPDATE_REPLACE in all bands.

    `update_modes` is uint8 (height, width), with one UPDATE_* value for each pixel.
    """
    schedule = model.schedule[0]
    plane_size = model.lookup_table.shape[2]
    weight = _get_saturated_weight(schedule)
    for tile in range(model.counts.shape[1]):
        replace_mask = load_i16(update_modes, tile * LANES) == UPDATE_REPLACE
        if any_lane(replace_mask):
            reset_tile(model, tile, load_pixels(planes, tile * LANES, plane_size), replace_mask, weight)
    first_tile, end_tile, update_seconds = _advance_band(model, elapsed_seconds)
    fast_rate = min(update_seconds / schedule.memory_seconds, MAX_LEARNING_RATE)
    absorb_rate = min(
        update_seconds * BACKGROUND_WEIGHT_RATIO / (1 + BACKGROUND_WEIGHT_RATIO) / schedule.absorb_seconds,
        MAX_LEARNING_RATE,
    )
    unverified_weight = UNVERIFIED_SECONDS / schedule.memory_seconds
    unverified_rate = min(update_seconds * BACKGROUND_WEIGHT_RATIO / GHOST_SECONDS, MAX_LEARNING_RATE)
    for batch_start in range(first_tile, end_tile, BATCH_TILES):
        batch_size = min(BATCH_TILES, end_tile - batch_start)
        for batch_index in range(batch_size):
            offset = (batch_start + batch_index) * LANES
            update_mode = load(update_modes, offset)
            dominant_weight = load(model.weights, offset)
            rate = where(
                update_mode == UPDATE_PROTECTED,
                where(dominant_weight < unverified_weight, dominant_weight * unverified_rate, 0),
                where(update_mode == UPDATE_NORMAL, max(fast_rate, absorb_rate) * weight, fast_rate),
            )
            set_update_sample(
                model,
                batch_index,
                load_pixels(planes, offset, plane_size),
                load_extra_variance(extra_variance, offset, plane_size),
                rate,
            )
        update_batch(model, batch_start, batch_size)

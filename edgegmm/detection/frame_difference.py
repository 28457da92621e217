"""Temporal differencing of the luma, which tells moving foreground from static or blinking foreground."""

from typing import NamedTuple

from edgegmm.detection.buffers import BackgroundComparison
from edgegmm.detection.foreground import SENSITIVITY_GAIN_SCALE
from edgegmm.imaging.pixel_ops import horizontal_sum
from edgegmm.jit.arrays import zeros_u8
from edgegmm.jit.decorators import jit_function, jit_inline
from edgegmm.jit.simd import LANES, I16x16, Mask16, any_lane, load_i16, maximum, minimum, store, to_f32, to_i16, where
from edgegmm.jit.structs import RecordArray, make_records
from edgegmm.records import Pixels

DIFFERENCE_THRESHOLD = 10  # levels, in addition to two sigmas of the extra variance
MAX_CONFIRMATION_INTERVAL_SECONDS = 0.3  # with frames further apart, a change need not last for two of them
MAX_NOISE_LEVELS = 24  # from the background, both before and after a change
RANGE_CONTRACTION = 3.0  # levels per second
RANGE_EXPANSION_RATIO = 3  # keeps a blinking pixel's range from contracting in its other phase

# The frame difference plane holds SUSTAINED, NOVEL (which implies it) or neither, plus the two flags.
CHANGED = 1  # from the previous frame
BRIGHTER = 2  # than the reference
SUSTAINED = 4
NOVEL = 8
# Values in the protected plane.
PROTECTED_ANCHORED = 254
PROTECTED_IN_TRANSIT = 255


class RangeClock:
    pending_levels: float
    is_initialized: bool


class LumaHistory(NamedTuple):
    """Planes are uint8 (height, width)."""

    previous: Pixels
    reference: Pixels  # the level at the last sustained change, so that slow motion accumulates
    low: Pixels  # the recent range
    high: Pixels
    clock: RecordArray[RangeClock]


def make_luma_history(height: int, width: int) -> LumaHistory:
    previous, reference, low, high = zeros_u8(4, height, width)
    return LumaHistory(previous, reference, low, high, make_records(RangeClock))


def reset_luma_history(history: LumaHistory, luma: Pixels) -> None:
    """Start again from `luma`. Call it when the illumination correction jumps, which is no movement."""
    for plane in (history.previous, history.reference, history.low, history.high):
        plane[:] = luma


@jit_inline
def _is_significant(difference: I16x16, threshold: I16x16, tolerance: I16x16) -> Mask16:
    excess = minimum(maximum(difference - threshold, 0), 128)
    return excess * excess > tolerance


@jit_function
def _contract_ranges(history: LumaHistory, step: int) -> None:
    for offset in range(0, history.low.size, LANES):
        level = load_i16(history.previous, offset)
        low = load_i16(history.low, offset)
        high = load_i16(history.high, offset)
        store(history.low, offset, minimum(maximum(level, low - RANGE_EXPANSION_RATIO * step), low + step))
        store(history.high, offset, maximum(minimum(level, high + RANGE_EXPANSION_RATIO * step), high - step))


@jit_function
def update_frame_difference(
    history: LumaHistory,
    comparison: BackgroundComparison,
    protected: Pixels,
    sensitivity_gain: Pixels,
    elapsed_seconds: float,
    output: Pixels,
) -> float:
    """Write `output`, and return the fraction of the image that is NOVEL yet background: noise or a keyframe's pulse.

    The planes are uint8 (height, width). A one-frame transient, such as a raindrop, is not SUSTAINED.
    An object in transit does not widen the ranges, so that it does not hide the next one on the same path.
    """
    clock = history.clock[0]
    if not clock.is_initialized:
        clock.is_initialized = True
        for plane in (history.previous, history.reference, history.low, history.high):
            for offset in range(0, output.size, LANES):
                store(plane, offset, load_i16(comparison.planes, offset))
    noise_counts = to_f32(0)
    confirming_plane = history.previous if elapsed_seconds < MAX_CONFIRMATION_INTERVAL_SECONDS else comparison.planes[0]
    for offset in range(0, output.size, LANES):
        level = load_i16(comparison.planes, offset)
        reference = load_i16(history.reference, offset)
        tolerance = load_i16(comparison.extra_variance, offset) >> 2  # two sigmas, squared
        extra_gain = maximum(load_i16(sensitivity_gain, offset) - SENSITIVITY_GAIN_SCALE, 0)
        threshold = DIFFERENCE_THRESHOLD - (extra_gain >> 4)  # 2 levels at the highest sensitivity
        change = abs(level - load_i16(history.previous, offset))
        sustained_change = minimum(abs(level - reference), abs(load_i16(confirming_plane, offset) - reference))
        store(history.previous, offset, level)
        if not any_lane(_is_significant(maximum(change, sustained_change), threshold, tolerance)):
            store(output, offset, 0)
            continue
        is_sustained = _is_significant(sustained_change, threshold, tolerance)
        low = load_i16(history.low, offset)
        high = load_i16(history.high, offset)
        is_novel = is_sustained & _is_significant(maximum(low - level, level - high), threshold, tolerance)
        is_in_transit = load_i16(protected, offset) == PROTECTED_IN_TRANSIT
        store(history.reference, offset, where(is_sustained, level, reference))
        store(history.low, offset, where(is_in_transit, level, where(is_sustained, minimum(low, level), low)))
        store(history.high, offset, where(is_in_transit, level, where(is_sustained, maximum(high, level), high)))
        flags = where(is_novel, to_i16(NOVEL), where(is_sustained, to_i16(SUSTAINED), 0))
        flags += where(level > reference, to_i16(BRIGHTER), 0)
        background = load_i16(comparison.background, offset)
        is_background = maximum(abs(level - background), abs(reference - background)) < MAX_NOISE_LEVELS
        is_unmasked = load_i16(sensitivity_gain, offset) > 0
        noise_counts += where(is_novel & is_background & is_unmasked, to_f32(1), 0)
        store(output, offset, flags + where(_is_significant(change, threshold, tolerance), to_i16(CHANGED), 0))
    clock.pending_levels += RANGE_CONTRACTION * elapsed_seconds
    if clock.pending_levels >= 2:
        _contract_ranges(history, int(clock.pending_levels))
        clock.pending_levels %= 1
    return horizontal_sum(noise_counts) / output.size

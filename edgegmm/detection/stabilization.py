"""Digital image stabilization: estimates the global translation from the background to the frame, and undoes it.

The landmarks are the background's strongest edge in each grid cell. Their inlier ratio also distinguishes an
illumination change, which preserves them, from a moved or covered camera.
"""

import math
from typing import NamedTuple

from edgegmm.jit.arrays import aligned_zeros
from edgegmm.jit.decorators import jit_function, jit_inline
from edgegmm.jit.simd import (
    LANES,
    F32x16,
    I16x16,
    any_lane,
    load,
    load_i16,
    load_scalar,
    maximum,
    minimum,
    store,
    to_f32,
)
from edgegmm.jit.structs import RecordArray, make_records
from edgegmm.records import Floats, Pixels

MAX_SHIFT = 15  # pixels; two SIMD vectors span the range
LANDMARK_GRID = (12, 16)  # rows and columns of landmarks
MIN_GRADIENT = 6  # grey levels across a landmark
MIN_LANDMARKS = 12
REFRESH_SECONDS = 2.0
WARMUP_FRAMES = 5  # before this, the strongest edges of a featureless view are noise
SKIP_SEARCH_INLIER_RATIO = 0.8  # at zero shift
MIN_PEAK_SCORE = 0.55
MIN_PEAK_PROMINENCE = 0.3  # above the mean score
MIN_SCORE_IMPROVEMENT = 0.1  # above the score of zero shift
JITTER_DECAY_SECONDS = 1.0
_BOUND_CHECK_INTERVAL = 16  # landmarks
_SCORE_ROUNDING_MARGIN = 1e-4


class Landmark:
    offset: int  # flat index in the luma plane
    gradient_stride: int  # flat step towards the edge's brighter side
    inverse_contrast: float  # in the background, divided by the landmark count


class GlobalShift:
    shift: complex  # pixels from the background to the frame, as x + iy
    jitter: float  # decaying maximum of the shift's change between frames, in pixels
    inlier_ratio: float  # score of the chosen shift, 0..1
    landmark_count: int
    landmark_age: float
    frame_count: int  # since the background was reset


class Stabilizer(NamedTuple):
    global_shift: RecordArray[GlobalShift]
    landmarks: RecordArray[Landmark]
    scores: Floats  # indexed by (shift_y + MAX_SHIFT, shift_x + MAX_SHIFT)


def make_stabilizer() -> Stabilizer:
    landmarks = make_records(Landmark, LANDMARK_GRID[0] * LANDMARK_GRID[1])
    scores = aligned_zeros(2 * MAX_SHIFT + 1, 2 * LANES)
    return Stabilizer(make_records(GlobalShift, inlier_ratio=1, landmark_age=math.inf), landmarks, scores)


@jit_function
def _find_landmarks(luma: Pixels, landmarks: RecordArray[Landmark]) -> int:
    _, height, width = luma.shape
    margin = MAX_SHIFT + 3
    count = 0
    for cell in range(LANDMARK_GRID[0] * LANDMARK_GRID[1]):
        top = margin + (height - 2 * margin) * (cell // LANDMARK_GRID[1]) // LANDMARK_GRID[0]
        left = margin + (width - 2 * margin) * (cell % LANDMARK_GRID[1]) // LANDMARK_GRID[1]
        gradient_stride = 1 if (cell + cell // LANDMARK_GRID[1]) % 2 else width
        best_gradient = MIN_GRADIENT - 1
        for row in range(top, top + (height - 2 * margin) // LANDMARK_GRID[0]):
            for offset in range(row * width + left, row * width + left + (width - 2 * margin) // LANDMARK_GRID[1]):
                gradient = load_scalar(luma, offset + gradient_stride) - load_scalar(luma, offset - gradient_stride)
                if abs(gradient) > best_gradient:
                    best_gradient = abs(gradient)
                    landmarks[count].offset = offset
                    landmarks[count].gradient_stride = gradient_stride if gradient > 0 else -gradient_stride
        count += best_gradient >= MIN_GRADIENT
    return count


@jit_inline
def _compute_contrast(luma: Pixels, offset: int, gradient_stride: int) -> F32x16:
    """Return the Michelson contrast across an edge, which is invariant to illumination gain."""
    bright = load(luma, offset + gradient_stride)
    dark = load(luma, offset - gradient_stride)
    return (bright - dark) / (bright + dark + 8)


@jit_inline
def _measure_landmarks(background: Pixels, landmarks: RecordArray[Landmark]) -> None:
    for landmark in landmarks:
        bright = load_scalar(background, landmark.offset + landmark.gradient_stride)
        dark = load_scalar(background, landmark.offset - landmark.gradient_stride)
        landmark.inverse_contrast = (bright + dark + 8) / (max(bright - dark, 1) * len(landmarks))


@jit_function
def _score_shifts(
    luma: Pixels, landmarks: RecordArray[Landmark], radius: int, min_score: float, scores: Floats
) -> bool:
    """Score each shift within `radius` by the mean fraction of the landmarks' contrast that the frame has there.

    Return whether any score exceeds `min_score`. A score that cannot is left incomplete, unless |shift_y| <= 1.
    """
    width = luma.shape[2]
    max_score = 1 / len(landmarks)
    exceeds_minimum = False
    for shift_y in range(-radius, radius + 1):
        for shift_x in range(-MAX_SHIFT if radius > 1 else -1, radius, LANES):
            total = to_f32(0)
            for start in range(0, len(landmarks), _BOUND_CHECK_INTERVAL):
                if abs(shift_y) > 1 and not any_lane(total > min_score - (len(landmarks) - start) * max_score):
                    break
                for landmark in landmarks[start : start + _BOUND_CHECK_INTERVAL]:
                    offset = landmark.offset + shift_y * width + shift_x
                    score = _compute_contrast(luma, offset, landmark.gradient_stride) * landmark.inverse_contrast
                    total += maximum(minimum(score, max_score), 0)
            store(scores, (shift_y + MAX_SHIFT) * scores.shape[1] + shift_x + MAX_SHIFT, total)
            exceeds_minimum |= any_lane(total > min_score)
    return exceeds_minimum


@jit_inline
def _blend(first: I16x16, second: I16x16, weight: int) -> I16x16:
    """Interpolate linearly; `weight` is that of `second`, in 1/256."""
    return (first * (256 - weight) + second * weight + 128) >> 8


@jit_function
def compensate_shift(planes: Pixels, background: Pixels, shift: complex, output: Pixels) -> None:
    """Translate `planes` by -`shift` into `output`, bilinearly, and fill the uncovered border from `background`.

    `planes` and `output` are uint8 (3, height, width); `background` has at least those three planes.
    """
    _, height, width = planes.shape
    dx, dy = math.floor(shift.real), math.floor(shift.imag)
    weight_x, weight_y = round((shift.real - dx) * 256), round((shift.imag - dy) * 256)
    first = max(0, -dx)
    last = min(width, width - dx - 1)
    for offset in range(0, output.size, LANES):
        store(output, offset, load_i16(background, offset))
    for channel in range(3):
        for row in range(max(0, -dy), min(height, height - dy - 1)):
            for column in range(first, last, LANES):
                offset = (channel * height + row) * width + min(column, last - LANES)
                source = offset + dy * width + dx
                upper = _blend(load_i16(planes, source), load_i16(planes, source + 1), weight_x)
                lower = _blend(load_i16(planes, source + width), load_i16(planes, source + width + 1), weight_x)
                store(output, offset, _blend(upper, lower, weight_y))


@jit_inline
def _interpolate_peak(before: float, peak: float, after: float) -> float:
    """Return the subpixel offset of a V-shaped peak, in -0.5..0.5."""
    drop = peak - min(before, after)
    return max(-0.5, min(0.5, (after - before) / (2 * drop))) if drop > 0 else 0.0


@jit_inline
def _find_peak(scores: Floats) -> tuple[int, int, float]:
    """Return the row and column of the maximum, and the mean score, both excluding the border."""
    best_row = MAX_SHIFT
    best_column = MAX_SHIFT
    score_sum = 0.0
    for row in range(1, 2 * MAX_SHIFT):
        for column in range(1, 2 * MAX_SHIFT):
            score_sum += scores[row, column]
            if scores[row, column] > scores[best_row, best_column]:
                best_row, best_column = row, column
    return best_row, best_column, score_sum / (2 * MAX_SHIFT - 1) ** 2


@jit_function
def _find_shift(stabilizer: Stabilizer, planes: Pixels, background: Pixels) -> complex:
    global_shift = stabilizer.global_shift[0]
    scores = stabilizer.scores
    if global_shift.landmark_count < MIN_LANDMARKS:
        global_shift.inlier_ratio = 1.0
        return 0j
    landmarks = stabilizer.landmarks[: global_shift.landmark_count]
    row = MAX_SHIFT
    column = MAX_SHIFT
    shaking = global_shift.jitter > 0.3
    _measure_landmarks(background, landmarks)
    _score_shifts(planes, landmarks, 1, 0.0, scores)
    global_shift.inlier_ratio = scores[row, column]
    min_score = max(MIN_PEAK_SCORE, global_shift.inlier_ratio + (0.0 if shaking else MIN_SCORE_IMPROVEMENT))
    # A large object also lowers the inlier ratio. A bounded search then rules out a peak at a fraction of the cost.
    if shaking or (
        global_shift.inlier_ratio < SKIP_SEARCH_INLIER_RATIO
        and _score_shifts(planes, landmarks, MAX_SHIFT, min_score - _SCORE_ROUNDING_MARGIN, scores)
    ):
        _score_shifts(planes, landmarks, MAX_SHIFT, 0.0, scores)
        best_row, best_column, mean = _find_peak(scores)
        peak_score = scores[best_row, best_column]
        if peak_score > max(min_score, mean + MIN_PEAK_PROMINENCE):
            row = best_row
            column = best_column
            global_shift.inlier_ratio = peak_score
    shift_x = (
        column - MAX_SHIFT + _interpolate_peak(scores[row, column - 1], scores[row, column], scores[row, column + 1])
    )
    shift_y = row - MAX_SHIFT + _interpolate_peak(scores[row - 1, column], scores[row, column], scores[row + 1, column])
    return (
        complex(shift_x, shift_y)
        if global_shift.inlier_ratio > MIN_PEAK_SCORE and math.hypot(shift_x, shift_y) > 0.2
        else 0j
    )


@jit_function
def estimate_shift(stabilizer: Stabilizer, planes: Pixels, background: Pixels, elapsed_seconds: float) -> None:
    """Update `stabilizer.global_shift` from the luma of `planes` and `background`, uint8 (planes, height, width)."""
    global_shift = stabilizer.global_shift[0]
    global_shift.landmark_age += elapsed_seconds
    global_shift.frame_count += 1
    if (
        global_shift.landmark_age > REFRESH_SECONDS
        and global_shift.frame_count > WARMUP_FRAMES
        and min(planes.shape[1], planes.shape[2]) > 4 * MAX_SHIFT
    ):
        global_shift.landmark_count = _find_landmarks(background, stabilizer.landmarks)
        global_shift.landmark_age = 0.0
    previous_shift = global_shift.shift
    global_shift.shift = _find_shift(stabilizer, planes, background)
    global_shift.jitter = max(
        abs(previous_shift - global_shift.shift),
        global_shift.jitter * math.exp(-elapsed_seconds / JITTER_DECAY_SECONDS),
    )


@jit_inline
def reset_landmarks(global_shift: GlobalShift) -> None:
    global_shift.landmark_age = math.inf
    global_shift.shift = 0j
    global_shift.landmark_count = 0
    global_shift.frame_count = 0

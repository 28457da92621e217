"""Batch EM for spherical Gaussians, one tile at a time.

`samples` is uint8 (tiles, capacity, 3, LANES), of which the first `frame_count` frames are valid. `model` is float32
(tiles, components, 5, LANES), with the fields of `gaussian`, in grey levels.
"""

import numpy as np

from edgegmm.background.gaussian import (
    COMPONENT_STRIDE,
    MEAN,
    VARIANCE,
    WEIGHT,
    compute_density,
    squared_distance,
    store_colour,
)
from edgegmm.imaging.pixel_ops import load_pixels
from edgegmm.jit.decorators import jit_inline, kernel
from edgegmm.jit.simd import (
    LANES,
    Colour16,
    F32x16,
    any_lane,
    false_mask,
    load,
    maximum,
    minimum,
    sqrt,
    store,
    to_f32,
    where,
)
from edgegmm.records import Floats, Pixels

_SAMPLE_STRIDE = 3 * LANES
_SEED_SQUARED_RADIUS = 30.0**2  # squared distance within which samples seed one component
_MIN_SUPPORT = 1e-6  # a component with less total responsibility is dropped


def seed_components(samples: Pixels, frame_count: int, model: Floats) -> None:
    """Seed each component at the mode of the samples not yet assigned, so that a static pixel gets one component.

    All but the first start with a large variance, so that they take the outliers and the first stays narrow.
    """
    _seed_components(samples, frame_count, model, np.empty((frame_count, LANES), np.float32))


@kernel
def _seed_components(samples: Pixels, frame_count: int, model: Floats, unassigned: Floats) -> None:
    """`unassigned` is float32 scratch (frame_count, LANES)."""
    for tile in range(len(model)):
        unassigned.fill(1)
        for component_index in range(model.shape[1]):
            base_offset = tile * samples.shape[1] * _SAMPLE_STRIDE
            offset = (tile * model.shape[1] + component_index) * COMPONENT_STRIDE
            centre, support = _find_mode(samples, base_offset, frame_count, unassigned)
            store(model, offset + WEIGHT, support / frame_count)
            store_colour(model, offset + MEAN, centre)
            store(model, offset + VARIANCE, _SEED_SQUARED_RADIUS * (4 if component_index else 1 / 4))
            for frame_index in range(frame_count):
                near = (
                    squared_distance(centre, load_pixels(samples, base_offset + frame_index * _SAMPLE_STRIDE, LANES))
                    < _SEED_SQUARED_RADIUS
                )
                store(unassigned, frame_index * LANES, where(near, 0, load(unassigned, frame_index * LANES)))


def run_em(
    samples: Pixels, frame_count: int, model: Floats, max_iterations: int, tolerance: float, min_variance: float
) -> None:
    """Run EM on `model` until no weight, mean or sigma in a tile changes by more than `tolerance`."""
    sums = np.empty(model.shape[1:], np.float32)
    responsibilities = np.empty((model.shape[1], LANES), np.float32)
    _run_em(samples, frame_count, model, max_iterations, tolerance, min_variance, sums, responsibilities)


@kernel
def _run_em(
    samples: Pixels,
    frame_count: int,
    model: Floats,
    max_iterations: int,
    tolerance: float,
    min_variance: float,
    sums: Floats,
    responsibilities: Floats,
) -> None:
    """`sums` (components, 5, LANES) and `responsibilities` (components, LANES) are float32 scratch."""
    for tile in range(len(model)):
        base_offset = tile * samples.shape[1] * _SAMPLE_STRIDE
        offset = tile * sums.size
        component_count = model.shape[1]
        while component_count > 1 and not any_lane(
            load(model, offset + (component_count - 1) * COMPONENT_STRIDE + WEIGHT) > 0
        ):
            component_count -= 1
        for _ in range(max_iterations):
            for field in range(0, component_count * COMPONENT_STRIDE, LANES):
                store(sums, field, 0)
            for frame_index in range(frame_count):
                _run_e_step(
                    model,
                    offset,
                    component_count,
                    load_pixels(samples, base_offset + frame_index * _SAMPLE_STRIDE, LANES),
                    responsibilities,
                    sums,
                )
            if not _run_m_step(model, offset, component_count, sums, frame_count, tolerance, min_variance):
                break


@jit_inline
def _find_mode(samples: Pixels, base_offset: int, frame_count: int, unassigned: Floats) -> tuple[Colour16, F32x16]:
    """Return the unassigned sample with the most unassigned neighbours, and their count."""
    best = load_pixels(samples, base_offset, LANES)
    best_support = to_f32(0)
    for frame_index in range(frame_count):
        if not any_lane(load(unassigned, frame_index * LANES) > 0):
            continue
        colour = load_pixels(samples, base_offset + frame_index * _SAMPLE_STRIDE, LANES)
        support = to_f32(0)
        for other_index in range(frame_count):
            near = (
                squared_distance(colour, load_pixels(samples, base_offset + other_index * _SAMPLE_STRIDE, LANES))
                < _SEED_SQUARED_RADIUS
            )
            support += where(near, load(unassigned, other_index * LANES), 0)
        better = support * load(unassigned, frame_index * LANES) > best_support
        best = where(better, colour[0], best[0]), where(better, colour[1], best[1]), where(better, colour[2], best[2])
        best_support = where(better, support, best_support)
        if not any_lane(best_support < frame_count):
            break
    return best, best_support


@jit_inline
def _run_e_step(
    model: Floats, base_offset: int, component_count: int, colour: Colour16, responsibilities: Floats, sums: Floats
) -> None:
    """Add one sample to each component's sufficient statistics. Moments are taken about the current mean."""
    nearest = to_f32(1e30)
    total = to_f32(0)
    for component_index in range(component_count):
        offset = base_offset + component_index * COMPONENT_STRIDE
        squared_sigmas = squared_distance(colour, load_pixels(model, offset + MEAN, LANES)) / load(
            model, offset + VARIANCE
        )
        squared_sigmas = where(load(model, offset + WEIGHT) > 0, squared_sigmas, 1e30)
        store(responsibilities, component_index * LANES, squared_sigmas)
        nearest = minimum(nearest, squared_sigmas)
    for component_index in range(component_count):
        offset = base_offset + component_index * COMPONENT_STRIDE
        # Subtracting `nearest` cancels on normalization, and keeps an outlier's likelihoods from underflowing.
        relative_density = compute_density(
            load(responsibilities, component_index * LANES) - nearest, 1 / load(model, offset + VARIANCE)
        )
        store(responsibilities, component_index * LANES, load(model, offset + WEIGHT) * relative_density)
        total += load(responsibilities, component_index * LANES)
    scale = 1 / total
    for component_index in range(component_count):
        mean = load_pixels(model, base_offset + component_index * COMPONENT_STRIDE + MEAN, LANES)
        offset = component_index * COMPONENT_STRIDE
        responsibility = load(responsibilities, component_index * LANES) * scale
        responsibility = where(responsibility > 1e-12, responsibility, 0)  # no denormals
        _accumulate(sums, offset + WEIGHT, responsibility)
        for channel in range(3):
            _accumulate(sums, offset + MEAN + channel * LANES, responsibility * (colour[channel] - mean[channel]))
        _accumulate(sums, offset + VARIANCE, responsibility * squared_distance(colour, mean))


@jit_inline
def _run_m_step(
    model: Floats,
    base_offset: int,
    component_count: int,
    sums: Floats,
    frame_count: int,
    tolerance: float,
    min_variance: float,
) -> bool:
    """Return whether any parameter changed. A floored variance is the constrained optimum, so EM stays monotonic."""
    moved = false_mask()
    for component_index in range(component_count):
        offset = base_offset + component_index * COMPONENT_STRIDE
        sums_offset = component_index * COMPONENT_STRIDE
        support = load(sums, sums_offset + WEIGHT)
        alive = support > _MIN_SUPPORT
        scale = where(alive, 1 / maximum(support, _MIN_SUPPORT), 0)
        squared_shift = to_f32(0)
        for channel in range(MEAN, VARIANCE, LANES):
            step = load(sums, sums_offset + channel) * scale
            step = where(abs(step) > 1e-9, step, 0)  # no denormals
            _accumulate(model, offset + channel, step)
            squared_shift += step * step
        weight = where(alive, support / frame_count, 0)
        variance = maximum(load(sums, sums_offset + VARIANCE) * scale - squared_shift, min_variance)
        sigma_change = abs(sqrt(variance) - sqrt(load(model, offset + VARIANCE)))
        moved |= (
            maximum(maximum(sqrt(squared_shift), sigma_change), abs(weight - load(model, offset + WEIGHT))) > tolerance
        )
        store(model, offset + WEIGHT, weight)
        store(model, offset + VARIANCE, variance)
    return any_lane(moved)


@jit_inline
def _accumulate(array: Floats, offset: int, value: F32x16) -> None:
    store(array, offset, load(array, offset) + value)

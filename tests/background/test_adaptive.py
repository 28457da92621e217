"""The `adaptive` mixture, compared with a scalar float64 reference, and its invariants."""

import json
import math
import os
import platform
import re
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pytest

from edgegmm.background.adaptive import classify, kernels, storage, update
from edgegmm.background.adaptive.mixture import AdaptiveMixture
from edgegmm.imaging.colour import bgr_to_planes
from edgegmm.jit.decorators import kernel
from edgegmm.settings.schema.model import AdaptiveModel
from tests.platforms.tools import CHECKOUT

FULL_UPDATE_SECONDS = 0.5  # a frame interval at which every pixel is updated in every frame
EXTRA_VARIANCE = np.square(classify.BARE_EXTRA_SIGMA)


@dataclass
class Gaussian:
    weight: float
    mean: np.ndarray
    variance: np.ndarray  # of luma, and of chroma

    def compute_errors(self, colour):
        squares = (colour - self.mean) ** 2
        return np.array([squares[0], squares[1:].sum()])

    def compute_distance(self, colour):
        return math.sqrt((self.compute_errors(colour) / (self.variance + EXTRA_VARIANCE)).sum())


class ReferencePixel:
    def __init__(self, colour, settings):
        self.settings = settings
        weight = 1 - math.exp(-kernels.INITIAL_AGE_SECONDS / settings.memory_seconds)
        self.gaussians = [Gaussian(weight, colour, np.array(storage.INITIAL_VARIANCE) / 2)]

    def compute_distance(self, colour):
        min_background_weight = self.gaussians[0].weight * storage.BACKGROUND_WEIGHT_RATIO
        return min(
            gaussian.compute_distance(colour) for gaussian in self.gaussians if gaussian.weight > min_background_weight
        )

    def update_model(self, colour, elapsed_seconds):
        rate = elapsed_seconds / self.settings.memory_seconds
        match = next(
            (gaussian for gaussian in self.gaussians if gaussian.compute_distance(colour) < update.MATCH_SIGMAS), None
        )
        for gaussian in self.gaussians:
            gaussian.weight = gaussian.weight * (1 - rate) + (
                rate if gaussian is match else -update.COMPLEXITY_PRIOR * rate
            )
        if match:
            step = rate / match.weight
            variance = match.variance + (match.compute_errors(colour) - match.variance) * min(
                step, update.MAX_VARIANCE_RATE
            )
            match.variance = variance.clip(*storage.VARIANCE_RANGE)
            match.mean = match.mean + (colour - match.mean) * step
        self.gaussians = [gaussian for gaussian in self.gaussians if gaussian.weight > 0]
        if not match:
            self.gaussians[self.settings.max_components - 1 :] = []
            self.gaussians.append(Gaussian(rate, colour, np.array(storage.INITIAL_VARIANCE)))
        self.gaussians.sort(key=lambda gaussian: -gaussian.weight)


def to_ycbcr_pixels(image):
    return bgr_to_planes(image).reshape(3, -1).T.astype(float)


def make_multimodal_images(seed, frames, shape, colours=5):
    """Yield images in which each pixel is drawn from its own skewed palette, with noise."""
    rng = np.random.default_rng(seed)
    palette = rng.integers(20, 235, (colours, *shape, 3))
    probabilities = 0.4 ** np.arange(colours)
    for _ in range(frames):
        choice = rng.choice(colours, shape, p=probabilities / probabilities.sum())
        colour = np.take_along_axis(palette, choice[None, ..., None], axis=0)[0]
        yield np.uint8((colour + rng.normal(0, 2, colour.shape)).clip(0, 255))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("max_components", [1, 2, 4])
def test_adaptive_matches_reference(seed, max_components):
    # The last tile is part full.
    settings = AdaptiveModel(max_components=max_components, memory_seconds=8)
    shape = (5, 7)
    mixture = AdaptiveMixture(settings, *shape)
    pixels = []
    for image in make_multimodal_images(seed, 80, shape):
        colours = to_ycbcr_pixels(image)
        pixels = pixels or [ReferencePixel(colour, settings) for colour in colours]
        distances = np.array([pixel.compute_distance(colour) for pixel, colour in zip(pixels, colours, strict=True)])
        labels = mixture.segment_bgr(image, FULL_UPDATE_SECONDS).ravel()
        unambiguous = (
            abs(distances - classify.BARE_THRESHOLD_SIGMAS) > 0.5
        )  # classification reads a rounded copy of the model
        assert np.array_equal(labels[unambiguous], 255 * (distances[unambiguous] > classify.BARE_THRESHOLD_SIGMAS))
        for pixel, colour in zip(pixels, colours, strict=True):
            pixel.update_model(colour, FULL_UPDATE_SECONDS)
    assert mixture.get_component_counts().ravel().tolist() == [len(pixel.gaussians) for pixel in pixels]
    model = mixture.export_components()
    for index, pixel in enumerate(pixels):
        position = np.unravel_index(index, shape)
        total_weight = sum(gaussian.weight for gaussian in pixel.gaussians)
        for component_index, gaussian in enumerate(pixel.gaussians):
            assert model.weight[component_index][position] == pytest.approx(gaussian.weight / total_weight, abs=1e-3)
            assert model.mean[component_index][:, position[0], position[1]] == pytest.approx(gaussian.mean, abs=0.02)
            assert model.variance[component_index][position] == pytest.approx(
                gaussian.variance.sum(), rel=0.01, abs=0.1
            )


def make_random_mixture(rng, tile_count):
    """Return a mixture whose lookup table holds one random component for each pixel, and that table."""
    mixture = AdaptiveMixture(AdaptiveModel(), tile_count, 16)
    table = mixture.get_dominant_component()
    table[:3], table[3:] = rng.integers(0, 256, table[:3].shape), rng.choice([2, 3, 9, 40, 120], table[3:].shape)
    return mixture, table


def compute_reference_distances(table, planes, extra_variance):
    errors = (planes - table[:3].astype(float)) ** 2
    variances = (table[3:].astype(float) ** 2 + extra_variance) / 16
    return np.sqrt(errors[0] / variances[0] + (errors[1] + errors[2]) / variances[1])


@pytest.mark.parametrize("max_error", [3, 8, 14, 255])
def test_label_pixels_is_exact_for_any_error(max_error):
    rng = np.random.default_rng(max_error)
    mixture, table = make_random_mixture(rng, 4000)
    image = rng.choice(np.uint8([0, 1, 90, 200, 255]), (4000, 16, 3))
    labels = np.empty((4000, 16), np.uint8)
    planes = bgr_to_planes(image)
    table[:3] = (planes + rng.integers(-max_error, max_error + 1, (3, 4000, 1))).clip(0, 255)
    table[3:] = table[3:, :, :1]  # uniform tiles, so that whole tiles lie just either side of the threshold
    kernel(classify.label_pixels)(mixture.model, image, labels)
    distances = compute_reference_distances(table, planes, 16 * EXTRA_VARIANCE[:, None, None])
    unambiguous = abs(distances - classify.BARE_THRESHOLD_SIGMAS) > 1e-4
    assert np.array_equal(labels[unambiguous], 255 * (distances[unambiguous] > classify.BARE_THRESHOLD_SIGMAS))


@pytest.mark.parametrize("max_error", [3, 20, 180])
def test_compute_distances_is_exact_for_any_extra_variance(max_error):
    rng = np.random.default_rng(max_error)
    mixture, table = make_random_mixture(rng, 500)
    planes = np.uint8((table[:3] + rng.integers(-max_error, max_error + 1, table[:3].shape)).clip(0, 255))
    extra_variance = rng.choice(np.uint16([16, 70, 900, 50_000]), (2, 500, 16))
    actual = np.empty((500, 16), np.uint8)
    kernel(classify.compute_distances)(mixture.model, planes, extra_variance, actual)
    expected = (compute_reference_distances(table, planes, extra_variance) * storage.DISTANCE_SCALE).clip(
        storage.MIN_DISTANCE, 255
    )
    assert abs(actual + 0.5 - expected).max() < 0.51


def test_adaptive_component_count_follows_each_tile():
    mixture = AdaptiveMixture(AdaptiveModel(memory_seconds=4), 2, 16)
    still = np.full((2, 16, 3), 90, np.uint8)
    for busy in make_multimodal_images(0, 100, (1, 16), colours=8):
        mixture.segment_bgr(np.concatenate([still[:1], busy]), 0.1)
    assert mixture.get_component_counts()[0].tolist() == [1] * 16
    assert mixture.model.counts[0].tolist() == [1, 4]  # where each tile's loops stop
    mixture.limit_components(2)
    assert mixture.get_component_counts().max() == 2
    mixture.limit_components(None)
    for _ in range(300):
        mixture.segment_bgr(still, 0.1)
    assert mixture.model.counts.tolist() == [[1, 1], [1, 1]]


@pytest.mark.parametrize("fps", [4, 10, 30])
def test_adaptive_absorption_time_is_independent_of_frame_rate(fps):
    mixture = AdaptiveMixture(AdaptiveModel(), 30, 16)
    for _ in range(120 * fps):
        mixture.segment_bgr(np.full((30, 16, 3), 60, np.uint8), 1 / fps)
    foreground_fractions = [
        mixture.segment_bgr(np.full((30, 16, 3), 200, np.uint8), 1 / fps).mean() / 255 for _ in range(10 * fps)
    ]
    expected = AdaptiveModel().memory_seconds * math.log(1 + storage.BACKGROUND_WEIGHT_RATIO)
    assert sum(foreground_fractions) / fps == pytest.approx(expected, abs=0.5)


@pytest.mark.parametrize("level", [0, 255])
def test_adaptive_has_no_nan_or_denormal_after_constant_input(level):
    mixture = AdaptiveMixture(AdaptiveModel(memory_seconds=2), 2, 16)
    for image in [*make_multimodal_images(1, 20, (2, 16)), *[np.full((2, 16, 3), level, np.uint8)] * 5000]:
        mixture.segment_bgr(image, FULL_UPDATE_SECONDS)
    values = abs(mixture.model.weights)
    assert np.all((values == 0) | ((values >= np.finfo(np.float32).tiny) & (values < 1e4)))


def test_adaptive_accumulates_steps_below_fixed_point_resolution():
    settings = AdaptiveModel(memory_seconds=300)
    mixture = AdaptiveMixture(settings, 1, 16)
    for level, time_constants in ((100, 4), (101, 1)):
        for _ in range(round(time_constants * settings.memory_seconds / FULL_UPDATE_SECONDS)):
            mixture.segment_bgr(np.full((1, 16, 3), level, np.uint8), FULL_UPDATE_SECONDS)
    assert mixture.export_components().mean[0, 0] == pytest.approx(101 - 1 / math.e, abs=0.03)


def test_adaptive_is_independent_of_batch_and_sweep_position():
    copies = classify.SWEEP_TILES // 3 + 7
    small = AdaptiveMixture(AdaptiveModel(), 3, 16)
    large = AdaptiveMixture(AdaptiveModel(), 3 * copies, 16)
    for index, image in enumerate(make_multimodal_images(3, 60, (3, 16))):
        image[0] = image[0] if index < 20 else 90  # so that neighbouring tiles' counts differ
        labels = large.segment_bgr(np.tile(image, (copies, 1, 1)), FULL_UPDATE_SECONDS)
        assert np.array_equal(labels, np.tile(small.segment_bgr(image, FULL_UPDATE_SECONDS), (copies, 1)))
    assert np.array_equal(large.export_components().weight, np.tile(small.export_components().weight, (1, copies, 1)))


def test_adaptive_round_trips_components():
    first, second = (AdaptiveMixture(AdaptiveModel(), 6, 9) for _ in range(2))
    for image in make_multimodal_images(2, 60, (6, 9)):
        first.segment_bgr(image, FULL_UPDATE_SECONDS)
    second.load_components(first.export_components())
    assert np.array_equal(first.get_background(), second.get_background())
    assert np.array_equal(first.get_component_counts(), second.get_component_counts())


@pytest.mark.skipif(platform.machine() != "x86_64", reason="test_aarch64.py looks for NEON")
def test_adaptive_kernel_is_vectorized(tmp_path):
    command = [sys.executable, "-m", "tests.platforms.assembly", "adaptive"]
    output = subprocess.check_output(
        command, cwd=CHECKOUT, timeout=280, env={**os.environ, "NUMBA_CACHE_DIR": str(tmp_path)}
    )
    (assembly,) = json.loads(output).values()
    packed, single = (
        len(re.findall(rf"\bv?(?:mul|add|sub|div|fn?m\w+){suffix}\b", assembly)) for suffix in ("ps", "ss")
    )
    assert packed > 50
    assert single < packed / 10

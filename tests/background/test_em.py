"""Batch EM, compared with scikit-learn, and its invariants."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.mixture import GaussianMixture

from edgegmm.background.em.initializer import MAX_BYTES, MAX_FRAMES, EmInitializer
from edgegmm.background.em.kernels import run_em, seed_components
from edgegmm.jit.simd import LANES
from edgegmm.settings.schema.model import MODELS, AdaptiveModel
from tests.background.published.cases import make_multimodal_frames


def make_tile(seed, frames, components):
    """Return samples from overlapping clusters, so that responsibilities are soft, and a perturbed initial model."""
    rng = np.random.default_rng(seed)
    centres = rng.uniform(90, 150, (components, 3, LANES))
    samples = centres[np.arange(frames) % components] + rng.normal(0, 12, (frames, 3, LANES))
    model = np.empty((1, components, 5, LANES), np.float32)
    model[0, :, 0] = 1 / components
    model[0, :, 1:4] = centres + rng.normal(0, 8, centres.shape)
    model[0, :, 4] = 900
    return np.rint(samples).astype(np.uint8)[None], model


def compute_log_likelihoods(samples, model):
    weight, mean, channel_variance = (
        field.astype(float) for field in (model[0, :, 0], model[0, :, 1:4], model[0, :, 4] / 3)
    )
    distances = ((samples[0, :, None] - mean) ** 2).sum(axis=2)
    densities = np.exp(-distances / (2 * channel_variance)) / (2 * np.pi * channel_variance) ** 1.5
    return np.log((weight * densities).sum(axis=1)).sum(axis=0)


def fit_frames(settings, frames, elapsed_seconds=0.1):
    initializer = EmInitializer(settings)
    for planes in frames:
        if initializer.add_frame(planes, elapsed_seconds):
            break
    return initializer.fit()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("components", "iterations"), [(1, 1), (2, 1), (2, 30), (3, 12)])
def test_run_em_matches_scikit_learn(components, iterations):
    samples, start = make_tile(components, 120, components)
    model = start.copy()
    run_em(samples, 120, model, iterations, 0.0, 1e-3)
    for lane in range(LANES):
        actual = model[0, ..., lane]
        first = start[0, ..., lane].astype(float)
        expected = GaussianMixture(
            components,
            covariance_type="spherical",
            tol=0,
            reg_covar=0,
            max_iter=iterations,
            init_params="random",
            weights_init=first[:, 0] / first[:, 0].sum(),
            means_init=first[:, 1:4],
            precisions_init=3 / first[:, 4],
        ).fit(samples[0, ..., lane].astype(float))
        assert_allclose(actual[:, 0], expected.weights_, atol=1e-4)
        assert_allclose(actual[:, 1:4], expected.means_, atol=0.01)
        assert_allclose(actual[:, 4] / 3, expected.covariances_, rtol=1e-3)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("is_seeded", [False, True])
def test_run_em_never_decreases_likelihood(seed, is_seeded):
    samples, model = make_tile(seed, 32, 3)
    if is_seeded:
        samples = np.array(list(make_multimodal_frames(seed, 32, 1, LANES))).reshape(samples.shape)
        seed_components(samples, 32, model)
    history = [compute_log_likelihoods(samples, model)]
    for _ in range(25):
        run_em(samples, 32, model, 1, 0.0, 16.0)
        history.append(compute_log_likelihoods(samples, model))
    assert np.diff(history, axis=0).min() > -1e-3  # float32 rounding, on sums of some hundreds
    assert (history[-1] > history[0]).all()


def test_run_em_stops_at_tolerance():
    samples, start = make_tile(1, 32, 2)
    once = start.copy()
    loose = start.copy()
    tight = start.copy()
    run_em(samples, 32, once, 1, 0.0, 16.0)
    run_em(samples, 32, loose, 50, 1000.0, 16.0)
    run_em(samples, 32, tight, 50, 0.01, 16.0)
    assert (loose == once).all()
    assert compute_log_likelihoods(samples, tight).sum() > compute_log_likelihoods(samples, once).sum() + 1


@pytest.mark.parametrize("algorithm", MODELS)
@pytest.mark.parametrize("frames", [1, 2, 31])
def test_initializer_fits_valid_model_for_any_algorithm(algorithm, frames):
    settings = MODELS[algorithm]()
    model = fit_frames(settings, make_multimodal_frames(frames, frames, 5, 9))
    assert model.mean.shape == (settings.max_components, 3, 5, 9)
    assert_allclose(model.weight.sum(axis=0), 1, atol=1e-4)
    assert (np.diff(model.weight, axis=0) <= 0).all()
    assert model.variance.min() >= 16
    assert -1e-3 < model.mean.min() <= model.mean.max() < 255.001


def test_initializer_fits_one_component_per_mode():
    frames = np.random.default_rng(0).normal(100, 3, (30, 3, 1, 2))
    frames[::3, :, 0, 1] += 80
    model = fit_frames(AdaptiveModel(), np.rint(frames).astype(np.uint8))
    assert_allclose(model.weight[:, 0].T, [[1, 0, 0, 0], [2 / 3, 1 / 3, 0, 0]], atol=1e-4)
    assert_allclose(model.mean[:2, :, 0, 1], [[100] * 3, [180] * 3], atol=3)


@pytest.mark.parametrize("fps", [2, 10, 30, 500])
def test_initializer_samples_bounded_frames_evenly(fps):
    initializer = EmInitializer(AdaptiveModel(initialise_seconds=4))
    frame_index = 0
    while not initializer.add_frame(np.full((3, 1, 1), round(5 * frame_index / fps), np.uint8), 1 / fps):
        frame_index += 1
    assert frame_index / fps == pytest.approx(4, abs=1.01 / fps)
    assert initializer.frame_count == min(frame_index + 1, MAX_FRAMES)
    assert initializer.fit().mean[0].mean() == pytest.approx(10, abs=0.7)


def test_initializer_restarts_on_size_change():
    initializer = EmInitializer(AdaptiveModel())
    initializer.add_frame(np.zeros((3, 2, 2), np.uint8), 0.1)
    assert not initializer.add_frame(np.full((3, 3, 5), 9, np.uint8), 10)
    assert (initializer.fit().mean[0] == np.full((3, 3, 5), 9)).all()


def test_initializer_memory_is_bounded():
    fit_frames(AdaptiveModel(), make_multimodal_frames(0, 2))  # compiling is not counted
    tracemalloc.start()
    try:
        fit_frames(AdaptiveModel(), np.broadcast_to(np.uint8(7), (40, 3, 180, 320)))
        assert tracemalloc.get_traced_memory()[1] < 50e6
        EmInitializer(AdaptiveModel()).add_frame(np.zeros((3, 720, 1280), np.uint8), 0.1)
        assert tracemalloc.get_traced_memory()[1] < MAX_BYTES + 5e6
    finally:
        tracemalloc.stop()

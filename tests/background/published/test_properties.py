"""Invariants of every published method, for any input."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from edgegmm.background.published import PublishedMixture
from edgegmm.settings.schema.model import OnlineEmModel
from tests.background.published.cases import METHODS, make_multimodal_frames, run_mixture

every_method = pytest.mark.parametrize("settings", METHODS.values(), ids=METHODS)


def assert_valid_model(mixture, settings, max_components=None):
    model = mixture.export_components()
    counts = mixture.get_component_counts()
    assert_allclose(model.weight.sum(axis=0), 1, atol=1e-3)
    assert (np.diff(model.weight, axis=0) <= 0).all()
    assert (model.variance >= np.float32(settings.min_sigma**2)).all()
    assert 1 <= counts.min() <= counts.max() <= (max_components or settings.max_components)
    assert_array_equal(counts, (model.weight > 0).sum(axis=0))
    for field in (model.weight, model.mean, model.variance):
        assert np.isfinite(field).all()
        assert field.min() >= 0
        # Far enough from the denormals that a square is clear of them too.
        assert field[field > 0].min(initial=1) > 1e-15


@every_method
@pytest.mark.parametrize("seed", range(6))
def test_published_mixture_stays_valid_at_extreme_settings(settings, seed):
    rng = np.random.default_rng(seed)
    extremes = {
        "max_components": [2, 5, 8],
        "match_sigmas": [1, 5],
        "learning_rate": [0.00001, 0.01, 0.5],
        "initial_weight": [0.0001, 0.5],
        "initial_sigma": [0.5, 30, 255],
        "min_sigma": [0.5, 40],
    }
    settings = type(settings)(**dict(settings) | {key: rng.choice(values).item() for key, values in extremes.items()})
    mixture = PublishedMixture(settings, 4, 9)
    for index, planes in enumerate(make_multimodal_frames(seed, 400, 4, 9)):
        assert set(np.unique(mixture.apply(planes, 0.1))) <= {0, 255}
        if index % 20 == 0:
            assert_valid_model(mixture, settings)


@every_method
@pytest.mark.parametrize("level", [0, 93, 255])
def test_published_mixture_has_no_nan_or_denormal_after_constant_input(settings, level):
    # Without a floor, a value that decays at the published rate is denormal after 17,500 frames.
    mixture, _ = run_mixture(
        settings, [*make_multimodal_frames(3, 50, 2, 8), *np.full((1, 3, 2, 8), level // 9, np.uint8)]
    )
    constant_frame = np.full((3, 2, 8), level, np.uint8)
    for _ in range(25_000):
        mask = mixture.apply(constant_frame, 0.1)
    assert not mask.any()
    assert_valid_model(mixture, settings)


@every_method
@pytest.mark.parametrize("size", [(1, 1), (1, 17), (5, 3), (4, 8)])
def test_published_mixture_pixels_are_independent(settings, size):
    frames = np.array(list(make_multimodal_frames(4, 80, 6, 19)))
    whole, masks = run_mixture(settings, frames)
    corner = (..., slice(size[0]), slice(size[1]))
    part, part_masks = run_mixture(settings, frames[corner])
    assert_array_equal(part_masks, masks[corner])
    assert_array_equal(part.get_background(), whole.get_background()[corner])
    assert_array_equal(part.export_components().weight, whole.export_components().weight[corner])


@every_method
def test_published_mixture_round_trips_components(settings):
    model = run_mixture(settings, make_multimodal_frames(5, 300))[0].export_components()
    copy = PublishedMixture(settings, 3, 7)
    copy.load_components(model)
    used = model.weight > 0
    assert_allclose(copy.export_components().weight, model.weight, atol=1e-5)
    assert_allclose(np.sort(copy.export_components().variance * used, axis=0), np.sort(model.variance * used, axis=0))
    assert not copy.apply(copy.get_background(), 0.1).any()


@every_method
def test_published_mixture_ignores_empty_components(settings):
    frames = list(make_multimodal_frames(5, 20))
    copy = PublishedMixture(settings, 3, 7)
    copy.load_components(PublishedMixture(settings, 3, 7).export_components())
    assert_array_equal([copy.apply(planes, 0.1) for planes in frames], run_mixture(settings, frames)[1])


@every_method
def test_published_mixture_applies_and_removes_component_limit(settings):
    settings = settings.model_copy(update={"max_components": 5})
    frames = list(make_multimodal_frames(6, 300))
    mixture, _ = run_mixture(settings, frames[:100])
    mixture.limit_components(1)
    for planes in frames[100:200]:
        assert_valid_model(mixture, settings, 2)
        mixture.apply(planes, 0.1)
    mixture.limit_components(None)
    max_count = 0
    for planes in frames[200:]:
        mixture.apply(planes, 0.1)
        max_count = max(max_count, mixture.get_component_counts().max())
    assert max_count > 2


@pytest.mark.parametrize("planes", [np.zeros((3, 4, 5), np.uint8), np.zeros((3, 4, 4), np.float32)])
def test_published_mixture_rejects_wrong_shape_or_dtype(planes):
    with pytest.raises(ValueError, match=r"uint8 planes of shape \(3, 4, 4\)"):
        PublishedMixture(METHODS["huang"], 4, 4).apply(planes, 0.1)


@pytest.mark.parametrize("assignment", ["soft", "hard"])
def test_online_em_converges_to_a_known_mixture(assignment):
    weights = np.array([0.6, 0.4])
    sigmas = np.array([4.0, 7.0])
    means = np.array([[60.0, 80, 70], [170, 150, 190]])
    rng = np.random.default_rng(7)
    drawn = rng.choice(2, (6000, 8, 8), p=weights)
    colours = means[drawn] + sigmas[drawn, None] * rng.normal(size=(*drawn.shape, 3))
    settings = OnlineEmModel(assignment=assignment, learning_rate=0.002, match_sigmas=3)
    model = run_mixture(settings, np.rint(colours).astype(np.uint8).transpose(0, 3, 1, 2))[0].export_components()
    # Use the median pixel: EM can reach a local optimum that splits one mode between two components.
    assert_allclose(np.median(model.weight[:2], axis=(1, 2)), weights, atol=0.03)
    assert_allclose(np.median(model.mean[:2], axis=(2, 3)), means, atol=0.5)
    assert_allclose(np.median(model.variance[:2], axis=(1, 2)), 3 * sigmas**2, rtol=0.06)

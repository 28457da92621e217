"""The compiled methods against the slow references."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from edgegmm.settings.schema.model import HuangModel, OnlineEmModel, StaufferGrimsonModel, WeightMeanModel
from tests.background.published.cases import METHODS, make_multimodal_frames, run_mixture
from tests.background.published.reference import REFERENCES

VARIANTS = METHODS | {
    # A small initial sigma and a high rate make the density large enough to change the Gaussians.
    "fast_density": StaufferGrimsonModel(initial_sigma=5, min_sigma=1, learning_rate=0.3, max_components=5),
    "lightest_by_variance": StaufferGrimsonModel(
        ranking="weight_over_variance", replacement="lightest", rate_rule="weight", max_components=4
    ),
    "weight_mean_retuned": WeightMeanModel(mean_rate=0.05, variance_rate=0.02, image_rate=0.01, image_distance=12),
    "huang_retuned": HuangModel(max_components=5, learning_rate=0.03, expiry_frames=9, initial_weight=0.1),
    "huang_single": HuangModel(max_components=1),
    "soft_retuned": OnlineEmModel(max_components=5, match_sigmas=3, learning_rate=0.02),
    "hard_pair": OnlineEmModel(assignment="hard", max_components=2, background_weight=0.97),
}


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.parametrize("name", VARIANTS)
def test_published_mixture_matches_reference(name, seed):
    settings = VARIANTS[name]
    frames = np.array(list(make_multimodal_frames(seed, 260)))
    mixture, masks = run_mixture(settings, frames)
    model = mixture.export_components()
    counts = mixture.get_component_counts()
    background = mixture.get_background()
    assert 0.01 < np.mean(masks == 255) < 0.9
    diverged = []
    for y, x in np.ndindex(counts.shape):
        first, *rest = frames[:, :, y, x].astype(float)
        pixel = REFERENCES[settings.algorithm](settings, first)
        labels = [0] + [0 if pixel.step(colour) else 255 for colour in rest]
        # Components at the floor of the weights are in no particular order.
        expected = sorted(
            (gaussian for gaussian in pixel.gaussians if gaussian.weight > 1e-6), key=lambda gaussian: -gaussian.weight
        )
        used = slice(len(expected))
        try:
            assert masks[:, y, x].tolist() == labels
            assert counts[y, x] == len(pixel.gaussians)
            assert_allclose(background[:, y, x], pixel.get_background(), atol=0.51)
            assert_allclose(model.weight[used, y, x], [gaussian.weight for gaussian in expected], atol=1e-4)
            assert_allclose(model.mean[used, :, y, x], [gaussian.mean for gaussian in expected], atol=0.01)
            assert_allclose(model.variance[used, y, x], [gaussian.variance for gaussian in expected], rtol=1e-3)
        except AssertionError:
            if not pixel.had_rank_tie:
                raise
            diverged.append((y, x))
    assert len(diverged) <= 2

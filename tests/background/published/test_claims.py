"""The effects that the sources claim for their methods."""

import numpy as np
import pytest

from edgegmm.imaging.colour import bgr_to_planes
from edgegmm.settings.schema.model import StaufferGrimsonModel
from tests.background.published.cases import METHODS, run_mixture
from tests.background.published.claims import (
    SIZE,
    measure_flicker_foreground,
    measure_ghost,
    measure_slow_object_recall,
)
from tests.synthetic_video import Scene
from tests.synthetic_video.disturbances import Tree


def test_huang_expiry_counter_learns_flicker_that_wang_rule_does_not():
    assert measure_flicker_foreground(METHODS["wang"], on_frames=1, off_frames=1) == 1
    assert measure_flicker_foreground(METHODS["huang"], on_frames=1, off_frames=1) == 0


def test_wang_rule_learns_two_frame_flicker():
    assert measure_flicker_foreground(METHODS["wang"], on_frames=2, off_frames=2) == 0


def test_weight_mean_keeps_slow_object_that_stauffer_grimson_absorbs():
    assert measure_slow_object_recall(METHODS["weight_mean"]) > 0.85
    assert measure_slow_object_recall(METHODS["stauffer_grimson"]) < 0.5
    assert measure_slow_object_recall(StaufferGrimsonModel(rate_rule="weight")) < 0.5  # so the classifier is the cause


@pytest.mark.parametrize("name", METHODS)
def test_em_initialization_leaves_no_ghost(name):
    assert max(measure_ghost(METHODS[name].model_copy(update={"initialise": "em"}))) < 0.01


@pytest.mark.parametrize("name", ["stauffer_grimson", "weight_mean", "huang"])
def test_first_frame_initialization_leaves_ghost(name):
    assert measure_ghost(METHODS[name])[1] > 0.8


def test_huang_uses_fewer_components_and_marks_less_foliage():
    images = list(Scene(seconds=20, disturbances=[Tree()], size=SIZE).images())
    (baseline, baseline_masks), (huang, huang_masks) = (
        run_mixture(settings, (bgr_to_planes(image, settings.colour_space) for image in images))
        for settings in (METHODS["stauffer_grimson"], METHODS["huang"])
    )
    assert (baseline.get_component_counts() == 3).all()
    assert huang.get_component_counts().mean() < 1.5
    assert np.count_nonzero(huang_masks[100:]) < np.count_nonzero(baseline_masks[100:]) / 2


def test_density_rate_rule_barely_updates_variance():
    frames = np.random.default_rng(0).normal(100, 2, (1000, 3, 2, 8)).astype(np.uint8)
    assert run_mixture(METHODS["stauffer_grimson"], frames)[0].export_components().variance[0].min() > 899
    assert run_mixture(StaufferGrimsonModel(rate_rule="weight"), frames)[0].export_components().variance[0].max() < 30

"""Every algorithm and initialization, through the Python API and the pipeline."""

import numpy as np
import pytest

import edgegmm
from tests.background.published.cases import METHODS
from tests.synthetic_video import Scene, make_walker
from tests.synthetic_video.run_pipeline import run_pipeline

CHOICES = {name: dict(settings) for name, settings in METHODS.items()} | {"adaptive": {}}
pytestmark = [
    pytest.mark.parametrize("keys", CHOICES.values(), ids=CHOICES),
    pytest.mark.parametrize("initialise", ["first_frame", "em"]),
]


@pytest.mark.parametrize("clean", [False, True])
def test_subtractor_segments_object(keys, initialise, clean):
    subtractor = edgegmm.BackgroundSubtractor(fps=10, clean=clean, **keys | {"initialise": initialise})
    for sample in Scene(seconds=8, objects=[make_walker(6)], size=(161, 119)).render_samples():
        mask = subtractor.apply(sample.image)
    assert (
        np.mean(mask[sample.truth == 255] == 255) > 0.2
    )  # the published initial sigma is large, so low-contrast pixels are missed
    assert np.mean(mask[sample.truth == 0] == 255) < 0.02
    assert np.abs(subtractor.background() - sample.image.astype(float))[sample.truth == 0].mean() < 6


def test_pipeline_raises_one_event(keys, initialise):
    moving_object = make_walker(80)  # Huang's initial sigma takes hundreds of frames to converge
    scene = Scene(seconds=87, objects=[moving_object], size=(160, 120))
    (start,) = run_pipeline(scene, model=keys | {"initialise": initialise}).starts
    assert moving_object.entry_time < start < moving_object.entry_time + 1.5

"""The sources' claims as measurements on generated footage. The tests assert them, and the benchmark prints them."""

import numpy as np

from edgegmm.background.em.initializer import EmInitializer
from edgegmm.background.published import PublishedMixture
from edgegmm.imaging.colour import bgr_to_planes
from edgegmm.records import FOREGROUND
from tests.background.published.cases import run_mixture
from tests.synthetic_video import Scene, make_walker

SIZE = (96, 72)


def measure_flicker_foreground(settings, on_frames, off_frames):
    """Return how often a second colour, shown for `on_frames` and hidden for `off_frames`, ends up as foreground."""
    is_second_colour = np.resize([False] * off_frames + [True] * on_frames, 1200)
    colours = np.where(is_second_colour, 220, 40)[:, None, None, None] + np.random.default_rng(0).normal(
        0, 2, (1200, 3, 2, 8)
    )
    _, masks = run_mixture(settings, colours.astype(np.uint8))
    return np.mean(masks[-200:][is_second_colour[-200:]] == FOREGROUND)


def measure_slow_object_recall(settings):
    """Return the pixel recall for a large car that crosses in 800 frames, about 370 over each pixel."""
    car = make_walker(10, seconds=80, y=0.5, shape="car", height=0.5, seed=4)
    samples = list(Scene(seconds=60, objects=[car], size=SIZE).render_samples())
    _, masks = run_mixture(settings, (bgr_to_planes(sample.image, settings.colour_space) for sample in samples))
    truth = np.array([sample.truth for sample in samples]) == FOREGROUND
    return np.mean(masks[-200:][truth[-200:]] == FOREGROUND)


def measure_ghost(settings):
    """Measure the ghost of a person who is mid-image in the first frame and walks off.

    Return the fractions of that region which, at 3.5 s, are foreground and have a background error over 30 levels.
    """
    samples = list(Scene(seconds=3.5, objects=[make_walker(-2, seconds=4, height=0.7)], size=SIZE).render_samples())
    frames = [bgr_to_planes(sample.image, settings.colour_space) for sample in samples]
    mixture = PublishedMixture(settings, *SIZE[::-1])
    initializer = EmInitializer(settings)
    is_sampling = settings.initialise == "em"
    for planes in frames:
        mask = mixture.apply(planes, 0.1)
        if is_sampling and initializer.try_initialize(mixture, planes, 0.1):
            is_sampling = False
    initial_region = samples[0].truth == FOREGROUND
    error = np.linalg.norm(mixture.get_background() - frames[-1].astype(float), axis=0)
    return np.mean(mask[initial_region] == FOREGROUND), np.mean(error[initial_region] > 30)

"""The methods under test, and seeded pixel sequences to run them on."""

import numpy as np

from edgegmm.background.published import PublishedMixture
from edgegmm.settings.schema.model import HuangModel, OnlineEmModel, StaufferGrimsonModel, WeightMeanModel

METHODS = {
    "stauffer_grimson": StaufferGrimsonModel(),
    "weight_mean": WeightMeanModel(),
    "huang": HuangModel(),
    "wang": HuangModel(expiry_frames=0),
    "soft": OnlineEmModel(assignment="soft"),
    "hard": OnlineEmModel(assignment="hard"),
}


def make_multimodal_frames(seed, frames, height=3, width=7):
    """Yield frames in which each pixel switches among a few noisy colours of its own, with occasional outliers."""
    rng = np.random.default_rng(seed)
    colours = rng.uniform(0, 255, (5, 3, height, width))
    noise = rng.uniform(0.5, 8, (height, width))
    switch_probability = rng.uniform(0, 0.3, (height, width))
    mode_indices = np.zeros((height, width), int)
    for _ in range(frames):
        next_indices = rng.choice(5, mode_indices.shape, p=[0.5, 0.25, 0.15, 0.05, 0.05])
        mode_indices = np.where(rng.random(mode_indices.shape) < switch_probability, next_indices, mode_indices)
        colours[4] = rng.uniform(0, 255, colours[4].shape)
        clean = np.take_along_axis(colours, mode_indices[None, None], axis=0)[0]
        yield np.clip(clean + rng.normal(0, noise, clean.shape), 0, 255).astype(np.uint8)


def run_mixture(settings, frames):
    """Return the mixture after `frames`, and the mask of each frame."""
    frames = list(frames)
    mixture = PublishedMixture(settings, *frames[0].shape[1:])
    return mixture, np.array([mixture.apply(planes, 0.1) for planes in frames])

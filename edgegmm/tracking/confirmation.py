"""The confirmation score of a track, and the parameters that turn it into a decision.

The score is a log odds: the sum of one piecewise-linear function of each feature. `confirmation_model.json` holds those
functions, and `scripts/benchmark fit_confirmation` fits them.
"""

import json
from functools import cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgegmm.jit.decorators import jit_function, jit_inline
from edgegmm.tracking.features import Features

DEFAULT_SENSITIVITY = 50
MODEL_FILE = files(__package__) / "confirmation_model.json"


class ConfirmationParameters(NamedTuple):
    """Margins are in units of the score. A confirmed track needs that much less than the threshold."""

    ranges: NDArray[np.float64]  # (feature, 2): the first and last of its evenly spaced knots
    scores: NDArray[np.float64]  # (feature, knot): the contribution at each knot, 0 for a typical object
    bias: float
    score_per_sensitivity: float = 0.1  # the threshold is 0 at DEFAULT_SENSITIVITY
    hold_margin: float = 3.5  # to stay MOVING
    resume_margin: float = 1.0  # to become MOVING again after `pause_seconds`
    trust_margin: float = 1.5  # above the threshold, to be trusted without travelling
    trusted_allowance: float = 2.5  # added to the two margins above for a trusted track
    presence_margin: float = 12.0  # for a small movement to postpone absorption
    activity_margin: float = 7.0  # to request the full frame rate
    startup_seconds: float = 1.05  # of model age, in which no clutter has been counted yet
    startup_min_pixels: float = 400.0  # a smaller track is not confirmed in that time
    moving_seconds: float = 0.3  # for which MOVING outlasts the last qualifying frame
    pause_seconds: float = 2.0
    anchored_seconds: float = 3.0  # at one position, after which repeating changes are not movement
    min_motion_fraction: float = 0.005  # of the track's area


@cache
def load_parameters() -> ConfirmationParameters:
    model = json.loads(MODEL_FILE.read_bytes())
    terms = [model["features"][name] for name in Features._fields]
    ranges = np.array([term["range"] for term in terms], np.float64)
    return ConfirmationParameters(ranges, np.array([term["scores"] for term in terms], np.float64), model["bias"])


@jit_function
def compute_score(features: NDArray[np.float64], parameters: ConfirmationParameters) -> tuple[float, int]:
    """Return the score of one row of `Features` values, and the index of the feature that contributes least."""
    score = parameters.bias
    weakest_index = 0
    weakest_contribution = np.inf
    segment_count = parameters.scores.shape[1] - 1
    for index in range(len(features)):
        low = parameters.ranges[index, 0]
        position = (features[index] - low) * segment_count / (parameters.ranges[index, 1] - low)
        position = min(position, segment_count - 1e-9) if position > 0 else 0.0
        knot = int(position)
        start = parameters.scores[index, knot]
        contribution = start + (parameters.scores[index, knot + 1] - start) * (position - knot)
        score += contribution
        if contribution < weakest_contribution:
            weakest_index = index
            weakest_contribution = contribution
    return score, weakest_index


@jit_inline
def compute_threshold(sensitivity: float, parameters: ConfirmationParameters) -> float:
    return (DEFAULT_SENSITIVITY - sensitivity) * parameters.score_per_sensitivity

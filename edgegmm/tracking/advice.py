"""Explains why a track was not confirmed, and computes the setting at which it would have been."""

import math

from edgegmm.records import Box, NearMiss
from edgegmm.tracking.confirmation import ConfirmationParameters
from edgegmm.tracking.features import Features

MAX_SENSITIVITY = 100
SENSITIVITY_HEADROOM = 3  # added to the advice, since the same object never scores quite the same twice
MIN_AREA_LIMIT = 0.00001
MIN_AREA_HEADROOM = 0.7

# Each rule's name, the features that it stands for, and its explanation.
RULES = (
    ("duration", "frame_interval startup_smallness", "It was seen too briefly"),
    ("width", "area thickness elongation", "It was small or thin"),
    ("contrast", "mean_distance", "It differed little from the background"),
    ("outline", "boundary_contrast", "Its outline was soft, like that of light or a shadow"),
    ("presence", "edge_ratio landmark_loss", "Its edges were in the background, as when scenery or the camera shifts"),
    ("texture", "texture_correlation", "The background's texture showed through it"),
    ("flight", "particle_speed particle_brightness particle_in_rain", "It was pale, like rain or an insect"),
    (
        "stir",
        "motion_fraction novel_fraction motion_duty balanced_fraction noise_fraction",
        "Little of it moved",
    ),
    ("travel", "displacement drift_significance missing_drift growth", "It neither travelled nor grew"),
    ("course", "straightness", "It went back and forth, like foliage"),
    ("steadiness", "prediction_error", "Its course was erratic"),
    ("ground", "swept_area missing_sweep surround_score", "It stayed where the picture often changes"),
    (
        "clutter",
        "local_clutter similar_local_clutter similar_recent_clutter similar_current_clutter",
        "Many blobs like it were recently rejected",
    ),
)
_RULE_BY_FEATURE = {name: (rule, explanation) for rule, names, explanation in RULES for name in names.split()}


def explain_rejection(
    parameters: ConfirmationParameters,
    time: float,
    box: Box,
    area: float,
    gate_count: int,
    margin: float,
    weakest_feature: int,
    sensitivity: float,
    min_area: float,
) -> NearMiss:
    """The other arguments are the fields of `RejectionOutput`."""
    if gate_count == 0:
        explanation = "It changed the picture but did not move. No setting makes that an event."
        return NearMiss(time, box, "stir", 0, 1, "sensitivity", explanation, "moving pixels")
    required_sensitivity = math.ceil(sensitivity - margin / parameters.score_per_sensitivity)
    advised_sensitivity = min(required_sensitivity + SENSITIVITY_HEADROOM, MAX_SENSITIVITY)
    if gate_count == 1 and required_sensitivity <= MAX_SENSITIVITY:
        advised_area = max(float(f"{area * MIN_AREA_HEADROOM:.2g}"), MIN_AREA_LIMIT)
        size_miss = (time, box, "size", area, min_area, "min_area")
        if area < MIN_AREA_LIMIT:
            return NearMiss(*size_miss, "It was too small for even the lowest `min_area`.", "of the picture")
        also = f", and raise `sensitivity` to {advised_sensitivity}" if margin < 0 else ""
        explanation = f"It was too small. Lower `min_area` to {advised_area:g}{also}."
        return NearMiss(*size_miss, explanation, "of the picture", "lower", advised_area)
    if margin >= 0:
        explanation = "It was too small to be confirmed in the first second of a new background."
        return NearMiss(time, box, "duration", sensitivity, sensitivity, "sensitivity", explanation, "sensitivity")
    rule, cause = _RULE_BY_FEATURE[Features._fields[weakest_feature]]
    score_miss = (time, box, rule, sensitivity, required_sensitivity, "sensitivity")
    if required_sensitivity > MAX_SENSITIVITY:
        return NearMiss(*score_miss, f"{cause}. No `sensitivity` would report it.", "sensitivity")
    explanation = f"{cause}. Raise `sensitivity` to {advised_sensitivity}."
    return NearMiss(*score_miss, explanation, "sensitivity", "raise", advised_sensitivity)

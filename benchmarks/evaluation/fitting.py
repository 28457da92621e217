"""Fits the confirmation score by multiple-instance logistic regression, with monotonic piecewise-linear terms.

Labels say when an object is in view, not where. So observations of tracks are grouped into bags by time, and a bag is
scored by its best observation: it should pass the threshold during a visit, and stay below it in an empty scene.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from benchmarks.evaluation.clips import Clip
from benchmarks.evaluation.playback import play_clip
from benchmarks.evaluation.scoring import Score, is_within, score_events
from edgegmm.pipeline import Pipeline
from edgegmm.settings.schema.camera import CameraSettings
from edgegmm.tracking.confirmation import ConfirmationParameters
from edgegmm.tracking.features import FEATURE_COUNT, Features

SEGMENT_COUNT = 6
TRACKS_PER_FRAME = 3  # recorded by score, and as many again by energy
OBSERVATIONS_PER_BAG = 6
BAG_SECONDS = 2.0
ONSET_SECONDS = 1.3
EMPTY_MARGINS = (1.0, 2.5)  # seconds before and after a labelled span that are not taken as empty
POOLING_TEMPERATURE = 0.5
MIN_AREA = CameraSettings().min_area

# These can only raise the score, and the other features can only lower it.
RISING_FEATURES = {
    *("area", "thickness", "mean_distance", "edge_ratio", "boundary_contrast", "frame_interval"),
    *("motion_fraction", "novel_fraction", "balanced_fraction", "motion_duty"),
    *("swept_area", "displacement", "straightness", "drift_significance", "growth"),
}
DIRECTIONS = np.array([1 if name in RISING_FEATURES else -1 for name in Features._fields])


@dataclass(frozen=True)
class FitOptions:
    slope_penalty: float = 3.0
    curvature_penalty: float = 15.0
    onset_weight: float = 2.0
    visit_weight: float = 2.0
    sustain_weight: float = 0.4
    empty_weight: float = 1.8
    startup_weight: float = 8.0  # for an empty scene's first seconds, which the clips have few of
    outlier_loss: float = 2.0  # a bag's loss grows logarithmically beyond this, since some labels cannot be met


@dataclass(frozen=True)
class Recording:
    """The observations of one clip that passed the movement and size gates."""

    clip: Clip
    score: Score
    times: np.ndarray
    features: np.ndarray  # (observation, feature)
    is_confirmed: np.ndarray


@dataclass(frozen=True)
class Bags:
    features: np.ndarray  # (observation, feature), grouped by bag
    offsets: np.ndarray  # added to each observation's score
    starts: np.ndarray  # of each bag's observations
    signs: np.ndarray  # 1 in a visit, and -1 in an empty scene
    weights: np.ndarray


def make_null_parameters() -> ConfirmationParameters:
    """Return a model that confirms nothing."""
    return ConfirmationParameters(
        np.tile([0.0, 1.0], (FEATURE_COUNT, 1)), np.zeros((FEATURE_COUNT, SEGMENT_COUNT + 1)), -1.0
    )


def record_clip(clip: Clip, parameters: ConfirmationParameters) -> tuple[Score, np.ndarray, np.ndarray, np.ndarray]:
    """Return the fields of a `Recording` after `clip`."""
    times = []
    features = [np.zeros((0, FEATURE_COUNT))]
    is_confirmed = []

    def record_frame(pipeline: Pipeline, time: float) -> None:
        tracker = pipeline.detector.tracker
        count = tracker.state["track_count"][0]
        if not count:
            return
        tracks = np.asarray(tracker.tracks)[:count]
        width, height = pipeline.detector.size
        is_large = np.minimum(tracks["area"], tracks["median_area"]) >= MIN_AREA * width * height
        indices = np.flatnonzero((tracks["blob_index"] >= 0) & tracks["has_motion"] & is_large)
        if len(indices) > 2 * TRACKS_PER_FRAME:
            energies = tracks["area"] * tracks["appearance"]["contrast"]
            rankings = (np.argsort(-values[indices])[:TRACKS_PER_FRAME] for values in (tracks["score"], energies))
            indices = indices[np.union1d(*rankings)]
        times.extend([time] * len(indices))
        features.append(tracker.features[indices])
        is_confirmed.extend(tracks["id"][indices] > 0)

    score = score_events(play_clip(clip, parameters, record_frame), clip)
    return score, np.array(times), np.concatenate(features, dtype=np.float32), np.array(is_confirmed, bool)


def expand_features(features: np.ndarray, ranges: np.ndarray) -> np.ndarray:
    """Return (observation, feature * segment): how far each value has got through each segment, from 0 to 1."""
    positions = ((features - ranges[:, 0]) * (SEGMENT_COUNT / np.ptp(ranges, axis=1))).astype(np.float32)
    return (positions[:, :, None] - np.arange(SEGMENT_COUNT, dtype=np.float32)).clip(0, 1).reshape(len(features), -1)


def score_features(features: np.ndarray, parameters: ConfirmationParameters) -> np.ndarray:
    terms = zip(features.T, parameters.ranges, parameters.scores, strict=True)
    return parameters.bias + sum(np.interp(x, np.linspace(*bounds, len(knots)), knots) for x, bounds, knots in terms)


def make_bags(recordings: Sequence[Recording], parameters: ConfirmationParameters, options: FitOptions) -> Bags:
    """Each bag keeps the observations that score highest under `parameters`."""
    features, offsets, signs, weights = [], [], [], []
    for recording in recordings:
        clip = recording.clip
        times = recording.times
        scores = score_features(recording.features, parameters)
        windows = []
        is_empty = ~is_within(times, clip.visits + clip.unscored, *EMPTY_MARGINS)
        window_indices = times // BAG_SECONDS
        for window_index in np.unique(window_indices[is_empty]):
            weight = options.startup_weight if window_index < 2 else options.empty_weight
            allowances = recording.is_confirmed * parameters.resume_margin
            windows.append((is_empty & (window_indices == window_index), allowances, -1, weight))
        frame_interval = clip.duration / len(clip.times)
        for start, end in clip.visits:
            onset_end = start + max(ONSET_SECONDS, 1.01 * frame_interval) + 0.7 * (start == 0)
            windows.append(((times >= start) & (times <= onset_end), 0.0, 1, options.onset_weight))
            for window_end in (min(end, start + 2 * BAG_SECONDS), end):
                windows.append(((times >= start) & (times <= window_end), 0.0, 1, options.visit_weight))
            window_starts = np.arange(start + BAG_SECONDS, end - BAG_SECONDS, BAG_SECONDS)
            weight = options.sustain_weight * min(8 / max(len(window_starts), 1), 1)
            for window_start in window_starts:
                in_window = (times >= window_start) & (times < window_start + BAG_SECONDS)
                windows.append((in_window, parameters.hold_margin, 1, weight))
        for in_window, allowances, sign, weight in windows:
            allowances = np.broadcast_to(allowances, len(times))[in_window]
            best = np.argsort(-(scores[in_window] + allowances))[:OBSERVATIONS_PER_BAG]
            if len(best):
                features.append(recording.features[in_window][best])
                offsets.append(allowances[best])
                signs.append(sign)
                weights.append(weight * clip.weight)
    starts = np.cumsum([0, *map(len, features)])[:-1]
    return Bags(np.concatenate(features), np.concatenate(offsets), starts, np.array(signs), np.array(weights))


def _minimize_loss(bags: Bags, design: np.ndarray, initial: np.ndarray, options: FitOptions) -> np.ndarray:
    """Return each segment's rise, and then the bias."""
    bag_sizes = np.diff(bags.starts, append=len(design))

    def compute_loss(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        scores = design @ coefficients[:-1].astype(np.float32) + bags.offsets + coefficients[-1]
        peaks = np.maximum.reduceat(scores, bags.starts)
        shares = np.exp((scores - np.repeat(peaks, bag_sizes)) / POOLING_TEMPERATURE)
        totals = np.add.reduceat(shares, bags.starts)
        margins = bags.signs * (peaks + POOLING_TEMPERATURE * np.log(totals / np.sqrt(bag_sizes)))
        losses = np.logaddexp(0, -margins) / options.outlier_loss
        bag_gradients = -bags.weights * bags.signs * expit(-margins) / (1 + losses)
        gradients = np.repeat(bag_gradients / totals, bag_sizes) * shares
        rises = coefficients[:-1].reshape(FEATURE_COUNT, SEGMENT_COUNT)
        curvature = np.diff(rises, axis=1)
        penalty = options.slope_penalty * (rises**2).sum() + options.curvature_penalty * (curvature**2).sum()
        penalty_gradient = options.slope_penalty * rises
        penalty_gradient -= options.curvature_penalty * np.diff(curvature, axis=1, prepend=0, append=0)
        gradient = np.append(gradients.astype(np.float32) @ design + 2 * penalty_gradient.ravel(), gradients.sum())
        return options.outlier_loss * bags.weights @ np.log1p(losses) + penalty, gradient

    bounds = [(0, None) if direction > 0 else (None, 0) for direction in DIRECTIONS.repeat(SEGMENT_COUNT)]
    return minimize(compute_loss, initial, jac=True, bounds=[*bounds, (None, None)], options={"maxiter": 150}).x


def fit_parameters(recordings: Sequence[Recording], options: FitOptions) -> ConfirmationParameters:
    """Start from equal weights, then alternate between choosing each bag's observations and fitting them."""
    sample = np.concatenate([recording.features for recording in recordings])
    ranges = np.percentile(sample, (0.5, 99.8), axis=0).T.astype(np.float64)
    rises = np.repeat(DIRECTIONS[:, None], SEGMENT_COUNT, axis=1) * 0.3
    parameters = ConfirmationParameters(ranges, np.cumsum(np.pad(rises, ((0, 0), (1, 0))), axis=1), 0.0)
    for _ in range(2):
        bags = make_bags(recordings, parameters, options)
        design = expand_features(bags.features, ranges)
        means = design.mean(axis=0)  # centring conditions the problem
        coefficients = _minimize_loss(bags, design - means, np.append(0.5 * rises, 0.0), options)
        rises = coefficients[:-1].reshape(FEATURE_COUNT, SEGMENT_COUNT)
        scores = np.cumsum(np.pad(rises, ((0, 0), (1, 0))), axis=1)
        parameters = ConfirmationParameters(ranges, scores, float(coefficients[-1] - means @ rises.ravel()))
    # Express each term relative to its mean over the objects, so that the lowest term explains a rejection.
    is_object = np.repeat(bags.signs > 0, np.diff(bags.starts, append=len(design)))
    typical = (design[is_object].mean(axis=0).reshape(rises.shape) * rises).sum(axis=1)
    return ConfirmationParameters(ranges, scores - typical[:, None], parameters.bias + float(typical.sum()))

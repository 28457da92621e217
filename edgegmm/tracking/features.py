"""The features of a track that the confirmation score is computed from."""

import math
from typing import NamedTuple

from edgegmm.jit.decorators import jit_function, jit_inline
from edgegmm.tracking.clutter import Clutter, compute_energy, get_cell, get_energy_bin, get_particle_index
from edgegmm.tracking.track import TrackRecord

MIN_CLUTTER_RATE = 0.002  # track seconds per second that are indistinguishable from none
SIMILAR_OCTAVES = 2  # clutter with this much less energy still counts as similar
LARGE_AREA = 1000.0
STARTUP_FRAMES = 10.0
FULL_TRACKING_FPS = 5.0


class FrameContext(NamedTuple):
    time: float
    elapsed_seconds: float  # since the previous analysed frame
    model_age: float  # seconds since the background was reset
    model_frame_count: int
    landmark_loss: float  # fraction of the background's landmarks that are missing, less the foreground fraction
    noise_fraction: float  # of the image: background whose luma has just left its recent range
    is_raining: bool  # particles are being removed from the mask, so few of them are counted as clutter
    absorb_seconds: float
    can_confirm: bool


class Features(NamedTuple):
    """Lengths are analysis pixels. Sizes, ratios and rates are logarithms."""

    area: float
    thickness: float
    elongation: float
    mean_distance: float
    edge_ratio: float
    boundary_contrast: float
    texture_correlation: float
    surround_score: float
    particle_speed: float  # these three are `bright_achromatic` squared, times another quantity
    particle_brightness: float
    particle_in_rain: float
    motion_fraction: float
    novel_fraction: float
    swept_area: float
    displacement: float
    straightness: float
    drift_significance: float  # displacement in standard deviations of a random walk with the same steps
    growth: float
    prediction_error: float
    frame_interval: float
    missing_drift: float  # these two are high if frames are frequent enough to show travel, and there is none
    missing_sweep: float
    local_clutter: float
    similar_local_clutter: float
    similar_recent_clutter: float
    similar_current_clutter: float
    landmark_loss: float
    motion_duty: float  # fraction of its life with movement, which is low for a clock's digits
    startup_smallness: float  # decays as the background model sees more frames
    balanced_fraction: float
    noise_fraction: float


FEATURE_COUNT = len(Features._fields)


@jit_inline
def _compute_log_rate(track_seconds: float, observed_seconds: float) -> float:
    return math.log(MIN_CLUTTER_RATE + track_seconds / (observed_seconds + 1))


@jit_function
def compute_features(track: TrackRecord, clutter: Clutter, context: FrameContext, shape: tuple[int, int]) -> Features:
    appearance = track.appearance
    area = min(track.mean_area, 2 * track.area)
    smallness = max(math.log(LARGE_AREA / area), 0.0)
    particle_likeness = appearance.bright_achromatic**2
    # An object that was seen once is assumed to have moved by its own size.
    speed = track.speed / math.sqrt(area) if track.hit_count > 1 else 1 / context.elapsed_seconds
    displacement = abs(track.displacement)
    drift_significance = displacement / math.sqrt(track.step_variance + 2)
    swept_area = track.swept_area / track.mean_area + 0.1
    rate_weight = min(math.log(1 / context.elapsed_seconds) / math.log(FULL_TRACKING_FPS), 1.0)
    totals = clutter.totals[0]
    row, column = get_cell(track.centre, shape)
    similar_bin = max(get_energy_bin(compute_energy(track, shape[0] * shape[1])) - SIMILAR_OCTAVES, 0)
    particle_index = get_particle_index(track)
    return Features(
        area=math.log(area),
        thickness=math.log(appearance.thickness + 0.5),
        elongation=math.log(track.mean_area / (appearance.thickness + 0.5) ** 2),
        mean_distance=math.log(appearance.mean_distance + 1),
        edge_ratio=appearance.edge_ratio,
        boundary_contrast=appearance.boundary_contrast,
        texture_correlation=appearance.texture_correlation,
        surround_score=math.log(appearance.surround_score + 0.005),
        particle_speed=particle_likeness * math.log1p(speed),
        particle_brightness=particle_likeness * appearance.luma / 255,
        particle_in_rain=particle_likeness * context.is_raining,
        motion_fraction=math.log(track.motion_fraction + 0.01),
        novel_fraction=math.log(track.novel_fraction + 0.01),
        swept_area=math.log(swept_area),
        displacement=math.log1p(displacement),
        straightness=(displacement + 1) / (track.path_length + 2),  # 0.5 while the path is too short to tell
        drift_significance=drift_significance,
        growth=abs(track.growth),
        prediction_error=track.prediction_error,
        frame_interval=math.log(context.elapsed_seconds),
        missing_drift=rate_weight * math.exp(-drift_significance / 2),
        missing_sweep=rate_weight / math.sqrt(swept_area),
        local_clutter=_compute_log_rate(clutter.local[row, column, 0], totals.local_seconds),
        similar_local_clutter=_compute_log_rate(clutter.local[row, column, similar_bin], totals.local_seconds),
        similar_recent_clutter=_compute_log_rate(clutter.recent[particle_index, similar_bin], totals.recent_seconds),
        similar_current_clutter=math.log(max(clutter.current[particle_index, similar_bin] + (track.id > 0), 1.0)),
        landmark_loss=context.landmark_loss,
        motion_duty=min(track.motion_seconds / (context.time - track.first_seen_time + context.elapsed_seconds), 1.0),
        startup_smallness=smallness * math.exp(-context.model_frame_count / STARTUP_FRAMES),
        balanced_fraction=math.log(track.balanced_fraction + 0.01),
        noise_fraction=math.log(context.noise_fraction + 0.0002),
    )

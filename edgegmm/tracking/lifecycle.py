"""Transitions between track states. A track is MOVING while it passes two gates, movement and size, and its score.

`margin` is always the track's score minus the threshold that `sensitivity` sets.
"""

import math

from edgegmm.jit.decorators import jit_function, jit_inline
from edgegmm.tracking.blob import Blob
from edgegmm.tracking.confirmation import ConfirmationParameters
from edgegmm.tracking.features import FrameContext
from edgegmm.tracking.track import NEVER, TrackRecord, TrackState, get_balanced_area, get_motion_area, reset_evidence

DISPLACED_MAX_EDGE_RATIO = 0.6  # below this, about half of the boundary is in the background
ELONGATION = 14.0  # area / thickness ** 2, which is 4 for a square
ELONGATED_MAX_THICKNESS = 4.0
MIN_INHERITED_FRACTION = 0.4  # of a new blob's pixels that belonged to a trusted track
LEFT_BEHIND_SECONDS = 0.9  # that such a blob must last; a fragment rejoins its object sooner
MIN_TRUST_SECONDS = 0.8  # of a high score without travel, which outlasts a change of light
MIN_TRUSTED_AREA_RATIO = 0.4  # to the running mean
SCENERY_MIN_SURROUND_SCORE = 0.08
MIN_PRESENCE_PIXELS = 2  # of novel movement
MAX_UNTRUSTED_HOLD_SECONDS = 2.5
MAX_REPEAT_SECONDS = 0.6
ILLUMINATION_MIN_AREA = 200  # pixels; under a smaller blob, the light is estimated well from its surroundings
NOISE_WEIGHT = 20.0  # noise concentrates on edges, which an object has more of than the image as a whole
MAX_ANCHORED_ABSORB_PERIODS = 60  # movement postpones absorption at one position for this many `absorb_seconds`


@jit_inline
def is_anchored(track: TrackRecord, parameters: ConfirmationParameters) -> bool:
    return track.last_seen_time - track.anchor_time > parameters.anchored_seconds


@jit_inline
def is_displaced_background(track: TrackRecord) -> bool:
    """Return whether this may be a part of the background that has shifted, such as a branch or a thread."""
    thickness = track.blob.appearance.thickness
    is_elongated = track.blob.area > ELONGATION * thickness**2 and thickness < ELONGATED_MAX_THICKNESS
    return is_elongated or track.appearance.edge_ratio < DISPLACED_MAX_EDGE_RATIO


@jit_inline
def _measure_movement(blob: Blob, motion_area: float, context: FrameContext) -> float:
    """Return the part of `motion_area` that neither light nor noise explains."""
    if blob.area > ILLUMINATION_MIN_AREA:
        motion_area = min(motion_area, 2 * (get_balanced_area(blob) + blob.entered_area))
    return motion_area - NOISE_WEIGHT * context.noise_fraction * blob.area


@jit_inline
def detect_motion(track: TrackRecord, context: FrameContext, parameters: ConfirmationParameters) -> bool:
    """A blinking light or foliage inside an anchored track repeats its levels, so there only novel levels count."""
    blob = track.blob
    motion_area = blob.novel_area if is_anchored(track, parameters) else get_motion_area(blob)
    if track.id:
        motion_area = _measure_movement(blob, motion_area, context)
    return motion_area >= max(parameters.min_motion_fraction * blob.area, 1.0)


@jit_inline
def _is_large_enough(track: TrackRecord, min_pixels: float) -> bool:
    """A moving track may dip to half of `min_pixels`."""
    return min(track.area, track.median_area) >= min_pixels * (0.5 if track.state == TrackState.MOVING else 1.0)


@jit_inline
def _compute_allowance(track: TrackRecord, context: FrameContext, parameters: ConfirmationParameters) -> float:
    """Return how far below the threshold the track may score and still be MOVING."""
    if track.state == TrackState.TENTATIVE:
        is_too_early = context.model_age < parameters.startup_seconds and track.area < parameters.startup_min_pixels
        return -math.inf if is_too_early else 0.0
    is_doubtful = not track.is_trusted and context.time - track.last_passing_time > MAX_UNTRUSTED_HOLD_SECONDS
    if is_doubtful or context.time - track.anchor_time > context.absorb_seconds:
        return parameters.resume_margin
    has_paused = context.time - track.last_moving_time > parameters.pause_seconds + context.elapsed_seconds
    allowance = parameters.resume_margin if has_paused else parameters.hold_margin
    return allowance + parameters.trusted_allowance * track.is_trusted


@jit_function
def update_state(
    track: TrackRecord, margin: float, min_pixels: float, context: FrameContext, parameters: ConfirmationParameters
) -> None:
    """Update the state, the motion times and the trust of a track that was observed in this frame."""
    time = context.time
    is_displaced = is_displaced_background(track)
    if track.hit_count == 1:
        track.is_left_behind = track.blob.protected_fraction > MIN_INHERITED_FRACTION
    track.is_left_behind &= track.area >= min_pixels and not is_displaced
    is_confirmed = track.state != TrackState.TENTATIVE
    # A keyframe changes a static object for one frame, so a stationary one must change in two that are close together.
    has_few_frames = 1.3 * context.elapsed_seconds > MAX_REPEAT_SECONDS
    is_repeated = has_few_frames or time - track.last_change_time < MAX_REPEAT_SECONDS
    has_novel_motion = _measure_movement(track.blob, track.blob.novel_area, context) >= MIN_PRESENCE_PIXELS
    if track.has_motion or has_novel_motion:
        track.last_change_time = time
    if is_repeated or track.state != TrackState.STATIONARY:
        passes_gates = context.can_confirm and track.has_motion and _is_large_enough(track, min_pixels)
        if passes_gates and margin >= -_compute_allowance(track, context, parameters):
            track.last_moving_time = track.last_motion_time = time
            if margin >= 0:
                track.last_passing_time = time
        elif is_confirmed and has_novel_motion and margin >= -parameters.presence_margin:
            track.last_motion_time = time

    if time - track.last_moving_time < parameters.moving_seconds:
        track.state = TrackState.MOVING
        track.trust_seconds += min(context.elapsed_seconds, MIN_TRUST_SECONDS / 2) * (margin > parameters.trust_margin)
        track.is_trusted |= margin > 0 and (track.has_travelled or track.trust_seconds >= MIN_TRUST_SECONDS)
    elif is_confirmed or (track.is_left_behind and time - track.first_seen_time > LEFT_BEHIND_SECONDS):
        track.state = TrackState.STATIONARY
    is_scenery = is_displaced or track.blob.appearance.surround_score > SCENERY_MIN_SURROUND_SCORE
    if is_scenery and track.area < MIN_TRUSTED_AREA_RATIO * track.mean_area:  # the object has gone behind it
        track.is_trusted = False
        reset_evidence(track)


@jit_inline
def has_expired(track: TrackRecord, context: FrameContext) -> bool:
    """Return whether a confirmed track should join the background."""
    return (
        context.time - track.last_motion_time > context.absorb_seconds
        or context.time - track.anchor_time > MAX_ANCHORED_ABSORB_PERIODS * context.absorb_seconds
    )


@jit_inline
def demote_track(track: TrackRecord) -> None:
    track.id = 0
    track.state = TrackState.TENTATIVE
    track.is_trusted = track.is_left_behind = False
    track.anchor_time = track.last_seen_time
    track.last_moving_time = NEVER
    track.is_near_miss_reported = True
    reset_evidence(track)


@jit_inline
def record_attempt(
    track: TrackRecord, margin: float, weakest_feature: int, sensitivity: float, min_pixels: float
) -> None:
    """Keep this frame as the tentative track's `best_attempt`, if it is."""
    best = track.best_attempt
    gate_count = int(track.has_motion) * (1 + int(_is_large_enough(track, min_pixels)))
    if gate_count > best.gate_count or (gate_count == best.gate_count and margin > best.margin):
        best.gate_count = gate_count
        best.margin = margin
        best.weakest_feature = weakest_feature
        best.sensitivity = sensitivity
        best.min_pixels = min_pixels
        best.time = track.last_seen_time
        best.blob = track.blob
        best.blob.area = min(track.area, track.median_area)

"""Holds the whole process to `cpu_budget`.

A token bucket of CPU seconds refills at `TARGET_UTILIZATION * budget` per second, and `try_admit_frame` rejects frames
while it is empty. That enforces the budget from the start of an overload. Once a second, `update_level` moves through
`THROTTLE_LEVELS` until no frame is rejected, so that quality degrades in a fixed order. Where decoding alone is over
the budget, it goes straight to `KEYFRAME_LEVEL` and stays there.
"""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import replace

from edgegmm.records import AnalysisLimits

TARGET_UTILIZATION = 0.95  # fraction of the budget; the rest is headroom for an unexpectedly expensive frame

# In seconds of budget. The capacity plus the frames in flight must stay under the documented 10% of 10 s.
BUCKET_CAPACITY = 0.4
EVENT_RESERVE = 0.15  # available only to cameras with an open event
BACKGROUND_RESERVE = 0.25  # not available to work other than analysis
CRITICAL_DEFICIT = 0.15
MAX_DEFICIT = 1.0

MAX_FRAME_GAP_SECONDS = 0.8  # after this a frame is always admitted; just under the last level's frame interval
MIN_BACKOFF_SECONDS = 2.0  # within budget, before throttling is reduced by one level
MAX_BACKOFF_SECONDS = 64.0
SAFE_HEADROOM_FACTOR = 3.0  # if analysis could cost this many times as much, the next lower level will fit
MINOR_ANALYSIS_FRACTION = 0.5  # of the cost of decoding; below it, cheaper analysis cannot make up for decoding
OVERRUN_WARNING_SECONDS = 5.0

# Each level's limits, and the rate that replaces `max_fps` during an event. An event raises only the rate: changing the
# size or component count at its start would disturb the model.
THROTTLE_LEVELS = (
    (AnalysisLimits(), None),
    (AnalysisLimits(2), None),
    (AnalysisLimits(2, 4), None),
    (AnalysisLimits(2, 4, idle_keyframes=True), None),
    (AnalysisLimits(2, 4, idle_keyframes=True), 5),
    (AnalysisLimits(2, 4, 0.7, idle_keyframes=True), 5),
    (AnalysisLimits(2, 4, 0.5, idle_keyframes=True), 5),
    (AnalysisLimits(2, 2, 0.5, idle_keyframes=True), 4),
    (AnalysisLimits(2, 1, 0.5, idle_keyframes=True), 2),
    (AnalysisLimits(2, 1, 0.5, idle_keyframes=True), 1),
)
KEYFRAME_LEVEL = 3
MIN_SCALE_LEVEL = 6
MAX_THROTTLE_LEVEL = len(THROTTLE_LEVELS) - 1


class CpuGovernor:
    """Thread-safe, except that only one thread may call `update_level`, about once a second."""

    def __init__(
        self,
        budget: float | None,
        clock: Callable[[], float] = time.monotonic,
        cpu_clock: Callable[[], float] = time.process_time,
    ) -> None:
        self._clock = clock
        self._cpu_clock = cpu_clock
        self._lock = threading.Lock()
        self.reset(budget)

    def reset(self, budget: float | None) -> None:
        """Return to level 0 with a full bucket. `budget` is in cores, and None means unlimited."""
        with self._lock:
            self.budget = budget
            self.level = 0
            self.warning: str | None = None
            self._cpu_tokens = BUCKET_CAPACITY * (budget or 0)
            self._refill_clocks = self._update_clocks = (self._clock(), self._cpu_clock())
            self._rejected_frame = self._skipped_levels = self._in_deficit = self._is_decoding_bound = False
            self._analysis_cpu_seconds = 0.0  # since the last `update_level`
            self._deficit_analysis_cpu_seconds = 0.0  # since the bucket last held tokens
            self._backoff_seconds = MIN_BACKOFF_SECONDS
            self._within_budget_since = self._clock()
            self._overrun_start_clocks = self._update_clocks  # since then, no level could have met the budget
            self._overrun_decoding_seconds = 0.0
            self._last_decrease_time = -math.inf

    def get_limits(self, in_event: bool) -> AnalysisLimits:
        limits, event_fps = THROTTLE_LEVELS[self.level]
        return replace(limits, max_fps=event_fps) if in_event and event_fps != limits.max_fps else limits

    def record_wake_up(self) -> None:
        """Record that a camera has resumed full decoding, so that the deficit is not blamed on analysis."""
        self._is_decoding_bound = True

    def try_admit_frame(self, in_event: bool, gap_seconds: float) -> bool:
        """Return whether a camera may analyse a frame, `gap_seconds` after its last admitted one."""
        budget = self.budget
        if budget is None:
            return True
        with self._lock:
            tokens = self._refill_tokens(budget)
            if gap_seconds >= MAX_FRAME_GAP_SECONDS:
                # Rejecting frames is not enough, and `update_level` would act too late. Only the deficit that
                # analysis caused counts, since the refill repays other work.
                analysis_deficit = min(-tokens, self._deficit_analysis_cpu_seconds)
                is_critical = analysis_deficit > CRITICAL_DEFICIT * budget and not self._is_decoding_bound
                if is_critical and self.level < MIN_SCALE_LEVEL:
                    self.level = MIN_SCALE_LEVEL
                    self._skipped_levels = True
                return True
            admitted = self._cpu_tokens > (0 if in_event else EVENT_RESERVE * budget)
            self._rejected_frame |= not admitted
            return admitted

    def has_spare_capacity(self) -> bool:
        """Return whether background work may run now without costing any camera a frame."""
        budget = self.budget
        with self._lock:
            return budget is None or self._refill_tokens(budget) > BACKGROUND_RESERVE * budget

    def _refill_tokens(self, budget: float) -> float:
        """Bring the bucket up to date, under the lock, and return its level before clamping."""
        now = self._clock()
        cpu_time = self._cpu_clock()
        refill_time, refill_cpu_time = self._refill_clocks
        tokens = self._cpu_tokens + TARGET_UTILIZATION * budget * (now - refill_time) - (cpu_time - refill_cpu_time)
        self._cpu_tokens = max(-MAX_DEFICIT * budget, min(tokens, BUCKET_CAPACITY * budget))
        self._refill_clocks = now, cpu_time
        if tokens > 0:
            self._deficit_analysis_cpu_seconds = 0.0
        return tokens

    def record_cpu_time(self, cpu_seconds: float) -> None:
        """Record CPU time spent on analysis."""
        with self._lock:
            self._analysis_cpu_seconds += cpu_seconds
            self._deficit_analysis_cpu_seconds += cpu_seconds

    def update_level(self, decoding_cpu_seconds: float, skipped_decoding_cores: float = 0.0) -> None:
        """Adjust `level` and `warning`.

        `decoding_cpu_seconds` covers all cameras since the previous call. `skipped_decoding_cores` is what they would
        add below `KEYFRAME_LEVEL`.
        """
        now = self._clock()
        cpu_time = self._cpu_clock()
        elapsed_seconds = now - self._update_clocks[0]
        used = cpu_time - self._update_clocks[1]
        with self._lock:
            budget = self.budget
            rejected_frame = self._rejected_frame
            skipped_levels = self._skipped_levels
            analysis_cpu_seconds = self._analysis_cpu_seconds
            self._rejected_frame = self._skipped_levels = False
            self._analysis_cpu_seconds = 0.0
            self._update_clocks = now, cpu_time
        if budget is None:
            return
        allowed = TARGET_UTILIZATION * budget * elapsed_seconds
        is_repaying = self._in_deficit and used < allowed
        self._in_deficit = self._cpu_tokens < 0
        is_far_over = used > allowed * (1 + BUCKET_CAPACITY)
        self._is_decoding_bound = (
            decoding_cpu_seconds > allowed and analysis_cpu_seconds < MINOR_ANALYSIS_FRACTION * decoding_cpu_seconds
        )
        self._update_warning(budget, used > budget * elapsed_seconds, decoding_cpu_seconds)
        # Leaving KEYFRAME_LEVEL is never tried on chance: decoding could not stop again before the next keyframe.
        resumed_decoding = skipped_decoding_cores * elapsed_seconds if self.level == KEYFRAME_LEVEL else 0.0
        if skipped_levels:  # CPU time used before the skip does not describe the new level
            self._increase_level(now, self.level)
        elif self._is_decoding_bound:
            self._increase_level(now, max(self.level, KEYFRAME_LEVEL))
        elif is_repaying:  # frames are rejected because of a past burst, whatever this level costs
            self._within_budget_since = now
        elif rejected_frame or is_far_over:
            max_level = KEYFRAME_LEVEL if self.level < KEYFRAME_LEVEL else MAX_THROTTLE_LEVEL
            self._increase_level(now, min(self.level + (3 if is_far_over else 1), max_level))
        elif self.level and used + resumed_decoding < allowed:
            self._try_decrease_level(now, is_safe=used + analysis_cpu_seconds * (SAFE_HEADROOM_FACTOR - 1) < allowed)
        else:
            self._within_budget_since = now

    def _increase_level(self, now: float, level: int) -> None:
        if now - self._last_decrease_time < MAX_BACKOFF_SECONDS:  # the lower level did not fit: retry it less often
            self._backoff_seconds = min(self._backoff_seconds * 2, MAX_BACKOFF_SECONDS)
        self._last_decrease_time = -math.inf
        self._within_budget_since = now
        self.level = level

    def _try_decrease_level(self, now: float, is_safe: bool) -> None:
        if now - self._within_budget_since < (MIN_BACKOFF_SECONDS if is_safe else self._backoff_seconds):
            return
        if self._last_decrease_time > -math.inf:  # the previous decrease fitted the budget
            self._backoff_seconds = MIN_BACKOFF_SECONDS
        self._last_decrease_time = self._within_budget_since = now
        self.level -= 1

    def _update_warning(self, budget: float, is_over_budget: bool, decoding_cpu_seconds: float) -> None:
        """Set `warning` once `budget` has been exceeded for `OVERRUN_WARNING_SECONDS` with no level left to help."""
        if is_over_budget and (self._is_decoding_bound or self.level == MAX_THROTTLE_LEVEL):
            self._overrun_decoding_seconds += decoding_cpu_seconds
        else:
            self._overrun_start_clocks = self._update_clocks
            self._overrun_decoding_seconds = 0.0
        seconds = self._update_clocks[0] - self._overrun_start_clocks[0]
        used = self._update_clocks[1] - self._overrun_start_clocks[1]
        self.warning = None
        if seconds >= OVERRUN_WARNING_SECONDS:
            self.warning = _format_overrun_warning(budget, used / seconds, self._overrun_decoding_seconds / seconds)


def _format_overrun_warning(budget: float, used_cores: float, decoding_cores: float) -> str:
    if decoding_cores > budget:
        return (
            f"decoding alone takes {decoding_cores:.2f} cores, over the cpu_budget of {budget:g}: use the cameras' "
            "substreams, lower the frame rate in the cameras themselves, or raise cpu_budget"
        )
    return (
        f"at maximum throttling the daemon uses {used_cores:.2f} cores ({decoding_cores:.2f} for decoding), over the "
        f"cpu_budget of {budget:g}: use the cameras' substreams, raise min_area, remove a camera, or raise cpu_budget"
    )

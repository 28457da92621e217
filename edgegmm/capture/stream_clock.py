"""Stream time: seconds since the first frame. It is strictly increasing, whatever the source's timestamps do."""

MAX_FILE_STEP_SECONDS = 3600.0  # a time-lapse has long steps; a longer one is a clock reset
MAX_SKEW_SECONDS = 1.0  # between timestamps and the monotonic clock, as after network congestion
MIN_STEP_SECONDS = 0.001


class FileClock:
    """Follows the timestamps, and advances by `frame_interval` where they are missing, repeat or decrease."""

    def __init__(self, frame_interval: float) -> None:
        self._frame_interval = frame_interval
        self._time: float | None = None
        self._origin: float | None = None

    def advance(self, timestamp: float | None) -> float:
        if timestamp is not None and self._origin is not None and self._time is not None:
            stated_time = timestamp - self._origin
            if 0 < stated_time - self._time <= MAX_FILE_STEP_SECONDS:
                self._time = stated_time
                return stated_time
        self._time = 0.0 if self._time is None else self._time + self._frame_interval
        if timestamp is not None:
            self._origin = timestamp - self._time
        return self._time


class LiveClock:
    """Spaces frames by their timestamps, which have no jitter, and corrects drift against the monotonic clock."""

    def __init__(self) -> None:
        self._time = 0.0
        self._start_time: float | None = None
        self._last_timestamp: float | None = None
        self._last_arrival_time = 0.0

    def mark_discontinuity(self) -> None:
        self._last_timestamp = None

    def advance(self, timestamp: float | None, arrival_time: float) -> float:
        if self._start_time is None:
            self._start_time = arrival_time
        else:
            elapsed = arrival_time - self._last_arrival_time
            lag = arrival_time - self._start_time - self._time
            step = 0.0 if timestamp is None or self._last_timestamp is None else timestamp - self._last_timestamp
            if not 0 < step <= max(elapsed, lag) + MAX_SKEW_SECONDS:
                step = elapsed
            elif lag - step > MAX_SKEW_SECONDS:  # the camera's clock is slow, or was paused
                step = max(step, min(2 * elapsed, lag))
            elif lag - step < -MAX_SKEW_SECONDS:
                step = min(step, elapsed / 2)
            self._time += max(step, MIN_STEP_SECONDS)
        self._last_timestamp = timestamp
        self._last_arrival_time = arrival_time
        return self._time

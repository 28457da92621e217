"""A token bucket rate limiter."""

import math


class TokenBucket:
    """Starts full. The caller supplies the time, so it works on any clock. Not thread-safe."""

    def __init__(self, capacity: float) -> None:
        self._capacity = capacity
        self._tokens = capacity
        self._refill_time = -math.inf

    def has_token(self, now: float, refill_rate: float) -> bool:
        """Return what `try_consume` would, without its effect."""
        return self._tokens + max(0.0, now - self._refill_time) * refill_rate >= 1

    def try_consume(self, now: float, refill_rate: float) -> bool:
        """Refill at `refill_rate` (positive, tokens per second) up to `now`, then take one token if there is one."""
        elapsed_seconds = max(0.0, now - self._refill_time)
        self._refill_time = now
        self._tokens = min(self._capacity, self._tokens + elapsed_seconds * refill_rate)
        if self._tokens < 1:
            return False
        self._tokens -= 1
        return True

"""Estimates the progress of kernel compilation from the number of functions that numba has compiled."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager

from numba.core import event

log = logging.getLogger(__name__)

# For the default model on an empty cache. numba discovers functions as it compiles, so the true total is unknown
# until the end. Compile time is close to linear in this count. tests/platforms/test_install_script.py checks it.
ESTIMATED_FUNCTION_COUNT = 228
LOG_STEP_PERCENT = 10


class CompileProgress:
    def __init__(self, algorithm: str, *, log_steps: bool = True) -> None:
        self.function_count = 0
        self.algorithm = algorithm
        self._log_steps = log_steps

    @property
    def percent(self) -> int:
        return min(99, 100 * self.function_count // ESTIMATED_FUNCTION_COUNT)

    def count_function(self) -> None:
        previous_step = self.percent // LOG_STEP_PERCENT
        self.function_count += 1
        if self._log_steps and self.percent // LOG_STEP_PERCENT > previous_step:
            log.info("%s kernels: %d%% compiled", self.algorithm, self.percent)


def observe_compilation(on_function_compiled: Callable[[], object]) -> AbstractContextManager[object]:
    """While entered, call `on_function_compiled` each time numba finishes compiling a function in this process."""
    return event.install_listener("numba:compile", _CallbackListener(on_function_compiled))


class _CallbackListener(event.Listener):
    def __init__(self, callback: Callable[[], object]) -> None:
        self._callback = callback

    def on_start(self, _: event.Event) -> None:
        pass

    def on_end(self, _: event.Event) -> None:
        self._callback()

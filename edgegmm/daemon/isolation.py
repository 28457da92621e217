"""Keeps an exception in one component from stopping the others."""

import logging
from collections.abc import Callable

log = logging.getLogger(__name__)


def call_isolated[**P](function: Callable[P, object], /, *args: P.args, **kwargs: P.kwargs) -> None:
    """Call `function`, and log any exception instead of raising it."""
    try:
        function(*args, **kwargs)
    except Exception:
        log.exception("%s failed; detection continues", getattr(function, "__qualname__", function))

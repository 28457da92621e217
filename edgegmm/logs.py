"""Logging to standard error, with secrets redacted and repeated messages rate-limited."""

import logging
import os
import re
import sys
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field

from edgegmm.redaction import redact
from edgegmm.token_bucket import TokenBucket

BURST_LINES = 3
REFILL_SECONDS = 1200  # for each token
MAX_DISTINCT_MESSAGES = 2000

# Addresses, measurements and counters, which differ between repeats of one message. Excludes `cam2` and 10.0.0.2.
_VARIABLE_TEXT = re.compile(r"0x[0-9a-f]+|(?<![\w.])(?:\d+\.\d+|\d{5,})(?![\d.])")
_SYSLOG_PRIORITY = {logging.DEBUG: 7, logging.INFO: 6, logging.WARNING: 4, logging.ERROR: 3}


@dataclass
class _MessageLimit:
    bucket: TokenBucket = field(default_factory=lambda: TokenBucket(BURST_LINES))
    suppressed_count: int = 0


class RepeatLimiter(logging.Filter):
    """Rate-limit each distinct message with a token bucket, and record the suppressed count on the next that passes.

    A line below WARNING is limited only if it is logged with `extra={"repeats": True}`.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        super().__init__()
        self._clock = clock
        self._lock = threading.RLock()  # a signal handler may log too
        self._limits: OrderedDict[int, _MessageLimit] = OrderedDict()

    def filter(self, record: logging.LogRecord) -> bool:
        if not getattr(record, "repeats", record.levelno >= logging.WARNING):
            return True
        key = _compute_record_key(record)
        with self._lock:
            limit = self._limits.setdefault(key, _MessageLimit())
            self._limits.move_to_end(key)
            if len(self._limits) > MAX_DISTINCT_MESSAGES:
                self._limits.popitem(last=False)
            if not limit.bucket.try_consume(self._clock(), 1 / REFILL_SECONDS):
                limit.suppressed_count += 1
                return False
            record.suppressed_count = limit.suppressed_count
            limit.suppressed_count = 0
        return True


def _compute_record_key(record: logging.LogRecord) -> int:
    arguments = record.args if isinstance(record.args, tuple) else ()
    parts = (str(part) for part in (record.msg, *arguments) if not isinstance(part, int | float))
    exception_type = record.exc_info[0] if record.exc_info else None
    # A purely numeric part is kept, since it is probably a camera's name.
    return hash((record.name, exception_type, *(_VARIABLE_TEXT.sub("", part) or part for part in parts)))


class RedactingFormatter(logging.Formatter):
    def __init__(self, journal: bool = False) -> None:
        super().__init__("%(message)s" if journal else "%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S")
        self._journal = journal

    def formatMessage(self, record: logging.LogRecord) -> str:
        suppressed_count = getattr(record, "suppressed_count", 0)
        return super().formatMessage(record) + (
            f" ({suppressed_count} more like this were not logged)" if suppressed_count else ""
        )

    def format(self, record: logging.LogRecord) -> str:
        text = redact(super().format(record))
        if not self._journal:
            return text
        return "\n".join(f"<{_SYSLOG_PRIORITY.get(record.levelno, 2)}>{line}" for line in text.splitlines())


class _RedactingHandler(logging.StreamHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        # The base implementation would print the log call's arguments unredacted.
        if not isinstance(sys.exc_info()[1], OSError):
            self.stream.write(f"A log call at {record.pathname}:{record.lineno} could not be formatted\n")


def configure_logging(level: int | str = logging.INFO) -> None:
    """Send all logs, warnings and uncaught exceptions, from any thread or library, through one redacting handler."""
    handler = _RedactingHandler()
    handler.setFormatter(RedactingFormatter(journal=_stderr_is_journal()))
    handler.addFilter(RepeatLimiter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    log = logging.getLogger("edgegmm")
    log.setLevel(level)  # libraries stay at WARNING: numba would log every compiler pass
    logging.captureWarnings(True)

    def log_uncaught(origin: str, error: BaseException | None) -> None:
        if not isinstance(error, SystemExit):
            log.critical("Unexpected error in %s", origin, exc_info=error)

    sys.excepthook = lambda _type, error, _traceback: log_uncaught("the main thread", error)
    threading.excepthook = lambda hook_arguments: log_uncaught(
        hook_arguments.thread.name if hook_arguments.thread else "a thread", hook_arguments.exc_value
    )
    sys.unraisablehook = lambda hook_arguments: log_uncaught("a finaliser", hook_arguments.exc_value)


def _stderr_is_journal() -> bool:
    """Redirected child processes inherit JOURNAL_STREAM, so compare it with descriptor 2, as systemd.exec advises."""
    if "JOURNAL_STREAM" not in os.environ:
        return False
    stream = os.fstat(2)
    return os.environ["JOURNAL_STREAM"] == f"{stream.st_dev}:{stream.st_ino}"

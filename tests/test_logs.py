import logging
import os
import subprocess
import sys

from edgegmm.logs import RedactingFormatter, RepeatLimiter


class FakeLog:
    def __init__(self):
        self.now = 0.0
        self.lines = []
        self._limiter = RepeatLimiter(lambda: self.now)

    def write(self, message, *arguments, level=logging.WARNING, **extra):
        record = logging.makeLogRecord({"msg": message, "args": arguments, "levelno": level, **extra})
        if self._limiter.filter(record):
            self.lines.append(RedactingFormatter(journal=True).format(record))


def test_repeat_limiter_passes_three_lines_per_hour():
    log = FakeLog()
    for attempt in range(86400 // 5 + 1):
        log.now = attempt * 5
        log.write("%s: attempt %d: %s", "drive", attempt, f"timed out after {attempt / 7:.2f} s")
    assert 72 <= len(log.lines) <= 75
    assert log.lines[-1].endswith("more like this were not logged)")


def test_repeat_limiter_counts_each_camera_separately():
    log = FakeLog()
    for _ in range(10):
        for name in ("cam1", "cam2", "1", "2", "10001", "10002", "192.0.2.1", "192.0.2.2"):
            log.write("%s: refused", name)
    assert len(log.lines) == 8 * 3


def test_repeat_limiter_limits_info_only_on_request():
    log = FakeLog()
    for _ in range(10):
        log.write("motion", level=logging.INFO)
        log.write("connected", level=logging.INFO, repeats=True)
    assert (log.lines.count("<6>motion"), log.lines.count("<6>connected")) == (10, 3)


LEAKING_SCRIPT = """
import logging, sys, threading, warnings
from edgegmm import logs, redaction
secret = sys.argv[1]
redaction.register_secret(secret)
logs.configure_logging("DEBUG")
def fail(origin):
    raise OSError(f"{origin} {secret}")
class Leaky:
    def __del__(self):
        fail("finaliser")
logging.getLogger("edgegmm.x").debug("debug %s", secret)
logging.getLogger("library").error("library %s", secret)
logging.getLogger("edgegmm.x").error("%d", secret)
warnings.warn(f"warning {secret}")
thread = threading.Thread(target=fail, args=["thread"])
thread.start()
thread.join()
Leaky()
fail("main")
"""


def test_configure_logging_redacts_every_route_to_stderr():
    result = subprocess.run(
        [sys.executable, "-c", LEAKING_SCRIPT, "hunter2"], capture_output=True, text=True, timeout=60
    )
    assert result.returncode == 1
    assert "hunter2" not in result.stderr
    assert "could not be formatted" in result.stderr
    for origin in ("debug", "library", "warning", "thread", "finaliser", "main"):
        assert f"{origin} ***" in result.stderr


def test_formatter_writes_priorities_instead_of_times_to_journal(tmp_path):
    script = "import logging; from edgegmm import logs; logs.configure_logging(); logging.error('a\\nb')"
    with (tmp_path / "journal").open("w") as journal:
        stream = os.fstat(journal.fileno())
        environment = os.environ | {"JOURNAL_STREAM": f"{stream.st_dev}:{stream.st_ino}"}
        subprocess.run([sys.executable, "-c", script], stderr=journal, env=environment, check=True, timeout=60)
    assert (tmp_path / "journal").read_text() == "<3>a\n<3>b\n"
    redirected = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=60, env=environment
    )
    assert redirected.stderr.endswith(" ERROR a\nb\n")

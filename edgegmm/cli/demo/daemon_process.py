"""The demo's `edgegmm run` subprocess, and the signal handling that stops it within a deadline."""

import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Self

STOP_TIMEOUT_SECONDS = 2.0
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class StopTimeout(BaseException):
    """Raised in the main thread `STOP_TIMEOUT_SECONDS` after a stop signal, to interrupt any blocking call."""


class DaemonProcess:
    """While entered, a stop signal sets `stop_requested`. The caller must poll it, and then call `stop`.

    The handler raises nothing itself, because a library callback could swallow the exception.
    """

    def __init__(self, config_path: Path) -> None:
        self.stop_requested = False
        self._command = [sys.executable, "-m", "edgegmm", "run", "--config", str(config_path), "--log-level", "warning"]
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        signal.signal(signal.SIGALRM, self._handle_stop_timeout)
        for signal_number in _STOP_SIGNALS:
            signal.signal(signal_number, self._handle_stop_signal)
        # In its own session, Ctrl-C reaches only the demo, which then stops the daemon.
        self._process = subprocess.Popen(self._command, start_new_session=True)
        return self

    def __exit__(self, *_: object) -> None:
        signal.setitimer(signal.ITIMER_REAL, 0)
        for signal_number in _STOP_SIGNALS:  # the remaining clean-up has its own timeout
            signal.signal(signal_number, signal.SIG_IGN)
        self.stop()

    def get_exit_status(self) -> int | None:
        return self._process.poll() if self._process else None

    def stop(self) -> None:
        """Send SIGTERM, then SIGKILL after `STOP_TIMEOUT_SECONDS`, and wait for the exit."""
        if self._process:
            self._process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(STOP_TIMEOUT_SECONDS)
            self._process.kill()
            self._process.wait()

    def _handle_stop_signal(self, *_: object) -> None:
        if not self.stop_requested:
            self.stop_requested = True
            signal.setitimer(signal.ITIMER_REAL, STOP_TIMEOUT_SECONDS)

    def _handle_stop_timeout(self, *_: object) -> None:
        if self._process:
            self._process.kill()
        raise StopTimeout

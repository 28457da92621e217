"""Detects changes to the configuration file."""

import stat
from pathlib import Path


class ConfigWatcher:
    """Polls the path. Unlike inotify, that handles replaced files, swapped symbolic links and network mounts."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._latest_signature = self._reported_signature = self._read_signature()

    @property
    def is_debouncing(self) -> bool:
        """Whether a change was detected, but the editor may still be writing."""
        return self._latest_signature != self._reported_signature

    def poll_changed(self) -> bool:
        """Return True once for each change, after two consecutive calls have found the same signature."""
        previous = self._latest_signature
        self._latest_signature = self._read_signature()
        if self._latest_signature != previous or not self.is_debouncing:
            return False
        self._reported_signature = self._latest_signature
        return True

    def _read_signature(self) -> tuple[int, ...] | None:
        try:
            status = self.path.stat()
        except OSError:
            return None
        if not stat.S_ISREG(status.st_mode):
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns

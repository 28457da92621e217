"""Default locations. Importing this module does not load the schema."""

import os
from pathlib import Path

SERVICE_STATE_DIRECTORY = Path("/var/lib/edgegmm")  # the systemd unit's StateDirectory


def get_default_state_directory() -> Path:
    if systemd_directories := os.environ.get("STATE_DIRECTORY"):
        return Path(systemd_directories.partition(":")[0])
    return Path(os.path.expanduser(os.environ.get("XDG_STATE_HOME") or "~/.local/state")) / "edgegmm"  # noqa: PTH111

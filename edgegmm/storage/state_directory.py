"""Gives each configuration its own locked directory under `state_dir`.

The first configuration file to run uses `state_dir` itself. Other files, and `edgegmm run SOURCE`, use
`state_dir/instances/<id>`. Each directory's `owner.json` identifies its configuration.
"""

import fcntl
import hashlib
import itertools
import logging
import os
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel

from edgegmm.atomic_write import write_atomically
from edgegmm.errors import UserError
from edgegmm.settings.schema.root import Settings
from edgegmm.storage.legacy_state import import_secondary_state, owns_unmarked_state

log = logging.getLogger(__name__)

OWNER_NAME = "owner.json"


class Owner(BaseModel):
    """Identifies a configuration."""

    version: Literal[1] = 1
    config_path: str | None  # a file: URI of the path as given; None for `edgegmm run SOURCE`
    resolved_path: str | None  # with symbolic links resolved
    broker: str
    base_topic: str
    cameras: list[str]
    source_digests: list[str]  # hashed, since a source may contain a password

    @classmethod
    def from_settings(cls, settings: Settings, config_path: Path | None) -> Self:
        return cls(
            config_path=config_path.absolute().as_uri() if config_path else None,
            resolved_path=config_path.resolve().as_uri() if config_path else None,
            broker=f"{settings.mqtt.host}:{settings.mqtt.port}",
            base_topic=settings.mqtt.base_topic,
            cameras=sorted(settings.cameras),
            source_digests=sorted(_compute_digest(camera.source) for camera in settings.cameras.values()),
        )

    def rank_match(self, stored: Owner) -> int:
        """Return how strongly `stored` identifies this configuration: 0 if it does not, up to 4."""
        same_base_topic = self.base_topic == stored.base_topic
        same_topics = same_base_topic and (self.broker, self.cameras) == (stored.broker, stored.cameras)
        if stored.resolved_path is None:  # left by `run SOURCE`
            return int(same_topics)
        if self.resolved_path is None:  # `run SOURCE` never takes a file's state
            return 0
        if self.resolved_path == stored.resolved_path:
            return 4
        if self.config_path == stored.config_path:  # a retargeted symbolic link
            return 3
        is_copy = same_topics and self.source_digests == stored.source_digests
        shares_source = not set(self.source_digests).isdisjoint(stored.source_digests)
        is_moved = (same_base_topic or shares_source) and _is_missing(Path.from_uri(stored.resolved_path))
        return 2 if is_copy or is_moved else 0


class StateDirectory:
    """The directory of one configuration, locked until `close` or the end of the process."""

    def __init__(self, settings: Settings, config_path: Path | None) -> None:
        """Raise UserError if the configuration is already running. An unusable disk is only logged."""
        self.root = root = settings.state_dir
        self.config_path = config_path
        self._lock = ExitStack()
        with ExitStack() as selection_lock:
            with suppress(OSError):  # reported below
                root.mkdir(parents=True, exist_ok=True)
                _lock_file(selection_lock, root, os.O_DIRECTORY, fcntl.LOCK_EX)
            self.path = _select_directory(settings, config_path)
            try:
                self.path.mkdir(parents=True, exist_ok=True)
                _lock_file(self._lock, self.path / "lock", os.O_CREAT, fcntl.LOCK_EX | fcntl.LOCK_NB)
                import_secondary_state(root, self.path, settings, config_path is not None)
            except BlockingIOError:
                self.close()
                subject = config_path or f"camera {', '.join(settings.cameras)} under {settings.mqtt.base_topic}"
                raise UserError(f"another edgegmm is already running {subject} (it has locked {self.path})") from None
            except OSError as error:
                log.warning("cannot prepare the state directory %s: %s", self.path, error.strerror)
            self.record_owner(settings)

    def record_owner(self, settings: Settings) -> None:
        """Call after each reload, so that the configuration is still recognised if its file is then moved."""
        owner = Owner.from_settings(settings, self.config_path)
        if owner != _read_owner(self.path):
            try:
                write_atomically(self.path / OWNER_NAME, owner.model_dump_json().encode())
            except OSError as error:
                log.warning("cannot write %s: %s", self.path / OWNER_NAME, error.strerror)

    def close(self) -> None:
        self._lock.close()


def _select_directory(settings: Settings, config_path: Path | None) -> Path:
    root = settings.state_dir
    owner = Owner.from_settings(settings, config_path)
    directories = [root, *sorted(root.glob("instances/*"))]
    ranks = {path: owner.rank_match(stored) for path in directories if (stored := _read_owner(path))}
    if any(ranks.values()):
        return max(ranks, key=ranks.__getitem__)
    if root not in ranks and owns_unmarked_state(root, settings, config_path is not None):
        return root
    if root not in ranks and config_path:
        log.warning("the state in %s is left alone: its base_topic or cameras are another configuration's", root)
    # A deterministic name finds the directory again if its owner.json is lost.
    identity = owner.resolved_path or (owner.broker, owner.base_topic, owner.cameras)
    candidates = (root / "instances" / _compute_digest((identity, index)) for index in itertools.count())
    return next(path for path in candidates if path not in ranks)


def _read_owner(directory: Path) -> Owner | None:
    try:
        return Owner.model_validate_json((directory / OWNER_NAME).read_bytes())
    except OSError, ValueError:
        return None


def _lock_file(stack: ExitStack, path: Path, open_flags: int, operation: int) -> None:
    descriptor = os.open(path, os.O_RDONLY | open_flags, 0o644)
    stack.callback(os.close, descriptor)
    fcntl.flock(descriptor, operation)


def _is_missing(path: Path) -> bool:
    """Return False for a file that is merely inaccessible."""
    try:
        path.stat()
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False


def _compute_digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:12]

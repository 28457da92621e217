"""The settings in force: the file's, plus the overrides set over MQTT or on the page."""

import logging
import threading
from collections.abc import Callable, Mapping
from pathlib import Path

from edgegmm.redaction import redact
from edgegmm.settings.errors import SettingsError
from edgegmm.settings.loader.load import load_settings
from edgegmm.settings.runtime import to_plain_value, with_zone_value
from edgegmm.settings.schema.root import Settings
from edgegmm.storage.legacy_state import OVERRIDES_NAME
from edgegmm.storage.overrides import Overrides
from edgegmm.storage.state_directory import StateDirectory

log = logging.getLogger(__name__)


class SettingsStore:
    """Thread-safe. `settings` is replaced, never mutated, so reading it needs no lock.

    Both callbacks run under `lock` with the new settings: `before_change` while `settings` still holds the old ones.
    `settings.state_dir` is this configuration's own directory.
    """

    def __init__(
        self,
        from_file: Settings,
        state_directory: StateDirectory,
        before_change: Callable[[Settings], None],
        after_change: Callable[[Settings], None],
    ) -> None:
        self.lock = threading.RLock()
        self.config_error: str | None = None  # why the last reload failed, redacted
        self._before_change = before_change
        self._after_change = after_change
        self._state_directory = state_directory
        self._overrides = Overrides(state_directory.path / OVERRIDES_NAME, self._resolve_state_dir(from_file))
        self.settings = self._overrides.settings

    def reload_file(self, path: Path) -> None:
        """Load and apply `path`. On any failure, set `config_error` instead of raising."""
        try:
            from_file = load_settings(path)
            if from_file.state_dir != self._state_directory.root:
                log.warning("the new state_dir takes effect at the next start")
            with self.lock:
                self._overrides.rebase(self._resolve_state_dir(from_file))
                self._commit_settings()
            self._state_directory.record_owner(from_file)
        except Exception as error:
            self.config_error = redact(str(error))
            is_unexpected = not isinstance(error, SettingsError)
            log.error("not reloaded; the old settings stay in force:\n%s", self.config_error, exc_info=is_unexpected)
        else:
            self.config_error = None
            log.info("reloaded %s", path)

    def get_overrides(self, camera: str) -> Mapping[str, object]:
        return self._overrides.get_values(camera)

    def set_overrides(self, camera: str, changes: Mapping[str, object]) -> None:
        """Set every key, or none and raise ValueError. Raise KeyError for an unknown camera."""
        with self.lock:
            self._overrides.set_values(camera, changes)
            self._commit_settings()

    def set_zone_override(self, camera: str, zone: str, key: str, value: object) -> None:
        """Set one value of `zone`, or unset it with None. Raise KeyError for an unknown camera or zone."""
        with self.lock:
            changed_camera = with_zone_value(self.settings.cameras[camera], zone, key, value)
            self.set_overrides(camera, {"zones": to_plain_value(changed_camera, "zones")})

    def revert_overrides(self, camera: str) -> None:
        with self.lock:
            self._overrides.revert_values(camera)
            self._commit_settings()

    def flush_overrides(self) -> None:
        """Retry writing any overrides that could not be saved."""
        with self.lock:
            self._overrides.flush()

    def _resolve_state_dir(self, from_file: Settings) -> Settings:
        return from_file.model_copy(update={"state_dir": self._state_directory.path})

    def _commit_settings(self) -> None:
        settings = self._overrides.settings
        self._before_change(settings)
        self.settings = settings
        self._after_change(settings)

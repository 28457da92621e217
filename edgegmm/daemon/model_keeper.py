"""Saves and restores the cameras' learnt models. Files are written on a thread of their own."""

import logging
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path

from edgegmm.daemon.isolation import call_isolated
from edgegmm.daemon.sinks import ResultSink
from edgegmm.detection.learnt_state import LearntState
from edgegmm.pipeline import Pipeline
from edgegmm.settings.schema.root import Settings
from edgegmm.storage.model_state import build_file_name, read_state, remove_other_states, write_state

log = logging.getLogger(__name__)

SAVE_INTERVAL_SECONDS = 6 * 3600  # about a megabyte each time, which an SD card tolerates
CLOSE_TIMEOUT_SECONDS = 1.0


class ModelKeeper(ResultSink):
    """A sink only for `configure` and `close`. Workers call the other methods with their own pipeline."""

    def __init__(self, settings: Settings) -> None:
        self._directory = settings.state_dir / "models"
        self._writer = ThreadPoolExecutor(1, "models")
        self._file_names: set[str] | None = None
        self._last_job: Future[object] = Future()
        self.configure(settings)

    def configure(self, settings: Settings) -> None:
        cameras = list(settings.get_enabled_cameras().values())  # a model is an image of the view
        file_names = set(map(build_file_name, cameras))
        if file_names != self._file_names:
            self._file_names = file_names
            self._last_job = self._writer.submit(call_isolated, remove_other_states, self._directory, cameras)

    def restore_model(self, pipeline: Pipeline) -> None:
        if state := read_state(self._directory / build_file_name(pipeline.settings)):
            pipeline.detector.restore_state(state)

    def save_model(self, pipeline: Pipeline) -> None:
        if state := pipeline.detector.export_state():
            self._last_job = self._writer.submit(
                self._write_state, self._directory / build_file_name(pipeline.settings), state
            )

    def close(self, timeout: float = CLOSE_TIMEOUT_SECONDS) -> None:
        wait([self._last_job], timeout)
        self._writer.shutdown(wait=False, cancel_futures=True)

    def _write_state(self, path: Path, state: LearntState) -> None:
        if path.name not in (self._file_names or ()):  # the settings have changed since the export
            return
        try:
            write_state(path, state)
        except OSError as error:
            log.warning("could not save the background model to %s: %s", path, error.strerror or error)

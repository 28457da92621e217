"""Implements the tuning page's `Backend` protocol, which documents each method."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from edgegmm.daemon.camera_manager import CameraManager
from edgegmm.daemon.camera_worker import CameraWorker
from edgegmm.daemon.settings_store import SettingsStore
from edgegmm.daemon.stats import StatsReporter
from edgegmm.detection.detector import Detector
from edgegmm.mqtt.publisher import Publisher
from edgegmm.recording.clip_redaction import redact_clip
from edgegmm.records import CameraCounters, Pixels
from edgegmm.settings.schema.camera import CameraSettings
from edgegmm.settings.schema.polygons import Area
from edgegmm.storage.history.writer import HistoryWriter
from edgegmm.web.backend import Health


class WebBackend:
    def __init__(
        self,
        store: SettingsStore,
        cameras: CameraManager,
        stats: StatsReporter,
        publisher: Publisher,
        history: HistoryWriter,
        has_spare_cpu: Callable[[], bool],
    ) -> None:
        self._store = store
        self._cameras = cameras
        self._stats = stats
        self._publisher = publisher
        self._history = history
        self._has_spare_cpu = has_spare_cpu

    def get_cameras(self) -> Mapping[str, CameraSettings]:
        return self._store.settings.cameras

    def get_defaults(self) -> CameraSettings:
        return self._store.settings.defaults

    def get_config_error(self) -> str | None:
        return self._store.config_error

    def lock_settings(self) -> AbstractContextManager[object]:
        return self._store.lock

    def get_overrides(self, camera: str) -> Mapping[str, object]:
        self._require_camera(camera)
        return self._store.get_overrides(camera)

    def apply_changes(self, camera: str, changes: Mapping[str, object]) -> None:
        self._store.set_overrides(camera, changes)

    def revert_overrides(self, camera: str) -> None:
        with self._store.lock:
            self._require_camera(camera)
            self._store.revert_overrides(camera)

    def get_background(self, camera: str) -> Pixels | None:
        worker = self._find_worker(camera)
        return worker.query_detector(Detector.get_background) if worker else None

    def get_component_counts(self, camera: str) -> Pixels | None:
        worker = self._find_worker(camera)
        return worker.query_detector(Detector.get_component_counts) if worker else None

    def get_stats(self, camera: str) -> Mapping[str, object]:
        worker = self._find_worker(camera)
        if not self._store.settings.cameras[camera].enabled:
            return {"online": False, "cause": "disabled"}
        if worker is None:
            return {"online": False, "compile_status": self._cameras.get_compile_status()}
        return self._stats.build_stats(worker)

    def get_counters(self, camera: str) -> CameraCounters:
        worker = self._find_worker(camera)
        counters = worker.output.get_counters() if worker else CameraCounters()
        return replace(counters, crossing_counts=self._publisher.get_crossing_counts(camera))

    def get_health(self) -> Health:
        broker = self._publisher.get_health()
        dropped_count = broker.dropped_events + broker.dropped_thumbnails
        return Health(self._cameras.is_alive, broker.connected, broker.queued, dropped_count)

    def get_history(self) -> HistoryWriter:
        return self._history

    def redact_clip(self, source: Path, target: BinaryIO, areas: tuple[Area, ...]) -> None:
        redact_clip(source, target, areas, self._has_spare_cpu)

    def _require_camera(self, camera: str) -> None:
        if camera not in self._store.settings.cameras:
            raise KeyError(camera)

    def _find_worker(self, camera: str) -> CameraWorker | None:
        """Return None while the camera is disabled or its kernels are loading."""
        self._require_camera(camera)
        return self._cameras.workers.get(camera)

"""Runs the tuning page while `web` is configured."""

import logging
import threading

from edgegmm.daemon.isolation import call_isolated
from edgegmm.daemon.sinks import ResultSink
from edgegmm.records import Frame, FrameResult
from edgegmm.settings.schema.root import Settings, WebSettings
from edgegmm.web.backend import Backend
lazy from edgegmm.web.server import WebServer

log = logging.getLogger(__name__)

UPDATE_TIMEOUT_SECONDS = 5.0
STOP_TIMEOUT_SECONDS = 0.5


class WebService(ResultSink):
    """The server is started and stopped on a temporary thread, so that not even a hang blocks the supervisor."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._server: WebServer | None = None
        self._active_settings: WebSettings | None = None
        self._update_thread: threading.Thread | None = None

    def apply_settings(self, settings: WebSettings | None, timeout: float = UPDATE_TIMEOUT_SECONDS) -> None:
        """Start, reconfigure or stop the server, waiting up to `timeout` seconds. Logs a failure instead of raising.

        Call it again to retry: at boot, the address to listen on may not exist yet.
        """
        if self._update_thread and self._update_thread.is_alive():
            log.warning("the tuning page is still applying an earlier change of `web`")
        elif settings != self._active_settings:
            self._update_thread = threading.Thread(
                target=self._update_server, args=(settings,), name="web update", daemon=True
            )
            self._update_thread.start()
            self._update_thread.join(timeout)

    def configure(self, settings: Settings) -> None:
        if server := self._server:
            server.discard_inactive_cameras()

    def publish_result(self, camera: str, frame: Frame | None, result: FrameResult) -> None:
        if server := self._server:
            server.add_result(camera, frame, result)

    def close(self) -> None:
        self.apply_settings(None, STOP_TIMEOUT_SECONDS)

    def _update_server(self, settings: WebSettings | None) -> None:
        if settings is None:
            self._stop_server()
            return
        try:
            self._start_or_configure_server(settings)
        except ImportError as error:
            log.error("the tuning page needs %s: install edgegmm with its [web] extra", error.name)
        except Exception as error:
            reason = getattr(error, "strerror", None) or error
            is_unexpected = not isinstance(error, OSError)
            log.error("the tuning page cannot listen on %s: %s", settings.listen, reason, exc_info=is_unexpected)
            self._stop_server()  # the old password or address must not stay in force

    def _start_or_configure_server(self, settings: WebSettings) -> None:
        if self._server:
            self._server.configure(settings)
        else:
            server = WebServer(settings, self._backend)
            server.start()
            self._server = server
        self._active_settings = settings

    def _stop_server(self) -> None:
        server = self._server
        self._server = self._active_settings = None
        if server:
            call_isolated(server.stop)

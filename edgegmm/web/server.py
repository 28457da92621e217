"""The HTTP listener and its event-loop thread. It sets no timer, so the thread sleeps while there is no client."""

import asyncio
import logging
import threading
from collections.abc import Coroutine

from aiohttp import web

from edgegmm.records import Frame, FrameResult
from edgegmm.settings.schema.root import WebSettings
from edgegmm.web.access_control import AccessControl
from edgegmm.web.api import TuningApi
from edgegmm.web.backend import Backend
from edgegmm.web.history_routes import HistoryRoutes
from edgegmm.web.http import WorkerThread
from edgegmm.web.routes import Routes

MAX_CONNECTIONS = 64

log = logging.getLogger(__name__)
# aiohttp logs malformed requests verbatim, including credentials. `Routes` logs handler exceptions instead.
_silent_logger = logging.Logger(__name__, logging.CRITICAL)


class WebServer:
    def __init__(self, settings: WebSettings, backend: Backend) -> None:
        self._api = TuningApi(backend)
        self._access_control = AccessControl(settings)
        self._worker = WorkerThread("web-worker")
        self._history = HistoryRoutes(backend)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="web", daemon=True)
        self._listener: asyncio.Server | None = None

    def add_result(self, camera: str, frame: Frame | None, result: FrameResult) -> None:
        """Record `result`, and its `frame` if it has one. Called on the camera's thread."""
        self._api.add_result(camera, frame, result)

    def discard_inactive_cameras(self) -> None:
        """Forget the images and events of removed and disabled cameras. Call it after a change of settings."""
        self._api.discard_inactive_cameras()

    def start(self) -> None:
        """Start listening. Raise OSError if the address cannot be bound; no exception leaves a thread running."""
        self._thread.start()
        try:
            self._run_on_loop(self._start_runner())
        except BaseException:
            self.stop()
            raise

    def configure(self, settings: WebSettings) -> None:
        """Apply `settings`. If a new address cannot be bound, raise OSError and keep the previous settings."""
        self._run_on_loop(self._reconfigure(settings))

    def stop(self) -> None:
        if self._loop.is_closed():
            return
        self._run_on_loop(self._stop_runner())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        self._worker.stop()
        self._history.stop()

    def _run_on_loop(self, coroutine: Coroutine[None, None, None]) -> None:
        asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _start_runner(self) -> None:
        self._runner = web.AppRunner(
            Routes(self._api, self._access_control, self._worker, self._history).create_application(),
            access_log=None,
            logger=_silent_logger,
            handler_cancellation=True,
            auto_decompress=False,
            keepalive_timeout=75,
            shutdown_timeout=0.2,
        )
        await self._runner.setup()
        await self._listen(self._access_control.settings)

    async def _reconfigure(self, settings: WebSettings) -> None:
        if settings.listen == self._access_control.settings.listen:
            self._access_control.settings = settings
            return
        # Close first: the new address may overlap the old one, and open connections must not outlive the password.
        self._stop_listening()
        try:
            await self._listen(settings)
        except Exception:
            await self._listen(self._access_control.settings)
            raise

    async def _listen(self, settings: WebSettings) -> None:
        self._listener = await self._loop.create_server(self._create_protocol, settings.host, settings.port, backlog=32)
        self._access_control.settings = settings
        log.info("The tuning page is at http://%s/", settings.listen)

    def _create_protocol(self) -> asyncio.Protocol:
        # Evict the oldest, so that idle sockets neither block new clients nor exhaust the file descriptors.
        for connection in self._get_connections()[: 1 - MAX_CONNECTIONS]:
            connection.force_close()
        assert self._runner.server
        return self._runner.server()

    def _get_connections(self) -> list[web.RequestHandler]:
        assert self._runner.server
        return [connection for connection in self._runner.server.connections if connection.transport]

    def _stop_listening(self) -> None:
        if self._listener:
            self._listener.close()
        for connection in self._get_connections():
            connection.force_close()

    async def _stop_runner(self) -> None:
        self._stop_listening()
        await self._runner.cleanup()

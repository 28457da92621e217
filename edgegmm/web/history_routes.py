"""The routes under /api/history. They have their own threads, so a slow disk does not delay the rest of the page."""

import math
import os
from collections.abc import Callable, Mapping
from typing import BinaryIO

from aiohttp import web

from edgegmm.storage.database import ERRORS
from edgegmm.storage.history.reader import EventFilter
from edgegmm.web.backend import Backend
from edgegmm.web.history_api import HistoryApi, MediaFile, WithheldError
from edgegmm.web.http import WorkerThread, make_json_response, read_json_body

CHUNK_BYTES = 256 * 1024
MAX_PENDING_REDACTIONS = 4


class HistoryRoutes:
    def __init__(self, backend: Backend) -> None:
        self._api = HistoryApi(backend)
        self._reader_thread = WorkerThread("web-history")
        self._redaction_thread = WorkerThread("web-redaction", MAX_PENDING_REDACTIONS)

    def list_routes(self) -> list[web.RouteDef]:
        return [
            web.get("/api/history", self._get_events),
            web.get("/api/history/thumbnail", self._get_thumbnail),
            web.get("/api/history/clip", self._get_clip),
            web.post("/api/history/delete", self._post_delete),
        ]

    def stop(self) -> None:
        self._reader_thread.stop()
        self._redaction_thread.stop()
        self._api.discard_redacted_clips()

    async def _run[Result](
        self, function: Callable[..., Result], *arguments: object, thread: WorkerThread | None = None
    ) -> Result:
        try:
            return await (thread or self._reader_thread).run(function, *arguments)
        except WithheldError as error:
            raise web.HTTPForbidden(text=str(error)) from None
        except FileNotFoundError:
            raise web.HTTPNotFound(text="That file is no longer stored.") from None
        except ERRORS as error:
            reason = getattr(error, "strerror", None) or error
            raise web.HTTPServiceUnavailable(text=f"The history is not available: {reason}.") from None

    async def _get_events(self, request: web.Request) -> web.Response:
        return make_json_response(await self._run(self._api.list_events, _parse_filter(request.query)))

    async def _get_thumbnail(self, request: web.Request) -> web.Response:
        jpeg = await self._run(self._api.render_thumbnail, request.query.get("id", ""))
        return web.Response(body=jpeg, content_type="image/jpeg")

    async def _get_clip(self, request: web.Request) -> web.StreamResponse:
        media = await self._run(self._api.find_file, request.query.get("id", ""), "clip")
        file = await self._run(self._api.open_clip, media)
        with file or await self._run(self._api.open_redacted_clip, media, thread=self._redaction_thread) as clip:
            return await self._stream_clip(request, media, clip)

    async def _stream_clip(self, request: web.Request, media: MediaFile, file: BinaryIO) -> web.StreamResponse:
        """Unlike `web.FileResponse`, this serves an unnamed file, and stops once the privacy settings change."""
        size = (await self._run(os.fstat, file.fileno())).st_size
        entity_tag = f'"{media.tag}-{size}"'
        response = web.StreamResponse(
            headers={"Content-Type": "video/mp4", "Accept-Ranges": "bytes", "ETag": entity_tag}
        )
        start, stop = 0, size
        if "Range" in request.headers and request.headers.get("If-Range", entity_tag) == entity_tag:
            start, stop = _parse_range(request, size)
            response.set_status(206)
            response.headers["Content-Range"] = f"bytes {start}-{stop - 1}/{size}"
        response.content_length = stop - start
        await response.prepare(request)
        try:
            for offset in range(start, stop if request.method == "GET" else start, CHUNK_BYTES):
                chunk = await self._run(_read_chunk, file, min(CHUNK_BYTES, stop - offset), offset)
                if not self._api.is_current(media):
                    response.force_close()
                    break
                await response.write(chunk)
        except web.HTTPException, ConnectionError:  # the status has been sent, so only a short body can signal it
            response.force_close()
        return response

    async def _post_delete(self, request: web.Request) -> web.Response:
        await read_json_body(request)
        await self._run(self._api.delete_event, request.query.get("id", ""))
        return make_json_response({})


def _read_chunk(file: BinaryIO, size: int, offset: int) -> bytes:
    return os.pread(file.fileno(), size, offset)


def _parse_range(request: web.Request, size: int) -> tuple[int, int]:
    try:
        start, stop, _ = request.http_range.indices(size)
    except ValueError:
        start = stop = 0
    if start >= stop:
        raise web.HTTPRequestRangeNotSatisfiable(headers={"Content-Range": f"bytes */{size}"})
    return start, stop


def _parse_filter(query: Mapping[str, str]) -> EventFilter:
    try:
        since = float(query.get("since", -math.inf))
        before = float(query.get("until", math.inf)), 0
        if "before" in query:
            start_time, serial = query["before"].split(",")
            before = min(before, (float(start_time), int(serial)))
        if math.isnan(since) or math.isnan(before[0]) or before[1].bit_length() > 63:
            raise ValueError
    except ValueError:
        raise web.HTTPBadRequest(text="`since` and `until` are Unix times, and `before` is a page's `next`.") from None
    return EventFilter(query.get("camera") or None, query.get("zone") or None, (since, 0), before)

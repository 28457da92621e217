"""The history as the page sees it, independent of HTTP. Methods block on the disk, and may raise `database.ERRORS`.

Every image passes `find_file`, which applies the privacy settings that are in force now.
"""

import hashlib
import os
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import BinaryIO

from edgegmm.storage.history.layout import resolve_path
from edgegmm.storage.history.reader import EventFilter, FileKind, HistoryReader, StoredEvent
from edgegmm.storage.history.views import Configuration, View
from edgegmm.web import images
from edgegmm.web.api import NotFoundError
from edgegmm.web.backend import Backend
from edgegmm.web.settings_form import JsonObject

PAGE_SIZE = 24
MAX_REDACTED_CLIPS = 2  # kept as unnamed temporary files, since a player requests a clip in many ranges


class WithheldError(Exception):
    """The file exists, but privacy settings forbid serving it."""


@dataclass(frozen=True, slots=True)
class MediaFile:
    path: Path
    view: View  # under the configuration in force

    @property
    def tag(self) -> str:
        """Changes whenever the content to serve does."""
        return hashlib.sha256(repr((self.path.name, self.view.get_unmasked_areas())).encode()).hexdigest()[:16]


class HistoryApi:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._redacted_clips: dict[str, BinaryIO] = {}  # by tag, oldest first
        self._redacted_clips_lock = threading.Lock()

    def list_events(self, selection: EventFilter) -> JsonObject:
        """Return one page of events, newest first, and the choices for its filters."""
        history = self._backend.get_history()
        status = history.get_status()
        cameras = self._backend.get_cameras()
        camera_names = list(cameras)
        zone_names = [zone for name in cameras if selection.camera in (None, name) for zone in cameras[name].zones]
        events: list[StoredEvent] = []
        descriptions = []
        if history.get_database_path():
            with self._open_reader() as (reader, directory, configurations):
                events = reader.list_events(selection, newest_first=True, limit=PAGE_SIZE + 1)
                get_view = cache(lambda view_id: _read_view(reader, view_id, configurations))
                descriptions = [_describe_event(event, reader, directory, get_view) for event in events[:PAGE_SIZE]]
                camera_names += reader.list_cameras()
                zone_names += reader.list_zones()
        last = events[PAGE_SIZE - 1] if len(events) > PAGE_SIZE else None
        return {
            "status": status and asdict(status),
            "cameras": list(dict.fromkeys(camera_names)),
            "zones": sorted(set(zone_names)),
            "events": descriptions,
            "next": last and f"{last.started_at!r},{last.serial}",
        }

    def render_thumbnail(self, event_id: str) -> bytes:
        media = self.find_file(event_id, "thumbnail")
        redacted = images.render_thumbnail(media.path.read_bytes(), media.view.get_areas())
        if not redacted or not self.is_current(media):
            raise WithheldError("The privacy areas could not be applied to that thumbnail.")
        return redacted

    def find_file(self, event_id: str, kind: FileKind) -> MediaFile:
        with self._open_reader() as (reader, directory, configurations):
            stored = reader.find_file(event_id, kind)
            if stored is None:
                raise NotFoundError(f"That {kind} is not stored.")
            view = _read_view(reader, stored.view_id, configurations)
        if view is None or not view.is_enabled:
            raise WithheldError("That camera is disabled.")
        return MediaFile(resolve_path(directory, stored.path), view)

    def is_current(self, media: MediaFile) -> bool:
        """Return False if the settings have changed what may be served of `media`. Does not block."""
        view = media.view.follow_configuration(self._backend.get_history().get_configurations()[-1])
        return view.is_enabled and view.get_unmasked_areas() == media.view.get_unmasked_areas()

    def open_clip(self, media: MediaFile) -> BinaryIO | None:
        """Return None if the clip needs `open_redacted_clip`."""
        if not media.view.get_unmasked_areas():
            return media.path.open("rb", buffering=0)
        with self._redacted_clips_lock:
            file = self._redacted_clips.get(media.tag)
            return file and _duplicate_file(file)

    def open_redacted_clip(self, media: MediaFile) -> BinaryIO:
        """Re-encode the clip, which may take long. Only one thread may call this."""
        if file := self.open_clip(media):
            return file
        # On the history's disk, because the system's temporary directory may be in memory.
        with tempfile.TemporaryFile(dir=media.path.parents[2]) as file:
            try:
                self._backend.redact_clip(media.path, file, media.view.get_unmasked_areas())
            except ValueError as error:
                raise WithheldError(f"That clip cannot be served: {error}.") from None
            file.flush()
            self.discard_redacted_clips(MAX_REDACTED_CLIPS - 1)
            with self._redacted_clips_lock:
                self._redacted_clips[media.tag] = _duplicate_file(file)
            return _duplicate_file(file)

    def discard_redacted_clips(self, kept_count: int = 0) -> None:
        with self._redacted_clips_lock:
            while len(self._redacted_clips) > kept_count:
                self._redacted_clips.pop(next(iter(self._redacted_clips))).close()

    def delete_event(self, event_id: str) -> None:
        if not self._backend.get_history().delete_event(event_id):
            raise NotFoundError("That event is not stored, or is still being recorded.")
        self.discard_redacted_clips()

    @contextmanager
    def _open_reader(self) -> Iterator[tuple[HistoryReader, Path, list[Configuration]]]:
        history = self._backend.get_history()
        configurations = history.get_configurations()
        database_path = history.get_database_path()
        if database_path is None:
            raise NotFoundError("The history is off, or its disk is not available.")
        with closing(HistoryReader(database_path)) as reader:
            yield reader, database_path.parent, configurations


def _read_view(reader: HistoryReader, view_id: str, configurations: list[Configuration]) -> View | None:
    try:
        view = View.model_validate_json(reader.read_view(view_id) or "")
    except ValueError:
        return None
    for configuration in configurations:
        view = view.follow_configuration(configuration)
    return view


def _describe_event(
    event: StoredEvent, reader: HistoryReader, directory: Path, get_view: Callable[[str], View | None]
) -> JsonObject:
    message = event.message
    description: JsonObject = {
        "id": message["id"],
        "camera": message["camera"],
        "started_at": event.started_at,
        "seconds": None if event.is_open else message["duration"],
        "zones": message["zones"],
        "reason": message.get("reason"),
        "crossings": [{key: crossing[key] for key in ("line", "direction")} for crossing in event.crossings],
        "thumbnail": None,
        "clip": None,
        "withheld": False,
    }
    for kind in ("thumbnail", "clip"):
        if stored := reader.find_file(message["id"], kind):
            if (view := get_view(stored.view_id)) and view.is_enabled:
                description[kind] = MediaFile(directory / stored.path, view).tag
            else:
                description["withheld"] = True
    return description


def _duplicate_file(file: BinaryIO) -> BinaryIO:
    """The duplicates share one offset, so read them with `os.pread`."""
    return os.fdopen(os.dup(file.fileno()), "rb", buffering=0)

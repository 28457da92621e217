"""Queries on a history, through a read-only connection. Importing this module does not load the settings' schema."""

import json
import math
from pathlib import Path
from typing import Literal, NamedTuple

from edgegmm.payloads import Json
from edgegmm.storage.database import connect_read_only
from edgegmm.storage.history.schema import check_format_version

FileKind = Literal["thumbnail", "clip"]

_EVENT_COLUMNS = """
    events.started_at, serial, is_open, message,
    (SELECT path FROM files WHERE event = serial AND kind = 'thumbnail' AND size IS NOT NULL),
    (SELECT path FROM files WHERE event = serial AND kind = 'clip'),
    CASE WHEN EXISTS (SELECT 1 FROM crossings WHERE event = serial) THEN (
        SELECT json_group_array(json(message))
        FROM (SELECT message FROM crossings WHERE event = serial ORDER BY stream_time)
    ) ELSE '[]' END
"""


class EventFilter(NamedTuple):
    camera: str | None = None
    zone: str | None = None
    after: tuple[float, int] = (-math.inf, 0)  # a start time and a serial, exclusive; serials count from 1
    before: tuple[float, int] = (math.inf, 0)


class StoredEvent(NamedTuple):
    """A row. Its JSON is parsed on demand, which a long listing avoids."""

    started_at: float
    serial: int
    is_open: bool
    message_json: str  # of the last message
    thumbnail: str | None
    clip: str | None  # may still be growing
    crossings_json: str

    @property
    def message(self) -> Json:
        return json.loads(self.message_json)

    @property
    def crossings(self) -> list[Json]:
        return [] if self.crossings_json == "[]" else json.loads(self.crossings_json)


class StoredFile(NamedTuple):
    path: str
    view_id: str


class HistoryReader:
    """Methods block on the disk, and may raise one of `database.ERRORS`."""

    def __init__(self, database_path: Path) -> None:
        self._connection = connect_read_only(database_path)
        try:
            check_format_version(self._connection)
        except BaseException:
            self.close()
            raise

    def list_events(self, selection: EventFilter, newest_first: bool, limit: int = -1) -> list[StoredEvent]:
        # The conditions refer to one table, so that its index gives both the selection and the order.
        if selection.zone is None:
            source, table, key, conditions = "events", "events", "serial", ""
        else:
            source, table, key = "event_zones AS zones CROSS JOIN events ON zones.event = serial", "zones", "event"
            conditions = "AND zone = ?5"
        if selection.camera is not None:
            conditions += f" AND {table}.camera = ?6"
        order = "DESC" if newest_first else "ASC"
        position = f"({table}.started_at, {table}.{key})"
        rows = self._connection.execute(
            f"SELECT {_EVENT_COLUMNS} FROM {source} WHERE {position} > (?1, ?2) AND {position} < (?3, ?4) {conditions}"
            f" ORDER BY {table}.started_at {order}, {table}.{key} {order} LIMIT ?7",
            (*selection.after, *selection.before, selection.zone, selection.camera, limit),
        )
        return list(map(StoredEvent._make, rows))

    def list_cameras(self) -> list[str]:
        return [camera for (camera,) in self._connection.execute("SELECT DISTINCT camera FROM events")]

    def list_zones(self) -> list[str]:
        return [zone for (zone,) in self._connection.execute("SELECT DISTINCT zone FROM event_zones")]

    def find_file(self, event_id: str, kind: FileKind) -> StoredFile | None:
        """Return None unless the file is complete."""
        row = self._connection.execute(
            "SELECT path, view FROM events JOIN files ON event = serial WHERE id = ? AND kind = ? AND size IS NOT NULL",
            (event_id, kind),
        ).fetchone()
        return StoredFile(*row) if row else None

    def read_view(self, view_id: str) -> str | None:
        """Return the JSON of a `View`."""
        row = self._connection.execute("SELECT state FROM views WHERE id = ?", (view_id,)).fetchone()
        return row and row[0]

    def close(self) -> None:
        self._connection.close()

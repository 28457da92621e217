"""The outbox's SQLite file. A disk error is reported in `OutboxStore.error` and retried, never raised."""

import logging
import time
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast, get_args

from edgegmm.payloads import Json
from edgegmm.records import EventType
from edgegmm.storage import database
from edgegmm.storage.database import CorruptDatabaseError, Database, compute_checksum
from edgegmm.storage.legacy_state import IMPORTED_OUTBOX_NAME, OUTBOX_NAME

log = logging.getLogger(__name__)

RETRY_SECONDS = 5.0
EVENT_KINDS = frozenset([*get_args(EventType), "crossing"])
MIGRATIONS = (
    f"""
    CREATE TABLE messages (
        serial INTEGER PRIMARY KEY, path TEXT NOT NULL, kind TEXT NOT NULL, event_id TEXT NOT NULL,
        checksum INTEGER NOT NULL, payload BLOB NOT NULL
    );
    {database.METADATA_TABLE}
    """,
)


@dataclass(eq=False, slots=True)
class Entry:
    """A message that the broker has not acknowledged yet."""

    serial: int
    path: str  # the topic relative to the base topic
    kind: str  # an event type, "crossing", "thumbnail", "scene", or "clear", which deletes a retained message
    event_id: str  # a crossing has an id of its own
    size: int  # of the payload, in bytes
    payload: bytes | None = None  # None while it is only on disk
    created_time: float = 0.0  # monotonic

    @property
    def is_thumbnail(self) -> bool:
        return self.kind == "thumbnail"

    @property
    def is_event(self) -> bool:
        """Whether this is an event message or a crossing. Both have the same delivery guarantees."""
        return self.kind in EVENT_KINDS

    @property
    def is_crossing(self) -> bool:
        return self.kind == "crossing"


@dataclass(frozen=True, slots=True)
class Transaction:
    added: list[Entry]
    removed_serials: list[int] = field(default_factory=list)
    metadata: dict[str, Json | None] = field(default_factory=dict)  # None deletes a key
    flush: bool = True
    reclaim_space: bool = False


@dataclass(frozen=True, slots=True)
class Contents:
    entries: list[Entry]
    metadata: dict[str, Json]


class OutboxStore:
    def __init__(self, directory: Path) -> None:
        self.error: str | None = None
        self.retry_time = 0.0  # monotonic; opening and writing are refused until then
        self._path = directory / OUTBOX_NAME
        self._database: Database | None = None

    @property
    def is_open(self) -> bool:
        return self._database is not None

    def open(self) -> Contents | None:
        """Open the file, replacing it if it is corrupt. Return its contents, or None on a disk error."""
        try:
            try:
                return self._load()
            except database.ERRORS as error:
                if not database.is_corruption(error):
                    raise
                self._quarantine(self._path, error)
                return self._load()
        except database.ERRORS as error:
            self.close()
            self._handle_error(error)
            return None

    def read_payload(self, entry: Entry) -> bytes | None:
        """Return None if the row is missing, unreadable or fails its checksum."""
        if not self._database:
            return None
        query = "SELECT checksum, CAST(payload AS BLOB) FROM messages WHERE serial = ?"
        try:
            row = self._database.connection.execute(query, (entry.serial,)).fetchone()
        except database.ERRORS as error:
            self._handle_error(error)
            return None
        return row[1] if row and row[0] == compute_checksum(entry.path, row[1]) else None

    def write(self, transaction: Transaction) -> bool:
        """Return whether `transaction` was committed."""
        if not self._database or time.monotonic() < self.retry_time:
            return False
        is_committed = False
        try:
            with self._database.begin_transaction(transaction.flush) as connection:
                connection.executemany("DELETE FROM messages WHERE serial = ?", zip(transaction.removed_serials))
                query = "INSERT OR REPLACE INTO messages VALUES (?, ?, ?, ?, ?, ?)"
                connection.executemany(query, _build_rows(transaction.added))
                self._database.write_metadata(transaction.metadata)
            is_committed = True
            self.error = None
            if transaction.reclaim_space:
                self._database.reclaim_space()
        except database.ERRORS as error:
            self._handle_error(error)
        return is_committed

    def close(self) -> None:
        if self._database:
            self._database.close()
            self._database = None

    def _load(self) -> Contents:
        self._database = Database(self._path, MIGRATIONS)
        self._merge_imported_outbox(self._database)
        query = "SELECT serial, path, kind, event_id, length(payload) FROM messages ORDER BY serial"
        entries = [Entry(*row) for row in self._database.connection.execute(query)]
        if any((type(entry.serial), type(entry.path), type(entry.size)) != (int, str, int) for entry in entries):
            raise CorruptDatabaseError("a message row is incomplete")
        self.error = None
        return Contents(entries, cast(dict[str, Json], self._database.read_metadata()))

    def _merge_imported_outbox(self, target: Database) -> None:
        """Append the second outbox that version 0.1.0 may have left, and delete it."""
        path = self._path.with_name(IMPORTED_OUTBOX_NAME)
        if not path.exists():
            return
        query = "SELECT NULL, path, kind, event_id, checksum, payload FROM messages ORDER BY serial"
        try:
            with closing(Database(path, MIGRATIONS)) as source, target.begin_transaction(flush=True) as connection:
                connection.executemany(
                    "INSERT INTO messages VALUES (?, ?, ?, ?, ?, ?)", source.connection.execute(query)
                )
                existing = cast(dict[str, Json], target.read_metadata())
                imported = cast(dict[str, Json], source.read_metadata())
                target.write_metadata({key: existing.get(key, {}) | value for key, value in imported.items()})
        except database.ERRORS as error:
            if not database.is_corruption(error):
                raise
            self._quarantine(path, error)
        path.unlink(missing_ok=True)

    def _quarantine(self, path: Path, error: Exception) -> None:
        if path == self._path:
            self.close()
        log.error("The outbox is corrupt or unreadable (%s); moved it to %s", error, database.quarantine_database(path))

    def _handle_error(self, error: Exception) -> None:
        if self._database and database.is_corruption(error):
            try:
                self._quarantine(self._path, error)
                return
            except OSError as rename_error:
                error = rename_error
        self.retry_time = time.monotonic() + RETRY_SECONDS
        self.error = f"cannot write the outbox in {self._path.parent} ({error})"
        log.warning("Unsent events are kept in memory only: %s", self.error)


def _build_rows(entries: Iterable[Entry]) -> Iterable[tuple[int, str, str, str, int, bytes]]:
    for entry in entries:
        payload = entry.payload or b""
        yield entry.serial, entry.path, entry.kind, entry.event_id, compute_checksum(entry.path, payload), payload

"""Opens the database for writing, and replaces a corrupt one."""

import itertools
import logging
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from edgegmm.storage.database import Database, connect_read_only, is_corruption, quarantine_database
from edgegmm.storage.history.layout import create_file
from edgegmm.storage.history.schema import MIGRATIONS, check_format_version

log = logging.getLogger(__name__)

MAX_WAL_BYTES = 128_000
SALVAGED_TABLES = ("events", "event_zones", "crossings", "views", "files")  # parents first


def open_database(path: Path) -> Database:
    """Open or create `path`. A database from a later release is left untouched, and raises OSError."""
    if path.exists():
        with suppress(sqlite3.Error), closing(connect_read_only(path)) as connection:
            check_format_version(connection)
    try:
        return _open_database(path)
    except sqlite3.Error as error:
        if not is_corruption(error):
            raise
        reason = str(error)
    damaged_path = quarantine_database(path)
    Path(f"{path}-shm").unlink(missing_ok=True)
    database = _open_database(path)
    _salvage_rows(damaged_path, database)
    (event_count,) = database.connection.execute("SELECT count(*) FROM events").fetchone()
    log.error(
        "%s is corrupt (%s), and was kept as %s. %d events were recovered; the files of any others are not deleted",
        *(path, reason, damaged_path.name, event_count),
    )
    return database


def _open_database(path: Path) -> Database:
    with suppress(FileExistsError):
        create_file(path).close()  # SQLite gives its other files the same mode
    database = Database(path, MIGRATIONS, exclusive=False)
    try:
        if database.connection.execute("PRAGMA auto_vacuum").fetchone() == (0,):
            database.connection.executescript("PRAGMA auto_vacuum = FULL; VACUUM")
        database.connection.executescript(
            f"PRAGMA foreign_keys = ON; PRAGMA wal_autocheckpoint = 100; PRAGMA journal_size_limit = {MAX_WAL_BYTES}"
        )
    except sqlite3.Error:
        database.close()
        raise
    return database


def _salvage_rows(damaged_path: Path, database: Database) -> None:
    """Copy each table from both of its ends, as far as it can be read."""
    with (
        suppress(sqlite3.Error),
        closing(connect_read_only(damaged_path)) as damaged,
        database.begin_transaction(flush=True) as connection,
    ):
        for table, order in itertools.product(SALVAGED_TABLES, ("ASC", "DESC")):
            with suppress(sqlite3.Error):
                for row in damaged.execute(f"SELECT * FROM {table} ORDER BY 1 {order}"):
                    with suppress(sqlite3.IntegrityError):
                        connection.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", row)
        connection.execute("DELETE FROM events WHERE NOT json_valid(message)")
        connection.execute("UPDATE totals SET file_bytes = (SELECT total(size) FROM files)")

"""The database's tables. docs/history.md describes the columns."""

import sqlite3

from edgegmm.storage.database import METADATA_TABLE

BLOCK_BYTES = 4096  # a file's size is counted in whole blocks

MIGRATIONS = (
    f"""
    {METADATA_TABLE};
    CREATE TABLE events (
        serial INTEGER PRIMARY KEY,
        id TEXT NOT NULL UNIQUE,
        camera TEXT NOT NULL,
        started_at REAL NOT NULL,
        is_time_reliable INTEGER NOT NULL,
        run_time REAL NOT NULL,
        is_open INTEGER NOT NULL,
        message TEXT NOT NULL
    );
    CREATE INDEX events_by_time ON events (started_at);
    CREATE INDEX events_by_camera ON events (camera, started_at);
    CREATE INDEX open_events ON events (serial) WHERE is_open;
    CREATE TABLE event_zones (
        event INTEGER NOT NULL REFERENCES events ON DELETE CASCADE,
        zone TEXT NOT NULL,
        camera TEXT NOT NULL,
        started_at REAL NOT NULL,
        PRIMARY KEY (event, zone)
    ) WITHOUT ROWID;
    CREATE INDEX events_by_zone ON event_zones (zone, started_at, event, camera);
    CREATE TABLE crossings (
        event INTEGER NOT NULL REFERENCES events ON DELETE CASCADE,
        id TEXT NOT NULL,
        stream_time REAL NOT NULL,
        message TEXT NOT NULL,
        PRIMARY KEY (event, id)
    ) WITHOUT ROWID;
    CREATE TABLE views (id TEXT PRIMARY KEY, state TEXT NOT NULL);
    CREATE TABLE files (
        event INTEGER NOT NULL REFERENCES events ON DELETE CASCADE,
        path TEXT NOT NULL,
        kind TEXT NOT NULL,
        size INTEGER,
        view TEXT NOT NULL,
        PRIMARY KEY (event, path)
    ) WITHOUT ROWID;
    CREATE INDEX incomplete_files ON files (kind) WHERE size IS NULL;
    CREATE TABLE totals (file_bytes INTEGER NOT NULL);
    INSERT INTO totals VALUES (0);
    CREATE TRIGGER add_file_size AFTER UPDATE OF size ON files BEGIN
        UPDATE totals SET file_bytes = file_bytes + ifnull(new.size, 0) - ifnull(old.size, 0);
    END;
    CREATE TRIGGER remove_file_size AFTER DELETE ON files BEGIN
        UPDATE totals SET file_bytes = file_bytes - ifnull(old.size, 0);
    END
    """,
)


def round_to_blocks(byte_count: int) -> int:
    return -(-byte_count // BLOCK_BYTES) * BLOCK_BYTES


def check_format_version(connection: sqlite3.Connection) -> int:
    """Return the format version, which is 0 until the tables exist. Raise OSError for one from a later release."""
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    if version > len(MIGRATIONS):
        raise OSError(f"its format version is {version}, and this release reads up to {len(MIGRATIONS)}; upgrade")
    return version

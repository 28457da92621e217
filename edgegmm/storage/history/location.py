"""Finds a configuration's database. Configurations that share a directory each have their own, with its own lock."""

import fcntl
import itertools
import json
import os
import re
import socket
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import BinaryIO

from edgegmm.storage.database import connect_read_only, is_corruption
from edgegmm.storage.history.layout import FILE_MODE, set_file_mode
lazy from edgegmm.storage.state_directory import Owner

DEFAULT_DIRECTORY_NAME = "history"
OWNER_KEY = "owner"


def list_databases(directory: Path) -> list[Path]:
    try:
        return sorted(path for path in directory.iterdir() if re.fullmatch(r"history(-\d+)?\.sqlite", path.name))
    except FileNotFoundError, NotADirectoryError:
        return []


def read_owner(database_path: Path) -> dict[str, object]:
    """Return the fields that `describe_owner` stored; none for a new or corrupt database."""
    try:
        with closing(connect_read_only(database_path)) as connection:
            row = connection.execute("SELECT value FROM notes WHERE key = ?", (OWNER_KEY,)).fetchone()
        return json.loads(row[0]) if row else {}
    except ValueError:
        return {}
    except sqlite3.Error as error:
        if is_corruption(error) or str(error).startswith(("no such table", "unsupported file format")):
            return {}
        raise


def describe_owner(owner: Owner) -> dict[str, object]:
    return owner.model_dump() | {"host": socket.gethostname()}


def find_own_database(database_paths: list[Path], owner: Owner) -> Path | None:
    ranks = {path: _rank_owner(owner, read_owner(path)) for path in database_paths}
    return max(ranks, key=ranks.__getitem__) if any(ranks.values()) else None


def lock_database(directory: Path, owner: Owner) -> tuple[Path, BinaryIO]:
    """Return the path of `owner`'s database, which may not exist yet, and a file that holds its lock until closed."""
    if path := find_own_database(list_databases(directory), owner):
        if lock := _try_lock(path):
            return path, lock
        raise OSError(f"another edgegmm has locked {path.name}")
    for path in _iterate_database_paths(directory):
        if not (path.exists() and read_owner(path)) and (lock := _try_lock(path)):
            return path, lock
    raise AssertionError


def is_locked(database_path: Path) -> bool:
    """Return whether a daemon is using the database."""
    try:
        with database_path.with_suffix(".lock").open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _iterate_database_paths(directory: Path) -> Iterator[Path]:
    yield directory / "history.sqlite"
    yield from (directory / f"history-{number}.sqlite" for number in itertools.count(2))


def _try_lock(database_path: Path) -> BinaryIO | None:
    lock = os.fdopen(os.open(database_path.with_suffix(".lock"), os.O_RDWR | os.O_CREAT, FILE_MODE), "r+b")
    try:
        set_file_mode(lock.fileno())
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        lock.close()
        if not isinstance(error, BlockingIOError):
            raise
        return None
    return lock


def _rank_owner(owner: Owner, fields: dict[str, object]) -> int:
    try:
        stored = Owner.model_validate(fields)
    except ValueError:
        return 0
    # Hosts or containers that share a disk often keep their configurations at the same path.
    is_related = (
        fields.get("host") == socket.gethostname()
        or stored.base_topic == owner.base_topic
        or not set(stored.source_digests).isdisjoint(owner.source_digests)
    )
    return owner.rank_match(stored) if is_related else 0

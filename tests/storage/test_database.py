from contextlib import closing

import pytest

from edgegmm.storage.database import METADATA_TABLE, CorruptDatabaseError, Database

VERSION_1 = f"CREATE TABLE items (id INTEGER PRIMARY KEY, name TEXT NOT NULL); {METADATA_TABLE}"


@pytest.fixture
def path(tmp_path):
    with closing(Database(tmp_path / "test.sqlite", [VERSION_1])) as database, database.begin_transaction(flush=False):
        database.connection.execute("INSERT INTO items VALUES (1, 'a')")
        database.write_metadata({"kept": {"x": [1]}, "deleted": 1})
        database.write_metadata({"deleted": None})
    return database.path


def test_database_opens_after_its_sql_is_reformatted(path):
    with closing(
        Database(path, [VERSION_1.replace(", ", ",\n    ").replace("CREATE TABLE", "create table")])
    ) as database:
        assert database.read_metadata() == {"kept": {"x": [1]}}


def test_database_migrates_and_older_release_rejects_result(path):
    with closing(Database(path, [VERSION_1, "ALTER TABLE items ADD COLUMN size INTEGER DEFAULT 7"])) as database:
        assert database.connection.execute("SELECT * FROM items").fetchall() == [(1, "a", 7)]
    with pytest.raises(CorruptDatabaseError, match="version is 2"):
        Database(path, [VERSION_1])


def test_database_rejects_different_columns(path):
    with pytest.raises(CorruptDatabaseError, match="do not match"):
        Database(path, [VERSION_1.replace("name", "label")])

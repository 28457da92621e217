import shutil
import sqlite3
from contextlib import closing

import pytest

from edgegmm.errors import UserError
from edgegmm.mqtt.outbox.queue import Outbox
from edgegmm.storage.state_directory import StateDirectory
from tests.mqtt.factories import OUTBOX_0_1_0, make_camera, make_settings

STORED_EVENTS = [("thumbnail", "a"), ("start", "a"), ("end", "a"), ("start", "b")]


@pytest.fixture
def root(tmp_path):
    (tmp_path / "state").mkdir()
    return tmp_path / "state"


@pytest.fixture
def claim_directory(tmp_path, root):
    """Return the directory that a configuration gets. `file_name` is None for `edgegmm run SOURCE`."""

    def claim_directory(file_name, camera="drive", source="clip.mp4", **mqtt):
        config_path = file_name and tmp_path / file_name
        if config_path:
            config_path.touch()
        settings = make_settings(1883, root, {camera: make_camera(source=source)}, **mqtt)
        with closing(StateDirectory(settings, config_path)) as directory:
            return directory.path

    return claim_directory


def list_entries(directory):
    with closing(Outbox(directory)) as outbox:
        outbox.flush()
        return [(entry.kind, entry.event_id) for entry in outbox]


@pytest.mark.parametrize("is_legacy", [False, True])
@pytest.mark.parametrize(
    ("file_name", "options"),
    [
        (None, {"camera": "camera"}),
        (None, {"base_topic": "other"}),
        ("other.yaml", {"camera": "shed", "source": "shed.mp4"}),
        ("other.yaml", {"base_topic": "other"}),
    ],
)
def test_other_configuration_gets_its_own_directory(claim_directory, root, is_legacy, file_name, options):
    if is_legacy:
        shutil.copy(OUTBOX_0_1_0, root / "outbox.sqlite")
    else:
        claim_directory("service.yaml")
    other = claim_directory(file_name, **options)
    assert other.parent == root / "instances"
    assert claim_directory("service.yaml") == root
    assert claim_directory(file_name, **options) == other
    assert list_entries(root) == ([*STORED_EVENTS, ("end", "b")] if is_legacy else [])


def test_trial_with_identical_settings_does_not_take_files_directory(claim_directory):
    assert claim_directory("service.yaml") != claim_directory(None)


def test_copy_for_another_broker_gets_its_own_directory(claim_directory):
    assert claim_directory("service.yaml") != claim_directory("copy.yaml", host="localhost")


def test_edited_file_keeps_its_directory(claim_directory):
    assert claim_directory("service.yaml") == claim_directory("service.yaml", "shed", "shed.mp4", base_topic="other")


@pytest.mark.parametrize(
    ("operation", "edits"),
    [
        ("move", {}),
        ("move", {"base_topic": "other"}),
        ("move", {"camera": "shed", "source": "shed.mp4"}),
        ("symlink", {"base_topic": "other", "source": "shed.mp4"}),
        ("copy", {}),
    ],
)
def test_relocated_file_keeps_its_directory(claim_directory, tmp_path, operation, edits):
    claim_directory("first.yaml", "first", "first.mp4", base_topic="first")
    expected = claim_directory("old.yaml")
    if operation == "move":
        (tmp_path / "old.yaml").unlink()
    elif operation == "symlink":
        (tmp_path / "new.yaml").symlink_to("old.yaml")
    assert claim_directory("new.yaml", **edits) == expected


@pytest.mark.parametrize("file_name", ["service.yaml", None])
def test_second_start_is_refused(claim_directory, root, tmp_path, file_name):
    expected = claim_directory(file_name)
    with (
        closing(StateDirectory(make_settings(1883, root), file_name and tmp_path / file_name)),
        pytest.raises(UserError, match="already running"),
    ):
        claim_directory(file_name)
    assert claim_directory(file_name) == expected


def test_start_is_refused_while_version_0_1_0_holds_the_outbox(claim_directory, root):
    with closing(sqlite3.connect(shutil.copy(OUTBOX_0_1_0, root / "outbox.sqlite"))) as database:
        database.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT")
        with pytest.raises(UserError, match="earlier version"):
            claim_directory("service.yaml")


def test_events_stranded_by_double_start_of_0_1_0_are_merged(claim_directory, root):
    for name, deleted_id in (("outbox.sqlite", "b"), ("outbox-edgegmm_box.sqlite", "a")):
        with closing(sqlite3.connect(shutil.copy(OUTBOX_0_1_0, root / name))) as database, database:
            database.execute("DELETE FROM messages WHERE event_id = ?", (deleted_id,))
            database.execute("DELETE FROM notes WHERE key = ?", (f"open/{deleted_id}",))
    for _ in range(2):
        assert list_entries(claim_directory("service.yaml")) == [*STORED_EVENTS, ("end", "b")]
    assert [path.name for path in root.glob("outbox*")] == ["outbox.sqlite"]


def test_second_configuration_of_0_1_0_gets_its_outbox_and_overrides(claim_directory, root):
    (root / "overrides.json").write_text('{"version": 1, "cameras": {"shed": {}, "drive": {}}}')
    assert claim_directory("first.yaml", "shed", "shed.mp4", base_topic="first") == root
    shutil.copy(OUTBOX_0_1_0, root / "outbox-edgegmm_box.sqlite")
    directory = claim_directory("second.yaml")
    assert list_entries(directory) == [*STORED_EVENTS, ("end", "b")]
    assert (directory / "overrides.json").read_text() == (root / "overrides.json").read_text()


def test_damaged_owner_file_loses_no_state(claim_directory, root):
    directories = [claim_directory("a.yaml"), claim_directory("b.yaml", "shed", base_topic="other")]
    shutil.copy(OUTBOX_0_1_0, root / "outbox.sqlite")
    for directory in directories:
        (directory / "owner.json").write_bytes(b"\0")
    assert [claim_directory("b.yaml", "shed", base_topic="other"), claim_directory("a.yaml")] == directories[::-1]


def test_unusable_state_dir_is_only_logged(claim_directory, root, caplog):
    root.rmdir()
    root.touch()
    assert claim_directory("service.yaml") == root
    assert "cannot prepare the state directory" in caplog.text

"""Full, slow, missing and corrupt disks, and other releases' files."""

import errno
import json
import logging
import os
import shutil
import sqlite3
import subprocess
import threading
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from edgegmm.storage.history import layout, pending, status, writer
from edgegmm.storage.history.views import View
from tests.harness.mosquitto import wait_until
from tests.history.factories import History, get_ids, list_media_files, make_start, read_events

FIXTURE_PATH = Path(__file__).with_name("history-1.sqlite")


def wait_for_error(history, text):
    wait_until(lambda: text in (history.writer.get_status().error or ""), 20, history.writer.get_status)
    assert not history.writer.is_available


def assert_recovered(history, events):
    history.wait_for_ids(events)
    wait_until(lambda: history.writer.get_status().error is None, 20)
    assert list_media_files(history.directory) == sorted(event.thumbnail for event in history.read_events())


@contextmanager
def mount_disk(source, mount_point, *options):
    mount_point.mkdir(parents=True, exist_ok=True)
    if subprocess.run(["mount", *options, source, mount_point], capture_output=True).returncode:
        pytest.skip("mounting needs root")
    try:
        yield mount_point
    finally:
        subprocess.run(["umount", "--lazy", mount_point], check=True)


def test_writer_queues_events_while_writes_fail(history, monkeypatch, caplog):
    def fail_to_flush(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fail_to_flush)
        events = [history.add_event() for _ in range(3)]
        wait_for_error(history, "No space left")
        assert history.writer.get_status().queued == 3
    assert_recovered(history, events)
    assert [record.levelno for record in caplog.records if "No space left" in record.message] == [logging.ERROR]


def test_writer_queues_events_while_real_disk_is_full(tmp_path):
    with mount_disk("tmpfs", tmp_path / "disk", "-t", "tmpfs", "-o", "size=2m") as disk, History(tmp_path) as history:
        with pytest.raises(OSError, match="No space"):
            (disk / "filler").write_bytes(bytes(3_000_000))
        events = [history.add_event(jpeg=20_000) for _ in range(10)]
        wait_until(lambda: history.writer.get_status().error, 20)
        (disk / "filler").unlink()
        assert_recovered(history, events)


def test_writer_queues_events_while_parent_directory_is_missing(history):
    events = [history.add_event()]
    history.read_events()
    disk = history.directory.parent
    moved = disk.rename(disk.with_name("unplugged"))
    events.append(history.add_event())
    wait_for_error(history, "not mounted")
    with pytest.raises(OSError, match="not available"):
        history.writer.open_clip(make_start(), history.settings.cameras["drive"])
    history.stop()
    history.start(wait=False)
    events[1] = history.add_event()
    wait_for_error(history, "not mounted")
    assert not disk.exists()
    moved.rename(disk)
    assert_recovered(history, events)


def test_writer_leaves_mount_point_of_unmounted_disk_empty(tmp_path):
    history = History(tmp_path)
    with mount_disk("tmpfs", tmp_path / "device", "-t", "tmpfs") as device:
        with mount_disk(device, tmp_path / "disk", "--bind"):
            events = [history.start().add_event()]
            history.read_events()
        events.append(history.add_event())
        wait_for_error(history, "not mounted")
        assert not list((tmp_path / "disk").iterdir())
        with mount_disk(device, tmp_path / "disk", "--bind"):
            assert_recovered(history, events)
            history.stop()


def test_writer_recreates_deleted_directory(history):
    history.add_event()
    history.read_events()
    with history.writer._store_lock:
        shutil.rmtree(history.directory)
    assert_recovered(history, [history.add_event()])


def test_writer_never_blocks_on_hung_disk_and_bounds_its_queue(history, monkeypatch, caplog):
    is_responding = threading.Event()
    create_file = layout.create_file
    monkeypatch.setattr(layout, "create_file", lambda path: is_responding.wait(60) and create_file(path))
    monkeypatch.setattr(status, "STALL_SECONDS", 0.2)
    monkeypatch.setattr(writer, "LOCK_TIMEOUT_SECONDS", 0.05)
    monkeypatch.setattr(pending, "MAX_MESSAGE_BYTES", 50_000)
    monkeypatch.setattr(pending, "MAX_THUMBNAIL_BYTES", 10_000)
    first = history.add_event(jpeg=1000)
    wait_for_error(history, "has not responded")
    events = [history.add_event(jpeg=1000) for _ in range(100)]
    history.config["history"]["max_days"] = 7
    history.reload()
    with pytest.raises(OSError, match="does not respond"):
        history.writer.delete_event(first.id)
    queue_status = history.writer.get_status()
    assert 30 < queue_status.queued < 60
    assert (queue_status.dropped_events, queue_status.dropped_thumbnails) == (101 - queue_status.queued, 91)
    assert "has not responded" in caplog.text

    is_responding.set()
    history.wait_for_ids([first, *events[-queue_status.queued :]])
    assert [bool(event.thumbnail) for event in history.read_events()[-11:]] == [False] + [True] * 10


def test_store_recovers_what_a_kill_left(tmp_path, monkeypatch):
    with History(tmp_path) as history:
        history.publish(start := make_start(), b"complete")
        clip = history.writer.open_clip(start, history.settings.cameras["drive"])
        clip.file.write(b"partial clip")
        history.read_events()
        with monkeypatch.context() as patch:  # the copy is taken while a second thumbnail is being written
            copy_directory = tmp_path / "copy"
            patch.setattr(os, "fsync", lambda _: shutil.copytree(history.directory, copy_directory))
            history.publish(start, b"partial")
            history.read_events()
        clip.close()
    assert len(list_media_files(copy_directory)) == 3
    with History(tmp_path, directory=copy_directory) as history:
        (stored,) = history.read_events()
        assert (stored.message["event_type"], stored.message["reason"]) == ("end", "interrupted")
        contents = [(copy_directory / path).read_bytes() for path in list_media_files(copy_directory)]
        assert contents == [b"complete", b"partial clip"]
        assert history.writer.delete_event(start.id)
        assert not list_media_files(copy_directory)


@pytest.mark.parametrize(("offset_fraction", "min_recovered_count"), [(0, 0), (0.7, 250)])
def test_store_replaces_corrupt_database(tmp_path, caplog, offset_fraction, min_recovered_count):
    with History(tmp_path) as history:
        for _ in range(300):
            history.add_event(jpeg=None)
    with history.database_path.open("r+b") as file:
        file.seek(int(history.database_path.stat().st_size * offset_fraction) // 1024 * 1024)
        file.write(b"\xff" * 2048)
    with history:
        event = history.add_event()
        event_ids = get_ids(history.read_events())
    assert event_ids[-1] == event.id
    assert len(event_ids) > min_recovered_count
    assert history.database_path.with_suffix(".damaged").exists()
    assert "is corrupt" in caplog.text


def test_store_leaves_later_format_untouched(tmp_path):
    with History(tmp_path) as history:
        history.add_event()
    with closing(sqlite3.connect(history.database_path)) as connection:
        connection.execute("PRAGMA user_version = 99")
    content = history.database_path.read_bytes()
    history.start(wait=False)
    wait_for_error(history, "format version is 99")
    history.stop()
    assert history.database_path.read_bytes() == content


def test_store_opens_format_1(tmp_path):
    """The fixture was written by the first release with a history. Never regenerate it."""
    history = History(tmp_path, max_days=36500)
    history.config["mqtt"]["base_topic"] = "fixture"
    history.directory.mkdir(parents=True)
    shutil.copy(FIXTURE_PATH, history.directory / "history.sqlite")
    with history:
        ended, interrupted = history.read_events()
    assert history.database_path.name == "history.sqlite"
    assert (ended.message["zones"], ended.message["reason"], ended.crossings[0]["line"]) == (
        ["gate"],
        "quiet",
        "entrance",
    )
    assert ended.clip == "2027-01-04/drive/180000Z-ended.mp4"
    assert ended.thumbnail.startswith("2027-01-04/drive/180000Z-ended-")
    assert interrupted.message["reason"] == "interrupted"
    assert get_ids(read_events(history.database_path, camera="drive", zone="gate")) == ["ended"]
    with closing(sqlite3.connect(FIXTURE_PATH.as_uri() + "?immutable=1", uri=True)) as connection:
        (state,) = connection.execute("SELECT state FROM views").fetchone()
    view = View.model_validate_json(state)
    polygon, image_mask = view.get_areas()
    assert json.dumps(polygon) == "[[0.0, 0.0], [0.5, 0.0], [0.5, 0.5]]"
    assert image_mask.to_array().tolist() == [[255, 0], [0, 0]]
    assert (view.recorded.rotation, view.is_enabled, view.get_unmasked_areas()) == (90, True, ())

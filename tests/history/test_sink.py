"""What the history stores, and where."""

import os
import stat
from dataclasses import replace

import pytest

from edgegmm.payloads import build_crossing_payload, build_event_payload
from edgegmm.records import Crossing, FrameResult, Thumbnail
from edgegmm.storage.history.layout import build_clip_path
from tests.factories import make_track
from tests.harness.mosquitto import wait_until
from tests.history.factories import SOURCE, History, get_ids, list_media_files, make_end, make_start, read_events


def test_sink_stores_last_message_crossings_and_last_thumbnail(history):
    start = make_start(zones=("gate",))
    crossings = [
        Crossing(id, "drive", "entrance", "forward", make_track(), start.wall_time, stream_time, event_id)
        for id, stream_time, event_id in (("b", 1.0, start.id), ("a", 2.0, start.id), ("c", 3.0, None))
    ]
    history.publish(start, b"first", crossings=crossings[:1])
    (stored,) = history.read_events()
    assert (stored.is_open, stored.message) == (True, build_event_payload(start))

    history.publish(end := make_end(start), b"second", crossings=crossings[1:])
    history.read_events()
    history.sink.publish_result("drive", None, FrameResult(False, thumbnail=Thumbnail(start.id, b"late")))
    (stored,) = history.read_events(zone="gate")
    assert (stored.is_open, stored.message) == (False, build_event_payload(end))
    assert stored.crossings == [build_crossing_payload(crossing) for crossing in crossings[:2]]
    assert list_media_files(history.directory) == [stored.thumbnail]
    assert (history.directory / stored.thumbnail).read_bytes() == b"late"


@pytest.mark.parametrize("umask", [0o077, 0o000])
def test_sink_sets_modes_whatever_the_umask(tmp_path, umask):
    previous_umask = os.umask(umask)
    try:
        with History(tmp_path) as history:
            history.add_event(clip=b"clip")
            history.read_events()
            paths = [history.directory, *history.directory.rglob("*")]
            modes = {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in paths}
    finally:
        os.umask(previous_umask)
    assert {path.suffix for path in paths} == {"", ".sqlite", ".sqlite-wal", ".sqlite-shm", ".lock", ".jpg", ".mp4"}
    assert modes == {(True, 0o750), (False, 0o640)}


def test_sink_keeps_names_as_text(tmp_path):
    names = ["../../up", "/etc/x", "'); DROP TABLE events; --", "%_", "𠀀" * 100, "entrée nord", "."]
    with History(tmp_path / "a?b#c%20", cameras={name: {"source": SOURCE} for name in names}) as history:
        events = [history.add_event(camera=name, zones=(name,), clip=b"clip") for name in names]
        for name, event in zip(names, events, strict=True):
            (stored,) = history.read_events(camera=name, zone=name)
            assert stored.message["id"] == event.id
            assert {stored.thumbnail, stored.clip} <= set(list_media_files(history.directory))
        history.wait_for_clips()
        assert all(history.writer.delete_event(event.id) for event in events)
        assert not list_media_files(history.directory)


def test_sink_writes_nothing_without_history_section(tmp_path):
    history = History(tmp_path)
    del history.config["history"]
    history.start(wait=False).add_event()
    history.stop()
    assert history.writer.get_status() is None
    assert not history.writer.is_available
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["config.yaml"]


def test_sink_ends_events_of_hung_workers(tmp_path):
    with History(tmp_path, cameras={name: {"source": SOURCE} for name in "ab"}) as history:
        for camera in "aab":
            history.publish(make_start(camera))
        del history.config["cameras"]["b"]
        history.reload()
    reasons = [event.message["reason"] for event in read_events(history.database_path)]
    assert reasons == ["interrupted", "shutdown", "disabled"]


def test_sink_follows_reloads_of_the_section(tmp_path):
    history = History(tmp_path)
    section = history.config.pop("history")
    history.start(wait=False).publish(start := make_start())
    history.config["history"] = section
    history.reload()
    first_database = wait_until(history.writer.get_database_path, 20)
    assert get_ids(history.read_events()) == [start.id]
    history.publish(make_end(start))

    history.config["history"] = True
    history.reload()
    second_database = wait_until(history.writer.get_database_path, 20)
    assert second_database == tmp_path / "config-state/history/history.sqlite"
    second = history.add_event()
    history.wait_for_ids([second])

    history.config["history"] = False
    history.reload()
    history.add_event()
    history.stop()
    assert [event.message["reason"] for event in read_events(first_database)] == ["quiet"]
    assert get_ids(read_events(second_database)) == [second.id]


def test_sink_separates_configurations_that_share_a_directory(tmp_path):
    first = History(tmp_path, "first", max_days=1)
    second = History(tmp_path, "second", {"drive": {"source": "rtsp://other.example/"}}, max_days=30)
    with first:
        first_event = first.add_event()
    with second:  # while the first is stopped
        old_event = second.add_event(age=5 * 86400)
        second.publish(open_event := make_start())
        with first:
            first.add_event(age=5 * 86400)
            first.wait_for_ids([first_event])
        assert get_ids(second.read_events()) == [old_event.id, open_event.id]
        assert second.read_events()[1].is_open
    assert len(list_media_files(first.directory)) == 2


def test_sink_finds_history_of_moved_configuration(tmp_path):
    with History(tmp_path) as history:
        event = history.add_event()
    history.config_path = history.config_path.rename(tmp_path / "moved.yaml")
    with history:
        history.wait_for_ids([event])


def test_open_clip_registers_before_the_event_arrives(history):
    start = make_start()
    clip = history.writer.open_clip(start, history.settings.cameras["drive"])
    assert clip.path == build_clip_path(start) == build_clip_path(replace(make_end(start), zones=("gate",)))
    assert [event.clip for event in history.read_events()] == list_media_files(history.directory) == [clip.path]
    history.publish(make_end(start))
    history.read_events()
    assert not history.writer.delete_event(start.id)

    clip.close(discard=True)
    wait_until(lambda: history.read_events()[0].clip is None, 20)
    assert not list_media_files(history.directory)

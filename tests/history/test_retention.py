"""Deletion by age and size, under good and bad clocks."""

import sqlite3
import time
from contextlib import closing
from functools import partial

import pytest

from edgegmm.storage.history import store
from edgegmm.storage.history.clock import DAY_SECONDS, RetentionClock
from tests.harness.mosquitto import wait_until
from tests.history.factories import History, get_ids, list_media_files, make_end, make_start, measure_directory


class Clocks:
    def __init__(self):
        self.wall_offset = self.elapsed_seconds = 0.0
        self._read_count = 0

    def get_wall_time(self):
        self._read_count += 1
        return time.time() + self.wall_offset + self.elapsed_seconds

    def get_monotonic_time(self):
        return time.monotonic() + self.elapsed_seconds

    def add_event(self, history, age_days=0):
        event = history.add_event(age=age_days * DAY_SECONDS - self.wall_offset - self.elapsed_seconds)
        history.read_events()
        return event

    def advance(self, history, days=0, step_days=0):
        """Let `days` pass, step the wall clock, and wait until retention has run."""
        with history.writer._store_lock:  # so that both clocks are read on the same side of the change
            self.elapsed_seconds += days * DAY_SECONDS
            self.wall_offset += step_days * DAY_SECONDS
        expected_count = self._read_count + 2
        wait_until(lambda: self._read_count >= expected_count, 20)


@pytest.fixture
def clocks(monkeypatch):
    clocks = Clocks()
    sources = {"get_wall_time": clocks.get_wall_time, "get_monotonic_time": clocks.get_monotonic_time}
    monkeypatch.setattr(store, "RetentionClock", partial(RetentionClock, **sources))
    return clocks


def test_retention_deletes_expired_events_and_nothing_else(history):
    first = history.add_event(age=13 * DAY_SECONDS, clip=b"clip")
    second = history.add_event(age=11 * DAY_SECONDS)
    recent = history.add_event()
    history.publish(still_open := make_start(age=20 * DAY_SECONDS))
    history.wait_for_ids([still_open, first, second, recent])
    first_thumbnail, second_thumbnail = (history.directory / event.thumbnail for event in history.read_events()[1:3])
    foreign_paths = [first_thumbnail.with_name("120000Z-mine.jpg"), history.directory / "notes.txt"]
    for path in foreign_paths:
        path.write_text("mine")

    history.config["history"]["max_days"] = 10
    history.reload()
    history.wait_for_ids([still_open, recent])
    assert all(path.exists() for path in foreign_paths)
    assert list(first_thumbnail.parent.iterdir()) == foreign_paths[:1]
    assert not second_thumbnail.parent.parent.exists()


def test_retention_ignores_path_outside_the_layout(history, tmp_path):
    event = history.add_event()
    history.read_events()
    (outside := tmp_path / "outside.jpg").write_text("mine")
    with closing(sqlite3.connect(history.database_path)) as connection, connection:
        connection.execute("UPDATE files SET path = '../../outside.jpg'")
    assert history.writer.delete_event(event.id)
    assert outside.exists()


def test_retention_holds_size_oldest_first_whatever_the_timestamps(tmp_path):
    with History(tmp_path, max_megabytes=1) as history:
        events = [history.add_event(jpeg=50_000, age=age) for age in range(40)]  # the clock runs backwards
        wait_until(lambda: len(history.read_events()) < 20 and measure_directory(history.directory) <= 1e6, 20)
        kept_ids = get_ids(history.read_events())
        assert len(kept_ids) >= 12
        assert kept_ids[::-1] == [event.id for event in events[-len(kept_ids) :]]
        assert len(list_media_files(history.directory)) == len(kept_ids)


def test_retention_counts_the_database(tmp_path):
    with History(tmp_path) as history:
        last = [history.add_event(jpeg=None) for _ in range(3000)][-1]
        assert len(history.read_events()) == 3000
        assert measure_directory(history.directory) > 1.5e6
        history.config["history"]["max_megabytes"] = 1
        history.reload()
        wait_until(lambda: measure_directory(history.directory) <= 1e6 and history.writer.get_status().megabytes <= 1)
        kept_ids = get_ids(history.read_events())
        assert len(kept_ids) > 700
        assert kept_ids[-1] == last.id


def test_retention_makes_room_for_growing_clip_and_stops_it(tmp_path):
    with History(tmp_path, max_megabytes=2) as history:
        events = [history.add_event(jpeg=400_000) for _ in range(4)]
        history.wait_for_ids(events)
        history.publish(start := make_start())
        clip = history.writer.open_clip(start, history.settings.cameras["drive"])
        clip.file.write(bytes(700_000))
        history.wait_for_ids([*events[2:], start])
        assert not clip.should_stop
        clip.file.write(bytes(400_000))
        wait_until(lambda: clip.should_stop, 20)
        clip.close()
        history.publish(make_end(start))
        history.wait_for_ids([events[3], start])


def test_retention_counts_downtime(tmp_path, clocks):
    with History(tmp_path) as history:
        clocks.add_event(history, age_days=5)
        recent = clocks.add_event(history)
    clocks.wall_offset = 10 * DAY_SECONDS
    with history:
        history.wait_for_ids([recent])


@pytest.mark.parametrize("step_days", [30, 20_000, -30, -20_000])
def test_retention_survives_step_that_is_corrected(tmp_path, clocks, step_days):
    with History(tmp_path) as history:
        events = [clocks.add_event(history)]
    with history:
        clocks.advance(history, step_days=step_days)
        events.append(clocks.add_event(history))
        clocks.advance(history, days=0.5)
        clocks.advance(history, step_days=-step_days)
        clocks.advance(history, days=13)
        assert sorted(get_ids(history.read_events())) == sorted(event.id for event in events)
        clocks.advance(history, days=1)
        history.wait_for_ids([])


def test_retention_survives_start_in_the_far_future(tmp_path, clocks):
    with History(tmp_path) as history:
        event = clocks.add_event(history)
    clocks.wall_offset = 20_000 * DAY_SECONDS
    for _ in range(2):
        with history:
            clocks.advance(history)
            assert get_ids(history.read_events()) == [event.id]


def test_retention_keeps_event_from_1970_for_its_full_time(tmp_path, clocks):
    clocks.wall_offset = 100 - time.time()
    with History(tmp_path) as history:
        event = clocks.add_event(history)
        clocks.advance(history, days=7)
    clocks.wall_offset = 0
    with history:
        clocks.advance(history, days=6.9)
        assert get_ids(history.read_events()) == [event.id]
        clocks.advance(history, days=0.2)
        history.wait_for_ids([])

"""Durable messages, in order, from their creation until the broker acknowledges them.

An event message is written before it is sent, together with the metadata of its open event, so that every `start`
gets one `end` after a crash. So is a crossing. Other messages are written only if they have to wait. Disk I/O runs
on a worker thread, one job at a time; all other state belongs to the caller's thread.
"""

import logging
import math
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import count, islice
from pathlib import Path

from edgegmm.events.scene_states import CLOSING_KINDS
from edgegmm.mqtt.outbox.store import Contents, Entry, OutboxStore, Transaction
from edgegmm.mqtt.topics import build_camera_path
from edgegmm.payloads import Json, build_end_payload, encode, format_timestamp
from edgegmm.records import EndReason

log = logging.getLogger(__name__)

MAX_MESSAGES = 30_000
MAX_BYTES = 64_000_000
MAX_BYTES_IN_MEMORY = 16_000_000
MAX_CACHED_MESSAGES = 64  # in a longer queue, a payload is freed once it is written
SAVE_DELAY_SECONDS = 1.0  # an unacknowledged thumbnail or scene message is written after this time
OPEN_EVENT_PREFIX = "open/"
OPEN_SCENE_PREFIX = "scene/"  # its value is the closing message of a `covered` or `frozen`

type _EntrySet = dict[Entry, None]  # an ordered set
type _Completion = Callable[[], None]  # applies a disk job's outcome on the owner's thread


class Outbox:
    def __init__(
        self, directory: Path, notify: Callable[[], None] = lambda: None, on_open: Callable[[], None] = lambda: None
    ) -> None:
        """`notify` asks for a call to `poll`, from the worker thread. `on_open` follows each load of the file."""
        self.store = OutboxStore(directory)
        self.dropped_events = 0
        self.dropped_thumbnails = 0
        self.metadata: dict[str, Json] = {}  # saved with the entries; replace values, never mutate them
        self._notify = notify
        self._on_open = on_open
        self._entries: _EntrySet = {}
        self._thumbnails: _EntrySet = {}
        self._unsaved: _EntrySet = {}  # to be written at once
        self._deferred: _EntrySet = {}  # to be written after SAVE_DELAY_SECONDS
        self._requested: _EntrySet = {}  # to be read
        self._total_bytes = 0
        self._unsaved_bytes = 0
        self._removed_serials: list[int] = []
        self._saved_metadata: dict[str, Json] = {}
        self._serials = count()
        self._executor = ThreadPoolExecutor(1, "outbox")
        self._job: Future[_Completion] | None = None

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[Entry]:
        return iter(self._entries)

    def __contains__(self, entry: Entry) -> bool:
        return entry in self._entries

    @property
    def thumbnails(self) -> Collection[Entry]:
        return self._thumbnails

    @property
    def deadline(self) -> float:
        """The monotonic time at which `poll` has work, unless `notify` is called first."""
        if self._job:
            return math.inf
        if self._has_changes() or not self.store.is_open:
            return self.store.retry_time
        oldest = next(iter(self._deferred), None)
        return max(self.store.retry_time, oldest.created_time + SAVE_DELAY_SECONDS) if oldest else math.inf

    def is_saved(self, entry: Entry) -> bool:
        return entry not in self._unsaved and entry not in self._deferred

    def add_event(self, payload: Json) -> Entry:
        key = OPEN_EVENT_PREFIX + payload["id"]
        if payload["event_type"] == "end":
            self.metadata.pop(key, None)
        else:
            self.metadata[key] = payload | {"objects": []}
        path = build_camera_path(payload["camera"], "event")
        return self.add_entry(path, payload["event_type"], encode(payload), payload["id"])

    def add_scene_change(self, payload: Json) -> Entry:
        path = build_camera_path(payload["camera"], "scene")
        self.metadata.pop(f"{OPEN_SCENE_PREFIX}{payload['kind']}/{path}", None)
        if closing_kind := CLOSING_KINDS.get(payload["kind"]):
            self.metadata[f"{OPEN_SCENE_PREFIX}{closing_kind}/{path}"] = payload | {"kind": closing_kind}
        return self.add_entry(path, "scene", encode(payload))

    def add_entry(self, path: str, kind: str, payload: bytes, event_id: str = "") -> Entry:
        entry = Entry(next(self._serials), path, kind, event_id, len(payload), payload, time.monotonic())
        self._index_entry(entry)
        while self._unsaved_bytes > MAX_BYTES_IN_MEMORY:
            self._evict(self._deferred, self._unsaved)
        while self._total_bytes > MAX_BYTES or len(self) > MAX_MESSAGES:
            self._evict(self._thumbnails, self._entries)
        return entry

    def end_events(self, reason: EndReason, except_cameras: Collection[str] = ()) -> list[Entry]:
        """Add an `end` for each open event, and the closing message of each open scene state."""
        now = time.time()
        return [
            self.add_event(build_end_payload(payload, reason, now))
            if key.startswith(OPEN_EVENT_PREFIX)
            else self.add_scene_change(payload | {"time": format_timestamp(now)})
            for key, payload in self._get_open_metadata().items()
            if payload["camera"] not in except_cameras
        ]

    def request_payloads(self, entries: Iterable[Entry]) -> None:
        """Have `poll` read these payloads from disk. An entry that cannot be read is dropped."""
        self._requested |= {entry: None for entry in entries if entry.payload is None and entry in self}

    def release_payload(self, entry: Entry) -> None:
        if entry in self and self.is_saved(entry):
            entry.payload = None

    def remove_entry(self, entry: Entry) -> None:
        if entry not in self:
            return
        if self.is_saved(entry):
            self._removed_serials.append(entry.serial)
        self._mark_saved(entry)
        del self._entries[entry]
        self._thumbnails.pop(entry, None)
        self._requested.pop(entry, None)
        self._total_bytes -= entry.size

    def drop_entries(self, entries: Iterable[Entry], reason: str) -> None:
        """Remove undelivered entries, count them and log `reason`."""
        dropped = [entry for entry in entries if entry in self]
        for entry in dropped:
            self.remove_entry(entry)
        thumbnail_count = sum(entry.is_thumbnail for entry in dropped)
        self.dropped_thumbnails += thumbnail_count
        self.dropped_events += sum(entry.is_event for entry in dropped)
        if dropped:
            log.warning(
                "Dropped %d thumbnails and %d other messages: %s",
                thumbnail_count,
                len(dropped) - thumbnail_count,
                reason,
            )

    def poll(self, is_offline: bool = False) -> bool:
        """Start the next disk job without blocking, and return whether one finished.

        `is_offline` writes every entry at once.
        """
        has_finished = self._job is not None and self._job.done()
        if has_finished:
            self._finish_job()
        if not self._job and (job := self._prepare_job(is_offline)):
            self._job = self._executor.submit(job)
            self._job.add_done_callback(lambda _: self._notify())
        return has_finished

    def flush(self) -> None:
        """Block until everything is read and written, as far as the disk allows."""
        self._finish_job()
        for _ in range(4):  # open, read, write, write deferred
            if job := self._prepare_job(is_offline=True):
                job()()

    def close(self) -> None:
        """Close the file without writing pending changes."""
        self._executor.shutdown()
        self.store.close()

    def _get_open_metadata(self) -> dict[str, Json]:
        prefixes = (OPEN_EVENT_PREFIX, OPEN_SCENE_PREFIX)
        return {key: value for key, value in self.metadata.items() if key.startswith(prefixes)}

    def _has_changes(self) -> bool:
        return bool(self._unsaved or self._removed_serials) or self.metadata != self._saved_metadata

    def _finish_job(self) -> None:
        job, self._job = self._job, None
        if job:
            job.result()()

    def _prepare_job(self, is_offline: bool) -> Callable[[], _Completion] | None:
        """Return the next disk job, which touches only the store and so may run on the worker thread."""
        now = time.monotonic()
        if self._requested:
            entries = list(self._requested)
            self._requested.clear()
            return lambda: partial(self._apply_payloads, {entry: self.store.read_payload(entry) for entry in entries})
        if now < self.store.retry_time:
            return None
        if not self.store.is_open:
            return lambda: partial(self._recover, self.store.open())
        if self._has_changes():
            keys = self.metadata.keys() | self._saved_metadata.keys()
            transaction = Transaction(
                list(self._unsaved),
                list(self._removed_serials),
                {
                    key: self.metadata.get(key)
                    for key in keys
                    if self.metadata.get(key) != self._saved_metadata.get(key)
                },
                # fsync wears the card, and losing an update or a removal to a power cut loses no event.
                flush=is_offline or any(entry.kind != "update" for entry in self._unsaved),
                reclaim_space=not self._entries,
            )
        elif self._deferred and (is_offline or now >= self.deadline):
            transaction = Transaction(
                list(self._deferred)
            )  # separate, so a thumbnail that does not fit blocks no event
        else:
            return None
        return lambda: partial(self._apply_write, transaction, self.store.write(transaction))

    def _apply_payloads(self, payloads: dict[Entry, bytes | None]) -> None:
        for entry, payload in payloads.items():
            entry.payload = payload
        self.drop_entries((entry for entry in payloads if entry.payload is None), "the outbox file is corrupt")

    def _apply_write(self, transaction: Transaction, is_committed: bool) -> None:
        if not is_committed:
            return
        del self._removed_serials[: len(transaction.removed_serials)]
        merged = self._saved_metadata | transaction.metadata
        self._saved_metadata = {key: value for key, value in merged.items() if value is not None}
        for entry in transaction.added:
            if entry not in self:  # removed during the write
                self._removed_serials.append(entry.serial)
            self._mark_saved(entry)
            if entry.is_thumbnail or len(self) > MAX_CACHED_MESSAGES:
                entry.payload = None

    def _index_entry(self, entry: Entry) -> None:
        self._entries[entry] = None
        self._total_bytes += entry.size
        if entry.is_thumbnail:
            self._thumbnails[entry] = None
        if entry.payload is not None:
            (self._deferred if entry.kind in ("thumbnail", "scene") else self._unsaved)[entry] = None
            self._unsaved_bytes += entry.size

    def _mark_saved(self, entry: Entry) -> None:
        if not self.is_saved(entry):
            self._unsaved.pop(entry, None)
            self._deferred.pop(entry, None)
            self._unsaved_bytes -= entry.size

    def _evict(self, expendable: _EntrySet, entries: _EntrySet) -> None:
        """Drop the oldest `expendable` entry or, if there is none, a batch of `entries`."""
        if expendable:
            self.drop_entries([next(iter(expendable))], "the outbox is full")
            return
        batch_size = len(entries) // 200 + 1  # amortizes the scans
        # Only whole events, so that a `start` that was sent keeps its `end`.
        ended_ids = {entry.event_id for entry in entries if entry.kind == "end"}
        whole_ids = (
            entry.event_id
            for entry in entries
            if entry.is_crossing or (entry.kind == "start" and entry.event_id in ended_ids)
        )
        oldest_ids = set(islice(whole_ids, batch_size))
        evicted = (
            list(islice((entry for entry in entries if entry.kind == "scene"), batch_size))
            or [entry for entry in entries if entry.event_id in oldest_ids]
            or list(islice((entry for entry in entries if entry.kind == "update"), batch_size))
            or [min(entries, key=lambda entry: entry.kind == "clear")]
        )
        self.drop_entries(evicted, "the outbox is full")

    def _recover(self, contents: Contents | None) -> None:
        """Queue an earlier run's entries ahead of those added while the file was not open."""
        if contents is None:
            return
        self.drop_entries([entry for entry in self if entry.payload is None], "the outbox file was corrupt")
        newer_entries = list(self)
        newer_events = self._get_open_metadata()
        for entry in newer_entries:
            self.remove_entry(entry)
        self._removed_serials = []
        self._serials = count(contents.entries[-1].serial + 1 if contents.entries else 0)
        self._saved_metadata = contents.metadata
        self.metadata = dict(contents.metadata)
        for entry in contents.entries:
            self._index_entry(entry)
        self.end_events("interrupted")
        self.metadata |= newer_events
        for entry in newer_entries:
            entry.serial = next(self._serials)
            self._index_entry(entry)
        self._on_open()

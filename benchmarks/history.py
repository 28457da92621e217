"""Response times of the history with many events stored: the page's queries, and `edgegmm events`."""

import argparse
import itertools
import random
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from benchmarks.measurement import Cost, measure_command, print_machine, print_table
from edgegmm.payloads import build_event_payload, encode
from edgegmm.records import Thumbnail
from edgegmm.storage.history.clock import DAY_SECONDS
from edgegmm.storage.history.pending import EventUpdate
from edgegmm.storage.history.store import HistoryStore
from edgegmm.storage.history.views import CameraState, Configuration, View
from edgegmm.storage.state_directory import Owner
from tests.harness.daemon import EDGEGMM
from tests.history.factories import History, make_end, make_start
from tests.web.fake_backend import FakeBackend

CAMERA_COUNT = 8
DAY_COUNT = 13
REPEATS = 3


def fill_history(history, event_count):
    """Store events through the daemon's store, each with a thumbnail's row. No query opens the files."""
    rng = random.Random(0)
    settings = history.save()
    configuration = Configuration.from_settings(settings)
    views = {
        name: View.from_camera(CameraState.from_settings(name, camera), configuration)
        for name, camera in settings.cameras.items()
    }

    def make_update(index):
        camera = f"camera{rng.randrange(CAMERA_COUNT)}"
        zones = tuple(rng.sample(["gate", "path", "door"], rng.randrange(3)))
        start = make_start(camera, DAY_COUNT * DAY_SECONDS * (1 - index / event_count), zones)
        end = replace(make_end(start), zones=("rare",)) if index == 0 else make_end(start)
        return EventUpdate(end, encode(build_event_payload(end)), thumbnail=(Thumbnail(end.id, b""), views[camera]))

    history.directory.mkdir(parents=True)
    store = HistoryStore(history.directory, Owner.from_settings(settings, history.config_path))
    store.write_messages(map(make_update, range(event_count)))
    with store._database.begin_transaction(flush=False) as connection:
        connection.execute("UPDATE files SET size = 0")
    store.close()
    return store.database_path.stat().st_size


def measure_request(backend, **query):
    costs = []
    for _ in range(REPEATS):
        start_time = time.perf_counter()
        start_cpu = time.process_time()
        page = backend.send_request("/api/history", **query).json
        costs.append(Cost(time.perf_counter() - start_time, time.process_time() - start_cpu))
    return len(page["events"]), max(costs)


def generate_page_rows(history):
    day_start = time.time() - 7 * DAY_SECONDS
    days = {"": {}, "one day": {"since": day_start, "until": day_start + DAY_SECONDS}}
    with history, FakeBackend() as backend:
        backend.get_history = lambda: history.writer
        backend.get_cameras = lambda: history.settings.cameras
        for camera, zone, day in itertools.product(["", "camera1", "idle"], ["", "gate", "rare"], days):
            count, cost = measure_request(backend, camera=camera, zone=zone, **days[day])
            yield f"Page: {', '.join(filter(None, (camera, zone, day))) or 'all'} ({count} events)", cost


def generate_command_rows(history):
    for options in ("--since 1h", "--since 12h", "--since 12h --json", "--since 7d --camera camera1 --json"):
        command = *EDGEGMM, "events", "--config", history.config_path, *options.split()
        yield f"`events {options}`", measure_command(*command, repeats=REPEATS)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=100_000)
    arguments = parser.parse_args()
    names = [*(f"camera{number}" for number in range(CAMERA_COUNT)), "idle"]
    print_machine()
    with tempfile.TemporaryDirectory() as directory:
        history = History(Path(directory), cameras={name: {"source": f"rtsp://{name}.example/"} for name in names})
        size = fill_history(history, arguments.events)
        rows = [*generate_page_rows(history), *generate_command_rows(history)]
    print_table(
        f"{arguments.events:,} events over {DAY_COUNT} days, in a database of {size / 1e6:.0f} MB",
        (f"Query (page: slowest of {REPEATS}; command: fastest)", "Seconds", "CPU seconds"),
        [(label, *cost.table_cells) for label, cost in rows],
    )


if __name__ == "__main__":
    main()

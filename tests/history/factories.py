"""A history sink that is driven directly, with no camera."""

import json
import os
import random
import subprocess
import sys
import time
import uuid
from contextlib import closing
from dataclasses import replace

import numpy as np
import yaml

from edgegmm.daemon.history_sink import HistorySink
from edgegmm.imaging.jpeg import encode_jpeg
from edgegmm.records import FULL_FRAME, Event, FrameResult, Thumbnail
from edgegmm.settings.loader.load import load_settings
from edgegmm.storage.history.reader import EventFilter, HistoryReader
from tests.factories import make_track
from tests.harness.mosquitto import wait_until

SOURCE = "rtsp://camera.example/sub"


def make_start(camera="drive", age=0.0, zones=()):
    started_at = time.time() - age
    return Event("start", uuid.uuid4().hex, 0, camera, started_at, started_at, 1.0, 0.0, zones, (make_track(),))


def make_end(start):
    return replace(start, event_type="end", sequence=1, wall_time=start.wall_time + 4, duration=4.0, reason="quiet")


def make_white_jpeg(region=FULL_FRAME):
    return encode_jpeg(np.full((120, 160, 3), 255, np.uint8), region=region)


def read_events(database_path, **selection):
    with closing(HistoryReader(database_path)) as reader:
        return reader.list_events(EventFilter(**selection), newest_first=False)


def run_events(history, *arguments, python=(), status=0, **environment):
    """Run `edgegmm events` on `history.config_path`."""
    command = [sys.executable, *python, "-m", "edgegmm", "events", "--config", history.config_path, *arguments]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60, env=os.environ | environment)
    assert result.returncode == status, result.stderr
    return result


def list_messages(history, *arguments, **environment):
    return [json.loads(line) for line in run_events(history, "--json", *arguments, **environment).stdout.splitlines()]


def list_media_files(directory):
    return sorted(str(path.relative_to(directory)) for path in directory.glob("*/*/*"))


def measure_directory(directory):
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())


def get_ids(stored_events):
    return [event.message["id"] for event in stored_events]


class History:
    """`config` is the configuration file's content. `start` after `stop` is a restart."""

    def __init__(self, root, name="config", cameras=None, **history):
        root.mkdir(parents=True, exist_ok=True)
        self.directory = history.pop("directory", root / "disk" / "history")
        self.config_path = root / f"{name}.yaml"
        self.config = {
            "mqtt": {"base_topic": name},
            "state_dir": str(root / f"{name}-state"),
            "history": {"directory": str(self.directory), **history},
            "cameras": cameras or {"drive": {"source": SOURCE}},
        }
        (root / f"{name}-state").mkdir(exist_ok=True)
        self.sink = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    @property
    def writer(self):
        return self.sink.writer

    def save(self):
        self.config_path.write_text(yaml.safe_dump(json.loads(json.dumps(self.config))))
        self.settings = load_settings(self.config_path)
        return self.settings

    def start(self, wait=True):
        self.sink = HistorySink(self.save(), self.config_path)
        if wait:
            self.database_path = wait_until(self.writer.get_database_path, 20)
        return self

    def stop(self):
        self.sink.close()

    def reload(self):
        self.sink.configure(self.save())

    def publish(self, event, jpeg=None, **fields):
        thumbnail = jpeg and Thumbnail(event.id, jpeg)
        self.sink.publish_result(event.camera, None, FrameResult(True, events=(event,), thumbnail=thumbnail, **fields))

    def add_event(self, jpeg=b"jpeg", clip=None, **options):
        """Publish a whole event, and return its `end`. `jpeg` is its thumbnail, or a size in bytes."""
        start = make_start(**options)
        self.publish(start, random.Random(0).randbytes(jpeg) if isinstance(jpeg, int) else jpeg)
        if clip:
            clip_file = self.writer.open_clip(start, self.settings.cameras[start.camera])
            clip_file.file.write(clip)
            clip_file.close()
        self.publish(end := make_end(start))
        return end

    def read_events(self, **selection):
        """Wait until the queue is written."""
        wait_until(lambda: not self.writer.get_status().queued, 20, lambda: self.writer.get_status())
        return read_events(self.writer.get_database_path(), **selection)

    def wait_for_clips(self):
        """Wait until every closed clip can be served."""
        self.read_events()
        wait_until(lambda: not self.writer._clips, 20)

    def wait_for_ids(self, events):
        expected = [event.id for event in events]
        wait_until(lambda: get_ids(self.read_events()) == expected, 20, lambda: (get_ids(self.read_events()), expected))

"""A scene with far more objects than any real one."""

import numpy as np
import psutil
import pytest

from tests.harness.daemon import BASE, Daemon
from tests.synthetic_video import Scene
from tests.synthetic_video.encoding import write_video

pytestmark = pytest.mark.slow


def generate_swarm(scene, start_time):
    """Yield frames with 900 squares that move to the right from `start_time`."""
    rows, columns = np.indices(scene.size[::-1])
    for sample in scene.render_samples():
        if sample.time >= start_time:
            sample.image[(rows % 16 < 6) & ((columns - round(20 * sample.time)) % 16 < 6)] = (255, 0, 255)
        yield sample.image


def test_daemon_bounds_message_size_and_memory_for_a_swarm(tmp_path, broker, subscriber):
    scene = Scene(20, size=(640, 360))
    video = write_video(tmp_path / "swarm.mp4", generate_swarm(scene, start_time=14), scene.fps, bit_rate=4e6)
    with Daemon(tmp_path, broker, {"a": {"source": str(video), "min_area": 0.00005}}) as daemon:
        subscriber.wait_for_message(f"{BASE}/a/stats", lambda message: message.json["online"])
        before = psutil.Process(daemon.process.pid).memory_info().rss
        subscriber.wait_for_message(f"{BASE}/a/stats", lambda message: message.json["cause"] == "ended", 60)
        assert psutil.Process(daemon.process.pid).memory_info().rss < before + 50e6
    assert max(len(message.json["objects"]) for message in subscriber.get_messages(f"{BASE}/a/event")) == 32
    assert "Traceback" not in daemon.log

"""The long-running programs that are measured, all on loopback: the daemon, and Debian's `motion`."""

import shutil
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.harness.daemon import BASE, COLD_START_TIMEOUT, Daemon
from tests.harness.mosquitto import wait_until

SETTLE_SECONDS = 6  # for learning, and for the first events

# Debian's own motion.conf, less everything that it would serve, draw or record.
MOTION_CONFIG = """
netcam_url {url}
netcam_params rtsp_transport=tcp
width {width}
height {height}
framerate {fps}
threshold 1500
despeckle_filter EedDl
text_right ""
picture_output off
movie_output off
webcontrol_port 0
stream_port 0
target_dir {directory}
log_level 6
"""


@contextmanager
def run_process(*command, log):
    with log.open("w") as output:
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output)
    try:
        yield process
    except AssertionError as error:  # a wait timed out
        raise SystemExit(f"{error}\n{log.read_text()[-3000:]}") from error
    finally:
        process.kill()
        process.wait()


class MonitoredDaemon(Daemon):
    """The daemon at default settings, but for `sections`, with a subscriber. Entering waits for every camera."""

    def __init__(self, directory, broker, url, camera_count=1, **sections):
        sources = {f"camera{number}": {"source": url} for number in range(camera_count)}
        super().__init__(tempfile.mkdtemp(dir=directory), broker, sources, **sections)
        self._broker = broker

    def __enter__(self):
        with ExitStack() as stack:
            self.subscriber = stack.enter_context(self._broker.open_subscriber(f"{BASE}/#"))
            start_time = time.monotonic()
            self.start(wait=False)
            stack.push(super().__exit__)
            online_messages = self._wait_for_each_camera(
                "status", lambda message: message.text == "online" and not message.retain, 0
            )
            self.start_seconds = max(message.time for message in online_messages) - start_time
            self._exit_stack = stack.pop_all()
        return self

    def __exit__(self, *failure):
        self._exit_stack.__exit__(*failure)

    def get_analysed_fps(self):
        """Return the mean `fps` of each camera's next stats message, and assert that none is zero."""
        rates = [
            report.json["fps"] for report in self._wait_for_each_camera("stats", None, self.subscriber.count_messages())
        ]
        assert all(rates), "a camera was not being analysed"
        return sum(rates) / len(rates)

    def _wait_for_each_camera(self, topic, expected, after):
        topics = [f"{BASE}/{camera}/{topic}" for camera in self.config["cameras"]]
        return [self.subscriber.wait_for_message(topic, expected, COLD_START_TIMEOUT, after) for topic in topics]


def fill_kernel_cache(directory, broker, url):
    """Run the daemon once, so that compilation affects neither start time nor memory in a measurement."""
    with MonitoredDaemon(directory, broker, url):
        time.sleep(SETTLE_SECONDS)


@contextmanager
def run_motion(directory, url, stream, is_busy=True):
    """Yield the `motion` process once it has connected and, if the scene `is_busy`, has started an event."""
    if not shutil.which("motion"):
        raise SystemExit("Debian's `motion` package is needed: scripts/benchmark installs it")
    directory = Path(tempfile.mkdtemp(dir=directory))
    config = directory / "motion.conf"
    log = directory / "log"
    width, height = stream.size
    config.write_text(MOTION_CONFIG.format(url=url, width=width, height=height, fps=stream.fps, directory=directory))
    with run_process("motion", "-n", "-c", config, log=log) as process:
        expected = "starting event" if is_busy else ") connected"
        wait_until(lambda: expected in log.read_text(), 90, lambda: f"motion did not log {expected!r}")
        yield process

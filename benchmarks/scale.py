"""Whether cost is flat: per camera from 1 to 32 cameras, and per pixel from 320x240 to 4K."""

import argparse
import tempfile
import time

from benchmarks import kernel
from benchmarks.clips import SUBSTREAM, StreamFormat, add_video_argument, write_clip
from benchmarks.measurement import measure_load, print_machine, print_table
from benchmarks.processes import SETTLE_SECONDS, MonitoredDaemon
from tests.harness.mosquitto import Mosquitto
from tests.harness.rtsp import RtspServer

PARTS = ["cameras", "sizes"]
SIZES = ["320x240", "640x360", "1280x720", "1920x1080", "3840x2160"]


def measure_daemon(directory, clip, camera_count, seconds):
    """Return the daemon's Load, and the mean analysed frame rate of its cameras."""
    with (
        Mosquitto(directory) as broker,
        RtspServer(clip) as server,
        MonitoredDaemon(directory, broker, server.url, camera_count) as daemon,
    ):
        time.sleep(SETTLE_SECONDS)
        return measure_load([daemon.process], seconds)[0], daemon.get_analysed_fps()


def generate_camera_rows(directory, arguments):
    clip = write_clip(directory, SUBSTREAM, arguments.video)
    measure_daemon(directory, clip, 1, seconds=1)  # compiling would show in the first row's memory
    for count in arguments.cameras:
        load, fps = measure_daemon(directory, clip, count, arguments.seconds)
        yield (
            count,
            f"{load.cpu_percent:.1f}",
            f"{load.cpu_percent / count:.2f}",
            f"{fps:.1f}",
            f"{load.resident_mb:.0f}",
        )


def generate_size_rows(directory, arguments):
    for width, height in arguments.sizes:
        stream = StreamFormat((width, height), 10)
        clip = write_clip(directory, stream, arguments.video, seconds=6)
        (timing,) = kernel.time_videos([clip], frames=100)
        load, fps = measure_daemon(directory, clip, 1, arguments.seconds)
        per_pixel = load.cpu_percent / 100 * 1e9 / (width * height * stream.fps)
        yield stream, *(f"{n:.2f}" for n in (timing.bare, timing.whole, per_pixel, load.cpu_percent)), f"{fps:.1f}"


def parse_size(text):
    width, height = map(int, text.split("x"))
    return width, height


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_video_argument(parser)
    parser.add_argument("--cameras", nargs="+", type=int, default=[1, 2, 4, 8, 16, 32])
    parser.add_argument("--sizes", nargs="+", type=parse_size, default=list(map(parse_size, SIZES)), metavar="WxH")
    parser.add_argument("--seconds", type=float, default=12, help="length of each live measurement (default: 12)")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    arguments = parser.parse_args()
    print_machine()
    with tempfile.TemporaryDirectory() as directory:
        if "cameras" in arguments.only:
            heading = ["Cameras", "% of a core", "% a camera", "Analysed fps", "Resident MB"]
            print_table(f"Cameras, each {SUBSTREAM}", heading, generate_camera_rows(directory, arguments))
        if "sizes" in arguments.only:
            heading = ["Stream", "Bare, ns", "Whole `apply`, ns", "Daemon, ns", "Daemon, % of a core", "Analysed fps"]
            print_table("Sizes, per pixel of the source", heading, generate_size_rows(directory, arguments))


if __name__ == "__main__":
    main()

"""The headline table: the kernel beside MOG2, and the whole daemon beside `motion` on the same RTSP stream."""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean

import cv2

import edgegmm
from benchmarks import kernel
from benchmarks.clips import (
    MAIN_STREAM,
    SUBSTREAM,
    StreamFormat,
    add_video_argument,
    make_close_up_scene,
    make_empty_scene,
    write_clip,
)
from benchmarks.measurement import measure_command, measure_load, print_machine, print_table
from benchmarks.methods import METHODS
from benchmarks.processes import SETTLE_SECONDS, MonitoredDaemon, fill_kernel_cache, run_motion, run_process
from tests.harness.daemon import EDGEGMM
from tests.harness.mosquitto import Mosquitto
from tests.harness.rtsp import RtspServer

STREAMS = {"substream": SUBSTREAM, "1080p": MAIN_STREAM}
SCENES = ("busy", "empty")
PARTS = ["kernel", "methods", "compile", *(f"{name}-{scene}" for name in STREAMS for scene in SCENES), "narrow"]
TIMED_METHODS = ("`stauffer_grimson`", "`weight_mean`", "`online_em`, hard")
SMALL_STREAM = StreamFormat((160, 120), 15)
EXTRA_CAMERA_COUNT = 2
ONE_ZONE = {"zones": {"left": {"coordinates": "0,0,0.5,0,0.5,1,0,1"}}}
UNENTERED_ZONE = {"zones": {"corner": {"coordinates": "0,0,0.1,0,0.1,0.1,0,0.1"}}, "required_zones": ["corner"]}


def generate_kernel_rows(videos, close_up_video, target, variables):
    *timings, close_up = kernel.time_videos([*videos, close_up_video], variables=variables)
    mean = kernel.compute_mean_timing(timings)
    min_speedup = min(timing.whole_gain for timing in timings)
    yield (
        f"Bare step, {target}",
        f"{mean.bare:.2f} ns a pixel",
        f"MOG2, no shadows: {mean.mog2_without_shadows:.2f}",
        f"{mean.bare_gain:.1f}x as fast",
    )
    yield (
        f"All of `apply`, {target}",
        f"{mean.whole:.2f} ns a pixel",
        f"MOG2: {mean.mog2:.2f}",
        f"{mean.whole_gain:.1f}x as fast; {min_speedup:.1f}x on the worst video",
    )
    yield (
        f"All of `apply`, {target}, {SMALL_STREAM}, mostly foreground",
        f"{close_up.whole:.2f} ns a pixel",
        f"MOG2: {close_up.mog2:.2f}",
        f"{close_up.whole_gain:.1f}x as fast",
    )


def generate_method_rows(videos):
    def make_subtractors(fps):
        methods = [edgegmm.BackgroundSubtractor(fps=fps, clean=False, **METHODS[name]) for name in TIMED_METHODS]
        return [*methods, cv2.createBackgroundSubtractorMOG2(detectShadows=False)]

    timings = [kernel.time_subtractors(video, make_subtractors) for video in videos]
    *means, mog2 = map(geometric_mean, zip(*timings, strict=True))
    for name, mean in zip(TIMED_METHODS, means, strict=True):
        yield (
            f"Bare step, {name}",
            f"{mean:.2f} ns a pixel",
            f"MOG2, no shadows: {mog2:.2f}",
            f"{mog2 / mean:.1f}x as fast",
        )


def measure_compile_row(directory):
    cost = measure_command(*EDGEGMM, "compile", env={**os.environ, "NUMBA_CACHE_DIR": tempfile.mkdtemp(dir=directory)})
    return "First compile", f"{cost.wall_seconds:.0f} s; {cost.cpu_seconds:.0f} s of CPU", "", ""


def run_decoder(directory, url):
    return run_process(sys.executable, "-m", "benchmarks.decoding", url, log=directory / "decoding.log")


def format_cpu_row(label, fps, daemon_load, motion_load, decoder_load):
    return (
        f"CPU, {label}",
        f"{daemon_load.cpu_percent:.2f}% of a core, analysing {fps:.1f} fps",
        f"motion: {motion_load.cpu_percent:.2f}%; plain decoding: {decoder_load.cpu_percent:.2f}%",
        f"{daemon_load.cpu_percent / motion_load.cpu_percent:.2f}x of motion",
    )


def generate_empty_rows(directory, stream, video, seconds, defaults):
    clip = write_clip(directory, stream, video, make_scene=make_empty_scene)
    keyframe_directory = Path(tempfile.mkdtemp(dir=directory))
    keyframe_defaults = defaults | {"idle_keyframes": True}
    with (
        Mosquitto(directory) as broker,
        Mosquitto(keyframe_directory) as keyframe_broker,
        RtspServer(clip) as camera,
        MonitoredDaemon(directory, broker, camera.url, defaults=defaults) as daemon,
        MonitoredDaemon(directory, keyframe_broker, camera.url, defaults=keyframe_defaults) as keyframe_daemon,
        run_motion(directory, camera.url, stream, is_busy=False) as peer,
        run_decoder(directory, camera.url) as decoder,
    ):
        time.sleep(SETTLE_SECONDS)
        processes = [daemon.process, keyframe_daemon.process, peer, decoder]
        load, keyframe_load, *peer_loads = measure_load(processes, seconds)
        yield format_cpu_row(f"{stream}, empty", daemon.get_analysed_fps(), load, *peer_loads)
        keyframe_fps = keyframe_daemon.get_analysed_fps()
        yield format_cpu_row(f"{stream}, empty, `idle_keyframes`", keyframe_fps, keyframe_load, *peer_loads)


def generate_busy_rows(directory, stream, video, seconds, defaults):
    with Mosquitto(directory) as broker, RtspServer(write_clip(directory, stream, video)) as camera:
        fill_kernel_cache(directory, broker, camera.url)
        with MonitoredDaemon(
            directory, broker, camera.url, 1 + EXTRA_CAMERA_COUNT, defaults=defaults
        ) as multi_camera_daemon:
            (multi_camera_load,) = measure_load([multi_camera_daemon.process], SETTLE_SECONDS)
        camera.restart()  # so that the daemon's first frame is a keyframe
        with (
            MonitoredDaemon(directory, broker, camera.url, defaults=defaults) as daemon,
            run_motion(directory, camera.url, stream) as peer,
            run_decoder(directory, camera.url) as decoder,
        ):
            time.sleep(SETTLE_SECONDS)
            daemon_load, motion_load, decoder_load = measure_load([daemon.process, peer, decoder], seconds)
            fps = daemon.get_analysed_fps()

    mb_per_camera = (multi_camera_load.resident_mb - daemon_load.resident_mb) / EXTRA_CAMERA_COUNT
    yield format_cpu_row(f"{stream}, busy", fps, daemon_load, motion_load, decoder_load)
    yield (
        f"Wake-ups, {stream}",
        f"{daemon_load.wakeups_per_second:.0f} a second",
        f"motion: {motion_load.wakeups_per_second:.0f}",
        "",
    )
    yield (
        f"Resident memory, {stream}",
        f"{daemon_load.resident_mb:.0f} MB, and {mb_per_camera:.0f} for each further camera",
        f"motion: {motion_load.resident_mb:.0f} MB",
        "",
    )
    yield f"Start to first analysed frame, {stream}", f"{daemon.start_seconds:.2f} s", "", ""


def generate_rows(directory, arguments):
    parts = arguments.only
    if "compile" in parts:
        yield measure_compile_row(directory)
    if {"kernel", "narrow", "methods"}.intersection(parts):
        videos = arguments.kernel_videos or [arguments.video or write_clip(directory, SUBSTREAM)]
        close_up_video = write_clip(directory, SMALL_STREAM, make_scene=make_close_up_scene)
        for part, target in zip(("kernel", "narrow"), kernel.get_cpu_targets().items(), strict=False):
            if part in parts:
                yield from generate_kernel_rows(videos, close_up_video, *target)
        if "methods" in parts:
            yield from generate_method_rows(videos)
    for name, stream in STREAMS.items():
        if f"{name}-busy" in parts:
            yield from generate_busy_rows(directory, stream, arguments.video, arguments.seconds, arguments.defaults)
        if f"{name}-empty" in parts:
            yield from generate_empty_rows(
                directory, stream, arguments.empty_video, arguments.seconds, arguments.defaults
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_video_argument(parser)
    parser.add_argument("--empty-video", type=Path, help="footage of an empty scene (default: generated)")
    parser.add_argument("--kernel-videos", nargs="+", type=Path, help="other footage for the kernel's rows")
    parser.add_argument("--seconds", type=float, default=20, help="length of each live measurement (default: 20)")
    parser.add_argument(
        "--no-zone", dest="defaults", action="store_const", const={}, default=ONE_ZONE, help="give the camera no zone"
    )
    parser.add_argument(
        "--outside-zone",
        dest="defaults",
        action="store_const",
        const=UNENTERED_ZONE,
        help="give the camera a required zone that no object enters, as beside a busy road",
    )
    parser.add_argument(
        "--only", nargs="+", choices=PARTS, default=PARTS[:-1], help="default: all but `narrow`, for SSE 4.2"
    )
    arguments = parser.parse_args()
    print_machine()
    with tempfile.TemporaryDirectory() as directory:
        title = "With a zone" if arguments.defaults else "At default settings"
        print_table(title, ["Measure", "edgegmm", "Peer", "Ratio"], generate_rows(Path(directory), arguments))


if __name__ == "__main__":
    main()

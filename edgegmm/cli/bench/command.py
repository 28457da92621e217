"""`edgegmm bench`: the CPU and memory cost of one camera at each common resolution, and the capacity of this host.

Generated H.264, encoded as cameras do, goes through the real decoder and pipeline. Costs are CPU time, so other
load on the host has little effect.
"""

import json
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Generator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, replace
from itertools import islice
from pathlib import Path

import cv2
import psutil
from tqdm import tqdm

from edgegmm.capture.file_reader import VideoFileReader
from edgegmm.cli.bench.clips import (
    BUSY_SECONDS,
    KEYFRAME_SECONDS,
    QUIET_SECONDS,
    STREAM_FORMATS,
    StreamFormat,
    repeat_clip,
    write_clips,
)
from edgegmm.pipeline import Pipeline
from edgegmm.records import FrameResult
from edgegmm.settings.schema.camera import CameraSettings

# The remainder covers costs that a file does not incur (network, per-frame wake-ups) and the host's other load.
CPU_FRACTION = 0.5
MEMORY_FRACTION = 0.8
MAX_ROUNDS = 5  # with more, the model would learn the repeated objects as background
IDLE_GOP_COUNT = 12  # the last third is timed; the model learns in the rest
MB = 1e6


@dataclass(frozen=True)
class StreamResult:
    width: int
    height: int
    fps: int
    quiet_cores: float
    busy_cores: float
    memory_mb: float
    cameras: int
    limited_by: str
    idle_keyframes_cores: float = 0.0


class _SimulatedCamera:
    """One pipeline that receives successive clips as a continuous stream."""

    def __init__(self, settings: CameraSettings) -> None:
        self._pipeline = Pipeline("bench", settings)
        self._time_offset = 0.0

    def analyse_clip(self, reader: VideoFileReader, seconds: float) -> Generator[FrameResult]:
        time_offset = self._time_offset
        self._time_offset += seconds
        for frame in reader.read_frames(
            lambda stream_time: self._pipeline.should_analyse_frame(time_offset + stream_time)
        ):
            yield self._pipeline.step(replace(frame, stream_time=time_offset + frame.stream_time))

    def measure_clip(self, clip: Path, seconds: float) -> tuple[float, bool]:
        """Return the CPU cores used, and whether the model was still learning at the last frame."""
        with VideoFileReader(clip, self._pipeline.settings) as reader:
            start_time = time.process_time()
            learning = [
                bool(result.detector_output and result.detector_output.learning)
                for result in self.analyse_clip(reader, seconds)
            ]
            return (time.process_time() - start_time) / seconds, any(learning[-1:])

    def learn_background(self, quiet_clip: Path) -> None:
        while self.measure_clip(quiet_clip, QUIET_SECONDS)[1]:
            pass


def run_bench(
    settings: CameraSettings,
    *,
    seconds: float = 30.0,
    as_json: bool = False,
    streams: tuple[StreamFormat, ...] = STREAM_FORMATS,
) -> None:
    """`seconds` limits the repetitions; each stream is measured at least once."""
    cv2.setNumThreads(1)
    settings = settings.model_copy(update={"detect": True})
    core_count = len(os.sched_getaffinity(0))
    free_mb = psutil.virtual_memory().available / MB
    deadline = time.monotonic() + seconds
    results: list[StreamResult] = []
    with ExitStack() as stack:
        clip_directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="edgegmm-bench-")))
        # Memory that the encoder freed in this process would be reused, and hide a camera's RSS growth.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as encoder:
            encoded_clips = encoder.map(write_clips, streams, [clip_directory] * len(streams))
            clips = list(tqdm(encoded_clips, "Making footage", len(streams), leave=False, disable=None))
        for index in tqdm([0, *range(len(streams))], "Measuring", leave=False, disable=None):
            time_budget = (deadline - time.monotonic()) / (len(streams) - index) if results else 0
            quiet_cores, busy_cores, memory_mb = _measure_stream(settings, *clips[index], time_budget, stack)
            measurements = round(quiet_cores, 5), round(busy_cores, 5), round(memory_mb, 1)
            limits = estimate_capacity(max(quiet_cores, busy_cores), memory_mb, core_count, free_mb)
            results.append(StreamResult(*streams[index][:3], *measurements, *limits))
        del results[0]  # a warm-up run, which loaded the kernels and libraries
        # Last, since the memory that it frees would hide a camera's RSS growth.
        results = [
            replace(result, idle_keyframes_cores=round(_measure_idle_keyframes(settings, quiet_clip), 5))
            for result, (quiet_clip, _) in zip(results, clips, strict=True)
        ]
    if as_json:
        print(
            json.dumps({"cores": core_count, "free_memory_mb": round(free_mb), "streams": list(map(asdict, results))})
        )
    else:
        print(_format_table(results, settings, core_count, free_mb))


def _measure_stream(
    settings: CameraSettings, quiet_clip: Path, busy_clip: Path, seconds: float, cleanup_stack: ExitStack
) -> tuple[float, float, float]:
    """Return the median cores used on `quiet_clip` and on `busy_clip`, and the RSS growth in megabytes."""
    deadline = time.monotonic() + seconds
    initial_rss = psutil.Process().memory_info().rss
    camera = _SimulatedCamera(settings)
    camera.learn_background(quiet_clip)
    rounds: list[tuple[float, float]] = []
    while not rounds or (len(rounds) < MAX_ROUNDS and time.monotonic() < deadline):
        camera.measure_clip(quiet_clip, QUIET_SECONDS)  # lets the analysis rate return to idle
        rounds.append(
            (camera.measure_clip(quiet_clip, QUIET_SECONDS)[0], camera.measure_clip(busy_clip, BUSY_SECONDS)[0])
        )
    # The decoder stays open until `cleanup_stack` closes, so that the next stream cannot reuse its memory.
    frame_results = camera.analyse_clip(cleanup_stack.enter_context(VideoFileReader(busy_clip, settings)), BUSY_SECONDS)
    list(islice(frame_results, 5))
    cleanup_stack.enter_context(closing(frame_results))
    quiet_cores, busy_cores = map(statistics.median, zip(*rounds, strict=True))
    return quiet_cores, busy_cores, (psutil.Process().memory_info().rss - initial_rss) / MB


def _measure_idle_keyframes(settings: CameraSettings, quiet_clip: Path) -> float:
    """Return the cores used on the empty scene with `idle_keyframes` on."""
    pipeline = Pipeline("bench", settings.model_copy(update={"idle_keyframes": True}))
    cpu_times: dict[int, float] = {}  # at the start of each GOP

    def should_analyse_frame(stream_time: float) -> bool:
        cpu_times.setdefault(int(round(stream_time, 3) // KEYFRAME_SECONDS), time.process_time())
        return pipeline.should_analyse_frame(stream_time)

    with VideoFileReader(repeat_clip(quiet_clip, IDLE_GOP_COUNT + 1), settings) as reader:
        for frame in reader.read_frames(should_analyse_frame, pipeline):
            pipeline.step(frame)
    timed_count = IDLE_GOP_COUNT // 3
    return (cpu_times[IDLE_GOP_COUNT] - cpu_times[IDLE_GOP_COUNT - timed_count]) / (timed_count * KEYFRAME_SECONDS)


def estimate_capacity(
    cores_per_camera: float, mb_per_camera: float, core_count: int, free_mb: float
) -> tuple[int, str]:
    """Return the number of cameras that fit, and the limiting resource."""
    if cores_per_camera > 1:  # a camera is decoded on one core
        return 0, "CPU"
    cpu_limit, memory_limit = (
        CPU_FRACTION * core_count / cores_per_camera,
        MEMORY_FRACTION * free_mb / max(mb_per_camera, 1),
    )
    return (int(cpu_limit), "CPU") if cpu_limit <= memory_limit else (int(memory_limit), "memory")


def _format_table(results: list[StreamResult], settings: CameraSettings, core_count: int, free_mb: float) -> str:
    lines = [
        f"Cores: {core_count}. Free memory: {free_mb:.0f} MB. Model: {settings.model.algorithm}, at up to "
        f"{settings.fps:g} frames a second.",
        "",
        f"{'H.264 stream':<22}{'keyframes':>10}{'quiet':>8}{'busy':>8}{'memory':>10}{'cameras':>10}  limited by",
    ]
    for result in results:
        name = f"{result.width}x{result.height} at {result.fps} fps"
        lines.append(
            f"{name:<22}{result.idle_keyframes_cores:>10.1%}"
            f"{result.quiet_cores:>8.1%}{result.busy_cores:>8.1%}{result.memory_mb:>7.0f} MB"
            f"{result.cameras:>10}  {result.limited_by}"
        )
    lines += [
        "",
        "Quiet and busy are one camera's share of one core, decoding included, read from a file.",
        "Keyframes is quiet with `idle_keyframes: true`, where an event can be one keyframe interval late "
        f"({KEYFRAME_SECONDS} s here), and a shorter visit missed.",
        f"Cameras is an estimate: how many fit, all busy at once, in {CPU_FRACTION:.0%} of the cores and "
        f"{MEMORY_FRACTION:.0%} of the free memory.",
    ]
    return "\n".join(lines)

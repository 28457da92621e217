"""Plays clips through the pipeline on all cores, as `replay` does."""

import multiprocessing
from collections.abc import Callable, Sequence

import cv2

from benchmarks.evaluation.clips import Clip, Span
from benchmarks.evaluation.scoring import QUIET_SECONDS
from edgegmm.pipeline import Pipeline
from edgegmm.settings.schema.camera import CameraSettings
from edgegmm.tracking.confirmation import ConfirmationParameters

_jobs: list[Callable[[], object]] = []


def play_clip(
    clip: Clip,
    parameters: ConfirmationParameters | None = None,
    on_frame: Callable[[Pipeline, float], None] | None = None,
    **settings: object,
) -> list[Span]:
    """Return the stream times of each event's `start` and `end` messages."""
    pipeline = Pipeline("camera", CameraSettings(quiet_seconds=QUIET_SECONDS, thumbnail=False, **settings))
    if parameters:
        pipeline.detector.parameters = parameters
    events = []
    for frame in clip.read_frames(pipeline.should_analyse_frame):
        events += pipeline.step(frame).events
        if on_frame:
            on_frame(pipeline, frame.stream_time)
    events += pipeline.finish("source_ended").events
    starts = [event.stream_time for event in events if event.event_type == "start"]
    ends = [event.stream_time for event in events if event.event_type == "end"]
    return list(zip(starts, ends, strict=True))


def _run_job(index: int) -> object:
    return _jobs[index]()


def run_in_parallel[Result](jobs: Sequence[Callable[[], Result]]) -> list[Result]:
    """The first job runs here, so that the forked workers inherit its kernels. Jobs need not be picklable."""
    cv2.setNumThreads(0)
    _jobs[:] = jobs
    first_result = jobs[0]()
    with multiprocessing.get_context("fork").Pool() as pool:
        return [first_result, *pool.map(_run_job, range(1, len(jobs)), chunksize=4)]

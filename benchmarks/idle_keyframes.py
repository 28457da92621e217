"""What `idle_keyframes` misses and saves: labelled scenes, encoded at each keyframe interval, with it off and on."""

import argparse
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from benchmarks.evaluation.clips import encode_video, load_clips
from benchmarks.evaluation.scoring import (
    MAX_LAG_SECONDS,
    MAX_LEAD_SECONDS,
    QUIET_SECONDS,
    is_within,
    merge_scores,
    score_events,
)
from benchmarks.measurement import print_table
from edgegmm.capture.file_reader import VideoFileReader
from edgegmm.detection.detector import STARTUP_SECONDS
from edgegmm.pipeline import Pipeline
from edgegmm.settings.schema.camera import CameraSettings

HEADING = [
    "Keyframe interval, s",
    "`idle_keyframes`",
    "Visits",
    "Missed",
    "False",
    "Late",
    "Median delay, s",
    "Empty frames decoded",
]


class RecordingPipeline(Pipeline):
    """Records which frames were decoded, and how far the stream had been read."""

    def __init__(self, settings):
        super().__init__("camera", settings)
        self.decoded_times = []
        self.read_time = 0.0

    def should_analyse_frame(self, stream_time):
        self.decoded_times.append(stream_time)
        self.read_time = max(self.read_time, stream_time)
        return super().should_analyse_frame(stream_time)

    def has_foreground(self, keyframe):
        self.read_time = keyframe.stream_time
        return super().has_foreground(keyframe)


def play_video(video, clip, keyframe_seconds, idle_keyframes):
    """Return the score, with events timed as a live camera would publish them, and the empty frames decoded.

    Start-up and the last GOP are always decoded, and are not counted.
    """
    settings = CameraSettings(quiet_seconds=QUIET_SECONDS, thumbnail=False, idle_keyframes=idle_keyframes)
    pipeline = RecordingPipeline(settings)
    events = []
    with VideoFileReader(video, settings) as reader:
        for frame in reader.read_frames(pipeline.should_analyse_frame, pipeline):
            events += [(event, pipeline.read_time) for event in pipeline.step(frame).events]
    events += [(event, pipeline.read_time) for event in pipeline.finish("source_ended").events]
    starts = [(event.stream_time, read_time) for event, read_time in events if event.event_type == "start"]
    ends = [event.stream_time for event, _ in events if event.event_type == "end"]
    score = score_events([(start, end) for (start, _), end in zip(starts, ends, strict=True)], clip)
    reported_starts = [visit[0] for visit in clip.visits if visit[0] not in score.missed]
    delays = [
        _get_publication_time(visit_start + delay, starts) - visit_start
        for visit_start, delay in zip(reported_starts, score.delays, strict=True)
    ]
    times = np.array(pipeline.decoded_times)
    is_empty = ~is_within(times, clip.visits + clip.unscored, MAX_LEAD_SECONDS, MAX_LAG_SECONDS)
    is_steady = (times >= STARTUP_SECONDS + keyframe_seconds) & (times < clip.duration - keyframe_seconds)
    return replace(score, delays=delays), np.count_nonzero(is_empty & is_steady)


def _get_publication_time(on_time, starts):
    return max([on_time, *(read_time for start, read_time in starts if start <= on_time)])


def generate_rows(scenes, intervals, lost_visits):
    for interval in intervals:
        runs = {False: [], True: []}
        for clip, video in scenes:
            for idle_keyframes, results in runs.items():
                results.append(play_video(encode_video(video, interval), clip, interval, idle_keyframes))
            lost_starts = set(runs[True][-1][0].missed) - set(runs[False][-1][0].missed)
            lost_visits += [(interval, clip.name, *visit) for visit in clip.visits if visit[0] in lost_starts]
        empty_frame_count = sum(count for _, count in runs[False])
        for idle_keyframes, results in runs.items():
            score = merge_scores(score for score, _ in results)
            yield (
                f"{interval:g}",
                "on" if idle_keyframes else "off",
                len(score.coverages),
                len(score.missed),
                len(score.false_alarms),
                score.late_count,
                f"{np.median(score.delays or [np.nan]):.2f}",
                f"{sum(count for _, count in results) / max(empty_frame_count, 1):.0%}",
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("roots", nargs="+", type=Path, help="directories of scenes, each video.mp4 and scene.json")
    parser.add_argument("--intervals", nargs="+", type=float, default=[1.0, 2.0], help="in seconds (default: 1 2)")
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    scenes = [
        (clip, labels.with_name("video.mp4"))
        for root in arguments.roots
        for clip, labels in zip(load_clips(root), sorted(root.resolve().rglob("scene.json")), strict=True)
    ]
    lost_visits = []
    print_table(f"{len(scenes)} scenes", HEADING, generate_rows(scenes, arguments.intervals, lost_visits))
    print_table("Visits missed only with it on", ["Keyframe interval, s", "Scene", "From, s", "To, s"], lost_visits)


if __name__ == "__main__":
    main()

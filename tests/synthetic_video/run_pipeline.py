"""Runs a scene through the pipeline as the daemon would, and records the results with their ground truth."""

from dataclasses import dataclass, field

import cv2
import numpy as np

from edgegmm.pipeline import Pipeline
from edgegmm.records import FOREGROUND
from edgegmm.settings.schema.camera import CameraSettings
from tests.synthetic_video.scene import to_frame

QUIET_SECONDS = 2


@dataclass
class PipelineRun:
    results: dict = field(default_factory=dict)  # by time, for the frames that were analysed
    truths: dict = field(default_factory=dict)

    def get_events(self, event_type):
        return [event for result in self.results.values() for event in result.events if event.event_type == event_type]

    @property
    def starts(self):
        return [event.stream_time for event in self.get_events("start")]

    @property
    def ends(self):
        return [event.stream_time for event in self.get_events("end")]

    @property
    def scene_changes(self):
        return [
            (change.kind, change.stream_time) for result in self.results.values() for change in result.scene_changes
        ]

    def get_outputs_between(self, start, end):
        """Return (detector output, ground truth at the mask's size) for each analysed frame. Never empty."""
        pairs = [
            (result.detector_output, self.truths[time]) for time, result in self.results.items() if start <= time <= end
        ]
        assert pairs, f"no frame was analysed from {start} s to {end} s"
        return [
            (
                detector_output,
                cv2.resize(truth, detector_output.mask.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT),
            )
            for detector_output, truth in pairs
        ]

    def assert_one_event_for(self, moving_object, within=1.5):
        """Assert that one event starts at most `within` seconds after the entry, with a box on `moving_object`."""
        assert len(self.starts) == 1, f"starts at {self.starts}, for an entry at {moving_object.entry_time}"
        (start,) = self.get_events("start")
        assert moving_object.entry_time <= start.stream_time <= moving_object.entry_time + within
        truth = get_true_box(self.truths[start.stream_time])
        assert truth, "the object was out of view at the start"
        assert any(compute_overlap(track.box, truth) > 0.1 for track in start.objects), (
            f"{start.objects} is not at {truth}"
        )


def run_pipeline(scene, images=None, **settings):
    """`settings` override the defaults. `images` replace the scene's own, for example with decoded ones."""
    pipeline = Pipeline("yard", CameraSettings(**{"quiet_seconds": QUIET_SECONDS, **settings}))
    run = PipelineRun()
    for index in range(len(scene)):
        if pipeline.should_analyse_frame(index / scene.fps):
            time, image, truth = scene.render_sample(index)
            run.results[time] = pipeline.step(to_frame(image if images is None else images[index], time))
            step = -(-truth.shape[1] // 640)  # a minute of 4K truth would exhaust memory
            run.truths[time] = truth[::step, ::step].copy()
    return run


def get_true_box(truth):
    x, y, width, height = cv2.boundingRect(np.uint8(truth == FOREGROUND))
    return tuple(np.divide((x, y, width, height), truth.shape[::-1] * 2).tolist()) if width else None


def compute_overlap(first, second):
    """Intersection over union of two boxes."""
    top_left = np.maximum(first[:2], second[:2])
    bottom_right = np.minimum(np.add(first[:2], first[2:]), np.add(second[:2], second[2:]))
    intersection = np.prod(np.maximum(bottom_right - top_left, 0))
    return intersection / (np.prod(first[2:]) + np.prod(second[2:]) - intersection)

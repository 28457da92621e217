"""The detector recovers from darkness, outages and changes of size."""

from dataclasses import replace

import numpy as np
import pytest

from edgegmm.pipeline import Pipeline
from edgegmm.records import AnalysisLimits
from edgegmm.settings.schema.camera import CameraSettings
from tests.synthetic_video import Scene, make_walker, to_frame
from tests.synthetic_video.disturbances import Cover, Knock
from tests.synthetic_video.run_pipeline import PipelineRun, run_pipeline
from tests.synthetic_video.scene import add_noise


def run_frames(frames, before_frame=lambda pipeline, time: None):
    pipeline = Pipeline("yard", CameraSettings(quiet_seconds=2))
    run = PipelineRun()
    for frame in frames:
        before_frame(pipeline, frame.stream_time)
        run.results[frame.stream_time] = pipeline.step(frame)
    return run


def get_scene_kinds(run):
    return [kind for kind, _ in run.scene_changes if kind != "lighting"]


@pytest.mark.parametrize("darkness", [0, 0.02, 0.05, 0.2])
def test_detector_reports_object_after_light_on_in_darkness(darkness):
    moving_object = make_walker(16, contrast=0.5)
    scene = Scene(moving_object.exit_time, [moving_object], noise=0.5)
    images = [
        sample.image if sample.time > 10 else np.uint8(sample.image * darkness) for sample in scene.render_samples()
    ]
    run = run_pipeline(scene, images)
    run.assert_one_event_for(moving_object)
    assert "moved" not in get_scene_kinds(run)


def test_scene_change_ignores_featureless_noisy_view_at_1_fps():
    rng = np.random.default_rng(0)
    wall = np.full((180, 320, 3), 120, np.uint8)
    assert get_scene_kinds(run_frames(to_frame(add_noise(wall, 2, rng), float(second)) for second in range(60))) == []


def test_scene_change_reports_move_once_with_published_method():
    run = run_pipeline(Scene(22, disturbances=[Knock(8)]), model={"algorithm": "stauffer_grimson"})
    assert get_scene_kinds(run) == ["moved"]


def test_scene_change_keeps_covered_state_across_throttling():
    frames = Scene(24, disturbances=[Cover(8, 18)]).frames()
    run = run_frames(frames, lambda pipeline, time: pipeline.set_limits(AnalysisLimits(scale=0.75 if time > 15 else 1)))
    assert get_scene_kinds(run) == ["covered", "uncovered"]


def test_tracker_resets_after_outage():
    frames = list(Scene(16, [make_walker(13.5, seconds=8)]).frames())
    later = [replace(frame, stream_time=frame.stream_time + 80) for frame in frames[137:]]
    (start,) = run_frames([*frames[:137], replace(later[0], after_gap=True), *later[1:]]).get_events("start")
    assert start.duration < 2


def test_detector_ignores_change_of_crop():
    samples = Scene(20, size=(320, 180)).render_samples()
    run = run_frames(
        to_frame(sample.image[:, 40:280].copy() if sample.time > 13 else sample.image, sample.time)
        for sample in samples
    )
    assert run.starts == []
    assert get_scene_kinds(run) == []


def test_scene_change_reports_uncovering_onto_a_view_with_less_contrast():
    samples = Scene(20, disturbances=[Cover(6, 14, level=100)], noise=1).render_samples()
    run = run_frames(
        to_frame(np.uint8(100 + 0.3 * (sample.image - 100.0)) if sample.time > 12 else sample.image, sample.time)
        for sample in samples
    )
    assert get_scene_kinds(run) == ["covered", "uncovered"]


def test_noise_in_a_masked_area_does_not_affect_tracks_outside_it():
    rng = np.random.default_rng(0)
    scene = Scene(14, [make_walker(6, seconds=20, height=0.2)])
    noisy_images = list(scene.images())
    for image in noisy_images[50:]:
        blocks = rng.integers(-20, 20, (30, 20, 1)).repeat(8, axis=0).repeat(8, axis=1)
        image[:, 160:] = (image[:, 160:] + blocks).clip(0, 255)
    mask = [[0.5, 0], [1, 0], [1, 1], [0.5, 1]]
    clean_count, noisy_count = (
        sum(any(track.moving for track in result.objects) for result in run.results.values())
        for run in (run_pipeline(scene, images, masks=[mask], idle_fps=10) for images in (None, noisy_images))
    )
    assert noisy_count == pytest.approx(clean_count, rel=0.1)

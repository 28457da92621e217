"""Runs synthetic frames through a pipeline, so that every kernel of a model is loaded."""

import numpy as np

from edgegmm.pipeline import Pipeline
from edgegmm.records import AnalysisLimits, Frame, PlanarImage
from edgegmm.settings.schema.camera import CameraSettings
from edgegmm.settings.schema.model import ModelSettings

_WIDTH, _HEIGHT = 160, 120
_FRAME_SECONDS = 0.25
_MAX_LEARNING_FRAMES = 200


def run_warmup(model: ModelSettings) -> None:
    """Step a pipeline through its learning phase and one throttled frame."""
    pipeline = Pipeline("warm-up", CameraSettings(model=model))
    scene = np.random.default_rng(0).integers(60, 120, (_HEIGHT, _WIDTH), dtype=np.uint8)
    chroma = np.full((_HEIGHT // 2, _WIDTH // 2), 128, np.uint8)
    frame_count = 0

    def step_pipeline() -> bool:
        """Return whether the model is still learning."""
        nonlocal frame_count
        frame_count += 1
        noisy = scene + np.uint8(frame_count % 2)  # identical frames would count as frozen
        output = pipeline.step(
            Frame(PlanarImage(noisy, chroma, chroma), frame_count * _FRAME_SECONDS, 0.0)
        ).detector_output
        return output is None or output.learning

    while step_pipeline() and frame_count < _MAX_LEARNING_FRAMES:
        pass
    pipeline.set_limits(AnalysisLimits(max_components=1, scale=0.5))
    step_pipeline()
    pipeline.detector.flush_near_misses()
    pipeline.detector.get_background()
    pipeline.detector.get_component_counts()

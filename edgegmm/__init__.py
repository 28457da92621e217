"""Motion detection for small boxes, on a Gaussian mixture whose component count adapts."""

lazy from edgegmm.detection.subtractor import BackgroundSubtractor  # `--help` and `check` never load numba
lazy from edgegmm.motion_detector import MotionDetector, MotionResult

__all__ = ["BackgroundSubtractor", "MotionDetector", "MotionResult"]

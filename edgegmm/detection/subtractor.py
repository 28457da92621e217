"""The Python API: the daemon's segmentation, with the interface of OpenCV's background subtractors."""

import math

import cv2
import numpy as np

from edgegmm.background.base import Mixture
from edgegmm.background.em.initializer import EmInitializer
from edgegmm.detection.background_stage import get_ycbcr_background, make_mixture
from edgegmm.detection.detector import Detector
from edgegmm.imaging.colour import bgr_to_planes, planes_to_bgr, validate_frame
from edgegmm.imaging.resize import resize_image
from edgegmm.records import Pixels
from edgegmm.settings.runtime import parse_model_settings
from edgegmm.settings.schema.camera import CameraSettings
from edgegmm.settings.schema.model import ModelSettings


class BackgroundSubtractor:
    """Segments the foreground of a video with `fps` frames per second. Other keywords are `model` config keys.

    `clean=False` returns the mixture's own label for every pixel at full resolution, with no shadow detection,
    illumination correction or filtering.
    """

    def __init__(self, fps: float = 25, *, clean: bool = True, **model: object) -> None:
        if not 0 < fps < math.inf:
            raise ValueError(f"fps must be a number above 0, not {fps!r}")
        self._settings = CameraSettings(model=parse_model_settings(model))
        self._frame_interval = 1 / fps
        self._frame_count = 0
        self._shape: tuple[int, ...] = ()
        self._segmenter = Detector(self._settings) if clean else _BareSegmenter(self._settings.model)

    def apply(self, frame: Pixels) -> Pixels:
        """Return the mask of a uint8 BGR or greyscale `frame`: 0 background, 127 shadow, 255 foreground."""
        image = _to_bgr(frame)
        self._shape = image.shape
        self._frame_count = self._frame_count + 1
        return self._segmenter.segment(image, self._frame_count * self._frame_interval, self._frame_interval)

    def background(self) -> Pixels:
        """Return the background image in BGR, at the last frame's size."""
        self._require_frame()
        return resize_image(planes_to_bgr(self._segmenter.get_background()), self._shape[1], self._shape[0])

    def components(self) -> Pixels:
        """Return the number of Gaussians at each pixel, at the analysis size."""
        self._require_frame()
        return self._segmenter.get_component_counts()

    getBackgroundImage = background  # OpenCV's name

    def _require_frame(self) -> None:
        if not self._shape:
            raise ValueError("there is no background until apply() has been given a frame")


class _BareSegmenter:
    """A mixture at the source resolution, with no preprocessing or postprocessing."""

    _mixture: Mixture

    def __init__(self, settings: ModelSettings) -> None:
        self._settings = settings
        self._shape: tuple[int, ...] = ()
        self._initializer: EmInitializer | None = None

    def segment(self, image: Pixels, time: float, elapsed_seconds: float) -> Pixels:
        if image.shape != self._shape:
            self._shape = image.shape
            self._mixture = make_mixture(self._settings, *image.shape[:2])
            self._initializer = EmInitializer(self._settings) if self._settings.initialise == "em" else None
        mixture = self._mixture
        if self._initializer and self._initializer.try_initialize(
            mixture, bgr_to_planes(image, mixture.colour_space), elapsed_seconds
        ):
            self._initializer = None
        return self._mixture.segment_bgr(image, elapsed_seconds)

    def get_background(self) -> Pixels:
        return get_ycbcr_background(self._mixture)

    def get_component_counts(self) -> Pixels:
        return self._mixture.get_component_counts()


def _to_bgr(frame: object) -> Pixels:
    """Validate `frame`, and return it as contiguous three-channel BGR."""
    image = validate_frame(frame)
    return np.ascontiguousarray(image) if image.ndim == 3 else np.asarray(cv2.cvtColor(image, cv2.COLOR_GRAY2BGR))

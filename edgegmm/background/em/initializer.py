"""Initializes a mixture by per-pixel batch EM over the first seconds, so that passing objects are not background."""

import numpy as np

from edgegmm.background.base import Components, Mixture
from edgegmm.background.em.kernels import run_em, seed_components
from edgegmm.background.gaussian import COMPONENT_STRIDE
from edgegmm.jit.arrays import aligned_zeros, from_tiles, to_tiles
from edgegmm.jit.simd import LANES
from edgegmm.records import Pixels
from edgegmm.settings.schema.model import BaseMixtureModel, PublishedModel

MAX_FRAMES = 32
MIN_FRAMES = 8
MAX_BYTES = 32 << 20  # large images get fewer frames, down to MIN_FRAMES
MAX_ITERATIONS = 50


class EmInitializer:
    """Samples frames evenly over `initialise_seconds`, and fits a mixture to them."""

    def __init__(self, settings: BaseMixtureModel) -> None:
        self._settings = settings
        self._samples: Pixels = np.empty((0, 0, 3, LANES), np.uint8)  # tile, frame, channel, lane
        self._shape = (0, 0)
        self._total_seconds = 0.0
        self.frame_count = 0

    def add_frame(self, planes: Pixels, elapsed_seconds: float) -> bool:
        """Sample `planes` if a frame is due. Return whether sampling is complete. A change of size restarts it."""
        if planes.shape[1:] == self._shape:
            self._total_seconds += elapsed_seconds
        else:
            self._reset(planes)
        progress = self._total_seconds / self._settings.initialise_seconds
        capacity = self._samples.shape[1]
        if self.frame_count < capacity and self.frame_count <= progress * capacity:
            self._samples[:, self.frame_count] = to_tiles(planes)
            self.frame_count += 1
        return progress >= 1

    def try_initialize(self, mixture: Mixture, planes: Pixels, elapsed_seconds: float) -> bool:
        """Add a frame and, once enough are sampled, load the fit into `mixture`. Return whether it was loaded."""
        is_complete = self.add_frame(planes, elapsed_seconds)
        if is_complete:
            mixture.load_components(self.fit())
        return is_complete

    def fit(self) -> Components:
        """Return components in the frames' colour space, by descending weight. The kernels release the GIL."""
        if not self.frame_count:
            raise ValueError("EM needs at least one frame")
        settings = self._settings
        published_settings = (
            settings if isinstance(settings, PublishedModel) else PublishedModel(algorithm=settings.algorithm)
        )
        model = aligned_zeros(len(self._samples), settings.max_components, COMPONENT_STRIDE // LANES, LANES)
        seed_components(self._samples, self.frame_count, model)
        tolerance = float(settings.initialise_tolerance)
        min_variance = float(published_settings.min_sigma**2)
        run_em(self._samples, self.frame_count, model, MAX_ITERATIONS, tolerance, min_variance)
        order = np.argsort(-model[:, :, :1], axis=1, kind="stable")
        fields = from_tiles(np.take_along_axis(model, order, axis=1), self._shape)
        return Components(weight=fields[:, 0], mean=fields[:, 1:4], variance=fields[:, 4])

    def _reset(self, planes: Pixels) -> None:
        capacity = min(max(MAX_BYTES // planes.size, MIN_FRAMES), MAX_FRAMES)
        self._samples = np.empty((len(to_tiles(planes)), capacity, 3, LANES), np.uint8)
        self._shape = (planes.shape[1], planes.shape[2])
        self._total_seconds = 0.0
        self.frame_count = 0

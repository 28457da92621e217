"""The `adaptive` mixture: each pixel is classified in every frame and updated a few times a second."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from edgegmm.background.adaptive.classify import SWEEP_TILES
from edgegmm.background.adaptive.kernels import refresh_all_lookup_tables, segment_bgr
from edgegmm.background.adaptive.storage import (
    FIELD_COUNT,
    INITIAL_VARIANCE,
    MEAN_SCALE,
    VARIANCE_RANGE,
    VARIANCE_SCALE,
    AdaptiveState,
    UpdateSchedule,
)
from edgegmm.background.adaptive.update import BATCH_TILES, SAMPLE_FIELD_COUNT
from edgegmm.background.base import Components
from edgegmm.imaging.colour import ColourSpace
from edgegmm.jit.arrays import aligned_zeros, pad_to_tiles, zeros_u8
from edgegmm.jit.decorators import bind_kernel
from edgegmm.jit.simd import LANES
from edgegmm.jit.structs import make_records
from edgegmm.records import Floats, Pixels
from edgegmm.settings.schema.model import AdaptiveModel

_FIELD_SCALES = np.array([MEAN_SCALE] * 3 + [VARIANCE_SCALE] * 2, np.float32)[:, None, None]


class AdaptiveMixture:
    """A `Mixture`. The detector's kernels operate on `model` directly, with per-pixel update modes."""

    colour_space: ColourSpace = "ycbcr"

    def __init__(self, settings: AdaptiveModel, height: int, width: int) -> None:
        self.settings = settings
        self._shape = (height, width)
        max_components = settings.max_components
        tile_count = math.ceil(height * width / LANES)
        self._padding = tile_count * LANES - height * width
        # The component axis is first, so that the pages of unused components never become resident.
        self.model = AdaptiveState(
            weights=aligned_zeros(max_components, tile_count, LANES),
            gaussians=aligned_zeros(max_components, tile_count, FIELD_COUNT, LANES, dtype=np.uint16),
            counts=np.ones((2, tile_count), np.uint8),
            lookup_table=zeros_u8(max_components, FIELD_COUNT, tile_count * LANES),
            schedule=make_records(
                UpdateSchedule,
                max_components=max_components,
                memory_seconds=settings.memory_seconds,
                absorb_seconds=settings.absorb_seconds,
            ),
            samples=aligned_zeros(BATCH_TILES, SAMPLE_FIELD_COUNT, LANES),
            queue=np.zeros(max(SWEEP_TILES, 2 * BATCH_TILES), np.uint16),
        )

    def segment_bgr(self, image: Pixels, elapsed_seconds: float) -> Pixels:
        if self._padding:
            row = np.pad(image.reshape(1, -1, 3), ((0, 0), (0, self._padding), (0, 0)), "edge")
            labels = np.empty(row.shape[:2], np.uint8)
            self._segment_bgr(row, elapsed_seconds, labels)
            return self._to_image_shape(labels[0])
        labels = np.empty(self._shape, np.uint8)
        self._segment_bgr(image, elapsed_seconds, labels)
        return labels

    @cached_property
    def _segment_bgr(self) -> Callable[..., None]:
        return bind_kernel(segment_bgr, (self.model,), zeros_u8(1, 1, 3), 0.0, zeros_u8(1, 1))

    def get_dominant_component(self) -> Pixels:
        """Return a live view, uint8 (5, height, width): Y, Cb, Cr, and luma and chroma sigma times SIGMA_SCALE."""
        return self._to_image_shape(self.model.lookup_table[0])

    def get_background(self) -> Pixels:
        return self.get_dominant_component()[:3].copy()

    def get_component_counts(self) -> Pixels:
        return (self._get_weights() > 0).view(np.uint8).sum(axis=0, dtype=np.uint8)

    def export_components(self) -> Components:
        weight = self._get_weights()
        gaussians = self.model.gaussians[: len(weight)].transpose(0, 2, 1, 3).reshape(len(weight), FIELD_COUNT, -1)
        fields = self._to_image_shape(gaussians).astype(np.float32) / _FIELD_SCALES
        return Components(weight / weight.sum(axis=0).clip(1e-9), fields[:, :3], fields[:, 3] + fields[:, 4])

    def load_components(self, components: Components) -> None:
        model = self.model
        used_count = min(int(model.schedule["max_components"][0]), len(components.weight))
        luma_fraction = INITIAL_VARIANCE[0] / sum(INITIAL_VARIANCE)
        variances = (
            components.variance[:, None] * np.array([luma_fraction, 1 - luma_fraction], np.float32)[:, None, None]
        )
        fields = np.concatenate([components.mean.clip(0, 255), variances.clip(*VARIANCE_RANGE)], axis=1)[:used_count]
        self._truncate_components(used_count)
        model.weights[:used_count] = pad_to_tiles(components.weight[:used_count]).reshape(used_count, -1, LANES)
        model.gaussians[:used_count] = (
            pad_to_tiles(fields * _FIELD_SCALES + 0.5).reshape(used_count, FIELD_COUNT, -1, LANES).transpose(0, 2, 1, 3)
        )
        model.counts[0] = used_count
        model.schedule["age"] = (
            3 * self.settings.memory_seconds
        )  # a mature model, consistent with weights that sum to 1
        refresh_all_lookup_tables(model)

    def limit_components(self, max_components: int | None) -> None:
        capacity = self.settings.max_components
        self.model.schedule["max_components"] = limit = min(max_components or capacity, capacity)
        self._truncate_components(limit)

    def _truncate_components(self, component_count: int) -> None:
        counts = self.model.counts
        self.model.weights[component_count : counts.max()] = 0
        np.minimum(counts, component_count, out=counts)

    def _get_weights(self) -> Floats:
        used_count = int(self.model.counts[0].max())
        return self._to_image_shape(self.model.weights[:used_count].reshape(used_count, -1))

    def _to_image_shape[Scalar: np.generic](self, flat: NDArray[Scalar]) -> NDArray[Scalar]:
        return flat[..., : self._shape[0] * self._shape[1]].reshape(*flat.shape[:-1], *self._shape)

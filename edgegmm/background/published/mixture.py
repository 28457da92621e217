"""The model state of a published method, and the Python wrapper of its kernel."""

import numpy as np

from edgegmm.background.base import Components
from edgegmm.background.published.kernel import get_component_stride, get_update_kernel
from edgegmm.background.published.options import make_kernel_options, make_kernel_parameters
from edgegmm.imaging.colour import ColourSpace, bgr_to_planes
from edgegmm.jit.arrays import aligned_zeros, from_tiles, pad_to_tiles, round_to_planes, to_tiles
from edgegmm.jit.simd import LANES
from edgegmm.records import Pixels
from edgegmm.settings.schema.model import OnlineEmModel, PublishedModel

_WEIGHT = 0
_MEAN = slice(1, 4)
_VARIANCE = 4


class PublishedMixture:
    """A `Mixture` whose learning rates are per frame, as in the papers. It ignores `elapsed_seconds`."""

    def __init__(self, settings: PublishedModel, height: int, width: int) -> None:
        self.colour_space: ColourSpace = settings.colour_space
        self._settings = settings
        self._options = make_kernel_options(settings)
        self._shape = (height, width)
        self._parameters = make_kernel_parameters(settings, settings.max_components, settings.learning_rate)
        self._update_kernel = get_update_kernel(self._options)
        tile_count = -(-height * width // LANES)
        # The component axis is first, so that a tile's unused slots are never fetched from memory.
        self._state = aligned_zeros(
            settings.max_components, tile_count, get_component_stride(self._options) // LANES, LANES
        )
        self._state[:, :, _VARIANCE] = self._parameters.initial_variance
        self._counts = np.ones(tile_count, np.uint8)
        self._background_image = aligned_zeros(tile_count * self._options.keeps_image, 3, LANES)
        self._responsibilities = aligned_zeros(settings.max_components, LANES)
        self._sample_count: float = 0

    def segment_bgr(self, image: Pixels, elapsed_seconds: float) -> Pixels:
        return self.apply(bgr_to_planes(image, self.colour_space), elapsed_seconds)

    def apply(self, planes: Pixels, elapsed_seconds: float) -> Pixels:
        if planes.shape != (3, *self._shape) or planes.dtype != np.uint8:
            raise ValueError(f"expected uint8 planes of shape {(3, *self._shape)}, got {planes.dtype} {planes.shape}")
        if not self._sample_count:
            self._initialize(planes)
            return np.zeros(self._shape, np.uint8)
        parameters = self._parameters
        early_rate = 1 / (self._sample_count + 1)
        if isinstance(self._settings, OnlineEmModel) and early_rate > parameters.weight_rate:
            parameters = make_kernel_parameters(self._settings, parameters.components, early_rate)
        self._sample_count += 1
        mask = np.empty(self._counts.size * LANES, np.uint8)
        self._update_kernel(
            pad_to_tiles(planes),
            self._state,
            self._counts,
            self._background_image,
            self._responsibilities,
            mask,
            parameters,
        )
        return mask[: planes[0].size].reshape(self._shape)

    def get_background(self) -> Pixels:
        if self._options.keeps_image:
            return round_to_planes(self._background_image, 0, self._shape)
        return round_to_planes(self._state[0], _MEAN.start, self._shape)

    def get_component_counts(self) -> Pixels:
        return from_tiles((self._state[:, :, _WEIGHT] > 0).sum(axis=0, dtype=np.uint8), self._shape)

    def export_components(self) -> Components:
        order = np.argsort(-self._state[:, :, _WEIGHT, None], axis=0, kind="stable")
        fields = np.stack(
            [from_tiles(component, self._shape) for component in np.take_along_axis(self._state, order, axis=0)]
        )
        return Components(fields[:, _WEIGHT], fields[:, _MEAN], fields[:, _VARIANCE])

    def load_components(self, components: Components) -> None:
        """Load `components` as a converged model: online EM continues at its steady-state rate."""
        if components.weight.any():  # a mixture that has seen no frame exports zero weights
            self._set_components(components)
            self._sample_count = np.inf

    def limit_components(self, max_components: int | None) -> None:
        """The cap is at least 2, since with one component every passing object would replace the background."""
        limit = self._settings.max_components
        if max_components is not None:
            limit = min(limit, max(max_components, 2))
        shrinks = limit < self._parameters.components
        self._parameters = make_kernel_parameters(self._settings, limit, self._settings.learning_rate)
        if shrinks and self._sample_count:
            self._truncate_components()

    def _initialize(self, planes: Pixels) -> None:
        """Start a fixed-K model as K copies of `planes`. Soft assignment cannot separate copies, so uses one."""
        copies = 1 if self._options.expires or self._options.soft else self._parameters.components
        weight = np.ones((copies, *self._shape), np.float32)
        self._set_components(Components(weight, weight[:, None] * planes, weight * self._parameters.initial_variance))
        self._sample_count = 1

    def _set_components(self, components: Components) -> None:
        state = self._state
        state[:] = 0
        for component_index in range(min(len(components.weight), self._parameters.components)):
            state[component_index, :, _WEIGHT] = to_tiles(components.weight[component_index])
            state[component_index, :, _MEAN] = to_tiles(components.mean[component_index])
            state[component_index, :, _VARIANCE] = to_tiles(components.variance[component_index])
        state[:, :, _VARIANCE] = np.maximum(state[:, :, _VARIANCE], self._parameters.min_variance)
        if self._options.keeps_image:
            self._background_image[:] = state[0, :, _MEAN]
        rank_key = state[:, :, _WEIGHT, None] / state[:, :, _VARIANCE, None] ** (self._options.sigma_power / 2)
        state[:] = np.take_along_axis(state, np.argsort(-rank_key, axis=0, kind="stable"), axis=0)
        self._truncate_components()

    def _truncate_components(self) -> None:
        weight = self._state[:, :, _WEIGHT]
        weight[self._parameters.components :] = 0
        weight /= weight.sum(axis=0)
        self._counts[:] = (weight > 0).any(axis=2).sum(axis=0)

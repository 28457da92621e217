"""The update kernel that all the published methods share."""

from collections.abc import Callable
from functools import cache

from edgegmm.background.gaussian import COMPONENT_STRIDE
from edgegmm.background.published.components import add_component, expire_component, sort_components
from edgegmm.background.published.options import KernelOptions, KernelParameters
from edgegmm.background.published.update import (
    NO_MATCH,
    TileView,
    classify_by_background_image,
    compute_responsibilities,
    find_first_match,
    is_background_component,
    update_components,
)
from edgegmm.imaging.pixel_ops import load_pixels
from edgegmm.jit.decorators import jit_inline, kernel
from edgegmm.jit.simd import LANES, any_lane, prefetch, store, where
from edgegmm.records import Floats, Pixels

PREFETCH_TILES = 8  # the model is evicted from the CPU cache between frames


def get_component_stride(options: KernelOptions) -> int:
    return COMPONENT_STRIDE + LANES * options.expires


@jit_inline
def _prefetch_tile(tile: TileView, component_count: int, component_stride: int) -> None:
    """Prefetch the tile that is PREFETCH_TILES ahead, assuming that it has `component_count` components too."""
    state, offset, stride = tile
    for component_index in range(component_count):
        for field in range(0, component_stride, LANES):
            prefetch(state, offset + PREFETCH_TILES * component_stride + component_index * stride + field)


@cache
def get_update_kernel(options: KernelOptions) -> Callable[..., None]:
    """Return the kernel for `options`, which are compile-time constants, so unused rules cost nothing."""
    component_stride = get_component_stride(options)
    soft = options.soft
    expires = options.expires
    keeps_image = options.keeps_image

    def update(
        planes: Pixels,
        state: Floats,
        counts: Pixels,
        background_image: Floats,
        responsibilities: Floats,
        mask: Pixels,
        parameters: KernelParameters,
    ) -> None:
        """Classify one frame into `mask` and update the model.

        `planes` is uint8 (3, tiles * LANES), `mask` uint8 (tiles * LANES,) and `counts` uint8 (tiles,). The rest are
        float32: `state` (components, tiles, fields, LANES), `background_image` (tiles, 3, LANES), and the scratch
        `responsibilities` (components, LANES).
        """
        for tile_index in range(counts.size):
            tile = (state, tile_index * component_stride, counts.size * component_stride)
            component_count = int(counts[tile_index])
            _prefetch_tile(tile, component_count, component_stride)
            colour = load_pixels(planes, tile_index * LANES, counts.size * LANES)
            rank, matched_weight, preceding_weight = find_first_match(tile, component_count, colour, parameters)
            if keeps_image:
                background = classify_by_background_image(
                    background_image, tile_index * 3 * LANES, colour, matched_weight, parameters
                )
            else:
                background = is_background_component(rank, preceding_weight, parameters)
            store(mask, tile_index * LANES, where(background, 0, 255))
            if soft:
                compute_responsibilities(tile, component_count, colour, rank, responsibilities)
            update_components(tile, component_count, colour, rank, responsibilities, options, parameters)
            if any_lane(rank == NO_MATCH):
                component_count = add_component(tile, component_count, colour, rank == NO_MATCH, options, parameters)
            if expires:
                expire_component(tile, component_count, parameters)
            counts[tile_index] = sort_components(tile, component_count, component_stride, options)

    return kernel(update)

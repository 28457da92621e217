"""Crops of decoded images, and conversion of boxes to a crop's coordinates."""

import math
from dataclasses import replace

from edgegmm.records import Box, Pixels, PlanarImage

ALIGNMENT = 4  # pixels; a multiple of every chroma subsampling factor


def crop_image(image: PlanarImage, region: Box) -> tuple[PlanarImage, Box]:
    """Return a view of `image` that covers the upright `region`, and the exact region after alignment."""
    height, width = image.y.shape
    x, y, region_width, region_height = _rotate_box(region, -image.rotation)
    left, right = _align_range(x, x + region_width, width)
    top, bottom = _align_range(y, y + region_height, height)

    def crop_chroma(plane: Pixels | None) -> Pixels | None:
        if plane is None:
            return None
        row_step = round(height / plane.shape[0])
        column_step = round(width / plane.shape[1])
        rows = slice(top // row_step, math.ceil(bottom / row_step))
        return plane[rows, left // column_step : math.ceil(right / column_step)]

    cropped = replace(image, y=image.y[top:bottom, left:right], cb=crop_chroma(image.cb), cr=crop_chroma(image.cr))
    stored_region = left / width, top / height, (right - left) / width, (bottom - top) / height
    return cropped, _rotate_box(stored_region, image.rotation)


def to_region_box(box: Box, region: Box) -> Box:
    """Convert `box` from fractions of the frame to fractions of `region`."""
    x, y, width, height = box
    left, top, region_width, region_height = region
    return (x - left) / region_width, (y - top) / region_height, width / region_width, height / region_height


def _rotate_box(box: Box, degrees: int) -> Box:
    """Return `box` in the image rotated clockwise by `degrees`."""
    for _ in range(degrees // 90 % 4):
        x, y, width, height = box
        box = 1 - y - height, x, height, width
    return box


def _align_range(start: float, stop: float, length: int) -> tuple[int, int]:
    """Return a non-empty pixel range within `length` that covers the fractions `start` to `stop`."""
    first = min(max(round(start * length), 0), length - 1) // ALIGNMENT * ALIGNMENT
    last = math.ceil(max(round(stop * length), first + 1) / ALIGNMENT) * ALIGNMENT
    return first, min(last, length)

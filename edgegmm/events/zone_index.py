"""Finds the zones that a box is in.

A box is in a zone if the zone contains its bottom centre, or if their intersection exceeds a fifth of the smaller of
the two. For a ground zone, only the lowest third of the box is intersected. Bit sets select the zones whose bounding
boxes it touches, and a summed-area table gives each intersection, so the cost depends only on the zones nearby.
"""

from collections.abc import Mapping
from typing import NamedTuple

import cv2
import numpy as np

from edgegmm.imaging.polygons import rasterise_polygons
from edgegmm.records import Box
from edgegmm.settings.schema.polygons import Polygon

GRID_SIZE = 180  # cells per side; the total must fit in int16
MIN_OVERLAP_FRACTION = 0.2
GROUND_FRACTION = 1 / 3  # of a box's height
_STRIDE = GRID_SIZE + 1


class ZoneShape(NamedTuple):
    polygon: Polygon
    is_ground: bool


class ZoneIndex:
    def __init__(self, shapes: Mapping[str, ZoneShape]) -> None:
        self.shapes = shapes
        self._zones: list[tuple[str, bool, memoryview]] = []
        # For each grid line, a bit for each zone that has a cell on that side of it.
        self._left_of = [0] * _STRIDE
        self._right_of = [0] * _STRIDE
        self._above = [0] * _STRIDE
        self._below = [0] * _STRIDE
        for index, (name, shape) in enumerate(shapes.items()):
            cells = (rasterise_polygons((shape.polygon,), GRID_SIZE, GRID_SIZE) > 0).view(np.uint8)
            self._zones.append((name, shape.is_ground, cv2.integral(cells).astype(np.int16).ravel().data))
            left, top, width, height = cv2.boundingRect(cells)
            for line in range(_STRIDE):
                self._left_of[line] |= (left < line) << index
                self._right_of[line] |= (left + width > line) << index
                self._above[line] |= (top < line) << index
                self._below[line] |= (top + height > line) << index

    def find_zones(self, box: Box) -> list[str]:
        """Return the names in the order of `shapes`."""
        x, y, width, height = box
        left = _clamp(int(x * GRID_SIZE + 0.5), 0, GRID_SIZE - 1)
        top = _clamp(int(y * GRID_SIZE + 0.5), 0, GRID_SIZE - 1)
        right = _clamp(int((x + width) * GRID_SIZE + 0.5), left + 1, GRID_SIZE)
        bottom = _clamp(int((y + height) * GRID_SIZE + 0.5), top + 1, GRID_SIZE)
        candidates = self._left_of[right] & self._right_of[left] & self._above[bottom] & self._below[top]
        names = []
        while candidates:
            index = (candidates & -candidates).bit_length() - 1
            candidates &= candidates - 1
            name, is_ground, table = self._zones[index]
            centre = (left + right) // 2
            # If the image's lower edge cuts the box, it is unknown where the object stands.
            first_row = top + int((bottom - top) * (1 - GROUND_FRACTION)) if is_ground and bottom < GRID_SIZE else top
            if _count_cells(table, centre, bottom - 1, centre + 1, bottom) or (
                _count_cells(table, left, first_row, right, bottom)
                > MIN_OVERLAP_FRACTION * min((right - left) * (bottom - first_row), table[-1])
            ):
                names.append(name)
        return names


def _clamp(value: int, low: int, high: int) -> int:
    return low if value < low else high if value > high else value  # several times as fast as min and max


def _count_cells(table: memoryview, left: int, top: int, right: int, bottom: int) -> int:
    """Return the number of a zone's cells in a half-open rectangle."""
    top *= _STRIDE
    bottom *= _STRIDE
    return table[bottom + right] - table[top + right] - table[bottom + left] + table[top + left]

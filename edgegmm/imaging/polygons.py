"""Rasterisation of polygons and image masks."""

from collections.abc import Iterable
from functools import lru_cache

import cv2
import numpy as np
from numpy.typing import NDArray

from edgegmm.records import Pixels
from edgegmm.settings.schema.image_mask import ImageMask
from edgegmm.settings.schema.polygons import Area

_FRACTION_BITS = 4


def rasterise_polygons(areas: Iterable[Area], width: int, height: int) -> Pixels:
    """Return a uint8 (height, width) mask that is 255 in each pixel that any of `areas` covers, even in part."""
    inside = np.zeros((height, width), np.uint8)
    for area in areas:  # one call each: fillPoly's even-odd rule would cancel overlaps
        if isinstance(area, ImageMask):
            inside[_resize_image_mask(area, width, height)] = 255
            continue
        corners = np.rint((np.array(area) * (width, height) - 0.5) * 2**_FRACTION_BITS).astype(np.int32)
        cv2.fillPoly(inside, [corners], (255,), shift=_FRACTION_BITS)
    return inside


@lru_cache(maxsize=16)
def _resize_image_mask(mask: ImageMask, width: int, height: int) -> NDArray[np.bool_]:
    """Return bool (height, width). One axis at a time: INTER_AREA averages only if no axis is enlarged."""
    resized = cv2.resize(mask.to_array(), (width, mask.height), interpolation=cv2.INTER_AREA)
    resized[resized > 0] = 255
    return np.asarray(cv2.resize(resized, (width, height), interpolation=cv2.INTER_AREA)) > 0

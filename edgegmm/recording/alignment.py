"""Relates a main stream's field of view to the substream's, in whose coordinates boxes and privacy areas are given.

A camera makes a substream of another aspect ratio by stretching or by a central crop. Only the content tells which.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from edgegmm.capture.image_directory import ASPECT_TOLERANCE
from edgegmm.imaging.resize import resize_image
from edgegmm.records import Floats, Pixels, PlanarImage

COMPARISON_SIZE = (96, 72)
MIN_CORRELATION = 0.4
CROP_MARGIN = 0.02  # of correlation, by which a crop must exceed stretching


class ViewScale(NamedTuple):
    """The size of the substream's view over that of the main stream's, before rotation. They share their centre."""

    x: float = 1.0
    y: float = 1.0


SAME_VIEW = ViewScale()


def has_same_aspect_ratio(first: PlanarImage, second: PlanarImage) -> bool:
    return math.isclose(_get_aspect_ratio(first), _get_aspect_ratio(second), rel_tol=ASPECT_TOLERANCE)


def estimate_view_scale(sub_image: PlanarImage, main_image: PlanarImage) -> ViewScale | None:
    """Return None if the images agree neither stretched nor cropped, as when they have no detail."""
    ratio = _get_aspect_ratio(sub_image) / _get_aspect_ratio(main_image)
    is_same_ratio = has_same_aspect_ratio(sub_image, main_image)
    scales = [SAME_VIEW] if is_same_ratio else [SAME_VIEW, ViewScale(ratio, 1.0), ViewScale(1.0, 1 / ratio)]
    correlations = {}
    for scale in scales:
        sub_detail = _extract_detail(sub_image.y, ViewScale(min(1 / scale.x, 1), min(1 / scale.y, 1)))
        main_detail = _extract_detail(main_image.y, ViewScale(min(scale.x, 1), min(scale.y, 1)))
        correlations[scale] = float((sub_detail * main_detail).sum()) + CROP_MARGIN * (scale is SAME_VIEW)
    best_scale = max(scales, key=correlations.__getitem__)
    return best_scale if correlations[best_scale] >= MIN_CORRELATION else None


def reframe_image(image: PlanarImage, scale: ViewScale) -> PlanarImage:
    """Crop a main stream's `image`, or pad it with black, to the substream's view."""
    if scale == SAME_VIEW:
        return image
    return replace(
        image,
        y=_reframe_plane(image.y, scale, 0),
        cb=None if image.cb is None else _reframe_plane(image.cb, scale, 128),
        cr=None if image.cr is None else _reframe_plane(image.cr, scale, 128),
    )


def _reframe_plane(plane: Pixels, scale: ViewScale, fill_value: int) -> Pixels:
    height, width = plane.shape
    top = round(height * (1 - scale.y) / 2)
    left = round(width * (1 - scale.x) / 2)
    cropped = plane[max(top, 0) : height - top, max(left, 0) : width - left]
    if top >= 0 and left >= 0:
        return cropped
    return np.pad(cropped, [(max(-top, 0),) * 2, (max(-left, 0),) * 2], constant_values=fill_value)


def _get_aspect_ratio(image: PlanarImage) -> float:
    return float(image.y.shape[1] * image.sample_aspect_ratio / image.y.shape[0])


def _extract_detail(luma: Pixels, scale: ViewScale) -> Floats:
    """Return the band-passed centre of `luma` with unit norm. Coarse shading would correlate under any scale."""
    small = cv2.resize(
        resize_image(_reframe_plane(luma, scale, 0), 384, 288), COMPARISON_SIZE, None, 0, 0, cv2.INTER_AREA
    )
    values = small.astype(np.float32)
    detail = cv2.GaussianBlur(values, (0, 0), 0.7) - cv2.GaussianBlur(values, (0, 0), 2.0)
    detail = np.clip(detail, -4, 4)  # so that an overlaid clock or one object cannot dominate
    return np.asarray(detail / (np.linalg.norm(detail) + 1e-6), np.float32)

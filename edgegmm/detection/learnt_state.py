"""What a detector has learnt about a view, in a form that outlives the process."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from edgegmm.background.base import Components, Mixture
from edgegmm.detection.background_stage import get_ycbcr_background
from edgegmm.imaging.polygons import rasterise_polygons
from edgegmm.records import Floats, Pixels
from edgegmm.settings.schema.polygons import Area
from edgegmm.tracking.clutter import Clutter

BLANK_LEVEL = 128
BLANK_VARIANCE = 64.0


@dataclass(frozen=True)
class LearntState:
    components: Components
    background_luma: Pixels  # (height, width)
    local_clutter: Floats  # `Clutter.local`
    clutter_seconds: float  # `ClutterTotals.local_seconds`

    def restore_clutter(self, clutter: Clutter) -> None:
        if self.local_clutter.shape == clutter.local.shape:
            clutter.local[:] = self.local_clutter
            clutter.totals["local_seconds"] = self.clutter_seconds


def resize_components(components: Components, width: int, height: int) -> Components:
    """Resampling misplaces edges by up to a pixel, so the variance there is widened until it has been learnt again."""
    resized = components.resample(height, width)
    if resized.weight.shape == components.weight.shape:
        return resized
    local_range = cv2.morphologyEx(resized.mean[0].sum(axis=0), cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    return replace(resized, variance=resized.variance + np.float32(local_range / 2) ** 2)


def capture_state(mixture: Mixture, clutter: Clutter, privacy: Sequence[Area]) -> LearntState:
    """The model is an image of the view, so `privacy` areas are blanked, with a margin for resampling."""
    components = mixture.export_components()
    luma = get_ycbcr_background(mixture)[0].copy()
    is_private = cv2.dilate(rasterise_polygons(privacy, *luma.shape[::-1]), np.ones((3, 3), np.uint8)) > 0
    only_first = np.eye(len(components.weight), 1, dtype=np.float32)[:, :, None]
    blanked = Components(
        np.where(is_private, only_first, components.weight),
        np.where(is_private, np.float32(BLANK_LEVEL), components.mean),
        np.where(is_private, np.float32(BLANK_VARIANCE), components.variance),
    )
    luma[is_private] = BLANK_LEVEL
    return LearntState(blanked, luma, clutter.local.copy(), float(clutter.totals["local_seconds"][0]))

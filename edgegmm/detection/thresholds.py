"""Derives the analysis size and the per-pixel threshold maps from a camera's settings."""

from typing import NamedTuple

import numpy as np

from edgegmm.detection.foreground import SENSITIVITY_GAIN_SCALE
from edgegmm.imaging.polygons import rasterise_polygons
from edgegmm.jit.simd import LANES
from edgegmm.records import Floats, Pixels
from edgegmm.settings.schema.camera import CameraSettings

MIN_OBJECT_PIXELS = 4.5  # area that an object of `min_area` must have at the analysis size
MIN_ANALYSIS_PIXELS = 160 * 90  # below this, boundary and texture features are unreliable
POINTS_PER_DOUBLING = 30  # of sensitivity
_GAIN_BY_SENSITIVITY = np.rint(SENSITIVITY_GAIN_SCALE * 2 ** ((np.arange(101) - 50) / POINTS_PER_DOUBLING)).astype(
    np.uint8
)


def compute_analysis_size(source_size: tuple[int, int], settings: CameraSettings, scale: float) -> tuple[int, int]:
    """Return (width, height), halving `source_size` while the smallest object keeps MIN_OBJECT_PIXELS.

    Halving is cheap and averages out noise. The width is rounded to a multiple of LANES.
    """
    min_area = min([settings.min_area, *(zone.min_area for zone in settings.zones.values() if zone.min_area)])
    width, height = source_size
    while (width // 2) * (height // 2) >= max(MIN_OBJECT_PIXELS / min_area, MIN_ANALYSIS_PIXELS):
        width, height = width // 2, height // 2
    return max(round(width * scale / LANES), 1) * LANES, max(round(height * scale), LANES)


class Thresholds(NamedTuple):
    sensitivity_gain: Pixels  # (height, width), in 1 / SENSITIVITY_GAIN_SCALE; 0 where masked
    sensitivities: Pixels  # (height, width), 1..100
    min_areas: Floats  # (height, width), as fractions of the image area
    min_blob_pixels: float  # blobs under `min_area` are tracked too, so that they can be reported as near misses


def make_thresholds(settings: CameraSettings, width: int, height: int) -> Thresholds:
    sensitivities = np.full((height, width), settings.sensitivity, np.uint8)
    min_areas = np.full((height, width), settings.min_area, np.float32)
    # Drawn in ascending order, so that the higher sensitivity wins where zones overlap.
    zones = settings.zones.values()
    for sensitivity, polygon in sorted((zone.sensitivity, zone.coordinates) for zone in zones if zone.sensitivity):
        sensitivities[rasterise_polygons([polygon], width, height) > 0] = sensitivity
    for zone in zones:
        if zone.min_area:  # a larger value applies only to the zone's own sensor
            inside = rasterise_polygons([zone.coordinates], width, height) > 0
            np.minimum(min_areas, zone.min_area, out=min_areas, where=inside)
    sensitivity_gain = _GAIN_BY_SENSITIVITY[sensitivities]
    sensitivity_gain[rasterise_polygons((*settings.masks, *settings.privacy), width, height) > 0] = 0
    return Thresholds(
        sensitivity_gain, sensitivities, min_areas, max(3.0, min(float(min_areas.min()) * width * height / 2, 20.0))
    )

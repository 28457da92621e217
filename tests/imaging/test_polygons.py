import cv2
import numpy as np
import pytest

from edgegmm.imaging.drawing import draw_masked_areas
from edgegmm.imaging.polygons import rasterise_polygons
from edgegmm.settings.schema.camera import CameraSettings


def load_masks(tmp_path, image):
    cv2.imwrite(tmp_path / "mask.pgm", image)
    return CameraSettings(masks=[tmp_path / "mask.pgm"]).masks


@pytest.mark.parametrize("size", [(4, 4), (160, 120), (1920, 1080), (4, 1080)])
def test_rasterise_polygons_stretches_image_mask_with_hole(tmp_path, size):
    cells = np.zeros((4, 4), np.uint8)
    cells[1:3, 1:2] = 255
    masks = load_masks(tmp_path, cv2.resize(cells, size, interpolation=cv2.INTER_NEAREST_EXACT))
    assert np.array_equal(rasterise_polygons(masks, 160, 120), np.kron(255 - cells, np.ones((30, 40))))


def test_rasterise_polygons_keeps_single_pixel_of_large_image_mask(tmp_path):
    image = np.full((2160, 3840), 255, np.uint8)
    image[1000, 2000] = 0
    assert np.argwhere(rasterise_polygons(load_masks(tmp_path, image), 64, 36)).tolist() == [[16, 33]]


@pytest.mark.parametrize("level", [0, 255])
def test_draw_masked_areas_outlines_image_mask_unless_empty(tmp_path, level):
    canvas = np.zeros((120, 160, 3), np.uint8)
    draw_masked_areas(canvas, load_masks(tmp_path, np.array([[255, 255], [255, level]], np.uint8)))
    assert canvas[90, 80].any() == (level == 0)
    assert not canvas[90, 120].any()

"""The compiled image operations, compared with OpenCV's."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgegmm.detection.thresholds import compute_analysis_size
from edgegmm.imaging.colour import bgr_to_planes
from edgegmm.imaging.connected_components import (
    MAX_HOLE_FRACTION,
    ConnectedComponent,
    Run,
    fill_holes,
    find_runs,
    get_max_run_count,
)
from edgegmm.imaging.downscale import Downscaler
from edgegmm.imaging.morphology import close_mask, gaussian_blur
from edgegmm.imaging.resize import to_upright_planes
from edgegmm.jit.decorators import kernel
from edgegmm.jit.structs import make_records
from edgegmm.records import PlanarImage
from edgegmm.settings.schema.camera import CameraSettings
from tests.synthetic_video import to_frame

close_mask, gaussian_blur, fill_holes, find_runs = map(kernel, (close_mask, gaussian_blur, fill_holes, find_runs))


@st.composite
def generate_masks(draw):
    shape = draw(st.integers(1, 40)), 16 * draw(st.integers(1, 4))
    density = draw(st.sampled_from([0, 0.03, 0.3, 0.6, 0.95, 1]))
    return np.uint8(255) * (np.random.default_rng(draw(st.integers(0, 999))).random(shape) < density)


def make_labelling_buffers(mask):
    return [make_records(record_type, get_max_run_count(*mask.shape)) for record_type in (Run, ConnectedComponent)]


@given(generate_masks())
def test_gaussian_blur_matches_opencv(mask):
    out = np.empty_like(mask)
    gaussian_blur(mask, out)
    expected = cv2.filter2D(np.float32(mask), -1, np.outer([1, 2, 1], [1, 2, 1]) / 16, borderType=cv2.BORDER_REPLICATE)
    assert abs(out - expected).max() <= 0.5


@given(generate_masks())
def test_close_mask_matches_opencv(mask):
    expected = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, np.ones((5, 5), np.uint8))
    close_mask(mask, np.empty_like(mask))
    assert np.array_equal(mask, expected)


@given(generate_masks())
def test_find_runs_matches_opencv_components(mask):
    runs, components = make_labelling_buffers(mask)
    run_count, component_count = find_runs(mask, 255, runs, components)
    labels = np.zeros(mask.shape, int)
    for run in runs[:run_count]:
        labels[run["row"], run["start"] : run["end"]] = run["label"] + 1
    count, expected_labels = cv2.connectedComponents(mask, connectivity=4)
    assert np.array_equal(labels > 0, mask > 0)
    assert component_count == count - 1 == len(set(zip(labels[mask > 0], expected_labels[mask > 0], strict=True)))


def test_find_runs_has_capacity_for_checkerboard():
    mask = np.uint8(np.indices((9, 32)).sum(axis=0) % 2 * 255)
    assert find_runs(mask, 255, *make_labelling_buffers(mask)) == (get_max_run_count(9, 32), get_max_run_count(9, 32))


@given(generate_masks())
def test_fill_holes_fills_small_enclosed_holes(mask):
    _, labels = cv2.connectedComponents(~mask, connectivity=4)
    touches_border = np.isin(labels, np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]]))
    small = np.bincount(labels.ravel())[labels] < MAX_HOLE_FRACTION * mask.size
    expected = np.where(small & ~touches_border, 255, mask)
    fill_holes(mask, *make_labelling_buffers(mask))
    assert np.array_equal(mask, expected)


def make_sinusoid_image(width, height):
    x, y = np.meshgrid(np.linspace(0, 9, width), np.linspace(0, 7, height))
    return np.uint8(128 + 70 * np.dstack([np.sin(x + y), np.cos(x - y), np.sin(x) * np.cos(y)]))


SIZES = [(320, 240), (360, 240), (480, 270), (640, 360), (405, 721), (704, 576), (1920, 1080), (3840, 2160), (90, 70)]


@pytest.mark.parametrize("size", SIZES, ids=str)
def test_downscaler_matches_opencv_area_resize(size):
    image = make_sinusoid_image(*size)
    small = compute_analysis_size(size, CameraSettings(), 1)
    expected = bgr_to_planes(cv2.resize(image, small, interpolation=cv2.INTER_AREA)).astype(int)
    from_image = Downscaler(*small[::-1])
    from_decoder = Downscaler(*small[::-1])
    from_image.downscale_bgr(image)
    from_decoder.downscale_yuv(to_frame(image, 0).image)
    assert abs(from_image.planes - expected).max() <= 5
    assert abs(from_decoder.planes - expected).max() <= 10  # its chroma was subsampled


@pytest.mark.parametrize(("rows", "columns"), [(3, 4), (16, 16), (17, 16), (32, 32), (45, 32)])
def test_downscaler_does_not_overflow_on_white(rows, columns):
    downscaler = Downscaler(4, 32)
    white = np.full((4 * rows, 32 * columns), 255, np.uint8)
    downscaler.downscale_bgr(np.dstack([white] * 3))
    assert np.unique(downscaler.planes.reshape(3, -1), axis=1).tolist() == [[255], [128], [128]]
    downscaler.downscale_yuv(PlanarImage(white, white, white, True, 0))
    assert downscaler.planes.min() == 255


def test_bgr_to_planes_matches_opencv():
    levels = np.uint8([*range(0, 255, 3), 254, 255])
    image = np.stack(np.meshgrid(levels, levels, levels), axis=-1).reshape(len(levels), -1, 3)
    y, cr, cb = cv2.split(cv2.cvtColor(image, cv2.COLOR_BGR2YCrCb))
    errors = abs(bgr_to_planes(image) - np.int16([y, cb, cr]))
    assert errors.max() <= 2 and errors.mean() < 0.3


@pytest.mark.parametrize("full_range", [False, True])
@pytest.mark.parametrize("layout", ["padded", "read-only", "interleaved", "grey", "rotated"])
def test_downscaler_accepts_any_plane_layout(layout, full_range):
    rng = np.random.default_rng(0)
    y, cb, cr = (rng.integers(0, 256, shape, np.uint8) for shape in [(360, 704), (180, 640), (180, 640)])
    y[1::2] = y[::2]  # tall boxes are sampled on alternate rows
    y.flags.writeable = layout != "read-only"
    chroma_slice = np.s_[:, ::2] if layout == "interleaved" else np.s_[:, :320]
    chroma = (None, None) if layout == "grey" else (cb[chroma_slice], cr[chroma_slice])
    image = PlanarImage(y[:, :640], *chroma, full_range, 180 * (layout == "rotated"))
    downscaler = Downscaler(90, 160)
    downscaler.downscale_yuv(image)
    assert abs(downscaler.planes - to_upright_planes(image, 160, 90).astype(int)).max() <= 2

"""The detector's SIMD stages, compared with NumPy and OpenCV."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgegmm.background.adaptive.storage import SIGMA_SCALE
from edgegmm.detection import illumination_estimate as estimate
from edgegmm.detection import stabilization
from edgegmm.detection.illumination_correct import make_illumination_state
from edgegmm.jit.decorators import kernel
from edgegmm.jit.simd import LANES

select_by_rank, measure_blocks, estimate_shift = map(
    kernel, (estimate._select_by_rank, estimate.measure_blocks, stabilization.estimate_shift)
)


@given(st.lists(st.integers(-9, 9), min_size=1, max_size=estimate.QUANTILE_SAMPLES))
def test_select_by_rank_matches_sorting(values):
    scratch = np.array(values + [0] * LANES, np.float32)
    assert [select_by_rank(scratch, len(values), rank) for rank in range(len(values))] == sorted(values)


@pytest.mark.parametrize("levels", [range(256), (0, 255)], ids=["noise", "extremes"])
def test_measure_blocks_matches_numpy(levels):
    planes, background = np.random.default_rng(0).choice(levels, (2, 5, 24, 48)).astype(np.uint8)
    state = make_illumination_state(24, 48)
    measure_blocks(planes[:3], background, np.zeros((24, 48), np.uint8), state.blocks, state.states)

    def sample_block(plane, down=0, right=0):
        return plane[8 + down : 16 + down : 2, 24 + right : 32 + right].astype(float)

    def compute_gradients(plane):
        return np.stack([sample_block(plane, right=2), sample_block(plane, down=2)]) - sample_block(plane)

    level = sample_block(planes[0]).mean() + estimate.BLACK_OFFSET
    gain = level / (sample_block(background[0]).mean() + estimate.BLACK_OFFSET)
    cb, cr = (sample_block(planes[c]).mean() - 128 - (sample_block(background[c]).mean() - 128) * gain for c in (1, 2))
    residual = np.mean((compute_gradients(planes[0]) - gain * compute_gradients(background[0])) ** 2) / 2
    variance = np.mean((gain * sample_block(background[3]) / SIGMA_SCALE) ** 2)
    assert state.blocks[:, 1, 3] == pytest.approx([np.log(gain), cb, cr, residual, variance, level], rel=1e-4)


@pytest.mark.parametrize("shift", [0j, 3 + 0j, -9 + 12j, 14 - 14j])
def test_estimate_shift_finds_the_peak_when_the_first_landmarks_are_occluded(shift):
    """Occluded landmarks come first, so the bounded search is as close as it can be to abandoning the true shift."""
    background = cv2.blur(np.random.default_rng(0).integers(0, 256, (120, 160), np.uint8), (2, 2))[None]
    frame = background.copy()
    frame[:, :45] = 128
    frame = np.roll(frame, (int(shift.imag), int(shift.real)), axis=(1, 2))
    stabilizer = stabilization.make_stabilizer()
    stabilizer.global_shift["frame_count"] = stabilization.WARMUP_FRAMES
    estimate_shift(stabilizer, frame, background, 0.04)
    assert stabilizer.global_shift["shift"][0] == pytest.approx(shift, abs=0.2)
    assert stabilizer.global_shift["inlier_ratio"][0] < stabilization.SKIP_SEARCH_INLIER_RATIO

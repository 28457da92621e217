"""Builds the output mask and the background update masks from the classified blobs."""

import math

from edgegmm.background.adaptive.kernels import UPDATE_FAST, UPDATE_NORMAL, UPDATE_PROTECTED, UPDATE_REPLACE
from edgegmm.detection.blobs import BlobBuffers
from edgegmm.detection.buffers import UpdateMasks
from edgegmm.detection.frame_difference import PROTECTED_ANCHORED, PROTECTED_IN_TRANSIT
from edgegmm.imaging.connected_components import Run
from edgegmm.imaging.pixel_ops import fill, make_range_mask
from edgegmm.jit.decorators import jit_function, jit_inline
from edgegmm.jit.simd import LANES, load_i16, maximum, store, to_i16, where
from edgegmm.records import FOREGROUND, SHADOW, Pixels
from edgegmm.tracking.blob import ANCHORED, CANDIDATE, IGNORED, IN_TRANSIT

_UPDATE_MODE_BY_CLASS = (UPDATE_FAST, UPDATE_NORMAL, UPDATE_NORMAL, UPDATE_PROTECTED, UPDATE_PROTECTED, UPDATE_REPLACE)


@jit_inline
def _get_blob_class(blob_buffers: BlobBuffers, run: Run) -> int:
    index = blob_buffers.components[run.label].blob_index
    return blob_buffers.blobs[index].blob_class if index >= 0 else IGNORED


@jit_inline
def _fill_span_max(plane: Pixels, row: int, start: int, end: int, value: int) -> None:
    """Set `plane[row, start:end]` to its maximum with `value`. The span is clipped to the row."""
    width = plane.shape[1]
    start, end = max(start, 0), min(end, width)
    if end - start >= LANES:
        for column in range(start, end, LANES):
            offset = row * width + min(column, end - LANES)
            store(plane, offset, maximum(load_i16(plane, offset), value))
    elif width < LANES:
        for column in range(start, end):
            plane[row, column] = max(plane[row, column], value)
    elif start < end:
        column = min(start, width - LANES)
        inside = make_range_mask(column, start, end)
        offset = row * width + column
        store(plane, offset, maximum(load_i16(plane, offset), where(inside, to_i16(value), 0)))


@jit_function
def build_update_masks(blob_buffers: BlobBuffers, run_count: int, update_masks: UpdateMasks) -> None:
    """Fill `update_masks` from the classes of the blobs in the first `run_count` runs."""
    fill(update_masks.protected, 0)
    fill(update_masks.update_modes, UPDATE_FAST)
    for run in blob_buffers.runs[:run_count]:
        blob_class = _get_blob_class(blob_buffers, run)
        if ANCHORED <= blob_class <= IN_TRANSIT:
            protection = PROTECTED_ANCHORED if blob_class == ANCHORED else PROTECTED_IN_TRANSIT
            _fill_span_max(update_masks.protected, run.row, run.start, run.end, protection)
        if blob_class != IGNORED:  # dilate by one pixel, to cover the object's blurred edge
            for row in range(max(run.row - 1, 0), min(run.row + 2, len(update_masks.update_modes))):
                _fill_span_max(
                    update_masks.update_modes, row, run.start - 1, run.end + 1, _UPDATE_MODE_BY_CLASS[blob_class]
                )


@jit_inline
def _scale_coordinate(coordinate: int, shift: float, scale: float) -> int:
    return math.floor((coordinate + shift) * scale + 0.5)


@jit_function
def draw_output_mask(
    blob_buffers: BlobBuffers, run_count: int, shape: tuple[int, int], shift: complex, mask: Pixels
) -> None:
    """Draw the candidate and confirmed blobs on `mask`, a zeroed uint8 array of any 2-D size.

    `shape` is the analysis (height, width). `shift`, in analysis pixels, undoes the stabilization.
    """
    scale_y, scale_x = mask.shape[0] / shape[0], mask.shape[1] / shape[1]
    for run in blob_buffers.runs[:run_count]:
        if CANDIDATE <= _get_blob_class(blob_buffers, run) <= IN_TRANSIT:
            start = _scale_coordinate(run.start, shift.real, scale_x)
            end = _scale_coordinate(run.end, shift.real, scale_x)
            solid_span = (
                _scale_coordinate(run.solid_start, shift.real, scale_x),
                _scale_coordinate(run.solid_end, shift.real, scale_x),
            )
            top = _scale_coordinate(run.row, shift.imag, scale_y)
            bottom = _scale_coordinate(run.row + 1, shift.imag, scale_y)
            for row in range(max(top, 0), min(bottom, len(mask))):
                _fill_span_max(mask, row, start, solid_span[0], SHADOW)
                _fill_span_max(mask, row, solid_span[1], end, SHADOW)
                _fill_span_max(mask, row, solid_span[0], solid_span[1], FOREGROUND)

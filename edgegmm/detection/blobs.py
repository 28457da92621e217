"""Blob extraction: the connected components of the foreground mask, with shadows trimmed."""

from typing import NamedTuple

from edgegmm.detection.blob_features import (
    SUM_COUNT,
    accumulate_boundary,
    accumulate_interior,
    finalize_features,
    measure_surround,
)
from edgegmm.detection.buffers import BackgroundComparison, ChangeMaps
from edgegmm.imaging.connected_components import ConnectedComponent, Run, fill_holes, find_runs, get_max_run_count
from edgegmm.jit.arrays import aligned_zeros
from edgegmm.jit.decorators import jit_function, jit_inline
from edgegmm.jit.simd import LANES, load_scalar
from edgegmm.jit.structs import RecordArray, make_scratch_records
from edgegmm.records import Floats, Pixels
from edgegmm.tracking.blob import Blob

MAX_BLOBS = 256  # per frame; larger blobs take priority
MIN_NON_SHADOW_SCORE_RATIO = 0.6  # a pixel is shadow if its non-shadow score is below this fraction of its total
MIN_NON_SHADOW_AREA_RATIO = 0.3  # below this, the component is a dark object and is not trimmed


class BlobBuffers(NamedTuple):
    """Preallocated storage for one frame's runs, components and blobs."""

    runs: RecordArray[Run]
    components: RecordArray[ConnectedComponent]
    blobs: RecordArray[Blob]
    sums: Floats


def make_blob_buffers(height: int, width: int) -> BlobBuffers:
    capacity = get_max_run_count(height, width)
    runs = make_scratch_records(Run, capacity)
    components = make_scratch_records(ConnectedComponent, capacity)
    return BlobBuffers(
        runs, components, make_scratch_records(Blob, MAX_BLOBS), aligned_zeros(MAX_BLOBS, SUM_COUNT * LANES)
    )


@jit_inline
def _is_shadow(scores: Pixels, row: int, column: int) -> bool:
    _, height, width = scores.shape
    return load_scalar(scores, (height + row) * width + column) < MIN_NON_SHADOW_SCORE_RATIO * load_scalar(
        scores, row * width + column
    )


@jit_function
def _trim_shadows(runs: RecordArray[Run], components: RecordArray[ConnectedComponent], scores: Pixels) -> int:
    """Trim shadow pixels from both ends of each run, and set each component's area. Return the total area."""
    for run in runs:
        start, end = run.start, run.end
        while start < end and _is_shadow(scores, run.row, start):
            start += 1
        while start < end and _is_shadow(scores, run.row, end - 1):
            end -= 1
        run.solid_start, run.solid_end = start, end
        components[run.label].area += end - start
        components[run.label].total_area += run.end - run.start
    for run in runs:
        if components[run.label].area < MIN_NON_SHADOW_AREA_RATIO * components[run.label].total_area:
            run.solid_start, run.solid_end = run.start, run.end
    area = 0
    for component in components:
        if component.area < MIN_NON_SHADOW_AREA_RATIO * component.total_area:
            component.area = component.total_area
        area += component.area
    return area


@jit_inline
def _count_components(components: RecordArray[ConnectedComponent], min_area: float) -> int:
    count = 0
    for component in components:
        count += component.area >= min_area
    return count


@jit_function
def _select_blobs(components: RecordArray[ConnectedComponent], min_area: float, blobs: RecordArray[Blob]) -> int:
    """Initialize a blob for each component of `min_area` pixels or more, within capacity. Return the blob count."""
    while _count_components(components, 2 * min_area) > len(blobs):
        min_area *= 2
    small_blob_capacity = len(blobs) - _count_components(components, 2 * min_area)
    count = 0
    for component in components:
        component.blob_index = -1
        if component.area >= (min_area if small_blob_capacity else 2 * min_area):
            small_blob_capacity -= component.area < 2 * min_area
            blob = blobs[count]
            component.blob_index = count
            blob.area = component.area
            blob.x = 0.0
            blob.y = 0.0
            blob.left = 1e9
            blob.top = 1e9
            blob.right = 0.0
            blob.bottom = 0.0
            count += 1
    return count


@jit_inline
def _add_run_geometry(blob: Blob, run: Run) -> None:
    start, end = run.solid_start, run.solid_end
    blob.left, blob.right = min(blob.left, start), max(blob.right, end)
    blob.top, blob.bottom = min(blob.top, run.row), run.row + 1
    blob.x += (start + end) / 2 * (end - start) / blob.area
    blob.y += (run.row + 0.5) * (end - start) / blob.area


@jit_function
def find_blobs(
    blob_buffers: BlobBuffers, changes: ChangeMaps, comparison: BackgroundComparison, protected: Pixels, min_area: float
) -> tuple[int, int, float]:
    """Extract the blobs of `min_area` pixels or more. Return (run count, blob count, foreground fraction)."""
    fill_holes(changes.mask, blob_buffers.runs, blob_buffers.components)
    run_count, component_count = find_runs(changes.mask, 255, blob_buffers.runs, blob_buffers.components)
    runs = blob_buffers.runs[:run_count]
    components = blob_buffers.components[:component_count]
    area = _trim_shadows(runs, components, changes.scores)
    count = _select_blobs(components, min_area, blob_buffers.blobs)
    for run in runs:
        index = components[run.label].blob_index
        if index >= 0:
            accumulate_boundary(run, comparison, changes.mask, blob_buffers.sums[index])
            if run.solid_start < run.solid_end:
                _add_run_geometry(blob_buffers.blobs[index], run)
                accumulate_interior(run, comparison, changes, protected, blob_buffers.sums[index])
    for index in range(count):
        finalize_features(blob_buffers.blobs[index], blob_buffers.sums[index])
        measure_surround(blob_buffers.blobs[index], changes)
    return run_count, count, area / protected.size

"""Run-length connected-component labelling (4-connectivity), with union-find over the runs.

A mask is uint8 (height, width), with width a multiple of LANES.
"""

from edgegmm.jit.decorators import jit_function, jit_inline
from edgegmm.jit.simd import LANES, count_trailing_zeros, load_i16, to_bitmask
from edgegmm.jit.structs import RecordArray
from edgegmm.records import Pixels

MAX_HOLE_FRACTION = 0.02  # of the image area


class Run:
    """The pixels `start` to `end` (exclusive) of one row."""

    row: int
    start: int
    end: int
    label: int
    solid_start: int  # the run without the shadow pixels at its ends
    solid_end: int


class ConnectedComponent:
    area: int
    total_area: int  # including shadow
    blob_index: int  # -1 if the component is too small to be a blob


def get_max_run_count(height: int, width: int) -> int:
    return height * width // 2


@jit_inline
def _find_root(runs: RecordArray[Run], run_index: int) -> int:
    while runs[run_index].label != run_index:
        runs[run_index].label = runs[runs[run_index].label].label
        run_index = runs[run_index].label
    return run_index


@jit_inline
def _append_row_runs(mask: Pixels, row: int, value: int, runs: RecordArray[Run], run_count: int) -> int:
    """Append the runs of `value` in `row`, each as its own union-find root. Return the new run count."""
    width = mask.shape[1]
    inside = 0
    for column in range(0, width, LANES):
        bits = to_bitmask(load_i16(mask, row * width + column) == value)
        transitions = (bits ^ (bits << 1 | inside)) & (2**LANES - 1)
        while transitions:
            run = runs[run_count]
            if inside:
                run.end = column + count_trailing_zeros(transitions)
            else:
                run.row = row
                run.start = column + count_trailing_zeros(transitions)
                run.end = width
                run.label = run_count
            run_count = run_count + inside
            inside = 1 - inside
            transitions = transitions & (transitions - 1)
    return run_count + inside


@jit_function
def find_runs(
    mask: Pixels, value: int, runs: RecordArray[Run], components: RecordArray[ConnectedComponent]
) -> tuple[int, int]:
    """Find the runs of `value`, label their components from 0 and zero those components' areas.

    `runs` and `components` need `get_max_run_count` records. Return (run count, component count).
    """
    run_count = above_index = 0
    for row in range(len(mask)):
        row_start = run_count
        run_count = _append_row_runs(mask, row, value, runs, run_count)
        for run_index in range(row_start, run_count):
            while above_index < row_start and runs[above_index].end <= runs[run_index].start:
                above_index += 1
            other_index = above_index
            while other_index < row_start and runs[other_index].start < runs[run_index].end:
                root = _find_root(runs, run_index)
                other_root = _find_root(runs, other_index)
                runs[max(root, other_root)].label = min(root, other_root)
                other_index += 1
        above_index = row_start
    component_count = 0
    for run_index in range(run_count):  # a parent precedes its children, so it is already labelled
        if runs[run_index].label == run_index:
            runs[run_index].label = component_count
            components[component_count].area = 0
            components[component_count].total_area = 0
            component_count += 1
        else:
            runs[run_index].label = runs[runs[run_index].label].label
    return run_count, component_count


@jit_function
def fill_holes(mask: Pixels, runs: RecordArray[Run], components: RecordArray[ConnectedComponent]) -> None:
    """Set to 255 each small component of 0 that does not touch the border. `runs` and `components` are scratch."""
    height, width = mask.shape
    run_count, _ = find_runs(mask, 0, runs, components)
    for run in runs[:run_count]:
        touches_border = run.row == 0 or run.row == height - 1 or run.start == 0 or run.end == width
        components[run.label].area += mask.size if touches_border else run.end - run.start
    for run in runs[:run_count]:
        if components[run.label].area < MAX_HOLE_FRACTION * mask.size:
            for column in range(run.start, run.end):
                mask[run.row, column] = 255

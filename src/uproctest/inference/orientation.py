"""Nulls that are unions: they hold if the cells have the right signs under some orientation.

The statistic is the least, over the orientations, of the largest penalized z. It is at most that of
the true orientation. Each function here gives the cells the sides that attain it, and the test then
proceeds as if those had been stated.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from uproctest._utils.arrays import BoolArray, FloatArray, IntArray, split_by_keys
from uproctest.inference.calibration import Calibration
from uproctest.process.local import CellGrid, LocalProcess

# From the cells and their margins, the penalized z of a violation of ``side`` and of its reverse,
# to a factor for each cell's side: 1, -1, or 0 if the orientation does not constrain the cell.
type OrientationRule = Callable[[CellGrid, FloatArray], IntArray]


def orient_process(
    process: LocalProcess, calibration: Calibration, choose_factors: OrientationRule
) -> LocalProcess:
    """Return ``process`` with the sides that fit the null best, without the unconstrained cells."""
    cells = process.cells
    z = cells.side * calibration.studentize_process(process)
    is_tested = calibration.select_testable_cells(process) & np.isfinite(z)
    margins = np.where(is_tested, [z, -z] - calibration.compute_scale_penalties(process), -np.inf)
    factor = choose_factors(cells, margins)
    cells = cells._replace(
        side=np.where(factor < 0, -cells.side, cells.side),
        has_tuples=cells.has_tuples & (factor != 0),
    )
    return replace(process, cells=cells)


def orient_each_group(cells: CellGrid, margins: FloatArray) -> IntArray:
    """Keep or reverse all sides of a group together."""
    return _orient_families(cells.group, margins)


def orient_each_window(cells: CellGrid, margins: FloatArray) -> IntArray:
    """Keep or reverse all sides of a window together, if each has a location of its own."""
    locations, window = np.unique(cells.location[:, 0], return_inverse=True)
    return _orient_families(cells.group * len(locations) + window, margins)


def orient_around_mode(cells: CellGrid, margins: FloatArray) -> IntArray:
    """Keep the sides left of each curve's best mode, and reverse them right of it."""
    factor = np.zeros(len(cells.group), int)
    for index in split_by_keys([np.nan_to_num(cells.level), cells.group]):
        is_left, is_right = _split_at_best_mode(
            cells.low[index, 0], cells.high[index, 0], margins[:, index]
        )
        factor[index] = 1 * is_left - is_right
    return factor


def _orient_families(family: IntArray, margins: FloatArray) -> IntArray:
    maxima = np.full((2, family.max() + 1), -np.inf)
    for maximum, margin in zip(maxima, margins, strict=True):
        np.maximum.at(maximum, family, margin)
    return np.where(maxima[0] <= maxima[1], 1, -1)[family]


def _split_at_best_mode(
    low: FloatArray, high: FloatArray, margins: FloatArray
) -> tuple[BoolArray, BoolArray]:
    """Try a mode in each gap between the windows' ends. Return the windows left and right of it."""
    ends, end_index = np.unique([low, high], return_inverse=True)
    low_index, high_index = end_index
    # Gap g lies just before ``ends[g]``.
    left_margin, right_margin = np.full((2, len(ends) + 1), -np.inf)
    np.maximum.at(left_margin, high_index + 1, margins[0])
    np.maximum.at(right_margin, low_index, margins[1])
    by_gap = np.sort(
        [np.maximum.accumulate(left_margin), np.maximum.accumulate(right_margin[::-1])[::-1]],
        axis=0,
    )
    best_gaps = np.flatnonzero(by_gap[1] == by_gap[1].min())
    gap = best_gaps[np.argmin(by_gap[0, best_gaps])]
    return high_index < gap, low_index >= gap

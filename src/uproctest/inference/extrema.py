"""Tests for peaks and troughs: a significant rise and a significant fall, in order.

Each is tested at the full level. A curve without a peak falls and then rises, so at any x only one
sign of error can produce a false peak. The two windows may overlap, as docs/paper.md shows.
"""

from typing import NamedTuple

import numpy as np

from uproctest._utils.arrays import FloatArray, IntArray
from uproctest._utils.compilation import compile_function
from uproctest.inference.bootstrap import ResamplingOptions
from uproctest.inference.calibration import Calibration
from uproctest.inference.sup_test import run_sup_test
from uproctest.process.local import LocalProcess


class ExtremumInterval(NamedTuple):
    """The curve has a peak (``sign`` 1) or a trough (-1) from ``low`` to ``high``."""

    sign: int
    low: float
    high: float
    pvalue: float
    cell: int  # index of a cell of the process that belongs to the same curve


class ExtremumTestResult(NamedTuple):
    peak_pvalue: float
    trough_pvalue: float
    intervals: list[ExtremumInterval]


class _CellIntervals(NamedTuple):
    """The cells that point one way, sorted by p-value."""

    pvalue: FloatArray
    curve: IntArray
    low: FloatArray  # the range of their rows' x
    high: FloatArray
    start: FloatArray  # the support of their window kernel, on the grid's scale
    stop: FloatArray


def detect_extrema(
    process: LocalProcess, calibration: Calibration, alpha: float, resampling: ResamplingOptions
) -> ExtremumTestResult:
    cells, by_sign, cell_index = process.cells, {}, {}
    level_index = np.unique(cells.level, return_inverse=True)[1]
    curve = cells.group * (level_index.max() + 1) + level_index
    location, bandwidth = cells.location[:, 0], cells.bandwidth[:, 0]
    fields = curve, cells.low[:, 0], cells.high[:, 0], location - bandwidth, location + bandwidth
    for sign in (1, -1):
        sup_test = run_sup_test(calibration, process.label_cells(side=sign), alpha, resampling)
        order = np.argsort(sup_test.cell_pvalue, kind="stable")
        order = order[sup_test.zvalue[order] > 0]
        cell_index[sign] = sup_test.cell_index[order]
        ordered_fields = [field[cell_index[sign]] for field in fields]
        by_sign[sign] = _CellIntervals._make([sup_test.cell_pvalue[order], *ordered_fields])

    # Each quantile window is centered on its own quantile, so those windows must be disjoint.
    may_overlap = bool(np.isnan(cells.level).all())
    pvalues, intervals = [], []
    for sign in (1, -1):
        first, second = by_sign[sign], by_sign[-sign]
        pvalue, partner = _match_cells(first, second, alpha, may_overlap)
        pvalues.append(pvalue)
        a = np.flatnonzero(partner >= 0)
        low, high, interval_curve = first.low[a], second.high[partner[a]], first.curve[a]
        remaining = np.argsort(high / 2 - low / 2, kind="stable")
        while len(remaining):  # shortest first; disjoint intervals contain different extrema
            k = remaining[0]
            p = max(first.pvalue[a[k]], second.pvalue[partner[a[k]]])
            intervals.append(ExtremumInterval(sign, low[k], high[k], p, cell_index[sign][a[k]]))
            remaining = remaining[
                (interval_curve[remaining] != interval_curve[k])
                | (low[remaining] >= high[k])
                | (high[remaining] <= low[k])
            ]
    return ExtremumTestResult(pvalues[0], pvalues[1], intervals)


@compile_function
def _match_cells(
    first: _CellIntervals, second: _CellIntervals, alpha: float, may_overlap: bool
) -> tuple[float, IntArray]:
    """Pair each cell of ``first`` with a cell of ``second`` that lies to its right.

    Returns the smallest p-value of any pair, and for each cell of ``first`` the index of the
    significant partner that ends first, or -1.
    """
    min_pvalue, partner = 1.0, np.full(len(first.pvalue), -1)
    for a in range(len(first.pvalue)):
        for b in range(len(second.pvalue)):
            pvalue = max(first.pvalue[a], second.pvalue[b])
            if pvalue > alpha and pvalue >= min_pvalue:
                break
            is_later = first.start[a] <= second.start[b] and first.stop[a] <= second.stop[b]
            is_later &= first.low[a] <= second.low[b] and first.high[a] <= second.high[b]
            is_disjoint = first.high[a] <= second.low[b]
            if first.curve[a] == second.curve[b] and (is_disjoint or (is_later and may_overlap)):
                min_pvalue = min(min_pvalue, pvalue)
                if pvalue <= alpha and (partner[a] < 0 or second.high[b] < second.high[partner[a]]):
                    partner[a] = b
    return min_pvalue, partner

"""The arrays that a `ShapeResult` stores, which are small enough to pickle at any sample size."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from uproctest._utils.arrays import FloatArray, IntArray
from uproctest.inference import inversion
from uproctest.inference.calibration import Calibration
from uproctest.inference.extrema import ExtremumInterval, ExtremumTestResult
from uproctest.inference.resolution import ResolutionLimit, compute_resolution_limit
from uproctest.inference.sup_test import BandwidthStatistics, SupTestResult
from uproctest.kernels.estimand import CurveTarget
from uproctest.process.local import LocalProcess
from uproctest.process.nuisance_protocol import AdjustedSample, Coefficient
from uproctest.process.scores import ScoreMatrix
from uproctest.results.deferred import Deferred
from uproctest.results.hypothesis import Hypothesis
from uproctest.sample import Sample, find_curve_bounds, is_binary
from uproctest.smoothing.binned_curve import (
    BinnedCurve,
    approximate_y_midranks,
    choose_bin_boundaries,
    estimate_binned_curve,
)
from uproctest.smoothing.extremum import ExtremumEstimate, estimate_extremum

MAX_PLOTTED_OBSERVATIONS = 10_000  # stored for scatter plots, over all groups
MAX_BINNED_OBSERVATIONS = 2**18  # used to estimate the binned curves, over all groups
MIN_GROUP_OBSERVATIONS = 200  # the least that either maximum allots to one group


class CalibratedProcess(NamedTuple):
    """A local U-process with the tests that were run on it."""

    process: LocalProcess
    calibration: Calibration
    sup_test: SupTestResult
    extremum_test: ExtremumTestResult | None  # None except for a shape map
    interaction_pvalue: float | None  # as in `ResultArrays`
    alpha: float


class CellArrays(NamedTuple):
    """One entry per tested cell. The first four arrays have one column per covariate."""

    bandwidth: FloatArray
    location: FloatArray
    low: FloatArray  # the smallest x in the window
    high: FloatArray  # the largest x in the window
    bandwidth_index: IntArray
    level: FloatArray  # the threshold or quantile level; NaN if the test has neither
    constraint_index: IntArray  # into `Hypothesis.constraints`
    group: IntArray
    nobs: IntArray
    estimate: FloatArray
    stderr: FloatArray
    zvalue: FloatArray
    sign: FloatArray  # of the estimate minus its value under the null
    critical_value: FloatArray
    pvalue: FloatArray  # adjusted for all cells

    def take_cells(self, indices: IntArray) -> CellArrays:
        return CellArrays._make(field[indices] for field in self)

    def compute_margins(self, indices: IntArray) -> FloatArray:
        """Return z minus the critical value. The "strongest" cell has the largest margin."""
        return self.zvalue[indices] - self.critical_value[indices]

    def compute_group_margins(self, group_count: int) -> FloatArray:
        """Return the largest margin in each group; NaN for a group without cells."""
        margins = np.full(group_count, np.nan)
        np.fmax.at(margins, self.group, self.zvalue - self.critical_value)
        return margins

    def find_significant(self, alpha: float, sign: int = 0) -> IntArray:
        """Return the indices of significant cells with the given ``sign``, or any sign if 0."""
        return np.flatnonzero((self.pvalue <= alpha) & (self.sign * sign >= 0))


class PlotData(NamedTuple):
    """A systematic subsample of the sorted observations, and the tested curve in bins of x."""

    x: FloatArray
    y: FloatArray  # mid-ranks if `target.ranks`
    target: CurveTarget
    bins: BinnedCurve
    is_binary: bool  # whether y had two values before any adjustment
    y_bounds: tuple[float, float]  # of the curve; finite for a probability or a mean rank


class _OutcomeRange(NamedTuple):
    """Of y before any adjustment."""

    is_binary: bool
    bounds: tuple[float, float]


class TurningPoint(NamedTuple):
    """A local extremum: its confidence interval, and an estimate that assumes smoothness."""

    interval: ExtremumInterval  # `interval.cell` indexes `ResultArrays.cells`
    estimate: Deferred[ExtremumEstimate]


@dataclass(frozen=True)
class ResultArrays:
    """The data from which a `ShapeResult` builds its frames, summary and plot."""

    cells: CellArrays
    confidence_intervals: Deferred[FloatArray]  # 2 × cells: simultaneous lower and upper limits
    violation_intervals: Deferred[FloatArray]  # likewise, but only for the significant cells
    bandwidth_statistics: BandwidthStatistics
    group_sizes: tuple[int, ...]
    plot_data: tuple[Deferred[PlotData], ...]  # one per group
    coefficients: tuple[Deferred[Mapping[str, Coefficient]], ...]  # of the controls, by group
    resolution_limit: ResolutionLimit
    extremum_pvalues: tuple[float, ...]  # (no peak, no trough) for a shape map; otherwise NaN
    # Of the additivity of x and the controls, if a result needs it and it is rejected.
    interaction_pvalue: float | None
    turning_points: tuple[TurningPoint, ...]


def build_result_arrays(
    calibrated: CalibratedProcess,
    adjusted_samples: Sequence[AdjustedSample],
    hypothesis: Hypothesis,
    original: Sample,
) -> ResultArrays:
    """Collect the tested cells, and defer the confidence intervals and the plot data."""
    process, calibration, sup_test, extremum_test, interaction_pvalue, alpha = calibrated
    grid = process.cells
    order: IntArray | slice = slice(None)
    # The scan orders cells by level first. Sort them so that each window's levels are adjacent.
    if not np.isnan(grid.level).all():
        keys = (
            grid.level,
            grid.location[:, 0],
            grid.bandwidth_index,
            grid.constraint_index,
            grid.group,
        )
        order = np.lexsort([key[sup_test.cell_index] for key in keys])
    cell_index = sup_test.cell_index[order]
    cells = CellArrays(
        bandwidth=grid.bandwidth.take(cell_index, axis=0),
        location=grid.location.take(cell_index, axis=0),
        low=grid.low.take(cell_index, axis=0),
        high=grid.high.take(cell_index, axis=0),
        bandwidth_index=grid.bandwidth_index[cell_index],
        level=grid.level[cell_index],
        constraint_index=grid.constraint_index[cell_index],
        group=grid.group[cell_index],
        nobs=grid.nobs[cell_index].astype(np.int64),
        estimate=process.estimate[cell_index],
        stderr=process.stderr[cell_index],
        zvalue=sup_test.zvalue[order],
        sign=np.sign(process.numerator[cell_index]),
        critical_value=sup_test.cell_critical_value[order],
        pvalue=sup_test.cell_pvalue[order],
    )

    target = hypothesis.estimand.plot_target
    samples = [adjusted.remove_controls() for adjusted in adjusted_samples]
    max_binned = max(MAX_BINNED_OBSERVATIONS // len(samples), MIN_GROUP_OBSERVATIONS)
    max_plotted = max(MAX_PLOTTED_OBSERVATIONS // len(samples), MIN_GROUP_OBSERVATIONS)
    subsamples = [_take_subsample(sample, 0, len(sample), max_binned) for sample in samples]

    outcome_range = _OutcomeRange(is_binary(original.y), find_curve_bounds(original))

    extremum_pvalues = (np.nan, np.nan)
    turning_points = []
    if extremum_test:
        extremum_pvalues = (extremum_test.peak_pvalue, extremum_test.trough_pvalue)
        turning_points = _build_turning_points(
            extremum_test.intervals, cell_index, cells, samples, target, alpha
        )

    # The deferred intervals need neither scores nor samplers, so do not keep them in memory.
    without_scores = replace(
        process, scores=ScoreMatrix.from_dense(np.zeros((0, 0))), permutation_samplers=()
    )

    def defer_intervals(compute: Callable[..., FloatArray], *args: float) -> Deferred[FloatArray]:
        compute_all = partial(compute, calibration, without_scores, sup_test, *args)
        return Deferred(
            partial(_select_intervals, compute_all, cell_index, hypothesis.estimand.bounds)
        )

    return ResultArrays(
        cells=cells,
        confidence_intervals=defer_intervals(inversion.compute_simultaneous_intervals, alpha),
        violation_intervals=defer_intervals(inversion.compute_violation_intervals),
        bandwidth_statistics=sup_test.bandwidth_statistics,
        group_sizes=tuple(map(len, samples)),
        plot_data=tuple(
            Deferred(
                partial(_build_plot_data, subsample, max_plotted, target, outcome_range, alpha)
            )
            for subsample in subsamples
        ),
        coefficients=tuple(
            Deferred(adjusted.estimate_coefficients) for adjusted in adjusted_samples
        ),
        resolution_limit=compute_resolution_limit(process),
        extremum_pvalues=extremum_pvalues,
        interaction_pvalue=interaction_pvalue,
        turning_points=tuple(turning_points),
    )


def _build_turning_points(
    intervals: list[ExtremumInterval],
    cell_index: IntArray,
    cells: CellArrays,
    samples: list[Sample],
    target: CurveTarget,
    alpha: float,
) -> list[TurningPoint]:
    """Pair each interval with a deferred estimate from the observations inside it.

    The points are sorted by group and quantile, and then from left to right.
    """
    points = {}
    for interval in intervals:
        cell = int(np.argmax(cell_index == interval.cell))
        group = cells.group[cell]
        quantile = np.nan_to_num(cells.level[cell])
        x = samples[group].x[:, 0]
        start = int(np.searchsorted(x, interval.low))
        stop = int(np.searchsorted(x, interval.high, "right"))
        max_size = max(MAX_BINNED_OBSERVATIONS // len(intervals), MAX_PLOTTED_OBSERVATIONS)
        subsample = _take_subsample(samples[group], start, stop, max_size)
        cell_target = CurveTarget(quantiles=(quantile,)) if target.quantiles else target
        points[group, quantile, start + stop, interval.sign] = TurningPoint(
            interval._replace(cell=cell),
            Deferred(partial(estimate_extremum, subsample, cell_target, interval.sign, alpha)),
        )
    return [points[key] for key in sorted(points)]


def _select_intervals(
    compute_intervals: Callable[[], FloatArray], cell_index: IntArray, bounds: tuple[float, float]
) -> FloatArray:
    """Return the intervals of ``cell_index``, clipped to ``bounds``."""
    return np.clip(compute_intervals()[:, cell_index], *bounds)


def _take_subsample(sample: Sample, start: int, stop: int, max_size: int) -> Sample:
    """Copy at most ``max_size`` evenly spaced observations of ``start:stop``, without controls.

    The first and the last observation are always included.
    """
    rows = np.arange(start, stop, -(-(stop - start) // max_size))
    rows[-1] = stop - 1
    return replace(sample, controls=None, group=None).take_rows(rows)


def _build_plot_data(
    sample: Sample,
    max_plotted: int,
    target: CurveTarget,
    outcome: _OutcomeRange,
    alpha: float,
) -> PlotData:
    """Estimate the binned curve, and keep at most ``max_plotted`` observations to draw."""
    if target.ranks and outcome.is_binary:
        target = CurveTarget()  # for binary y, the mean rank is an affine function of the mean
    rows = np.linspace(0, len(sample) - 1, min(len(sample), max_plotted)).astype(int)
    y = approximate_y_midranks(sample) if target.ranks else sample.y
    bins = estimate_binned_curve(sample, choose_bin_boundaries(sample.x[:, 0]), target, alpha)
    bounds = (0.0, 1.0) if target.ranks else outcome.bounds
    return PlotData(
        sample.x[rows], y[rows], target, bins.clip_values(*bounds), outcome.is_binary, bounds
    )

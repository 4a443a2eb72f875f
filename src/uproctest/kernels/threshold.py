"""The stochastic monotonicity kernel of Lee, Linton and Whang (2009), computed by prefix sums.

At a threshold q, the kernel is ``(1{y₁>q} - 1{y₂>q}) sign(x₁-x₂)``.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from uproctest._utils.arrays import FloatArray, IntArray
from uproctest._utils.compilation import compile_function, compile_loop, compile_subroutine
from uproctest.covariance import LinearizedOutcome
from uproctest.grid.bandwidths import WindowRequirements, compute_default_thresholds
from uproctest.grid.windows import WindowWeights, allocate_workspace
from uproctest.kernels import linearization
from uproctest.kernels.base import (
    Kernel,
    KernelContext,
    KernelEvaluator,
    KernelVariant,
    Projection,
)
from uproctest.kernels.estimand import CORRELATION_BOUNDS, CurveTarget, Estimand
from uproctest.kernels.local_threshold import LocalThresholdEvaluator
from uproctest.kernels.null_moments import permutation_moments
from uproctest.kernels.null_moments.permutation_moments import RowSumMoments
from uproctest.kernels.paired import PairedThresholdEvaluator
from uproctest.sample import Sample

PLOTTED_QUANTILES = (0.1, 0.25, 0.5, 0.75, 0.9)


@dataclass(frozen=True)
class ThresholdKernel(Kernel):
    """Tests stochastic monotonicity at ``thresholds``; by default, at each group's quantiles."""

    thresholds: FloatArray | None = None
    default_count: int | None = None  # of those quantiles

    requirements = WindowRequirements(
        order=2, min_distinct_x=2, supports_binning=True, is_indicator=True
    )
    estimand = Estimand(
        "rise in P",
        CORRELATION_BOUNDS,
        CurveTarget(quantiles=PLOTTED_QUANTILES),
        has_thresholds=True,
    )

    def create_evaluator(self, context: KernelContext) -> KernelEvaluator:
        thresholds = self._choose_thresholds(context.sample)
        # The index of the lowest threshold that y does not exceed.
        codes = np.searchsorted(thresholds, context.sample.y).astype(np.int32)
        starts = np.arange(1, len(thresholds) + 1)
        code_ranges = np.column_stack([starts, np.full_like(starts, len(thresholds) + 1)])
        return IndicatorEvaluator(context, thresholds, codes, code_ranges)

    def linearize_outcome(self, sample: Sample) -> LinearizedOutcome:
        return linearization.linearize_indicator(sample)

    def specialize_for_wide_table(self, prefers_binning: bool) -> Kernel:
        return self if prefers_binning else KernelVariant(self, self._create_paired_evaluator)

    def specialize_for_permutation(self) -> Kernel:
        if self.thresholds is not None:
            raise ValueError(
                "thresholds must be left out with calibration='permutation', which is exact only "
                f"at each window's own quantiles; got {len(self.thresholds)} of them"
            )
        return KernelVariant(self, LocalThresholdEvaluator)

    def _create_paired_evaluator(self, context: KernelContext) -> KernelEvaluator:
        return PairedThresholdEvaluator(context, self._choose_thresholds(context.sample))

    def _choose_thresholds(self, sample: Sample) -> FloatArray:
        if self.thresholds is None:
            return compute_default_thresholds(sample.y, self.default_count)
        return self.thresholds


class _ThresholdSums(NamedTuple):
    numerator_projection: FloatArray  # for each entry of `WindowWeights`
    numerator: FloatArray  # Σh, for each window
    numerator_squares: FloatArray  # Σh²
    relative_bernoulli_variance: FloatArray
    y_moments: RowSumMoments


class _WeightPowers(NamedTuple):
    """A value for each row and for each of v, v² and v⁴, where v is the informative weight."""

    first: FloatArray
    second: FloatArray
    fourth: FloatArray


class IndicatorEvaluator(KernelEvaluator):
    """The kernel for indicators that all windows share, in O(k) for each window and indicator.

    Each of ``levels`` has a row (start, stop) of ``code_ranges``. An observation is *above* if its
    entry of ``codes`` is in that range, as a y above a threshold is, and otherwise *below*.
    """

    order = 2

    def __init__(
        self, context: KernelContext, levels: FloatArray, codes: IntArray, code_ranges: IntArray
    ) -> None:
        binned, sample, windows = context.binned, context.sample, context.windows
        self.levels = levels
        self.estimated_seconds = 1e-8 * len(levels) * (windows.stop - windows.start)
        self.binned = binned
        self.informative_weight = context.weighting.informative_weight
        self.codes = codes
        self.code_ranges = code_ranges
        self.cumulative_powers = None  # codes × powers × bins, over the lower codes
        if binned.bin_index is not None:
            ignorable_weight = binned.weight / binned.observation_count / self.informative_weight
            table = _tabulate_weight_powers(
                binned.bin_index,
                codes + np.int32(1),
                sample.weight,
                ignorable_weight,
                int(max(code_ranges.max(), codes.max() + 1)) + 1,
            )
            self.cumulative_powers = np.ascontiguousarray(
                np.cumsum(table, axis=1).transpose(1, 2, 0)
            )

    def compute_projections(
        self, window_weights: WindowWeights, first_window: int
    ) -> Iterator[Projection]:
        x_sums = permutation_moments.compute_regressor_sums(
            window_weights,
            self.binned.tie_group,
            self.binned.observation_count,
            self.informative_weight,
        )
        # Each threshold processes only some consecutive rows, so index them from the first.
        indices = window_weights.indices
        rows = slice(int(indices.min()), int(indices.max()) + 1)
        window_weights = window_weights._replace(indices=indices - np.uint32(rows.start))
        totals = self._sum_weight_powers(rows)
        left, right, weight_above = allocate_workspace(window_weights, 3)
        window_count = len(x_sums.denominator)
        scale_factor = np.ones(window_count)
        for first_code, stop_code in self.code_ranges.tolist():
            numerator, squares, balance, *y_moments = np.zeros((6, window_count))
            sums = _ThresholdSums(
                np.empty(len(indices)), numerator, squares, balance, RowSumMoments(*y_moments)
            )
            _fill_threshold_sums(
                window_weights,
                self.binned.tie_group[rows],
                x_sums.linear_weight,
                totals,
                self._compute_shares_above(first_code, stop_code, rows),
                left,
                right,
                weight_above,
                sums,
            )
            moments = permutation_moments.compute_permutation_moments(
                x_sums.nobs, x_sums.x_moments, sums.y_moments
            )
            yield Projection(
                numerator_projection=sums.numerator_projection,
                denominator_projection=x_sums.denominator_projection,
                linear_weight=x_sums.linear_weight,
                numerator=numerator,
                denominator=x_sums.denominator,
                scale_factor=scale_factor,
                jackknife_variance_bias=squares,
                null_moments=moments._replace(relative_bernoulli_variance=balance),
            )

    def _sum_weight_powers(self, rows: slice) -> _WeightPowers:
        """Return the sums over the observations of each of ``rows``."""
        if self.cumulative_powers is not None:
            return _WeightPowers(*self.cumulative_powers[-1, :, rows])
        squares = self.informative_weight[rows] ** 2
        return _WeightPowers(self.informative_weight[rows], squares, squares * squares)

    def _compute_shares_above(self, first_code: int, stop_code: int, rows: slice) -> _WeightPowers:
        """Return the shares of `_sum_weight_powers` with a code in ``first_code:stop_code``."""
        if self.cumulative_powers is not None:
            sums = self.cumulative_powers[:, :, rows]
            return _WeightPowers(*(sums[stop_code] - sums[first_code]) / sums[-1])
        codes = self.codes[rows]
        is_above = ((codes >= first_code) & (codes < stop_code)).astype(float)
        return _WeightPowers(is_above, is_above, is_above)


@compile_subroutine
def _fill_indicator_moments(
    totals: _WeightPowers,
    shares_above: _WeightPowers,
    start: np.uint64,
    stop: np.uint64,
    out: _ThresholdSums,
    window: int,
) -> None:
    """Write the moments of y in ``window``, which has the rows ``start:stop``, to ``out``.

    The row sum B of `permutation_moments` is v times the weight below for an observation above,
    and -v times the weight above for one below.
    """
    above = above_second = above_fourth = below = below_second = below_fourth = 0.0
    for i in range(start, stop):
        above += totals.first[i] * shares_above.first[i]
        below += totals.first[i] * (1 - shares_above.first[i])
        above_second += totals.second[i] * shares_above.second[i]
        below_second += totals.second[i] * (1 - shares_above.second[i])
        above_fourth += totals.fourth[i] * shares_above.fourth[i]
        below_fourth += totals.fourth[i] * (1 - shares_above.fourth[i])
    above_square, below_square = above * above, below * below
    out.relative_bernoulli_variance[window] = 4 * above * below / (above + below) ** 2
    out.y_moments.pair_squares[window] = 2 * above_second * below_second
    out.y_moments.second[window] = above_second * below_square + below_second * above_square
    out.y_moments.fourth[window] = (
        above_fourth * below_square * below_square + below_fourth * above_square * above_square
    )


@compile_function
def _tabulate_weight_powers(
    bin_index: IntArray,
    codes: IntArray,
    weight: FloatArray,
    ignorable_weight: FloatArray,
    code_count: int,
) -> FloatArray:
    """Return Σv, Σv² and Σv⁴ at ``[bin, code]``, where v is weight / ignorable_weight."""
    table = np.zeros((len(ignorable_weight), code_count, 3))
    for i in range(len(bin_index)):
        power = weight[i] / ignorable_weight[bin_index[i]]
        for p in range(3):
            table[bin_index[i], codes[i], p] += power
            power *= power
    return table


@compile_loop
def _fill_threshold_sums(
    window_weights: WindowWeights,
    tie_group: IntArray,
    linear_weight: FloatArray,
    totals: _WeightPowers,
    shares_above: _WeightPowers,
    left: FloatArray,
    right: FloatArray,
    weight_above: FloatArray,
    out: _ThresholdSums,
) -> None:
    """Write to ``out`` the sums of ``h = w_i w_j (s_i - s_j) sign(x_i - x_j)``.

    s is ``shares_above.first``, the share of a row's weight with y above the threshold, and a is
    ``linear_weight``. By Lagrange's identity, ``Σh² = Σw² Σw²s² - (Σw²s)²`` if no x is tied.
    ``left``, ``right`` and ``weight_above`` are workspace.
    """
    indptr = window_weights.indptr
    for c in range(len(out.numerator)):
        first_entry = indptr[c]
        row_count = indptr[c + 1] - indptr[c]
        first_row = window_weights.indices[first_entry]
        w = window_weights.weights[first_entry:]
        a = linear_weight[first_entry:]
        s = shares_above.first[first_row:]
        group = tie_group[first_row:]
        projection = out.numerator_projection[first_entry:]
        start = np.uint64(first_row)
        _fill_indicator_moments(totals, shares_above, start, start + np.uint64(row_count), out, c)
        if out.relative_bernoulli_variance[c] == 0:  # every y is on one side of the threshold
            for i in range(row_count):
                projection[i] = 0.0
            continue
        numerator = sum_w2 = sum_w2s = sum_w2s2 = 0.0
        for i in range(row_count):
            ws = w[i] * s[i]
            numerator += a[i] * s[i]
            sum_w2 += w[i] * w[i]
            sum_w2s += w[i] * ws
            sum_w2s2 += ws * ws
            weight_above[i] = ws
        permutation_moments.fill_exclusive_sums(weight_above[:row_count], group, left, right)
        for i in range(row_count):
            projection[i] = a[i] * s[i] - w[i] * (left[i] - right[i])
        numerator_squares = sum_w2 * sum_w2s2 - sum_w2s * sum_w2s
        if group[row_count - 1] - group[0] < row_count - 1:  # subtract the pairs tied in x
            sum_w2 = sum_w2s = sum_w2s2 = 0.0
            for i in range(row_count):
                sum_w2 += w[i] * w[i]
                sum_w2s += w[i] * weight_above[i]
                sum_w2s2 += weight_above[i] * weight_above[i]
                if i == row_count - 1 or group[i + 1] != group[i]:
                    numerator_squares -= sum_w2 * sum_w2s2 - sum_w2s * sum_w2s
                    sum_w2 = sum_w2s = sum_w2s2 = 0.0
        out.numerator[c] = numerator
        out.numerator_squares[c] = numerator_squares

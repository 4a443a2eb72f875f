"""Pilot estimates of the error distribution of y, which do not depend on any window.

The sorted sample is partitioned into short segments of x, and a line is fitted to each. The moments
of the residuals are then smoothed by a moving average over a *pool* of neighboring rows.
"""

from typing import NamedTuple

import numpy as np

from uproctest import constants
from uproctest._utils.arrays import FloatArray, IntArray
from uproctest._utils.compilation import compile_function, compile_loop
from uproctest._utils.projection import compute_dot_product
from uproctest.grid.binning import BinnedSample


class PiecewiseLinearBasis(NamedTuple):
    """An orthonormal basis of the functions of x that are linear on each segment."""

    segment_index: IntArray  # of each row; nondecreasing
    # functions × rows: the constant, the slope and any added column, orthonormal in each segment
    functions: FloatArray
    weight: FloatArray  # defines the inner product

    @classmethod
    def from_segments(
        cls, segment_index: IntArray, x: FloatArray, weight: FloatArray
    ) -> PiecewiseLinearBasis:
        functions = np.empty((2, len(x)))
        _orthonormalize_segments(segment_index, np.ascontiguousarray(x), weight, *functions)
        return cls(segment_index, functions, weight)

    def compute_residuals(self, values: FloatArray) -> FloatArray:
        """Return ``values`` minus their weighted least-squares projection on the basis."""
        residuals = np.array(values, order="C")
        for function in self.functions:
            coefficient = np.zeros(self.segment_index[-1] + 1)
            _subtract_function(self.segment_index, function, self.weight, coefficient, residuals)
        return residuals

    def compute_leverage(self) -> FloatArray:
        """Return the diagonal of the hat matrix."""
        return np.einsum("ji,ji,i->i", self.functions, self.functions, self.weight)

    def add_column(self, column: FloatArray) -> PiecewiseLinearBasis:
        """Return the basis that also spans ``column``, of magnitude about 1, in each segment."""
        residuals = self.compute_residuals(column)
        squared_norm = np.bincount(self.segment_index, self.weight * residuals * residuals)
        is_collinear = squared_norm <= 1e-20 * np.bincount(self.segment_index, self.weight)
        squared_norm[is_collinear] = np.inf
        normalized = residuals / np.sqrt(squared_norm)[self.segment_index]
        return self._replace(functions=np.vstack([self.functions, normalized]))

    def compute_unit_leverage(self, sampling_unit: IntArray) -> FloatArray:
        """Return, for each row, the total leverage of its sampling unit within its segment."""
        leverage = self.compute_leverage()
        workspace = np.zeros(sampling_unit.max() + 1)
        _sum_leverage_by_unit(leverage, self.segment_index, sampling_unit, workspace)
        return leverage


class ResidualMoments(NamedTuple):
    """Moments of each row's residual times a multiplier that allows for weights and bin sizes."""

    inverse_multiplier: FloatArray
    standard_deviation: FloatArray  # σ, pooled around each row
    third_moment: FloatArray  # μ, pooled around each row
    outlier_size: FloatArray  # M: the variance-weighted mean absolute residual, at the nearby σ
    skewness: float  # γ, of all the residuals divided by σ
    kurtosis: float  # κ, of the same; 3 for a normal distribution
    mean_bin_size: float  # observations in a row


def build_piecewise_basis(
    x: FloatArray, binned: BinnedSample, min_rows: float, sampling_unit: IntArray, min_units: int
) -> PiecewiseLinearBasis:
    """Build the basis on the segments that `partition_sorted_sample` returns."""
    segment_index = partition_sorted_sample(binned.tie_group, sampling_unit, min_rows, min_units)
    return PiecewiseLinearBasis.from_segments(segment_index, x, binned.weight)


def compute_pilot_residuals(
    x: FloatArray,
    y: FloatArray,
    binned: BinnedSample,
    informative_weight: FloatArray,
    precision: FloatArray,
) -> FloatArray:
    """Return the residuals of a piecewise linear fit, divided by √(1 - leverage) as in HC2.

    Of the sampling weights, the fit uses only the factor that depends on y. ``precision`` is
    proportional to the inverse variance of each row's error.
    """
    weight = precision * informative_weight
    min_rows = constants.SEGMENT_SIZE * float(np.mean(informative_weight**2))
    segment_index = partition_sorted_sample(binned.tie_group, binned.tie_group, min_rows, 1)
    basis = PiecewiseLinearBasis.from_segments(segment_index, x, weight)
    leverage = np.minimum(basis.compute_leverage(), constants.MAX_LEVERAGE)
    return basis.compute_residuals(y) / np.sqrt(1 - leverage)


def estimate_residual_moments(
    residuals: FloatArray,
    y_rounding_error: FloatArray,
    multiplier: FloatArray,
    binned: BinnedSample,
) -> ResidualMoments:
    """Estimate the local and global moments of ``residuals * multiplier``.

    The standard deviation is at least ``y_rounding_error * multiplier``.
    """
    errors, tie_group = residuals * multiplier, binned.tie_group
    squared_errors = errors * errors
    sd = np.sqrt(compute_pool_means(squared_errors, tie_group))
    standardized = errors / np.where(sd > 0, sd, 1)
    variance_share = (
        standardized * standardized / max(compute_dot_product(standardized, standardized), 1e-300)
    )
    # Any pool may lack one outlier by chance, as with rare events. Its neighbors show the scale.
    outlier_size = compute_pool_means(sd, tie_group, constants.OUTLIER_POOL_COUNT)
    outlier_size *= compute_dot_product(variance_share, np.abs(standardized))
    sd = np.maximum(sd, outlier_size / np.sqrt(compute_pool_size(len(multiplier))))
    return ResidualMoments(
        inverse_multiplier=1 / multiplier,
        standard_deviation=np.maximum(sd, y_rounding_error * abs(multiplier)),
        third_moment=compute_pool_means(squared_errors * errors, tie_group),
        outlier_size=outlier_size,
        skewness=compute_dot_product(variance_share, standardized),
        kurtosis=compute_dot_product(variance_share, standardized * standardized),
        mean_bin_size=float(binned.observation_count.mean()),
    )


def compute_pool_means(values: FloatArray, tie_group: IntArray, pool_count: int = 1) -> FloatArray:
    """Return the moving average of ``values`` over ``pool_count`` pools around each row.

    Rows tied in x are sorted by y, so they are averaged before and after, and get equal results.
    """
    pool_size = min(pool_count * compute_pool_size(len(values)), len(values))
    if tie_group[-1] + 1 == len(tie_group):  # no ties
        return compute_moving_average(values, pool_size)
    group_sizes = np.bincount(tie_group)
    group_means = np.bincount(tie_group, values) / group_sizes
    pool_means = compute_moving_average(group_means[tie_group], pool_size)
    return (np.bincount(tie_group, pool_means) / group_sizes)[tie_group]


def compute_pool_size(row_count: int) -> int:
    """Return N, the number of neighboring rows over which residual moments are averaged."""
    return min(row_count, int(constants.POOL_FACTOR * row_count**constants.POOL_POWER) + 1)


def partition_sorted_sample(
    tie_group: IntArray, sampling_unit: IntArray, min_rows: float, min_units: int
) -> IntArray:
    """Return the segment index of each row.

    A segment ends at the first change of ``tie_group`` after ``min_rows`` rows and ``min_units``
    sampling units. A last segment with fewer of either is merged into the previous one.
    """
    segment_index = np.empty(len(tie_group), np.int32)
    last_segment_of_unit = np.full(sampling_unit.max() + 1, -1, np.int32)
    _fill_segment_indices(
        tie_group, sampling_unit, float(min_rows), min_units, last_segment_of_unit, segment_index
    )
    return segment_index


@compile_loop
def _fill_segment_indices(
    tie_group: IntArray,
    sampling_unit: IntArray,
    min_rows: float,
    min_units: int,
    last_segment_of_unit: IntArray,
    segment_index: IntArray,
) -> None:
    segment = row_count = unit_count = 0
    for i in range(len(tie_group)):
        if row_count >= min_rows and unit_count >= min_units and tie_group[i] != tie_group[i - 1]:
            segment += 1
            row_count = unit_count = 0
        segment_index[i] = segment
        row_count += 1
        unit_count += last_segment_of_unit[sampling_unit[i]] != segment
        last_segment_of_unit[sampling_unit[i]] = segment
    if segment and (row_count < min_rows or unit_count < min_units):
        for i in range(len(tie_group) - row_count, len(tie_group)):
            segment_index[i] = segment - 1


@compile_loop
def _orthonormalize_segments(
    segment_index: IntArray,
    x: FloatArray,
    weight: FloatArray,
    constant: FloatArray,
    slope: FloatArray,
) -> None:
    """Fill the two `PiecewiseLinearBasis.functions`. The slope is zero where x is constant."""
    start = 0
    while start < len(x):
        stop = start
        total_weight = x_sum = sum_of_squares = 0.0
        while stop < len(x) and segment_index[stop] == segment_index[start]:
            total_weight += weight[stop]
            x_sum += weight[stop] * (x[stop] - x[start])
            stop += 1
        for i in range(start, stop):
            slope[i] = x[i] - x[start] - x_sum / total_weight
        # In the loop above, a run-time check of the arrays' addresses would select the sum's order.
        for i in range(start, stop):
            sum_of_squares += weight[i] * slope[i] ** 2
        for i in range(start, stop):
            constant[i] = 1 / np.sqrt(total_weight)
            slope[i] *= 1 / np.sqrt(sum_of_squares) if sum_of_squares > 0 else 0.0
        start = stop


@compile_loop
def _subtract_function(
    segment_index: IntArray,
    function: FloatArray,
    weight: FloatArray,
    coefficient: FloatArray,
    residuals: FloatArray,
) -> None:
    """Project a basis ``function`` out of ``residuals``. ``coefficient`` starts at zero."""
    for i in range(len(residuals)):
        coefficient[segment_index[i]] += weight[i] * function[i] * residuals[i]
    for i in range(len(residuals)):
        residuals[i] -= coefficient[segment_index[i]] * function[i]


@compile_loop
def _sum_leverage_by_unit(
    leverage: FloatArray, segment_index: IntArray, sampling_unit: IntArray, unit_total: FloatArray
) -> None:
    """Replace each row's leverage by the total of its sampling unit within its segment.

    ``unit_total`` is a workspace of zeros, one per sampling unit.
    """
    start = 0
    for stop in range(1, len(segment_index) + 1):
        if stop == len(segment_index) or segment_index[stop] != segment_index[start]:
            for i in range(start, stop):
                unit_total[sampling_unit[i]] += leverage[i]
            for i in range(start, stop):
                leverage[i] = unit_total[sampling_unit[i]]
            for i in range(start, stop):
                unit_total[sampling_unit[i]] = 0.0
            start = stop


@compile_function
def compute_moving_average(values: FloatArray, span: int) -> FloatArray:
    """Return the centered mean of ``span`` values, shifted inward at the ends of the array."""
    # The cumulative sums restart every ``span`` rows, so that the rounding error of one very
    # large value does not affect distant small ones.
    n = len(values)
    suffix_sum, prefix_sum = values.copy(), values.copy()
    for start in range(0, n, span):
        stop = min(start + span, n)
        for i in range(start + 1, stop):
            prefix_sum[i] += prefix_sum[i - 1]
        for i in range(stop - 2, start - 1, -1):
            suffix_sum[i] += suffix_sum[i + 1]
    means = np.empty(n)
    for i in range(n):
        start = min(max(i - span // 2, 0), n - span)
        next_block_sum = prefix_sum[start + span - 1] if start % span else 0.0
        means[i] = (suffix_sum[start] + next_block_sum) / span
    return means

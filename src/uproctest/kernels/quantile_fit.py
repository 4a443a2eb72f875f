"""Weighted quantiles and simple linear quantile regression, in linear time."""

import numpy as np

from uproctest._utils.arrays import FloatArray
from uproctest._utils.compilation import compile_loop, compile_subroutine

SUBSAMPLING_THRESHOLD = 1024  # the number of values from which a subsample brackets the quantile
PREPROCESSING_THRESHOLD = 2**14  # the number of rows from which a subsample brackets the line
PREPROCESSING_MARGIN = 6.0  # in standard errors of the subsample's quantile, at its mean of x
MAX_PREPROCESSING_ROUNDS = 4  # after which all rows are fitted
MAX_PIVOTS = 100


def allocate_selection_workspace(max_count: int) -> FloatArray:
    """Return the ``workspace`` of this module's functions, for up to ``max_count`` values.

    `select_weighted_quantile` uses rows 0 and 1 for a partition, and rows 4, 5 and the last two for
    a subsample. It leaves the others to its caller.
    """
    return np.empty((11, max_count + 1))


@compile_loop
def select_weighted_quantile(
    values: FloatArray, weights: FloatArray, target_weight: float, workspace: FloatArray
) -> float:
    """Return the smallest value whose cumulative weight is at least ``target_weight``.

    This is the selection algorithm of Floyd and Rivest (1975).
    """
    while len(values) >= SUBSAMPLING_THRESHOLD:
        lower, upper = _bracket_quantile(values, weights, target_weight, workspace)
        count, target_weight = _partition_values(
            values, weights, target_weight, (lower, upper), workspace
        )
        if not count:
            return lower
        if count == len(values):
            break
        values, weights = workspace[0, :count], workspace[1, :count]
    return _run_quickselect(values, weights, target_weight, workspace)


@compile_subroutine
def subtract_quantile(
    residuals: FloatArray, weights: FloatArray, tau: float, workspace: FloatArray
) -> float:
    """Subtract the weighted ``tau``-quantile from ``residuals`` in place, and return it."""
    total_weight = 0.0
    for i in range(len(residuals)):
        total_weight += weights[i]
    quantile = select_weighted_quantile(residuals, weights, tau * total_weight, workspace)
    for i in range(len(residuals)):
        residuals[i] -= quantile
    return quantile


@compile_subroutine
def subtract_quantile_line(
    residuals: FloatArray, x: FloatArray, weights: FloatArray, tau: float, workspace: FloatArray
) -> tuple[float, float]:
    """Subtract the ``tau``-quantile regression on x in place, and return its intercept and slope.

    This is the descent algorithm of Wesolowsky (1981). The optimal slope through a pivot
    observation is a weighted quantile of the slopes to the others. The observation that attains it
    is the next pivot, until the slope repeats. Observations on the line get residuals of exactly
    zero.
    """
    count = len(residuals)
    quantile = subtract_quantile(residuals, weights, tau, workspace)
    slopes, slope_weights = workspace[2, :count], workspace[3, :count]
    pivot = _find_index(residuals, 0.0)
    slope = np.nan
    for iteration in range(MAX_PIVOTS):
        left_weight = right_weight = 0.0
        pivot_x, pivot_residual = x[pivot], residuals[pivot]
        for i in range(count):
            dx = x[i] - pivot_x
            slopes[i] = (residuals[i] - pivot_residual) / dx if dx != 0 else np.inf
            slope_weights[i] = weights[i] * abs(dx)
            left_weight += slope_weights[i] * (dx < 0)
            right_weight += slope_weights[i] * (dx > 0)
        target_weight = tau * right_weight + (1 - tau) * left_weight
        previous_slope = slope
        slope = select_weighted_quantile(slopes, slope_weights, target_weight, workspace)
        if slope == previous_slope or iteration == MAX_PIVOTS - 1:
            break
        pivot = _find_index(slopes, slope)
    for i in range(count):
        residuals[i] = (
            (slopes[i] - slope) * (x[i] - pivot_x)
            if x[i] != pivot_x
            else residuals[i] - pivot_residual
        )
    return quantile + pivot_residual - slope * pivot_x, slope


@compile_subroutine
def fit_quantile_slope(
    y: FloatArray,
    x: FloatArray,
    weights: FloatArray,
    tau: float,
    workspace: FloatArray,
    residuals: FloatArray,
) -> float:
    """Return the slope of `subtract_quantile_line` for ``y``, and fill ``residuals``.

    To save passes, the rows far below a subsample's line are merged into one, as are those far
    above it. The fit is exact if no merged row changes sides (Portnoy and Koenker 1997).
    """
    count = len(y)
    stride, lower, upper = int(np.cbrt(count)), -np.inf, np.inf
    for i in range(count):
        residuals[i] = 0.0
    for _ in range(MAX_PREPROCESSING_ROUNDS if count >= PREPROCESSING_THRESHOLD else 0):
        size = _merge_outer_rows(y, x, weights, residuals, stride, (lower, upper), workspace)
        kept, kept_x, kept_weights = workspace[6, :size], workspace[7], workspace[8]
        intercept, slope = subtract_quantile_line(kept, kept_x, kept_weights, tau, workspace)
        zero_count, total_weight = 0, 0.0
        for i in range(size):
            zero_count += kept[i] == 0
            total_weight += kept_weights[i]
        if zero_count > 2 or not np.isfinite(slope):  # ties need residuals of exactly zero
            break
        crossing_count = 0
        for i in range(count):
            previous = residuals[i]
            residuals[i] = residual = y[i] - intercept - slope * x[i]
            crossing_count += (previous < lower) & (residual > 0)
            crossing_count += (previous > upper) & (residual < 0)
        if stride > 1:
            stride, center = 1, tau * total_weight
            margin = PREPROCESSING_MARGIN * np.sqrt(tau * (1 - tau) / size) * total_weight
            lower = select_weighted_quantile(kept, kept_weights, center - margin, workspace)
            upper = select_weighted_quantile(kept, kept_weights, center + margin, workspace)
        elif not crossing_count:
            return slope
    for i in range(count):
        residuals[i] = y[i]
    return subtract_quantile_line(residuals, x, weights, tau, workspace)[1]


@compile_subroutine
def _merge_outer_rows(
    y: FloatArray,
    x: FloatArray,
    weights: FloatArray,
    residuals: FloatArray,
    stride: int,
    bounds: tuple[float, float],
    workspace: FloatArray,
) -> int:
    """Copy y, x and weights at this ``stride`` to rows 6 to 8 of ``workspace``; return their count.

    Those with ``residuals`` below ``bounds`` are replaced by their mean, as are those above.
    """
    kept_y, kept_x, kept_weights = workspace[6], workspace[7], workspace[8]
    (lower, upper), size = bounds, 0
    for i in range(0, len(y), stride):
        kept_y[size], kept_x[size], kept_weights[size] = y[i], x[i], weights[i]
        size += (residuals[i] >= lower) & (residuals[i] <= upper)
    for is_above in range(2 if stride == 1 else 0):
        weight_sum = y_sum = x_sum = 0.0
        for i in range(len(y)):
            is_merged = residuals[i] > upper if is_above else residuals[i] < lower
            weight = weights[i] if is_merged else 0.0
            weight_sum += weight
            y_sum += weight * y[i]
            x_sum += weight * x[i]
        if weight_sum > 0:
            kept_y[size], kept_x[size] = y_sum / weight_sum, x_sum / weight_sum
            kept_weights[size] = weight_sum
            size += 1
    return size


@compile_subroutine
def _find_index(values: FloatArray, value: float) -> int:
    """Return the first index of ``value``, or 0 if it does not occur."""
    for i in range(len(values)):
        if values[i] == value:
            return i
    return 0


@compile_loop
def _bracket_quantile(
    values: FloatArray, weights: FloatArray, target_weight: float, workspace: FloatArray
) -> tuple[float, float]:
    """Return two values of a systematic subsample that most likely enclose the quantile."""
    stride = int(np.sqrt(len(values)) / 3)
    total_weight = subsample_total = 0.0
    for i in range(len(values)):
        total_weight += weights[i]
    size = len(values) // stride
    subsample, subsample_weights = workspace[4, :size], workspace[5, :size]
    workspace = workspace[-2:]
    for j in range(size):
        subsample[j] = values[j * stride]
        subsample_weights[j] = weights[j * stride]
        subsample_total += subsample_weights[j]
    probability = min(target_weight / total_weight, 1.0)
    margin = (2.5 * np.sqrt(probability * (1 - probability) * size) + 1) / size
    lower_target = (probability - margin) * subsample_total
    upper_target = (probability + margin) * subsample_total
    return (
        _run_quickselect(subsample, subsample_weights, lower_target, workspace),
        _run_quickselect(subsample, subsample_weights, upper_target, workspace),
    )


@compile_loop
def _run_quickselect(
    values: FloatArray, weights: FloatArray, target_weight: float, workspace: FloatArray
) -> float:
    """Select the weighted quantile by quickselect, with a median-of-three pivot."""
    while True:
        count = len(values)
        first, second, third = values[count // 4], values[count // 2], values[3 * count // 4]
        pivot = max(min(first, second), min(max(first, second), third))
        count, target_weight = _partition_values(
            values, weights, target_weight, (pivot, pivot), workspace
        )
        if not count:
            return pivot
        values, weights = workspace[0, :count], workspace[1, :count]


@compile_subroutine
def _partition_values(
    values: FloatArray,
    weights: FloatArray,
    target_weight: float,
    bounds: tuple[float, float],
    workspace: FloatArray,
) -> tuple[int, float]:
    """Keep the values below, within or above ``bounds``, whichever part contains the quantile.

    Those values and their weights are copied to the first two rows of ``workspace``. Return their
    count, or 0 if the bounds equal the quantile, and the target weight among them.
    """
    lower, upper = bounds
    weight_below = weight_within = weight_above = 0.0
    for i in range(len(values)):
        weight_below += weights[i] if values[i] < lower else 0.0
        weight_within += weights[i] if (values[i] >= lower) & (values[i] <= upper) else 0.0
        weight_above += weights[i] if values[i] > upper else 0.0
    if weight_below >= target_weight and weight_below > 0:
        lower, upper = -np.inf, np.nextafter(lower, -np.inf)
    elif weight_below + weight_within < target_weight and weight_above > 0:
        lower, upper = np.nextafter(upper, np.inf), np.inf
        target_weight = target_weight - weight_below - weight_within
    elif lower == upper:
        return 0, target_weight
    else:
        target_weight -= weight_below
    kept_values, kept_weights = workspace[0], workspace[1]
    count = 0
    for i in range(len(values)):
        value, weight = values[i], weights[i]
        kept_values[np.uint64(count)] = value
        kept_weights[np.uint64(count)] = weight
        count += (value >= lower) & (value <= upper)
    return count, target_weight

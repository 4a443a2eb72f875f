"""A binned estimate (regressogram) of the tested curve, with pointwise confidence intervals."""

from typing import NamedTuple

import numpy as np
import scipy

from uproctest._utils.arrays import FloatArray, IntArray
from uproctest._utils.ranks import (
    compute_midranks,
)
from uproctest.covariance import (
    LinearizedOutcome,
    WindowInfluence,
    compute_jackknife,
    create_covariance_estimator,
)
from uproctest.kernels.estimand import CurveTarget
from uproctest.sample import Sample, compute_binary_scale

MAX_BINS = 40
MIN_TAIL_BIN_SIZE = 15  # observations in the smallest bins, which lie in a long tail of x
MAX_TAIL_BIN_WIDTH = 1 / 8  # fraction of the range of x above which an outermost bin is halved
RANK_REFERENCE_SIZE = 2048  # the most observations in the subsample that defines the ranks


class BinnedCurve(NamedTuple):
    low: FloatArray  # the smallest x in each bin
    high: FloatArray  # the largest
    x: FloatArray  # the weighted mean
    estimate: FloatArray  # curves × bins, as are the confidence bounds
    lower: FloatArray  # NaN where a bin has too few observations or clusters
    upper: FloatArray

    def clip_values(self, minimum: float, maximum: float) -> BinnedCurve:
        estimate, lower, upper = np.clip([self.estimate, self.lower, self.upper], minimum, maximum)
        return self._replace(estimate=estimate, lower=lower, upper=upper)


class _BinMeans(NamedTuple):
    """The weighted mean of a variable in each bin, and what its confidence interval needs."""

    mean: FloatArray
    stderr: FloatArray
    unit_variance_stderr: FloatArray  # the standard error if the variable had variance 1
    critical_value: FloatArray  # of Student's t; NaN below one degree of freedom


def estimate_binned_curve(
    sample: Sample, indptr: IntArray, target: CurveTarget, alpha: float
) -> BinnedCurve:
    """Estimate ``target`` in each bin b, which holds the rows ``indptr[b]:indptr[b + 1]``."""
    x = sample.x[:, 0]
    estimator = _BinEstimator(sample, indptr, alpha)
    low, high = x[indptr[:-1]], x[indptr[1:] - 1]
    mean_x = np.add.reduceat(x * estimator.linear_weight, indptr[:-1])
    if target.quantiles:
        curves = [estimator.estimate_quantile(sample.y, level) for level in target.quantiles]
    elif target.ranks:
        curves = [np.clip(estimator.estimate_mean(approximate_y_midranks(sample)), 0, 1)]
    else:
        curves = [estimator.estimate_mean(sample.y)]
    estimate, lower, upper = np.stack(curves, axis=1)
    return BinnedCurve(low, high, np.clip(mean_x, low, high), estimate, lower, upper)


def choose_bin_boundaries(x: FloatArray) -> IntArray:
    """Return the ``indptr`` of bins of sorted ``x`` with about equal counts, never splitting ties.

    Discrete x gets a bin for each value, and long tails get smaller bins.
    """
    n = len(x)
    bin_count = min(MAX_BINS, max(2, round(n**0.42)))
    distinct = np.unique(x[:: 1 + n // 10_000])
    cut_points = [x[np.arange(bin_count) * n // bin_count]]
    if len(distinct) <= min(MAX_BINS, n / MIN_TAIL_BIN_SIZE):
        cut_points.append(distinct)
    elif len(np.unique(cut_points)) < bin_count / 4:  # a few mass points hold most observations
        cut_points.append(distinct[:: -(-4 * len(distinct) // bin_count)])
    # Halve each outermost bin repeatedly while it is too wide in x or, for positive x, in log x.
    tail_sizes = n // bin_count >> np.arange(20)
    tail_sizes = tail_sizes[tail_sizes >= 2 * MIN_TAIL_BIN_SIZE]
    for transform in (np.positive, np.log) if x[0] > 0 else (np.positive,):
        first, last = transform(x[[0, -1]]) / 2
        max_width = MAX_TAIL_BIN_WIDTH * (last - first)
        left_widths = transform(x[tail_sizes - 1]) / 2 - first
        right_widths = last - transform(x[-tail_sizes]) / 2
        cut_points.append(x[tail_sizes[left_widths > max_width] // 2])
        cut_points.append(x[-(tail_sizes[right_widths > max_width] // 2)])
    starts = [0]
    min_size = np.clip(n // bin_count // 2, 1, MIN_TAIL_BIN_SIZE)
    for start in np.searchsorted(x, np.unique(np.concatenate(cut_points))):
        if min(start - starts[-1], n - start) >= min_size:
            starts.append(start)
    return np.array([*starts, n])


def approximate_y_midranks(sample: Sample) -> FloatArray:
    """Return P(Y < y) + P(Y = y) / 2 for each y, under the weighted empirical distribution.

    The distribution is that of a systematic subsample of at most `RANK_REFERENCE_SIZE` rows.
    """
    subsample = slice(None, None, 1 + len(sample) // RANK_REFERENCE_SIZE)
    distinct, codes = np.unique(sample.y[subsample], return_inverse=True)
    midranks = compute_midranks(np.bincount(codes, sample.weight[subsample]))
    return midranks.take(np.searchsorted(distinct[:-1], sample.y))


class _BinEstimator:
    """Weighted means and quantiles in bins, with intervals that allow for the sampling design.

    Each public method returns a 3 × bins array: the estimates, lower bounds and upper bounds.
    """

    def __init__(self, sample: Sample, indptr: IntArray, alpha: float) -> None:
        covariance = create_covariance_estimator(sample.design, len(sample))
        self.covariance = covariance.specialize_for_regressor(sample.x)
        self.indptr = indptr
        self.alpha = alpha
        self.weight = sample.weight
        self.bin_index = np.repeat(np.arange(len(indptr) - 1), np.diff(indptr))
        bin_weight = np.add.reduceat(sample.weight, indptr[:-1])
        self.linear_weight = sample.weight / bin_weight.take(self.bin_index)

    def estimate_mean(self, values: FloatArray) -> FloatArray:
        """Estimate means with t intervals, or Wilson score intervals if ``values`` are binary."""
        y_min, y_max = values.min(), values.max()
        y_scale = compute_binary_scale(np.array([y_min, y_max]))
        means = self._compute_bin_means(values / y_scale - y_min / y_scale)
        if y_min < y_max and np.all((values == y_min) | (values == y_max)):
            # Unlike the t interval, Wilson's has positive width in a bin without events.
            proportion = np.clip(means.mean * y_scale / (y_max - y_min), 0, 1)
            t2_over_n = (means.critical_value * means.unit_variance_stderr) ** 2
            margin = np.sqrt(t2_over_n * proportion * (1 - proportion) + t2_over_n**2 / 4)
            bounds = (proportion + t2_over_n / 2 + np.outer([-1, 1], margin)) / (1 + t2_over_n)
            return y_min + (y_max - y_min) * np.vstack([proportion, bounds])
        margin = means.critical_value * means.stderr
        return y_min + y_scale * (means.mean + np.outer([0, -1, 1], margin))

    def estimate_quantile(self, values: FloatArray, level: float) -> FloatArray:
        """Estimate the ``level`` quantiles, with Woodruff intervals.

        These map an interval for the proportion below the estimate through the quantile function.
        """
        bin_values = np.split(values, self.indptr[1:-1])
        bin_weights = np.split(self.linear_weight, self.indptr[1:-1])

        def compute_quantiles(levels: FloatArray) -> FloatArray:
            """Each column of ``levels`` belongs to a bin. Levels outside [0, 1] give NaN."""
            quantiles = [
                np.quantile(y, np.clip(np.nan_to_num(q), 0, 1), weights=w, method="inverted_cdf")
                for y, w, q in zip(bin_values, bin_weights, levels.T, strict=True)
            ]
            return np.where((levels >= 0) & (levels <= 1), np.transpose(quantiles), np.nan)

        estimate = compute_quantiles(np.full((1, len(bin_values)), level))
        means = self._compute_bin_means(1.0 * (values <= estimate[0].take(self.bin_index)))
        margin = means.critical_value * means.unit_variance_stderr * np.sqrt(level * (1 - level))
        return np.vstack([estimate, compute_quantiles(level + np.outer([-1, 1], margin))])

    def _compute_bin_means(self, values: FloatArray) -> _BinMeans:
        """Compute the means, with jackknife standard errors and Satterthwaite's approximate df."""
        starts = self.indptr[:-1]
        mean = np.add.reduceat(self.linear_weight * values, starts)
        score = self.linear_weight * (values - mean.take(self.bin_index))
        indices = np.arange(len(values), dtype=np.uint32)
        covariance = self.covariance.fit_error_model(
            lambda: LinearizedOutcome(values, self.weight, "ranks")
        )
        leverage = self.linear_weight  # these coincide for a weighted mean
        influence = WindowInfluence(
            self.indptr, indices, score, leverage, self.linear_weight, *np.ones((2, len(mean)))
        )
        jackknife = compute_jackknife(covariance, influence)
        design_effect = np.where(jackknife.iid_variance > 0, jackknife.null_model_design_effect, 1)
        inverse_size = (
            jackknife.inverse_effective_size + jackknife.inverse_df + jackknife.serial_inverse_df
        )
        df = 1 / inverse_size - 1
        t_quantile = scipy.special.stdtrit(np.maximum(df, 1), 1 - self.alpha / 2)
        squared_weight_sum = np.add.reduceat(self.linear_weight**2, starts)
        return _BinMeans(
            mean=mean,
            stderr=np.sqrt(jackknife.iid_variance * design_effect),
            unit_variance_stderr=np.sqrt(squared_weight_sum * design_effect),
            critical_value=np.where(df >= 1, t_quantile, np.nan),
        )

"""Bin a large sample on x, so that the cost of the windows does not grow with the sample size.

An *x bin* is a range of consecutive observations. The covariance estimator splits it into
*subbins*, and each nonempty subbin is a *bin*. In a small sample, each observation is its own bin.
The means of a monotone or convex function over disjoint x bins are monotone or convex in the means
of x, so binning preserves every null hypothesis exactly.
"""

from dataclasses import dataclass

import numpy as np

from uproctest import constants
from uproctest._utils.arrays import FloatArray, IntArray, find_run_boundaries, label_runs
from uproctest._utils.compilation import compile_function
from uproctest._utils.ranks import (
    compute_midranks,
)
from uproctest.covariance import BinStructure, CovarianceEstimator
from uproctest.covariance.base import BinningRule
from uproctest.sample import Sample


@dataclass(frozen=True)
class BinnedSample:
    """Bins in order of x. Bins of one ``tie_group`` are treated as tied in the first covariate."""

    tie_group: IntArray  # the x bin or, without binning, the dense rank of x
    observation_count: FloatArray
    weight: FloatArray  # the sum of the sampling weights
    x_min: FloatArray  # bins × covariates; with binning, the range is that of the whole x bin
    x_max: FloatArray
    covariance: CovarianceEstimator  # the estimator for dependence between bins
    bin_index: IntArray | None = None  # each observation's bin, or None without binning

    def __len__(self) -> int:
        return len(self.tie_group)

    def sum_by_bin(self, values: FloatArray) -> FloatArray:
        """Return the sum in each bin of ``values``, which has one entry per observation."""
        return values if self.bin_index is None else _sum_by_bin(values, self.bin_index, len(self))

    def average_by_bin(self, values: FloatArray, sample: Sample) -> FloatArray:
        """Return the mean of ``values`` in each bin, weighted by the sampling weights."""
        if self.bin_index is None:
            return values
        weighted_values = values * sample.weight if sample.is_weighted else values
        return self.sum_by_bin(weighted_values) / self.weight

    def average_by_tie_group(self, values: FloatArray, sample: Sample) -> FloatArray:
        """Return for each bin the weighted mean over its tie group, so that tied bins stay tied.

        Without binning, return ``values``.
        """
        if self.bin_index is None:
            return values
        totals = np.bincount(self.tie_group, self.average_by_bin(values, sample) * self.weight)
        return (totals / np.bincount(self.tie_group, self.weight))[self.tie_group]

    def compute_midranks(self) -> FloatArray:
        """Return the mid-ranks of each covariate, scaled to (0, 1), as bins × covariates."""
        other_ranks = [np.unique(column, return_inverse=True)[1] for column in self.x_min.T[1:]]
        midranks = np.empty(self.x_min.shape)
        for j, dense_rank in enumerate([self.tie_group, *other_ranks]):
            sizes = np.bincount(dense_rank, self.observation_count)
            midranks[:, j] = compute_midranks(sizes)[dense_rank]
        return midranks


def bin_if_large(
    sample: Sample,
    covariance: CovarianceEstimator,
    bandwidths: FloatArray | None,
    couples_windows: bool,
    compresses_bins: bool = False,
) -> BinnedSample:
    """Bin ``sample`` if that saves time, and otherwise return one bin per observation.

    ``couples_windows`` says whether all windows share the error of a fitted nuisance model. If a
    kernel ``compresses_bins``, it keeps the variation of x within them, and needs fewer.
    """
    rule = covariance.binning_rule
    if rule and compresses_bins:
        x_bin_count = rule.compressed_x_bin_count or rule.x_bin_count
        rule = rule._replace(x_bin_count=x_bin_count, refines_tail_bins=False)
    is_default = bandwidths is None and not (couples_windows or compresses_bins)
    general_threshold = 0 if is_default else constants.GENERAL_BINNING_THRESHOLD
    if rule and len(sample) > max(rule.threshold, general_threshold):
        min_bandwidth = None if bandwidths is None else float(bandwidths.min())
        binned = bin_sample(sample, rule, min_bandwidth)
        if binned.tie_group[-1] < constants.MAX_X_BINS and len(binned) < constants.MAX_BINS:
            return binned
    return build_singleton_bins(sample, covariance)


def build_singleton_bins(sample: Sample, covariance: CovarianceEstimator) -> BinnedSample:
    """Return one bin per observation."""
    return BinnedSample(
        tie_group=label_runs(sample.x[:, 0]),
        observation_count=np.ones(len(sample)),
        weight=sample.weight,
        x_min=sample.x,
        x_max=sample.x,
        covariance=covariance,
    )


def bin_sample(
    sample: Sample, rule: BinningRule, min_bandwidth: float | None = None
) -> BinnedSample:
    """Bin ``sample`` on its first covariate.

    If ``min_bandwidth`` is given, in the units of x, no x bin is wider than
    ``min_bandwidth / X_BINS_PER_BANDWIDTH``.
    """
    x = sample.x[:, 0]
    target_count = rule.x_bin_count
    indptr = _find_x_bin_boundaries(x, target_count, rule.refines_tail_bins)
    if min_bandwidth is not None:
        interval = np.floor((x - x[0]) * (constants.X_BINS_PER_BANDWIDTH / min_bandwidth))
        indptr = np.union1d(indptr, find_run_boundaries(interval))
    x_min, x_max = x[indptr[:-1]], x[indptr[1:] - 1]
    sizes = np.diff(indptr)

    # Variance is estimated between bins, so if x bins are few, even a small one gets many subbins.
    min_subbins = np.full(len(sizes), target_count // len(sizes))
    if min_bandwidth is not None:
        window_start = np.searchsorted(x_min, x_min - min_bandwidth)
        window_stop = np.searchsorted(x_min, x_min + min_bandwidth)
        x_bins_in_window = np.maximum(window_stop - window_start, 1)
        min_subbins = np.maximum(min_subbins, constants.MIN_BINS_PER_WINDOW // x_bins_in_window)
    subbin_counts = np.maximum(sizes * target_count // len(x), np.minimum(sizes, min_subbins))
    observation_subbin = rule.assign_subbins(
        indptr,
        np.clip(subbin_counts, 1, constants.MAX_RANDOM_SUBBINS),
        constants.MERGED_CLUSTER_COUNT,
    ).astype(np.uint16, copy=False)

    bin_index, observation_count, x_bin, subbin = _enumerate_bins(
        indptr, observation_subbin, int(observation_subbin.max()) + 1
    )
    weight = observation_count
    if sample.is_weighted:
        weight = _sum_by_bin(sample.weight, bin_index, len(x_bin))
    return BinnedSample(
        tie_group=x_bin.copy(),
        observation_count=observation_count,
        weight=weight,
        x_min=x_min[x_bin, None],
        x_max=x_max[x_bin, None],
        covariance=rule.aggregate_to_bins(
            BinStructure(x_bin, subbin.copy(), indptr[:-1], constants.MERGED_CLUSTER_COUNT)
        ),
        bin_index=bin_index,
    )


def _find_x_bin_boundaries(x: FloatArray, target_count: int, refine_tails: bool) -> IntArray:
    """Return the ``indptr`` of about ``target_count`` quantile bins of sorted ``x``.

    Ties are never split. If there are at most ``target_count`` distinct values, each is an x bin.
    """
    is_boundary = x[1:] != x[:-1]
    if np.count_nonzero(is_boundary) < target_count:
        return np.concatenate([[0], np.flatnonzero(is_boundary) + 1, [len(x)]])
    # X bins shrink toward both ends, where a long tail of x would give one bin high leverage.
    tail_size = constants.REFINED_TAIL_BIN_COUNT * len(x) / target_count
    tail_point_count = constants.TAIL_CUT_POINT_COUNT * refine_tails
    tail_index = np.geomspace(1, tail_size, tail_point_count).astype(int)
    quantile_index = np.arange(target_count) * len(x) // target_count
    cut_points = x[np.concatenate([quantile_index, tail_index, -tail_index])]
    start = np.searchsorted(x, cut_points, "left")
    stop = np.searchsorted(x, cut_points, "right")
    is_point_mass = stop - start > len(x) / target_count  # such a value is an x bin by itself
    boundaries = np.sort(np.concatenate([start, stop[is_point_mass], [len(x)]]))
    return boundaries[find_run_boundaries(boundaries)[:-1]]


@compile_function
def _enumerate_bins(
    indptr: IntArray, observation_subbin: IntArray, subbin_count: int
) -> tuple[IntArray, FloatArray, IntArray, IntArray]:
    """Number the nonempty (x bin, subbin) pairs in order of first occurrence.

    Return each observation's bin index, and each bin's observation count, x bin and subbin.
    """
    bin_index = np.empty(len(observation_subbin), np.int32)
    capacity = min(len(observation_subbin), (len(indptr) - 1) * subbin_count)
    observation_count = np.empty(capacity)
    x_bin = np.empty(capacity, np.int32)
    subbin = np.empty(capacity, np.int32)
    latest_bin = np.full(subbin_count, -1, np.int32)  # by subbin
    bin_count = 0
    for g in range(len(indptr) - 1):
        first_bin = bin_count
        for row in range(indptr[g], indptr[g + 1]):
            code = observation_subbin[row]
            if latest_bin[code] < first_bin:
                latest_bin[code] = bin_count
                x_bin[bin_count] = g
                subbin[bin_count] = code
                observation_count[bin_count] = 0
                bin_count += 1
            bin_index[row] = latest_bin[code]
            observation_count[np.uint32(bin_index[row])] += 1
    return bin_index, observation_count[:bin_count], x_bin[:bin_count], subbin[:bin_count]


@compile_function
def _sum_by_bin(values: FloatArray, bin_index: IntArray, bin_count: int) -> FloatArray:
    totals = np.zeros(bin_count)
    # Neighbors share a bin, so four distant rows are interleaved to hide the latency of the sums.
    stride = len(bin_index) // 4 + 1
    for first in range(stride):
        for row in range(first, len(bin_index), stride):
            totals[np.uint32(bin_index[np.uint64(row)])] += values[np.uint64(row)]
    return totals

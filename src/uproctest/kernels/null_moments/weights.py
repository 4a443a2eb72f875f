"""The properties of sampling weights that the null moments depend on.

See "Weights" in docs/formulas.md.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from uproctest import constants
from uproctest._utils.arrays import FloatArray, IntArray, label_runs, sum_by_code
from uproctest._utils.projection import compute_dot_product
from uproctest._utils.ranks import interpolate_midranks
from uproctest.grid.binning import BinnedSample
from uproctest.kernels.null_moments.pilot_residuals import compute_pool_means
from uproctest.sample import Sample


class WeightDecomposition(NamedTuple):
    """The arrays have one entry per observation or bin."""

    # v: the weight over its mean near x (Pfeffermann and Sverchkov 1999), which may depend on y.
    informative_weight: FloatArray
    weight_kurtosis: float  # the kurtosis of the linear weights due to v alone
    unsampled_weight: float  # W: the v × rank of an observation that a window may lack
    contrast: FloatArray  # the row's error, times this, is on the scale of one observation's

    @property
    def error_multiplier(self) -> FloatArray:
        return self.informative_weight * self.contrast


def decompose_weights(sample: Sample, binned: BinnedSample) -> WeightDecomposition:
    total_weight, contrast = binned.weight, np.sqrt(binned.observation_count)
    if factors := sample.weight_factors:
        # The other factor is an inverse variance, which does not depend on the errors.
        sample = replace(sample, y=sample.y * factors.contrast, weight=factors.sampling)
        total_weight, contrast = binned.sum_by_bin(sample.weight), factors.contrast
        if binned.bin_index is not None:
            contrast = np.sqrt(binned.sum_by_bin(contrast**2))
    if not sample.is_weighted:
        return WeightDecomposition(np.ones(len(binned)), 1.0, 0.0, contrast)
    mean_weight = total_weight / binned.observation_count
    pool_weight = compute_pool_means(mean_weight, binned.tie_group)
    informative_weight = mean_weight / pool_weight
    squares = informative_weight**2
    return WeightDecomposition(
        informative_weight=informative_weight,
        weight_kurtosis=np.mean(squares**2) / np.mean(squares) ** 2,
        unsampled_weight=_estimate_unsampled_weight(sample, binned, pool_weight),
        contrast=contrast,
    )


def compute_level_factors(sample: Sample, fixed_effects: IntArray) -> FloatArray:
    """Return two factors for each weight, for the level of the last fixed effect: 2 × observations.

    With l the log relative weight, exp(κ Σl) over a level's other observations predicts the weight
    of a pair, independently of the pair's own errors. The first factor, exp(κl), takes a row out of
    that sum. The two together turn its weight into the prediction from the whole level. The result
    is empty unless the weights vary within levels.
    """
    weight = sample.weight_factors.sampling if sample.weight_factors else sample.weight
    if not len(fixed_effects):
        return np.zeros((2, 0))
    codes = fixed_effects[-1]
    sizes, level_weight = np.bincount(codes), np.empty(codes.max() + 1)
    level_weight[codes] = weight
    if np.allclose(weight, level_weight[codes], atol=0):
        return np.zeros((2, 0))
    log_weight = np.log(weight / compute_pool_means(weight, label_runs(sample.x[:, 0])))
    log_weight -= log_weight.mean()
    total, size = sum_by_code(codes, log_weight)[codes], sizes[codes]
    within = np.sum((log_weight - total / size) ** 2) / (len(codes) - np.count_nonzero(sizes))
    between = max(log_weight.var() - within, 0)
    kappa = (size > 2) * between / np.maximum(between * (size - 2) + within, 1e-300)
    return np.exp([kappa * log_weight, kappa * total - (1 + kappa) * log_weight])


def _estimate_unsampled_weight(
    sample: Sample, binned: BinnedSample, pool_weight: FloatArray
) -> float:
    """Return the largest v × rank of y (after Fay and Feuer 1997), times their asymmetry.

    Ranks are centered near x. The asymmetry is the net share of their squares that lies on one
    side, within each half of x. It is near zero for weights that are unrelated to y.
    """
    y, stride = sample.y, 1 + len(sample) // constants.WEIGHT_RANK_REFERENCE_SIZE
    rank = 2 * interpolate_midranks(y[::stride], y)
    rank_totals = binned.sum_by_bin(rank * sample.weight) / binned.observation_count
    pool_rank = compute_pool_means(rank_totals, binned.tie_group) / pool_weight
    if binned.bin_index is not None:
        pool_weight, pool_rank = pool_weight[binned.bin_index], pool_rank[binned.bin_index]
    effects = sample.weight / pool_weight * (rank - pool_rank)
    sizes, middle = np.abs(effects), len(y) // 2
    left, right = (compute_dot_product(sizes[s], effects[s]) for s in np.s_[:middle, middle:])
    asymmetry = (abs(left) + abs(right)) / max(compute_dot_product(sizes, sizes), 1e-300)
    return asymmetry * float(sizes.max())

"""Covariance for a stratified survey: sampling units drawn independently within fixed strata."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from uproctest._utils.arrays import FloatArray, IntArray, sum_by_code
from uproctest._utils.compilation import compile_function
from uproctest.covariance.base import (
    BinStructure,
    CovarianceEstimator,
    MultiplierAssignment,
    VarianceEstimate,
    WindowInfluence,
    compute_design_effect,
)
from uproctest.covariance.cluster import ClusterCovariance
from uproctest.covariance.hashing import generate_random_signs


class _StratifiedVariance(NamedTuple):
    """One entry for each window."""

    variance: FloatArray
    centering_inverse_df: FloatArray  # what estimating the stratum means adds to 1 / df


class StratifiedCovariance(ClusterCovariance):
    """The with-replacement variance of unit totals centered within strata.

    The unit of a singleton stratum is not centered. ``unit_stratum`` has the stratum of every
    sampling unit of the design, including units that do not occur in ``cluster``.
    """

    def __init__(self, cluster: IntArray, unit_stratum: IntArray, is_binned: bool = False) -> None:
        super().__init__(cluster, is_binned)
        self.unit_stratum = unit_stratum
        self.stratum_sizes = np.bincount(unit_stratum)  # in sampling units

    def take_rows(self, rows: IntArray) -> CovarianceEstimator:
        return StratifiedCovariance(self.cluster[rows], self.unit_stratum)

    @cached_property
    def _unit_pairs(self) -> tuple[IntArray, IntArray]:
        """Each unit's pair, and its half (0 or 1) of that pair.

        Units are paired within strata by a fixed permutation, independently of the data.
        """
        stratum, sizes = self.unit_stratum, self.stratum_sizes
        order = np.lexsort((np.random.default_rng(0).permutation(len(stratum)), stratum))
        index_in_stratum = np.empty(len(order), np.int64)
        index_in_stratum[order] = np.arange(len(order)) - np.repeat(sizes.cumsum() - sizes, sizes)
        pair_counts = (sizes + 1) // 2
        pair = (pair_counts.cumsum() - pair_counts)[stratum] + index_in_stratum // 2
        is_swapped = generate_random_signs(int(pair_counts.sum()))[pair] > 0
        return pair, (index_in_stratum + is_swapped) % 2

    def _merge_units(self, max_units: int) -> IntArray:
        """Combine the pairs of many strata into each pseudo-stratum of two units."""
        if len(self.unit_stratum) <= max_units:
            return self.cluster
        pair, half = self._unit_pairs
        return (2 * (pair % (max_units // 2)) + half)[self.cluster]

    def _aggregate_to_bins(self, bins: BinStructure) -> CovarianceEstimator:
        is_merged = len(self.unit_stratum) > bins.max_units
        unit_stratum = np.arange(bins.max_units) // 2 if is_merged else self.unit_stratum
        return StratifiedCovariance(bins.subbin, unit_stratum, is_binned=True)

    def assign_multipliers(
        self, max_multipliers: int, x_blocks: MultiplierAssignment | None = None
    ) -> list[MultiplierAssignment]:
        """Give the units of a pair opposite signs, so that the stratum mean cancels."""
        pair, half = self._unit_pairs
        multiplier_index = (pair % max_multipliers).astype(np.int32)
        by_unit = MultiplierAssignment(
            multiplier_index, sign=2.0 * half - 1, multiplier_count=int(multiplier_index.max()) + 1
        )
        return [by_unit.take_rows(self.cluster)]

    def estimate_variance(
        self, influence: WindowInfluence, iid_estimate: VarianceEstimate
    ) -> VarianceEstimate:
        clustered = super().estimate_variance(influence, iid_estimate)
        stratified = _compute_stratified_variance(
            influence._replace(score=clustered.score),
            self.cluster,
            self.unit_stratum,
            self.stratum_sizes,
        )
        design_effect = compute_design_effect(stratified.variance, iid_estimate)
        return clustered._replace(
            design_effect=design_effect,
            null_model_design_effect=design_effect,
            inverse_df=clustered.inverse_df + stratified.centering_inverse_df,
        )

    def estimate_uncorrected_variance(
        self, influence: WindowInfluence, mean: FloatArray
    ) -> FloatArray:
        """Return the stratified variance of each unit's total score less ``mean`` × its size.

        `_center_within_strata` is linear, so that variance expands to a quadratic in ``mean``.
        """
        score_variance = _compute_stratified_variance(
            influence, self.cluster, self.unit_stratum, self.stratum_sizes
        ).variance
        unit_sizes = np.bincount(self.cluster, minlength=len(self.unit_stratum)).astype(float)
        (centered_sizes,) = self._center_within_strata(unit_sizes[None])
        centered_sizes = centered_sizes * np.sqrt(self._bessel_factor)
        cross_term = np.add.reduceat(
            influence.score * centered_sizes[self.cluster][influence.indices], influence.indptr[:-1]
        )
        size_variance = unit_sizes @ centered_sizes
        return np.maximum(score_variance - 2 * mean * cross_term + mean**2 * size_variance, 0)

    def estimate_covariance_matrix(self, influence: FloatArray) -> tuple[FloatArray, float]:
        """Use Satterthwaite's degrees of freedom, with strata weighted by their row counts."""
        unit_count = len(self.unit_stratum)
        totals = np.array(
            [sum_by_code(self.cluster, values - values.mean(), unit_count) for values in influence]
        )
        centered = self._center_within_strata(totals)
        unit_sizes = np.bincount(self.cluster, minlength=unit_count).astype(float)
        row_counts = sum_by_code(self.unit_stratum, unit_sizes)
        df = row_counts.sum() ** 2 / np.sum(row_counts**2 / np.maximum(self.stratum_sizes - 1, 1))
        return centered @ centered.T, float(df)

    @property
    def _bessel_factor(self) -> FloatArray:
        """For each unit, m / (m - 1) if its stratum has m > 1 units, and otherwise 1."""
        return (self.stratum_sizes / np.maximum(self.stratum_sizes - 1, 1))[self.unit_stratum]

    def _center_within_strata(self, totals: FloatArray) -> FloatArray:
        """Center a statistics × units array, scaled so that its squares sum to the variances."""
        stratum, sizes = self.unit_stratum, self.stratum_sizes
        means = np.array([sum_by_code(stratum, values) for values in totals]) / sizes
        return (totals - (means * (sizes > 1))[:, stratum]) * np.sqrt(self._bessel_factor)


@compile_function
def _compute_stratified_variance(
    influence: WindowInfluence, cluster: IntArray, unit_stratum: IntArray, stratum_sizes: IntArray
) -> _StratifiedVariance:
    """Compute each window's variance within strata, in one pass over its sampling units.

    A stratum with m unit totals t contributes m / (m - 1) Σ (t - t̄)², which equals
    Σ t² - 2 Σ_{i<j} t_i t_j / (m - 1). With A the square of a unit's sum of absolute linear
    weights, it adds 2 Σ_{i<j} A_i A_j / ((m - 1) ΣA)² to 1 / df, where ΣA is over all strata.
    """
    window_count = len(influence.indptr) - 1
    variances = np.zeros(window_count)
    centering_inverse_df = np.zeros(window_count)
    # Each pair of accumulators is interleaved in memory, because the access is random.
    unit_sums = np.zeros((len(unit_stratum), 2))
    unit_score, unit_abs_weight = unit_sums[:, 0], unit_sums[:, 1]
    stratum_sums = np.zeros((len(stratum_sizes), 2))
    stratum_score, stratum_squared_weight = stratum_sums[:, 0], stratum_sums[:, 1]
    for c in range(window_count):
        start, stop = influence.indptr[c], influence.indptr[c + 1]
        for i in range(start, stop):
            u = np.uint32(cluster[influence.indices[i]])
            unit_score[u] += influence.score[i]
            unit_abs_weight[u] += abs(influence.linear_weight[i])
        variance = weight_norm = weight_products = 0.0
        active_units = (
            cluster[influence.indices[start:stop]]
            if stop - start < len(unit_stratum)
            else _list_unit_codes(len(unit_stratum), cluster)
        )
        for u in active_units:  # a repeated unit adds nothing, because its sums have been reset
            h = unit_stratum[u]
            score = unit_score[u]
            squared_weight = unit_abs_weight[u] ** 2
            stratum_df = max(stratum_sizes[h] - 1, 1)
            variance += score * (score - 2 * stratum_score[h] / stratum_df)
            weight_products += (
                2 * squared_weight * stratum_squared_weight[h] / (stratum_df * stratum_df)
            )
            weight_norm += squared_weight
            stratum_score[h] += score
            stratum_squared_weight[h] += squared_weight
            unit_score[u] = unit_abs_weight[u] = 0.0
        for u in active_units:
            stratum_score[unit_stratum[u]] = stratum_squared_weight[unit_stratum[u]] = 0.0
        variances[c] = max(variance, 0.0)
        centering_inverse_df[c] = (
            weight_products / (weight_norm * weight_norm) if weight_norm > 1e-150 else 0.0
        )
    return _StratifiedVariance(variances, centering_inverse_df)


@compile_function
def _list_unit_codes(unit_count: int, cluster: IntArray) -> IntArray:
    """Return every code below ``unit_count``, in the dtype of ``cluster``."""
    return np.arange(unit_count).astype(cluster.dtype)

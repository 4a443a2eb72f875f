"""One-way cluster-robust covariance: independent clusters, with any dependence within each."""

from typing import NamedTuple

import numpy as np

from uproctest import constants
from uproctest._utils.arrays import FloatArray, IntArray, sum_by_code
from uproctest._utils.compilation import compile_loop
from uproctest._utils.memoization import memoize_on_array
from uproctest.covariance.base import (
    MAX_JACKKNIFE_LEVERAGE,
    BinningRule,
    BinStructure,
    CovarianceEstimator,
    VarianceEstimate,
    WindowInfluence,
    compute_design_effect,
    estimate_sum_covariance,
)

# Sums over the rows of one cluster in one window. The weights are the linear weights.
_CLUSTER_SUM_FIELDS = ("leverage", "squared_leverage", "abs_weight", "squared_weight")
_CLUSTER_SUM_DTYPE = np.dtype((np.record, [(name, float) for name in _CLUSTER_SUM_FIELDS]))


class _ClusterLayout(NamedTuple):
    """The part of the cluster jackknife that does not depend on the scores."""

    correction: FloatArray  # for each entry, the factor that allows for its cluster's leverage
    local_cluster: IntArray  # for each entry, counted within its window
    cluster_count: IntArray  # for each window
    inverse_df: FloatArray  # for each window


class ClusterCovariance(CovarianceEstimator):
    """The cluster jackknife. ``cluster`` has each row's cluster code."""

    def __init__(self, cluster: IntArray, is_binned: bool = False) -> None:
        self.row_count = len(cluster)
        self.cluster = cluster
        self.is_binned = is_binned
        self.code_count = int(cluster.max()) + 1  # includes codes that no row has

    @property
    def sampling_unit(self) -> IntArray:
        return self.cluster

    def take_rows(self, rows: IntArray) -> CovarianceEstimator:
        return ClusterCovariance(self.cluster[rows])

    @property
    def binning_rule(self) -> BinningRule:
        """The subbins of an x bin are the merged clusters that occur in it."""
        return BinningRule(
            threshold=constants.CLUSTERED_BINNING_THRESHOLD,
            x_bin_count=constants.CLUSTERED_X_BIN_COUNT,
            assign_subbins=lambda _, __, max_units: self._merge_units(max_units),
            aggregate_to_bins=self._aggregate_to_bins,
            compressed_x_bin_count=constants.COMPRESSED_X_BIN_COUNT,
        )

    def _merge_units(self, max_units: int) -> IntArray:
        """Return each row's code among at most ``max_units`` merged units of the same scheme."""
        return self.cluster % max_units

    def _aggregate_to_bins(self, bins: BinStructure) -> CovarianceEstimator:
        return ClusterCovariance(bins.subbin, is_binned=True)

    def estimate_variance(
        self, influence: WindowInfluence, iid_estimate: VarianceEstimate
    ) -> VarianceEstimate:
        layout = memoize_on_array(
            influence.linear_weight, self, lambda: self._compute_layout(influence)
        )
        score = np.empty(len(influence.score))
        variance, skewness = np.empty((2, len(layout.inverse_df)))
        totals = np.zeros(layout.cluster_count.max())
        _fill_cluster_moments(
            influence.indptr, influence.score, layout, totals, score, variance, skewness
        )
        design_effect = compute_design_effect(variance, iid_estimate)
        return iid_estimate._replace(
            score=score,
            design_effect=design_effect,
            null_model_design_effect=design_effect,
            inverse_df=layout.inverse_df,
            score_skewness=skewness,
        )

    def _compute_layout(self, influence: WindowInfluence) -> _ClusterLayout:
        entry_count, window_count = len(influence.indices), len(influence.indptr) - 1
        layout = _ClusterLayout(
            correction=np.empty(entry_count),
            local_cluster=np.empty(entry_count, np.uint32),
            cluster_count=np.empty(window_count, np.int64),
            inverse_df=np.empty(window_count),
        )
        cluster_sums = np.zeros(self.code_count, _CLUSTER_SUM_DTYPE)
        codes, local_codes = np.empty((2, self.code_count + 1), np.uint32)
        _fill_layout(
            influence, self.cluster, not self.is_binned, cluster_sums, codes, local_codes, layout
        )
        return layout

    def estimate_covariance_matrix(self, influence: FloatArray) -> tuple[FloatArray, float]:
        """Use the cluster totals. The degrees of freedom are the effective cluster count less 1."""
        sizes = np.bincount(self.cluster)
        totals = np.array([sum_by_code(self.cluster, values)[sizes > 0] for values in influence])
        return estimate_sum_covariance(totals), sizes.sum() ** 2 / np.sum(sizes**2.0) - 1

    def estimate_uncorrected_variance(
        self, influence: WindowInfluence, mean: FloatArray
    ) -> FloatArray:
        """Return Σ (the cluster's total score - ``mean`` × its size)² over all clusters."""
        sizes = np.bincount(self.cluster).astype(float)
        entry_window = np.repeat(np.arange(len(mean)), np.diff(influence.indptr))
        entry_key = entry_window * self.code_count + self.cluster[influence.indices]
        # A pair is a window and a cluster that has a row in it.
        pair_key, pair_index = np.unique(entry_key, return_inverse=True)
        window, cluster = np.divmod(pair_key, self.code_count)
        deviations = sum_by_code(pair_index, influence.score) - mean[window] * sizes[cluster]
        outside = np.sum(sizes**2) - sum_by_code(window, sizes[cluster] ** 2, len(mean))
        return sum_by_code(window, deviations**2, len(mean)) + mean**2 * outside


@compile_loop
def _fill_layout(
    influence: WindowInfluence,
    cluster: IntArray,
    rows_are_observations: bool,
    cluster_sums: np.ndarray,
    active_codes: IntArray,
    local_codes: IntArray,
    out: _ClusterLayout,
) -> None:
    """Fill ``out``. The three arrays before it are workspace, and ``cluster_sums`` must be zero.

    With scores s, leverages ℓ and sums over a cluster, its corrected score is
    E = Σs / √((1 - Σℓ)(1 - Σℓ² / Σℓ)). For a cluster of one row that is the delete-one correction.
    For a large cluster it tends to the square root of that correction, which is accurate enough
    with the degrees of freedom below (CR2; Bell and McCaffrey 2002).

    The degrees of freedom are Satterthwaite's, for errors that have the signs of the linear weights
    a within each cluster: 1 / df = Σ [(Σ|a|)⁴ - (Σa²)²] / [Σ (Σ|a|)²]². The term (Σa²)² is
    subtracted only if ``rows_are_observations``, and makes 1 / df zero for clusters of one row.
    """
    for c in range(len(out.inverse_df)):
        start = influence.indptr[c]
        rows = influence.indices[start : influence.indptr[c + 1]]
        leverage, a = influence.leverage[start:], influence.linear_weight[start:]
        active_count = 0
        for i in range(len(rows)):
            active_codes[active_count] = cluster[rows[i]]
            sums = cluster_sums[active_codes[active_count]]
            active_count += sums.leverage == 0  # true only for the cluster's first row
            row_leverage = max(leverage[i], 1e-300)  # it is negative for a negative weight
            sums.leverage += row_leverage
            sums.squared_leverage += row_leverage * row_leverage
            sums.abs_weight += abs(a[i])
            sums.squared_weight += a[i] * a[i]
        weight_norm = weight_products = 0.0
        for j in range(active_count):
            local_codes[active_codes[j]] = j
            sums = cluster_sums[active_codes[j]]
            cluster_leverage = min(sums.leverage, MAX_JACKKNIFE_LEVERAGE)
            row_leverage = min(sums.squared_leverage / sums.leverage, MAX_JACKKNIFE_LEVERAGE)
            # The field is reused for the correction.
            sums.leverage = 1 / np.sqrt((1 - cluster_leverage) * (1 - row_leverage))
            squared_total = sums.abs_weight * sums.abs_weight
            diagonal_term = rows_are_observations * sums.squared_weight * sums.squared_weight
            weight_norm += squared_total
            weight_products += squared_total**2 - diagonal_term
        correction, local_cluster = out.correction[start:], out.local_cluster[start:]
        for i in range(len(rows)):
            code = np.uint32(cluster[rows[i]])
            correction[i], local_cluster[i] = cluster_sums[code].leverage, local_codes[code]
        for j in range(active_count):
            sums = cluster_sums[active_codes[j]]
            sums.leverage = sums.squared_leverage = sums.abs_weight = sums.squared_weight = 0.0
        out.cluster_count[c] = active_count
        out.inverse_df[c] = (
            max(weight_products, 0.0) / (weight_norm * weight_norm) if weight_norm > 1e-150 else 1.0
        )


@compile_loop
def _fill_cluster_moments(
    indptr: IntArray,
    score: FloatArray,
    layout: _ClusterLayout,
    totals: FloatArray,
    corrected_score: FloatArray,
    variance: FloatArray,
    skewness: FloatArray,
) -> None:
    """Correct the scores, and write each window's ΣE² and ΣE³ / (ΣE²)^1.5. ``totals`` is zero."""
    for c in range(len(variance)):
        for i in range(np.uint64(indptr[c]), np.uint64(indptr[c + 1])):
            corrected_score[i] = corrected = score[i] * layout.correction[i]
            totals[layout.local_cluster[i]] += corrected
        sum_e2 = sum_e3 = 0.0
        for j in range(layout.cluster_count[c]):
            e, totals[j] = totals[j], 0.0
            sum_e2 += e * e
            sum_e3 += e * e * e
        variance[c] = sum_e2
        skewness[c] = sum_e3 / (sum_e2 * np.sqrt(sum_e2)) if sum_e2 > 1e-200 else 0.0

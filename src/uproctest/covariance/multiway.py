"""Multiway cluster-robust covariance, for example by firm and by year."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, reduce

import numpy as np

from uproctest import constants
from uproctest._utils.arrays import FloatArray, IntArray
from uproctest._utils.ranks import compute_dense_ranks
from uproctest.covariance.base import (
    BinningRule,
    BinStructure,
    CovarianceEstimator,
    LinearizedOutcome,
    MultiplierAssignment,
    VarianceEstimate,
    WindowInfluence,
)
from uproctest.covariance.cluster import ClusterCovariance
from uproctest.covariance.independent import IndependentCovariance


class MultiwayClusterCovariance(CovarianceEstimator):
    """The sum of one-way variances less that of intersections (Cameron, Gelbach and Miller 2011).

    The result is at least the largest one-way variance (MacKinnon, Nielsen and Webb 2024).
    ``ways`` has one estimator for each clustering dimension. Time, if present, is the last.
    """

    def __init__(
        self,
        ways: Sequence[CovarianceEstimator],
        intersection: CovarianceEstimator | None = None,
    ) -> None:
        self.row_count = ways[0].row_count
        self.ways = ways
        if intersection is not None:
            self.intersection = intersection

    @cached_property
    def intersection(self) -> CovarianceEstimator:
        """The estimator that clusters the rows which share a sampling unit in every way."""
        codes = reduce(
            lambda left, right: compute_dense_ranks(left * (right.max() + 1.0) + right),
            (way.sampling_unit for way in self.ways),
        )
        if codes.max() + 1 == self.row_count:  # every intersection is a single row
            return IndependentCovariance(self.row_count)
        return ClusterCovariance(codes.astype(np.int32))

    @property
    def sampling_unit(self) -> IntArray:
        return self.ways[0].sampling_unit

    def take_rows(self, rows: IntArray) -> CovarianceEstimator:
        return MultiwayClusterCovariance([way.take_rows(rows) for way in self.ways])

    def specialize_for_regressor(self, x: FloatArray) -> CovarianceEstimator:
        # Binning merges the units of every way to a given number, which a
        # `SeriesCovariance` cannot do with its periods.
        if self.row_count > constants.CLUSTERED_BINNING_THRESHOLD:
            return self
        return MultiwayClusterCovariance([way.specialize_for_regressor(x) for way in self.ways])

    def fit_error_model(
        self, compute_outcome: Callable[[], LinearizedOutcome]
    ) -> CovarianceEstimator:
        ways = [way.fit_error_model(compute_outcome) for way in self.ways]
        return MultiwayClusterCovariance(ways, self.intersection)

    @cached_property
    def _merged_unit_counts(self) -> list[int]:
        """The number of merged units of each way in a binned sample, which is even.

        The product of the counts is bounded, so a way with few units allows the others more.
        """
        unit_counts = [int(way.sampling_unit.max()) + 1 for way in self.ways]
        merged_counts = [0] * len(unit_counts)
        capacity = constants.MULTIWAY_MAX_INTERSECTIONS
        for assigned_count, k in enumerate(np.argsort(unit_counts, kind="stable")):
            remaining_ways = len(unit_counts) - assigned_count
            max_count = int(capacity ** (1 / remaining_ways) + 1e-9) // 2 * 2
            merged_counts[k] = min(unit_counts[k] + unit_counts[k] % 2, max_count)
            capacity //= merged_counts[k]
        return merged_counts

    @property
    def binning_rule(self) -> BinningRule | None:
        """The subbins of an x bin are the intersections of the ways' merged units."""
        rules = [rule for way in self.ways if (rule := way.binning_rule)]
        if len(rules) < len(self.ways):
            return None

        def assign_subbins(indptr: IntArray, requested_counts: IntArray, _: int) -> IntArray:
            counts = self._merged_unit_counts
            units = [
                rule.assign_subbins(indptr, requested_counts, count)
                for rule, count in zip(rules, counts, strict=True)
            ]
            return np.ravel_multi_index(units, counts)

        def aggregate_to_bins(bins: BinStructure) -> CovarianceEstimator:
            counts = self._merged_unit_counts
            units = np.unravel_index(bins.subbin, counts)
            ways = [
                rule.aggregate_to_bins(bins._replace(subbin=unit.astype(np.int32), max_units=count))
                for rule, unit, count in zip(rules, units, counts, strict=True)
            ]
            return MultiwayClusterCovariance(ways, ClusterCovariance(bins.subbin, is_binned=True))

        return BinningRule(
            threshold=constants.CLUSTERED_BINNING_THRESHOLD,
            x_bin_count=constants.MULTIWAY_X_BIN_COUNT,
            assign_subbins=assign_subbins,
            aggregate_to_bins=aggregate_to_bins,
            compressed_x_bin_count=constants.COMPRESSED_MULTIWAY_X_BIN_COUNT,
        )

    def estimate_variance(
        self, influence: WindowInfluence, iid_estimate: VarianceEstimate
    ) -> VarianceEstimate:
        """Combine the one-way estimates, with Satterthwaite's degrees of freedom.

        The skewness is that of the way with the largest variance.
        """
        one_way = [way.estimate_variance(influence, iid_estimate) for way in self.ways]
        time_way = one_way[-1]
        overlap = self.intersection.estimate_variance(influence, iid_estimate).design_effect
        one_way_effects = [way.design_effect for way in one_way]
        design_effect = _combine_variances(one_way_effects, overlap)
        shares = np.array(one_way_effects) / np.where(design_effect > 0, design_effect, 1)
        return iid_estimate._replace(
            design_effect=design_effect,
            null_model_design_effect=_combine_variances(
                [way.null_model_design_effect for way in one_way], overlap
            ),
            inverse_df=np.sum(shares**2 * [way.inverse_df for way in one_way], axis=0),
            score_skewness=np.choose(
                shares.argmax(axis=0), [way.score_skewness for way in one_way]
            ),
            serial_inverse_df=shares[-1] ** 2 * time_way.serial_inverse_df,
            long_run_variance_ratio=time_way.long_run_variance_ratio,
        )

    def estimate_uncorrected_variance(
        self, influence: WindowInfluence, mean: FloatArray
    ) -> FloatArray:
        one_way = [way.estimate_uncorrected_variance(influence, mean) for way in self.ways]
        overlap = self.intersection.estimate_uncorrected_variance(influence, mean)
        return _combine_variances(one_way, overlap)

    def estimate_covariance_matrix(self, influence: FloatArray) -> tuple[FloatArray, float]:
        """Combine the one-way matrices so that the result less each is positive semidefinite."""
        overlap, _ = self.intersection.estimate_covariance_matrix(influence)
        one_way, one_way_df = zip(
            *(way.estimate_covariance_matrix(influence) for way in self.ways), strict=True
        )
        stderr = np.sqrt(np.where(np.diag(overlap) > 0, np.diag(overlap), 1))
        scale = np.outer(stderr, stderr)
        covariance = one_way[0] + sum(one_way[1:]) - (len(one_way) - 1) * overlap
        for matrix in one_way:
            eigenvalues, eigenvectors = np.linalg.eigh((matrix - covariance) / scale)
            positive_part = (eigenvectors * np.maximum(eigenvalues, 0)) @ eigenvectors.T
            covariance = covariance + positive_part * scale
        one_way_variances = np.array([np.diag(matrix) for matrix in one_way])
        shares = one_way_variances / np.maximum(np.diag(covariance), 1e-300)
        inverse_df = (shares.T**2 @ (1 / np.array(one_way_df))).max()
        return covariance, 1 / inverse_df if inverse_df > 0 else math.inf

    def assign_multipliers(
        self, max_multipliers: int, x_blocks: MultiplierAssignment | None = None
    ) -> list[MultiplierAssignment]:
        max_per_way = max_multipliers // len(self.ways)
        return [
            assignment for way in self.ways for assignment in way.assign_multipliers(max_per_way)
        ]


def _combine_variances(one_way: list[FloatArray], overlap: FloatArray) -> FloatArray:
    """Return the sum of ``one_way`` less the repeats of ``overlap``, or their maximum if larger."""
    combined = np.sum(one_way, axis=0) - (len(one_way) - 1) * overlap
    return np.maximum(combined, np.max(one_way, axis=0))

"""Heteroskedasticity-robust covariance for independent observations."""

import numpy as np

from uproctest import constants
from uproctest._utils.arrays import FloatArray, IntArray
from uproctest.covariance.base import (
    BinningRule,
    CovarianceEstimator,
    MultiplierAssignment,
    VarianceEstimate,
    WindowInfluence,
    estimate_sum_covariance,
    sum_squared_deviations,
)
from uproctest.covariance.hashing import assign_random_subbins


class IndependentCovariance(CovarianceEstimator):
    """The delete-one jackknife (HC3), without adjustment."""

    def __init__(self, row_count: int) -> None:
        self.row_count = row_count

    @property
    def sampling_unit(self) -> IntArray:
        return np.arange(self.row_count, dtype=np.int32)

    def take_rows(self, rows: IntArray) -> CovarianceEstimator:
        return IndependentCovariance(len(rows))

    def estimate_variance(
        self, influence: WindowInfluence, iid_estimate: VarianceEstimate
    ) -> VarianceEstimate:
        return iid_estimate

    def estimate_uncorrected_variance(
        self, influence: WindowInfluence, mean: FloatArray
    ) -> FloatArray:
        return sum_squared_deviations(influence, mean, self.row_count)

    def estimate_covariance_matrix(self, influence: FloatArray) -> tuple[FloatArray, float]:
        return estimate_sum_covariance(influence), self.row_count - 1

    def assign_multipliers(
        self, max_multipliers: int, x_blocks: MultiplierAssignment | None = None
    ) -> list[MultiplierAssignment]:
        return [x_blocks] if x_blocks else super().assign_multipliers(max_multipliers)

    @property
    def binning_rule(self) -> BinningRule:
        return BinningRule(
            threshold=constants.BINNING_THRESHOLD,
            x_bin_count=constants.X_BIN_COUNT,
            assign_subbins=lambda indptr, counts, _: assign_random_subbins(indptr, counts),
            aggregate_to_bins=lambda bins: IndependentCovariance(len(bins.subbin)),
        )

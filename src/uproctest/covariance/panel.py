"""Covariance for a panel: periods are clusters whose totals may be serially correlated."""

import numpy as np
lazy from scipy.fft import dct
lazy from scipy.sparse import csr_array

from uproctest import constants
from uproctest._utils.arrays import FloatArray, IntArray
from uproctest.covariance import CovarianceEstimator, spectrum
from uproctest.covariance.base import BinStructure, VarianceEstimate, WindowInfluence
from uproctest.covariance.cluster import ClusterCovariance
from uproctest.covariance.cosine import estimate_cosine_covariance
from uproctest.covariance.serial import SeriesCovariance, index_periods


class PanelTimeCovariance(ClusterCovariance):
    """The cluster jackknife by time block, times each window's long-run variance ratio.

    A time block is one period or, if there are many, several consecutive periods, so that the
    blocks keep the time order.
    """

    def __init__(self, period: IntArray, is_binned: bool = False) -> None:
        self.period = period
        self.is_whole_sample = True
        period_index, times = index_periods(period)
        max_blocks = np.clip(
            len(period) // constants.OBSERVATIONS_PER_TIME_BLOCK,
            constants.MIN_TIME_BLOCK_LIMIT,
            constants.MAX_TIME_BLOCK_LIMIT,
        )
        periods_per_block = -(-len(times) // int(max_blocks))
        super().__init__(period_index // np.int32(periods_per_block), is_binned)
        # A subset keeps the blocks of the whole sample here, so that subsets share multipliers.
        self.whole_sample_block = self.cluster

    @property
    def sampling_unit(self) -> IntArray:
        return self.whole_sample_block

    def take_rows(self, rows: IntArray) -> CovarianceEstimator:
        subset = PanelTimeCovariance(self.period[rows])
        subset.is_whole_sample = False
        subset.whole_sample_block = self.whole_sample_block[rows]
        return subset

    def specialize_for_regressor(self, x: FloatArray) -> CovarianceEstimator:
        """Return a `SeriesCovariance` if ``x`` is one covariate, constant in each period.

        A series of very many periods qualifies only if ``x`` is monotone in time.
        """
        if x.shape[1] > 1:
            return self
        period_x = np.zeros(self.period.max() + 1)
        period_x[self.period] = x[:, 0]
        if not np.array_equal(period_x[self.period], x[:, 0]):
            return self
        series = SeriesCovariance(self.period, x[:, 0], self.is_whole_sample)
        if series.is_time_ordered or len(series.times) <= constants.MAX_UNORDERED_SERIES_LENGTH:
            return series
        return self

    def _merge_units(self, max_units: int) -> IntArray:
        return self.cluster // np.int32(-(-self.code_count // max_units))

    def _aggregate_to_bins(self, bins: BinStructure) -> CovarianceEstimator:
        return PanelTimeCovariance(bins.subbin, is_binned=True)

    def estimate_variance(
        self, influence: WindowInfluence, iid_estimate: VarianceEstimate
    ) -> VarianceEstimate:
        clustered = super().estimate_variance(influence, iid_estimate)
        ratio, inverse_df = self._estimate_variance_ratios(
            influence._replace(score=clustered.score)
        )
        return clustered._replace(
            design_effect=clustered.design_effect * ratio,
            null_model_design_effect=clustered.design_effect * ratio,
            serial_inverse_df=inverse_df,
            long_run_variance_ratio=ratio,
        )

    def estimate_uncorrected_variance(
        self, influence: WindowInfluence, mean: FloatArray
    ) -> FloatArray:
        clustered_variance = super().estimate_uncorrected_variance(influence, mean)
        return clustered_variance * self._estimate_variance_ratios(influence).variance

    def estimate_covariance_matrix(self, influence: FloatArray) -> tuple[FloatArray, float]:
        return estimate_cosine_covariance(influence, index_periods(self.period)[0])

    def _estimate_variance_ratios(self, influence: WindowInfluence) -> spectrum.StudentVariance:
        """Return the long-run variance of each window's block totals, over their variance."""
        indptr, starts = influence.indptr, influence.indptr[:-1]
        block = self.cluster.take(influence.indices)
        first = np.minimum.reduceat(block, starts)
        spans = np.maximum.reduceat(block, starts) - first + 1
        # Spans are padded to a few lengths, so that windows can be fitted together.
        steps = np.floor(np.log(self.code_count / spans) / np.log(constants.PANEL_SPAN_RATIO))
        lengths = np.maximum(self.code_count / constants.PANEL_SPAN_RATIO**steps, spans).astype(int)
        block -= (first - (lengths - spans) // 2).repeat(np.diff(indptr)).astype(block.dtype)
        scores, weights = (
            csr_array((values, block, indptr), (len(starts), lengths.max())).toarray()
            for values in (influence.score, influence.linear_weight)
        )
        # If the signs of the linear weights follow time, the window's fit removes a transform.
        gross_weight = np.add.reduceat(np.abs(influence.linear_weight), starts)
        follows_time = np.abs(weights).sum(axis=1) > gross_weight / 2
        ratio, inverse_df = np.ones(len(starts)), np.zeros(len(starts))
        for length, skipped_count in set(zip(lengths.tolist(), follows_time.tolist(), strict=True)):
            if length <= 2:
                continue
            windows = (lengths == length) & (follows_time == skipped_count)
            transforms = dct(scores[windows, :length], norm="ortho")
            norms = np.linalg.norm(transforms[:, 1:], axis=1, keepdims=True)
            transforms *= np.sqrt(length - 1) / np.maximum(norms, 1e-300)
            estimate = spectrum.estimate_long_run_variance(transforms, skipped_count)
            ratio[windows] = np.where(norms[:, 0] > 0, np.minimum(estimate.variance, length), 1)
            # The cluster jackknife already counts the uncertainty of the totals' variance.
            inverse_df[windows] = np.maximum(estimate.inverse_df - 1 / (length - 1), 0)
        return spectrum.StudentVariance(ratio, inverse_df)

"""Covariance for a time series, in which x has one value per period.

A short window has too few periods to estimate its own serial correlation, so one model of the
whole series gives every window's design effect (as in Khismatullina and Vogt 2020).
"""

from collections.abc import Callable, Sequence
from copy import copy
from typing import NamedTuple

import numpy as np
lazy from scipy.sparse import csr_array

from uproctest import constants
from uproctest._utils.arrays import FloatArray, IntArray, label_runs, sum_by_code
from uproctest._utils.memoization import memoize_on_array
from uproctest._utils.ranks import compute_observation_midranks
from uproctest.covariance import CovarianceEstimator
from uproctest.covariance.base import (
    BinningRule,
    BinStructure,
    LinearizedOutcome,
    MultiplierAssignment,
    VarianceEstimate,
    WindowInfluence,
)
from uproctest.covariance.cosine import estimate_cosine_covariance
from uproctest.covariance.hashing import assign_random_subbins
from uproctest.covariance.series_noise import SeriesNoise, fit_series_noise


class _ErrorModel(NamedTuple):
    """The errors between and within periods. A row is an observation or a bin."""

    noise: SeriesNoise  # of the period means
    period_means: FloatArray
    relative_variance: FloatArray  # of the noise near each period, with mean 1
    row_means: FloatArray
    variance_in_row: FloatArray  # of each row's observations
    row_variance: float  # of the rows about their period's mean
    mean_bin_size: float


class _WindowEffects(NamedTuple):
    """One `_ErrorModel` in each window."""

    variance: FloatArray  # of the sum of the linear weights times the errors
    inverse_df: FloatArray
    # That variance over what it would be for independent rows, whose variance were in turn the
    # noise's, the window's about its line, and the window's about its mean.
    over_noise: FloatArray
    over_line_residuals: FloatArray
    over_mean_residuals: FloatArray


def index_periods(period: IntArray) -> tuple[IntArray, IntArray]:
    """Return each row's index among the observed periods, and the time of each such period.

    Times are integers from 0, in units of the median spacing of the observed periods.
    """
    is_observed = np.bincount(period) > 0
    gaps = np.diff(np.flatnonzero(is_observed))
    steps = np.maximum(np.rint(gaps / np.sort(gaps)[(len(gaps) - 1) // 2]), 1) if len(gaps) else []
    times = np.concatenate([[0], np.cumsum(steps)]).astype(np.int64)
    return (np.cumsum(is_observed, dtype=np.int32) - np.int32(1))[period], times


class SeriesCovariance(CovarianceEstimator):
    """Design effects from one model of the period means.

    ``is_whole_sample`` is False if another group shares the periods.
    """

    # Set by `fit_error_model`: that of the outcome, and for tails that of its absolute deviations.
    # A noiseless series has none.
    models: Sequence[_ErrorModel] = ()
    outcome_kind = ""

    def __init__(self, period: IntArray, x: FloatArray, is_whole_sample: bool = True) -> None:
        self.row_count = len(period)
        self.period = period
        self.x = x
        self.is_whole_sample = is_whole_sample
        self.period_index, self.times = index_periods(period)
        self.x_rank = label_runs(x).astype(float)  # dense ranks
        self.accepts_x_blocks = is_whole_sample and len(self.times) == self.row_count
        steps = np.diff(self.period_index)
        self.is_time_ordered = bool((steps >= 0).all() or (steps <= 0).all())

    @property
    def sampling_unit(self) -> IntArray:
        return self.period

    def take_rows(self, rows: IntArray) -> CovarianceEstimator:
        return SeriesCovariance(self.period[rows], self.x[rows], is_whole_sample=False)

    @property
    def binning_rule(self) -> BinningRule | None:
        if not self.is_time_ordered:  # an x bin would mix periods that are not consecutive
            return None
        return BinningRule(
            threshold=constants.BINNING_THRESHOLD,
            x_bin_count=constants.X_BIN_COUNT,
            assign_subbins=self._assign_subbins,
            aggregate_to_bins=self._aggregate_to_bins,
            refines_tail_bins=False,
        )

    def _assign_subbins(self, indptr: IntArray, requested_counts: IntArray, _: int) -> IntArray:
        if len(indptr) - 1 < len(self.times):  # the x bins merge periods
            return np.zeros(self.row_count, np.uint16)
        return assign_random_subbins(indptr, requested_counts)

    def _aggregate_to_bins(self, bins: BinStructure) -> CovarianceEstimator:
        """Treat each x bin as one period of a new series. It may merge several periods."""
        first_row = bins.x_bin_start[bins.x_bin]
        binned = SeriesCovariance(self.period[first_row], self.x[first_row], self.is_whole_sample)
        binned.accepts_x_blocks = self.is_whole_sample
        return binned

    def fit_error_model(
        self, compute_outcome: Callable[[], LinearizedOutcome]
    ) -> CovarianceEstimator:
        outcome = compute_outcome()
        location = self._fit_outcome(outcome)
        if location is None:
            return self
        fitted = copy(self)
        fitted.outcome_kind, fitted.models = outcome.kind, [location]
        if outcome.kind in ("tails", "unknown"):
            slow_part = location.period_means - location.noise.fast_part
            deviations = outcome.values - slow_part.take(self._get_observation_periods(outcome))
            fitted.models.append(
                self._fit_outcome(outcome._replace(values=np.abs(deviations))) or location
            )
        return fitted

    def estimate_variance(
        self, influence: WindowInfluence, iid_estimate: VarianceEstimate
    ) -> VarianceEstimate:
        """Scale a kernel's own variances, which a trend in the window inflates, to the model's.

        Neither is scaled below 1, or below the design effect of the noise if that is less, because
        only they allow for an outlier.
        """
        if not self.models:
            return iid_estimate
        all_effects = memoize_on_array(
            influence.linear_weight,
            self,
            lambda: [self._compute_effects(model, influence) for model in self.models],
        )
        location = all_effects[0]
        if self.outcome_kind == "means":
            own_variances = np.array([iid_estimate.iid_variance, influence.null_variance])
            effects = _divide_variances(location.variance, own_variances)
            effects = np.maximum(effects, np.minimum(location.over_noise, 1))
        else:
            effects, *scale_effects = (
                np.maximum(
                    [model.over_line_residuals, model.over_mean_residuals],
                    # The nonlinear part of a rank statistic does not cancel over a season.
                    np.clip(model.over_noise, iid_estimate.inverse_effective_size / 2, 1),
                )
                for model in all_effects
            )
            if scale_effects:
                effects = self._combine_tail_effects(
                    effects, scale_effects[0], influence.relative_bernoulli_variance
                )
        noise = self.models[0].noise
        return iid_estimate._replace(
            design_effect=effects[0],
            null_model_design_effect=effects[1],
            serial_inverse_df=location.inverse_df,
            long_run_variance_ratio=np.full(
                len(effects[0]), noise.long_run_variance / noise.variance
            ),
        )

    def estimate_covariance_matrix(self, influence: FloatArray) -> tuple[FloatArray, float]:
        return estimate_cosine_covariance(influence, self.period_index)

    def assign_multipliers(
        self, max_multipliers: int, x_blocks: MultiplierAssignment | None = None
    ) -> list[MultiplierAssignment]:
        if x_blocks and self.accepts_x_blocks:
            return [x_blocks]
        return super().assign_multipliers(max_multipliers)

    def _get_observation_periods(self, outcome: LinearizedOutcome) -> IntArray:
        """Return the period index of each observation, also if the rows are bins."""
        if outcome.bin_index is None:
            return self.period_index
        return self.period_index.take(outcome.bin_index)

    def _fit_outcome(self, outcome: LinearizedOutcome) -> _ErrorModel | None:
        values, weight, _, bin_index = outcome

        def average_by_code(codes: IntArray, terms: FloatArray) -> FloatArray:
            return sum_by_code(codes, terms * weight) / sum_by_code(codes, weight)

        means = average_by_code(self._get_observation_periods(outcome), values)
        period_x = np.empty(len(means))
        period_x[self.period_index] = self.x_rank
        steps = np.diff(means[np.argsort(period_x, kind="stable")])
        if outcome.kind != "means" and (np.all(steps >= 0) or np.all(steps <= 0)):
            return None  # ranks in perfect order show no noise
        noise = fit_series_noise(
            self._clip_gap_changes(means), compute_observation_midranks(period_x)
        )
        if noise is None:
            return None
        row_means, variance_in_row = values, np.zeros_like(values)
        if bin_index is not None:
            row_means = average_by_code(bin_index, values)
            variance_in_row = average_by_code(bin_index, (values - row_means.take(bin_index)) ** 2)
        deviations = (row_means - means.take(self.period_index)) * (self.row_count > len(means))
        return _ErrorModel(
            noise=noise,
            period_means=means,
            relative_variance=_estimate_relative_variances(means, period_x, noise.variance),
            row_means=row_means,
            variance_in_row=variance_in_row,
            row_variance=float(np.mean(deviations**2)),
            mean_bin_size=len(values) / self.row_count,
        )

    def _clip_gap_changes(self, values: FloatArray) -> FloatArray:
        """Limit each change across a gap to the largest other, as the model sees no gaps."""
        changes, is_gap = np.diff(values), np.diff(self.times) > 1
        if not (self.is_time_ordered and is_gap.any()):
            return values
        limit = np.abs(changes[~is_gap]).max()
        return values - np.append(0, np.cumsum(changes - np.clip(changes, -limit, limit)))

    def _compute_effects(self, model: _ErrorModel, influence: WindowInfluence) -> _WindowEffects:
        indptr, rows, a = influence.indptr, influence.indices, influence.linear_weight
        sizes, period = np.diff(indptr), self.period_index.take(rows)

        def sum_windows(terms: FloatArray) -> FloatArray:
            return np.add.reduceat(terms, indptr[:-1])

        def center_windows(terms: FloatArray) -> FloatArray:
            return terms - (sum_windows(terms) / sizes).repeat(sizes)

        squared_norm = np.maximum(sum_windows(a * a), 1e-300)
        variance, inverse_df = model.noise.estimate_sum_variances(
            csr_array((a, period, indptr), (len(sizes), len(self.times))),
            self._compute_gap_squares(influence),
            sizes / self.row_count,
        )
        local_variance = sum_windows(a * a * model.relative_variance.take(period)) / squared_norm
        variance *= np.maximum(local_variance, 1)
        if model.row_variance:
            variance += model.row_variance * self._compute_imbalance_term(influence)

        x, y = center_windows(self.x_rank.take(rows)), center_windows(model.row_means.take(rows))
        slope = sum_windows(x * y) / np.maximum(sum_windows(x * x), 1e-300)
        about_line = sum_windows((y - slope.repeat(sizes) * x) ** 2) / np.maximum(sizes - 2, 1)
        about_mean = sum_windows(y * y) / np.maximum(sizes - 1, 1)
        about_mean += sum_windows(model.variance_in_row.take(rows)) / sizes
        if self.outcome_kind == "ranks":
            # For a perfect order, the z of Kendall's tau is 1.5 times that of a linear statistic.
            # For a correlation r, this factor is near that of Greiner's relation τ = 2 asin(r) / π.
            r_squared = slope * sum_windows(x * y) / np.maximum(about_mean * sizes, 1e-300)
            about_mean /= 1 + (1.5**2 - 1) * r_squared**2
        row_variances = (
            np.full(len(sizes), model.noise.variance + model.row_variance),
            about_line,
            about_mean / model.mean_bin_size,
        )
        ratios = _divide_variances(variance, squared_norm * np.array(row_variances))
        return _WindowEffects(variance, inverse_df, *ratios)

    def _combine_tail_effects(
        self,
        location_effect: FloatArray,
        scale_effect: FloatArray,
        relative_bernoulli_variance: FloatArray,
    ) -> FloatArray:
        """Return the design effect of the indicator of a tail with probability p.

        The indicator depends on the rank of y, with weight 3p(1 - p); on its absolute deviation,
        with weight |1 - 2p| / (1 + |1 - 2p|); and on a remainder that is only as persistent as the
        less persistent of the two. An outcome of kind "unknown" gets the larger effect.
        """
        if self.outcome_kind == "unknown":
            return np.maximum(location_effect, scale_effect)
        asymmetry = np.sqrt(1 - np.minimum(relative_bernoulli_variance, 1))  # |1 - 2p|
        location_weight = 0.75 * relative_bernoulli_variance
        scale_weight = asymmetry / (1 + asymmetry)
        remainder_effect = np.maximum(np.minimum(location_effect, scale_effect), 1)
        remainder = remainder_effect * (1 - location_weight - scale_weight)
        return location_weight * location_effect + scale_weight * scale_effect + remainder

    def _compute_gap_squares(self, influence: WindowInfluence) -> FloatArray:
        """Sum, over each window's missing periods, the square of its linear weights before them."""
        starts, a = influence.indptr[:-1], influence.linear_weight
        if not self.is_time_ordered or self.times[-1] < len(self.times):
            return np.zeros(len(starts))
        times = self.times.take(self.period_index).take(influence.indices)
        missing_count = np.maximum(np.abs(np.diff(times, prepend=0)) - 1, 0)
        missing_count[starts] = 0
        earlier = np.concatenate([np.cumsum(w) - w for w in np.split(a, starts[1:])])
        return np.add.reduceat(missing_count * earlier**2, starts)

    def _compute_imbalance_term(self, influence: WindowInfluence) -> FloatArray:
        """Return the variance added by periods with few rows, as a multiple of ``row_variance``."""
        period_sizes = np.bincount(self.period_index)
        mean_inverse_size = np.mean(1 / period_sizes)
        period_excess = (1 - mean_inverse_size * period_sizes) / (1 - mean_inverse_size)
        excess = period_excess.take(self.period_index).take(influence.indices)
        variance = np.add.reduceat(influence.linear_weight**2 * excess, influence.indptr[:-1])
        return np.maximum(variance, 0)


def _estimate_relative_variances(values: FloatArray, x: FloatArray, variance: float) -> FloatArray:
    """Return squared second differences along ``x``, over their mean."""
    order = np.argsort(x, kind="stable")
    relative = np.empty(len(values))
    relative[order] = np.pad(np.diff(values[order], 2) ** 2, 1, "edge")
    return relative / max(relative.mean(), 1e-12 * variance)


def _divide_variances(variance: FloatArray, reference: FloatArray) -> FloatArray:
    """Return their ratio, which stays finite if ``reference`` is zero."""
    return variance / np.maximum(reference, 1e-100 * variance + 1e-300)

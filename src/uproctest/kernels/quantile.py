"""The quantile kernels: a regression rank score test of one polynomial term in each window.

For a derivative of order p, a quantile regression of degree p - 1 is fitted to the window. The
numerator is T = Σ w uᵖ ψ, with weights w, the rescaled regressor u and the rank scores
ψ = τ - 1{residual < 0}. If the derivative is nonnegative everywhere, the true quantile crosses the
fit at most p times, and the last crossing is upward. So the mean of ψ has the sign of the monic
polynomial with those roots, and E T ≥ 0 whether or not the quantile is smooth.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from uproctest import constants
from uproctest._utils.arrays import FloatArray, IntArray
from uproctest._utils.compilation import compile_loop, compile_subroutine
from uproctest.covariance import LinearizedOutcome
from uproctest.grid.bandwidths import WindowRequirements
from uproctest.grid.windows import WindowWeights
from uproctest.kernels import linearization
from uproctest.kernels.base import (
    Kernel,
    KernelContext,
    KernelEvaluator,
    NullMoments,
    Projection,
)
from uproctest.kernels.estimand import CurveTarget, Estimand
from uproctest.kernels.quantile_fit import (
    allocate_selection_workspace,
    fit_quantile_slope,
    select_weighted_quantile,
    subtract_quantile,
    subtract_quantile_line,
)
from uproctest.sample import (
    ROUNDING_ERROR_FACTOR,
    Sample,
    compute_binary_scale,
    estimate_relative_precision,
)

SPARSITY_BANDWIDTH = 3.0  # of the sparsity estimate, in standard deviations of the quantile's rank
MAX_TIE_BREAKING_ITERATIONS = 10  # each perturbs the tied residuals and refits


@dataclass(frozen=True)
class QuantileKernel(Kernel):
    """Tests a derivative of order 0, 1 or 2 of some conditional quantiles against ``bound``."""

    quantiles: tuple[float, ...]
    derivative: int
    side: int
    bound: float = 0.0

    @property
    def requirements(self) -> WindowRequirements:
        order = self.derivative + 1
        return WindowRequirements(order, min_distinct_x=order, supports_binning=True)

    @property
    def estimand(self) -> Estimand:
        label = ("level", "slope", "curvature of P")[self.derivative]
        return Estimand(
            label,
            plot_target=CurveTarget(quantiles=self.quantiles),
            is_curve_height=self.derivative == 0,
        )

    def create_evaluator(self, context: KernelContext) -> KernelEvaluator:
        quantiles = np.array(self.quantiles)
        return QuantileEvaluator(context, quantiles, self.derivative, self.side, self.bound)

    def linearize_outcome(self, sample: Sample) -> LinearizedOutcome:
        sample = linearization.remove_null_line(sample, self.derivative, self.bound)
        return linearization.linearize_indicator(sample)

    def specialize_for_chen_kato(self) -> None:
        """The statistic depends on a fit within each window, so it is not a U-statistic."""


class _QuantileData(NamedTuple):
    """The rescaled observations, unbinned. The bins of a window hold consecutive observations."""

    regressor: FloatArray  # x, or its mid-rank
    x: FloatArray
    y: FloatArray  # minus the constant or line that the bound defines
    bin_weight_share: FloatArray  # the observation's share of the weight of its bin
    bin_index: IntArray
    tie_group_start: IntArray  # for each bin, the range of observations in its tie group
    tie_group_stop: IntArray
    y_precision: float  # relative
    x_precision: float
    bound: float


class _QuantileWindow(NamedTuple):
    """The observations of one window."""

    u: FloatArray  # the regressor, rescaled to [-1, 1]
    y: FloatArray
    weights: FloatArray  # with mean 1
    bound_rounding_error: float  # in y, from subtracting the bound
    u_rounding_error: float
    y_precision: float
    workspace: FloatArray


class _QuantileRowOutput(NamedTuple):
    """The fields of `Projection` that are aligned with ``WindowWeights.indices``."""

    numerator_projection: FloatArray
    denominator_projection: FloatArray
    linear_weight: FloatArray


class _QuantileWindowOutput(NamedTuple):
    """The results of the fit and the null moments of T, with one entry per window."""

    numerator: FloatArray  # T
    denominator: FloatArray  # 1 if T has a positive variance, else 0
    estimate: FloatArray  # the quantile, its slope, or the coefficient of u² in ψ
    variance: FloatArray
    excess_kurtosis: FloatArray
    delta_method_slope: FloatArray  # the derivative of the estimate with respect to T


class QuantileEvaluator(KernelEvaluator):
    """A derivative of order 0, 1 or 2 of some conditional quantiles of y, minus ``bound``.

    ``side`` is the sign of a violation, or 0 for a two-sided test. Ties in y are broken in favor
    of the null.
    """

    def __init__(
        self,
        context: KernelContext,
        quantiles: FloatArray,
        derivative: int,
        side: int,
        bound: float = 0.0,
    ) -> None:
        sample, binned = context.sample, context.binned
        x_scale = compute_binary_scale(sample.x[[0, -1], 0])
        y_scale = compute_binary_scale(sample.y)
        x, y = sample.x[:, 0] / x_scale, sample.y / y_scale
        self.scale_factor = y_scale / x_scale**derivative if derivative < 2 else 1.0
        scaled_bound = bound and bound / self.scale_factor  # which may underflow
        bin_index = binned.bin_index
        if bin_index is None:
            bin_index = np.arange(len(y), dtype=np.int32)
        uses_ranks = derivative == 1 and context.grid.is_rank_scale
        group_sizes = np.bincount(binned.tie_group, binned.observation_count).astype(np.int64)
        group_stop = np.cumsum(group_sizes)[binned.tie_group]
        self.data = _QuantileData(
            regressor=context.grid.position[:, 0].take(bin_index) if uses_ranks else x,
            x=x,
            y=y - scaled_bound * (x if derivative else 1) if bound else y,
            bin_weight_share=sample.weight / binned.weight.take(bin_index),
            bin_index=bin_index,
            tie_group_start=group_stop - group_sizes[binned.tie_group],
            tie_group_stop=group_stop,
            y_precision=estimate_relative_precision(sample.y),
            x_precision=estimate_relative_precision(sample.x[:, 0]),
            bound=scaled_bound,
        )
        self.order = derivative + 1
        self.levels = quantiles
        self.side = side
        self.nobs = context.nobs
        self.estimated_seconds = 5e-8 * len(quantiles) * context.nobs

    def compute_projections(
        self, window_weights: WindowWeights, first_window: int
    ) -> Iterator[Projection]:
        window_count = len(window_weights.indptr) - 1
        max_nobs = int(self.nobs[first_window : first_window + window_count].max())
        buffers, workspace = np.empty((6, max_nobs)), allocate_selection_workspace(max_nobs)
        derivative = self.order - 1
        for tau in self.levels:
            by_row = _QuantileRowOutput(*np.zeros((3, len(window_weights.indices))))
            by_window = _QuantileWindowOutput(*np.zeros((6, window_count)))
            _fit_windows(
                window_weights,
                self.data,
                tau,
                derivative,
                self.side,
                buffers,
                workspace,
                by_row,
                by_window,
            )
            numerator, estimate = by_window.numerator, by_window.estimate
            # Where the numerator and the estimate differ in sign, both are near zero.
            ratio = np.divide(
                estimate, numerator, out=0 * numerator, where=estimate * numerator > 0
            )
            yield Projection(
                numerator_projection=by_row.numerator_projection,
                denominator_projection=by_row.denominator_projection,
                linear_weight=by_row.linear_weight,
                numerator=numerator,
                denominator=by_window.denominator,
                scale_factor=self.scale_factor * ratio,
                jackknife_variance_bias=0 * numerator,
                null_moments=NullMoments(
                    variance=by_window.variance,
                    excess_kurtosis=by_window.excess_kurtosis,
                    relative_bernoulli_variance=4 * tau * (1 - tau),
                    delta_method_slope=self.scale_factor * by_window.delta_method_slope,
                ),
            )


@compile_loop
def _fit_windows(
    window_weights: WindowWeights,
    data: _QuantileData,
    tau: float,
    derivative: int,
    side: int,
    buffers: FloatArray,
    workspace: FloatArray,
    by_row: _QuantileRowOutput,
    by_window: _QuantileWindowOutput,
) -> None:
    """Fit the ``tau``-quantile in each window, and fill both outputs, which must start at zero.

    ``buffers`` has six rows, each as long as the largest window.
    """
    indptr, indices = window_weights.indptr, window_weights.indices
    for j in range(len(indptr) - 1):
        first_bin, last_bin = indices[indptr[j]], indices[indptr[j + 1] - 1]
        start, stop = data.tie_group_start[first_bin], data.tie_group_stop[last_bin]
        nobs = stop - start
        bin_offset = indptr[j] - np.int64(first_bin)  # from a bin index to an index of ``by_row``
        regressor, x, y = data.regressor[start:stop], data.x[start:stop], data.y[start:stop]
        bin_index = data.bin_index[start:stop]
        bin_weight_share = data.bin_weight_share[start:stop]
        u = buffers[0, :nobs]
        weights = buffers[1, :nobs]
        residuals = buffers[2, :nobs]
        rank_scores = buffers[3, :nobs]
        linear_weight = buffers[4, :nobs]
        ones = buffers[5, :nobs]

        u_factor = 2 / (regressor[-1] - regressor[0]) if regressor[-1] > regressor[0] else 0.0
        total_weight = 0.0
        for i in range(nobs):
            bin_weight = window_weights.weights[np.uint64(bin_offset + bin_index[i])]
            weights[i] = bin_weight * bin_weight_share[i]
            total_weight += weights[i]
        for i in range(nobs):
            u[i] = (regressor[i] - regressor[0]) * u_factor - 1
            weights[i] *= nobs / total_weight
            ones[i] = 1.0
        max_abs_x = max(abs(x[0]), abs(x[-1]))
        bound_rounding_error = abs(data.bound) * (
            max_abs_x * max(data.x_precision, data.y_precision) if derivative else data.y_precision
        )
        u_rounding_error = max_abs_x * data.x_precision * u_factor if derivative == 2 else 0.0
        window = _QuantileWindow(
            u, y, weights, bound_rounding_error, u_rounding_error, data.y_precision, workspace
        )

        # A two-sided test takes the numerator closest to zero over the two ways of breaking ties.
        tie_side = side if side else -1
        numerator = _compute_rank_scores(window, tau, derivative, tie_side, residuals, rank_scores)
        if side == 0 and numerator > 0:
            numerator = _compute_rank_scores(
                window, tau, derivative, -tie_side, residuals, rank_scores
            )
            numerator = max(numerator, 0.0)
        _compute_linear_weights(window, tau, derivative, residuals, ones, linear_weight)
        by_window.variance[j], by_window.excess_kurtosis[j] = _compute_null_moments(
            linear_weight, weights, tau, derivative
        )
        by_window.numerator[j] = numerator
        by_window.denominator[j] = by_window.variance[j] > 0
        if not by_window.denominator[j]:
            continue

        # An observation's leverage is its share of the leading term's norm, as in least squares.
        norm_terms = residuals  # reuses the buffer
        squared_norm = 0.0
        for i in range(nobs):
            norm_terms[i] = linear_weight[i] * linear_weight[i] / weights[i]
            squared_norm += norm_terms[i]
        for i in range(nobs):
            entry = np.uint64(bin_offset + bin_index[i])
            by_row.numerator_projection[entry] += linear_weight[i] * rank_scores[i]
            by_row.denominator_projection[entry] += norm_terms[i] / squared_norm
            by_row.linear_weight[entry] += linear_weight[i]
        if derivative < 2:
            by_window.estimate[j] = _estimate_derivative(window, x, tau, derivative, residuals)
            by_window.delta_method_slope[j] = _estimate_delta_method_slope(
                window, x, tau, derivative, residuals, linear_weight
            )
        else:
            by_window.estimate[j] = numerator / squared_norm


@compile_subroutine
def _compute_rank_scores(
    window: _QuantileWindow,
    tau: float,
    derivative: int,
    side: int,
    residuals: FloatArray,
    rank_scores: FloatArray,
) -> float:
    """Fill ``residuals`` and ``rank_scores``, and return the numerator T.

    Observations with a zero residual take the fractional scores that make ψ orthogonal to the fit:
    their regression rank scores (Gutenbrunner and Jurečková 1992). If there are more of them than
    coefficients, they are perturbed by a multiple of uᵖ in the direction that the null allows. The
    perturbation is too small to change the sign of any other residual.
    """
    u, weights = window.u, window.weights
    nobs = len(residuals)
    for i in range(nobs):
        residuals[i] = window.y[i]
    intercept, slope = _subtract_fit(window, tau, derivative, residuals)
    for _ in range(MAX_TIE_BREAKING_ITERATIONS):
        y_error = window.y_precision * (abs(intercept) + abs(slope)) + window.bound_rounding_error
        tolerance = max(
            ROUNDING_ERROR_FACTOR * (y_error + window.u_rounding_error * abs(slope)), 1e-100
        )
        tie_count = 0
        for i in range(nobs):
            tie_count += abs(residuals[i]) <= tolerance
        if tie_count <= derivative:
            break
        for i in range(nobs):
            perturbation = side * tolerance / 8 * _evaluate_monomial(u[i], derivative)
            residuals[i] = residuals[i] * (abs(residuals[i]) > tolerance) - perturbation
        intercept_change, slope_change = _subtract_fit(window, tau, derivative, residuals)
        intercept += intercept_change
        slope += slope_change
        if abs(intercept_change) + abs(slope_change) <= tolerance:
            break

    # The basic observations are those with a zero residual, as in linear programming.
    score_sum = score_u_sum = basic_weight = basic_u_sum = basic_u_squares = 0.0
    for i in range(nobs):
        rank_scores[i] = tau - (residuals[i] < 0) if residuals[i] != 0 else 0.0
        score_sum += weights[i] * rank_scores[i]
        score_u_sum += weights[i] * rank_scores[i] * u[i]
        if residuals[i] == 0:
            basic_weight += weights[i]
            basic_u_sum += weights[i] * u[i]
    basic_u_mean = basic_u_sum / basic_weight if basic_weight else 0.0
    for i in range(nobs):
        if residuals[i] == 0:
            basic_u_squares += weights[i] * (u[i] - basic_u_mean) ** 2
    score_slope = 0.0
    if derivative == 2 and basic_u_squares > 0:
        score_slope = (score_u_sum - basic_u_mean * score_sum) / basic_u_squares
    numerator = 0.0
    for i in range(nobs):
        if residuals[i] == 0:
            rank_scores[i] = -score_sum / basic_weight - score_slope * (u[i] - basic_u_mean)
        numerator += weights[i] * rank_scores[i] * _evaluate_monomial(u[i], derivative)
    return numerator


@compile_subroutine
def _subtract_fit(
    window: _QuantileWindow, tau: float, derivative: int, residuals: FloatArray
) -> tuple[float, float]:
    """Subtract the fit of degree ``derivative - 1``, and return its intercept and slope."""
    if derivative == 2:
        return subtract_quantile_line(residuals, window.u, window.weights, tau, window.workspace)
    if derivative:
        return subtract_quantile(residuals, window.weights, tau, window.workspace), 0.0
    return 0.0, 0.0


@compile_subroutine
def _evaluate_monomial(u: float, degree: int) -> float:
    return u * u if degree == 2 else u if degree else 1.0


@compile_subroutine
def _compute_linear_weights(
    window: _QuantileWindow,
    tau: float,
    derivative: int,
    residuals: FloatArray,
    ones: FloatArray,
    linear_weight: FloatArray,
) -> None:
    """Fill ``linear_weight``, the coefficient of each rank score in T, allowing for the fit.

    An error in the fit changes the signs of the residuals near zero. So uᵖ is orthogonalized to the
    fit's regressors over those observations: as many as two standard deviations of the quantile's
    rank span on each side. For each coefficient, the weight of one more observation is distributed
    over the whole window.
    """
    u, weights = window.u, window.weights
    nobs = len(residuals)
    if derivative == 0:
        for i in range(nobs):
            linear_weight[i] = weights[i]
        return
    distance = linear_weight  # reuses the output array
    for i in range(nobs):
        distance[i] = abs(residuals[i])
    neighbor_count = constants.QUANTILE_DENSITY_BANDWIDTH * np.sqrt(nobs * tau * (1 - tau))
    bandwidth = select_weighted_quantile(distance, ones, neighbor_count, window.workspace)
    total_density = u_mean = u2_mean = u3_mean = 0.0
    for i in range(nobs):
        density = weights[i] * ((distance[i] <= bandwidth) + derivative / nobs)
        total_density += density
        u_mean += density * u[i]
        u2_mean += density * u[i] * u[i]
        u3_mean += density * u[i] * u[i] * u[i]
    u_mean /= total_density
    u2_mean /= total_density
    u3_mean /= total_density
    u_variance = max(u2_mean - u_mean * u_mean, 1e-300)
    slope = (u3_mean - u_mean * u2_mean) / u_variance if derivative == 2 else 0.0
    intercept = u2_mean - slope * u_mean if derivative == 2 else u_mean
    for i in range(nobs):
        monomial = _evaluate_monomial(u[i], derivative)
        linear_weight[i] = weights[i] * (monomial - intercept - slope * u[i])


@compile_subroutine
def _compute_null_moments(
    linear_weight: FloatArray, weights: FloatArray, tau: float, derivative: int
) -> tuple[float, float]:
    """Return the variance and excess kurtosis of Σ linear_weight × ψ.

    The ψ are independent centered Bernoulli variables. If a fit was subtracted, the kurtosis is
    conditional on their weighted sum.
    """
    squares = fourth_powers = weighted_squares = weight_squares = 0.0
    for i in range(len(weights)):
        square = linear_weight[i] * linear_weight[i]
        squares += square
        fourth_powers += square * square
        weighted_squares += square * weights[i]
        weight_squares += weights[i] * weights[i]
    if not squares > 1e-100:
        return 0.0, 0.0
    score_variance = tau * (1 - tau)
    asymmetry = 2 * tau - 1  # the third moment of ψ divided by its variance
    conditioning_term = 3 * (derivative > 0) * asymmetry**2 * weighted_squares**2 / weight_squares
    scaled_fourth_cumulant = (1 - 6 * score_variance) * fourth_powers - conditioning_term
    return score_variance * squares, scaled_fourth_cumulant / (score_variance * squares * squares)


@compile_subroutine
def _estimate_derivative(
    window: _QuantileWindow, x: FloatArray, tau: float, derivative: int, residuals: FloatArray
) -> float:
    """Return the window's quantile or its quantile regression slope on x; fill ``residuals``."""
    if derivative:
        return fit_quantile_slope(window.y, x, window.weights, tau, window.workspace, residuals)
    for i in range(len(residuals)):
        residuals[i] = window.y[i]
    return subtract_quantile(residuals, window.weights, tau, window.workspace)


@compile_subroutine
def _estimate_delta_method_slope(
    window: _QuantileWindow,
    x: FloatArray,
    tau: float,
    derivative: int,
    residuals: FloatArray,
    linear_weight: FloatArray,
) -> float:
    """Return the derivative of the estimate with respect to T, from the residuals' sparsity.

    The sparsity (reciprocal density) is the larger of two one-sided difference quotients of the
    quantile function. The result is infinite if too few observations lie beyond the quantile.
    """
    weights = window.weights
    nobs = len(residuals)
    weight_squares = cross_product = 0.0
    for i in range(nobs):
        weight_squares += weights[i] * weights[i]
        cross_product += linear_weight[i] * (x[i] - x[nobs // 2] if derivative else 1.0)
    bandwidth = SPARSITY_BANDWIDTH * np.sqrt(tau * (1 - tau) * weight_squares)
    if bandwidth >= nobs * min(tau, 1 - tau) or not cross_product > 0:
        return np.inf
    lower = select_weighted_quantile(residuals, weights, tau * nobs - bandwidth, window.workspace)
    upper = select_weighted_quantile(residuals, weights, tau * nobs + bandwidth, window.workspace)
    return max(upper, -lower) * nobs / bandwidth / cross_product

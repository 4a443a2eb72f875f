"""The mean kernels, such as ``(x₁-x₂)(y₁-y₂)`` and ``V² f[1,2,3]``, in linear time per window.

By the Cauchy-Binet formula, the sum over all tuples is a Gram determinant times the leading
coefficient of the weighted least-squares polynomial. The determinant is constant within a window
and is omitted. The first-derivative kernel is the local slope of Hall and Heckman (2000), a
special case of that of Chetverikov (2019).
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from uproctest._utils.arrays import FloatArray
from uproctest._utils.compilation import compile_loop
from uproctest.covariance import LinearizedOutcome
from uproctest.grid.bandwidths import WindowRequirements
from uproctest.grid.windows import WindowWeights, allocate_workspace
from uproctest.kernels import linearization
from uproctest.kernels.base import (
    Kernel,
    KernelContext,
    KernelEvaluator,
    KernelVariant,
    NullMoments,
    Projection,
)
from uproctest.kernels.estimand import DERIVATIVE_LABELS, Estimand
from uproctest.kernels.null_moments import linear_moments, pilot_residuals
from uproctest.kernels.paired import PairedMeanEvaluator
from uproctest.sample import (
    Sample,
    compute_binary_scale,
    compute_derivative_scale,
    compute_origin,
    estimate_relative_precision,
    is_binary,
)


@dataclass(frozen=True)
class PolynomialKernel(Kernel):
    """Tests a derivative of E[y | x] against ``bound``."""

    derivative: int
    bound: float = 0.0

    is_linear_in_y = True

    @property
    def requirements(self) -> WindowRequirements:
        order = self.derivative + 1
        return WindowRequirements(order, min_distinct_x=order, supports_binning=True)

    @property
    def estimand(self) -> Estimand:
        return Estimand(DERIVATIVE_LABELS[self.derivative], is_curve_height=self.derivative == 0)

    def create_evaluator(self, context: KernelContext) -> KernelEvaluator:
        # The slope on the rank of x has the same sign under the null, and no high-leverage points.
        regresses_on_ranks = self.derivative == 1 and context.grid.is_rank_scale
        return PolynomialEvaluator(context, self.derivative, self.bound, regresses_on_ranks)

    def linearize_outcome(self, sample: Sample) -> LinearizedOutcome:
        return linearization.linearize_mean(sample)

    def specialize_for_wide_table(self, prefers_binning: bool) -> Kernel:
        if prefers_binning or self.derivative == 0:
            return self
        return KernelVariant(
            self, partial(PairedMeanEvaluator, derivative=self.derivative, bound=self.bound)
        )

    def specialize_for_chen_kato(self) -> Kernel:
        """Regress on x itself, and skip the null model, which that calibration does not use."""
        return KernelVariant(
            self,
            partial(
                PolynomialEvaluator,
                derivative=self.derivative,
                bound=self.bound,
                has_null_model=False,
            ),
        )


class _PolynomialData(NamedTuple):
    """The rescaled variables of the fit, with one entry per observation or bin."""

    regressor: FloatArray  # x, or its mid-rank
    x: FloatArray
    y: FloatArray  # minus the polynomial whose derivative equals the bound
    y_rounding_error: FloatArray
    x_precision: float  # the rounding error of x is ``x_precision * abs(x + x_origin)``
    x_origin: float


class _PolynomialRowOutput(NamedTuple):
    """The fields of `Projection` that are aligned with ``WindowWeights.indices``."""

    numerator_projection: FloatArray
    denominator_projection: FloatArray  # the leverage in the fit
    linear_weight: FloatArray


class _PolynomialWindowOutput(NamedTuple):
    """The results of the fit, with one entry per window."""

    numerator: FloatArray  # the leading coefficient
    denominator: FloatArray  # 1 if that coefficient is identified, else 0
    x_slope: FloatArray  # converts that coefficient to the units of x
    inverse_effective_size: FloatArray  # Σ (a p)², with a and p as in `_fit_polynomials`


class PolynomialEvaluator(KernelEvaluator):
    """The local polynomial estimate of a derivative of E[y | x], minus ``bound``."""

    def __init__(
        self,
        context: KernelContext,
        derivative: int,
        bound: float = 0.0,
        regresses_on_ranks: bool = False,
        has_null_model: bool = True,
    ) -> None:
        sample, binned = context.sample, context.binned
        raw_x = sample.x[:, 0]
        middle = len(raw_x) // 2
        x_scale = compute_binary_scale(raw_x[[0, -1]])
        y_scale = compute_binary_scale(sample.y)
        y = sample.y
        mean_bound: FloatArray | float = 0.0
        if bound:
            bound_curve = bound * (raw_x - raw_x[middle]) ** derivative / math.factorial(derivative)
            y = y - bound_curve
            mean_bound = binned.average_by_bin(bound_curve, sample) / y_scale

        x_origin = compute_origin(raw_x) / x_scale
        y_origin = y[middle] / y_scale if derivative else 0
        x = binned.average_by_tie_group(raw_x / x_scale - x_origin, sample)
        y = binned.average_by_bin(y / y_scale - y_origin, sample)
        regressor = context.grid.position[:, 0].copy() if regresses_on_ranks else x

        y_magnitude = np.abs(y + y_origin + mean_bound) + np.abs(mean_bound)
        subsample = np.sort(y_magnitude[:: 1 + len(y_magnitude) // 200])
        median_magnitude = subsample[len(subsample) // 2]
        y_rounding_error = estimate_relative_precision(sample.y) * (y_magnitude + median_magnitude)
        y_rounding_error += context.y_rounding_error / y_scale

        self.order = derivative + 1
        self.estimated_seconds = 1.2e-8 * (context.windows.stop - context.windows.start)
        self.scale_factor = compute_derivative_scale(derivative, x_scale, y_scale)
        self.data = _PolynomialData(
            regressor, x, y, y_rounding_error, estimate_relative_precision(raw_x), x_origin
        )
        self.has_null_model = has_null_model
        self.residual_moments = _estimate_noise(context, self.data) if has_null_model else None

    def compute_projections(
        self, window_weights: WindowWeights, first_window: int
    ) -> Iterator[Projection]:
        by_row = _PolynomialRowOutput(*np.empty((3, len(window_weights.indices))))
        by_window = _PolynomialWindowOutput(*np.zeros((4, len(window_weights.indptr) - 1)))
        (workspace,) = allocate_workspace(window_weights, 1)
        _fit_polynomials(window_weights, self.data, self.order - 1, workspace, by_row, by_window)
        if self.residual_moments is None:
            null_moments = NullMoments(0 * by_window.numerator)
        else:
            null_moments = linear_moments.compute_null_moments(
                window_weights, by_row.linear_weight, self.residual_moments
            )
        yield Projection(
            numerator_projection=by_row.numerator_projection,
            denominator_projection=by_row.denominator_projection,
            linear_weight=by_row.linear_weight,
            numerator=by_window.numerator,
            denominator=by_window.denominator,
            scale_factor=self.scale_factor / by_window.x_slope,
            jackknife_variance_bias=0 * by_window.numerator,
            null_moments=null_moments._replace(
                inverse_effective_size=by_window.inverse_effective_size
            ),
        )


def _estimate_noise(
    context: KernelContext, data: _PolynomialData
) -> pilot_residuals.ResidualMoments:
    """Estimate the local moments of the errors, from which the null moments follow."""
    sample, binned = context.sample, context.binned
    weighting = context.weighting
    residuals = pilot_residuals.compute_pilot_residuals(
        data.x, data.y, binned, weighting.informative_weight, weighting.contrast**2
    )
    moments = pilot_residuals.estimate_residual_moments(
        residuals * context.residual_inflation,
        data.y_rounding_error,
        weighting.error_multiplier,
        binned,
    )
    if binned.bin_index is None and is_binary(sample.y):
        # The exact kurtosis of a two-point distribution, which pilot residuals distort.
        return moments._replace(kurtosis=1 + moments.skewness**2)
    return moments


@compile_loop
def _fit_polynomials(
    window_weights: WindowWeights,
    data: _PolynomialData,
    degree: int,
    previous_p: FloatArray,
    by_row: _PolynomialRowOutput,
    by_window: _PolynomialWindowOutput,
) -> None:
    """Fit a polynomial to each window by weighted least squares, and fill both outputs.

    With weights w and the monic orthogonal polynomial p of ``degree`` in the regressor t, the
    leading coefficient is Σ a y, where a = w p / Σ w p² is the linear weight. ``by_window`` must
    be zero on entry, and ``previous_p`` is a workspace as long as the largest window.
    """
    for window in range(len(window_weights.indptr) - 1):
        offset = window_weights.indptr[window]
        row_count = window_weights.indptr[window + 1] - offset
        start = window_weights.indices[offset]
        w = window_weights.weights[offset:]
        t, x, y = data.regressor[start:], data.x[start:], data.y[start:]
        # The output arrays hold intermediate values until the last loop overwrites them.
        numerator_projection = residual = by_row.numerator_projection[offset:]
        linear_weight = p = by_row.linear_weight[offset:]
        leverage = by_row.denominator_projection[offset:]

        # Forsythe's three-term recurrence gives each orthogonal polynomial from the previous two.
        # They are in units of the window's own range, so that their powers stay finite.
        t_origin, unit = t[row_count // 2], max(t[row_count - 1] - t[0], 1e-300)
        inverse_unit = 1 / unit
        squared_norm = t_moment = cross_product = 0.0  # Σ w p², Σ w p² t and Σ w p × residual
        for i in range(row_count):
            residual[i] = y[i]
            leverage[i] = 0.0
            p[i] = 1.0
            previous_p[i] = 0.0
            squared_norm += w[i]
            t_moment += w[i] * (t[i] - t_origin) * inverse_unit
            cross_product += w[i] * y[i]
        norm_ratio = slope = 0.0
        by_window.x_slope[window] = 1.0
        for j in range(degree):
            coefficient = cross_product / squared_norm
            t_center = t_moment / squared_norm
            inverse_norm = 1 / squared_norm
            slope = coefficient * inverse_unit if j == 1 else slope
            squared_norm = t_moment = cross_product = 0.0
            for i in range(row_count):
                residual[i] -= coefficient * p[i]
                leverage[i] += w[i] * p[i] * p[i] * inverse_norm
                next_p = ((t[i] - t_origin) * inverse_unit - t_center) * p[
                    i
                ] - norm_ratio * previous_p[i]
                p[i], previous_p[i] = next_p, p[i]
                squared_norm += w[i] * p[i] * p[i]
                t_moment += w[i] * p[i] * p[i] * (t[i] - t_origin) * inverse_unit
                cross_product += w[i] * p[i] * residual[i]
            norm_ratio = squared_norm * inverse_norm
        if not squared_norm > 0:
            continue

        # The derivative of the leading coefficient with respect to log w gives the projections.
        coefficient = cross_product / squared_norm
        inverse_norm = 1 / squared_norm
        x_slope = rounding_bound = absolute_score_sum = inverse_effective_size = 0.0
        y_rounding_error = data.y_rounding_error[start:]
        x_error_factor = abs(slope) * data.x_precision
        for i in range(row_count):
            a = w[i] * p[i] * inverse_norm
            score = a * (residual[i] - coefficient * p[i])
            leverage[i] += a * p[i]
            inverse_effective_size += (a * p[i]) ** 2
            numerator_projection[i], linear_weight[i] = score + coefficient * leverage[i], a
            x_slope += a * (x[i] - x[0])
            rounding_bound += abs(a) * (
                y_rounding_error[i] + x_error_factor * abs(x[i] + data.x_origin)
            )
            absolute_score_sum += abs(score)
        if abs(coefficient) <= rounding_bound and absolute_score_sum <= 4 * rounding_bound:
            # The coefficient and the residuals are both within rounding error of zero.
            coefficient = 0.0
            for i in range(row_count):
                numerator_projection[i] = 0.0
        x_slope = x_slope if degree == 1 else unit**degree
        if not x_slope > 1e-150:  # the estimate would overflow
            continue
        by_window.numerator[window] = coefficient
        by_window.denominator[window] = 1.0
        by_window.x_slope[window] = x_slope
        by_window.inverse_effective_size[window] = inverse_effective_size

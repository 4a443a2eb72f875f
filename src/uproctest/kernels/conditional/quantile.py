"""The regression rank score test of a quantile's slope or curvature, given the controls.

Each window fits the quantile without the tested term. Under the null, at every value of the
controls the mean of the rank score ψ = τ - 1{residual < 0} changes sign as the tested polynomial
does, so the coefficient of ψ on that term has a known sign. Rows are weighted by their predicted
density, which makes that coefficient insensitive to the fit's error (Koenker and Machado 1999).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from uproctest import constants
from uproctest._utils import projection
from uproctest._utils.arrays import FloatArray, IntArray
from uproctest._utils.compilation import compile_loop, compile_subroutine
from uproctest.covariance import LinearizedOutcome
from uproctest.grid.bandwidths import WindowRequirements
from uproctest.grid.windows import WindowWeights
from uproctest.kernels import linearization
from uproctest.kernels.base import Kernel, KernelContext, KernelEvaluator, NullMoments, Projection
from uproctest.kernels.conditional import design, scores
from uproctest.kernels.conditional.design import RegressionRows, WindowWorkspace
from uproctest.kernels.conditional.scores import LeverageModel, WindowScores
from uproctest.kernels.estimand import DERIVATIVE_LABELS, CurveTarget, Estimand
from uproctest.kernels.first_stage import FirstStageTarget
from uproctest.kernels.quantile_fit import allocate_selection_workspace, select_weighted_quantile
from uproctest.sample import Sample, compute_binary_scale, compute_derivative_scale

MAX_ITERATIONS = 30
GRADIENT_TOLERANCE = 0.05  # of the gradient's squared norm, in units of one rank score's variance
RESIDUAL_PRECISION = 1e-8  # relative to the range of y; a smaller residual is a tie


@dataclass(frozen=True)
class ConditionalQuantileKernel(Kernel):
    """Tests a derivative of quantiles of y, given x and the controls, against ``bound``."""

    quantiles: tuple[float, ...]
    derivative: int
    side: int
    bound: float = 0.0

    first_stage_target = FirstStageTarget.QUANTILES

    @property
    def requirements(self) -> WindowRequirements:
        return design.build_requirements(self.derivative, supports_binning=False)

    @property
    def estimand(self) -> Estimand:
        target = CurveTarget(quantiles=self.quantiles)
        return Estimand(DERIVATIVE_LABELS[self.derivative], plot_target=target)

    def create_evaluator(self, context: KernelContext) -> KernelEvaluator:
        return ConditionalQuantileEvaluator(context, self)

    def linearize_outcome(self, sample: Sample) -> LinearizedOutcome:
        sample = linearization.remove_null_line(sample, self.derivative, self.bound)
        return linearization.linearize_indicator(sample)


class _ScaledOutcome(NamedTuple):
    """One entry for each observation, in the rescaled units of y."""

    y: FloatArray  # minus the line that the bound defines
    prediction: FloatArray  # by the first stage, from which each fit starts
    scale: FloatArray  # of the error, given x and the controls
    control_scale: FloatArray  # the same, given the controls alone
    tie_radius: FloatArray  # a fit this near to y counts as equal to it
    side: int


class _WindowFit(NamedTuple):
    """The rows of one window."""

    residuals: FloatArray
    weight: FloatArray  # kernel weight × sampling weight
    scale: FloatArray
    control_scale: FloatArray
    buffers: FloatArray  # from `allocate_selection_workspace`


class _QuantileOutput(NamedTuple):
    """Levels × windows."""

    estimate: FloatArray  # the tested coefficient of the quantile regression
    density: FloatArray  # of the standardized residuals, at zero


class ConditionalQuantileEvaluator(KernelEvaluator):
    """Evaluates ``kernel`` on an unbinned sample. Ties in y are broken in favor of the null."""

    def __init__(self, context: KernelContext, kernel: ConditionalQuantileKernel) -> None:
        sample, first_stage = context.sample, context.first_stage
        assert first_stage is not None
        y_scale = compute_binary_scale(sample.y)
        y = sample.y / y_scale - sample.y[len(sample) // 2] / y_scale
        tie_radius = _compute_tie_radii(y)
        y -= kernel.bound / y_scale * (sample.x[:, 0] - sample.x[len(sample) // 2, 0])
        scale, control_scale = np.maximum(first_stage.scales / y_scale, RESIDUAL_PRECISION)
        prediction = y - first_stage.residuals / y_scale
        self.data = _ScaledOutcome(y, prediction, scale, control_scale, tie_radius, kernel.side)
        rows, x_scale = design.build_regression_rows(
            context, kernel.derivative, y[None], sample.weight / scale**2
        )
        self.rows = design.expand_regressors(rows)
        self.order = kernel.derivative + 1
        self.levels = np.array(kernel.quantiles)
        self.column_counts = design.count_regressors(self.rows, context)
        self.leverage_model = scores.build_leverage_model(context)
        self.scale_factor = compute_derivative_scale(kernel.derivative, x_scale, y_scale)
        self.estimated_seconds = 2e-7 * len(self.levels) * context.nobs

    def compute_projections(
        self, window_weights: WindowWeights, first_window: int
    ) -> Iterator[Projection]:
        indptr = window_weights.indptr
        workspace = design.allocate_window_workspace(self.rows, window_weights)
        out = scores.allocate_scores(window_weights, workspace, len(self.levels))
        fits = _QuantileOutput(*np.zeros((2, len(self.levels), len(indptr) - 1)))
        _test_windows(
            self.rows,
            window_weights,
            self.column_counts[first_window:],
            self.leverage_model,
            self.data,
            self.levels,
            workspace,
            allocate_selection_workspace(len(workspace.weight)),
            np.empty(len(workspace.weight)),
            np.empty(len(workspace.weight)),
            out,
            fits,
        )
        # The regression's outcome is ψ × scale, so this is the coefficient of ψ.
        a = out.linear_weight * self.data.scale.take(window_weights.indices)
        out = out._replace(linear_weight=a)
        squares = np.add.reduceat(a * a, indptr[:-1])
        scale_factor = self.scale_factor / out.x_slope
        for level, tau in enumerate(self.levels):
            numerator, estimate = out.coefficient[level], fits.estimate[level]
            # Where the numerator and the estimate differ in sign, both are near zero.
            ratio = np.divide(estimate, numerator, out=0 * estimate, where=estimate * numerator > 0)
            moments = NullMoments(
                variance=tau * (1 - tau) * squares,
                relative_bernoulli_variance=4 * tau * (1 - tau),
                delta_method_slope=scale_factor / np.maximum(fits.density[level], 1e-30),
            )
            yield out.build_projection(level, indptr, scale_factor * ratio, moments)


def _compute_tie_radii(y: FloatArray) -> FloatArray:
    """Return half the distance to the nearest other value for a repeated y, and otherwise 0."""
    distinct, codes, counts = np.unique(y, return_inverse=True, return_counts=True)
    gaps = np.diff(distinct, prepend=-np.inf, append=np.inf)
    radius = np.where(counts > 1, np.minimum(gaps[1:], gaps[:-1]) / 2, 0)
    return np.maximum(radius, RESIDUAL_PRECISION)[codes]


@compile_loop
def _test_windows(
    rows: RegressionRows,
    window_weights: WindowWeights,
    column_counts: IntArray,
    model: LeverageModel,
    data: _ScaledOutcome,
    levels: FloatArray,
    workspace: WindowWorkspace,
    buffers: FloatArray,
    all_residuals: FloatArray,
    all_scores: FloatArray,
    out: WindowScores,
    fits: _QuantileOutput,
) -> None:
    """Fill ``out`` and ``fits`` for each of ``levels``. The three arrays before are workspace."""
    for window in range(len(window_weights.indptr) - 1):
        column_count, offset = column_counts[window], window_weights.indptr[window]
        start, stop = design.factorize_window(rows, window_weights, window, column_count, workspace)
        if not scores.compute_leverages(
            rows, (start, stop), column_count, workspace, model, window, offset, out
        ):
            continue
        row_count, tested = stop - start, column_count - 1
        y, rank_scores = data.y[start:stop], all_scores[:row_count]
        fit = _WindowFit(
            all_residuals[:row_count],
            window_weights.weights[offset : offset + row_count],
            data.scale[start:stop],
            data.control_scale[start:stop],
            buffers,
        )
        for level in range(len(levels)):
            tau, residuals = levels[level], fit.residuals
            _initialize_residuals(fit, y, data.prediction[start:stop], start, tested, workspace)
            _minimize_check_loss(fit, tau, workspace.basis[:tested], workspace)
            _prefer_constant_fit(fit, y, tau)
            tie_range = _compute_rank_scores(
                fit, data.tie_radius[start:], tau, out.linear_weight[offset:], rank_scores
            )
            design.transform_column(rank_scores, start, workspace)
            numerator = scores.compute_scores(
                rank_scores,
                rows,
                start,
                column_count,
                workspace,
                out,
                out.score[level, offset:],
            )
            # Move the numerator toward the null, as far as some assignment of the ties allows.
            lowest, highest = numerator + tie_range[0], numerator + tie_range[1]
            numerator = min(max(0.0, lowest), highest)
            if data.side:
                numerator = lowest if data.side > 0 else highest
            out.coefficient[level, window] = numerator

            # The estimate is the change in the fit's tested coefficient, once that is free too.
            before = _project_on_tested(residuals, tested, workspace)
            fits.density[level, window] = _minimize_check_loss(
                fit, tau, workspace.basis[:column_count], workspace
            )
            fits.estimate[level, window] = before - _project_on_tested(residuals, tested, workspace)


@compile_subroutine
def _project_on_tested(values: FloatArray, tested: int, workspace: WindowWorkspace) -> float:
    """Return the least-squares coefficient of ``values`` on the regressor ``tested``."""
    total = 0.0
    for i in range(len(values)):
        total += workspace.basis[tested, i] * workspace.root_weight[i] * values[i]
    return total / workspace.factor[tested, tested]


@compile_subroutine
def _initialize_residuals(
    fit: _WindowFit,
    y: FloatArray,
    prediction: FloatArray,
    start: int,
    column_count: int,
    workspace: WindowWorkspace,
) -> None:
    """Subtract from y the projection of its ``prediction`` on the first regressors."""
    residuals = fit.residuals
    for i in range(len(y)):
        residuals[i] = prediction[i]
    design.transform_column(residuals, start, workspace)
    projection.subtract_projection(
        residuals, workspace.basis[:column_count], workspace.coefficients
    )
    for i in range(len(y)):
        residuals[i] = y[i] - prediction[i] + residuals[i] / workspace.root_weight[i]


@compile_subroutine
def _minimize_check_loss(
    fit: _WindowFit, tau: float, basis: FloatArray, workspace: WindowWorkspace
) -> float:
    """Update ``fit.residuals`` by gradient descent on the smoothed check loss.

    The basis is orthonormal under the density weights, so the Hessian is about the identity times
    the density of the standardized residuals, which is returned.
    """
    residuals, weight, scale = fit.residuals, fit.weight, fit.scale
    row_count = len(residuals)
    values, direction = fit.buffers[2, :row_count], fit.buffers[3, :row_count]
    total_weight = squared_weight = 0.0
    for i in range(row_count):
        values[i] = residuals[i] / fit.control_scale[i]
        total_weight += weight[i]
        squared_weight += weight[i] * weight[i]
    shift = select_weighted_quantile(values, weight, tau * total_weight, fit.buffers)
    for i in range(row_count):
        residuals[i] -= shift * fit.control_scale[i]
        values[i] = abs(residuals[i]) / scale[i]
    # The smoothing interval holds this share of the weight, and stays inside the distribution.
    share = min(constants.QUANTILE_SMOOTHING_FACTOR * row_count ** (-1 / 3), 1.0)
    share *= 2 * min(tau, 1 - tau)
    bandwidth = select_weighted_quantile(values, weight, share * total_weight, fit.buffers)
    if bandwidth < RESIDUAL_PRECISION:
        return 1 / RESIDUAL_PRECISION
    step = 2 * bandwidth / share
    loss = _compute_check_loss(residuals, fit, tau, bandwidth)
    tolerance = GRADIENT_TOLERANCE * tau * (1 - tau) * squared_weight / total_weight
    for _ in range(MAX_ITERATIONS):
        for i in range(row_count):
            smoothed_sign = min(max(residuals[i] / (scale[i] * bandwidth), -1.0), 1.0)
            values[i] = workspace.root_weight[i] * scale[i] * (tau + (smoothed_sign - 1) / 2)
            direction[i] = 0.0
        squared_gradient = 0.0
        for j in range(len(basis)):
            gradient = projection.compute_dot_product(values, basis[j])
            projection.add_multiple(direction, gradient, basis[j])
            squared_gradient += gradient * gradient
        if squared_gradient < tolerance:
            break
        for i in range(row_count):
            values[i] = residuals[i] - step * direction[i] / workspace.root_weight[i]
        new_loss = _compute_check_loss(values, fit, tau, bandwidth)
        step *= 1.25 if loss - new_loss > 0.5 * step * squared_gradient else 0.5
        if new_loss < loss:
            loss = new_loss
            for i in range(row_count):
                residuals[i] = values[i]
    near_weight = 0.0
    for i in range(row_count):
        near_weight += weight[i] * (abs(residuals[i]) <= bandwidth * scale[i])
    return near_weight / (2 * bandwidth * total_weight)


@compile_subroutine
def _compute_check_loss(
    residuals: FloatArray, fit: _WindowFit, tau: float, bandwidth: float
) -> float:
    """Return the check loss of the standardized ``residuals``, quadratic within ``bandwidth``."""
    loss = 0.0
    for i in range(len(residuals)):
        error = residuals[i] / fit.scale[i]
        inside = max(bandwidth - abs(error), 0.0)
        loss += fit.weight[i] * ((tau - 0.5) * error + abs(error) / 2 + inside**2 / (4 * bandwidth))
    return loss


@compile_subroutine
def _prefer_constant_fit(fit: _WindowFit, y: FloatArray, tau: float) -> None:
    """Use the quantile of y if it fits better: descent only approaches a mass point."""
    total_weight = 0.0
    for i in range(len(y)):
        total_weight += fit.weight[i]
    quantile = select_weighted_quantile(y, fit.weight, tau * total_weight, fit.buffers)
    deviations = fit.buffers[2, : len(y)]
    for i in range(len(y)):
        deviations[i] = y[i] - quantile
    loss = _compute_check_loss(fit.residuals, fit, tau, RESIDUAL_PRECISION)
    if _compute_check_loss(deviations, fit, tau, RESIDUAL_PRECISION) <= loss:
        for i in range(len(y)):
            fit.residuals[i] = deviations[i]


@compile_subroutine
def _compute_rank_scores(
    fit: _WindowFit, tie_radius: FloatArray, tau: float, linear_weight: FloatArray, out: FloatArray
) -> tuple[float, float]:
    """Write ψ × scale, with ψ = 0 at a tie. Return the range of what the ties may add to T."""
    least = most = 0.0
    for i in range(len(out)):
        is_tie = abs(fit.residuals[i]) < tie_radius[i]
        out[i] = (tau - (fit.residuals[i] < 0)) * fit.scale[i] * (not is_tie)
        a = linear_weight[i] * fit.scale[i] * is_tie
        least += min(a * tau, a * (tau - 1))
        most += max(a * tau, a * (tau - 1))
    return least, most

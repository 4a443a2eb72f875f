"""The average conditional slope or curvature of the mean of y, of its rank or of an indicator.

If that mean has the shape at every value of the controls, then in any window its covariance with
the tested power of x, given the controls and the lower powers, has a known sign. The numerator is
the regression coefficient that estimates the average of these covariances.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from uproctest import constants
from uproctest._utils import projection
from uproctest._utils.arrays import FloatArray, IntArray, label_runs
from uproctest._utils.compilation import compile_loop
from uproctest.covariance import LinearizedOutcome
from uproctest.covariance.hashing import generate_random_signs
from uproctest.grid.bandwidths import WindowRequirements, compute_default_thresholds
from uproctest.grid.windows import WindowWeights
from uproctest.kernels import linearization
from uproctest.kernels.base import Kernel, KernelContext, KernelEvaluator, NullMoments, Projection
from uproctest.kernels.conditional import design, scores
from uproctest.kernels.conditional.compression import compress_rows
from uproctest.kernels.conditional.design import RegressionRows, WindowWorkspace
from uproctest.kernels.conditional.scores import LeverageModel, WindowScores
from uproctest.kernels.estimand import DERIVATIVE_LABELS, CurveTarget, Estimand
from uproctest.kernels.first_stage import FirstStageTarget
from uproctest.kernels.null_moments import linear_moments, pilot_residuals
from uproctest.kernels.threshold import PLOTTED_QUANTILES
from uproctest.sample import (
    Sample,
    compute_binary_scale,
    compute_derivative_scale,
    estimate_relative_precision,
)

# The rounding error of a window's regression, relative to the range of y.
REGRESSION_PRECISION = 1e-9
INDEX_PRECISION = 1e-6  # of a standardized index


@dataclass(frozen=True)
class ConditionalMeanKernel(Kernel):
    """Tests a derivative of order 1 to 3 of E[y | x, controls] against ``bound``."""

    derivative: int
    bound: float = 0.0

    first_stage_target = FirstStageTarget.MEAN

    @property
    def requirements(self) -> WindowRequirements:
        return design.build_requirements(self.derivative, supports_binning=True)

    @property
    def estimand(self) -> Estimand:
        return Estimand(DERIVATIVE_LABELS[self.derivative])

    def create_evaluator(self, context: KernelContext) -> KernelEvaluator:
        sample = context.sample
        y_scale, middle = compute_binary_scale(sample.y), len(sample) // 2
        y = sample.y / y_scale - sample.y[middle] / y_scale
        if self.bound:
            power = (sample.x[:, 0] - sample.x[middle, 0]) ** self.derivative
            y -= self.bound / y_scale * power / math.factorial(self.derivative)
        return ConditionalLinearEvaluator(
            context, self.derivative, y[None], y_scale, _estimate_noise(context, y, y_scale)
        )

    def linearize_outcome(self, sample: Sample) -> LinearizedOutcome:
        return linearization.linearize_mean(sample)


class ConditionalRankKernel(Kernel):
    """Tests the direction of E[F(y) | x, controls], where F gives the mid-ranks of y."""

    first_stage_target = FirstStageTarget.RANKS
    requirements = design.build_requirements(derivative=1, supports_binning=True)
    estimand = Estimand("slope of rank", plot_target=CurveTarget(ranks=True))

    def create_evaluator(self, context: KernelContext) -> KernelEvaluator:
        assert context.first_stage is not None
        return ConditionalLinearEvaluator(context, 1, context.first_stage.outcome[None])

    def linearize_outcome(self, sample: Sample) -> LinearizedOutcome:
        return linearization.linearize_ranks(sample)


@dataclass(frozen=True)
class ConditionalThresholdKernel(Kernel):
    """Tests the direction of P(y > q | x, controls) for each q in ``thresholds``."""

    thresholds: FloatArray | None = None  # by default, quantiles of y
    default_count: int | None = None  # of those quantiles

    first_stage_target = FirstStageTarget.RANKS
    requirements = design.build_requirements(derivative=1, supports_binning=True)
    estimand = Estimand(
        "slope of P", plot_target=CurveTarget(quantiles=PLOTTED_QUANTILES), has_thresholds=True
    )

    def create_evaluator(self, context: KernelContext) -> KernelEvaluator:
        y, thresholds = context.sample.y, self.thresholds
        if thresholds is None:
            thresholds = compute_default_thresholds(y, self.default_count)
        indicators = (y > thresholds[:, None]).astype(float)
        return ConditionalLinearEvaluator(context, 1, indicators, thresholds=thresholds)

    def linearize_outcome(self, sample: Sample) -> LinearizedOutcome:
        return linearization.linearize_indicator(sample)


class _ResidualSums(NamedTuple):
    """Sums over each window, of the residuals e of a regression without the tested term.

    Each is weighted by w / v, where v is the informative weight. The arrays are levels × windows.
    """

    degrees: FloatArray  # of 1 - the leverage in the fixed effects
    squares: FloatArray  # of (v e)²
    mean: FloatArray  # the mean of the outcome itself, weighted by w


class ConditionalLinearEvaluator(KernelEvaluator):
    """Regresses each of ``outcomes``, which is levels × observations and in units of ``y_scale``.

    Without ``residual_moments``, the outcomes are bounded, and a window's own residuals give its
    null variance.
    """

    def __init__(
        self,
        context: KernelContext,
        derivative: int,
        outcomes: FloatArray,
        y_scale: float = 1.0,
        residual_moments: pilot_residuals.ResidualMoments | None = None,
        thresholds: FloatArray | None = None,
    ) -> None:
        binned = context.binned
        rows, x_scale = design.build_regression_rows(
            context, derivative, outcomes, context.sample.weight
        )
        self.is_binned = binned.bin_index is not None
        if self.is_binned:
            self.rows = compress_rows(rows, binned, context.n_jobs)
        else:
            self.rows = design.expand_regressors(rows)
        self.order = derivative + 1
        self.has_thresholds = thresholds is not None
        if thresholds is not None:
            self.levels = thresholds
        self.column_counts = design.count_regressors(self.rows, context)
        self.leverage_model = scores.build_leverage_model(context)
        self.residual_moments = residual_moments
        self.informative_weight = context.weighting.informative_weight
        self.multiplier = context.weighting.error_multiplier
        self.scale_factor = compute_derivative_scale(derivative, x_scale, y_scale)
        row_counts = np.diff(self.rows.bin_indptr[[context.windows.start, context.windows.stop]].T)
        passes = (self.column_counts + 5 * len(outcomes)) * (1 + len(rows.fixed_effects))
        self.estimated_seconds = 3e-9 * row_counts[:, 0] * passes

    def compute_projections(
        self, window_weights: WindowWeights, first_window: int
    ) -> Iterator[Projection]:
        indptr, level_count = window_weights.indptr, len(self.levels)
        workspace = design.allocate_window_workspace(self.rows, window_weights)
        out = scores.allocate_scores(window_weights, workspace, level_count)
        sum_count = 0 if self.residual_moments is not None else level_count
        sums = _ResidualSums(*np.zeros((3, sum_count, len(indptr) - 1)))
        _regress_windows(
            self.rows,
            window_weights,
            self.column_counts[first_window:],
            self.leverage_model,
            self.informative_weight,
            workspace,
            np.empty(len(workspace.weight)),
            out,
            sums,
        )
        if self.residual_moments is None:
            all_moments = self._compute_bounded_moments(window_weights, out.linear_weight, sums)
        else:
            all_moments = [
                linear_moments.compute_null_moments(
                    window_weights, out.linear_weight, self.residual_moments
                )
            ]
        for level, moments in enumerate(all_moments):
            yield out.build_projection(level, indptr, self.scale_factor / out.x_slope, moments)

    def _compute_bounded_moments(
        self, window_weights: WindowWeights, linear_weight: FloatArray, sums: _ResidualSums
    ) -> list[NullMoments]:
        """Return the moments of the numerator if a window's residuals were exchangeable."""
        b = linear_weight / self.multiplier.take(window_weights.indices)
        squares = np.add.reduceat(b * b, window_weights.indptr[:-1])
        degrees = np.maximum(sums.degrees, 1e-300)
        variance = squares * sums.squares / degrees
        variance[sums.squares <= REGRESSION_PRECISION**2 * degrees] = 0
        bernoulli_variance = 4 * sums.mean * (1 - sums.mean)
        return [
            NullMoments(
                variance=variance[level],
                relative_bernoulli_variance=bernoulli_variance[level] if self.has_thresholds else 1,
            )
            for level in range(len(variance))
        ]


def _estimate_noise(
    context: KernelContext, y: FloatArray, y_scale: float
) -> pilot_residuals.ResidualMoments:
    """Estimate the local moments of the errors, from the residuals of the first stage."""
    sample, binned, first_stage = context.sample, context.binned, context.first_stage
    assert first_stage is not None
    residuals = first_stage.residuals / y_scale
    if binned.bin_index is not None:
        # Linear weights vary in sign within a bin, so errors that it shares must not add up.
        residuals = binned.average_by_bin(residuals * generate_random_signs(len(y)), sample)
    weighting = context.weighting
    multiplier, precision = weighting.error_multiplier, weighting.contrast**2
    if binned.bin_index is None:
        scale = _estimate_relative_scale(residuals * multiplier, first_stage.main_indices[0])
        multiplier, precision = multiplier / scale, precision / scale**2
    position = context.grid.position[:, 0] / compute_binary_scale(context.grid.position[:, 0])
    residuals = pilot_residuals.compute_pilot_residuals(
        position, residuals, binned, weighting.informative_weight, precision
    )
    magnitude = max(abs(sample.y.min()), abs(sample.y.max())) / y_scale
    rounding_error = estimate_relative_precision(sample.y) * magnitude
    rounding_error += REGRESSION_PRECISION * max(float(np.ptp(y)), 1)
    return pilot_residuals.estimate_residual_moments(
        residuals,
        np.full(len(binned), rounding_error),
        multiplier,
        binned,
    )


def _estimate_relative_scale(errors: FloatArray, outcome_index: FloatArray) -> FloatArray:
    """Return the errors' standard deviation given their index, relative to that of all errors.

    Under a link function it varies, which would otherwise pass for heavy tails.
    """
    # Rounding error must not order the rows that share an index, as in a level of a fixed effect.
    outcome_index = np.rint(outcome_index / INDEX_PRECISION)
    order = np.argsort(outcome_index)
    squares = errors.take(order) ** 2
    variance = np.empty(len(errors))
    variance[order] = pilot_residuals.compute_pool_means(
        squares / max(float(squares.mean()), 1e-300), label_runs(outcome_index.take(order))
    )
    return np.maximum(np.sqrt(variance), constants.MIN_RELATIVE_SCALE)


@compile_loop
def _regress_windows(
    rows: RegressionRows,
    window_weights: WindowWeights,
    column_counts: IntArray,
    model: LeverageModel,
    informative_weight: FloatArray,
    workspace: WindowWorkspace,
    buffer: FloatArray,
    out: WindowScores,
    sums: _ResidualSums,
) -> None:
    """Fill ``out`` and, unless it is empty, ``sums``. ``buffer`` fits the largest window."""
    for window in range(len(window_weights.indptr) - 1):
        column_count, offset = column_counts[window], window_weights.indptr[window]
        start, stop = design.factorize_window(rows, window_weights, window, column_count, workspace)
        if not scores.compute_leverages(
            rows, (start, stop), column_count, workspace, model, window, offset, out
        ):
            continue
        residuals, constant = buffer[: stop - start], rows.regressors[0, start:]
        for level in range(len(rows.outcomes)):
            outcome = rows.outcomes[level, start:]
            total_weight = total = 0.0
            for i in range(len(residuals)):
                total_weight += workspace.weight[i] * constant[i] * constant[i]
                total += workspace.weight[i] * constant[i] * outcome[i]
            mean = total / total_weight
            for i in range(len(residuals)):
                residuals[i] = outcome[i] - mean * constant[i]
            design.transform_column(residuals, start, workspace)
            out.coefficient[level, window] = scores.compute_scores(
                residuals,
                rows,
                start,
                column_count,
                workspace,
                out,
                out.score[level, offset:],
            )
            if not len(sums.mean):
                continue
            tested = column_count - 1
            projection.add_multiple(
                residuals, workspace.coefficients[tested], workspace.basis[tested]
            )
            bin_index = rows.bin_index[start:]
            degrees = squares = 0.0
            for i in range(len(residuals)):
                v = informative_weight[np.uint32(bin_index[i])]
                degrees += workspace.weight[i] * constant[i] ** 2 * out.row_residual_share[i] / v
                squares += v * residuals[i] ** 2
            sums.degrees[level, window], sums.mean[level, window] = degrees, mean
            sums.squares[level, window] = squares

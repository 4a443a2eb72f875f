"""The partially linear model ``y = f(x) + z'γ + ε``, with sparse fixed effects.

f is linear on each of many short segments of x. That fit serves only to estimate γ. The test then
runs on y minus the leave-one-out fit of the controls, so that a poor fit of f at a jump cannot
affect an observation through its own fitted controls.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from uproctest import constants
from uproctest._utils.arrays import FloatArray, IntArray, sum_by_code
from uproctest.covariance import (
    CovarianceEstimator,
    IndependentCovariance,
    MultiplierAssignment,
    WindowInfluence,
)
from uproctest.grid.binning import BinnedSample
from uproctest.nuisance import linear_fit
from uproctest.nuisance.least_squares import (
    MAX_COEFFICIENTS_PER_SOLVE,
    NormalEquations,
    RegressionTerm,
    compute_cross_products,
    compute_dense_cross_products,
    convert_to_dense,
)
from uproctest.nuisance.treatment import TreatmentContrast
from uproctest.process.local import LocalProcess, VarianceComponents
from uproctest.process.nuisance_protocol import AdjustedSample, NuisanceFit, NuisanceModel
from uproctest.process.scores import CountSketch, ScoreMatrix, stack_scores
from uproctest.sample import Sample, compute_binary_scale


class _NoiseSketch(NamedTuple):
    """Block means of simulated homoskedastic errors: x blocks × sketch vectors.

    Residuals alone underestimate an estimation error that depends on few observations, as when few
    units connect two parts of a panel. The ratio of these two variances measures it directly.
    """

    adjusted: FloatArray  # after the adjustment for the controls
    pilot: FloatArray  # at the scale that the pilot residuals would estimate


@dataclass
class PartiallyLinearModel(NuisanceModel):
    """Controls that enter the mean linearly, beside a ``treatment`` if there is one."""

    sample: Sample
    covariance: CovarianceEstimator
    treatment: TreatmentContrast | None

    couples_windows = True

    def fit_outcome(self, binned: BinnedSample, x_blocks: MultiplierAssignment) -> NuisanceFit:
        unsigned_blocks = x_blocks._replace(sign=np.ones(len(binned)))
        return _fit_controls(self.sample, self.covariance, binned, unsigned_blocks, self.treatment)


@dataclass
class _ControlFit(NuisanceFit):
    """The adjusted outcome and its first-stage error. An *x block* is a short interval of x."""

    adjusted: AdjustedSample  # y is minus the fitted controls, with the original mean
    block_sketch: CountSketch  # sums rows by x block
    treatment: TreatmentContrast | None
    # x blocks × multipliers: the effect of each bootstrap multiplier on the fitted controls
    influence: FloatArray
    # x blocks × rank: an orthonormal basis that approximately spans ``influence``, if one exists
    low_rank_basis: FloatArray | None
    noise_sketch: _NoiseSketch | None

    def summarize_windows(self, influence: WindowInfluence) -> ScoreMatrix:
        return self.block_sketch.sum_scores(influence, influence.linear_weight)

    def adjust_process(
        self, process: LocalProcess, summaries: Sequence[ScoreMatrix]
    ) -> LocalProcess:
        scores, components = self._propagate_estimation_error(
            stack_scores(summaries),
            process.scores,
            process.variance_components,
            process.null_moments.variance,
        )
        process = replace(process, scores=scores, variance_components=components)
        return self.treatment.adjust_degrees_of_freedom(process) if self.treatment else process

    def _propagate_estimation_error(
        self,
        block_weights: ScoreMatrix,
        scores: ScoreMatrix,
        components: VarianceComponents,
        null_variance: FloatArray,
    ) -> tuple[ScoreMatrix, VarianceComponents]:
        """Add the first-stage estimation error to each cell's scores and variances.

        ``block_weights`` holds each cell's linear weights, summed by x block. ``null_variance`` is
        the variance of its `NullMoments`.
        """
        total_scores = block_weights.multiply_sparse(self.influence)
        total_scores *= (-block_weights.row_scale / scores.row_scale).astype(np.float32)[:, None]
        scores.add_to_dense(total_scores)
        added_variance = (
            scores.row_scale**2
            * (_compute_squared_norms(total_scores) - scores.compute_squared_norms())
            * (components.jackknife_variance > 0)
        )
        added_variance = np.maximum(
            added_variance, added_variance * components.long_run_variance_ratio
        )
        added_null_variance = added_variance
        if (sketch := self.noise_sketch) is not None:
            adjusted = _compute_squared_norms(block_weights.multiply_sparse(sketch.adjusted))
            pilot = _compute_squared_norms(block_weights.multiply_sparse(sketch.pilot))
            variance_ratio = adjusted / np.where(pilot > 0, pilot, 1)
            added_null_variance = np.maximum(added_variance, null_variance * (variance_ratio - 1))
        components = components._replace(
            jackknife_variance=np.maximum(components.jackknife_variance + added_variance, 0),
            null_model_variance=np.maximum(
                components.null_model_variance + added_null_variance,
                components.null_model_variance * (1 - constants.MAX_LEVERAGE),
            ),
        )
        if (basis := self.low_rank_basis) is None:
            return ScoreMatrix.from_dense(total_scores), components
        loadings = block_weights.multiply_sparse(basis) * -block_weights.row_scale[:, None]
        return scores.add_low_rank(loadings, basis.T @ self.influence), components


def _fit_controls(
    sample: Sample,
    covariance: CovarianceEstimator,
    binned: BinnedSample,
    x_blocks: MultiplierAssignment,
    treatment: TreatmentContrast | None,
) -> _ControlFit:
    """Subtract the fitted controls from y, and linearize their estimation error.

    ``x_blocks`` partitions the rows of ``binned`` into short intervals of x. With a ``treatment``,
    f also has a treatment coefficient on each segment, and the adjusted y is the pseudo-outcome.
    """
    controls = sample.controls
    assert controls is not None
    n = len(sample)
    weight = sample.weight
    sampling_unit = covariance.sampling_unit
    assignments = binned.covariance.assign_multipliers(constants.CONTROL_MULTIPLIER_COUNT)
    model = linear_fit.build_identified_model(sample, covariance)
    basis, equations = model.basis, model.equations

    fit = model.fit_outcome(sample)
    leave_one_out_factor, variance_ratio = linear_fit.compute_leverage_factors(model, sampling_unit)
    adjusted_y = model.subtract_controls(fit, leave_one_out_factor)
    _, residuals, y_mean, y_scale = fit
    del fit
    adjusted_y += y_mean - weight @ adjusted_y / weight.sum()
    adjusted_y *= y_scale
    if treatment is not None:
        adjusted_y = treatment.compute_pseudo_outcome(adjusted_y)
    residual_inflation = np.sqrt(binned.average_by_bin(1 / variance_ratio, sample))

    # In a binned sample without fixed effects, every estimation error depends on many observations.
    needs_sketch = controls.fixed_effects or binned.bin_index is None
    if needs_sketch:
        residual_df_share = 1 - (len(equations.kept_columns) + len(equations.level_weights)) / n
        mean_shrinkage = np.mean((1 - basis.compute_leverage()) / leave_one_out_factor)
        pilot_scale = np.sqrt(
            leave_one_out_factor / variance_ratio * residual_df_share / mean_shrinkage
        )

    model.inflate_residuals(residuals, variance_ratio, sampling_unit)
    residuals *= y_scale / compute_binary_scale(adjusted_y)  # to the kernel's scale of y
    del variance_ratio
    score_products = [
        equations.compute_right_hand_sides(
            _build_sketch_term(assignment, binned.bin_index, residuals)
        )
        for assignment in assignments
    ]
    del residuals

    # With s = leave_one_out_factor, the error in adjusted_y is sε minus the estimation error of
    # s × (the whole fit) - (the fit of f).
    block_term = _build_sketch_term(x_blocks, binned.bin_index, weight)
    block_weight = sum_by_code(block_term.codes, weight)
    (weight_share,) = block_term.variables
    weight_share /= block_weight.take(block_term.codes)
    if treatment is not None:
        weight_share *= treatment.weights.contrast
    basis_means = compute_cross_products(
        equations.terms[:1], block_term, leave_one_out_factor - 1
    ).T
    control_means = compute_cross_products(equations.terms[1:], block_term, leave_one_out_factor).T
    predict_block_means = partial(_predict_block_means, equations, basis_means, control_means)
    influence = np.hstack([predict_block_means(products) for products in score_products])
    # The level of f is taken at the mean of the controls, so its error is that of the mean of y,
    # and not that of the fit.
    centering_weight = (block_weight / weight.sum() * (treatment is None)).astype(np.float32)
    if treatment is None:
        control_fit = sample.y - adjusted_y
        control_fit *= weight
        control_fit = (
            binned.sum_by_bin(control_fit) / compute_binary_scale(adjusted_y) / weight.sum()
        )
        mean_influence = np.concatenate(
            [
                sum_by_code(
                    assignment.multiplier_index,
                    assignment.sign * control_fit,
                    assignment.multiplier_count,
                )
                for assignment in assignments
            ]
        )
        influence -= centering_weight @ influence + mean_influence.astype(np.float32)

    low_rank_basis = None
    max_leverage = 1 - 1 / leave_one_out_factor.max()
    if not controls.fixed_effects and max_leverage < constants.LOW_RANK_MAX_LEVERAGE:
        columns = [convert_to_dense(control_means), np.ones(x_blocks.multiplier_count)]
        low_rank_basis = np.linalg.qr(np.column_stack(columns)).Q.astype(np.float32)

    noise_sketch = None
    if needs_sketch:
        (sketch,) = IndependentCovariance(n).assign_multipliers(constants.SKETCH_VECTOR_COUNT)
        errors = RegressionTerm(sketch.multiplier_index, sketch.multiplier_count, [sketch.sign])
        adjusted_means, pilot_means = (
            compute_dense_cross_products([block_term], [errors], scale).astype(np.float32)
            for scale in (leave_one_out_factor, pilot_scale)
        )
        fitted_means = predict_block_means(equations.compute_right_hand_sides(errors))
        adjusted_means -= fitted_means - centering_weight @ fitted_means
        noise_sketch = _NoiseSketch(adjusted_means, pilot_means)

    adjusted = AdjustedSample(
        sample=replace(sample, y=adjusted_y),
        residual_inflation=residual_inflation,
        y_rounding_error=1e-10 * y_scale,
        estimate_coefficients=partial(linear_fit.estimate_coefficients, sample, covariance),
    )
    return _ControlFit(
        adjusted=adjusted,
        block_sketch=CountSketch.from_assignments([x_blocks]),
        treatment=treatment,
        influence=influence,
        low_rank_basis=low_rank_basis,
        noise_sketch=noise_sketch,
    )


def _predict_block_means(
    equations: NormalEquations, basis_means: Any, control_means: Any, right_hand_sides: Any
) -> FloatArray:
    """Return the mean fitted value in each x block, for each right-hand side.

    ``basis_means`` and ``control_means`` hold the block means of the columns of f and of the other
    columns. The three matrices may be dense or sparse.
    """
    block_count, basis_count = basis_means.shape
    column_count, outcome_count = right_hand_sides.shape
    means = np.empty((block_count, outcome_count), np.float32)
    # Small temporary arrays let the allocator reuse memory.
    step = max(1, min(MAX_COEFFICIENTS_PER_SOLVE // column_count, 2**18 // block_count))
    for start in range(0, outcome_count, step):
        outcomes = slice(start, start + step)
        beta = equations.solve_coefficients(convert_to_dense(right_hand_sides[:, outcomes]))
        means[:, outcomes] = basis_means @ beta[:basis_count]
        means[:, outcomes] += control_means @ beta[basis_count:]
    return means


def _build_sketch_term(
    assignment: MultiplierAssignment, bin_index: IntArray | None, values: FloatArray
) -> RegressionTerm:
    """Return one column per multiplier, with the signed ``values`` of its observations."""
    if bin_index is None:
        return RegressionTerm(
            assignment.multiplier_index, assignment.multiplier_count, [assignment.sign * values]
        )
    signed_values = assignment.sign[bin_index]
    signed_values *= values
    return RegressionTerm(
        assignment.multiplier_index[bin_index], assignment.multiplier_count, [signed_values]
    )


def _compute_squared_norms(matrix: FloatArray) -> FloatArray:
    """Return the squared Euclidean norm of each row."""
    return np.einsum("ij,ij->i", matrix, matrix).astype(float)

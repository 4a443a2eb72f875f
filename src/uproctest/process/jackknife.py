"""The jackknife: from a kernel's projections to scores and variance components.

These are steps 1 and 2 of "The default z" in docs/formulas.md, with the inputs of steps 3 to 5.
"""

from typing import NamedTuple

import numpy as np

from uproctest import constants
from uproctest._utils.arrays import BoolArray, FloatArray
from uproctest._utils.compilation import compile_loop
from uproctest.covariance import CovarianceEstimator, WindowInfluence, compute_jackknife
from uproctest.grid.windows import WindowWeights
from uproctest.kernels.base import KernelContext, KernelEvaluator, NullMoments, Projection
from uproctest.kernels.null_moments.pooled_moments import ScoreMoments, compute_score_moments
from uproctest.process.local import VarianceComponents


class JackknifeInput(NamedTuple):
    """A kernel on one sample and grid, with the covariance estimator fitted to its outcome."""

    context: KernelContext
    evaluator: KernelEvaluator
    covariance: CovarianceEstimator

    def compute_mean_projection(self, numerator: FloatArray) -> FloatArray:
        """Return the mean over all rows of each window's numerator projections."""
        return self.evaluator.order * numerator / len(self.context.binned)


class JackknifeEstimate(NamedTuple):
    """The jackknife of some consecutive windows."""

    influence: WindowInfluence  # with the scores that the bootstrap multiplies
    variance_components: VarianceComponents
    null_moments: NullMoments
    score_moments: ScoreMoments | None = None  # to pool, if the kernel has no null model


def compute_corrected_jackknife(
    inputs: JackknifeInput, window_weights: WindowWeights, projection: Projection
) -> JackknifeEstimate:
    """Center the projections at the window's own estimate, and delete one unit at a time.

    The variance is corrected for the jackknife's upward bias (Efron and Stein 1981).
    """
    context, evaluator, covariance = inputs
    null_moments = projection.null_moments
    influence = _build_influence(
        window_weights, projection, *np.empty((2, len(window_weights.indices)))
    )
    is_perfect_fit = np.zeros(len(projection.numerator), bool)
    _center_projections(
        projection.numerator_projection,
        projection.denominator_projection,
        projection.numerator,
        projection.denominator,
        influence,
        is_perfect_fit,
    )
    influence = _scale_residuals(context, influence)
    estimate = compute_jackknife(covariance, influence)
    influence = influence._replace(score=estimate.score)

    iid_variance = np.maximum(estimate.iid_variance - projection.jackknife_variance_bias, 0)
    inverse_size = np.maximum(estimate.inverse_effective_size, null_moments.inverse_effective_size)
    uniform_kurtosis = constants.UNIFORM_DESIGN_KURTOSIS * context.weighting.weight_kurtosis
    uniform_inverse_size = uniform_kurtosis / (influence.indptr[1:] - influence.indptr[:-1])
    components = VarianceComponents(
        jackknife_variance=np.where(is_perfect_fit, 0, iid_variance) * estimate.design_effect,
        null_model_variance=null_moments.variance * estimate.null_model_design_effect,
        design_effect=estimate.design_effect,
        inverse_df=estimate.inverse_df,
        score_skewness=np.where(is_perfect_fit, 0, estimate.score_skewness),
        inverse_effective_size=estimate.inverse_effective_size,
        excess_inverse_effective_size=np.maximum(inverse_size - uniform_inverse_size, 0),
        unsampled_weight_bound=_bound_unsampled_weight(context, influence),
        serial_inverse_df=estimate.serial_inverse_df,
        long_run_variance_ratio=estimate.long_run_variance_ratio,
    )
    score_moments = None
    if not evaluator.has_null_model:
        score_moments = compute_score_moments(influence, projection)
    return JackknifeEstimate(influence, components, null_moments, score_moments)


def compute_uncorrected_jackknife(
    inputs: JackknifeInput, window_weights: WindowWeights, projection: Projection
) -> JackknifeEstimate:
    """The variance of the projections about their mean over the sample (Chen and Kato 2020).

    It uses no null model, so there is no variance floor.
    """
    context, _, covariance = inputs
    score = projection.numerator_projection
    influence = _scale_residuals(
        context, _build_influence(window_weights, projection, score, 0 * score)
    )
    mean = inputs.compute_mean_projection(projection.numerator)
    variance = covariance.estimate_uncorrected_variance(influence, mean)
    score_squares = np.add.reduceat(influence.score**2, influence.indptr[:-1])
    variance[variance <= 1e-24 * score_squares] = 0  # rounding error
    zeros, ones = np.zeros(len(variance)), np.ones(len(variance))
    components = VarianceComponents._make(zeros for _ in VarianceComponents._fields)._replace(
        jackknife_variance=variance, design_effect=ones, long_run_variance_ratio=ones
    )
    return JackknifeEstimate(influence, components, NullMoments(zeros))


def _build_influence(
    window_weights: WindowWeights, projection: Projection, score: FloatArray, leverage: FloatArray
) -> WindowInfluence:
    relative_bernoulli_variance = projection.null_moments.relative_bernoulli_variance
    return WindowInfluence(
        indptr=window_weights.indptr,
        indices=window_weights.indices,
        score=score,
        leverage=leverage,
        linear_weight=projection.linear_weight,
        relative_bernoulli_variance=np.full(len(projection.numerator), relative_bernoulli_variance),
        null_variance=projection.null_moments.variance,
    )


def _scale_residuals(context: KernelContext, influence: WindowInfluence) -> WindowInfluence:
    """Undo the shrinkage of the scores by a fitted nuisance model."""
    inflation = context.residual_inflation
    if not isinstance(inflation, np.ndarray):
        return influence
    return influence._replace(score=influence.score * inflation.take(influence.indices))


def _bound_unsampled_weight(context: KernelContext, influence: WindowInfluence) -> FloatArray:
    """Return m = W Σ|e|³ / Σe²: the effect on the numerator of one unsampled high-weight row.

    e is the score of one observation with its neighbors' weight, and W the unsampled weight.
    """
    weighting, starts = context.weighting, influence.indptr[:-1]
    if not weighting.unsampled_weight:
        return np.zeros(len(starts))
    divisor = weighting.informative_weight * context.binned.observation_count
    score = influence.score / divisor.take(influence.indices)
    squares = np.add.reduceat(score**2, starts)
    cubes = np.add.reduceat(np.abs(score) ** 3, starts)
    return weighting.unsampled_weight * cubes / np.where(squares > 0, squares, 1)


@compile_loop
def _center_projections(
    numerator_projection: FloatArray,
    denominator_projection: FloatArray,
    numerator: FloatArray,
    denominator: FloatArray,
    out: WindowInfluence,
    is_perfect_fit: BoolArray,
) -> None:
    """Write the scores s and the leverages ℓ of docs/formulas.md to ``out``.

    A perfect fit has no residuals, so its linear weights replace its scores in the bootstrap.
    """
    for c in range(len(numerator)):
        first, stop = np.uint64(out.indptr[c]), np.uint64(out.indptr[c + 1])
        has_tuples, inverse_denominator = denominator[c] > 0, 1 / denominator[c]
        window_numerator = numerator[c]
        projection_squares = score_squares = 0.0
        for i in range(first, stop):
            leverage = denominator_projection[i] * inverse_denominator if has_tuples else 0.0
            score = numerator_projection[i] - window_numerator * leverage if has_tuples else 0.0
            projection_squares += numerator_projection[i] * numerator_projection[i]
            score_squares += score * score
            out.score[i], out.leverage[i] = score, leverage
        if has_tuples and score_squares <= 1e-20 * projection_squares:
            is_perfect_fit[c] = True
            for i in range(first, stop):
                out.score[i] = out.linear_weight[i]

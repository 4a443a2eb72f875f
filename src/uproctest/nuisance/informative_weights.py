"""Move sampling weights that depend on y into the outcome, before small groups are compared.

A weighted mean of a few observations, as in a segment of a treatment or a level of a fixed effect,
is a ratio whose denominator then depends on their errors. Its bias does not fall with the number of
such means. So each weight is split into its mean over many neighbors, which does not depend on y,
and a relative weight v. With r the observation's leave-one-out residual, y + (v - 1) r has the
population's mean in the sample, and needs only the first factor as its weight.
"""

from dataclasses import replace

import numpy as np
lazy from scipy.special import ndtri

from uproctest import constants
from uproctest._utils.arrays import FloatArray, IntArray, label_runs
from uproctest.covariance import CovarianceEstimator
from uproctest.kernels.null_moments.pilot_residuals import (
    PiecewiseLinearBasis,
    compute_pool_means,
    partition_sorted_sample,
)
from uproctest.nuisance import linear_fit
from uproctest.nuisance.first_stage.indices import compute_x_ranks
from uproctest.sample import Sample, compute_binary_scale


def absorb_informative_weights(sample: Sample, covariance: CovarianceEstimator) -> Sample:
    """Return an equivalent sample for tests of means, if its weights covary significantly with y.

    Otherwise ``sample`` gives less variance. The dependence is detected in far smaller samples than
    those in which its bias matters.
    """
    if not sample.is_weighted:
        return sample
    treated = np.zeros(len(sample), bool) if sample.treated is None else sample.treated
    masks = [mask for mask in (treated, ~treated) if mask.any()]
    pool_weight = np.empty(len(sample))
    for mask in masks:
        tie_group = label_runs(sample.adjustment_x[mask])
        pool_weight[mask] = compute_pool_means(sample.weight[mask], tie_group)
    tie_group = label_runs(sample.adjustment_x)
    residuals = _compute_residuals(sample, covariance, tie_group)
    correction = (sample.weight / pool_weight - 1) * residuals

    # Its mean may change sign along x, so it is also weighted by a line and a parabola.
    rank = compute_x_ranks(sample)
    products = correction * np.polynomial.legendre.legvander(2 * rank - 1, 2).T
    terms = np.vstack([products * mask for mask in masks])
    variance = np.diag(covariance.estimate_covariance_matrix(terms)[0])
    critical_value = ndtri(constants.SCREENING_LEVEL / (2 * len(terms)))
    if np.all(terms.sum(axis=1) ** 2 <= critical_value**2 * variance):
        return sample
    y = sample.y + correction * compute_binary_scale(sample.y)
    return replace(sample, y=y, weight=pool_weight / pool_weight.mean())


def _compute_residuals(
    sample: Sample, covariance: CovarianceEstimator, tie_group: IntArray
) -> FloatArray:
    """Return the weighted leave-one-out residuals of y, in units of its binary scale.

    The fit has the controls, a line in x on each segment, and a treatment effect over neighbors.
    """
    sampling_unit = covariance.sampling_unit
    y = sample.y / compute_binary_scale(sample.y)
    if sample.controls is not None:
        model = linear_fit.build_identified_model(sample, covariance)
        factor, _ = linear_fit.compute_leverage_factors(model, sampling_unit)
        y = model.subtract_controls(model.fit_outcome(sample), factor)
    # Short segments would add the noise of their lines to the outcome, and long ones its curvature.
    size = constants.SEGMENT_SIZE
    basis = PiecewiseLinearBasis.from_segments(
        partition_sorted_sample(tie_group, sampling_unit, max(size, np.sqrt(len(y))), size),
        sample.adjustment_x / compute_binary_scale(sample.adjustment_x),
        sample.weight,
    )
    residuals = basis.compute_residuals(y)
    if sample.treated is not None:
        contrast = basis.compute_residuals(1.0 * sample.treated)
        numerator, denominator = (
            compute_pool_means(sample.weight * contrast * values, tie_group)
            for values in (residuals, contrast)
        )
        residuals -= contrast * numerator / np.maximum(denominator, 1e-12)
    return residuals / (1 - np.minimum(basis.compute_leverage(), constants.MAX_LEVERAGE))

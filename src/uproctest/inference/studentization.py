"""Studentization: from each cell's numerator to a z-value with a standard normal upper tail."""

import numpy as np

from uproctest import constants
from uproctest._utils.arrays import FloatArray
from uproctest._utils.distributions import convert_t_to_z
from uproctest.inference import transforms
from uproctest.process.local import LocalProcess, VarianceComponents


def studentize_statistic(statistic: FloatArray, variance: FloatArray) -> FloatArray:
    """Return ``statistic / √variance``, or NaN where the variance is not positive."""
    return statistic / np.sqrt(np.where(variance > 0, variance, np.nan))


def standardize_by_null_moments(process: LocalProcess, variance: FloatArray) -> FloatArray:
    """Return the |z| of each numerator, corrected for its null kurtosis."""
    z = studentize_statistic(np.abs(process.numerator), variance)
    return transforms.apply_kurtosis_correction(z, process.null_moments.excess_kurtosis)


def compute_corrected_zvalues(process: LocalProcess) -> FloatArray:
    """Return the default z: steps 3 to 5 of "The default z" in docs/formulas.md.

    It has the sign of the numerator, and is NaN where y does not vary.
    """
    variance = _apply_variance_floor(process)
    z = standardize_by_null_moments(process, variance)
    z = convert_t_to_z(z, _combine_inverse_df(process))
    z = transforms.apply_hall_transform(z, _estimate_adverse_skewness(process, variance))
    return np.sign(process.numerator) * np.clip(z, 0, _compute_z_cap(process))


def _apply_variance_floor(process: LocalProcess) -> FloatArray:
    """Apply the variance floor: return max(D_F F, D J + ι T²), or NaN where y does not vary.

    The term ι T² allows for the part of the numerator T that a few high-leverage rows determine.
    """
    components, numerator = process.variance_components, process.numerator
    leverage_term = numerator**2 * components.excess_inverse_effective_size
    floor = components.null_model_variance
    varies = (floor > 0) & ((numerator != 0) | (components.jackknife_variance > 0))
    return np.where(
        varies, np.maximum(components.jackknife_variance + leverage_term, floor), np.nan
    )


def _combine_inverse_df(process: LocalProcess) -> FloatArray:
    """Return 1/ν, the sum of the inverse degrees of freedom of all that the variance estimates."""
    components = process.variance_components
    estimated = (
        components.inverse_df + components.serial_inverse_df + process.null_moments.inverse_df
    )
    return estimated + constants.FINITE_SAMPLE_DF_COEFFICIENT / process.cells.group_nobs**2


def _estimate_adverse_skewness(process: LocalProcess, variance: FloatArray) -> FloatArray:
    """Return the skewness that would inflate |t|, which is the input of Hall's transformation.

    The null model assumes independent rows without extreme weights. In proportion as clusters or
    weights matter, the sample skewness of the scores is used too.
    """
    components, moments = process.variance_components, process.null_moments
    sign = np.sign(process.numerator)
    weight_bound = _scale_weight_bound(components)
    cluster_share = components.inverse_df / components.inverse_effective_size
    unmodeled_share = np.minimum(cluster_share + studentize_statistic(weight_bound, variance), 1)
    score_skewness = constants.SKEWNESS_INFLATION * unmodeled_share * components.score_skewness
    model_skewness = moments.skewness_error_bound - sign * moments.studentization_skewness
    model_skewness /= components.serial_design_effect**1.5  # it is that of the independent part
    return np.maximum(model_skewness, -sign * score_skewness)


def _compute_z_cap(process: LocalProcess) -> FloatArray:
    """Return the smaller of two caps on |z|.

    The sign-test bound √(2 log 2 / u) matches the probability that all of 1/u clusters have one
    sign. The bound √(|T| / 2m) matches the probability that no high-weight row is sampled.
    """
    components = process.variance_components
    weight_bound = _scale_weight_bound(components)
    inverse_squared_cap = np.maximum(
        components.inverse_df / np.log(4),
        weight_bound / np.maximum(np.abs(process.numerator), 1e-150),
    )
    return 1 / np.sqrt(np.maximum(inverse_squared_cap, 1e-300))


def _scale_weight_bound(components: VarianceComponents) -> FloatArray:
    """Return 3m, since a sample understates m just when it lacks the high-weight observations."""
    return constants.UNSAMPLED_WEIGHT_INFLATION * components.unsampled_weight_bound

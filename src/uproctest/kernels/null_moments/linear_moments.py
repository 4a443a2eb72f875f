"""`NullMoments` of a numerator that is linear in y, from the moments of the pilot residuals.

The symbols in the comments are those of the model of the mean in docs/formulas.md.
"""

from typing import NamedTuple

import numpy as np

from uproctest import constants
from uproctest._utils.arrays import FloatArray
from uproctest._utils.compilation import compile_loop
from uproctest.grid.windows import WindowWeights
from uproctest.kernels.base import NullMoments
from uproctest.kernels.null_moments.pilot_residuals import ResidualMoments, compute_pool_size


class _LinearWeightSums(NamedTuple):
    """Sums over each window, where b is the linear weight divided by the residual multiplier.

    σ and μ are the local standard deviation and third moment of the residuals.
    """

    variance: FloatArray  # P = Σ (bσ)²
    third_moment: FloatArray  # Σ b³μ
    scaled_cubes: FloatArray  # Σ (bσ)³
    squares: FloatArray  # Σ b²
    cubes: FloatArray  # Σ b³
    fourth_powers: FloatArray  # Σ b⁴
    outlier_squares: FloatArray  # Σ (bM)²
    outlier_cubes: FloatArray  # Σ (bM)³


def compute_null_moments(
    window_weights: WindowWeights, linear_weight: FloatArray, moments: ResidualMoments
) -> NullMoments:
    """Estimate the null variance F and the skewness terms δ and δ₀ of Σ linear_weight × y."""
    n = len(moments.standard_deviation)
    k = window_weights.indptr[1:] - window_weights.indptr[:-1]
    sums = _LinearWeightSums(*np.empty((8, len(k))))
    _sum_linear_weights(window_weights, linear_weight, moments, sums)
    has_variance = sums.variance > 1e-200
    inverse_sd_cubed = np.where(has_variance, sums.variance, np.inf) ** -1.5
    squares = np.maximum(sums.squares, 1e-200)
    # The contributions to the moments of one outlier that a pool may lack by chance.
    outlier_variance = sums.outlier_squares / compute_pool_size(n)
    outlier_third_moment = np.abs(sums.outlier_cubes) / compute_pool_size(n)

    # Under a long tail, the sample underestimates both the skewness and its variation with x.
    # A two-point distribution has no unsampled tail: its kurtosis is 1 + skewness², so τ = 0.
    skewness, kurtosis = moments.skewness, moments.kurtosis
    tail_skewness = skewness * max(1 - (1 + skewness**2) / max(kurtosis, 1), 0)  # τ
    weight_skewness = sums.scaled_cubes * inverse_sd_cubed
    homoskedastic_weight_skewness = sums.cubes / squares**1.5
    local_skewness = sums.third_moment * inverse_sd_cubed  # δ₁
    scale_model_skewness = (  # δ₂
        skewness * weight_skewness
        + constants.SKEWNESS_BIAS_FACTOR
        * tail_skewness
        * (weight_skewness - homoskedastic_weight_skewness)
    )
    inflated_tail_skewness = constants.SKEWNESS_INFLATION * abs(tail_skewness)
    skewness_error_bound = (
        np.abs(local_skewness - scale_model_skewness) / 2
        + outlier_third_moment * inverse_sd_cubed
        + inflated_tail_skewness * np.sqrt(sums.fourth_powers) / squares * k / n
    )

    # Under heavy tails a few outliers dominate the mean variance, and most windows are below it.
    # Shrinking is safe to the extent that the linear weights take both signs, because the shift
    # caused by absent outliers then cancels.
    sign_balance = 1 - sums.cubes**2 / np.maximum(squares * sums.fourth_powers, 1e-300)
    excess_kurtosis = max(kurtosis - 3, 0)
    shrinkage = (
        constants.KURTOSIS_VARIANCE_SHRINKAGE * excess_kurtosis * (1 / k - 1 / n) * sign_balance
    )
    shrunk_variance = sums.variance / (1 + np.maximum(shrinkage, 0))
    variance = np.where(has_variance, np.maximum(shrunk_variance, outlier_variance), 0)
    # As the floor shrinks, z rests on the jackknife, which has few degrees of freedom if the rows
    # are bins. The scale penalty allows for that only if they are observations.
    shrunk_share = np.maximum(1 - variance / np.maximum(sums.variance, 1e-200), 0)
    inverse_row_count = sums.fourth_powers / squares / squares
    return NullMoments(
        variance=variance,
        inverse_df=shrunk_share * inverse_row_count * (1 - 1 / moments.mean_bin_size),
        studentization_skewness=(local_skewness + scale_model_skewness) / 2,
        skewness_error_bound=skewness_error_bound,
    )


@compile_loop
def _sum_linear_weights(
    window_weights: WindowWeights,
    linear_weight: FloatArray,
    moments: ResidualMoments,
    sums: _LinearWeightSums,
) -> None:
    """Fill ``sums`` for each window."""
    indptr = window_weights.indptr
    for window in range(len(indptr) - 1):
        offset = np.uint64(indptr[window])
        start = np.uint64(window_weights.indices[indptr[window]])
        variance = third_moment = scaled_cubes = squares = cubes = fourth_powers = 0.0
        outlier_squares = outlier_cubes = 0.0
        for i in range(np.uint64(indptr[window + 1] - indptr[window])):
            b = linear_weight[offset + i] * moments.inverse_multiplier[start + i]
            b_sigma = b * moments.standard_deviation[start + i]
            variance += b_sigma * b_sigma
            third_moment += b * b * b * moments.third_moment[start + i]
            scaled_cubes += b_sigma * b_sigma * b_sigma
            b_outlier = b * moments.outlier_size[start + i]
            outlier_squares += b_outlier * b_outlier
            outlier_cubes += b_outlier * b_outlier * b_outlier
            squares += b * b
            cubes += b * b * b
            fourth_powers += (b * b) * (b * b)
        sums.variance[window] = variance
        sums.third_moment[window] = third_moment
        sums.scaled_cubes[window] = scaled_cubes
        sums.squares[window] = squares
        sums.cubes[window] = cubes
        sums.fourth_powers[window] = fourth_powers
        sums.outlier_squares[window] = outlier_squares
        sums.outlier_cubes[window] = outlier_cubes

"""Null moments for a kernel without a model: its scores' moments, pooled over nearby windows."""

from typing import NamedTuple

import numpy as np

from uproctest import constants
from uproctest._utils.arrays import FloatArray
from uproctest.covariance import WindowInfluence
from uproctest.kernels.base import KernelContext, NullMoments, Projection
from uproctest.kernels.null_moments.pilot_residuals import compute_pool_size


class ScoreMoments(NamedTuple):
    """Sums over each window, with a the linear weights and s the scores."""

    weight_squares: FloatArray  # Σa²
    weight_cubes: FloatArray  # Σa³
    second: FloatArray  # (Σs² - the jackknife's bias) / Σa²
    third: FloatArray  # Σs³ / Σa³
    absolute_third: FloatArray  # Σ|s|³ / Σa³


def compute_score_moments(influence: WindowInfluence, projection: Projection) -> ScoreMoments:
    starts, weight = influence.indptr[:-1], influence.linear_weight
    score = (
        projection.numerator_projection
        - np.repeat(projection.numerator, np.diff(influence.indptr)) * influence.leverage
    )
    weight_squares, weight_cubes, second, third, absolute_third = (
        np.add.reduceat(values, starts)
        for values in (weight**2, weight**3, score**2, score**3, np.abs(score) ** 3)
    )
    inverse_squares, inverse_cubes = (
        1 / np.where(sums > 0, sums, np.inf) for sums in (weight_squares, weight_cubes)
    )
    second = np.maximum(second - projection.jackknife_variance_bias, 0)
    return ScoreMoments(
        weight_squares,
        weight_cubes,
        second * inverse_squares,
        third * inverse_cubes,
        absolute_third * inverse_cubes,
    )


def pool_null_moments(
    context: KernelContext, moments: ScoreMoments, lower_bound: NullMoments
) -> NullMoments:
    """Average the moments over the neighboring windows of each bandwidth.

    As in `estimate_residual_moments`, the variance and the skewness allow for one outlier that the
    pool lacks by chance. Its scale comes from twice as far, since such a kernel may estimate a
    level, in which an absent outlier does not cancel. The variance is at least that of
    ``lower_bound``.
    """
    windows, pool_size = context.windows, compute_pool_size(len(context.binned))
    midpoint = (windows.start + windows.stop) / 2
    second, third, outlier_size = np.empty((3, len(midpoint)))
    for bandwidth_index in np.unique(windows.bandwidth_index):
        window_index = np.flatnonzero(windows.bandwidth_index == bandwidth_index)
        window_index = window_index[np.argsort(midpoint[window_index], kind="stable")]
        radius = np.maximum(pool_size - context.nobs[window_index], 0) / 2 + 0.25
        for values, out in (
            (moments.second, second),
            (moments.third, third),
            (moments.absolute_third, outlier_size),
        ):
            out[window_index] = _average_nearby(
                values[window_index], midpoint[window_index], radius
            )
        varying = window_index[second[window_index] > 0]
        tail_ratio = (
            np.mean(outlier_size[varying] / second[varying] ** 1.5) if len(varying) else 0.0
        )
        outlier_size[window_index] = tail_ratio * _average_nearby(
            np.sqrt(second[window_index]),
            midpoint[window_index],
            radius + pool_size * (constants.OUTLIER_POOL_COUNT - 1),
        )
    pooled_nobs = np.maximum(pool_size, context.nobs)
    variance = np.maximum(
        np.maximum(second, outlier_size**2 / pooled_nobs) * moments.weight_squares,
        lower_bound.variance,
    )
    skewness_factor = moments.weight_cubes / np.where(variance > 1e-200, variance, 1) ** 1.5
    return lower_bound._replace(
        variance=variance,
        studentization_skewness=third * skewness_factor,
        skewness_error_bound=outlier_size**3 / pooled_nobs * skewness_factor,
    )


def _average_nearby(values: FloatArray, location: FloatArray, radius: FloatArray) -> FloatArray:
    """Return the mean of the ``values`` within ``radius`` of each sorted ``location``."""
    first, stop = (np.searchsorted(location, location + r) for r in (-radius, radius))
    return np.add.reduceat(np.append(values, 0), np.ravel([first, stop], "F"))[::2] / (stop - first)

"""Within-subject kernels for a wide table, in which each table row is one subject.

In a window, each subject contributes the leading coefficient of a polynomial fitted to its own
observations. The subject's fixed effect then cancels, whichever of its observations are missing.
In a balanced table it also cancels in the unpaired kernels, which support binning.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from uproctest import constants
from uproctest._utils.arrays import FloatArray, IntArray, sum_by_code
from uproctest._utils.compilation import compile_function
from uproctest._utils.ranks import (
    compute_observation_midranks,
)
from uproctest.grid.windows import WindowWeights
from uproctest.kernels.base import (
    KernelContext,
    KernelEvaluator,
    NullMoments,
    Projection,
)
from uproctest.kernels.null_moments import permutation_moments
from uproctest.sample import (
    Sample,
    compute_binary_scale,
    compute_derivative_scale,
    estimate_relative_precision,
)


class _WithinSubjectContrast(NamedTuple):
    """Contrast coefficients, from each subject's monic orthogonal polynomial p in each window.

    ``denominator`` has one value for each window, and the others one for each entry of
    `WindowWeights`.
    """

    linear_weight: FloatArray  # w p
    subject_fraction: FloatArray  # w p² over its sum for the subject
    denominator_projection: FloatArray  # w p²
    denominator: FloatArray  # Σ w p²


class _PairedEvaluator(KernelEvaluator):
    """Base class of the kernels whose numerator is a sum of within-subject contrasts."""

    order = 2

    def __init__(self, context: KernelContext) -> None:
        assert context.sample.design.pairing is not None
        self.subject = context.sample.design.pairing
        self.subject_count = int(self.subject.max()) + 1
        self.binned = context.binned
        self.estimated_seconds = 4e-8 * len(self.levels) * context.nobs

    def _compute_contrast(
        self, window_weights: WindowWeights, regressor: FloatArray
    ) -> _WithinSubjectContrast:
        subject = self.subject.take(window_weights.indices)
        return _compute_orthogonal_contrast(
            window_weights, subject, self.subject_count, regressor, self.order - 1
        )

    def _compute_rank_contrast(
        self, window_weights: WindowWeights
    ) -> tuple[_WithinSubjectContrast, FloatArray]:
        """Return the contrast that is linear in the weighted rank of x, and its scale factor.

        The scale factor converts the slope on that rank to a mean difference between pairs.
        """
        ones = self.binned.observation_count  # paired kernels never bin
        x_sums = permutation_moments.compute_regressor_sums(
            window_weights, self.binned.tie_group, ones, ones
        )
        x_rank = x_sums.linear_weight / window_weights.weights
        rank_squares = np.add.reduceat(x_rank * x_sums.linear_weight, window_weights.indptr[:-1])
        scale_factor = rank_squares / np.where(x_sums.denominator > 0, x_sums.denominator, np.inf)
        return self._compute_contrast(window_weights, x_rank), scale_factor

    def _project_values(
        self,
        window_weights: WindowWeights,
        contrast: _WithinSubjectContrast,
        values: FloatArray,
        scale_factor: FloatArray,
        rounding_error: float,
    ) -> Projection:
        """Apply ``contrast`` to ``values``, which are accurate to ``rounding_error``."""
        subject = self.subject.take(window_weights.indices)
        numerator_projection, numerator, projection_squares = _apply_contrast(
            window_weights.indptr, subject, self.subject_count, contrast, values, rounding_error
        )
        return Projection(
            numerator_projection=numerator_projection,
            denominator_projection=contrast.denominator_projection,
            linear_weight=contrast.linear_weight,
            numerator=numerator,
            denominator=contrast.denominator,
            scale_factor=scale_factor,
            # The jackknife is exact here. The null variance only keeps z finite where all
            # subjects have the same contrast.
            jackknife_variance_bias=0 * numerator,
            null_moments=NullMoments(constants.PAIRED_VARIANCE_FLOOR_FACTOR * projection_squares),
        )


class PairedMeanEvaluator(_PairedEvaluator):
    """The within estimator of a derivative of E[y | x], less ``bound``."""

    def __init__(self, context: KernelContext, derivative: int, bound: float) -> None:
        super().__init__(context)
        self.order = derivative + 1
        x, y = context.sample.x[:, 0], context.sample.y
        x_scale, y_scale = compute_binary_scale(x), compute_binary_scale(y)
        x_median = x[len(x) // 2]
        null_boundary = bound * (x - x_median) ** derivative / math.factorial(derivative)
        self.x = x / x_scale - x_median / x_scale
        self.y = (y - null_boundary) / y_scale
        y_magnitude = np.max(np.abs(y / y_scale) + np.abs(null_boundary / y_scale))
        self.rounding_error = estimate_relative_precision(y) * y_magnitude
        self.rounding_error += context.y_rounding_error / y_scale
        if derivative > 1:  # rounding error in x gives a straight line spurious curvature
            x_error = estimate_relative_precision(x) * np.abs(x / x_scale).max()
            self.rounding_error += x_error * np.ptp(self.y)
        self.scale_factor = compute_derivative_scale(derivative, x_scale, y_scale)

    def compute_projections(
        self, window_weights: WindowWeights, first_window: int
    ) -> Iterator[Projection]:
        contrast = self._compute_contrast(window_weights, self.x.take(window_weights.indices))
        y = self.y.take(window_weights.indices)
        scale_factor = np.full(len(contrast.denominator), self.scale_factor)
        yield self._project_values(window_weights, contrast, y, scale_factor, self.rounding_error)


class PairedRankEvaluator(_PairedEvaluator):
    """Aligned ranks (Hodges and Lehmann 1962). Two columns give Wilcoxon's signed-rank test."""

    def __init__(self, context: KernelContext) -> None:
        super().__init__(context)
        self.y = context.sample.y / compute_binary_scale(context.sample.y)

    def compute_projections(
        self, window_weights: WindowWeights, first_window: int
    ) -> Iterator[Projection]:
        subject = self.subject.take(window_weights.indices)
        y = self.y.take(window_weights.indices)
        ranks = np.empty(len(y))
        for start, stop in pairwise(window_weights.indptr):
            span = slice(start, stop)
            aligned = _demean_by_subject(y[span], subject[span])
            # A subject with one observation in the window has no contrast, and no rank weight.
            has_contrast = np.bincount(subject[span])[subject[span]] > 1
            weights = window_weights.weights[span] * has_contrast
            ranks[span] = 2 * compute_observation_midranks(aligned, weights) - 1
        contrast, scale_factor = self._compute_rank_contrast(window_weights)
        yield self._project_values(
            window_weights, contrast, ranks, scale_factor, rounding_error=2.0**-40
        )


def _demean_by_subject(y: FloatArray, subject: IntArray) -> FloatArray:
    """Return y less its subject's mean. Dividing last preserves the ties of integer y."""
    counts = np.bincount(subject).take(subject)
    return (counts * y - sum_by_code(subject, y).take(subject)) / counts


def align_within_subjects(sample: Sample) -> Sample:
    """Subtract its subject's mean from y, so that the ranks of y are aligned ranks."""
    assert sample.design.pairing is not None
    y = _demean_by_subject(sample.y / compute_binary_scale(sample.y), sample.design.pairing)
    return replace(sample, y=y)


class PairedThresholdEvaluator(_PairedEvaluator):
    """Within-subject differences in whether y exceeds a threshold, as in McNemar's test."""

    def __init__(self, context: KernelContext, thresholds: FloatArray) -> None:
        self.y = context.sample.y
        self.levels = thresholds
        super().__init__(context)

    def compute_projections(
        self, window_weights: WindowWeights, first_window: int
    ) -> Iterator[Projection]:
        contrast, scale_factor = self._compute_rank_contrast(window_weights)
        y = self.y.take(window_weights.indices)
        indptr = window_weights.indptr
        for threshold in self.levels:
            indicator = (y > threshold).astype(float)
            projection = self._project_values(
                window_weights, contrast, indicator, scale_factor, rounding_error=2.0**-50
            )
            fraction_above = np.add.reduceat(indicator, indptr[:-1]) / np.diff(indptr)
            null_moments = projection.null_moments._replace(
                relative_bernoulli_variance=4 * fraction_above * (1 - fraction_above)
            )
            yield projection._replace(null_moments=null_moments)


@compile_function
def _compute_orthogonal_contrast(
    window_weights: WindowWeights,
    subject: IntArray,
    subject_count: int,
    regressor: FloatArray,
    degree: int,
) -> _WithinSubjectContrast:
    """Compute each subject's monic orthogonal polynomial by Forsythe's three-term recurrence.

    With weights w and the shifted regressor t, ``p_next = (t - alpha) p - beta p_previous``, where
    ``alpha = Σwp²t / Σwp²`` and ``beta = Σwp² / Σw p_previous²``.
    """
    indptr, w = window_weights.indptr, window_weights.weights
    entry_count = len(subject)
    linear_weight = np.zeros(entry_count)
    subject_fraction = np.zeros(entry_count)
    denominator_projection = np.zeros(entry_count)
    denominator = np.zeros(len(indptr) - 1)
    p, p_previous = np.ones(entry_count), np.zeros(entry_count)
    squared_norm, previous_squared_norm, first_moment, second_moment = np.zeros((4, subject_count))
    for c in range(len(denominator)):
        entries = range(indptr[c], indptr[c + 1])
        origin = regressor[(indptr[c] + indptr[c + 1]) // 2]
        for j in range(degree + 1):
            for i in entries:
                previous_squared_norm[subject[i]] = squared_norm[subject[i]] if j else np.inf
            for i in entries:
                s = subject[i]
                squared_norm[s] = first_moment[s] = second_moment[s] = 0.0
            for i in entries:
                s = subject[i]
                t = regressor[i] - origin
                squared_norm[s] += w[i] * p[i] * p[i]
                first_moment[s] += w[i] * p[i] * p[i] * t
                second_moment[s] += w[i] * p[i] * p[i] * t * t
            for i in entries if j < degree else range(0):
                s = subject[i]
                if squared_norm[s] > 0:
                    alpha = first_moment[s] / squared_norm[s]
                    beta = squared_norm[s] / previous_squared_norm[s]
                    p_next = (regressor[i] - origin - alpha) * p[i] - beta * p_previous[i]
                    # If the subject has too few distinct x, p_next is only rounding error.
                    next_beta = second_moment[s] / squared_norm[s] - alpha * alpha - beta
                    is_nonzero = next_beta > 1e-12 * second_moment[s] / squared_norm[s]
                    p[i], p_previous[i] = p_next * is_nonzero, p[i]
        for i in entries:
            weighted_square = w[i] * p[i] * p[i]
            linear_weight[i] = w[i] * p[i]
            denominator_projection[i] = weighted_square
            if weighted_square > 0:
                subject_fraction[i] = weighted_square / squared_norm[subject[i]]
            denominator[c] += weighted_square
    return _WithinSubjectContrast(
        linear_weight, subject_fraction, denominator_projection, denominator
    )


@compile_function
def _apply_contrast(
    indptr: IntArray,
    subject: IntArray,
    subject_count: int,
    contrast: _WithinSubjectContrast,
    values: FloatArray,
    rounding_error: float,
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return each entry's projection, and each window's sum of projections and of their squares.

    An entry's projection is its fraction of its subject's contrast of ``values``. A contrast that
    ``rounding_error`` can explain is set to zero.
    """
    projection = np.empty(len(subject))
    numerator, projection_squares = np.zeros((2, len(indptr) - 1))
    subject_sum, absolute_weight_sum = np.zeros((2, subject_count))
    for c in range(len(indptr) - 1):
        entries = range(indptr[c], indptr[c + 1])
        for i in entries:
            subject_sum[subject[i]] += contrast.linear_weight[i] * values[i]
            absolute_weight_sum[subject[i]] += abs(contrast.linear_weight[i])
        for i in entries:
            s = subject[i]
            is_nonzero = abs(subject_sum[s]) > 4 * rounding_error * absolute_weight_sum[s]
            projection[i] = contrast.subject_fraction[i] * subject_sum[s] * is_nonzero
            numerator[c] += projection[i]
            projection_squares[c] += projection[i] * projection[i]
        for i in entries:
            subject_sum[subject[i]] = absolute_weight_sum[subject[i]] = 0.0
    return projection, numerator, projection_squares

"""Local weighted means of y whose bias has a known sign for any monotone or convex curve.

These are the kernels of Dümbgen (2003), made exact for any spacing of x. They need no smoothness.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from uproctest._utils.arrays import FloatArray
from uproctest.covariance import LinearizedOutcome
from uproctest.grid.bandwidths import WindowRequirements
from uproctest.grid.windows import WindowWeights
from uproctest.kernels import linearization
from uproctest.kernels.base import Kernel, KernelContext, KernelEvaluator, Projection
from uproctest.kernels.estimand import Estimand
from uproctest.kernels.polynomial import PolynomialEvaluator
from uproctest.sample import Sample, compute_binary_scale

LOCATION_DENSITY = 4  # relative to a test's grid, since each window gives one step of the band


class WeightProfile(IntEnum):
    """The form of the weights in a window, and the bound that the weighted mean of f satisfies."""

    INCREASING = 0  # at most an increasing f at the window's right end
    DECREASING = 1  # at least an increasing f at the window's left end
    BALANCED = 2  # at least a convex f at the window's center
    EXTRAPOLATING = 3  # at most a convex f at the window's center
    UNIFORM = 4  # between the least and the greatest f in the window


LINEAR_PROFILE_SLOPES = frozendict(
    {WeightProfile.INCREASING: 1, WeightProfile.DECREASING: -1, WeightProfile.UNIFORM: 0}
)


def locate_window_centers(sample: Sample, location: FloatArray, on_ranks: bool) -> FloatArray:
    """Return the x at the center of each window. If ``on_ranks``, ``location`` is a rank."""
    if not on_ranks:
        return location
    return sample.x[np.minimum(location * len(sample), len(sample) - 1).astype(int), 0]


@dataclass(frozen=True)
class BracketingKernel(Kernel):
    """Bounds E[y | x] from above and below, for a confidence band."""

    profiles: Sequence[WeightProfile]

    requirements = WindowRequirements(
        order=2, min_distinct_x=1, location_density=LOCATION_DENSITY, supports_binning=True
    )
    estimand = Estimand("level", is_curve_height=True)

    def create_evaluator(self, context: KernelContext) -> KernelEvaluator:
        return BracketingEvaluator(context, self.profiles)

    def linearize_outcome(self, sample: Sample) -> LinearizedOutcome:
        return linearization.linearize_mean(sample)


class BracketingEvaluator(KernelEvaluator):
    """The local mean of y under each of ``profiles``, which are the kernel's levels."""

    order = 1

    def __init__(self, context: KernelContext, profiles: Sequence[WeightProfile]) -> None:
        sample, binned, grid = context.sample, context.binned, context.grid
        self.mean_evaluator = PolynomialEvaluator(context, derivative=0)
        self.levels = np.array(profiles, dtype=float)
        self.estimated_seconds = 3 * len(profiles) * self.mean_evaluator.estimated_seconds
        self.sampling_weight = binned.weight
        self.position = grid.position
        self.windows = grid.windows
        self.y = self.mean_evaluator.data.y
        x_scale = compute_binary_scale(sample.x[[0, -1], 0])
        self.x_min = binned.x_min[:, 0] / x_scale
        self.x_max = binned.x_max[:, 0] / x_scale
        x = binned.average_by_tie_group(sample.x[:, 0] / x_scale, sample)
        self.x = np.clip(x, self.x_min, self.x_max)
        centers = locate_window_centers(sample, grid.windows.center[:, 0], grid.is_rank_scale)
        self.x_center = centers / x_scale

    def compute_projections(
        self, window_weights: WindowWeights, first_window: int
    ) -> Iterator[Projection]:
        window_count = len(window_weights.indptr) - 1
        window = first_window + _repeat_window_values(window_weights, np.arange(window_count))
        row = window_weights.indices
        for profile in self.levels:
            if (tilt := LINEAR_PROFILE_SLOPES.get(profile)) is not None:
                relative_position = self.position[row, 0] - self.windows.center[window, 0]
                relative_position /= self.windows.bandwidth[window, 0]
                weights = self.sampling_weight[row] * (1 + tilt * relative_position)
                reweighted = window_weights._replace(weights=weights)
                yield from self.mean_evaluator.compute_projections(reweighted, first_window)
                continue
            x_center = self.x_center[window]
            centered_x = self.x[row] - x_center
            if profile == WeightProfile.BALANCED:
                weights = _compute_balanced_weights(window_weights, centered_x)
            else:
                side_masks = (self.x_max[row] <= x_center, self.x_min[row] >= x_center)
                weights = _compute_extrapolating_weights(window_weights, centered_x, side_masks)
            reweighted = window_weights._replace(weights=weights)
            for projection in self.mean_evaluator.compute_projections(reweighted, first_window):
                # These means are exact for a line, so the linear trend is removed from the scores.
                slopes = _fit_slopes(window_weights, centered_x, self.y[row])
                slope = _repeat_window_values(window_weights, slopes)
                trend = projection.linear_weight * slope * centered_x
                yield projection._replace(
                    numerator_projection=projection.numerator_projection - trend
                )


def _compute_balanced_weights(window_weights: WindowWeights, centered_x: FloatArray) -> FloatArray:
    """Downweight the side with the larger first moment, so that ``centered_x`` has mean zero."""
    weights = window_weights.weights
    left_moment = _sum_by_window(window_weights, weights * np.maximum(-centered_x, 0))
    right_moment = _sum_by_window(window_weights, weights * np.maximum(centered_x, 0))
    min_moment = np.minimum(left_moment, right_moment)
    side_factors = [
        _repeat_window_values(window_weights, _compute_safe_ratio(min_moment, moment))
        for moment in (left_moment, right_moment)
    ]
    return weights * np.select([centered_x < 0, centered_x > 0], side_factors, 1.0)


def _compute_extrapolating_weights(
    window_weights: WindowWeights, centered_x: FloatArray, side_masks: Sequence[np.ndarray]
) -> FloatArray:
    """Return the weights of the precision-weighted mean of two one-sided local linear estimates.

    Each estimate extrapolates the least-squares line of one side to the window's center.
    """
    weights = np.zeros(len(centered_x))
    for side_mask in side_masks:
        side_weights = window_weights.weights * side_mask
        total_weight, first_moment, second_moment = (
            _sum_by_window(window_weights, side_weights * centered_x**power) for power in range(3)
        )
        moment_ratio = _compute_safe_ratio(first_moment, second_moment)
        linear_factor = 1 - _repeat_window_values(window_weights, moment_ratio) * centered_x
        is_identified = total_weight - first_moment * moment_ratio > 1e-9 * total_weight
        weights += (
            side_weights * linear_factor * _repeat_window_values(window_weights, is_identified)
        )
    return weights


def _fit_slopes(window_weights: WindowWeights, x: FloatArray, y: FloatArray) -> FloatArray:
    """Return each window's weighted least-squares slope, or 0 where x is constant."""
    weights = window_weights.weights
    total_weight = _sum_by_window(window_weights, weights)
    x_mean = _sum_by_window(window_weights, weights * x) / total_weight
    y_mean = _sum_by_window(window_weights, weights * y) / total_weight
    x = x - _repeat_window_values(window_weights, x_mean)
    y = y - _repeat_window_values(window_weights, y_mean)
    exceeds_rounding = np.abs(x) > 1e-15
    return _compute_safe_ratio(
        _sum_by_window(window_weights, weights * x * y * exceeds_rounding),
        _sum_by_window(window_weights, weights * x * x * exceeds_rounding),
    )


def _sum_by_window(window_weights: WindowWeights, values: FloatArray) -> FloatArray:
    return np.add.reduceat(values, window_weights.indptr[:-1])


def _repeat_window_values(window_weights: WindowWeights, values: np.ndarray) -> np.ndarray:
    """Repeat each window's value once for each of its rows."""
    return np.repeat(values, np.diff(window_weights.indptr))


def _compute_safe_ratio(numerator: FloatArray, denominator: FloatArray) -> FloatArray:
    """Return the quotient, or 0 where ``denominator`` is not positive."""
    return numerator / np.where(denominator > 0, denominator, np.inf)

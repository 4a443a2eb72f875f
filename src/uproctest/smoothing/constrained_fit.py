"""Isotonic, unimodal and convex regression, of the mean or of a quantile."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy

from uproctest._utils.arrays import FloatArray, IntArray, find_run_boundaries, sum_by_code
from uproctest.sample import Sample, compute_binary_scale

MAX_CONVEX_KNOTS = 600  # values of x at which a convex or concave fit may change its slope
MAX_MONOTONE_KNOTS = 10_000  # that are stored of a monotone fit
MAX_UNIMODAL_BINS = 200
MAX_QUANTILE_CONVEX_KNOTS = 60
QUANTILE_SMOOTHING = np.geomspace(1, 1e-5, 60)  # for each iteration, relative to the spread of y


class ShapeSigns(NamedTuple):
    """The required signs of the first and second derivatives; 0 leaves one unconstrained."""

    slope: int = 0
    curvature: int = 0
    mode: int = 0  # 1 for a rise and then a fall, or -1 for the reverse; in place of the others


class Polyline(NamedTuple):
    """A piecewise linear function through the points (x, y), with x increasing."""

    x: FloatArray
    y: FloatArray

    def interpolate_at(self, x: FloatArray, fill_value: float = np.nan) -> FloatArray:
        """Evaluate the function at ``x``, with ``fill_value`` outside the range of the knots."""
        if not len(self.x):
            return np.full(len(x), fill_value)
        x_scale = compute_binary_scale(self.x)
        return np.interp(x / x_scale, self.x / x_scale, self.y, fill_value, fill_value)


def fit_constrained_quantile(sample: Sample, shape: ShapeSigns, level: float) -> Polyline:
    """Minimize the check loss subject to ``shape``, by the MM algorithm of Hunter and Lange (2000).

    Each iteration is a constrained least-squares fit, with less smoothing of the loss than before.
    """
    y_scale = compute_binary_scale(sample.y)
    y, values = sample.y / y_scale, np.unique(sample.y)
    residuals = y - np.quantile(y, level)
    spread = np.median(np.abs(residuals[residuals != 0])) if len(values) > 1 else 1.0
    for smoothing in spread * QUANTILE_SMOOTHING:
        distance = np.abs(residuals) + smoothing
        surrogate = replace(
            sample, y=y + (2 * level - 1) * distance, weight=sample.weight * (spread / distance)
        )
        fit = fit_constrained_curve(surrogate, shape, MAX_QUANTILE_CONVEX_KNOTS)
        residuals = y - fit.interpolate_at(sample.x[:, 0])
    if shape.curvature:
        return Polyline(fit.x, y_scale * fit.y)
    # Each step of the exact solution is an observed value of y.
    return Polyline(
        fit.x, values[np.searchsorted(values[:-1] / 2 + values[1:] / 2, y_scale * fit.y)]
    )


def fit_constrained_curve(
    sample: Sample, shape: ShapeSigns, max_convex_knots: int = MAX_CONVEX_KNOTS
) -> Polyline:
    """Fit y on the first covariate by weighted least squares, subject to ``shape``."""
    y_scale = compute_binary_scale(sample.y)
    y_offset = sample.y[len(sample) // 2]
    scaled_y = sample.y / y_scale - y_offset / y_scale
    # Replace the observations at each distinct x by their total weight and weighted mean.
    starts = find_run_boundaries(sample.x[:, 0])[:-1]
    x = sample.x[starts, 0]
    weight = np.add.reduceat(sample.weight, starts)
    y = np.add.reduceat(sample.weight * scaled_y, starts) / weight
    if shape.mode:
        fit = _fit_unimodal_regression(x, shape.mode * y, weight, np.append(starts, len(sample)))
        return Polyline(fit.x, y_offset + shape.mode * y_scale * fit.y)
    if not shape.curvature:
        fit = _fit_isotonic_regression(x, y, weight, shape.slope > 0)
        return Polyline(fit.x, y_offset + y_scale * fit.y)
    # Reflect the data, so that the curve is convex and, if it is monotone, increasing.
    y_sign = shape.curvature
    x_sign = shape.slope * shape.curvature or 1
    x, y, weight = x_sign * x[::x_sign], y_sign * y[::x_sign], weight[::x_sign]
    knots = select_spaced_values(x, max_convex_knots)
    fit = _fit_convex_regression(x, y, weight, knots, shape.slope != 0)
    return Polyline(x_sign * fit.x[::x_sign], y_offset + y_sign * y_scale * fit.y[::x_sign])


def select_spaced_values(x: FloatArray, max_count: int) -> FloatArray:
    """Select up to ``max_count`` distinct values of sorted ``x``, including both extremes.

    Half are evenly spaced in rank, and half in value.
    """
    if len(x) > max_count:
        by_rank = np.linspace(0, len(x) - 1, max_count // 2, dtype=int)
        by_value = np.searchsorted(x, np.linspace(x[0], x[-1], max_count // 2, endpoint=False))
        x = x[np.concatenate([by_rank, by_value])]
    return np.unique(x)


def _fit_isotonic_regression(
    x: FloatArray, y: FloatArray, weight: FloatArray, increasing: bool
) -> Polyline:
    """Fit by pooling adjacent violators, with knots at both ends of each constant block."""
    fit = scipy.optimize.isotonic_regression(y, weights=weight, increasing=increasing)
    block_endpoints = np.union1d(fit.blocks[:-1], fit.blocks[1:] - 1)
    knots = select_spaced_values(x.take(block_endpoints), MAX_MONOTONE_KNOTS)
    return Polyline(knots, fit.x[np.searchsorted(x, knots)])


def _fit_unimodal_regression(
    x: FloatArray, y: FloatArray, weight: FloatArray, cumulative_count: IntArray
) -> Polyline:
    """Fit a rise and then a fall, with the best split between them.

    The steps hold √n / 2 observations or more, or else the largest y would be the mode.
    """
    nobs = cumulative_count[-1]
    min_size = max(np.sqrt(nobs) / 2, nobs / MAX_UNIMODAL_BINS)
    starts = [0]
    while (
        start := np.searchsorted(cumulative_count, cumulative_count[starts[-1]] + min_size)
    ) < len(x):
        starts.append(int(start))
    indptr, bin_count = np.array([*starts, len(x)]), len(starts)
    bin_weight = np.add.reduceat(weight, indptr[:-1])
    means = np.add.reduceat(weight * y, indptr[:-1]) / bin_weight
    fits = np.empty((bin_count + 1, bin_count))
    for split, fit in enumerate(fits):
        for part, increasing in ((slice(split), True), (slice(split, None), False)):
            if len(means[part]):
                options = {"weights": bin_weight[part], "increasing": increasing}
                fit[part] = scipy.optimize.isotonic_regression(means[part], **options).x
    best_fit = fits[np.argmin((fits - means) ** 2 @ bin_weight)]
    endpoints = np.union1d(indptr[:-1], indptr[1:] - 1)
    return Polyline(x[endpoints], np.repeat(best_fit, np.diff(indptr))[endpoints])


def _fit_convex_regression(
    x: FloatArray, y: FloatArray, weight: FloatArray, knots: FloatArray, increasing: bool
) -> Polyline:
    """Fit a convex linear spline by non-negative least squares on the hinges max(x - knot, 0).

    The intercept is unconstrained, and so is the initial slope unless ``increasing``.
    """
    knot_count = len(knots)
    scaled_x, scaled_knots = ((v / 2 - x[0] / 2) / (x[-1] / 2 - x[0] / 2) for v in (x, knots))
    # In the basis of linear B-splines, the data enter only through a tridiagonal Gram matrix.
    segment = np.clip(np.searchsorted(knots, x, side="right") - 1, 0, knot_count - 2)
    segment_width = np.maximum(np.diff(scaled_knots), 1e-300)[segment]
    right_basis = np.clip((scaled_x - scaled_knots[segment]) / segment_width, 0, 1)
    right_basis[-1] = 1
    left_basis = 1 - right_basis

    def sum_by_knot(left_terms: FloatArray, right_terms: FloatArray) -> FloatArray:
        """Add each observation's two terms to the left and right knots of its segment."""
        left_sums = sum_by_code(segment, left_terms, knot_count)
        return left_sums + sum_by_code(segment + 1, right_terms, knot_count)

    left_weight, right_weight = weight * left_basis, weight * right_basis
    diagonal = sum_by_knot(left_weight * left_basis, right_weight * right_basis)
    superdiagonal = np.bincount(segment, left_weight * right_basis)
    cholesky_factor = scipy.linalg.cholesky(np.diag(diagonal) + np.diag(superdiagonal, 1))
    cross_products = sum_by_knot(left_weight * y, right_weight * y)
    response = scipy.linalg.solve_triangular(cholesky_factor, cross_products, trans="T")

    # Partial out the unconstrained columns (Frisch–Waugh–Lovell), then fit the hinges.
    basis = np.column_stack(
        [np.ones(knot_count), np.maximum(scaled_knots[:, None] - scaled_knots[:-1], 0)]
    )
    unconstrained, hinges = np.hsplit(cholesky_factor @ basis, [1 if increasing else 2])
    orthonormal = scipy.linalg.qr(unconstrained, mode="economic")[0]
    fitted = orthonormal @ (orthonormal.T @ response)
    if hinges.size:
        hinges = hinges - orthonormal @ (orthonormal.T @ hinges)
        hinges /= np.maximum(scipy.linalg.norm(hinges, axis=0), 1e-300)
        coefficients = scipy.optimize.nnls(hinges, response - fitted, maxiter=30 * knot_count)[0]
        fitted += hinges @ coefficients
    return Polyline(knots, scipy.linalg.solve_triangular(cholesky_factor, fitted))

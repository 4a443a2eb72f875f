"""Locate the extremum of a smooth curve as the zero of a local polynomial's derivative."""

from typing import NamedTuple

import numpy as np
import scipy
from numpy.polynomial import legendre

from uproctest._utils.arrays import FloatArray
from uproctest._utils.ranks import compute_midranks
from uproctest.covariance import create_covariance_estimator
from uproctest.kernels.estimand import CurveTarget
from uproctest.sample import Sample, compute_binary_scale
from uproctest.smoothing.binned_curve import approximate_y_midranks

POLYNOMIAL_DEGREES = (3, 4)  # a quadratic would bias an asymmetric peak toward its flatter side
CHECK_DEGREE = 7  # of the polynomial whose further terms test the fit
KINK_SPACING = 4  # in points of `EVALUATION_GRID`
MAX_LEVERAGE = 0.9  # keeps a leave-one-out residual finite
EVALUATION_GRID = np.linspace(-1, 1, 401)  # of the regressor, which is scaled to [-1, 1]


class ExtremumEstimate(NamedTuple):
    """The x of a maximum or minimum, and its confidence interval."""

    estimate: float
    low: float
    high: float


class _LegendreFit(NamedTuple):
    """A weighted least-squares fit on Legendre polynomials."""

    regressor: FloatArray
    grid_x: FloatArray  # the x at each point of `EVALUATION_GRID`
    coefficients: FloatArray
    residual_squares: float  # their weighted sum
    covariance: FloatArray  # of the coefficients, from leave-one-out (HC3) residuals
    df: float
    error_variance: float  # of independent errors that would give about the same covariance


def estimate_extremum(
    sample: Sample, target: CurveTarget, sign: int, alpha: float
) -> ExtremumEstimate:
    """Locate the maximum (``sign`` 1) or minimum (-1) in a ``sample`` known to contain one.

    The estimate is that of the highest degree, and the interval spans those of all degrees and any
    kink that fits about as well. If the polynomial does not fit, it spans the whole ``sample``.
    """
    y = sign * _transform_outcome(sample, target, sign)
    fits = [_fit_best_polynomial(sample, y, degree) for degree in POLYNOMIAL_DEGREES]
    estimates, lows, highs = np.transpose([_estimate_maximum(fit, alpha) for fit in fits])
    x = sample.x[:, 0]
    ends = np.concatenate([lows, highs, _find_plausible_kinks(fits[-1], y, sample.weight, alpha)])
    if _test_fit(_fit_best_polynomial(sample, y, CHECK_DEGREE)) <= alpha:
        ends = x[[0, -1]]
    # The curve is not identified between observed values of x, so round the bounds outward.
    return ExtremumEstimate(
        estimate=estimates[-1],
        low=x[np.searchsorted(x, ends.min(), side="right") - 1],
        high=x[np.searchsorted(x[:-1], ends.max())],
    )


def _estimate_maximum(fit: _LegendreFit, alpha: float) -> ExtremumEstimate:
    """Locate the maximum of a polynomial, with an interval that inverts t tests of its slope.

    The bounds are the nearest x with a significantly positive slope on the left, and a
    significantly negative slope on the right.
    """
    covariance, df, degree = fit.covariance, fit.df, len(fit.coefficients) - 1
    derivative_basis = legendre.legval(EVALUATION_GRID, legendre.legder(np.eye(degree + 1))).T
    slope = derivative_basis @ fit.coefficients
    variance = np.sum(derivative_basis @ covariance * derivative_basis, axis=1)
    stderr = np.sqrt(np.maximum(variance, 0))
    margin = scipy.special.stdtrit(max(df, 1), 1 - alpha / 2) * stderr

    # Search between the increase and the later decrease whose smaller |t| is largest.
    tvalue = slope / np.maximum(stderr, 1e-300)
    decrease_index = np.argmax(np.minimum(np.maximum.accumulate(tvalue), -tvalue))
    increase_index = np.argmax(tvalue[: decrease_index + 1])
    search_grid = EVALUATION_GRID[increase_index : decrease_index + 1]
    peak_index = increase_index + np.argmax(legendre.legval(search_grid, fit.coefficients))
    increasing = np.flatnonzero(slope[:peak_index] > margin[:peak_index])
    decreasing = peak_index + np.flatnonzero(slope[peak_index:] < -margin[peak_index:])
    low = fit.grid_x[increasing.max(initial=0)]
    high = fit.grid_x[decreasing.min(initial=len(EVALUATION_GRID) - 1)]
    return ExtremumEstimate(fit.grid_x[peak_index], low, high)


def _test_fit(fit: _LegendreFit) -> float:
    """Return the Wald p-value of the terms of ``fit`` beyond `POLYNOMIAL_DEGREES`."""
    extra = slice(POLYNOMIAL_DEGREES[-1] + 1, None)
    coefficients = fit.coefficients[extra]
    if not len(coefficients):
        return 1.0
    precision = np.linalg.pinv(fit.covariance[extra, extra], hermitian=True)
    statistic = coefficients @ precision @ coefficients / len(coefficients)
    return float(scipy.special.fdtrc(len(coefficients), max(fit.df, 1), max(statistic, 0)))


def _find_plausible_kinks(
    fit: _LegendreFit, y: FloatArray, weight: FloatArray, alpha: float
) -> FloatArray:
    """Return the x at which a peak with straight sides fits about as well as any, and as ``fit``.

    This inverts a likelihood ratio test, on the means of ``y`` between the points of a grid. It
    has two degrees of freedom, for the location and for the sides' curvature, which is not fitted.
    """
    bin_index = np.searchsorted(EVALUATION_GRID, fit.regressor)
    bin_weight = np.bincount(bin_index, weight)
    values = (fit.regressor, y, legendre.legval(fit.regressor, fit.coefficients))
    sums = np.array([np.bincount(bin_index, weight * value) for value in values])
    regressor, mean_y, fitted = sums[:, bin_weight > 0] / bin_weight[bin_weight > 0]
    root_weight = np.sqrt(bin_weight[bin_weight > 0])
    losses = []
    for kink in EVALUATION_GRID[::KINK_SPACING]:
        sides = -np.maximum([kink - regressor, regressor - kink], 0)
        terms = np.vstack([sides, np.ones_like(regressor), -np.ones_like(regressor)]) * root_weight
        losses.append(scipy.optimize.nnls(terms.T, mean_y * root_weight)[1] ** 2)
    least_loss = min(*losses, np.sum((root_weight * (mean_y - fitted)) ** 2))
    margin = 2 * scipy.special.fdtri(2, max(fit.df, 1), 1 - alpha) * fit.error_variance
    is_plausible = scipy.ndimage.binary_dilation(np.array(losses) <= least_loss + margin)
    return fit.grid_x[::KINK_SPACING][is_plausible]


def _transform_outcome(sample: Sample, target: CurveTarget, sign: int) -> FloatArray:
    """Return a variable whose conditional mean has its extremum at the same x as ``target``."""
    if target.ranks:
        return approximate_y_midranks(sample)
    if not target.quantiles:
        y_scale = compute_binary_scale(sample.y)
        return sample.y / y_scale - sample.y[0] / y_scale
    # With q the extreme value of the quantile curve, P(y > q | x) has its extremum at the same x.
    # Estimate q from five bins of x.
    bins = zip(np.array_split(sample.y, 5), np.array_split(sample.weight, 5), strict=True)
    quantiles = [
        np.quantile(y, target.quantiles[0], weights=weight, method="inverted_cdf")
        for y, weight in bins
        if len(y)
    ]
    return np.sign(sample.y - (max(quantiles) if sign > 0 else min(quantiles)))


def _fit_best_polynomial(sample: Sample, y: FloatArray, degree: int) -> _LegendreFit:
    """The curve may be smooth in x or, as in a long tail, in its mid-rank. Use the better fit."""
    distinct_x, counts = np.unique(sample.x[:, 0], return_counts=True)
    degree = min(degree, len(distinct_x) - 1)
    fits = []
    for candidate in (distinct_x / compute_binary_scale(distinct_x), compute_midranks(counts)):
        regressor = 2 * (candidate - candidate[0]) / (candidate[-1] - candidate[0]) - 1
        grid_x = np.interp(EVALUATION_GRID, regressor, distinct_x)
        fits.append(_fit_polynomial(sample, y, np.repeat(regressor, counts), degree, grid_x))
    return min(fits, key=lambda fit: fit.residual_squares)


def _fit_polynomial(
    sample: Sample, y: FloatArray, regressor: FloatArray, degree: int, grid_x: FloatArray
) -> _LegendreFit:
    sqrt_weight = np.sqrt(sample.weight)
    design_matrix = legendre.legvander(regressor, degree) * sqrt_weight[:, None]
    gram = design_matrix.T @ design_matrix
    linear_weights = design_matrix @ np.linalg.pinv(gram, 1e-12, hermitian=True)
    coefficients = linear_weights.T @ (sqrt_weight * y)
    residuals = sqrt_weight * y - design_matrix @ coefficients
    leverage = np.minimum(np.sum(linear_weights * design_matrix, axis=1), MAX_LEVERAGE)
    influence = (linear_weights * (residuals / (1 - leverage))[:, None]).T
    estimator = create_covariance_estimator(sample.design, len(sample))
    covariance, df = estimator.estimate_covariance_matrix(np.ascontiguousarray(influence))
    error_variance = max(np.trace(covariance @ gram), 0) / (degree + 1)
    return _LegendreFit(
        regressor,
        grid_x,
        coefficients,
        float(residuals @ residuals),
        covariance,
        df,
        error_variance,
    )

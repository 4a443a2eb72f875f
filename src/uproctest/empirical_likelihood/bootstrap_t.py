"""The default test and confidence interval: a bootstrap-t of the jackknife influence values.

Each hypothesized value gets a normal score z. The value is ``inflation(z) × z`` standard errors
from the estimate, where the inflation factor corrects for skewness and for few sampling units.
A kernel's `SecondOrderTerm`, if it has one, replaces this relation.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
lazy from scipy.optimize import brentq
lazy from scipy.special import ndtr, stdtrit

from uproctest import constants
from uproctest._utils.arrays import FloatArray
from uproctest.empirical_likelihood.fit import LikelihoodFit, compute_matrix_power
from uproctest.empirical_likelihood.resampling import compute_unit_totals, draw_resample_counts
from uproctest.empirical_likelihood.second_order import SecondOrderTerm
from uproctest.inference import distributions
from uproctest.inference.bootstrap import ResamplingOptions

MAX_NORMAL_SCORE = 37.0  # above which the normal tail probability underflows


class BootstrapTTest(NamedTuple):
    """The bootstrap-t test of one kernel's mean, in the units of the data."""

    estimate: float
    stderr: float
    bounds: FloatArray  # (lower, upper) of the parameter space
    df: float
    unit_count: int  # of resampled units
    draws: FloatArray | None  # of (estimate - true value) / stderr, sorted; None for Student's t
    second_order: SecondOrderTerm | None
    null_distribution: distributions.NullDistribution = distributions.ChiSquareDistribution(1)

    @property
    def bias_corrected_estimate(self) -> float:
        return self.estimate - (self.second_order.bias * self.stderr if self.second_order else 0.0)

    def compute_statistic(self, value: float) -> float:
        """Return the squared normal score of ``value``, or infinity outside the bounds."""
        error = (self.bias_corrected_estimate - value) / self.stderr
        lower, upper = self.bounds
        if not lower <= value <= upper or math.isinf(error):
            return math.inf

        def compute_score(z: float) -> float:
            inflation = self._compute_inflation(z, error)
            if self.second_order is None:
                return abs(error) / inflation
            return self.second_order.compute_normal_score(error, inflation)

        # The inflation factor depends on the score, so the score is a fixed point.
        return _find_root(lambda z: z - compute_score(z), MAX_NORMAL_SCORE) ** 2

    def compute_interval(self, alpha: float) -> tuple[float, float]:
        return self.invert_score(math.sqrt(self.null_distribution.compute_critical_value(alpha)))

    def invert_score(self, z: float) -> tuple[float, float]:
        """Return the lower and the upper value whose normal score is ``z``."""
        if not self.stderr:
            return self.estimate, self.estimate
        center = self.bias_corrected_estimate
        low, high = (center - self.stderr * self._find_error(z, sign) for sign in (1, -1))
        return float(np.clip(low, *self.bounds)), float(np.clip(high, *self.bounds))

    def _find_error(self, z: float, sign: int) -> float:
        """Return the studentized error of the given ``sign`` whose normal score is ``z``."""
        inflation = self._compute_inflation(z, sign)
        if (term := self.second_order) is None:
            return sign * z * inflation
        return sign * _find_root(
            lambda magnitude: term.compute_normal_score(sign * magnitude, inflation) - z, math.inf
        )

    def _compute_inflation(self, z: float, sign: float) -> float:
        """Return the bootstrap-t quantile in the tail of ``sign``, over the normal quantile ``z``.

        Beyond the resolution of the draws, the quantile keeps its last ratio to Student's.
        """
        z = max(z, 1e-6)
        tail_probability = ndtr(-z)
        ratio = 1.0
        if self.draws is not None:
            draw_count = len(self.draws)
            min_probability = constants.MIN_TAIL_DRAWS / (draw_count + 1)
            probability = np.clip(tail_probability, min_probability, constants.MAX_TAIL_PROBABILITY)
            index = (1 - probability if sign > 0 else probability) * (draw_count + 1) - 1
            quantile = np.interp(index, np.arange(draw_count), self.draws) * math.copysign(1, sign)
            t_quantile = -stdtrit(self.unit_count - 1, probability)
            ratio = np.clip(
                quantile / t_quantile, constants.MIN_QUANTILE_RATIO, constants.MAX_QUANTILE_RATIO
            )
        return float(ratio * abs(stdtrit(self.df, tail_probability)) / z)


def build_bootstrap_t_tests(
    fit: LikelihoodFit,
    resampling: ResamplingOptions,
    second_order_terms: list[SecondOrderTerm | None],
) -> list[BootstrapTTest]:
    """Return the test of each kernel."""
    totals = compute_unit_totals(fit.plain.influence, fit.problem.covariance, resampling.seed)
    t_draws = _draw_t_statistics(totals, fit.plain.mean[: fit.constraint_count], resampling)
    if fit.problem.treated is not None:  # symmetrize: either group's tail may be undersampled
        t_draws = np.sort(np.hstack([t_draws, -t_draws]), axis=1)
    estimates, stderrs = fit.rescale_estimates(fit.weighted)
    df = fit.weighted.df
    unit_count = totals.shape[1]
    return [
        BootstrapTTest(float(estimate), float(stderr), bounds, df, unit_count, draws, term)
        for estimate, stderr, bounds, draws, term in zip(
            estimates, stderrs, fit.layout.bounds, t_draws, second_order_terms, strict=True
        )
    ]


def _draw_t_statistics(
    totals: FloatArray, constraint_means: FloatArray, resampling: ResamplingOptions
) -> FloatArray:
    """Return kernels × draws sorted t statistics, from estimates × units ``totals``.

    Each is that of the intercept in a resample's regression of the kernel on the constraints.
    Below, g is the whitened constraints, and r the kernels' full-sample residuals on them.
    """
    d = len(constraint_means)
    unit_count = totals.shape[1]
    whitening = compute_matrix_power(totals[:d] @ totals[:d].T, -0.5)
    g = whitening.T @ totals[:d]
    population = np.vstack([g, totals[d:] - totals[d:] @ g.T @ g])
    # The constraints' means identify the undersampled tail. Without any, it is the longer tail.
    tail_scores = (
        [-constraint_means @ whitening @ g] * len(population)
        if d
        else population * np.sum(population**3, axis=1)[:, None]
    )
    pseudo_observation = np.array(
        [[_extrapolate_tail(*pair)] for pair in zip(population, tail_scores, strict=True)]
    )
    population = np.hstack([population, pseudo_observation])
    population -= population.mean(axis=1, keepdims=True)
    g, r = population[:d], population[d:]
    batches = []
    for counts in draw_resample_counts(unit_count, unit_count + 1, resampling):
        g_mean = counts @ g.T / unit_count
        r_mean = counts @ r.T / unit_count
        weighted_g = counts[:, None] * g
        gg_products = weighted_g @ g.T - unit_count * g_mean[:, :, None] * g_mean[:, None]
        gr_products = weighted_g @ r.T - unit_count * g_mean[:, :, None] * r_mean[:, None]
        slopes = np.linalg.solve(gg_products + 1e-10 * np.eye(d), gr_products)
        intercepts = r_mean - np.einsum("bd,bdk->bk", g_mean, slopes)
        total_squares = counts @ r.T**2 - unit_count * r_mean**2
        residual_squares = np.maximum(total_squares - np.sum(slopes * gr_products, axis=1), 1e-200)
        batches.append(intercepts / np.sqrt(residual_squares / (unit_count * (unit_count - 1))))
    return np.sort(np.vstack(batches).T, axis=1)


def _extrapolate_tail(values: FloatArray, tail_scores: FloatArray) -> float:
    """Return the value of a pseudo-observation beyond the units with the highest ``tail_scores``.

    A sample's tail is usually shorter than the population's, and so is its bootstrap's. For
    bounded data, whose extreme units are close together, the extrapolation is small.
    """
    order = np.argsort(-tail_scores, kind="stable")
    extreme, inner = order[0], order[min(constants.TAIL_SPACING_COUNT, len(order) // 2)]
    is_distinct = tail_scores[extreme] - tail_scores[inner] > 1e-9 * tail_scores[extreme]
    spacing = values[extreme] - values[inner]
    return float(values[extreme] + constants.TAIL_EXTRAPOLATION_FACTOR * is_distinct * spacing)


def _find_root(function: Callable[[float], float], upper_bound: float) -> float:
    """Return a root in [0, ``upper_bound``], given ``function(0) ≤ 0``; infinity if none is found.

    The bracket doubles until the sign changes, and Brent's method refines it.
    """
    low, high = 0.0, min(2.0, upper_bound)
    while not function(high) > 0:
        if high >= upper_bound:
            return math.inf
        low, high = high, min(2 * high, upper_bound)
    return float(brentq(function, low, high, xtol=1e-12))

"""The second-order term of the Hoeffding decomposition, which leads if the kernel is degenerate.

With a standard normal Z for each group of observations, an estimate's error is
``a'Z + Z'MZ - tr M``. For a = 0 that is the weighted χ² distribution of Theorem 2(ii) of Yuan, He,
Wang and Qin (2013), and for M = 0 the normal distribution. The data estimate M precisely, but a
only as ``a + 2MZ``. The error in |a|² is correlated with the estimate's own, so it is corrected by
regression under each hypothesized value, and no pretest chooses between the two distributions.
"""

import math
import operator
from functools import cache, partial
from typing import NamedTuple

import numpy as np
lazy from scipy.special import chdtrc, erf, ndtri

from uproctest import constants
from uproctest._utils.arrays import FloatArray, IntArray, sum_by_code
from uproctest._utils.compilation import compile_function
from uproctest.empirical_likelihood.fit import (
    LikelihoodFit,
    SortedPairProjector,
    compute_matrix_power,
)
from uproctest.empirical_likelihood.resampling import assign_random_groups
from uproctest.empirical_likelihood.stream import ValueChunks, apply_likelihood_weights
from uproctest.inference.bootstrap import ResamplingOptions


class SecondOrderTerm(NamedTuple):
    """The distribution of an estimate's bias-corrected error, in units of its standard error."""

    bias: float  # from the pairs within a group, as in a cluster
    linear_draws: FloatArray  # of a'Z / |a|
    quadratic_draws: FloatArray  # of Z'MZ - tr M
    linear_variance: float  # |a|², under the hypothesis that the error is 0
    variance_slope: float  # the decrease in |a|² for each unit of the hypothesized error
    is_degenerate: bool  # whether the data fail to reject a = 0

    def compute_normal_score(self, error: float, inflation: float) -> float:
        """Return the |z| with the same two-sided tail probability as ``error``.

        ``inflation`` scales the distribution, to the extent that the linear term's variance
        exceeds the quadratic term's.
        """
        clipped_error = np.clip(error, self.quadratic_draws.min(), self.quadratic_draws.max())
        linear_variance = self._estimate_linear_variance(clipped_error)
        quadratic_variance = float(self.quadratic_draws.var())
        excess = linear_variance - quadratic_variance
        dominance = excess / (linear_variance + quadratic_variance) if excess > 0 else 0
        error /= 1 + (inflation - 1) * dominance
        linear_scale = math.sqrt(self._estimate_linear_variance(error))
        error_knots = _compute_quantile_knots(
            linear_scale * self.linear_draws + self.quadratic_draws
        )
        score_knots = _compute_quantile_knots(self.linear_draws)
        if abs(error) >= error_knots[-1]:
            return float(score_knots[-1] * abs(error) / error_knots[-1])
        return float(np.interp(abs(error), error_knots, score_knots))

    def _estimate_linear_variance(self, error: float) -> float:
        """Return |a|² under the hypothesis that the estimate's error is ``error``."""
        return max(self.linear_variance - self.variance_slope * error, 0)


@cache
def _compute_rank_bin_edges(draw_count: int) -> IntArray:
    """Return the ranks of evenly spaced |z| from 0, while enough draws remain for a last bin."""
    max_score = -ndtri(min(constants.MIN_TAIL_DRAWS / draw_count, 1) / 2)
    scores = np.arange(0, max_score, 1 / constants.SECOND_ORDER_BINS_PER_SCORE)
    return np.union1d((draw_count * erf(scores / math.sqrt(2))).astype(int), [0, draw_count])


def _compute_quantile_knots(draws: FloatArray) -> FloatArray:
    """Return 0 and the mean of |draws| in each bin of ranks, which smooths the order statistics."""
    edges = _compute_rank_bin_edges(len(draws))
    return np.append(0, np.add.reduceat(np.sort(np.abs(draws)), edges[:-1]) / np.diff(edges))


def estimate_second_order_terms(
    fit: LikelihoodFit, resampling: ResamplingOptions
) -> list[SecondOrderTerm | None]:
    """Return each kernel's second-order term, or None where a bound shows it to be negligible."""
    d = fit.constraint_count
    covariance = fit.problem.covariance
    unit_sizes = np.bincount(covariance.sampling_unit)
    size_biased_mean = np.square(unit_sizes, dtype=float).sum() / covariance.row_count
    variance_bound = fit.weighted.higher_order_variance * size_biased_mean**2
    variance = fit.weighted.covariance.diagonal()
    is_needed = variance_bound > constants.NEGLIGIBLE_VARIANCE_FRACTION * variance
    estimate_indices = d + np.flatnonzero(is_needed[d:])
    terms: list[SecondOrderTerm | None] = [None] * len(fit.problem.kernels)
    if len(estimate_indices):
        group = assign_random_groups(
            covariance, constants.SECOND_ORDER_GROUP_COUNT, resampling.seed
        )
        rng = np.random.default_rng([resampling.seed, 4])
        signs = rng.choice(np.array([-1.0, 1.0]), (resampling.n_resamples, group.max() + 1))
        matrices = _sum_by_group_pair(fit, fit.weighted.linearization[estimate_indices], group)
        for j, pair_sums in zip(estimate_indices.tolist(), matrices, strict=True):
            terms[j - d] = _estimate_second_order_term(fit, j, pair_sums, group, signs)
    return terms


def _estimate_second_order_term(
    fit: LikelihoodFit,
    estimate_index: int,
    pair_sums: FloatArray,
    group: IntArray,
    signs: FloatArray,
) -> SecondOrderTerm | None:
    """Estimate a and M from groups × groups ``pair_sums``. Rademacher ``signs`` simulate Z."""
    n, m = fit.tuples.n, fit.tuples.order
    weight = np.ones(n) if fit.problem.weight is None else fit.problem.weight
    group_fractions = sum_by_code(group, weight / n)
    group_sums = pair_sums.sum(axis=1)
    a = 2 * group_sums / (m - 1)
    # Double centering gives M.
    matrix = (
        pair_sums - np.outer(group_fractions, group_sums) - np.outer(group_sums, group_fractions)
    )
    # The diagonal omits each observation's pair with itself, so centering subtracts too much there.
    self_pair_fractions = sum_by_code(group, (weight / n) ** 2) / group_fractions
    bias = np.trace(matrix) + 2 * group_sums @ self_pair_fractions
    np.fill_diagonal(matrix, 0)
    stderr = math.sqrt(fit.weighted.covariance[estimate_index, estimate_index])
    # The grouped jackknife is imprecise and ignores strata, so it supplies only variance ratios.
    grouped_variance = float(max(a @ a, 2 * np.sum(matrix**2)))
    if not grouped_variance > 0:
        return None

    # The likelihood weights separate Z's projection on the constraints, which is observed.
    hat_matrix, observed_z = _regress_on_constraints(fit, group)
    projected = matrix @ hat_matrix
    quadratic_form = matrix - projected - projected.T + 2 * hat_matrix @ projected
    residual_form = quadratic_form - quadratic_form @ hat_matrix
    a -= 2 * quadratic_form @ observed_z
    observed_error = observed_z @ quadratic_form @ observed_z - np.trace(projected)

    squared_norm = a @ a
    direction = a / math.sqrt(squared_norm) if squared_norm else np.full(len(a), len(a) ** -0.5)
    # Regress the error in |a|² on the estimate's. The divisor restores M's diagonal to a'Ma.
    off_diagonal_fraction = 1 - min(np.sum(direction**4), constants.MAX_LEVERAGE)
    cross_moment = a @ matrix @ a / off_diagonal_fraction
    quadratic_variance = 2 * np.sum(residual_form**2)
    cubic_trace = np.sum(residual_form @ residual_form * residual_form.T)
    slope = (4 * cross_moment + 8 * cubic_trace) / (squared_norm + quadratic_variance + 1e-300)
    # M counts terms above the second order, and tuple sampling, more often than the error does.
    overcount = math.comb(m - 1, 2) / float(fit.tuples.size) if fit.tuples.sampled else 0.0
    overcount += math.perm(m, 3) / math.perm(n, 3)
    tuple_variance = fit.weighted.tuple_covariance[estimate_index, estimate_index]
    linear_variance = (
        squared_norm - 2 * quadratic_variance + slope * observed_error + overcount * tuple_variance
    )
    return SecondOrderTerm(
        bias=float(bias / stderr),
        linear_draws=signs @ direction,
        quadratic_draws=np.sum(signs @ quadratic_form * signs, axis=1) / stderr,
        linear_variance=float(linear_variance / grouped_variance),
        variance_slope=float(slope * stderr / grouped_variance),
        is_degenerate=_is_degenerate(grouped_variance, quadratic_form, n),
    )


def _regress_on_constraints(fit: LikelihoodFit, group: IntArray) -> tuple[FloatArray, FloatArray]:
    """Return the groups' hat matrix on the constraints, and E[Z | the constraints' means]."""
    d = fit.constraint_count
    influence = fit.weighted.influence[:d]
    totals = np.array([sum_by_code(group, values) for values in influence])
    totals = totals.reshape(d, group.max() + 1)
    # The part of the constraints' covariance over tuples that their projections do not explain.
    remainder = (
        fit.weighted.tuple_covariance[:d, :d] * fit.tuples.order / fit.tuples.n
        - influence @ influence.T
    )
    covariance = totals @ totals.T + compute_matrix_power(remainder, 1)
    coefficients = totals.T @ compute_matrix_power(covariance, -1)
    return coefficients @ totals, coefficients @ fit.plain.mean[:d]


def _is_degenerate(squared_norm: float, matrix: FloatArray, nobs: int) -> bool:
    """Return whether ``|a + 2MZ|²`` fails to reject a = 0, by Satterthwaite's approximation."""
    squared_matrix = matrix @ matrix
    null_mean = 4 * np.trace(squared_matrix)
    if not null_mean > 0:
        return False
    df = (null_mean / 4) ** 2 / np.sum(squared_matrix**2)
    # The critical value diverges slowly, so that both error rates vanish in large samples.
    critical_value = max(3.84, 1.5 * math.log(nobs))
    return bool(chdtrc(df, df * squared_norm / null_mean) > chdtrc(1, critical_value))


def _sum_by_group_pair(
    fit: LikelihoodFit, linearization: FloatArray, group: IntArray
) -> FloatArray:
    """Return estimates × groups × groups sums of the tuples' contributions to the error.

    A tuple adds half its contribution for each ordered pair of its observations.
    """
    group_count = int(group.max()) + 1
    if fit.uses_sorting:
        projector = SortedPairProjector(fit.layout.columns)
        projections = (
            linearization @ projector.compute_projections((group == g).astype(float))
            for g in range(group_count)
        )
        by_partner = [[sum_by_code(group, values) for values in rows] for rows in projections]
        return np.stack(by_partner, axis=1) / 2
    sums = fit.stream.map_reduce(
        partial(_sum_chunks_by_group_pair, fit.multipliers, linearization, group),
        operator.add,
        result_size=len(linearization) * group_count**2,
    )
    return (sums + sums.transpose(0, 2, 1)) / 2


def _sum_chunks_by_group_pair(
    multipliers: FloatArray, linearization: FloatArray, group: IntArray, chunks: ValueChunks
) -> FloatArray:
    sums = np.zeros((len(linearization), group.max() + 1, group.max() + 1))
    for block, values in chunks:
        apply_likelihood_weights(multipliers, values)
        for contributions, matrix in zip(linearization @ values, sums, strict=True):
            _add_group_pairs(block.runs, contributions, group, matrix)
    return sums


@compile_function
def _add_group_pairs(runs: IntArray, values: FloatArray, group: IntArray, out: FloatArray) -> None:
    """Add each tuple's value to ``out[group[i], group[j]]``, once for each unordered pair in it."""
    order = runs.shape[1] - 1
    offset = 0
    for run in runs:
        run_values = values[offset : offset + run[order]]
        for p in range(1, order):
            row = out[group[run[p]]]
            for t in range(len(run_values)):
                row[group[run[0] + t]] += run_values[t]
            for q in range(1, p):
                row[group[run[q]]] += run_values.sum()
        offset += len(run_values)

"""Permutation moments of the sign kernels: those of ``½ Σ α_ij β_ij`` over permutations of y.

This is a generalized correlation coefficient (Daniels 1944), with

    α_ij = (w_i / v_i) (w_j / v_j) sign(x_i - x_j)
    β_ij = v_i v_j sign(y_i - y_j)

where w is the window weight and v the informative weight, the factor of the sampling weight that
depends on y. A and B are the row sums of α and β. y is permuted within each window.
"""

from typing import NamedTuple

import numpy as np

from uproctest._utils.arrays import FloatArray, IntArray
from uproctest._utils.compilation import compile_loop, compile_subroutine
from uproctest.grid.windows import WindowWeights, allocate_workspace
from uproctest.kernels.base import NullMoments

# Without ties or weights, the excess kurtosis of Kendall's tau is that of its linear part plus
# 2.4/k, and a fraction 0.5/k of its variance is nonlinear.
KURTOSIS_PER_NONLINEAR_FRACTION = 2.4 / 0.5


class RowSumMoments(NamedTuple):
    """Power sums of the matrix a and its row sums A (or of b and B), for each window."""

    pair_squares: FloatArray  # Σα² over ordered pairs
    second: FloatArray  # ΣA²
    fourth: FloatArray  # ΣA⁴


class RegressorSums(NamedTuple):
    """The sums of a sign kernel that do not involve y.

    The first two fields have one value for each entry of `WindowWeights`, and the others one for
    each window.
    """

    linear_weight: FloatArray  # w_i Σ_j w_j sign(x_i - x_j)
    denominator_projection: FloatArray  # w_i Σ_j w_j 1{x_i ≠ x_j}
    denominator: FloatArray  # Σ w_i w_j over the pairs with x_i < x_j
    nobs: FloatArray
    x_moments: RowSumMoments  # of the matrix a


def compute_regressor_sums(
    window_weights: WindowWeights,
    tie_group: IntArray,
    observation_count: FloatArray,
    informative_weight: FloatArray,
) -> RegressorSums:
    entry_count = len(window_weights.indices)
    denominator, nobs, *moments = np.empty((5, len(window_weights.indptr) - 1))
    sums = RegressorSums(
        np.empty(entry_count), np.empty(entry_count), denominator, nobs, RowSumMoments(*moments)
    )
    left, right, ignorable_weight = allocate_workspace(window_weights, 3)
    _fill_regressor_sums(
        window_weights,
        tie_group,
        observation_count,
        informative_weight,
        left,
        right,
        ignorable_weight,
        sums,
    )
    return sums


def compute_permutation_moments(
    nobs: FloatArray, x_moments: RowSumMoments, y_moments: RowSumMoments
) -> NullMoments:
    """Return the exact permutation variance, with the kurtosis of the linear part.

    The linear part is ``Σ A_i B_i / k``, for k = ``nobs``. The kurtosis includes a correction for
    the nonlinear part. All moments are zero where x or y is constant.
    """
    variance, excess_kurtosis = np.zeros((2, len(nobs)))
    _fill_permutation_moments(nobs, x_moments, y_moments, variance, excess_kurtosis)
    return NullMoments(variance, excess_kurtosis)


@compile_loop
def fill_exclusive_sums(
    values: FloatArray, tie_group: IntArray, left: FloatArray, right: FloatArray
) -> None:
    """Write to ``left`` and ``right`` the sums of ``values`` over lower and higher tie groups."""
    last = np.uint64(len(values) - 1)
    left_sum = right_sum = prefix_sum = suffix_sum = 0.0
    left_group, right_group = tie_group[0], tie_group[last]
    for i in range(np.uint64(len(values))):
        j = last - i
        if tie_group[i] != left_group:
            left_sum = prefix_sum
            left_group = tie_group[i]
        if tie_group[j] != right_group:
            right_sum = suffix_sum
            right_group = tie_group[j]
        left[i], right[j] = left_sum, right_sum
        prefix_sum += values[i]
        suffix_sum += values[j]


@compile_subroutine
def fill_row_sum_moments(
    weights: FloatArray,
    observation_count: FloatArray,
    tie_group: IntArray,
    left: FloatArray,
    right: FloatArray,
    out: RowSumMoments,
    window: int,
) -> None:
    """Write to index ``window`` of ``out`` the moments of ``w_i w_j sign(group_i - group_j)``.

    Each of ``weights`` is the total of ``observation_count`` equal weights w. ``tie_group`` is
    sorted, and ``left`` and ``right`` are workspace.
    """
    fill_exclusive_sums(weights, tie_group, left, right)
    pair_squares = second = fourth = 0.0
    left_squares = prefix_squares = 0.0
    current_group = tie_group[0]
    for i in range(np.uint64(len(weights))):
        mean_weight = weights[i] / observation_count[i]
        if tie_group[i] != current_group:
            left_squares = prefix_squares
            current_group = tie_group[i]
        prefix_squares += mean_weight * weights[i]
        pair_squares += mean_weight * weights[i] * left_squares
        row_sum = mean_weight * (left[i] - right[i])
        square = observation_count[i] * row_sum * row_sum
        second += square
        fourth += square * row_sum * row_sum
    out.pair_squares[window] = 2 * pair_squares
    out.second[window] = second
    out.fourth[window] = fourth


@compile_loop
def _fill_permutation_moments(
    nobs: FloatArray,
    a: RowSumMoments,
    b: RowSumMoments,
    variance: FloatArray,
    excess_kurtosis: FloatArray,
) -> None:
    """Evaluate F and γ₄ of docs/formulas.md, where ``a4`` and ``b4`` are K_A and K_B."""
    for c in range(len(nobs)):
        k = nobs[c] if nobs[c] > 4 else 4.0  # the kurtosis divides by k - 3
        a2, b2 = a.second[c], b.second[c]
        null_variance = (
            (a2 - a.pair_squares[c]) * (b2 - b.pair_squares[c]) / (k * (k - 1) * (k - 2))
        )
        null_variance += a.pair_squares[c] * b.pair_squares[c] / (2 * k * (k - 1))
        if not (a2 > 0 and b2 > 0 and null_variance > 0):
            continue
        a4 = k * (k + 1) * (a.fourth[c] / a2 / a2) - 3 * (k - 1)
        b4 = k * (k + 1) * (b.fourth[c] / b2 / b2) - 3 * (k - 1)
        nonlinear_fraction = 1 - a2 * b2 / (k * k * (k - 1)) / null_variance
        variance[c] = null_variance
        excess_kurtosis[c] = (k - 1) * a4 * b4 / (k * (k + 1) * (k - 2) * (k - 3)) - 6 / (k + 1)
        excess_kurtosis[c] += (
            KURTOSIS_PER_NONLINEAR_FRACTION * nonlinear_fraction * (nonlinear_fraction > 0)
        )


@compile_loop
def _fill_regressor_sums(
    window_weights: WindowWeights,
    tie_group: IntArray,
    observation_count: FloatArray,
    informative_weight: FloatArray,
    left: FloatArray,
    right: FloatArray,
    ignorable_weight: FloatArray,
    out: RegressorSums,
) -> None:
    """Fill ``out``. ``left``, ``right`` and ``ignorable_weight`` (w / v) are workspace."""
    indptr = window_weights.indptr
    for c in range(len(out.denominator)):
        first_entry = np.uint64(indptr[c])
        first_row = np.uint64(window_weights.indices[indptr[c]])
        w = window_weights.weights[first_entry : indptr[c + 1]]
        fill_exclusive_sums(w, tie_group[first_row:], left, right)
        denominator = nobs = 0.0
        for i in range(np.uint64(len(w))):
            out.linear_weight[first_entry + i] = w[i] * (left[i] - right[i])
            out.denominator_projection[first_entry + i] = w[i] * (left[i] + right[i])
            ignorable_weight[i] = w[i] / informative_weight[first_row + i]
            denominator += w[i] * left[i]
            nobs += observation_count[first_row + i]
        out.denominator[c] = denominator
        out.nobs[c] = nobs
        fill_row_sum_moments(
            ignorable_weight[: len(w)],
            observation_count[first_row:],
            tie_group[first_row:],
            left,
            right,
            out.x_moments,
            c,
        )

"""The built-in kernels of order 2: evaluated on given pairs, or summed over all by sorting."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from uproctest._utils.arrays import FloatArray, IntArray, label_runs
from uproctest._utils.compilation import compile_function
from uproctest._utils.inlining import compile_inline
from uproctest._utils.ranks import compute_dense_ranks
from uproctest.kernels import kendall_sweep
from uproctest.tuples.kernel import BuiltinLoop, KernelLoop, TupleKernel, iterate_tuples

# Maps weights w to the row sums of the kernel matrix: Σ w_j h(i, j) over j ≠ i, for each i.
type RowSumFunction = Callable[[FloatArray], FloatArray]


class NamedKernel(NamedTuple):
    """A kernel that `u_statistic` accepts by name."""

    title: str
    column_count: int  # leading columns of the data that it reads
    loop: KernelLoop
    bind_row_sums: Callable[[FloatArray], RowSumFunction]  # to a table sorted by its first column
    bounds: tuple[float, float]  # of the estimand
    is_relative: bool = False  # whether the estimand is divided by twice the mean
    # If so, the second column is the treatment, and the mean is over pairs from different groups.
    is_two_sample: bool = False

    def create_kernel(self, name: str, shift: float = 0.0) -> TupleKernel:
        """Return the kernel minus ``shift``, which is its known mean if it is a constraint."""
        return TupleKernel(name, 2, BuiltinLoop.from_function(self.loop), (shift,))


# Each of these writes h(pair) - shift to out[0, t]. ``pair`` is observations × variables.


@compile_inline
def _write_half_product(pair: FloatArray, shift: tuple[float], out: FloatArray, t: int) -> None:
    last = pair.shape[1] - 1
    out[0, t] = (pair[0, 0] - pair[1, 0]) * (pair[0, last] - pair[1, last]) / 2 - shift[0]


@compile_inline
def _write_distance(pair: FloatArray, shift: tuple[float], out: FloatArray, t: int) -> None:
    out[0, t] = abs(pair[0, 0] - pair[1, 0]) - shift[0]


@compile_inline
def _write_nonpositive_sum(pair: FloatArray, shift: tuple[float], out: FloatArray, t: int) -> None:
    out[0, t] = (pair[0, 0] <= -pair[1, 0]) - shift[0]


@compile_inline
def _write_concordance(pair: FloatArray, shift: tuple[float], out: FloatArray, t: int) -> None:
    out[0, t] = np.sign(pair[0, 0] - pair[1, 0]) * np.sign(pair[0, 1] - pair[1, 1]) - shift[0]


@compile_inline
def _write_exceedance(pair: FloatArray, shift: tuple[float], out: FloatArray, t: int) -> None:
    contrast = np.sign(pair[0, 1] - pair[1, 1])
    out[0, t] = (abs(contrast) + contrast * np.sign(pair[0, 0] - pair[1, 0])) / 2 - shift[0]


@compile_function
def _evaluate_mann_whitney(
    runs: IntArray, table: FloatArray, shift: tuple[float], out: FloatArray
) -> None:
    iterate_tuples(_write_exceedance, 2, 2, runs, table, shift, out)


@compile_function
def _evaluate_variance(
    runs: IntArray, table: FloatArray, shift: tuple[float], out: FloatArray
) -> None:
    iterate_tuples(_write_half_product, 2, 1, runs, table, shift, out)


@compile_function
def _evaluate_gini(runs: IntArray, table: FloatArray, shift: tuple[float], out: FloatArray) -> None:
    iterate_tuples(_write_distance, 2, 1, runs, table, shift, out)


@compile_function
def _evaluate_wilcoxon(
    runs: IntArray, table: FloatArray, shift: tuple[float], out: FloatArray
) -> None:
    iterate_tuples(_write_nonpositive_sum, 2, 1, runs, table, shift, out)


@compile_function
def _evaluate_kendall(
    runs: IntArray, table: FloatArray, shift: tuple[float], out: FloatArray
) -> None:
    iterate_tuples(_write_concordance, 2, 2, runs, table, shift, out)


@compile_function
def _evaluate_covariance(
    runs: IntArray, table: FloatArray, shift: tuple[float], out: FloatArray
) -> None:
    iterate_tuples(_write_half_product, 2, 2, runs, table, shift, out)


def _bind_product_sums(table: FloatArray) -> RowSumFunction:
    return partial(_sum_half_products, table[0], table[-1])


def _bind_distance_sums(table: FloatArray) -> RowSumFunction:
    return partial(_sum_distances, table[0])


def _bind_wilcoxon_sums(table: FloatArray) -> RowSumFunction:
    return partial(_count_nonpositive_sums, table[0])


def _bind_concordance_sums(table: FloatArray) -> RowSumFunction:
    x, y = table[0], table[1]
    x_ranks = label_runs(x).view(np.uint32)
    return partial(
        kendall_sweep.compute_concordances, compute_dense_ranks(y).view(np.uint32), x_ranks
    )


def _bind_exceedance_sums(table: FloatArray) -> RowSumFunction:
    """Kendall's kernel is ±1 on the pairs from different groups, and half of (Δd)² counts them."""
    sum_concordances, sum_half_squares = (
        _bind_concordance_sums(table),
        _bind_product_sums(table[1:]),
    )
    return lambda weights: sum_concordances(weights) / 2 + sum_half_squares(weights)


@compile_function
def _sum_half_products(x: FloatArray, y: FloatArray, w: FloatArray) -> FloatArray:
    """Return ``Σ w_j (x_i - x_j)(y_i - y_j) / 2`` for each i, by a corrected two-pass algorithm."""
    total_weight = w.sum()
    x_mean, y_mean = 0.0, 0.0
    for i in range(len(w) if total_weight else 0):
        x_mean += w[i] * x[i] / total_weight
        y_mean += w[i] * y[i] / total_weight
    out = np.empty(len(w))
    cross_product = 0.0
    x_error, y_error = 0.0, 0.0  # sums of deviations: not 0, because the means are rounded
    for i in range(len(w)):
        cross_product += w[i] * (x[i] - x_mean) * (y[i] - y_mean)
        x_error += w[i] * (x[i] - x_mean)
        y_error += w[i] * (y[i] - y_mean)
    for i in range(len(w)):
        dx, dy = x[i] - x_mean, y[i] - y_mean
        out[i] = (total_weight * dx * dy - dx * y_error - dy * x_error + cross_product) / 2
    return out


@compile_function
def _sum_distances(x: FloatArray, w: FloatArray) -> FloatArray:
    """Return ``Σ w_j |x_i - x_j|`` for each i of sorted x, by a prefix sum from each end."""
    out = np.zeros(len(x))
    for step in (1, -1):
        i = 0 if step > 0 else len(x) - 1
        cumulative_weight, distance_sum = 0.0, 0.0
        for _ in range(len(x) - 1):
            cumulative_weight += w[i]
            distance_sum += cumulative_weight * abs(x[i + step] - x[i])
            i += step
            out[i] += distance_sum
    return out


@compile_function
def _count_nonpositive_sums(x: FloatArray, w: FloatArray) -> FloatArray:
    """Return ``Σ w_j 1{x_i + x_j ≤ 0}`` over j ≠ i, for each i of sorted x, by two pointers."""
    out = np.empty(len(x))
    j = 0
    cumulative_weight = 0.0
    for i in range(len(x) - 1, -1, -1):
        while j < len(x) and x[j] <= -x[i]:
            cumulative_weight += w[j]
            j += 1
        out[i] = cumulative_weight - w[i] * (i < j)
    return out


_NONNEGATIVE = (0.0, np.inf)
NAMED_KERNELS = {
    "variance": NamedKernel("variance", 1, _evaluate_variance, _bind_product_sums, _NONNEGATIVE),
    "gini": NamedKernel(
        "Gini mean difference", 1, _evaluate_gini, _bind_distance_sums, _NONNEGATIVE
    ),
    "gini_coefficient": NamedKernel(
        "Gini coefficient", 1, _evaluate_gini, _bind_distance_sums, _NONNEGATIVE, is_relative=True
    ),
    "wilcoxon": NamedKernel(
        "Wilcoxon P(X1 + X2 <= 0)", 1, _evaluate_wilcoxon, _bind_wilcoxon_sums, (0.0, 1.0)
    ),
    "mann_whitney": NamedKernel(
        "Mann-Whitney AUC",
        1,
        _evaluate_mann_whitney,
        _bind_exceedance_sums,
        (0.0, 1.0),
        is_two_sample=True,
    ),
    "kendall": NamedKernel(
        "Kendall's tau-a", 2, _evaluate_kendall, _bind_concordance_sums, (-1.0, 1.0)
    ),
    "covariance": NamedKernel(
        "covariance", 2, _evaluate_covariance, _bind_product_sums, (-np.inf, np.inf)
    ),
}

"""Weighted Kendall sums of all k rows of a window in O(k log k).

A sweep in increasing y inserts each row's weight into a segment tree indexed by the rank of x.
"""

from typing import NamedTuple

import numpy as np

from uproctest._utils.arrays import FloatArray, IntArray
from uproctest._utils.compilation import compile_function, compile_loop, compile_subroutine
from uproctest._utils.projection import compute_dot_product
from uproctest.grid.windows import WindowWeights, allocate_workspace
from uproctest.kernels.null_moments.permutation_moments import RowSumMoments, fill_row_sum_moments
from uproctest.kernels.window_sorting import transpose_windows

_SIBLING_SIGN = np.array([-1.0, 1.0])  # for a left child and for a right child


class KendallSums(NamedTuple):
    """Sums of ``h_ij = w_i w_j sign(x_i - x_j) sign(y_i - y_j)``."""

    numerator_projection: FloatArray  # Σ_j h_ij, for each entry of `WindowWeights`
    numerator: FloatArray  # Σh over each window's unordered pairs
    numerator_squares: FloatArray  # Σh² over the same pairs
    y_moments: RowSumMoments  # of the matrix b in `permutation_moments`


class _SweepWorkspace(NamedTuple):
    """Buffers for one window. All but ``tree`` hold its rows in increasing y."""

    x_rank: IntArray
    y_rank: IntArray  # without ties, unless the caller overwrites it
    weight: FloatArray
    lower_sums: FloatArray  # the output of `_fill_lower_sums`
    tree: FloatArray


def compute_kendall_sums(
    window_weights: WindowWeights,
    tie_group: IntArray,
    y_rank: IntArray,
    informative_weight: FloatArray,
    linear_weight: FloatArray,
) -> KendallSums:
    """Return each window's Kendall sums, given the ``linear_weight`` of its `RegressorSums`."""
    numerator, numerator_squares, *moments = np.empty((5, len(window_weights.indptr) - 1))
    sums = KendallSums(
        np.empty(len(linear_weight)), numerator, numerator_squares, RowSumMoments(*moments)
    )
    order = transpose_windows(window_weights).sort_entries(y_rank)
    _fill_kendall_sums(
        window_weights,
        order,
        tie_group,
        y_rank,
        informative_weight,
        linear_weight,
        _allocate_sweep_workspace(window_weights),
        allocate_workspace(window_weights, 5),
        sums,
    )
    return sums


def compute_numerators(
    window_weights: WindowWeights, tie_group: IntArray, y_ranks: IntArray
) -> FloatArray:
    """Return `KendallSums.numerator` for each row of ``y_ranks``, which must have no ties."""
    membership = transpose_windows(window_weights)
    workspace = _allocate_sweep_workspace(window_weights)
    numerators = np.empty((len(y_ranks), len(window_weights.indptr) - 1))
    for y_rank, out in zip(y_ranks, numerators, strict=True):
        order = membership.sort_entries(y_rank)
        _fill_numerators(window_weights, order, tie_group, workspace, out)
    return numerators


@compile_function
def compute_concordances(x_rank: IntArray, y_rank: IntArray, weight: FloatArray) -> FloatArray:
    """Return each row's ``Σ_j w_j sign(x_i - x_j) sign(y_i - y_j)``; ``y_rank`` must be sorted."""
    rank_count = x_rank.max() + 1
    concordances = np.empty(len(weight))
    _fill_lower_sums(x_rank, y_rank, weight, rank_count, np.empty(4 * rank_count), concordances)
    sign_sums = _compute_sign_sums(x_rank, weight, rank_count)
    for i in range(len(weight)):
        concordances[i] -= sign_sums[x_rank[i]]
    return concordances


def compute_simplex_projections(
    x: FloatArray,
    y: FloatArray,
    weight: FloatArray,
    tie_group: IntArray,
    x_error: float,
    y_error: float,
) -> FloatArray:
    """Return each row's sum of ``sign f[i,j,l] w_i w_j w_l`` over the triples of one window.

    The second divided difference ``f[i,j,l]`` has the sign of ``(s_il - s_ij)(x_l - x_j)``, where
    s is the slope from the anchor row i, so each row needs one Kendall sum. Slopes are tied if
    the rounding errors ``x_error`` and ``y_error`` can explain their difference.
    """
    projections = np.empty(len(x))
    chunk_size = max(1, 2**16 // len(x))
    for first_anchor in range(0, len(x), chunk_size):
        slopes = _compute_slopes(x, y, first_anchor, min(first_anchor + chunk_size, len(x)))
        order = np.argsort(slopes)
        _fill_simplex_projections(
            slopes, order, x, weight, tie_group, x_error, y_error, first_anchor, projections
        )
    return projections


def _allocate_sweep_workspace(window_weights: WindowWeights) -> _SweepWorkspace:
    weight, lower_sums = allocate_workspace(window_weights, 2)
    capacity = len(weight)
    x_rank, y_rank = np.empty(capacity, np.uint32), np.arange(capacity, dtype=np.int32)
    return _SweepWorkspace(x_rank, y_rank, weight, lower_sums, np.empty(4 * capacity))


@compile_subroutine
def _fill_lower_sums(
    x_rank: IntArray,
    y_rank: IntArray,
    weight: FloatArray,
    rank_count: int,
    tree: FloatArray,
    out: FloatArray,
) -> None:
    """Write to ``out`` the sum of ``w_j sign(x_i - x_j)`` over y_j < y_i plus that over y_j ≤ y_i.

    Subtracting the sum over all j gives row i's concordance. ``y_rank`` is sorted, ``x_rank`` is
    below ``rank_count``, and ``tree`` is workspace of length ``4 * rank_count``.
    """
    # Node i holds the total weight of its subtree, and has the children 2i and 2i + 1. All paths
    # from a leaf to the root have the same length, which avoids branch mispredictions.
    depth, row_count, one = 1, np.uint64(len(x_rank)), np.uint64(1)
    while 1 << depth < rank_count:
        depth += 1
    has_ties = False
    for i in range(row_count - one):
        has_ties |= y_rank[i] == y_rank[i + one]
    # A row meets the earlier rows of its tie in y. A second sweep reverses each tie.
    for is_reversed in range(1 + has_ties):
        for i in range(2 << depth):
            tree[i] = 0.0
        start = stop = np.uint64(0)
        for i in range(row_count):
            row = np.uint64(i)
            if is_reversed:
                start = row if row == stop else start
                while stop < row_count and y_rank[stop] == y_rank[row]:
                    stop += one
                row = start + stop - one - row
            node, increment = np.uint64(1 << depth) + x_rank[row], weight[row]
            sign_sum = 0.0
            for _ in range(depth):
                sign_sum += tree[node ^ one] * _SIBLING_SIGN[node & one]
                tree[node] += increment
                node >>= one
            out[row] = out[row] / 2 + sign_sum if is_reversed else 2 * sign_sum


@compile_function
def _compute_sign_sums(x_rank: IntArray, weight: FloatArray, rank_count: int) -> FloatArray:
    """Return ``Σ_j w_j sign(rank - x_rank[j])`` for each rank below ``rank_count``."""
    sums = np.zeros(rank_count)
    total_weight = 0.0
    for i in range(len(x_rank)):
        sums[x_rank[i]] += weight[i]
        total_weight += weight[i]
    left_weight = 0.0
    for rank in range(rank_count):
        tied_weight = sums[rank]
        sums[rank] = 2 * left_weight + tied_weight - total_weight
        left_weight += tied_weight
    return sums


@compile_loop
def _fill_numerators(
    window_weights: WindowWeights,
    order: IntArray,
    tie_group: IntArray,
    workspace: _SweepWorkspace,
    out: FloatArray,
) -> None:
    """Write each window's Σh to ``out``, given the ``order`` of its entries in an untied y."""
    for c in range(len(out)):
        row_count = _sweep_window(window_weights, c, order, tie_group, workspace)
        out[c] = compute_dot_product(workspace.weight[:row_count], workspace.lower_sums) / 2


@compile_subroutine
def _sweep_window(
    window_weights: WindowWeights,
    window: int,
    order: IntArray,
    tie_group: IntArray,
    workspace: _SweepWorkspace,
) -> int:
    """Fill the ``x_rank``, ``weight`` and ``lower_sums`` of ``workspace``; return the row count."""
    indptr, indices, weights = window_weights
    x_rank, y_rank, w, lower_sums, tree = workspace
    first_entry = np.uint64(indptr[window])
    row_count: int = indptr[window + 1] - indptr[window]
    first_group = tie_group[indices[first_entry]]
    rank_count = tie_group[indices[indptr[window + 1] - 1]] - first_group + 1
    for i in range(np.uint64(row_count)):
        entry = order[first_entry + i]
        x_rank[i], w[i] = tie_group[indices[entry]] - first_group, weights[entry]
    _fill_lower_sums(x_rank[:row_count], y_rank, w, rank_count, tree, lower_sums)
    return row_count


@compile_loop
def _fill_kendall_sums(
    window_weights: WindowWeights,
    order: IntArray,
    tie_group: IntArray,
    row_y_rank: IntArray,
    informative_weight: FloatArray,
    linear_weight: FloatArray,
    workspace: _SweepWorkspace,
    buffers: FloatArray,
    out: KendallSums,
) -> None:
    """Fill ``out``, given the ``order`` of the entries in y. `permutation_moments` has w and v.

    ``buffers`` has five rows, each as long as the largest window.
    """
    indptr, indices = window_weights.indptr, window_weights.indices
    x_rank, y_rank, w, lower_sums, _ = workspace
    v, ones, left, right = buffers[0], buffers[1], buffers[2], buffers[3]
    lower_squares_by_x = buffers[4]  # Σw² over the rows with a lower y, for each rank of x
    for c in range(len(out.numerator)):
        entries = order[indptr[c] : indptr[c + 1]]
        for i in range(len(entries)):
            y_rank[i] = row_y_rank[indices[entries[i]]]
            v[i] = informative_weight[indices[entries[i]]]
            ones[i], lower_squares_by_x[i] = 1.0, 0.0
        row_count = _sweep_window(window_weights, c, order, tie_group, workspace)
        fill_row_sum_moments(v[:row_count], ones, y_rank, left, right, out.y_moments, c)

        # Σh² pairs each row with those that have a lower y, less those that are tied in x.
        projection_sum = numerator_squares = lower_squares = 0.0
        y_varies = y_rank[0] != y_rank[row_count - 1]
        j = np.uint64(0)  # the first row that is not in `lower_squares`
        for i in range(np.uint64(row_count)):
            while y_rank[j] != y_rank[i]:
                lower_squares += w[j] * w[j]
                lower_squares_by_x[x_rank[j]] += w[j] * w[j]
                j += np.uint64(1)
            numerator_squares += w[i] * w[i] * (lower_squares - lower_squares_by_x[x_rank[i]])
            entry = entries[i]
            projection = w[i] * lower_sums[i] - linear_weight[entry] if y_varies else 0.0
            out.numerator_projection[entry] = projection
            projection_sum += projection
        out.numerator[c] = projection_sum / 2
        out.numerator_squares[c] = numerator_squares


@compile_function
def _compute_slopes(x: FloatArray, y: FloatArray, start: int, stop: int) -> FloatArray:
    """Return the slopes from rows ``start:stop`` to every row; infinite where x is tied."""
    slopes = np.empty((stop - start, len(x)))
    for i in range(start, stop):
        for j in range(len(x)):
            slopes[i - start, j] = (y[j] - y[i]) / (x[j] - x[i]) if x[j] != x[i] else np.inf
    return slopes


@compile_function
def _fill_simplex_projections(
    slopes: FloatArray,
    order: IntArray,
    x: FloatArray,
    weight: FloatArray,
    tie_group: IntArray,
    x_error: float,
    y_error: float,
    first_anchor: int,
    out: FloatArray,
) -> None:
    """Write to ``out`` each anchor's Kendall sum of slope and x. ``order`` sorts its slopes."""
    rank_count = tie_group[-1] + 1
    x_rank, slope_rank = np.empty(len(x), np.uint32), np.empty(len(x), np.uint32)
    sorted_weight, lower_sums = np.empty(len(x)), np.empty(len(x))
    tree = np.empty(4 * rank_count)
    for a in range(len(slopes)):
        anchor = first_anchor + a
        row_count = distinct_count = 0
        previous_upper_bound = -np.inf
        for j in order[a]:
            if tie_group[j] == tie_group[anchor]:  # infinite slopes sort last
                break
            slope = slopes[a, j]
            slope_error = (y_error + abs(slope) * x_error) / abs(x[j] - x[anchor])
            distinct_count += slope - slope_error > previous_upper_bound
            previous_upper_bound = slope + slope_error
            x_rank[row_count] = tie_group[j]
            slope_rank[row_count] = distinct_count
            sorted_weight[row_count] = weight[j]
            row_count += 1
        out[anchor] = 0.0
        if distinct_count > 1:
            _fill_lower_sums(
                x_rank[:row_count],
                slope_rank[:row_count],
                sorted_weight,
                rank_count,
                tree,
                lower_sums,
            )
            sign_sums = _compute_sign_sums(x_rank[:row_count], sorted_weight, rank_count)
            for i in range(row_count):
                concordance = lower_sums[i] - sign_sums[x_rank[i]]
                out[anchor] += weight[anchor] * sorted_weight[i] * concordance / 2

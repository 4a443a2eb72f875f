"""Replace the observations of each bin by a few rows with the same sums of squares and products.

They are the rows of R in the QR decomposition of the bin's weighted regressors. The kernel weight
is constant in a bin, so every window's regression, and the sum of each bin's scores, is unchanged.
"""

from itertools import pairwise

import numpy as np

from uproctest._utils import parallel, projection
from uproctest._utils.arrays import FloatArray, IntArray, find_run_boundaries
from uproctest._utils.compilation import compile_function
from uproctest.grid.binning import BinnedSample
from uproctest.kernels.conditional.design import RegressionRows, shift_polynomials

OBSERVATIONS_PER_TASK = 2**16


def compress_rows(rows: RegressionRows, binned: BinnedSample, n_jobs: int | None) -> RegressionRows:
    """Compress the result of `build_regression_rows`, which must have no fixed effects."""
    assert binned.bin_index is not None and not len(rows.fixed_effects)
    observation_indptr = np.append(0, np.cumsum(binned.observation_count)).astype(np.int64)
    row_counts = np.minimum(binned.observation_count, len(rows.regressors) * rows.derivative + 2)
    bin_indptr = np.append(0, np.cumsum(row_counts)).astype(np.int32)
    row_count = int(bin_indptr[-1])
    compressed = rows._replace(
        regressors=np.zeros((len(rows.regressors) * rows.derivative + 1, row_count)),
        anchor=np.empty(row_count),
        x=np.zeros(row_count),
        outcomes=np.zeros((len(rows.outcomes), row_count)),
        weight=np.ones(row_count),
        fixed_effects=np.empty((0, row_count), np.int32),
        bin_indptr=bin_indptr,
        bin_index=np.repeat(np.arange(len(binned), dtype=np.int32), np.diff(bin_indptr)),
    )
    # The bins of one x bin together hold consecutive observations, so a task takes whole x bins.
    x_bin_starts = find_run_boundaries(binned.tie_group)
    task_index = observation_indptr[x_bin_starts[:-1]] // OBSERVATIONS_PER_TASK
    boundaries = x_bin_starts[find_run_boundaries(task_index)].tolist()
    parallel.run_in_threads(
        _compress_bins,
        [
            (rows, binned.bin_index, observation_indptr, first, stop, compressed)
            for first, stop in pairwise(boundaries)
        ],
        n_jobs,
    )
    return compressed


@compile_function
def _compress_bins(
    rows: RegressionRows,
    bin_index: IntArray,
    observation_indptr: IntArray,
    first_bin: int,
    stop_bin: int,
    out: RegressionRows,
) -> None:
    """Fill the rows of ``out`` that belong to the bins ``first_bin:stop_bin``."""
    start, stop = observation_indptr[first_bin], observation_indptr[stop_bin]
    order = np.empty(stop - start, np.uint32)  # a counting sort of the observations by bin
    next_index = observation_indptr[first_bin:stop_bin] - start
    for i in range(start, stop):
        order[next_index[bin_index[i] - first_bin]] = i
        next_index[bin_index[i] - first_bin] += 1

    column_count = len(out.regressors)
    capacity = 0
    for b in range(first_bin, stop_bin):
        capacity = max(capacity, observation_indptr[b + 1] - observation_indptr[b])
    basis, factor = np.empty((column_count, capacity)), np.empty((column_count, column_count))
    anchor, root_weight, values = np.empty(capacity), np.empty(capacity), np.empty(capacity)
    zeros, coefficients = np.zeros(column_count), np.empty(column_count)
    for b in range(first_bin, stop_bin):
        members = order[observation_indptr[b] - start : observation_indptr[b + 1] - start]
        count, first_row, last_row = len(members), out.bin_indptr[b], out.bin_indptr[b + 1] - 1
        center = rows.anchor[members[count // 2]]
        for i in range(count):
            anchor[i], root_weight[i] = rows.anchor[members[i]], np.sqrt(rows.weight[members[i]])
        for j in range(column_count):
            if j % rows.derivative == 0 and j < column_count - 1:
                _gather_weighted_rows(
                    rows.regressors[j // rows.derivative], members, root_weight, basis[j]
                )
            else:
                for i in range(count):
                    basis[j, i] = 0.0
        shift_polynomials(basis, anchor[:count], center, rows.derivative)
        is_small = count <= column_count + 1  # and so keeps its observations
        if not is_small:
            projection.orthonormalize_columns(basis, count, zeros, factor)
        for row in range(first_row, last_row + 1):
            out.anchor[row] = center
        for j in range(column_count):
            for m in range(count if is_small else j + 1):
                out.regressors[j, first_row + m] = basis[j, m] if is_small else factor[j, m]

        for level in range(len(rows.outcomes) + 1):
            is_x = level == len(rows.outcomes)
            target = out.x if is_x else out.outcomes[level]
            _gather_weighted_rows(
                rows.x if is_x else rows.outcomes[level], members, root_weight, values
            )
            if is_small:
                for m in range(count):
                    target[first_row + m] = values[m]
                continue
            projection.subtract_projection(values[:count], basis, coefficients)
            for m in range(column_count):
                target[first_row + m] = coefficients[m]
            target[last_row] = np.sqrt(projection.compute_dot_product(values[:count], values))


@compile_function
def _gather_weighted_rows(
    source: FloatArray, rows: IntArray, factors: FloatArray, out: FloatArray
) -> None:
    for i in range(len(rows)):
        out[i] = source[rows[i]] * factors[i]

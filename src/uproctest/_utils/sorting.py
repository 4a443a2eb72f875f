"""Sort observations into a canonical order, so that no result depends on the input order."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uproctest._utils import parallel
from uproctest._utils.arrays import FloatArray, IntArray
from uproctest._utils.compilation import compile_function, compile_loop

# A table with more rows is first partitioned into buckets that fit the CPU cache (sample sort).
BUCKET_SORT_THRESHOLD = 2**19
BUCKET_COUNT = 32


def sort_rows(
    columns: Sequence[NDArray[Any]], key_count: int, n_jobs: int | None = 1
) -> FloatArray:
    """Return a columns × rows table, sorted lexicographically by ``key_count`` leading columns."""
    row_count = len(columns[0])
    table = np.empty((len(columns), row_count))
    indptr = np.array([0, row_count])
    if row_count > BUCKET_SORT_THRESHOLD:
        primary = np.array(columns[0], float)
        subsample = np.sort(primary[:: row_count // BUCKET_COUNT**2])
        splitters = subsample[np.arange(BUCKET_COUNT) * len(subsample) // BUCKET_COUNT]
        destination, indptr = _partition_into_buckets(primary, splitters)
        del primary

        def permute_column(column: NDArray[Any], out: FloatArray) -> None:
            _permute_values(np.array(column, float), destination, out)

        parallel.run_in_threads(permute_column, list(zip(columns, table, strict=True)), n_jobs)
        columns = list(table)

    def sort_bucket(start: int, stop: int) -> None:
        bucket = [np.asarray(column[start:stop], float) for column in columns]
        order, primary = sort_with_order(bucket[0])
        if key_count > 1:
            _resolve_ties(primary, bucket[1:key_count], order)
        for column, out in zip(bucket, table, strict=True):
            out[start:stop] = column.take(order)

    parallel.run_in_threads(sort_bucket, list(pairwise(dict.fromkeys(indptr.tolist()))), n_jobs)
    return table


def sort_with_order(values: FloatArray) -> tuple[IntArray, FloatArray]:
    """Return the indices that sort finite float64 ``values``, and the sorted values.

    NumPy sorts values three times as fast as indices, so each index replaces the lowest bits of
    its value. That can misplace values which differ only in those bits, and a second sort of the
    nearly sorted result corrects them.
    """
    index_mask = (1 << len(values).bit_length()) - 1
    order = values.view(np.int64) & ~index_mask
    order |= np.arange(len(values))
    order.view(float).sort()
    order &= index_mask
    sorted_values = values.take(order)
    if (sorted_values[1:] < sorted_values[:-1]).any():
        correction = np.argsort(sorted_values, stable=True)
        return order.take(correction), sorted_values.take(correction)
    return order, sorted_values


def _resolve_ties(primary: FloatArray, keys: list[FloatArray], order: IntArray) -> None:
    """Update ``order``, which gives the sorted ``primary``, so that ``keys`` break its ties."""
    is_boundary = np.concatenate([[True], primary[1:] != primary[:-1], [True]])
    tied = np.flatnonzero(~(is_boundary[1:] & is_boundary[:-1]))
    if not len(tied):
        return
    ranks: IntArray = np.cumsum(is_boundary[tied], dtype=np.int32) - np.int32(1)
    rows = order.take(tied)
    for key in keys:
        values = key.take(rows)
        tied_order, ranks = _sort_within_ranks(ranks, values, sort_with_order(values)[0])
        if ranks[tied_order[-1]] == len(tied_order) - 1:  # no ties remain
            break
    order[tied] = rows.take(tied_order)


@compile_function
def _partition_into_buckets(values: FloatArray, splitters: FloatArray) -> tuple[IntArray, IntArray]:
    """Return each value's index after a stable sort by bucket, and the buckets' ``indptr``.

    A value's bucket is that of the last splitter that does not exceed it, or else bucket 0.
    """
    destination = np.empty(len(values), np.uint32)
    next_index = np.zeros(BUCKET_COUNT + 1, np.int64)
    for i in range(len(values)):
        b = 0
        step = BUCKET_COUNT // 2
        while step:  # branchless binary search
            b += step * (values[i] >= splitters[np.uint64(b + step)])
            step //= 2
        destination[i] = b
        next_index[b + 1] += 1
    for b in range(BUCKET_COUNT):
        next_index[b + 1] += next_index[b]
    indptr = next_index.copy()
    for i in range(len(values)):
        bucket = destination[i]
        destination[i] = next_index[bucket]
        next_index[bucket] += 1
    return destination, indptr


@compile_loop
def _permute_values(values: FloatArray, destination: IntArray, out: FloatArray) -> None:
    for i in range(len(values)):
        out[destination[i]] = values[i]


@compile_function
def _sort_within_ranks(
    ranks: IntArray, values: FloatArray, value_order: IntArray
) -> tuple[IntArray, IntArray]:
    """Return the order and the dense ranks of the pairs (rank, value).

    This is a stable counting sort by rank of ``value_order``, the argsort of ``values``.
    """
    next_index = np.zeros(len(ranks) + 1, np.int32)
    for rank in ranks:
        next_index[rank + 1] += 1
    for rank in range(len(ranks)):
        next_index[rank + 1] += next_index[rank]
    order = np.empty_like(value_order)
    for row in value_order:
        order[next_index[ranks[row]]] = row
        next_index[ranks[row]] += 1
    pair_ranks = np.empty_like(ranks)
    pair_rank = 0
    previous = order[0]
    for row in order:
        pair_rank += (ranks[row] != ranks[previous]) | (values[row] != values[previous])
        pair_ranks[row] = pair_rank
        previous = row
    return order, pair_ranks

"""Sort the rows of many overlapping windows by y, with one sort for all of them."""

from typing import NamedTuple

import numpy as np

from uproctest._utils.arrays import IntArray
from uproctest._utils.compilation import compile_loop
from uproctest._utils.sorting import sort_with_order
from uproctest.grid.windows import WindowWeights


class WindowMembership(NamedTuple):
    """The transpose of `WindowWeights` for one covariate: the windows that contain each row."""

    first_row: int  # rows are counted from this one
    row_indptr: IntArray
    window: IntArray
    window_indptr: IntArray  # that of `WindowWeights`
    entry_offset: IntArray  # for each window: the index of an entry less that of its row

    def sort_entries(self, y_rank: IntArray) -> IntArray:
        """Return the indices that sort the entries by ``y_rank`` within each window."""
        row_count = len(self.row_indptr) - 1
        ranks = y_rank[self.first_row : self.first_row + row_count]
        row_order, _ = sort_with_order(ranks.astype(float))
        order = np.empty(len(self.window), np.uint32)
        _distribute_rows(self, row_order, self.window_indptr.copy(), order)
        return order


def transpose_windows(window_weights: WindowWeights) -> WindowMembership:
    indptr = window_weights.indptr
    start = window_weights.indices.take(indptr[:-1]).astype(np.int64)
    first_row = int(start.min())
    start -= first_row
    stop = start + np.diff(indptr)
    stop_counts = np.bincount(stop)
    window_counts = np.cumsum(np.bincount(start, minlength=len(stop_counts)) - stop_counts)
    row_indptr = np.cumsum(window_counts) - window_counts
    window = np.empty(indptr[-1], np.uint32)
    _list_windows(start, stop, row_indptr.copy(), window)
    return WindowMembership(first_row, row_indptr, window, indptr, indptr[:-1] - start)


@compile_loop
def _distribute_rows(
    membership: WindowMembership, row_order: IntArray, next_index: IntArray, out: IntArray
) -> None:
    """Append each row's entry to its windows, whose parts of ``out`` start at ``next_index``."""
    for row in row_order:
        for j in range(membership.row_indptr[row], membership.row_indptr[row + 1]):
            c = membership.window[np.uint64(j)]
            out[np.uint64(next_index[c])] = row + membership.entry_offset[c]
            next_index[c] += 1


@compile_loop
def _list_windows(start: IntArray, stop: IntArray, next_index: IntArray, out: IntArray) -> None:
    for c in range(len(start)):
        for row in range(np.uint64(start[c]), np.uint64(stop[c])):
            out[np.uint64(next_index[row])] = c
            next_index[row] += 1

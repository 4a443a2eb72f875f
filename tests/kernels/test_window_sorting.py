"""The shared sort of overlapping windows, against one sort for each window."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from uproctest.grid.windows import WindowWeights
from uproctest.kernels.window_sorting import transpose_windows


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.integers(0, 2**32 - 1), st.integers(1, 60))
def test_shared_sort_matches_stable_sort_of_each_window(seed, rank_count):
    rng = np.random.default_rng(seed)
    y_rank = rng.integers(rank_count, size=60, dtype=np.int32)
    bounds = np.sort(rng.integers(60, size=(rng.integers(1, 9), 2)))
    rows = [np.arange(first, last + 1, dtype=np.uint32) for first, last in bounds]
    indptr = np.cumsum([0, *map(len, rows)])
    window_weights = WindowWeights(indptr, np.concatenate(rows), np.ones(indptr[-1]))
    expected = [
        offset + np.argsort(y_rank[window_rows], stable=True)
        for offset, window_rows in zip(indptr[:-1], rows, strict=True)
    ]
    order = transpose_windows(window_weights).sort_entries(y_rank)
    np.testing.assert_array_equal(order, np.concatenate(expected))

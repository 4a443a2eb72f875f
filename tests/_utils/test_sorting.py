"""The canonical row order against NumPy's lexicographic sort."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from uproctest._utils.sorting import sort_rows, sort_with_order

LEVEL_COUNTS = st.sampled_from([2, 4, 8, 2**12])


@pytest.mark.parametrize("bucket_threshold", [2**15, 2**30])
@given(st.integers(0, 2**32), st.lists(LEVEL_COUNTS | st.just(2**30), min_size=2, max_size=4))
def test_sort_rows_matches_lexsort(bucket_threshold, seed, sizes):
    columns = np.random.default_rng(seed).integers(sizes, size=(40_000, len(sizes))).T
    with mock.patch("uproctest._utils.sorting.BUCKET_SORT_THRESHOLD", bucket_threshold):
        actual = sort_rows(list(columns), len(columns))
    np.testing.assert_array_equal(actual, columns[:, np.lexsort(columns[::-1])])


@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1),
    st.lists(st.integers(-40, 40)),
)
def test_sort_with_order_separates_values_that_differ_in_low_bits(arbitrary, last_bits):
    values = np.array([*arbitrary, *(np.sign(k) + k * 2.0**-52 for k in last_bits)])
    order, sorted_values = sort_with_order(values)
    assert sorted(order) == list(range(len(values)))
    np.testing.assert_array_equal(sorted_values, np.sort(values))
    np.testing.assert_array_equal(sorted_values, values[order])

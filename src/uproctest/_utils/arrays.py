"""Array type aliases, and small operations that several packages share."""

from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

type FloatArray = NDArray[np.floating[Any]]
type IntArray = NDArray[np.integer[Any]]
type BoolArray = NDArray[np.bool_]


def sum_by_code(codes: IntArray, values: FloatArray, length: int = 0) -> FloatArray:
    """Sum ``values`` by ``codes``: a weighted ``np.bincount``, which NumPy types as integer."""
    return cast(FloatArray, np.bincount(codes, values, length))


def find_run_boundaries(values: FloatArray | IntArray) -> IntArray:
    """Return b such that run k of consecutive equal values is ``values[b[k]:b[k + 1]]``."""
    return np.flatnonzero(np.concatenate([[True], values[1:] != values[:-1], [True]]))


def label_runs(values: FloatArray | IntArray) -> IntArray:
    """Number the runs of consecutive equal values from 0. Sorted values get their dense ranks."""
    run_index = np.zeros(len(values), np.int32)
    np.cumsum(values[1:] != values[:-1], out=run_index[1:])
    return run_index


def map_to_outer_codes(inner: IntArray, outer: IntArray) -> IntArray:
    """Return, for each code in ``inner``, the code in ``outer`` of one of its rows."""
    outer_code = np.zeros(inner.max() + 1, np.int64)
    outer_code[inner] = outer
    return outer_code


def is_nested(inner: IntArray, outer: IntArray) -> bool:
    """Return whether rows with the same ``inner`` code always have the same ``outer`` code."""
    return np.array_equal(map_to_outer_codes(inner, outer)[inner], outer)


def split_by_keys(key_columns: list[np.ndarray]) -> list[IntArray]:
    """Return the indices that share each combination of keys. The last key sorts first."""
    keys = np.array(key_columns)
    order = np.lexsort(keys)
    return np.split(order, np.flatnonzero(np.diff(keys[:, order]).any(axis=0)) + 1)


def count_distinct(codes: IntArray) -> int:
    return int(np.count_nonzero(np.bincount(codes)))

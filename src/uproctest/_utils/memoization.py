"""Memoization for as long as an array lives."""

import weakref
from collections.abc import Callable, Hashable
from typing import Any, cast

import numpy as np

_results_by_array: dict[int, dict[Hashable, Any]] = {}


def memoize_on_array[T](array: np.ndarray, key: Hashable, compute: Callable[[], T]) -> T:
    """Return ``compute()``, which is called once for each ``key`` and each ``array`` object.

    The result is released with ``array``, so it must not refer to it.
    """
    if id(array) not in _results_by_array:
        _results_by_array[id(array)] = {}
        weakref.finalize(array, _results_by_array.pop, id(array), None)
    results = _results_by_array[id(array)]
    if key not in results:
        results[key] = compute()
    return cast(T, results[key])

"""Fixed pseudorandom signs and subbins, which depend on neither the data nor the seed."""

from typing import Any

import numpy as np

from uproctest._utils.arrays import FloatArray, IntArray
from uproctest._utils.compilation import compile_function, compile_subroutine


@compile_subroutine
def _hash_integers(numbers: Any) -> Any:
    """Return the upper 32 bits of SplitMix64 (Steele, Lea and Flood 2014) of each number."""
    bits = np.uint64(np.int64(numbers + 1)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits >> np.uint64(32)


def generate_random_signs(count: int) -> FloatArray:
    """Return the first ``count`` values of a fixed pseudorandom sequence of ±1.

    The signs need only be independent of the data. Fixing them keeps a statistic independent of
    the user's seed.
    """
    return 2.0 * (_hash_integers(-2 - np.arange(count)) >> np.uint64(31)) - 1.0


@compile_function
def assign_random_subbins(x_bin_indptr: IntArray, subbin_counts: IntArray) -> IntArray:
    """Assign each observation to a subbin by a fixed hash of its index, independently of y."""
    subbin = np.empty(x_bin_indptr[-1], np.uint16)
    for g in range(len(subbin_counts)):
        for row in range(x_bin_indptr[g], x_bin_indptr[g + 1]):
            subbin[row] = (_hash_integers(row) * np.uint64(subbin_counts[g])) >> np.uint64(32)
    return subbin

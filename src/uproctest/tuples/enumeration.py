"""Generate, in blocks, all tuples of observations or an iid sample (an incomplete U-statistic).

A block is run-length encoded. The *run* ``(i, j, k, length)`` represents the tuples ``(i, j, k)``,
``(i + 1, j, k)``, ..., so a loop over a run reads memory sequentially. A sampled tuple is a run of
length 1. Each block can be generated independently, so it can be regenerated, on any thread.
"""

import math
from typing import NamedTuple

import numpy as np

from uproctest._utils.arrays import IntArray
from uproctest._utils.compilation import compile_function

TUPLES_PER_BLOCK = 2**15  # so that a block's kernel values fit the CPU cache
MAX_ORDER = 20
_SEED_MODULUS = 2**63 - 25


class TupleBlock(NamedTuple):
    """``size`` tuples, run-length encoded."""

    runs: IntArray  # uint32, runs × (order + 1): the first tuple's indices, then the run's length
    size: int

    @classmethod
    def from_indices(cls, indices: IntArray) -> TupleBlock:
        """Encode a tuples × order array of observation indices as runs of length 1."""
        runs = np.column_stack([indices, np.ones(len(indices))]).astype(np.uint32)
        return cls(runs, len(indices))

    def to_indices(self) -> IntArray:
        """Decode the runs to a tuples × order array of observation indices."""
        lengths = self.runs[:, -1].astype(np.int64)
        indices = np.repeat(self.runs[:, :-1].astype(np.int64), lengths, axis=0)
        indices[:, 0] += np.arange(self.size) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        return indices


class TupleSet(NamedTuple):
    """``size`` subsets of ``order`` out of ``n`` observations: all of them, or an iid sample."""

    n: int
    order: int
    size: int
    sampled: bool
    seed: int

    @classmethod
    def from_budget(cls, budget: int, n: int, order: int, seed: int) -> TupleSet:
        """Return all tuples if there are at most ``budget``, or else a sample of that size."""
        tuple_count = math.comb(n, order)
        size = min(tuple_count, int(budget))
        return cls(n, order, size, sampled=tuple_count > budget, seed=int(seed) % _SEED_MODULUS)

    @property
    def block_indices(self) -> range:
        return range(-(-self.size // TUPLES_PER_BLOCK))

    def generate_block(self, block_index: int, block_count: int = 1) -> TupleBlock:
        """Return ``block_count`` consecutive blocks from ``block_index``, as a single block."""
        start = block_index * TUPLES_PER_BLOCK
        size = min(block_count * TUPLES_PER_BLOCK, self.size - start)
        runs = np.empty((size, self.order + 1), np.uint32)
        if self.sampled:
            _sample_tuples(self.n, self.seed, start, runs)
            return TupleBlock(runs, size)
        run_count = _enumerate_tuples(self.n, start, runs)
        return TupleBlock(runs[:run_count], size)


@compile_function
def _count_combinations(n: int, k: int) -> int:
    """Return the binomial coefficient C(n, k)."""
    result = 1
    for j in range(1, k + 1):
        result = result * (n - k + j) // j
    return result


@compile_function
def _enumerate_tuples(n: int, start: int, runs: IntArray) -> int:
    """Encode ``len(runs)`` tuples from colexicographic rank ``start``; return the run count."""
    order = runs.shape[1] - 1
    indices = np.full(order + 1, n)
    # Unrank in the combinatorial number system: start = Σ C(indices[p], p + 1).
    for p in range(order - 1, -1, -1):
        low, high = p, indices[p + 1]
        while high - low > 1:
            middle = (low + high) // 2
            if _count_combinations(middle, p + 1) <= start:
                low = middle
            else:
                high = middle
        indices[p] = low
        start -= _count_combinations(low, p + 1)

    remaining = len(runs)
    run_count = 0
    while True:
        length = min(indices[1] - indices[0], remaining)
        for p in range(order):
            runs[run_count, p] = indices[p]
        runs[run_count, order] = length
        run_count += 1
        remaining -= length
        if remaining == 0:
            return run_count
        # Advance to the first tuple of the next run.
        indices[0] = 0
        p = 1
        while indices[p] + 1 == indices[p + 1]:
            indices[p] = p
            p += 1
        indices[p] += 1


@compile_function
def _hash_counter(counter: np.uint64) -> np.uint64:
    """Return output number ``counter`` of SplitMix64 (Steele, Lea and Flood 2014)."""
    z = counter * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@compile_function
def _sample_tuples(n: int, seed: int, start: int, runs: IntArray) -> None:
    """Fill ``runs`` with uniform subsets of ``n`` observations, drawn by Floyd's algorithm.

    Subset t depends only on ``seed`` and ``start + t``.
    """
    order = runs.shape[1] - 1
    first_counter = _hash_counter(np.uint64(seed) + np.uint64(1)) + np.uint64(start * order)
    for t in range(len(runs)):
        for p in range(order):
            max_index = n - order + p
            counter = first_counter + np.uint64(t * order + p)
            random_bits = np.int64(_hash_counter(counter) >> np.uint64(11))
            index = int(random_bits * 2.0**-53 * (max_index + 1))
            is_duplicate = False
            for q in range(p):
                is_duplicate |= runs[t, q] == index
            runs[t, p] = max_index if is_duplicate else index
        runs[t, order] = 1

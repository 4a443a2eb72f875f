"""Dense ranks, and mid-ranks scaled to (0, 1): P(X < x) + P(X = x) / 2."""

import numpy as np

from uproctest._utils.arrays import FloatArray, IntArray, label_runs


def compute_midranks(weights: FloatArray | IntArray) -> FloatArray:
    """Return the mid-ranks of increasing distinct values, given the weight or count of each."""
    return (np.cumsum(weights) - weights / 2) / max(float(weights.sum()), 1e-300)


def compute_observation_midranks(
    values: FloatArray, weights: FloatArray | None = None
) -> FloatArray:
    """Return the mid-rank of each of ``values``, which may be unsorted and tied."""
    dense_rank = compute_dense_ranks(values)
    return compute_midranks(np.bincount(dense_rank, weights))[dense_rank]


def interpolate_midranks(values: FloatArray, x: FloatArray) -> FloatArray:
    """Interpolate the mid-ranks of ``values`` linearly at ``x``."""
    distinct, counts = np.unique(values, return_counts=True)
    return np.interp(x, distinct, compute_midranks(counts))


def compute_dense_ranks(values: FloatArray) -> IntArray:
    """Return 0 for the smallest value, 1 for the next distinct value, and so on."""
    order = np.argsort(values)
    ranks = np.empty(len(values), np.int32)
    ranks[order] = label_runs(values.take(order))
    return ranks

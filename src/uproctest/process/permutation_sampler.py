"""Recomputes the numerators of a process for random permutations of y."""

from typing import NamedTuple

import numpy as np

from uproctest._utils.arrays import FloatArray
from uproctest.grid.windows import WindowWeights
from uproctest.kernels.base import PermutationEvaluator

ESTIMATED_SECONDS_PER_ENTRY = 2e-8  # for one row in one window, in one permutation


class PermutationSampler(NamedTuple):
    evaluator: PermutationEvaluator
    chunks: list[WindowWeights]  # of consecutive windows, as in the scan
    nobs: int

    @property
    def estimated_seconds(self) -> float:
        """The approximate run time of one permutation."""
        return sum(2e-5 + ESTIMATED_SECONDS_PER_ENTRY * len(chunk.indices) for chunk in self.chunks)

    def draw_numerators(self, rng: np.random.Generator, count: int) -> FloatArray:
        """Return a ``count`` × cells array."""
        y_ranks = rng.permuted(np.tile(np.arange(self.nobs, dtype=np.int32), (count, 1)), axis=1)
        return np.hstack(
            [
                self.evaluator.compute_permuted_numerators(chunk, y_ranks).reshape(count, -1)
                for chunk in self.chunks
            ]
        )

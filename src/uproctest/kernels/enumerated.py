"""The evaluator of kernels without a closed form, on the tuple engine.

A window enumerates all its tuples or, beyond a budget, samples them (an incomplete U-statistic).
"""

import math
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from uproctest import constants, tuples
from uproctest._utils.arrays import FloatArray, IntArray
from uproctest.grid.bandwidths import WindowRequirements
from uproctest.grid.windows import WindowWeights
from uproctest.kernels.base import (
    KernelContext,
    KernelEvaluator,
    NullMoments,
    Projection,
)


class EnumerationEvaluator(KernelEvaluator):
    """Runs the tuple engine on each window, with at most ``tuple_budgets[window]`` tuples."""

    has_null_model = False

    def __init__(
        self,
        context: KernelContext,
        kernel: tuples.TupleKernel,
        x: FloatArray,
        y: FloatArray,
        tuple_budgets: IntArray,
    ) -> None:
        self.kernel = kernel
        self.x, self.y = x, y
        self.tuple_budgets = tuple_budgets
        self.order = kernel.order
        self.seed = context.seed
        self.scale_factor = 1.0
        tuple_counts = count_tuples(context.nobs, self.order)
        is_sampled = tuple_counts > tuple_budgets
        self.sampled = bool(np.any(is_sampled))
        seconds_per_tuple = np.maximum(np.where(is_sampled, 3e-8, 4e-9), kernel.seconds_per_tuple)
        evaluated_counts = np.minimum(tuple_counts, tuple_budgets)
        self.estimated_seconds: FloatArray = 3e-5 + seconds_per_tuple * evaluated_counts

    def compute_projections(
        self, window_weights: WindowWeights, first_window: int
    ) -> Iterator[Projection]:
        indices, weights = window_weights.indices, window_weights.weights
        window_sums = [
            self._compute_window_sums(window, indices[start:stop], weights[start:stop])
            for window, (start, stop) in enumerate(pairwise(window_weights.indptr), first_window)
        ]
        numerator = np.array([sums.numerator for sums in window_sums])
        denominator = np.array([sums.denominator for sums in window_sums])
        numerator_squares = np.array([sums.numerator_squares for sums in window_sums])
        cross_products = np.array([sums.cross_products for sums in window_sums])
        denominator_squares = np.array([sums.denominator_squares for sums in window_sums])
        numerator_projection = np.concatenate([sums.numerator_projection for sums in window_sums])
        denominator_projection = np.concatenate(
            [sums.denominator_projection for sums in window_sums]
        )
        estimate = numerator / np.where(denominator > 0, denominator, 1)
        centered_squares = (
            numerator_squares - 2 * estimate * cross_products + estimate**2 * denominator_squares
        )
        yield Projection(
            numerator_projection=numerator_projection,
            denominator_projection=denominator_projection,
            linear_weight=denominator_projection,
            numerator=numerator,
            denominator=denominator,
            scale_factor=np.full(len(estimate), self.scale_factor),
            # The jackknife counts each tuple's squared term `order` times. The one count that
            # remains also covers the variance from sampling tuples.
            jackknife_variance_bias=(self.order - 1) * centered_squares,
            null_moments=NullMoments(numerator_squares),
        )

    def _compute_window_sums(
        self, window: int, rows: IntArray, weights: FloatArray
    ) -> tuples.WindowSums:
        seed = (self.seed * 1_000_003 + window) % 2**63
        budget = int(self.tuple_budgets[window])
        return tuples.compute_window_sums(
            self.kernel, self.x[rows], self.y[rows], weights, budget, seed
        )


def build_enumeration_requirements(order: int, min_distinct_x: int) -> WindowRequirements:
    """A kernel of higher order needs larger windows, for enough tuples in each."""
    smallest_size = constants.SMALLEST_WINDOW_SIZE * max(order / 2, 1)
    return WindowRequirements(order, min_distinct_x, smallest_size)


def count_tuples(nobs: FloatArray, order: int) -> FloatArray:
    return np.array([float(math.comb(int(window_size), order)) for window_size in nobs])


def allocate_tuple_budgets(nobs: FloatArray, total_budget: float) -> FloatArray:
    """Divide ``total_budget`` sampled tuples among windows in proportion to ``nobs``.

    A window gets at least one tuple for each observation, whatever the budget.
    """
    per_observation = np.clip(total_budget / nobs.sum(), 1, constants.MAX_TUPLES_PER_OBSERVATION)
    return np.ceil(nobs * per_observation)

"""The threshold kernel of the permutation test, at each window's own quantiles of y.

The numerator is a linear rank statistic, whose linear weights increase with x throughout the
window. If y = Q(u, x) increases with x, the r rows with the lowest y have x no higher than the r
rows with the lowest u, for any Q. The permutation distribution is therefore least favorable.
Thresholds that all windows share have no such bound.
"""

from collections.abc import Iterator

import numpy as np

from uproctest._utils.arrays import FloatArray, IntArray
from uproctest.grid.bandwidths import compute_threshold_probabilities
from uproctest.grid.windows import WindowWeights
from uproctest.kernels.base import (
    KernelContext,
    PermutationEvaluator,
    Projection,
)
from uproctest.kernels.null_moments import permutation_moments
from uproctest.kernels.window_sorting import transpose_windows


class LocalThresholdEvaluator(PermutationEvaluator):
    """The sum of the centered linear weights over the rows above each quantile of y."""

    order = 2

    def __init__(self, context: KernelContext) -> None:
        self.levels = compute_threshold_probabilities()
        window_sizes = context.windows.stop - context.windows.start
        self.estimated_seconds = 3e-8 * len(self.levels) * window_sizes
        self.binned = context.binned
        self.y = context.sample.y
        self.y_rank = context.compute_untied_y_ranks()

    def compute_projections(
        self, window_weights: WindowWeights, first_window: int
    ) -> Iterator[Projection]:
        starts = window_weights.indptr[:-1]
        sizes = np.diff(window_weights.indptr)
        linear_weight = self._compute_linear_weights(window_weights)
        order = transpose_windows(window_weights).sort_entries(self.y_rank)
        local_rank = np.empty(len(order))
        local_rank[order] = np.arange(len(order)) - starts.repeat(sizes)

        # For `permutation_moments`, α_ij = (linear_weight_i - linear_weight_j) / size.
        second, fourth = (np.add.reduceat(linear_weight**p, starts) for p in (2, 4))
        x_moments = permutation_moments.RowSumMoments(2 * second / sizes, second, fourth)
        denominator = np.add.reduceat(np.abs(linear_weight) / 2, starts)
        denominator_projection = linear_weight**2 * (denominator / second).repeat(sizes)

        numerators = self._compute_numerators(window_weights, linear_weight, order)
        for count_below, numerator in zip(self._count_rows_below(sizes), numerators, strict=True):
            count_above = sizes - count_below
            power_sums = [
                count_above * count_below**p + count_below * count_above**p for p in (2.0, 4.0)
            ]
            y_moments = permutation_moments.RowSumMoments(
                2.0 * count_below * count_above, *power_sums
            )
            null_moments = permutation_moments.compute_permutation_moments(
                1.0 * sizes, x_moments, y_moments
            )
            is_above = local_rank >= count_below.repeat(sizes)
            threshold_rows = window_weights.indices[order[starts + count_below - 1]]
            yield Projection(
                numerator_projection=(
                    linear_weight * (is_above - (count_above / sizes).repeat(sizes))
                ),
                denominator_projection=denominator_projection,
                linear_weight=linear_weight,
                numerator=numerator,
                denominator=denominator,
                scale_factor=1 + 0 * denominator,
                jackknife_variance_bias=0 * denominator,
                null_moments=null_moments._replace(
                    relative_bernoulli_variance=4 * count_below * count_above / sizes**2
                ),
                level=self.y[threshold_rows],
            )

    def compute_permuted_numerators(
        self, window_weights: WindowWeights, y_ranks: IntArray
    ) -> FloatArray:
        """Return a permutations × levels × windows array, for the permutations in ``y_ranks``."""
        linear_weight = self._compute_linear_weights(window_weights)
        orders = map(transpose_windows(window_weights).sort_entries, y_ranks)
        return np.array(
            [self._compute_numerators(window_weights, linear_weight, order) for order in orders]
        )

    def _compute_linear_weights(self, window_weights: WindowWeights) -> FloatArray:
        """Return each entry's ``Σ_j w_j sign(x_i - x_j)``, centered within its window."""
        sizes = np.diff(window_weights.indptr)
        ones = self.binned.observation_count  # the permutation test never bins
        x_sums = permutation_moments.compute_regressor_sums(
            window_weights, self.binned.tie_group, ones, ones
        )
        sign_sums = x_sums.linear_weight / window_weights.weights
        means = np.add.reduceat(sign_sums, window_weights.indptr[:-1]) / sizes
        return sign_sums - means.repeat(sizes)

    def _count_rows_below(self, sizes: IntArray) -> IntArray:
        """Return the number of rows at or below each quantile, as a levels × windows array."""
        return np.clip(np.rint(np.outer(self.levels, sizes)).astype(int), 1, sizes - 1)

    def _compute_numerators(
        self, window_weights: WindowWeights, linear_weight: FloatArray, order: IntArray
    ) -> FloatArray:
        """Return a levels × windows array, given the ``order`` that sorts each window by y."""
        starts = window_weights.indptr[:-1]
        count_below = self._count_rows_below(np.diff(window_weights.indptr))
        prefix_sums = np.append(0, np.cumsum(linear_weight[order]))
        # The linear weights sum to zero, so the sum above a quantile is minus the sum below it.
        return prefix_sums[starts] - prefix_sums[starts + count_below]

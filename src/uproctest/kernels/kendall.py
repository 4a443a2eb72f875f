"""The local Kendall's tau of Ghosal, Sen and van der Vaart (2000).

Its kernel is ``sign(x₁-x₂) sign(y₁-y₂)``.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from uproctest._utils.arrays import FloatArray, IntArray
from uproctest._utils.ranks import compute_dense_ranks
from uproctest.covariance import LinearizedOutcome
from uproctest.grid.bandwidths import WindowRequirements
from uproctest.grid.windows import WindowWeights
from uproctest.kernels import kendall_sweep, linearization, paired
from uproctest.kernels.base import (
    Kernel,
    KernelContext,
    KernelEvaluator,
    KernelVariant,
    PermutationEvaluator,
    Projection,
)
from uproctest.kernels.estimand import CORRELATION_BOUNDS, CurveTarget, Estimand
from uproctest.kernels.kendall_binned import BinnedKendallEvaluator
from uproctest.kernels.null_moments import permutation_moments
from uproctest.sample import Sample


class KendallKernel(Kernel):
    """Tests monotonicity in ranks."""

    requirements = WindowRequirements(order=2, min_distinct_x=2, supports_binning=True)
    estimand = Estimand("Kendall tau", CORRELATION_BOUNDS, CurveTarget(ranks=True))

    def create_evaluator(self, context: KernelContext) -> KernelEvaluator:
        if context.binned.bin_index is None:
            return KendallEvaluator(context, compute_dense_ranks(context.sample.y))
        return BinnedKendallEvaluator(context)

    def linearize_outcome(self, sample: Sample) -> LinearizedOutcome:
        return linearization.linearize_ranks(sample)

    def specialize_for_wide_table(self, prefers_binning: bool) -> Kernel:
        if prefers_binning:
            return KernelVariant(self, self._create_aligned_evaluator, supports_binning=True)
        return KernelVariant(self, paired.PairedRankEvaluator)

    def specialize_for_permutation(self) -> Kernel:
        return KernelVariant(
            self, lambda context: KendallEvaluator(context, context.compute_untied_y_ranks())
        )

    def _create_aligned_evaluator(self, context: KernelContext) -> KernelEvaluator:
        aligned = paired.align_within_subjects(context.sample)
        return self.create_evaluator(replace(context, sample=aligned))


class KendallEvaluator(PermutationEvaluator):
    """Kendall's kernel on an unbinned sample, in O(k log k) for a window of k observations."""

    order = 2

    def __init__(self, context: KernelContext, y_rank: IntArray) -> None:
        window_sizes = context.windows.stop - context.windows.start
        self.estimated_seconds = 2e-9 * window_sizes * (10 + np.log2(window_sizes))
        self.binned = context.binned
        self.y_rank = y_rank
        self.informative_weight = context.weighting.informative_weight

    def compute_projections(
        self, window_weights: WindowWeights, first_window: int
    ) -> Iterator[Projection]:
        tie_group, informative_weight = self.binned.tie_group, self.informative_weight
        x_sums = permutation_moments.compute_regressor_sums(
            window_weights, tie_group, self.binned.observation_count, informative_weight
        )
        sums = kendall_sweep.compute_kendall_sums(
            window_weights, tie_group, self.y_rank, informative_weight, x_sums.linear_weight
        )
        yield Projection(
            numerator_projection=sums.numerator_projection,
            denominator_projection=x_sums.denominator_projection,
            linear_weight=x_sums.linear_weight,
            numerator=sums.numerator,
            denominator=x_sums.denominator,
            scale_factor=np.ones(len(sums.numerator)),
            jackknife_variance_bias=sums.numerator_squares,
            null_moments=permutation_moments.compute_permutation_moments(
                x_sums.nobs, x_sums.x_moments, sums.y_moments
            ),
        )

    def compute_permuted_numerators(
        self, window_weights: WindowWeights, y_ranks: IntArray
    ) -> FloatArray:
        """Return a permutations × windows array, given one permutation in each row of y_ranks."""
        return kendall_sweep.compute_numerators(window_weights, self.binned.tie_group, y_ranks)

"""The quantiles of y in each window, which lie within the range of the quantile curve there.

A cell's estimate is the error in the share of observations below the window's own quantile, which
is zero. Its confidence bounds are mapped through the quantile function (Woodruff 1952).
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from uproctest._utils.arrays import FloatArray
from uproctest.covariance import LinearizedOutcome
from uproctest.grid.bandwidths import WindowRequirements
from uproctest.grid.windows import WindowWeights
from uproctest.kernels import linearization
from uproctest.kernels.base import Kernel, KernelContext, KernelEvaluator, NullMoments, Projection
from uproctest.kernels.bracketing import LOCATION_DENSITY
from uproctest.kernels.estimand import Estimand
from uproctest.kernels.quantile_fit import allocate_selection_workspace, select_weighted_quantile
from uproctest.sample import Sample


@dataclass(frozen=True)
class QuantileBracketingKernel(Kernel):
    """Bounds some conditional quantiles from above and below, for a confidence band."""

    quantiles: tuple[float, ...]

    requirements = WindowRequirements(order=2, min_distinct_x=1, location_density=LOCATION_DENSITY)
    estimand = Estimand("probability")

    def create_evaluator(self, context: KernelContext) -> KernelEvaluator:
        return QuantileBracketingEvaluator(context, self.quantiles)

    def linearize_outcome(self, sample: Sample) -> LinearizedOutcome:
        return linearization.linearize_indicator(sample)


class QuantileBracketingEvaluator(KernelEvaluator):
    """The rank scores about each window's quantile. Only the sampling weights are used."""

    order = 1

    def __init__(self, context: KernelContext, quantiles: tuple[float, ...]) -> None:
        self.sample = context.sample
        self.levels = np.array(quantiles)
        self.estimated_seconds = 5e-8 * len(quantiles) * context.nobs

    def compute_projections(
        self, window_weights: WindowWeights, first_window: int
    ) -> Iterator[Projection]:
        rows, indptr = window_weights.indices, window_weights.indptr
        starts, sizes = indptr[:-1], np.diff(indptr)
        y, weight = self.sample.y[rows], self.sample.weight[rows]
        share = weight / np.repeat(np.add.reduceat(weight, starts), sizes)
        zeros, ones = np.zeros(len(sizes)), np.ones(len(sizes))
        for tau in self.levels:
            quantiles = compute_window_quantiles(y, share, starts, indptr[1:], tau * ones)
            sign = np.sign(y - np.repeat(quantiles, sizes))
            below, tied = (np.add.reduceat(share * (sign == s), starts) for s in (-1, 0))
            # Observations at the quantile take the fractional score that makes the sum zero.
            indicator = np.where(sign == 0, np.repeat((tau - below) / tied, sizes), sign < 0)
            yield Projection(
                numerator_projection=share * (tau - indicator),
                denominator_projection=share,
                linear_weight=share,
                numerator=zeros,
                denominator=ones,
                scale_factor=ones,
                jackknife_variance_bias=zeros,
                null_moments=NullMoments(
                    variance=tau * (1 - tau) * np.add.reduceat(share**2, starts),
                    relative_bernoulli_variance=4 * tau * (1 - tau),
                ),
            )


def compute_window_quantiles(
    y: FloatArray, weight: FloatArray, starts: np.ndarray, stops: np.ndarray, levels: FloatArray
) -> FloatArray:
    """Return the weighted quantile of each range of ``y``; infinite for a level outside (0, 1)."""
    quantiles = np.where(levels > 0, np.inf, -np.inf)
    workspace = allocate_selection_workspace(np.max(stops - starts, initial=0))
    for j in np.flatnonzero((levels > 0) & (levels < 1)):
        rows = slice(starts[j], stops[j])
        target_weight = levels[j] * weight[rows].sum()
        quantiles[j] = select_weighted_quantile(y[rows], weight[rows], target_weight, workspace)
    return quantiles

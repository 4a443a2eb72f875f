"""The local tilt of a density, after Dümbgen and Walther (2008).

A window runs from one observation to another. If the density is flat between them, the positions of
the others are symmetric about the midpoint. If it falls, their mean lies to the left.
"""

from collections.abc import Iterator

import numpy as np

from uproctest._utils.arrays import FloatArray, IntArray
from uproctest._utils.compilation import compile_loop
from uproctest.grid.bandwidths import WindowRequirements
from uproctest.grid.windows import WindowWeights
from uproctest.kernels.base import Kernel, KernelContext, KernelEvaluator, NullMoments, Projection
from uproctest.kernels.estimand import CORRELATION_BOUNDS, Estimand
from uproctest.sample import compute_binary_scale


class DensityKernel(Kernel):
    """The mean position in a window, from -1 to 1. The sample's y holds the positions.

    The window kernel must be uniform. Bins of equal counts would hide the variance of the tilt.
    """

    conditions_on_x = False
    requirements = WindowRequirements(order=2, min_distinct_x=2)
    estimand = Estimand("tilt", CORRELATION_BOUNDS)

    def create_evaluator(self, context: KernelContext) -> KernelEvaluator:
        return DensityEvaluator(context)


class DensityEvaluator(KernelEvaluator):
    """The null moments are those of random signs, given each distance from the midpoint."""

    order = 1

    def __init__(self, context: KernelContext) -> None:
        self.position = context.sample.y / compute_binary_scale(context.sample.y)
        self.estimated_seconds = 1e-8 * context.nobs

    def compute_projections(
        self, window_weights: WindowWeights, first_window: int
    ) -> Iterator[Projection]:
        indptr, indices, weights = window_weights
        terms, starts = np.empty(len(weights)), indptr[:-1]
        _fill_terms(indptr, indices, weights, self.position, terms)
        squares = terms * terms
        variance = np.add.reduceat(squares, starts)
        fourth_cumulant = -2 * np.add.reduceat(squares * squares, starts)
        yield Projection(
            numerator_projection=terms,
            denominator_projection=weights,
            linear_weight=weights,
            numerator=np.add.reduceat(terms, starts),
            denominator=np.add.reduceat(weights, starts),
            scale_factor=np.ones(len(starts)),
            jackknife_variance_bias=np.zeros(len(starts)),
            null_moments=NullMoments(variance, fourth_cumulant / np.maximum(variance**2, 1e-300)),
        )


@compile_loop
def _fill_terms(
    indptr: IntArray, indices: IntArray, weights: FloatArray, position: FloatArray, out: FloatArray
) -> None:
    """Write each entry's weight times its position, from -1 to 1 within its window."""
    for c in range(len(indptr) - 1):
        terms = out[indptr[c] : indptr[c + 1]]
        x, w = position[indices[indptr[c]] :], weights[indptr[c] :]
        last = len(terms) - 1
        for i in range(len(terms)):
            terms[i] = w[i] * ((x[i] - x[0]) - (x[last] - x[i])) / (x[last] - x[0])
        if x[0] < x[1] and x[last - 1] < x[last]:  # untied ends only define the window
            terms[0] = terms[last] = 0.0

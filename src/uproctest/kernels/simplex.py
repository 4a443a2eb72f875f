"""The simplex kernels of Abrevaya and Jiang (2005), for convexity in one to three covariates."""

import math
from dataclasses import dataclass

import numpy as np

from uproctest import constants, tuples
from uproctest._utils.arrays import FloatArray, IntArray
from uproctest.covariance import LinearizedOutcome
from uproctest.grid.bandwidths import WindowRequirements
from uproctest.kernels import kendall_sweep, linearization
from uproctest.kernels.base import (
    Kernel,
    KernelContext,
    KernelEvaluator,
)
from uproctest.kernels.enumerated import (
    EnumerationEvaluator,
    allocate_tuple_budgets,
    build_enumeration_requirements,
)
from uproctest.kernels.estimand import CORRELATION_BOUNDS, CurveTarget, Estimand
from uproctest.sample import Sample, compute_binary_scale, estimate_relative_precision


@dataclass(frozen=True)
class SimplexKernel(Kernel):
    """Tests curvature by the depth of each point below a plane, or by the sign of that depth."""

    covariate_count: int
    uses_signs: bool

    @property
    def requirements(self) -> WindowRequirements:
        return build_enumeration_requirements(self.covariate_count + 2, min_distinct_x=3)

    @property
    def estimand(self) -> Estimand:
        if self.uses_signs:
            median = CurveTarget(quantiles=(0.5,))
            return Estimand("convex less concave", CORRELATION_BOUNDS, median)
        return Estimand("depth below the plane")

    def create_evaluator(self, context: KernelContext) -> KernelEvaluator:
        return SimplexEvaluator(context, self.uses_signs)

    def linearize_outcome(self, sample: Sample) -> LinearizedOutcome:
        return linearization.linearize_ranks(linearization.remove_null_line(sample, derivative=2))


class SimplexEvaluator(EnumerationEvaluator):
    """Evaluates a simplex kernel in d covariates.

    The kernel is the depth of a point below the plane through d + 1 points whose simplex
    contains its x or, if ``sign`` is true, the sign of that depth. With one covariate, the smallest
    windows use an exact O(k² log k) sweep, up to a budget for their total cost.
    """

    def __init__(self, context: KernelContext, sign: bool) -> None:
        sample, nobs = context.sample, context.nobs
        columns = [*sample.x.T, sample.y]
        scales = [compute_binary_scale(column) for column in columns]
        scaled = [column / scale for column, scale in zip(columns, scales, strict=True)]
        self.x_error, self.y_error = (
            float(estimate_relative_precision(columns[j]) * np.abs(scaled[j]).max())
            for j in (0, -1)
        )
        *x, y = (column - np.median(column) for column in scaled)
        kernel = tuples.create_simplex_kernel(len(x), sign)
        budgets = allocate_tuple_budgets(nobs, constants.SIMPLEX_SAMPLE_BUDGET).astype(np.int64)
        # The tuple engine returns heights above the plane. Those of -y are positive where y is
        # convex, which is the sign convention of the estimates.
        super().__init__(context, kernel, np.column_stack(x), -y, budgets)
        self.scale_factor = 1.0 if sign else scales[-1]
        self.tie_group = context.binned.tie_group
        sizes = np.sort(nobs)
        budget = constants.SIMPLEX_SWEEP_BUDGET
        if context.grid.is_rank_scale:
            budget = constants.DEFAULT_GRID_SWEEP_BUDGET
        is_within_budget = np.cumsum(sizes**2) <= budget
        max_swept_size = sizes[is_within_budget].max(initial=0) if len(x) == 1 else 0
        self.uses_sweep = nobs <= max_swept_size
        self.sampled = self.sampled and not self.uses_sweep.all()
        self.estimated_seconds = np.where(
            self.uses_sweep, 3e-5 + 5e-8 * nobs**2, self.estimated_seconds
        )

    def _compute_window_sums(
        self, window: int, rows: IntArray, weights: FloatArray
    ) -> tuples.WindowSums:
        if not self.uses_sweep[window]:
            return super()._compute_window_sums(window, rows, weights)
        tie_group = self.tie_group[rows] - self.tie_group[rows[0]]
        numerator_projection = kendall_sweep.compute_simplex_projections(
            self.x[rows, 0], -self.y[rows], weights, tie_group, self.x_error, self.y_error
        )
        denominator_projection = _sum_untied_triples(weights, tie_group)
        numerator = float(numerator_projection.sum()) / 3
        denominator = float(denominator_projection.sum()) / 3
        # This sum includes collinear triples, whose term is zero, so the variance is conservative.
        squares = float(_sum_untied_triples(weights**2, tie_group).sum()) / 3
        return tuples.WindowSums(
            numerator=numerator,
            denominator=denominator,
            numerator_projection=numerator_projection,
            denominator_projection=denominator_projection,
            numerator_squares=squares if numerator_projection.any() else 0.0,
            cross_products=squares * numerator / denominator if denominator > 0 else 0.0,
            denominator_squares=squares,
            tuple_count=math.comb(len(rows), 3),
            sampled=False,
        )


def _sum_untied_triples(weights: FloatArray, tie_group: IntArray) -> FloatArray:
    """Return each row's sum of ``w_i w_j w_l`` over the triples with three distinct x."""
    group_weight = np.bincount(tie_group, weights)
    other_weight = group_weight.sum() - group_weight
    ordered_pair_weight = other_weight**2 - (group_weight**2).sum() + group_weight**2
    return weights * ordered_pair_weight[tie_group] / 2

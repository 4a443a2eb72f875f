"""The kernel of `local_u_test`, which the user supplies as a function."""

from dataclasses import dataclass

import numpy as np

from uproctest import constants, tuples
from uproctest.grid.bandwidths import WindowRequirements
from uproctest.kernels.base import Kernel, KernelContext, KernelEvaluator
from uproctest.kernels.enumerated import (
    EnumerationEvaluator,
    allocate_tuple_budgets,
    build_enumeration_requirements,
    count_tuples,
)
from uproctest.kernels.estimand import Estimand

COMPLETE_TUPLES = 2 * 10**9  # the default of `max_tuples`, which counts over all windows
MAX_TUPLES_LIMIT = 10**12  # the largest valid `max_tuples`


@dataclass(frozen=True)
class UserKernel(Kernel):
    """Enumerates all tuples if there are at most ``max_tuples``; else samples for the same cost."""

    function: tuples.TupleKernel
    max_tuples: int

    estimand = Estimand("kernel mean")

    @property
    def requirements(self) -> WindowRequirements:
        return build_enumeration_requirements(self.function.order, min_distinct_x=1)

    def create_evaluator(self, context: KernelContext) -> KernelEvaluator:
        budgets = count_tuples(context.nobs, self.function.order)
        if budgets.sum() > self.max_tuples:
            budgets = allocate_tuple_budgets(
                context.nobs, self.max_tuples / constants.SAMPLING_COST_RATIO
            )
        x, y = context.sample.x, context.sample.y
        return EnumerationEvaluator(context, self.function, x, y, budgets.astype(np.int64))

"""The inequalities that a valid instrument implies (Balke and Pearl 1997; Kitagawa 2015).

x is the instrument. The sample's y is a code for the treatment arm and an interval of the outcome.
An *event* is a range of those codes, within a region of the controls if there are any.
"""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from uproctest._utils.arrays import FloatArray, IntArray, find_run_boundaries
from uproctest.grid.bandwidths import WindowRequirements
from uproctest.grid.windows import WindowWeights
from uproctest.kernels.base import Kernel, KernelContext, KernelEvaluator, Projection
from uproctest.kernels.conditional import design
from uproctest.kernels.conditional.linear import ConditionalLinearEvaluator
from uproctest.kernels.estimand import CORRELATION_BOUNDS, Estimand
from uproctest.kernels.first_stage import FirstStageTarget
from uproctest.kernels.threshold import IndicatorEvaluator


class Events(NamedTuple):
    """The events of one arm, sorted by region."""

    level: FloatArray  # of the event's cells: its index among the events of both arms
    code_ranges: IntArray  # events × (start, stop)
    region: IntArray  # a column of `Sample.regions`


@dataclass(frozen=True)
class InstrumentKernel(Kernel):
    """Tests the direction of each event's probability in x."""

    events: Events
    smallest_window_size: float

    estimand = Estimand("rise in P", CORRELATION_BOUNDS)

    @property
    def requirements(self) -> WindowRequirements:
        return WindowRequirements(2, 2, self.smallest_window_size, supports_binning=True)

    def create_evaluator(self, context: KernelContext) -> KernelEvaluator:
        codes = context.sample.y.astype(np.int32)
        return IndicatorEvaluator(context, self.events.level, codes, self.events.code_ranges)


class ConditionalInstrumentKernel(InstrumentKernel):
    """The same, given the controls."""

    first_stage_target = FirstStageTarget.RANKS
    estimand = Estimand("slope of P")

    @property
    def requirements(self) -> WindowRequirements:
        requirements = design.build_requirements(derivative=1, supports_binning=False)
        return requirements._replace(smallest_window_size=self.smallest_window_size)

    def create_evaluator(self, context: KernelContext) -> KernelEvaluator:
        return _RegionEvaluator(context, self.events)


class _RegionEvaluator(KernelEvaluator):
    """Regresses the indicators of one region at a time, which bounds the memory.

    Each indicator is centered within its region. That changes it by a function of the controls, so
    it keeps the null, and lowers the variance.
    """

    order = 2

    def __init__(self, context: KernelContext, events: Events) -> None:
        self.sample = context.sample
        self.events = events
        self.levels = events.level
        self.regression = ConditionalLinearEvaluator(context, 1, self.sample.y[None])
        self.estimated_seconds = len(self.levels) * self.regression.estimated_seconds / 2

    def compute_projections(
        self, window_weights: WindowWeights, first_window: int
    ) -> Iterator[Projection]:
        rows = slice(int(window_weights.indices.min()), int(window_weights.indices.max()) + 1)
        assert self.sample.regions is not None
        boundaries = find_run_boundaries(self.events.region)
        for first, code_ranges in zip(
            boundaries[:-1], np.split(self.events.code_ranges, boundaries[1:-1]), strict=True
        ):
            is_in_region = self.sample.regions[:, self.events.region[first]]
            outcomes, shares = self._build_outcomes(code_ranges, is_in_region, rows)
            regression = copy(self.regression)
            regression.rows = regression.rows._replace(outcomes=outcomes)
            regression.levels = shares
            projections = regression.compute_projections(window_weights, first_window)
            for share, projection in zip(shares, projections, strict=True):
                balance = 4 * share * (1 - share)
                moments = projection.null_moments._replace(relative_bernoulli_variance=balance)
                yield projection._replace(null_moments=moments)

    def _build_outcomes(
        self, code_ranges: IntArray, is_in_region: np.ndarray, rows: slice
    ) -> tuple[FloatArray, FloatArray]:
        """Return events × observations, filled only in ``rows``, and each event's share."""
        start, stop = code_ranges.T
        codes, weight = self.sample.y.astype(np.intp), self.sample.weight * is_in_region
        cumulative = np.cumsum(np.bincount(codes + 1, weight, minlength=stop.max() + 1))
        event_weight = cumulative[stop] - cumulative[start]
        region_means = event_weight / max(cumulative[-1], 1e-300)
        is_event = (codes[rows] >= start[:, None]) & (codes[rows] < stop[:, None])
        outcomes = np.zeros((len(start), len(codes)))
        outcomes[:, rows] = (is_event - region_means[:, None]) * is_in_region[rows]
        return outcomes, event_weight / self.sample.weight.sum()

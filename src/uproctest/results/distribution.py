"""The results of the tests of dominance, of a density and of an instrument."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from uproctest.reporting.plot_records import PlotRecord
from uproctest.reporting.table_records import SummaryRecord
from uproctest.results.distribution_frames import DominanceFrameBuilder, InstrumentFrameBuilder
from uproctest.results.frames import FrameBuilder
from uproctest.results.plots import distribution as plots
from uproctest.results.shape import ShapeResult
from uproctest.results.summaries import distribution as summaries
from uproctest.smoothing.distribution_curves import StepCurve


@dataclass(frozen=True, eq=False, repr=False)
class DominanceResult(ShapeResult):  # numpydoc ignore=PR01
    """The result of `test_dominance`, with every attribute of a `ShapeResult`.

    A cell is a ``threshold`` of y. Its estimate is the dominant group's distribution function less
    the other's, integrated at order 2, so a positive one is against the null. A row of
    ``violations`` is a range of significant thresholds, from ``y_min`` to ``y_max``. The plot shows
    both distribution functions above that difference.

    Attributes
    ----------
    order : int
        The order of dominance.
    """

    order: int
    distribution_functions: tuple[tuple[StepCurve, ...], ...]  # by group; the dominant one first

    @cached_property
    def _frames(self) -> FrameBuilder:
        return DominanceFrameBuilder(
            self.arrays, self.labels, self.hypothesis, self.alpha, self.scale
        )

    def _build_summary(self) -> SummaryRecord:
        return summaries.build_dominance_summary(self)

    def _build_plot(self, group: Any, max_group_count: int) -> PlotRecord:
        return plots.build_dominance_plot(self, group, max_group_count)


@dataclass(frozen=True, eq=False, repr=False)
class DensityResult(ShapeResult):  # numpydoc ignore=PR01
    """The result of `test_density`, with every attribute of a `ShapeResult`.

    A cell's estimate is the tilt: the mean position of x in its window, from -1 at the left end to
    1 at the right. It is positive where the density rises. For "unimodal", the cells are those on
    either side of the mode that fits best. The plot shows a histogram above the map of z-values.
    """

    histograms: tuple[StepCurve, ...]  # by group

    def _build_extra_fields(self) -> dict[str, Any]:
        return super()._build_extra_fields() | {"x": None}

    def _build_summary(self) -> SummaryRecord:
        return summaries.build_density_summary(self)

    def _build_plot(self, group: Any, max_group_count: int) -> PlotRecord:
        return plots.build_density_plot(self, group, max_group_count)


@dataclass(frozen=True, eq=False, repr=False)
class InstrumentResult(ShapeResult):  # numpydoc ignore=PR01
    """The result of `test_instrument`, with every attribute of a `ShapeResult`.

    A cell compares the instrument's values ``x_min`` and ``x_max`` or, if it is ordered, those
    between them. Its estimate is the rise from the first to the second in the probability of an
    event: the treatment ``arm``, with y from ``y_min`` to ``y_max``, in a ``region`` of the
    controls. ``violations`` has the strongest significant cell of each arm, region and comparison.
    The plot shows each arm's cells in the comparison and the region with the strongest evidence.

    Attributes
    ----------
    ordered : bool
        Whether the order of the instrument's values is part of the null.
    """

    ordered: bool
    events: pd.DataFrame  # indexed by a cell's level

    @cached_property
    def _frames(self) -> FrameBuilder:
        return InstrumentFrameBuilder(
            self.arrays,
            self.labels,
            self.hypothesis,
            self.alpha,
            self.scale,
            self.events,
            self.ordered,
        )

    def _build_summary(self) -> SummaryRecord:
        return summaries.build_instrument_summary(self)

    def _build_plot(self, group: Any, max_group_count: int) -> PlotRecord:
        return plots.build_instrument_plot(self, group, max_group_count)

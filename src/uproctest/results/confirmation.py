"""The result of `confirm_monotonicity`."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import pandas as pd
lazy from matplotlib.figure import Figure

from uproctest._utils.arrays import FloatArray
from uproctest.inference.steps import StepStatistics
from uproctest.reporting.plot_records import PlotRecord
from uproctest.reporting.table_records import SummaryRecord
from uproctest.results.curve import get_group_names
from uproctest.results.hypothesis_base import BaseTestResult
from uproctest.results.plots.confirmation import build_confirmation_plot
from uproctest.results.summaries.confirmation import build_confirmation_summary
from uproctest.smoothing.binned_curve import BinnedCurve


class LevelRanges(NamedTuple):
    """The range of x in each level: a distinct value, a column of a wide table, or a bin."""

    low: FloatArray
    high: FloatArray


@dataclass(frozen=True, eq=False, repr=False)
class Confirmation(BaseTestResult):  # numpydoc ignore=PR01
    """The result of testing that the mean strictly increases, or decreases, at every step.

    Attributes
    ----------
    statistic, pvalue : float
        The smallest z and the largest p-value of the steps (an intersection-union test).
    reject : bool
        Whether monotonicity is confirmed.
    direction : {"increasing", "decreasing"}
        The claim.
    mr_pvalue : float
        The p-value of Patton and Timmermann's (2010) studentized monotonic relation (MR) test,
        whose null is that the means weakly move the other way. It can be small although a step has
        the wrong sign (Romano and Wolf 2013).
    steps : pandas.DataFrame
        A row for each step.
    nobs, n_dropped, n_clusters, n_resamples, seed : int
        As in a `ShapeResult`.
    """

    direction: str
    mr_pvalue: float
    n_resamples: int
    level_ranges: LevelRanges
    step_statistics: StepStatistics
    binned_means: tuple[BinnedCurve, ...]  # one per group
    curve_bounds: tuple[float, float]  # finite for a probability

    @cached_property
    def steps(self) -> pd.DataFrame:
        """A row for each step, from the level ending at ``x_from`` to that starting at ``x_to``.

        ``limit`` is a one-sided confidence limit, without adjustment for multiple comparisons.
        """
        steps = self.step_statistics
        decode_values = self.labels.x_encodings[0].decode_values
        group_column = (
            {"group": get_group_names(self.labels)[steps.group]} if self.labels.by else {}
        )
        step_columns = {
            "x_from": decode_values(self.level_ranges.high[steps.from_level]),
            "x_to": decode_values(self.level_ranges.low[steps.from_level + 1]),
            "estimate": steps.estimate,
            "stderr": steps.stderr,
            "limit": steps.limit,
            "zvalue": steps.zvalue,
            "pvalue": steps.pvalue,
        }
        return pd.DataFrame(group_column | step_columns)

    def plot(self, ax: Any = None) -> Figure:
        """Plot the means and, below them, the steps.

        Parameters
        ----------
        ax : matplotlib.axes.Axes or pair of Axes, optional
            A pair of axes to draw on, or one for the means alone. By default, a new figure.

        Returns
        -------
        matplotlib.figure.Figure
            The figure that contains the axes.
        """
        return self._draw_plot(ax).figure

    def _build_extra_fields(self) -> dict[str, Any]:
        return {
            "n_steps": len(self.step_statistics.from_level),
            "mr_pvalue": self.mr_pvalue,
            "n_resamples": self.n_resamples,
        }

    def _build_summary(self) -> SummaryRecord:
        return build_confirmation_summary(self)

    def _build_plot(self) -> PlotRecord:
        return build_confirmation_plot(self)

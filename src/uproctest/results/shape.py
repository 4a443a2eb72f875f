"""The results of the shape tests and of the shape map."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.figure import Figure

from uproctest._utils.arrays import FloatArray
from uproctest.inference.distributions import EmpiricalDistribution
from uproctest.reporting.formatting import format_value
from uproctest.reporting.plot_records import PlotRecord
from uproctest.reporting.table_records import SummaryRecord
from uproctest.results.arrays import ResultArrays
from uproctest.results.frames import FrameBuilder
from uproctest.results.hypothesis_base import BaseTestResult
from uproctest.results.plots.bandwidths import build_bandwidth_plot
from uproctest.results.plots.shape import MAX_PLOTTED_GROUPS, build_map_plot, build_test_plot
from uproctest.results.summaries.conclusions import describe_shape
from uproctest.results.summaries.shape import build_map_summary, build_test_summary
lazy from uproctest.reporting.figure import draw_plot


@dataclass(frozen=True, eq=False, repr=False)
class ShapeResult(BaseTestResult):  # numpydoc ignore=PR01
    """The result of a shape test.

    Attributes
    ----------
    statistic, critical_value, pvalue, alpha : float
        The test rejects exactly when ``pvalue <= alpha``, when ``statistic > critical_value``,
        and when `violations` has rows.
    reject : bool
        Whether the test rejects.
    null_distribution : numpy.ndarray
        The bootstrap draws of the statistic.
    nobs, n_dropped : int
        The numbers of observations used and dropped.
    n_clusters : int or None
        The number of clusters; None without ``cluster=``.
    n_left_out : int
        The number of cells of the grid that had too few observations or no variation.
    seed : int
        Pass it as ``rng`` to repeat the run.
    scale : {"rank", "x"}
        "rank" if bandwidths and locations are shares of the sample, as in the default grid, or
        "x" if they are in the units of x. All other values are in the units of the data.
    sampled : bool
        Whether some windows sampled their tuples.
    n_batches : int
        The number of bins of adjacent observations in a binned large sample; 0 without binning.
    kernel, calibration : str
        The window kernel and the calibration that the test used.
    citation : str
        The calibration, named so that it can be cited.
    """

    critical_value: float
    null_distribution: FloatArray
    kernel: str
    calibration: str
    citation: str
    scale: str
    sampled: bool
    n_batches: int
    n_left_out: int
    arrays: ResultArrays

    @property
    def n_resamples(self) -> int:
        """The number of bootstrap draws."""
        return len(self.null_distribution)

    @property
    def pvalue_error(self) -> float:
        """The Monte Carlo standard error of the p-value."""
        return EmpiricalDistribution(self.null_distribution).compute_monte_carlo_error(self.pvalue)

    @property
    def coefficients(self) -> pd.Series:
        """γ in the least-squares fit of y = f(x) + z'γ + ε, for the numeric controls z.

        That is so for every ``method`` and ``adjustment``. Redundant controls are omitted. With
        ``by=``, each group has its own, and the index has the levels group and control.
        """
        return self._frames.tabulate_coefficients()["coefficient"]

    @property
    def coefficient_stderr(self) -> pd.Series:
        """The standard errors of `coefficients`, under the sampling design."""
        return self._frames.tabulate_coefficients()["stderr"]

    @cached_property
    def cells(self) -> pd.DataFrame:
        """A row for each cell; ``attrs["units"]`` states the units."""
        return self._frames.tabulate_cells()

    @cached_property
    def violations(self) -> pd.DataFrame:
        """Regions that each contain a violation of the null, at family-wise error rate ``alpha``.

        They are the smallest significant windows and the strongest one, whose z most exceeds its
        critical value. The columns after the region's range describe the strongest window inside
        it. Its confidence interval excludes the null value, and is one-sided if the test is.
        """
        return self._frames.tabulate_regions(0)

    @cached_property
    def allowed(self) -> pd.DataFrame:
        """Confidence limits over the "whole" range of x, and over any "quarter" of the sample.

        ``ci_low`` and ``ci_high`` enclose the simultaneous confidence intervals of all windows of
        that size, which contain ``share`` of the observations. A joint null has these two rows for
        each constraint, named in ``part``.
        """
        return self._frames.tabulate_allowed_violations()

    @cached_property
    def by_bandwidth(self) -> pd.DataFrame:
        """The test at each bandwidth alone, and (``uniform_``) adjusted for all bandwidths."""
        return self._frames.tabulate_bandwidths(self.null_distribution)

    @cached_property
    def by_group(self) -> pd.DataFrame:
        """A row for each group of ``by``, whose ``pvalue`` is adjusted for all groups."""
        return self._frames.tabulate_groups(self.null_distribution)

    def plot(self, ax: Any = None, *, group: Any = None) -> Figure:
        """Plot the tested curve with the violations, and a heatmap of the z-values.

        Parameters
        ----------
        ax : matplotlib.axes.Axes or pair of Axes, optional
            A pair of axes to draw on, or one for the curve alone. By default, a new figure.
        group : scalar or tuple, optional
            The value of ``by`` to show. By default, the groups with the strongest evidence.

        Returns
        -------
        matplotlib.figure.Figure
            The figure that contains the axes.
        """
        max_group_count = MAX_PLOTTED_GROUPS if ax is None else 1
        return self._draw_plot(ax, group=group, max_group_count=max_group_count).figure

    def plot_bandwidths(self, ax: Any = None) -> Figure:
        """Plot the p-values of `by_bandwidth` against the bandwidth.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default, a new figure.

        Returns
        -------
        matplotlib.figure.Figure
            The figure that contains the axes.
        """
        return draw_plot(build_bandwidth_plot(self), ax).figure

    @cached_property
    def _frames(self) -> FrameBuilder:
        return FrameBuilder(self.arrays, self.labels, self.hypothesis, self.alpha, self.scale)

    def _build_extra_fields(self) -> dict[str, Any]:
        return {
            "critical_value": self.critical_value,
            "n_violations": self._frames.count_regions(0),
            "n_resamples": self.n_resamples,
        }

    def _describe_strongest_violation(self) -> dict[str, str]:
        if not self.reject:
            return {}
        cells, strongest_cells = self.arrays.cells, self._frames.find_regions(0).strongest_cell
        row = int(np.argmax(cells.compute_margins(strongest_cells)))
        cell = strongest_cells[row]
        columns = self._frames.format_location_columns(self.violations.iloc[[row]])
        estimand = self.hypothesis.constraints[cells.constraint_index[cell]].estimand
        return {
            "violation": ", ".join(f"{header} {text}" for header, (text,) in columns),
            "violation_size": f"{estimand.label} {format_value(cells.estimate[cell], 3)}",
        }

    def _build_summary(self) -> SummaryRecord:
        return build_test_summary(self)

    def _build_plot(self, group: Any, max_group_count: int) -> PlotRecord:
        return build_test_plot(self, group, max_group_count)


class ShapeMap(ShapeResult):  # numpydoc ignore=PR01
    """Where y rises and falls, with one family-wise error rate for all regions.

    As a test, its null is that y neither rises nor falls anywhere. It has every attribute
    of a `ShapeResult`.
    """

    @cached_property
    def rises(self) -> pd.DataFrame:
        """Regions that each contain a rise, in the form of `violations`."""
        return self._frames.tabulate_regions(+1)

    @cached_property
    def falls(self) -> pd.DataFrame:
        """Regions that each contain a fall, in the form of `violations`."""
        return self._frames.tabulate_regions(-1)

    @property
    def peak_pvalue(self) -> float:
        """The p-value for the null of no peak: no rise with a fall after it.

        It is NaN, as is `trough_pvalue`, if x interacts with the controls.
        """
        return self.arrays.extremum_pvalues[0]

    @property
    def trough_pvalue(self) -> float:
        """The p-value for the null of no trough: no fall with a rise after it."""
        return self.arrays.extremum_pvalues[1]

    @cached_property
    def turning_points(self) -> pd.DataFrame:
        """Each "peak" and "trough", from left to right.

        ``x_min`` to ``x_max`` is a confidence interval for its location that assumes no smoothness.
        ``estimate``, ``smooth_min`` and ``smooth_max`` give the location and its confidence
        interval if the curve is smooth there.
        """
        return self._frames.tabulate_turning_points()

    @property
    def verdict(self) -> str:
        """The shape that the data show, in words."""
        return describe_shape(self)

    def _build_extra_fields(self) -> dict[str, Any]:
        return {
            "critical_value": self.critical_value,
            "n_rises": self._frames.count_regions(+1),
            "n_falls": self._frames.count_regions(-1),
            "n_turning_points": len(self.turning_points),
            "peak_pvalue": self.peak_pvalue,
            "trough_pvalue": self.trough_pvalue,
            "verdict": self.verdict,
            "n_resamples": self.n_resamples,
        }

    def _build_summary(self) -> SummaryRecord:
        return build_map_summary(self)

    def _build_plot(self, group: Any, max_group_count: int) -> PlotRecord:
        return build_map_plot(self, group, max_group_count)

"""Fitted curves of a given shape, or in bins, with their confidence band."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
lazy from matplotlib.figure import Figure

from uproctest._utils.arrays import FloatArray
from uproctest.data import grid_options
from uproctest.reporting.plot_records import PlotRecord
from uproctest.reporting.table_records import SummaryRecord
from uproctest.results.base import BaseResult
from uproctest.results.curve import get_group_names
from uproctest.results.plots.fit import build_fit_plot
from uproctest.results.shape import ShapeResult
from uproctest.results.summaries.fit import build_fit_summary
from uproctest.smoothing.fitted_curves import FittedCurve, UnconstrainedCurve


class CurveKey(NamedTuple):
    group: int
    quantile: float | None  # None for the mean


@dataclass(frozen=True, eq=False, repr=False)
class ShapeFit(BaseResult):  # numpydoc ignore=PR01
    """A shape-constrained or binned fit, with a simultaneous confidence band.

    With ``by`` or ``quantile`` there are several curves, and the band covers all at once.

    Attributes
    ----------
    test : ShapeResult
        The test of the shape on the same data; without a shape, that of a constant curve.
    """

    test: ShapeResult
    curves: Mapping[CurveKey, FittedCurve]
    support: tuple[float, float]  # a priori bounds on the curves' values
    has_shape: bool

    def __repr__(self) -> str:
        return (
            f"ShapeFit({self.shape!r}, pvalue={self.pvalue:.4f}, reject={self.reject}, "
            f"nobs={self.nobs})"
        )

    @property
    def shape(self) -> str | None:
        """The shape, in words."""
        return self.test.hypothesis.shape if self.has_shape else None

    @property
    def pvalue(self) -> float:
        """The p-value of ``test``."""
        return self.test.pvalue

    @property
    def reject(self) -> bool:
        """Whether the test rejects the shape, or no curve of that shape lies within the bounds."""
        return self.has_shape and (self.test.reject or self._is_refuted)

    @property
    def alpha(self) -> float:
        """The level of the test, and one minus the confidence level of the band."""
        return self.test.alpha

    @property
    def nobs(self) -> int:
        """The number of observations used."""
        return self.test.nobs

    @property
    def seed(self) -> int:
        """The value of ``rng`` that repeats the run."""
        return self.test.seed

    @property
    def coefficients(self) -> pd.Series:
        """The coefficients of the numeric controls."""
        return self.test.coefficients

    @property
    def has_band(self) -> bool:
        """False if no curve of the shape lies within the bounds, or if x interacts with controls.

        The bounds are then NaN.
        """
        return self._is_additive and not self._is_refuted

    @cached_property
    def curve(self) -> pd.DataFrame:
        """``x``, ``estimate``, ``lower`` and ``upper`` at the values of x, or at 1,000 of them.

        Without a shape, there is a row for each bin, from ``x_min`` to ``x_max``, at its mean x.
        Any ``group`` and ``quantile`` come first.
        """
        frames = [self._build_frame(key, curve.locations) for key, curve in self.curves.items()]
        return pd.concat(frames, ignore_index=True)

    def predict(self, x: Any) -> pd.DataFrame:
        """Return the columns of `curve` at ``x``.

        Parameters
        ----------
        x : scalar or array_like
            Values of x, on the scale of the formula's term, if any.

        Returns
        -------
        pandas.DataFrame
            A row for each curve and value. Outside the range of the data the estimate is NaN, and
            the bounds are those that the shape implies.
        """
        points = grid_options.parse_points("x", x, self.test.labels.x_encodings[0])
        frames = [self._build_frame(key, points) for key in self.curves]
        if isinstance(x, pd.Series):
            return pd.concat(frame.set_axis(x.index) for frame in frames)
        return pd.concat(frames, ignore_index=True)

    def at(self, x: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the estimate and its lower and upper bounds at numerically encoded ``x``.

        Parameters
        ----------
        x : numpy.ndarray
            Values of x as floats. `predict` also takes dates and categories, and several curves.

        Returns
        -------
        estimate : numpy.ndarray
            The fitted curve.
        lower, upper : numpy.ndarray
            Its confidence band.
        """
        if len(self.curves) > 1:
            raise ValueError(f"at needs a fit of one curve; got {len(self.curves):,}. Use predict")
        estimate, lower, upper = self._evaluate_curve(next(iter(self.curves)), x)
        return estimate, lower, upper

    def to_series(self) -> pd.Series:
        """Return the specification and the outcome of ``test`` as one row.

        Returns
        -------
        pandas.Series
            The value of ``test.to_series()``.
        """
        return self.test.to_series()

    def plot(self, ax: Any = None, *, group: Any = None) -> Figure:
        """Plot the curve and its band over the data.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default, a new figure.
        group : scalar or tuple, optional
            The value of ``by`` to show. By default, the groups of up to five curves.

        Returns
        -------
        matplotlib.figure.Figure
            The figure that contains the axes.
        """
        return self._draw_plot(ax, group=group).figure

    def _list_table_columns(self, names: Mapping[str, str]) -> dict[str, dict[str, Any]]:
        return self.test._list_table_columns(names)

    def _build_summary(self) -> SummaryRecord:
        return build_fit_summary(self)

    def _build_plot(self, group: Any) -> PlotRecord:
        return build_fit_plot(self, group)

    @property
    def _is_additive(self) -> bool:
        return self.test.arrays.interaction_pvalue is None

    @property
    def _is_refuted(self) -> bool:
        return self._is_additive and any(curve.is_refuted for curve in self.curves.values())

    def _evaluate_curve(self, key: CurveKey, x: FloatArray) -> FloatArray:
        """Return the estimate, the lower bound and the upper bound: 3 × len(x)."""
        values = np.clip(self.curves[key].evaluate_at(x), *self.support)
        if not self._is_additive:
            values[1:] = np.nan
        return values

    def _build_frame(self, key: CurveKey, x: FloatArray) -> pd.DataFrame:
        labels = self.test.labels
        columns: dict[str, Any] = {}
        if labels.by:
            columns["group"] = get_group_names(labels)[np.full(len(x), key.group)]
        if key.quantile is not None:
            columns["quantile"] = key.quantile
        columns["x"] = labels.x_encodings[0].decode_values(x)
        values = zip(("estimate", "lower", "upper"), self._evaluate_curve(key, x), strict=True)
        frame = pd.DataFrame(columns | dict(values))
        if isinstance(curve := self.curves[key], UnconstrainedCurve):
            for name, ends in (("x_min", curve.bins.low), ("x_max", curve.bins.high)):
                frame[name] = labels.x_encodings[0].decode_values(ends[curve.locate_bins(x)])
                frame[name] = frame[name].where(frame["estimate"].notna())
        return frame

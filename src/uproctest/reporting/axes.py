"""Plot coordinates, scales and ticks for columns of numbers, times or categories."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import dates, ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis

from uproctest._utils.arrays import FloatArray
from uproctest._utils.ranks import interpolate_midranks
from uproctest.data.labels import ColumnEncoding
from uproctest.reporting.plot_records import AxisRecord, Coordinates
from uproctest.reporting.plot_text import escape_mathtext, wrap_vertical_label

MAX_CATEGORY_TICKS = 12
MAX_TICK_CHARACTERS = 60  # tick labels that need more characters in total are rotated
LOG_SCALE_RATIO = 8  # use a log scale if the maximum exceeds this multiple of the upper quartile
RANK_SCALE_FRACTION = 0.25  # use ranks if the central 75% span at most this fraction of the range
RANK_SCALE_KNOT_COUNT = 101
MAX_TAIL_FRACTION = 0.2  # of the focus of an axis, by which the axis may extend beyond it


def to_plot_coordinates(values: Coordinates, axis: AxisRecord) -> FloatArray:
    """Shift encoded dates to Matplotlib's epoch. Both count in days; other values are unchanged."""
    array, origin = np.asarray(values, dtype=float), axis.encoding.origin
    if isinstance(origin, pd.Timestamp):
        return array + dates.date2num(origin.to_pydatetime(warn=False))
    return array


def configure_axis(axis: Axis, record: AxisRecord) -> None:
    """Set the scale, the label, the ticks and the limits of ``axis``.

    A data-dependent log scale and the margins apply to an x-axis only.
    """
    ax, label = axis.axes, record.label
    if record.values is not None and record.skewed_scale == "rank":
        if _set_rank_scale(axis, record.values, record.encoding):
            label += " (rank scale)"
    elif record.values is not None:
        if record.skewed_scale == "log":
            _set_log_scale(ax, record.values, record.encoding)
        _set_margins(ax, record.values)
        if record.focus is not None and ax.get_xscale() == "linear":
            record = record._replace(limits=_compute_truncated_limits(record.values, *record.focus))
    _label_axis(
        axis, wrap_vertical_label(ax, label) if record.wraps_label else label, record.encoding
    )
    if record.is_percentile:
        axis.set_major_formatter(ticker.FuncFormatter(lambda share, _: f"{100 * share:g}"))
    if record.ticks is not None:
        axis.set_ticks(list(record.ticks), list(map(escape_mathtext, record.ticks.values())))
    if record.log_limits is not None:
        _apply_log_scale(axis, *record.log_limits)
    if limits := record.limits or record.log_limits:
        ax.set(**{f"{_get_axis_letter(axis)}lim": to_plot_coordinates(limits, record)})


def _compute_truncated_limits(
    values: FloatArray, low: float, high: float
) -> tuple[float, float] | None:
    """Return limits near ``low`` and ``high`` if ``values`` reach far beyond; otherwise None."""
    margin = MAX_TAIL_FRACTION * (high - low)
    start, stop = np.clip([low - margin, high + margin], values.min(), values.max())
    if not margin or stop - start > (1 - MAX_TAIL_FRACTION) * np.ptp(values):
        return None
    return start - 0.02 * (stop - start), stop + 0.02 * (stop - start)


def _get_axis_letter(axis: Axis) -> str:
    return "x" if isinstance(axis, XAxis) else "y"


def _apply_log_scale(axis: Axis, low: float, high: float) -> None:
    """Use a log scale, with plain numbers as ticks if those from ``low`` to ``high`` are short."""
    axis.axes.set(**{f"{_get_axis_letter(axis)}scale": "log"})
    axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
    axis.set_minor_formatter(ticker.NullFormatter())
    if low > 1e-4 and high < 1e7:
        axis.set_major_formatter(ticker.StrMethodFormatter("{x:,.12g}"))


def _set_log_scale(ax: Axes, x: FloatArray, encoding: ColumnEncoding) -> None:
    """Use a log scale if ``x`` is nonnegative with a long right tail, or symlog if it has zeros."""
    if encoding.origin is None and encoding.categories is None and x.min() >= 0 < x.max():
        median, upper_quartile = np.quantile(x[x > 0], [0.5, 0.75])
        if x.max() > LOG_SCALE_RATIO * upper_quartile:
            if x.min() > 0:
                _apply_log_scale(ax.xaxis, float(x.min()), float(x.max()))
            else:
                ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(median)))


def _set_rank_scale(axis: Axis, column: FloatArray, encoding: ColumnEncoding) -> bool:
    """Scale ``axis`` by mid-ranks if most of ``column`` lies in a small part of its range.

    Return whether the scale was changed.
    """
    lower, upper = np.quantile(column, [0.125, 0.875])
    if (
        encoding.origin is not None
        or encoding.categories is not None
        or upper - lower > RANK_SCALE_FRACTION * np.ptp(column)
    ):
        return False
    knots = np.unique(np.quantile(column, np.linspace(0, 1, RANK_SCALE_KNOT_COUNT)))
    ranks = interpolate_midranks(column, knots)
    knots, ranks = (np.pad(array, 1, "reflect", reflect_type="odd") for array in (knots, ranks))
    forward = partial(np.interp, xp=knots, fp=ranks)
    inverse = partial(np.interp, xp=ranks, fp=knots)
    set_scale = axis.axes.set_xscale if isinstance(axis, XAxis) else axis.axes.set_yscale
    set_scale("function", functions=(forward, inverse))
    quantiles = np.interp(np.linspace(0.05, 0.95, 6), ranks, knots)
    decimals = 1 - np.floor(np.log10(np.maximum(np.gradient(quantiles), 1e-300))).astype(int)
    ticks = np.unique(list(map(round, quantiles, decimals, strict=True)))
    axis.set_major_locator(ticker.FixedLocator(ticks.tolist()))
    axis.set_major_formatter(ticker.StrMethodFormatter("{x:,.12g}"))
    return True


def _set_margins(ax: Axes, x: FloatArray) -> None:
    """Pad the x-axis, and use integer ticks if every value of ``x`` is an integer."""
    ax.use_sticky_edges = False
    ax.set_xmargin(0.02)
    if ax.get_xscale() == "linear" and not np.any(x % 1):
        ax.xaxis.set_major_locator(ticker.MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))


def _label_axis(axis: Axis, name: str, encoding: ColumnEncoding) -> None:
    """Set the axis label and, for dates and categories, the tick labels."""
    if isinstance(encoding.origin, pd.Timestamp):
        locator = dates.AutoDateLocator(encoding.origin.tz)
        axis.set_major_locator(locator)
        axis.set_major_formatter(dates.ConciseDateFormatter(locator, encoding.origin.tz))
    elif encoding.origin is not None:
        name += " (days)"
    elif encoding.categories is not None:
        category_count = len(encoding.categories)
        ticks = np.arange(0, category_count, category_count // MAX_CATEGORY_TICKS + 1)
        axis.set_major_locator(ticker.FixedLocator(ticks.tolist()))
        tick_labels = [escape_mathtext(str(category)) for category in encoding.categories[ticks]]
        character_count = len(tick_labels) * max(map(len, tick_labels))
        style: dict[str, Any] = {}
        if isinstance(axis, XAxis) and character_count > MAX_TICK_CHARACTERS:
            style = {"rotation": 30, "ha": "right", "size": "small"}
        axis.set_ticklabels(tick_labels, **style)
    if name:
        axis.set_label_text(escape_mathtext(name))

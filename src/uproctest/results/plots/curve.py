"""The axes and the layers that all plots of a curve share."""

from collections.abc import Collection

import numpy as np

from uproctest._utils.arrays import FloatArray
from uproctest.data.labels import SampleLabels
from uproctest.reporting.plot_records import (
    FOREGROUND_COLOR,
    AxisRecord,
    HorizontalSegmentsLayer,
    Layer,
    LayerStyle,
    LineLayer,
    ScatterLayer,
    VerticalSegmentsLayer,
)
from uproctest.results.arrays import PlotData
from uproctest.results.curve import CurveDescription
from uproctest.smoothing.binned_curve import BinnedCurve

MAX_SCATTER_OBSERVATIONS = 2000  # a larger sample is drawn as bins only
MAX_RELATIVE_MARGIN = 1.5
REFERENCE_LINE_STYLE = LayerStyle(color="0.4", linewidth=0.8, linestyle="--")


def build_x_axis(
    labels: SampleLabels, x: FloatArray, focus: FloatArray, allows_log_scale: bool
) -> AxisRecord:
    """The axis shows the points ``focus``, and the rest of ``x`` unless that is far from them."""
    return AxisRecord(
        labels.x[0],
        labels.x_encodings[0],
        x,
        "log" if allows_log_scale else "linear",
        focus=(float(focus.min()), float(focus.max())),
    )


def build_y_axis(curve: CurveDescription, limits: tuple[float, float] | None) -> AxisRecord:
    return AxisRecord(
        curve.axis_label,
        curve.encoding,
        is_percentile=curve.is_percentile,
        wraps_label=True,
        limits=limits,
    )


def choose_y_limits(
    values: FloatArray, bounds: tuple[float, float], reference_levels: Collection[float] = ()
) -> tuple[float, float] | None:
    """Span the estimates, most of their intervals and ``reference_levels``, within ``bounds``.

    The rows of ``values`` are the estimates, the lower bounds and the upper bounds. A bound counts
    as if it were at most `MAX_RELATIVE_MARGIN` times the median distance from its estimate. If most
    estimates have intervals, those without are ignored.
    """
    has_interval = ~np.isnan(values).any(axis=0)
    is_used = has_interval if has_interval.mean() > 0.5 else np.isfinite(values[0])
    estimate, lower, upper = values[:, is_used]
    margins = np.array([estimate - lower, upper - estimate])
    finite_margins = margins[np.isfinite(margins) & (margins > 0)]
    max_margin = MAX_RELATIVE_MARGIN * np.median(finite_margins) if len(finite_margins) else 0.0
    below, above = np.minimum(np.nan_to_num(margins), max_margin)
    ends = np.concatenate([estimate - below, estimate + above, list(reference_levels)])
    if not len(ends) or not (spread := ends.max() - ends.min()):
        return None
    low, high = np.clip([ends.min() - spread / 12, ends.max() + spread / 12], *bounds)
    return (low, high) if low < high else None


def stack_bins(bins: BinnedCurve) -> FloatArray:
    """Return the estimates and bounds of all curves, in the form that `choose_y_limits` takes."""
    return np.reshape([bins.estimate, bins.lower, bins.upper], (3, -1))


def build_observation_layers(
    plot_data: PlotData, curve: CurveDescription, nobs: int
) -> list[Layer]:
    """Return a scatter plot, or no layer for a large sample, binary y or a contrast."""
    if nobs > MAX_SCATTER_OBSERVATIONS or curve.is_contrast or plot_data.is_binary:
        return []
    return [ScatterLayer(plot_data.x[:, 0], plot_data.y)]


def build_bin_layers(
    bins: BinnedCurve,
    curve_index: int = 0,
    *,
    shows_intervals: bool = True,
    color: str = FOREGROUND_COLOR,
    label: str = "",
) -> list[Layer]:
    """Return one curve of ``bins``, extended horizontally to the ends of x."""
    x, y = bins.x, bins.estimate[curve_index]
    style = LayerStyle(color=color, linewidth=1)
    marker = "o" if shows_intervals else "none"
    starts, stops = [bins.low[0], x[-1]], [x[0], bins.high[-1]]
    layers: list[Layer] = [
        LineLayer(
            x, y, style | {"linestyle": "-", "marker": marker, "markersize": 3, "label": label}
        ),
        HorizontalSegmentsLayer(y[[0, -1]], starts, stops, style | {"linestyle": ":"}),
    ]
    if shows_intervals:
        lower, upper = bins.lower[curve_index], bins.upper[curve_index]
        is_unbounded = np.isinf(lower) | np.isinf(upper)
        for mask, alpha, linestyle in ((is_unbounded, 0.3, ":"), (~is_unbounded, 1.0, "-")):
            if mask.any():
                bar_style = style | {"linewidth": 0.9, "alpha": alpha, "linestyle": linestyle}
                layers.append(VerticalSegmentsLayer(x[mask], lower[mask], upper[mask], bar_style))
    return layers

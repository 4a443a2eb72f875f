"""The plot of a fit: the observations, the binned estimates, the curves and their band."""

from typing import TYPE_CHECKING, Any

import numpy as np

from uproctest._utils.arrays import FloatArray
from uproctest.reporting.formatting import format_percent
from uproctest.reporting.plot_records import (
    BLUE,
    FOREGROUND_COLOR,
    PALETTE,
    RED,
    BandLayer,
    Layer,
    LayerStyle,
    LineLayer,
    MarkerLayer,
    PanelRecord,
    PlotRecord,
)
from uproctest.results.curve import describe_curve, format_group
from uproctest.results.plots import curve as curve_plot
from uproctest.results.plots.shape import describe_group_selection, select_groups
from uproctest.results.summaries.fit import describe_shape_test
from uproctest.smoothing.fitted_curves import UnconstrainedCurve

if TYPE_CHECKING:
    from uproctest.results.fit import CurveKey, ShapeFit

BIN_SHIFT = 0.08  # of the least distance between bins
MAX_PLOTTED_CURVES = 5  # unless one group has more quantiles
EVALUATION_POINT_COUNT = 800  # evenly spaced points added to the plotted curve
MAX_DISCRETE_VALUES = 100  # integer x with at most this many values is plotted at those alone


def build_fit_plot(fit: ShapeFit, group: Any) -> PlotRecord:
    test, labels = fit.test, fit.test.labels
    quantiles = test.hypothesis.quantiles
    max_group_count = max(MAX_PLOTTED_CURVES // max(len(quantiles), 1), 1)
    groups = sorted({key.group for key in fit.curves})
    is_selected = group is not None or len(groups) > max_group_count
    if is_selected:
        groups = select_groups(test, group, max_group_count)
    keys = [key for key in fit.curves if key.group in groups]
    if not keys:
        raise ValueError(f"group must have enough data for a curve; got {group!r}")
    plot_data = [test.arrays.plot_data[index].get_value() for index in groups]
    description = describe_curve(labels, plot_data[0].target)
    layers: list[Layer] = []
    if len(groups) == 1:
        layers += curve_plot.build_observation_layers(plot_data[0], description, labels.nobs)
    focus = []
    for index, key in enumerate(keys):
        style = LayerStyle(color=PALETTE[index % len(PALETTE)], label=_format_curve_name(fit, key))
        if len(fit.curves) == 1:
            style = LayerStyle(color=RED if fit.reject else BLUE, label=description.points_name)
        curve_layers, values = _build_curve_layers(fit, key, style, index - (len(keys) - 1) / 2)
        layers += curve_layers
        focus.append(values)

    confidence = format_percent(1 - fit.alpha)
    title = f"Best {fit.shape} fit" if fit.has_shape else "Estimates in bins"
    if fit.has_band and not np.isfinite(fit.curve[["lower", "upper"]]).any(axis=None):
        title += ": the data are too few to bound it"
    elif fit.has_band:
        band = f"a {confidence} uniform band" if fit.has_shape else f"joint {confidence} intervals"
        title += f", with {band}"
    title += f"\n{describe_shape_test(fit)}" * fit.has_shape
    if test.arrays.interaction_pvalue is not None:
        title += f"\nNo band: the effect of {labels.x[0]} varies with the controls"
    if is_selected and group is None:
        title += describe_group_selection(test, len(groups))
    x = np.concatenate([data.x[:, 0] for data in plot_data])
    bin_x = np.concatenate([data.bins.x for data in plot_data])
    x_axis = curve_plot.build_x_axis(labels, x, bin_x, test.hypothesis.is_ordinal)
    y_limits = curve_plot.choose_y_limits(np.hstack(focus), plot_data[0].y_bounds)
    panel = PanelRecord(x_axis, curve_plot.build_y_axis(description, y_limits), layers, title)
    return PlotRecord([[panel]], (7.0, 4.4))


def _format_curve_name(fit: ShapeFit, key: CurveKey) -> str:
    quantile = "" if key.quantile is None else f"{format_percent(key.quantile)} quantile"
    return ", ".join(filter(None, [format_group(fit.test.labels, key.group), quantile]))


def _build_curve_layers(
    fit: ShapeFit, key: CurveKey, style: LayerStyle, shift: float
) -> tuple[list[Layer], FloatArray]:
    """Return one curve's layers, and the estimates and bounds that the y-axis should follow.

    Bins are moved by ``shift`` times `BIN_SHIFT`, so that the curves' intervals do not coincide.
    """
    curve, color = fit.curves[key], style["color"]
    if isinstance(curve, UnconstrainedCurve):
        values = fit._evaluate_curve(key, curve.locations)
        estimate, lower, upper = values[:, None]
        x = curve.bins.x + shift * BIN_SHIFT * np.diff(curve.bins.x).min(
            initial=np.ptp(curve.bins.x)
        )
        bins = curve.bins._replace(x=x, estimate=estimate, lower=lower, upper=upper)
        return curve_plot.build_bin_layers(bins, color=color, label=style["label"]), values

    locations = curve.locations
    if len(locations) > MAX_DISCRETE_VALUES or np.any(locations % 1):
        evenly_spaced = np.linspace(locations[0], locations[-1], EVALUATION_POINT_COUNT)
        locations = np.union1d(locations, evenly_spaced)
    estimate, lower, upper = fit._evaluate_curve(key, locations)
    bins = fit.test.arrays.plot_data[key.group].get_value().bins
    points = bins.estimate[(*fit.test.hypothesis.quantiles, None).index(key.quantile)]
    marker_style = LayerStyle(color=color, marker="o", markersize=3, zorder=3)
    if len(fit.curves) == 1:
        marker_style |= {"color": FOREGROUND_COLOR, "label": f"{style['label']} in bins"}
        style = style | {"label": "Fit"}
    layers: list[Layer] = [
        MarkerLayer(bins.x, points, marker_style),
        LineLayer(locations, estimate, style | {"linewidth": 1.8}),
    ]
    if np.isfinite([lower, upper]).any():
        layers.append(BandLayer(locations, lower, upper, {"color": color, "alpha": 0.18}))
    at_bins = fit._evaluate_curve(key, bins.x)
    central = estimate[(locations >= bins.x[0]) & (locations <= bins.x[-1])]
    extremes = np.append(points, [central.min(initial=np.inf), central.max(initial=-np.inf)])
    return layers, np.hstack([at_bins, np.where(np.isnan(at_bins[:, :1]), np.nan, extremes)])

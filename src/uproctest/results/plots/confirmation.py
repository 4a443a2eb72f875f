"""The plot of `confirm_monotonicity`: the means and, below them, the steps."""

from typing import TYPE_CHECKING

import numpy as np

from uproctest.kernels.estimand import CurveTarget
from uproctest.reporting.formatting import format_percent, format_pvalue_clause
from uproctest.reporting.plot_records import (
    BLUE,
    RED,
    AxisRecord,
    Layer,
    LayerStyle,
    MarkerLayer,
    PanelRecord,
    PlotRecord,
    ReferenceLineLayer,
    VerticalSegmentsLayer,
)
from uproctest.results.curve import describe_curve, format_group
from uproctest.results.plots import curve as curve_plot

if TYPE_CHECKING:
    from uproctest.results.confirmation import Confirmation


def build_confirmation_plot(result: Confirmation) -> PlotRecord:
    """Plot the group that has the largest p-value."""
    labels, steps = result.labels, result.step_statistics
    group_index = steps.group[np.argmax(steps.pvalue)]
    confidence = format_percent(1 - result.alpha)
    curve = describe_curve(labels, CurveTarget())
    conclusion = "confirmed" if result.reject else "not confirmed"
    title = f"{result.hypothesis.title}: {conclusion} ({format_pvalue_clause(result.pvalue)})"
    if labels.by:
        title += f"\nThe group with the weakest step, {format_group(labels, group_index)}"

    x = np.concatenate(result.level_ranges)
    bins = result.binned_means[group_index]
    x_axis = curve_plot.build_x_axis(labels, x, bins.x, allows_log_scale=True)
    bin_layers = curve_plot.build_bin_layers(
        bins, label=f"{curve.points_name}, {confidence} intervals"
    )
    y_limits = curve_plot.choose_y_limits(curve_plot.stack_bins(bins), result.curve_bounds)
    is_shown = steps.group == group_index
    step_values = np.array([steps.estimate, steps.limit, steps.estimate])[:, is_shown]
    step_values[1:].sort(axis=0)
    step_limits = curve_plot.choose_y_limits(step_values, (-np.inf, np.inf), [0.0])
    mean_panel = PanelRecord(x_axis, curve_plot.build_y_axis(curve, y_limits), bin_layers, title)
    step_panel = PanelRecord(
        x_axis,
        AxisRecord(f"Step in {labels.y}", wraps_label=True, limits=step_limits),
        _build_step_layers(result, group_index),
        f"Each step, with its one-sided {confidence} confidence bound",
        title_size="small",
    )
    return PlotRecord([[mean_panel, step_panel]], (7.0, 6.0))


def _build_step_layers(result: Confirmation, group_index: int) -> list[Layer]:
    steps, ranges = result.step_statistics, result.level_ranges
    midpoints = ranges.high[:-1] / 2 + ranges.low[1:] / 2
    layers: list[Layer] = []
    for is_significant, color, label in (
        (True, BLUE, "Passes its test"),
        (False, RED, "Does not pass"),
    ):
        mask = (steps.group == group_index) & ((steps.pvalue <= result.alpha) == is_significant)
        if mask.any():
            x, estimate = midpoints[steps.from_level[mask]], steps.estimate[mask]
            style = LayerStyle(color=color)
            layers += [
                MarkerLayer(x, estimate, style | {"marker": "o", "markersize": 4, "label": label}),
                VerticalSegmentsLayer(x, estimate, steps.limit[mask], style | {"linewidth": 1}),
            ]
    zero_line = ReferenceLineLayer(0, curve_plot.REFERENCE_LINE_STYLE)
    return [*layers, zero_line]

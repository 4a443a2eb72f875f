"""The plot of a shape test: for each group, the tested curve and a heatmap of z-values."""

from typing import TYPE_CHECKING, Any

import numpy as np

from uproctest._utils.arrays import FloatArray
from uproctest.reporting.formatting import format_percent, format_pvalue_clause
from uproctest.reporting.plot_records import (
    FOREGROUND_COLOR,
    PALETTE,
    AxisRecord,
    ColoredScatterLayer,
    Layer,
    LineLayer,
    MarginLabel,
    PanelRecord,
    PlotRecord,
    ReferenceLineLayer,
)
from uproctest.results.arrays import CellArrays, PlotData
from uproctest.results.curve import CurveDescription, describe_curve, format_group
from uproctest.results.plots import curve as curve_plot
from uproctest.results.plots import regions as region_plot
from uproctest.results.plots.heatmap import build_heatmap_panel

if TYPE_CHECKING:
    from uproctest.results.shape import ShapeMap, ShapeResult

MAX_PLOTTED_GROUPS = 4


def build_test_plot(result: ShapeResult, group: Any, max_group_count: int) -> PlotRecord:
    hypothesis = result.hypothesis
    null = f"H0: {hypothesis.shape}, " if hypothesis.shape else ""
    title = f"{hypothesis.title} ({null}{format_pvalue_clause(result.pvalue, result.n_resamples)})"
    return _build_plot(result, title, group, max_group_count, shows_direction=False)


def build_map_plot(result: ShapeMap, group: Any, max_group_count: int) -> PlotRecord:
    peak, trough = (
        format_pvalue_clause(pvalue, result.n_resamples)
        for pvalue in result.arrays.extremum_pvalues
    )
    title = f"{result.hypothesis.title} (no peak: {peak}; no trough: {trough})"
    if result.arrays.interaction_pvalue is not None:
        title = f"{result.hypothesis.title} (no turning points: the slope varies with the controls)"
    return _build_plot(result, title, group, max_group_count, shows_direction=True)


def _build_plot(
    result: ShapeResult, title: str, group: Any, max_group_count: int, shows_direction: bool
) -> PlotRecord:
    """Plot ``group``, or else the groups with the largest margins.

    With ``shows_direction``, colors distinguish rises from falls; otherwise red marks a violation.
    """
    labels, all_cells = result.labels, result.arrays.cells
    is_multivariate = len(labels.x) > 1
    group_indices = select_groups(result, group, max_group_count)
    group_count = len(group_indices)
    if group is None:
        title += describe_group_selection(result, group_count)

    all_bins = [result.arrays.plot_data[index].get_value().bins for index in group_indices]
    bin_values = np.hstack(list(map(curve_plot.stack_bins, all_bins)))
    facets = []
    for index in group_indices:
        cells = all_cells.take_cells(np.flatnonzero(all_cells.group == index))
        plot_data = result.arrays.plot_data[index].get_value()
        if is_multivariate:
            main = _build_covariate_panel(result, cells, plot_data)
        else:
            main = _build_curve_panel(result, index, cells, plot_data, shows_direction, bin_values)
        title_lines = [title if group_count == 1 else "", format_group(labels, index)]
        has_colorbar = is_multivariate or index == group_indices[-1]
        heatmap = build_heatmap_panel(result, cells, plot_data, main, shows_direction, has_colorbar)
        facets.append([main._replace(title="\n".join(filter(None, title_lines))), heatmap])

    if group_count == 1:
        return PlotRecord(
            facets, (10.0, 4.4) if is_multivariate else (7.0, 6.4), not is_multivariate
        )
    size = (10.0, 4.0 * group_count) if is_multivariate else (1.5 + 3.3 * group_count, 6.6)
    return PlotRecord(facets, size, not is_multivariate, title)


def describe_group_selection(result: ShapeResult, shown_count: int) -> str:
    """Return a line for the title if the plot omits some groups."""
    if len(result.labels.groups) <= shown_count:
        return ""
    return f"\nThe {shown_count} of {len(result.labels.groups):,} groups with the largest statistic"


def select_groups(result: ShapeResult, group: Any, max_count: int) -> list[int]:
    """Return the index of ``group`` or, if None, those of the groups with the largest margins."""
    groups, cells = result.labels.groups, result.arrays.cells
    if group is not None:
        key = group if isinstance(group, tuple) else (group,)
        if key not in groups:
            names = [repr(values if len(values) > 1 else values[0]) for values in groups[:10]]
            choices = ", ".join(names) or "there are none"
            raise ValueError(f"group must be one of the groups of by= ({choices}); got {group!r}")
        return [groups.index(key)]
    margin = cells.compute_group_margins(len(result.arrays.group_sizes))
    by_margin = np.argsort(-margin, kind="stable")[:max_count]
    return sorted(by_margin[: max(1, np.isfinite(margin).sum())].tolist())


def _build_curve_panel(
    result: ShapeResult,
    group_index: int,
    cells: CellArrays,
    plot_data: PlotData,
    shows_direction: bool,
    bin_values: FloatArray,
) -> PanelRecord:
    """Show a group's observations, binned curves, significant regions and turning points.

    The y-axis follows ``bin_values``, which are those of all the plotted groups.
    """
    labels, constraints = result.labels, result.hypothesis.constraints
    is_level = all(constraint.derivative == 0 for constraint in constraints)
    curve = describe_curve(labels, plot_data.target, is_level)
    reference_levels = {
        constraint.bound for constraint in constraints if constraint.estimand.is_curve_height
    }
    if curve.is_contrast and not reference_levels:
        reference_levels = {0.0}
    reference_style = curve_plot.REFERENCE_LINE_STYLE | {"zorder": 1}
    region_layers, region_rows = region_plot.build_region_marks(result, cells, shows_direction)
    significant = cells.find_significant(result.alpha)
    focus = np.append(plot_data.bins.x, cells.low[significant, 0])
    y_limits = curve_plot.choose_y_limits(bin_values, plot_data.y_bounds, reference_levels)
    return PanelRecord(
        curve_plot.build_x_axis(labels, plot_data.x[:, 0], focus, result.hypothesis.is_ordinal),
        curve_plot.build_y_axis(curve, y_limits),
        [
            *curve_plot.build_observation_layers(plot_data, curve, labels.nobs),
            *_build_curve_layers(result, cells, plot_data, curve),
            *(ReferenceLineLayer(level, reference_style) for level in reference_levels),
            *region_layers,
        ],
        annotation_rows=region_rows | region_plot.build_turning_point_rows(result, group_index),
        margin_labels=_label_quantiles(plot_data),
    )


def _build_curve_layers(
    result: ShapeResult, cells: CellArrays, plot_data: PlotData, curve: CurveDescription
) -> list[Layer]:
    # A contrast's bins are located at the centers of segments of x, so extend their range to that
    # of the cells.
    bins = plot_data.bins._replace(
        low=np.minimum(plot_data.bins.low, cells.low.min(initial=np.inf)),
        high=np.maximum(plot_data.bins.high, cells.high.max(initial=-np.inf)),
    )
    # A test over thresholds is about no particular quantile, so its quantiles have no intervals.
    shows_intervals = not result.hypothesis.estimand.has_thresholds
    label = f"{curve.points_name} in bins"
    label += f", {format_percent(1 - result.alpha)} intervals" if shows_intervals else ""
    if len(bins.estimate) == 1:
        return curve_plot.build_bin_layers(bins, shows_intervals=shows_intervals, label=label)
    layers = []
    for index in range(len(bins.estimate)):
        layers += curve_plot.build_bin_layers(
            bins, index, shows_intervals=shows_intervals, color=_get_curve_color(index)
        )
    legend_entry = LineLayer([], [], {"color": FOREGROUND_COLOR, "linewidth": 1, "label": label})
    return [*layers, legend_entry]


def _label_quantiles(plot_data: PlotData) -> list[MarginLabel]:
    """Label evenly spaced quantile curves, at most one per color, if there are several."""
    quantiles = plot_data.target.quantiles
    if len(quantiles) <= 1:
        return []
    indices = np.unique(np.linspace(0, len(quantiles) - 1, len(PALETTE)).round().astype(int))
    last_y = plot_data.bins.estimate[:, -1].tolist()
    return [
        MarginLabel(format_percent(quantiles[index]), last_y[index], _get_curve_color(index))
        for index in indices.tolist()
    ]


def _get_curve_color(curve_index: int) -> str:
    return PALETTE[curve_index % len(PALETTE)]


def _build_covariate_panel(
    result: ShapeResult, cells: CellArrays, plot_data: PlotData
) -> PanelRecord:
    """Scatter the first two covariates, colored by y, and outline the significant boxes."""
    labels, x = result.labels, plot_data.x
    x_axis, y_axis = (
        AxisRecord(labels.x[j], labels.x_encodings[j], x[:, j], "rank") for j in (0, 1)
    )
    scatter = ColoredScatterLayer(x[:, 0], x[:, 1], plot_data.y, labels.y)
    return PanelRecord(
        x_axis, y_axis, [scatter, *region_plot.build_box_layers(cells, result.alpha)]
    )

"""The plots of the tests of dominance, of a density and of an instrument."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from uproctest._utils.arrays import IntArray
from uproctest.reporting.formatting import format_pvalue_clause, format_value
from uproctest.reporting.plot_records import (
    FOREGROUND_COLOR,
    PALETTE,
    RED,
    AxisRecord,
    HorizontalSegmentsLayer,
    Layer,
    LayerStyle,
    LineLayer,
    MarkerLayer,
    PanelRecord,
    PlotRecord,
    ReferenceLineLayer,
    SpanLayer,
)
from uproctest.results.curve import format_group
from uproctest.results.plots.curve import REFERENCE_LINE_STYLE
from uproctest.results.plots.heatmap import build_heatmap_panel
from uproctest.results.plots.regions import build_region_marks
from uproctest.results.plots.shape import describe_group_selection, select_groups
from uproctest.smoothing.distribution_curves import StepCurve

if TYPE_CHECKING:
    from uproctest.results.distribution import DensityResult, DominanceResult, InstrumentResult
    from uproctest.results.shape import ShapeResult

ZERO_LINE = ReferenceLineLayer(0.0, REFERENCE_LINE_STYLE)
VIOLATION_STYLE = LayerStyle(color=RED, alpha=0.16, zorder=0)


def build_dominance_plot(result: DominanceResult, group: Any, max_count: int) -> PlotRecord:
    return _build_plot(result, partial(_build_dominance_panels, result), group, max_count)


def build_density_plot(result: DensityResult, group: Any, max_count: int) -> PlotRecord:
    return _build_plot(result, partial(_build_density_panels, result), group, max_count)


def build_instrument_plot(result: InstrumentResult, group: Any, max_count: int) -> PlotRecord:
    return _build_plot(result, partial(_build_instrument_panels, result), group, max_count)


def _build_plot(
    result: ShapeResult,
    build_panels: Callable[[int, IntArray], list[PanelRecord]],
    group: Any,
    max_group_count: int,
) -> PlotRecord:
    """``build_panels`` takes the index of a group and the indices of its cells."""
    facets = []
    for index in select_groups(result, group, max_group_count):
        main, *others = build_panels(index, np.flatnonzero(result.arrays.cells.group == index))
        subtitle = "; ".join(filter(None, [format_group(result.labels, index), main.title]))
        facets.append([main._replace(title=subtitle or " ", title_size="small"), *others])
    hypothesis = result.hypothesis
    pvalue = format_pvalue_clause(result.pvalue, result.n_resamples)
    title = f"{hypothesis.title} ({pvalue})\nH0: {hypothesis.shape}"
    if group is None:
        title += describe_group_selection(result, len(facets))
    return PlotRecord(facets, (max(7.0, 1.5 + 3.3 * len(facets)), 6.4), title=title)


def _build_dominance_panels(
    result: DominanceResult, group_index: int, indices: IntArray
) -> list[PanelRecord]:
    labels, cells = result.labels, result.arrays.cells
    curves, names = result.distribution_functions[group_index], labels.x_encodings[0].categories
    assert names is not None
    thresholds = cells.level[indices]
    is_plotted = slice(None)
    if len(quantiles := thresholds[: len(thresholds) + 1 - result.order]) > 1:
        # A few extreme values, such as the last threshold of order 2, would fill the axis.
        limits = quantiles[[0, -1]] + np.array([-1, 1]) * np.ptp(quantiles) / 4
        curves = tuple(_crop_curve(curve, *limits) for curve in curves)
        is_plotted = slice(np.count_nonzero(thresholds <= limits[1]))
    indices, thresholds = indices[is_plotted], thresholds[is_plotted]
    x_values = np.concatenate([curve.x for curve in curves])
    x_axis = AxisRecord(labels.y, labels.y_encoding, x_values if len(x_values) else None)

    regions = result._frames.find_regions(0)
    is_shown = cells.group[regions.strongest_cell] == group_index
    ranges = np.minimum(
        np.hstack([regions.low, regions.high])[is_shown], x_values.max(initial=-np.inf)
    )
    spans: list[Layer] = [
        SpanLayer(low, high, VIOLATION_STYLE | {"label": "" if j else "Violation"})
        for j, (low, high) in enumerate(ranges.tolist())
    ]
    lines = [
        _build_step_layer(curve, {"color": color, "label": f"{labels.x[0]} = {format_value(name)}"})
        for curve, name, color in zip(curves, names, PALETTE, strict=False)
    ]
    style = LayerStyle(color=FOREGROUND_COLOR, marker=".")
    differences: list[Layer] = [ZERO_LINE, LineLayer(thresholds, cells.estimate[indices], style)]
    label = "Difference" if result.order == 1 else "Integrated difference"
    title = "Positive is against H0" + "; given the controls" * bool(labels.controls)
    return [
        PanelRecord(x_axis, AxisRecord("Distribution function", limits=(0, 1)), [*lines, *spans]),
        PanelRecord(x_axis, AxisRecord(label), [*differences, *spans], title, "small"),
    ]


def _build_density_panels(
    result: DensityResult, group_index: int, indices: IntArray
) -> list[PanelRecord]:
    labels, cells = result.labels, result.arrays.cells.take_cells(indices)
    plot_data, histogram = (
        result.arrays.plot_data[group_index].get_value(),
        result.histograms[group_index],
    )
    region_layers, _ = build_region_marks(result, cells, shows_direction=False)
    main = PanelRecord(
        AxisRecord(labels.x[0], labels.x_encodings[0], plot_data.x[:, 0], "log"),
        AxisRecord("Density", limits=(0, 1.05 * float(histogram.y.max(initial=1e-300)))),
        [
            _build_step_layer(histogram, {"color": FOREGROUND_COLOR, "label": "Histogram"}),
            *region_layers,
        ],
    )
    return [main, build_heatmap_panel(result, cells, plot_data, main, False, has_colorbar=True)]


def _build_instrument_panels(
    result: InstrumentResult, group_index: int, indices: IntArray
) -> list[PanelRecord]:
    """Show each range of y as a segment, in the window and the region of the strongest cell."""
    labels, cells, title = result.labels, result.arrays.cells, ""
    events = result.events.iloc[cells.level[indices].astype(int)]
    y_min, y_max, region = (events[name].to_numpy() for name in ("y_min", "y_max", "region"))
    is_shown = np.zeros(len(indices), bool)
    if len(indices):
        position = np.argmax(cells.compute_margins(indices))
        strongest = indices[position]
        is_shown = region == region[position]
        for field in (cells.location, cells.bandwidth):
            is_shown &= field[indices, 0] == field[strongest, 0]
        first, second = labels.x_encodings[0].decode_values(
            np.append(cells.low[strongest], cells.high[strongest])
        )
        title = f"{labels.x[0]} from {format_value(first)} to {format_value(second)}"
        title += f"; region: {region[position]}" * bool(labels.controls)

    x_axis = AxisRecord(f"Range of {labels.y}", labels.y_encoding)
    is_significant = cells.pvalue[indices] <= result.alpha
    panels = []
    for arm, constraint in enumerate(result.hypothesis.constraints):
        layers: list[Layer] = [ZERO_LINE]
        is_in_arm = is_shown & (cells.constraint_index[indices] == arm)
        for selected, style in (
            (is_in_arm & ~is_significant, LayerStyle(color="0.6", linewidth=0.8)),
            (is_in_arm & is_significant, LayerStyle(color=RED, linewidth=2)),
        ):
            estimate, start, stop = (
                cells.estimate[indices[selected]],
                y_min[selected],
                y_max[selected],
            )
            label = "Violation" if np.any(selected & is_significant) else ""
            layers.append(HorizontalSegmentsLayer(estimate, start, stop, style | {"label": label}))
            marker_style = LayerStyle(color=style["color"], marker="o", markersize=3)
            layers.append(MarkerLayer(np.append(start, stop), np.tile(estimate, 2), marker_style))
        y_axis = AxisRecord(f"Rise in P(range, {constraint.name})")
        panels.append(PanelRecord(x_axis, y_axis, layers, " " if arm else title, "small"))
    return panels


def _crop_curve(curve: StepCurve, low: float, high: float) -> StepCurve:
    first, stop = np.searchsorted(curve.x[1:-1], [low, high]) + np.array([0, 1])
    return StepCurve(np.clip(curve.x[first : stop + 1], low, high), curve.y[first:stop])


def _build_step_layer(curve: StepCurve, style: LayerStyle) -> Layer:
    return LineLayer(curve.x.repeat(2)[1:-1], curve.y.repeat(2), style)

"""The heatmap of z-values: by location and bandwidth or threshold, or by two covariates."""

from typing import TYPE_CHECKING

import numpy as np

from uproctest._utils.arrays import FloatArray, IntArray
from uproctest.reporting.formatting import format_value
from uproctest.reporting.plot_records import (
    AxisRecord,
    HeatmapGrid,
    HeatmapLayer,
    NoteLayer,
    PanelRecord,
)
from uproctest.results import regions
from uproctest.results.arrays import CellArrays, PlotData
from uproctest.results.hypothesis import Hypothesis
from uproctest.results.plots.ticks import select_ticks

if TYPE_CHECKING:
    from uproctest.results.shape import ShapeResult

MAX_ROW_TICKS = 8


def build_heatmap_panel(
    result: ShapeResult,
    cells: CellArrays,
    plot_data: PlotData,
    main_panel: PanelRecord,
    shows_direction: bool,
    has_colorbar: bool,
) -> PanelRecord:
    """Show the z-values of one group's ``cells``, on the covariate axes of ``main_panel``."""
    labels, hypothesis = result.labels, result.hypothesis
    is_multivariate = len(labels.x) > 1
    if not len(cells.nobs):
        y_axis = main_panel.y_axis if is_multivariate else AxisRecord()
        note = NoteLayer("No window could be tested")
        return PanelRecord(main_panel.x_axis, y_axis._replace(ticks={}), [note])

    unit = describe_bandwidth_unit(result)
    if is_multivariate or _has_common_thresholds(hypothesis, cells):
        selected = _select_bandwidth_cells(cells, result.alpha)
        subject = f"Bandwidth {format_value(cells.bandwidth[selected[0], 0], 2)} ({unit}),"
        grid_cells, y_axis = [selected], main_panel.y_axis
        if not is_multivariate:
            levels = np.unique(cells.level[selected])
            grid_cells = [selected[cells.level[selected] == level] for level in levels]
            thresholds = labels.y_encoding.decode_values(levels)
            row_labels = [format_value(threshold, 3) for threshold in thresholds]
            y_axis = _build_row_axis(f"Threshold of {labels.y}", row_labels)
    else:
        subject = "Window"
        grid_cells = [
            np.flatnonzero(cells.bandwidth_index == index)
            for index in np.unique(cells.bandwidth_index)[::-1]
        ]
        row_labels = [format_value(cells.bandwidth[row[0], 0], 2) for row in grid_cells]
        y_axis = _build_row_axis(f"Bandwidth ({unit})", row_labels)

    zvalues = cells.zvalue * (-cells.sign if shows_direction else 1)
    columns = np.vstack([plot_data.x, cells.low, cells.high]).T[:2]
    color_meaning = "red falls, blue rises" if shows_direction else "red is against H0"
    layer = HeatmapLayer(
        grids=[_build_grid(cells, indices, zvalues, result.alpha) for indices in grid_cells],
        extents=[(column.min(), column.max()) for column in columns],
        rank_samples=list(plot_data.x.T[:2]) if result.scale == "rank" else None,
        is_signed=shows_direction or any(constraint.side for constraint in hypothesis.constraints),
        colorbar_label=f"z ({color_meaning})" if has_colorbar else None,
    )
    title = _format_title(subject, hypothesis, result.alpha)
    return PanelRecord(main_panel.x_axis, y_axis, [layer], title, title_size="small")


def describe_bandwidth_unit(result: ShapeResult) -> str:
    if result.scale == "rank":
        return "share of sample"
    return result.labels.x[0] if result.labels.x_encodings[0].origin is None else "days"


def _has_common_thresholds(hypothesis: Hypothesis, cells: CellArrays) -> bool:
    """Return whether all windows share their thresholds; in a permutation test they do not."""
    if not hypothesis.estimand.has_thresholds:
        return False
    _, cells_per_window = np.unique(
        np.column_stack([cells.bandwidth_index, cells.location]), axis=0, return_counts=True
    )
    return len(np.unique(cells.level)) <= cells_per_window.max()


def _select_bandwidth_cells(cells: CellArrays, alpha: float) -> IntArray:
    """Select the cells at the strongest violation's bandwidth, or else at an intermediate one."""
    violations = regions.find_regions(cells, alpha).strongest_cell
    bandwidth_indices = np.unique(cells.bandwidth_index)
    selected = bandwidth_indices[len(bandwidth_indices) // 3]
    if len(violations):
        selected = cells.bandwidth_index[violations[np.argmax(cells.compute_margins(violations))]]
    return np.flatnonzero(cells.bandwidth_index == selected)


def _build_grid(
    cells: CellArrays, indices: IntArray, zvalues: FloatArray, alpha: float
) -> HeatmapGrid:
    """Arrange the cells ``indices``, of one bandwidth, by location in the first two covariates."""
    locations = [np.unique_inverse(column) for column in cells.location[indices].T[:2]]
    cell_by_location = np.full([len(location.values) for location in locations], -1)
    # Of several cells at one location, that with the largest margin is written last.
    order = np.argsort(cells.compute_margins(indices))
    location_index = tuple(location.inverse_indices[order] for location in locations)
    cell_by_location[location_index] = indices[order]
    has_cell = cell_by_location >= 0
    return HeatmapGrid(
        centers=[location.values for location in locations],
        half_widths=cells.bandwidth[indices[0], :2].tolist(),
        zvalues=np.where(has_cell, zvalues[cell_by_location], np.nan),
        is_outlined=has_cell & (cells.pvalue[cell_by_location] <= alpha),
    )


def _build_row_axis(label: str, row_labels: list[str]) -> AxisRecord:
    return AxisRecord(label, wraps_label=True, ticks=select_ticks(row_labels, MAX_ROW_TICKS))


def _format_title(subject: str, hypothesis: Hypothesis, alpha: float) -> str:
    maximized_over = ["part"] if len(hypothesis.constraints) > 1 else []
    maximized_over += ["quantile"] if len(hypothesis.quantiles) > 1 else []
    qualifier = f", for the strongest {' and '.join(maximized_over)}" if maximized_over else ""
    legend = f"Outlined: p ≤ {alpha:g}; grey: no window tested"
    return f"{subject} centred at each point{qualifier}. {legend}"

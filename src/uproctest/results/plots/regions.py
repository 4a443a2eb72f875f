"""The marks for one group's significant regions and turning points."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from uproctest.reporting.formatting import format_percent
from uproctest.reporting.plot_records import (
    BLUE,
    FOREGROUND_COLOR,
    RED,
    AnnotationMark,
    HorizontalSegmentsLayer,
    Layer,
    LayerStyle,
    LineLayer,
    SpanLayer,
)
from uproctest.results import regions
from uproctest.results.arrays import CellArrays
from uproctest.results.hypothesis import Hypothesis

if TYPE_CHECKING:
    from uproctest.results.shape import ShapeResult

type AnnotationRows = dict[str, list[AnnotationMark]]


class _RegionType(NamedTuple):
    sign: int  # of its cells; 0 for any
    color: str
    label: str


VIOLATION = _RegionType(0, RED, "Holds a violation")
RISE = _RegionType(1, BLUE, "Holds a rise")
FALL = _RegionType(-1, RED, "Holds a fall")


def build_region_marks(
    result: ShapeResult, cells: CellArrays, shows_direction: bool
) -> tuple[list[Layer], AnnotationRows]:
    """Shade the significant regions. With several constraints or quantiles, use annotation rows."""
    hypothesis = result.hypothesis
    curve_cells = regions.split_by_curve(cells, by_level=bool(hypothesis.quantiles))
    layers: list[Layer] = []
    rows: AnnotationRows = {}
    for sign, color, label in (RISE, FALL) if shows_direction else (VIOLATION,):
        significant = regions.find_regions_by_curve(curve_cells, cells, result.alpha, sign)
        lows, highs = significant.low[:, 0], significant.high[:, 0]
        for index, cell in enumerate(significant.strongest_cell):
            low, high = lows[index], highs[index]
            style = LayerStyle(color=color, label="" if index else label)
            name = _format_curve_label(hypothesis, cells, cell)
            if shows_direction and not name and not significant.is_minimal[index]:
                name = f"strongest {'rise' if sign > 0 else 'fall'}"  # it may overlap the reverse
            if name:
                width = 4 if significant.is_minimal[index] else 1.5
                style |= {"marker": "|", "linewidth": width, "alpha": 0.6}
                rows.setdefault(name, []).append(AnnotationMark([low, high], style))
            else:
                layers.append(SpanLayer(low, high, style | {"alpha": 0.16, "zorder": 0}))
        if hypothesis.estimand.has_thresholds and len(lows):
            thresholds = cells.level[significant.strongest_cell]
            style = LayerStyle(color=color, linewidth=2.5, label="Its threshold")
            layers.append(HorizontalSegmentsLayer(thresholds, lows, highs, style))
    return layers, rows


def build_turning_point_rows(result: ShapeResult, group_index: int) -> AnnotationRows:
    """Return annotation rows with each turning point's two intervals and its estimate."""
    cells = result.arrays.cells
    style = LayerStyle(color=FOREGROUND_COLOR)
    rows: AnnotationRows = {}
    for interval, deferred_estimate in result.arrays.turning_points:
        if cells.group[interval.cell] != group_index:
            continue
        smooth = deferred_estimate.get_value()
        marks = [
            AnnotationMark(
                [interval.low, interval.high],
                style | {"marker": "|", "linewidth": 0.8, "label": "" if rows else "Holds a turn"},
            ),
            AnnotationMark(
                [smooth.low, smooth.high],
                style | {"linewidth": 3, "label": "" if rows else "If smooth"},
            ),
            AnnotationMark(
                [smooth.estimate],
                style | {"marker": "o", "markerfacecolor": "white", "markersize": 4.5},
            ),
        ]
        kind = "peak" if interval.sign > 0 else "trough"
        name = f"{_format_curve_label(result.hypothesis, cells, interval.cell)} {kind}".strip()
        rows.setdefault(name, []).extend(marks)
    return rows


def build_box_layers(cells: CellArrays, alpha: float) -> list[Layer]:
    """Outline the significant boxes in the plane of the first two covariates."""
    curve_cells = regions.split_by_curve(cells, by_level=False)
    significant = regions.find_regions_by_curve(curve_cells, cells, alpha)
    boxes = np.stack([significant.low, significant.high], axis=2)
    style = LayerStyle(color=VIOLATION.color, linewidth=2)
    return [
        LineLayer(
            box[0, [0, 1, 1, 0, 0]],
            box[1, [0, 0, 1, 1, 0]],
            style | {"label": "" if index else VIOLATION.label},
        )
        for index, box in enumerate(boxes)
    ]


def _format_curve_label(hypothesis: Hypothesis, cells: CellArrays, cell_index: int) -> str:
    """Name a cell's constraint and quantile, each only if the test has more than one."""
    names = []
    if len(hypothesis.constraints) > 1:
        names.append(f"H0: {hypothesis.constraints[cells.constraint_index[cell_index]].name}")
    if len(hypothesis.quantiles) > 1:
        names.append(f"{format_percent(cells.level[cell_index])} quantile")
    return ", ".join(names)

"""Draw the labeled rows of intervals below a panel's layers, and the labels in its margin."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FixedLocator
from matplotlib.transforms import Bbox, TransformedBbox

from uproctest._utils.arrays import FloatArray
from uproctest.reporting.axes import to_plot_coordinates
from uproctest.reporting.plot_records import AnnotationMark, PanelRecord
from uproctest.reporting.plot_text import escape_mathtext

MAX_ANNOTATION_ROWS = 7
# Heights, as fractions of the height of the axes.
MAX_ROW_HEIGHT = 0.11
MAX_TOTAL_HEIGHT = 0.55
MARGIN_LABEL_HEIGHT = 0.07


def draw_annotation_rows(ax: Axes, panel: PanelRecord) -> None:
    rows, row_height = _merge_rows(panel)
    for index, (name, marks) in enumerate(reversed(list(rows.items()))):
        y = row_height * (index + 0.25)
        intervals = [to_plot_coordinates(mark.x, panel.x_axis) for mark in marks]
        for x, mark in zip(intervals, marks, strict=True):
            transform = ax.get_xaxis_transform()
            ax.plot(x, 0 * x + y, transform=transform, solid_capstyle="butt", **mark.style)
        _label_row(ax, name, intervals[0], y)


def draw_margin_labels(ax: Axes, panel: PanelRecord) -> None:
    """Draw the labels in the right margin, shifted vertically to avoid overlap."""
    labels = panel.margin_labels
    if not labels:
        return
    curve_y = to_plot_coordinates([label.y for label in labels], panel.y_axis)
    bottom, top = ax.get_ylim()
    spacing = MARGIN_LABEL_HEIGHT / (1 - _compute_total_height(panel)) * abs(top - bottom)
    offsets = spacing * np.arange(len(labels))
    label_y = np.minimum(np.maximum.accumulate(curve_y - offsets), top - offsets[-1]) + offsets
    style: dict[str, Any] = {"va": "center", "size": "small", "transform": ax.get_yaxis_transform()}
    for label, y in zip(labels, label_y, strict=True):
        ax.text(1.01, y, escape_mathtext(label.text), color=label.color, **style)


def extend_y_axis(axes: Sequence[Axes], panels: Sequence[PanelRecord]) -> None:
    """Extend a shared y-axis downward, without ticks, to make space for any annotation rows."""
    height = max(map(_compute_total_height, panels))
    if not height:
        return
    low, high = axes[0].get_ylim()
    ticks = axes[0].get_yticks()
    axes[0].set_ylim(high - (high - low) / (1 - height), high)
    axes[0].yaxis.set_major_locator(FixedLocator(ticks[(ticks >= low) & (ticks <= high)].tolist()))
    for ax in axes:
        for artist in [*ax.collections, *ax.lines]:
            if artist.get_transform() != ax.get_xaxis_transform():  # not an annotation
                artist.set_clip_box(
                    TransformedBbox(Bbox.from_extents(0, height, 1, 1), ax.transAxes)
                )
        ax.axhline(low, color="0.8", linewidth=0.6)


def _merge_rows(panel: PanelRecord) -> tuple[Mapping[str, Sequence[AnnotationMark]], float]:
    """Return the rows, as one if there are too many to label, and the height of each."""
    rows = panel.annotation_rows
    if len(rows) > MAX_ANNOTATION_ROWS:
        rows = {"": [mark for marks in rows.values() for mark in marks]}
    return rows, min(MAX_ROW_HEIGHT, MAX_TOTAL_HEIGHT / max(len(rows), 1))


def _compute_total_height(panel: PanelRecord) -> float:
    rows, row_height = _merge_rows(panel)
    return row_height * len(rows)


def _label_row(ax: Axes, name: str, interval: FloatArray, y: float) -> None:
    """Write ``name`` above ``interval``, extending toward the center of the axes."""
    transform = ax.xaxis.get_transform().transform
    align_right = bool(transform(interval).mean() > transform(np.array(ax.get_xlim())).mean())
    ax.annotate(
        escape_mathtext(name),
        (interval[int(align_right)], y),
        (-3 if align_right else 3, 4),
        xycoords=ax.get_xaxis_transform(),
        textcoords="offset points",
        ha="right" if align_right else "left",
        size="small",
    )

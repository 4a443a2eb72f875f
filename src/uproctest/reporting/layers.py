"""Draw each kind of layer of a panel."""

from functools import partial
from typing import assert_never

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import BoundaryNorm

from uproctest._utils.arrays import FloatArray
from uproctest.reporting import plot_records as records
from uproctest.reporting.axes import to_plot_coordinates
from uproctest.reporting.formatting import format_value
from uproctest.reporting.heatmap import draw_heatmap
from uproctest.reporting.plot_text import escape_mathtext, wrap_vertical_label


def draw_layer(ax: Axes, layer: records.Layer, panel: records.PanelRecord) -> None:
    """Draw ``layer``, whose coordinates are in the encodings of the axes of ``panel``."""
    to_x = partial(to_plot_coordinates, axis=panel.x_axis)
    to_y = partial(to_plot_coordinates, axis=panel.y_axis)
    to_visible_y = partial(_clip_near_limits, axis=panel.y_axis)
    match layer:
        case records.LineLayer(x, y, style):
            ax.plot(to_x(x), to_y(y), **style)
        case records.MarkerLayer(x, y, style):
            ax.plot(to_x(x), to_y(y), ls="none", **style)
        case records.ScatterLayer(x, y):
            ax.scatter(to_x(x), to_y(y), s=8, color="0.6", alpha=0.4, linewidths=0, zorder=1)
        case records.ColoredScatterLayer(x, y, values, colorbar_label):
            _draw_colored_scatter(ax, to_x(x), to_y(y), values, colorbar_label)
        case records.HorizontalSegmentsLayer(y, start, stop, style):
            ax.hlines(to_y(y), to_x(start), to_x(stop), **style)
        case records.VerticalSegmentsLayer(x, start, stop, style):
            ax.vlines(to_x(x), to_visible_y(start), to_visible_y(stop), **style)
        case records.ReferenceLineLayer():
            ax.axhline(to_y([layer.y]).item(), **layer.style)
        case records.SpanLayer() if layer.start == layer.stop:
            ax.axvline(to_x([layer.start]).item(), lw=8, **layer.style)
        case records.SpanLayer():
            ax.axvspan(*to_x([layer.start, layer.stop]), lw=2, **layer.style)
        case records.BandLayer(x, lower, upper, style):
            ax.fill_between(to_x(x), to_visible_y(lower), to_visible_y(upper), lw=0, **style)
        case records.NoteLayer(text):
            ax.text(0.5, 0.3, escape_mathtext(text), ha="center", transform=ax.transAxes)
        case records.HeatmapLayer():
            draw_heatmap(ax, layer, panel)
        case _:
            assert_never(layer)


def _draw_colored_scatter(
    ax: Axes, x: FloatArray, y: FloatArray, values: FloatArray, colorbar_label: str
) -> None:
    octiles = np.unique(np.quantile(values, np.linspace(0, 1, 9)))
    norm = BoundaryNorm(octiles, 256) if len(octiles) > 2 else None
    points = ax.scatter(x, y, c=values, s=10, cmap="cividis", norm=norm, linewidths=0)
    label = escape_mathtext(wrap_vertical_label(ax, colorbar_label))
    ax.figure.colorbar(points, ax=ax, label=label, format=lambda value, _: format_value(value, 3))


def _clip_near_limits(values: records.Coordinates, axis: records.AxisRecord) -> FloatArray:
    """Return plot coordinates. Infinite ones cannot be drawn, so clip them beyond any limits."""
    if axis.limits is not None:
        low, high = axis.limits
        values = np.clip(values, 2 * low - high, 2 * high - low)
    return to_plot_coordinates(values, axis)

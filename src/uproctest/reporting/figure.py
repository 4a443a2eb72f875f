"""Draw a `PlotRecord` on a new figure, or on the user's axes."""

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from uproctest.reporting import annotations
from uproctest.reporting.axes import configure_axis
from uproctest.reporting.layers import draw_layer
from uproctest.reporting.plot_records import PanelRecord, PlotRecord
from uproctest.reporting.plot_text import escape_mathtext, set_title_and_legend


class DrawnPlot(NamedTuple):
    figure: Figure  # the top-level figure, even if the axes belong to a subfigure
    main_axes: Axes  # of the first panel


def draw_plot(plot: PlotRecord, ax: Any) -> DrawnPlot:
    """Draw ``plot``, on a new figure if ``ax`` is None.

    Otherwise ``plot`` must have one facet, and its first panels are drawn on the axes ``ax``.
    """
    facet_axes = _create_axes(plot) if ax is None else [_validate_axes(ax, len(plot.facets[0]))]
    for panels, axes in zip(plot.facets, facet_axes, strict=True):
        _draw_facet(panels[: len(axes)], axes, plot.is_stacked)
    main_axes = [axes[0] for axes in facet_axes]
    annotations.extend_y_axis(main_axes, [panels[0] for panels in plot.facets])
    figure = cast(Figure, main_axes[0].get_figure(root=True))
    if plot.title:
        title = escape_mathtext(plot.title)
        figure.suptitle(title, x=0.01, ha="left", fontsize="medium", wrap=True)
    return DrawnPlot(figure, main_axes[0])


def _create_axes(plot: PlotRecord) -> list[list[Axes]]:
    """Create a figure, and return the axes of each facet."""
    facet_count, panel_count = len(plot.facets), len(plot.facets[0])
    options: dict[str, Any] = {"figsize": plot.size, "layout": "constrained", "squeeze": False}
    if not plot.is_stacked:
        return pyplot.subplots(facet_count, panel_count, **options)[1].tolist()
    grid = pyplot.subplots(panel_count, facet_count, sharex="col", **options)[1]
    for ax in grid[0, 1:]:
        ax.sharey(grid[0, 0])
    return grid.T.tolist()


def _validate_axes(ax: Any, max_count: int) -> list[Axes]:
    """Return ``ax`` as a list of at most ``max_count`` axes."""
    axes = list(np.ravel(ax))
    if not 1 <= len(axes) <= max_count or not all(isinstance(item, Axes) for item in axes):
        alternative = " or a pair of them" if max_count == 2 else ""
        raise ValueError(f"ax must be one matplotlib Axes{alternative}; got {ax!r}")
    return axes


def _draw_facet(panels: Sequence[PanelRecord], axes: list[Axes], is_stacked: bool) -> None:
    # Setting a scale resets the ticks of shared axes, so configure all axes before drawing.
    for panel, ax in zip(panels, axes, strict=True):
        configure_axis(ax.xaxis, panel.x_axis)
        configure_axis(ax.yaxis, panel.y_axis)
    for panel, ax in zip(panels, axes, strict=True):
        _draw_panel(ax, panel)
    for ax in axes[:-1]:
        if is_stacked and ax.get_shared_x_axes().joined(ax, axes[-1]):
            ax.set_xlabel("")


def _draw_panel(ax: Axes, panel: PanelRecord) -> None:
    for layer in panel.layers:
        draw_layer(ax, layer, panel)
    annotations.draw_annotation_rows(ax, panel)
    annotations.draw_margin_labels(ax, panel)
    if panel.warning:
        ax.set_title(escape_mathtext(panel.warning), color="C3")
    if panel.has_inset_legend:
        ax.legend(loc="best")
    elif panel.title:
        set_title_and_legend(ax, panel.title, panel.title_size)

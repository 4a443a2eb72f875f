"""Rasterize and draw a heatmap of z-values."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import Normalize

from uproctest._utils.arrays import BoolArray, FloatArray
from uproctest._utils.ranks import interpolate_midranks
from uproctest.reporting.axes import to_plot_coordinates
from uproctest.reporting.plot_records import HeatmapGrid, HeatmapLayer, PanelRecord
from uproctest.reporting.plot_text import escape_mathtext, wrap_vertical_label

LINE_PIXEL_COUNT = 600  # along x, for one-dimensional grids
PLANE_PIXEL_COUNT = 120  # along each axis, for a two-dimensional grid
UNTESTED_COLOR = "0.65"
Z_COLOR_LIMIT = 6.0  # above most critical values, so that outlines stay visible against the colors


def draw_heatmap(ax: Axes, layer: HeatmapLayer, panel: PanelRecord) -> None:
    is_plane = len(layer.extents) == 2
    edges = [
        _compute_pixel_edges(axis, extent, PLANE_PIXEL_COUNT if is_plane else LINE_PIXEL_COUNT)
        for axis, extent in zip((ax.xaxis, ax.yaxis), layer.extents, strict=False)
    ]
    centers: list[FloatArray] = [(values[1:] + values[:-1]) / 2 for values in edges]
    if layer.rank_samples is not None:
        centers = list(map(interpolate_midranks, layer.rank_samples, centers, strict=True))
    rasters = [_sample_grid(grid, centers) for grid in layer.grids]
    zvalues, is_outlined = map(np.vstack, zip(*rasters, strict=True))
    x_edges = to_plot_coordinates(edges[0], panel.x_axis)
    row_edges = edges[1] if is_plane else np.arange(len(layer.grids) + 1) - 0.5
    y_edges = to_plot_coordinates(row_edges, panel.y_axis)

    colormap = colormaps["RdBu_r" if layer.is_signed else "Reds"].with_extremes(bad=UNTESTED_COLOR)
    norm = Normalize(-Z_COLOR_LIMIT * layer.is_signed, Z_COLOR_LIMIT)
    mesh = ax.pcolormesh(x_edges, y_edges, zvalues, cmap=colormap, norm=norm, rasterized=True)
    ax.set_ymargin(0)
    _draw_outline(ax, x_edges, y_edges, is_outlined)
    if layer.colorbar_label is not None:
        label = escape_mathtext(wrap_vertical_label(ax, layer.colorbar_label))
        ax.figure.colorbar(mesh, ax=ax, extend="both" if layer.is_signed else "max", label=label)


def _compute_pixel_edges(axis: Axis, extent: tuple[float, float], pixel_count: int) -> FloatArray:
    """Return edges that span ``extent`` and are evenly spaced on the scale of ``axis``."""
    transform = axis.get_transform()
    low, high = transform.transform(np.array(extent))
    return transform.inverted().transform(np.linspace(low, high, pixel_count + 1))


def _sample_grid(
    grid: HeatmapGrid, pixel_centers: list[FloatArray]
) -> tuple[FloatArray, BoolArray]:
    """Return the z-value of each pixel's nearest window, and whether it is outlined.

    They are NaN and False if that window does not cover the pixel. The last axis is x.
    """
    nearest_indices, coverage = [], []
    for pixels, centers, half_width in zip(
        pixel_centers, grid.centers, grid.half_widths, strict=True
    ):
        nearest = np.searchsorted((centers[1:] + centers[:-1]) / 2, pixels)
        nearest_indices.append(nearest)
        coverage.append(np.abs(pixels - centers[nearest]) < half_width)
    is_covered = coverage[0] if len(coverage) == 1 else np.outer(*coverage)
    index = np.ix_(*nearest_indices)
    zvalues = np.where(is_covered, grid.zvalues[index], np.nan)
    return zvalues.T, (is_covered & grid.is_outlined[index]).T


def _draw_outline(ax: Axes, x_edges: FloatArray, y_edges: FloatArray, mask: BoolArray) -> None:
    """Draw the boundary of the pixels where ``mask`` is true."""
    padded = np.pad(mask, 1)
    row, column = np.nonzero(padded[1:-1, 1:] != padded[1:-1, :-1])
    ax.vlines(x_edges[column], y_edges[row], y_edges[row + 1], color="black", linewidth=0.9)
    row, column = np.nonzero(padded[1:, 1:-1] != padded[:-1, 1:-1])
    ax.hlines(y_edges[row], x_edges[column], x_edges[column + 1], color="black", linewidth=0.9)

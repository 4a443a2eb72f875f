"""The plot of a test's p-values against the bandwidth."""

from typing import TYPE_CHECKING

import numpy as np

from uproctest.reporting.formatting import format_percent, format_pvalue_clause
from uproctest.reporting.plot_records import (
    BLUE,
    FOREGROUND_COLOR,
    AxisRecord,
    Layer,
    LayerStyle,
    LineLayer,
    PanelRecord,
    PlotRecord,
    ReferenceLineLayer,
)
from uproctest.results.plots.curve import REFERENCE_LINE_STYLE
from uproctest.results.plots.heatmap import describe_bandwidth_unit

if TYPE_CHECKING:
    from uproctest.results.shape import ShapeResult

ALONE_STYLE = LayerStyle(color=BLUE, marker="o", markerfacecolor="white", label="Each alone")
ADJUSTED_STYLE = LayerStyle(
    color=FOREGROUND_COLOR, marker="o", markersize=3, label="Adjusted for all bandwidths"
)


def build_bandwidth_plot(result: ShapeResult) -> PlotRecord:
    """With several covariates, the bandwidth is that of the first."""
    cells, frame = result.arrays.cells, result.by_bandwidth
    bandwidths = cells.bandwidth[np.unique(cells.bandwidth_index, return_index=True)[1], 0]
    level_style = REFERENCE_LINE_STYLE | {"label": f"{format_percent(result.alpha)} level"}
    layers: list[Layer] = [
        LineLayer(bandwidths, frame["pvalue"].to_numpy(), ALONE_STYLE),
        LineLayer(bandwidths, frame["uniform_pvalue"].to_numpy(), ADJUSTED_STYLE),
        ReferenceLineLayer(result.alpha, level_style),
    ]
    x_limits = (bandwidths.min() / 1.3, bandwidths.max() * 1.3) if len(bandwidths) else (0.1, 1)
    pvalue = format_pvalue_clause(result.pvalue, result.n_resamples)
    panel = PanelRecord(
        AxisRecord(f"Bandwidth ({describe_bandwidth_unit(result)})", log_limits=x_limits),
        AxisRecord("P-value", log_limits=(0.7 / (result.n_resamples + 1), 1.4)),
        layers,
        f"{result.hypothesis.title} ({pvalue})",
    )
    return PlotRecord([[panel]], (7.0, 4.4))

"""Plots of U-statistics with side information."""

import textwrap
from typing import TYPE_CHECKING

import numpy as np
import scipy

from uproctest._utils.arrays import FloatArray
from uproctest.data.labels import DesignLabels
from uproctest.empirical_likelihood.bootstrap_t import BootstrapTTest
from uproctest.reporting.formatting import format_percent
from uproctest.reporting.plot_records import (
    AxisRecord,
    BandLayer,
    HorizontalSegmentsLayer,
    Layer,
    LayerStyle,
    LineLayer,
    MarkerLayer,
    NoteLayer,
    PanelRecord,
    PlotRecord,
    ReferenceLineLayer,
    SpanLayer,
)
from uproctest.results.curve import describe_contrast
from uproctest.results.plots.ticks import select_ticks

if TYPE_CHECKING:
    from uproctest.results.estimate import UProcessResult, UStatisticResult
    from uproctest.results.estimate_base import BaseEstimateResult

STYLE = LayerStyle(color="C0")
ESTIMATE_STYLE = STYLE | {"marker": "o", "label": "Estimate"}
PLAIN_ESTIMATE_STYLE = LayerStyle(color="0.35", marker="x", label="Without side information")
MAX_KERNEL_TICKS = 20
MAX_TICK_LINE_WIDTH = 24  # characters


def build_statistic_plot(
    result: UStatisticResult, test: BootstrapTTest, labels: DesignLabels, alpha: float
) -> PlotRecord:
    """Plot the p-value function of ``test``, with its confidence interval."""
    layers: list[Layer] = [NoteLayer("The standard error is 0, so there is no curve")]
    if result.stderr:
        normal_scores = np.linspace(0, -scipy.special.ndtri(alpha / 10), 61)
        lows, highs = np.transpose([test.invert_score(z) for z in normal_scores])
        pvalues = 2 * scipy.special.ndtr(-np.append(normal_scores[::-1], normal_scores))
        label = f"{format_percent(1 - alpha)} interval"
        layers = [
            LineLayer(np.append(lows[::-1], highs), pvalues, STYLE),
            SpanLayer(*test.compute_interval(alpha), STYLE | {"alpha": 0.12, "label": label}),
            ReferenceLineLayer(alpha, STYLE | {"linestyle": ":"}),
        ]
    layers.append(MarkerLayer([result.estimate], [0], ESTIMATE_STYLE))
    panel = PanelRecord(
        AxisRecord(result.label + describe_contrast(labels).axis_suffix),
        AxisRecord("P-value", limits=(-0.04, 1.04)),
        layers,
    )
    plain_estimate = MarkerLayer([result.plain_estimate], [0], PLAIN_ESTIMATE_STYLE)
    return _assemble_plot(result, panel, plain_estimate, alpha)


def build_process_plot(
    result: UProcessResult, band: tuple[FloatArray, FloatArray], labels: DesignLabels, alpha: float
) -> PlotRecord:
    """Plot the simultaneous ``band``: as a curve for numeric labels, or else as a forest plot."""
    low, high = band
    band_style = STYLE | {"label": f"{format_percent(1 - alpha)} simultaneous band"}
    value_axis = AxisRecord("Mean of the kernel" + describe_contrast(labels).axis_suffix)
    layers: list[Layer]
    try:
        positions = np.array(result.labels, float)
    except ValueError:
        positions = np.arange(len(result.labels), dtype=float)
        tick_labels = [textwrap.fill(label, MAX_TICK_LINE_WIDTH) for label in result.labels]
        kernel_axis = AxisRecord(
            ticks=select_ticks(tick_labels, MAX_KERNEL_TICKS), limits=(len(positions) - 0.5, -0.5)
        )
        band_style |= {"alpha": 0.4, "linewidth": 4}
        layers = [
            HorizontalSegmentsLayer(positions, low, high, band_style),
            MarkerLayer(result.estimate, positions, ESTIMATE_STYLE),
        ]
        panel = PanelRecord(value_axis, kernel_axis, layers)
        plain_estimate = MarkerLayer(result.plain_estimate, positions, PLAIN_ESTIMATE_STYLE)
    else:
        order = np.argsort(positions)
        line_style = ESTIMATE_STYLE | {"marker": ".", "linestyle": "-"}
        layers = [
            BandLayer(positions[order], low[order], high[order], band_style | {"alpha": 0.2}),
            LineLayer(positions[order], result.estimate[order], line_style),
        ]
        panel = PanelRecord(AxisRecord(), value_axis, layers)
        plain_estimate = MarkerLayer(positions, result.plain_estimate, PLAIN_ESTIMATE_STYLE)
    return _assemble_plot(result, panel, plain_estimate, alpha)


def _assemble_plot(
    result: BaseEstimateResult, panel: PanelRecord, plain_estimate: MarkerLayer, alpha: float
) -> PlotRecord:
    """With side information, add ``plain_estimate``, and a warning if the data reject it."""
    if result.side_pvalue is not None:
        panel = panel._replace(layers=[*panel.layers, plain_estimate])
        if result.side_pvalue <= alpha:
            panel = panel._replace(warning="The data contradict the side information")
    return PlotRecord([[panel._replace(has_inset_legend=True)]])

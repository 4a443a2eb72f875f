"""Plain records of plots: a figure has facets, a facet has panels, and a panel has layers.

Coordinates are floats in the `ColumnEncoding` of their axis. Titles and the labels of axes, ticks
and annotation rows are literal text, never mathtext.
"""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, TypedDict

from uproctest._utils.arrays import BoolArray, FloatArray
from uproctest.data.labels import ColumnEncoding

RED, BLUE = "#b2182b", "#2166ac"
FOREGROUND_COLOR = "0.1"
PALETTE = ("#1b7837", "#762a83", "#b35806", "#2166ac", "#c51b7d", "#01665e", "#4d4d4d")

type Coordinates = FloatArray | Sequence[float]


class LayerStyle(TypedDict, total=False, closed=True):
    """Properties of a Matplotlib artist. One with a nonempty ``label`` is listed in the legend."""

    label: str
    color: str
    alpha: float
    linewidth: float
    linestyle: str
    marker: str
    markersize: float
    markerfacecolor: str
    zorder: float


class LineLayer(NamedTuple):
    x: Coordinates
    y: Coordinates
    style: LayerStyle


class MarkerLayer(NamedTuple):
    x: Coordinates
    y: Coordinates
    style: LayerStyle


class ScatterLayer(NamedTuple):
    """Observations, in the background."""

    x: FloatArray
    y: FloatArray


class ColoredScatterLayer(NamedTuple):
    """Observations colored by the octile of ``values``."""

    x: FloatArray
    y: FloatArray
    values: FloatArray
    colorbar_label: str


class HorizontalSegmentsLayer(NamedTuple):
    y: Coordinates
    start: Coordinates
    stop: Coordinates
    style: LayerStyle


class VerticalSegmentsLayer(NamedTuple):
    """Their ends may be infinite if the y-axis has limits."""

    x: Coordinates
    start: Coordinates
    stop: Coordinates
    style: LayerStyle


class ReferenceLineLayer(NamedTuple):
    """A horizontal line across the panel."""

    y: float
    style: LayerStyle


class SpanLayer(NamedTuple):
    """A shaded interval of x; a thick vertical line if ``start == stop``."""

    start: float
    stop: float
    style: LayerStyle


class BandLayer(NamedTuple):
    """The area between two curves, which may be infinite if the y-axis has limits."""

    x: FloatArray
    lower: FloatArray
    upper: FloatArray
    style: LayerStyle


class NoteLayer(NamedTuple):
    """A message in the middle of the panel."""

    text: str


class HeatmapGrid(NamedTuple):
    """Z-values at the centers of windows of one size, along one or two axes."""

    centers: Sequence[FloatArray]  # sorted; one array per axis
    half_widths: Sequence[float]  # one per axis
    zvalues: FloatArray  # indexed by ``centers``; NaN where there is no window
    is_outlined: BoolArray


class HeatmapLayer(NamedTuple):
    """Pixels colored by the z-value of the nearest window that covers them.

    It has either one two-dimensional grid, or one-dimensional grids at y = 0, 1, 2, ...
    """

    grids: Sequence[HeatmapGrid]
    extents: Sequence[tuple[float, float]]  # the range of each axis of the grids
    rank_samples: Sequence[FloatArray] | None  # per axis, if the centers are mid-ranks in these
    is_signed: bool
    colorbar_label: str | None  # None for no colorbar


type Layer = (
    LineLayer
    | MarkerLayer
    | ScatterLayer
    | ColoredScatterLayer
    | HorizontalSegmentsLayer
    | VerticalSegmentsLayer
    | ReferenceLineLayer
    | SpanLayer
    | BandLayer
    | NoteLayer
    | HeatmapLayer
)


class AnnotationMark(NamedTuple):
    """An interval of x, or a single point, in a labeled row below a panel's layers."""

    x: Coordinates
    style: LayerStyle


class MarginLabel(NamedTuple):
    """A curve's label in the right margin."""

    text: str
    y: float
    color: str


class AxisRecord(NamedTuple):
    label: str = ""
    encoding: ColumnEncoding = ColumnEncoding()
    values: FloatArray | None = None  # the data that determine the scale and the ticks
    skewed_scale: Literal["linear", "log", "rank"] = "linear"  # used if ``values`` are skewed
    focus: tuple[float, float] | None = None  # of a linear x-axis, whose long tails are then cut
    is_percentile: bool = False  # if so, a coordinate of 0.5 is labeled 50
    wraps_label: bool = False  # to the height of the panel
    ticks: Mapping[int, str] | None = None
    limits: tuple[float, float] | None = None
    log_limits: tuple[float, float] | None = None  # for a log scale, in place of ``limits``


class PanelRecord(NamedTuple):
    """The contents of one Matplotlib `Axes`."""

    x_axis: AxisRecord
    y_axis: AxisRecord
    layers: Sequence[Layer] = ()
    title: str = ""
    title_size: Literal["medium", "small"] = "medium"
    has_inset_legend: bool = False  # otherwise the legend is between the title and the axes
    warning: str = ""  # a centered red title
    annotation_rows: Mapping[str, Sequence[AnnotationMark]] = frozendict()
    margin_labels: Sequence[MarginLabel] = ()  # from bottom to top


class PlotRecord(NamedTuple):
    """A figure with one facet for each group. The first panel of a facet is its main one."""

    facets: Sequence[Sequence[PanelRecord]]
    size: tuple[float, float] | None = None  # in inches; None for Matplotlib's default
    is_stacked: bool = True  # a facet is a column of panels that share x, or else a row
    title: str = ""  # above all facets

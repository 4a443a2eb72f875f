"""Text in plots: escaping, wrapping, titles and legends."""

import math
import re
import textwrap
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from uproctest._utils.arrays import FloatArray

LEGEND_HANDLE_WIDTH = 3.2  # including its padding, in multiples of the font size
# A space between sentences, or before a final parenthesis.
LINE_BREAK_PATTERN = re.compile(r"(?<=\.) (?=[A-Z])| (?=\([^(]*\)$)")


def escape_mathtext(text: str) -> str:
    """Escape dollar signs, so that Matplotlib does not parse ``text`` as mathtext."""
    return text.replace("$", r"\$")


def set_title_and_legend(ax: Axes, title: str, font_size: str) -> None:
    """Put the title and any legend above the axes, where they hide no data, wrapped to fit."""
    legend_labels = ax.get_legend_handles_labels()[1]
    axes_width, _ = _measure_axes(ax)
    row_count = 0
    if legend_labels:
        handle_width = LEGEND_HANDLE_WIDTH * _get_font_points("small")
        widths = [_measure_text_width(label, "small") + handle_width for label in legend_labels]
        column_count = len(legend_labels)
        while column_count > 1 and sum(map(max, np.array_split(widths, column_count))) > axes_width:
            column_count -= 1
        row_count = math.ceil(len(legend_labels) / column_count)
        style: dict[str, Any] = {"borderaxespad": 0, "columnspacing": 1, "handlelength": 1.5}
        ax.legend(loc=(0, 1), ncols=column_count, fontsize="small", frameon=False, **style)
    padding = 7 + 1.55 * _get_font_points("small") * row_count
    title = escape_mathtext(_wrap_text(title, axes_width, font_size))
    ax.set_title(title, loc="left", fontsize=font_size, pad=padding)


def wrap_vertical_label(ax: Axes, text: str) -> str:
    """Wrap ``text`` into lines no longer than the height of the axes."""
    _, axes_height = _measure_axes(ax)
    return _wrap_text(text, axes_height, "medium")


def _wrap_text(text: str, max_width: float, font_size: str) -> str:
    """Wrap ``text`` to ``max_width`` points, breaking first at `LINE_BREAK_PATTERN`."""
    lines = []
    for line in text.split("\n"):
        is_too_wide = _measure_text_width(line, font_size) > max_width
        for segment in LINE_BREAK_PATTERN.split(line) if is_too_wide else [line]:
            segment_width = max(_measure_text_width(segment, font_size), 1)
            max_characters = int(len(segment) * max_width / segment_width)
            lines += textwrap.wrap(segment, max(max_characters, 12))
    return "\n".join(lines)


def _measure_axes(ax: Axes) -> FloatArray:
    """Return the width and height of ``ax`` in points."""
    return np.array(ax.bbox.size) * 72 / ax.figure.dpi


def _measure_text_width(text: str, font_size: str) -> float:
    """Return the width of ``text`` in points."""
    font = FontProperties(size=font_size)
    return text_to_path.get_text_width_height_descent(text, font, ismath=False)[0]


def _get_font_points(font_size: str) -> float:
    return FontProperties(size=font_size).get_size_in_points()

"""Render a `TableRecord` as text, HTML or LaTeX, and escape its strings."""

import html
import re
import textwrap
from functools import partial

from uproctest.reporting.table_records import TableRecord

LINE_WIDTH = 78  # characters in a line of a summary
MIN_COLUMN_GAP = 2  # characters
LATEX_VALUE_WIDTH = 60  # characters shared by a standalone table's values, so that it fits a page
MIN_LATEX_COLUMN_WIDTH = 12  # characters
MINUS_SIGN_PATTERN = re.compile(r"(?<=[ }])-(?=\d)")

_TEXT_ALIGNERS = frozendict(l=str.ljust, c=str.center, r=str.rjust)
_CSS_ALIGNMENTS = frozendict(l="left", c="center", r="right")
_LATEX_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "#$%&_{}"}
    | {
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",  # at the start of a row, it would belong to the preceding line break
        "≤": r"$\leq$",
        "≥": r"$\geq$",
    }
)


def render_text(table: TableRecord) -> str:
    rows = table.rows_with_headers
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    gap_count = len(widths) - 1
    spare_width = 0 if table.is_standalone else LINE_WIDTH - sum(widths)
    separator = " " * max(MIN_COLUMN_GAP, spare_width // max(1, gap_count))
    lines = [
        separator.join(
            _TEXT_ALIGNERS[alignment](cell, width)
            for cell, width, alignment in zip(row, widths, table.alignment, strict=True)
        ).rstrip()
        for row in rows
    ]
    if table.is_standalone:
        width = sum(widths) + len(separator) * gap_count
        lines = ["=" * width, lines[0], "-" * width, *lines[1:], "=" * width]
    return "\n".join(textwrap.wrap(table.title, LINE_WIDTH) + lines)


def render_html(table: TableRecord) -> str:
    lines = [f"<caption>{html.escape(table.title)}</caption>"] if table.title else []
    for index, row in enumerate(table.rows_with_headers):
        tag = "th" if table.headers and index == 0 else "td"
        cells = (
            f'<{tag} style="text-align: {_CSS_ALIGNMENTS[alignment]}">{html.escape(cell)}</{tag}>'
            for cell, alignment in zip(row, table.alignment, strict=True)
        )
        lines.append(f"<tr>{''.join(cells)}</tr>")
    return "\n".join(['<table class="simpletable">', *lines, "</table>"])


def render_latex(table: TableRecord) -> str:
    """Return a booktabs ``tabular``, inside a ``center`` environment unless it is standalone."""
    width = max(MIN_LATEX_COLUMN_WIDTH, LATEX_VALUE_WIDTH // max(len(table.alignment) - 1, 1))
    format_cell = partial(_wrap_latex_cell, width=width) if table.is_standalone else escape_latex
    rows = [
        " & ".join([escape_latex(label), *map(format_cell, values)]) + r" \\"
        for label, *values in table.rows_with_headers
    ]
    if table.headers:
        rows.insert(1, r"\midrule")
    columns = f"@{{}}{table.alignment}@{{}}" if table.is_standalone else table.alignment
    lines = [escape_latex(table.title) + r"\par\smallskip"] if table.title else []
    lines += [rf"\begin{{tabular}}{{{columns}}}", r"\toprule"]
    lines += [*rows, r"\bottomrule", r"\end{tabular}"]
    if table.is_standalone:
        return MINUS_SIGN_PATTERN.sub("$-$", "\n".join(lines))
    return "\n".join([r"\begin{center}", *lines, r"\end{center}"])


def _wrap_latex_cell(text: str, width: int) -> str:
    """Escape ``text``, as a nested ``tabular`` of lines if it is longer than ``width``."""
    lines = textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)
    if len(lines) <= 1:
        return escape_latex(text)
    body = r"\\ ".join(map(escape_latex, lines))
    return rf"\begin{{tabular}}[t]{{@{{}}c@{{}}}}{body}\end{{tabular}}"


def escape_latex(text: str) -> str:
    return text.translate(_LATEX_ESCAPES)

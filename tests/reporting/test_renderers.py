"""The renderers, on records that no result built."""

import ast
import io
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib import dates, pyplot

from uproctest.data.labels import ColumnEncoding
from uproctest.reporting import plot_records as records
from uproctest.reporting import tables
from uproctest.reporting.figure import draw_plot
from uproctest.reporting.table_records import TableRecord

TABLE = TableRecord.from_columns([("term", ["a&b", "c"]), ("value", ["-1", "<2>"])])


def test_summary_table_fills_line_and_escapes_markup():
    assert {len(line) for line in tables.render_text(TABLE).splitlines()} == {tables.LINE_WIDTH}
    assert '<td style="text-align: right">&lt;2&gt;</td>' in tables.render_html(TABLE)
    latex = tables.render_latex(TABLE).splitlines()
    assert latex[:2] == [r"\begin{center}", r"\begin{tabular}{lr}"]
    assert r"a\&b & -1 \\" in latex


def test_standalone_table_has_rules_and_centered_values():
    table = TABLE._replace(is_standalone=True)
    expected = ["=" * 11, "term  value", "-" * 11, "a&b     -1", "c      <2>", "=" * 11]
    assert tables.render_text(table).splitlines() == expected
    latex = tables.render_latex(table).splitlines()
    assert latex[0] == r"\begin{tabular}{@{}lc@{}}"
    assert r"a\&b & $-$1 \\" in latex


def test_latex_row_keeps_a_leading_asterisk_or_bracket():
    latex = tables.render_latex(TableRecord.from_columns([("term", ["*a", "[b]"])])).splitlines()
    assert {r"{*}a \\", r"{[}b{]} \\"} <= set(latex)


def test_text_of_the_package_is_latin_1_in_latex():
    """pdfLaTeX stops at other characters, such as ≥."""
    unsupported = set()
    for path in Path(tables.__file__).parents[1].rglob("*.py"):
        if path.stem in ("columns", "parameter_docs"):  # patterns of input, and docstrings
            continue
        nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        for node in set(nodes) - docstrings:
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                unsupported |= {
                    (path.stem, c) for c in tables.escape_latex(node.value) if ord(c) > 0xFF
                }
    assert unsupported == set()


def test_layers_are_converted_from_axis_encoding():
    origin = pd.Timestamp("2020-01-01")
    panel = records.PanelRecord(
        records.AxisRecord("day", ColumnEncoding(origin)),
        records.AxisRecord("y"),
        [records.LineLayer([0, 10], [1, 2], {})],
    )
    (line,) = draw_plot(records.PlotRecord([[panel]]), None).main_axes.lines
    start = dates.date2num(origin)
    np.testing.assert_array_equal(line.get_xydata(), [[start, 1], [start + 10, 2]])


def test_plot_text_is_not_parsed_as_mathtext():
    texts = [f"${name}^$" for name in "abcdefghi"]
    x_label, y_label, tick, note, title, warning, row, margin, figure_title = texts
    panel = records.PanelRecord(
        records.AxisRecord(x_label),
        records.AxisRecord(y_label, ticks={0: tick}),
        [records.LineLayer([0, 1], [0, 1], {}), records.NoteLayer(note)],
        title,
        warning=warning,
        annotation_rows={row: [records.AnnotationMark([0.2, 0.4], {})]},
        margin_labels=[records.MarginLabel(margin, 1, records.RED)],
    )
    svg = io.StringIO()
    with pyplot.rc_context({"svg.fonttype": "none"}):
        figure = draw_plot(records.PlotRecord([[panel]], title=figure_title), None).figure
        figure.savefig(svg, format="svg")
    assert [text for text in texts if f">{text}<" not in svg.getvalue()] == []

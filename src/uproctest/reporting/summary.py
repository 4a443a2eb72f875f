"""Render a `SummaryRecord` as a statsmodels `Summary`."""

import csv
import html
import io
import textwrap
from collections.abc import Sequence
from typing import Any

from statsmodels.iolib.summary import Summary
from statsmodels.iolib.table import SimpleTable

from uproctest.reporting import tables
from uproctest.reporting.table_records import SummaryBlock, SummaryRecord, TableRecord
from uproctest.reporting.tables import LINE_WIDTH, escape_latex


class EscapedTable(SimpleTable):
    """A table of a summary, whose text stays text if it is displayed alone."""

    def as_html(self, **fmt_dict: Any) -> str:
        return tables.render_html(_read_table(self))

    def as_latex_tabular(self, center: bool = True, **fmt_dict: Any) -> str:
        return tables.render_latex(_read_table(self))


class EscapedSummary(Summary):
    """A statsmodels `Summary` with paragraphs between its ``tables``, and ``extra_txt`` last.

    `Summary` escapes nothing in HTML or CSV and too little in LaTeX, so this class renders
    every format itself.
    """

    def __init__(self, record: SummaryRecord) -> None:
        super().__init__()
        self.title = record.title
        self._layout = [block if isinstance(block, str) else None for block in record.blocks]
        self.tables = [
            EscapedTable(list(map(list, block.rows)), block.headers, title=block.title or None)
            for block in record.blocks
            if isinstance(block, TableRecord)
        ]

    def as_text(self) -> str:
        lines = [self.title.center(LINE_WIDTH).rstrip(), "=" * LINE_WIDTH]
        blocks = self._list_blocks()
        for previous, block in zip([None, *blocks], blocks, strict=False):
            if previous is not None and TableRecord in (type(previous), type(block)):
                lines.append("-" * LINE_WIDTH)
            if isinstance(block, str):
                lines += textwrap.wrap(block, LINE_WIDTH)
            else:
                lines.append(tables.render_text(block))
        return "\n".join([*lines, "=" * LINE_WIDTH])

    def as_html(self) -> str:
        blocks = [
            f"<p>{html.escape(block)}</p>" if isinstance(block, str) else tables.render_html(block)
            for block in self._list_blocks()
        ]
        return "\n".join([f"<div><h4>{html.escape(self.title)}</h4>", *blocks, "</div>"])

    def as_csv(self) -> str:
        rows: list[Sequence[str]] = [[self.title]]
        for block in self._list_blocks():
            if isinstance(block, str):
                rows.append([block])
            else:
                rows += [[block.title]] if block.title else []
                rows += block.rows_with_headers
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(rows)
        return text.getvalue()

    def as_latex(self) -> str:
        """Return LaTeX that needs only the booktabs package."""
        blocks = [
            rf"\noindent {escape_latex(block)}"
            if isinstance(block, str)
            else tables.render_latex(block)
            for block in self._list_blocks()
        ]
        return "\n\n".join([rf"\noindent\textbf{{{escape_latex(self.title)}}}", *blocks])

    def _list_blocks(self) -> list[SummaryBlock]:
        """Put the current ``tables`` in order between the paragraphs, and any surplus after."""
        records = (_read_table(table) for table in self.tables if len(table))
        blocks = [next(records, "") if text is None else text for text in self._layout]
        return list(filter(None, [*blocks, *records, *(self.extra_txt or "").splitlines()]))


def _read_table(table: SimpleTable) -> TableRecord:
    rows = [[cell.format(0).strip() for cell in row] for row in table]
    column_count = max(map(len, rows))
    rows = [row + [""] * (column_count - len(row)) for row in rows]
    headers = rows.pop(0) if table[0].datatype == "header" else None
    return TableRecord(rows, headers, table.title or "")

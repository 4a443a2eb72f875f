"""Plain records of tables and summaries. Their strings are literal text, never markup."""

from collections.abc import Sequence
from typing import NamedTuple


class TableRecord(NamedTuple):
    """Rows of text. Without headers, the columns alternate between labels and values.

    A table in a summary has right-aligned values, and takes the summary's width. A standalone
    table has centered values, horizontal rules and its natural width.
    """

    rows: Sequence[Sequence[str]]
    headers: Sequence[str] | None = None
    title: str = ""
    is_standalone: bool = False

    @classmethod
    def from_columns(
        cls, columns: Sequence[tuple[str, Sequence[str]]], title: str = ""
    ) -> TableRecord:
        """Build a table from the header and the cells of each column."""
        headers, cells = zip(*columns, strict=True)
        return cls(list(zip(*cells, strict=True)), headers, title)

    @property
    def alignment(self) -> str:
        """The letter "l", "c" or "r" for each column, as in a LaTeX column specification."""
        count = len(self.rows_with_headers[0])
        value_alignment = "c" if self.is_standalone else "r"
        return "l" + value_alignment * (count - 1) if self.headers else ("lr" * count)[:count]

    @property
    def rows_with_headers(self) -> list[Sequence[str]]:
        return [self.headers, *self.rows] if self.headers else list(self.rows)


type SummaryBlock = str | TableRecord  # a string is a paragraph


class SummaryRecord(NamedTuple):
    title: str
    blocks: Sequence[SummaryBlock]

"""Results side by side, like a regression table."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import pandas as pd

from uproctest.reporting import tables
from uproctest.reporting.formatting import format_pvalue, format_value
from uproctest.reporting.table_records import TableRecord

MAX_LIST_CHARACTERS = 40  # a longer list of names is replaced by their number


def _format_names(names: str) -> str:
    if len(names) <= MAX_LIST_CHARACTERS or ", " not in names:
        return names
    return f"{names.count(', ') + 1:,} variables"


class _RowSpecification(NamedTuple):
    field: str  # of a result's `_list_table_columns`
    label: str
    formatter: Callable[..., str] = str
    missing_text: str = ""


# A row is omitted if no result has a value in it.
ROW_SPECIFICATIONS = [
    _RowSpecification("y", "Outcome"),
    _RowSpecification("x", "Regressor"),
    _RowSpecification("null", "Null"),
    _RowSpecification("method", "Method"),
    _RowSpecification("quantile", "Quantile"),
    _RowSpecification("kernel", "Kernel"),
    _RowSpecification("side", "Side information", missing_text="none"),
    _RowSpecification("treatment", "Treatment"),
    _RowSpecification("treated", "Treated level"),
    _RowSpecification("by", "Groups"),
    _RowSpecification("estimate", "Estimate", format_value),
    _RowSpecification("stderr", "Standard error", partial(format_value, digits=3)),
    _RowSpecification("interval", "95% confidence interval"),
    _RowSpecification("statistic", "Statistic", "{:z.2f}".format),
    _RowSpecification("pvalue", "P-value", format_pvalue),
    _RowSpecification("peak_pvalue", "P-value, no peak", format_pvalue),
    _RowSpecification("trough_pvalue", "P-value, no trough", format_pvalue),
    _RowSpecification("mr_pvalue", "P-value, MR test", format_pvalue),
    _RowSpecification("side_pvalue", "P-value, side information", format_pvalue),
    _RowSpecification("violation", "Strongest violation"),
    _RowSpecification("violation_size", "Size of violation"),
    _RowSpecification("n_steps", "Steps", "{:,.0f}".format),
    _RowSpecification("controls", "Controls", _format_names, "none"),
    _RowSpecification("fixed_effects", "Fixed effects", _format_names, "none"),
    _RowSpecification("adjustment", "Adjustment"),
    _RowSpecification("design", "Design"),
    _RowSpecification("nobs", "Observations", "{:,.0f}".format),
]


class ResultTable:  # numpydoc ignore=PR01
    """The result of `table`, which prints as text, and renders as HTML in a notebook."""

    def __init__(self, fields: pd.DataFrame) -> None:
        self._fields = fields
        has_value = fields.notna().any(axis=1)
        self._rows = [row for row in ROW_SPECIFICATIONS if has_value.get(row.field)]

    def __repr__(self) -> str:
        return self.as_text()

    def _repr_html_(self) -> str:
        return self.as_html()

    def to_frame(self) -> pd.DataFrame:
        """Return the table with unrounded statistics, estimates and p-values.

        Returns
        -------
        pandas.DataFrame
            A column for each result.
        """
        fields = self._fields.loc[[row.field for row in self._rows]]
        return fields.set_axis([row.label for row in self._rows])

    def as_text(self) -> str:
        """Render the table as plain text.

        Returns
        -------
        str
            Aligned columns.
        """
        return tables.render_text(self._build_record())

    def as_html(self) -> str:
        """Render the table as HTML.

        Returns
        -------
        str
            A ``table`` element.
        """
        return tables.render_html(self._build_record())

    def as_latex(self) -> str:
        """Render the table as LaTeX.

        Returns
        -------
        str
            A ``tabular`` environment without a caption, in whose cells long text is wrapped. It
            needs the booktabs package.
        """
        return tables.render_latex(self._build_record())

    def _build_record(self) -> TableRecord:
        columns = [column for _, column in self._fields.items()]
        rows = [
            [row.label, *(_format_cell(row, column) for column in columns)] for row in self._rows
        ]
        return TableRecord(rows, ["", *map(str, self._fields.columns)], is_standalone=True)


def _format_cell(row: _RowSpecification, column: pd.Series) -> str:
    value: Any = column[row.field]
    if pd.isna(value):
        return row.missing_text if value is None else ""
    if row.formatter is format_pvalue:
        return format_pvalue(value, column["n_resamples"])
    return row.formatter(value)

"""Reshape a wide table, which has a column of y for each value of x, to long format."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from uproctest._utils.sorting import sort_rows
from uproctest.data import columns, containers
from uproctest.data.columns import InputColumn


class StackedColumns(NamedTuple):
    """A wide table in long format, with one observation for each entry."""

    x: list[InputColumn]
    y: InputColumn
    pairing: InputColumn  # the code of each entry's row in the wide table
    repeat_column: Callable[[InputColumn], InputColumn]  # from one value per row to one per entry


def stack_columns(x_columns: list[InputColumn], y_columns: list[InputColumn]) -> StackedColumns:
    _validate_wide_table(x_columns, y_columns)
    row_count = len(y_columns[0])
    column_count = len(y_columns)
    row_index = np.tile(np.arange(row_count), column_count)
    column_index = np.repeat(np.arange(column_count), row_count)
    masks = [columns.combine_missing_masks([column]) for column in y_columns]
    values = np.concatenate([column.values for column in y_columns])
    y = replace(
        y_columns[0], name="y", values=values, missing_mask=np.concatenate(masks), index=None
    )

    # Code each row by its lexicographic rank, so that results do not depend on the input order.
    sort_keys = [
        np.where(mask, np.inf, column.values.astype(float))
        for column, mask in zip(y_columns, masks, strict=True)
    ]
    order = sort_rows([*sort_keys, np.arange(row_count)], column_count)[-1].astype(np.int64)
    row_rank = np.empty(row_count, np.int64)
    row_rank[order] = np.arange(row_count)
    return StackedColumns(
        x=[column.take_rows(column_index) for column in x_columns],
        y=y.take_rows(np.arange(len(y))),  # replaces an all-False missing_mask by None
        pairing=InputColumn("y", "row of the table", row_rank[row_index]),
        repeat_column=lambda column: column.take_rows(row_index),
    )


def _validate_wide_table(x_columns: list[InputColumn], y_columns: list[InputColumn]) -> None:
    """Check that x has a value for each column of y, in order, and that y has a single type."""
    index = containers.require_aligned(x_columns)
    if len(x_columns[0]) != len(y_columns):
        raise ValueError(
            "y must be one column, or a wide table with a column for each value of x; "
            f"got {len(y_columns):,} columns and {len(x_columns[0]):,} values"
        )
    y_names = [column.name for column in y_columns]
    x_labels = y_names if index is None else list(map(str, index))
    if x_labels != y_names and sorted(x_labels) == sorted(y_names):
        raise ValueError(
            "x must be in the order of the columns of y, which its index names; "
            f"got {', '.join(x_labels[:5])} against {', '.join(y_names[:5])}"
        )
    first = y_columns[0]
    expected_type = (first.kind, first.has_dates, first.time_metadata)
    for column in y_columns:
        if column.kind != "numbers":
            observed = column.take_rows(~columns.combine_missing_masks([column]))
            columns.encode_as_floats(observed)  # raises for text, and names this column
        has_same_levels = column.levels is None or column.levels.equals(first.levels)
        column_type = (column.kind, column.has_dates, column.time_metadata)
        if column_type != expected_type or not has_same_levels:
            raise TypeError(
                f"{column} must have the same type and categories as {first}, in a wide table; "
                f"got {column.kind} and {first.kind}"
            )

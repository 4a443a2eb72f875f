"""Columns of labels, such as a group or a judge, as codes that can stand in for x."""

from dataclasses import replace

import numpy as np
import pandas as pd

from uproctest.data.columns import InputColumn, combine_missing_masks, factorize_column


def encode_levels(column: InputColumn) -> tuple[InputColumn, pd.Index]:
    """Return ``column`` as codes from 0, with its missing values, and the label of each code."""
    is_observed = ~combine_missing_masks([column])
    codes = np.zeros(len(column))
    codes[is_observed], labels = factorize_column(column.take_rows(is_observed))
    encoded = replace(column, values=codes, kind="numbers", levels=None, time_metadata=None)
    return encoded, labels


def has_natural_order(column: InputColumn) -> bool:
    """Return whether the values of ``column`` are ordered. Whole numbers may be mere labels."""
    if column.kind == "numbers" and column.levels is None:
        values = column.values[~combine_missing_masks([column])]
        return values.dtype.kind == "f" and bool(np.any(values != np.rint(values)))
    return column.kind in ("ordered", "times", "periods")

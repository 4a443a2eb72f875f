"""Extract columns from arguments: column names, arrays, lists and data frames of any library."""

import difflib
import reprlib
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
lazy import narwhals

from uproctest.data.columns import InputColumn, create_column

type Frame = pd.DataFrame | Mapping[Any, Any]

_ARRAY_TYPES = (np.ndarray, pd.Series, pd.Index, pd.api.extensions.ExtensionArray)


def require_frame(data: Any) -> Frame | None:
    """Convert ``data=`` to a mapping from names to columns. Raise TypeError if it is no table."""
    frame = None if data is None else convert_to_frame(data)
    if frame is None and data is not None:
        raise TypeError(
            "data must be a table of pandas, polars or pyarrow, or a dict of columns; "
            f"got {type(data).__name__}"
        )
    return frame


def convert_to_frame(value: Any) -> Frame | None:
    """Return the columns of a table by name, or None if ``value`` is not a table."""
    if isinstance(value, pd.DataFrame | Mapping):
        return value
    if isinstance(value, np.ndarray) and value.dtype.names:
        return {name: value[name] for name in value.dtype.names}
    if hasattr(type(value), "collect"):
        raise TypeError(
            f"a table must hold its values; got a {type(value).__name__}. Call its collect() first"
        )
    if not hasattr(value, "columns"):
        return None
    if type(value).__name__ == "RecordBatch":  # of pyarrow, which narwhals does not know
        return dict(zip(value.column_names, value.columns, strict=True))
    table = narwhals.from_native(value, eager_only=True, pass_through=True)
    if not isinstance(table, narwhals.DataFrame):
        return None
    return {series.name: series.to_native() for series in table.iter_columns()}


def read_columns(argument: str, value: Any, data: Frame | None = None) -> list[InputColumn]:
    """Return the columns that ``value`` contains, or names in ``data``, with unique names."""
    return [] if value is None else make_names_unique(_extract_columns(argument, value, data))


def read_single_column(argument: str, value: Any, data: Frame | None = None) -> InputColumn:
    columns = read_columns(argument, value, data)
    if len(columns) != 1:
        received = "None" if value is None else f"{len(columns)} columns"
        raise ValueError(f"{argument} must be one column; got {received}")
    return columns[0]


def parse_column_names(value: Any, data: Frame | None) -> list[Hashable]:
    """Return the column names that ``value`` is or lists, even if ``data`` lacks them.

    The list is empty if ``value`` holds values and not names.
    """
    if isinstance(value, str):
        return [value]
    if data is None:
        return []
    if np.isscalar(value) or (isinstance(value, tuple) and _has_column(data, value)):
        return [value]
    if not isinstance(value, list | tuple | pd.Index | np.ndarray) or not len(value):
        return []
    if all(isinstance(name, str | tuple) and _has_column(data, name) for name in value):
        is_unique = len(set(value)) == len(value)
        return list(value) if is_unique else _resolve_ambiguous_list(value, data)
    name_types = str if isinstance(value, np.ndarray) else str | int | np.integer
    has_name_types = all(isinstance(item, name_types) for item in value[:100])
    return _resolve_ambiguous_list(value, data) if has_name_types else []


def get_column(argument: str, name: Any, data: Frame | None) -> Any:
    """Return the column or index level ``name``. Raise a ValueError that lists close matches."""
    if data is None:
        raise ValueError(f"{argument} is the column name {name!r}, which needs data=")
    if name in data:
        return data[name]
    if isinstance(data, pd.DataFrame) and name in data.index.names:
        return pd.Series(data.index.get_level_values(name), index=data.index)
    names = [str(label) for label in data]
    name = name.item() if isinstance(name, np.generic) else name
    suggestions = list(dict.fromkeys(difflib.get_close_matches(str(name), names, n=3) + names))
    raise ValueError(
        f"{argument} must be a column of data; got {name!r}. The columns are "
        + ", ".join(map(repr, suggestions[:20]))
        + (", ..." if len(suggestions) > 20 else "")
    )


def make_names_unique(columns: list[InputColumn]) -> list[InputColumn]:
    """Add a suffix to duplicate names, modifying the list: z, z (2), z (3)."""
    used_names: set[str] = set()
    for j, column in enumerate(columns):
        name = column.name
        suffix = 1
        while name in used_names:
            suffix += 1
            name = f"{column.name} ({suffix})"
        used_names.add(name)
        columns[j] = column if suffix == 1 else replace(column, name=name)
    return columns


def require_aligned(columns: Sequence[InputColumn]) -> pd.Index | None:
    """Check that ``columns`` have equal lengths and indexes, and return their index, if any."""
    first_indexed = None
    for column in columns:
        if len(column) != len(columns[0]):
            raise ValueError(
                f"{column} must have as many rows as {columns[0]}; "
                f"got {len(column):,} and {len(columns[0]):,}"
            )
        if column.index is None:
            continue
        if first_indexed is None:
            first_indexed = column
        elif not column.index.equals(first_indexed.index):
            raise ValueError(
                f"{column} must have the same index as {first_indexed}, in the same order; "
                "align them first, or pass arrays to pair the rows by position"
            )
    return None if first_indexed is None else first_indexed.index


def convert_to_array(value: Any) -> Any:
    """Convert a column of any library to a NumPy array or a pandas extension array."""
    if isinstance(value, pd.MultiIndex):
        value = value.to_flat_index()
    if isinstance(value, pd.Series | pd.Index):
        return value.values if isinstance(value.dtype, np.dtype) else value.array
    if isinstance(value, _ARRAY_TYPES):
        return np.asarray(value) if isinstance(value, np.matrix) else value
    if isinstance(value, range):
        return np.arange(value.start, value.stop, value.step)
    if isinstance(value, list | tuple):  # object dtype: one None would turn long ids into floats
        return np.fromiter(value, object, len(value))
    library = type(value).__module__.partition(".")[0]
    if library == "pyarrow" and hasattr(value, "null_count"):
        return pd.arrays.ArrowExtensionArray(value)
    if library in ("polars", "narwhals") and hasattr(value, "null_count"):
        return _convert_with_narwhals(value)
    return np.asarray(value)


def _extract_columns(argument: str, value: Any, data: Frame | None) -> list[InputColumn]:
    if isinstance(value, InputColumn):  # an entry point has read it under another argument's name
        return [value]
    if names := parse_column_names(value, data):
        return [
            _read_named_column(argument, name, get_column(argument, name, data)) for name in names
        ]
    if isinstance(value, pd.DataFrame):
        return [_read_named_column(argument, name, series) for name, series in value.items()]
    if not isinstance(value, pd.Series) and (table := convert_to_frame(value)) is not None:
        return [_read_named_column(argument, name, table[name]) for name in table]
    if isinstance(value, list | tuple) and (items := _split_nested_list(value)) is not None:
        return _assign_default_names(
            [column for item in items for column in _extract_columns(argument, item, data)]
        )
    values = convert_to_array(value)
    if values.ndim == 2:
        return _assign_default_names([create_column(argument, argument, v) for v in values.T])
    if values.ndim != 1:
        received = f"shape {values.shape}" if values.ndim else reprlib.repr(value)
        raise ValueError(f"{argument} must be a column or a table of values; got {received}")
    label = getattr(value, "name", None)
    column_name = argument if label is None else _format_name(label) or argument
    index = value.index if isinstance(value, pd.Series) else None
    return [create_column(argument, column_name, values, index)]


def _read_named_column(argument: str, name: Any, value: Any) -> InputColumn:
    column = read_single_column(f"{argument} ({_format_name(name)!r})", value)
    return replace(column, argument=argument, name=_format_name(name))


def _format_name(name: Any) -> str:
    return " ".join(map(str, name)).strip() if isinstance(name, tuple) else str(name)


def _split_nested_list(value: Sequence[Any]) -> Sequence[Any] | None:
    """Return the columns of a list of columns or of rows, or None for a list of scalars."""
    nested = [item for item in value[:100] if not isinstance(item, str | bytes | tuple)]
    nested = [item for item in nested if hasattr(item, "__len__") and np.ndim(item)]
    if not nested:
        return None if len(value) else []
    is_rectangular = all(
        isinstance(item, list | np.ndarray) and len(item) == len(nested[0]) for item in value
    )
    if is_rectangular and len(value) >= len(nested[0]):  # a list of rows
        return [list(column) for column in zip(*value, strict=True)]
    return value


def _assign_default_names(columns: list[InputColumn]) -> list[InputColumn]:
    """Name each unnamed column of several by its argument and position: x1, x2."""
    return [
        replace(column, name=f"{column.name}{j + 1}")
        if column.name == column.argument and len(columns) > 1
        else column
        for j, column in enumerate(columns)
    ]


def _has_column(data: Frame, name: Any) -> bool:
    if not pd.api.types.is_hashable(name):
        return False
    return name in data or (isinstance(data, pd.DataFrame) and name in data.index.names)


def _resolve_ambiguous_list(value: Any, data: Frame) -> list[Hashable]:
    """Return ``value`` as names, or no names if it has one entry for each row of ``data``."""
    row_count = len(data if isinstance(data, pd.DataFrame) else next(iter(data.values()), ()))
    return [] if len(value) == row_count else list(value)


def _convert_with_narwhals(value: Any) -> Any:
    """Convert a polars or narwhals series, preserving categories, time zones and integers."""
    series = narwhals.from_native(value, series_only=True)
    dtype = series.dtype
    if isinstance(dtype, narwhals.Enum | narwhals.Categorical):
        categories = list(dtype.categories) if isinstance(dtype, narwhals.Enum) else None
        return pd.Categorical(series.to_numpy(), categories, ordered=categories is not None)
    if isinstance(dtype, narwhals.Datetime) and dtype.time_zone:
        times = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None).to_numpy()
        return pd.DatetimeIndex(times, tz="UTC").tz_convert(dtype.time_zone).array
    if isinstance(dtype, narwhals.Int128):
        return convert_to_array(series.to_list())
    if dtype.is_integer() and series.null_count():
        return np.ma.masked_array(series.fill_null(0).to_numpy(), series.is_null().to_numpy())
    return series.to_numpy()

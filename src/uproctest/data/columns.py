"""One input column as a NumPy array, and its conversion to floats or to integer codes."""

import numbers
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any, Literal

import numpy as np
import pandas as pd

from uproctest._utils.arrays import BoolArray, FloatArray, IntArray
from uproctest.data.labels import ColumnEncoding

type ColumnKind = Literal["numbers", "times", "periods", "ordered", "categories", "text"]

_ORDERED_CATEGORICAL_EXAMPLE = (
    "pd.Categorical(values, categories=[lowest, ..., highest], ordered=True)"
)
# Matches "12.5%", "49,900", "-0,02", "$3.10", "(1 200)" and "90+".
_FORMATTED_NUMBER_PATTERN = re.compile(
    r"[(<>]?[-+−]?[$€£¥₹]?\s?[-+−]?[.,]?\d[\d.,'\s]*([eE][-+]\d+)?[%‰$€£+]?\)?"
)


@dataclass(frozen=True)
class InputColumn:
    """One column of an argument.

    ``values`` holds ordinals for periods, and indices into ``levels`` for categories and text.
    """

    argument: str  # the name of the parameter that received the column
    name: str
    values: np.ndarray  # may be the user's own array: never write to it
    kind: ColumnKind = "numbers"
    missing_mask: BoolArray | None = None  # None if no value is missing
    levels: pd.Index | None = None
    time_metadata: Any = None  # the time zone of dates, or the dtype of periods
    index: pd.Index | None = None  # the pandas index of the input

    def __str__(self) -> str:
        return self.name if self.name == self.argument else f"{self.argument} ({self.name!r})"

    def __len__(self) -> int:
        return len(self.values)

    @property
    def is_fixed_effect(self) -> bool:
        """Whether the column, if passed as a control, is a fixed effect."""
        return self.kind not in ("numbers", "times")

    @property
    def has_dates(self) -> bool:
        """Whether the column holds dates or periods, as opposed to durations or other values."""
        return self.kind == "periods" or self.values.dtype.kind == "M"

    def take_rows(self, rows: BoolArray | IntArray) -> InputColumn:
        mask = None if self.missing_mask is None else self.missing_mask[rows]
        return replace(
            self, values=self.values[rows], missing_mask=_drop_empty_mask(mask), index=None
        )


def create_column(
    argument: str, name: str, values: Any, index: pd.Index | None = None
) -> InputColumn:
    """Convert a one-dimensional NumPy array or pandas extension array to a column."""
    if not isinstance(values, np.ndarray):
        return replace(_convert_extension_array(argument, name, values), index=index)
    if isinstance(values, np.ma.MaskedArray):
        is_observed = ~np.ma.getmaskarray(values)
        observed = create_column(argument, name, values.data[is_observed])
        return expand_column(observed, _build_indexer(is_observed), index)
    if not values.dtype.isnative:
        values = values.astype(values.dtype.newbyteorder("="))
    if values.dtype.kind in "biuf":
        mask = _drop_empty_mask(np.isnan(values)) if values.dtype.kind == "f" else None
        return InputColumn(argument, name, values, missing_mask=mask, index=index)
    if values.dtype.kind in "mM":
        return create_column(argument, name, pd.Series(values).array, index)
    objects = values.astype(object, copy=False)
    return replace(_convert_object_array(argument, name, objects), index=index)


def encode_as_floats(column: InputColumn) -> tuple[FloatArray, ColumnEncoding]:
    """Return the finite float64 values of a column without missing values, and their encoding.

    The array may share memory with the user's.
    """
    if column.kind in ("times", "periods"):
        return _encode_as_days(column)
    if column.kind == "ordered":
        return _encode_ordered_categories(column)
    if column.kind == "categories":
        raise TypeError(
            f"{column} must be numbers, dates or ordered categories; got unordered "
            f"categories. Specify their order with {_ORDERED_CATEGORICAL_EXAMPLE}"
        )
    if column.levels is not None:  # text, or integers that overflow int64
        if not all(map(_is_number, column.levels)):
            raise TypeError(
                f"{column} must be real numbers, dates or ordered categories; got values such as "
                f"{_find_offending_level(column.levels)!r}. Convert it with pd.to_numeric, "
                f"pd.to_datetime or {_ORDERED_CATEGORICAL_EXAMPLE}"
            )
        values = column.levels.to_numpy(float)[column.values]
        return _require_finite(column, values), ColumnEncoding()
    return _require_finite(column, column.values), ColumnEncoding()


def factorize_column(column: InputColumn) -> tuple[IntArray, pd.Index]:
    """Return codes from 0, in sorted order of the values, and the value of each code."""
    codes, distinct = pd.factorize(column.values, sort=True)
    if column.levels is not None:
        return codes, column.levels[distinct]
    if column.kind == "periods":
        return codes, pd.PeriodIndex.from_ordinals(distinct, freq=column.time_metadata.freq)
    if distinct.dtype.kind == "f":
        if (largest := float(np.abs(_require_finite(column, distinct)).max(initial=0))) >= 2**53:
            raise ValueError(
                f"{column} must hold long ids as integers or text; got floats as large as "
                f"{largest:.3g}, in which different ids merge. Read it with dtype='Int64' or str"
            )
        distinct = distinct.astype(float)
    levels = pd.Index(distinct)
    if time_zone := column.time_metadata:
        levels = levels.tz_localize("UTC").tz_convert(time_zone)
    return codes, levels


def combine_codes(first: IntArray, second: IntArray) -> IntArray:
    """Return codes from 0 of the observed pairs (first, second), in lexicographic order."""
    pairs = first.astype(np.int64) * (second.max(initial=0) + 1) + second
    return pd.factorize(pairs, sort=True)[0]


def create_fixed_effect(name: str, factors: Sequence[InputColumn]) -> InputColumn:
    """Create a categorical column with a level for each combination of ``factors``, of any kind.

    The levels of a single factor keep their labels.
    """
    is_observed = ~combine_missing_masks(factors)
    codes, levels = factorize_column(factors[0].take_rows(is_observed))
    for factor in factors[1:]:
        codes = combine_codes(codes, factorize_column(factor.take_rows(is_observed))[0])
        levels = pd.RangeIndex(codes.max(initial=0) + 1)
    fixed_effect = InputColumn(factors[0].argument, name, codes, "categories", levels=levels)
    return expand_column(fixed_effect, _build_indexer(is_observed), factors[0].index)


def convert_to_series(column: InputColumn) -> pd.Series:
    """Return the column's values in a pandas dtype that can hold its missing values."""
    is_observed = ~combine_missing_masks([column])
    observed = column.take_rows(is_observed)
    if column.kind == "numbers":
        values = pd.Index(observed.values, float if observed.values.dtype.kind == "b" else None)
    else:
        codes, levels = factorize_column(observed)
        is_coded = column.levels is not None
        values = (
            pd.Categorical.from_codes(codes, levels, column.kind == "ordered")
            if is_coded
            else levels[codes]
        )
    indexer = _build_indexer(is_observed)
    return pd.Series(pd.Series(values).array.take(indexer, allow_fill=True), column.index)


def combine_missing_masks(columns: Sequence[InputColumn]) -> BoolArray:
    """Return a mask of the rows in which any of ``columns`` is missing."""
    mask = np.zeros(len(columns[0]), dtype=bool)
    for column in columns:
        if column.missing_mask is not None:
            mask |= column.missing_mask
    return mask


def reject_numeric_text(control: InputColumn) -> None:
    """Raise TypeError if a text control holds formatted numbers, or numbers mixed with text.

    A "%" sign, or "." for a missing value, would otherwise turn a numeric control into a fixed
    effect. The 1,000 most frequent levels decide whether the column is mostly numbers.
    """
    if control.kind != "text" or control.levels is None:
        return
    counts = np.bincount(control.values, minlength=len(control.levels))
    frequent = np.argsort(-counts, kind="stable")[: min(1000, np.count_nonzero(counts))]
    is_numeric = [
        bool(_FORMATTED_NUMBER_PATTERN.fullmatch(str(v))) for v in control.levels[frequent]
    ]
    is_mostly_numeric = counts[frequent][is_numeric].sum() > counts[frequent].sum() / 2
    levels = control.levels[counts > 0]
    texts = [level for level in levels if isinstance(level, str)]
    has_mixed_types = 0 < len(texts) < len(levels) and any(map(_is_number, levels))
    if has_mixed_types or (is_mostly_numeric and not all(map(_is_identifier, texts))):
        example = _find_offending_level(levels)
        raise TypeError(
            f"{control} must be numbers or labels; got numbers stored as text or mixed with it, "
            f"such as {example!r}. Convert it with pd.to_numeric, after removing any "
            "symbols and separators, or with pd.Categorical for a fixed effect"
        )


def _is_identifier(text: str) -> bool:
    """Return whether ``text`` is digits alone, or a code with digits such as "A-12"."""
    return text.isdigit() or bool(
        re.fullmatch(r"\S*\d\S*", text) and not _FORMATTED_NUMBER_PATTERN.fullmatch(text)
    )


def _find_offending_level(levels: pd.Index) -> Any:
    """Return the level that is least like a number, or among dates the one that is no date."""

    def rank_level(level: Any) -> int:
        if not isinstance(level, str):
            return 0 if _is_number(level) else 1
        if re.fullmatch(r"[-+]?[\d.]*\d[\d.]*([eE][-+]?\d+)?", level):
            return 2 if level.isdigit() else 3
        is_date = re.fullmatch(r"\d+([-/.])\d+\1\d+([ T][\d:.]+)?", level)
        return 4 if is_date or _FORMATTED_NUMBER_PATTERN.fullmatch(level) else 5

    return max(levels, key=rank_level)


def _convert_extension_array(argument: str, name: str, array: Any) -> InputColumn:
    dtype = array.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        kind: ColumnKind = "ordered" if dtype.ordered else "categories"
        return _create_coded_column(argument, name, array.codes, dtype.categories, kind)
    mask = np.asarray(array.isna())
    if isinstance(dtype, pd.PeriodDtype):
        return InputColumn(
            argument, name, array.asi8, "periods", _drop_empty_mask(mask), time_metadata=dtype
        )
    if isinstance(dtype, pd.ArrowDtype) and dtype.kind not in "biuf":
        series = array.__arrow_array__().to_pandas(date_as_object=False)
        return _convert_extension_array(argument, name, series.array)
    if isinstance(array, pd.arrays.DatetimeArray | pd.arrays.TimedeltaArray):
        time_zone = getattr(dtype, "tz", None)
        times = (array.tz_convert(None) if time_zone else array).to_numpy()
        return InputColumn(
            argument, name, times, "times", _drop_empty_mask(mask), time_metadata=time_zone
        )
    if dtype.kind in "biuf":  # drop the nulls first, so that integers are not cast to float
        observed = create_column(argument, name, np.asarray(array[~mask]))
        return expand_column(observed, _build_indexer(~mask))
    if isinstance(dtype, pd.StringDtype):
        codes, distinct = array.factorize()
        return _create_coded_column(argument, name, codes, distinct, "text")
    return create_column(argument, name, np.asarray(array, dtype=object))


def _convert_object_array(argument: str, name: str, values: np.ndarray) -> InputColumn:
    if pd.api.types.infer_dtype(values, skipna=False) == "floating":
        return create_column(argument, name, values.astype(float))
    try:
        codes, distinct = pd.factorize(values)
    except TypeError as error:
        raise TypeError(f"{argument} must hold one value in each row; got {error}") from None
    coded = _create_coded_column(argument, name, codes, distinct, "text")
    typed_levels = _infer_typed_array(np.asarray(coded.levels, dtype=object))
    if typed_levels is None:
        return coded
    indexer = coded.values
    if coded.missing_mask is not None:
        indexer = np.where(coded.missing_mask, -1, indexer)
    return expand_column(create_column(argument, name, typed_levels), indexer)


def _infer_typed_array(objects: np.ndarray) -> Any:
    """Cast distinct Python objects to their common dtype. Return None if they must stay objects."""
    inferred = pd.api.types.infer_dtype(objects)
    if inferred == "boolean":
        return objects.astype(bool)
    if inferred in ("date", "datetime", "datetime64"):
        time_zones = {str(getattr(time, "tzinfo", None)) for time in objects}
        return pd.to_datetime(objects, utc=len(time_zones) > 1).array
    if inferred in ("timedelta", "timedelta64"):
        return pd.to_timedelta(objects).array
    if inferred == "period":
        return pd.array(objects)
    if not all(map(_is_number, objects)):
        return None
    floats = objects.astype(float)
    largest = np.abs(floats).max(initial=0)
    if not np.isfinite(largest) or np.any(floats != np.rint(floats)):
        return floats
    return objects.astype(np.int64) if largest < 2**63 else None


def _create_coded_column(
    argument: str, name: str, codes: IntArray, levels: Any, kind: ColumnKind
) -> InputColumn:
    """Recode blank and NaN levels as missing, and sort the others unless ``kind`` is "ordered".

    Labels that differ only in surrounding space or in Unicode form become one level.
    """
    levels = pd.Index(levels, dtype=levels.dtype, tupleize_cols=False)
    if levels.inferred_type in ("string", "mixed", "mixed-integer"):
        cleaned = [_normalize_label(level) if isinstance(level, str) else level for level in levels]
        merged, distinct = pd.factorize(
            np.fromiter(cleaned, object, len(cleaned)), use_na_sentinel=False
        )
        codes = np.append(merged, -1)[codes]
        levels = pd.Index(distinct, dtype=object, tupleize_cols=False)
    if levels.dtype.kind in "biufmM":
        sort_keys = levels
        retained = np.flatnonzero(levels == levels)
    else:
        sort_keys = levels.map(str, na_action="ignore").astype(str)
        retained = np.flatnonzero(sort_keys != "")
    if kind != "ordered":
        retained = retained[sort_keys[retained].argsort()]
    new_codes = np.full(len(levels) + 1, -1)  # the extra entry maps the missing code -1 to itself
    new_codes[retained] = np.arange(len(retained))
    codes = new_codes[codes]
    mask = _drop_empty_mask(codes < 0)
    return InputColumn(argument, name, np.maximum(codes, 0), kind, mask, levels[retained])


def _normalize_label(label: str) -> str:
    return unicodedata.normalize("NFKC", label).strip()


def expand_column(
    source: InputColumn, indexer: IntArray, index: pd.Index | None = None
) -> InputColumn:
    """Return the rows of ``source`` at ``indexer``, with a missing value where it is -1."""
    values = np.append(source.values, np.zeros(1, source.values.dtype))[indexer]
    mask = np.append(combine_missing_masks([source]), True)[indexer]
    return replace(source, values=values, missing_mask=_drop_empty_mask(mask), index=index)


def _build_indexer(is_observed: BoolArray) -> IntArray:
    """Return each row's index among the observed rows, or -1 if it is missing."""
    return np.where(is_observed, np.cumsum(is_observed) - 1, -1)


def _encode_as_days(column: InputColumn) -> tuple[FloatArray, ColumnEncoding]:
    """Convert durations to days, and dates or periods to days since the earliest."""
    times = column.values
    if column.kind == "periods":
        codes, periods = factorize_column(column)
        times = periods.to_timestamp().to_numpy()[codes]
    tick = np.ones(1, times.dtype.str.replace("M", "m"))
    ticks_per_day = np.timedelta64(1, "D") / tick
    if times.dtype.kind == "m" or not len(times):
        zero_duration = pd.Timedelta(0).as_unit("us")
        return times.view(np.int64) / ticks_per_day, ColumnEncoding(origin=zero_duration)
    earliest = times.min().astype("datetime64[us]")
    # Unsigned, since 293 years of nanoseconds overflow a signed difference.
    ticks = times.view(np.uint64) - earliest.astype(times.dtype).view(np.uint64)
    origin = pd.Timestamp(earliest)
    if column.kind == "times" and column.time_metadata:
        origin = origin.tz_localize("UTC").tz_convert(column.time_metadata)
    return ticks / ticks_per_day, ColumnEncoding(origin=origin)


def _encode_ordered_categories(column: InputColumn) -> tuple[FloatArray, ColumnEncoding]:
    """Encode categories as their values if those are increasing numbers, and otherwise as codes."""
    assert column.levels is not None
    used_codes = np.flatnonzero(np.bincount(column.values))
    levels = column.levels[used_codes].astype(object)
    level_values = np.array([_parse_level(level) for level in levels], dtype=float)
    is_numeric = ~np.isnan(level_values)
    if is_numeric.all() and np.all(np.diff(level_values) > 0):
        values = level_values[np.searchsorted(used_codes, column.values)]
        return _require_finite(column, values), ColumnEncoding()
    is_partly_numeric = not is_numeric.all() and (
        any(map(_is_number, levels)) or is_numeric.mean() > 0.5
    )
    label = str(levels[~is_numeric][0]) if is_partly_numeric else None
    encoding = ColumnEncoding(categories=column.levels, non_numeric_label=label)
    return column.values.astype(float), encoding


def _parse_level(level: Any) -> float:
    """Return the value of a category that is a number or a decimal string, and otherwise NaN."""
    if isinstance(level, str):
        return float(level) if re.fullmatch(r"-?\d+(\.\d+)?", level) else np.nan
    return float(level) if _is_number(level) and not isinstance(level, bool) else np.nan


def _require_finite(column: InputColumn, values: np.ndarray) -> FloatArray:
    """Return ``values`` as float64. Raise a ValueError that names ``column`` if any is infinite."""
    if values.dtype.kind != "f":
        return values.astype(float)
    if values.dtype != float:
        with np.errstate(over="ignore"):
            values = values.astype(float)
    if infinite_count := len(values) - int(np.count_nonzero(np.isfinite(values))):
        raise ValueError(
            f"{column} must be finite; got {infinite_count:,} infinite "
            f"value{'s' * (infinite_count > 1)} (a log of zero?). Drop or recode them"
        )
    return values


def _is_number(value: Any) -> bool:
    return isinstance(value, float | int | Decimal | np.bool_ | numbers.Real)


def _drop_empty_mask(mask: BoolArray | None) -> BoolArray | None:
    """Return ``mask``, or None if it has no True entry."""
    return mask if mask is not None and np.count_nonzero(mask) else None

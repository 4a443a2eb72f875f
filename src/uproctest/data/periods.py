"""Convert a time column to integer periods, and recognize even spacing."""

import numpy as np
import pandas as pd

from uproctest import constants
from uproctest._utils.arrays import FloatArray, IntArray
from uproctest.data import columns, rounding
from uproctest.data.columns import InputColumn

CALENDAR_YEARS = range(1600, 2200)
MIN_CALENDAR_CODES = 8  # fewer distinct numbers may all be valid codes by chance


def compute_period_index(time: InputColumn) -> IntArray:
    """Return each row's period from 0, in steps of the typical spacing, counting empty periods.

    Daily dates that all fall on weekdays are counted in business days.
    """
    time = convert_calendar_codes(time)
    times = columns.encode_as_floats(time)[0]
    if np.all(times[1:] > times[:-1]):
        codes, distinct = np.arange(len(times)), times
    else:
        merged = rounding.merge_rounding_ties(times)
        codes, distinct = pd.factorize(times if merged is None else merged, sort=True)
    if len(distinct) == 1:
        return codes
    gaps = np.diff(distinct)
    if time.has_dates and np.rint(_estimate_spacing(gaps)) == 1:
        levels = columns.factorize_column(time)[1]
        timestamps = levels.to_timestamp() if time.kind == "periods" else levels.tz_localize(None)
        dates = timestamps.to_numpy().astype("datetime64[D]")
        if len(dates) == len(distinct) and np.is_busday(dates).all():
            gaps = np.maximum(np.busday_count(dates[:-1], dates[1:]), 1).astype(float)
    max_empty_count = max(
        constants.EMPTY_PERIOD_ALLOWANCE, constants.MAX_EMPTY_PERIOD_RATIO * len(distinct)
    )
    steps = np.clip(np.rint(gaps / _estimate_spacing(gaps)), 1, max_empty_count).astype(np.int64)
    while steps.sum() - len(steps) > max_empty_count:
        steps = np.minimum(steps, steps.max() // 2)
    return np.concatenate([[0], np.cumsum(steps)])[codes]


def convert_calendar_codes(column: InputColumn) -> InputColumn:
    """Read integers such as yyyymm as periods or dates. Return any other column as it is.

    As numbers, the step from December to January would be 89 times that between other months.
    """
    if (
        column.kind not in ("numbers", "ordered")
        or column.missing_mask is not None
        or not len(column)
    ):
        return column
    values = column.values if column.kind == "numbers" else columns.encode_as_floats(column)[0]
    digit_count = len(f"{float(values[0]):.0f}")
    divisor = 10 ** (digit_count - 4)
    if digit_count not in (5, 6, 8) or values[0] % 1:
        return column
    if not is_year_column(np.array([values.min(), values.max()]) // divisor):
        return column
    codes, distinct = pd.factorize(values)
    if len(distinct) < MIN_CALENDAR_CODES or np.any(distinct % 1):
        return column
    times = _parse_calendar_codes(distinct.astype(np.int64), divisor)
    if times is None or times.hasnans:
        return column
    return columns.create_column(column.argument, column.name, times.array[codes], column.index)


def is_calendar_time(column: InputColumn) -> bool:
    """Return whether ``column`` holds dates, periods or years."""
    return column.has_dates or (column.kind == "numbers" and is_year_column(column.values))


def is_year_column(values: np.ndarray) -> bool:
    is_numeric = values.dtype.kind in "iuf" and len(values) > 0
    return is_numeric and CALENDAR_YEARS.start <= values.min() <= values.max() < CALENDAR_YEARS.stop


def _parse_calendar_codes(codes: IntArray, divisor: int) -> pd.Index | None:
    """Parse yyyymmdd or else, if they span several years, yyyyq, yyyyqq, yyyymm or yyyyww."""
    year, part = np.divmod(codes, divisor)
    if divisor == 10_000:
        return pd.to_datetime(codes.astype(str), format="%Y%m%d", errors="coerce")
    if part.min() < 1 or not np.ptp(year):
        return None
    for frequency, per_year in (("Q", 4), ("M", 12)):
        if part.max() <= per_year and (frequency == "Q" or divisor == 100):
            ordinals = (year - 1970) * per_year + part - 1
            return pd.PeriodIndex.from_ordinals(ordinals, freq=frequency)
    # Only the numbers of weeks reach the year's end, and stop there.
    if divisor == 100 and part.max() in (52, 53):
        return pd.to_datetime((10 * codes + 1).astype(str), format="%G%V%u", errors="coerce")
    return None


def is_evenly_spaced(sorted_values: FloatArray, min_count: float) -> bool:
    """Return whether at least ``min_count`` distinct values lie on a grid, most one step apart."""
    gaps = np.diff(sorted_values / 2)  # halved, so that the differences cannot overflow
    gaps = gaps[gaps > 0] if not gaps.all() else gaps
    tolerance = constants.SPACING_TOLERANCE
    if len(gaps) + 1 < min_count:
        return False
    # No gap on a grid is much below one step, so this bounds the count of single steps cheaply.
    is_short = gaps * ((1 - tolerance) / (1 + tolerance)) <= gaps.min()
    if 2 * np.count_nonzero(is_short) <= len(gaps):
        return False
    with np.errstate(over="ignore", invalid="ignore"):
        steps = gaps / _estimate_spacing(gaps)
        rounded_steps = np.maximum(np.rint(steps), 1)
        is_on_grid = np.abs(steps - rounded_steps) <= tolerance * rounded_steps
        return bool(is_on_grid.all() and 2 * np.count_nonzero(rounded_steps == 1) > len(gaps))


def _estimate_spacing(gaps: FloatArray) -> float:
    """Return the mean of the gaps that round to one median gap: 30.4 days for monthly data."""
    if np.ptp(gaps) < gaps.min() / 2:  # then all of them do
        return float(gaps.mean())
    median = np.partition(gaps, (len(gaps) - 1) // 2)[(len(gaps) - 1) // 2]
    return float(gaps[np.abs(gaps - median) < median / 2].mean())

"""The units and periods in which a formula's lags are taken."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from uproctest._utils.arrays import IntArray
from uproctest.data import columns, containers, periods
from uproctest.data.columns import InputColumn


class Panel(NamedTuple):
    """The rows that have a unit and a period, sorted by both. A single series has one unit."""

    rows: IntArray
    unit: IntArray
    period: IntArray

    def find_earlier_rows(self, offset: int, row_count: int) -> IntArray:
        """Return, for each row, its unit's row ``offset`` periods before; -1 if there is none."""
        keys = pd.MultiIndex.from_arrays([self.unit, self.period])
        found = keys.get_indexer(pd.MultiIndex.from_arrays([self.unit, self.period - offset]))
        earlier = np.full(row_count, -1)
        earlier[self.rows] = np.where(found < 0, -1, self.rows[found])
        return earlier

    def reverse_units(self) -> IntArray:
        """Return ``rows`` with the units in the opposite order, each still in time order."""
        return self.rows[np.argsort(-self.unit, kind="stable")]


def build_panel(
    expression: str,
    time: InputColumn | None,
    stated_units: Sequence[InputColumn],
    possible_units: Sequence[InputColumn],
    prefers_series: bool,
) -> Panel:
    """Order the rows by ``time`` within units, which have one row for each period.

    The units are the combinations of ``stated_units``, or else the levels of the one of
    ``possible_units`` that has a row for each period. If no period repeats, the rows are one
    series, provided that no unit is possible or the caller ``prefers_series``.
    """
    remedy = "Write lag(x, time=year, unit=firm), or lag(x, time=date) for a single series"
    if time is None:
        raise ValueError(
            f"time must be known for a term that reads other rows; got {expression!r}, with "
            f"neither time= nor dates in the index. {remedy}, or compute the column first"
        )
    panel = _order_rows(time, stated_units)
    panels = [] if panel is None else [panel]
    if panel is None or not prefers_series:
        panels += filter(None, (_order_rows(time, [unit]) for unit in possible_units))
    earlier_rows = {panel.find_earlier_rows(1, len(time)).tobytes() for panel in panels}
    if len(earlier_rows) != 1:
        raise ValueError(
            f"a unit must have one row for each value of {time.name!r}, for {expression!r}; got "
            f"{'several choices' if panels else 'no column'} for that unit. {remedy}"
        )
    return panels[0]


def _order_rows(time: InputColumn, units: Sequence[InputColumn]) -> Panel | None:
    """Return None if a unit has two rows in one period."""
    containers.require_aligned([time, *units])
    rows = np.flatnonzero(~columns.combine_missing_masks([time, *units]))
    if not len(rows):
        return None
    period = periods.compute_period_index(time.take_rows(rows))
    unit: IntArray = np.zeros(len(rows), np.int64)
    for column in units:
        unit = columns.combine_codes(unit, columns.factorize_column(column.take_rows(rows))[0])
    order = np.lexsort((period, unit))
    panel = Panel(rows[order], unit[order], period[order])
    return None if np.any((np.diff(panel.unit) == 0) & (np.diff(panel.period) == 0)) else panel

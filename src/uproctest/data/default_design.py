"""The dependence that the data show when the user states none: a panel's clusters, and time."""

from collections.abc import Callable
from dataclasses import replace
from itertools import permutations, product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from uproctest import constants
from uproctest._utils.arrays import FloatArray, IntArray, count_distinct, is_nested
from uproctest.data import columns, containers, periods
from uproctest.data.columns import InputColumn
from uproctest.data.labels import DesignLabels, TimeInfo
from uproctest.data.persistence import estimate_persistence
from uproctest.data.sampling_design import (
    DEFAULT_CLUSTER_ARGUMENT,
    DesignArrays,
    DesignColumns,
)
from uproctest.sample import MIN_CLUSTERS


class _Effect(NamedTuple):
    """A fixed effect, or a level of the index."""

    column: InputColumn
    level_count: int
    dates: InputColumn | None  # if its levels are periods

    def compute_codes(self) -> IntArray:
        """Number the levels in order."""
        if self.dates is None:
            return columns.factorize_column(self.column)[0]
        return _compute_periods(self.dates)


class DefaultDesign(NamedTuple):
    """What may be inferred, and the parts of the pandas index from which to infer it."""

    infers_clusters: bool
    infers_time: bool
    dates: InputColumn | None = None
    entities: tuple[InputColumn, ...] = ()
    has_persistent_x: bool = False  # along ``dates``, which are then time however few

    def map_columns(self, transform: Callable[[InputColumn], InputColumn]) -> DefaultDesign:
        return self._replace(
            dates=None if self.dates is None else transform(self.dates),
            entities=tuple(map(transform, self.entities)),
        )

    def add_clusters(
        self, design: DesignColumns, fixed_effects: list[InputColumn], x: FloatArray | None = None
    ) -> tuple[DefaultDesign, DesignColumns]:
        """Cluster by the fixed effect or the entity with the most levels, if it has enough.

        Clusters of years or dates would ignore serial correlation. Such an effect is chosen only if
        no other qualifies, and then becomes the result's ``dates``, unless time is turned off. The
        regressor ``x`` may show that a panel needs time where the labels do not.
        """
        if not self.infers_clusters:
            return self, design
        effects = [
            _Effect(column, len(pd.unique(column.values)), _read_effect_dates(column, design.time))
            for column in [*fixed_effects, *self.entities]
        ]
        effects.sort(key=lambda effect: (effect.dates is not None, -effect.level_count))
        default = self
        if self.infers_time and x is not None:
            default, effects = self._find_periods(x, effects)
        for column, level_count, dates in effects:
            if level_count < MIN_CLUSTERS:
                continue
            if dates is not None and (self.infers_time or design.time):
                return default._replace(dates=default.dates or dates), design
            if level_count == len(column):  # clusters of one row are independent rows
                break
            cluster = replace(column, argument=DEFAULT_CLUSTER_ARGUMENT)
            return default, design._replace(cluster=[cluster])
        return default, design

    def _find_periods(
        self, x: FloatArray, effects: list[_Effect]
    ) -> tuple[DefaultDesign, list[_Effect]]:
        """Find the periods of a panel along which ``x`` persists, unless its clusters cover that.

        They do not if the entities are too few, or if the first of the sorted ``effects`` is itself
        the period. That effect is then moved to the end, like one of dates.
        """
        undated = [effect for effect in effects if effect.dates is None]
        dated = [_Effect(self.dates, 0, self.dates)] if self.dates else effects[len(undated) :]
        has_cluster = bool(undated) and undated[0].level_count >= MIN_CLUSTERS
        pairs = list(product(undated[:1], dated[:1]) if dated else permutations(undated[:2], 2))
        if not pairs or (dated and has_cluster):
            return self, effects
        estimates = [
            estimate_persistence(x, entity.compute_codes(), period.compute_codes())
            for entity, period in pairs
        ]
        # An entity with many levels must rarely pass for the period.
        level = constants.SCREENING_LEVEL / (undated[0].level_count if has_cluster else 1)
        strongest = max(estimates)
        _, period = pairs[estimates.index(strongest)]
        if strongest.pvalue > level or (has_cluster and period is not undated[0]):
            return self, effects
        dates = period.dates or InputColumn("time", period.column.name, period.compute_codes())
        effects = [effect for effect in effects if effect is not period]
        # If x persists both ways, time also covers the dependence that its clusters would.
        if has_cluster and max(estimate.pvalue for estimate in estimates) > level:
            return self, [*effects, period._replace(dates=dates)]
        return self._replace(dates=dates, has_persistent_x=True), effects

    def add_dates(
        self, x: InputColumn | None, arrays: DesignArrays, labels: DesignLabels
    ) -> tuple[DesignArrays, DesignLabels]:
        """Take the dates in ``x``, or else in the index, as time.

        In the index, a few dates that all repeat are the waves of a survey, too few to be clusters.
        """
        for dates in (x, self.dates) if self.infers_time else ():
            if dates is not None and (dates.has_dates or dates is self.dates):
                period = _compute_periods(dates)
                min_count = min(MIN_CLUSTERS, _count_rows_per_group(labels) / 2)
                if dates is x or self.has_persistent_x or count_distinct(period) >= min_count:
                    return _add_time(dates.name, period, arrays, labels)
        return arrays, labels

    def add_evenly_spaced_x(
        self, name: str, x: FloatArray, arrays: DesignArrays, labels: DesignLabels
    ) -> tuple[DesignArrays, DesignLabels]:
        """Take the sorted ``x`` as time if it is evenly spaced, with about one row for each value.

        With groups, none may repeat a value, since their union fills any grid of integers.
        """
        group_count = len(labels.groups) or 1
        min_count = len(x) * (1 - constants.MAX_REPEATED_SHARE) / group_count
        if not self.infers_time or labels.time or not periods.is_evenly_spaced(x, min_count):
            return arrays, labels
        period = periods.compute_period_index(InputColumn("x", name, x))
        if group_count > 1 and arrays.group is not None:
            pair_count = count_distinct(columns.combine_codes(arrays.group, period))
            if pair_count < len(x):
                return arrays, labels
        return _add_time(name, period, arrays, labels)


def read_default_design(
    index: pd.Index | None, design: DesignColumns, cluster: Any, time: Any
) -> DefaultDesign:
    """``cluster`` and ``time`` are the user's arguments, from which ``design`` was read."""
    infers_clusters = not isinstance(cluster, bool | np.bool_) and not (
        design.cluster or design.strata
    )
    default = DefaultDesign(infers_clusters, infers_time=infers_clusters and time is None)
    if not infers_clusters:
        return default
    index_time, entities = read_index_levels(index)
    if index_time is not None and not periods.is_calendar_time(index_time):
        index_time = None
    return default._replace(dates=index_time, entities=entities)


def read_index_levels(index: pd.Index | None) -> tuple[InputColumn | None, tuple[InputColumn, ...]]:
    """Return the time and the entities of an index of dates or years, with or without entities.

    Years alone must have a name, which the row numbers of a subset lack.
    """
    if index is None:
        return None, ()
    levels = index.levels if isinstance(index, pd.MultiIndex) else [index]
    is_date = list(map(_is_date_index, levels))
    is_entity_and_year = len(levels) == 2 and (
        levels[1].dtype.kind in "iuf" or periods.is_year_column(levels[0].to_numpy())
    )
    is_year = index.name is not None and periods.is_year_column(index.to_numpy())
    if not (any(is_date) or is_entity_and_year or is_year):
        return None, ()
    names = [
        str(name) if name is not None else f"index level {j}" if len(levels) > 1 else "the index"
        for j, name in enumerate(index.names)
    ]
    is_time = (
        is_date if any(is_date) else [periods.is_year_column(level.to_numpy()) for level in levels]
    )
    time_level = is_time.index(True) if any(is_date) or sum(is_time) == 1 else 1
    times = containers.convert_to_array(index.get_level_values(time_level))
    entities = tuple(
        InputColumn("cluster", names[j], np.asarray(index.codes[j]))
        for j in range(len(levels))
        if j != time_level
    )
    return columns.create_column("time", names[time_level], times), entities


def _read_effect_dates(effect: InputColumn, stated_time: list[InputColumn]) -> InputColumn | None:
    """Return the stated time if it nests ``effect``, or else its labels if dates or years."""
    for time in stated_time:
        if is_nested(*(pd.factorize(column.values)[0] for column in (effect, time))):
            return time
    if effect.levels is None:
        return effect if effect.has_dates else None
    is_used = np.bincount(effect.values, minlength=len(effect.levels)) > 0
    labels = containers.convert_to_array(effect.levels[is_used])
    times = periods.convert_calendar_codes(columns.create_column("time", effect.name, labels))
    if not periods.is_calendar_time(times):
        return None
    return times.take_rows((np.cumsum(is_used) - 1)[effect.values])


def _is_date_index(index: pd.Index) -> bool:
    if index.dtype.kind in "biuf":
        return False
    return index.dtype.kind == "M" or index.inferred_type in ("period", "date", "datetime")


def _compute_periods(dates: InputColumn) -> IntArray:
    """Rows without a date are kept, each in a period of its own after the last."""
    if dates.missing_mask is None:
        return periods.compute_period_index(dates)
    period, is_dated = np.zeros(len(dates), np.int64), ~dates.missing_mask
    if is_dated.any():
        period[is_dated] = periods.compute_period_index(dates.take_rows(is_dated))
        period[~is_dated] = period.max() + 1 + np.arange(np.count_nonzero(~is_dated))
    return period


def _count_rows_per_group(labels: DesignLabels) -> float:
    return (labels.wide_row_count or labels.nobs) / (len(labels.groups) or 1)


def _add_time(
    name: str, period: IntArray, arrays: DesignArrays, labels: DesignLabels
) -> tuple[DesignArrays, DesignLabels]:
    if not period.any():
        return arrays, labels
    design = arrays.design._replace(period=period.astype(np.int32))
    time = TimeInfo(name, count_distinct(period), detected=True)
    return arrays._replace(design=design), replace(labels, time=time)

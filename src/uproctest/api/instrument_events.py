"""The events whose probabilities a test of an instrument compares: arm × range of y × region."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd

from uproctest import constants
from uproctest._utils.arrays import BoolArray, FloatArray
from uproctest.data.labels import SampleLabels
from uproctest.grid.bandwidths import compute_default_thresholds
from uproctest.kernels.instrument import Events
from uproctest.reporting.formatting import format_value
from uproctest.sample import Sample

WHOLE_SAMPLE = "all"


def define_events(
    sample: Sample, labels: SampleLabels
) -> tuple[Sample, list[Events], pd.DataFrame]:
    """Return the sample with y coded, the events of the treated and the untreated, and their table.

    The table has a row for each value of `Events.level`, with encoded limits of y.
    """
    assert sample.treated is not None
    regions = {WHOLE_SAMPLE: np.ones(len(sample), bool)} | dict(_list_regions(sample, labels))
    region_names = np.array(list(regions), object)
    codes = np.empty(len(sample))
    events_by_arm, tables = [], list[pd.DataFrame]()
    first_code = 0
    for is_in_arm in (sample.treated, ~sample.treated):
        y = sample.y[is_in_arm]
        thresholds = compute_default_thresholds(y)
        thresholds = thresholds[thresholds < y.max()]
        interval = np.searchsorted(thresholds, y)
        codes[is_in_arm] = first_code + interval
        region, start, stop = np.transpose(list(_list_ranges(len(thresholds), len(regions))))
        y_min = np.full(len(thresholds) + 1, np.inf)
        np.minimum.at(y_min, interval, y)
        y_max = np.append(thresholds, y.max())
        level = sum(len(table) for table in tables) + np.arange(len(region), dtype=float)
        events_by_arm.append(Events(level, first_code + np.column_stack([start, stop]), region))
        tables.append(
            pd.DataFrame(
                {"y_min": y_min[start], "y_max": y_max[stop - 1], "region": region_names[region]}
            )
        )
        first_code += len(thresholds) + 1
    coded = replace(sample, y=codes, treated=None, regions=np.column_stack(list(regions.values())))
    return coded, events_by_arm, pd.concat(tables, ignore_index=True)


def _list_ranges(threshold_count: int, region_count: int) -> Iterator[tuple[int, int, int]]:
    """Yield (region, start, stop) for each range of intervals. Only region 0 uses every cut."""
    inner = np.linspace(1, threshold_count, constants.REGIONAL_THRESHOLD_COUNT + 2).round()[1:-1]
    regional_cuts = sorted({0, *inner.astype(int).tolist(), threshold_count + 1})
    for region in range(region_count):
        for start, stop in combinations(regional_cuts if region else range(threshold_count + 2), 2):
            yield region, start, stop


def _list_regions(sample: Sample, labels: SampleLabels) -> Iterator[tuple[str, BoolArray]]:
    """Yield the name and the mask of each numeric control's tails, and of each large level."""
    if (controls := sample.controls) is None:
        return
    tail_shares = 0.5 ** np.arange(1, constants.CONTROL_TAIL_COUNT + 1)
    for name, values in zip(controls.names, controls.values, strict=True):
        yield from _list_tails(name, values, tail_shares)
    for name, codes, levels in zip(
        labels.effects, controls.fixed_effects, labels.effect_levels, strict=True
    ):
        share = np.bincount(codes) / len(codes)
        for code in np.flatnonzero((share >= tail_shares[-1] / 2) & (share < 1)):
            yield f"{name} = {format_value(levels[code])}", codes == code


def _list_tails(
    name: str, values: FloatArray, shares: FloatArray
) -> Iterator[tuple[str, BoolArray]]:
    """Yield the smallest tail on each side that holds each of ``shares``, unless it holds all."""
    ordered = np.sort(values)
    offsets = (shares * len(values)).astype(int)
    second_largest = ordered[max(np.searchsorted(ordered, ordered[-1]) - 1, 0)]
    second_smallest = ordered[min(np.searchsorted(ordered, ordered[0], "right"), len(values) - 1)]
    if ordered[0] == ordered[-1]:
        return
    for limit in np.unique(np.minimum(ordered[offsets], second_largest)):
        yield f"{name} ≤ {format_value(limit)}", values <= limit
    for limit in np.unique(np.maximum(ordered[-1 - offsets], second_smallest)):
        yield f"{name} ≥ {format_value(limit)}", values >= limit

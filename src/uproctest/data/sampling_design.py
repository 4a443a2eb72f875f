"""Validate and encode the design columns: weights, clusters, strata, time, groups and treatment."""

import numbers
import re
from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from uproctest._utils.arrays import BoolArray, FloatArray, IntArray, count_distinct
from uproctest.data import columns, containers, periods
from uproctest.data.columns import InputColumn
from uproctest.data.labels import ClusterInfo, DesignLabels, StrataInfo, TimeInfo, TreatmentInfo
from uproctest.sample import MIN_CLUSTERS, SamplingDesign

DEFAULT_CLUSTER_ARGUMENT = "the default cluster"  # the `InputColumn.argument` of an inferred one
MAX_GROUPS = 1000
MIN_MEAN_GROUP_SIZE = 6
# A label means no treatment if it is one of the first, or has one of the second as a word.
UNTREATED_ABBREVIATIONS = {"0", "c", "n"}
UNTREATED_WORDS = {
    "control",
    "controls",
    "false",
    "no",
    "non",
    "none",
    "not",
    "placebo",
    "untreated",
}


class DesignColumns(NamedTuple):
    """The columns of each design argument. Only ``cluster`` and ``by`` may have more than one."""

    weights: list[InputColumn]
    cluster: list[InputColumn]
    strata: list[InputColumn]
    time: list[InputColumn]
    treatment: list[InputColumn]
    by: list[InputColumn]
    pairing: list[InputColumn]  # each entry's row in a wide table

    def iterate_columns(self) -> Iterator[InputColumn]:
        return (column for field in self for column in field)

    def map_columns(self, transform: Callable[[InputColumn], InputColumn]) -> DesignColumns:
        return DesignColumns(*([transform(column) for column in field] for field in self))


class DesignArrays(NamedTuple):
    """The numeric encoding of `DesignColumns`."""

    weight: FloatArray | None  # positive, not constant, with mean 1
    design: SamplingDesign
    group: IntArray | None
    treated: BoolArray | None

    def list_sort_keys(self) -> list[np.ndarray]:
        """Return the arrays that are not None, in the order that `restore_from_keys` expects."""
        clusters, strata, period, pairing = self.design
        arrays = (self.weight, self.group, self.treated, period, strata, *clusters, pairing)
        return [array for array in arrays if array is not None]

    def restore_from_keys(self, sorted_keys: Iterator[FloatArray]) -> DesignArrays:
        """Rebuild the record from the arrays of `list_sort_keys`, after their rows were sorted."""

        def read_key(unsorted: np.ndarray | None, dtype: type = np.int32) -> Any:
            return None if unsorted is None else next(sorted_keys).astype(dtype, copy=False)

        def read_codes(unsorted: IntArray | None) -> Any:
            """Renumber by first appearance, so that results do not depend on the labels."""
            if unsorted is None:
                return None
            return pd.factorize(read_key(unsorted))[0].astype(np.int32)

        weight = read_key(self.weight, float)
        group = read_key(self.group)
        treated = read_key(self.treated, bool)
        period = read_key(self.design.period)
        strata = read_codes(self.design.strata)
        clusters = tuple(map(read_codes, self.design.clusters))
        pairing = read_codes(self.design.pairing)
        design = SamplingDesign(clusters, strata, period, pairing)
        return DesignArrays(weight, design, group, treated)


def read_design_columns(arguments: dict[str, Any], data: containers.Frame | None) -> DesignColumns:
    """Read ``arguments``, whose keys are fields of `DesignColumns`."""
    design_columns = DesignColumns([], [], [], [], [], [], [])
    for name, value in arguments.items():
        if name in ("cluster", "time") and isinstance(value, bool | np.bool_):
            if value:
                raise ValueError(f"{name} must be a column, None or False; got True")
        elif name in ("cluster", "by"):
            getattr(design_columns, name).extend(containers.read_columns(name, value, data))
        elif value is not None:
            getattr(design_columns, name).append(containers.read_single_column(name, value, data))
    if len(design_columns.cluster) > 2:
        raise ValueError(f"cluster must be one or two columns; got {len(design_columns.cluster):,}")
    return design_columns


def validate_weights(column: InputColumn) -> FloatArray:
    """Return the sampling weights, which must be non-negative numbers and not all zero."""
    values, encoding = columns.encode_as_floats(column)
    if encoding.origin is not None or encoding.categories is not None:
        received = "categories" if encoding.origin is None else "times"
        raise TypeError(f"{column} must be numbers; got {received}")
    if np.any(values < 0):
        raise ValueError(f"{column} must not be negative; got {values.min():g}")
    if len(values) and not values.any():
        raise ValueError(f"{column} must have positive values; got only zeros")
    return values


def encode_design(
    inputs: DesignColumns, nobs: int, n_dropped: int
) -> tuple[DesignArrays, DesignLabels]:
    """Return the arrays and labels of ``inputs``, which hold only the ``nobs`` retained rows."""
    weight = _normalize_weights(validate_weights(inputs.weights[0])) if inputs.weights else None
    strata = columns.factorize_column(inputs.strata[0])[0] if inputs.strata else None
    pairing = columns.factorize_column(inputs.pairing[0])[0] if inputs.pairing else None
    cluster_columns = inputs.cluster or inputs.pairing
    clusters = [_encode_clusters(column, strata) for column in cluster_columns]
    period = _encode_time(inputs.time[0]) if inputs.time else None
    time = None if period is None else TimeInfo(inputs.time[0].name, count_distinct(period), False)
    group, group_values = _encode_groups(inputs.by) if inputs.by else (None, ())
    treated, treatment = (
        _encode_treatment(inputs.treatment[0]) if inputs.treatment else (None, None)
    )
    labels = DesignLabels(
        nobs=nobs,
        n_dropped=n_dropped,
        weights=inputs.weights[0].name if inputs.weights else None,
        clusters=tuple(
            _describe_clusters(column, codes, weight)
            for column, codes in zip(cluster_columns, clusters, strict=True)
        ),
        strata=None if strata is None else _describe_strata(inputs.strata[0], strata, clusters),
        time=time,
        treatment=treatment,
        by=tuple(column.name for column in inputs.by),
        groups=group_values,
        wide_row_count=None if pairing is None else int(pairing.max()) + 1,
    )
    design = SamplingDesign(_drop_redundant_clusters(clusters), strata, period, pairing)
    return DesignArrays(weight, design, group, treated), labels


def _normalize_weights(weight: FloatArray) -> FloatArray | None:
    """Scale ``weight`` to mean 1, or return None if it is constant."""
    if weight.min() == weight.max():
        return None
    weight = np.maximum(weight / weight.max(), 1e-30)  # products of weights must not underflow
    return weight / np.sort(weight).mean()  # sorted, so that rounding ignores the row order


def _encode_clusters(column: InputColumn, strata: IntArray | None) -> IntArray:
    """Return cluster codes, nested in any ``strata``. Raise ValueError if there are too few."""
    codes = columns.factorize_column(column)[0]
    if strata is not None:
        codes = columns.combine_codes(strata, codes)
    cluster_count = int(codes.max()) + 1
    if cluster_count >= min(MIN_CLUSTERS, len(codes)):
        return codes
    if column.argument == "y":
        raise ValueError(
            f"y must have at least {MIN_CLUSTERS} rows for a valid p-value, as a wide table; "
            f"got {cluster_count}"
        )
    raise ValueError(
        f"{column} must have at least {MIN_CLUSTERS} clusters for a valid p-value; got "
        f"{cluster_count}. Fixed effects are no substitute. Omit cluster only if the rows are "
        "independent, which they are not if x is a leave-out mean; otherwise no test here is valid"
    )


def _describe_clusters(
    column: InputColumn, codes: IntArray, weight: FloatArray | None
) -> ClusterInfo:
    cluster_weights = np.bincount(codes, weight)
    effective_count = float(len(codes) ** 2 / np.sum(cluster_weights**2.0))
    return ClusterInfo(
        column.name,
        len(cluster_weights),
        effective_count,
        column.argument == DEFAULT_CLUSTER_ARGUMENT,
    )


def _drop_redundant_clusters(clusters: list[IntArray]) -> tuple[IntArray, ...]:
    """Drop a clustering dimension that consists of singletons or is nested in the other."""
    clusters = [codes for codes in clusters if codes.max() + 1 < len(codes)]
    if len(clusters) == 2:
        for inner, outer in (clusters, clusters[::-1]):
            parent_index = np.empty(inner.max() + 1, outer.dtype)
            parent_index[inner] = outer
            if np.array_equal(parent_index[inner], outer):
                return (outer,)
    return tuple(clusters)


def _describe_strata(column: InputColumn, strata: IntArray, clusters: list[IntArray]) -> StrataInfo:
    """Count the strata. Raise ValueError if every stratum has a single sampling unit."""
    unit_stratum = strata
    if clusters:
        unit_stratum = np.empty(clusters[0].max() + 1, strata.dtype)
        unit_stratum[clusters[0]] = strata
    unit_counts = np.bincount(unit_stratum)
    if unit_counts.max() == 1:
        raise ValueError(
            f"{column} must have strata of two or more {'clusters' if clusters else 'rows'}; got "
            f"{len(unit_counts):,} strata of one. Pass the sampling units as cluster=, not as "
            "strata="
        )
    return StrataInfo(column.name, len(unit_counts), int(np.count_nonzero(unit_counts == 1)))


def _encode_time(column: InputColumn) -> IntArray:
    period = periods.compute_period_index(column)
    if not period.any():
        raise ValueError(f"{column} must take at least two values; got a constant")
    return period


def _encode_groups(by: list[InputColumn]) -> tuple[IntArray, tuple[tuple[Any, ...], ...]]:
    """Return each row's group code, and each group's values in the columns of ``by``."""
    factorized = [columns.factorize_column(column) for column in by]
    group = reduce(columns.combine_codes, (codes for codes, _ in factorized))
    group_count = int(group.max()) + 1
    if group_count > max(1, min(MAX_GROUPS, len(group) // MIN_MEAN_GROUP_SIZE)):
        raise ValueError(
            f"by must be discrete, with at most {MAX_GROUPS:,} groups and {MIN_MEAN_GROUP_SIZE} "
            f"rows to a group on average; got {group_count:,} groups of {len(group):,} rows in "
            "all. Discretize it, as with pd.qcut"
        )
    representative_row = np.empty(group_count, np.int64)
    representative_row[group] = np.arange(len(group))
    values = (levels[codes[representative_row]].tolist() for codes, levels in factorized)
    return group, tuple(zip(*values, strict=True))


def _encode_treatment(column: InputColumn) -> tuple[BoolArray, TreatmentInfo]:
    """Return the treatment indicator and its labels.

    Labels count by their meaning. Otherwise the larger value or the later category is treated.
    """
    codes, levels = columns.factorize_column(column)
    values = levels.tolist()
    if len(values) != 2:
        raise ValueError(f"{column} must take exactly two values; got {len(values):,}")
    treated_code = 1
    if column.levels is not None and not all(isinstance(value, numbers.Real) for value in values):
        is_untreated = [_means_untreated(str(value).lower()) for value in values]
        has_meaning, is_ordered = sum(is_untreated) == 1, column.kind == "ordered"
        treated_code = is_untreated.index(False) if has_meaning else 1
        remedy = f"Pass a comparison, such as column == {values[treated_code]!r}"
        if is_ordered and treated_code == 0:
            raise ValueError(
                f"{column} must have labels whose order and meaning agree, since the later "
                f"category counts as treated; got {values[0]!r} < {values[1]!r}. {remedy}"
            )
        if not (has_meaning or is_ordered):
            raise ValueError(
                f"{column} must show which rows are treated, as 0 and 1, booleans or ordered "
                f"categories do; got {values[0]!r} and {values[1]!r}. {remedy}"
            )
    treatment = TreatmentInfo(column.name, values[treated_code], values[1 - treated_code])
    return codes == treated_code, treatment


def _means_untreated(label: str) -> bool:
    return label in UNTREATED_ABBREVIATIONS or not UNTREATED_WORDS.isdisjoint(
        re.findall("[a-z]+", label)
    )

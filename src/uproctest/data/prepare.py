"""The entry point for all data: convert arguments to validated, sorted arrays and their labels."""

import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from uproctest._utils import parallel, validation
from uproctest._utils.arrays import BoolArray, FloatArray, IntArray
from uproctest._utils.sorting import sort_rows
from uproctest.data import columns, containers, periods, rounding, sampling_design, wide
from uproctest.data.columns import InputColumn
from uproctest.data.default_design import DefaultDesign, read_default_design
from uproctest.data.labels import ColumnEncoding, DesignLabels, SampleLabels
from uproctest.data.sampling_design import DesignArrays, DesignColumns
from uproctest.sample import Controls, Sample, SamplingDesign
lazy from uproctest.data import formula

MIN_OBSERVATIONS = 6
MAX_OBSERVATIONS = 50_000_000
MIN_PARALLEL_SORT_ROWS = 2**16
SINGLETON_WARNING_FRACTION = 0.1  # warn if fixed effects drop more of the complete rows


class DataArguments(NamedTuple):
    """The arguments of a test that hold or describe its data. If y is None, x is a formula."""

    x: Any
    y: Any = None
    controls: Any = None
    cluster: Any = None
    weights: Any = None
    data: Any = None
    missing: str = "drop"
    time: Any = None
    strata: Any = None
    by: Any = None
    treatment: Any = None


class PreparedTable(NamedTuple):
    """The complete rows of a table, sorted so that no result depends on the input order."""

    values: FloatArray  # columns × rows
    names: tuple[str, ...]
    encodings: tuple[ColumnEncoding, ...]
    positions: IntArray  # of each row in the user's data
    weight: FloatArray | None  # positive, not constant, with mean 1
    design: SamplingDesign
    treated: BoolArray | None
    labels: DesignLabels


class _ShapeTestColumns(NamedTuple):
    """The input columns of a shape test, all of one length."""

    x: list[InputColumn]
    y: InputColumn
    controls: list[InputColumn]
    design: DesignColumns
    default_design: DefaultDesign
    x_interactions: tuple[str, ...] = ()  # of a formula

    def list_columns(self) -> list[InputColumn]:
        """Return every column that an argument gives."""
        return [*self.x, self.y, *self.controls, *self.design.iterate_columns()]

    def take_rows(self, mask: BoolArray) -> _ShapeTestColumns:
        return self._replace(
            x=[column.take_rows(mask) for column in self.x],
            y=self.y.take_rows(mask),
            controls=[column.take_rows(mask) for column in self.controls],
            design=self.design.map_columns(lambda column: column.take_rows(mask)),
            default_design=self.default_design.map_columns(lambda column: column.take_rows(mask)),
        )


def prepare_sample(
    arguments: DataArguments,
    max_covariates: int,
    n_jobs: int | None = 1,
    x_may_be_time: bool = True,
) -> tuple[Sample, SampleLabels]:
    """Return the sorted sample of a shape test, and the labels that reports need.

    Incomplete rows and fixed-effect singletons are dropped. Clusters and time that the user did
    not state follow from `DefaultDesign`.
    """
    inputs = _read_arguments(arguments, max_covariates)
    mask = _select_complete_rows(inputs.list_columns(), inputs.design, arguments.missing)
    fixed_effects = [control for control in inputs.controls if control.is_fixed_effect]
    n_singletons = _drop_singletons(fixed_effects, inputs.design.by, mask)
    nobs = int(np.count_nonzero(mask))
    if not MIN_OBSERVATIONS <= nobs <= MAX_OBSERVATIONS:
        raise ValueError(
            f"x and y must have from {MIN_OBSERVATIONS} to {MAX_OBSERVATIONS:,} complete rows; "
            f"got {nobs:,} of {len(mask):,}{_describe_most_missing(inputs.list_columns())}"
        )
    if nobs < len(mask):
        inputs = inputs.take_rows(mask)
    inputs = inputs._replace(x=list(map(periods.convert_calendar_codes, inputs.x)))
    _warn_if_controls_equal_clusters(inputs.controls, inputs.design.cluster)

    values, encodings = zip(*map(columns.encode_as_floats, (*inputs.x, inputs.y)), strict=True)
    fixed_effects = [control for control in inputs.controls if control.is_fixed_effect]
    regressor = None if inputs.x[0].has_dates else values[0]
    default, design = inputs.default_design.add_clusters(inputs.design, fixed_effects, regressor)
    arrays, design_labels = sampling_design.encode_design(design, nobs, len(mask) - nobs)
    controls, effect_levels = _encode_controls(inputs.controls) if inputs.controls else (None, ())
    x_may_be_time = x_may_be_time and len(inputs.x) == 1 and not design.pairing
    arrays, design_labels = default.add_dates(
        inputs.x[0] if x_may_be_time else None, arrays, design_labels
    )

    control_arrays = [] if controls is None else [*controls.values, *controls.fixed_effects]
    table, arrays, sorted_controls = _sort_canonically(values, arrays, control_arrays, n_jobs)
    x, y = table[:-1], table[-1]
    for j, column in enumerate(inputs.x):
        if x[j, 0] == x[j, -1] and x[j].min() == x[j].max():
            raise ValueError(f"{column} must take at least two values; got a constant")
    if controls is not None:
        controls = _restore_controls(controls, sorted_controls)
    if x_may_be_time and encodings[0].categories is None:
        arrays, design_labels = default.add_evenly_spaced_x(
            inputs.x[0].name, x[0], arrays, design_labels
        )

    if n_singletons:
        design_labels = replace(design_labels, n_singletons=n_singletons)
    labels = SampleLabels(
        **vars(design_labels),
        x=tuple(column.name for column in inputs.x),
        y=inputs.y.name,
        x_encodings=encodings[:-1],
        y_encoding=encodings[-1],
        controls=tuple(column.name for column in inputs.controls),
        effects=() if controls is None else controls.fixed_effect_names,
        effect_levels=effect_levels,
        formula=arguments.x if arguments.y is None else None,
        x_interactions=inputs.x_interactions,
    )
    x = np.ascontiguousarray(x.T)
    weight = np.ones(nobs) if arrays.weight is None else arrays.weight
    return Sample(x, y, weight, arrays.design, controls, arrays.group, arrays.treated), labels


def prepare_table(
    data: Any,
    *,
    weights: Any = None,
    cluster: Any = None,
    strata: Any = None,
    time: Any = None,
    treatment: Any = None,
    missing: str = "drop",
) -> PreparedTable:
    """Validate and sort the columns of ``data``, excluding those that another argument names."""
    design_arguments = {
        "weights": weights,
        "cluster": cluster,
        "strata": strata,
        "time": time,
        "treatment": treatment,
    }
    if isinstance(data, str):
        raise TypeError(
            f"data must be values, as in u_statistic(df[{data!r}], ...); got the name {data!r}"
        )
    frame = containers.convert_to_frame(data)
    design_columns = sampling_design.read_design_columns(design_arguments, frame)
    if frame is not None:
        design_names = {
            name
            for value in design_arguments.values()
            if value is not False
            for name in containers.parse_column_names(value, frame)
        }
        if isinstance(frame, pd.DataFrame):
            data = frame.loc[:, [name not in design_names for name in frame]]
        else:
            data = {name: frame[name] for name in frame if name not in design_names}
    elif isinstance(data, list | tuple) and data and isinstance(data[0], tuple):
        data = [list(row) for row in data]
    data_columns = containers.read_columns("data", data)
    if not data_columns:
        raise ValueError("data must have at least one column; got none")
    all_columns = [*data_columns, *design_columns.iterate_columns()]
    index = containers.require_aligned(all_columns)
    mask = _select_complete_rows(all_columns, design_columns, missing)
    nobs = int(np.count_nonzero(mask))
    if not 1 <= nobs <= MAX_OBSERVATIONS:
        raise ValueError(
            f"data must have from 1 to {MAX_OBSERVATIONS:,} complete rows; "
            f"got {nobs:,} of {len(mask):,}"
        )

    encoded = (columns.encode_as_floats(column.take_rows(mask)) for column in data_columns)
    values, encodings = zip(*encoded, strict=True)
    design_columns = design_columns.map_columns(lambda column: column.take_rows(mask))
    default = read_default_design(index, design_columns, cluster, time)
    default = default.map_columns(lambda column: column.take_rows(mask))
    default, design_columns = default.add_clusters(design_columns, [])
    arrays, labels = sampling_design.encode_design(design_columns, nobs, len(mask) - nobs)
    arrays, labels = default.add_dates(None, arrays, labels)
    table, arrays, (positions,) = _sort_canonically(values, arrays, [np.flatnonzero(mask)])
    return PreparedTable(
        values=table,
        names=tuple(column.name for column in data_columns),
        encodings=encodings,
        positions=positions.astype(np.int64),
        weight=arrays.weight,
        design=arrays.design,
        treated=arrays.treated,
        labels=labels,
    )


def _read_arguments(arguments: DataArguments, max_covariates: int) -> _ShapeTestColumns:
    """Read aligned columns from arrays, names or a formula, and stack them if y is a wide table."""
    data = containers.require_frame(arguments.data)
    controls = containers.read_columns("controls", arguments.controls, data)
    names = ("weights", "cluster", "strata", "time", "treatment", "by")
    design = sampling_design.read_design_columns(
        {name: getattr(arguments, name) for name in names}, data
    )
    x_interactions: tuple[str, ...] = ()
    if arguments.y is not None:
        y_columns = containers.read_columns("y", arguments.y, data)
        if not y_columns:
            y_columns = [containers.read_single_column("y", arguments.y)]
        # For a wide table x has one value for each column of y, so its numbers are not names.
        x_may_be_names = len(y_columns) == 1 or isinstance(arguments.x, str)
        x_columns = containers.read_columns("x", arguments.x, data if x_may_be_names else None)
    elif isinstance(arguments.x, str):
        x, y, formula_controls, x_interactions = formula.evaluate_formula(arguments.x, data, design)
        x_columns, y_columns = [x], [y]
        controls = containers.make_names_unique(formula_controls + controls)
    else:
        raise TypeError(
            "y must be given unless x is a formula such as 'y ~ x'; "
            f"got y=None, and x of type {type(arguments.x).__name__}"
        )
    if not 1 <= len(x_columns) <= max_covariates:
        expected = "one column" if max_covariates == 1 else f"1 to {max_covariates} columns"
        raise ValueError(f"x must have {expected} for this test; got {len(x_columns):,}")

    is_wide = len(y_columns) > 1
    index = containers.require_aligned(
        [*(() if is_wide else x_columns), *y_columns, *controls, *design.iterate_columns()]
    )
    if index is None and isinstance(data, pd.DataFrame) and len(data) == len(y_columns[0]):
        index = data.index
    default_design = read_default_design(index, design, arguments.cluster, arguments.time)
    if not is_wide:
        return _ShapeTestColumns(
            x_columns, y_columns[0], controls, design, default_design, x_interactions
        )
    stacked = wide.stack_columns(x_columns, y_columns)
    return _ShapeTestColumns(
        x=stacked.x,
        y=stacked.y,
        controls=list(map(stacked.repeat_column, controls)),
        design=design.map_columns(stacked.repeat_column)._replace(pairing=[stacked.pairing]),
        default_design=default_design.map_columns(stacked.repeat_column),
    )


def _select_complete_rows(
    all_columns: Sequence[InputColumn], design_columns: DesignColumns, missing: str
) -> BoolArray:
    """Return a mask of the rows with no missing value and a positive weight."""
    if validation.validate_choice("missing", missing, ("drop", "raise")) == "raise":
        for column in all_columns:
            if column.missing_mask is not None:
                raise ValueError(
                    f"{column} must have no missing values with missing='raise'; "
                    f"got {column.missing_mask.sum():,}"
                )
    mask = ~columns.combine_missing_masks(all_columns)
    for column in design_columns.weights:
        mask[mask] = sampling_design.validate_weights(column.take_rows(mask)) > 0
    return mask


def _describe_most_missing(all_columns: Sequence[InputColumn]) -> str:
    """Return a clause that names the column with the most missing values, or "" if none has any."""
    counts = [
        0 if column.missing_mask is None else int(column.missing_mask.sum())
        for column in all_columns
    ]
    if not (max_count := max(counts)):
        return ""
    return f", since {all_columns[counts.index(max_count)]} is missing in {max_count:,}"


def _drop_singletons(
    fixed_effects: list[InputColumn], by: list[InputColumn], mask: BoolArray
) -> int:
    """Iteratively remove singletons from ``mask``, which is modified, and return their number.

    A singleton is the only observation in a level of a fixed effect, which therefore fits it
    exactly. Each group of ``by`` has its own fixed effects.
    """
    if not fixed_effects:
        return 0
    complete_rows = np.flatnonzero(mask)
    complete_effects = [effect.take_rows(complete_rows) for effect in fixed_effects]
    for effect in complete_effects:
        columns.reject_numeric_text(effect)
    effect_codes = [
        columns.factorize_column(effect)[0] if effect.levels is None else effect.values
        for effect in complete_effects
    ]
    for column in by:
        group = columns.factorize_column(column.take_rows(complete_rows))[0]
        effect_codes = [columns.combine_codes(group, codes) for codes in effect_codes]
    is_retained = np.ones(len(complete_rows), dtype=bool)
    singleton_counts = np.zeros(len(fixed_effects))
    while True:
        is_singleton = [
            is_retained & (np.bincount(codes, is_retained)[codes] == 1) for codes in effect_codes
        ]
        if not np.any(is_singleton):
            break
        singleton_counts += np.sum(is_singleton, axis=1)
        is_retained &= ~np.any(is_singleton, axis=0)
    mask[complete_rows] = is_retained
    dropped_count = int(np.count_nonzero(~is_retained))
    sparsest_effect = fixed_effects[singleton_counts.argmax()]
    if dropped_count and len(complete_rows) - dropped_count < MIN_OBSERVATIONS:
        raise ValueError(
            "controls that are text or categories are fixed effects, and must have levels "
            f"with two or more rows; got singletons in {sparsest_effect}"
        )
    if dropped_count > SINGLETON_WARNING_FRACTION * len(complete_rows):
        validation.emit_warning(
            f"Fixed effects dropped {dropped_count:,} of {len(complete_rows):,} rows as "
            f"singletons, most of them in {sparsest_effect}. If it is a numeric variable, pass it "
            "as numbers"
        )
    return dropped_count


def _warn_if_controls_equal_clusters(
    controls: list[InputColumn], clusters: list[InputColumn]
) -> None:
    """Warn of a numeric control that equals the cluster ids: it was probably meant as a factor."""
    for control in controls:
        if not control.is_fixed_effect and any(
            control.values[0] == cluster.values[0]  # which settles most cases without a pass
            and np.array_equal(control.values, cluster.values)
            for cluster in clusters
        ):
            validation.emit_warning(
                f"{control} holds the clusters' labels as numbers, and so enters as a straight "
                "line. For fixed effects, convert it with pd.Categorical"
            )


def _encode_controls(controls: list[InputColumn]) -> tuple[Controls, tuple[pd.Index, ...]]:
    """Return the controls as arrays, and the labels of each fixed effect's codes."""
    fixed_effects = [control for control in controls if control.is_fixed_effect]
    numeric = [control for control in controls if not control.is_fixed_effect]
    factorized = list(map(columns.factorize_column, fixed_effects))
    encoded = Controls(
        tuple(columns.encode_as_floats(control)[0] for control in numeric),
        tuple(control.name for control in numeric),
        tuple(codes for codes, _ in factorized),
        tuple(effect.name for effect in fixed_effects),
    )
    return encoded, tuple(levels for _, levels in factorized)


def _restore_controls(controls: Controls, sorted_arrays: FloatArray) -> Controls:
    """Replace the numeric controls, and then the fixed effects, by the ``sorted_arrays``."""
    numeric_count = len(controls.values)
    return replace(
        controls,
        values=tuple(sorted_arrays[:numeric_count]),
        fixed_effects=tuple(codes.astype(np.int32) for codes in sorted_arrays[numeric_count:]),
    )


def _sort_canonically(
    values: Sequence[FloatArray],
    arrays: DesignArrays,
    extra_columns: Sequence[np.ndarray],
    n_jobs: int | None = 1,
) -> tuple[FloatArray, DesignArrays, FloatArray]:
    """Return the three arguments with their rows sorted lexicographically by all of them.

    Entries of ``values`` that differ only by rounding error are merged into ties.
    """
    keys = [*values, *arrays.list_sort_keys(), *extra_columns]
    # The search for near-ties sorts each column on its own, so it runs beside the table's sort.
    tasks: list[tuple[Any, ...]] = [(sort_rows, keys, len(keys), n_jobs)]
    tasks += [(rounding.merge_rounding_ties, column) for column in values[1:]]
    is_large = len(values[0]) >= MIN_PARALLEL_SORT_ROWS
    table, *merged = parallel.run_in_threads(operator.call, tasks, n_jobs if is_large else 1)
    has_near_ties = rounding.merge_rounding_ties(table[0], is_sorted=True) is not None
    merged.insert(0, rounding.merge_rounding_ties(values[0]) if has_near_ties else None)
    if any(column is not None for column in merged):
        for j, column in enumerate(merged):
            keys[j] = keys[j] if column is None else column
        table = sort_rows(keys, len(keys), n_jobs)
    arrays = arrays.restore_from_keys(iter(table[len(values) :]))
    return table[: len(values)], arrays, table[len(keys) - len(extra_columns) :]

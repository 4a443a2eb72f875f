"""The conclusion of a shape test or a shape map, in English."""

from typing import TYPE_CHECKING, Any

import numpy as np

from uproctest.kernels.estimand import CurveTarget
from uproctest.reporting.formatting import (
    format_interval,
    format_percent,
    format_pvalue_clause,
    format_value,
)
from uproctest.results.curve import describe_curve, format_group
from uproctest.results.hypothesis import ShapeConstraint

if TYPE_CHECKING:
    from uproctest.results.shape import ShapeMap, ShapeResult

MAX_LISTED_ITEMS = 3  # the most curves, and turning points per curve, that a description lists


def describe_verdict(result: ShapeResult) -> str:
    level = format_percent(result.alpha)
    pvalue = format_pvalue_clause(result.pvalue, result.n_resamples)
    if result.reject:
        return f"Rejected at the {level} level ({pvalue})."
    return (
        f"Not rejected at the {level} level ({pvalue}): the test found no violation. That does not "
        "show that the null holds."
    )


def describe_allowed_violations(result: ShapeResult) -> list[str]:
    """Describe `ShapeResult.allowed` in one sentence per constraint."""
    constraints = result.hypothesis.constraints
    sample_name = "each group" if result.labels.by else "the sample"
    averages = "averages"
    if result.labels.adjustment == "conditional":
        averages += " over the controls too, which may hide one in a subgroup"
    sentences = []
    for constraint in constraints:
        size_by_span: dict[str, str] = {}
        for row in result.allowed[result.allowed["part"] == constraint.name].itertuples():
            span = f"over windows of {row.share:.0%} of {sample_name}"
            if row.share > 0.99:
                span = "over the whole range"
            elif abs(row.share - 0.25) < 0.07:
                span = f"over a quarter of {'it' if size_by_span else sample_name}"
            size = _describe_violation_size(constraint, row.ci_low, row.ci_high)
            size_by_span.setdefault(span, size)
        if size_by_span:
            qualifier = f' of "{constraint.name}"' if len(constraints) > 1 else ""
            clauses = "; ".join(f"{span}, {size}" for span, size in size_by_span.items())
            sentences.append(
                f"Violations{qualifier} that the data still allow, as {averages}: {clauses}."
            )
    return sentences


def _describe_violation_size(constraint: ShapeConstraint, low: float, high: float) -> str:
    """Describe the largest violation of ``constraint`` in the interval from ``low`` to ``high``."""
    label = constraint.estimand.label
    if constraint.side == 0 and np.isfinite([low, high]).all():
        return f"{label} from {format_value(low, 3)} to {format_value(high, 3)}"
    limit, direction, extreme = (
        (low, "down", "least") if constraint.side < 0 else (high, "up", "most")
    )
    if np.isinf(limit) or constraint.side == 0:
        return "one of any size"
    if constraint.side * (limit - constraint.bound) <= 0:
        return f"none ({label} at {extreme} {format_value(limit, 3)})"
    return f"{label} {direction} to {format_value(limit, 3)}"


def describe_shape(result: ShapeMap) -> str:
    """Describe each curve's turning points or, if there are none, the rises and falls."""
    x_name = result.labels.x[0]
    rows_by_curve: dict[str, list[Any]] = {}
    for row, point in zip(
        result.turning_points.itertuples(), result.arrays.turning_points, strict=True
    ):
        rows_by_curve.setdefault(_format_curve_name(result, point.interval.cell), []).append(row)
    sentences = []
    for curve, rows in list(rows_by_curve.items())[:MAX_LISTED_ITEMS]:
        kinds = tuple(row.kind for row in rows)
        shape = {("peak",): "Inverted U", ("trough",): "U shape"}.get(kinds, "Several turns")
        clauses = ", then ".join(
            f"a {row.kind} somewhere from {format_interval(row.x_min, row.x_max)}"
            for row in rows[:MAX_LISTED_ITEMS]
        )
        if len(rows) > MAX_LISTED_ITEMS:
            clauses += f", and {len(rows) - MAX_LISTED_ITEMS} more"
        sentences.append(f"{shape}: along {x_name}, {curve} has {clauses}.")
    if len(rows_by_curve) > MAX_LISTED_ITEMS:
        sentences.append(f"{len(rows_by_curve) - MAX_LISTED_ITEMS:,} more curves turn.")
    if sentences:
        return " ".join(sentences)
    curve = _format_curve_name(result, None)
    rise_count = len(result.arrays.cells.find_significant(result.alpha, 1))
    fall_count = len(result.arrays.cells.find_significant(result.alpha, -1))
    if result.arrays.interaction_pvalue is not None:
        changes = " and ".join(["rises"] * bool(rise_count) + ["falls"] * bool(fall_count))
        finding = (
            f"{curve} {changes} in places" if changes else f"no rise or fall of {curve} was found"
        )
        return f"Along {x_name}, {finding}. {describe_interaction(result, 'turning point')}"
    if rise_count and fall_count:
        return f"Along {x_name}, {curve} both rises and falls, but no turn is located."
    if result.reject:
        detected, undetected = ("rises", "fall") if rise_count else ("falls", "rise")
        return (
            f"Along {x_name}, {curve} {detected} in places; no {undetected}, and so no turning "
            "point, was found."
        )
    return f"Along {x_name}, no rise or fall of {curve} was found."


def describe_interaction(result: ShapeResult, withheld_item: str) -> str:
    """Say why there is no single curve, of which ``withheld_item`` would be a part."""
    assert result.arrays.interaction_pvalue is not None
    return (
        f"No {withheld_item} is given, because the effect of {result.labels.x[0]} varies with the "
        f"controls ({format_pvalue_clause(result.arrays.interaction_pvalue)}), so that there is no "
        "single curve. It may be additive on another scale, such as logs, or within subgroups."
    )


def _format_curve_name(result: ShapeMap, cell_index: int | None) -> str:
    """Name the tested curve, with a cell's group and quantile, or "some" if there is no cell."""
    labels, cells = result.labels, result.arrays.cells
    target = result.hypothesis.estimand.plot_target
    if cell_index is None:
        return describe_curve(labels, target).name + (" in some group" if labels.by else "")
    if target.quantiles:
        target = CurveTarget(quantiles=(cells.level[cell_index],))
    group = f" for {format_group(labels, cells.group[cell_index])}" if labels.by else ""
    return describe_curve(labels, target).name + group

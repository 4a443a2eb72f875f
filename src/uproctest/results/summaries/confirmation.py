"""The summary of `confirm_monotonicity`."""

from typing import TYPE_CHECKING

import numpy as np

from uproctest.reporting.formatting import (
    format_interval,
    format_percent,
    format_pvalue,
    format_pvalue_clause,
    format_value,
)
from uproctest.reporting.table_records import SummaryBlock, SummaryRecord, TableRecord
from uproctest.results.summaries.notes import describe_data, describe_null

if TYPE_CHECKING:
    from uproctest.results.confirmation import Confirmation

MAX_LISTED_STEPS = 10


def build_confirmation_summary(result: Confirmation) -> SummaryRecord:
    mr_pvalue = format_pvalue(result.mr_pvalue, result.n_resamples).replace("nan", "none")
    header_rows = [
        ("Least z of a step", f"{result.statistic:.3f}", "Observations", f"{result.nobs:,}"),
        ("P-value", format_pvalue(result.pvalue), "Dropped", f"{result.n_dropped:,}"),
        ("P-value of the MR test", mr_pvalue, "Steps", f"{len(result.steps):,}"),
        ("Seed", str(result.seed), "Draws", f"{result.n_resamples:,}"),
    ]
    is_increasing = result.direction == "increasing"
    counterexample = "rise that has a falling" if is_increasing else "fall that has a rising"
    reverse = "decrease" if is_increasing else "increase"
    blocks: list[SummaryBlock] = [
        *describe_null(result.hypothesis, result.labels),
        _describe_conclusion(result),
        _tabulate_steps(result),
        TableRecord(header_rows),
        "Method: every step must pass its own test (Romano and Wolf 2013).",
        f"The MR test (Patton and Timmermann 2010) has the null that the means weakly {reverse}. "
        f'As Romano and Wolf warn, it can "prove" a {counterexample} step.',
        *describe_data(result.labels),
    ]
    return SummaryRecord(result.hypothesis.title, blocks)


def _tabulate_steps(result: Confirmation) -> TableRecord:
    """Tabulate the steps, or only those with the largest p-values if there are many."""
    labels, steps = result.labels, result.steps
    title = "Steps"
    if len(steps) > MAX_LISTED_STEPS:
        title = f"Steps: the {MAX_LISTED_STEPS} weakest of {len(steps):,}"
        steps = steps.loc[steps["pvalue"].nlargest(MAX_LISTED_STEPS).index].sort_index()
    lows, highs = map(labels.x_encodings[0].decode_values, result.level_ranges)
    level_names = list(map(format_interval, lows, highs, strict=True))
    from_levels = result.step_statistics.from_level[steps.index]
    columns = [
        (f"from {labels.x[0]}", [level_names[level] for level in from_levels]),
        ("to", [level_names[level + 1] for level in from_levels]),
    ]
    if labels.by:
        columns.append((", ".join(labels.by), list(map(format_value, steps["group"]))))
    side = "lower" if result.direction == "increasing" else "upper"
    limit_header = f"{format_percent(1 - result.alpha)} {side} bound"
    for name, header in (("estimate", "step"), ("limit", limit_header)):
        columns.append((header, [format_value(value, 3) for value in steps[name]]))
    columns.append(("p-value", list(map(format_pvalue, steps["pvalue"]))))
    return TableRecord.from_columns(columns, title)


def _describe_conclusion(result: Confirmation) -> str:
    level = f"{format_percent(result.alpha)} level ({format_pvalue_clause(result.pvalue)})"
    direction = "rise" if result.direction == "increasing" else "fall"
    if result.reject:
        return (
            f"Confirmed at the {level}: every step is a {direction}. That says nothing of "
            "what happens within a bin, or between the values of x."
        )
    pvalues = result.step_statistics.pvalue
    insignificant_count = np.count_nonzero(pvalues > result.alpha)
    return (
        f"Not confirmed at the {level}: the data show no {direction} at "
        f"{insignificant_count:,} of the {len(pvalues):,} steps. That does not show that any step "
        "goes the other way."
    )

"""The summary of a test: its null and assumptions, its verdict, its violations, its settings."""

from itertools import zip_longest
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from uproctest.inference.distributions import EmpiricalDistribution
from uproctest.reporting.formatting import (
    format_in_interval,
    format_percent,
    format_pvalue,
    format_pvalue_clause,
    format_value,
)
from uproctest.reporting.table_records import SummaryBlock, SummaryRecord, TableRecord
from uproctest.results.curve import format_group
from uproctest.results.frames import format_intervals
from uproctest.results.summaries.conclusions import describe_allowed_violations, describe_verdict
from uproctest.results.summaries.notes import describe_data, describe_null

if TYPE_CHECKING:
    from uproctest.results.shape import ShapeMap, ShapeResult

MAX_LISTED_REGIONS = 5
WINDOW_EXPLANATION = (
    "A row applies somewhere in its range, and gives the figures of the strongest window there."
)


def build_test_summary(result: ShapeResult) -> SummaryRecord:
    findings: list[SummaryBlock] = [describe_verdict(result)]
    if not result.reject:
        findings += describe_allowed_violations(result)
    findings += describe_power_limits(result)
    findings += tabulate_regions(result, {"Violations": result.violations}, WINDOW_EXPLANATION)
    return assemble_summary(result, findings)


def build_map_summary(result: ShapeMap) -> SummaryRecord:
    findings: list[SummaryBlock] = [result.verdict]
    if result.arrays.interaction_pvalue is None:
        peak, trough = (
            format_pvalue_clause(pvalue, result.n_resamples)
            for pvalue in result.arrays.extremum_pvalues
        )
        findings.append(f"The null of no peak has {peak}, and that of no trough {trough}.")
    findings += describe_power_limits(result)
    if len(result.turning_points):
        findings.append(_tabulate_turning_points(result))
    regions = {"Rises": result.rises, "Falls": result.falls}
    return assemble_summary(
        result, findings + tabulate_regions(result, regions, WINDOW_EXPLANATION)
    )


def assemble_summary(
    result: ShapeResult, findings: list[SummaryBlock], shows_grid: bool = True
) -> SummaryRecord:
    """Put the null and its assumptions before ``findings``, and the settings after them."""
    labels = result.labels
    blocks = [
        *describe_null(result.hypothesis, labels),
        *findings,
        _tabulate_settings(result, shows_grid),
        f"Method: {result.citation}.",
        *describe_data(labels, result.arrays if shows_grid else None, shows_order=shows_grid),
    ]
    constraints = result.hypothesis.constraints
    if labels.wide_row_count and any(item.estimand.plot_target.ranks for item in constraints):
        blocks.append("For a slope, the ranks are those of entries less their row's mean.")
    if result.n_batches and shows_grid:
        blocks.append(
            f"For speed, neighbouring observations were merged into {result.n_batches:,} bins. "
            "Those of a bin count as tied in x, which keeps the null."
        )
    return SummaryRecord(result.hypothesis.title, blocks)


def tabulate_regions(
    result: ShapeResult, regions_by_title: dict[str, pd.DataFrame], explanation: str
) -> list[SummaryBlock]:
    """Tabulate each nonempty frame of regions, strongest first, and then explain the rows."""
    blocks: list[SummaryBlock] = []
    for title, frame in regions_by_title.items():
        if len(frame) > MAX_LISTED_REGIONS:
            title += f": the {MAX_LISTED_REGIONS} strongest of {len(frame):,}"
        if len(frame):
            margin = frame["zvalue"] - frame["critical_value"]
            strongest = frame.loc[margin.nlargest(MAX_LISTED_REGIONS).index]
            blocks.append(TableRecord.from_columns(_format_regions(result, strongest), title))
    if result.hypothesis.constraints[0].has_mode:
        explanation += " The rows contradict the turning point that fits best; others fit worse."
    note = (
        f"{explanation} P-values and confidence intervals (CI) allow for the whole search: the "
        f"chance that any row is wrong is at most about {format_percent(result.alpha)}."
    )
    return [*blocks, note] if blocks else []


def _format_regions(result: ShapeResult, frame: pd.DataFrame) -> list[tuple[str, list[str]]]:
    estimates = [format_value(estimate, 3) for estimate in frame["estimate"]]
    intervals = format_intervals(frame["ci_low"], frame["ci_high"], 3)
    return [
        *result._frames.format_location_columns(frame),
        (result.hypothesis.estimate_label, estimates),
        (f"{format_percent(1 - result.alpha)} CI", intervals),
        ("p-value", [format_pvalue(pvalue, result.n_resamples) for pvalue in frame["pvalue"]]),
    ]


def _tabulate_settings(result: ShapeResult, shows_grid: bool) -> TableRecord:
    """Tabulate the test's figures on the left, and its sample sizes and options on the right."""
    distribution = EmpiricalDistribution(result.null_distribution)
    critical_values = [
        (
            f"Critical value, {format_percent(level)}",
            f"{distribution.compute_critical_value(level):.3f}",
        )
        for level in sorted({0.1, 0.05, 0.01, result.alpha}, reverse=True)
        if level * (result.n_resamples + 1) >= 1
    ]
    left = [
        ("Statistic", f"{result.statistic:.3f}"),
        *critical_values,
        ("P-value", format_pvalue(result.pvalue, result.n_resamples)),
        ("Monte Carlo error", f"{result.pvalue_error:.4f}"),
        ("Draws", f"{result.n_resamples:,}"),
        ("Seed", str(result.seed)),
    ]
    scale = "ranks" if result.scale == "rank" else "x units"
    grid = [
        ("Window kernel", result.kernel),
        ("Bandwidths", f"{len(result.arrays.bandwidth_statistics.bandwidth_index):,} ({scale})"),
    ]
    right = [
        ("Observations", f"{result.nobs:,}"),
        ("Dropped", f"{result.n_dropped:,}"),
        ("Method", result.method),
        ("Calibration", result.calibration),
        *(grid if shows_grid else ()),
        ("Cells (left out)", f"{len(result.arrays.cells.nobs):,} ({result.n_left_out:,})"),
        ("Tuples", "sampled" if result.sampled else "binned" if result.n_batches else "complete"),
    ]
    pairs = zip_longest(left, right, fillvalue=("", ""))
    return TableRecord([(*left_pair, *right_pair) for left_pair, right_pair in pairs])


def describe_power_limits(result: ShapeResult) -> list[str]:
    """Return notes on the resolution limit, on an empty grid and on untested groups."""
    notes = []
    if warning := result.arrays.resolution_limit.format_warning(", ".join(result.labels.x)):
        notes.append(f"Limit: {warning}.")
    if not len(result.arrays.cells.nobs):
        notes.append(
            f"No window has both enough observations and variation in {result.labels.y} that "
            "bears on this null."
        )
    elif len(untested := np.flatnonzero(result.by_group["n_cells"] == 0)):
        names = [format_group(result.labels, group) for group in untested[:MAX_LISTED_REGIONS]]
        notes.append(
            f"{len(untested):,} of the {len(result.labels.groups):,} groups could not be tested, "
            f"for lack of data or of variation: {'; '.join(names)}"
            + ("; and others." if len(untested) > len(names) else ".")
        )
    return notes


def _tabulate_turning_points(result: ShapeMap) -> TableRecord:
    frame = result.turning_points.head(MAX_LISTED_REGIONS)
    title = "Turning points"
    if len(result.turning_points) > MAX_LISTED_REGIONS:
        title += f": the first {MAX_LISTED_REGIONS} of {len(result.turning_points):,}"
    lows, highs = frame["x_min"], frame["x_max"]
    estimates = list(map(format_in_interval, frame["estimate"], lows, highs, strict=True))
    columns = [
        (title, list(frame["kind"])),
        *result._frames.format_curve_columns(frame),
        ("estimate", estimates),
        (f"{format_percent(1 - result.alpha)} CI", format_intervals(lows, highs)),
        ("if smooth", format_intervals(frame["smooth_min"], frame["smooth_max"])),
    ]
    return TableRecord.from_columns(columns)

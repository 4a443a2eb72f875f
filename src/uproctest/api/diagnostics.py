"""Warnings for a test whose windows or groups have too little data, or empty strings."""

import numpy as np

from uproctest import constants
from uproctest._utils.arrays import BoolArray, IntArray
from uproctest.covariance import create_covariance_estimator
from uproctest.data.labels import SampleLabels
from uproctest.grid.bandwidths import GridOptions
from uproctest.process.local import LocalProcess
from uproctest.sample import Sample

MAX_NAMED_GROUPS = 3


def describe_untested_groups(
    tested_groups: IntArray, exclusion_reasons: dict[int, str], labels: SampleLabels
) -> str:
    """Name the groups of ``by=`` that have no testable cell, if some other group has one."""
    untested = (
        np.setdiff1d(np.arange(len(labels.groups)), tested_groups).tolist() if labels.groups else []
    )
    if not untested or not len(tested_groups):
        return ""
    lines = [
        f"the test leaves out {len(untested):,} of the {len(labels.groups):,} groups of by=, "
        "which you may merge with others. Among them:"
    ]
    for group in untested[:MAX_NAMED_GROUPS]:
        reason = exclusion_reasons.get(group, "its windows have too few observations or clusters")
        lines.append(f"{', '.join(map(str, labels.groups[group]))}: {reason}")
    return "\n".join(lines)


def describe_low_power(
    process: LocalProcess, is_testable: BoolArray, sample: Sample, grid: GridOptions
) -> str:
    """Give the reason why no cell is testable, why no large one is, or why most are empty."""
    cells = process.cells
    if is_testable.any():
        if cells.nobs[is_testable].max() > cells.nobs.max() / 2:
            return _describe_empty_cells(process, grid)
        sampling_unit = create_covariance_estimator(sample.design, len(sample)).sampling_unit
        unit_weight = np.bincount(sampling_unit, sample.weight)
        return (
            "the test has little power: one or two observations or clusters dominate its large "
            "windows, which are excluded. The largest cluster holds "
            f"{unit_weight.max() / unit_weight.sum():.0%} of the sample; "
            "consider testing without it"
        )
    if sample.x.shape[1] > 1 and not cells.has_tuples.any():
        return (
            "the test cannot reject: no row's x lies strictly inside a simplex of other rows' x. "
            "That happens with a dummy, or a covariate that is a function of the others"
        )
    message = (
        f"the test cannot reject: it needs a window of {constants.MIN_WINDOW_OBSERVATIONS} or more "
        "observations in which no one or two observations or clusters dominate the variation in "
        f"x; got none, and the largest window has {cells.nobs.max():,.0f} observations"
    )
    return message if grid.bandwidths is None else f"{message}. {grid.remedy}"


def _describe_empty_cells(process: LocalProcess, grid: GridOptions) -> str:
    """Say so if most cells of the user's grid have too few observations."""
    cells = process.cells
    has_data = cells.has_tuples & (cells.nobs >= constants.MIN_WINDOW_OBSERVATIONS)
    empty_count = process.grid_cell_count - np.count_nonzero(has_data)
    if grid.bandwidths is None or grid.is_for_steps or empty_count <= process.grid_cell_count / 2:
        return ""
    return (
        f"{empty_count:,} of the {process.grid_cell_count:,} cells have too few observations or "
        f"values of x to be tested. {grid.remedy}"
    )

"""The summary of a fitted shape."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from uproctest.reporting.formatting import format_percent, format_pvalue_clause, format_value
from uproctest.reporting.table_records import SummaryBlock, SummaryRecord, TableRecord
from uproctest.results.frames import format_intervals
from uproctest.results.summaries.conclusions import describe_interaction
from uproctest.results.summaries.notes import describe_data, describe_null
from uproctest.results.summaries.shape import describe_power_limits

if TYPE_CHECKING:
    from uproctest.results.fit import ShapeFit

SUMMARY_QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)  # of x, at which the summary lists the fit
MAX_LISTED_CURVES = 4
MAX_LISTED_BINS = 8  # of one curve


def build_fit_summary(fit: ShapeFit) -> SummaryRecord:
    test, labels = fit.test, fit.test.labels
    null, assumptions = describe_null(test.hypothesis, labels, prefix="Assumed")
    blocks: list[SummaryBlock] = [null if fit.has_shape else "No shape is assumed.", assumptions]
    blocks.append(describe_shape_test(fit))
    blocks += describe_power_limits(test)
    if fit.has_shape and test.reject:
        blocks.append("For where the shape fails, see test.violations.")
    if test.arrays.interaction_pvalue is not None:
        blocks.append(describe_interaction(test, "band"))
    blocks.append(_tabulate_curves(fit))
    if fit.has_band:
        blocks.append(_explain_band(fit))
    settings = [
        ("Draws", f"{test.n_resamples:,}", "Observations", f"{fit.nobs:,}"),
        ("Seed", str(fit.seed), "Dropped", f"{test.n_dropped:,}"),
    ]
    blocks.append(TableRecord(settings))
    if fit.has_shape:
        loss = "quantile regression" if test.hypothesis.quantiles else "least squares"
        blocks.append(f"Method: {loss} under the shape, with a band after Dümbgen (2003).")
    curve = "quantiles" if test.hypothesis.quantiles else "the mean"
    return SummaryRecord(
        f"Fit of {curve}: {fit.shape or 'in bins'}", blocks + describe_data(labels, test.arrays)
    )


def describe_shape_test(fit: ShapeFit) -> str:
    pvalue = format_pvalue_clause(fit.pvalue, fit.test.n_resamples)
    if not fit.has_shape:
        return f"The test of a constant curve has {pvalue}."
    if not fit.reject:
        return f"The data do not reject this shape ({pvalue})."
    consequence = "the curve and its band assume it, and should not be relied on"
    if fit._is_refuted:
        consequence = "no such curve lies within the confidence bounds, so there is no band"
    return f"The data reject this shape{f' ({pvalue})' * fit.test.reject}: {consequence}."


def _tabulate_curves(fit: ShapeFit) -> TableRecord:
    """Tabulate the first curves at some quantiles of x, or in some of their bins."""
    labels, frames = fit.test.labels, []
    for key in list(fit.curves)[:MAX_LISTED_CURVES]:
        x = fit.curves[key].locations
        if fit.has_shape:
            x = fit.test.arrays.plot_data[key.group].get_value().x[:, 0]
        if fit.has_shape or len(x) > MAX_LISTED_BINS:
            x = np.unique(np.quantile(x, SUMMARY_QUANTILES, method="inverted_cdf"))
        frames.append(fit._build_frame(key, x))
    frame = pd.concat(frames)
    locations = list(map(format_value, frame["x"]))
    if not fit.has_shape:
        locations = format_intervals(frame["x_min"], frame["x_max"])
    columns = [
        *fit.test._frames.format_curve_columns(frame),
        (labels.x[0], locations),
        ("estimate", list(map(format_value, frame["estimate"]))),
    ]
    if frame["lower"].notna().any():
        intervals = format_intervals(frame["lower"], frame["upper"])
        columns.append((f"{format_percent(1 - fit.alpha)} confidence band", intervals))
    is_abridged = not fit.has_shape and len(frame) < len(fit.curve)
    titles = [
        len(fit.curves) > len(frames) and f"The first {len(frames)} of {len(fit.curves):,} curves.",
        is_abridged and f"{len(frame):,} of the {len(fit.curve):,} bins.",
        labels.controls and "With the controls' effect at its average.",
    ]
    return TableRecord.from_columns(columns, " ".join(map(str, filter(None, titles))))


def _explain_band(fit: ShapeFit) -> str:
    confidence = format_percent(1 - fit.alpha)
    if not fit.has_shape:
        return f"The intervals of all bins hold at once with {confidence} confidence."
    curves = "the whole curve" if len(fit.curves) == 1 else "all the curves"
    turn = " and near the turn" * fit.test.hypothesis.constraints[0].has_mode
    return (
        f"If the shape holds, the band holds {curves} with {confidence} confidence, smooth or not. "
        f"Near the ends of the data{turn}, the shape may limit it on one side only."
    )

"""Summaries of U-statistics with side information."""

from typing import TYPE_CHECKING

from uproctest._utils.arrays import FloatArray
from uproctest.reporting.formatting import format_percent, format_pvalue_clause
from uproctest.reporting.table_records import SummaryBlock, SummaryRecord, TableRecord
from uproctest.results.curve import describe_contrast
from uproctest.results.estimate_inference import EstimateDiagnostics
from uproctest.results.summaries.notes import SERIAL_ASSUMPTION, describe_design

if TYPE_CHECKING:
    from uproctest.results.estimate import UProcessResult, UStatisticResult
    from uproctest.results.estimate_base import BaseEstimateResult


def build_statistic_summary(
    result: UStatisticResult,
    interval: tuple[float, float] | None,
    diagnostics: EstimateDiagnostics,
    alpha: float,
) -> SummaryRecord:
    """Summarize one estimate. ``interval`` is None if its variance is 0."""
    columns = [(result.plain_estimate, result.plain_stderr)]
    headers = ["", "Ordinary"]
    if result.constraints:
        columns.append((result.estimate, result.stderr))
        headers.append("With side information")
    rows = [
        ["Estimate", *(_format_estimate(*column) for column in columns)],
        ["Standard error", *(f"{stderr:.4g}" for _, stderr in columns)],
    ]
    blocks: list[SummaryBlock] = [f"Kernel: {result.label}.", TableRecord(rows, headers)]
    if interval is not None:
        low, high = interval
        blocks.append(
            f"{format_percent(1 - alpha)} confidence interval (bootstrap-t): "
            f"{_format_estimate(low, result.stderr)} to {_format_estimate(high, result.stderr)}."
        )
        if result.degenerate:
            blocks.append(
                "The kernel may be degenerate, and the estimate far from normal. The interval "
                "allows for that, and the standard error is only a rough guide."
            )
    if result.constraints and result.plain_stderr > 0:
        variance_reduction = 1 - (result.stderr / result.plain_stderr) ** 2
        blocks.append(
            f"The side information saves {variance_reduction:.1%} of the variance."
            if variance_reduction >= 0
            else f"The side information raises the estimated variance by {-variance_reduction:.1%}."
        )
    return _assemble_summary("U-statistic", result, blocks, diagnostics, alpha)


def build_process_summary(
    result: UProcessResult,
    band: tuple[FloatArray, FloatArray],
    diagnostics: EstimateDiagnostics,
    alpha: float,
) -> SummaryRecord:
    low, high = band
    rows = []
    for j, label in enumerate(result.labels):
        stderr, plain_stderr = result.stderr[j], result.plain_stderr[j]
        row = [label, _format_estimate(result.estimate[j], stderr), f"{stderr:.3g}"]
        row += [_format_estimate(low[j], stderr), _format_estimate(high[j], stderr)]
        if result.constraints:
            reduction = f"{1 - (stderr / plain_stderr) ** 2:z.0%}" if plain_stderr > 0 else ""
            row += [_format_estimate(result.plain_estimate[j], plain_stderr), reduction]
        rows.append(row)
    headers = ["Kernel", "Estimate", "Std. err.", "Lower", "Upper"]
    confidence = format_percent(1 - alpha)
    note = (
        f"The confidence intervals hold for every kernel at once with {confidence} confidence. "
        "They are bootstrap-t intervals, at a level set by the jackknife multiplier bootstrap "
        f"({diagnostics.n_resamples:,} draws)."
    )
    if result.constraints:
        headers += ["Ordinary", "Saved"]
        note += " Saved is the share of the ordinary variance that the side information removes."
    return _assemble_summary(
        "U-process", result, [TableRecord(rows, headers), note], diagnostics, alpha
    )


def _assemble_summary(
    title: str,
    result: BaseEstimateResult,
    blocks: list[SummaryBlock],
    diagnostics: EstimateDiagnostics,
    alpha: float,
) -> SummaryRecord:
    """Add the warnings, the test of the side information and the sample sizes to ``blocks``."""
    tuples = f"{result.n_tuples:,} ({'sampled' if result.sampled else 'all'})"
    size_rows = [
        ["Observations", f"{result.nobs:,}", "Order of the kernel", str(result.order)],
        ["Dropped", f"{result.n_dropped:,}", "Tuples", tuples],
    ]
    blocks = [
        *describe_contrast(diagnostics.labels).notes,
        *blocks,
        *(f"WARNING: {message}" for message in diagnostics.warnings),
    ]
    if (pvalue := result.side_pvalue) is not None:
        title += " with side information"
        rows = [
            [
                label,
                f"{multiplier:.4g}" if j in diagnostics.used_constraint_indices else "redundant",
            ]
            for j, (label, multiplier) in enumerate(
                zip(result.constraints, result.multipliers, strict=True)
            )
        ]
        pvalue_text = format_pvalue_clause(pvalue)
        blocks.append(TableRecord(rows, ["Side information", "Multiplier"]))
        if pvalue <= alpha:
            warning = (
                f"WARNING: the data contradict the side information ({pvalue_text}). If it is "
                "wrong, the estimate that uses it is biased and its interval is invalid; use the "
                "ordinary one."
            )
            blocks.insert(0, warning)
        else:
            blocks.append(f"The data do not contradict the side information ({pvalue_text}).")
    blocks += [TableRecord(size_rows), *_describe_data(diagnostics)]
    if (share := diagnostics.max_sampling_share) is not None:
        blocks.append(_describe_tuple_sampling(share, diagnostics.kernel_count, result.seed))
    if not result.converged:
        blocks.append("WARNING: the weights meet the side information only roughly.")
    return SummaryRecord(title, blocks)


def _describe_data(diagnostics: EstimateDiagnostics) -> list[str]:
    """Describe the sampling design, and the units of date and categorical columns."""
    notes = describe_design(diagnostics.labels) + [SERIAL_ASSUMPTION] * bool(
        diagnostics.labels.time
    )
    return notes + [
        f"{name} is counted in {'days' if encoding.categories is None else 'category indices'}."
        for name, encoding in diagnostics.column_encodings
        if encoding.origin is not None or encoding.categories is not None
    ]


def _describe_tuple_sampling(max_share: float, kernel_count: int, seed: int) -> str:
    qualifier = "up to " if kernel_count > 1 else ""
    return (
        f"Standard errors include the noise of sampling tuples (rng={seed}). It is "
        f"{qualifier}{max_share:.0%} of the variance, and falls with a larger budget."
    )


def _format_estimate(value: float, stderr: float) -> str:
    """Format ``value`` to five significant digits, or enough to resolve two of ``stderr``."""
    digits = 5
    while digits < 15 and 0 < stderr < abs(value) * 10.0 ** (2 - digits):
        digits += 1
    return f"{value:.{digits}g}"

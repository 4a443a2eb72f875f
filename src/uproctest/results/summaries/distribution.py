"""The summaries of the tests of dominance, of a density and of an instrument."""

from typing import TYPE_CHECKING

from uproctest.reporting.table_records import SummaryRecord
from uproctest.results.summaries import shape
from uproctest.results.summaries.conclusions import describe_verdict

if TYPE_CHECKING:
    from uproctest.results.distribution import DensityResult, DominanceResult, InstrumentResult
    from uproctest.results.shape import ShapeResult


def build_dominance_summary(result: DominanceResult) -> SummaryRecord:
    function = "distribution function" if result.order == 1 else "integrated distribution function"
    return _build_summary(
        result,
        "A row is a range of significant thresholds, with the figures of the strongest. The "
        f"difference is the dominant group's {function} less the other's.",
    )


def build_density_summary(result: DensityResult) -> SummaryRecord:
    explanation = (
        f"{shape.WINDOW_EXPLANATION} The tilt is the mean position in that window, from -1 to 1, "
        "and is positive for a rise."
    )
    return _build_summary(result, explanation)


def build_instrument_summary(result: InstrumentResult) -> SummaryRecord:
    return _build_summary(
        result,
        "A row gives the rise, from the instrument's first value to its second, in the probability "
        "of that arm and range. It contradicts the direction that fits those values best; the "
        "other direction fits worse.",
    )


def _build_summary(result: ShapeResult, explanation: str) -> SummaryRecord:
    violations = shape.tabulate_regions(result, {"Violations": result.violations}, explanation)
    findings = [describe_verdict(result), *shape.describe_power_limits(result), *violations]
    return shape.assemble_summary(result, findings, shows_grid=False)

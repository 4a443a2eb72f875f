"""Summary notes on the data: variables, controls, clusters, strata, serial dependence, weights."""

import textwrap
from collections.abc import Mapping

from uproctest.data.labels import DesignLabels, SampleLabels
from uproctest.inference.resolution import ResolutionLimit
from uproctest.process.nuisance_protocol import Coefficient
from uproctest.reporting.formatting import format_value
from uproctest.results.arrays import ResultArrays
from uproctest.results.hypothesis import Hypothesis

MAX_LISTED_CONTROLS = 5
MAX_CATEGORY_ORDER_CHARACTERS = 130
LOW_POWER_CLUSTER_COUNT = 15  # unequal clusters with a smaller effective count get a warning
SERIAL_ASSUMPTION = (
    "The noise is assumed to be no smoother than a random walk, and seasons and repeated waves "
    "count as noise."
)


def describe_null(hypothesis: Hypothesis, labels: SampleLabels, prefix: str = "H0") -> list[str]:
    """State the null, and then what its test assumes."""
    qualifier = " in different rows of the table" if labels.wide_row_count else ""
    if labels.clusters:
        both = "both " * (len(labels.clusters) > 1)
        qualifier = f" in different clusters of {both}{labels.cluster}"
    dependence = f"Observations{qualifier} are assumed to be independent."
    caveat = hypothesis.caveat.format(y=labels.y)
    assumptions = f"{caveat} {SERIAL_ASSUMPTION if labels.time else dependence}".lstrip()
    return [f"{prefix}: {hypothesis.format_null(labels)}", assumptions]


def describe_data(
    labels: SampleLabels, arrays: ResultArrays | None = None, shows_order: bool = True
) -> list[str]:
    """Return notes on the formula, the order of categories, the sampling design and controls."""
    notes = []
    if labels.formula is not None:
        notes.append(f"From the formula: y is {labels.y}, and x is {labels.x[0]}.")
    if labels.x_interactions:
        notes.append(
            f"The shape is tested at every value of the controls, which allows for "
            f"{', '.join(labels.x_interactions)}."
        )
    for name, encoding in zip(
        (*labels.x, labels.y), (*labels.x_encodings, labels.y_encoding), strict=True
    ):
        if shows_order and encoding.categories is not None:
            order = " < ".join(map(str, encoding.categories))
            order = textwrap.shorten(order, MAX_CATEGORY_ORDER_CHARACTERS)
            notes.append(f"Order of {name}: {order}.")
    notes += describe_design(labels, arrays.resolution_limit if arrays else None)
    if labels.controls and labels.by:
        notes += [*_describe_controls(labels, None), "They are fitted within each group."]
    elif labels.controls:
        notes += _describe_controls(labels, arrays.coefficients[0].get_value() if arrays else None)
    if labels.learner:
        notes.append(f"Learner in the first stage, cross-fitted: {labels.learner}.")
    return notes


def _describe_controls(
    labels: SampleLabels, coefficients: Mapping[str, Coefficient] | None
) -> list[str]:
    def format_control(name: str) -> str:
        if coefficients is None:
            return name
        if name not in coefficients:
            return f"{name} (redundant, dropped)"
        estimate, stderr = coefficients[name]
        return f"{name} {format_value(estimate)} ({format_value(stderr, 2)})"

    notes = []
    controls = [format_control(name) for name in labels.controls if name not in labels.effects]
    if len(controls) > MAX_LISTED_CONTROLS:
        controls[MAX_LISTED_CONTROLS:] = [f"and {len(controls) - MAX_LISTED_CONTROLS:,} more"]
    if controls:
        heading = "Controls"
        if coefficients is not None:
            heading += ", with their coefficients (standard errors) in a partially linear fit"
        notes.append(f"{heading}: {', '.join(controls)}.")
    if labels.effects:
        notes.append(f"Fixed effects: {', '.join(labels.effects)}.")
    if labels.n_singletons:
        notes.append(f"Observations dropped as alone in a fixed effect: {labels.n_singletons:,}.")
    return notes


def describe_design(
    labels: DesignLabels, resolution_limit: ResolutionLimit | None = None
) -> list[str]:
    """Return a note for each feature of the sampling design."""
    notes = []
    if labels.effective_clusters is not None and len(labels.clusters) == 1:
        effective_count = round(labels.effective_clusters)
        note = f"Clustered by {labels.cluster}: {labels.n_clusters:,} clusters"
        if effective_count != labels.n_clusters:
            note += f", worth {effective_count:,} of equal size"
            if effective_count < LOW_POWER_CLUSTER_COUNT:
                note += "; so few give little power"
        notes.append(f"{note}.")
        if labels.clusters[0].detected:
            notes[-1] += " That is the default; cluster=False states independence."
    if labels.wide_row_count is not None:
        notes.append(
            f"Observations are the entries of a table of {labels.wide_row_count:,} rows, within "
            "which comparisons are paired."
        )
    if len(labels.clusters) > 1:
        dimensions = " and by ".join(
            f"{dimension.name} ({dimension.cluster_count:,} clusters)"
            for dimension in labels.clusters
        )
        notes.append(f"Clustered in two ways: by {dimensions}.")
    if strata := labels.strata:
        notes.append(f"Strata: {strata.stratum_count:,} of {strata.name}.")
        if singleton_count := strata.singleton_stratum_count:
            notes[-1] += f" Units alone in a stratum ({singleton_count:,}) are not centred."
    if time := labels.time:
        hint = "; time=False states independence" if time.detected else ""
        notes.append(f"Serial dependence along {time.name}: {time.period_count:,} periods{hint}.")
        if resolution_limit is not None:
            ratio = resolution_limit.long_run_variance_ratio
            notes[-1] += f" The noise's long-run variance is about {ratio:,.1f} times its variance."
    if labels.weights is not None:
        notes.append(f"Sampling weights: {labels.weights}.")
    return notes

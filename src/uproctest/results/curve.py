"""Names for the tested curve and its groups, and the only wording that depends on a treatment."""

from typing import NamedTuple

import pandas as pd

from uproctest.data.labels import ColumnEncoding, DesignLabels, SampleLabels
from uproctest.kernels.estimand import CurveTarget
from uproctest.reporting.formatting import format_percent, format_value


class CurveDescription(NamedTuple):
    """How summaries and plots present a functional of y given x."""

    name: str  # in a sentence, such as "the mean of wage"
    points_name: str  # of its estimates in a legend, such as "Means"
    axis_label: str
    encoding: ColumnEncoding = ColumnEncoding()  # of its values
    is_percentile: bool = False
    is_contrast: bool = False  # if so, 0 means no effect, and observations are on another scale


class ContrastDescription(NamedTuple):
    """How to present estimates that may be differences between treated and untreated rows."""

    placeholders: dict[str, str]  # for `Hypothesis.null`
    notes: list[str]
    axis_suffix: str


def describe_curve(
    labels: SampleLabels, target: CurveTarget, is_level: bool = False
) -> CurveDescription:
    """Describe the functional ``target`` of y, adjusted for any controls and treatment.

    If the null ``is_level``, the conditional adjustment leaves y as it is.
    """
    y = labels.y
    is_averaged = is_level and labels.adjustment == "conditional" and not labels.treatment
    adjustment = "\nadjusted for controls" if labels.controls and not is_averaged else ""
    if target.ranks:
        axis_label = f"{y}\nin ranks (percentile){adjustment}"
        return CurveDescription(f"{y} (in ranks)", "Mean ranks", axis_label, is_percentile=True)
    if treatment := labels.treatment:
        contrast = "{treated} less {untreated}".format(**describe_contrast(labels).placeholders)
        name = f"the difference that {treatment.name} makes to the mean of {y}"
        axis_label = f"{y}\n{contrast}{adjustment}"
        return CurveDescription(name, "Differences", axis_label, is_contrast=True)
    match target.quantiles:
        case ():
            name, points_name = "the mean", "Means"
        case (level,):
            name = f"the {level:g} quantile"
            points_name = "Medians" if level == 0.5 else f"{format_percent(level)} quantiles"
        case _:
            name, points_name = "some quantile", "Quantiles"
    return CurveDescription(f"{name} of {y}", points_name, y + adjustment, labels.y_encoding)


def describe_contrast(labels: DesignLabels) -> ContrastDescription:
    """Describe the treatment contrast. Without a treatment, every field is empty."""
    if labels.treatment is None:
        return ContrastDescription({}, [], "")
    name, treated, untreated = labels.treatment
    return ContrastDescription(
        {"treated": f"{name} = {treated}", "untreated": f"{name} = {untreated}"},
        [f"Estimates are the value where {name} is {treated} less that where it is {untreated}."],
        f": difference by {name}",
    )


def format_group(labels: SampleLabels, group_index: int) -> str:
    """Return a label such as "sex = female", or "" without groups."""
    values = labels.groups[group_index] if labels.by else ()
    return ", ".join(
        f"{name} = {format_value(value)}" for name, value in zip(labels.by, values, strict=True)
    )


def get_group_names(labels: SampleLabels) -> pd.Index:
    """Return each group's value of ``by``, which is a tuple if ``by`` has several columns."""
    names = [group if len(group) > 1 else group[0] for group in labels.groups]
    return pd.Index(names, tupleize_cols=False)

"""The null hypothesis of a result: its constraints, and its statement in words."""

from typing import Literal, NamedTuple

from uproctest.data.labels import SampleLabels
from uproctest.kernels.estimand import Estimand
from uproctest.results.curve import describe_contrast

# The sign of (estimate - bound) that is a violation; 0 for both.
type Side = Literal[1, -1, 0]


class ShapeConstraint(NamedTuple):
    """One constraint of a null: a derivative is at least, at most or equal to ``bound``."""

    name: str  # "concave", "slope at most 1", ...
    derivative: int
    side: Side
    bound: float = 0.0
    estimand: Estimand = Estimand("estimate")  # of the kernel that tests it
    has_mode: bool = False  # if so, ``side`` reverses at an unknown x


class Hypothesis(NamedTuple):
    """``null`` and ``caveat`` have the placeholders {x} and {y} for the columns' names.

    ``null`` may also have {given}, for x and any controls, and {treated} and {untreated}.
    """

    title: str
    shape: str  # "increasing", "increasing and concave", ...
    method: str  # "mean", "sign", "quantile", "threshold", "user", "density" or "instrument"
    null: str
    constraints: tuple[ShapeConstraint, ...]  # indexed by a cell's ``constraint_index``
    caveat: str = ""
    quantiles: tuple[float, ...] = ()  # the ``level`` of each cell is one of them
    conditional_clause: str = "This holds at every value of the controls."

    @property
    def is_ordinal(self) -> bool:
        """Whether only the order of x matters: no curvature, and no nonzero bound on the slope."""
        return all(
            constraint.derivative == 0 or (constraint.derivative == 1 and not constraint.bound)
            for constraint in self.constraints
        )

    @property
    def estimate_label(self) -> str:
        """The label of the cells' estimates, if all constraints share it."""
        labels = {constraint.estimand.label for constraint in self.constraints}
        return labels.pop() if len(labels) == 1 else "estimate"

    @property
    def estimand(self) -> Estimand:
        """That of the highest derivative, whose plot target shows the lower ones too."""
        return max(self.constraints, key=lambda constraint: constraint.derivative).estimand

    def format_null(self, labels: SampleLabels) -> str:
        """The null, with the user's names."""
        x = ", ".join(labels.x)
        names = {"x": x, "y": labels.y, "given": f"{x}, controls" if labels.controls else x}
        names |= describe_contrast(labels).placeholders
        sentences = [self.null.format(**names)]
        if labels.adjustment == "linear":
            sentences.append(
                "The controls are assumed to enter linearly, and not to interact with "
                + (f"{x} or {labels.treatment.name}." if labels.treatment else f"{x}.")
            )
        elif labels.controls:
            sentences.append(self.conditional_clause)
        if labels.by:
            sentences.append(f"This holds in every group of {join_words(labels.by)}.")
        return " ".join(sentences)


def join_words(words: list[str] | tuple[str, ...]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))

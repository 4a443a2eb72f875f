"""The nulls of the tests on distributions, in words."""

from uproctest.api.hypotheses import MODAL_SHAPES, SHAPES
from uproctest.data.labels import SampleLabels
from uproctest.results.hypothesis import Hypothesis, ShapeConstraint

ORDER_NAMES = {1: "first", 2: "second"}


def describe_dominance_null(labels: SampleLabels, order: int) -> Hypothesis:
    """The first category of x is the dominant one, so a rise along x is a violation."""
    categories = labels.x_encodings[0].categories
    assert categories is not None
    shape = f"{categories[0]} dominates {categories[1]} at {ORDER_NAMES[order]} order"
    dominant, other = (str(level).replace("{", "{{").replace("}", "}}") for level in categories)
    function = "distribution function" if order == 1 else "integrated distribution function"
    null = (
        f"{{x}} = {dominant} dominates {{x}} = {other} at {ORDER_NAMES[order]} order: its "
        f"{function} of {{y}} is nowhere above the other's."
    )
    constraint = ShapeConstraint(shape, 1, 1)
    return Hypothesis("Test of stochastic dominance", shape, "threshold", null, (constraint,))


def describe_density_null(shape: str) -> Hypothesis:
    qualifier = "weakly " * (shape in ("increasing", "decreasing"))
    null = f"The density of {{x}} is {qualifier}{shape} over the range of the data."
    constraint = (SHAPES | MODAL_SHAPES)[shape]
    return Hypothesis("Test of the shape of a density", shape, "density", null, (constraint,))


def describe_instrument_null(is_ordered: bool) -> Hypothesis:
    """The constraints are those of an x that raises the probability of treatment."""
    ordering = "in one direction of {x}" if is_ordered else "in some order of the values of {x}"
    null = (
        "{x} is a valid instrument: excluded, independent and monotone. So, "
        f"{ordering}, P({{y}} in A, {{treated}}) never falls and P({{y}} in A, {{untreated}}) "
        "never rises, for every interval A."
    )
    constraints = (ShapeConstraint("treated", 1, -1), ShapeConstraint("untreated", 1, 1))
    return Hypothesis(
        "Test of instrument validity", "valid instrument", "instrument", null, constraints
    )

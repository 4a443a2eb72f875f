"""The null hypotheses: their shape constraints, and their statements in words."""

import math
import numbers
from dataclasses import dataclass
from typing import Any

from uproctest._utils import validation
from uproctest.kernels.estimand import DERIVATIVE_LABELS, Estimand
from uproctest.results.hypothesis import Hypothesis, ShapeConstraint, Side, join_words

SHAPES = {
    constraint.name: constraint
    for constraint in (
        ShapeConstraint("increasing", 1, -1),
        ShapeConstraint("decreasing", 1, 1),
        ShapeConstraint("constant", 1, 0),
        ShapeConstraint("convex", 2, -1),
        ShapeConstraint("concave", 2, 1),
        ShapeConstraint("linear", 2, 0),
        ShapeConstraint("nonnegative", 0, -1),
        ShapeConstraint("nonpositive", 0, 1),
        ShapeConstraint("zero", 0, 0),
    )
}
MODAL_SHAPES = {
    "unimodal": ShapeConstraint("unimodal", 1, -1, has_mode=True),
    "u-shaped": ShapeConstraint("u-shaped", 1, 1, has_mode=True),
}
FLAT = ShapeConstraint("flat", 1, 0)  # the null of a shape map


@dataclass(frozen=True)
class Bound:
    """The null that a derivative of the curve lies within bounds everywhere, for `test_shape`.

    The curve need not be smooth: a bound on the slope is a bound on the slope of every chord, and
    so on for divided differences of higher order.

    Parameters
    ----------
    derivative : {0, 1, 2, 3}
        The order of the derivative: 0 for the level, 1 for the slope.
    lower : float, optional
        The lower bound, in units of y per unit of x to the power ``derivative``. Dates and
        durations are measured in days.
    upper : float, optional
        The upper bound, in the same units. At least one bound is required. Equal bounds test that
        the derivative has exactly that value.

    References
    ----------
    Dümbgen, L. and Spokoiny, V. G. (2001). Multiscale testing of qualitative hypotheses. Annals
    of Statistics 29, 124-152.

    Examples
    --------
    >>> import uproctest as up
    >>> up.Bound(derivative=1, lower=0, upper=1)
    Bound(derivative=1, lower=0.0, upper=1.0)
    """

    derivative: int
    lower: float | None = None
    upper: float | None = None

    def __post_init__(self) -> None:
        derivative = validation.validate_integer(
            "derivative", self.derivative, 0, len(DERIVATIVE_LABELS) - 1
        )
        lower, upper = (
            _validate_limit("lower", self.lower, -math.inf),
            _validate_limit("upper", self.upper, math.inf),
        )
        if lower is None and upper is None:
            raise ValueError("lower or upper must be a finite number; got neither")
        if lower is not None and upper is not None and lower > upper:
            raise ValueError(f"lower must not exceed upper; got {lower:g} and {upper:g}")
        vars(self).update(derivative=derivative, lower=lower, upper=upper)

    def _list_constraints(self) -> list[ShapeConstraint]:
        relations: list[tuple[str, Side, float | None]] = [("equal to", 0, self.lower)]
        if self.lower != self.upper:
            relations = [("at least", -1, self.lower), ("at most", 1, self.upper)]
        quantity = DERIVATIVE_LABELS[self.derivative]
        return [
            ShapeConstraint(f"{quantity} {relation} {value:.12g}", self.derivative, side, value)
            for relation, side, value in relations
            if value is not None
        ]


def parse_shape(shape: Any) -> list[ShapeConstraint]:
    """Read the ``shape`` of `test_shape`. A repeated constraint counts once."""
    unique: dict[tuple[int, int, float], ShapeConstraint] = {}
    for item in shape if isinstance(shape, list | tuple) and shape else [shape]:
        if not isinstance(item, Bound) and not (isinstance(item, str) and item in SHAPES):
            raise ValueError(
                f"shape must be one of {', '.join(map(repr, SHAPES))}, a Bound, or a list of "
                f"these (and a keyword after a formula); got {item!r}"
            )
        for constraint in item._list_constraints() if isinstance(item, Bound) else [SHAPES[item]]:
            unique.setdefault(
                (constraint.derivative, constraint.side, constraint.bound), constraint
            )
    return list(unique.values())


def describe_mean_null(constraints: list[ShapeConstraint], is_difference: bool) -> Hypothesis:
    curve, quantity = _describe_mean_curve(is_difference)
    caveat = (
        "The difference is a causal effect only if treatment is as good as random given x and any "
        "controls."
    )
    return Hypothesis(
        f"{_format_title(constraints)} of {quantity}",
        join_words([constraint.name for constraint in constraints]),
        "mean",
        f"{curve} {_format_predicate(constraints)}.",
        tuple(constraints),
        caveat * is_difference,
    )


def describe_quantile_null(
    constraints: list[ShapeConstraint], quantiles: tuple[float, ...]
) -> Hypothesis:
    levels = join_words([f"{level:g}" for level in quantiles])
    curve = f"The {levels} quantile" if len(quantiles) == 1 else f"Each of the {levels} quantiles"
    return Hypothesis(
        f"{_format_title(constraints)} of {'a quantile' if len(quantiles) == 1 else 'quantiles'}",
        join_words([constraint.name for constraint in constraints]),
        "quantile",
        f"{curve} of {{y}} given {{given}} {_format_predicate(constraints)}.",
        tuple(constraints),
        quantiles=quantiles,
    )


def describe_sign_null(constraints: list[ShapeConstraint], has_controls: bool) -> Hypothesis:
    """Kendall's signs for slopes, and simplex signs for curvature."""
    title = _format_title(constraints)
    has_curvature = any(constraint.derivative == 2 for constraint in constraints)
    if has_curvature:
        title += " by simplex signs" if len(constraints) == 1 else " by signs"
    else:
        title = "Rank shape map" if constraints == [FLAT] else title.replace("of ", "of rank ")
    caveat = (
        "Symmetric noise is part of this null: skewed or binary {y} can reject it on its own. "
        "method='mean' does not assume symmetry."
    )
    null = " ".join(map(_format_sign_constraint, constraints))
    if has_controls:
        null = f"The mean rank of {{y}} given {{given}} {_format_predicate(constraints)}."
    return Hypothesis(
        title,
        join_words([constraint.name for constraint in constraints]),
        "sign",
        null,
        tuple(constraints),
        caveat * has_curvature,
    )


def describe_confirmation_null(direction: str, is_difference: bool) -> Hypothesis:
    """The null whose rejection confirms that the mean moves one way at every step."""
    constraint = ShapeConstraint(
        f"not strictly {direction}",
        1,
        1 if direction == "increasing" else -1,
        estimand=Estimand("step"),
    )
    curve, quantity = _describe_mean_curve(is_difference)
    verb = "rise" if direction == "increasing" else "fall"
    null = f"{curve} fails to {verb} at one or more steps of {{x}}."
    title = f"Confirmation of a {verb} in {quantity}"
    clause = (
        "A step is the average over observations that have the same controls on both sides of it."
    )
    return Hypothesis(
        title, constraint.name, "mean", null, (constraint,), conditional_clause=clause
    )


def describe_stochastic_null(direction: str, order: int) -> Hypothesis:
    verb = "falls" if direction == "increasing" else "rises"
    curve, qualifier = "P({y} > q | {given})", ""
    if order == 2:
        curve, qualifier = "E[min({y}, q) | {given}]", " at second order"
    null = (
        f"{{y}} is stochastically {direction} in {{x}}{qualifier}: at no threshold q is there a "
        f"place where {curve} {verb} with {{x}}."
    )
    constraint = SHAPES[direction]._replace(name=f"stochastically {direction}{qualifier}")
    return Hypothesis(
        "Test of stochastic monotonicity", constraint.name, "threshold", null, (constraint,)
    )


def describe_user_null(alternative: str, name: str, order: int) -> Hypothesis:
    bound = "at most zero" if alternative == "greater" else "zero"
    name = name.replace("{", "{{").replace("}", "}}")
    null = (
        f"The kernel {name} of order {order} in {{x}} and {{y}} has mean {bound} in every window."
    )
    constraint = ShapeConstraint(bound, 0, 1 if alternative == "greater" else 0)
    return Hypothesis("Local U-process test", "", "user", null, (constraint,))


def _describe_mean_curve(is_difference: bool) -> tuple[str, str]:
    """The curve as a formula, and its name."""
    if is_difference:
        return (
            "E[{y} | {given}, {treated}] - E[{y} | {given}, {untreated}]",
            "a difference of means",
        )
    return "E[{y} | {given}]", "the mean"


def _validate_limit(name: str, value: Any, infinite_value: float) -> float | None:
    if value is None or (isinstance(value, numbers.Real) and value == infinite_value):
        return None
    if not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise ValueError(f"{name} must be a finite number or None; got {value!r}")
    return float(value) + 0.0


def _format_title(constraints: list[ShapeConstraint]) -> str:
    if constraints == [FLAT]:
        return "Shape map"
    if constraints[0].has_mode:
        return "Test of a single turn"
    if not any(constraint.name in SHAPES for constraint in constraints):
        return f"Test of {'a bound' if len(constraints) == 1 else 'bounds'} on the " + join_words(
            list(
                dict.fromkeys(
                    DERIVATIVE_LABELS[constraint.derivative] for constraint in constraints
                )
            )
        )
    if len(constraints) > 1:
        return "Joint test of the shape"
    nouns = {
        "increasing": "monotonicity",
        "decreasing": "monotonicity",
        "constant": "constancy",
        "convex": "convexity",
        "concave": "concavity",
        "linear": "linearity",
    }
    return f"Test of {nouns.get(constraints[0].name, 'the sign')}"


def _format_predicate(constraints: list[ShapeConstraint]) -> str:
    if constraints[0].has_mode:
        first, second = sorted(["increasing", "decreasing"], reverse=constraints[0].side < 0)
        return f"is weakly {first} in {{x}} up to some value, and weakly {second} beyond it"
    shape_names = [
        "weakly " * constraint.name.endswith("creasing")
        + ("constant" if constraint == FLAT else constraint.name)
        for constraint in constraints
        if constraint.name in SHAPES or constraint == FLAT
    ]
    bound_names = [
        f"a {constraint.name}"
        for constraint in constraints
        if constraint.name not in SHAPES and constraint != FLAT
    ]
    clauses = [
        f"{verb} {join_words(names)}"
        for verb, names in (("is", shape_names), ("has", bound_names))
        if names
    ]
    is_shape_in_x = not bound_names and all(constraint.derivative for constraint in constraints)
    return " and ".join(clauses) + (" in {x}" if is_shape_in_x else " at every {x}")


def _format_sign_constraint(constraint: ShapeConstraint) -> str:
    if constraint.derivative == 2:
        shape = {-1: "convex", 1: "concave", 0: "linear"}[constraint.side]
        return f"{{y}} is a {shape} function of {{x}} plus symmetric noise."
    verb, comparison = {
        -1: ("is weakly increasing in", "at least as"),
        1: ("is weakly decreasing in", "at most as"),
        0: ("neither rises nor falls with", "just as"),
    }[constraint.side]
    return (
        f"{{y}} {verb} {{x}}, in ranks: of two nearby observations, the one with the larger {{x}} "
        f"is {comparison} likely as the other to have the larger {{y}}."
    )

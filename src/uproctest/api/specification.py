"""Choose the kernels that test a hypothesis, and refuse the options that they cannot take."""

from collections.abc import Callable, Sequence
from datetime import date
from typing import Any, NamedTuple

import numpy as np

from uproctest import tuples
from uproctest._utils import validation
from uproctest._utils.arrays import FloatArray
from uproctest.api import hypotheses
from uproctest.data import grid_options
from uproctest.data.labels import SampleLabels
from uproctest.inference.orientation import OrientationRule, orient_around_mode
from uproctest.kernels.base import Kernel
from uproctest.kernels.capped_mean import CappedMeanKernel, ConditionalCappedMeanKernel
from uproctest.kernels.conditional.linear import (
    ConditionalMeanKernel,
    ConditionalRankKernel,
    ConditionalThresholdKernel,
)
from uproctest.kernels.conditional.quantile import ConditionalQuantileKernel
from uproctest.kernels.kendall import KendallKernel
from uproctest.kernels.polynomial import PolynomialKernel
from uproctest.kernels.quantile import QuantileKernel
from uproctest.kernels.simplex import SimplexKernel
from uproctest.kernels.threshold import ThresholdKernel
from uproctest.kernels.user import UserKernel
from uproctest.nuisance import Adjustment
from uproctest.results.hypothesis import Hypothesis, ShapeConstraint
from uproctest.sample import Sample, compute_binary_scale

DIRECTIONS = ("increasing", "decreasing")
MAX_USER_KERNEL_ORDER = 10
MAX_QUANTILES = 99
MIN_QUANTILE_LEVEL_SIZE = 20
MAX_LOG10_BOUND = 30


class ConstraintKernel(NamedTuple):
    """The kernel for one constraint of a null."""

    kernel: Kernel
    side: int  # the sign of a numerator that is a violation; 0 for both
    bound: float = 0.0  # which the kernel subtracts from its estimate


class TestSpecification(NamedTuple):
    """The null and its kernels: all that distinguishes one shape test from another."""

    hypothesis: Hypothesis
    constraint_kernels: list[ConstraintKernel]
    orientation_rule: OrientationRule | None = None  # if the null leaves the cells' sides open

    @classmethod
    def from_kernels(
        cls, hypothesis: Hypothesis, kernels: Sequence[Kernel], **estimand_fields: Any
    ) -> TestSpecification:
        """``kernels`` has one entry for each constraint; ``estimand_fields`` override theirs."""
        pairs = list(zip(hypothesis.constraints, kernels, strict=True))
        constraints = [
            constraint._replace(estimand=kernel.estimand._replace(**estimand_fields))
            for constraint, kernel in pairs
        ]
        return cls(
            hypothesis._replace(constraints=tuple(constraints)),
            [
                ConstraintKernel(kernel, constraint.side, constraint.bound)
                for constraint, kernel in pairs
            ],
            orient_around_mode if constraints[0].has_mode else None,
        )


class HypothesisOptions(NamedTuple):
    """Constraints on a curve, and the arguments that select the curve."""

    constraints: list[ShapeConstraint]
    method: Any = None
    quantile: Any = None
    default_method: str = "mean"  # unless controls or a treatment require the mean

    def specify_test(self, sample: Sample, labels: SampleLabels) -> TestSpecification:
        if self.method is not None:
            validation.validate_choice("method", self.method, ("sign", "mean"))
        if len(labels.x) > 1:
            _check_covariates(self, sample, labels)
        _check_scale(self.constraints, sample)
        if self.quantile is not None:
            return _specify_quantile_test(self, sample, labels)
        default_method = "mean" if labels.controls or labels.treatment else self.default_method
        if (self.method or default_method) == "sign":
            return _specify_sign_test(self.constraints, labels)
        return _specify_mean_test(self.constraints, labels)


def specify_stochastic_test(
    direction: str, order: Any, thresholds: Any, sample: Sample, labels: SampleLabels
) -> TestSpecification:
    _require_conditional_adjustment(labels, "stochastic monotonicity")
    values = None
    if thresholds is not None:
        values = grid_options.parse_thresholds(thresholds, labels.y_encoding)
        if not ((values >= sample.y.min()) & (values < sample.y.max())).any():
            raise ValueError(
                f"thresholds must include a value with rows of {labels.y} above it and rows at or "
                f"below it (thresholds are in the units of y); got {thresholds!r}"
            )
    kernel = create_threshold_kernel(order, labels, values)
    hypothesis = hypotheses.describe_stochastic_null(direction, order)
    return TestSpecification.from_kernels(hypothesis, [kernel])


def create_threshold_kernel(
    order: Any,
    labels: SampleLabels,
    thresholds: FloatArray | None = None,
    default_count: int | None = None,
) -> Kernel:
    """Return the kernel of stochastic dominance of the first or the second ``order``."""
    if validation.validate_integer("order", order, 1, 2) == 1:
        kernel_type: Any = ConditionalThresholdKernel if labels.controls else ThresholdKernel
    else:
        labels.y_encoding.require_numbers(f"y ({labels.y})")
        kernel_type = ConditionalCappedMeanKernel if labels.controls else CappedMeanKernel
    return kernel_type(thresholds, default_count)


def specify_user_test(
    phi: Callable[..., Any],
    order: int,
    alternative: str,
    max_tuples: int,
    sample: Sample,
    labels: SampleLabels,
) -> TestSpecification:
    reject_nuisance_options(labels, "local_u_test", "Use test_shape(method='mean')")
    for name, encoding in zip(
        (*labels.x, labels.y), (*labels.x_encodings, labels.y_encoding), strict=True
    ):
        encoding.require_numbers(name)
    if len(sample) <= order:
        raise ValueError(f"order must be less than the {len(sample)} complete rows; got {order}")
    kernel = UserKernel(tuples.compile_user_kernel(phi, order, sample.x, sample.y), max_tuples)
    hypothesis = hypotheses.describe_user_null(alternative, getattr(phi, "__name__", "phi"), order)
    return TestSpecification.from_kernels(hypothesis, [kernel])


def create_mean_kernel(derivative: int, bound: float, labels: SampleLabels) -> Kernel:
    """A bound on the level at every value of the controls also holds on average over them."""
    if labels.adjustment == Adjustment.CONDITIONAL and derivative:
        return ConditionalMeanKernel(derivative, bound)
    return PolynomialKernel(derivative, bound)


def _specify_mean_test(
    constraints: list[ShapeConstraint], labels: SampleLabels
) -> TestSpecification:
    _require_distances(constraints, labels, needs_y_distances=True)
    hypothesis = hypotheses.describe_mean_null(constraints, labels.treatment is not None)
    kernels = [
        create_mean_kernel(constraint.derivative, constraint.bound, labels)
        if len(labels.x) == 1
        else SimplexKernel(len(labels.x), uses_signs=False)
        for constraint in constraints
    ]
    return TestSpecification.from_kernels(hypothesis, kernels)


def _specify_sign_test(
    constraints: list[ShapeConstraint], labels: SampleLabels
) -> TestSpecification:
    _require_conditional_adjustment(labels, "method='sign'")
    for constraint in constraints:
        if constraint.derivative not in (1, 2) or constraint.bound:
            remedy = "Use method='mean'"
            if all(map(_is_testable_for_quantile, constraints)):
                remedy += ", or replace method by quantile=0.5 for robustness to outliers"
            raise ValueError(
                "shape must be about the sign of the slope or curvature with method='sign'; got "
                f"{constraint.name!r}. {remedy}"
            )
    if any(constraint.derivative == 2 for constraint in constraints):
        reject_nuisance_options(labels, "the curvature by method='sign'", "Use method='mean'")
    _require_distances(constraints, labels, needs_y_distances=False)
    rank_kernel = ConditionalRankKernel() if labels.controls else KendallKernel()
    kernels = [
        rank_kernel if constraint.derivative == 1 else SimplexKernel(len(labels.x), uses_signs=True)
        for constraint in constraints
    ]
    hypothesis = hypotheses.describe_sign_null(constraints, has_controls=bool(labels.controls))
    return TestSpecification.from_kernels(hypothesis, kernels)


def _specify_quantile_test(
    hypothesis_options: HypothesisOptions, sample: Sample, labels: SampleLabels
) -> TestSpecification:
    if hypothesis_options.method is not None:
        raise ValueError(
            f"method must be left out with quantile=, which says what the curve is; got "
            f"{hypothesis_options.method!r}"
        )
    _require_conditional_adjustment(labels, "quantile")
    _require_large_levels(sample)
    for constraint in hypothesis_options.constraints:
        if not _is_testable_for_quantile(constraint):
            remedy = f"Test y - {constraint.bound / 2:g} x² for convexity or concavity"
            raise ValueError(
                "shape must bound the level or slope, or give the sign of the curvature, with "
                f"quantile=; got {constraint.name!r}. "
                + (remedy if constraint.derivative == 2 else "Leave out quantile= to test the mean")
            )
    _require_distances(hypothesis_options.constraints, labels, needs_y_distances=False)
    levels = _parse_quantile_levels(hypothesis_options.quantile)
    kernels = [
        (
            ConditionalQuantileKernel
            if labels.controls and constraint.derivative
            else QuantileKernel
        )(
            levels,
            constraint.derivative,
            constraint.side * (not constraint.has_mode),
            constraint.bound,
        )
        for constraint in hypothesis_options.constraints
    ]
    hypothesis = hypotheses.describe_quantile_null(hypothesis_options.constraints, levels)
    return TestSpecification.from_kernels(hypothesis, kernels)


def _is_testable_for_quantile(constraint: ShapeConstraint) -> bool:
    return constraint.derivative < 2 or (constraint.derivative == 2 and not constraint.bound)


def _parse_quantile_levels(quantile: Any) -> tuple[float, ...]:
    levels = {
        validation.validate_probability("quantile", level) for level in np.ravel(quantile).tolist()
    }
    if not 1 <= len(levels) <= MAX_QUANTILES:
        raise ValueError(
            f"quantile must have from 1 to {MAX_QUANTILES} values; got {len(levels):,}. "
            "test_stochastic_monotonicity asks whether every quantile is monotone"
        )
    return tuple(sorted(levels))


def _require_distances(
    constraints: list[ShapeConstraint], labels: SampleLabels, needs_y_distances: bool
) -> None:
    """Require numeric x and y, unless the test uses only their order."""
    y_name, y_encoding = f"y ({labels.y})", labels.y_encoding
    x_names = [f"x ({name})" for name in labels.x]
    y_lacks_zero = y_encoding.categories is not None or isinstance(y_encoding.origin, date)
    for constraint in constraints:
        needs_distances = constraint.derivative > 1 or constraint.bound != 0
        numeric_columns = []
        if needs_y_distances or needs_distances:
            numeric_columns.append((y_name, y_encoding))
        if needs_distances and constraint.derivative > 0:
            numeric_columns.extend(zip(x_names, labels.x_encodings, strict=True))
        for name, encoding in numeric_columns:
            encoding.require_numbers(name)
            if constraint.bound and encoding.categories is not None:
                raise TypeError(
                    f"{name} must be numbers for the null {constraint.name!r}; got categories, "
                    "which have no unit. Pass their values, or .cat.codes for their positions"
                )
        if constraint.derivative == 0 and y_lacks_zero and not labels.treatment:
            raise TypeError(
                f"{y_name} must be numbers for the null {constraint.name!r}; got dates or "
                "categories, which have no zero. Pass its distance from a reference value"
            )


def _check_scale(constraints: list[ShapeConstraint], sample: Sample) -> None:
    """Refuse a bound so large, relative to the range of y, that its powers would overflow."""
    for constraint in constraints:
        if constraint.bound:
            log_x_scale, log_y_scale = (
                np.log10(compute_binary_scale(values))
                for values in (sample.x[[0, -1], 0], sample.y)
            )
            log_ratio = (
                np.log10(abs(constraint.bound)) + constraint.derivative * log_x_scale - log_y_scale
            )
            if log_ratio > MAX_LOG10_BOUND:
                raise ValueError(
                    f"a bound must move the curve by at most 1e{MAX_LOG10_BOUND} times the range "
                    f"of y; got 1e{log_ratio:.0f} for {constraint.name!r}. "
                    "Leave out an infinite bound"
                )


def _check_covariates(
    hypothesis_options: HypothesisOptions, sample: Sample, labels: SampleLabels
) -> None:
    """Require a test of curvature, and x that can lie inside a simplex of other x."""
    for constraint in hypothesis_options.constraints:
        if (
            constraint.derivative != 2
            or constraint.bound
            or hypothesis_options.quantile is not None
        ):
            requested = (
                repr(constraint.name) if hypothesis_options.quantile is None else "a quantile"
            )
            raise ValueError(
                f"x must have one column for {requested}; got {len(labels.x)}. To hold the others "
                "fixed, pass them as controls= or by="
            )
    reject_nuisance_options(
        labels, "several covariates", "Test one covariate, with the others as controls"
    )
    for name, column in zip(labels.x, sample.x.T, strict=True):
        if np.all((column == column.min()) | (column == column.max())):
            raise ValueError(
                f"x must take at least 3 values in each column; got 2 in {name!r}. "
                "Test within each of its groups"
            )
    scaled = np.array([column / compute_binary_scale(column) for column in sample.x.T])
    if np.linalg.eigvalsh(np.corrcoef(scaled))[0] < 1e-12:
        raise ValueError(f"x must not have collinear columns; got {', '.join(labels.x)}")


def reject_nuisance_options(labels: SampleLabels, test_name: str, remedy: str) -> None:
    """Refuse controls and a treatment, for a kernel that has no conditional form."""
    _reject_treatment(labels, test_name)
    if labels.controls:
        raise ValueError(
            f"controls cannot be combined with {test_name}: no valid p-value is known; got "
            f"the control {labels.controls[0]!r}. "
            f"{remedy}; or pass discrete controls as by=, which holds them fixed"
        )


def _reject_treatment(labels: SampleLabels, test_name: str) -> None:
    if labels.treatment:
        raise ValueError(
            f"treatment cannot be combined with {test_name}: it compares two groups' means along "
            "one covariate. Test the mean in one x, without method and quantile; or pass the "
            "column as by=, to test each group's own shape"
        )


def _require_conditional_adjustment(labels: SampleLabels, test_name: str) -> None:
    """Refuse a treatment and the linear adjustment, which are defined only for the mean."""
    _reject_treatment(labels, test_name)
    if labels.adjustment == Adjustment.LINEAR:
        raise ValueError(
            f"controls must have the default adjustment and calibration with {test_name}; got "
            "adjustment='linear' or calibration='jmb', which assume a model of the mean"
        )


def _require_large_levels(sample: Sample) -> None:
    """Refuse fixed effects whose quantiles cannot be estimated (incidental parameters)."""
    if sample.controls is None:
        return
    for name, codes in zip(
        sample.controls.fixed_effect_names, sample.controls.fixed_effects, strict=True
    ):
        if (mean_size := len(codes) / (codes.max() + 1)) < MIN_QUANTILE_LEVEL_SIZE:
            raise ValueError(
                f"a fixed effect must have at least {MIN_QUANTILE_LEVEL_SIZE} observations for "
                f"each level, on average, with quantile=; got {mean_size:.1f} in {name!r}. "
                "Omit quantile to test the mean, or use test_stochastic_monotonicity"
            )

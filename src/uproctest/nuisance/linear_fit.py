"""Least squares for ``y = f(x) + z'γ + ε``, with f linear on each of many short segments of x."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from uproctest import constants
from uproctest._utils.arrays import FloatArray, IntArray, is_nested, sum_by_code
from uproctest._utils.projection import compute_dot_product
from uproctest.covariance import CovarianceEstimator
from uproctest.exceptions import InsufficientDataError
from uproctest.grid.binning import build_singleton_bins
from uproctest.kernels.null_moments import pilot_residuals
from uproctest.nuisance.least_squares import (
    NormalEquations,
    RegressionTerm,
    Standardization,
    compute_column_offsets,
    compute_fitted_values,
    convert_to_dense,
    iterate_chunks,
)
from uproctest.process.nuisance_protocol import Coefficient
from uproctest.sample import Controls, Sample, compute_binary_scale

MAX_EXPLICIT_COLUMNS = 6000  # numeric controls, plus levels outside the largest fixed effect
MAX_COLUMN_SHARE = 0.8  # numeric controls plus all levels, as a share of the observations
MIN_UNEXPLAINED_SHARE = 1e-5  # of a control's variance, given x; below it, a function of x
COARSE_SEGMENT_FACTOR = 8


class OutcomeFit(NamedTuple):
    """The fit of y / ``y_scale`` - ``y_mean``."""

    beta: FloatArray
    residuals: FloatArray
    y_mean: float
    y_scale: float


class IdentifiedModel(NamedTuple):
    """The columns are, in order: the basis of f, the numeric controls and the fixed effects."""

    basis: pilot_residuals.PiecewiseLinearBasis
    equations: NormalEquations
    numeric_term: RegressionTerm
    numeric_columns: IntArray
    fixed_effects: list[RegressionTerm]  # a constant if there is none

    def fit_outcome(self, sample: Sample) -> OutcomeFit:
        y_scale = compute_binary_scale(sample.y)
        residuals = sample.y / y_scale
        y_mean = float(sample.weight @ residuals / sample.weight.sum())
        residuals -= y_mean
        y_term = RegressionTerm(self.numeric_term.codes, 1, [residuals])
        y_products = self.equations.compute_right_hand_sides(y_term)
        beta = self.equations.solve_coefficients(convert_to_dense(y_products))[:, 0]
        residuals -= compute_fitted_values(self.equations.terms, beta)
        return OutcomeFit(beta, residuals, y_mean, y_scale)

    def subtract_controls(self, fit: OutcomeFit, leave_one_out_factor: FloatArray) -> FloatArray:
        """Return the fit of f plus the leave-one-out residual, in units of ``fit.y_scale``."""
        adjusted_y = compute_fitted_values(self.equations.terms[:1], fit.beta)
        adjusted_y += leave_one_out_factor * fit.residuals
        return adjusted_y

    def inflate_residuals(
        self, residuals: FloatArray, variance_ratio: FloatArray, sampling_unit: IntArray
    ) -> None:
        """Divide ``residuals`` by √(1 - leverage in the controls and f).

        ``variance_ratio`` is from `compute_leverage_factors`, and is overwritten to save memory.
        """
        divisor = variance_ratio
        divisor -= self.basis.compute_unit_leverage(sampling_unit)
        np.maximum(divisor, 1 - constants.MAX_LEVERAGE, out=divisor)
        residuals /= np.sqrt(divisor, out=divisor)

    def compute_linear_weights(self, column: int) -> FloatArray:
        """Return the coefficient of each observation's y in the estimate for ``column``."""
        unit_vector = np.zeros((compute_column_offsets(self.equations.terms)[-1], 1))
        unit_vector[column] = 1
        beta = self.equations.solve_coefficients(unit_vector)[:, 0]
        return compute_fitted_values(self.equations.terms, beta) * self.equations.weight


def require_identified(sample: Sample, covariance: CovarianceEstimator, rows: IntArray) -> None:
    """Raise the errors of `build_identified_model`. It is cheaper if ``rows`` already suffice."""
    _validate_column_count(sample)
    if len(rows) < len(sample):
        with suppress(InsufficientDataError):
            subsample, subsample_covariance = sample.take_rows(rows), covariance.take_rows(rows)
            build_identified_model(subsample, subsample_covariance, is_coarse=True)
            return
    build_identified_model(sample, covariance, is_coarse=True)


def estimate_coefficients(
    sample: Sample, covariance: CovarianceEstimator
) -> dict[str, Coefficient]:
    """Return γ, with standard errors for the sampling design, omitting redundant controls."""
    assert sample.controls is not None
    model, fit = _fit_with_scores(sample, covariance)
    assert model.numeric_term.standardization is not None
    units = fit.y_scale / model.numeric_term.standardization.scale
    coefficients = {}
    for name, column, unit in zip(
        sample.controls.names, model.numeric_columns, units, strict=False
    ):
        if column in model.equations.kept_columns:
            influence = model.compute_linear_weights(column) * fit.residuals
            variance = covariance.estimate_covariance_matrix(influence[None])[0].item()
            coefficients[name] = Coefficient(fit.beta[column] * unit, np.sqrt(variance) * unit)
    return coefficients


def estimate_last_coefficients(
    sample: Sample, covariance: CovarianceEstimator, count: int
) -> tuple[FloatArray, FloatArray, float]:
    """Return the rescaled γ of the last ``count`` controls, its covariance and that's df.

    Redundant controls are omitted.
    """
    model, fit = _fit_with_scores(sample, covariance)
    columns = np.intersect1d(model.numeric_columns[-count:], model.equations.kept_columns)
    if not len(columns):
        return np.empty(0), np.empty((0, 0)), 0.0
    influence = np.array([model.compute_linear_weights(column) for column in columns])
    return fit.beta[columns], *covariance.estimate_covariance_matrix(influence * fit.residuals)


def _fit_with_scores(
    sample: Sample, covariance: CovarianceEstimator
) -> tuple[IdentifiedModel, OutcomeFit]:
    """Fit the model, and correct its residuals for their leverage."""
    model = build_identified_model(sample, covariance)
    fit = model.fit_outcome(sample)
    _, variance_ratio = compute_leverage_factors(model, covariance.sampling_unit)
    model.inflate_residuals(fit.residuals, variance_ratio, covariance.sampling_unit)
    return model, fit


def _standardize_controls(controls: Controls, constant_codes: IntArray) -> RegressionTerm:
    """Center the numeric controls and scale them to about 1. A constant control becomes zero."""
    scale = np.full(len(controls.values), np.inf)
    mean = np.zeros(len(controls.values))
    for j, column in enumerate(controls.values):
        if column.max() / 2 - column.min() / 2 > 2.0**-49 * abs(column[0]):
            scale[j] = compute_binary_scale(column)
            mean[j] = (column / scale[j]).mean()
    return RegressionTerm(constant_codes, 1, controls.values, Standardization(scale, mean))


def _compute_mallows_weights(weight: FloatArray, numeric_term: RegressionTerm) -> FloatArray:
    """Downweight outliers in a non-binary control to the leverage of a point at the cutoff.

    Otherwise a few observations would determine γ, and their residuals would underestimate their
    error variance.
    """
    assert numeric_term.standardization is not None
    max_ratio = np.ones(len(weight))  # of the distance from the mean to the cutoff, over controls
    for column, scale, mean in zip(
        numeric_term.variables, *numeric_term.standardization, strict=True
    ):
        distance = column / scale
        np.abs(np.subtract(distance, mean, out=distance), out=distance)
        cutoff = constants.MALLOWS_CUTOFF * distance.mean()
        has_outliers = 0 < cutoff < distance.max()
        if has_outliers and np.any((column > column.min()) & (column < column.max())):
            np.maximum(max_ratio, np.divide(distance, cutoff, out=distance), out=max_ratio)
    return weight if max_ratio.max() == 1 else weight / max_ratio**2


def build_identified_model(
    sample: Sample, covariance: CovarianceEstimator, is_coarse: bool = False
) -> IdentifiedModel:
    """Double the segment length until f is identified up to a constant, and return that model.

    In a short panel, it is possible that no unit is observed on both sides of a segment boundary.
    If the model ``is_coarse``, f starts with few segments, which suffices to find that it exists.
    """
    controls = sample.controls
    assert controls is not None
    n = len(sample)
    constant_codes = np.zeros(n, np.int32)
    fixed_effects = [
        RegressionTerm(codes, int(codes.max()) + 1) for codes in controls.fixed_effects
    ]
    fixed_effects.sort(key=lambda term: term.levels)
    fixed_effects = fixed_effects or [RegressionTerm(constant_codes, 1)]
    numeric_term = _standardize_controls(controls, constant_codes)
    numeric_count = len(numeric_term.variables)
    mallows_weight = _compute_mallows_weights(sample.weight, numeric_term)
    binned = build_singleton_bins(replace(sample, x=sample.adjustment_x[:, None]), covariance)
    binned = replace(binned, weight=mallows_weight)
    _validate_column_count(sample)
    x = sample.adjustment_x / compute_binary_scale(sample.adjustment_x)

    def build_basis(min_rows: float) -> pilot_residuals.PiecewiseLinearBasis:
        basis = pilot_residuals.build_piecewise_basis(
            x, binned, min_rows, covariance.sampling_unit, constants.CONTROL_MIN_SEGMENT_UNITS
        )
        return basis if sample.treated is None else basis.add_column(sample.treated.astype(float))

    min_rows = max(constants.SEGMENT_SIZE, n / constants.CONTROL_SEGMENT_COUNT)
    basis = build_basis(min_rows)
    _require_variation(sample, numeric_term, basis)
    if is_coarse:
        min_rows *= COARSE_SEGMENT_FACTOR
        basis = build_basis(min_rows)
    while True:
        segment_count = int(basis.segment_index[-1]) + 1
        terms = [RegressionTerm(basis.segment_index, segment_count, list(basis.functions))]
        terms += [numeric_term, *fixed_effects] if numeric_count else fixed_effects
        basis_columns, numeric_columns, level_columns = np.split(
            np.arange(compute_column_offsets(terms)[-2]),
            terms[0].column_count + np.array([0, numeric_count]),
        )
        equations = NormalEquations(
            terms, binned.weight, [level_columns, *numeric_columns[:, None], basis_columns]
        )
        gram = equations.gram
        basis_rank = np.count_nonzero(gram[basis_columns, basis_columns])
        if np.isin(basis_columns, equations.kept_columns).sum() >= basis_rank - 1:
            return IdentifiedModel(basis, equations, numeric_term, numeric_columns, fixed_effects)
        if segment_count == 1:
            names = ", ".join(controls.names + controls.fixed_effect_names)
            if sample.treated is not None:
                raise InsufficientDataError(
                    "controls must leave variation in x and in the treatment; got controls that "
                    f"jointly determine one of them ({names}). Remove the collinear control. A "
                    "fixed effect within which the treatment never changes belongs in cluster="
                )
            raise InsufficientDataError(
                "controls must leave variation in x; got controls that jointly determine it "
                f"({names}). Remove the collinear control, such as a fixed effect within which x "
                "never changes"
            )
        min_rows *= constants.CONTROL_SEGMENT_GROWTH_FACTOR
        basis = build_basis(min_rows)


def _require_variation(
    sample: Sample, numeric_term: RegressionTerm, basis: pilot_residuals.PiecewiseLinearBasis
) -> None:
    """Reject a named control that ``basis`` fits almost exactly."""
    assert sample.controls is not None and numeric_term.standardization is not None
    regressors = "x" if sample.treated is None else "x and the treatment"
    for name, column, scale, mean in zip(
        sample.controls.names, numeric_term.variables, *numeric_term.standardization, strict=False
    ):
        values = column / scale - mean
        residuals = basis.compute_residuals(values)
        unexplained, total = (compute_dot_product(v * v, basis.weight) for v in (residuals, values))
        if unexplained < MIN_UNEXPLAINED_SHARE * total:
            raise InsufficientDataError(
                f"controls must vary conditional on {regressors}; got {name!r}, which is a "
                f"function of {regressors}, so its effect is not identified separately from "
                "the tested shape. Remove it from controls"
            )


def _validate_column_count(sample: Sample) -> None:
    """Reject a model that is too large."""
    assert sample.controls is not None
    numeric_count, nobs = len(sample.controls.values), len(sample)
    level_counts = sorted(int(codes.max()) + 1 for codes in sample.controls.fixed_effects) or [1]
    explicit_count = numeric_count + sum(level_counts[:-1])
    if explicit_count > MAX_EXPLICIT_COLUMNS:
        raise ValueError(
            f"controls must have at most {MAX_EXPLICIT_COLUMNS:,} columns and levels besides those "
            f"of the largest fixed effect; got {explicit_count:,}"
        )
    column_count = numeric_count + sum(level_counts)
    if column_count > MAX_COLUMN_SHARE * nobs:
        raise InsufficientDataError(
            f"controls must have fewer columns and levels than {MAX_COLUMN_SHARE:.0%} of the "
            f"{nobs:,} observations; got {column_count:,}"
        )


def compute_leverage_factors(
    model: IdentifiedModel, sampling_unit: IntArray
) -> tuple[FloatArray, FloatArray]:
    """Return the leave-one-out factor 1 / (1 - h) and the variance ratio 1 - h′ of each residual.

    h is the leverage in the controls. h′ omits the fixed effects that are nested in the clusters,
    because those do not shrink a cluster's score.
    """
    _, equations, numeric_term, numeric_columns, fixed_effects = model
    weight = equations.weight
    n = len(weight)
    kept_controls = np.flatnonzero(np.isin(numeric_columns, equations.kept_columns))
    level_means = equations.compute_level_means(numeric_columns[kept_controls])

    def demean_controls(rows: slice) -> FloatArray:
        """Apply the within transformation of the largest fixed effect, and multiply by √weight."""
        values = numeric_term.compute_values(rows)[kept_controls]
        values = values - level_means.take(fixed_effects[-1].codes[rows], axis=1)
        return values * np.sqrt(weight[rows])

    inverse_gram = np.linalg.pinv(
        sum(chunk @ chunk.T for chunk in map(demean_controls, iterate_chunks(n)))
    )
    leverage = np.empty(n)
    for rows in iterate_chunks(n):
        chunk = demean_controls(rows)
        leverage[rows] = np.einsum("ji,ji->i", chunk, inverse_gram @ chunk)
    score_leverage = leverage.copy()
    for term in fixed_effects:
        level_weight = sum_by_code(term.codes, weight)[term.codes]
        term_leverage = np.divide(weight, level_weight, out=level_weight)
        leverage += term_leverage
        if not is_nested(term.codes, sampling_unit):
            score_leverage += term_leverage
    for values in (leverage, score_leverage):  # replace h by 1 - h, in place
        np.subtract(1, np.minimum(values, constants.MAX_LEVERAGE, out=values), out=values)
    return np.reciprocal(leverage, out=leverage), score_leverage

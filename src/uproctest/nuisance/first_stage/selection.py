"""Choose the first stage's features: few if the controls act linearly, and otherwise more."""

from collections.abc import Sequence
from itertools import batched, combinations, combinations_with_replacement, product

import numpy as np
lazy from scipy.special import chdtri

from uproctest import constants
from uproctest._utils import projection
from uproctest._utils.arrays import FloatArray, IntArray
from uproctest._utils.compilation import compile_loop
from uproctest.nuisance.first_stage.features import (
    FeatureMap,
    Marginals,
    Product,
    Term,
    count_knots,
    list_fine_knot_levels,
)

FEATURES_PER_BLOCK = 128  # candidates that are screened at once
MIN_RESIDUAL_VARIANCE = 1e-14  # of a target whose range is about 1; below it, the fit is exact


def choose_control_features(
    marginals: Marginals, variables: FloatArray, targets: FloatArray
) -> FeatureMap:
    """Choose the features with which to predict ``targets`` from ``variables``.

    The strongest linear predictors get a spline and pairwise products. Any other candidate is kept
    if it is significant for some target (double selection; Belloni, Chernozhukov and Hansen 2014).
    A bias needs an error in the first target, x or the treatment, so the variables in which that
    is most clearly nonlinear are refined.
    """
    variable_count, nobs = variables.shape
    screen = _Screen(marginals.linear_map, variables, targets)
    order = np.argsort(-screen.linear_strength, kind="stable").tolist()
    clipped = [marginals.clipped_terms[j] for j in order[: constants.MAX_INTERACTED_CONTROLS]]
    knot_count = count_knots(nobs)
    levels = (np.arange(knot_count) + 0.5) / knot_count
    candidates: list[Product] = [
        (hinge,) for j in range(variable_count) for hinge in marginals.list_hinges(j, levels)
    ]
    candidates += combinations_with_replacement(clipped, 2)
    candidates += combinations(clipped[: constants.LEADING_CONTROL_COUNT], 3)
    if not candidates:
        return marginals.linear_map

    statistics = screen.compute_wald_statistics(candidates)
    statistics *= statistics > chdtri(1, constants.SCREENING_LEVEL / len(candidates))
    strongest = np.argsort(-statistics.max(axis=1), kind="stable")
    significant = {j for j in strongest[: constants.MAX_SCREENED_FEATURES] if statistics[j].any()}
    leading = set(order[: constants.LEADING_CONTROL_COUNT])
    selected = [
        terms
        for j, terms in enumerate(candidates)
        if j in significant or (len(terms) < 3 and {term.variable for term in terms} <= leading)
    ]
    nonlinear = dict.fromkeys(
        term.variable
        for j in np.argsort(-statistics[:, 0], kind="stable")[: np.count_nonzero(statistics[:, 0])]
        for term in candidates[j]
        if marginals.list_hinges(term.variable, levels) or len(candidates[j]) > 1
    )
    refined = list(nonlinear)[: constants.REFINED_CONTROL_COUNT]
    selected += _list_refinements(marginals, refined, variables, screen.residuals)
    return marginals.linear_map.add_products(dict.fromkeys(selected))


def find_independent_variables(linear_map: FeatureMap, variables: FloatArray) -> IntArray:
    """Return the indices of the variables that a constant and the earlier ones do not determine."""
    basis = _build_orthonormal_basis(linear_map.compute_features(variables))
    return np.flatnonzero(basis[1:].any(axis=1))


def find_steps(
    feature_map: FeatureMap, variables: FloatArray, index: int, targets: FloatArray
) -> list[Term]:
    """Return the jumps in variable ``index`` that improve a fit of some target on ``feature_map``.

    Each is a least-squares change point that satisfies Schwarz's criterion.
    """
    order = np.argsort(variables[index], kind="stable")
    features = feature_map.compute_features(variables.take(order, axis=1))
    values = features[index]
    basis = _build_orthonormal_basis(features)
    residuals = _compute_residuals(targets.take(order, axis=1), basis)
    # Entry i is for the indicator of the first i + 1 rows, after partialling out the basis.
    step_squares = np.arange(1, len(order) + 1) - np.sum(basis.cumsum(axis=1) ** 2, axis=0)
    is_boundary = np.append(values[1:] > values[:-1], False)
    threshold = constants.JUMP_PARAMETER_COUNT * np.log(len(order))
    steps = []
    for _ in range(constants.MAX_FIRST_STAGE_STEPS):
        variances = np.maximum(residuals.var(axis=1, keepdims=True), MIN_RESIDUAL_VARIANCE)
        gains = np.max(residuals.cumsum(axis=1) ** 2 / variances, axis=0)
        gains /= np.where(is_boundary & (step_squares > 1e-6), step_squares, np.inf)
        last = int(gains.argmax())
        if gains[last] <= threshold:
            break
        steps.append(Term.create_step(index, values[last], values[last + 1]))
        step = _compute_residuals(1.0 * (values <= values[last])[None], basis)
        step /= np.sqrt(np.sum(step**2))
        basis = np.vstack([basis, step])
        residuals = _compute_residuals(residuals, step)
        step_squares -= step.cumsum() ** 2
    return steps


def _list_refinements(
    marginals: Marginals, refined: Sequence[int], variables: FloatArray, targets: FloatArray
) -> list[Product]:
    """Return finer splines and any jumps in the ``refined`` variables, and tensor products."""
    features: list[Product] = []
    factors = []
    for j in refined:
        levels = list_fine_knot_levels(variables.shape[1])
        steps = find_steps(marginals.build_spline(j, levels), variables, j, targets)
        features += zip(marginals.list_hinges(j, levels) + steps, strict=True)
        clipped = marginals.clipped_terms[j]
        hinges = marginals.list_hinges(j, np.linspace(0, 1, constants.TENSOR_KNOT_COUNT + 2))
        factors.append(
            [clipped, *(hinge._replace(high=clipped.high) for hinge in hinges), *steps[:1]]
        )
    for left, right in combinations(factors, 2):
        features += product(left, right)
    return features


class _Screen:
    """Tests candidate features one at a time, against the linear regression of each target."""

    def __init__(self, linear_map: FeatureMap, variables: FloatArray, targets: FloatArray) -> None:
        self.linear_map, self.variables = linear_map, variables
        standardized = linear_map.compute_features(variables)
        self.basis = _build_orthonormal_basis(standardized)
        self.residuals = _compute_residuals(targets, self.basis)
        fitted = targets - self.residuals
        sd = np.maximum(targets.std(axis=1), 1e-300)
        # For each variable, its largest correlation with a target.
        correlations = np.einsum("ji,ki->jk", standardized, fitted) / sd / variables.shape[1]
        self.linear_strength = np.abs(correlations).max(axis=1)

    def compute_wald_statistics(self, candidates: Sequence[Product]) -> FloatArray:
        """Return heteroskedasticity-robust score statistics, as candidates × targets."""
        blocks = []
        for block in batched(candidates, FEATURES_PER_BLOCK, strict=False):
            features = self.linear_map.add_products(block).compute_features(self.variables)
            statistics = np.empty((len(block), len(self.residuals)))
            coefficients = np.empty(len(self.basis))
            features = features[len(self.variables) :]
            _fill_statistics(features, self.basis, self.residuals, coefficients, statistics)
            blocks.append(statistics)
        return np.vstack(blocks)


def _build_orthonormal_basis(features: FloatArray) -> FloatArray:
    """Return an orthonormal basis of a constant and ``features``, with zeros for any collinear."""
    basis = np.vstack([np.ones(features.shape[1]), features])
    count = len(basis)
    projection.orthonormalize_columns(
        basis, basis.shape[1], np.zeros(count), np.empty((count, count))
    )
    return basis


def _compute_residuals(targets: FloatArray, basis: FloatArray) -> FloatArray:
    residuals = targets.copy()
    for values in residuals:
        projection.subtract_projection(values, basis, np.empty(len(basis)))
    return residuals


@compile_loop
def _fill_statistics(
    features: FloatArray,
    basis: FloatArray,
    residuals: FloatArray,
    coefficients: FloatArray,
    out: FloatArray,
) -> None:
    for j in range(len(features)):
        feature = features[j]
        squared_norm = projection.compute_dot_product(feature, feature)
        projection.subtract_projection(feature, basis, coefficients)
        remainder = projection.compute_dot_product(feature, feature)
        for k in range(len(residuals)):
            score, variance = 0.0, MIN_RESIDUAL_VARIANCE * remainder
            for i in range(len(feature)):
                score += feature[i] * residuals[k, i]
                variance += (feature[i] * residuals[k, i]) ** 2
            is_new = remainder > projection.RANK_TOLERANCE * squared_norm
            out[j, k] = score * score / variance if is_new else 0.0

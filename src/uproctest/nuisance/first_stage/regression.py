"""The default learner: ridge regression on splines and products, with an estimated link function.

A first fit gives an index. A second adds a spline in that index and its products with the controls,
which is one Gauss-Newton step of a single-index model. Fixed effects are absorbed from both.
"""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from uproctest import constants
from uproctest._utils import parallel, projection
from uproctest._utils.arrays import FloatArray, IntArray
from uproctest._utils.compilation import compile_loop
from uproctest.nuisance.first_stage import ridge
from uproctest.nuisance.first_stage.features import (
    FeatureMap,
    Marginals,
    list_fine_knot_levels,
    stack_rows,
)
from uproctest.nuisance.first_stage.selection import (
    choose_control_features,
    find_independent_variables,
)


class Predictors(NamedTuple):
    """The right-hand side of a regression, for every observation."""

    controls: Sequence[FloatArray]
    fixed_effects: IntArray  # fixed effects × observations, with the most levels last
    weight: FloatArray  # may be zero, for observations that are predicted but not fitted
    fold: IntArray
    n_jobs: int | None
    learned: Sequence[FloatArray] = ()  # a learner's cross-fitted predictions


class AdditiveTerm(NamedTuple):
    """A function of x that is fitted beside the controls, without a penalty."""

    variables: Sequence[FloatArray]
    feature_map: FeatureMap


class Prediction(NamedTuple):
    """The parts of a fit for every observation, in the units of the target."""

    held_out: FloatArray  # the part of the controls, fitted without the observation's fold
    in_sample: FloatArray  # the same, from all folds
    additive: FloatArray  # that of the `AdditiveTerm`
    fixed_effects: (
        FloatArray | float
    )  # the intercept and the sum of the fixed effects, from all folds

    def compute_fitted_values(self, is_held_out: bool = False) -> FloatArray:
        controls = self.held_out if is_held_out else self.in_sample
        return controls + self.additive + self.fixed_effects


class _Design(NamedTuple):
    """Centered and weighted columns of the training rows, with the fixed effects absorbed."""

    matrix: FloatArray  # has spare columns at the end, which extensions overwrite
    grams: FloatArray  # folds × columns × columns
    means: FloatArray
    squared_norms: FloatArray  # before the fixed effects are absorbed


class _Link(NamedTuple):
    """The features that the second fit adds: those of ``feature_map`` that are not linear."""

    index_coefficients: FloatArray  # of the controls' features
    fixed_effects: FloatArray  # fixed effects × observations, from the first fit
    interacted: IntArray  # the controls that multiply the index
    feature_map: FeatureMap  # of `_stack_link_variables`


class _Fit(NamedTuple):
    """Coefficients without each fold in turn, and last from all folds."""

    controls: FloatArray
    additive: FloatArray
    link: FloatArray
    control_mean: FloatArray  # of the prediction from the controls and the link

    def drop_folds(self) -> _Fit:
        return _Fit._make(field[-1:] for field in self)


class FlexibleRegression:
    """Regressions of several targets on the same ``predictors``.

    ``selection_targets`` choose the features. A large sample's coefficients come from a subsample.
    """

    def __init__(self, predictors: Predictors, selection_targets: Sequence[FloatArray]) -> None:
        rows = select_training_rows(predictors.weight, predictors.fixed_effects)
        fold = predictors.fold.take(rows)
        self.rows = rows = rows[np.argsort(fold, kind="stable")]
        self.fold_indptr = np.append(0, np.cumsum(np.bincount(fold)))
        self.weight = predictors.weight.take(rows)
        self.absorption = _prepare_absorption(predictors.fixed_effects[:, rows], self.weight)
        variables = stack_rows(predictors.controls, rows, len(rows))
        marginals = Marginals(variables)
        independent = find_independent_variables(marginals.linear_map, variables)
        if len(independent) < len(variables):
            variables = variables[independent]
            marginals = Marginals(variables)
        self.variables = variables
        self.predictors = predictors._replace(
            controls=[predictors.controls[j] for j in independent]
        )
        targets = stack_rows(selection_targets, rows, len(rows))
        self._absorb_effects(targets)
        self.feature_map = choose_control_features(marginals, variables, targets)
        empty = np.empty(0)
        grams = np.empty((len(self.fold_indptr) - 1, 0, 0))
        self.design = self._extend_design(
            _Design(np.empty((0, len(rows))), grams, empty, empty),
            self.feature_map.compute_features(self.variables),
        )

    def has_many_units(self, unit_sizes: IntArray) -> bool:
        """Return whether the features are too few to reproduce the sampling units' own noise."""
        min_count = constants.OBSERVATIONS_PER_REGRESSOR * self.feature_map.feature_count
        return bool(np.count_nonzero(unit_sizes) >= min_count)

    def fit_target(
        self,
        target: FloatArray,
        additive: AdditiveTerm | None = None,
        has_link: bool = True,
        penalty: ridge.Penalty = ridge.Penalty.VALIDATED,
        is_cross_fitted: bool = True,
    ) -> Prediction:
        """Fit ``target``, and predict it: unless it ``is_cross_fitted``, only from all folds.

        A learner's predictions are combined with this one afterward. As controls of their own,
        they would displace the splines, whose errors are less alike for x and y.
        """
        is_cross_fitted |= bool(self.predictors.learned)
        prediction = self._fit_index(target, additive, has_link, penalty, is_cross_fitted)
        if not self.predictors.learned:
            return prediction
        is_undersmoothed = penalty is ridge.Penalty.SMALLER
        index = prediction.in_sample if is_undersmoothed else prediction.held_out
        stacked = self.predictors._replace(controls=[index, *self.predictors.learned], learned=())
        return FlexibleRegression(stacked, [target]).fit_target(target, additive, False, penalty)

    def _fit_index(
        self,
        target: FloatArray,
        additive: AdditiveTerm | None,
        has_link: bool,
        penalty: ridge.Penalty,
        is_cross_fitted: bool,
    ) -> Prediction:
        rows = self.rows
        columns = [target.take(rows)[None]]
        if additive:
            variables = stack_rows(additive.variables, rows, len(rows))
            columns.append(additive.feature_map.compute_features(variables))
        design = self._extend_design(self.design, np.vstack(columns))
        additive_stop = len(design.means)
        fit = self._fit_coefficients(design, additive_stop, penalty)
        if not has_link:
            fit = fit if is_cross_fitted else fit.drop_folds()
            return self._predict_target(target, fit, additive, None)[0]

        effects: FloatArray = np.empty((0, len(target)))
        if len(self.predictors.fixed_effects):
            effects = self._predict_target(target, fit.drop_folds(), additive, None)[1]
        index_coefficients = fit.controls[-1:]
        strength = np.abs(index_coefficients[0, : self.feature_map.variable_count])
        interacted = np.argsort(-strength, kind="stable")[: constants.MAX_INTERACTED_CONTROLS]
        index = self.feature_map.combine_features(self.variables, index_coefficients)[0]
        variables = _stack_link_variables(index, effects[:, rows], self.variables[interacted])
        link_map = _choose_link_features(variables, len(interacted))
        design = self._extend_design(design, link_map.compute_features(variables)[len(variables) :])
        fit = self._fit_coefficients(design, additive_stop, penalty)
        fit = fit if is_cross_fitted else fit.drop_folds()
        link = _Link(index_coefficients, effects, interacted, link_map)
        return self._predict_target(target, fit, additive, link)[0]

    def _absorb_effects(self, matrix: FloatArray) -> None:
        if len(self.absorption.codes):
            for column in matrix:
                projection.absorb_fixed_effects(
                    column, self.absorption, 0, constants.FIRST_STAGE_ABSORPTION_SWEEPS
                )

    def _extend_design(self, design: _Design, columns: FloatArray) -> _Design:
        """Append ``columns``, after centering, absorbing and weighting them."""
        total_weight, known_count = self.weight.sum(), len(design.means)
        matrix = design.matrix
        if len(matrix) < known_count + len(columns):
            matrix = np.empty((2 * (known_count + len(columns)), len(self.weight)))
            matrix[:known_count] = design.matrix[:known_count]
        added = matrix[known_count : known_count + len(columns)]
        means, squared_norms = np.empty((2, len(columns)))
        _center_columns(columns, self.weight / total_weight, added, means, squared_norms)
        squared_norms *= total_weight * (squared_norms > 1e-20)
        self._absorb_effects(added)
        if self.weight.min() < 1 or self.weight.max() > 1:
            added *= np.sqrt(self.weight)
        grams = ridge.extend_fold_grams(
            design.grams,
            matrix[: known_count + len(columns)],
            self.fold_indptr,
            self.predictors.n_jobs,
        )
        # What the fixed effects leave of a column that they determine is rounding error.
        remainder = np.einsum("fjj->j", grams)[known_count:]
        squared_norms *= remainder > projection.RANK_TOLERANCE * squared_norms
        return _Design(
            matrix,
            grams,
            np.append(design.means, means),
            np.append(design.squared_norms, squared_norms),
        )

    def _fit_coefficients(
        self, design: _Design, additive_stop: int, penalty: ridge.Penalty
    ) -> _Fit:
        """The columns are the controls' features, the target, the additive term and the link."""
        target_index = self.feature_map.feature_count
        index = np.arange(len(design.means))
        is_additive = (index >= target_index) & (index < additive_stop)
        coefficients = ridge.fit_ridge(
            design.grams,
            target_index,
            design.squared_norms,
            (index >= self.feature_map.variable_count) & ~is_additive,
            len(self.rows),
            penalty,
        )
        controls, _, additive, link = np.hsplit(
            coefficients, [target_index, target_index + 1, additive_stop]
        )
        return _Fit(controls, additive, link, coefficients @ (design.means * ~is_additive))

    def _predict_target(
        self, target: FloatArray, fit: _Fit, additive: AdditiveTerm | None, link: _Link | None
    ) -> tuple[Prediction, FloatArray]:
        """Return the prediction, and each fixed effect's own part of it."""
        predictors, nobs = self.predictors, len(target)
        held_out, in_sample, additive_part = np.empty(nobs), np.empty(nobs), np.zeros(nobs)
        control_coefficients = fit.controls
        if link:
            control_coefficients = np.vstack([fit.controls, link.index_coefficients])
            link_coefficients = np.pad(fit.link, ((0, 0), (link.feature_map.variable_count, 0)))

        def predict_rows(rows: slice) -> None:
            fold = predictors.fold[rows]
            variables = stack_rows(predictors.controls, rows, len(fold))
            fits = self.feature_map.combine_features(variables, control_coefficients)
            if link:
                variables = _stack_link_variables(
                    fits[-1], link.fixed_effects[:, rows], variables[link.interacted]
                )
                fits = fits[:-1]
                fits += link.feature_map.combine_features(variables, link_coefficients)
            _select_fits(fits, fit.control_mean, fold, held_out[rows], in_sample[rows])
            if additive:
                variables = stack_rows(additive.variables, rows, len(fold))
                additive_part[rows] = additive.feature_map.combine_features(
                    variables, fit.additive[-1:]
                )

        parallel.run_on_chunks(predict_rows, nobs, predictors.n_jobs)
        residuals = target - in_sample
        residuals -= additive_part
        intercept = projection.compute_dot_product(residuals, predictors.weight)
        intercept /= float(predictors.weight.sum())
        residuals -= intercept
        effects = subtract_fixed_effects(residuals, predictors)
        return Prediction(held_out, in_sample, additive_part, sum(effects, intercept)), effects


@compile_loop
def _center_columns(
    columns: FloatArray,
    share: FloatArray,
    out: FloatArray,
    means: FloatArray,
    variances: FloatArray,
) -> None:
    """Write ``columns`` less their means to ``out``. The moments have the weights ``share``."""
    for j in range(len(columns)):
        column, centered = columns[j], out[j]
        mean, variance = projection.compute_dot_product(column, share), 0.0
        for i in range(len(column)):
            centered[i] = column[i] - mean
            variance += share[i] * centered[i] ** 2
        means[j], variances[j] = mean, variance


@compile_loop
def _select_fits(
    fits: FloatArray, means: FloatArray, fold: IntArray, held_out: FloatArray, in_sample: FloatArray
) -> None:
    """Write each row's fit without its ``fold``, and the last fit, less their ``means``.

    Every fold's prediction then has the same mean, so that it does not reveal the fold.
    """
    last = len(fits) - 1
    for i in range(len(fold)):
        j = min(fold[i], last)
        held_out[i], in_sample[i] = fits[j, i] - means[j], fits[last, i] - means[last]


def select_training_rows(weight: FloatArray, fixed_effects: IntArray) -> IntArray:
    """Return all rows of positive ``weight``, or of a large sample a systematic subsample.

    If the last fixed effect has many levels, the subsample consists of whole levels.
    """
    rows = np.flatnonzero(weight)
    stride = max(math.isqrt(len(rows)) // constants.FIRST_STAGE_SUBSAMPLE_FACTOR, 1)
    if len(fixed_effects) and fixed_effects[-1].max() ** 2.0 > len(rows):
        return rows[fixed_effects[-1].take(rows) % stride == 0]
    return rows[::stride]


def _stack_link_variables(
    control_part: FloatArray, effects: FloatArray, controls: FloatArray
) -> FloatArray:
    """Return the whole index, then ``controls`` and, if the index has fixed effects, its parts."""
    parts = [control_part, *effects] if len(effects) else []
    return np.array([sum(effects, control_part), *controls, *parts])


def _choose_link_features(variables: FloatArray, control_count: int) -> FeatureMap:
    """Return a spline in the index, its products with the controls, and those of its parts.

    A linear fit to a multiplicative model estimates each factor, so their product is the mean.
    """
    marginals = Marginals(variables)
    index, *others = marginals.clipped_terms
    products = [(index, control) for control in others[:control_count]]
    products += combinations(others[control_count:], 2)
    spline = marginals.build_spline(0, list_fine_knot_levels(variables.shape[1]))
    return spline.add_products(products)


def _prepare_absorption(codes: IntArray, weight: FloatArray) -> projection.Absorption:
    absorption = projection.allocate_absorption(np.ascontiguousarray(codes), len(weight))
    if len(codes):
        projection.compute_level_shares(absorption, 0, weight)
    return absorption


def subtract_fixed_effects(residuals: FloatArray, predictors: Predictors) -> FloatArray:
    """Fit the fixed effects by backfitting, subtract them in place, and return each one's part."""
    codes, share, totals = _prepare_absorption(predictors.fixed_effects, predictors.weight)
    effects = np.zeros(codes.shape)
    for _ in range(constants.FIRST_STAGE_ABSORPTION_SWEEPS if len(codes) > 1 else 1):
        for j, effect in enumerate(effects):
            effect += residuals
            absorption = projection.Absorption(codes[j : j + 1], share[j : j + 1], totals)
            projection.absorb_fixed_effects(residuals, absorption, 0, 1)
            effect -= residuals
    return effects

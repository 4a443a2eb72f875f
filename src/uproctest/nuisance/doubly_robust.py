"""A treatment with controls, as a pseudo-outcome whose mean given x and the controls is the effect.

With a propensity score e and the two groups' means μ₀ and μ₁, the pseudo-outcome is
(y - m) / (d - e) with m = (1 - e) μ₀ + e μ₁, and its weight is (d - e)². That is the R-learner of
Nie and Wager (2021). Its weighted mean is the effect if either e or both means are right.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from uproctest import constants
from uproctest._utils.arrays import BoolArray, FloatArray, IntArray, label_runs
from uproctest.exceptions import InsufficientDataError
from uproctest.kernels.null_moments.pilot_residuals import compute_pool_means
from uproctest.nuisance.first_stage import indices
from uproctest.nuisance.first_stage.features import stack_rows
from uproctest.nuisance.first_stage.learner import Learner
from uproctest.nuisance.first_stage.regression import (
    AdditiveTerm,
    FlexibleRegression,
    Predictors,
    select_training_rows,
    subtract_fixed_effects,
)
from uproctest.nuisance.first_stage.ridge import Penalty
from uproctest.nuisance.first_stage.selection import find_steps
from uproctest.sample import Sample, WeightFactors, compute_binary_scale

MIN_CONTRAST = 1e-6  # a smaller d - e is rounding error
PREDICTION_PRECISION = 1e-7  # relative to the range of y


class PseudoOutcome(NamedTuple):
    sample: Sample  # the compared observations, with the pseudo-outcome as y and no treatment
    rows: IntArray  # their indices in the original sample
    residual_inflation: FloatArray  # corrects the shrinkage by the terms that are not cross-fitted


def compute_pseudo_outcome(
    sample: Sample, predictors: Predictors, sampling_unit: IntArray, learner: Learner | None
) -> PseudoOutcome:
    """Fit the propensity score and the two means, and keep the values of x with overlap.

    The score is neither clipped nor trimmed, so that d - e stays orthogonal to the fixed effects.
    An observation whose treatment it predicts has almost no weight in any case.
    """
    treated, y = sample.treated, sample.y / compute_binary_scale(sample.y)
    assert treated is not None
    y = y - y[len(y) // 2]
    treatment = treated.astype(float)
    if treated.all() or not treated.any():
        raise InsufficientDataError("treatment must take two values in each group; got one")
    x_term = indices.build_x_term(sample, indices.compute_x_ranks(sample))
    x_term = _add_steps(x_term, np.array([treatment, y]))
    predictors = predictors._replace(controls=[*predictors.controls, sample.adjustment_x])
    if learner:
        targets = [(treatment, None), (sample.y, ~treated), (sample.y, treated)]
        predictors = learner.add_predictions(predictors, targets)

    # The treatment is independent of the errors, so its fit needs no folds. But with few sampling
    # units, a flexible one could reproduce each unit's treatment.
    regression = FlexibleRegression(predictors, [treatment, y])
    has_many_units = regression.has_many_units(np.bincount(sampling_unit))
    penalty = Penalty.VALIDATED if has_many_units else Penalty.LARGEST
    propensity_fit = regression.fit_target(treatment, x_term, has_many_units, penalty)
    propensity = propensity_fit.compute_fitted_values()
    contrast = treatment - propensity
    _require_overlap(treatment, contrast, sample.weight)
    untreated_mean, treated_mean = _predict_means(y, treated, predictors, x_term)
    residuals = y - untreated_mean - propensity * (treated_mean - untreated_mean)
    subtract_fixed_effects(residuals, predictors)

    information = compute_pool_means(contrast**2, label_runs(sample.adjustment_x))
    has_overlap = information > constants.MIN_OVERLAP * information.mean()
    rows = np.flatnonzero(has_overlap & (np.abs(contrast) > MIN_CONTRAST))
    contrast = contrast[rows]
    compared = sample.take_rows(rows)
    pseudo_weight = compared.weight * contrast**2
    is_nested = indices.find_nested_effects(predictors.fixed_effects, sampling_unit)
    residual_share = indices.compute_residual_shares(
        predictors.fixed_effects[~is_nested], sample.weight
    )
    residual_share *= len(y) / (len(y) + x_term.feature_map.feature_count)
    return PseudoOutcome(
        replace(
            compared,
            y=(residuals + PREDICTION_PRECISION)[rows] / contrast * compute_binary_scale(sample.y),
            weight=pseudo_weight / pseudo_weight.mean(),
            treated=None,
            weight_factors=WeightFactors(compared.weight, contrast),
        ),
        rows,
        residual_share[rows] ** -0.5,
    )


def _predict_means(
    y: FloatArray, treated: BoolArray, predictors: Predictors, x_term: AdditiveTerm
) -> tuple[FloatArray, FloatArray]:
    """Return μ₀ and μ₁, less fixed effects that they share.

    A level's own effect for each group would fit its few treated observations exactly.
    """
    means = []
    for group in (~treated, treated):
        weight = predictors.weight * group
        fit = FlexibleRegression(predictors._replace(weight=weight), [y]).fit_target(y, x_term)
        intercept = np.average(np.broadcast_to(fit.fixed_effects, len(y)), weights=weight)
        means.append(np.clip(fit.held_out + fit.additive + intercept, y.min(), y.max()))
    # The intercepts differ by the groups' average fixed effects too, which a regression removes.
    residuals = y - np.where(treated, means[1], means[0])
    within_treatment = treated - np.average(treated, weights=predictors.weight)
    subtract_fixed_effects(within_treatment, predictors)
    instrument = predictors.weight * within_treatment
    return means[0], means[1] + np.sum(instrument * residuals) / np.sum(instrument * treated)


def _require_overlap(treatment: FloatArray, contrast: FloatArray, weight: FloatArray) -> None:
    """Refuse a treatment that its propensity score, ``treatment - contrast``, almost determines."""
    share = np.average(treatment, weights=weight)
    r_squared = 1 - np.average(contrast**2, weights=weight) / (share * (1 - share))
    if 1 - r_squared < constants.MIN_OVERLAP:
        raise InsufficientDataError(
            "treatment must have treated and untreated rows at similar x and controls; got x and "
            f"controls that explain {r_squared:.0%} of its variance. If the controls' effects add "
            "up, as under parallel trends in a difference in differences, pass adjustment='linear'"
        )


def _add_steps(x_term: AdditiveTerm, targets: FloatArray) -> AdditiveTerm:
    """Add an indicator for each jump in one of ``targets`` that satisfies Schwarz's criterion.

    A threshold for eligibility may shift both the propensity score and the baseline, and a spline
    would then be wrong for both at the same x.
    """
    nobs = targets.shape[1]
    rows = select_training_rows(np.ones(nobs), np.empty((0, nobs), np.int32))
    variables = stack_rows(x_term.variables, rows, len(rows))
    steps = find_steps(x_term.feature_map, variables, 0, targets[:, rows])
    return x_term._replace(feature_map=x_term.feature_map.add_products(zip(steps, strict=True)))

"""The first stage of a test with controls: predictions of the outcome and of x, and their powers.

A window's statistic is biased by the product of two errors: that of the regression of the outcome
on these functions, and that of the regression of x on them. Either index alone may be wrong.
"""

from typing import NamedTuple

import numpy as np
lazy from scipy.special import ndtri

from uproctest import constants
from uproctest._utils import parallel
from uproctest._utils.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    find_run_boundaries,
    is_nested,
    sum_by_code,
)
from uproctest._utils.compilation import compile_loop
from uproctest._utils.projection import compute_dot_product
from uproctest._utils.ranks import compute_midranks, compute_observation_midranks
from uproctest.kernels.first_stage import FirstStage, FirstStageTarget
from uproctest.kernels.null_moments.weights import compute_level_factors
from uproctest.nuisance.first_stage.features import Marginals, list_fine_knot_levels
from uproctest.nuisance.first_stage.learner import Learner
from uproctest.nuisance.first_stage.regression import (
    AdditiveTerm,
    FlexibleRegression,
    Predictors,
    subtract_fixed_effects,
)
from uproctest.nuisance.first_stage.ridge import Penalty
from uproctest.sample import Sample, compute_binary_scale

BOUNDED_FUNCTION_COUNT = 7


class FirstStageOptions(NamedTuple):
    target: FirstStageTarget
    tests_curvature: bool
    learner: Learner | None


def fit_first_stage(
    sample: Sample,
    predictors: Predictors,
    sampling_unit: IntArray,
    options: FirstStageOptions,
) -> FirstStage:
    """Predict ``target`` with a spline in x beside the controls, and x from the controls."""
    target, tests_curvature, learner = options
    outcome = sample.y
    if target is FirstStageTarget.RANKS:
        outcome = compute_observation_midranks(sample.y, sample.weight)
    elif target is FirstStageTarget.QUANTILES:
        outcome = _winsorize_values(sample.y)
    y_scale = compute_binary_scale(outcome)
    response = outcome / y_scale - outcome[len(outcome) // 2] / y_scale
    x_rank = compute_x_ranks(sample)
    x_score = np.empty(len(sample))
    parallel.run_on_chunks(
        lambda rows: ndtri(x_rank[rows], out=x_score[rows]), len(sample), predictors.n_jobs
    )
    x_term = build_x_term(sample, x_rank)
    if learner:
        predictors = learner.add_predictions(predictors, [(outcome, None), (x_score, None)])

    regression = FlexibleRegression(predictors, [x_score, response])
    outcome_fit = regression.fit_target(response, x_term)
    # x is independent of the errors, so to overfit it removes bias. That costs only power, and
    # little of it if the sampling units are many.
    sampling_unit = sampling_unit.astype(np.intp)  # to which np.bincount would convert it each time
    unit_sizes = np.bincount(sampling_unit)
    penalty = Penalty.SMALLER if regression.has_many_units(unit_sizes) else Penalty.VALIDATED
    x_fit = regression.fit_target(x_score, has_link=False, penalty=penalty, is_cross_fitted=False)
    x_index = x_fit.compute_fitted_values()
    level_factors = compute_level_factors(sample, predictors.fixed_effects)
    if level_factors.size:  # weights that depend on y would put its errors into a level's mean of x
        expected = predictors._replace(weight=predictors.weight * level_factors.prod(axis=0))
        x_index = x_index + subtract_fixed_effects(x_score - x_index, expected).sum(axis=0)
    residuals = response - outcome_fit.compute_fitted_values()
    outcome_index = outcome_fit.held_out + outcome_fit.fixed_effects
    indices = [outcome_index, x_index]
    if tests_curvature:
        indices.append(_predict_slopes(sample, regression, residuals))
    scales = np.empty((2, 0))
    if target is FirstStageTarget.QUANTILES:
        scale_fit = regression.fit_target(np.abs(residuals), x_term, has_link=False)
        indices.append(scale_fit.held_out + scale_fit.fixed_effects + scale_fit.additive.mean())
        scales = np.array([scale_fit.compute_fitted_values(is_held_out=True), indices[-1]])
        scales = np.maximum(scales, constants.MIN_RELATIVE_SCALE * np.abs(residuals).mean())
        residuals += sample.y / y_scale - outcome / y_scale
    elif len(predictors.fixed_effects):
        residuals /= np.sqrt(compute_residual_shares(predictors.fixed_effects, sample.weight))

    functions = _build_functions(indices, predictors.n_jobs)
    nested_mask = find_nested_effects(predictors.fixed_effects, sampling_unit)
    between_unit_share = (
        0.0 if nested_mask.any() else _compute_between_share(indices, sampling_unit, unit_sizes)
    )
    return FirstStage(
        target=target,
        functions=functions,
        fixed_effects=predictors.fixed_effects,
        level_factors=level_factors,
        outcome=outcome,
        control_effect=y_scale * (outcome_index - np.mean(sample.weight * outcome_index)),
        residuals=y_scale * residuals,
        scales=y_scale * scales,
        between_unit_share=between_unit_share,
        is_nested=nested_mask,
        unit_count=int(np.count_nonzero(unit_sizes)),
    )


def _predict_slopes(
    sample: Sample, regression: FlexibleRegression, residuals: FloatArray
) -> FloatArray:
    """Predict how the slope in x varies with the controls, by the R-learner.

    A slope that follows a control looks like curvature, if that control predicts x or its spread.
    """
    x = sample.adjustment_x / compute_binary_scale(sample.adjustment_x)
    x = _winsorize_values(x - x[len(x) // 2])
    x -= regression.fit_target(x, has_link=False).compute_fitted_values()
    x[x == 0] = np.finfo(float).eps
    slopes = residuals / x
    predictors = regression.predictors._replace(
        fixed_effects=regression.predictors.fixed_effects[:0], weight=sample.weight * x * x
    )
    products = residuals * x
    return FlexibleRegression(predictors, [products]).fit_target(slopes, has_link=False).held_out


def compute_x_ranks(sample: Sample) -> FloatArray:
    tie_counts = np.diff(find_run_boundaries(sample.adjustment_x))
    ranks = compute_midranks(tie_counts)
    return ranks if len(ranks) == len(sample) else ranks.repeat(tie_counts)


def build_x_term(sample: Sample, x_rank: FloatArray) -> AdditiveTerm:
    """Return a line in x plus a linear spline in its rank."""
    variables = [x_rank, sample.adjustment_x]
    marginals = Marginals(np.array([_take_summary_rows(values) for values in variables]))
    return AdditiveTerm(variables, marginals.build_spline(0, list_fine_knot_levels(len(sample))))


def compute_residual_shares(fixed_effects: IntArray, weight: FloatArray) -> FloatArray:
    """Return one minus each observation's approximate leverage in the fixed effects."""
    share = np.ones(len(weight))
    for codes in fixed_effects:
        share *= 1 - weight / sum_by_code(codes, weight).take(codes)
    return np.maximum(share, 1 - constants.MAX_LEVERAGE)


def find_nested_effects(fixed_effects: IntArray, sampling_unit: IntArray) -> BoolArray:
    """Mark the fixed effects of which each level lies within one sampling unit."""
    return np.array([is_nested(codes, sampling_unit) for codes in fixed_effects], bool)


def _take_summary_rows(values: FloatArray) -> FloatArray:
    """Return a systematic subsample that has the first and the last value."""
    return values[
        np.linspace(
            0, len(values) - 1, min(len(values), constants.FIRST_STAGE_SUMMARY_ROWS)
        ).astype(int)
    ]


def _winsorize_values(values: FloatArray) -> FloatArray:
    tail = constants.FIRST_STAGE_TAIL_SHARE
    return np.clip(values, *np.quantile(_take_summary_rows(values), [tail, 1 - tail]))


def _build_functions(indices: list[FloatArray], n_jobs: int | None) -> FloatArray:
    """Return a constant, the standardized indices, and the functions of `_fill_functions`."""
    functions = np.empty((1 + len(indices) + BOUNDED_FUNCTION_COUNT, len(indices[0])))
    summaries = np.array([_take_summary_rows(index) for index in indices])
    mean, sd = summaries.mean(axis=1), summaries.std(axis=1)
    inverse_sd = 1 / np.where(sd > 1e-12, sd, np.inf)

    def fill_rows(rows: slice) -> None:
        functions[0, rows] = 1
        for j, index in enumerate(indices):
            np.multiply(index[rows] - mean[j], inverse_sd[j], out=functions[1 + j, rows])
        _fill_functions(functions[1, rows], functions[2, rows], rows.start, bounded_functions)

    bounded_functions = functions[-BOUNDED_FUNCTION_COUNT:]
    parallel.run_on_chunks(fill_rows, functions.shape[1], n_jobs)
    return functions


@compile_loop
def _fill_functions(
    outcome_index: FloatArray, x_index: FloatArray, start: int, out: FloatArray
) -> None:
    """Write m, t, mt, t², m², t³ and m³, for bounded transformations m and t of the indices."""
    m, t = out[0, start:], out[1, start:]
    for i in range(len(x_index)):
        m[i] = outcome_index[i] / np.sqrt(1 + outcome_index[i] ** 2)
        t[i] = x_index[i] / np.sqrt(1 + x_index[i] ** 2)
    for j, (left, right) in enumerate(((0, 1), (1, 1), (0, 0), (3, 1), (4, 0))):
        product, left_factor, right_factor = (
            out[2 + j, start:],
            out[left, start:],
            out[right, start:],
        )
        for i in range(len(x_index)):
            product[i] = left_factor[i] * right_factor[i]


def _compute_between_share(
    indices: list[FloatArray], sampling_unit: IntArray, unit_sizes: IntArray
) -> float:
    """Return the largest share of an index's variance that lies between the sampling units."""
    sizes = np.maximum(unit_sizes, 1)
    shares = []
    for index in indices:
        centered = index - index.mean()
        totals = sum_by_code(sampling_unit, centered)
        shares.append(
            np.sum(totals**2 / sizes) / max(compute_dot_product(centered, centered), 1e-300)
        )
    return float(min(max(shares), 1))

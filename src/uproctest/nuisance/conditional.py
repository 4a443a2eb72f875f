"""Controls that may enter in any way: the default. The windows' regressions hold them fixed."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from uproctest._utils.arrays import FloatArray, IntArray
from uproctest.covariance import CovarianceEstimator, MultiplierAssignment
from uproctest.grid.binning import BinnedSample
from uproctest.kernels.first_stage import FirstStage, FirstStageTarget
from uproctest.nuisance import additivity, linear_fit
from uproctest.nuisance.doubly_robust import compute_pseudo_outcome
from uproctest.nuisance.first_stage.folds import assign_folds
from uproctest.nuisance.first_stage.indices import FirstStageOptions, fit_first_stage
from uproctest.nuisance.first_stage.learner import Learner
from uproctest.nuisance.first_stage.regression import Predictors, select_training_rows
from uproctest.nuisance.identity import FixedFit
from uproctest.nuisance.partially_linear import PartiallyLinearModel
from uproctest.process.nuisance_protocol import AdjustedSample, NuisanceFit, NuisanceModel
from uproctest.sample import Sample


class ConditionalOptions(NamedTuple):
    target: FirstStageTarget | None  # None if no kernel needs a first stage
    tests_curvature: bool
    learner: Learner | None
    n_jobs: int | None


@dataclass
class ConditionalModel(NuisanceModel):
    """A first stage that is already fitted. Its error has no first-order effect on any cell."""

    sample: Sample
    covariance: CovarianceEstimator
    adjusted: AdjustedSample

    couples_windows = False

    def __post_init__(self) -> None:
        """A bin would mix the levels that each window absorbs."""
        first_stage = self.adjusted.first_stage
        self.supports_binning = first_stage is None or not len(first_stage.fixed_effects)

    def fit_outcome(self, binned: BinnedSample, x_blocks: MultiplierAssignment) -> NuisanceFit:
        adjusted, inflation = self.adjusted, self.adjusted.residual_inflation
        if isinstance(inflation, np.ndarray):
            inflation = np.sqrt(binned.average_by_bin(inflation**2, self.sample))
        return FixedFit(adjusted._replace(residual_inflation=inflation))

    def assume_additivity(self) -> NuisanceModel:
        """Return the model y = f(x) + g(controls) + ε, with g estimated by the first stage."""
        first_stage = self.adjusted.first_stage
        assert first_stage is not None
        sample = additivity.add_index_controls(self.sample, first_stage)
        return PartiallyLinearModel(sample, self.covariance, None)


def build_conditional_model(
    sample: Sample, covariance: CovarianceEstimator, options: ConditionalOptions
) -> ConditionalModel:
    """Fit the first stage, after replacing any treatment by its pseudo-outcome."""
    target, tests_curvature, learner, n_jobs = options
    linear_fit.require_identified(
        sample, covariance, select_training_rows(sample.weight, _stack_fixed_effects(sample))
    )
    estimate_coefficients = partial(linear_fit.estimate_coefficients, sample, covariance)
    inflation: FloatArray | float = 1.0
    if sample.treated is not None:
        sample, rows, inflation = compute_pseudo_outcome(
            sample, _build_predictors(sample, learner, n_jobs), covariance.sampling_unit, learner
        )
        if len(rows) < covariance.row_count:
            covariance = covariance.take_rows(rows)
    adjusted = AdjustedSample(sample, inflation, estimate_coefficients=estimate_coefficients)
    if target is not None:
        predictors = _build_predictors(sample, learner, n_jobs)
        if sample.design.pairing is not None and target is not FirstStageTarget.QUANTILES:
            # Every control of a wide table is constant in a row, so its rows are compared exactly.
            pairing = np.unique(sample.design.pairing, return_inverse=True)[1]
            predictors = predictors._replace(fixed_effects=pairing[None].astype(np.int32))
        stage_options = FirstStageOptions(target, tests_curvature, learner)
        first_stage = fit_first_stage(sample, predictors, covariance.sampling_unit, stage_options)
        test_additivity = partial(
            _test_additivity, sample, covariance, predictors, first_stage, stage_options
        )
        adjusted = adjusted._replace(first_stage=first_stage, test_additivity=test_additivity)
    unpaired = replace(sample, design=sample.design._replace(pairing=None))
    return ConditionalModel(
        sample if target is None else unpaired,
        covariance.specialize_for_regressor(sample.x),
        adjusted,
    )


def _test_additivity(
    sample: Sample,
    covariance: CovarianceEstimator,
    predictors: Predictors,
    first_stage: FirstStage,
    options: FirstStageOptions,
) -> float:
    """Return the p-value of additivity. Ranks turn at one x if either they or y are additive."""
    pvalue = additivity.compute_pvalue(sample, covariance, first_stage)
    if options.target is FirstStageTarget.RANKS:
        options = options._replace(target=FirstStageTarget.MEAN)
        first_stage = fit_first_stage(sample, predictors, covariance.sampling_unit, options)
        pvalue = max(pvalue, additivity.compute_pvalue(sample, covariance, first_stage))
    return pvalue


def _build_predictors(sample: Sample, learner: Learner | None, n_jobs: int | None) -> Predictors:
    """The default learner's folds are fixed, so that the statistic does not depend on the seed."""
    assert sample.controls is not None
    fold = assign_folds(sample.design, len(sample), learner.seed if learner else 0)
    return Predictors(
        sample.controls.values, _stack_fixed_effects(sample), sample.weight, fold, n_jobs
    )


def _stack_fixed_effects(sample: Sample) -> IntArray:
    assert sample.controls is not None
    effects = sorted(sample.controls.fixed_effects, key=np.max)
    return np.array(effects, np.int32).reshape(len(effects), len(sample))

"""Nuisance models: controls, fixed effects and treatments."""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from uproctest.covariance import CovarianceEstimator
from uproctest.kernels.base import Kernel
from uproctest.kernels.first_stage import FirstStageTarget
from uproctest.nuisance.identity import IdentityModel
from uproctest.nuisance.treatment import build_treatment_contrast
from uproctest.process.nuisance_protocol import NuisanceModel
from uproctest.sample import Sample
lazy from uproctest.nuisance.conditional import ConditionalOptions, build_conditional_model
lazy from uproctest.nuisance.first_stage.learner import Learner
lazy from uproctest.nuisance.informative_weights import absorb_informative_weights
lazy from uproctest.nuisance.partially_linear import PartiallyLinearModel


class Adjustment(StrEnum):
    """What is assumed of the controls."""

    CONDITIONAL = "conditional"  # nothing
    ADDITIVE = "additive"  # y = f(x) + g(controls) + ε; only for a fitted curve
    LINEAR = "linear"  # g is linear too


class NuisanceOptions(NamedTuple):
    adjustment: Adjustment
    learner: Learner | None
    n_jobs: int | None


def create_nuisance_model(
    sample: Sample,
    covariance: CovarianceEstimator,
    kernels: Sequence[Kernel],
    options: NuisanceOptions,
) -> NuisanceModel:
    """Return the model for the controls and the treatment of ``sample``, if it has any."""
    adjustment, learner, n_jobs = options
    if sample.controls is not None and adjustment is not Adjustment.LINEAR:
        is_additive = adjustment is Adjustment.ADDITIVE
        targets = (kernel.first_stage_target for kernel in kernels)
        target = FirstStageTarget.MEAN if is_additive else next(filter(None, targets), None)
        tests_curvature = any(kernel.requirements.min_distinct_x > 2 for kernel in kernels)
        model = build_conditional_model(
            sample, covariance, ConditionalOptions(target, tests_curvature, learner, n_jobs)
        )
        return model.assume_additivity() if is_additive else model

    has_effects = sample.controls is not None and bool(sample.controls.fixed_effects)
    if sample.treated is not None or (has_effects and all(k.is_linear_in_y for k in kernels)):
        sample = absorb_informative_weights(sample, covariance)
    treatment = None
    base: NuisanceModel
    if sample.treated is None:
        if all(kernel.conditions_on_x for kernel in kernels):
            covariance = covariance.specialize_for_regressor(sample.x)
        base = IdentityModel(sample, covariance)
    else:
        min_segments = max(kernel.requirements.min_distinct_x for kernel in kernels)
        base = treatment = build_treatment_contrast(sample, covariance, min_segments)
    if sample.controls is None:
        return base
    return PartiallyLinearModel(base.sample, base.covariance, treatment)

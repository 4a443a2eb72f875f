"""The additive model y = f(x) + g(controls) + ε, for results that need a single curve."""

from dataclasses import replace

import numpy as np
import scipy

from uproctest._utils.arrays import FloatArray
from uproctest.covariance import CovarianceEstimator
from uproctest.kernels.first_stage import FirstStage
from uproctest.nuisance import linear_fit
from uproctest.nuisance.first_stage.indices import compute_x_ranks
from uproctest.sample import Sample


def add_index_controls(sample: Sample, first_stage: FirstStage) -> Sample:
    """Add both indices to the controls: that of y is g, and that of x offsets the error in g."""
    return _add_controls(sample, first_stage.main_indices)


def compute_pvalue(
    sample: Sample, covariance: CovarianceEstimator, first_stage: FirstStage
) -> float:
    """Return the p-value of the Wald test that neither index interacts with a quadratic in x."""
    position = 2 * compute_x_ranks(sample) - 1
    interactions = (first_stage.main_indices[:, None] * [position, position**2]).reshape(
        -1, len(sample)
    )
    sample = replace(sample, y=first_stage.outcome)
    extended = _add_controls(_add_controls(sample, first_stage.functions[1:]), interactions)
    estimates, matrix, df = linear_fit.estimate_last_coefficients(
        extended, covariance, len(interactions)
    )
    if not len(estimates):
        return 1.0
    statistic = estimates @ np.linalg.pinv(matrix, hermitian=True) @ estimates / len(estimates)
    return float(scipy.special.fdtrc(len(estimates), min(df, len(sample)), max(statistic, 0)))


def _add_controls(sample: Sample, columns: FloatArray) -> Sample:
    """Append generated controls, which have no names."""
    assert sample.controls is not None
    return replace(
        sample, controls=replace(sample.controls, values=(*sample.controls.values, *columns))
    )

"""What a first stage gives to the kernels that condition on the controls."""

from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from uproctest._utils.arrays import BoolArray, FloatArray, IntArray


class FirstStageTarget(Enum):
    """The feature of y given x and the controls that the first stage predicts."""

    MEAN = auto()
    RANKS = auto()  # the mean of the mid-ranks of y
    QUANTILES = auto()  # a robust location, and a scale


class FirstStage(NamedTuple):
    """Predictions from the controls. The arrays have a last axis of observations."""

    target: FirstStageTarget
    functions: FloatArray  # of the controls alone: a constant, then in order of importance
    fixed_effects: IntArray  # the level codes of each, with the most levels last
    level_factors: FloatArray  # of the weights, from `compute_level_factors`
    outcome: FloatArray  # y, its mid-ranks or, for quantiles, y winsorized
    control_effect: FloatArray  # the centered part of the outcome's prediction that is not x's
    # Of the outcome, corrected for their shrinkage by the fixed effects; for quantiles, plain of y.
    residuals: FloatArray
    # For quantiles, the mean absolute residual given x and the controls, and given the controls.
    scales: FloatArray
    between_unit_share: float  # of the variance of ``functions``, between the sampling units
    is_nested: BoolArray  # for each fixed effect, whether each level lies in one sampling unit
    unit_count: int

    @property
    def main_indices(self) -> FloatArray:
        """The standardized predictions of the outcome and of x."""
        return self.functions[1:3]

    def remove_control_effect(self, y: FloatArray) -> FloatArray:
        """Return y less `control_effect` or, for ranks, its values in the order that is left."""
        if self.target is not FirstStageTarget.RANKS:
            return y - self.control_effect
        adjusted = np.empty(len(y))
        adjusted[np.argsort(self.outcome - self.control_effect, kind="stable")] = np.sort(y)
        return adjusted

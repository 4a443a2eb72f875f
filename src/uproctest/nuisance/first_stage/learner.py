"""The cross-fitted predictions of a user's scikit-learn regressor.

They are combined with the default first stage by least squares (stacking), so that a learner adds
what the default misses.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
lazy from sklearn.base import BaseEstimator, clone, is_regressor

from uproctest import constants
from uproctest._utils.arrays import BoolArray, FloatArray
from uproctest.exceptions import InsufficientDataError
from uproctest.nuisance.first_stage.regression import Predictors


class Learner(NamedTuple):
    """A regressor that is never fitted itself, and the seed for its copies and its folds."""

    regressor: Any
    seed: int

    def add_predictions(
        self,
        predictors: Predictors,
        targets: Sequence[tuple[FloatArray, BoolArray | None]],
    ) -> Predictors:
        """Predict each target, from a fit on the rows of its mask, if it has one."""
        columns = [*predictors.controls]
        for codes in predictors.fixed_effects:
            if codes.max() < constants.LEARNER_MAX_LEVELS:
                columns += [codes == level for level in range(codes.max() + 1)]
        if not columns:
            return predictors
        inputs = np.column_stack(columns).astype(float)
        predictions = [
            self._predict_held_out(inputs, target, predictors.fold, mask)
            for target, mask in targets
        ]
        return predictors._replace(learned=predictions)

    def _predict_held_out(
        self, inputs: FloatArray, target: FloatArray, fold: np.ndarray, mask: BoolArray | None
    ) -> FloatArray:
        prediction = np.empty(len(target))
        for index in np.unique(fold):
            is_training = fold != index if mask is None else (fold != index) & mask
            if not is_training.any():
                raise InsufficientDataError(
                    "learner must have observations to fit in at least two folds, for each value "
                    "of any treatment; got one. Omit learner"
                )
            model = clone(self.regressor)
            seeds = {
                name: self.seed % 2**32
                for name, value in model.get_params().items()
                if name.endswith("random_state") and value is None
            }
            model.set_params(**seeds).fit(inputs[is_training], target[is_training])
            prediction[fold == index] = np.ravel(model.predict(inputs[fold == index]))
        if count := np.count_nonzero(~np.isfinite(prediction)):
            raise ValueError(f"learner must predict finite numbers; got {count:,} that are not")
        return prediction


def validate_learner(regressor: Any, seed: int) -> Learner:
    if not (isinstance(regressor, BaseEstimator) and is_regressor(regressor)):
        raise TypeError(
            "learner must be an instance of a scikit-learn regressor, such as "
            f"HistGradientBoostingRegressor(); got {regressor!r}"
        )
    return Learner(regressor, seed)

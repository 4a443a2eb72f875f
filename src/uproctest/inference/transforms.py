"""Normalizing transforms: each maps a statistic to the normal quantile of its tail probability."""

import numpy as np

from uproctest import constants
from uproctest._utils.arrays import FloatArray

UNIFORM_KURTOSIS = -1.2  # the minimum excess kurtosis of a symmetric unimodal distribution


def apply_hall_transform(t: FloatArray, adverse_skewness: FloatArray) -> FloatArray:
    """Correct a studentized t for skewness, after Hall (1992).

    To first order this subtracts ``adverse_skewness (2t² + 1) / 6``. It never raises t.
    """
    adverse_skewness = np.maximum(adverse_skewness, 1e-12)
    return 1.5 / adverse_skewness * np.log1p(adverse_skewness * t / 1.5) - adverse_skewness / 6


def apply_kurtosis_correction(z: FloatArray, excess_kurtosis: FloatArray | float) -> FloatArray:
    """Return the normal quantile of z ≥ 0, given its fourth cumulant.

    It is matched by Pearson's type II (bounded, if it is negative) or type VII (Student's t).
    """
    excess_kurtosis = np.maximum(excess_kurtosis, UNIFORM_KURTOSIS)
    squared_support = -6 / np.where(np.abs(excess_kurtosis) < 1e-9, 1e-9, excess_kurtosis) - 2
    return np.sqrt(
        (1.5 - squared_support)
        * np.log1p(-np.minimum(z * z / squared_support, constants.PEARSON_SUPPORT_CLIP))
    )

"""Whether a regressor persists from each period of a panel to the next.

Serially correlated errors bias a standard error only if the regressor is serially correlated too.
The test does not use y, so choosing a covariance estimator by it does not distort a p-value.
"""

from typing import NamedTuple

import numpy as np
lazy from scipy.special import stdtr

from uproctest._utils.arrays import FloatArray, IntArray, sum_by_code
from uproctest._utils.ranks import compute_observation_midranks


class Persistence(NamedTuple):
    autocovariance: float = 0.0
    pvalue: float = 1.0  # against a positive autocovariance


def estimate_persistence(x: FloatArray, entity: IntArray, period: IntArray) -> Persistence:
    """Use the ranks of ``x``, less their means by the codes ``entity`` and ``period``.

    There is no persistence unless the two codes identify the rows.
    """
    period_count = int(period.max()) + 1
    key = entity.astype(np.int64) * (period_count + 1) + period  # a gap separates the entities
    order = np.argsort(key)
    steps = np.diff(key[order])
    if period_count <= 2 or steps.min() != 1:
        return Persistence()
    residuals = compute_observation_midranks(x)
    for codes in (period, entity):
        residuals -= (sum_by_code(codes, residuals) / np.maximum(np.bincount(codes), 1))[codes]
    earlier, later = order[:-1][steps == 1], order[1:][steps == 1]
    products = residuals[earlier] * residuals[later]
    # A t test across the pairs of adjacent periods allows for correlation between the entities.
    totals = sum_by_code(period[earlier], products, period_count - 1)
    stderr = max(totals.std(ddof=1) / np.sqrt(len(totals)), 1e-20)
    return Persistence(products.mean(), stdtr(len(totals) - 1, -totals.mean() / stderr))

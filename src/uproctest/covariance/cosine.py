"""Long-run covariance from low-frequency cosine transforms of period totals (Müller 2007)."""

import numpy as np
lazy from scipy.fft import dct

from uproctest._utils.arrays import FloatArray, IntArray, sum_by_code
from uproctest.covariance import spectrum


def estimate_cosine_covariance(
    influence: FloatArray, period_index: IntArray
) -> tuple[FloatArray, float]:
    """Return the covariance matrix of ``influence.sum(axis=1)``, and its degrees of freedom.

    The spectral model gives the variances. The correlations are those of the slowest transforms: as
    many as it has degrees of freedom, and two for each statistic, so that they have full rank.
    """
    totals = np.array([sum_by_code(period_index, values - values.mean()) for values in influence])
    period_count = totals.shape[1]
    if period_count == 1:
        return np.zeros((len(totals), len(totals))), 1.0
    unit = np.maximum(np.abs(totals).max(axis=1), 1e-300)
    transforms = dct(totals / unit[:, None], norm="ortho")
    variance, inverse_df = spectrum.estimate_long_run_variance(transforms)
    imbalance = np.sum(np.bincount(period_index) ** 2.0) / len(period_index) ** 2 - 1 / period_count
    df = max(1 / (inverse_df[totals.any(axis=1)].max(initial=1 / period_count) + imbalance), 1)
    cosines = transforms[:, 1 : max(round(df), 2 * len(totals)) + 1]
    norms = np.maximum(np.linalg.norm(cosines, axis=1), 1e-300)
    root = cosines / norms[:, None] * (unit * np.sqrt(period_count * variance))[:, None]
    return root @ root.T, df

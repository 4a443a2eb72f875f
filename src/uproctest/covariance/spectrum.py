"""The one model of serially correlated errors: a family of spectra, weighted by their likelihood.

Transform j of a series is its product with a cosine of j half-waves. The slowest transforms are
nearly independent and normal, with the spectrum as their variances (Müller and Watson 2008). Only
they are modelled, so that a season or other short-run dynamics cannot bias the model.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
lazy from scipy.special import ndtri, softmax

from uproctest import constants
from uproctest._utils.arrays import FloatArray
from uproctest._utils.distributions import convert_t_to_z, convert_z_to_t

# The family of spectra. An AR(1) plus white noise has a knee, the transform from which its spectrum
# falls, and a crossover, from which the white noise is the larger part. The first in each list, and
# the second sum, have short memory.
FRACTIONAL_ORDERS = (0, 1, 0.25, 0.5, 0.75)
KNEES_AND_CROSSOVERS = (
    (54, 64), (54, 256), (18, 64), (18, 256), (6, 16), (6, 64), (6, 256), (2, 4),
)  # fmt: skip
RANDOM_WALK = 1  # its index
NEGLIGIBLE_PROBABILITY = 1e-6
QUANTILE_ITERATIONS = 10


class SpectrumFamily(NamedTuple):
    density: FloatArray  # spectra × transforms from 0, up to scale. Entry 0 repeats entry 1.
    log_weight: FloatArray  # the log prior, plus the likelihood's term that is free of the data


class StudentVariance(NamedTuple):
    """A variance estimate with which a statistic has about Student's distribution."""

    variance: FloatArray
    inverse_df: FloatArray


@cache
def build_family(cosine_count: int) -> SpectrumFamily:
    """Return fractional noise from white noise to a random walk, and AR(1)s plus white noise."""
    j = np.maximum(np.arange(cosine_count + 1.0), 1)
    fractional = [j ** (-2 * d) for d in FRACTIONAL_ORDERS]
    sums = [1 + (k**2 + c**2) / (k**2 + j**2) for k, c in KNEES_AND_CROSSOVERS]
    density = np.array(fractional + sums)
    prior = np.ones(len(density))
    prior[[0, len(fractional), len(fractional) + 1]] = constants.SHORT_MEMORY_ODDS
    prior[RANDOM_WALK] = constants.RANDOM_WALK_ODDS
    return SpectrumFamily(density, np.log(prior) - np.log(density[:, 1:]).sum(axis=1) / 2)


def count_cosines(transforms: FloatArray) -> int:
    """Return the number of slow transforms to model, given all from 0 in the last axis.

    A season or a cycle makes the spectrum rise again. The model then ends at half of that
    frequency, where a seasonal autoregression has its trough. A peak must also exceed the median
    transform, so that the end of a chance trough does not count.
    """
    period_count, band = transforms.shape[-1], constants.SPECTRUM_BAND_SIZE
    count = period_count // constants.PERIODS_PER_COSINE
    count = min(max(count, constants.MIN_COSINE_COUNT), constants.MAX_COSINE_COUNT)
    squares = np.atleast_2d(transforms)[:, 1 : 2 * count + band] ** 2
    squares = squares.sum(axis=0)
    power = np.append(0, np.cumsum(squares))
    stop = np.arange(3 * band, len(power))
    earlier = (power[stop - band] - power[stop - 3 * band]) / 2
    reference = np.maximum(earlier, band * np.median(squares))
    peaks = stop[power[stop] - power[stop - band] > constants.SPECTRUM_PEAK_RATIO * reference]
    return int(min(period_count - 1, count, *peaks[:1] // 2))


def estimate_long_run_variance(transforms: FloatArray, skipped_count: int = 0) -> StudentVariance:
    """Return the spectrum at zero of each row of ``transforms``, which are those from 0.

    The first ``skipped_count`` after transform 0 are not used.
    """
    cosine_count = count_cosines(transforms)
    family = build_family(cosine_count)
    used = slice(1 + skipped_count, cosine_count + 1)
    df = cosine_count - skipped_count
    scale = np.maximum(transforms[:, used] ** 2 @ (1 / family.density[:, used]).T / df, 1e-300)
    log_weight = family.log_weight + np.log(family.density[:, 1 : used.start]).sum(axis=1) / 2
    probability = softmax(log_weight - df / 2 * np.log(scale), axis=1)
    return match_student(probability, scale * family.density[:, 0], 1 / df, share=1.0)


def match_student(
    probability: FloatArray,
    variances: FloatArray,
    inverse_dfs: FloatArray | float,
    share: FloatArray | float,
) -> StudentVariance:
    """Approximate a mixture of Student distributions, which are statistics × components, by one.

    Its degrees of freedom match the variance of the log of the variance (Satterthwaite's method).
    Its scale matches the quantile that decides the test, for a window with this ``share`` of the
    sample.
    """
    log_sd = np.log(np.maximum(variances, 1e-300)) / 2
    mean_log_sd = np.vecdot(probability, log_sd)
    deviations = log_sd - mean_log_sd[:, None]
    widest_zvalue = -ndtri(constants.REFERENCE_LEVEL / 2)
    zvalue = np.broadcast_to(widest_zvalue * np.sqrt(1 - np.log(share)), len(log_sd))
    # With fewer than z² degrees of freedom, the scale would be far below the matched quantile, and
    # any smaller statistic would get nearly the same z.
    within = np.vecdot(probability, inverse_dfs + 0 * log_sd)
    inverse_df = within + np.vecdot(probability, 2 * deviations**2)
    inverse_df = np.minimum(inverse_df, np.maximum(within, zvalue**-2))
    log_quantiles = deviations + np.log(convert_z_to_t(zvalue[:, None], inverse_dfs))
    is_relevant = probability > NEGLIGIBLE_PROBABILITY
    low = np.where(is_relevant, log_quantiles, np.inf).min(axis=1)
    high = np.where(is_relevant, log_quantiles, -np.inf).max(axis=1)
    # Bisection, in single precision for speed.
    inverse_sd = np.exp(-np.clip(deviations, -20, 20, dtype=np.float32))
    probability, single_inverse_dfs = (
        np.asarray(v, np.float32) for v in (probability, inverse_dfs)
    )
    target = _approximate_tail(zvalue)
    for _ in range(QUANTILE_ITERATIONS):
        middle = (low + high) / 2
        t = np.exp(np.clip(middle, -20, 20, dtype=np.float32))[:, None] * inverse_sd
        tails = _approximate_tail(convert_t_to_z(t, single_inverse_dfs))
        is_beyond = np.einsum("...j,...j", probability, tails) < target
        low, high = np.where(is_beyond, low, middle), np.where(is_beyond, middle, high)
    variance = np.exp(2 * mean_log_sd + low + high) / convert_z_to_t(zvalue, inverse_df) ** 2
    return StudentVariance(variance, inverse_df)


def _approximate_tail(z: FloatArray) -> FloatArray:
    """Return the normal tail up to a factor, within 0.3% (Börjesson and Sundberg 1979)."""
    square = np.minimum(z * z, 120)
    return np.exp(-square / 2) / (0.661 * z + 0.339 * np.sqrt(square + 5.51))

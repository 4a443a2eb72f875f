"""The noise of one series, and the variance of a weighted sum of it.

The trend is a line in the rank of x. With small prior odds, it also has one step, one bump or a
polynomial, so that a violation need not count as noise. Those odds are lowest for the widest
window, where the line itself is the violation. No trend and no spectrum is selected: each pair is
weighted by its likelihood.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev
lazy from scipy.fft import dct, idct, irfft, rfft
lazy from scipy.sparse import csr_array
lazy from scipy.special import softmax

from uproctest import constants
from uproctest._utils.arrays import FloatArray, IntArray, sum_by_code
from uproctest.covariance import spectrum

ROUNDING_TOLERANCE = 1e-14  # a smaller share of a sum of squares is rounding error


class _Posterior(NamedTuple):
    """The last axis has one entry for each spectrum."""

    log_weight: FloatArray
    log_scale: FloatArray  # of the spectrum
    inverse_df: FloatArray  # of that scale

    def average_trends(self) -> _Posterior:
        """Merge the trends along the first axis. The spread of their scales lowers the df."""
        probability, log_total = _normalize_log_weights(self.log_weight)
        log_scale = np.sum(probability * self.log_scale, axis=0)
        inverse_dfs = self.inverse_df + (self.log_scale - log_scale) ** 2 / 2
        inverse_df = np.minimum(np.sum(probability * inverse_dfs, axis=0), 1)
        return _Posterior(log_total, log_scale, inverse_df)

    def apply_trend_odds(self, share: FloatArray) -> _Posterior:
        """Return windows × spectra, from (line, other trends) × spectra and each window's share."""
        log_odds = np.log(constants.NONLINEAR_TREND_ODDS / share)
        log_weight, log_scale, inverse_df = (field[:, None] for field in self)
        log_weight = log_weight + np.array([0 * log_odds, log_odds])[..., None]
        return _Posterior(log_weight, log_scale, inverse_df).average_trends()


class SeriesNoise(NamedTuple):
    """The slow part of the noise has a model, and the fast part its sample autocovariance."""

    posterior: _Posterior  # (line, other trends) × spectra
    cosines: FloatArray  # time blocks × the slow transforms from 0
    fast_part: FloatArray  # for each period
    fast_autocovariance: FloatArray
    variance: float  # of a period, about the trend
    long_run_variance: float

    def estimate_sum_variances(
        self, weights: csr_array, gap_squares: FloatArray, share: FloatArray
    ) -> spectrum.StudentVariance:
        """Return the variance of ``weights @ noise``, for sums × periods.

        ``gap_squares`` adds up, over the missing periods, the square of a sum's weight before each.
        ``share`` is the part of the sample in each sum.
        """
        period_count, (block_count, transform_count) = len(self.fast_part), self.cosines.shape
        blocks = _assign_blocks(weights.indices, period_count, block_count)
        by_block = csr_array((weights.data, blocks, weights.indptr), (len(share), block_count))
        family = spectrum.build_family(transform_count - 1)
        gains = (by_block @ self.cosines) ** 2 @ family.density.T
        gains[:, spectrum.RANDOM_WALK] += gap_squares * (np.pi / period_count) ** 2
        log_weight, log_scale, inverse_df = self.posterior.apply_trend_odds(share)
        slow = gains * np.exp(log_scale)
        variances = slow + _compute_quadratic_forms(weights, self.fast_autocovariance)[:, None]
        slow_share = slow / np.maximum(variances, 1e-300)
        fast_inverse_df = np.minimum(share, 1 / transform_count)[:, None]
        inverse_dfs = slow_share**2 * inverse_df + (1 - slow_share) ** 2 * fast_inverse_df
        return spectrum.match_student(softmax(log_weight, axis=1), variances, inverse_dfs, share)


def fit_series_noise(values: FloatArray, rank: FloatArray) -> SeriesNoise | None:
    """Fit ``values`` in time order, given the ``rank`` of x. Return None if a line fits exactly."""
    period_count, centered_rank = len(values), 2 * (rank - rank.mean())
    centered = values - values.mean()
    slope = np.sum(centered * centered_rank) / max(np.sum(centered_rank**2), 1e-300)
    residuals = centered - slope * centered_rank
    if np.sum(residuals**2) <= ROUNDING_TOLERANCE**2 * period_count * np.sum(centered**2):
        return None
    transforms = dct(residuals, norm="ortho")
    cosine_count = spectrum.count_cosines(transforms)
    cosines = _tabulate_cosines(period_count, cosine_count)

    # A trend's functions are taken as constant in each narrow bin of the rank of x.
    rank_bin = (rank * constants.TREND_BIN_COUNT).astype(np.intp)
    bin_sizes = np.bincount(rank_bin, minlength=constants.TREND_BIN_COUNT)
    bin_rank, bin_mean = (
        sum_by_code(rank_bin, column, len(bin_sizes)) / np.maximum(bin_sizes, 1)
        for column in (centered_rank, residuals)
    )
    blocks = _assign_blocks(np.arange(period_count), period_count, len(cosines))
    counts = csr_array((np.ones(period_count), (rank_bin, blocks)), (len(bin_sizes), len(cosines)))
    degree = min(
        constants.MAX_TREND_DEGREE, cosine_count // 2, int(np.count_nonzero(bin_sizes)) - 1
    )
    polynomials = chebyshev.chebvander(bin_rank, max(degree, 1))
    posterior = _compute_posterior(
        transforms[1 : cosine_count + 1], counts @ cosines[:, 1:], polynomials[:, 1:].T
    )

    # A smooth trend would otherwise leak into the fast part, through its slopes at the ends.
    root_sizes = np.sqrt(bin_sizes)
    smooth_basis = polynomials[:, : degree // 2 + 1] * root_sizes[:, None]
    residuals -= chebyshev.chebval(
        centered_rank, np.linalg.lstsq(smooth_basis, bin_mean * root_sizes)[0]
    )
    transforms = dct(residuals, norm="ortho")
    transforms[: cosine_count + 1] = 0
    fast_part = idct(transforms, norm="ortho")
    autocovariance = (
        irfft(np.abs(rfft(fast_part, 2 * period_count)) ** 2)[:period_count] / period_count
    )

    log_weight, log_scale, _ = posterior.apply_trend_odds(np.ones(1))
    density = spectrum.build_family(cosine_count).density * np.exp(log_scale).T
    variances = [density.sum(axis=1) / period_count + autocovariance[0], density[:, 0]]
    variance, long_run_variance = np.exp(np.log(variances) @ softmax(log_weight[0]))
    return SeriesNoise(posterior, cosines, fast_part, autocovariance, variance, long_run_variance)


def _compute_posterior(
    transforms: FloatArray, bin_transforms: FloatArray, polynomials: FloatArray
) -> _Posterior:
    """Weight each spectrum and trend by the likelihood of its generalized least-squares residuals.

    ``bin_transforms`` are those of each bin's indicator. ``polynomials`` are degrees × bins. The
    result is (line, other trends) × spectra, before the prior odds of the others.
    """
    family, df = spectrum.build_family(len(transforms)), len(transforms) - 1
    root = family.density[:, 1:] ** -0.5  # spectra × transforms, which whitens them
    columns = (polynomials @ bin_transforms) * root[:, None]
    basis = np.linalg.qr(columns.mT).Q.mT
    coefficients = np.matvec(basis, transforms * root)
    residuals = transforms * root - basis[:, 0] * coefficients[:, :1]
    line_rss = np.maximum(np.vecdot(residuals, residuals), 1e-300)
    line_norm = np.maximum(np.vecdot(columns[:, 0], columns[:, 0]), 1e-300)
    log_weight = family.log_weight - np.log(line_norm) / 2 - df / 2 * np.log(line_rss)

    def compute_log_shares(explained: FloatArray) -> FloatArray:
        return np.log(np.maximum(1 - explained / line_rss, ROUNDING_TOLERANCE))

    # For each trend: its terms beyond the line and, under each spectrum, the log of the share of
    # ``line_rss`` that it leaves, and its log likelihood ratio against the line.
    term_counts = list(range(len(polynomials)))
    log_shares = [0 * line_rss, *compute_log_shares(np.cumsum(coefficients.T[1:] ** 2, axis=0))]
    log_ratios = [
        (1 + k - df) / 2 * share for k, share in zip(term_counts, log_shares, strict=True)
    ]
    shapes, log_prior = _tabulate_local_shapes()
    for functions in shapes @ bin_transforms if df > 2 else ():
        norms = functions**2 @ (root**2).T
        remainders = norms - (functions @ (basis[:, 0] * root).T) ** 2
        remainders[remainders <= 1e-9 * norms + 1e-200] = np.inf
        shares = compute_log_shares((functions @ (residuals * root).T) ** 2 / remainders)
        probability, log_ratio = _normalize_log_weights(log_prior[:, None] + (2 - df) / 2 * shares)
        term_counts.append(1)
        log_shares.append(np.sum(probability * shares, axis=0))
        log_ratios.append(log_ratio)

    terms = np.array(term_counts)[:, None]
    log_odds = -constants.TREND_ODDS_POWER * np.log(np.maximum(terms, 1))
    residual_df = np.maximum(df - terms, 1)
    trends = np.broadcast_arrays(
        log_weight + log_odds + log_ratios,
        np.log(line_rss / residual_df) + log_shares,
        1 / residual_df,
    )
    others = _Posterior._make(field[min(1, len(terms) - 1) :] for field in trends).average_trends()
    return _Posterior._make(
        np.array([field[0], other]) for field, other in zip(trends, others, strict=True)
    )


def _normalize_log_weights(log_weight: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the softmax along the first axis, and the log of the total, which it determines."""
    probability = softmax(log_weight, axis=0)
    return probability, log_weight.max(axis=0) - np.log(probability.max(axis=0))


@cache
def _tabulate_local_shapes() -> tuple[FloatArray, FloatArray]:
    """Return (steps, bumps) × shapes × bins, and a log prior, equal for each width."""
    rank = (np.arange(constants.TREND_BIN_COUNT) + 0.5) / constants.TREND_BIN_COUNT
    distances = [
        (rank - np.linspace(0, 1, int(3 / width) + 1)[:, None]) / width
        for width in 2 ** -(1 + np.arange(constants.TREND_WIDTH_COUNT) / 2)
    ]
    prior = [1 / len(rows) / len(distances) for rows in distances for _ in rows]
    distance = np.vstack(distances)
    bumps = np.exp(-2 * np.minimum(distance**2, 100))
    return np.array([np.clip(distance, -1, 1), bumps]), np.log(prior)


def _tabulate_cosines(period_count: int, cosine_count: int) -> FloatArray:
    """Return time blocks × the orthonormal cosines from 0, which are nearly constant in a block."""
    block_count = min(period_count, constants.MAX_COSINE_BLOCKS)
    unit_vectors = np.eye(block_count, cosine_count + 1)
    return idct(unit_vectors, norm="ortho", axis=0) * np.sqrt(block_count / period_count)


def _assign_blocks(period: IntArray, period_count: int, block_count: int) -> IntArray:
    return period.astype(np.int64) * block_count // period_count


def _compute_quadratic_forms(weights: csr_array, autocovariance: FloatArray) -> FloatArray:
    """Return w'Γw for each row w and the Toeplitz matrix Γ, by an FFT over the row's own span."""
    starts = weights.indptr[:-1]
    first = np.minimum.reduceat(weights.indices, starts)
    shifted = weights.copy()
    shifted.indices = weights.indices - first.repeat(np.diff(weights.indptr))
    lengths = 2 ** np.frexp(np.maximum.reduceat(shifted.indices, starts))[1]
    forms = np.empty(len(starts))
    for length in np.unique(lengths):
        rows = shifted[lengths == length]
        dense = csr_array((rows.data, rows.indices, rows.indptr), (rows.shape[0], length)).toarray()
        density = 2 * rfft(autocovariance[:length], 2 * length).real - autocovariance[0]
        density[1:-1] *= 2
        transforms = rfft(dense, 2 * length)
        forms[lengths == length] = (
            (transforms.real**2 + transforms.imag**2) @ density / (2 * length)
        )
    return np.maximum(forms, 0)

"""Null distributions, defined so that p-values and critical values always agree."""

from typing import NamedTuple, Protocol

import numpy as np
lazy from scipy.special import chdtrc, chdtri, fdtrc, fdtri, ndtr, ndtri

from uproctest import constants
from uproctest._utils.arrays import FloatArray


class NullDistribution(Protocol):
    """A statistic exceeds the critical value exactly when its p-value is at most ``alpha``."""

    def compute_pvalue(self, statistic: float) -> float: ...

    def compute_critical_value(self, alpha: float) -> float: ...


class NormalDistribution:
    """The upper tail of the standard normal distribution."""

    def compute_pvalue(self, statistic: float) -> float:
        return float(ndtr(-statistic))

    def compute_critical_value(self, alpha: float) -> float:
        return float(ndtri(1 - alpha))


class ChiSquareDistribution(NamedTuple):
    """``scale`` times χ² on ``df`` degrees of freedom."""

    df: int
    scale: float = 1.0

    def compute_pvalue(self, statistic: float) -> float:
        return float(chdtrc(self.df, statistic / self.scale))

    def compute_critical_value(self, alpha: float) -> float:
        return self.scale * float(chdtri(self.df, alpha))


class HotellingDistribution(NamedTuple):
    """Hotelling's T² in ``df`` dimensions, which is a scaled F distribution."""

    df: int
    covariance_df: float  # degrees of freedom of the covariance estimate

    def compute_pvalue(self, statistic: float) -> float:
        return float(fdtrc(self.df, self._denominator_df, statistic / self._scale))

    def compute_critical_value(self, alpha: float) -> float:
        return self._scale * float(fdtri(self.df, self._denominator_df, 1 - alpha))

    @property
    def _denominator_df(self) -> float:
        return max(self.covariance_df - self.df + 1, 1)

    @property
    def _scale(self) -> float:
        return self.df * self.covariance_df / self._denominator_df


class EmpiricalDistribution(NamedTuple):
    """The Monte Carlo distribution of ``draws``."""

    draws: FloatArray

    def compute_pvalue(self, statistic: float) -> float:
        return float(self.compute_pvalues(np.array([statistic]))[0])

    def compute_pvalues(self, statistics: FloatArray) -> FloatArray:
        """Return ``(1 + #{draws ≥ statistic}) / (1 + #draws)`` for each statistic."""
        count_below = np.searchsorted(np.sort(self.draws), statistics, side="left")
        return (1 + len(self.draws) - count_below) / (1 + len(self.draws))

    def compute_critical_value(self, alpha: float) -> float:
        attainable_pvalues = np.arange(1, len(self.draws) + 1) / (1 + len(self.draws))
        tail_count = np.count_nonzero(attainable_pvalues <= alpha)
        return float(np.sort(self.draws)[-tail_count]) if tail_count else np.inf

    def compute_monte_carlo_error(self, pvalue: float) -> float:
        """Return the standard error of ``pvalue`` that is due to the number of draws."""
        return float(np.sqrt(pvalue * (1 - pvalue) / len(self.draws)))


class EqualTailedDistribution(NamedTuple):
    """One critical value that limits the error rate in each direction to ``alpha / 2``.

    On skewed data nearly all errors have one sign, and a sample understates its own skewness.
    """

    upper: EmpiricalDistribution  # the statistic where the estimate is above the true value, else 0
    lower: EmpiricalDistribution  # the statistic in the other draws, else 0

    def compute_pvalue(self, statistic: float) -> float:
        return min(1.0, 2 * max(tail.compute_pvalue(statistic) for tail in self))

    def compute_critical_value(self, alpha: float) -> float:
        return max(tail.compute_critical_value(alpha / 2) for tail in self)


class ConservativeDistribution(NamedTuple):
    """The larger of the bootstrap's and the asymptotic p-value, or critical value.

    Beyond ``min_pvalue`` it is the asymptotic distribution, scaled up to match the bootstrap there.
    """

    bootstrap: NullDistribution
    asymptotic: NullDistribution
    min_pvalue: float  # the smallest p-value that the draws can resolve

    def compute_pvalue(self, statistic: float) -> float:
        pvalue = self.bootstrap.compute_pvalue(statistic)
        if pvalue <= self.min_pvalue:
            return self.asymptotic.compute_pvalue(statistic / self._compute_tail_scale())
        return max(pvalue, self.asymptotic.compute_pvalue(statistic))

    def compute_critical_value(self, alpha: float) -> float:
        asymptotic_value = self.asymptotic.compute_critical_value(alpha)
        if alpha <= self.min_pvalue:
            return self._compute_tail_scale() * asymptotic_value
        return max(self.bootstrap.compute_critical_value(alpha), asymptotic_value)

    def _compute_tail_scale(self) -> float:
        bootstrap_value = self.bootstrap.compute_critical_value(self.min_pvalue)
        return max(1.0, bootstrap_value / self.asymptotic.compute_critical_value(self.min_pvalue))


def calibrate_likelihood_ratio(
    draws: FloatArray, errors: FloatArray, asymptotic: ChiSquareDistribution | HotellingDistribution
) -> NullDistribution:
    """Return the null distribution of a likelihood ratio, given its bootstrap ``draws``.

    ``errors`` is each draw's estimate minus the true value. Draws that are not finite are dropped,
    because such a sample raises an error before any test.
    """
    is_finite = np.isfinite(draws)
    min_pvalue = constants.MIN_TAIL_DRAWS / (int(is_finite.sum()) + 1)
    if min_pvalue > constants.MAX_TAIL_PROBABILITY:  # too few draws to resolve any tail
        return asymptotic
    # On discrete data a draw may tie with the statistic, and rounding must not break the tie.
    draws = draws[is_finite] * (1 + 1e-9)
    is_upper = errors[is_finite] > 0
    bootstrap: NullDistribution = EmpiricalDistribution(draws)
    if asymptotic.df == 1:
        bootstrap = EqualTailedDistribution(
            EmpiricalDistribution(draws * is_upper), EmpiricalDistribution(draws * ~is_upper)
        )
    return ConservativeDistribution(bootstrap, asymptotic, min_pvalue)

"""The protocol of the covariance estimators, and the delete-one jackknife that they adjust.

A row is an observation or, in a binned sample, a bin. A window's statistic is the numerator of
its estimate, T in docs/formulas.md.
"""

from abc import abstractmethod
from collections.abc import Callable
from typing import Literal, NamedTuple, Protocol

import numpy as np

from uproctest._utils.arrays import FloatArray, IntArray, sum_by_code
from uproctest._utils.compilation import compile_loop
from uproctest.covariance.hashing import generate_random_signs

# Cap on the leverage. A unit with leverage 1 has a zero residual, so its jackknife score is 0 / 0.
MAX_JACKKNIFE_LEVERAGE = 1 - 1e-9


class WindowInfluence(NamedTuple):
    """The influence of each row on each window's statistic, as windows × rows CSR matrices.

    Window c has the rows ``indices[indptr[c]:indptr[c + 1]]``. The next three fields align with
    ``indices``. The thresholds of a window share one ``linear_weight`` object and equal leverages,
    so what depends on those alone can be memoized on that object.
    """

    indptr: IntArray
    indices: IntArray  # uint32
    score: FloatArray  # the row's contribution to the statistic's error, from its own residual
    leverage: FloatArray  # in the fit that gives the residual
    linear_weight: FloatArray  # coefficient of the row's error in the statistic, up to a constant
    # For each window: 4p(1 - p) if the statistic counts a tail of probability p, and otherwise 1.
    relative_bernoulli_variance: FloatArray
    null_variance: FloatArray  # for each window, under the kernel's model for independent rows


class VarianceEstimate(NamedTuple):
    """The jackknife of each window's statistic, which deletes one sampling unit at a time.

    ``score`` aligns with `WindowInfluence.indices`. The other fields have one entry per window.
    """

    score: FloatArray  # corrected for the leverage of the row's sampling unit
    iid_variance: FloatArray  # the jackknife variance if the rows are independent
    design_effect: FloatArray  # variance under the sampling design / `iid_variance`
    inverse_df: FloatArray  # 1 / Satterthwaite degrees of freedom of the design effect
    score_skewness: FloatArray  # skewness of the statistic, from the units' scores
    inverse_effective_size: FloatArray  # Σa⁴ / (Σa²)² for linear weights a; assumes equal variances
    null_model_design_effect: FloatArray  # variance under the design / the kernel's null variance
    serial_inverse_df: FloatArray  # as `inverse_df`, from estimating a model of serial correlation
    long_run_variance_ratio: FloatArray  # long-run variance / variance; the multipliers omit it


class LinearizedOutcome(NamedTuple):
    """A value for each observation, and how a kernel's statistics depend on those values.

    For the ``kind`` "means" a statistic is the sum of its linear weights times the values. For
    "ranks" it is about proportional to that. For "tails" it counts the values beyond a threshold,
    and for "unknown" it is an arbitrary function of them.
    """

    values: FloatArray
    weight: FloatArray
    kind: Literal["means", "ranks", "tails", "unknown"]
    bin_index: IntArray | None = None  # of each observation, if the estimator's rows are bins


class BinStructure(NamedTuple):
    """The x bin and the subbin that define each bin of a binned sample."""

    x_bin: IntArray
    subbin: IntArray  # within the x bin, from `BinningRule.assign_subbins`
    x_bin_start: IntArray  # index of the first observation of each x bin
    max_units: int  # as passed to `BinningRule.assign_subbins`


class MultiplierAssignment(NamedTuple):
    """The index and the sign of each row's bootstrap multiplier.

    Independent sampling units get random signs and share multipliers (a CountSketch), so that the
    cost of a draw does not grow with their number. Dependent rows share both index and sign.
    """

    multiplier_index: IntArray
    sign: FloatArray
    multiplier_count: int
    is_ordered: bool = False  # whether `multiplier_index` is nondecreasing in x

    def take_rows(self, rows: IntArray) -> MultiplierAssignment:
        return self._replace(
            multiplier_index=self.multiplier_index.take(rows), sign=self.sign.take(rows)
        )


class BinningRule(NamedTuple):
    """How to bin a large sample so that the bins still follow the sampling scheme.

    Attributes
    ----------
    threshold
        Only a sample with more observations is binned.
    x_bin_count
        The target number of x bins.
    assign_subbins
        Returns each observation's subbin within its x bin, given the x bins' ``indptr``, the number
        of subbins requested for each, and the most sampling units that may remain after merging.
    aggregate_to_bins
        Returns the estimator whose rows are the bins.
    refines_tail_bins
        Whether x bins hold fewer observations toward the extremes of x.
    compressed_x_bin_count
        Replaces ``x_bin_count`` for a kernel that keeps several rows for each bin.
    """

    threshold: int
    x_bin_count: int
    assign_subbins: Callable[[IntArray, IntArray, int], IntArray]
    aggregate_to_bins: Callable[[BinStructure], CovarianceEstimator]
    refines_tail_bins: bool = True
    compressed_x_bin_count: int | None = None


class CovarianceEstimator(Protocol):
    """Variances and bootstrap multipliers under one sampling scheme.

    A scheme subclasses this protocol, sets ``row_count`` and implements the abstract members. The
    defaults of the others are valid for any scheme whose sampling units are independent.
    """

    row_count: int

    @property
    @abstractmethod
    def sampling_unit(self) -> IntArray:
        """The code of each row's sampling unit, which the jackknife deletes as a whole."""

    @abstractmethod
    def take_rows(self, rows: IntArray) -> CovarianceEstimator:
        """Return the estimator for a subset, with multipliers consistent across subsets."""

    @abstractmethod
    def estimate_variance(
        self, influence: WindowInfluence, iid_estimate: VarianceEstimate
    ) -> VarianceEstimate:
        """Return the estimate under this sampling scheme, given that for independent rows.

        A scheme must set both ``design_effect``, which scales the jackknife variance, and
        ``null_model_design_effect``, which scales the variance floor.
        """

    @abstractmethod
    def estimate_covariance_matrix(self, influence: FloatArray) -> tuple[FloatArray, float]:
        """Return the covariance matrix of ``influence.sum(axis=1)``, and its degrees of freedom.

        ``influence`` is a statistics × rows array.
        """

    def assign_multipliers(
        self, max_multipliers: int, x_blocks: MultiplierAssignment | None = None
    ) -> list[MultiplierAssignment]:
        """Return one assignment for each way of clustering, each with separate multipliers.

        ``x_blocks``, if offered, gives one multiplier to rows that are consecutive in x. It makes
        the score matrix sparse, and a scheme whose rows may share multipliers freely returns it.
        """
        unit = self.sampling_unit
        unit_count = int(unit.max()) + 1
        assignment = MultiplierAssignment(
            multiplier_index=unit % np.int32(max_multipliers),
            sign=generate_random_signs(unit_count)[unit],
            multiplier_count=min(unit_count, max_multipliers),
        )
        return [assignment]

    def estimate_uncorrected_variance(
        self, influence: WindowInfluence, mean: FloatArray
    ) -> FloatArray:
        """Return the variance of Chen and Kato (2020) for each window.

        By default it is that of independent rows, times the design effect.
        """
        iid_variance = sum_squared_deviations(influence, mean, self.row_count)
        return iid_variance * compute_jackknife(self, influence).design_effect

    def specialize_for_regressor(self, x: FloatArray) -> CovarianceEstimator:
        """Return the estimator to use for windows over ``x``, a sorted rows × covariates array."""
        return self

    def fit_error_model(
        self, compute_outcome: Callable[[], LinearizedOutcome]
    ) -> CovarianceEstimator:
        """Return the estimator with its error model, if it has one, fit to a kernel's outcome."""
        return self

    @property
    def binning_rule(self) -> BinningRule | None:
        """None if samples are never binned, which costs only speed."""
        return None


def compute_jackknife(
    covariance: CovarianceEstimator, influence: WindowInfluence
) -> VarianceEstimate:
    """Compute the delete-one jackknife, and let ``covariance`` adjust it for its scheme."""
    score, moments = np.empty(len(influence.indices)), np.empty((3, len(influence.indptr) - 1))
    _fill_iid_jackknife(
        influence.indptr,
        influence.score,
        influence.leverage,
        influence.linear_weight,
        score,
        moments,
    )
    iid_variance, score_skewness, inverse_effective_size = moments
    ones, zeros = np.ones(len(iid_variance)), np.zeros(len(iid_variance))
    iid_estimate = VarianceEstimate(
        score=score,
        iid_variance=iid_variance,
        design_effect=ones,
        inverse_df=zeros,
        score_skewness=score_skewness,
        inverse_effective_size=inverse_effective_size,
        null_model_design_effect=ones,
        serial_inverse_df=zeros,
        long_run_variance_ratio=ones,
    )
    return covariance.estimate_variance(influence, iid_estimate)


def sum_squared_deviations(
    influence: WindowInfluence, mean: FloatArray, row_count: int
) -> FloatArray:
    """Return Σ (score - ``mean``)² over all rows. A row outside the window has a score of zero."""
    window_sizes = np.diff(influence.indptr)
    window = np.repeat(np.arange(len(mean)), window_sizes)
    inside = sum_by_code(window, (influence.score - mean[window]) ** 2, len(mean))
    return inside + mean**2 * (row_count - window_sizes)


def compute_design_effect(variance: FloatArray, iid_estimate: VarianceEstimate) -> FloatArray:
    """Return ``variance`` over the i.i.d. variance.

    The lower bound allows for rounding error where the scores cancel exactly within each unit.
    """
    iid_variance = iid_estimate.iid_variance
    return np.maximum(variance / np.where(iid_variance > 0, iid_variance, 1), 1e-20)


def estimate_sum_covariance(terms: FloatArray) -> FloatArray:
    """Return the covariance matrix of ``terms.sum(axis=1)``, for independent columns."""
    centered = terms - terms.mean(axis=1, keepdims=True)
    return centered @ centered.T * (terms.shape[1] / (terms.shape[1] - 1))


@compile_loop
def _fill_iid_jackknife(
    indptr: IntArray,
    score: FloatArray,
    leverage: FloatArray,
    a: FloatArray,
    corrected_score: FloatArray,
    moments: FloatArray,
) -> None:
    """Fill the delete-one (HC3) scores e = score / (1 - leverage), and each window's ``moments``.

    These are the variance Σe², the skewness Σe³ / (Σe²)^1.5 and, for the linear weights a, the
    inverse effective size Σa⁴ / (Σa²)².
    """
    for c in range(len(indptr) - 1):
        sum_e2 = sum_e3 = sum_a2 = sum_a4 = 0.0
        for i in range(np.uint64(indptr[c]), np.uint64(indptr[c + 1])):
            e = score[i] / (1 - min(leverage[i], MAX_JACKKNIFE_LEVERAGE))
            corrected_score[i] = e
            sum_e2 += e * e
            sum_e3 += e * e * e
            sum_a2 += a[i] * a[i]
            sum_a4 += (a[i] * a[i]) * (a[i] * a[i])
        moments[0, c] = sum_e2
        moments[1, c] = sum_e3 / (sum_e2 * np.sqrt(sum_e2)) if sum_e2 > 1e-200 else 0.0
        moments[2, c] = sum_a4 / (sum_a2 * sum_a2) if sum_a4 > 0 else 1.0

"""The `Kernel` protocol, with the input and the output of a kernel's evaluator."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple, Protocol

import numpy as np

from uproctest._utils.arrays import FloatArray, IntArray
from uproctest._utils.ranks import compute_dense_ranks
from uproctest.covariance import LinearizedOutcome
from uproctest.grid.bandwidths import Grid, WindowRequirements
from uproctest.grid.binning import BinnedSample
from uproctest.grid.windows import Windows, WindowWeights
from uproctest.kernels.estimand import Estimand
from uproctest.kernels.first_stage import FirstStage, FirstStageTarget
from uproctest.kernels.linearization import linearize_unknown
from uproctest.kernels.null_moments.weights import WeightDecomposition, decompose_weights
from uproctest.sample import Sample


@dataclass(frozen=True)
class KernelContext:
    """The data, grid and options of one scan.

    Attributes
    ----------
    residual_inflation
        Factor that corrects the shrinkage of residuals by fitted controls.
    y_rounding_error
        Bound on the rounding error that fitted controls leave in y.
    first_stage
        The predictions from the controls, if some kernel has a `Kernel.first_stage_target`.
    """

    sample: Sample
    binned: BinnedSample
    grid: Grid
    seed: int
    n_jobs: int | None
    residual_inflation: FloatArray | float = 1.0
    y_rounding_error: float = 0.0
    first_stage: FirstStage | None = None

    @property
    def windows(self) -> Windows:
        return self.grid.windows

    @property
    def nobs(self) -> FloatArray:
        """The number of observations in each window."""
        return self.grid.extent.nobs

    def compute_untied_y_ranks(self) -> IntArray:
        """Rank y with ties broken at random, without which a permutation test is not exact."""
        ranks = compute_dense_ranks(self.sample.y)
        jitter = np.random.default_rng([self.seed, 0]).random(len(ranks))
        return compute_dense_ranks(ranks + jitter)

    @cached_property
    def weighting(self) -> WeightDecomposition:
        return decompose_weights(self.sample, self.binned)


class NullMoments(NamedTuple):
    """Moments of each window's numerator, for independent rows on the boundary of the null.

    They use more than the window's own residuals: the permutation distribution of y, or residual
    moments pooled over neighboring rows. The symbols are those of docs/formulas.md.

    Attributes
    ----------
    variance
        The null variance, F.
    excess_kurtosis
        γ₄, which describes the tails where ``variance`` is exact.
    studentization_skewness
        δ: the skewness of the numerator, which measures its covariance with an estimated
        variance. It is the input of Hall's (1992) transformation.
    skewness_error_bound
        δ₀: how far rare, unsampled errors could change δ, in either direction.
    relative_bernoulli_variance
        4p(1 - p), where a fraction p of the window lies below a threshold.
    inverse_effective_size
        c′: the sum of the squared fractions that the rows contribute to a true signal.
    inverse_df
        u_F: 1 / the degrees of freedom that z loses because ``variance`` is below the true one.
    delta_method_slope
        The derivative of the estimate in the numerator, where the two are not proportional.
    """

    variance: FloatArray
    excess_kurtosis: FloatArray | float = 0.0
    studentization_skewness: FloatArray | float = 0.0
    skewness_error_bound: FloatArray | float = 0.0
    relative_bernoulli_variance: FloatArray | float = 1.0
    inverse_effective_size: FloatArray | float = 0.0
    inverse_df: FloatArray | float = 0.0
    delta_method_slope: FloatArray | float = 0.0


class Projection(NamedTuple):
    """Sums over the tuples of each window, where a tuple's term is ``h = φ · w₁ ⋯ wᵣ``.

    The first three fields have one value for each entry of `WindowWeights`, and the others one
    for each window. A window may scale all its sums by any positive constant, and its variances
    by the square of that constant.

    Attributes
    ----------
    numerator_projection
        Σh over the tuples that contain the row: the empirical Hájek projection.
    denominator_projection
        The same sum for the terms of the denominator.
    linear_weight
        The coefficient of the row's error in the numerator, up to a constant.
    numerator
        Σh, which has the sign of the estimate.
    denominator
        The sum that normalizes the estimate; zero if the window has no usable tuple.
    scale_factor
        The estimate, in the user's units, is ``numerator / denominator * scale_factor``.
    jackknife_variance_bias
        The higher-order terms that the jackknife variance counts more than once (Efron and
        Stein 1981).
    level
        Replaces the entry of `KernelEvaluator.levels`, if each window has its own threshold.
    """

    numerator_projection: FloatArray
    denominator_projection: FloatArray
    linear_weight: FloatArray
    numerator: FloatArray
    denominator: FloatArray
    scale_factor: FloatArray
    jackknife_variance_bias: FloatArray
    null_moments: NullMoments
    level: FloatArray | None = None


class KernelEvaluator(Protocol):
    """Computes a kernel's U-statistics on the sample and the grid of one `KernelContext`.

    Attributes
    ----------
    order
        The number of rows in a tuple.
    levels
        The threshold or quantile level of each of a window's projections, or a single NaN.
    has_null_model
        If false, `NullMoments.variance` is only a lower bound, and the scan pools score moments
        over neighboring windows.
    estimated_seconds
        The approximate run time of each window.
    sampled
        Whether any window samples its tuples, which gives an incomplete U-statistic.
    """

    order: int
    estimated_seconds: FloatArray
    levels: FloatArray = np.array([np.nan])
    has_null_model: bool = True
    sampled: bool = False

    @abstractmethod
    def compute_projections(
        self, window_weights: WindowWeights, first_window: int
    ) -> Iterator[Projection]:
        """Yield one `Projection` for each level, of consecutive windows from ``first_window``."""


class PermutationEvaluator(KernelEvaluator, Protocol):
    """An evaluator that can also recompute its numerators for permutations of y."""

    @abstractmethod
    def compute_permuted_numerators(
        self, window_weights: WindowWeights, y_ranks: IntArray
    ) -> FloatArray:
        """For each row of ``y_ranks``, return the numerators of `compute_projections`, in order."""


class Kernel(Protocol):
    """The definition of a local U-process, before there is a sample or a grid.

    A kernel subclasses this protocol and implements the abstract members. The grid depends on
    `requirements`, so the computation belongs to an evaluator that is created afterward.

    Attributes
    ----------
    first_stage_target
        What a first stage must predict, if the kernel itself holds the controls fixed.
    conditions_on_x
        False if the kernel tests the distribution of x, so that no error model may take x as given.
    is_linear_in_y
        Whether the null depends only on the mean of y, so that y may be replaced by another outcome
        with that mean.
    """

    first_stage_target: ClassVar[FirstStageTarget | None] = None
    conditions_on_x: ClassVar[bool] = True
    is_linear_in_y: ClassVar[bool] = False

    @property
    @abstractmethod
    def requirements(self) -> WindowRequirements: ...

    @property
    @abstractmethod
    def estimand(self) -> Estimand: ...

    @abstractmethod
    def create_evaluator(self, context: KernelContext) -> KernelEvaluator: ...

    def linearize_outcome(self, sample: Sample) -> LinearizedOutcome:
        """Return the values of which the numerators are weighted sums, to first order."""
        return linearize_unknown(sample)

    def specialize_for_wide_table(self, prefers_binning: bool) -> Kernel:
        """Return the form that compares observations within the rows of a wide table.

        ``prefers_binning`` is true for a table that is balanced and large enough to be binned.
        """
        return self

    def specialize_for_chen_kato(self) -> Kernel | None:
        """Return the form that is a plain U-statistic of x and y, or None if there is none."""
        return self

    def specialize_for_permutation(self) -> Kernel | None:
        """Return a form with a `PermutationEvaluator`, or None if there is none.

        The permutation distribution of y must be least favorable for it under the null.
        """
        return None


@dataclass(frozen=True)
class KernelVariant(Kernel):
    """The estimand and the windows of ``base``, with another evaluator."""

    base: Kernel
    evaluator_factory: Callable[[KernelContext], KernelEvaluator]
    supports_binning: bool = False

    @property
    def requirements(self) -> WindowRequirements:
        return self.base.requirements._replace(supports_binning=self.supports_binning)

    @property
    def estimand(self) -> Estimand:
        return self.base.estimand

    def create_evaluator(self, context: KernelContext) -> KernelEvaluator:
        return self.evaluator_factory(context)

    def linearize_outcome(self, sample: Sample) -> LinearizedOutcome:
        return self.base.linearize_outcome(sample)

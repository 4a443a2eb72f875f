"""The kernels of second-order dominance: the mean of min(y, q) at each threshold q.

That mean is q less the integral of the distribution function up to q.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from uproctest._utils.arrays import FloatArray
from uproctest.grid.bandwidths import WindowRequirements, compute_default_thresholds
from uproctest.grid.windows import WindowWeights
from uproctest.kernels.base import Kernel, KernelContext, KernelEvaluator, Projection
from uproctest.kernels.conditional import design
from uproctest.kernels.conditional.linear import ConditionalMeanKernel
from uproctest.kernels.estimand import CurveTarget, Estimand
from uproctest.kernels.first_stage import FirstStageTarget
from uproctest.kernels.polynomial import PolynomialKernel
from uproctest.kernels.threshold import PLOTTED_QUANTILES


@dataclass(frozen=True)
class CappedMeanKernel(Kernel):
    """Tests the direction of E[min(y, q) | x] for each q in ``thresholds``."""

    thresholds: FloatArray | None = None  # by default, quantiles of y and its maximum
    default_count: int | None = None  # of those quantiles

    estimand = Estimand(
        "slope of capped mean",
        plot_target=CurveTarget(quantiles=PLOTTED_QUANTILES),
        has_thresholds=True,
    )

    @property
    def requirements(self) -> WindowRequirements:
        return PolynomialKernel(derivative=1).requirements

    def create_evaluator(self, context: KernelContext) -> KernelEvaluator:
        y, thresholds = context.sample.y, self.thresholds
        if thresholds is None:
            thresholds = np.unique([*compute_default_thresholds(y, self.default_count), y.max()])
            thresholds = thresholds[int(len(thresholds) > 1 and thresholds[0] == y.min()) :]
        evaluators = [self._create_mean_evaluator(context, np.minimum(y, q)) for q in thresholds]
        shares = np.array([np.mean(y < q) for q in thresholds])
        return _ThresholdSequence(evaluators, thresholds, np.minimum(shares, 1 / 2))

    def specialize_for_chen_kato(self) -> None:
        """The skewness of a capped outcome needs the null model of the default calibration."""

    def _create_mean_evaluator(self, context: KernelContext, y: FloatArray) -> KernelEvaluator:
        capped = replace(context, sample=replace(context.sample, y=y))
        return PolynomialKernel(derivative=1).create_evaluator(capped)


class ConditionalCappedMeanKernel(CappedMeanKernel):
    """The same, given the controls."""

    first_stage_target = FirstStageTarget.RANKS

    @property
    def requirements(self) -> WindowRequirements:
        return design.build_requirements(derivative=1, supports_binning=True)

    def _create_mean_evaluator(self, context: KernelContext, y: FloatArray) -> KernelEvaluator:
        """The pilot residuals are those of the capped y on the functions of the first stage."""
        assert context.first_stage is not None
        functions = context.first_stage.functions
        residuals = y - np.linalg.lstsq(functions @ functions.T, functions @ y)[0] @ functions
        capped = replace(
            context,
            sample=replace(context.sample, y=y),
            first_stage=context.first_stage._replace(residuals=residuals),
        )
        return ConditionalMeanKernel(derivative=1).create_evaluator(capped)


class _ThresholdSequence(KernelEvaluator):
    """One evaluator for each threshold. ``tail_shares`` set the scale penalty of a low one."""

    order = 2

    def __init__(
        self, evaluators: list[KernelEvaluator], thresholds: FloatArray, tail_shares: FloatArray
    ) -> None:
        self.evaluators = evaluators
        self.levels = thresholds
        self.balances = 4 * tail_shares * (1 - tail_shares)
        self.estimated_seconds = len(evaluators) * evaluators[0].estimated_seconds

    def compute_projections(
        self, window_weights: WindowWeights, first_window: int
    ) -> Iterator[Projection]:
        for evaluator, balance in zip(self.evaluators, self.balances, strict=True):
            (projection,) = evaluator.compute_projections(window_weights, first_window)
            moments = projection.null_moments._replace(relative_bernoulli_variance=balance)
            yield projection._replace(null_moments=moments)

"""The exact multiscale permutation test (Dümbgen 2002)."""

from dataclasses import replace
from typing import cast

import numpy as np

from uproctest import constants
from uproctest._utils import parallel
from uproctest._utils.arrays import BoolArray, FloatArray
from uproctest.covariance import CovarianceEstimator
from uproctest.inference import scale_penalty, studentization
from uproctest.inference.bootstrap import ResamplingOptions, SelectedMoments
from uproctest.inference.calibration import Calibration
from uproctest.kernels.base import Kernel, PermutationEvaluator
from uproctest.process import jackknife
from uproctest.process.local import LocalProcess
from uproctest.process.permutation_sampler import ESTIMATED_SECONDS_PER_ENTRY, PermutationSampler
from uproctest.process.window_loop import ScanJob
from uproctest.sample import Sample

PERMUTATIONS_PER_TASK = 16
MAX_SECONDS = 120
TIE_TOLERANCE = 1e-9  # a draw that equals the statistic must count, whatever its rounding error
REMEDY_MESSAGE = "Use the default calibration"


class PermutationCalibration(Calibration):
    """Compares the penalized maximum with its distribution over permutations of y.

    Only the numerators may depend on y, so z uses the permutation variance and not the jackknife,
    and there is no moment selection.
    """

    name = "permutation"
    citation = "exact multiscale permutation test (Dümbgen 2002), any ties in y broken at random"

    # The jackknife serves only the effective sizes and the reported standard errors.
    compute_jackknife = staticmethod(jackknife.compute_corrected_jackknife)

    def adapt_kernel(
        self, kernel: Kernel, sample: Sample, covariance: CovarianceEstimator
    ) -> Kernel:
        permutation_kernel = kernel.specialize_for_permutation()
        if permutation_kernel is None:
            raise ValueError(
                "calibration='permutation' must go with the sign test of monotonicity or the "
                "stochastic test of order 1, without controls, which are exact; got another test. "
                f"{REMEDY_MESSAGE}"
            )
        _require_exchangeability(sample)
        return permutation_kernel

    def validate_grid(self, windows_per_row: float, nobs: int, n_resamples: int) -> None:
        _require_feasible(
            ESTIMATED_SECONDS_PER_ENTRY * windows_per_row * nobs * n_resamples, nobs, n_resamples
        )

    def finalize_process(self, process: LocalProcess, job: ScanJob) -> LocalProcess:
        sampler = PermutationSampler(
            evaluator=cast(PermutationEvaluator, job.inputs.evaluator),
            chunks=[job.compute_window_weights(chunk) for chunk in job.split_windows()],
            nobs=process.nobs,
        )
        return replace(process, permutation_samplers=(sampler,))

    def select_testable_cells(self, process: LocalProcess) -> BoolArray:
        return process.cells.has_tuples & (process.cells.nobs >= constants.MIN_WINDOW_OBSERVATIONS)

    def studentize_process(self, process: LocalProcess) -> FloatArray:
        z = studentization.standardize_by_null_moments(process, process.null_moments.variance)
        return np.sign(process.numerator) * z

    def compute_scale_penalties(self, process: LocalProcess) -> FloatArray:
        """Return half the scale penalty, because this test has no moment selection.

        Slack wide windows stay in the maximum, and would otherwise dominate it. The test is exact
        under any penalty.
        """
        return constants.PERMUTATION_PENALTY_FACTOR * scale_penalty.compute_scale_penalties(process)

    def simulate_null(
        self, process: LocalProcess, moments: SelectedMoments, resampling: ResamplingOptions
    ) -> FloatArray:
        if len(np.unique(moments.side)) > 1 or not moments.side.all():
            raise ValueError(
                "calibration='permutation' must go with a null of one direction, increasing or "
                f"decreasing; got one of both. {REMEDY_MESSAGE}"
            )
        n_resamples = resampling.n_resamples
        kernel_seconds = sum(sampler.estimated_seconds for sampler in process.permutation_samplers)
        estimated_seconds = (kernel_seconds + 4e-8 * len(process.numerator)) * n_resamples
        _require_feasible(estimated_seconds, process.nobs, n_resamples)
        first_draws = range(0, n_resamples, PERMUTATIONS_PER_TASK)
        chunks = parallel.run_tasks(
            self._draw_chunk,
            [(process, moments, resampling.seed, first_draw) for first_draw in first_draws],
            estimated_seconds=estimated_seconds,
            n_jobs=resampling.n_jobs,
            label="permutations",
        )
        return np.hstack(chunks)[:, :n_resamples] + TIE_TOLERANCE

    def _draw_chunk(
        self, process: LocalProcess, moments: SelectedMoments, seed: int, first_draw: int
    ) -> FloatArray:
        rng = np.random.default_rng([seed, 1, first_draw])
        samplers = process.permutation_samplers
        numerators = np.hstack(
            [sampler.draw_numerators(rng, PERMUTATIONS_PER_TASK) for sampler in samplers]
        )
        z = self.studentize_process(replace(process, numerator=numerators))[:, moments.cell]
        penalized_z = moments.side * z + moments.offset
        return np.array(
            [
                penalized_z[:, moments.maximum_index == index].max(axis=1, initial=-np.inf)
                for index in range(moments.maximum_index.max() + 1)
            ]
        )


def _require_feasible(estimated_seconds: float, nobs: int, n_resamples: int) -> None:
    if estimated_seconds > MAX_SECONDS:
        raise ValueError(
            f"calibration='permutation' must take at most about {MAX_SECONDS} s of one core; "
            f"got {estimated_seconds:,.0f} s for {nobs:,} observations and {n_resamples:,} draws. "
            f"{REMEDY_MESSAGE}, which is accurate at this size, or fewer n_resamples"
        )


def _require_exchangeability(sample: Sample) -> None:
    if sample.is_weighted or not sample.design.is_independent:
        cause = "weights" if sample.is_weighted else "clusters, strata or rows in time"
        remedy = REMEDY_MESSAGE
        if sample.design.clusters:
            remedy += ", or cluster=False if the rows are independent"
        elif sample.design.period is not None:
            remedy += ", or time=False if a series is independent"
        raise ValueError(
            "calibration='permutation' must have independent, unweighted rows, or permuting y is "
            f"not exact; got {cause}. {remedy}"
        )

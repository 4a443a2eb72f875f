"""The loop over windows: evaluates one kernel on the grid in parallel chunks."""

from abc import abstractmethod
from itertools import pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np

from uproctest._utils import parallel
from uproctest._utils.arrays import BoolArray, FloatArray, IntArray, find_run_boundaries
from uproctest.covariance import CovarianceEstimator
from uproctest.grid.windows import WindowWeights, compute_effective_sizes, compute_window_weights
from uproctest.kernels.base import Kernel, NullMoments, Projection
from uproctest.kernels.null_moments.pooled_moments import ScoreMoments, pool_null_moments
from uproctest.process.jackknife import JackknifeEstimate, JackknifeInput
from uproctest.process.local import CellGrid, LocalProcess, VarianceComponents, concatenate_records
from uproctest.process.nuisance_protocol import NuisanceFit
from uproctest.process.scores import CountSketch, ScoreMatrix, stack_scores
from uproctest.sample import Sample

CHUNK_ROWS = 2**16  # the target for the rows in all windows of a chunk
CHUNK_SECONDS = 0.1  # and for its run time


class ProcessEstimator(Protocol):
    """The steps of the scan that depend on the calibration."""

    @abstractmethod
    def adapt_kernel(
        self, kernel: Kernel, sample: Sample, covariance: CovarianceEstimator
    ) -> Kernel:
        """Return the form of ``kernel`` to evaluate. Raise ValueError if none is valid."""

    @abstractmethod
    def compute_jackknife(
        self, inputs: JackknifeInput, window_weights: WindowWeights, projection: Projection
    ) -> JackknifeEstimate: ...

    def validate_grid(self, windows_per_row: float, nobs: int, n_resamples: int) -> None:
        """Raise ValueError, before any window is evaluated, if the draws would take too long."""
        return

    def finalize_process(self, process: LocalProcess, job: ScanJob) -> LocalProcess:
        """Add to the process whatever the draws need beyond each window's own scores."""
        return process


class ScanJob(NamedTuple):
    """Everything that a worker needs to evaluate a chunk of windows."""

    inputs: JackknifeInput
    window_kernel: str
    sketch: CountSketch
    nuisance_fit: NuisanceFit
    estimator: ProcessEstimator

    def split_windows(self) -> list[slice]:
        """Partition the windows into chunks that are each small in memory and in time."""
        windows = self.inputs.context.windows
        load = np.maximum(
            (windows.stop - windows.start) / CHUNK_ROWS,
            self.inputs.evaluator.estimated_seconds / CHUNK_SECONDS,
        )
        chunk_count = 2 * round(load.sum() / 2) or 1  # even, so that two threads end together
        chunk_index = np.floor((np.cumsum(load) - load) * (chunk_count / load.sum()))
        boundaries = find_run_boundaries(chunk_index).tolist()
        return [slice(start, stop) for start, stop in pairwise(boundaries)]

    def compute_window_weights(self, chunk: slice) -> WindowWeights:
        context = self.inputs.context
        windows = context.windows.take_subset(chunk)
        return compute_window_weights(
            windows, context.grid.position, context.binned.weight, self.window_kernel
        )


class _CellStatistics(NamedTuple):
    window_index: IntArray
    level: FloatArray
    effective_size: FloatArray
    has_tuples: BoolArray
    numerator: FloatArray
    scale_factor: FloatArray


class _ChunkResult(NamedTuple):
    """The cells of one level in one chunk of windows."""

    statistics: _CellStatistics
    variance_components: VarianceComponents
    null_moments: NullMoments
    score_moments: ScoreMoments | None
    scores: ScoreMatrix
    nuisance_summary: Any


def scan_windows(job: ScanJob) -> LocalProcess:
    """Evaluate every window, and return the process with the nuisance model's error included."""
    context, evaluator, _ = job.inputs
    results_by_chunk = parallel.run_tasks(
        _evaluate_chunk,
        [(job, chunk) for chunk in job.split_windows()],
        estimated_seconds=float(evaluator.estimated_seconds.sum()),
        n_jobs=context.n_jobs,
        label="windows",
    )
    results = [result for chunk_results in results_by_chunk for result in chunk_results]
    process = job.estimator.finalize_process(_assemble_process(job, results), job)
    return job.nuisance_fit.adjust_process(process, [result.nuisance_summary for result in results])


def _evaluate_chunk(job: ScanJob, chunk: slice) -> list[_ChunkResult]:
    context, evaluator, _ = job.inputs
    binned = context.binned
    window_weights = job.compute_window_weights(chunk)
    window_index = np.arange(chunk.start, chunk.stop)
    effective_size = compute_effective_sizes(
        window_weights, binned.weight, binned.observation_count
    )
    zeros = np.zeros(len(window_index))
    projections = evaluator.compute_projections(window_weights, chunk.start)
    results = []
    for level, projection in zip(evaluator.levels, projections, strict=True):
        jackknife = job.estimator.compute_jackknife(job.inputs, window_weights, projection)
        has_tuples = projection.denominator > 0
        statistics = _CellStatistics(
            window_index=window_index,
            level=zeros + (level if projection.level is None else projection.level),
            effective_size=effective_size,
            has_tuples=has_tuples,
            numerator=projection.numerator,
            scale_factor=np.divide(
                projection.scale_factor, projection.denominator, out=zeros.copy(), where=has_tuples
            ),
        )
        results.append(
            _ChunkResult(
                statistics=statistics,
                variance_components=jackknife.variance_components,
                null_moments=NullMoments._make(zeros + field for field in jackknife.null_moments),
                score_moments=jackknife.score_moments,
                scores=job.sketch.sum_scores(jackknife.influence, jackknife.influence.score),
                nuisance_summary=job.nuisance_fit.summarize_windows(jackknife.influence),
            )
        )
    return results


def _assemble_process(job: ScanJob, results: list[_ChunkResult]) -> LocalProcess:
    context, evaluator, _ = job.inputs
    grid, windows = context.grid, context.windows
    statistics = concatenate_records([result.statistics for result in results])
    components = concatenate_records([result.variance_components for result in results])
    null_moments = concatenate_records([result.null_moments for result in results])
    index = statistics.window_index

    if score_moments := [result.score_moments for result in results if result.score_moments]:
        null_moments = pool_null_moments(context, concatenate_records(score_moments), null_moments)
        components = components._replace(
            null_model_variance=null_moments.variance * components.design_effect
        )
    is_binned = context.binned.bin_index is not None
    if is_binned:  # convert the effective size from bins to observations
        bins_per_observation = ((windows.stop - windows.start) / context.nobs)[index]
        components = components._replace(
            inverse_effective_size=components.inverse_effective_size * bins_per_observation
        )

    zeros = np.zeros(len(index), int)
    cells = CellGrid(
        bandwidth=windows.bandwidth.take(index, axis=0),
        location=windows.center.take(index, axis=0),
        low=grid.extent.x_min.take(index, axis=0),
        high=grid.extent.x_max.take(index, axis=0),
        bandwidth_index=windows.bandwidth_index[index],
        nobs=grid.extent.nobs[index],
        effective_size=statistics.effective_size,
        has_tuples=statistics.has_tuples,
        level=statistics.level,
        side=zeros,
        constraint_index=zeros,
        group=zeros,
        group_nobs=zeros + len(context.sample),
    )
    return LocalProcess(
        cells=cells,
        numerator=statistics.numerator,
        scale_factor=statistics.scale_factor,
        null_value=np.zeros(len(index)),
        variance_components=components,
        null_moments=null_moments,
        scores=stack_scores([result.scores for result in results]),
        nobs=len(context.sample),
        grid_cell_count=grid.candidate_window_count * len(evaluator.levels),
        sampled=evaluator.sampled,
        bin_count=len(context.binned) if is_binned else 0,
    )

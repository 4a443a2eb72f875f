"""The scan of one sample: bin it, build the grids, fit the nuisance model and run each kernel."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from uproctest import constants
from uproctest._utils.arrays import IntArray
from uproctest.covariance import LinearizedOutcome
from uproctest.grid.bandwidths import GridOptions, align_requirements, build_grid
from uproctest.grid.binning import bin_if_large, build_singleton_bins
from uproctest.kernels.base import Kernel, KernelContext
from uproctest.process.jackknife import JackknifeInput
from uproctest.process.local import LocalProcess, concatenate_records
from uproctest.process.nuisance_protocol import AdjustedSample, NuisanceModel
from uproctest.process.scores import CountSketch, assign_consecutive_multipliers
from uproctest.process.window_loop import ProcessEstimator, ScanJob, scan_windows

MAX_SCORES = 3e8  # nonzero entries of the score matrix
MAX_SECONDS = 3600


@dataclass(frozen=True)
class ScanOptions:
    grid: GridOptions
    window_kernel: str
    seed: int
    n_jobs: int | None
    total_nobs: int  # in all groups
    n_resamples: int


class ScanResult(NamedTuple):
    processes: list[LocalProcess]  # one for each kernel; they share their multipliers
    adjusted: AdjustedSample


def scan_sample(
    nuisance: NuisanceModel,
    kernels: Sequence[Kernel],
    estimator: ProcessEstimator,
    options: ScanOptions,
) -> ScanResult:
    """Estimate the local U-process of each kernel on the sample of ``nuisance``."""
    sample, covariance = nuisance.sample, nuisance.covariance
    kernels = [estimator.adapt_kernel(kernel, sample, covariance) for kernel in kernels]
    requirements = [kernel.requirements for kernel in kernels]
    supports_binning = nuisance.supports_binning and options.grid.supports_binning
    if supports_binning and all(item.supports_binning for item in requirements):
        compresses_bins = any(item.compresses_bins for item in requirements)
        binned = bin_if_large(
            sample, covariance, options.grid.x_bandwidths, nuisance.couples_windows, compresses_bins
        )
    else:
        binned = build_singleton_bins(sample, covariance)
    grids = [
        build_grid(sample, binned, item, options.grid)
        for item in align_requirements(requirements, options.total_nobs)
    ]

    windows = concatenate_records([grid.windows for grid in grids])
    windows_per_row = float(np.sum(windows.stop - windows.start)) / len(sample)
    estimator.validate_grid(windows_per_row, options.total_nobs, options.n_resamples)
    x_blocks = assign_consecutive_multipliers(windows.start, windows.stop, len(binned))
    if nuisance.couples_windows:
        assignments = binned.covariance.assign_multipliers(constants.CONTROL_MULTIPLIER_COUNT)
    else:
        assignments = binned.covariance.assign_multipliers(
            constants.DEPENDENT_MULTIPLIER_COUNT, x_blocks if sample.x.shape[1] == 1 else None
        )
    sketch = CountSketch.from_assignments(assignments)
    nuisance_fit = nuisance.fit_outcome(binned, x_blocks)
    adjusted = nuisance_fit.adjusted

    processes = []
    for kernel, grid in zip(kernels, grids, strict=True):
        context = KernelContext(
            sample=adjusted.sample,
            binned=binned,
            grid=grid,
            seed=options.seed,
            n_jobs=options.n_jobs,
            # A window's own regression on the controls corrects for their leverage.
            residual_inflation=1.0 if kernel.first_stage_target else adjusted.residual_inflation,
            y_rounding_error=adjusted.y_rounding_error,
            first_stage=adjusted.first_stage,
        )
        evaluator = kernel.create_evaluator(context)
        fitted_covariance = binned.covariance.fit_error_model(
            partial(_compute_linearized_outcome, kernel, adjusted, binned.bin_index)
        )
        inputs = JackknifeInput(context, evaluator, fitted_covariance)
        job = ScanJob(inputs, options.window_kernel, sketch, nuisance_fit, estimator)
        _check_cost(job, is_dense=nuisance.couples_windows)
        processes.append(scan_windows(job))
    return ScanResult(processes, adjusted)


def _compute_linearized_outcome(
    kernel: Kernel, adjusted: AdjustedSample, bin_index: IntArray | None
) -> LinearizedOutcome:
    sample = adjusted.remove_controls() if kernel.first_stage_target else adjusted.sample
    return kernel.linearize_outcome(sample)._replace(bin_index=bin_index)


def _check_cost(job: ScanJob, is_dense: bool) -> None:
    """Refuse a job whose score matrix or run time exceeds the limits."""
    context, evaluator, _ = job.inputs
    start, stop = context.windows.start, context.windows.stop
    if is_dense:
        scores_per_level = len(start) * job.sketch.multiplier_count
    else:
        scores_per_level = job.sketch.bound_entry_count(start, stop - 1, stop - start)
    score_count = len(evaluator.levels) * scores_per_level
    estimated_seconds = evaluator.estimated_seconds.sum()
    if score_count > MAX_SCORES or estimated_seconds > MAX_SECONDS:
        raise ValueError(
            f"the grid must need at most {MAX_SCORES:,.0f} bootstrap scores and about "
            f"{MAX_SECONDS:,} s of one core; got {score_count:,} and {estimated_seconds:,.0f} s. "
            "Pass fewer bandwidths or locations, or other options that give fewer cells"
        )

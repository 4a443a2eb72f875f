"""The one path of every shape test: validate, estimate the process, calibrate, build the result."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from uproctest import constants
from uproctest._utils import validation
from uproctest._utils.arrays import label_runs
from uproctest.api import adjustment, diagnostics
from uproctest.api.request import Request
from uproctest.api.specification import ConstraintKernel, TestSpecification
from uproctest.covariance import CovarianceEstimator, create_covariance_estimator
from uproctest.data import grid_options
from uproctest.data.labels import ColumnEncoding, SampleLabels
from uproctest.data.prepare import MIN_OBSERVATIONS, prepare_sample
from uproctest.exceptions import InsufficientDataError, ThinWindowsWarning
from uproctest.grid.bandwidths import GridOptions
from uproctest.grid.windows import WINDOW_KERNELS
from uproctest.inference.bootstrap import ResamplingOptions
from uproctest.inference.calibration import Calibration
from uproctest.inference.chen_kato import ChenKatoCalibration
from uproctest.inference.extrema import detect_extrema
from uproctest.inference.multiscale import MultiscaleCalibration
from uproctest.inference.orientation import orient_process
from uproctest.inference.permutation import PermutationCalibration
from uproctest.inference.sup_test import run_sup_test
from uproctest.nuisance import NuisanceOptions, create_nuisance_model
from uproctest.process.local import LocalProcess, join_processes
from uproctest.process.nuisance_protocol import AdjustedSample
from uproctest.process.scan import ScanOptions, scan_sample
from uproctest.results.arrays import CalibratedProcess, build_result_arrays
from uproctest.results.shape import ShapeMap, ShapeResult
from uproctest.sample import Sample

CALIBRATIONS: frozendict[str, Calibration] = frozendict(
    (calibration.name, calibration)
    for calibration in (MultiscaleCalibration(), ChenKatoCalibration(), PermutationCalibration())
)


class ValidatedInput(NamedTuple):
    """A request, with its data read and its options checked."""

    sample: Sample
    labels: SampleLabels
    scan_options: ScanOptions
    nuisance_options: NuisanceOptions
    calibration: Calibration
    alpha: float
    resampling: ResamplingOptions


class ProcessEstimate(NamedTuple):
    process: LocalProcess
    adjusted_samples: list[AdjustedSample]  # one for each group; unadjusted if it is excluded
    exclusion_reasons: dict[int, str]  # for each group that has too little data


def run_shape_test[Result: ShapeResult](
    request: Request,
    specify_test: Callable[[Sample, SampleLabels], TestSpecification],
    result_type: type[Result],
) -> Result:
    validated = validate_request(request)
    return build_result(validated, specify_test(validated.sample, validated.labels), result_type)


def validate_request(request: Request) -> ValidatedInput:
    calibrations, max_covariates, x_may_be_time = request.capabilities
    window_kernel = validation.validate_choice("kernel", request.kernel, WINDOW_KERNELS)
    calibration_name = validation.validate_choice("calibration", request.calibration, calibrations)
    alpha = validation.validate_probability("alpha", request.alpha)
    resampling = ResamplingOptions(
        n_resamples=validation.validate_n_resamples(request.n_resamples, alpha),
        seed=validation.resolve_seed(request.rng),
        n_jobs=validation.validate_n_jobs(request.n_jobs),
    )
    sample, labels = prepare_sample(
        request.arguments, max_covariates, resampling.n_jobs, x_may_be_time
    )
    scan_options = ScanOptions(
        GridOptions(
            *grid_options.parse_grid(
                request.bandwidths, request.locations, request.scale, labels.x_encodings
            )
        ),
        window_kernel,
        resampling.seed,
        resampling.n_jobs,
        len(sample),
        resampling.n_resamples,
    )
    calibration = CALIBRATIONS[calibration_name]
    nuisance_options = adjustment.validate_adjustment(request, labels, calibration, resampling)
    if labels.controls:
        learner = None if request.learner is None else type(request.learner).__name__
        labels = replace(labels, adjustment=str(nuisance_options.adjustment), learner=learner)
    return ValidatedInput(
        sample, labels, scan_options, nuisance_options, calibration, alpha, resampling
    )


def recode_x(validated: ValidatedInput, key: np.ndarray, categories: pd.Index) -> ValidatedInput:
    """Replace x by the dense rank of each observation's ``key``, which indexes ``categories``."""
    sample, order = validated.sample, np.argsort(key, stable=True)
    recoded = replace(
        sample.take_rows(order),
        x=1.0 * label_runs(key[order])[:, None],
        group=None if sample.group is None else sample.group[order],
    )
    labels = replace(validated.labels, x_encodings=(ColumnEncoding(categories=categories),))
    return validated._replace(sample=recoded, labels=labels)


def estimate_process(
    validated: ValidatedInput, constraint_kernels: Sequence[ConstraintKernel]
) -> ProcessEstimate:
    """Return one process with a cell for each constraint, in each window of each group."""
    sample = validated.sample
    processes, adjusted_samples, errors = [], [], {}
    for group, (group_sample, covariance) in enumerate(_split_groups(sample)):
        try:
            process, adjusted = _scan_group(validated, constraint_kernels, group_sample, covariance)
        except InsufficientDataError as error:
            if sample.group is None:
                raise
            errors[group] = error
            adjusted_samples.append(AdjustedSample(group_sample))
        else:
            processes.append(process.label_cells(group=group))
            adjusted_samples.append(adjusted)
    if not processes:
        largest = max(errors, key=lambda group: len(adjusted_samples[group].sample))
        raise type(errors[largest])(
            f"by must leave a group that can be tested; got none. In the largest, {errors[largest]}"
        )
    exclusion_reasons = {group: str(error) for group, error in errors.items()}
    are_dependent = not sample.design.is_independent
    process = join_processes(processes, same_rows=False, are_dependent=are_dependent)
    return ProcessEstimate(process, adjusted_samples, exclusion_reasons)


def build_result[Result: ShapeResult](
    validated: ValidatedInput,
    specification: TestSpecification,
    result_type: type[Result],
    needs_one_curve: bool = False,
    **extra_fields: Any,
) -> Result:
    """Run the specified test, and warn if its windows are too small to have power.

    If the caller or a shape map ``needs_one_curve``, also test that the controls are additive.
    ``extra_fields`` are those that ``result_type`` adds to `ShapeResult`.
    """
    sample, labels, scan_options, _, calibration, alpha, resampling = validated
    process, adjusted_samples, exclusion_reasons = estimate_process(
        validated, specification.constraint_kernels
    )
    is_testable = calibration.select_testable_cells(process)
    tested_groups = process.cells.group[is_testable]
    if warning := diagnostics.describe_untested_groups(tested_groups, exclusion_reasons, labels):
        validation.emit_warning(warning, ThinWindowsWarning)

    if specification.orientation_rule:
        process = orient_process(process, calibration, specification.orientation_rule)
    sup_test = run_sup_test(calibration, process, alpha, resampling)
    sup_test.draws.flags.writeable = False
    is_map = issubclass(result_type, ShapeMap)
    interaction_pvalue = (
        _detect_interaction(adjusted_samples) if is_map or needs_one_curve else None
    )
    extremum_test = None
    if is_map and interaction_pvalue is None:
        extremum_test = detect_extrema(process, calibration, alpha, resampling)
    calibrated = CalibratedProcess(
        process, calibration, sup_test, extremum_test, interaction_pvalue, alpha
    )
    arrays = build_result_arrays(calibrated, adjusted_samples, specification.hypothesis, sample)

    warning = diagnostics.describe_low_power(process, is_testable, sample, scan_options.grid)
    if not warning and sup_test.pvalue > alpha:
        warning = arrays.resolution_limit.format_warning(", ".join(labels.x))
    if warning:
        validation.emit_warning(warning, ThinWindowsWarning)
    return result_type(
        statistic=sup_test.statistic,
        critical_value=sup_test.critical_value,
        pvalue=sup_test.pvalue,
        null_distribution=sup_test.draws,
        alpha=alpha,
        seed=resampling.seed,
        kernel=scan_options.window_kernel,
        calibration=calibration.name,
        citation=calibration.citation,
        scale="rank" if scan_options.grid.is_rank_scale else "x",
        sampled=process.sampled,
        n_batches=process.bin_count,
        n_left_out=process.grid_cell_count - len(sup_test.cell_index),
        hypothesis=specification.hypothesis,
        labels=labels,
        arrays=arrays,
        **extra_fields,
    )


def _detect_interaction(adjusted_samples: Sequence[AdjustedSample]) -> float | None:
    """Return the p-value for additivity in every group, if it is significant."""
    pvalues = [
        adjusted.test_additivity() for adjusted in adjusted_samples if adjusted.test_additivity
    ]
    pvalue = min(pvalues, default=1.0) * max(len(pvalues), 1)
    return pvalue if pvalue <= constants.ADDITIVITY_LEVEL else None


def _split_groups(sample: Sample) -> Iterator[tuple[Sample, CovarianceEstimator]]:
    covariance = create_covariance_estimator(sample.design, len(sample))
    if sample.group is None:
        yield sample, covariance
        return
    for rows in sample.split_group_rows():
        yield sample.take_rows(rows), covariance.take_rows(rows)


def _scan_group(
    validated: ValidatedInput,
    constraint_kernels: Sequence[ConstraintKernel],
    sample: Sample,
    covariance: CovarianceEstimator,
) -> tuple[LocalProcess, AdjustedSample]:
    if len(sample) < MIN_OBSERVATIONS:
        raise InsufficientDataError(
            f"a group must have at least {MIN_OBSERVATIONS} rows; got {len(sample)}"
        )
    kernels = [constraint.kernel for constraint in constraint_kernels]
    nuisance = create_nuisance_model(sample, covariance, kernels, validated.nuisance_options)
    scan = scan_sample(nuisance, kernels, validated.calibration, validated.scan_options)
    processes = []
    for index, (_, side, bound) in enumerate(constraint_kernels):
        process = scan.processes[index].label_cells(side=side, constraint_index=index)
        processes.append(replace(process, null_value=process.null_value + bound))
    return join_processes(processes, same_rows=True, are_dependent=True), scan.adjusted

"""The supremum test over all cells, with single-step max-T p-values for each."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from uproctest import constants
from uproctest._utils.arrays import FloatArray, IntArray
from uproctest.inference.bootstrap import ResamplingOptions, SelectedMoments
from uproctest.inference.calibration import Calibration
from uproctest.inference.distributions import EmpiricalDistribution
from uproctest.process.local import LocalProcess


class BandwidthStatistics(NamedTuple):
    """The test restricted to each bandwidth."""

    bandwidth_index: IntArray
    statistic: FloatArray
    draws: FloatArray  # bandwidths × draws


@dataclass(frozen=True)
class SupTestResult:
    statistic: float
    critical_value: float
    pvalue: float
    draws: FloatArray
    cell_index: IntArray  # the tested cells of the process; the next three arrays align with it
    zvalue: FloatArray  # positive for a violation
    cell_critical_value: FloatArray  # for ``zvalue``, so it includes the scale penalty
    cell_pvalue: FloatArray  # adjusted for all cells
    bandwidth_statistics: BandwidthStatistics


def run_sup_test(
    calibration: Calibration, process: LocalProcess, alpha: float, resampling: ResamplingOptions
) -> SupTestResult:
    """Compare the largest penalized z with the simulated null distribution of that maximum."""
    cells = process.cells
    signed_z = calibration.studentize_process(process)
    cell_index = np.flatnonzero(calibration.select_testable_cells(process) & np.isfinite(signed_z))
    if not len(cell_index):
        return _build_empty_result(resampling.n_resamples)
    side = cells.side[cell_index]
    zvalue = np.where(side == 0, np.abs(signed_z[cell_index]), side * signed_z[cell_index])
    penalty = calibration.compute_scale_penalties(process)[cell_index]

    candidates = list_candidate_moments(process, cell_index, penalty)
    moments = calibration.select_moments(process, candidates, zvalue)
    bandwidth_maxima, constraint_shift = _simulate_joint_null(
        calibration, process, moments, resampling
    )
    penalty = penalty + constraint_shift[cells.constraint_index[cell_index]]
    penalized_z = zvalue - penalty

    distribution = EmpiricalDistribution(bandwidth_maxima.max(axis=0))
    critical_value = distribution.compute_critical_value(alpha)
    cell_pvalue = distribution.compute_pvalues(penalized_z)
    return SupTestResult(
        statistic=float(penalized_z.max()),
        critical_value=critical_value,
        pvalue=float(cell_pvalue.min()),
        draws=distribution.draws,
        cell_index=cell_index,
        zvalue=zvalue,
        cell_critical_value=critical_value + penalty,
        cell_pvalue=cell_pvalue,
        bandwidth_statistics=_summarize_bandwidths(
            cells.bandwidth_index[cell_index], penalized_z, bandwidth_maxima
        ),
    )


def list_candidate_moments(
    process: LocalProcess, cell_index: IntArray, penalty: FloatArray
) -> SelectedMoments:
    """Return the cells ``cell_index`` before selection, with one maximum for each bandwidth."""
    cells = process.cells
    return SelectedMoments(
        cell=cell_index,
        side=cells.side[cell_index],
        offset=-penalty,
        maximum_index=cells.bandwidth_index[cell_index],
    )


def _build_empty_result(n_resamples: int) -> SupTestResult:
    """Without a testable cell, there is no evidence against the null."""
    no_cells, no_values = np.zeros(0, int), np.zeros(0)
    return SupTestResult(
        statistic=0.0,
        critical_value=0.0,
        pvalue=1.0,
        draws=np.zeros(n_resamples),
        cell_index=no_cells,
        zvalue=no_values,
        cell_critical_value=no_values,
        cell_pvalue=no_values,
        bandwidth_statistics=BandwidthStatistics(no_cells, no_values, no_values[:, None]),
    )


def _simulate_joint_null(
    calibration: Calibration,
    process: LocalProcess,
    moments: SelectedMoments,
    resampling: ResamplingOptions,
) -> tuple[FloatArray, FloatArray]:
    """Return the bandwidths × draws maxima, and an additional penalty for each constraint.

    Those penalties equalize the constraints' Bonferroni critical values, so that the joint test
    rejects whenever the Bonferroni test would, at the significance level `REFERENCE_LEVEL`.
    """
    constraint_index = process.cells.constraint_index[moments.cell]
    constraint_count = process.cells.constraint_index.max() + 1
    tested = np.flatnonzero(np.bincount(constraint_index))
    shift = np.zeros(constraint_count)
    if len(tested) == 1:
        return calibration.simulate_null(process, moments, resampling), shift

    maximum_index = moments.maximum_index * constraint_count + constraint_index
    maxima = calibration.simulate_null(
        process, moments._replace(maximum_index=maximum_index), resampling
    )
    maxima = np.pad(maxima, ((0, -len(maxima) % constraint_count), (0, 0)), constant_values=-np.inf)
    maxima = maxima.reshape(-1, constraint_count, resampling.n_resamples)
    level = max(constants.REFERENCE_LEVEL / len(tested), 1 / (resampling.n_resamples + 1))
    critical_values = [
        EmpiricalDistribution(draws).compute_critical_value(level)
        for draws in maxima.max(axis=0)[tested]
    ]
    shift[tested] = np.array(critical_values) - np.mean(critical_values)
    return (maxima - shift[:, None]).max(axis=1), shift


def _summarize_bandwidths(
    bandwidth_index: IntArray, penalized_z: FloatArray, bandwidth_maxima: FloatArray
) -> BandwidthStatistics:
    statistic = np.full(bandwidth_index.max() + 1, -np.inf)
    np.maximum.at(statistic, bandwidth_index, penalized_z)
    tested = np.flatnonzero(statistic > -np.inf)
    return BandwidthStatistics(tested, statistic[tested], bandwidth_maxima[tested])

"""Tests that a mean moves in one direction at every step between levels of x."""

from typing import NamedTuple

import numpy as np

from uproctest._utils.arrays import FloatArray, IntArray
from uproctest.inference.bootstrap import ResamplingOptions, SelectedMoments, draw_maxima
from uproctest.inference.calibration import Calibration
from uproctest.inference.distributions import EmpiricalDistribution, NormalDistribution
from uproctest.inference.inversion import invert_test
from uproctest.inference.studentization import studentize_statistic
from uproctest.process.local import LocalProcess


class StepStatistics(NamedTuple):
    """One entry for each step of each group. An untestable step has NaN, and a p-value of 1."""

    group: IntArray
    from_level: IntArray  # the step leads from this level to the next
    estimate: FloatArray
    stderr: FloatArray
    limit: FloatArray  # the one-sided pointwise confidence bound
    zvalue: FloatArray  # positive in the claimed direction
    pvalue: FloatArray


def run_step_tests(
    calibration: Calibration, process: LocalProcess, group_count: int, step_count: int, alpha: float
) -> StepStatistics:
    """Test each step at level ``alpha``, for the intersection-union test of Romano and Wolf (2013).

    The x of ``process`` is the index of the level, and each window joins two levels.
    """
    cells, distribution = process.cells, NormalDistribution()
    zvalue = cells.side * calibration.studentize_process(process)
    critical_value = np.full(len(zvalue), distribution.compute_critical_value(alpha))
    limit = invert_test(calibration, process, critical_value, cells.side)
    # A nuisance model may merge small levels, so that a window spans more than one step.
    is_single_step = cells.high[:, 0] - cells.low[:, 0] == 1
    is_tested = calibration.select_testable_cells(process) & np.isfinite(zvalue) & is_single_step
    step_index = (cells.group * step_count + cells.low[:, 0].astype(int))[is_tested]

    def expand_to_steps(cell_values: FloatArray) -> FloatArray:
        values = np.full(group_count * step_count, np.nan)
        values[step_index] = cell_values[is_tested]
        return values

    group, from_level = np.divmod(np.arange(group_count * step_count), step_count)
    step_zvalue = expand_to_steps(zvalue)
    return StepStatistics(
        group=group,
        from_level=from_level,
        estimate=expand_to_steps(process.estimate),
        stderr=expand_to_steps(process.stderr),
        limit=expand_to_steps(limit),
        zvalue=step_zvalue,
        pvalue=np.nan_to_num([distribution.compute_pvalue(z) for z in step_zvalue], nan=1.0),
    )


def compute_mr_pvalue(process: LocalProcess, resampling: ResamplingOptions) -> float:
    """Return the p-value of the studentized MR test of Patton and Timmermann (2010).

    Its statistic is the smallest t of any step, and its draws assume that all means are equal.
    """
    components = process.variance_components
    variance = components.jackknife_variance
    variance = np.where(variance > 0, variance, components.null_model_variance)
    t = process.cells.side * studentize_statistic(process.numerator, variance)
    moments = SelectedMoments.from_all_cells(len(t), side=1)
    minima = -draw_maxima(process.scores, moments, resampling)[0]
    return EmpiricalDistribution(minima).compute_pvalue(float(t.min()))

"""Confidence intervals for the cells' estimates, by test inversion.

A confidence bound is the null value at which a cell's z equals its critical value, so it inherits
the test's corrections for skewness, rare events and few clusters. If no value gives so large a z,
the bound is infinite.
"""

from dataclasses import replace

import numpy as np
import scipy

from uproctest._utils.arrays import FloatArray, IntArray
from uproctest.inference.bootstrap import ResamplingOptions
from uproctest.inference.calibration import Calibration
from uproctest.inference.distributions import EmpiricalDistribution
from uproctest.inference.sup_test import SupTestResult, list_candidate_moments
from uproctest.process.local import LocalProcess

LOG2_SEARCH_RANGE = 20  # a bound is sought from 2⁻²⁰ to 2²⁰ standard errors from the estimate
BISECTION_ITERATIONS = 26


def invert_test(
    calibration: Calibration, process: LocalProcess, critical_value: FloatArray, side: IntArray
) -> FloatArray:
    """Return each cell's lower confidence bound if ``side`` is 1, or its upper bound if -1."""
    distance = _find_critical_distance(calibration, process, critical_value, side)
    return _convert_to_bound(process, distance, side)


def _convert_to_bound(process: LocalProcess, distance: FloatArray, side: IntArray) -> FloatArray:
    """Return the bound that is ``distance`` standard errors from each estimate."""
    with np.errstate(over="ignore", invalid="ignore"):  # a bound that overflows becomes infinite
        bound = process.estimate - side * process.stderr * distance
    return np.where(np.isfinite(bound), bound, -side * np.inf)


def _find_critical_distance(
    calibration: Calibration, process: LocalProcess, critical_value: FloatArray, side: IntArray
) -> FloatArray:
    """Return the numerator, in standard errors, whose z is ``critical_value``; inf if none is."""
    step = side * process.variance_components.numerator_stderr
    # Bisect on the base-2 logarithm of the distance.
    log_accepted = np.full(len(step), -LOG2_SEARCH_RANGE, dtype=float)
    log_rejected = -log_accepted
    for _ in range(BISECTION_ITERATIONS):
        log_distance = (log_accepted + log_rejected) / 2
        shifted = replace(process, numerator=step * 2**log_distance)
        is_accepted = side * calibration.studentize_process(shifted) < critical_value
        log_accepted = np.where(is_accepted, log_distance, log_accepted)
        log_rejected = np.where(is_accepted, log_rejected, log_distance)
    return np.where(log_rejected < LOG2_SEARCH_RANGE, 2**log_rejected, np.inf)


def compute_band_bounds(
    calibration: Calibration, process: LocalProcess, alpha: float, resampling: ResamplingOptions
) -> FloatArray:
    """Return the estimates and their simultaneous lower and upper bounds, as a 3 × cells array.

    A cell of side 1 has only a lower bound, and one of side -1 only an upper bound. There is no
    moment selection. Small windows determine a band's width, so the scale penalty omits its term
    for the window's share of the sample.
    """
    penalty = calibration.compute_scale_penalties(
        process.label_cells(effective_size=float(process.nobs))
    )
    cell_index = np.flatnonzero(calibration.select_testable_cells(process))
    critical_value = np.full(len(penalty), np.inf)
    if len(cell_index):
        moments = list_candidate_moments(process, cell_index, penalty[cell_index])
        maxima = calibration.simulate_null(process, moments, resampling).max(axis=0)
        base_value = EmpiricalDistribution(maxima).compute_critical_value(alpha)
        critical_value[cell_index] = base_value + penalty[cell_index]
    side, is_testable = process.cells.side, np.isfinite(critical_value)
    lower = upper = invert_test(calibration, process, critical_value, np.where(side > 0, 1, -1))
    if not side.all():
        lower = invert_test(calibration, process, critical_value, np.ones_like(side))
    lower = np.where(is_testable & (side >= 0), lower, -np.inf)
    upper = np.where(is_testable & (side <= 0), upper, np.inf)
    return np.array([process.estimate, lower, upper])


def compute_simultaneous_intervals(
    calibration: Calibration, process: LocalProcess, sup_test: SupTestResult, alpha: float
) -> FloatArray:
    """Return two-sided simultaneous intervals as a 2 × cells array, without further draws.

    A two-sided test's critical values serve as they are. Those of a one-sided test cover neither
    the other side nor slack cells, so a weighted Bonferroni correction replaces them.
    """
    cell_index = sup_test.cell_index
    critical_value = np.full(len(process.numerator), np.inf)
    critical_value[cell_index] = sup_test.cell_critical_value
    if process.cells.side[cell_index].any():
        penalty = calibration.compute_scale_penalties(process)[cell_index]
        base_value = scipy.optimize.brentq(
            lambda q: 2 * scipy.special.ndtr(-q - penalty).sum() - alpha, -penalty.min(), 40
        )
        critical_value[cell_index] = base_value + penalty
    ones = np.ones(len(critical_value), int)
    return np.array(
        [invert_test(calibration, process, critical_value, side * ones) for side in (1, -1)]
    )


def compute_violation_intervals(
    calibration: Calibration, process: LocalProcess, sup_test: SupTestResult
) -> FloatArray:
    """Return the intervals that invert the test itself, as a 2 × cells array.

    They hold jointly for the significant cells, exclude their null values, and are one-sided where
    the test is.
    """
    critical_value = np.full(len(process.numerator), np.inf)
    critical_value[sup_test.cell_index] = sup_test.cell_critical_value
    side = np.where(process.numerator > 0, 1, -1)
    distance = _find_critical_distance(calibration, process, critical_value, side)
    near = _convert_to_bound(process, distance, side)
    far = invert_test(calibration, process, critical_value, -side)
    far = np.where(process.cells.side == 0, far, side * np.inf)
    # An estimate that is nonlinear in the numerator, such as a quantile, has a delta-method bound
    # that may cross the null value. Then interpolate between that value and the estimate.
    with np.errstate(over="ignore", invalid="ignore"):
        shift = side * distance * process.variance_components.numerator_stderr
        interpolated = process.estimate - shift * process.scale_factor
    near = np.where(side * near > side * process.null_value, near, interpolated)
    return np.where(side > 0, [near, far], [far, near])

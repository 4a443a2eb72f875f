"""Merge values that differ only by floating-point rounding in the user's own arithmetic.

Rank tests would otherwise detect a trend in the last bits of ``tax / income`` or ``total - bill``.
After cancellation, a difference keeps the absolute error of its terms and has trailing zero bits.
Each value therefore gets an error interval of a few units of its lowest set bit, which covers both
single and double precision. A run of neighboring values is merged if their intervals have a common
point and the run is well separated from the other values.
"""

import numpy as np

from uproctest import constants
from uproctest._utils.arrays import FloatArray, IntArray
from uproctest._utils.compilation import compile_function


def merge_rounding_ties(values: FloatArray, is_sorted: bool = False) -> FloatArray | None:
    """Replace each run of near-ties in ``values`` by its median. Return None if there is none."""
    sorted_values = values if is_sorted else np.sort(values)
    duplicate_count = np.count_nonzero(sorted_values[1:] == sorted_values[:-1])
    if duplicate_count < constants.TIE_MIN_DUPLICATES:
        return None
    max_magnitude = max(-sorted_values[0], sorted_values[-1])
    max_error = constants.TIE_MAX_ERROR * min(1.0, max_magnitude)
    # Most data with duplicates have no near-ties. Return before anything is compiled.
    tolerance = 2 * max(max_error, constants.TIE_MIN_RELATIVE_ERROR * max_magnitude)
    if np.count_nonzero(sorted_values[1:] <= sorted_values[:-1] + tolerance) == duplicate_count:
        return None
    starts, stops = np.empty((2, duplicate_count // constants.TIE_MIN_DUPLICATES), np.int64)
    run_count = _find_near_tie_runs(sorted_values, max_error, starts, stops)
    starts, stops = starts[:run_count], stops[:run_count]
    lengths = stops - starts
    run_min, run_max = sorted_values[starts], sorted_values[stops - 1]
    short_run_factor = np.maximum(1, constants.TIE_SHORT_RUN_LENGTH / lengths)
    margin = constants.TIE_SEPARATION_RATIO * short_run_factor * (run_max - run_min)
    neighbor_counts = np.searchsorted(sorted_values, run_max + margin, "right")
    neighbor_counts -= np.searchsorted(sorted_values, run_min - margin) + lengths
    is_separated = neighbor_counts <= lengths // constants.TIE_OBSERVATIONS_PER_NEIGHBOR
    if not is_separated.any():
        return None
    medians = sorted_values[(starts + stops) // 2][is_separated]
    run_index = np.searchsorted(run_min[is_separated], values, "right") - 1
    is_in_run = (run_index >= 0) & (values <= run_max[is_separated][run_index])
    return np.where(is_in_run, medians[run_index], values)


@compile_function
def _find_near_tie_runs(
    sorted_values: FloatArray, max_error: float, starts: IntArray, stops: IntArray
) -> int:
    """Find runs of unequal values whose error intervals have a common point; return their number.

    Run r is ``sorted_values[starts[r]:stops[r]]``. It ends where consecutive intervals are
    disjoint.
    """
    n = len(sorted_values)
    run_count = start = duplicate_count = 0
    common_lower, common_upper = -np.inf, np.inf  # the intersection of the run's intervals
    previous_upper = np.inf
    for i in range(n + 1):
        if 0 < i < n and sorted_values[i] == sorted_values[i - 1]:
            duplicate_count += 1
            continue
        value = sorted_values[i] if i < n else np.inf
        error = _bound_rounding_error(value, max_error) if i < n else 0.0
        if value - error > previous_upper:
            length = i - start
            if (
                constants.TIE_MIN_DUPLICATES <= duplicate_count < length - 1
                and common_lower <= common_upper
            ):
                starts[run_count], stops[run_count] = start, i
                run_count += 1
            start = i
            duplicate_count = 0
            common_lower, common_upper = -np.inf, np.inf
        common_lower = max(common_lower, value - error)
        common_upper = min(common_upper, value + error)
        previous_upper = value + error
    return run_count


@compile_function
def _bound_rounding_error(value: float, max_error: float) -> float:
    """Return the half-width of the error interval of ``value``."""
    magnitude = abs(value)
    if magnitude < 2.0**53 and magnitude == np.rint(magnitude):  # integers are taken as exact
        return 0.0
    bits = np.float64(magnitude).view(np.int64)
    lowest_bit = magnitude - np.int64(bits & (bits - 1)).view(np.float64)
    factor = constants.TIE_LOWEST_BIT_FACTOR
    error = min(lowest_bit, max_error / factor) * factor
    return max(error, constants.TIE_MIN_RELATIVE_ERROR * magnitude)

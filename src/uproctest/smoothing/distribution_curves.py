"""Weighted distribution functions and histograms, for plots."""

from typing import NamedTuple

import numpy as np

from uproctest._utils.arrays import FloatArray, find_run_boundaries, sum_by_code

MAX_CURVE_POINTS = 512
MAX_HISTOGRAM_BINS = 60


class StepCurve(NamedTuple):
    """The height is ``y[j]`` from ``x[j]`` to ``x[j + 1]``."""

    x: FloatArray
    y: FloatArray


def estimate_distribution_function(sorted_values: FloatArray, weight: FloatArray) -> StepCurve:
    """Return the empirical distribution function, at a bounded number of its jumps."""
    if not len(sorted_values):
        return StepCurve(np.zeros(0), np.zeros(0))
    last_rows = find_run_boundaries(sorted_values)[1:] - 1
    last_rows = last_rows[np.linspace(0, len(last_rows) - 1, MAX_CURVE_POINTS).astype(int)]
    last_rows = np.unique(last_rows)
    probability = np.cumsum(weight)[last_rows] / weight.sum()
    return StepCurve(sorted_values[[0, *last_rows, -1]], np.append(0, probability))


def estimate_histogram(sorted_values: FloatArray, weight: FloatArray) -> StepCurve:
    """Return the density in bins of about equal counts, or in one bin for each of a few values.

    Bins end midway between distinct values, so that a lattice shows no spurious pattern.
    """
    boundaries = find_run_boundaries(sorted_values)
    distinct = sorted_values[boundaries[:-1]]
    if len(distinct) < 2:
        return StepCurve(np.zeros(0), np.zeros(0))
    midpoints = distinct[:-1] / 2 + distinct[1:] / 2
    edges = np.concatenate(
        [[2 * distinct[0] - midpoints[0]], midpoints, [2 * distinct[-1] - midpoints[-1]]]
    )
    kept = np.arange(len(edges))
    if len(distinct) > MAX_HISTOGRAM_BINS or len(distinct) ** 2 > len(sorted_values):
        bin_count = min(int(np.sqrt(len(sorted_values)) / 2) + 1, MAX_HISTOGRAM_BINS)
        kept = np.unique(np.searchsorted(boundaries, np.linspace(0, boundaries[-1], bin_count + 1)))
    bin_index = np.repeat(np.arange(len(kept) - 1), np.diff(boundaries[kept]))
    return StepCurve(
        edges[kept], sum_by_code(bin_index, weight) / weight.sum() / np.diff(edges[kept])
    )

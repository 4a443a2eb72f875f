"""Locate windows in a sorted sample, and compute the kernel weights in each window.

A row is an observation or, in a binned sample, a bin.
"""

from typing import NamedTuple

import numpy as np

from uproctest._utils.arrays import BoolArray, FloatArray, IntArray
from uproctest._utils.compilation import compile_loop, compile_subroutine

WINDOW_KERNELS = ("epanechnikov", "uniform", "triangular", "biweight")
# Compiled loops take a window kernel as its index.
_EPANECHNIKOV = WINDOW_KERNELS.index("epanechnikov")
_UNIFORM = WINDOW_KERNELS.index("uniform")
_TRIANGULAR = WINDOW_KERNELS.index("triangular")


class Windows(NamedTuple):
    """Open boxes ``center ± bandwidth``. Only the rows ``start:stop`` can lie inside one."""

    center: FloatArray  # windows × covariates
    bandwidth: FloatArray  # half-widths: windows × covariates
    bandwidth_index: IntArray  # into the grid's list of bandwidths
    start: IntArray
    stop: IntArray

    def take_subset(self, selection: IntArray | BoolArray | slice) -> Windows:
        return Windows._make(field[selection] for field in self)


class WindowWeights(NamedTuple):
    """A windows × rows matrix of weights in compressed sparse row (CSR) format.

    Window c contains the rows ``indices[indptr[c]:indptr[c + 1]]``, which are consecutive if there
    is one covariate.
    """

    indptr: IntArray
    indices: IntArray
    weights: FloatArray  # kernel weight × sampling weight


class WindowExtent(NamedTuple):
    """The number of observations in each window, and the range of their x."""

    nobs: FloatArray
    x_min: FloatArray
    x_max: FloatArray


def locate_windows(
    position: FloatArray, center: FloatArray, bandwidth: FloatArray, bandwidth_index: IntArray
) -> Windows:
    """Find each window's range of rows in ``position``, which is sorted by its first column."""
    center, bandwidth = (np.array(a, dtype=float, order="C") for a in (center, bandwidth))
    start, stop = np.zeros((2, len(center)), np.int64)
    _bisect_edges(position, center, bandwidth, start, stop)
    return Windows(center, bandwidth, bandwidth_index, start, stop)


def compute_window_weights(
    windows: Windows, position: FloatArray, weight: FloatArray, kernel: str
) -> WindowWeights:
    """Return ``weight × Π L((position − center) / bandwidth)``, with L named by ``kernel``."""
    capacity = int((windows.stop - windows.start).sum())
    indptr = np.zeros(len(windows.start) + 1, np.int64)
    out = WindowWeights(indptr, np.empty(capacity, np.uint32), np.empty(capacity))
    fill_weights = _fill_intervals if position.shape[1] == 1 else _fill_boxes
    fill_weights(windows, position, weight, WINDOW_KERNELS.index(kernel), out)
    return WindowWeights(indptr, out.indices[: indptr[-1]], out.weights[: indptr[-1]])


def allocate_workspace(window_weights: WindowWeights, array_count: int) -> FloatArray:
    """Return ``array_count`` uninitialized arrays, each as long as the largest window."""
    indptr = window_weights.indptr
    return np.empty((array_count, (indptr[1:] - indptr[:-1]).max()))


def compute_effective_sizes(
    window_weights: WindowWeights, weight: FloatArray, observation_count: FloatArray
) -> FloatArray:
    """Return Kish's effective sample size (Σ L)² / Σ L² of each window's kernel weights L.

    The sums are over observations, and the sampling ``weight`` is divided out.
    """
    effective_size = np.empty(len(window_weights.indptr) - 1)
    _fill_effective_sizes(window_weights, weight, observation_count, effective_size)
    return effective_size


def compute_window_extent(
    windows: Windows,
    position: FloatArray,
    observation_count: FloatArray,
    x_min: FloatArray,
    x_max: FloatArray,
) -> WindowExtent:
    """Aggregate the rows' ``observation_count``, ``x_min`` and ``x_max`` over each window."""
    if position.shape[1] == 1:
        cumulative_count = np.concatenate([[0], np.cumsum(observation_count)])
        first = np.minimum(windows.start, len(observation_count) - 1)
        nobs = cumulative_count[windows.stop] - cumulative_count[windows.start]
        return WindowExtent(nobs, x_min[first], x_max[windows.stop - 1])
    window_count = len(windows.start)
    extent = WindowExtent(np.zeros(window_count), windows.center.copy(), windows.center.copy())
    for c in range(window_count):
        window = windows.take_subset(slice(c, c + 1))
        rows = compute_window_weights(window, position, observation_count, "uniform").indices
        if len(rows):
            extent.nobs[c] = len(rows)  # a sample with several covariates is never binned
            extent.x_min[c] = x_min[rows].min(axis=0)
            extent.x_max[c] = x_max[rows].max(axis=0)
    return extent


@compile_loop
def _bisect_edges(
    position: FloatArray, center: FloatArray, bandwidth: FloatArray, start: IntArray, stop: IntArray
) -> None:
    """Advance ``start`` and ``stop`` from 0 to the range of rows with |u| < 1, by binary search.

    The search compares the kernel's argument u = (position − center) / bandwidth, so that a row on
    an edge is rounded as in the kernel. Each step is branchless and runs over all windows, which
    hides the latency of the divisions.
    """
    candidate_count = len(position) + 1
    while candidate_count > 1:
        half = candidate_count // 2
        for c in range(len(center)):
            u_start = (position[start[c] + half - 1, 0] - center[c, 0]) / bandwidth[c, 0]
            u_stop = (position[stop[c] + half - 1, 0] - center[c, 0]) / bandwidth[c, 0]
            start[c] += half * (u_start <= -1)
            stop[c] += half * (u_stop < 1)
        candidate_count -= half


@compile_subroutine
def _evaluate_window_kernel(u: float, kernel_index: int) -> float:
    """Return the window kernel L(u), scaled so that L(0) = 1."""
    if not abs(u) < 1:
        return 0.0
    if kernel_index == _UNIFORM:
        return 1.0
    if kernel_index == _TRIANGULAR:
        return 1 - abs(u)
    parabola = 1 - u * u
    return parabola if kernel_index == _EPANECHNIKOV else parabola * parabola


@compile_loop
def _fill_intervals(
    windows: Windows,
    position: FloatArray,
    weight: FloatArray,
    kernel_index: int,
    out: WindowWeights,
) -> None:
    """Write the weights for one covariate, where all rows ``start:stop`` are in the window."""
    for c in range(len(windows.start)):
        offset = np.uint64(out.indptr[c])
        start = np.uint64(windows.start[c])
        size = windows.stop[c] - windows.start[c]
        center, bandwidth = windows.center[c, 0], windows.bandwidth[c, 0]
        for i in range(np.uint64(size)):
            u = (position[start + i, 0] - center) / bandwidth
            value = weight[start + i] * _evaluate_window_kernel(u, kernel_index)
            out.indices[offset + i] = start + i
            out.weights[offset + i] = value
        out.indptr[c + 1] = out.indptr[c] + size


@compile_loop
def _fill_boxes(
    windows: Windows,
    position: FloatArray,
    weight: FloatArray,
    kernel_index: int,
    out: WindowWeights,
) -> None:
    """Write the product-kernel weights for several covariates, omitting rows of zero weight."""
    entry_count = 0
    for c in range(len(windows.start)):
        for i in range(windows.start[c], windows.stop[c]):
            value = weight[i]
            for j in range(position.shape[1]):
                u = (position[i, j] - windows.center[c, j]) / windows.bandwidth[c, j]
                value *= _evaluate_window_kernel(u, kernel_index)
            out.indices[entry_count] = i
            out.weights[entry_count] = value
            entry_count += value > 0
        out.indptr[c + 1] = entry_count


@compile_loop
def _fill_effective_sizes(
    window_weights: WindowWeights,
    weight: FloatArray,
    observation_count: FloatArray,
    out: FloatArray,
) -> None:
    indptr, indices, weights = window_weights
    for c in range(len(out)):
        weight_sum = square_sum = 0.0
        for i in range(np.uint64(indptr[c]), np.uint64(indptr[c + 1])):
            row = indices[i]
            kernel_weight = weights[i] / weight[row]
            weight_sum += observation_count[row] * kernel_weight
            square_sum += observation_count[row] * kernel_weight * kernel_weight
        out[c] = weight_sum * weight_sum / square_sum

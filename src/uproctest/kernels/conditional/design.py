"""The regression in each window: the tested power of x, on the lower powers times the controls.

For a derivative of order D, the regressors are bⱼ tᵐ for m < D, and last the tested t^D. Here t is
x or its normal score, centered in the window, and b₀ = 1, b₁, … are the functions of the first
stage. Fixed effects are absorbed within the window.
"""

from typing import NamedTuple

import numpy as np
lazy from scipy.special import ndtri

from uproctest import constants
from uproctest._utils import projection
from uproctest._utils.arrays import FloatArray, IntArray
from uproctest._utils.compilation import compile_loop, compile_subroutine
from uproctest._utils.projection import Absorption
from uproctest.grid.bandwidths import WindowRequirements
from uproctest.grid.windows import WindowWeights
from uproctest.kernels.base import KernelContext
from uproctest.sample import compute_binary_scale, compute_origin


class RegressionRows(NamedTuple):
    """The rows of all windows' regressions, in the order of the bins.

    A row is an observation, or one of the few rows that `compress_rows` substitutes for a bin.
    """

    # In the order b₀, b₀t, …, b₁, b₁t, …, t^D, with t measured from the row's ``anchor``.
    regressors: FloatArray
    anchor: FloatArray
    x: FloatArray  # rescaled
    outcomes: FloatArray  # levels × rows
    weight: FloatArray
    fixed_effects: IntArray  # fixed effects × rows
    level_factors: FloatArray  # as in `FirstStage`
    bin_indptr: IntArray  # bin b has the rows ``bin_indptr[b]:bin_indptr[b + 1]``
    bin_index: IntArray
    bin_weight: FloatArray  # the sum of the bin's sampling weights
    derivative: int


class WindowWorkspace(NamedTuple):
    """The state of one window's regression. Arrays are as long as the largest window."""

    basis: FloatArray  # regressors × rows; orthonormal, after weighting by ``root_weight``
    factor: FloatArray  # triangular, with regressors = factor @ basis
    squared_scale: FloatArray  # of each regressor, before any fixed effect is absorbed
    coefficients: FloatArray
    weight: FloatArray  # kernel weight × the row's weight
    root_weight: FloatArray
    absorption: Absorption


def build_requirements(derivative: int, supports_binning: bool) -> WindowRequirements:
    return WindowRequirements(
        order=derivative + 1,
        min_distinct_x=derivative + 1,
        smallest_window_size=constants.SMALLEST_WINDOW_SIZE * derivative,
        supports_binning=supports_binning,
        compresses_bins=True,
        bandwidth_ratio=constants.CONDITIONAL_BANDWIDTH_RATIO,
    )


def build_regression_rows(
    context: KernelContext, derivative: int, outcomes: FloatArray, weight: FloatArray
) -> tuple[RegressionRows, float]:
    """Return one row for each observation, and the unit of their x.

    Their ``regressors`` hold only b₀, b₁, …, since every power of t is zero at a row's own anchor.
    """
    sample, binned, first_stage = context.sample, context.binned, context.first_stage
    assert first_stage is not None
    x_scale = compute_binary_scale(sample.x[[0, -1], 0])
    x = sample.x[:, 0] / x_scale - compute_origin(sample.x[:, 0]) / x_scale
    anchor = x
    if derivative == 1 and context.grid.is_rank_scale:
        score = ndtri(context.grid.position[:, 0])
        anchor = score if binned.bin_index is None else score.take(binned.bin_index)
    index = np.arange(len(sample) + 1, dtype=np.int32)
    rows = RegressionRows(
        regressors=first_stage.functions,
        anchor=anchor,
        x=x,
        outcomes=outcomes,
        weight=weight,
        fixed_effects=first_stage.fixed_effects,
        level_factors=first_stage.level_factors,
        bin_indptr=index,
        bin_index=index[:-1],
        bin_weight=binned.weight,
        derivative=derivative,
    )
    return rows, x_scale


def expand_regressors(rows: RegressionRows) -> RegressionRows:
    """Insert the zeros for the powers of t, which `build_regression_rows` omits."""
    function_count, row_count = rows.regressors.shape
    regressors = np.zeros((function_count * rows.derivative + 1, row_count))
    regressors[: -1 : rows.derivative] = rows.regressors
    return rows._replace(regressors=regressors)


def count_regressors(rows: RegressionRows, context: KernelContext) -> IntArray:
    """Return the number of regressors in each window.

    A small window uses only the first functions: its sampling error is large relative to the bias
    that the others would remove. Functions that vary between few clusters count as few rows.
    """
    first_stage, derivative = context.first_stage, rows.derivative
    assert first_stage is not None
    between_size = first_stage.unit_count / max(first_stage.between_unit_share, 1e-9)
    affordable = np.minimum(context.nobs, between_size)
    affordable //= constants.OBSERVATIONS_PER_REGRESSOR * derivative
    function_count = np.maximum(affordable, constants.MIN_CONTROL_FUNCTIONS).astype(np.int64)
    return np.minimum(function_count * derivative + 1, len(rows.regressors))


def allocate_window_workspace(
    rows: RegressionRows, window_weights: WindowWeights
) -> WindowWorkspace:
    indptr, indices, _ = window_weights
    first_bin, last_bin = indices[indptr[:-1]], indices[indptr[1:] - 1]
    row_count = int((rows.bin_indptr[last_bin + 1] - rows.bin_indptr[first_bin]).max())
    column_count = len(rows.regressors)
    return WindowWorkspace(
        basis=np.empty((column_count, row_count)),
        factor=np.empty((column_count, column_count)),
        squared_scale=np.zeros(column_count),
        coefficients=np.empty(column_count),
        weight=np.empty(row_count),
        root_weight=np.empty(row_count),
        absorption=projection.allocate_absorption(rows.fixed_effects, row_count),
    )


@compile_subroutine
def factorize_window(
    rows: RegressionRows,
    window_weights: WindowWeights,
    window: int,
    column_count: int,
    workspace: WindowWorkspace,
) -> tuple[int, int]:
    """Fill ``workspace`` for the first ``column_count - 1`` regressors and the tested one.

    Return the window's range of rows.
    """
    offset = window_weights.indptr[window]
    first_bin = int(np.int64(window_weights.indices[offset]))
    bin_count = window_weights.indptr[window + 1] - offset
    start = int(np.int64(rows.bin_indptr[first_bin]))
    stop = int(np.int64(rows.bin_indptr[first_bin + bin_count]))
    row_count = stop - start
    weight, root_weight = workspace.weight[:row_count], workspace.root_weight
    row_weight, bin_weight = rows.weight[start:], rows.bin_weight[first_bin:]
    window_weight = window_weights.weights[offset:]
    if bin_count == row_count:
        for i in range(row_count):
            weight[i] = window_weight[i] / bin_weight[i] * row_weight[i]
    else:
        for b in range(bin_count):
            first, last = rows.bin_indptr[first_bin + b], rows.bin_indptr[first_bin + b + 1]
            for i in range(np.uint64(first - start), np.uint64(last - start)):
                weight[i] = window_weight[b] / bin_weight[b] * row_weight[i]
    if rows.level_factors.size:
        _rescale_levels(rows, start, weight, workspace)
    projection.compute_level_shares(workspace.absorption, start, weight)
    for i in range(row_count):
        root_weight[i] = np.sqrt(weight[i])

    basis, has_effects = workspace.basis[:column_count], len(rows.fixed_effects) > 0
    for j in range(column_count):
        column = basis[j]
        source = rows.regressors[j if j < column_count - 1 else len(rows.regressors) - 1, start:]
        for i in range(row_count):  # without effects to absorb first, this pass also weights
            column[i] = source[i] if has_effects else source[i] * root_weight[i]
    center = rows.anchor[(start + stop) // 2]
    shift_polynomials(basis, rows.anchor[start:stop], center, rows.derivative)
    for j in range(column_count * has_effects):
        workspace.squared_scale[j] = transform_column(basis[j, :row_count], start, workspace)
    projection.orthonormalize_columns(basis, row_count, workspace.squared_scale, workspace.factor)
    return start, stop


@compile_subroutine
def _rescale_levels(
    rows: RegressionRows, start: int, weight: FloatArray, workspace: WindowWorkspace
) -> None:
    """Change ``weight`` so that absorbing the last fixed effect weights each pair without bias.

    Absorption weights a pair by wᵢwⱼ over its level's total. If weights depend on y, that ratio has
    a bias that does not fall with the number of levels. See `compute_level_factors`.
    """
    absorption = workspace.absorption
    codes, totals = absorption.codes[len(absorption.codes) - 1, start:], absorption.level_totals
    share = absorption.share[len(absorption.codes) - 1]
    for i in range(len(weight)):
        weight[i] *= rows.level_factors[0, start + i]
    projection.compute_level_shares(absorption, start, weight)
    for i in range(len(weight)):
        totals[codes[i]] += share[i] * rows.level_factors[1, start + i]
    for i in range(len(weight)):
        weight[i] /= totals[codes[i]]
    for i in range(len(weight)):
        totals[codes[i]] = 0.0


@compile_loop
def transform_column(values: FloatArray, start: int, workspace: WindowWorkspace) -> float:
    """Absorb the fixed effects from a window's ``values``, and multiply them by √weight.

    Return their weighted squared norm before that, or 0 if there are no fixed effects.
    """
    squared_norm = 0.0
    if len(workspace.absorption.codes):
        for i in range(len(values)):
            squared_norm += workspace.weight[i] * values[i] * values[i]
        projection.absorb_fixed_effects(
            values, workspace.absorption, start, constants.WINDOW_ABSORPTION_SWEEPS
        )
    for i in range(len(values)):
        values[i] *= workspace.root_weight[i]
    return squared_norm


@compile_subroutine
def shift_polynomials(
    regressors: FloatArray, anchor: FloatArray, center: float, derivative: int
) -> None:
    """Move the origin of t from each row's ``anchor`` to ``center``, by the Taylor shift."""
    tested = len(regressors) - 1
    for first in range(0, tested, derivative):
        degree = derivative - 1 if first else derivative
        for lowest in range(degree):
            for power in range(degree, lowest, -1):
                target = regressors[tested if power == derivative else first + power]
                source = regressors[first + power - 1]
                for i in range(len(anchor)):
                    target[i] += (anchor[i] - center) * source[i]

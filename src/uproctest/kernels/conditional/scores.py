"""From a window's regression to the tested coefficient, its scores and its leverages.

The symbols are those of "Controls" in docs/formulas.md.
"""

from typing import NamedTuple

import numpy as np

from uproctest._utils import projection
from uproctest._utils.arrays import BoolArray, FloatArray
from uproctest._utils.compilation import compile_loop, compile_subroutine
from uproctest.grid.windows import WindowWeights
from uproctest.kernels.base import KernelContext, NullMoments, Projection
from uproctest.kernels.conditional.design import RegressionRows, WindowWorkspace

MIN_RESIDUAL_SHARE = 1e-9  # of a row's variance; below it, the fixed effects fit the row exactly


class LeverageModel(NamedTuple):
    """How the regressors and the fixed effects relate to the sampling units."""

    between_unit_share: float  # ρ, of the control functions' variance
    is_nested: BoolArray  # for each fixed effect, whether each level lies within one unit


class WindowScores(NamedTuple):
    """The output for some consecutive windows. An *entry* is one of ``WindowWeights.indices``."""

    score: FloatArray  # levels × entries
    leverage: FloatArray  # for each entry: ℓ, of which the jackknife undoes the effect
    linear_weight: FloatArray  # for each entry: a, or for a bin an equivalent constant a
    coefficient: FloatArray  # levels × windows: T
    is_identified: FloatArray  # for each window, 1 or 0
    x_slope: FloatArray  # the coefficient if x were the outcome
    inverse_effective_size: FloatArray  # c′
    nested_shrinkage: FloatArray  # the share of the scores' variance that nested effects leave
    row_coefficient: FloatArray  # workspace, for each row: the score is this times √w × residual
    row_residual_share: FloatArray  # workspace, for each row: 1 - its leverage in all fixed effects
    buffers: FloatArray  # two more rows of workspace

    def build_projection(
        self, level: int, indptr: np.ndarray, scale_factor: FloatArray, null_moments: NullMoments
    ) -> Projection:
        """Scale ``null_moments`` like the scores, so that a design effect applies to both."""
        coefficient = self.coefficient[level]
        return Projection(
            numerator_projection=self.score[level]
            + np.repeat(coefficient, np.diff(indptr)) * self.leverage,
            denominator_projection=self.leverage,
            linear_weight=self.linear_weight,
            numerator=coefficient,
            denominator=self.is_identified,
            scale_factor=scale_factor,
            jackknife_variance_bias=0 * coefficient,
            null_moments=null_moments._replace(
                variance=null_moments.variance * self.nested_shrinkage,
                inverse_effective_size=self.inverse_effective_size,
            ),
        )


def build_leverage_model(context: KernelContext) -> LeverageModel:
    assert context.first_stage is not None
    return LeverageModel(context.first_stage.between_unit_share, context.first_stage.is_nested)


def allocate_scores(
    window_weights: WindowWeights, workspace: WindowWorkspace, level_count: int
) -> WindowScores:
    entry_count, window_count = len(window_weights.indices), len(window_weights.indptr) - 1
    return WindowScores(
        score=np.zeros((level_count, entry_count)),
        leverage=np.zeros(entry_count),
        linear_weight=np.zeros(entry_count),
        coefficient=np.zeros((level_count, window_count)),
        is_identified=np.zeros(window_count),
        x_slope=np.ones(window_count),
        inverse_effective_size=np.zeros(window_count),
        nested_shrinkage=np.ones(window_count),
        row_coefficient=np.empty(len(workspace.weight)),
        row_residual_share=np.empty(len(workspace.weight)),
        buffers=np.empty((2, len(workspace.weight))),
    )


@compile_subroutine
def compute_leverages(
    rows: RegressionRows,
    span: tuple[int, int],
    column_count: int,
    workspace: WindowWorkspace,
    model: LeverageModel,
    window: int,
    offset: int,
    out: WindowScores,
) -> bool:
    """Fill the fields of ``out`` that do not depend on the outcome, after `factorize_window`.

    ``span`` is the window's range of rows and ``offset`` its first entry. Return whether the tested
    coefficient is identified, with at least one residual degree of freedom.
    """
    start, stop = span
    row_count, tested_norm = stop - start, workspace.factor[column_count - 1, column_count - 1]
    if tested_norm < 1e-40:  # or the powers of the linear weights would overflow
        return False
    tested, root_weight = workspace.basis[column_count - 1], workspace.root_weight
    x, constant = rows.x[start:], rows.regressors[0, start:]
    x_origin, x_slope = x[0] / constant[0], 0.0
    for i in range(row_count):
        x_slope += root_weight[i] * tested[i] * (x[i] - x_origin * constant[i])
    residual_share, nested_share = out.row_residual_share[:row_count], out.buffers[0, :row_count]
    for i in range(row_count):
        residual_share[i] = nested_share[i] = 1.0
    for effect in range(len(model.is_nested)):
        share = workspace.absorption.share[effect]
        nested_factor = 1.0 * model.is_nested[effect]
        for i in range(row_count):
            residual_share[i] *= 1 - share[i]
            nested_share[i] *= 1 - nested_factor * share[i]
    residual_df, squared_weights, retained_squares = -float(column_count), 0.0, 0.0
    for i in range(row_count):
        residual_df += residual_share[i]
        squared_weights += (root_weight[i] * tested[i]) ** 2
        retained_squares += (root_weight[i] * tested[i]) ** 2 * nested_share[i]
    if residual_df < 1 or (rows.derivative == 1 and not x_slope > 0):
        return False
    out.is_identified[window] = 1.0
    out.x_slope[window] = x_slope / tested_norm if rows.derivative == 1 else 1.0
    out.nested_shrinkage[window] = retained_squares / squared_weights

    # What shrinks a row's residual, but not its sampling unit's total, is undone as in HC2.
    leverage, row_coefficient = out.buffers[1, :row_count], out.row_coefficient
    for i in range(row_count):
        leverage[i] = 0.0
    projection.add_squares(leverage, workspace.basis[rows.derivative : column_count - 1])
    between_share = model.between_unit_share
    for i in range(row_count):
        row_share = residual_share[i] * (1 - (1 - between_share) * leverage[i])
        inflation = np.sqrt(nested_share[i] / max(row_share, MIN_RESIDUAL_SHARE))
        row_coefficient[i] = tested[i] * inflation
        leverage[i] = between_share * leverage[i] + tested[i] * tested[i]
    projection.add_squares(leverage, workspace.basis[: rows.derivative])
    _sum_by_bin(leverage, rows, start, out.leverage[offset:])
    out.inverse_effective_size[window] = _fill_linear_weights(
        rows, span, workspace, column_count - 1, out.linear_weight[offset:]
    )
    return True


@compile_subroutine
def _fill_linear_weights(
    rows: RegressionRows,
    span: tuple[int, int],
    workspace: WindowWorkspace,
    tested_index: int,
    out: FloatArray,
) -> float:
    """Write each bin's linear weight to ``out``, and return c′.

    A bin of several observations gets the constant that gives their sum of squared weights.
    """
    start, stop = span
    tested, inverse_norm = (
        workspace.basis[tested_index],
        1 / workspace.factor[tested_index, tested_index],
    )
    root_weight, constant = workspace.root_weight, rows.regressors[0, start:]
    bin_count = rows.bin_index[stop - 1] + 1 - rows.bin_index[start]
    inverse_effective_size = 0.0
    if bin_count == stop - start:
        for i in range(stop - start):
            out[i] = root_weight[i] * constant[i] * tested[i] * inverse_norm
            inverse_effective_size += (tested[i] * tested[i]) ** 2
        return inverse_effective_size
    first_bin = rows.bin_index[start]
    for b in range(bin_count):
        partial_leverage = total_weight = total = 0.0
        first, last = rows.bin_indptr[first_bin + b], rows.bin_indptr[first_bin + b + 1]
        for i in range(np.uint64(first - start), np.uint64(last - start)):
            partial_leverage += tested[i] * tested[i]
            total_weight += (root_weight[i] * constant[i]) ** 2
            total += root_weight[i] * constant[i] * tested[i]
        out[b] = np.copysign(np.sqrt(total_weight * partial_leverage) * inverse_norm, total)
        inverse_effective_size += partial_leverage * partial_leverage
    return inverse_effective_size


@compile_loop
def _sum_by_bin(values: FloatArray, rows: RegressionRows, start: int, out: FloatArray) -> None:
    """Write the sum over each bin of ``values``, which belong to the rows from ``start``."""
    first_bin = rows.bin_index[start]
    bin_count = rows.bin_index[start + len(values) - 1] + 1 - first_bin
    if bin_count == len(values):
        for i in range(len(values)):
            out[i] = values[i]
        return
    for b in range(bin_count):
        total = 0.0
        first, stop = rows.bin_indptr[first_bin + b], rows.bin_indptr[first_bin + b + 1]
        for i in range(np.uint64(first - start), np.uint64(stop - start)):
            total += values[i]
        out[b] = total


@compile_subroutine
def compute_scores(
    residuals: FloatArray,
    rows: RegressionRows,
    start: int,
    column_count: int,
    workspace: WindowWorkspace,
    out: WindowScores,
    scores: FloatArray,
) -> float:
    """Regress the result of `transform_column`, which ``residuals`` holds on entry.

    Write each bin's score to ``scores``, and return the tested coefficient.
    """
    basis = workspace.basis[:column_count]
    projection.subtract_projection(residuals, basis, workspace.coefficients)
    inverse_norm = 1 / workspace.factor[column_count - 1, column_count - 1]
    row_scores, row_coefficient = out.buffers[0, : len(residuals)], out.row_coefficient
    for i in range(len(residuals)):
        row_scores[i] = row_coefficient[i] * residuals[i] * inverse_norm
    _sum_by_bin(row_scores, rows, start, scores)
    return workspace.coefficients[column_count - 1] * inverse_norm

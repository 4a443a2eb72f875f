"""The bootstrap's score matrix: a row for each cell and a column for each multiplier.

Observations share multipliers through a count sketch: each score gets a random sign and is added
to one column, so that the cost of a draw does not grow with the sample size.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from uproctest import constants
from uproctest._utils.arrays import FloatArray, IntArray
from uproctest._utils.compilation import compile_loop, compile_subroutine
from uproctest._utils.simd import (
    LANES,
    allocate_aligned,
    broadcast_scalar,
    load_vector,
    multiply_add,
    store_vector,
)
from uproctest.covariance import MultiplierAssignment, WindowInfluence
from uproctest.covariance.hashing import generate_random_signs


class ScoreMatrix(NamedTuple):
    """A cells × multipliers matrix: a part in CSR format, plus ``loading @ factor``.

    Only a row's direction matters, so it is stored in single precision, divided by ``row_scale``.
    """

    values: FloatArray
    indices: IntArray  # the column of each value; uint32
    indptr: IntArray
    row_scale: FloatArray
    loading: FloatArray  # cells × factors
    factor: FloatArray  # factors × multipliers

    @classmethod
    def from_sparse(
        cls,
        values: FloatArray,
        indices: IntArray,
        indptr: IntArray,
        row_scale: FloatArray,
        multiplier_count: int,
    ) -> ScoreMatrix:
        loading, factor = (
            np.zeros((len(row_scale), 0), np.float32),
            np.zeros((0, multiplier_count), np.float32),
        )
        return cls(values, indices, indptr, row_scale, loading, factor)

    @classmethod
    def from_dense(cls, matrix: FloatArray) -> ScoreMatrix:
        cell_count, multiplier_count = matrix.shape
        values = np.ascontiguousarray(matrix, dtype=np.float32).ravel()
        indices = np.tile(np.arange(multiplier_count, dtype=np.uint32), cell_count)
        return cls.from_sparse(
            values,
            indices,
            np.arange(cell_count + 1) * multiplier_count,
            np.ones(cell_count),
            multiplier_count,
        )

    @property
    def multiplier_count(self) -> int:
        return self.factor.shape[1]

    def add_low_rank(self, loading: FloatArray, factor: FloatArray) -> ScoreMatrix:
        """Add ``loading @ factor``, given in the units of the numerators."""
        return self._replace(
            loading=np.hstack([self.loading, loading / self.row_scale[:, None]], dtype=np.float32),
            factor=np.vstack([self.factor, factor], dtype=np.float32),
        )

    def multiply_sparse(self, matrix: FloatArray) -> FloatArray:
        """The sparse part times a multipliers × columns matrix."""
        column_count = matrix.shape[1]
        result = np.empty((len(self.row_scale), -(-column_count // LANES) * LANES), np.float32)
        panel = allocate_aligned(len(matrix), LANES)
        panel[:] = 0
        for first in range(0, column_count, LANES):
            panel[:, : column_count - first] = matrix[:, first : first + LANES]
            _multiply_panel(self, panel, first, result)
        return result[:, :column_count]

    def add_to_dense(self, matrix: FloatArray) -> None:
        """Add both parts to ``matrix``, in place."""
        _add_entries(self, matrix)
        if len(self.factor):
            matrix += self.loading @ self.factor

    def compute_squared_norms(self) -> FloatArray:
        """The squared Euclidean norm of each row."""
        squares = np.empty(len(self.row_scale))
        _sum_squares(self.values, self.indptr, squares)
        if len(self.factor):
            cross_terms = 2 * self.multiply_sparse(self.factor.T) + self.loading @ (
                self.factor @ self.factor.T
            )
            squares += np.einsum("ij,ij->i", self.loading, cross_terms)
        return squares


class CountSketch(NamedTuple):
    """The columns to which each row's score is added, one for each way, and with which signs."""

    column: IntArray  # ways × rows
    sign: FloatArray
    multiplier_count: int
    is_ordered: bool  # whether there is one way, sorted by x, so that a window spans a range

    @classmethod
    def from_assignments(cls, ways: Sequence[MultiplierAssignment]) -> CountSketch:
        starts = [0, *accumulate(way.multiplier_count for way in ways)]
        column = [way.multiplier_index + start for way, start in zip(ways, starts, strict=False)]
        sign = np.array([way.sign for way in ways], float)
        return cls(
            np.array(column, np.uint32), sign, starts[-1], all(way.is_ordered for way in ways)
        )

    def bound_entry_count(
        self, first_row: IntArray, last_row: IntArray, row_count: IntArray
    ) -> int:
        """An upper bound on the nonzero entries of some windows' rows of the score matrix."""
        if self.is_ordered:
            return int((self.column[0].take(last_row) - self.column[0].take(first_row) + 1).sum())
        return int(np.minimum(len(self.column) * row_count, self.multiplier_count).sum())

    def sum_scores(self, influence: WindowInfluence, scores: FloatArray) -> ScoreMatrix:
        """Sketch ``scores``, which has one value for each entry of ``influence.indices``."""
        indptr, rows = influence.indptr, influence.indices
        first_row, last_row = rows.take(indptr[:-1]), rows.take(indptr[1:] - 1)
        capacity = self.bound_entry_count(first_row, last_row, indptr[1:] - indptr[:-1]) + 1
        values, indices = np.empty(capacity, np.float32), np.empty(capacity, np.uint32)
        matrix = ScoreMatrix.from_sparse(
            values, indices, 0 * indptr, np.ones(len(indptr) - 1), self.multiplier_count
        )
        _sum_by_multiplier(indptr, rows, scores, self, np.zeros(self.multiplier_count), matrix)
        entry_count = matrix.indptr[-1]
        return matrix._replace(values=values[:entry_count], indices=indices[:entry_count])


def stack_scores(matrices: Sequence[ScoreMatrix], shared: bool = True) -> ScoreMatrix:
    """Stack the matrices by rows: on the same multipliers if ``shared``, else block-diagonally."""
    if len(matrices) == 1:
        return matrices[0]
    widths = np.array([matrix.multiplier_count for matrix in matrices])
    starts = (np.cumsum(widths) - widths) * (not shared)
    indices = np.concatenate([matrix.indices for matrix in matrices])
    indptrs = [np.zeros(1, np.int64)]
    for matrix, start in zip(matrices, starts, strict=True):
        offset = indptrs[-1][-1]
        indptrs.append(matrix.indptr[1:] + offset)
        if start:
            indices[offset : indptrs[-1][-1]] += np.uint32(start)
    stacked = ScoreMatrix.from_sparse(
        np.concatenate([matrix.values for matrix in matrices]),
        indices,
        np.concatenate(indptrs),
        np.concatenate([matrix.row_scale for matrix in matrices]),
        int((starts + widths).max()),
    )
    rows_before = 0
    for matrix, start in zip(matrices, starts, strict=True):
        rows_after = len(stacked.row_scale) - rows_before - len(matrix.row_scale)
        if len(matrix.factor):
            loading = np.pad(
                matrix.loading * matrix.row_scale[:, None], ((rows_before, rows_after), (0, 0))
            )
            factor = np.pad(
                matrix.factor,
                ((0, 0), (start, stacked.multiplier_count - start - matrix.multiplier_count)),
            )
            stacked = stacked.add_low_rank(loading, factor)
        rows_before += len(matrix.row_scale)
    return stacked


def assign_consecutive_multipliers(
    start: IntArray, stop: IntArray, row_count: int
) -> MultiplierAssignment:
    """Give consecutive rows one multiplier, while each window ``start:stop`` keeps several."""
    row_max_length = np.full(row_count, max(1, row_count // constants.X_BLOCK_COUNT), np.int32)
    window_max_length = np.maximum((stop - start) // constants.MIN_WINDOW_MULTIPLIERS, 1).astype(
        np.int32
    )
    multiplier_index = np.empty(row_count, np.int32)
    _partition_rows(start, stop, window_max_length, row_max_length, multiplier_index)
    multiplier_count = int(multiplier_index[-1]) + 1
    signs = generate_random_signs(row_count)
    return MultiplierAssignment(multiplier_index, signs, multiplier_count, is_ordered=True)


@compile_subroutine
def multiply_row(scores: ScoreMatrix, c: int | np.integer, panel: FloatArray) -> FloatArray:
    """Row c of the sparse part, times a multipliers × `LANES` matrix."""
    total = broadcast_scalar(0.0)
    for j in range(np.uint64(scores.indptr[c]), np.uint64(scores.indptr[c + 1])):
        total = multiply_add(scores.values[j], load_vector(panel, scores.indices[j] * LANES), total)
    return total


@compile_loop
def _multiply_panel(scores: ScoreMatrix, panel: FloatArray, first: int, result: FloatArray) -> None:
    for c in range(len(result)):
        store_vector(result, c * result.shape[1] + first, multiply_row(scores, c, panel))


@compile_loop
def _add_entries(scores: ScoreMatrix, matrix: FloatArray) -> None:
    for c in range(len(matrix)):
        for j in range(np.uint64(scores.indptr[c]), np.uint64(scores.indptr[c + 1])):
            matrix[c, scores.indices[j]] += scores.values[j]


@compile_loop
def _sum_squares(values: FloatArray, indptr: IntArray, result: FloatArray) -> None:
    for c in range(len(result)):
        square = 0.0
        for j in range(np.uint64(indptr[c]), np.uint64(indptr[c + 1])):
            square += values[j] * values[j]
        result[c] = square


@compile_loop
def _sum_by_multiplier(
    indptr: IntArray,
    row: IntArray,
    score: FloatArray,
    sketch: CountSketch,
    accumulator: FloatArray,
    out: ScoreMatrix,
) -> None:
    entry = np.uint64(0)
    for c in range(len(indptr) - 1):
        first, stop, square = np.uint64(indptr[c]), np.uint64(indptr[c + 1]), 0.0
        for i in range(first, stop):
            square += score[i] * score[i]
        if square > 0:
            out.row_scale[c] = np.sqrt(square)
        for way in range(len(sketch.column)):
            for i in range(first, stop):
                accumulator[sketch.column[way, row[i]]] += score[i] * sketch.sign[way, row[i]]

        # Compress the accumulator: scan its columns or, if that is shorter, the window's rows.
        first_column, stop_column = 0, sketch.multiplier_count
        inverse_scale = 1 / out.row_scale[c]
        if sketch.is_ordered:
            first_column, stop_column = (
                sketch.column[0, row[first]],
                sketch.column[0, row[indptr[c + 1] - 1]] + 1,
            )
        by_row = (indptr[c + 1] - indptr[c]) * len(sketch.column) < stop_column - first_column
        if not by_row:
            first, stop = np.uint64(first_column), np.uint64(stop_column)
        for way in range(len(sketch.column) if by_row else 1):
            for i in range(first, stop):
                j = np.uint64(sketch.column[way, row[i]]) if by_row else i
                total, accumulator[j] = accumulator[j], 0.0
                out.values[entry], out.indices[entry] = total * inverse_scale, j
                entry += np.uint64(total != 0)
        out.indptr[c + 1] = entry


@compile_loop
def _partition_rows(
    start: IntArray,
    stop: IntArray,
    window_max_length: IntArray,
    row_max_length: IntArray,
    block_index: IntArray,
) -> None:
    """Cut the rows into blocks that respect the maximum length of every window that they meet."""
    for c in range(len(start)):
        max_length = window_max_length[c]
        for i in range(np.uint64(start[c]), np.uint64(stop[c])):
            row_max_length[i] = min(max_length, row_max_length[i])
    index, length, limit = 0, 0, row_max_length[0]
    for i in range(len(block_index)):
        if length >= limit or length >= row_max_length[i]:
            index, length, limit = index + 1, 0, row_max_length[i]
        limit = min(limit, row_max_length[i])
        block_index[i] = index
        length += 1

"""Compiled least-squares projections. A matrix is columns × rows, and is changed in place.

They replace BLAS, whose threads would compete with those of the scan and vary the rounding.
"""

from typing import NamedTuple

import numpy as np

from uproctest._utils.arrays import FloatArray, IntArray
from uproctest._utils.compilation import compile_loop, compile_subroutine

TILE_ROWS = 384  # few enough for all columns to stay in the level-1 cache
# A column is dropped if the earlier ones leave at most this share of its squared norm.
RANK_TOLERANCE = 1e-10


class Absorption(NamedTuple):
    """Fixed effects to absorb, with the workspace for that."""

    codes: IntArray  # fixed effects × rows
    share: FloatArray  # as ``codes``: the row's share of its level's weight
    level_totals: FloatArray  # zeros, one for each level of the largest fixed effect


def allocate_absorption(codes: IntArray, row_count: int) -> Absorption:
    """Return an `Absorption` for up to ``row_count`` consecutive rows of ``codes``."""
    return Absorption(codes, np.empty((len(codes), row_count)), np.zeros(codes.max(initial=0) + 1))


@compile_loop
def compute_dot_product(left: FloatArray, right: FloatArray) -> float:
    """Return the inner product over the length of ``left``."""
    total = 0.0
    for i in range(len(left)):
        total += left[i] * right[i]
    return total


@compile_subroutine
def add_multiple(target: FloatArray, factor: float, values: FloatArray) -> None:
    for i in range(len(target)):
        target[i] += factor * values[i]


@compile_subroutine
def add_combination(
    target: FloatArray, factor: float, coefficients: FloatArray, matrix: FloatArray, start: int
) -> None:
    """Add ``factor * coefficients @ matrix``, for its first columns and rows from ``start``."""
    blocked_count = len(coefficients) // 4 * 4
    for j in range(0, blocked_count, 4):  # four columns at once share the stores to ``target``
        a, b = matrix[j, start:], matrix[j + 1, start:]
        c, d = matrix[j + 2, start:], matrix[j + 3, start:]
        p, q, r, s = coefficients[j], coefficients[j + 1], coefficients[j + 2], coefficients[j + 3]
        for i in range(len(target)):
            target[i] += factor * (p * a[i] + q * b[i] + r * c[i] + s * d[i])
    for j in range(blocked_count, len(coefficients)):
        add_multiple(target, factor * coefficients[j], matrix[j, start:])


@compile_subroutine
def add_squares(target: FloatArray, matrix: FloatArray) -> None:
    for column in matrix:
        for i in range(len(target)):
            target[i] += column[i] * column[i]


@compile_loop
def fill_cross_products(
    matrix: FloatArray, start: int, stop: int, first_column: int, out: FloatArray
) -> None:
    """Write the Gram matrix of the rows ``start:stop``: its lower part from ``first_column``."""
    for j in range(first_column, len(matrix)):
        for m in range(j + 1):
            out[j, m] = 0.0
    for first in range(start, stop, TILE_ROWS):
        last = min(first + TILE_ROWS, stop)
        for j in range(first_column, len(matrix)):
            column = matrix[j, first:last]
            blocked_count = (j + 1) // 4 * 4
            for m in range(0, blocked_count, 4):  # four sums at once share the loads of ``column``
                a, b = matrix[m, first:], matrix[m + 1, first:]
                c, d = matrix[m + 2, first:], matrix[m + 3, first:]
                sum_a = sum_b = sum_c = sum_d = 0.0
                for i in range(len(column)):
                    sum_a += column[i] * a[i]
                    sum_b += column[i] * b[i]
                    sum_c += column[i] * c[i]
                    sum_d += column[i] * d[i]
                out[j, m] += sum_a
                out[j, m + 1] += sum_b
                out[j, m + 2] += sum_c
                out[j, m + 3] += sum_d
            for m in range(blocked_count, j + 1):
                out[j, m] += compute_dot_product(column, matrix[m, first:])


@compile_loop
def compute_level_shares(absorption: Absorption, start: int, weights: FloatArray) -> None:
    """Fill ``absorption.share`` for the rows from ``start``, which have ``weights``."""
    totals = absorption.level_totals
    for effect in range(len(absorption.codes)):
        codes, share = absorption.codes[effect, start:], absorption.share[effect]
        for i in range(len(weights)):
            totals[np.uint32(codes[i])] += weights[i]
        for i in range(len(weights)):
            share[i] = weights[i] / max(totals[np.uint32(codes[i])], 1e-300)
        for i in range(len(weights)):
            totals[np.uint32(codes[i])] = 0.0


@compile_loop
def absorb_fixed_effects(
    values: FloatArray, absorption: Absorption, start: int, sweep_count: int
) -> None:
    """Subtract the weighted mean in each level, for each fixed effect in turn.

    One fixed effect needs one sweep. With several, the sweeps are alternating projections, and the
    last fixed effect is absorbed exactly.
    """
    means = absorption.level_totals
    for _ in range(sweep_count if len(absorption.codes) > 1 else 1):
        for effect in range(len(absorption.codes)):
            codes, share = absorption.codes[effect, start:], absorption.share[effect]
            for i in range(len(values)):
                means[np.uint32(codes[i])] += share[i] * values[i]
            for i in range(len(values)):
                values[i] -= means[np.uint32(codes[i])]
            if len(means) <= len(values):
                for level in range(len(means)):
                    means[level] = 0.0
            else:
                for i in range(len(values)):
                    means[np.uint32(codes[i])] = 0.0


@compile_loop
def orthonormalize_columns(
    matrix: FloatArray, row_count: int, squared_scale: FloatArray, factor: FloatArray
) -> None:
    """Replace the columns by Q, and write L to ``factor``, where matrix = L Q (Cholesky QR).

    A column that depends on the earlier ones becomes zero, as does its diagonal entry of L. That is
    judged relative to the larger of its squared norm and its ``squared_scale``.
    """
    column_count = len(matrix)
    zero = int(np.int64(0))  # for a literal argument, Numba would compile the function again
    fill_cross_products(matrix, zero, row_count, zero, factor)
    for j in range(column_count):
        tolerance = RANK_TOLERANCE * max(factor[j, j], squared_scale[j])
        for m in range(j + 1):
            entry = factor[j, m] - compute_dot_product(factor[j, :m], factor[m])
            if m < j:
                factor[j, m] = entry / factor[m, m] if factor[m, m] else 0.0
            else:
                factor[j, j] = np.sqrt(entry) if entry > tolerance else 0.0
    for start in range(0, row_count, TILE_ROWS):
        stop = min(start + TILE_ROWS, row_count)
        for j in range(column_count):
            column = matrix[j, start:stop]
            add_combination(column, -1.0, factor[j, :j], matrix, start)
            scale = 1 / factor[j, j] if factor[j, j] else 0.0
            for i in range(len(column)):
                column[i] *= scale


@compile_loop
def subtract_projection(values: FloatArray, basis: FloatArray, coefficients: FloatArray) -> None:
    """Replace ``values`` by their residuals on the orthonormal ``basis``; fill ``coefficients``."""
    for j in range(len(basis)):
        coefficients[j] = compute_dot_product(values, basis[j])
    add_combination(values, -1.0, coefficients[: len(basis)], basis, 0)

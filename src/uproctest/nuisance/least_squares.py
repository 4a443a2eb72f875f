"""Weighted least squares on a design matrix that is never stored, in dense or sparse form."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse

from uproctest._utils.arrays import FloatArray, IntArray
from uproctest._utils.compilation import compile_loop

DENSE_THRESHOLD = 0.05  # the share of nonzero entries from which a dense product is faster
# A column is redundant if the earlier columns leave at most this share of its variance unexplained.
COLLINEARITY_TOLERANCE = 1e-10
MAX_COEFFICIENTS_PER_SOLVE = 2**22
CHUNK_ROWS = 2**14  # few enough to stay in the CPU cache
MAX_DENSE_ENTRIES_PER_ROW = 4  # larger cross-product matrices are accumulated in sparse form


class Standardization(NamedTuple):
    """Maps variable j to ``variable / scale[j] - mean[j]``."""

    scale: FloatArray
    mean: FloatArray


class RegressionTerm(NamedTuple):
    """The interaction of some variables with a factor: one column per variable and level."""

    codes: IntArray  # each row's level
    levels: int  # the number of levels
    variables: Sequence[FloatArray] = ()  # if empty, the columns are the factor's dummies
    standardization: Standardization | None = None

    @property
    def column_count(self) -> int:
        return max(len(self.variables), 1) * self.levels

    def compute_values(self, rows: slice) -> FloatArray:
        """Return the standardized variables in a new variables × rows array."""
        values = np.array(
            [variable[rows] for variable in self.variables] or [np.ones(len(self.codes[rows]))]
        )
        if self.variables and self.standardization is not None:
            values /= self.standardization.scale[:, None]
            values -= self.standardization.mean[:, None]
        return values


def iterate_chunks(row_count: int) -> Iterator[slice]:
    return (slice(start, start + CHUNK_ROWS) for start in range(0, row_count, CHUNK_ROWS))


def compute_column_offsets(terms: Sequence[RegressionTerm]) -> list[int]:
    """Return the index of each term's first column, followed by the total column count."""
    return [0, *accumulate(term.column_count for term in terms)]


def compute_dense_cross_products(
    left: Sequence[RegressionTerm], right: Sequence[RegressionTerm], weight: FloatArray
) -> FloatArray:
    """Return ``L' diag(weight) R``, where L and R hold the columns of ``left`` and ``right``."""
    left_offsets, right_offsets = compute_column_offsets(left), compute_column_offsets(right)
    width = right_offsets[-1]
    products = np.zeros((left_offsets[-1], width))
    for rows in iterate_chunks(len(weight)):
        right_chunks = [term.compute_values(rows) for term in right]
        for left_term, i in zip(left, left_offsets, strict=False):
            left_chunk = left_term.compute_values(rows) * weight[rows]
            for right_term, j, right_chunk in zip(right, right_offsets, right_chunks, strict=False):
                if left_term.levels == right_term.levels == 1:
                    products[i : i + left_term.column_count, j : j + right_term.column_count] += (
                        left_chunk @ right_chunk.T
                    )
                    continue
                _accumulate_products(
                    left_chunk,
                    right_chunk,
                    flat_index=left_term.codes[rows] * np.int64(width) + right_term.codes[rows],
                    left_stride=left_term.levels * width,
                    right_stride=right_term.levels,
                    products=products.reshape(-1)[i * width + j :],
                )
    return products


def compute_cross_products(
    left: Sequence[RegressionTerm], right: RegressionTerm, weight: FloatArray
) -> Any:
    """As `compute_dense_cross_products`, but return a sparse array if most entries are zero."""
    shape = compute_column_offsets(left)[-1], right.column_count
    if shape[0] * shape[1] <= MAX_DENSE_ENTRIES_PER_ROW * len(weight):
        products = compute_dense_cross_products(left, [right], weight)
        is_dense = np.count_nonzero(products) >= DENSE_THRESHOLD * products.size
        return products if is_dense else sparse.csr_array(products)
    all_rows = slice(None)
    left_columns, right_columns = (
        np.array(
            [
                term.codes + first_column
                for term, offset in zip(terms, compute_column_offsets(terms), strict=False)
                for first_column in range(offset, offset + term.column_count, term.levels)
            ]
        )
        for terms in (left, [right])
    )
    values = np.vstack([term.compute_values(all_rows) for term in left])[:, None]
    values = values * (right.compute_values(all_rows) * weight)
    i = np.broadcast_to(left_columns[:, None], values.shape).ravel()
    j = np.broadcast_to(right_columns, values.shape).ravel()
    return sparse.csr_array((values.ravel(), (i, j)), shape)


def convert_to_dense(matrix: Any) -> FloatArray:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def compute_fitted_values(terms: Sequence[RegressionTerm], beta: FloatArray) -> FloatArray:
    """Multiply the columns of ``terms`` by the leading entries of ``beta``."""
    fitted = np.zeros(len(terms[0].codes))
    for term, offset in zip(terms, compute_column_offsets(terms), strict=False):
        term_beta = beta[offset : offset + term.column_count].reshape(-1, term.levels)
        for rows in iterate_chunks(len(fitted)):
            row_beta = term_beta if term.levels == 1 else term_beta.take(term.codes[rows], axis=1)
            fitted[rows] += (term.compute_values(rows) * row_beta).sum(axis=0)
    return fitted


class NormalEquations:
    """Factorized normal equations that absorb the last term, the largest fixed effect.

    Its Gram matrix is diagonal, so it is eliminated exactly by a Schur complement (the
    Frisch-Waugh-Lovell theorem). ``column_groups`` partition the other, explicit, columns in order
    of priority: among collinear columns, those of later groups are dropped.
    """

    def __init__(
        self, terms: list[RegressionTerm], weight: FloatArray, column_groups: list[IntArray]
    ) -> None:
        self.terms = terms
        self.weight = weight
        self.explicit_count = sum(map(len, column_groups))
        *explicit_terms, absorbed_term = terms
        self.gram = compute_dense_cross_products(explicit_terms, explicit_terms, weight)
        # absorbed levels × explicit columns: the weighted sum of each column in each level
        self.level_sums = compute_cross_products(explicit_terms, absorbed_term, weight).T
        self.level_weights = np.bincount(absorbed_term.codes, weight)[:, None]
        scaled_sums = self.level_sums * self.level_weights**-0.5
        if sparse.issparse(scaled_sums):
            is_dense = scaled_sums.nnz > DENSE_THRESHOLD * np.prod(scaled_sums.shape)
            scaled_sums = scaled_sums.toarray() if is_dense else scaled_sums.tocsr()
        schur = self.gram - scaled_sums.T @ scaled_sums
        norms = np.sqrt(np.where(np.diag(self.gram) > 0, np.diag(self.gram), 1))
        self.kept_columns = _select_independent_columns(
            schur / norms / norms[:, None], column_groups
        )
        self.cholesky = linalg.cho_factor(
            schur[np.ix_(self.kept_columns, self.kept_columns)], check_finite=False
        )

    def compute_right_hand_sides(self, outcomes: RegressionTerm) -> Any:
        """Return ``X' diag(weight) Y`` for the design matrix X and the ``outcomes`` Y."""
        column_count = self.explicit_count + len(self.level_weights)
        if column_count * outcomes.column_count <= MAX_COEFFICIENTS_PER_SOLVE:
            return compute_dense_cross_products(self.terms, [outcomes], self.weight)
        return sparse.csc_array(compute_cross_products(self.terms, outcomes, self.weight))

    def solve_coefficients(self, right_hand_sides: FloatArray) -> FloatArray:
        """Return the coefficients for each right-hand side, with 0 for the dropped columns."""
        explicit, absorbed = slice(self.explicit_count), slice(self.explicit_count, None)
        beta = np.zeros(right_hand_sides.shape)
        outcome_means = right_hand_sides[absorbed] / self.level_weights
        reduced = right_hand_sides[explicit] - self.level_sums.T @ outcome_means
        beta[self.kept_columns] = linalg.cho_solve(
            self.cholesky, reduced[self.kept_columns], check_finite=False
        )
        beta[absorbed] = outcome_means - self.level_sums @ beta[explicit] / self.level_weights
        return beta

    def compute_level_means(self, columns: IntArray) -> FloatArray:
        """Return the weighted means of ``columns`` in each absorbed level, as columns × levels."""
        return (convert_to_dense(self.level_sums[:, columns]) / self.level_weights).T


def _select_independent_columns(gram: FloatArray, column_groups: list[IntArray]) -> IntArray:
    """Return a maximal set of linearly independent columns, preferring earlier groups.

    This is a block Cholesky factorization with pivoting within each group.
    """
    order = np.concatenate(column_groups)
    gram = gram.take(order, axis=0).take(order, axis=1)
    kept_columns = []
    factor_rows = np.zeros((0, len(order)))  # of the Cholesky factor, over the remaining columns
    for group in filter(len, column_groups):
        size = len(group)
        schur = gram[:size] - factor_rows[:, :size].T @ factor_rows
        gram = gram[size:, size:]
        factor_rows = factor_rows[:, size:]
        if np.diag(schur).max() > COLLINEARITY_TOLERANCE:
            factor, pivots, rank, _ = linalg.lapack.dpstrf(
                schur[:, :size], tol=COLLINEARITY_TOLERANCE
            )
            selected = pivots[:rank] - 1
            kept_columns.append(group[selected])
            if len(gram):
                # At any size, dtrtrs would wake BLAS threads, which then compete with the scan's.
                new_rows = linalg.blas.dtrsm(
                    1.0, factor[:rank, :rank], schur[selected, size:], trans_a=1
                )
                factor_rows = np.vstack([factor_rows, new_rows])
    return np.sort(np.concatenate(kept_columns)) if kept_columns else np.zeros(0, int)


@compile_loop
def _accumulate_products(
    left: FloatArray,
    right: FloatArray,
    flat_index: IntArray,
    left_stride: int,
    right_stride: int,
    products: FloatArray,
) -> None:
    """Add ``left[a, i] * right[b, i]`` to the flat array ``products``, for all a, b and i.

    The destination is ``flat_index[i] + a * left_stride + b * right_stride``.
    """
    for a in range(len(left)):
        for b in range(len(right)):
            block = products[a * left_stride + b * right_stride :]
            current_index = flat_index[0]
            total = 0.0
            for i in range(len(flat_index)):
                if flat_index[i] != current_index:
                    block[np.uint64(current_index)] += total
                    current_index = flat_index[i]
                    total = 0.0
                total += left[a, i] * right[b, i]
            block[current_index] += total

"""Ridge regression with a cross-validated penalty, from the Gram matrices of the folds."""

from enum import Enum, auto
from itertools import pairwise

import numpy as np
lazy from scipy.linalg.lapack import dposv

from uproctest import constants
from uproctest._utils import parallel, projection
from uproctest._utils.arrays import BoolArray, FloatArray, IntArray

MIN_RELATIVE_PENALTY = 1e-9  # keeps collinear columns solvable
MIN_PARALLEL_ENTRIES = 2**19


class Penalty(Enum):
    """Which of the candidate penalties a fit uses."""

    VALIDATED = auto()  # the one that cross-validation prefers
    SMALLER = auto()  # the next below that
    LARGEST = auto()  # which leaves little but the unpenalized columns


def extend_fold_grams(
    grams: FloatArray, matrix: FloatArray, fold_indptr: IntArray, n_jobs: int | None
) -> FloatArray:
    """Return the folds × columns × columns cross products of ``matrix``, whose rows are by fold.

    ``grams`` holds those of its first columns.
    """
    known_count = grams.shape[1]
    extended = np.empty((len(grams), len(matrix), len(matrix)))
    extended[:, :known_count, :known_count] = grams
    tasks = [
        (matrix, start, stop, known_count, gram)
        for (start, stop), gram in zip(pairwise(fold_indptr.tolist()), extended, strict=True)
    ]
    is_large = matrix.size >= MIN_PARALLEL_ENTRIES
    parallel.run_in_threads(projection.fill_cross_products, tasks, n_jobs if is_large else 1)
    return np.where(np.tri(len(matrix), dtype=bool), extended, extended.mT)


def fit_ridge(
    grams: FloatArray,
    target: int,
    squared_norms: FloatArray,
    is_penalized: BoolArray,
    nobs: int,
    choice: Penalty,
) -> FloatArray:
    """Regress the column ``target`` on the others, which are scaled by ``squared_norms``.

    Return the coefficients without each fold in turn, and last those from all folds.
    """
    scale = np.where(squared_norms > 0, squared_norms, np.inf) ** -0.5
    scale[target] = 0
    products = grams[:, target] * scale
    grams = grams * scale * scale[:, None]
    total_gram, total_products = grams.sum(axis=0)[None], products.sum(axis=0)[None]
    training_sums = total_gram - grams, total_products - products
    powers = np.arange(constants.RIDGE_PENALTY_COUNT)
    penalties = constants.MIN_RIDGE_PENALTY * constants.RIDGE_PENALTY_RATIO**powers
    ridges = np.outer(penalties / nobs, is_penalized) + MIN_RELATIVE_PENALTY
    fits = np.array([_solve_systems(*training_sums, ridge) for ridge in ridges])
    best = int(np.argmin(np.sum(fits * (np.matvec(grams, fits) - 2 * products), axis=(1, 2))))
    indices = {Penalty.VALIDATED: best, Penalty.SMALLER: max(best - 1, 0), Penalty.LARGEST: -1}
    full_fit = _solve_systems(total_gram, total_products, ridges[indices[choice]])
    return np.vstack([fits[indices[choice]], full_fit]) * scale


def _solve_systems(grams: FloatArray, products: FloatArray, ridge: FloatArray) -> FloatArray:
    """Solve each system by Cholesky's method, with ``ridge`` added to its diagonal."""
    solutions = np.empty_like(products)
    for j, system in enumerate(grams + np.diag(ridge)):
        _, solutions[j], failed_minor = dposv(system.T, products[j], lower=True, overwrite_a=True)
        assert not failed_minor  # `MIN_RELATIVE_PENALTY` exceeds the rounding error of ``grams``
    return solutions

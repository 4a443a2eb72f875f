"""The score matrix and its count sketch against dense matrices."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg

from uproctest.covariance import MultiplierAssignment, WindowInfluence
from uproctest.process.scores import CountSketch, ScoreMatrix, stack_scores


@pytest.mark.parametrize("shared", [True, False])
def test_stacked_scores_have_shared_or_separate_multipliers(shared, rng):
    blocks, loadings, factors = (rng.normal(size=(2, *shape)) for shape in [(3, 5), (3, 2), (2, 5)])
    stacked = stack_scores(
        [ScoreMatrix.from_dense(blocks[j]).add_low_rank(loadings[j], factors[j]) for j in (0, 1)],
        shared,
    )
    expected = blocks + loadings @ factors
    expected = np.vstack(expected) if shared else linalg.block_diag(*expected)
    actual = (
        stacked.multiply_sparse(np.eye(stacked.multiplier_count)) + stacked.loading @ stacked.factor
    )
    np.testing.assert_allclose(actual, expected, atol=1e-5)
    np.testing.assert_allclose(
        stacked.compute_squared_norms(), np.sum(expected**2, axis=1), rtol=1e-5
    )


@given(st.integers(0, 2**32), st.integers(1, 6), st.integers(1, 40), st.integers(0, 2))
def test_sparse_scores_match_dense_matrix(seed, cell_count, multiplier_count, way_count):
    rng, row_count = np.random.default_rng(seed), 30
    assignments = [
        MultiplierAssignment(
            rng.integers(multiplier_count, size=row_count),
            rng.normal(size=row_count),
            multiplier_count,
        )
        for _ in "ab"
    ]
    assignments = assignments[:way_count] or [
        assignments[0]._replace(
            multiplier_index=np.sort(assignments[0].multiplier_index), is_ordered=True
        )
    ]
    inside = rng.random((cell_count, row_count)) < rng.random((cell_count, 1))
    inside[:, 7] = True
    dense_scores = rng.normal(size=inside.shape) * inside
    indptr, indices = np.append(0, inside.sum(axis=1).cumsum()), np.nonzero(inside)[1].astype("u4")
    influence = WindowInfluence(
        indptr, indices, *[dense_scores[inside]] * 3, *np.ones((2, cell_count))
    )
    scores = CountSketch.from_assignments(assignments).sum_scores(influence, dense_scores[inside])
    matrix = np.hstack(
        [
            (dense_scores * p.sign) @ np.eye(multiplier_count)[p.multiplier_index]
            for p in assignments
        ]
    )
    matrix /= scores.row_scale[:, None]
    multipliers, dense = (
        rng.normal(size=(scores.multiplier_count, 70)),
        np.zeros(matrix.shape, "f4"),
    )
    scores.add_to_dense(dense)
    np.testing.assert_allclose(dense, matrix, atol=1e-5)
    np.testing.assert_allclose(scores.multiply_sparse(multipliers), matrix @ multipliers, atol=1e-4)
    np.testing.assert_allclose(scores.compute_squared_norms(), np.sum(matrix**2, axis=1), atol=1e-4)

"""Products of regression terms against the dense design matrix."""

from unittest import mock

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from uproctest.nuisance import least_squares
from uproctest.nuisance.least_squares import RegressionTerm

TERM_SHAPES = st.tuples(st.sampled_from([1, 3, 40]), st.integers(0, 3))  # (levels, variables)


def build_dense_design(term):
    dummies = np.eye(term.levels)[term.codes]
    return np.hstack([dummies * v[:, None] for v in term.variables] or [dummies])


@given(st.integers(0, 2**32), st.lists(TERM_SHAPES, min_size=2, max_size=4))
def test_term_products_match_dense_design(seed, shapes):
    rng, n = np.random.default_rng(seed), 50
    *left, right = (
        RegressionTerm(
            rng.integers(levels, size=n, dtype="i4"), levels, list(rng.normal(size=(count, n)))
        )
        for levels, count in shapes
    )
    design, weight = np.hstack([build_dense_design(term) for term in left]), rng.random(n)
    expected, beta = (
        (design.T * weight) @ build_dense_design(right),
        rng.normal(size=design.shape[1]),
    )
    with mock.patch.object(least_squares, "CHUNK_ROWS", 16):
        actual = least_squares.convert_to_dense(
            least_squares.compute_cross_products(left, right, weight)
        )
        np.testing.assert_allclose(actual, expected, atol=1e-12)
        actual = least_squares.compute_dense_cross_products(left, [right], weight)
        np.testing.assert_allclose(actual, expected, atol=1e-12)
        np.testing.assert_allclose(
            least_squares.compute_fitted_values(left, beta), design @ beta, atol=1e-12
        )

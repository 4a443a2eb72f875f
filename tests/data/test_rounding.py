"""Values that differ only by rounding error are tied; true differences are preserved."""

import numpy as np
import pytest
from test_inputs import TESTS, assert_same_result

import uproctest as up
from uproctest.data.rounding import merge_rounding_ties


def draw_rounded_column(kind, dtype, rng, n=400):
    """Return a covariate, a column with floating-point rounding error, and its exact values."""
    base = np.round(np.exp(rng.uniform(1, 8, n)), 2).astype(dtype)
    if kind == "rate":
        exact = np.where(base > 200, 0.3, 0.1).astype(dtype)
        return base, exact * base / base, exact
    exact = rng.choice({"fee": [0, 0.3, 2.5, 2.99], "one fee": [4.99]}[kind], n).astype(dtype)
    return base, np.round(base + exact, 2) - base, exact


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("kind", ["rate", "fee", "one fee"])
@pytest.mark.parametrize("n", [60, 400, 100_000])
def test_ties_broken_by_rounding_are_merged(kind, dtype, n, rng):
    _, rounded, exact = (v.astype(float) for v in draw_rounded_column(kind, dtype, rng, n))
    actual = merge_rounding_ties(rounded)
    actual = rounded if actual is None else actual
    np.testing.assert_array_equal(*(np.unique(v, return_inverse=True)[1] for v in (actual, exact)))
    np.testing.assert_allclose(actual, exact, atol=1e-3 if dtype is np.float32 else 1e-12)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("kind", ["rate", "fee"])
@pytest.mark.parametrize("name", ["sign", "stochastic", "map", "user"])
def test_rank_tests_match_exact_values(name, kind, dtype, rng):
    base, rounded, exact = draw_rounded_column(kind, dtype, rng)
    assert len(np.unique(rounded)) > len(np.unique(exact))
    test = TESTS[name]
    assert_same_result(test(base, rounded, rng=0), test(base, exact, rng=0))
    assert_same_result(test(rounded, base, rng=0), test(exact, base, rng=0))


def test_kendall_u_statistic_matches_exact_values(rng):
    base, rounded, exact = draw_rounded_column("fee", np.float64, rng)
    actual, expected = (up.u_statistic(np.c_[base, y], "kendall") for y in (rounded, exact))
    assert actual.estimate == expected.estimate


DISTINCT_VALUE_CASES = {
    "offset": lambda u: u + 1e9,
    "counts with an offset": lambda u: np.floor(3 * u) + 1e15,
    "halves with an offset": lambda u: np.floor(2 * u) / 2 + 1e9,
    "tenths with an offset": lambda u: np.floor(4 * u) / 10 + 1e9,
    "halves with an outlier": lambda u: np.where(u > 0.99, 1e14, np.floor(3 * u) / 2),
    "fine steps on coarse ones": lambda u: (u > 0.5) + 0.1 + 1e-12 * np.floor(10 * u),
    "tiny": lambda u: np.floor(9 * u) * 1e-170,
    "huge": lambda u: np.floor(9 * u - 4) * 4e307,
    "many magnitudes": lambda u: 10.0 ** -np.floor(200 * u),
    "powers of two": lambda u: 2.0 ** -np.floor(80 * u),
    "single with an offset": lambda u: (u + 100).astype(np.float32),
    "cents in single precision": lambda u: np.round(u + 5000, 2).astype(np.float32),
    "a mass point": lambda u: np.minimum(u, 0.7),
}


@pytest.mark.parametrize("kind", DISTINCT_VALUE_CASES)
@pytest.mark.parametrize("n", [100, 200_000])
def test_true_differences_are_preserved(kind, n, rng):
    assert merge_rounding_ties(DISTINCT_VALUE_CASES[kind](rng.random(n)).astype(float)) is None


@pytest.mark.parametrize("n", [1000, 200_000, 1_000_000])
def test_dense_float32_values_are_rarely_merged_and_within_precision(n, rng):
    values = rng.random(n).astype(np.float32).astype(float)
    actual = merge_rounding_ties(values)
    actual = values if actual is None else actual
    assert np.mean(actual != values) < 1e-4
    np.testing.assert_allclose(actual, values, rtol=2.0**-19)

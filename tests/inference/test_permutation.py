"""The exact permutation test."""

import itertools

import naive
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import uproctest as up

PERMUTATION_OPTIONS = {"calibration": "permutation", "n_jobs": 1}
TESTS = [up.test_monotonicity, up.test_stochastic_monotonicity]


@pytest.mark.parametrize("test", TESTS)
def test_draws_match_enumerated_permutation_distribution(test, rng):
    x, y = rng.random(6), np.arange(6.0)
    single_cell = {
        "bandwidths": 2,
        "locations": 0.4,
        "n_resamples": 19,
        "rng": 0,
        **PERMUTATION_OPTIONS,
    }
    all_statistics = [
        test(x, list(order), **single_cell).statistic for order in itertools.permutations(y)
    ]
    draws = test(x, y, **single_cell | {"n_resamples": 6000}).null_distribution
    assert np.abs(draws[:, None] - all_statistics).min(axis=1).max() < 1e-8
    for q in np.quantile(all_statistics, [0.5, 0.9, 0.95]):
        assert np.mean(draws > q + 1e-6) == pytest.approx(
            np.mean(all_statistics > q + 1e-6), abs=0.02
        )


@pytest.mark.parametrize("test", TESTS)
@given(st.integers(0, 2**32), st.sampled_from([4, 10**6]))
def test_zvalues_under_increasing_relation_are_bounded_by_independence(test, seed, level_count):
    rng = np.random.default_rng(seed)
    x, u = rng.integers(level_count, size=40), rng.random(40)
    y = u ** (1 / (0.2 + x / level_count)) + 0.3 * (x > level_count / 2)
    increasing, independent = (
        test(x, v, n_resamples=19, rng=0, **PERMUTATION_OPTIONS).cells for v in (y, u)
    )
    for _, window in increasing.groupby(["bandwidth", "location"]):
        sorted_zvalues = np.sort(window.zvalue)
        assert (sorted_zvalues <= np.sort(independent.zvalue[window.index]) + 1e-9).all()


def test_local_thresholds_match_definition(rng):
    x, y = rng.random((2, 36))
    cells = up.test_stochastic_monotonicity(
        x, y, bandwidths=0.9, locations=0.3, **PERMUTATION_OPTIONS
    ).cells
    linear_weight = np.sign(x[:, None] - x) @ naive.compute_kernel_weights(x, 0.3, 0.9)
    linear_weight -= linear_weight.mean()
    np.testing.assert_array_equal(cells.threshold, np.sort(y)[1::4])
    expected = [2 * linear_weight @ (y > q) / np.abs(linear_weight).sum() for q in cells.threshold]
    np.testing.assert_allclose(cells.estimate, expected)


@pytest.mark.parametrize("test", TESTS)
def test_pvalues_are_uniform_for_rare_events(test, rng):
    pvalues = [
        test(
            rng.random(15), rng.random(15) < 0.2, n_resamples=19, rng=rng, **PERMUTATION_OPTIONS
        ).pvalue
        for _ in range(400)
    ]
    assert 0.025 < np.mean(np.array(pvalues) <= 0.05) < 0.08
    assert np.mean(pvalues) == pytest.approx(0.525, abs=0.05)


@pytest.mark.parametrize("test", TESTS)
def test_violation_is_attributed_to_its_group(test, dip):
    x, y = np.tile(dip[0], 2), np.append(dip[1], dip[0])
    result = test(
        x, y, by=np.repeat(["dip", "line"], 300), n_resamples=99, rng=0, **PERMUTATION_OPTIONS
    )
    assert result.pvalue == 0.01
    assert "line" not in result.violations.to_numpy()
    assert "permutation test" in str(result.summary()).replace("\n", " ")
    assert result.plot().axes


@pytest.mark.parametrize(
    ("test", "options", "message"),
    [
        (up.test_monotonicity, {"method": "mean"}, "which are exact"),
        (up.test_shape, {"shape": "convex", "method": "sign"}, "which are exact"),
        (up.test_monotonicity, {"weights": np.arange(1, 301)}, "got weights"),
        (up.test_monotonicity, {"cluster": np.arange(300) // 3}, "got clusters"),
        (up.test_shape, {"shape": "constant", "method": "sign"}, "one direction"),
        (up.test_stochastic_monotonicity, {"thresholds": 0.3}, "own quantiles"),
        (up.test_monotonicity, {"n_resamples": 10**7}, "fewer n_resamples"),
    ],
)
def test_rejects_inexact_or_too_expensive_requests(test, options, message, dip):
    with pytest.raises(ValueError, match=message):
        test(*dip, **options, **PERMUTATION_OPTIONS)

"""Confirmation of strict monotonicity."""

import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import normalize_whitespace
from scipy import stats

import uproctest as up

# Strict monotonicity


@pytest.fixture
def returns(rng):
    """Return five portfolios with a common market factor. Their third step is zero."""
    table = np.array([0, 1, 2, 2, 3]) + rng.normal(size=(400, 5)) + rng.normal(0, 9, (400, 1))
    return pd.DataFrame(table, columns=["low", "2", "3", "4", "high"])


def test_wide_table_steps_match_paired_t_tests(returns):
    result = up.confirm_monotonicity(returns, rng=0)
    paired = stats.ttest_1samp(np.diff(returns), 0, alternative="greater")
    np.testing.assert_allclose(result.steps.estimate, np.diff(returns).mean(axis=0))
    assert list(result.steps.x_from) == list(returns.columns[:-1])
    assert result.pvalue == result.steps.pvalue.max() == pytest.approx(paired.pvalue[2], abs=0.03)
    assert not result.reject
    assert up.confirm_monotonicity(returns.drop(columns="4")).reject
    assert up.confirm_monotonicity(-returns.drop(columns="4"), direction="decreasing").reject
    assert up.confirm_monotonicity(range(5), returns, rng=0).pvalue == result.pvalue


def test_mr_pvalue_uses_equal_means_null(returns, rng):
    steps = np.diff(returns)
    min_t = np.min(steps.mean(axis=0) / stats.sem(steps))
    draws = rng.multivariate_normal(np.zeros(4), np.corrcoef(steps.T), 100_000).min(axis=1)
    result = up.confirm_monotonicity(returns, n_resamples=20_000, rng=0)
    assert result.mr_pvalue == pytest.approx(np.mean(draws >= min_t), abs=0.01)
    assert 'can "prove" a rise that has a falling step' in normalize_whitespace(result.summary())


def test_step_bins_have_equal_counts_and_keep_ties_together(rng):
    x = rng.random(1000).round(2)
    y = 3 * x + rng.normal(size=1000)
    result = pickle.loads(pickle.dumps(up.confirm_monotonicity(x, y, steps=4)))
    cuts = result.steps.x_to
    np.testing.assert_allclose(cuts, [0.25, 0.5, 0.75], atol=0.05)
    means = pd.Series(y).groupby(np.searchsorted(cuts, x, side="right")).mean()
    np.testing.assert_allclose(result.steps.estimate, np.diff(means))
    np.testing.assert_allclose(result.plot().axes[0].lines[0].get_ydata(), means)
    assert result.reject
    assert (result.steps.limit > 0).all()
    assert up.confirm_monotonicity(x, y, steps=cuts).pvalue == result.pvalue


def test_warns_when_ties_merge_bins(rng):
    with pytest.warns(UserWarning, match="ties in x leave 2 of the 4 bins"):
        result = up.confirm_monotonicity(np.arange(200) % 2, rng.normal(size=200), steps=4)
    assert len(result.steps) == 1


def test_confirmation_supports_controls_groups_and_treatment(rng):
    x, group = rng.integers(4, size=2000), rng.choice(["a", "b"], 2000)
    z, e = x + rng.normal(size=2000), rng.normal(size=2000)
    assert up.confirm_monotonicity(x, z + e).reject
    assert not up.confirm_monotonicity(x, z + e, controls=z).reject
    y = x * (group == "a") + e
    by_group = up.confirm_monotonicity(x, y, by=group)
    assert (by_group.steps.query("group == 'a'").pvalue < 0.001).all()
    assert not by_group.reject
    assert up.confirm_monotonicity(x, y - 3 * x, treatment=group == "a").reject


def test_step_with_too_few_observations_is_not_confirmed(rng):
    x = np.repeat([0, 1, 2], [50, 50, 1])
    with pytest.warns(up.ThinWindowsWarning, match="1 of its 2 steps"):
        result = up.confirm_monotonicity(x, 9 * x + rng.normal(size=101))
    assert result.pvalue == 1
    assert "Not confirmed" in str(result.summary())


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({}, ValueError, "steps must be a number of bins"),
        ({"steps": 1}, ValueError, "steps must be an integer from 2"),
        ({"steps": [0.5, 7]}, ValueError, "bins that each hold rows"),
        ({"steps": 3, "direction": "up"}, ValueError, "direction must be one of"),
        ({"bandwidths": 0.1}, TypeError, "unexpected keyword argument 'bandwidths'"),
    ],
)
def test_confirmation_rejects_invalid_options(options, error, message, dip):
    with pytest.raises(error, match=message):
        up.confirm_monotonicity(*dip, **options)


def test_error_names_steps_when_no_levels_can_be_compared(rng):
    index, y = np.arange(400), rng.normal(size=400)
    with pytest.raises(ValueError, match=r"^steps must give two adjacent levels"):
        up.confirm_monotonicity(index % 4, y, by=index % 2)
    with pytest.raises(ValueError, match=r"^steps must give two adjacent levels"):
        up.confirm_monotonicity(index // 4, y, treatment=index % 2)

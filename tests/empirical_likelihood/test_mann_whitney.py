"""The two-sample kernel, and the calls that it is confused with."""

import numpy as np
import pandas as pd
import pytest
from helpers import normalize_whitespace
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import uproctest as up


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 2**32 - 1), st.booleans())
def test_estimate_is_weighted_share_of_pairs(seed, is_weighted):
    rng = np.random.default_rng(seed)
    y, d = rng.integers(6, size=40), rng.permutation(np.arange(40) < 12)
    w = rng.uniform(1, 3, 40) if is_weighted else np.ones(40)
    wins = (1 + np.sign(y[d, None] - y[~d])) / 2
    result = up.u_statistic(y, "mann_whitney", treatment=d, weights=w)
    assert result.estimate == pytest.approx(np.average(wins, weights=np.outer(w[d], w[~d])))
    constrained = up.u_statistic(y, "mann_whitney", treatment=d, weights=w, side=up.side.mean(2.5))
    assert constrained.plain_estimate == pytest.approx(result.estimate)


def test_standard_error_is_that_of_delong(rng):
    d = np.arange(900) < 200
    y = rng.normal(size=900) * (1 + d) + d
    result = up.u_statistic(y, "mann_whitney", treatment=d, rng=0)
    wins = y[d, None] > y[~d]
    assert result.estimate == pytest.approx(stats.mannwhitneyu(y[d], y[~d]).statistic / wins.size)
    variance = wins.mean(axis=1).var(ddof=1) / 200 + wins.mean(axis=0).var(ddof=1) / 700
    assert result.stderr == pytest.approx(variance**0.5, rel=0.02)
    assert result.test(0.5).pvalue < 0.001
    text = normalize_whitespace(result.summary())
    assert "where treatment is True against False" in text
    assert "less that where" not in text


def test_errors_show_the_intended_call(rng):
    frame = pd.DataFrame({"income": 1 + rng.random(40), "d": np.arange(40) % 2})
    with pytest.raises(ValueError, match="pass the kernel 'mann_whitney'"):
        up.u_statistic(frame, "wilcoxon", treatment="d")
    with pytest.raises(ValueError, match="treatment must give two groups"):
        up.u_statistic(frame.income, "mann_whitney")
    with pytest.raises(ValueError, match="must not mix 'mann_whitney'"):
        up.u_statistic(frame, ["mann_whitney", "gini"], treatment="d")
    with pytest.raises(ValueError, match=r"at least 4 clusters in each group.*got 2"):
        pair = np.arange(40) // 2
        up.u_statistic(frame.income, "mann_whitney", treatment=pair < 2, cluster=pair)
    for options in ({"data": frame}, {}):
        with pytest.raises(TypeError, match=r"u_statistic\(df\['income'\]"):
            up.u_statistic("income", "gini", **options)

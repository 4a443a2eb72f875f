"""Clusters and sampling weights."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from helpers import TESTS

import uproctest as up


@pytest.mark.parametrize("test", TESTS)
def test_zvalues_are_invariant_to_equivalent_weights_and_clusters(test, dip, rng):
    x, y = (v[:120] for v in dip)
    w, group = rng.lognormal(size=120), rng.integers(40, size=120)

    def compute_zvalues(*data, **options):
        return test(*(data or (x, y)), **options, rng=0).cells.zvalue

    np.testing.assert_array_equal(
        compute_zvalues(cluster=np.arange(120), weights=np.full(120, 7)), compute_zvalues()
    )
    np.testing.assert_allclose(
        compute_zvalues(weights=w * 1e12), compute_zvalues(weights=w), atol=1e-9
    )
    np.testing.assert_array_equal(
        compute_zvalues(weights=w * (np.arange(120) < 90)),
        compute_zvalues(x[:90], y[:90], weights=w[:90]),
    )
    for labels in (group.astype(str), [(g, "a") for g in group], pd.to_datetime(-group, unit="D")):
        np.testing.assert_allclose(compute_zvalues(cluster=labels), compute_zvalues(cluster=group))


@pytest.mark.parametrize("method", ["sign", "mean"])
def test_duplicates_within_cluster_do_not_increase_zvalue(method, dip):
    single_cell = {"bandwidths": 0.3, "locations": 0.3, "method": method}
    x, y = (np.repeat(v, 6) for v in dip)
    original = up.test_monotonicity(*dip, **single_cell).cells.zvalue.item()
    clustered = up.test_monotonicity(
        x, y, cluster=np.arange(1800) // 6, **single_cell
    ).cells.zvalue.item()
    assert clustered == pytest.approx(original, rel=0.25)
    assert abs(up.test_monotonicity(x, y, **single_cell).cells.zvalue.item()) > 1.8 * abs(original)


@pytest.mark.parametrize("method", ["sign", "mean"])
def test_weights_correct_selection_bias(method, rng):
    x = rng.random(6000)
    y = 0.5 * x + rng.normal(size=6000)
    inclusion_probability = np.where(y > 0, 0.9 - 0.8 * x, 0.4)
    is_sampled = rng.random(6000) < inclusion_probability
    test = partial(up.test_monotonicity, x[is_sampled], y[is_sampled], method=method, rng=0)
    assert test().reject
    assert not test(weights=1 / inclusion_probability[is_sampled]).reject


def test_rejects_fewer_than_20_clusters(dip):
    with pytest.raises(ValueError, match=r"at least 20 clusters.*got 7"):
        up.test_monotonicity(*dip, cluster=np.arange(300) % 7)


def test_warns_about_dominant_cluster(rng):
    x = rng.random(500)
    group = np.where(rng.random(500) < 0.5, 0, rng.integers(1, 60, 500))
    with pytest.warns(up.ThinWindowsWarning, match=r"largest cluster holds \d\d%"):
        result = up.test_monotonicity(x, rng.normal(size=500), cluster=group)
    assert "worth 4 of equal size" in str(result.summary())


def test_summary_reports_weighted_effective_cluster_count(dip):
    group = np.arange(300) % 30
    result = up.test_monotonicity(*dip, cluster=group, weights=np.where(group < 6, 11, 1), rng=0)
    assert "30 clusters, worth 11 of equal size; so few" in str(result.summary())

"""Panels, two-way clusters, strata and wide tables."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from helpers import FAST_OPTIONS, draw_ar1, simulate_rejection_rate
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import uproctest as up
from uproctest.covariance import (
    WindowInfluence,
    compute_jackknife,
    create_covariance_estimator,
)
from uproctest.sample import SamplingDesign

SEEDS = st.integers(0, 2**32 - 1)
pytestmark = pytest.mark.filterwarnings("ignore::uproctest.ThinWindowsWarning")


def draw_window_scores(rng, row_count):
    """Return zero-leverage scores of a wide and a narrow window, in sparse and dense form."""
    indices = np.concatenate([np.arange(row_count), np.arange(3, 9)]).astype(np.uint32)
    score, indptr = rng.normal(size=len(indices)), np.array([0, row_count, len(indices)])
    dense = np.zeros((2, row_count))
    dense[np.repeat([0, 1], np.diff(indptr)), indices] = score
    linear_weight = rng.normal(size=len(indices))
    return WindowInfluence(
        indptr, indices, score, 0 * score, linear_weight, *np.ones((2, 2))
    ), dense


def estimate_variances(design, influence, row_count):
    estimate = compute_jackknife(create_covariance_estimator(design, row_count), influence)
    return estimate.iid_variance * estimate.design_effect


def draw_balanced_codes(rng, level_count, row_count):
    return rng.permutation(np.arange(row_count, dtype=np.int32) % level_count)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(SEEDS)
def test_stratified_variance_centers_units_except_in_singleton_strata(seed):
    rng = np.random.default_rng(seed)
    unit, unit_stratum = (
        draw_balanced_codes(rng, 10, 40),
        np.array([0, 0, 1, 1, 1, 2, 3, 3, 3, 3], np.int32),
    )
    influence, dense = draw_window_scores(rng, 40)
    design, mean = SamplingDesign((unit,), unit_stratum[unit]), rng.normal(size=2)

    def compute_naive_variance(scores):
        totals = [np.bincount(unit, scores)[unit_stratum == h] for h in range(4)]
        return sum(len(t) * t.var(ddof=1) if len(t) > 1 else t[0] ** 2 for t in totals)

    assert estimate_variances(design, influence, 40) == pytest.approx(
        [compute_naive_variance(s) for s in dense]
    )
    covariance = create_covariance_estimator(design, 40)
    expected = [compute_naive_variance(s) for s in dense - mean[:, None]]
    assert covariance.estimate_uncorrected_variance(influence, mean) == pytest.approx(expected)
    assert np.diag(covariance.estimate_covariance_matrix(dense)[0]) == pytest.approx(
        [compute_naive_variance(s - s.mean()) for s in dense]
    )


@settings(max_examples=20, deadline=None, derandomize=True)
@given(SEEDS)
def test_two_way_variance_is_maximum_of_three_estimates(seed):
    rng = np.random.default_rng(seed)
    firm, year = draw_balanced_codes(rng, 7, 60), draw_balanced_codes(rng, 5, 60)
    influence, dense = draw_window_scores(rng, 60)
    by_firm, by_year, by_intersection = (
        np.array([np.sum(np.bincount(way, s) ** 2) for s in dense])
        for way in (firm, year, firm * 5 + year)
    )
    expected = np.max([by_firm + by_year - by_intersection, by_firm, by_year], axis=0)
    assert estimate_variances(SamplingDesign((firm, year)), influence, 60) == pytest.approx(
        expected
    )


def draw_panel(rng, rho=0.0):
    year, firm = np.divmod(np.arange(900), 30)
    x, y = (
        draw_ar1(rng, 30, rho)[year] + rng.normal(size=30)[firm] + rng.normal(size=900)
        for _ in "xy"
    )
    return {"x": "x", "y": "y", "data": {"x": x, "y": y, "firm": firm, "year": year}}


@pytest.mark.parametrize(
    "options", [{"cluster": ["firm", "year"]}, {"cluster": "firm", "time": "year"}]
)
def test_level_and_power_in_two_way_panel(options):
    def draw_decreasing(rng):
        arguments = draw_panel(rng)
        arguments["data"]["y"] -= 0.5 * arguments["data"]["x"]
        return arguments

    assert simulate_rejection_rate(draw_panel, 60, **options) <= 0.1
    assert simulate_rejection_rate(draw_decreasing, 15, **options) >= 0.8


def test_level_and_power_with_two_units_per_stratum():
    def draw_sample(decrease, rng):
        stratum = np.arange(400) // 10
        x = (stratum + rng.random(400)) / 40
        y = rng.normal(size=80)[np.arange(400) // 5] + rng.normal(size=400) / 2
        return {
            "x": x,
            "y": y - decrease * x,
            "strata": stratum,
            "cluster": np.arange(400) // 5 % 2,
        }

    assert simulate_rejection_rate(lambda rng: draw_sample(0, rng), 60) <= 0.1
    assert simulate_rejection_rate(lambda rng: draw_sample(2.5, rng), 15) >= 0.8


@pytest.mark.parametrize("scheme", ["series", "scattered", "panel", "two ways", "strata"])
def test_binned_standard_errors_include_design_effect(scheme):
    rng, n = np.random.default_rng(0), 140_000
    year, firm = np.divmod(np.arange(n), 20)
    x, y = (draw_ar1(rng, n, 0.8) for _ in "xy")
    options = {
        "series": {"time": np.arange(n)},
        "scattered": {"time": np.arange(n)},
        "panel": {"time": year},
        "two ways": {"cluster": {"year": year // 100, "firm": firm}},
        "strata": {"strata": year // 20, "cluster": year // 10 % 2},
    }[scheme]
    x = np.arange(n) if scheme == "series" else x
    widest_stderr = []
    for design_options in (options, {"time": False}):
        result = up.test_monotonicity(x, y, method="mean", **design_options, rng=0, **FAST_OPTIONS)
        assert result.n_batches
        cells = result.cells
        widest_stderr.append(cells.stderr[cells.nobs.idxmax()])
    # The variance of a slope grows by (1 + ρ²) / (1 - ρ²) if x and the errors are both AR(1).
    # If x is time, bins of consecutive periods capture the dependence even with time=False.
    low, high = (0.85, 1.2) if scheme == "series" else (1.5, 2.7)
    assert low < widest_stderr[0] / widest_stderr[1] < high


def test_serial_result_is_invariant_to_row_order():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"t": np.arange(300), "x": draw_ar1(rng, 300, 0.8), "y": draw_ar1(rng, 300, 0.6)}
    )
    frame = frame.sample(240, random_state=0)
    first, second = (
        up.test_monotonicity("x", "y", data=data, time="t", rng=0, **FAST_OPTIONS)
        for data in (frame, frame.sort_index())
    )
    assert (first.statistic, first.pvalue) == (second.statistic, second.pvalue)


@pytest.mark.parametrize("method", ["sign", "mean"])
@pytest.mark.parametrize("missing", [0, 0.3])
def test_two_column_wide_table_approximates_paired_t_test(method, missing):
    rng = np.random.default_rng(0)
    table = 100 * rng.normal(size=(400, 1)) + rng.normal(size=(400, 2)) - [0, 0.3]
    table[rng.random(table.shape) < missing] = np.nan
    t = stats.ttest_rel(*table.T, nan_policy="omit").statistic
    result = up.test_monotonicity([0, 1], table, method=method, rng=0, **FAST_OPTIONS)
    assert result.cells.zvalue.item() == pytest.approx(t, rel=0.15)
    assert result.nobs == np.isfinite(table).sum()


@settings(max_examples=10, deadline=None, derandomize=True)
@given(SEEDS, st.sampled_from([1, 2]))
def test_wide_table_estimate_pools_within_row_fits(seed, degree):
    rng, x = np.random.default_rng(seed), np.array([0, 1, 3, 4, 9.0])
    table = 10 * rng.normal(size=(30, 1)) + rng.normal(size=(30, 5))
    table[:, 1:][rng.random((30, 4)) < 0.4] = np.nan
    numerator = denominator = 0.0
    for row in table:
        is_observed = np.isfinite(row)
        if is_observed.sum() > degree:
            power = x[is_observed] ** degree
            linear_weight = power - np.polyval(
                np.polyfit(x[is_observed], power, degree - 1), x[is_observed]
            )
            numerator, denominator = (
                numerator + linear_weight @ row[is_observed],
                denominator + linear_weight @ linear_weight,
            )
    test = up.test_monotonicity if degree == 1 else up.test_convexity
    grid = {"bandwidths": 100, "locations": [4], "kernel": "uniform"}
    result = test(x, table, method="mean", **grid, rng=0, **FAST_OPTIONS)
    assert result.cells.estimate.item() == pytest.approx(degree * numerator / denominator)


def test_level_in_wide_table_with_selective_attrition():
    def draw_sample(rng):
        level = 5 * rng.normal(size=(100, 1))
        table = level + rng.normal(size=(100, 5))
        return {"x": range(5), "y": np.where(level > 8 - 2 * np.arange(5), np.nan, table)}

    assert 0.005 <= simulate_rejection_rate(draw_sample, 100) <= 0.11


def test_wide_table_without_noise():
    x, level = np.arange(6) / 10, 7 * np.random.default_rng(0).normal(size=(50, 1))
    assert up.test_monotonicity(x, level - 0.3 * x, rng=0, **FAST_OPTIONS).reject
    assert up.test_monotonicity(x, level - 0.3 * x, method="mean", rng=0, **FAST_OPTIONS).reject
    assert up.test_linearity(x, level - 0.3 * x, rng=0, **FAST_OPTIONS).pvalue == 1


def get_summary_text(result):
    return " ".join(str(result.summary()).split())


def test_warns_when_clusters_limit_resolution():
    co2 = sm.datasets.co2.load_pandas().data.dropna()
    with pytest.warns(up.ThinWindowsWarning, match="is unlikely to be detected"):
        yearly = up.test_monotonicity(
            co2.index, co2.co2, cluster=co2.index.year, rng=0, **FAST_OPTIONS
        )
    assert not yearly.reject
    assert "is unlikely to be detected" in get_summary_text(yearly)
    assert up.test_monotonicity(co2.index, co2.co2, time=False, rng=0, **FAST_OPTIONS).reject

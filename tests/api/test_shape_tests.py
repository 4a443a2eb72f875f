"""Each shape test detects known violations in simulated and real data."""

import warnings

import naive
import numpy as np
import pandas as pd
import pytest
import statsmodels.datasets as datasets
from causaldata import cps_mixtape

import uproctest as up


def test_income_is_concave_with_peak_in_age():
    options = {"data": datasets.anes96.load_pandas().data, "rng": 0}
    for direction in ("increasing", "decreasing"):
        assert up.test_monotonicity("age", "income", direction=direction, **options).reject
    assert up.test_convexity("age", "income", **options).reject
    assert not up.test_concavity("age", "income", **options).reject
    (peak,) = up.shape_map("age", "income", **options).turning_points.itertuples()
    assert peak.kind == "peak"
    assert peak.x_min < 45 < peak.x_max


def test_food_expenditure_is_increasing_in_income():
    engel = datasets.engel.load_pandas().data
    assert not up.test_monotonicity("income", "foodexp", data=engel, rng=0).reject


def test_earnings_are_stochastically_increasing_in_past_earnings():
    cps = cps_mixtape.load_pandas().data
    assert not up.test_stochastic_monotonicity("re75", "re78", data=cps, rng=0).reject


def test_increasing_variance_violates_lower_tail_thresholds(rng):
    x = rng.random(1500)
    y = (1 + 3 * x) * rng.normal(size=len(x))
    assert (up.test_stochastic_monotonicity(x, y, rng=0).violations.threshold < 0).all()
    decreasing = up.test_stochastic_monotonicity(x, y, direction="decreasing", rng=0)
    assert decreasing.reject
    assert (decreasing.violations.threshold > 0).all()


def test_discrete_y_uses_its_values_as_thresholds(rng):
    x, y = rng.random(200), rng.integers(1, 6, 200)
    assert set(up.test_stochastic_monotonicity(x, y).cells.threshold) == {1, 2, 3, 4}
    with pytest.raises(ValueError, match="thresholds are in the units of y"):
        up.test_stochastic_monotonicity(x, y, thresholds=[0.25, 0.5])


@pytest.mark.parametrize("method", ["sign", "mean"])
def test_shape_map_finds_extrema_in_order(method, rng):
    x = rng.random(1200)
    result = up.shape_map(
        x, np.sin(3 * np.pi * x) + 0.3 * rng.normal(size=1200), method=method, rng=0
    )
    points = result.turning_points
    assert list(points.kind) == ["peak", "trough", "peak"]
    assert ((points.x_min < [1 / 6, 1 / 2, 5 / 6]) & (points.x_max > [1 / 6, 1 / 2, 5 / 6])).all()
    assert (result.rises.estimate > 0).all()
    assert (result.falls.estimate < 0).all()


def test_plateau_has_no_extremum(rng):
    x = rng.random(800)
    result = up.shape_map(x, np.minimum(x, 0.5) + 0.05 * rng.normal(size=800), rng=0)
    assert len(result.rises)
    assert result.turning_points.empty
    assert "no turning point" in result.verdict


@pytest.mark.parametrize("method", ["sign", "mean"])
def test_two_covariates_locate_nonconvex_region(method, rng):
    x = pd.DataFrame(rng.random((400, 2)), columns=["land", "labour"])
    paraboloid = ((x - 0.5) ** 2).sum(axis=1) + 0.02 * rng.normal(size=400)
    assert not up.test_convexity(x, paraboloid, method=method, rng=0).reject
    bump = 0.5 * np.exp(-30 * ((x - [0.3, 0.7]) ** 2).sum(axis=1))
    result = up.test_convexity(x, paraboloid + bump, method=method, rng=0)
    assert result.sampled
    assert len(
        result.violations.query("land_min < 0.3 < land_max and labour_min < 0.7 < labour_max")
    )
    assert result.plot().axes[0].get_ylabel() == "labour"
    assert "sampled" in str(result.summary())


def test_accepts_three_covariates_and_rejects_four(rng):
    x = rng.random((200, 4))
    paraboloid = np.sum((x[:, :3] - 0.5) ** 2, axis=1) + 0.02 * rng.normal(size=200)
    assert up.test_concavity(x[:, :3], paraboloid, rng=0).reject
    with pytest.raises(ValueError, match="1 to 3 columns for this test; got 4"):
        up.test_convexity(x, paraboloid)


def test_sampled_simplex_signs_match_exact_sweep(dip, monkeypatch):
    exact = up.test_convexity(*dip, method="sign", rng=0)
    monkeypatch.setattr("uproctest.constants.DEFAULT_GRID_SWEEP_BUDGET", 0)
    sampled = up.test_convexity(*dip, method="sign", rng=0)
    assert (exact.sampled, sampled.sampled) == (False, True)
    np.testing.assert_allclose(sampled.cells.estimate, exact.cells.estimate, atol=0.1)
    assert np.corrcoef(sampled.cells.zvalue, exact.cells.zvalue)[0, 1] > 0.97


def test_user_kernel_samples_tuples_above_budget(dip):
    complete = up.local_u_test(naive.evaluate_monotone_sign, *dip, order=2, rng=0)
    sampled = up.local_u_test(
        naive.evaluate_monotone_sign, *dip, order=2, max_tuples=500_000, rng=0
    )
    assert (complete.sampled, sampled.sampled) == (False, True)
    assert complete.reject
    assert sampled.reject


@pytest.mark.parametrize(
    ("phi", "message"),
    [
        (lambda xs, ys: xs[0] * ys[1], "symmetric"),
        (lambda xs, ys: np.log(ys[0] * ys[1]), "NaN|nan"),
        (lambda xs, ys: pd.Series(ys).sum(), "compile"),
    ],
)
def test_rejects_invalid_user_kernel(phi, message, dip):
    with pytest.raises((TypeError, ValueError), match=message):
        up.local_u_test(phi, *dip, order=2)


def test_detects_covariates_that_span_no_simplex(rng):
    x, y = rng.random((2, 100))
    with pytest.raises(ValueError, match="got 2 in 'x2'"):
        up.test_convexity(np.column_stack([x, x > 0.5]), y)
    with pytest.raises(ValueError, match="collinear"):
        up.test_convexity(np.column_stack([x, 1 - 2 * x]), y)
    with pytest.warns(up.ThinWindowsWarning, match="function of the others"):
        up.test_convexity(np.column_stack([x, x * x]), y)


@pytest.mark.parametrize("method", ["sign", "mean"])
def test_two_outliers_between_mass_points_do_not_reject_convexity(method, rng):
    x = np.repeat([0, 1, 1.1, 2], [100, 1, 1, 100])
    y = rng.normal(size=202) + 50 * (x % 2 > 0)
    with warnings.catch_warnings(action="ignore", category=up.ThinWindowsWarning):
        assert not up.test_convexity(x, y, method=method, rng=0).reject

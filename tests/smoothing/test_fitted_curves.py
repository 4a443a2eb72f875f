"""`fit_shape` with a single turn, for quantiles, by group, and without a shape."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

import uproctest as up
from uproctest.smoothing.bands import UnimodalBand, WindowBounds

fit_shape = partial(up.fit_shape, alpha=0.005, n_resamples=199, rng=0)


def build_unimodal_constraints(count, mode):
    """Return the matrix A such that f has its peak at the index ``mode`` if A @ f >= 0."""
    return np.diff(np.eye(count), axis=0) * np.where(np.arange(count - 1) < mode, 1, -1)[:, None]


@given(st.integers(0, 999), st.sampled_from([1, -1]))
def test_unimodal_band_matches_linear_programs_over_all_modes(seed, sign):
    rng = np.random.default_rng(seed)
    x = np.sort(rng.random(7))
    f = -sign * 3 * abs(x - 0.5)
    low, high = f - rng.random(7) / 3, f + rng.random(7) / 3
    band = UnimodalBand.from_bounds(WindowBounds(x, x, low), WindowBounds(x, x, high), sign)
    j, bounds = seed % 7, np.column_stack([low, high])
    for side, actual in zip((1, -1), band.compute_bounds(x), strict=True):
        solutions = [
            optimize.linprog(
                side * np.eye(7)[j],
                -sign * build_unimodal_constraints(7, mode),
                np.zeros(6),
                bounds=bounds,
            )
            for mode in range(7)
        ]
        assert side * actual[j] == pytest.approx(min(s.fun for s in solutions if s.success))


@given(st.integers(0, 999))
def test_unimodal_band_holds_any_curve_that_meets_the_window_bounds(seed):
    rng = np.random.default_rng(seed)
    x = np.arange(30.0)
    f = np.cumsum(rng.exponential(size=30) ** 3 * np.where(x < seed % 30, 1, -1))
    low, high = np.sort(rng.integers(30, size=(2, 60)), axis=0)
    bounds = WindowBounds(x[low], x[high], f[rng.integers(low, high + 1)])
    lower, upper = UnimodalBand.from_bounds(bounds, bounds, 1).compute_bounds(x)
    assert np.all((lower <= f) & (f <= upper))


@pytest.mark.parametrize(("shape", "sign"), [("unimodal", 1), ("u-shaped", -1)])
def test_single_turn_is_fitted_and_its_reverse_is_rejected(shape, sign, rng):
    x = rng.integers(12, size=2400)
    y = -sign * abs(x - 4) / 4 + rng.normal(size=2400)
    fit = fit_shape(x, y, shape)
    means, counts = (pd.Series(y).groupby(x).agg(name).to_numpy() for name in ("mean", "size"))
    candidates = [
        np.concatenate(
            [
                optimize.isotonic_regression(means[part], weights=counts[part], increasing=rises).x
                for part, rises in ((slice(k), sign > 0), (slice(k, None), sign < 0))
            ]
        )
        for k in range(1, 12)
    ]
    expected = min(candidates, key=lambda candidate: counts @ (candidate - means) ** 2)
    np.testing.assert_allclose(fit.curve.estimate, expected)
    assert (-sign * abs(fit.curve.x - 4) / 4).between(fit.curve.lower, fit.curve.upper).all()
    assert (fit.curve.upper - fit.curve.lower).max() < 0.8
    assert not fit.reject
    assert fit_shape(x, -y, shape).test.reject


@pytest.mark.parametrize("shape", ["increasing", "concave"])
@pytest.mark.parametrize("level", [0.5, 0.8])
def test_quantile_fit_attains_the_least_check_loss(shape, level, rng):
    x = np.sort(rng.integers(25, size=200))
    y, weights = np.sqrt(x) + rng.standard_t(2, 200), rng.uniform(0.5, 2, 200)
    values, index = np.unique(x, return_inverse=True)
    slopes = np.diff(np.eye(len(values)), axis=0) / np.diff(values)[:, None]
    constraints = slopes if shape == "increasing" else -np.diff(slopes, axis=0)
    expected = optimize.linprog(
        np.concatenate([np.zeros(len(values)), level * weights, (1 - level) * weights]),
        A_ub=np.pad(-constraints, ((0, 0), (0, 400))),
        b_ub=np.zeros(len(constraints)),
        A_eq=np.hstack([np.eye(len(values))[index], np.eye(200), -np.eye(200)]),
        b_eq=y,
        bounds=[(None, None)] * len(values) + [(0, None)] * 400,
    ).fun
    residuals = y - fit_shape(x, y, shape, quantile=level, weights=weights).predict(x).estimate
    assert weights @ (residuals * (level - (residuals < 0))) == pytest.approx(expected, rel=2e-3)


@pytest.mark.parametrize("shape", ["increasing", ["increasing", "convex"], "convex", "u-shaped"])
def test_band_covers_quantiles_of_each_group(shape, rng):
    x, group = rng.random(6000), rng.choice(["a", "b"], 6000)
    y = (1 + (group == "b")) * x**2 + (1 + x) * rng.exponential(0.2, 6000)
    fit = fit_shape(x, y, shape, quantile=[0.5, 0.8], by=group)
    band = fit.predict([0.3, 0.5, 0.8])
    expected = (1 + (band.group == "b")) * band.x**2
    expected -= 0.2 * (1 + band.x) * np.log1p(-band["quantile"])
    assert list(band) == ["group", "quantile", "x", "estimate", "lower", "upper"]
    assert len(band) == 12
    assert expected.between(band.lower, band.upper).all()
    assert (band.upper - expected).median() < 0.3
    assert len(fit.plot().axes[0].get_legend().get_texts()) == 4
    assert "all the curves" in str(fit.summary())


def test_group_that_is_too_small_has_no_curve(dip):
    with pytest.warns(up.ThinWindowsWarning, match="leaves out 1 of the 2 groups"):
        fit = fit_shape(*dip, "unimodal", quantile=0.5, by=np.arange(300) < 3)
    assert set(pickle.loads(pickle.dumps(fit)).curve.group) == {False}
    assert "1 of the 2 groups could not be tested" in str(fit.summary())


def test_quantile_at_a_mass_point_is_exact(rng):
    x = rng.random(3000)
    y = np.maximum(rng.normal(size=3000) + 6 * x - 4, 0)
    prediction = fit_shape(x, y, "increasing", quantile=0.5).predict(0.3)
    assert prediction[["estimate", "lower", "upper"]].eq(0).all(axis=None)


def test_bins_have_their_means_and_simultaneous_intervals(rng):
    x, weights = rng.lognormal(size=8000), rng.uniform(1, 2, 8000)
    y = np.log(x) ** 2 / 10 + rng.normal(size=8000)
    fit = up.fit_shape(x, y, weights=weights, rng=0)
    assert (fit.shape, fit.reject, len(fit.curve)) == (None, False, 20)
    bin_index = np.searchsorted(fit.curve.x_max, x)
    assert set(np.bincount(bin_index)) == {400}
    means = np.bincount(bin_index, weights * y) / np.bincount(bin_index, weights)
    np.testing.assert_allclose(fit.curve.estimate, means)
    np.testing.assert_allclose(fit.predict(x).estimate, means[bin_index])
    bonferroni_width = 2 * stats.norm.isf(0.025 / 20) / np.sqrt(400)
    assert (fit.curve.upper - fit.curve.lower).median() == pytest.approx(bonferroni_width, rel=0.1)


def test_bandwidth_sets_the_width_of_bins(rng):
    x = rng.integers(20, 60, size=2000)
    curve = fit_shape(x, rng.normal(size=2000), bandwidths=5, quantile=0.5).curve
    assert (list(curve.x_min), list(curve.x_max)) == ([20, 30, 40, 50], [29, 39, 49, 59])
    with pytest.raises(ValueError, match="bandwidths must be one half-width"):
        fit_shape(x, rng.normal(size=2000), bandwidths=[5, 10])


def test_rejects_quantile_with_controls(dip):
    with pytest.raises(ValueError, match="controls cannot be combined with quantile"):
        fit_shape(*dip, "increasing", quantile=0.5, controls=dip[0] ** 0 + np.arange(300) % 7)

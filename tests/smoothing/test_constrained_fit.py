"""`fit_shape`: the constrained estimate, its confidence band, and rejected shapes."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize

import uproctest as up
from uproctest.api import pipeline, specification
from uproctest.api.request import Request
from uproctest.kernels.bracketing import BracketingKernel, WeightProfile, locate_window_centers
from uproctest.smoothing.bands import ConvexBand, MonotoneBand, PointwiseBounds

CURVES = {
    ("increasing",): lambda x: 1.0 * (x > 0.5),
    ("decreasing",): lambda x: -np.floor(3 * x),
    ("convex",): lambda x: 3 * abs(x - 0.4),
    ("concave",): lambda x: np.minimum(3 * x, 1 - x),
    ("increasing", "convex"): lambda x: 3 * np.maximum(x - 0.5, 0),
    ("increasing", "concave"): np.sqrt,
    ("decreasing", "convex"): lambda x: np.exp(-4 * x),
    ("decreasing", "concave"): lambda x: -(x**3),
}
# A small alpha makes non-coverage in a single sample unlikely.
fit_shape = partial(up.fit_shape, alpha=0.005, n_resamples=199, rng=0)


def build_constraint_matrix(x, shape):
    """Return the matrix A such that f has the shape if A @ f >= 0."""
    slopes = np.diff(np.eye(len(x)), axis=0) / np.diff(x)[:, None]
    slope_changes = np.diff(slopes, axis=0)
    rows = {
        "increasing": slopes,
        "decreasing": -slopes,
        "convex": slope_changes,
        "concave": -slope_changes,
    }
    return np.vstack([rows[name] for name in shape])


@pytest.mark.parametrize("shape", CURVES)
@pytest.mark.parametrize("seed", range(3))
def test_curve_matches_constrained_least_squares(shape, seed):
    rng = np.random.default_rng(seed)
    x, weights = rng.random(120).round(seed + 1), rng.uniform(0.5, 2, 120)
    y = CURVES[shape](x) + rng.normal(0, 0.3, 120)
    values, value_index = np.unique(x, return_inverse=True)
    root_weight = np.sqrt(np.bincount(value_index, weights))
    target, a = (
        np.bincount(value_index, weights * y) / root_weight,
        build_constraint_matrix(values, shape) / root_weight,
    )
    dual = optimize.lsq_linear(a.T, -target, (0, np.inf), method="bvls", tol=1e-14, max_iter=5000).x
    curve = fit_shape(x, y, shape, weights=weights).curve
    np.testing.assert_array_equal(curve.x, values)
    np.testing.assert_allclose(curve.estimate, (target + a.T @ dual) / root_weight, atol=1e-6)


@pytest.mark.parametrize("shape", CURVES)
def test_band_covers_nonsmooth_curve_and_is_narrow(shape, rng):
    x = rng.random(2000)
    fit = fit_shape(x, CURVES[shape](x) + rng.normal(0, 0.2, 2000), shape)
    prediction = fit.predict(np.linspace(0.01, 0.99, 777))
    assert not fit.reject
    assert CURVES[shape](prediction.x).between(prediction.lower, prediction.upper).all()
    assert prediction.estimate.between(prediction.lower, prediction.upper).all()
    assert (prediction.upper - prediction.lower).median() < 0.25


@given(st.integers(0, 999), st.sampled_from([60, 20_000]), st.sampled_from([1, 2, 9]))
def test_window_means_bound_every_curve_of_the_shape(seed, n, digits):
    """Step and hinge functions generate the shapes. Covers ties, weights and binning."""
    rng = np.random.default_rng(seed)
    x = rng.lognormal(0, 0.7, n).round(digits)
    knot, weights = rng.choice(x), rng.uniform(0.2, 3, n)
    for f, profiles in (
        (lambda x: 1.0 * (x >= knot), [WeightProfile.INCREASING, WeightProfile.DECREASING]),
        (
            lambda x: np.abs(x - knot) + seed % 5 * x,
            [WeightProfile.EXTRAPOLATING, WeightProfile.BALANCED],
        ),
    ):
        validated = pipeline.validate_request(Request(x, f(x), weights=weights))
        sample = validated.sample
        constraint = specification.ConstraintKernel(BracketingKernel(profiles), side=0)
        process = pipeline.estimate_process(validated, [constraint]).process
        cells, is_lower_bound = process.cells, process.cells.level == profiles[0]
        anchor = locate_window_centers(sample, cells.location[:, 0], on_ranks=True)
        if WeightProfile.INCREASING in profiles:
            anchor = np.where(is_lower_bound, cells.high[:, 0], cells.low[:, 0])
        excess = np.where(is_lower_bound, 1, -1) * (process.estimate - f(anchor))
        assert cells.has_tuples.mean() > 0.5
        assert excess[cells.has_tuples].max() < 1e-6


@given(st.integers(0, 999), st.sampled_from([1, -1]))
def test_band_bounds_match_linear_program(seed, sign):
    rng = np.random.default_rng(seed)
    x = np.sort(rng.random(12))
    for band_class, shape, f in (
        (MonotoneBand, "increasing" if sign > 0 else "decreasing", sign * x),
        (ConvexBand, "convex" if sign > 0 else "concave", sign * 3 * (x - 0.5) ** 2),
    ):
        low, high = f - rng.random(12) / 3, f + rng.random(12) / 3
        actual = band_class.from_bounds(
            PointwiseBounds(x, low), PointwiseBounds(x, high), sign
        ).compute_bounds(x)
        a, bounds = -build_constraint_matrix(x, [shape]), np.column_stack([low, high])
        for side, bound in zip((1, -1), actual, strict=True):
            j = seed % 12
            extreme = optimize.linprog(side * np.eye(12)[j], a, np.zeros(len(a)), bounds=bounds)
            assert bound[j] == pytest.approx(extreme.x[j], abs=1e-7)


def test_rejected_shape_is_reported_without_band(dip):
    fit = fit_shape(*dip, "decreasing")
    assert fit.reject
    assert fit.pvalue == up.test_shape(*dip, "decreasing", n_resamples=199, rng=0).pvalue
    assert fit.curve[["lower", "upper"]].isna().all(axis=None)
    assert "The data reject this shape" in str(fit.summary())
    (ax,) = fit.plot().axes
    assert "The data reject this shape" in ax.get_title("left")
    assert not any("band" in name for name in ax.get_legend_handles_labels()[1])


def test_curve_is_evaluated_at_mean_of_controls(rng):
    x, firm = rng.random(3000), rng.integers(60, size=3000)
    z = x + rng.normal(size=3000)
    y = x**2 + 2 * z + rng.normal(0, 0.3, 60)[firm] + rng.normal(0, 0.3, 3000)
    data = pd.DataFrame({"x": x, "y": y, "z": z, "firm": firm})
    fit = fit_shape("y ~ x + z + C(firm)", shape="convex", data=data, cluster="firm")
    curve = fit.curve
    assert (curve.x**2 + 1).between(curve.lower, curve.upper).all()
    assert (curve.estimate - curve.x**2).mean() == pytest.approx((y - x**2).mean(), abs=0.02)
    assert fit.coefficients["z"] == pytest.approx(2, abs=0.02)


def test_clusters_widen_band(rng):
    x, cluster = rng.random(2000), rng.integers(40, size=2000)
    y = rng.normal(size=40)[cluster] + rng.normal(size=2000)
    independent, clustered = (
        fit_shape(x, y, "increasing", cluster=c).curve for c in (None, cluster)
    )
    assert (clustered.upper - clustered.lower).median() > 2 * (
        independent.upper - independent.lower
    ).median()


def test_concave_band_of_a_clustered_panel_is_about_as_narrow_as_increasing(rng):
    country = np.repeat(np.arange(140), 12)
    x = rng.normal(size=140)[country] + rng.normal(0, 0.3, 1680) + 5
    y = 4 * np.log(x) + rng.normal(0, 0.5, 140)[country] + rng.normal(0, 0.4, 1680)
    central_x = np.quantile(x, np.linspace(0.1, 0.9, 200))
    increasing, concave = (
        up.fit_shape(x, y, shape, cluster=country, rng=0).predict(central_x).eval("upper - lower")
        for shape in ("increasing", "concave")
    )
    assert (concave / increasing).max() < 1.5


def test_band_covers_treatment_effect(rng):
    x = rng.random(6000)
    treated = rng.random(6000) < 0.2 + 0.5 * x
    y = np.sin(9 * x) + treated * (x > 0.5) + rng.normal(0, 0.3, 6000)
    prediction = fit_shape(x, y, "increasing", treatment=treated).predict([0.25, 0.75])
    assert pd.Series([0, 1]).between(prediction.lower, prediction.upper).all()
    assert prediction.upper[0] < prediction.lower[1]


def test_predict_uses_original_units(rng):
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=600), "D")
    fit = fit_shape(days, rng.random(600) < (days.year - 2019) / 4, "increasing", time=False)
    new_x = pd.Series(pd.to_datetime(["2021-06-01", None, "2030-01-01"]), index=list("abc"))
    prediction = pickle.loads(pickle.dumps(fit)).predict(new_x)
    assert prediction.x["a"] == new_x["a"]
    assert 0 < prediction.lower["a"] < 0.5 < prediction.upper["a"] < 1
    assert prediction.loc["b"].isna().all()
    assert np.isnan(prediction.estimate["c"])
    assert (prediction.lower["c"], prediction.upper["c"]) == (fit.curve.lower.iloc[-1], 1)


@pytest.mark.parametrize("shape", ["increasing", "concave"])
@pytest.mark.parametrize(("offset", "scale"), [(1e9, 1.0), (0.0, 1e-170), (0.0, 1e170)])
def test_fit_is_equivariant_to_offset_and_scale(shape, offset, scale, rng):
    x = rng.integers(1000, size=300) / 8
    y = np.sqrt(x) + rng.normal(size=300)
    original, transformed = fit_shape(x, y, shape), fit_shape(x + offset, y * scale, shape)
    columns = ["estimate", "lower", "upper"]
    np.testing.assert_allclose(
        transformed.curve[columns] / scale, original.curve[columns], rtol=1e-4
    )


@pytest.mark.parametrize("shape", ["increasing", "convex", "concave"])
@pytest.mark.parametrize("slope", [0, 0.1])
def test_rounding_error_does_not_reject_line(shape, slope, rng):
    x = rng.random(200)
    fit = fit_shape(x, 3 + slope * x, shape)
    assert not fit.reject
    np.testing.assert_allclose(fit.curve.estimate, 3 + slope * fit.curve.x)


def test_pickled_fit_size_is_bounded(rng):
    x = rng.random(300_000)
    fit = fit_shape(x, x**2 + rng.normal(size=len(x)), ["increasing", "convex"])
    assert len(pickle.dumps(fit)) < 10**6
    assert (fit.curve.x**2).between(fit.curve.lower, fit.curve.upper).all()


@pytest.mark.parametrize(
    "shape", [["unimodal", "convex"], "linear", [], ["convex", "concave"], up.Bound(1, 0)]
)
def test_rejects_unsupported_shapes(shape, dip):
    with pytest.raises(ValueError, match="shape must be one of 'increasing'"):
        up.fit_shape(*dip, shape)


@pytest.mark.filterwarnings("error::DeprecationWarning")
def test_predict_reads_quarter_as_its_first_day(rng):
    quarters = pd.Series(pd.period_range("1970Q1", periods=80, freq="Q"))
    fit = up.fit_shape(quarters, np.arange(80) / 20 + rng.normal(size=80), "increasing", rng=0)
    expected = fit.predict(["1980-04-01", "1985-01-01"])
    np.testing.assert_array_equal(fit.predict(["1980Q2", "1985-01-01"]).estimate, expected.estimate)

"""Valid inputs give the result of clean arrays; invalid ones raise an error naming the cause."""

import datetime
from functools import partial

import naive
import numpy as np
import pandas as pd
import pytest

import uproctest as up

TESTS = {
    "sign": up.test_monotonicity,
    "mean": partial(up.test_monotonicity, method="mean"),
    "convex": up.test_convexity,
    "simplex": partial(up.test_concavity, method="sign"),
    "linear": up.test_linearity,
    "stochastic": up.test_stochastic_monotonicity,
    "user": partial(up.local_u_test, naive.evaluate_monotone_sign, order=2),
    "map": up.shape_map,
}


@pytest.fixture(params=TESTS)
def test(request):
    return partial(TESTS[request.param], rng=0, n_resamples=199)


@pytest.fixture
def counts(rng):
    """Return small integers, which every dtype represents exactly."""
    x = rng.integers(30, size=90)
    return x * 1.0, np.abs(x - 12) // 3 + rng.integers(5, size=90) * 1.0


def assert_same_result(a, b, tolerance=1e-9):
    assert a.statistic == pytest.approx(b.statistic, abs=tolerance)
    assert a.pvalue == b.pvalue
    np.testing.assert_allclose(a.cells.zvalue, b.cells.zvalue, atol=tolerance)


def test_result_is_invariant_to_row_order_with_tied_x(test, rng):
    x, y, order = np.repeat([1.0, 2, 4], 20), rng.normal(size=60), rng.permutation(60)
    assert_same_result(test(x, y), test(x[order], y[order]), 0)


def test_result_is_invariant_to_row_order_with_all_options(rng):
    frame = pd.DataFrame(rng.integers(1, [6, 3, 3, 4, 30, 3], (300, 6)), columns=list("xyzfgw"))
    frame["f"] = frame["f"].astype(str)
    options = {"controls": ["z", "f"], "cluster": "g", "weights": "w", "rng": 0}
    results = [
        up.test_monotonicity("x", "y", data=data, **options)
        for data in (frame, frame.sample(frac=1, random_state=0))
    ]
    assert_same_result(*results, 0)


@pytest.mark.parametrize("method", ["sign", "mean"])
@pytest.mark.parametrize("kind", ["mass x", "binary x", "binary y", "top-coded y"])
def test_detects_direction_with_mass_points_and_binary_values(method, kind, rng):
    x = rng.random(600)
    x = {"mass x": x * (rng.random(600) < 0.1), "binary x": x.round()}.get(kind, x)
    y = 4 * x + rng.normal(size=600)
    y = {"binary y": y > 2, "top-coded y": np.minimum(y, 2)}.get(kind, y)
    assert not up.test_monotonicity(x, y, method=method, rng=0).reject
    assert up.test_monotonicity(x, y, method=method, direction="decreasing", rng=0).reject


@pytest.mark.parametrize(
    "convert",
    [
        lambda v: v.astype(np.uint8),
        lambda v: v.astype(np.float32),
        lambda v: v.astype(object),
        lambda v: v.astype(int).tolist(),
        lambda v: v[:, None],
        lambda v: v.astype(">f8"),
        lambda v: pd.Series(v, dtype="Int64"),
        lambda v: pd.DataFrame({"v": v}),
        lambda v: pd.Index(v),
    ],
)
def test_result_is_invariant_to_dtype_and_container(test, counts, convert):
    assert_same_result(test(*map(convert, counts)), test(*counts), 0)


def test_boolean_y_matches_float_y(test, counts):
    x, y = counts
    assert_same_result(test(x, y > 4), test(x, 1.0 * (y > 4)), 0)


@pytest.mark.parametrize("scale", [1e-170, 1e170])
def test_result_is_invariant_to_offset_and_scale(test, counts, scale):
    x, y = counts
    assert_same_result(test(x + 1e9, y * scale), test(x, y), 1e-5)
    assert_same_result(test(x * scale, y + 1e9), test(x, y), 1e-5)


def test_tuple_counts_do_not_overflow(rng):
    x = np.sort(rng.random(2_200_000))
    y = -((x - 0.5) ** 2) + 0.1 * rng.normal(size=len(x))
    result = up.test_convexity(x, y, bandwidths=1, locations=0.5, calibration="jmb", rng=0)
    assert result.reject
    assert result.cells.estimate.item() == pytest.approx(-2, abs=0.02)


@pytest.mark.parametrize(
    "append_missing",
    [
        lambda v: np.append(v, np.nan),
        lambda v: [*v, None],
        lambda v: pd.array([*v.astype(int), pd.NA], dtype="Int64"),
        lambda v: np.ma.masked_array(np.append(v, 1e9), np.arange(len(v) + 1) == len(v)),
    ],
)
@pytest.mark.parametrize("name", ["x", "y", "controls", "cluster", "weights"])
def test_rows_with_missing_values_are_dropped(counts, rng, append_missing, name):
    clean = dict(zip("xy", counts, strict=True))
    clean |= {key: rng.integers(1, 40, 90) * 1.0 for key in ("controls", "cluster", "weights")}
    incomplete = {key: np.append(v, 1.0) for key, v in clean.items()} | {
        name: append_missing(clean[name])
    }
    result = up.test_monotonicity(**incomplete, rng=0)
    assert_same_result(result, up.test_monotonicity(**clean, rng=0), 0)
    assert (result.nobs, result.n_dropped) == (90, 1)
    assert ["Dropped", "1"] in [row[2:] for row in result.summary().tables[-1].data]
    with pytest.raises(ValueError, match=f"{name} must have no missing values"):
        up.test_monotonicity(**incomplete, missing="raise")


def test_rejects_infinite_values(test, counts):
    frame = pd.DataFrame({"age": counts[0], "log_pay": counts[1]})
    frame.loc[:2, "log_pay"] = -np.inf
    with pytest.raises(ValueError, match=r"log_pay.*finite; got 3 infinite"):
        test("age", "log_pay", data=frame)


def test_rejects_mismatched_index_or_length(test, counts):
    x, y = map(pd.Series, counts)
    with pytest.raises(ValueError, match="same index"):
        test(x, y[::-1])
    with pytest.raises(ValueError, match="as many rows"):
        test(counts[0], counts[1][1:])


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_dates_are_reported_as_dates(counts, zone):
    x, y = counts
    start = pd.Timestamp("2020-01-01", tz=zone)
    dates = pd.Series([*(start + pd.to_timedelta(x, "D")), pd.NaT])
    dated = up.test_monotonicity(dates, [*y, 0], bandwidths="10D", time=False, rng=0)
    numeric = up.test_monotonicity(x, y, bandwidths=10, rng=0)
    assert_same_result(dated, numeric)
    assert dated.violations.x_min[0] == start + pd.Timedelta(days=numeric.violations.x_min[0])
    assert dated.cells.bandwidth[0] == datetime.timedelta(days=10)
    assert "2020-01-" in str(dated.summary())
    with pytest.raises(ValueError, match="bandwidths must be durations"):
        up.test_monotonicity(dates, [*y, 0], bandwidths=10)


def test_ordered_categories_are_reported_by_name(rng):
    names = ["none", "school", "college", "doctorate"]
    level = rng.integers(4, size=400)
    y = np.array([0, 3, 1, 4])[level] + rng.normal(size=400)
    x = pd.Categorical.from_codes(level, names, ordered=True)
    result = up.test_monotonicity(x, y, rng=0)
    assert_same_result(result, up.test_monotonicity(level, y, rng=0))
    assert result.violations[["x_min", "x_max"]].values.tolist() == [["school", "college"]]
    assert "Order of x: none < school < college < doctorate." in str(result.summary())
    for unordered in (x.as_unordered(), x.astype(str)):
        with pytest.raises(TypeError, match=r"x \('degree'\) must be.*categories=\[lowest"):
            up.test_monotonicity(pd.Series(unordered, name="degree"), y)


def test_constant_y_has_pvalue_one(test, rng):
    x = rng.random(80)
    for y in (np.full(80, 0.1), (0.1 + x) - x):
        assert test(x, y).pvalue == 1


@pytest.mark.parametrize("calibration", ["multiscale", "jmb"])
@pytest.mark.parametrize("method", ["sign", "mean"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_rounding_error_does_not_reject_linearity(method, calibration, dtype, rng):
    x = rng.random(150).astype(dtype)
    for y in (0.1 * x, 1000 - 0.3 * x):
        assert not up.test_linearity(x, y, method=method, calibration=calibration, rng=0).reject


@pytest.mark.parametrize("n", [60, 20_000])
@pytest.mark.parametrize("method", ["sign", "mean"])
def test_detects_violation_without_noise(method, n, rng):
    x = rng.random(n)
    assert up.test_monotonicity(x, -x, method=method, rng=0).reject
    assert not up.test_monotonicity(x, x, method=method, rng=0).reject
    assert up.test_convexity(x[:60], -(x[:60] ** 2), method=method, rng=0).reject


def test_rejects_constant_x_tiny_sample_and_empty_windows(test, counts):
    x, y = counts
    with pytest.raises(ValueError, match="x must take at least two values"):
        test(np.ones(90), y)
    with pytest.raises(ValueError, match=r"from 6 to .* rows; got 3"):
        test(x[:3], y[:3])
    with pytest.raises(ValueError, match="must give a window with"):
        test(x, y, bandwidths=0.01, locations=[0.5])


def test_convexity_requires_three_distinct_x(counts):
    with pytest.raises(ValueError, match="at least 3 values for this test; got 2"):
        up.test_convexity(counts[0] > 9, counts[1])


def test_undersized_windows_warn_and_return_pvalue_one():
    with pytest.warns(up.ThinWindowsWarning, match="increase them"):
        assert up.test_monotonicity(np.arange(50), -np.arange(50), bandwidths=1.5).pvalue == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"direction": "up"}, "direction must be one of 'increasing', 'decreasing'; got 'up'"),
        ({"method": "median"}, "method must be one of 'sign', 'mean'"),
        ({"kernel": "gaussian"}, "kernel must be one of 'epanechnikov'"),
        ({"calibration": "wild"}, "calibration must be one of 'multiscale', 'jmb'"),
        ({"missing": "none"}, "missing must be one of 'drop', 'raise'"),
        ({"alpha": 5}, "alpha must be a number strictly between 0 and 1; got 5"),
        ({"n_resamples": 9}, "n_resamples must be at least 19"),
        ({"n_resamples": 99.5}, "n_resamples must be an integer"),
        ({"n_jobs": 0}, "n_jobs must be"),
        ({"rng": "a"}, "rng must be"),
        ({"bandwidths": [1, -2]}, "bandwidths must be positive; got -2"),
        ({"bandwidths": np.nan}, "bandwidths must be finite"),
        ({"bandwidths": []}, "bandwidths must be one value"),
        ({"locations": [1]}, "locations must come with bandwidths"),
        ({"weights": -np.ones(90)}, "weights must not be negative"),
        ({"cluster": "firm"}, "cluster must be a column of data; got 'firm'.*'age', 'pay'"),
    ],
)
def test_rejects_invalid_option_values(counts, options, message):
    with pytest.raises(ValueError, match=message):
        up.test_monotonicity("age", "pay", data={"age": counts[0], "pay": counts[1]}, **options)


def test_unknown_keyword_error_suggests_closest_keyword(test, counts):
    with pytest.raises(TypeError, match=r"'clusters'. Did you mean 'cluster'"):
        test(*counts, clusters=np.arange(90))


def test_rejects_requests_above_resource_limits(rng):
    x, y = rng.random((2, 200_000))
    with pytest.raises(ValueError, match="at most 50,000 windows"):
        up.test_monotonicity(x, y, bandwidths=1e-5)
    with pytest.raises(ValueError, match="thresholds must have at most 200 values"):
        up.test_stochastic_monotonicity(x, y, thresholds=y)
    with pytest.raises(ValueError, match=r"bootstrap scores.*Pass fewer"):
        up.test_stochastic_monotonicity(x, y, thresholds=y[:200], bandwidths=[1e-4, *x[:40]])
    with pytest.raises(ValueError, match="max_tuples must be an integer from 1 to"):
        up.local_u_test(naive.evaluate_convex_sign, x, y, order=3, max_tuples=10**15)


def test_inputs_and_global_rng_are_not_mutated(test, counts):
    x, y = (v.copy() for v in counts)
    before = np.random.get_state()  # noqa: NPY002
    test(x, y, weights=x + 1, rng=None)
    np.testing.assert_array_equal((x, y), counts)
    np.testing.assert_equal(np.random.get_state(), before)  # noqa: NPY002


def test_recorded_seed_reproduces_draws(test, counts):
    for source in (None, np.random.default_rng(3)):
        first = test(*counts, rng=source)
        np.testing.assert_array_equal(
            test(*counts, rng=first.seed).null_distribution, first.null_distribution
        )

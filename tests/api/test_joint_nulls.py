"""test_shape: named shapes, bounds, joint nulls and groups."""

import doctest

import numpy as np
import pandas as pd
import pytest

import uproctest as up
from uproctest.api import hypotheses

FAST_OPTIONS = {"rng": 0, "n_resamples": 399, "n_jobs": 1}


def draw_sample(curve, n=400, noise=0.1, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(size=n)
    return x, curve(x) + noise * rng.standard_normal(n)


@pytest.mark.parametrize(
    ("shape", "null_curve", "alternative_curve"),
    [
        ("increasing", lambda x: x, lambda x: -x),
        ("decreasing", lambda x: -x, lambda x: x),
        ("constant", lambda x: 0 * x + 3, lambda x: x),
        ("convex", lambda x: x * x, lambda x: -x * x),
        ("concave", lambda x: -x * x, lambda x: x * x),
        ("linear", lambda x: 5 * x, lambda x: x * x),
        ("nonnegative", lambda x: x, lambda x: x - 0.2),
        ("nonpositive", lambda x: -x, lambda x: 0.2 - x),
        ("zero", lambda x: 0 * x, lambda x: 0 * x + 0.05),
        (up.Bound(0, lower=2, upper=3), lambda x: 2 + x, lambda x: 2.2 + x),
        (up.Bound(1, lower=0, upper=1), lambda x: x, lambda x: x * x),
        (up.Bound(1, lower=2, upper=2), lambda x: 2 * x, lambda x: 1.8 * x),
        (up.Bound(2, upper=2), lambda x: x * x, lambda x: 2 * x * x),
        (up.Bound(3, lower=12), lambda x: 2 * x**3, lambda x: -2 * x**3),
    ],
)
def test_each_shape_accepts_null_and_rejects_alternative(shape, null_curve, alternative_curve):
    assert not up.test_shape(*draw_sample(null_curve), shape, **FAST_OPTIONS).reject
    assert up.test_shape(*draw_sample(alternative_curve), shape, **FAST_OPTIONS).reject


@pytest.mark.parametrize("derivative", range(4))
def test_bound_uses_original_units(derivative):
    x, _ = draw_sample(np.sin)
    x = 1000 + 50 * x
    y = 7 * (x - 1000) ** derivative / [1, 1, 2, 6][derivative]
    assert not up.test_shape(x, y, up.Bound(derivative, 7, 7), **FAST_OPTIONS).reject
    result = up.test_shape(x, y, up.Bound(derivative, upper=6.5), **FAST_OPTIONS)
    assert result.reject
    np.testing.assert_allclose(result.cells["estimate"], 7, rtol=1e-4)


def test_named_tests_match_test_shape():
    x, y = draw_sample(lambda x: np.sin(3 * x), n=100, noise=1)
    for named, shape, method in [
        (up.test_monotonicity(x, y, **FAST_OPTIONS), "increasing", "sign"),
        (up.test_monotonicity(x, y, method="mean", **FAST_OPTIONS), up.Bound(1, lower=0), None),
        (up.test_convexity(x, y, **FAST_OPTIONS), ["convex", up.Bound(2, 0, np.inf)], None),
    ]:
        result = up.test_shape(
            "y ~ x", shape=shape, method=method, data={"x": x, "y": y}, **FAST_OPTIONS
        )
        assert (result.statistic, result.pvalue) == (named.statistic, named.pvalue)


def test_violations_name_violated_constraint():
    result = up.test_shape(
        *draw_sample(lambda x: np.exp(2 * x)), ["increasing", "concave"], **FAST_OPTIONS
    )
    assert set(result.violations["part"]) == {"concave"}
    assert set(result.cells["part"]) == {"increasing", "concave"}
    assert result.null == "E[y | x] is weakly increasing and concave in x."
    result = up.test_shape(
        *draw_sample(lambda x: 4 * (x - 0.4) ** 2), up.Bound(1, 0, 1), **FAST_OPTIONS
    )
    by_constraint = result.violations.groupby("part")
    assert by_constraint["x_min"].max()["slope at least 0"] < 0.4
    assert by_constraint["x_max"].min()["slope at most 1"] > 0.525
    assert "slope at most 1" in str(result.summary())


def test_joint_test_rejects_whenever_bonferroni_does():
    shapes, joint, bonferroni = ["increasing", "concave", "nonnegative"], [], []
    for seed in range(40):
        x, y = draw_sample(lambda x: 0.35 - 0.6 * x, n=200, noise=1, seed=seed)
        result = up.test_shape(x, y, shapes, **FAST_OPTIONS)
        cells = result.cells
        assert (cells["zvalue"] > cells["critical_value"]).equals(cells["pvalue"] <= 0.05)
        joint.append(result.reject)
        bonferroni.append(
            min(up.test_shape(x, y, s, **FAST_OPTIONS).pvalue for s in shapes) <= 0.05 / 3
        )
    assert 8 <= sum(bonferroni) <= 32
    assert np.all(np.array(joint) >= bonferroni)


def draw_grouped_sample(n=600, seed=0):
    """Return a sample where y increases in x within each group but decreases when pooled."""
    rng = np.random.default_rng(seed)
    g = rng.integers(3, size=n)
    x = rng.uniform(size=n) + g / 2
    y = x - 2 * g + 0.2 * rng.standard_normal(n)
    return pd.DataFrame({"x": x, "y": y, "g": np.array(list("abc"))[g], "odd": np.arange(n) % 2})


@pytest.mark.parametrize(
    "test", [up.test_monotonicity, up.test_stochastic_monotonicity, up.test_linearity]
)
def test_by_conditions_on_groups_and_labels_violations(test):
    data = draw_grouped_sample()
    assert test("y ~ x", data=data, **FAST_OPTIONS).reject
    assert not test("y ~ x", data=data, by="g", **FAST_OPTIONS).reject
    data["y"] -= 8 * (data["x"] - 1).clip(0) * (data["g"] == "b")
    result = test("y ~ x", data=data, by="g", **FAST_OPTIONS)
    assert set(result.violations["group"]) == {"b"}
    single_group = test("y ~ x", data=data[data["g"] == "b"], **FAST_OPTIONS).cells
    columns = ["x_min", "x_max", "nobs", "estimate", "zvalue"]
    np.testing.assert_allclose(result.cells.query("group == 'b'")[columns], single_group[columns])
    two_keys = test("y ~ x", data=data, by=["g", "odd"], **FAST_OPTIONS)
    assert set(two_keys.violations["group"]) == {("b", 0), ("b", 1)}
    assert "b, 1" in str(two_keys.summary())


def test_extremum_does_not_span_groups():
    data = draw_grouped_sample()
    data["y"] *= np.where(data["g"] == "c", -1, 1)
    result = up.shape_map("y ~ x", data=data, by="g", **FAST_OPTIONS)
    assert (set(result.rises["group"]), set(result.falls["group"])) == ({"a", "b"}, {"c"})
    assert result.turning_points.empty


def test_controls_are_fitted_within_groups():
    data = draw_grouped_sample()
    data["z"] = np.random.default_rng(1).standard_normal(len(data)) + data["x"]
    data["y"] += data["z"] * data["g"].map({"a": -3, "b": 0, "c": 3})
    result = up.test_shape("y ~ x + z", shape="increasing", data=data, by="g", **FAST_OPTIONS)
    assert not result.reject
    np.testing.assert_allclose(result.coefficients.xs("z", level="control"), [-3, 0, 3], atol=0.05)


def test_duplicated_groups_in_shared_clusters_keep_critical_value():
    x, y = draw_sample(np.zeros_like)
    ids, group = np.arange(len(x)) // 4, np.repeat(np.arange(8), len(x))
    x, y, ids = (np.tile(values, 8) for values in (x, y, ids))
    options = FAST_OPTIONS | {"by": group, "calibration": "jmb", "bandwidths": 0.2}
    is_first_group = group == 0
    single_group = up.test_monotonicity(
        x[is_first_group], y[is_first_group], cluster=ids[is_first_group], **options | {"by": None}
    )
    shared_clusters = up.test_monotonicity(x, y, cluster=ids, **options)
    separate_clusters = up.test_monotonicity(x, y, cluster=ids + 100 * group, **options)
    assert shared_clusters.critical_value == pytest.approx(single_group.critical_value, abs=0.2)
    assert separate_clusters.critical_value > single_group.critical_value + 0.4


def test_untestable_groups_are_skipped_with_warning():
    data = draw_grouped_sample()
    data.loc[:2, "g"] = "few"
    data.loc[3:30, ["g", "x"]] = "still", 0.5
    with pytest.warns(up.ThinWindowsWarning, match="(?s)2 of the 5 groups.*few: .*still: x must"):
        result = up.test_monotonicity("y ~ x", data=data, by="g", **FAST_OPTIONS)
    assert set(result.cells["group"]) == {"a", "b", "c"}
    with pytest.raises(ValueError, match=r"by must leave a group.*at least 2 values"):
        up.test_monotonicity("y ~ odd", data=data, by="odd")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, y: up.test_shape(x, y), "shape must be one of 'increasing'"),
        (lambda x, y: up.test_shape(x, y, []), r"shape must be .* got \[\]"),
        (lambda x, y: up.test_shape(x, y, ["convex", "up"]), "got 'up'"),
        (lambda x, y: up.test_shape(x, y, "zero", method="sign"), "quantile=0.5"),
        (lambda x, y: up.test_shape(np.c_[x, y], y, "increasing"), "x must have one column"),
        (lambda x, y: up.test_shape(x, y, up.Bound(1, 0, 1e300)), "an infinite bound"),
        (lambda x, y: up.Bound(4, 0), "derivative must be an integer from 0 to 3"),
        (lambda x, y: up.Bound(1), "lower or upper must be"),
        (lambda x, y: up.Bound(1, 2, 1), "lower must not exceed upper"),
        (lambda x, y: up.Bound(1, upper=np.nan), "upper must be a finite number"),
        (lambda x, y: up.test_shape(x, pd.qcut(y, 2, labels=["l", "h"]), "zero"), "no zero"),
        (lambda x, y: up.test_shape(pd.qcut(x, 2, ["l", "h"]), y, up.Bound(1, 1)), "no unit"),
    ],
)
def test_rejects_invalid_shapes_and_bounds(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(*draw_sample(np.sin))


def test_non_numeric_category_is_rejected_only_when_distances_are_used():
    x, y = draw_sample(np.sin)
    ages = pd.Categorical.from_codes((4 * x).astype(int), [0, 1, 5, "90 or older"], ordered=True)
    assert not up.test_shape(ages, y, "increasing", **FAST_OPTIONS).reject
    assert not up.test_monotonicity(y, ages, **FAST_OPTIONS).reject
    for arguments in [(ages, y, "convex"), (y, ages, "increasing")]:
        with pytest.raises(TypeError, match="90 or older"):
            up.test_shape(*arguments)


def test_fixed_effect_singletons_are_dropped_within_groups():
    data = draw_grouped_sample()
    data["firm"] = np.resize(list("vwxyz"), len(data))
    data.loc[[data["g"].eq(g).idxmax() for g in "ab"], "firm"] = "rare"
    assert up.test_convexity("y ~ x + firm", data=data, **FAST_OPTIONS).n_dropped == 0
    assert up.test_convexity("y ~ x + firm", data=data, by="g", **FAST_OPTIONS).n_dropped == 2


def test_group_of_eight_observations_at_two_x_values_is_tested():
    x, by = np.arange(108) % 2, np.arange(108) < 8
    result = up.test_monotonicity(x, draw_sample(np.sin, n=108)[1], by=by, **FAST_OPTIONS)
    assert result.cells["nobs"].tolist() == [100, 8]


@pytest.mark.parametrize("quantile", [None, 0.8])
def test_weights_combine_with_time_series_by_group(quantile):
    t, rng = np.arange(400) // 2, np.random.default_rng(0)
    by, weights = np.arange(400) % 2, rng.uniform(1, 3, 400)
    y = rng.standard_normal(400) - by * t / 40
    result = up.test_shape(
        t, y, "increasing", quantile=quantile, by=by, weights=weights, **FAST_OPTIONS
    )
    assert result.labels.time.detected
    assert set(result.violations["group"]) == {1}


def test_bound_doctest_passes():
    failed, attempted = doctest.testmod(hypotheses)
    assert attempted > failed == 0


def test_kernel_error_in_one_group_ends_the_test(rng):
    x, y = rng.random((2, 400))
    group = np.arange(400) % 2
    y[[1, 3]], x[[1, 3]] = 7.0, [0.5, 0.51]  # one pair, which the kernel's validation cannot find

    def evaluate_pair(xs, ys):
        return np.nan if ys[0] == ys[1] == 7 and xs[0] != xs[1] else ys[0] * ys[1] - 0.25

    with pytest.raises(ValueError, match=r"^phi must return a finite number"):
        up.local_u_test(evaluate_pair, x, y, order=2, by=group, rng=0)

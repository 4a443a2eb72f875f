"""`u_statistic`: input validation, edge cases and the result object."""

import dataclasses
import pickle
import re
from concurrent.futures import ThreadPoolExecutor

import matplotlib
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import uproctest as up

X = np.random.default_rng(0).poisson(6, 150).astype(float)
FRAME = pd.DataFrame({"x": X, "age": X + np.random.default_rng(1).normal(size=150)})
KNOWN_MEAN = up.side.mean(6)
TOP_CODED = pd.Categorical.from_codes([0, 1, 2] * 3, [1, 60, "90 or older"], ordered=True)


def compute_outputs(data=X, kernel="gini", side=KNOWN_MEAN, **options):
    result = up.u_statistic(data, kernel, side=side, rng=0, **options)
    return np.array([result.estimate, result.stderr, *result.conf_int(), result.side_pvalue])


@pytest.mark.parametrize(
    "data",
    [
        X.astype(np.uint8),
        X.astype(np.float32),
        X.tolist(),
        [(value,) for value in X],
        X[:, None],
        np.random.default_rng(0).permutation(X),
        pd.Series([*X, None], dtype="Int64"),
        np.ma.masked_equal([-1, *X], -1),
        {"x": X},
    ],
)
def test_result_is_invariant_to_dtype_container_and_order(data):
    np.testing.assert_array_equal(compute_outputs(data), compute_outputs())


@pytest.mark.parametrize(("shift", "scale"), [(1e9, 1), (0, 1e170), (0, 1e-170)])
def test_result_is_equivariant_to_offset_and_scale(shift, scale):
    transformed = compute_outputs(X * scale + shift, side=up.side.mean(6 * scale + shift))
    np.testing.assert_allclose(
        transformed / [scale, scale, scale, scale, 1], compute_outputs(), rtol=1e-7
    )


def test_accepts_dates_and_ordered_categories():
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta(X, unit="D")
    np.testing.assert_allclose(
        compute_outputs(dates, side=up.side.mean("2020-01-07")), compute_outputs()
    )
    grades = pd.Categorical.from_codes(X.astype(int), list("abcdefghijklmnopqrst"), ordered=True)
    np.testing.assert_allclose(
        compute_outputs(grades, side=up.side.quantile(0.6, "g")),
        compute_outputs(side=up.side.quantile(0.6, 6)),
    )


def test_constraints_select_columns_by_name_or_index():
    by_name = compute_outputs(FRAME, side=up.side.mean(6, "age"))
    np.testing.assert_allclose(compute_outputs(FRAME.to_numpy(), side=up.side.mean(6, 1)), by_name)
    explicit = compute_outputs(FRAME, lambda a, b: abs(a - b)[0], side=lambda a: a[1] - 6)
    np.testing.assert_allclose(explicit, by_name)


def test_accepts_default_parameters_and_scipy_constraints():
    explicit = compute_outputs(kernel=lambda a, b, p=1, *, q=1.0: q * abs(a - b) ** p)
    np.testing.assert_allclose(explicit, compute_outputs())
    np.testing.assert_allclose(
        compute_outputs(side=lambda a: stats.norm(a).mean() - 6), compute_outputs()
    )


def test_redundant_constraints_are_dropped():
    side = [KNOWN_MEAN, KNOWN_MEAN, lambda a: 12 - 2 * a, up.side.symmetric(6, 100)]
    result = up.u_statistic(X, "gini", side=side)
    assert len(result.redundant) == 3
    assert result.multipliers[1:].tolist() == [0, 0, 0]
    np.testing.assert_allclose(compute_outputs(side=side), compute_outputs())


def test_symmetry_constraint_tolerates_decimal_rounding():
    result = up.u_statistic([0.1, 0.3, 0.5] * 9, "gini", side=up.side.symmetric(0.3, 0.2))
    assert result.multipliers == pytest.approx([0])


@pytest.mark.parametrize(
    "side",
    [
        up.side.mean(100),
        up.side.mean(np.sort(X)[:2].mean()),
        [KNOWN_MEAN, up.side.mean(6.1)],
        [up.side.quantile(0.5, 5), up.side.quantile(0.4, 7)],
        [up.side.quantile(0.5, 5), up.side.quantile(0.5, 7)],
    ],
)
def test_rejects_infeasible_side_information(side):
    with pytest.raises(up.ConvexHullError, match="convex hull"):
        up.u_statistic(X, "gini", side=side)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: up.u_statistic(X, "ginni"), "kernel must be one of 'variance'"),
        (lambda: up.u_statistic(X, max), "kernel must be a kernel's name, or a function"),
        (lambda: up.u_statistic(X, []), "at least one kernel"),
        (lambda: up.u_statistic(X, lambda *rows: 0), "one argument for each"),
        (lambda: up.u_statistic(X, ["gini", lambda a, b: a - b]), r"kernel\[1\] must be symmetric"),
        (lambda: up.u_statistic(X, lambda a, b: stats.norm.cdf(a + b)), "Numba can compile"),
        (lambda: up.u_statistic(X, "kendall"), "two columns"),
        (lambda: up.u_statistic(FRAME, "gini"), "data must have 1 column"),
        (lambda: up.u_statistic(FRAME.assign(z=X), "gini", side=up.side.mean(6, "z")), "'age'"),
        (lambda: up.u_statistic(X, "gini").conf_int(1e-4, "el2"), "alpha must be at least"),
        (lambda: up.u_statistic(X[:3], "gini"), "at least 4 complete rows"),
        (lambda: up.u_statistic([*X, np.inf], "gini"), "1 infinite value"),
        (lambda: up.u_statistic([*X, None], "gini", missing="raise"), "no missing values"),
        (lambda: up.u_statistic({"a": FRAME.x, "b": FRAME.x[::-1]}, "kendall"), "same index"),
        (lambda: up.u_statistic(X, "gini", side=3.2), "side must be a constraint"),
        (lambda: up.u_statistic(X, "gini", side=lambda a, b, c: 0), "no more observations"),
        (lambda: up.u_statistic(X, "gini", side=lambda a: np.log(a - 6)), "side must return a fin"),
        (lambda: up.u_statistic(X, "gini", side=up.side.mean("six")), "same kind as its column"),
        (lambda: up.u_statistic(FRAME, "gini", side=up.side.mean(1, "z")), "'x', 'age'; got 'z'"),
        (lambda: up.u_statistic(X, "gini", budget=10**15), "budget must be an integer from"),
        (lambda: up.u_statistic(X, ["gini"] * 300), "at most 256 functions"),
        (lambda: up.u_statistic(X, "gini").conf_int(alpha=5), "alpha must be"),
        (lambda: up.u_statistic(X, "gini").conf_int(method="el4"), "method must be one of"),
        (lambda: up.u_statistic(X, "gini").test([1, 2]), "value must be a number"),
        (lambda: up.u_statistic(np.arange(5000), "gini").tuple_weights(), "at most 10,000,000"),
        (lambda: up.u_statistic(X - 7, "gini_coefficient"), "positive mean"),
        (lambda: up.u_statistic(pd.to_datetime(X), "gini_coefficient"), "true zero"),
        (lambda: up.u_statistic(X, "gini", treatment=X > 13), "4 complete rows in each group"),
        (lambda: up.u_statistic(X, "gini_coefficient").test(0, "el1"), "with the Gini coeff"),
        (lambda: up.u_statistic(X, "gini", weights=X + 1).test(0, "profile"), "'an1' with weights"),
        (lambda: up.u_statistic(X, "gini", cluster=np.arange(150) // 5).test(0, "an2"), "cluster"),
        (lambda: up.u_statistic(TOP_CODED, "gini"), "'90 or older', which has no numeric value"),
        (lambda: up.side.quantile(3.2, 0.5), "q must be"),
        (lambda: up.side.variance(-1), "positive"),
        (lambda: up.side.mean(np.nan), "finite"),
        (lambda: up.side.symmetric(0, []), "distances must be"),
    ],
)
def test_rejects_invalid_arguments(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_reports_single_non_finite_tuple():
    x = np.append(np.arange(1000.0), 500.0)
    with pytest.raises(ValueError, match=r"kernel must return a finite number.* 500, 500"):
        up.u_statistic(x, lambda a, b: 1 / abs(a - b))


def test_rejects_late_binding_lambdas():
    shares = {t: np.mean(t >= X) for t in (4, 6)}
    late_binding = [lambda a: (a <= t) - shares[t] for t in shares]  # noqa: B023
    with pytest.raises(ValueError, match=r"kernel\[2\] must differ from kernel\[1\].* t=t"):
        up.u_statistic(X, ["gini", *late_binding])
    with pytest.raises(ValueError, match=r"side\[1\]\[1\] must differ from side\[1\]\[0\]"):
        up.u_statistic(X, "gini", side=[KNOWN_MEAN, late_binding])

    def make_constraint(t):
        return lambda a: (a <= t) - shares[t]

    expected = compute_outputs(side=[up.side.quantile(q, t) for t, q in shares.items()])
    np.testing.assert_allclose(compute_outputs(side=[make_constraint(t) for t in shares]), expected)
    np.testing.assert_allclose(
        compute_outputs(side=[lambda a, t=t: make_constraint(t)(a) for t in shares]), expected
    )


def test_tuple_weights_use_original_row_indices():
    data = np.append(np.nan, X)
    result = up.u_statistic(data, "gini", side=KNOWN_MEAN, budget=2000, rng=0)
    rows, weights = result.tuple_weights()
    assert (result.nobs, result.n_dropped, len(rows)) == (150, 1, 2000)
    assert weights.sum() == pytest.approx(1)
    assert weights @ data[rows].mean(axis=1) == pytest.approx(6)
    assert weights @ np.ptp(data[rows], axis=1) == pytest.approx(result.estimate)


def test_summary_reports_tuple_sampling_variance_share():
    def compute_distance(a, b):
        return abs(a - b)

    complete, sampled = (up.u_statistic(X, compute_distance, budget=b, rng=0) for b in (None, 1500))
    pairs = np.abs(X - X[:, None])[np.triu_indices(150, 1)]
    expected = 1 / (1 + 1500 * complete.stderr**2 / pairs.var())
    match = re.search(r"is\s(\d+)%\sof", str(sampled.summary()))
    assert int(match[1]) / 100 == pytest.approx(expected, rel=0.25)
    assert "sampling" not in str(complete.summary())


def test_zero_variance_result_has_summary_and_plot():
    from matplotlib.figure import Figure

    result = up.u_statistic(X, "variance", side=up.side.variance(6), budget=500, rng=0)
    assert "fixed by the side information" in str(result.summary())
    with pytest.warns(up.DegenerateKernelWarning):
        axes = result.plot(ax=Figure().subplots())
    assert "no curve" in axes.texts[0].get_text()


def test_result_is_invariant_to_n_jobs_and_threads():
    x = np.random.default_rng(0).normal(6, 1, 4000)
    before = x.copy()
    with ThreadPoolExecutor(2) as pool:
        runs = list(
            pool.map(lambda jobs: compute_outputs(x, budget=4_500_000, n_jobs=jobs), (1, 2))
        )
    np.testing.assert_array_equal(*runs)
    np.testing.assert_array_equal(x, before)


def test_results_are_frozen_reproducible_and_picklable():
    rng = np.random.default_rng(0)
    result = up.u_statistic(X, lambda a, b: abs(a - b), side=lambda a: a - 6, rng=rng)
    copy = pickle.loads(pickle.dumps(result))
    repeated = up.u_statistic(X, lambda a, b: abs(a - b), side=lambda a: a - 6, rng=result.seed)
    assert copy.conf_int() == repeated.conf_int() == result.conf_int()
    assert str(pickle.loads(pickle.dumps(result)).summary()) == str(result.summary())
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.estimate = 0


@pytest.mark.parametrize("kernel", ["gini", ["gini", "variance"], {1: "gini", 2: "variance"}])
def test_summary_and_plot_escape_markup_in_names(kernel):
    matplotlib.use("Agg")
    result = up.u_statistic(pd.Series(X, name="<b>a_b & 5% $x^$"), kernel, side=KNOWN_MEAN, rng=0)
    summary = result.summary()
    assert "&lt;b&gt;a_b &amp; 5%" in summary.as_html()
    assert r"a\_b \& 5\%" in summary.as_latex()
    for endpoint in np.ravel(result.conf_int()):
        assert f"{endpoint:.5g}" in str(summary)
    figure = result.plot().figure
    figure.canvas.draw()
    matplotlib.pyplot.close(figure)


def test_plotted_curve_matches_pvalue_function():
    from matplotlib.figure import Figure

    result = up.u_statistic(X, "variance", side=KNOWN_MEAN, rng=0)
    values, pvalues = result.plot(ax=Figure().subplots()).lines[0].get_data()
    expected = [result.test(value).pvalue for value in values[::30]]
    np.testing.assert_allclose(pvalues[::30], expected, atol=1e-6)

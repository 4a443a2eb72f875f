"""`u_statistic` with weights, dependence and treatment, and the level of its default method."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, signal, stats

import uproctest as up

pytestmark = pytest.mark.filterwarnings("ignore::uproctest.DegenerateKernelWarning")

REFERENCE_KERNELS = {
    "variance": lambda a, b: (a[0] - b[0]) ** 2 / 2,
    "gini": lambda a, b: abs(a[0] - b[0]),
    "gini_coefficient": lambda a, b: abs(a[0] - b[0]),
    "wilcoxon": lambda a, b: a[0] + b[0] <= 0,
    "kendall": lambda a, b: np.sign(a[0] - b[0]) * np.sign(a[1] - b[1]),
    "covariance": lambda a, b: (a[0] - b[0]) * (a[1] - b[1]) / 2,
}


def compute_naive_estimate(name, table, w, treated=None, known_mean=None):
    """Return the estimate by enumerating pairs. ``known_mean`` is that of the first column."""
    i, j = np.triu_indices(len(w), 1)
    a, b, pair_weight = table[i].T, table[j].T, w[i] * w[j]
    if known_mean is not None:
        g = pair_weight * ((a[0] + b[0]) / 2 - known_mean)
        bracket = -0.999999 / g.max(), -0.999999 / g.min()
        pair_weight = pair_weight / (
            1 + g * optimize.brentq(lambda t: np.sum(g / (1 + t * g)), *bracket)
        )
    h, denominator = REFERENCE_KERNELS[name](a, b), a[0] + b[0] if name == "gini_coefficient" else 1

    def compute_ratio(inside):
        return np.sum(pair_weight * inside * h) / np.sum(pair_weight * inside * denominator)

    if treated is None:
        return compute_ratio(1)
    return compute_ratio(treated[i] & treated[j]) - compute_ratio(~treated[i] & ~treated[j])


def compute_jackknife_stderr(estimator, unit):
    values = [estimator(unit != omitted_unit) for omitted_unit in np.unique(unit)]
    return np.std(values) * np.sqrt(len(values) - 1)


def draw_survey(n, seed=0):
    rng = np.random.default_rng(seed)
    table = rng.gamma(3, size=(n, 2)) - 0.5
    return table, rng.uniform(0.3, 2, n), rng.permutation(n) % 2 == 0


@given(st.integers(12, 60), st.integers(0, 99), st.booleans(), st.booleans(), st.booleans())
def test_sorting_algorithms_match_pair_enumeration(n, seed, tied, weighted, has_treatment):
    table, w, treated = draw_survey(n, seed)
    table, w = table.round() if tied else table, w if weighted else np.ones(n)
    options = {"weights": w, "treatment": treated if has_treatment else None}
    result = up.u_statistic(table, list(REFERENCE_KERNELS), budget=100, **options)
    assert not result.sampled
    expected = [
        compute_naive_estimate(name, table, w, options["treatment"]) for name in REFERENCE_KERNELS
    ]
    np.testing.assert_allclose(result.estimate, expected, atol=1e-12)

    trivial_constraint = lambda a: 0.0  # noqa: E731
    enumerated = up.u_statistic(
        table, list(REFERENCE_KERNELS), side=trivial_constraint, rng=result.seed, **options
    )
    np.testing.assert_allclose(result.cov, enumerated.cov, atol=1e-12)
    np.testing.assert_allclose(result.conf_int(), enumerated.conf_int(), atol=1e-4)


@pytest.mark.parametrize("name", ["gini_coefficient", "kendall"])
@pytest.mark.parametrize("known_mean", [None, 2.5])
@pytest.mark.parametrize("has_treatment", [False, True])
@pytest.mark.parametrize("cluster_size", [1, 4])
def test_estimates_match_enumeration_and_stderr_matches_jackknife(
    name, known_mean, has_treatment, cluster_size
):
    table, w, treated = draw_survey(120)
    unit, side = np.arange(120) // cluster_size, known_mean and up.side.mean(known_mean)

    def compute_estimate(rows):
        return compute_naive_estimate(
            name, table[rows], w[rows], treated[rows] if has_treatment else None, known_mean
        )

    data = table if name == "kendall" else table[:, 0]
    options = {
        "weights": 1000 * w,
        "cluster": unit,
        "treatment": treated if has_treatment else None,
    }
    result = up.u_statistic(data, name, side=side, **options)
    assert result.estimate == pytest.approx(compute_estimate(unit >= 0), abs=1e-9)
    # The Lagrange multipliers and within-cluster pairs enter the stderr only to first order.
    tolerance = 1e-9 if known_mean is None and cluster_size == 1 else 0.06
    assert result.stderr == pytest.approx(
        compute_jackknife_stderr(compute_estimate, unit), rel=tolerance
    )


def test_tuple_weights_include_sampling_weights():
    table, w, _ = draw_survey(50)
    x = table[:, 0]
    result = up.u_statistic(x, "gini", side=up.side.mean(2.4), weights=w)
    rows, weights = result.tuple_weights()
    assert weights @ x[rows].mean(axis=1) == pytest.approx(2.4)
    assert weights @ np.ptp(x[rows], axis=1) == pytest.approx(result.estimate)


def test_named_kernels_use_all_pairs_in_large_sample():
    x = np.random.default_rng(0).lognormal(size=(20_000, 2))
    result = up.u_statistic(x, ["variance", "kendall"])
    assert result.n_tuples == 20_000 * 19_999 // 2
    np.testing.assert_allclose(result.estimate, [x[:, 0].var(ddof=1), stats.kendalltau(*x.T)[0]])
    constrained = up.u_statistic(x[:, 0], "variance", side=up.side.median(1), budget=50_000)
    assert constrained.sampled
    assert constrained.plain_estimate == pytest.approx(result.estimate[0])


def test_design_columns_resolve_by_name_and_appear_in_summary():
    table, w, treated = draw_survey(120)
    columns = {"w": w, "income": table[:, 0], "home": np.arange(120) // 3, "union": treated * 1}
    names = {"weights": "w", "cluster": "home", "treatment": "union"}
    frame = pd.DataFrame(columns).sample(frac=1, random_state=0)
    result = up.u_statistic(frame, "gini_coefficient", rng=0, **names)
    arrays = {key: columns[name] for key, name in names.items()}
    assert up.u_statistic(table[:, 0], "gini_coefficient", rng=0, **arrays).conf_int() == (
        result.conf_int()
    )
    for expected_text in ("where union is 1 less", "Clustered by home: 40", "Sampling weights: w"):
        assert expected_text in str(result.summary())
    assert result.plot().get_xlabel() == "Gini coefficient of income: difference by union"


def simulate_rejection_rate(draw_sample, kernel, value, replications, side=None):
    rng, pvalues = np.random.default_rng(0), []
    for _ in range(replications):
        data, options = draw_sample(rng)
        result = up.u_statistic(data, kernel, side=side, n_resamples=199, rng=rng, **options)
        pvalues.append(result.test(value).pvalue)
    return np.mean(np.array(pvalues) <= 0.1)


def evaluate_product_kernel(a, b):
    return a * b


@pytest.mark.parametrize(("mean", "side"), [(0, None), (0, up.side.median(0)), (0.2, None)])
def test_level_at_and_near_degeneracy(mean, side):
    def draw_sample(rng):
        return rng.normal(mean, size=60), {}

    assert (
        0.055
        < simulate_rejection_rate(draw_sample, evaluate_product_kernel, mean**2, 300, side)
        < 0.145
    )


def test_degenerate_product_kernel_matches_t_test_pvalue():
    x = np.random.default_rng(0).normal(size=100)
    for shift in (0.15, 0.25):
        shifted = x - x.mean() + shift
        result = up.u_statistic(shifted, evaluate_product_kernel, n_resamples=9999, rng=0)
        assert result.test(0).pvalue == pytest.approx(stats.ttest_1samp(shifted, 0).pvalue, rel=0.3)


@pytest.mark.parametrize("side", [None, up.side.mean(np.exp(0.125))])
def test_level_in_weighted_clustered_survey(side):
    cluster = np.arange(120) // 4

    def draw_sample(rng):
        # The cluster effect has half the variance of log income. Clusters are sampled with
        # probability proportional to exp(cluster_effect).
        cluster_effect = rng.normal(0.125, 0.125**0.5, 30)[cluster]
        income = np.exp(cluster_effect + rng.normal(0, 0.125**0.5, 120))
        return income, {"weights": np.exp(-cluster_effect), "cluster": cluster}

    true_value = 2 * stats.norm.cdf(0.5 / 2**0.5) - 1
    assert (
        0.05
        < simulate_rejection_rate(draw_sample, "gini_coefficient", true_value, 300, side)
        < 0.16
    )


def test_interval_is_asymmetric_and_within_parameter_range():
    x = np.random.default_rng(0).lognormal(size=100)
    result = up.u_statistic(x, "variance", rng=0)
    low, high = (np.array(result.conf_int()) - result.estimate) / result.stderr
    assert -2.2 < low < -1.6
    assert high > 3
    rare = up.u_statistic(np.arange(100) < 2, lambda a: a, rng=0)
    assert rare.conf_int()[0] == 0
    assert rare.conf_int()[1] > stats.binomtest(2, 100).proportion_ci().high


def test_strata_remove_between_stratum_variance():
    rng = np.random.default_rng(0)
    strata = np.arange(200) % 4
    x = rng.normal(3 * strata)
    result = up.u_statistic(x, lambda a: a, strata=strata, rng=0)
    within_variance = sum(x[strata == s].var(ddof=1) / 50 for s in range(4)) / 16
    assert result.stderr == pytest.approx(np.sqrt(within_variance))
    assert np.ptp(result.conf_int()) == pytest.approx(3.92 * result.stderr, rel=0.15)
    false_constraint = up.side.mean(x.mean() + 4 * result.stderr)
    assert up.u_statistic(x, "gini", side=false_constraint, strata=strata, rng=0).side_pvalue < 0.01
    assert up.u_statistic(x, "gini", side=false_constraint, rng=0).side_pvalue > 0.1


def test_serial_correlation_widens_band():
    noise = np.random.default_rng(0).normal(size=2000)
    series = pd.Series(signal.lfilter([1], [1, -0.6], noise), pd.date_range("2000", periods=2000))
    kernels = [lambda a: a, "variance"]
    serial, independent = (up.u_statistic(series, kernels, time=t, rng=0) for t in (None, False))
    # The model allows for more persistence than a sample shows, so it errs upward.
    excess = serial.stderr / independent.stderr / np.sqrt([4, 1.36 / 0.64])
    assert np.all((excess > 0.9) & (excess < 1.3))
    assert np.all(np.ptp(serial.conf_int(), axis=0) > 1.25 * np.ptp(independent.conf_int(), axis=0))
    with pytest.raises(ValueError, match="'an1' with time"):
        up.u_statistic(series, "variance").conf_int(method="el1")


def test_difference_interval_accounts_for_skewness_of_both_groups():
    x = np.random.default_rng(0).lognormal(size=200)
    result = up.u_statistic(x, lambda a: a, treatment=np.arange(200) % 2, rng=0)
    low, high = (np.array(result.conf_int()) - result.estimate) / result.stderr
    assert -low == pytest.approx(high)
    assert high > 1.9

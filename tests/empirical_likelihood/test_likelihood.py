"""Estimates, multipliers and likelihood ratios against direct solutions on materialized tuples."""

import itertools
import math

import numpy as np
import pytest
from scipy import optimize, stats

import uproctest as up
from uproctest.empirical_likelihood import resampling
from uproctest.inference import distributions

pytestmark = pytest.mark.filterwarnings("ignore::uproctest.DegenerateKernelWarning")

METHODS = ("bootstrap-t", "profile", "el1", "el2", "el3", "an1", "an2")
KERNELS = {
    1: lambda a: math.sin(a),
    2: lambda a, b: abs(a - b),
    3: lambda a, b, c: max(a, b, c),
}
# Each has mean 0 under a standard normal; the last is not an average over the tuple.
JOINT_CONSTRAINTS = {
    1: lambda a: a**3,
    2: lambda a, b: float(a + b <= 1) - 0.76025,
    3: lambda a, b, c: min(a, b, c) + 0.84628,
}


def draw_normal(n, seed=0):
    return np.random.default_rng(seed).normal(size=n)


def evaluate_on_tuples(function, x, order):
    """Evaluate ``function`` on every tuple, averaging over subsets if its arity is lower."""
    arity = function.__code__.co_argcount
    return np.array(
        [
            np.mean([function(*subset) for subset in itertools.combinations(rows, arity)])
            for rows in itertools.combinations(x.tolist(), order)
        ]
    )


def solve_empirical_likelihood(g):
    """Return multipliers and weights for a tuples × constraints array (Owen's pseudo-logarithm)."""
    cutoff = 1 / len(g)

    def compute_gradient(multipliers):
        z = 1 + g @ multipliers
        return g.T @ np.where(z > cutoff, 1 / np.maximum(z, cutoff), (2 - z / cutoff) / cutoff)

    multipliers = optimize.root(compute_gradient, np.zeros(g.shape[1]), method="lm", tol=1e-15).x
    weights = 1 / (len(g) * (1 + g @ multipliers))
    np.testing.assert_allclose([weights.sum(), *weights @ g], np.eye(g.shape[1] + 1)[0], atol=1e-10)
    return multipliers, weights


@pytest.mark.parametrize("order", [1, 2, 3])
@pytest.mark.parametrize("count", [1, 2, 3])
def test_estimate_multipliers_and_weights_match_direct_solution(order, count):
    x = draw_normal(25, seed=order)
    side = [lambda a: a, JOINT_CONSTRAINTS[order], lambda a: (a <= 0.5) - 0.69146][:count]
    h = evaluate_on_tuples(KERNELS[order], x, order)
    multipliers, weights = solve_empirical_likelihood(
        np.column_stack([evaluate_on_tuples(g, x, order) for g in side])
    )

    result = up.u_statistic(x, KERNELS[order], side=side)
    assert result.converged
    assert result.estimate == pytest.approx(weights @ h, abs=1e-10)
    assert result.plain_estimate == pytest.approx(h.mean(), abs=1e-12)
    np.testing.assert_allclose(result.multipliers, multipliers, atol=1e-9)
    tuple_weights = result.tuple_weights()
    assert list(map(tuple, tuple_weights.rows)) == list(itertools.combinations(range(25), order))
    np.testing.assert_allclose(tuple_weights.weights, weights, rtol=1e-8)


@pytest.mark.parametrize("order", [1, 2, 3])
def test_built_in_constraints_match_definitions(order):
    x = draw_normal(22)
    built_in = [up.side.variance(1), up.side.quantile(0.6, 0.25), up.side.symmetric(0.1, [0.5])]
    explicit = [
        lambda a, b: (a - b) ** 2 / 2 - 1,
        lambda a: (a <= 0.25) - 0.6,
        lambda a: (a <= -0.4) + (a <= 0.6) - 1,
    ]
    tuple_size = max(order, 2)
    multipliers, weights = solve_empirical_likelihood(
        np.column_stack([evaluate_on_tuples(g, x, tuple_size) for g in explicit])
    )
    result = up.u_statistic(x, KERNELS[order], side=built_in)
    assert result.estimate == pytest.approx(
        weights @ evaluate_on_tuples(KERNELS[order], x, tuple_size)
    )
    np.testing.assert_allclose(result.multipliers, multipliers, atol=1e-9)


def test_named_kernels_match_definitions():
    x, y = draw_normal(300), draw_normal(300, seed=1)
    i, j = np.triu_indices(300, 1)
    table = np.column_stack([x, x + y])
    expected = [x.var(ddof=1), np.abs(x[i] - x[j]).mean(), np.mean(x[i] + x[j] <= 0)]
    expected += [stats.kendalltau(*table.T).statistic, np.cov(table.T)[0, 1]]
    result = up.u_statistic(table, ["variance", "gini", "wilcoxon", "kendall", "covariance"])
    np.testing.assert_allclose(result.estimate, expected)


@pytest.mark.parametrize("known", [1.0, 1.6, 3.0])
def test_solver_converges_quickly_near_convex_hull_boundary(known):
    x = np.random.default_rng(0).exponential(size=700)
    i, j = np.triu_indices(700, 1)
    result = up.u_statistic(x, "gini", side=[up.side.mean(known), up.side.median(0.7)])
    g = np.array([(x[i] + x[j]) / 2 - known, ((x[i] <= 0.7) * 1 + (x[j] <= 0.7)) / 2 - 0.5])
    weights = 1 / (len(i) * (1 + result.multipliers @ g))
    assert weights.min() > 0
    np.testing.assert_allclose([weights.sum(), *g @ weights], [1, 0, 0], atol=1e-8)
    assert result.estimate == pytest.approx(weights @ np.abs(x[i] - x[j]), abs=1e-8)
    assert result.iterations <= 15


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_order_one_matches_statsmodels_empirical_likelihood():
    from statsmodels.emplike.descriptive import DescStat

    x = np.random.default_rng(0).exponential(size=60)
    result, reference = up.u_statistic(x, lambda a: a), DescStat(x)
    assert result.stderr == pytest.approx(stats.sem(x))
    for value in (0.7, 1.0, 1.5):
        assert result.test(value, "profile", bootstrap=False) == pytest.approx(
            reference.test_mean(value)
        )
    for method in ("profile", "el1"):
        interval = result.conf_int(method=method, bootstrap=False)
        assert interval == pytest.approx(reference.ci_mean(), abs=1e-6)
    known = up.u_statistic(x, lambda a: a * a, side=up.side.mean(1.5))
    assert known.side_statistic == pytest.approx(reference.test_mean(1.5)[0])


def test_likelihood_ratio_matches_theorem_5():
    x = draw_normal(30)
    g = np.column_stack(
        [evaluate_on_tuples(lambda a: a, x, 2), evaluate_on_tuples(KERNELS[2], x, 2) - 1.2]
    )
    ratio = -np.log(len(g) * solve_empirical_likelihood(g)[1]).sum()
    result = up.u_statistic(x, "gini", side=up.side.mean(0))
    assert result.test(1.2, "el1").statistic == pytest.approx(2 * 30 / (4 * len(g)) * ratio)


@pytest.mark.parametrize("order", [2, 3])
def test_standard_errors_match_jackknife(order):
    x = np.random.default_rng(0).exponential(size=120)

    def fit_sample(rows):
        return up.u_statistic(rows, KERNELS[order], side=up.side.median(0.7))

    leave_one_out = [fit_sample(np.delete(x, i)) for i in range(len(x))]
    result, factor = fit_sample(x), math.sqrt(len(x) - 1)
    assert result.plain_stderr == pytest.approx(
        np.std([r.plain_estimate for r in leave_one_out]) * factor
    )
    assert result.stderr == pytest.approx(
        np.std([r.estimate for r in leave_one_out]) * factor, rel=0.03
    )


def test_fully_determined_estimate_has_zero_variance():
    result = up.u_statistic(
        draw_normal(40), lambda a, b: 3 * (a + b), side=lambda a, b: a + b - 0.2
    )
    assert result.estimate == pytest.approx(0.6, abs=1e-12)
    assert result.stderr == 0 < result.plain_stderr
    with pytest.warns(up.DegenerateKernelWarning, match="fixed by the side information"):
        assert result.conf_int() == (result.estimate, result.estimate)
    assert (result.test(0.6).pvalue, result.test(0.61).pvalue) == (1, 0)


def test_variances_converge_to_asymptotic_values():
    grid = (np.arange(3000) + 0.5) / 3000
    side = up.side.symmetric(1, 1)
    result = up.u_statistic(stats.norm.ppf(grid, 1, 2), "wilcoxon", side=side)
    variances = 3000 * np.array([result.plain_stderr, result.stderr]) ** 2
    np.testing.assert_allclose(variances, [0.222888, 0.057790], rtol=0.005)


def test_standard_error_includes_tuple_sampling_variance():
    rng = np.random.default_rng(0)
    fits = [
        up.u_statistic(rng.normal(1, 2, 400), "wilcoxon", side=up.side.mean(1), budget=600, rng=rng)
        for _ in range(500)
    ]
    assert fits[0].sampled
    for estimate, stderr in (("estimate", "stderr"), ("plain_estimate", "plain_stderr")):
        z = [(getattr(fit, estimate) - 0.23975) / getattr(fit, stderr) for fit in fits]
        assert np.std(z) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("alpha", [0.002, 0.1])
def test_confidence_interval_inverts_test(method, alpha):
    x = np.random.default_rng(0).exponential(size=40)
    result = up.u_statistic(x, "variance", side=up.side.median(math.log(2)), rng=0)
    low, high = result.conf_int(alpha, method)
    assert low < result.estimate < high
    epsilon = 1e-5 * (high - low)
    for inside, outside in ((low + epsilon, low - epsilon), (high - epsilon, high + epsilon)):
        assert result.test(outside, method).pvalue <= alpha < result.test(inside, method).pvalue


def test_bootstrap_intervals_approach_asymptotic_intervals():
    result = up.u_statistic(draw_normal(200), "wilcoxon", side=up.side.mean(0), rng=0)
    for method in METHODS:
        lengths = [np.ptp(result.conf_int(method=method, bootstrap=b)) for b in (True, False)]
        assert lengths[0] == pytest.approx(lengths[1], rel=0.15)


def test_resample_contains_tuples_of_distinct_observations():
    rows = np.array(list(itertools.combinations(range(5), 2)))
    resampled_indices = [0, 0, 3, 4, 4]
    values = 10.0 * rows[:, 0] + rows[:, 1]
    resamples, sizes = resampling._resample_tuples(
        values[None], rows, np.array([resampled_indices])
    )
    expected = sorted(10 * i + j for i, j in itertools.combinations(resampled_indices, 2) if i != j)
    assert sizes[0] == len(expected)
    assert resamples[0, 0].tolist() == [*expected, 0, 0]


def test_calibrated_critical_value_is_at_least_chi_square():
    z, asymptotic = draw_normal(999), distributions.ChiSquareDistribution(1)
    assert distributions.calibrate_likelihood_ratio(z**2 / 2, z, asymptotic).compute_critical_value(
        0.05
    ) == pytest.approx(3.841459)
    asymmetric = np.where(z > 0, 4 * z**2, z**2)
    assert distributions.calibrate_likelihood_ratio(
        asymmetric, z, asymptotic
    ).compute_critical_value(0.05) == pytest.approx(4 * 3.84, rel=0.2)


def test_coverage_and_level():
    rng = np.random.default_rng(0)
    outcomes = []
    for _ in range(300):
        x = rng.exponential(size=100)
        result = up.u_statistic(x, "gini", side=up.side.mean(1), n_resamples=199, rng=rng)
        outcomes.append([result.test(1).pvalue, result.side_pvalue])
    rates = (np.array(outcomes) <= 0.05).mean(axis=0)
    assert np.all((rates > 0.005) & (rates < 0.09))


def test_side_pvalue_level_with_degenerate_constraint():
    fits = [
        up.u_statistic(
            draw_normal(100, seed), "gini", side=lambda a, b: a * b, n_resamples=99, rng=0
        )
        for seed in range(100)
    ]
    assert sum(fit.side_pvalue <= 0.05 for fit in fits) <= 7


def test_false_side_information_is_rejected():
    result = up.u_statistic(draw_normal(200), "gini", side=up.side.mean(0.5), rng=0)
    assert result.side_pvalue < 1e-4
    assert "the data contradict the side information" in str(result.summary())
    low, high = result.conf_int()
    assert low < result.estimate < high
    for method in ("el1", "el2", "el3"):
        with pytest.raises(up.EmptyIntervalError):
            result.conf_int(method=method)


def test_warns_about_degenerate_kernel():
    fits = [up.u_statistic(draw_normal(300, seed), lambda a, b: a * b, rng=0) for seed in range(40)]
    assert sum(fit.degenerate for fit in fits) >= 38
    flagged = next(fit for fit in fits if fit.degenerate)
    for method in ("profile", "el1", "an1"):
        with pytest.warns(up.DegenerateKernelWarning, match="may be degenerate"):
            flagged.conf_int(method=method)
    assert "may be degenerate" in str(flagged.summary())
    assert not up.u_statistic(draw_normal(300) + 1, lambda a, b: a * b).degenerate
    with pytest.warns(up.DegenerateKernelWarning, match="same value for every tuple"):
        up.u_statistic(np.arange(1, 30), "wilcoxon").test(0.1)


def test_kendall_is_rarely_flagged_degenerate_in_small_samples():
    fits = [up.u_statistic(draw_normal((40, 2), seed), "kendall") for seed in range(100)]
    assert sum(fit.degenerate for fit in fits) <= 5


def test_kernel_family_matches_individual_kernels():
    x, side = draw_normal(150), up.side.mean(0)
    kernels = [lambda a, b, t=t: a + b <= t for t in (-1.0, 0.5)]
    family = up.u_statistic(x, [*kernels, lambda a, b: (a + b <= -1) + (a + b <= 0.5)], side=side)
    for j, kernel in enumerate(kernels):
        individual = up.u_statistic(x, kernel, side=side)
        for name in ("estimate", "stderr", "plain_estimate", "plain_stderr"):
            assert getattr(family, name)[j] == pytest.approx(getattr(individual, name))
    for cov, stderr in ((family.cov, family.stderr), (family.plain_cov, family.plain_stderr)):
        assert cov[:2, :2].sum() == pytest.approx(stderr[2] ** 2)


def test_band_matches_multiplier_bootstrap():
    x, grid = draw_normal(200), np.linspace(-2, 2, 9)
    kernels = {t: lambda a, b, t=t: a + b <= t for t in grid}
    result = up.u_statistic(x, kernels, n_resamples=20_000, rng=0)
    h = (x[:, None] + x)[..., None] <= grid
    projections = (h.sum(axis=1) - h.diagonal().T) / 199 - result.estimate
    draws = draw_normal((20_000, 200)) @ (projections / np.linalg.norm(projections, axis=0))
    low, high = result.conf_int()
    critical = np.quantile(np.abs(draws).max(axis=1), 0.95)
    pointwise = result.conf_int(2 * stats.norm.sf(critical), simultaneous=False)
    np.testing.assert_allclose(high - low, pointwise[1] - pointwise[0], rtol=0.02)

    epsilon = 1e-6 * (grid == 0)
    boundary = np.where(grid == 0, high, result.estimate)
    assert result.test(boundary + epsilon).pvalue <= 0.05 < result.test(boundary - epsilon).pvalue
    assert np.all(result.conf_int(simultaneous=False)[1] < high)


def test_band_contains_pointwise_intervals():
    for seed in range(10):
        result = up.u_statistic(draw_normal(50), ["gini", "variance"], n_resamples=99, rng=seed)
        assert np.all(result.conf_int()[1] >= result.conf_int(simultaneous=False)[1])

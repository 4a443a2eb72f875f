"""Quantile shape tests: the kernels against their definitions, level and power."""

from itertools import combinations
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special, stats

import uproctest as up
from uproctest.api import pipeline, specification
from uproctest.api.hypotheses import parse_shape
from uproctest.api.request import Request
from uproctest.kernels import quantile_fit
from uproctest.kernels.quantile_fit import allocate_selection_workspace, select_weighted_quantile

FAST_OPTIONS = {"rng": 0, "n_resamples": 199, "n_jobs": 1}


def estimate_quantile_process(x, y, shape, quantile, **options):
    validated = pipeline.validate_request(Request(x, y, **options))
    test = specification.HypothesisOptions(parse_shape(shape), quantile=quantile).specify_test(
        validated.sample, validated.labels
    )
    return pipeline.estimate_process(validated, test.constraint_kernels).process


def fit_naive_quantile_regression(x, y, w, tau, coefficient_count):
    """Fit a polynomial quantile regression by searching all interpolating (basic) solutions."""
    basis = np.vander(x, coefficient_count, increasing=True)
    subsets = (list(rows) for rows in combinations(range(len(x)), coefficient_count))
    fits = [
        np.linalg.solve(basis[rows], y[rows])
        for rows in subsets
        if len(set(x[rows])) == coefficient_count
    ]
    residuals = y - np.array(fits) @ basis.T
    return fits[np.argmin(residuals * (tau - (residuals < 0)) @ w)]


def compute_naive_numerator(x, y, w, tau, order, side):
    """Return the rank-score statistic most favorable to the null, by linear programming.

    The scores must match the signs of the residuals and be orthogonal to the fitted basis.
    """
    u = 2 * (x - x.min()) / np.ptp(x) - 1
    w, basis = w / w.mean(), np.vander(u, order, increasing=True)
    residual = y - basis @ fit_naive_quantile_regression(u, y, w, tau, order) if order else y
    score_bounds = np.column_stack([tau - (residual < 1e-9), tau - (residual < -1e-9)])
    solution = optimize.linprog(
        side * w * u**order, None, None, basis.T * w, np.zeros(order), score_bounds
    )
    return side * solution.fun


@pytest.mark.parametrize("ties", ["none", "y", "both"])
@pytest.mark.parametrize("derivative", [0, 1, 2])
@pytest.mark.parametrize("tau", [0.5, 0.83])
def test_quantile_kernel_matches_definition(ties, derivative, tau):
    rng = np.random.default_rng([derivative, len(ties)])
    x, y, weight = rng.uniform(0, 8, 70), 1.5 * rng.standard_normal(70), rng.uniform(1, 3, 70)
    x, y = np.round(x) if ties == "both" else x, y if ties == "none" else np.round(y)
    bound = [1.0, 0.5 * (ties != "y"), 0.0][derivative]
    shifted_y = y - bound * x**derivative
    options = {"bandwidths": [2.5, 9], "locations": [2, 3.3, 5.1, 6], "weights": weight}
    lower, upper, two_sided = (
        estimate_quantile_process(x, y, up.Bound(derivative, *bounds), tau, **options)
        for bounds in [(bound, None), (None, bound), (bound, bound)]
    )
    for c, (center, bandwidth) in enumerate(zip(*lower.cells[1::-1], strict=True)):
        w = weight * (1 - ((x - center) / bandwidth) ** 2)
        window = x[w > 0], shifted_y[w > 0], w[w > 0], tau
        high, low = (compute_naive_numerator(*window, derivative, side) for side in (-1, 1))
        actual = lower.numerator[c], upper.numerator[c], two_sided.numerator[c]
        np.testing.assert_allclose(actual, [high, low, np.clip(0, low, high)], atol=1e-8)
        if ties == "none" and derivative < 2:
            estimate = bound + fit_naive_quantile_regression(*window, derivative + 1)[-1]
            assert lower.estimate[c] == pytest.approx(estimate, abs=1e-8)


@pytest.mark.parametrize("n", [1, 2, 50, 5000])
@pytest.mark.parametrize("level_count", [3, 10**9])
def test_weighted_selection_matches_numpy_quantile(n, level_count):
    rng = np.random.default_rng(n)
    v, w = rng.integers(level_count, size=n) * 1.0, rng.lognormal(0, 2, n)
    for tau in (1e-9, 0.1, 0.5, 0.99):
        expected = np.quantile(v, tau, weights=w, method="inverted_cdf")
        assert (
            select_weighted_quantile(v, w, tau * w.sum(), allocate_selection_workspace(n))
            == expected
        )


@given(
    st.integers(0, 2**32),
    st.sampled_from([0.02, 0.5, 0.83]),
    st.sampled_from([0.5, 6.0]),
    st.sampled_from(["skewed", "tied", "one other value"]),
    st.booleans(),
)
def test_slope_from_merged_rows_matches_fit_to_all_rows(seed, tau, margin, x_kind, has_tied_y):
    """Called from Python, the function reads the patched constants. A small margin needs rounds."""
    rng, n = np.random.default_rng(seed), 300
    x = np.sort(rng.lognormal(size=n))
    x = {"skewed": x, "tied": x.round(), "one other value": 1.0 * (x == x[-1])}[x_kind]
    y, weight = np.sqrt(x) + (1 + x) * rng.standard_t(3, n), rng.random(n)
    y = y.round() if has_tied_y else y
    residuals, expected_residuals, workspace = (
        np.empty(n),
        y.copy(),
        allocate_selection_workspace(n),
    )
    _, expected = quantile_fit.subtract_quantile_line(expected_residuals, x, weight, tau, workspace)
    with (
        mock.patch.multiple(quantile_fit, PREPROCESSING_THRESHOLD=0, PREPROCESSING_MARGIN=margin),
        np.errstate(invalid="ignore"),  # as in compiled code
    ):
        slope = quantile_fit.fit_quantile_slope(y, x, weight, tau, workspace, residuals)
    assert slope == pytest.approx(expected)
    np.testing.assert_allclose(residuals, expected_residuals, atol=1e-8)


@pytest.mark.parametrize("shape", ["nonnegative", "convex"])
def test_binning_is_exact_for_discrete_x(shape):
    rng = np.random.default_rng(0)
    x, y = rng.integers(6, size=12_000) * 1.0, rng.standard_normal(12_000)
    binned, unbinned = (
        estimate_quantile_process(x, y, shape, 0.3, kernel="uniform", **options)
        for options in ({}, {"bandwidths": 99, "locations": 3})
    )
    assert binned.bin_count > 0 == unbinned.bin_count
    widest = binned.cells.nobs.argmax()
    assert binned.numerator[widest] == pytest.approx(unbinned.numerator[0], abs=1e-8)
    assert binned.null_moments.variance[widest] == pytest.approx(
        unbinned.null_moments.variance[0], rel=1e-8
    )


def test_variance_includes_quantile_estimation_error_under_heteroskedasticity():
    z = []
    for seed in range(600):
        rng = np.random.default_rng(seed)
        x = rng.uniform(size=300)
        y = np.where(x < 0.3, 1, 20) * rng.standard_normal(300)
        process = estimate_quantile_process(x, y, "increasing", 0.5, bandwidths=9, locations=0.5)
        z.append(process.numerator[0] / np.sqrt(process.null_moments.variance[0]))
    assert 0.88 < np.std(z) < 1.07


def simulate_rejection_rate(outcome, shape, quantile, n=500, replications=100):
    rejections = 0
    for seed in range(replications):
        rng = np.random.default_rng(seed)
        x, e = rng.uniform(size=n), rng.standard_normal(n)
        rejections += up.test_shape(
            x, outcome(x, e), shape, quantile=quantile, **FAST_OPTIONS
        ).reject
    return rejections / replications


def test_level_and_power():
    null_rate = simulate_rejection_rate(
        lambda x, e: (1 + 5 * x) * (e - special.ndtri(0.9)), "increasing", 0.9, replications=300
    )
    assert 0.005 < null_rate < 0.08
    assert (
        0.55 < simulate_rejection_rate(lambda x, e: (1.5 - 0.7 * x) * e, "increasing", 0.9) < 0.95
    )
    assert simulate_rejection_rate(lambda x, e: 5 * (x > 0.5) + e, "increasing", 0.5) < 0.08


def test_level_and_power_with_ordinal_y():
    def make_ordinal_outcome(lowest_probability):
        return lambda x, e: 1.0 * (stats.norm.cdf(e) > lowest_probability(x)) + (e > 1.5)

    assert (
        simulate_rejection_rate(
            make_ordinal_outcome(lambda x: 0.05 + 0.4 * x), "constant", 0.5, replications=30
        )
        < 0.1
    )
    assert (
        simulate_rejection_rate(
            make_ordinal_outcome(lambda x: 0.2 + 0.6 * x), "increasing", 0.5, replications=30
        )
        > 0.9
    )


@pytest.mark.parametrize("dtype", [np.float32, float])
def test_rounding_error_does_not_reject(dtype):
    x = np.random.default_rng(0).uniform(100, 140, 300)
    x, y = x.astype(dtype), (0.1 * x - 12).astype(dtype)
    for shape in ("linear", up.Bound(1, 0.1, 0.1)):
        assert not up.test_shape(x, y, shape, quantile=[0.1, 0.9], **FAST_OPTIONS).reject
    assert not up.test_shape(
        x, 0 * y, ["zero", "constant", "linear"], quantile=0.7, **FAST_OPTIONS
    ).reject
    assert up.test_shape(x, y, up.Bound(1, upper=0.099), quantile=0.5, **FAST_OPTIONS).reject


def test_violations_report_quantile_and_slope():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 3000)
    y = (11 - x) * rng.standard_normal(3000)
    result = up.test_monotonicity(x, y, quantile=[0.9, 0.1], **FAST_OPTIONS)
    assert set(result.violations["quantile"]) == {0.9}
    widest = result.cells.query("bandwidth == 1 and location == 0.5")
    np.testing.assert_allclose(widest["estimate"], [1.28, -1.28], atol=0.15)
    assert result.null.startswith("Each of the 0.1 and 0.9 quantiles of y given x is weakly")
    extrema = up.shape_map(
        x, abs(x - 5) * y / (11 - x), quantile=[0.1, 0.9], **FAST_OPTIONS
    ).turning_points
    assert extrema[["quantile", "kind"]].to_numpy().tolist() == [[0.1, "peak"], [0.9, "trough"]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quantile": 90}, "quantile must be a number strictly between 0 and 1; got 90"),
        ({"quantile": []}, "quantile must have from 1 to 99"),
        ({"method": "mean"}, "method must be left out"),
        ({"controls": np.arange(50) % 7, "adjustment": "linear"}, "the default adjustment"),
        ({"controls": list("abcde") * 10}, "at least 20 observations for each level.*got 10.0"),
        (
            {"treatment": np.arange(50) % 2},
            "treatment cannot be combined with quantile.*Test the mean",
        ),
        ({"calibration": "jmb"}, "calibration must be 'multiscale'"),
        ({"shape": up.Bound(2, upper=3)}, "Test y - 1.5 x²"),
        ({"shape": up.Bound(3, upper=0)}, "Leave out quantile="),
    ],
)
def test_rejects_unsupported_options_with_remedy(options, message):
    x, y = np.random.default_rng(0).uniform(size=(2, 50))
    with pytest.raises(ValueError, match=message):
        up.test_shape(x, y, **{"shape": "increasing", "quantile": 0.5} | options)

"""The regressions that hold the controls fixed inside each window."""

from functools import partial
from unittest import mock

import naive
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import uproctest as up
from uproctest import constants
from uproctest.api import pipeline
from uproctest.nuisance import conditional

# The test, the outcome as a function of y and the weights, and the derivative.
CASES = {
    "slope": (up.test_monotonicity, lambda y, weight: y, 1),
    "curvature": (up.test_convexity, lambda y, weight: y, 2),
    "ranks": (
        partial(up.test_monotonicity, method="sign"),
        lambda y, weight: (1 + np.sign(y[:, None] - y)) / 2 @ weight / weight.sum(),
        1,
    ),
    "threshold": (
        partial(up.test_stochastic_monotonicity, thresholds=1.2),
        lambda y, weight: 1.0 * (y > 1.2),
        1,
    ),
}


def run_with_first_stage(test, *arguments, **options):
    """Return the result of ``test`` and the first stage that it fitted."""
    stages, fit_first_stage = [], conditional.fit_first_stage

    def record_first_stage(*inputs):
        stages.append(fit_first_stage(*inputs))
        return stages[-1]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(conditional, "fit_first_stage", record_first_stage)
        return test(*arguments, **options), stages[0]


def run_with_jackknife_variance(test):
    """Return the result of ``test`` and each cell's jackknife variance, without the floor."""
    with mock.patch.object(pipeline, "run_sup_test", wraps=pipeline.run_sup_test) as spy:
        result = test()
    return result, spy.call_args.args[1].variance_components.jackknife_variance


def draw_confounded(rng, n):
    """Return x in increasing order, y and two controls."""
    z = rng.normal(size=(n, 2))
    x = 0.7 * z[:, 0] + 0.7 * rng.normal(size=n)
    y = np.exp(0.5 * z[:, 0]) + 0.3 * np.sin(2 * x) + 0.5 * z[:, 1] + rng.exponential(size=n) - 1
    order = np.argsort(x)
    return x[order], y[order], z[order]


@pytest.mark.parametrize("name", CASES)
@given(
    st.integers(0, 2**32),
    st.booleans(),
    st.booleans(),
    st.sampled_from([None, "nested", "crossed"]),
)
def test_zvalues_match_reference_implementation(name, seed, weighted, clustered, effect):
    test, transform, degree = CASES[name]
    rng, n = np.random.default_rng(seed), 160
    x, y, z = draw_confounded(rng, n)
    weight = rng.lognormal(0.7 * (y > 1), 0.5) if weighted else np.ones(n)
    weight /= weight.mean()
    group = rng.permutation(n) % 24
    cluster = group if clustered else np.arange(n)
    controls = pd.DataFrame(z)
    if effect:
        controls["effect"] = pd.Categorical(group if effect == "nested" else np.arange(n) % 5)
    grid = {"bandwidths": [1.2, 5], "locations": [-0.3, 0.2], "n_resamples": 19}
    result, first_stage = run_with_first_stage(
        test, x, y, controls=controls, weights=weight, cluster=cluster, **grid
    )
    assert len(result.cells) == 4
    for cell in result.cells.itertuples():
        window = naive.compute_kernel_weights(x, cell.location, cell.bandwidth)
        outcome = transform(y, weight)
        zvalue, estimate = naive.compute_conditional_zvalue(
            x, y, window, weight, cluster, first_stage, outcome, degree
        )
        assert cell.estimate == pytest.approx(estimate, rel=1e-4, abs=1e-6)
        assert -cell.zvalue == pytest.approx(zvalue, abs=1e-3)


def test_default_grid_instruments_x_by_its_normal_score(rng):
    x, y, z = draw_confounded(rng, 300)
    x = np.exp(x)
    result, first_stage = run_with_first_stage(up.test_monotonicity, x, y, controls=z)
    rank = (np.arange(300) + 0.5) / 300
    cell = result.cells.query("bandwidth == 1 and location == 0.5").iloc[0]
    weight = naive.compute_kernel_weights(rank, 0.5, 1)
    instrument = sm.WLS(stats.norm.ppf(rank), first_stage.functions.T, weight).fit().resid * weight
    assert cell.estimate == pytest.approx(instrument @ y / (instrument @ x), rel=1e-6)


def test_two_fixed_effects_approximate_their_dummies(rng):
    firm, year = np.divmod(rng.choice(1500, 1200, replace=False), 10)
    x = rng.normal(size=150)[firm] + year / 5 + rng.normal(size=1200)
    y = np.sin(firm) + year**2 / 30 + 0.1 * x + rng.normal(size=1200)
    effects = pd.DataFrame({"firm": firm, "year": year}).astype("category")
    grid = {"bandwidths": 100, "locations": 0, "kernel": "uniform"}
    (cell,) = up.test_monotonicity(x, y, controls=effects, **grid).cells.itertuples()
    fit = sm.OLS(y, np.column_stack([x, pd.get_dummies(effects).iloc[:, 1:]])).fit()
    assert cell.estimate == pytest.approx(fit.params[0], abs=0.3 * fit.bse[0])
    assert cell.stderr == pytest.approx(fit.bse[0], rel=0.1)


@pytest.mark.parametrize("name", CASES)
@given(st.integers(0, 2**32), st.booleans(), st.sampled_from([600, 6000]))
def test_compressed_bins_keep_estimates_and_cluster_variances(name, seed, weighted, n):
    """With a discrete x and few clusters, binning changes neither the windows nor the clusters."""
    rng = np.random.default_rng(seed)
    x, y, z = draw_confounded(rng, n)
    options = {
        "controls": z,
        "cluster": rng.integers(25, size=n),
        "weights": rng.lognormal(0, 0.3 * weighted, n),
        "n_resamples": 19,
    }
    test = partial(CASES[name][0], np.clip(np.round(x), -2, 2), y, **options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(constants, "CLUSTERED_BINNING_THRESHOLD", 0)
        patch.setattr(constants, "GENERAL_BINNING_THRESHOLD", 0)
        binned, binned_variance = run_with_jackknife_variance(test)
    unbinned, variance = run_with_jackknife_variance(test)
    assert binned.n_batches > unbinned.n_batches == 0
    # With ties in x, neighboring windows can share a location.
    cells = binned.cells.merge(unbinned.cells, on=["bandwidth", "location", "x_min", "x_max"])
    assert len(cells) >= 0.8 * len(unbinned.cells)
    np.testing.assert_allclose(cells.estimate_x, cells.estimate_y, rtol=1e-5, atol=1e-7)
    assert np.median(np.sqrt(binned_variance / variance)) == pytest.approx(1, abs=0.05)
    if n == 6000:  # in fewer observations, the few bins give a noisy variance floor
        assert np.median(cells.stderr_x / cells.stderr_y) == pytest.approx(1, abs=0.15)


def test_compressed_bins_keep_variation_of_x_within_them(rng, monkeypatch):
    monkeypatch.setattr(constants, "CLUSTERED_BINNING_THRESHOLD", 0)
    monkeypatch.setattr(constants, "GENERAL_BINNING_THRESHOLD", 0)
    x, _, z = draw_confounded(rng, 60_000)
    result = up.test_convexity(x, x**2 + z[:, 0], controls=z, cluster=np.arange(60_000) % 20)
    assert 0 < result.n_batches < 3000
    assert np.median(result.cells.estimate) == pytest.approx(2, rel=0.01)
    assert result.cells.query("bandwidth == 1").estimate.to_numpy() == pytest.approx(2, rel=1e-3)


def test_fixed_effects_prevent_binning(rng, monkeypatch):
    monkeypatch.setattr(constants, "BINNING_THRESHOLD", 0)
    monkeypatch.setattr(constants, "GENERAL_BINNING_THRESHOLD", 0)
    x, y, _ = draw_confounded(rng, 500)
    assert up.test_monotonicity(x, y, controls=pd.Categorical(np.arange(500) % 50)).n_batches == 0


@pytest.mark.parametrize("tau", [0.25, 0.5, 0.9])
def test_quantile_slope_and_zvalue_approximate_quantile_regression(tau, rng):
    x, _, z = draw_confounded(rng, 3000)
    y = z @ [1, -0.5] - 0.15 * x + rng.standard_t(5, 3000)
    grid = {"bandwidths": 100, "locations": 0, "kernel": "uniform"}
    (cell,) = up.test_monotonicity(x, y, controls=z, quantile=tau, **grid).cells.itertuples()
    fit = sm.QuantReg(y, sm.add_constant(np.column_stack([x, z]))).fit(tau)
    assert cell.estimate == pytest.approx(fit.params[1], abs=0.7 * fit.bse[1])
    assert cell.zvalue == pytest.approx(-fit.tvalues[1], abs=1)


def test_quantile_on_mass_point_is_flat(rng):
    x, _, z = draw_confounded(rng, 2000)
    y = (rng.random(2000) < 0.4 * (x < 0)) * rng.lognormal(size=2000)
    assert not up.test_monotonicity(x, y, controls=z, quantile=0.5, rng=0).reject
    assert up.test_monotonicity(x, y, controls=z, quantile=0.9, rng=0).reject


@pytest.mark.parametrize(
    "options",
    [{"shape": "linear"}, {"shape": up.Bound(1, 2, 2)}, {"shape": "linear", "quantile": 0.5}],
)
def test_exact_fit_is_not_rejected(options, rng):
    x, _, z = draw_confounded(rng, 500)
    assert not up.test_shape(x, 2 * x + z @ [3, -1], controls=z, rng=0, **options).reject

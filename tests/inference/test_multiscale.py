"""The default calibration: z against docs/formulas.md, and bounds on level and power."""

from functools import partial

import naive
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import uproctest as up

MEAN = partial(up.test_monotonicity, method="mean")
REFERENCE_CASES = {
    "sign": (up.test_monotonicity, None, -1),
    "threshold": (partial(up.test_stochastic_monotonicity, thresholds=0.8), None, -1),
    "level": (partial(up.test_shape, shape="nonpositive"), 0, 1),
    "slope": (MEAN, 1, -1),
    "curvature": (up.test_concavity, 2, 1),
}


@pytest.mark.parametrize("name", REFERENCE_CASES)
@given(st.integers(0, 2**32), st.booleans(), st.booleans(), st.booleans())
def test_zvalues_match_reference_implementation(name, seed, tied, weighted, clustered):
    test, degree, side = REFERENCE_CASES[name]
    rng = np.random.default_rng(seed)
    x = rng.integers(20, size=70) / 19 if tied else rng.lognormal(-1, 0.7, 70)
    y = np.sin(5 * x) + (0.5 + x) * rng.exponential(size=70) - 0.5
    x, y = (column[np.lexsort((y, x))] for column in (x, y))
    weight = rng.lognormal(0.7 * (y > 1), 0.5) if weighted else np.ones(70)
    cluster = rng.permutation(70) % 24 if clustered else np.arange(70)
    grid = {"bandwidths": [0.4, 2], "locations": [0.3, 0.6], "n_resamples": 19}
    cells = test(x, y, weights=weight, cluster=cluster, **grid).cells
    assert len(cells) >= 2
    for cell in cells.itertuples():
        window = naive.compute_kernel_weights(x, cell.location, cell.bandwidth)
        threshold = getattr(cell, "threshold", None)
        arguments = (
            weight / weight.mean(),
            cluster,
            degree,
            threshold,
        )
        assert side * cell.zvalue == pytest.approx(
            naive.compute_default_zvalue(x, y, window, *arguments), rel=1e-5, abs=1e-5
        )


def draw_linear(rng, slope):
    x = rng.random(100)
    return {"x": x, "y": slope * x + rng.normal(size=100)}


def draw_quadratic(rng, slope):
    data = draw_linear(rng, 0)
    return data | {"y": data["y"] + 4 * slope * (data["x"] - 0.5) ** 2}


def draw_clustered(rng, slope):
    group = np.arange(100) // 2
    data = draw_linear(rng, 1.3 * slope)
    return data | {"y": data["y"] + rng.normal(size=50)[group], "cluster": group}


def draw_weighted(rng, slope):
    data = draw_linear(rng, slope)
    return data | {"weights": 1 + 2 * data["x"]}


def draw_with_control(rng, slope):
    data = draw_linear(rng, slope)
    z = data["x"] + rng.normal(size=100)
    return data | {"y": data["y"] + z, "controls": z}


def evaluate_covariance_kernel(xs, ys):
    return -(xs[0] - xs[1]) * (ys[0] - ys[1])


CASES = {
    "sign": (up.test_monotonicity, draw_linear),
    "mean": (MEAN, draw_linear),
    "convex": (up.test_convexity, draw_quadratic),
    "simplex": (partial(up.test_convexity, method="sign", bandwidths=1), draw_quadratic),
    "stochastic": (
        partial(up.test_stochastic_monotonicity, thresholds=[-1, -0.4, 0.2]),
        draw_linear,
    ),
    "user": (
        partial(up.local_u_test, evaluate_covariance_kernel, order=2, bandwidths=[0.3, 1]),
        draw_linear,
    ),
    "sign, clusters": (up.test_monotonicity, draw_clustered),
    "mean, clusters": (MEAN, draw_clustered),
    "sign, weights": (up.test_monotonicity, draw_weighted),
    "mean, weights": (MEAN, draw_weighted),
    "mean, controls": (MEAN, draw_with_control),
}


def simulate_pvalues(test, design, slope, replications):
    streams = (np.random.default_rng([7, r]) for r in range(replications))
    return np.array(
        [test(**design(rng, slope), n_resamples=199, rng=rng, n_jobs=1).pvalue for rng in streams]
    )


@pytest.mark.parametrize("name", CASES)
def test_level_and_power_are_within_bounds(name):
    """The level is checked at 20%, where 400 replications detect a wrongly scaled statistic."""
    null, alternative = (simulate_pvalues(*CASES[name], slope, 400) for slope in (0, -0.85))
    assert 0.11 < np.mean(null <= 0.2) < 0.25
    assert np.mean(null <= 0.05) < 0.08
    assert 0.52 < np.mean(alternative <= 0.05) < 0.8


def test_power_in_panel_clustered_by_person(rng):
    person, wave = np.divmod(np.arange(500), 10)
    for test in (up.test_monotonicity, MEAN):
        samples = (
            3 * rng.normal(size=(60, 50))[:, person] - 0.06 * wave + rng.normal(size=(60, 500))
        )
        assert np.mean([test(wave, y, cluster=person, rng=0).reject for y in samples]) > 0.8


def test_power_for_binary_y_in_case_control_sample():
    def draw_case_control(rng, slope):
        x = rng.random(11_000)
        y = rng.random(11_000) < 0.07 + slope * x
        inclusion_probability = np.where(y, 1, 0.03 + 0.04 * x)
        is_sampled = rng.random(11_000) < inclusion_probability
        return {
            "x": x[is_sampled],
            "y": y[is_sampled],
            "weights": 1 / inclusion_probability[is_sampled],
        }

    assert np.mean(simulate_pvalues(MEAN, draw_case_control, -0.04, 150) <= 0.05) > 0.72


def draw_population_weighted(rng, _):
    x = rng.lognormal(0, 1.5, 300)
    return {"x": x, "y": rng.random(300) < 0.15, "weights": x}


def draw_undersampled_corner(rng, _):
    x, y = rng.random(900), rng.normal(size=900)
    inclusion_probability = np.where((x > 0.7) & (y > 0.5), 0.05, 0.8)
    is_sampled = rng.random(900) < inclusion_probability
    return {
        "x": x[is_sampled],
        "y": y[is_sampled],
        "weights": 1 / inclusion_probability[is_sampled],
    }


def draw_judge_design(rng, _):
    judge = np.arange(2000) % 40
    y = 1.0 * (rng.random(2000) < rng.uniform(0.3, 0.6, 40)[judge])
    return {"x": (np.bincount(judge, y)[judge] - y) / 49, "y": y, "cluster": judge}


def draw_rare_events(rng, _):
    rate = rng.uniform(0.01, 0.1, 400)
    return {"x": rate, "y": (rng.random(400) < rate) - rate}


def test_noisy_part_does_not_hide_violation_in_quiet_part(rng):
    x = rng.random(1000)
    y = np.exp(6 * x) * np.where((x > 0.2) & (x < 0.4), 0.3, 1) * rng.lognormal(0, 0.3, 1000)
    assert MEAN(x, y, rng=0).pvalue < 0.01


def draw_heavy_tailed_control(rng, _):
    z = rng.lognormal(0, 1.5, 300)
    return {
        "x": -np.log(z) + rng.normal(size=300),
        "y": z * rng.lognormal(0, 0.7, 300),
        "controls": z,
    }


@pytest.mark.parametrize(
    ("test", "design"),
    [
        (up.test_monotonicity, draw_population_weighted),
        (up.test_monotonicity, draw_undersampled_corner),
        (MEAN, draw_judge_design),
        (MEAN, draw_rare_events),
        (MEAN, draw_heavy_tailed_control),
        (partial(up.local_u_test, lambda xs, ys: -ys[0], order=1), draw_rare_events),
    ],
)
@pytest.mark.filterwarnings("ignore::uproctest.ThinWindowsWarning")
def test_level_when_sample_variance_is_biased_downward(test, design):
    assert np.mean(simulate_pvalues(test, design, 0, 200) <= 0.05) < 0.09

"""Binned samples give nearly the results of their observations."""

import itertools
from functools import partial

import numpy as np
import pytest
from helpers import simulate_rejection_rate

import uproctest as up


@pytest.mark.parametrize(
    ("name", "option"),
    [
        *itertools.product(["sign", "mean", "convex", "stochastic"], ["none", "bandwidths"]),
        *itertools.product(["sign", "stochastic"], ["cluster", "cluster sets x"]),
        *itertools.product(["mean", "convex"], ["cluster", "controls", "both"]),
    ],
)
def test_binned_results_approximate_unbinned_results(name, option, rng, monkeypatch):
    test = {
        "sign": up.test_monotonicity,
        "mean": partial(up.test_monotonicity, method="mean"),
        "convex": up.test_convexity,
        "stochastic": up.test_stochastic_monotonicity,
    }[name]
    n = 30_000 if option in ("none", "bandwidths") else 140_000
    x, group, z = rng.lognormal(0, 0.5, n), rng.integers(2000, size=n), rng.normal(size=n)
    x = x[group] if option == "cluster sets x" else x
    y = 0.1 * np.sin(5 * x) + rng.normal(size=n) + 0.3 * rng.normal(size=2000)[group]
    options = {
        "none": {},
        "bandwidths": {"bandwidths": [0.05, 0.3, 2]},
        "cluster": {"cluster": group},
        "cluster sets x": {"cluster": group},
        "controls": {"controls": z + x, "adjustment": "linear"},
        "both": {
            "cluster": group,
            "controls": z + x,
            "adjustment": "linear",
            "weights": 1 + rng.random(n),
        },
    }[option]

    def run_test(binning_threshold):
        monkeypatch.setattr("uproctest.constants.BINNING_THRESHOLD", binning_threshold)
        monkeypatch.setattr("uproctest.constants.CLUSTERED_BINNING_THRESHOLD", binning_threshold)
        monkeypatch.setattr("uproctest.constants.GENERAL_BINNING_THRESHOLD", binning_threshold)
        return test(x, y, **options, n_resamples=7999, rng=0)

    binned, unbinned = run_test(0), run_test(np.inf)
    assert binned.n_batches > unbinned.n_batches == 0
    assert "merged into" in str(binned.summary())
    keys = [key for key in ("bandwidth", "location", "threshold") if key in unbinned.cells]
    matched = binned.cells.merge(unbinned.cells, on=keys)
    assert len(matched) > 0.99 * len(unbinned.cells)
    assert matched.zvalue_x.corr(matched.zvalue_y) > 0.9
    # Selecting on one of the two would bias the other toward zero.
    near_critical = matched.query("2 < (zvalue_x + zvalue_y) / 2 < 5")
    assert near_critical.zvalue_x.mean() == pytest.approx(near_critical.zvalue_y.mean(), rel=0.1)
    assert binned.critical_value == pytest.approx(unbinned.critical_value, abs=0.2)


@pytest.mark.parametrize(
    "draw_outcome",
    [
        lambda rng, x: rng.lognormal(size=len(x)),
        lambda rng, x: np.floor(5 * x) + 0.1 * rng.normal(size=len(x)),
    ],
    ids=["heavy tails", "jumps"],
)
def test_mean_level_with_few_bins_in_a_window(draw_outcome, monkeypatch):
    monkeypatch.setattr("uproctest.constants.X_BIN_COUNT", 1024)

    def draw_sample(rng):
        x = rng.random(20_000)
        return {"x": x, "y": draw_outcome(rng, x)}

    assert simulate_rejection_rate(draw_sample, 50, method="mean") <= 0.14

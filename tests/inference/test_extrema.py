"""Tests for peaks and troughs."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import uproctest as up
from uproctest.kernels.estimand import CurveTarget
from uproctest.sample import Sample
from uproctest.smoothing.extremum import estimate_extremum

# Peaks and troughs


@pytest.mark.parametrize("method", ["sign", "mean"])
@given(st.integers(0, 999), st.floats(0, 2))
def test_extremum_pvalue_is_minimum_over_ordered_pairs(method, seed, signal):
    rng = np.random.default_rng(seed)
    x = rng.random(100).round(seed % 3 + 1)
    y, options = signal * np.sin(7 * x) + rng.normal(size=100), {"method": method, "rng": seed}
    result = up.shape_map(x, y, **options)
    increasing_cells, decreasing_cells = (
        list(
            up.test_monotonicity(x, y, direction=d, **options)
            .cells.query("zvalue > 0")
            .itertuples()
        )
        for d in ("decreasing", "increasing")
    )

    def get_endpoints(cell):
        return np.array(
            [cell.x_min, cell.x_max, cell.location - cell.bandwidth, cell.location + cell.bandwidth]
        )

    for kind, pairs in (
        ("peak", (increasing_cells, decreasing_cells)),
        ("trough", (decreasing_cells, increasing_cells)),
    ):
        pair_pvalues = (
            max(a.pvalue, b.pvalue)
            for a, b in itertools.product(*pairs)
            if a.x_max <= b.x_min or (get_endpoints(a) <= get_endpoints(b)).all()
        )
        pvalue = getattr(result, f"{kind}_pvalue")
        assert pvalue == min(pair_pvalues, default=1)
        assert (pvalue <= 0.05) == (kind in list(result.turning_points.kind))
        assert (pvalue <= 0.05) == (f"a {kind}" in result.verdict)


@pytest.mark.parametrize("method", ["sign", "mean"])
@pytest.mark.parametrize("kernel", ["epanechnikov", "uniform", "triangular"])
@given(st.integers(0, 999))
def test_overlapping_windows_find_no_peak_in_u_shaped_curve(method, kernel, seed):
    rng = np.random.default_rng(seed)
    x, weights = np.sort(rng.lognormal(size=150)), rng.uniform(0.5, 2, 150)
    steps = rng.lognormal(0, 2, 150) * np.where(np.arange(150) < rng.integers(20, 130), -1, 1)
    options = {"method": method, "kernel": kernel, "weights": weights, "n_resamples": 19}
    assert up.shape_map(x, np.cumsum(steps), **options).peak_pvalue == 1


@pytest.mark.parametrize("options", [{}, {"method": "mean"}, {"quantile": 0.75}], ids=str)
@pytest.mark.parametrize("sign", [1, -1])
def test_asymmetric_extremum_is_located(options, sign, rng):
    x = rng.random(3000)
    y = sign * 14 * x * np.exp(-5 * x) + rng.normal(0, 0.2, 3000)
    (extremum,) = up.shape_map(x, y, rng=0, **options).turning_points.itertuples()
    assert extremum.kind == ("peak" if sign > 0 else "trough")
    assert extremum.x_min <= extremum.smooth_min < 0.2 < extremum.smooth_max <= extremum.x_max
    if "quantile" not in options:  # the indicator of a quantile may fail the check of the fit
        assert extremum.smooth_max - extremum.smooth_min < (extremum.x_max - extremum.x_min) / 2
    assert extremum.estimate == pytest.approx(0.2, abs=0.03)


def test_smooth_interval_covers_kinked_peak(rng):
    covered_count = 0
    for _ in range(30):
        x = rng.random(1500)
        y = np.minimum(x, 7 - 9 * x) + rng.normal(0, 0.2, 1500)
        (peak,) = up.shape_map(x, y, n_resamples=199, rng=0).turning_points.itertuples()
        covered_count += peak.smooth_min <= 0.7 <= peak.smooth_max
    assert covered_count >= 26


def test_polynomial_that_does_not_fit_gives_whole_interval(rng):
    x = np.sort(rng.random(2000))
    y = np.exp(-20 * abs(x - 0.3)) + rng.normal(0, 0.05, 2000)
    extremum = estimate_extremum(Sample(x[:, None], y, np.ones(2000)), CurveTarget(), 1, 0.05)
    assert (extremum.low, extremum.high) == (x[0], x[-1])


def test_verdict_distinguishes_ranks_from_mean(rng):
    """Most y increase in x while outliers become rarer: ranks increase and the mean decreases."""
    x = rng.random(4000)
    y = x + 30 * (rng.random(4000) < 0.25 * (1 - x))
    ranks, mean = (up.shape_map(x, y, method=method, rng=0) for method in ("sign", "mean"))
    assert "y (in ranks) rises" in ranks.verdict
    assert "the mean of y falls" in mean.verdict
    for result, sign in ((ranks, 1), (mean, -1)):
        ax = result.plot().axes[0]
        assert sign * np.polyfit(*ax.lines[0].get_data(), 1)[0] > 0
        assert ("in ranks" in ax.get_ylabel()) == (result is ranks)

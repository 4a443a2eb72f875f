"""Confidence intervals by test inversion."""

import numpy as np
import pytest
from helpers import normalize_whitespace
from hypothesis import given
from hypothesis import strategies as st

import uproctest as up


@pytest.mark.parametrize(
    "options",
    [{"method": "mean"}, {"quantile": 0.5}, {"method": "mean", "calibration": "jmb"}],
    ids=str,
)
def test_intervals_cover_slope_of_line(options, rng):
    x = rng.random(3000)
    grid_options = {"bandwidths": [0.1, 0.3, 5], "alpha": 0.001, "rng": 0}
    cells = up.test_monotonicity(x, 2 * x + rng.normal(size=3000), **options, **grid_options).cells
    assert ((cells.ci_low < 2) & (cells.ci_high > 2)).all()
    assert ((cells.ci_low < cells.estimate) & (cells.estimate < cells.ci_high)).all()
    efficiency = np.sqrt(np.pi / 2) if "quantile" in options else 1
    assert cells.stderr.min() == pytest.approx(efficiency * np.sqrt(12 / 3000), rel=0.25)


def test_interval_endpoints_invert_the_test(rng):
    x = rng.random(300)
    y, grid = x + rng.lognormal(size=300), {"bandwidths": 0.4, "locations": 0.5, "rng": 0}
    (cell,) = up.test_shape(x, y, "constant", **grid).cells.itertuples()
    for endpoint in (cell.ci_low, cell.ci_high):
        (boundary_cell,) = up.test_shape(
            x, y, up.Bound(1, endpoint, endpoint), **grid
        ).cells.itertuples()
        assert boundary_cell.zvalue == pytest.approx(cell.critical_value, rel=1e-3)


def test_two_sided_intervals_agree_with_pvalues(dip):
    cells = up.shape_map(*dip, rng=0).cells
    assert list((cells.ci_low > 0) | (cells.ci_high < 0)) == list(cells.pvalue <= 0.05)
    assert cells.ci_low.min() >= -1


@pytest.mark.parametrize(
    "options",
    [{}, {"method": "mean"}, {"quantile": [0.3, 0.5]}, {"calibration": "permutation"}],
    ids=str,
)
@given(seed=st.integers(0, 999), signal=st.floats(0.5, 3))
def test_violations_hold_the_strongest_window_and_exclude_the_null(options, seed, signal):
    rng = np.random.default_rng(seed)
    x = rng.random(150)
    y = signal * np.sin(7 * x) + rng.standard_t(4, 150)
    result = up.test_monotonicity(x, y, n_resamples=39, rng=0, **options)
    violations, cells = result.violations, result.cells
    if result.reject:
        margins = [frame.zvalue - frame.critical_value for frame in (violations, cells)]
        assert margins[0].max() == margins[1].max()
    assert (violations.ci_high < 0).all()
    assert (violations.estimate < violations.ci_high).all()
    assert (violations.ci_low <= -1).all()


def test_one_sided_interval_of_a_violation_inverts_the_test(rng):
    x = rng.random(300)
    y, grid = rng.lognormal(size=300) - 4 * x, {"bandwidths": 0.4, "locations": 0.5, "rng": 0}
    (violation,) = up.test_shape(x, y, "increasing", **grid).violations.itertuples()
    (cell,) = up.test_shape(x, y, up.Bound(1, violation.ci_high), **grid).cells.itertuples()
    assert cell.zvalue == pytest.approx(violation.critical_value, rel=1e-3)
    assert violation.ci_low == -np.inf


def test_summary_reports_violations_not_excluded(rng):
    x, y = rng.random(4000), rng.normal(size=4000)
    small_sample, large_sample = (
        up.test_monotonicity(x[:n], y[:n], method="mean", rng=0) for n in (400, 4000)
    )
    full_range, quarter = large_sample.allowed.itertuples()
    assert (full_range.share, round(quarter.share, 1)) == (1, 0.3)
    assert small_sample.allowed.ci_low[1] < quarter.ci_low < full_range.ci_low < 0
    summary = normalize_whitespace(large_sample.summary())
    assert f"range, slope down to {full_range.ci_low:.3g}; over " in summary
    assert f"{quarter.share:.0%} of the sample, slope down to {quarter.ci_low:.3g}" in summary
    assert "range, none (slope at least" in normalize_whitespace(
        up.test_shape(x, x + y, "increasing").summary()
    )

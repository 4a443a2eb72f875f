"""Bandwidths and locations that are shares of the sample."""

import pandas as pd
import pytest

import uproctest as up


@pytest.mark.parametrize("function", [up.test_monotonicity, up.test_convexity])
@pytest.mark.parametrize(("n", "digits"), [(400, 9), (400, 1), (20_000, 9), (20_000, 1)])
def test_reported_bandwidths_reproduce_the_test(function, n, digits, rng):
    x, y = rng.lognormal(size=n).round(digits), rng.normal(size=n)
    default = function(x, y, rng=0)
    bandwidths = default.by_bandwidth.bandwidth
    repeated = function(x, y, bandwidths=bandwidths, scale=default.scale, rng=0)
    assert (repeated.pvalue, repeated.scale) == (default.pvalue, "rank")
    pd.testing.assert_frame_equal(repeated.cells, default.cells)


def test_one_wide_bandwidth_adds_no_narrow_windows(rng):
    x, y = rng.integers(30, size=3000), rng.normal(size=3000)
    assert up.test_monotonicity(x, y, bandwidths=0.3, scale="rank").cells.nobs.min() > 700


def test_locations_on_ranks_select_quantiles_of_dates(rng):
    x = pd.date_range("2020-01-01", periods=200)
    grid = {"bandwidths": 0.1, "locations": 0.5, "scale": "rank"}
    (cell,) = up.test_monotonicity(x, rng.normal(size=200), **grid).cells.itertuples()
    assert (cell.x_min, cell.x_max, cell.nobs) == (x[80], x[119], 40)


def test_shares_taken_as_units_of_x_give_a_warning(rng):
    x, y = 200 * rng.random(1000), rng.normal(size=1000)
    with pytest.warns(up.ThinWindowsWarning, match="cells have too few .* scale='rank'"):
        up.test_monotonicity(x, y, bandwidths=[1, 0.5, 0.25, 0.1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bandwidths": 5, "scale": "rank"}, "bandwidths must be shares .* got 5"),
        ({"bandwidths": 0.5, "locations": -1, "scale": "rank"}, "locations must be shares"),
        ({"bandwidths": 1e-9, "scale": "rank"}, "at most 50,000 windows"),
        ({"scale": "x"}, "must come with bandwidths"),
    ],
)
def test_rejects_invalid_grid(options, message, dip):
    with pytest.raises(ValueError, match=message):
        up.test_monotonicity(*dip, **options)

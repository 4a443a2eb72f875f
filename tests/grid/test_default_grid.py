"""The size of the default grid, which sets the cost of a test."""

import numpy as np
import pytest

import uproctest as up
from uproctest import constants


@pytest.mark.parametrize(
    ("nobs", "bandwidth_count", "smallest_size"),
    [(100, 6, 26.3), (3000, 11, 18), (8000, 11, 31.25)],
)
def test_default_bandwidths_are_bounded(nobs, bandwidth_count, smallest_size, rng):
    cells = up.test_monotonicity(*rng.random((2, nobs)), n_resamples=19, rng=0).cells
    assert cells.bandwidth.nunique() == bandwidth_count
    assert 2 * cells.bandwidth.min() * nobs == pytest.approx(smallest_size, rel=0.01)


def test_smallest_window_grows_with_rows_of_all_groups(rng, monkeypatch):
    monkeypatch.setattr(constants, "SMALLEST_SHARE_OF_ALL_GROUPS", 0.05)
    x, y = rng.random((2, 2000))
    cells = up.test_monotonicity(x, y, by=np.arange(2000) % 4, n_resamples=19, rng=0).cells
    assert 100 <= 2 * cells.bandwidth.min() * 500 < 150


@pytest.mark.parametrize("nobs", [1000, 3000])
def test_threshold_grid_omits_only_windows_that_cannot_be_significant(nobs, rng):
    x, y = rng.random((2, nobs))
    cells = up.test_stochastic_monotonicity(x, y, rng=0).cells
    smallest_size = 2 * nobs * cells["bandwidth"].min()
    assert smallest_size == pytest.approx(4 * np.log(nobs), rel=0.06)

    # In each block of 72 ranks of x, the first half lies above the median of y.
    is_above = np.argsort(np.argsort(x)) // 36 % 2 == 0
    bandwidths = [*cells["bandwidth"].unique(), 9 / nobs]
    cells = up.test_stochastic_monotonicity(
        x, y + is_above, bandwidths=bandwidths, scale="rank", rng=0
    ).cells
    pvalues = cells.groupby("bandwidth")["pvalue"].min()
    assert pvalues.iloc[0] > 0.5
    assert pvalues.iloc[2] < 0.05

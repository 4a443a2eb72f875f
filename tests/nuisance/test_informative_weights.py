"""Fixed effects under sampling weights that depend on y."""

import numpy as np
import pandas as pd
import pytest

import uproctest as up


@pytest.mark.filterwarnings("ignore::uproctest.ThinWindowsWarning")
@pytest.mark.parametrize(
    ("function", "level_size", "level_spread"),
    [(up.test_linearity, 20, 0.0), (up.test_monotonicity, 4, 0.7)],
)
def test_windows_are_unbiased(function, level_size, level_spread, rng):
    """Large errors are oversampled where x is low, and levels have their own weights."""
    frames, level_count = [], 8000 // level_size
    for _ in range(12):
        level, error = rng.integers(level_count, size=20_000), rng.normal(size=20_000)
        x = (rng.random(level_count)[level] + 2 * rng.random(20_000)) / 3
        probability = np.where(error > 0.5, 1 - 0.75 * x, 0.25)
        rows = rng.random(20_000) < probability
        weights = rng.lognormal(0, level_spread, level_count)[level] / probability
        options = {"controls": pd.Categorical(level[rows]), "weights": weights[rows]}
        frames.append(function(x[rows], error[rows], n_resamples=19, rng=0, **options).cells)
    cells = pd.concat(frames).query("nobs >= 200")
    mean_t = (cells.estimate / cells.stderr).groupby(cells.bandwidth.round(3)).mean()
    assert mean_t.abs().max() < 0.6

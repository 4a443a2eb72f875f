"""The count-sketch bootstrap against one normal multiplier for each observation."""

from functools import partial

import naive
import numpy as np
import pytest
from scipy import stats

import uproctest as up
from uproctest.inference.bootstrap import ResamplingOptions, SelectedMoments, draw_maxima
from uproctest.process.scores import ScoreMatrix

N_RESAMPLES = 20_000


def draw_naive_bootstrap(x, y, cells, rng, cluster=None):
    scores = []
    for cell in cells.itertuples():
        w = naive.compute_kernel_weights(x, cell.location, cell.bandwidth)
        u, g = naive.compute_projections(naive.evaluate_monotone_sign, 2, x, y, w)
        e = g - u if cluster is None else np.bincount(cluster, g - u)
        scores.append(e / np.linalg.norm(e))
    return (np.array(scores) @ rng.normal(size=(len(scores[0]), N_RESAMPLES))).max(axis=0)


@pytest.mark.parametrize(("n", "cluster_count"), [(60, None), (1500, None), (200, 25)])
def test_jmb_draws_match_naive_bootstrap(n, cluster_count, rng):
    x = rng.random(n)
    y = np.sin(7 * x) + rng.normal(size=n)
    cluster = cluster_count and np.arange(n) % cluster_count
    result = up.test_monotonicity(
        x,
        y,
        bandwidths=[0.1, 0.25],
        cluster=cluster,
        calibration="jmb",
        n_resamples=N_RESAMPLES,
        rng=1,
    )
    levels = [0.1, 0.5, 0.9, 0.95]
    expected = np.quantile(draw_naive_bootstrap(x, y, result.cells, rng, cluster), levels)
    np.testing.assert_allclose(np.quantile(result.null_distribution, levels), expected, atol=0.06)
    assert result.statistic == result.cells.zvalue.max()


@pytest.mark.parametrize("option", ["cluster", "treatment"])
def test_low_rank_control_correction_matches_full_correction(option, rng, monkeypatch):
    x = rng.random(1500)
    # The controls are correlated with x, so that their estimation error matters.
    z = rng.normal(size=(1500, 3)) + 9 * x[:, None]
    y, labels = rng.normal(size=1500), rng.integers(60 if option == "cluster" else 2, size=1500)
    test = partial(
        up.test_shape, x, y, "constant", controls=z, adjustment="linear", rng=0, **{option: labels}
    )
    low_rank = test().null_distribution
    monkeypatch.setattr("uproctest.constants.LOW_RANK_MAX_LEVERAGE", 0)
    assert 0 < np.abs(low_rank - test().null_distribution).max() < 0.01


@pytest.mark.parametrize("side", [1, -1, 0])
def test_single_cell_draws_are_standard_normal(side, rng):
    selected = SelectedMoments(np.zeros(1, int), np.full(1, side), np.zeros(1), np.zeros(1, int))
    (draws,) = draw_maxima(
        ScoreMatrix.from_dense(rng.normal(size=(1, 37))),
        selected,
        ResamplingOptions(N_RESAMPLES, 0, 1),
    )
    assert stats.kstest(draws, "norm" if side else "halfnorm").statistic < 0.015


def test_draws_have_monte_carlo_error_of_independent_normals():
    scores = ScoreMatrix.from_dense(np.ones((1, 5)))
    moments = SelectedMoments.from_all_cells(1, side=0)
    draws = np.vstack(
        [draw_maxima(scores, moments, ResamplingOptions(500, seed, 1)) for seed in range(400)]
    )
    rates = np.mean(draws > stats.norm.isf(0.025), axis=1)
    assert rates.mean() == pytest.approx(0.05, abs=0.002)
    assert rates.std() == pytest.approx(np.sqrt(0.05 * 0.95 / 500), rel=0.15)

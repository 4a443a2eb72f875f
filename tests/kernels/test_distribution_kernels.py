"""The kernels of dominance, of a density and of an instrument, against plain transcriptions."""

import naive
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import uproctest as up

pytestmark = pytest.mark.filterwarnings("ignore::uproctest.ThinWindowsWarning")

OPTIONS = {"n_resamples": 19, "rng": 0}
for_random_samples = given(st.integers(0, 2**32 - 1), st.sampled_from([1, 9]), st.booleans())


def draw_columns(seed, decimals, is_weighted, nobs=200):
    rng = np.random.default_rng(seed)
    weights = rng.uniform(0.5, 2, nobs) if is_weighted else np.ones(nobs)
    group, treated, level = rng.random((3, nobs)) < 0.4
    return rng.normal(size=nobs).round(decimals), group, treated, level, weights


def compute_mean_difference(values, group, weights):
    return np.average(values[group], weights=weights[group]) - np.average(
        values[~group], weights=weights[~group]
    )


def regress_within_levels(values, group, level, weights):
    order = np.argsort(group)
    values, group, level, weights = values[order], group[order], level[order], weights[order]
    if np.ptp(weights):
        relative_weights = naive.estimate_informative_weight(group, weights)
        weights = naive.rescale_level_weights(weights, relative_weights, level)
    design = np.column_stack([group, level, ~level]) * np.sqrt(weights)[:, None]
    return np.linalg.lstsq(design, values * np.sqrt(weights))[0][0]


@for_random_samples
def test_tilt_and_its_stderr_match_definition(seed, decimals, is_weighted):
    x, *_, weights = draw_columns(seed, decimals, is_weighted)
    for cell in up.test_density(x, "constant", weights=weights, **OPTIONS).cells.itertuples():
        inside = (cell.x_min <= x) & (x <= cell.x_max)
        w, position = weights[inside], np.interp(x[inside], [cell.x_min, cell.x_max], [-1, 1])
        if np.sum(np.abs(position) == 1) == 2:
            position[np.abs(position) == 1] = 0
        tilt = np.average(position, weights=w)
        jackknife = np.sum((w * (position - tilt) / (1 - w / w.sum())) ** 2)
        stderr = np.sqrt(max(jackknife, np.sum((w * position) ** 2))) / w.sum()
        assert (cell.estimate, cell.stderr) == pytest.approx((tilt, stderr), abs=1e-9)


@pytest.mark.parametrize("order", [1, 2])
@settings(max_examples=8)
@for_random_samples
def test_dominance_matches_difference_of_means(order, seed, decimals, is_weighted):
    y, group, _, level, weights = draw_columns(seed, decimals, is_weighted)
    options = {"dominant": True, "order": order, "weights": weights} | OPTIONS

    def transform_outcome(threshold):
        return 1.0 * (y <= threshold) if order == 1 else np.maximum(threshold - y, 0)

    cells = up.test_dominance(y, group, **options).cells
    expected = [
        compute_mean_difference(transform_outcome(q), group, weights) for q in cells.threshold
    ]
    np.testing.assert_allclose(cells.estimate, expected, atol=1e-9)
    cells = up.test_dominance(y, group, controls=pd.Categorical(level), **options).cells
    expected = [
        regress_within_levels(transform_outcome(q), group, level, weights) for q in cells.threshold
    ]
    np.testing.assert_allclose(cells.estimate, expected, atol=1e-7)


def test_second_order_zvalues_are_those_of_mean_test(rng):
    x, y = rng.random((2, 300))
    capped = up.test_stochastic_monotonicity(x, y, order=2, thresholds=0.6, **OPTIONS)
    mean = up.test_monotonicity(x, np.minimum(y, 0.6), method="mean", **OPTIONS)
    np.testing.assert_allclose(capped.cells.zvalue, mean.cells.zvalue, atol=1e-9)


@pytest.mark.parametrize("nobs", [200, 140_000])
@settings(max_examples=4)
@for_random_samples
def test_instrument_matches_difference_of_joint_probabilities(nobs, seed, decimals, is_weighted):
    y, z, treated, _, weights = draw_columns(seed, decimals, is_weighted, nobs)
    result = up.test_instrument(y, treated, z, weights=weights, **OPTIONS)
    assert (result.n_batches > 0) == (nobs > 200)
    assert set(result.cells.arm) == {"treated", "untreated"}
    for cell in result.cells.iloc[::5].itertuples():
        is_event = (treated == (cell.arm == "treated")) & (cell.y_min <= y) & (y <= cell.y_max)
        expected = compute_mean_difference(is_event, z == cell.x_max, weights)
        assert cell.estimate == pytest.approx(expected, abs=1e-9)


@settings(max_examples=8)
@for_random_samples
def test_conditional_instrument_matches_regression(seed, decimals, is_weighted):
    y, z, treated, level, weights = draw_columns(seed, decimals, is_weighted)
    controls = pd.DataFrame({"site": np.where(level, "a", "b")})
    cells = up.test_instrument(y, treated, z, controls=controls, weights=weights, **OPTIONS).cells
    regions = {"all": True, "site = a": level, "site = b": ~level}
    assert set(cells.region) == set(regions)
    for cell in cells.itertuples():
        is_event = (treated == (cell.arm == "treated")) & (cell.y_min <= y) & (y <= cell.y_max)
        outcome = is_event & regions[cell.region]
        expected = regress_within_levels(outcome, z == cell.x_max, level, weights)
        assert cell.estimate == pytest.approx(expected, abs=1e-7)

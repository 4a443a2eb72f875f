"""Shape tests of conditional treatment effects, and tests of the mean's level with controls."""

import math

import numpy as np
import pandas as pd
import pytest

import uproctest as up

FAST_OPTIONS = {"rng": 0, "n_resamples": 199, "n_jobs": 1}


def draw_trial(effect, seed=0, n=600, noise=1.0):
    """Draw a sample with a nonlinear, discontinuous baseline and a propensity from .15 to .75."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(size=n)
    d = rng.uniform(size=n) < 0.15 + 0.6 * x
    y = 5 * np.sin(7 * x) + 3 * (x > 0.4) + d * effect(x) + noise * rng.standard_normal(n)
    return {"x": x, "y": y, "treatment": d}


def has_jump(x, y, d, start):
    """Return whether the best nearby break is inside the piece and meets Schwarz's criterion."""
    neighbors = np.arange(max(start - 12, 0), min(start + 24, len(x)))

    def compute_rss(*step):
        columns = np.column_stack([d[neighbors], x[neighbors], 0 * neighbors + 1, *step])
        return np.sum((y[neighbors] - columns @ np.linalg.lstsq(columns, y[neighbors])[0]) ** 2)

    min_rss, break_index = min(
        (compute_rss(neighbors >= break_index), break_index) for break_index in neighbors[2:-1]
    )
    return start < break_index < start + 12 and len(neighbors) * np.log(
        compute_rss() / min_rss
    ) > 3 * np.log(len(x))


@pytest.mark.parametrize("derivative", range(4))
def test_estimates_match_reference_implementation(derivative):
    data = draw_trial(np.exp, n=360)
    data["weights"] = np.random.default_rng(1).uniform(1, 3, 360)
    order = np.argsort(data["x"])
    pieces = []
    for start in range(0, 360, 12):
        x, y, d, w = (column[order[start : start + 12]] for column in data.values())
        columns = np.column_stack([d, x, 0 * x + 1])
        if 0 < d.sum() < 12 and not has_jump(*(v[order] for v in list(data.values())[:3]), start):
            fit = np.linalg.pinv(columns * np.sqrt(w)[:, None])[0]
            fit *= np.sqrt(w)
            pieces.append((np.clip(fit @ (d * x), x[0], x[-1]), fit @ y, w.sum(), x[0], x[-1]))
    center, difference, weight, x_min, x_max = np.transpose(pieces)
    cells = up.test_shape(
        **data, shape=up.Bound(derivative, 0), bandwidths=0.3, **FAST_OPTIONS
    ).cells
    assert len(cells) > 5
    for cell in cells.itertuples():
        w = weight * (1 - ((center - cell.location) / 0.3) ** 2).clip(0)
        leading_coefficient = np.polyfit(
            center - cell.location, difference, derivative, w=np.sqrt(w)
        )[0]
        assert cell.estimate == pytest.approx(
            math.factorial(derivative) * leading_coefficient, rel=1e-8
        )
        assert (cell.x_min, cell.x_max) == (x_min[w > 0].min(), x_max[w > 0].max())


def simulate_rejection_rate(draw_sample, shape, replications):
    results = (
        up.test_shape(**draw_sample(seed), shape=shape, **FAST_OPTIONS)
        for seed in range(replications)
    )
    return np.mean([result.reject for result in results])


def test_level_and_power():
    assert (
        0.005
        < simulate_rejection_rate(lambda seed: draw_trial(np.ones_like, seed), "constant", 300)
        < 0.08
    )
    assert (
        0.5
        < simulate_rejection_rate(
            lambda seed: draw_trial(lambda x: -1.5 * x, seed), "increasing", 60
        )
        < 0.99
    )


@pytest.mark.parametrize("jump_index", [120, 125, 130])
def test_piece_with_jump_in_baseline_and_propensity_is_excluded(jump_index):
    data = draw_trial(np.zeros_like, noise=0.1)
    order = np.argsort(data["x"])
    x, y, d = (column[order] for column in data.values())
    d[120:132] = [0, 0, 0, 1, 0, 0, 1, 1, 0, 1, 1, 1]
    small, large = (
        up.test_shape(x, y + jump * (x > x[jump_index]), "zero", treatment=d, **FAST_OPTIONS).cells[
            "estimate"
        ]
        for jump in (10, 1000)
    )
    np.testing.assert_allclose(small, large, atol=1e-9)
    assert small.abs().max() < 0.5


@pytest.mark.filterwarnings("ignore::uproctest.ThinWindowsWarning")
def test_level_and_power_with_few_treated_clusters():
    def draw_sample(seed, effect=0.0):
        rng = np.random.default_rng(seed)
        x, cluster = rng.uniform(size=400), np.arange(400) % 40
        y = rng.standard_normal(40)[cluster] + rng.standard_normal(400) + effect * (cluster < 4)
        return {"x": x, "y": y, "treatment": cluster < 4, "cluster": cluster}

    assert simulate_rejection_rate(draw_sample, "zero", 150) < 0.09
    assert simulate_rejection_rate(lambda seed: draw_sample(seed, 4.0), "zero", 30) > 0.6


def test_outlier_is_not_classified_as_jump():
    x, y = np.arange(120.0), np.random.default_rng(0).standard_normal(120)
    y[[24, 59]] = 1000
    result = up.test_shape(x, y, "zero", treatment=x % 2, time=False, **FAST_OPTIONS)
    assert result.cells["nobs"].max() == 120


def test_negative_effects_and_extrema_are_located():
    result = up.test_shape(
        **draw_trial(lambda x: 8 * x - 3, n=2000), shape="nonnegative", **FAST_OPTIONS
    )
    assert result.reject
    assert result.violations["x_min"].max() < 3 / 8
    assert "E[y | x, treatment = True] - E[y | x, treatment = False]" in result.null
    extrema = up.shape_map(
        **draw_trial(lambda x: -30 * (x - 0.6) ** 2, n=3000), **FAST_OPTIONS
    ).turning_points
    assert extrema["kind"].tolist() == ["peak"]
    assert extrema["x_min"][0] < 0.6 < extrema["x_max"][0]


def test_rounding_error_does_not_reject():
    data = draw_trial(np.ones_like)
    x, d = data["x"], data["treatment"]
    for effect, shape in [(0, "zero"), (0.3, "constant"), (0.3, up.Bound(0, 0.3, 0.3))]:
        assert not up.test_shape(
            x, 7 + 0.1 * x + effect * d, shape, treatment=d, **FAST_OPTIONS
        ).reject
    assert up.test_shape(
        x, 7 + 0.1 * x - 1e-9 * d, "nonnegative", treatment=d, **FAST_OPTIONS
    ).reject


@pytest.mark.parametrize("adjustment", ["conditional", "linear"])
@pytest.mark.parametrize("use_fixed_effects", [False, True])
def test_controls_remove_confounding_and_keep_level(use_fixed_effects, adjustment):
    def draw_sample(seed, controlled=True):
        rng = np.random.default_rng(seed)
        x, level = rng.uniform(size=300), rng.integers(30, size=300)
        z = np.sin(level) if use_fixed_effects else rng.standard_normal(300)
        d = z + 0.5 * rng.standard_normal(300) > 0
        data = {
            "x": x,
            "y": np.cos(5 * x) + z + rng.standard_normal(300),
            "treatment": d,
            "adjustment": adjustment,
        }
        return (
            data | {"controls": pd.Categorical(level) if use_fixed_effects else z}
            if controlled
            else data
        )

    assert up.test_shape(**draw_sample(0, controlled=False), shape="zero", **FAST_OPTIONS).reject
    assert 0 < simulate_rejection_rate(draw_sample, "zero", 150) < 0.09


def test_zero_null_with_linear_controls_refers_to_their_population_mean():
    def draw_sample(seed, intercept=0.0):
        x, z, e = np.random.default_rng(seed).standard_normal((3, 300))
        return {"x": x, "y": intercept + 3 * z + e, "controls": z, "adjustment": "linear"}

    assert 0 < simulate_rejection_rate(draw_sample, "zero", 150) < 0.09
    assert simulate_rejection_rate(lambda seed: draw_sample(seed, 0.8), "zero", 30) > 0.7


def test_rejects_unsupported_options_with_remedy():
    data = draw_trial(np.ones_like)
    x, y, d = data.values()
    with pytest.raises(ValueError, match="treated and untreated rows at similar x"):
        up.test_monotonicity(x, y, treatment=x > 0.5)
    with pytest.raises(ValueError, match=r"treatment cannot be combined with method='sign'.*by="):
        up.test_monotonicity(**data, method="sign")
    with pytest.raises(TypeError, match="unexpected keyword argument 'treatment'"):
        up.test_stochastic_monotonicity(**data)
    with pytest.raises(ValueError, match="never changes belongs in cluster="):
        up.test_monotonicity(**data, controls=pd.Categorical(2 * (np.arange(600) % 20) + d))
    with pytest.raises(ValueError, match="function of x and the treatment"):
        up.test_monotonicity(**data, controls=2.0 * d)


def draw_case_control_trial(effect, seed):
    """Sample every case and a tenth of the others. Few are treated where x is low."""
    rng = np.random.default_rng(seed)
    x, z = rng.uniform(size=(2, 15_000))
    d = rng.uniform(size=len(x)) < 0.15 + 0.6 * x
    y = rng.uniform(size=len(x)) < 0.05 + d * effect(x)
    probability = np.where(y, 1, 0.1)
    is_sampled = rng.uniform(size=len(x)) < probability
    columns = {"x": x, "y": y, "treatment": d, "weights": 1 / probability, "controls": z}
    return {name: values[is_sampled] for name, values in columns.items()}


@pytest.mark.parametrize("options", [{"controls": None}, {"adjustment": "linear"}])
def test_level_and_power_with_weights_that_depend_on_y(options):
    """Weighted means within segments rejected 86% of these nulls."""
    level, power = (
        np.mean(
            [
                up.test_monotonicity(
                    **draw_case_control_trial(effect, seed) | options, **FAST_OPTIONS
                ).reject
                for seed in range(30)
            ]
        )
        for effect in (lambda x: 0.1, lambda x: 0.16 - 0.12 * x)
    )
    assert level <= 0.1
    assert power > 0.65


def test_weighted_effect_is_that_of_the_population():
    data = draw_case_control_trial(lambda x: 0.1, 0) | {"controls": None}
    cells = up.test_shape(**data, shape="nonnegative", bandwidths=2, **FAST_OPTIONS).cells
    np.testing.assert_allclose(cells["estimate"], 0.1, atol=0.02)


@pytest.mark.parametrize("model", ["rough baseline", "fixed effects"])
def test_level_when_large_errors_are_oversampled_where_x_is_low(model):
    def run_test(seed):
        rng = np.random.default_rng(seed)
        x, e = rng.integers(40, size=24_000) / 40, rng.standard_normal(24_000)
        probability = np.where(e > 0.5, 1 - 0.85 * x, 0.15) / (1 + 40 * x % 2)
        is_sampled = rng.uniform(size=len(x)) < probability
        x, e, weights = x[is_sampled], e[is_sampled], 1 / probability[is_sampled]
        if model == "rough baseline":
            d = rng.uniform(size=len(x)) < 0.15 + 0.6 * x
            data = {"y": 5 * np.sin(7 * x) + 3 * (x > 0.4) + d + e, "treatment": d}
        else:
            level = ((x + rng.uniform(size=len(x))) * len(x) / 8).astype(int)
            data = {"y": np.sin(level) + e, "controls": pd.Categorical(level)}
            data |= {"adjustment": "linear", "cluster": False}
        return up.test_shape(x, **data, shape="constant", weights=weights, **FAST_OPTIONS)

    assert np.mean([run_test(seed).pvalue for seed in range(25)]) > 0.35

"""The default adjustment: its level and power, its first stage, and the results that follow it."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from helpers import normalize_whitespace
from scipy.special import expit
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression

import uproctest as up

pytestmark = pytest.mark.filterwarnings("ignore::uproctest.ThinWindowsWarning")

CONSTANT = partial(up.test_shape, shape="constant")


def draw_index_model(rng, draw_outcome, n=1500):
    z = rng.normal(size=(n, 3))
    c = z.sum(axis=1) / np.sqrt(3)
    x = 0.7 * c + 0.7 * rng.normal(size=n)
    return {"x": x, "y": draw_outcome(rng, x, c), "controls": z}


def draw_shared_confounder(rng, compute_confounder, n=1500):
    z = rng.normal(size=(n, 3))
    x, y = compute_confounder(z) + 0.7 * rng.normal(size=(2, n))
    return {"x": x, "y": y, "controls": z}


def draw_poisson_panel(rng):
    firm, year = np.divmod(np.arange(1500), 10)
    index = rng.normal(size=150)[firm] + year / 5 - 1
    x = 0.7 * index + 0.5 * rng.normal(size=1500)
    effects = pd.DataFrame({"firm": firm, "year": year}).astype("category")
    return {"x": x, "y": rng.poisson(np.exp(index)), "controls": effects, "cluster": firm}


def draw_treatment(rng, compute_effect, jump=0):
    x = rng.normal(size=1500)
    z = 0.6 * x + 0.8 * rng.normal(size=1500)
    d = rng.random(1500) < expit(z + jump * ((x > 0.3) - 0.5))
    y = np.exp(0.7 * z) + jump * (x > 0.3) + d * compute_effect(x, z) + rng.normal(size=1500)
    return {"x": x, "y": y, "controls": z, "treatment": d}


def draw_staggered_adoption(rng, effect=0):
    """Draw a panel with a trend, in which units adopt a treatment at different dates or never."""
    unit, period = np.divmod(np.arange(1200), 8)
    d = period >= rng.choice([2, 4, 6, 99], 150)[unit]
    x = rng.normal(size=1200)
    y = rng.normal(size=150)[unit] + 0.5 * period + effect * d + rng.normal(size=1200)
    effects = pd.DataFrame({"unit": unit, "period": period}).astype("category")
    return {"x": x, "y": y, "controls": effects, "treatment": d, "cluster": unit}


def bind_outcome(draw_outcome):
    return partial(draw_index_model, draw_outcome=draw_outcome)


def add_noise(compute_mean):
    return bind_outcome(lambda rng, x, c: compute_mean(x, c) + rng.normal(size=len(x)))


def count_rejections(test, draw_sample, replications=40):
    streams = map(np.random.default_rng, range(replications))
    return sum(test(**draw_sample(rng), n_resamples=199, rng=rng).reject for rng in streams)


POISSON = bind_outcome(lambda rng, x, c: rng.poisson(np.exp(0.7 * c)))
HETEROSKEDASTIC = bind_outcome(lambda rng, x, c: c + np.exp(0.5 * c) * rng.normal(size=len(x)))
# The linear adjustment rejects most of these nulls of the mean in most samples.
NULLS = {
    "poisson": (CONSTANT, POISSON),
    "poisson concave": (up.test_concavity, POISSON),
    "varying slope": (up.test_convexity, add_noise(lambda x, c: c + x * (1 - 0.5 * c))),
    "panel": (CONSTANT, draw_poisson_panel),
    "step": (
        CONSTANT,
        partial(draw_shared_confounder, compute_confounder=lambda z: 2 * (z[:, 0] > 0.3)),
    ),
    "triple": (
        CONSTANT,
        partial(draw_shared_confounder, compute_confounder=lambda z: z.prod(axis=1) / 3),
    ),
    "ranks": (partial(CONSTANT, method="sign"), HETEROSKEDASTIC),
    "quantile": (partial(CONSTANT, quantile=0.8), HETEROSKEDASTIC),
    "thresholds": (up.test_stochastic_monotonicity, HETEROSKEDASTIC),
    "varying effect": (CONSTANT, partial(draw_treatment, compute_effect=lambda x, z: z + z**2 / 2)),
    "eligibility": (CONSTANT, partial(draw_treatment, compute_effect=lambda x, z: 1, jump=3)),
}
SLOPE = add_noise(lambda x, c: np.exp(0.5 * c) - 0.2 * x)
ALTERNATIVES = {
    "mean": (up.test_monotonicity, SLOPE),
    "ranks": (partial(up.test_monotonicity, method="sign"), SLOPE),
    "quantile": (partial(up.test_monotonicity, quantile=0.5), SLOPE),
    "thresholds": (up.test_stochastic_monotonicity, SLOPE),
    "curvature": (up.test_convexity, add_noise(lambda x, c: c - 0.15 * x**2)),
    "effect": (CONSTANT, partial(draw_treatment, compute_effect=lambda x, z: z + 0.35 * x)),
}


@pytest.mark.parametrize("name", NULLS)
def test_level(name):
    assert count_rejections(*NULLS[name]) <= 6


@pytest.mark.parametrize("name", ALTERNATIVES)
def test_power(name):
    assert count_rejections(*ALTERNATIVES[name], replications=10) >= 8


def test_slope_index_separates_varying_slope_from_curvature():
    def draw_sample(rng):
        z = rng.normal(size=(1500, 2))
        x = np.exp(0.4 * z[:, 0]) * rng.normal(size=1500) + 0.3 * z[:, 1] ** 2
        return {"x": x, "y": x * (1 + z[:, 0]) + rng.normal(size=1500), "controls": z}

    assert count_rejections(up.test_linearity, draw_sample, 20) <= 3


def test_screening_finds_one_product_among_50_controls(rng):
    z = rng.normal(size=(4000, 50))
    x, y = z[:, :10].sum(axis=1) / 3 + 0.5 * z[:, 17] * z[:, 42] + rng.normal(size=(2, 4000))
    assert CONSTANT(x, y, controls=z, adjustment="linear", rng=0).pvalue < 0.001
    assert CONSTANT(x, y, controls=z, rng=0).pvalue > 0.001


def test_statistic_does_not_depend_on_seed_workers_units_or_row_order(rng):
    data = draw_index_model(rng, lambda rng, x, c: c + rng.normal(size=len(x)), n=20_000)
    expected = up.test_monotonicity(**data, rng=0, n_jobs=1).statistic
    assert up.test_monotonicity(**data, rng=1, n_jobs=2).statistic == expected
    rows = rng.permutation(20_000)
    rescaled = {name: 1e6 * column[rows] + 3e6 for name, column in data.items()}
    assert up.test_monotonicity(**rescaled).statistic == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "E[y | x, controls] is weakly increasing in x. This holds at every value of the"),
        ({"adjustment": "linear"}, "assumed to enter linearly, and not to interact with x."),
        ({"calibration": "jmb"}, "assumed to enter linearly"),
        ({"method": "sign"}, "The mean rank of y given x, controls is weakly increasing in x."),
        ({"quantile": 0.5}, "The 0.5 quantile of y given x, controls is weakly increasing"),
    ],
)
def test_null_states_what_is_assumed(options, expected, rng):
    assert expected in up.test_monotonicity(**SLOPE(rng), **options).null


@pytest.mark.parametrize("adjustment", ["conditional", "linear"])
def test_coefficient_stderr_matches_cluster_robust_least_squares(adjustment, rng):
    group = rng.integers(200, size=3000)
    frame = pd.DataFrame({"x": rng.integers(4, size=3000), "group": group})
    frame["z"] = rng.normal(size=200)[group] + frame.x / 2 + rng.normal(size=3000)
    frame["y"] = 2 * frame.z + rng.normal(size=200)[group] + rng.normal(size=3000)
    result = up.test_monotonicity("y ~ x + z", data=frame, cluster="group", adjustment=adjustment)
    fit = smf.ols("y ~ C(x) + z", frame).fit(cov_type="cluster", cov_kwds={"groups": group})
    result = pickle.loads(pickle.dumps(result))
    assert result.coefficients["z"] == pytest.approx(fit.params["z"])
    assert result.coefficient_stderr["z"] == pytest.approx(fit.bse["z"], rel=0.02)
    assert f"({result.coefficient_stderr['z']:.2g})" in str(result.summary())


@pytest.mark.parametrize("adjustment", ["conditional", "linear"])
def test_confirmation_adjusts_on_x_and_not_on_its_bin(adjustment):
    def draw_sample(rng):
        x = rng.random(2000)
        z = x + 0.1 * rng.normal(size=2000)
        return {"x": x, "y": np.minimum(5 * x, 1) + z + 0.3 * rng.normal(size=2000), "controls": z}

    test = partial(up.confirm_monotonicity, steps=2, direction="decreasing", adjustment=adjustment)
    assert count_rejections(test, draw_sample) <= 6


def test_confirmation_compares_treatment_on_x_and_not_on_its_bin():
    def draw_sample(rng, slope=0):
        x = rng.lognormal(-0.4, 0.6, 2000)
        d = rng.random(2000) < expit(2 * (x - 0.8))
        return {"x": x, "y": x**1.7 * rng.lognormal(0, 0.25, 2000) + slope * d * x, "treatment": d}

    test = partial(up.confirm_monotonicity, steps=3)
    assert count_rejections(test, draw_sample) <= 3
    assert count_rejections(test, partial(draw_sample, slope=0.6), 10) >= 8


def test_band_covers_curve_beside_nonlinear_controls(rng):
    data = add_noise(lambda x, c: np.tanh(x) + np.exp(0.7 * c))(rng)
    curve = up.fit_shape(**data, shape="increasing", rng=0).curve
    truth = np.tanh(curve.x) + np.exp(0.7**2 / 2)
    assert ((curve.lower < truth) & (truth < curve.upper)).all()
    assert np.median(curve.upper - curve.lower) < 1.3


def test_band_is_withheld_if_x_interacts_with_controls(rng):
    fit = up.fit_shape(
        **add_noise(lambda x, c: x * np.exp(0.5 * c))(rng), shape="increasing", rng=0
    )
    assert not fit.has_band and not fit.reject
    assert fit.curve.lower.isna().all() and fit.curve.estimate.notna().all()
    assert "No band is given, because the effect of x varies" in normalize_whitespace(fit.summary())
    assert "No band" in normalize_whitespace(fit.plot().axes[0].get_title(loc="left"))


def test_turning_point_is_withheld_if_only_the_controls_turn_the_slope(rng):
    mixed = up.shape_map(**add_noise(lambda x, c: x * c)(rng), rng=0)
    assert len(mixed.rises) and len(mixed.falls) and mixed.turning_points.empty
    assert np.isnan(mixed.trough_pvalue)
    assert "No turning point is given" in normalize_whitespace(mixed.summary())
    additive = up.shape_map(**add_noise(lambda x, c: x**2 / 2 + np.exp(c / 2))(rng), rng=0)
    assert list(additive.turning_points.kind) == ["trough"]
    ranks = up.shape_map(**add_noise(lambda x, c: x**2 / 2 + 2 * c)(rng), method="sign", rng=0)
    assert list(ranks.turning_points.kind) == ["trough"]


class RecordingRegressor(RegressorMixin, BaseEstimator):
    """Records the first column of the rows that each copy is fitted on and predicts."""

    calls: list

    def fit(self, inputs, target):
        self.training_ = set(inputs[:, 0])
        return self

    def predict(self, inputs):
        self.calls.append((self.training_, set(inputs[:, 0])))
        return np.zeros(len(inputs))


@pytest.mark.parametrize("option", ["cluster", "time"])
def test_learner_folds_keep_units_whole_and_follow_rng(option, rng):
    unit, learner = np.arange(600) // 6, RecordingRegressor()
    x, y = rng.normal(size=(2, 600))

    def list_calls(seed):
        RecordingRegressor.calls = []
        controls = np.column_stack([unit + 0.5, x + y])
        up.test_monotonicity(x, y, controls=controls, learner=learner, rng=seed, **{option: unit})
        return RecordingRegressor.calls

    calls = list_calls(0)
    assert len(calls) == 10 and not hasattr(learner, "training_")
    assert all(
        not training & held_out and len(training | held_out) == 100 for training, held_out in calls
    )
    assert calls == list_calls(0) != list_calls(1)
    if option == "time":
        assert all(np.count_nonzero(np.diff(sorted(held_out)) > 1) <= 3 for _, held_out in calls)


def test_learner_removes_confounder_that_splines_miss(rng):
    data = draw_shared_confounder(rng, lambda z: np.sin(3 * z[:, 0] + 3 * z[:, 1]), n=3000)
    data["controls"] = data["controls"][:, :2]
    learner = ExtraTreesRegressor(20, min_samples_leaf=3)
    default = CONSTANT(**data, rng=0)
    first, second = (CONSTANT(**data, learner=learner, rng=0) for _ in range(2))
    assert first.statistic == second.statistic < default.statistic / 3
    assert "ExtraTreesRegressor" in str(first.summary())


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"adjustment": "none"}, ValueError, "adjustment must be one of"),
        ({"adjustment": "conditional", "calibration": "jmb"}, ValueError, "must be 'linear' with"),
        ({"adjustment": "linear", "method": "sign"}, ValueError, "the default adjustment"),
        ({"method": "sign", "calibration": "permutation"}, ValueError, "without controls"),
        ({"learner": LogisticRegression()}, TypeError, "scikit-learn regressor"),
        ({"learner": LinearRegression}, TypeError, "must be an instance"),
        ({"learner": LinearRegression(), "controls": None}, ValueError, "must come with controls"),
        ({"learner": LinearRegression(), "adjustment": "linear"}, ValueError, "must be omitted"),
    ],
)
def test_rejects_invalid_options(options, error, message, rng):
    with pytest.raises(error, match=message):
        up.test_monotonicity(**SLOPE(rng) | options)


def test_staggered_adoption_is_unbiased_or_refused():
    pvalues = []
    for rng in map(np.random.default_rng, range(30)):
        try:
            pvalues.append(
                up.test_shape(**draw_staggered_adoption(rng), shape="zero", rng=0).pvalue
            )
        except ValueError as error:
            assert "pass adjustment='linear'" in str(error)
    assert np.count_nonzero(np.array(pvalues) <= 0.05) <= 4
    data = draw_staggered_adoption(rng, effect=0.6)
    assert up.test_shape(**data, shape="zero", adjustment="linear", rng=0).reject


def test_rejects_too_many_levels_that_a_subsample_lacks(rng):
    effects = pd.DataFrame({"worker": np.arange(80_000) // 4, "firm": rng.permutation(80_000) // 8})
    with pytest.raises(ValueError, match="at most 6,000 columns"):
        up.test_monotonicity(*rng.random((2, 80_000)), controls=effects.astype("category"))


def test_rejects_treatment_that_x_determines(rng):
    data = SLOPE(rng)
    with pytest.raises(ValueError, match="treated and untreated rows at similar x and controls"):
        up.test_monotonicity(**data, treatment=data["x"] > 0)

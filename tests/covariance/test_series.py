"""The model of a series' noise: its parts against dense formulas, its level and its power."""

import numpy as np
import pytest
import statsmodels.api as sm
from helpers import FAST_OPTIONS, draw_ar1, normalize_whitespace, simulate_rejection_rate
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg, optimize, signal, sparse, special, stats
from scipy.fft import dct

import uproctest as up
from uproctest._utils.distributions import convert_z_to_t
from uproctest.covariance import create_covariance_estimator, series_noise, spectrum
from uproctest.sample import SamplingDesign

SEEDS = st.integers(0, 2**32 - 1)
pytestmark = pytest.mark.filterwarnings("ignore::uproctest.ThinWindowsWarning")


@settings(max_examples=20, deadline=None, derandomize=True)
@given(SEEDS)
def test_quadratic_forms_match_toeplitz_matrix(seed):
    rng = np.random.default_rng(seed)
    noise = rng.normal(size=60)
    autocovariance = np.correlate(noise, noise, "full")[59:]
    period = np.append([7, 20, 22, 21], rng.integers(60, size=36))
    weights = sparse.csr_array((rng.normal(size=40), period, [0, 1, 4, 12, 40]), (4, 60))
    expected = np.diag(weights.toarray() @ linalg.toeplitz(autocovariance) @ weights.toarray().T)
    assert series_noise._compute_quadratic_forms(weights, autocovariance) == pytest.approx(expected)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(SEEDS)
def test_posterior_matches_separate_regressions(seed):
    rng, count = np.random.default_rng(seed), 16
    transforms = rng.normal(size=count) * np.arange(1, count + 1) ** -rng.random()
    bin_transforms, polynomials = rng.normal(size=(256, count)), rng.normal(size=(3, 256))
    shapes, log_prior = series_noise._tabulate_local_shapes()
    share = rng.uniform(0.05, 1)
    trend_odds = 0.004 / share
    trends = [(polynomials[:1], 1.0)]
    trends += [(polynomials[:2], trend_odds), (polynomials[:3], trend_odds / 2**4)]
    trends += [
        (np.array([polynomials[0], function]), trend_odds * np.exp(prior))
        for functions in shapes
        for function, prior in zip(functions, log_prior, strict=True)
    ]
    columns = [(functions @ bin_transforms, odds) for functions, odds in trends]
    family, weights = spectrum.build_family(count), []
    for density, log_weight in zip(family.density[:, 1:], family.log_weight, strict=True):
        rss = np.array(
            [
                np.linalg.lstsq((c / density**0.5).T, transforms / density**0.5)[1][0]
                for c, _ in columns
            ]
        )
        ratio = sum(
            odds * (rss[0] / own) ** ((count - len(c) - 1) / 2)
            for (c, odds), own in zip(columns, rss, strict=True)
        )
        line_norm = np.linalg.norm(columns[0][0] / density**0.5)
        weights.append(np.exp(log_weight) / line_norm * rss[0] ** ((1 - count) / 2) * ratio)
    posterior = series_noise._compute_posterior(transforms, bin_transforms, polynomials)
    (log_weights,) = posterior.apply_trend_odds(np.array([share])).log_weight
    assert special.softmax(log_weights) == pytest.approx(weights / np.sum(weights))


@settings(max_examples=20, deadline=None, derandomize=True)
@given(SEEDS)
def test_matched_student_has_quantile_of_mixture(seed):
    rng = np.random.default_rng(seed)
    probability, variances = rng.dirichlet(np.ones(4)), rng.lognormal(0, 1, (1, 4))
    tail, zvalue = 0.025, stats.norm.isf(0.025)
    expected = optimize.brentq(
        lambda t: probability @ stats.t.sf(t / variances[0] ** 0.5, 30) - tail, 0, 100
    )
    variance, inverse_df = spectrum.match_student(probability, variances, 1 / 30, share=1.0)
    assert convert_z_to_t(zvalue, inverse_df) * variance**0.5 == pytest.approx(expected, rel=0.01)


def test_model_ends_before_a_season(rng):
    noise = rng.normal(size=(50, 240))
    seasonal = noise + 2 * np.sin(np.arange(240) * np.pi / 6)
    assert np.mean([spectrum.count_cosines(row) == 80 for row in dct(noise)]) > 0.8
    assert {spectrum.count_cosines(row) for row in dct(seasonal)} <= set(range(12, 25))


def draw_inflation_surrogate(rng):
    values = signal.detrend(sm.datasets.macrodata.load_pandas().data["infl"])
    transform = np.fft.rfft(values)
    return np.fft.irfft(transform * np.exp(2j * np.pi * rng.random(len(transform))), len(values))


PERSISTENT_NOISE = {
    "inflation": draw_inflation_surrogate,
    "measurement error": lambda rng: draw_ar1(rng, 240, 0.9) + rng.normal(size=240),
    "season": lambda rng: signal.lfilter([1], [1, *[0] * 11, -0.7], rng.normal(size=480))[240:],
    "repeated years": lambda rng: rng.normal(size=20).repeat(12),
    "interpolated years": lambda rng: np.interp(
        np.arange(240) / 12, range(21), rng.normal(size=21)
    ),
    "lognormal": lambda rng: np.exp(draw_ar1(rng, 240, 0.9)),
}


@pytest.mark.parametrize("method", ["sign", "mean"])
@pytest.mark.parametrize("noise", PERSISTENT_NOISE)
def test_level_with_noise_that_is_no_short_autoregression(noise, method):
    def draw_sample(rng):
        y = PERSISTENT_NOISE[noise](rng)
        return {"x": range(len(y)), "y": y}

    assert simulate_rejection_rate(draw_sample, 60, method=method) <= 0.17


@pytest.mark.parametrize(("method", "length"), [("sign", 80), ("mean", 80), ("mean", 4200)])
def test_level_with_random_walk_across_a_long_gap(method, length):
    def draw_sample(rng):
        time = np.r_[:length, 9 * length : 10 * length]
        return {"x": time, "y": rng.normal(size=10 * length).cumsum()[time], "time": time}

    assert simulate_rejection_rate(draw_sample, 40, method=method) <= 0.15


@pytest.mark.parametrize("options", [{"method": "sign"}, {"quantile": 0.5}])
def test_level_of_convexity_with_steep_drift(options):
    def draw_sample(rng):
        return {"x": range(80), "y": (3 + rng.normal(size=80)).cumsum()}

    assert simulate_rejection_rate(draw_sample, 20, up.test_convexity, **options) <= 0.15


def test_level_with_many_short_series():
    def draw_sample(rng):
        group, time = np.divmod(np.arange(400), 40)
        return {"x": time, "y": draw_ar1(rng, 400, 0.5), "by": group}

    assert simulate_rejection_rate(draw_sample, 30, method="mean") <= 0.1


@pytest.mark.parametrize("method", ["sign", "mean"])
def test_detects_growth_beside_a_growing_season(method, rng):
    time = np.arange(144)
    y = np.exp(time / 100 + 0.15 * np.sin(time * np.pi / 6) + 0.04 * draw_ar1(rng, 144, 0.7))
    assert up.test_monotonicity(time, y, direction="decreasing", method=method, rng=0).reject


@pytest.mark.parametrize("options", [{}, {"controls": np.sin(np.arange(600) ** 2)}])
@pytest.mark.parametrize("test", [up.test_monotonicity, up.test_convexity])
def test_white_noise_has_about_the_independent_standard_errors(test, options, rng):
    y, weights = 1000 * rng.normal(size=600), rng.uniform(1, 2, 600)
    serial, independent = (
        test(range(600), y, method="mean", weights=weights, time=time, rng=0, **options).cells
        for time in (None, False)
    )
    assert 0.95 < np.median(serial.stderr / independent.stderr) < 1.25


def test_summary_states_assumption_and_long_run_variance(rng):
    result = up.test_monotonicity(range(2000), draw_ar1(rng, 2000, 0.7), **FAST_OPTIONS)
    assert 0.5 < result.arrays.resolution_limit.long_run_variance_ratio / (1.7 / 0.3) < 2
    text = normalize_whitespace(str(result.summary()))
    assert "assumed to be no smoother than a random walk" in text
    assert "time=False" in text


@pytest.mark.parametrize("rho", [-0.5, 0, 0.8])
def test_interval_for_a_mean_covers_and_is_not_much_too_long(rho):
    rng, n = np.random.default_rng(0), 400
    covariance = create_covariance_estimator(SamplingDesign(period=np.arange(n, dtype=np.int32)), n)
    series = np.array([draw_ar1(rng, n, rho) for _ in range(300)])
    estimates = [covariance.estimate_covariance_matrix(values[None]) for values in series]
    margins = np.array([stats.t.isf(0.025, df) * matrix.item() ** 0.5 for matrix, df in estimates])
    assert np.mean(np.abs(series.sum(axis=1)) < margins) > 0.92
    assert np.median(margins) < 1.4 * 1.96 * (n * (1 + rho) / (1 - rho)) ** 0.5


@pytest.mark.parametrize("method", ["sign", "mean"])
def test_level_and_power_with_ar1_errors(method):
    def make_design(decrease):
        return lambda rng: {
            "x": range(200),
            "y": draw_ar1(rng, 200, 0.5) - np.linspace(0, decrease, 200),
        }

    assert 0.005 <= simulate_rejection_rate(make_design(0), 200, method=method) <= 0.08
    assert simulate_rejection_rate(make_design(0), 30, method=method, time=False) > 0.2
    assert 0.5 <= simulate_rejection_rate(make_design(1), 80, method=method) <= 0.85


@pytest.mark.parametrize("observed_share", [0.5, 0.8])
def test_level_and_power_with_gaps_in_time(observed_share):
    def draw_sample(decrease, rng):
        time = np.flatnonzero(rng.random(800) < observed_share)
        return {"x": time, "y": draw_ar1(rng, 800, 0.5)[time] - decrease * time / 800, "time": time}

    assert simulate_rejection_rate(lambda rng: draw_sample(0, rng), 40) <= 0.125
    assert simulate_rejection_rate(lambda rng: draw_sample(1, rng), 10) >= 0.8


def test_level_with_random_walk_errors():
    assert (
        simulate_rejection_rate(
            lambda rng: {"x": range(150), "y": rng.normal(size=150).cumsum()}, 100
        )
        <= 0.12
    )


def test_stochastic_test_level_with_persistent_volatility():
    def draw_sample(rng):
        return {"x": range(300), "y": rng.normal(size=300) * np.exp(0.5 * draw_ar1(rng, 300, 0.95))}

    assert simulate_rejection_rate(draw_sample, 50, up.test_stochastic_monotonicity) <= 0.12
    assert (
        simulate_rejection_rate(draw_sample, 50, up.test_stochastic_monotonicity, time=False) > 0.15
    )


UNIT_GRID = np.linspace(0, 1, 200)
CURVES = {
    "line": -UNIT_GRID,
    "step": -1.0 * (UNIT_GRID > 0.5),
    "five steps": -np.floor(4.99 * UNIT_GRID),
    "parabola": (UNIT_GRID - 0.5) ** 2,
    "sine": np.sin(6 * np.pi * UNIT_GRID),
}


@pytest.mark.parametrize("method", ["sign", "mean"])
@pytest.mark.parametrize("curve", CURVES)
@pytest.mark.parametrize("noise", [0.5, 0.03, 0])
def test_strong_violation_is_not_absorbed_by_error_model(method, curve, noise):
    def draw_sample(rng):
        y = CURVES[curve] / CURVES[curve].std() + noise * rng.normal(size=200)
        return {"x": range(200), "y": y}

    assert simulate_rejection_rate(draw_sample, 10, method=method) >= 0.7


def test_sign_test_detects_dip_that_ranks_flatten():
    dip = -2 * np.exp(-200 * (np.linspace(0, 1, 240) - 0.5) ** 2)

    def draw_sample(rng):
        return {"x": range(240), "y": dip + rng.normal(size=240)}

    assert simulate_rejection_rate(draw_sample, 200) >= 0.35


def test_end_of_trough_is_not_taken_for_season():
    transforms = np.ones(240)
    transforms[24:40] = 0.1
    assert spectrum.count_cosines(transforms) == 80
    transforms[40:48] = 5
    assert spectrum.count_cosines(transforms) < 24


def test_jmb_refuses_few_repeated_periods(dip):
    with pytest.raises(ValueError, match=r"at least 20 periods.*got 10"):
        up.test_monotonicity(*dip, time=np.arange(300) % 10, calibration="jmb")
    assert up.test_monotonicity(*dip, time=np.arange(300) % 20, calibration="jmb").nobs == 300

"""Level for bounds, joint nulls, quantiles, treatment effects and groups; power against binsreg."""

import contextlib
import io
import warnings
from functools import partial

import designs
import numpy as np
from scipy import signal, special
from simulate import N_RESAMPLES, SimulationTable, build_columns, make_decision_rule, run_tables

import uproctest as up

ALPHA = 0.05
SHAPE = make_decision_rule(up.test_shape)
BINSREG_RESAMPLES = 999


def add_shape(design, shape, **options):
    """Return ``design`` with the ``shape`` to test and further options added to its arguments."""
    return lambda rng, n: design(rng, n) | {"shape": shape} | options


def make_quantile_design(level, f=np.zeros_like, scale=np.ones_like, noise="normal", x="uniform"):
    """Return a design where the ``level`` quantile of y is f(x), for any ``scale``."""
    quantile_function = {"normal": special.ndtri, "t2": partial(special.stdtrit, 2)}.get(
        noise, lambda u: np.exp(special.ndtri(u))
    )

    def draw_sample(rng, n):
        values = designs.X_SAMPLERS[x](rng, n)
        y = f(values) + scale(values) * (
            quantile_function(rng.random(n)) - quantile_function(level)
        )
        return {"x": values, "y": y, "quantile": level}

    return draw_sample


def make_ordinal_design(cumulative_probabilities, x="uniform"):
    """Return a design where y counts the ``cumulative_probabilities`` below a uniform draw."""

    def draw_sample(rng, n):
        values, u = designs.X_SAMPLERS[x](rng, n), rng.random(n)
        return {"x": values, "y": sum(1.0 * (u > p) for p in cumulative_probabilities(values))}

    return draw_sample


def evaluate_nonlinear_baseline(x):
    return 4 * np.sin(7 * x) + 3 * x * x


def compute_linear_propensity(x):
    return 0.15 + 0.6 * np.clip(x, 0, 1)


def compute_constant_propensity(x):
    return 0.5 + 0 * x


def make_trial_design(
    effect=np.ones_like,
    baseline=evaluate_nonlinear_baseline,
    propensity=compute_linear_propensity,
    noise="normal",
    x="uniform",
):
    def draw_sample(rng, n):
        values = designs.X_SAMPLERS[x](rng, n)
        treated = rng.random(n) < propensity(values)
        y = baseline(values) + treated * effect(values) + designs.NOISE_SAMPLERS[noise](rng, values)
        return {"x": values, "y": y, "treatment": treated}

    return draw_sample


def make_group_design(group_count):
    """Return a design where groups with larger x have lower, noisier y, so pooled y decreases."""

    def draw_sample(rng, n):
        g = np.floor(group_count * rng.random(n) ** 1.5)
        x = rng.random(n) * (1 + g / group_count) + g / group_count
        return {"x": x, "y": (1 + 2 * g / group_count) * rng.normal(size=n) - 3 * g, "by": g}

    return draw_sample


def evaluate_ramp(x, start, stop):
    return np.clip(x, start, stop) - start


UNIT_SLOPE = up.Bound(1, lower=0, upper=1)


def make_forecast_design(a, b):
    def draw_sample(rng, n):
        p = rng.beta(a, b, n)
        return {"x": p, "y": (rng.random(n) < p) - p}

    return draw_sample


def add_clusters(design, cluster_size, cluster_level_columns=()):
    """Add cluster effects to y. ``cluster_level_columns`` are constant within clusters."""

    def draw_sample(rng, n):
        cluster_count = max(25, n // cluster_size)
        cluster = rng.integers(cluster_count, size=n)
        data = design(rng, n)
        data |= {name: data[name][cluster] for name in cluster_level_columns}
        return data | {"y": data["y"] + rng.normal(size=cluster_count)[cluster], "cluster": cluster}

    return draw_sample


def add_weights(design):
    return lambda rng, n: design(rng, n) | {"weights": rng.lognormal(0, 0.8, n)}


def make_confounded_design(use_fixed_effects):
    def draw_sample(rng, n):
        x, level = rng.random(n), rng.integers(n // 8, size=n)
        z = np.sin(level) if use_fixed_effects else rng.normal(size=n)
        treated = z * (0.5 + x) + rng.normal(size=n) > 0
        y = evaluate_nonlinear_baseline(x) + 2 * z + rng.normal(size=n)
        return {
            "x": x,
            "y": y,
            "treatment": treated,
            "controls": level.astype(str) if use_fixed_effects else z,
        }

    return draw_sample


def make_series_design(level, rho=0.0, volatility=0.0):
    """Return a series with a constant quantile, and AR(1) noise or AR(1) log volatility."""

    def draw_ar1(rng, n, rho):
        return signal.lfilter([np.sqrt(1 - rho**2)], [1, -rho], rng.normal(size=n + 99))[99:]

    def draw_sample(rng, n):
        y = draw_ar1(rng, n, rho) * np.exp(volatility * draw_ar1(rng, n, 0.9))
        return {"x": np.arange(n), "y": y, "quantile": level}

    return draw_sample


def make_panel_design(wave_count, **design_columns):
    """Return a panel with person effects, wave effects and a time-invariant treatment."""

    def draw_sample(rng, n):
        person, wave = np.divmod(np.arange(n), wave_count)
        y = rng.normal(size=n)[person] + 3 * rng.normal(size=n)[wave] + rng.normal(size=n)
        columns = {"person": person, "wave": wave}
        data = {"x": wave, "y": y, "treatment": person % 3 == 0}
        return data | {option: columns[name] for option, name in design_columns.items()}

    return draw_sample


def compute_sixfold_scale(x):
    return 1 + 5 * x


ZERO = np.zeros_like
RANDOMIZED_TRIAL = make_trial_design(ZERO, ZERO, compute_constant_propensity)
BOUND_NULLS = {
    "slope on the lower bound": add_shape(designs.make_curve_design(ZERO), UNIT_SLOPE),
    "slope on the upper bound": add_shape(designs.make_curve_design(lambda x: x), UNIT_SLOPE),
    "on each in turn": add_shape(
        designs.make_curve_design(lambda x: evaluate_ramp(x, 0.3, 0.7), 0.01), UNIT_SLOPE
    ),
    "upper, lognormal x and noise": add_shape(
        designs.make_curve_design(lambda x: x, 1, "lognormal", "lognormal"), UNIT_SLOPE
    ),
    "curvature on its bound": add_shape(designs.make_curve_design(np.square), up.Bound(2, 2, 2)),
    "a parabola's third derivative": add_shape(
        designs.make_curve_design(np.square, x="lognormal"), up.Bound(3, 0, 0)
    ),
    "flat, increasing and concave": add_shape(
        designs.make_curve_design(ZERO), ["increasing", "concave"]
    ),
    "zero, skewed noise": add_shape(designs.make_curve_design(ZERO, noise="skew × x"), "zero"),
    "a forecast, Beta(.3, .3)": add_shape(make_forecast_design(0.3, 0.3), "zero"),
    "a forecast, Beta(1, 30)": add_shape(make_forecast_design(1, 30), "zero"),
    "the same, nonnegative": add_shape(make_forecast_design(1, 30), "nonnegative"),
    "3 groups": add_shape(make_group_design(3), "increasing"),
    "10 groups": add_shape(make_group_design(10), "increasing"),
    "10 groups, signs": add_shape(make_group_design(10), "increasing", method="sign"),
    "3 groups, clusters across": add_shape(add_clusters(make_group_design(3), 10), "constant"),
}
QUANTILE_NULLS = {
    "median": add_shape(make_quantile_design(0.5), "increasing"),
    "0.9": add_shape(make_quantile_design(0.9), "increasing"),
    "0.99, constant": add_shape(make_quantile_design(0.99), "constant"),
    "median, spread × 6": add_shape(
        make_quantile_design(0.5, scale=compute_sixfold_scale), "increasing"
    ),
    "0.9, spread × 6": add_shape(
        make_quantile_design(0.9, scale=compute_sixfold_scale), "increasing"
    ),
    "0.1, spread × 6": add_shape(
        make_quantile_design(0.1, scale=compute_sixfold_scale), "increasing"
    ),
    "0.75, spread jumps × 6": add_shape(
        make_quantile_design(0.75, scale=lambda x: 1 + 5 * (x > 0.3)), "constant"
    ),
    "0.9 jumps": add_shape(make_quantile_design(0.9, lambda x: 3.0 * (x > 0.5)), "increasing"),
    "median, linear, spread × 6": add_shape(
        make_quantile_design(0.5, lambda x: x, compute_sixfold_scale), "linear"
    ),
    "0.9, convex, lognormal x": add_shape(
        make_quantile_design(0.9, lambda x: x, x="lognormal"), "convex"
    ),
    "0.9, concave, spread × 6": add_shape(
        make_quantile_design(0.9, scale=compute_sixfold_scale), "concave"
    ),
    "0.95, zero": add_shape(make_quantile_design(0.95), "zero"),
    "0.25, slope on its bound": add_shape(
        make_quantile_design(0.25, lambda x: x, x="5 values"), UNIT_SLOPE
    ),
    "three quantiles": add_shape(
        designs.make_curve_design(ZERO), "increasing", quantile=[0.1, 0.5, 0.9]
    ),
    "ordinal, shares move": add_shape(
        make_ordinal_design(lambda x: (0.05 + 0.44 * x, 0.51 + 0.4 * x)), "constant", quantile=0.5
    ),
    "ordinal, on the edge": add_shape(
        make_ordinal_design(lambda x: (0.25, 0.5, 0.75)), "increasing", quantile=0.5
    ),
    "binary x and y, on the edge": add_shape(
        make_ordinal_design(lambda x: (0.5 + 0.4 * x,), "binary"), "increasing", quantile=0.5
    ),
    "ordinal, convex": add_shape(
        make_ordinal_design(lambda x: (0.49 - 1.8 * (x - 0.5) ** 2, 0.5)), "convex", quantile=0.5
    ),
    "0.9, weights": add_shape(
        add_weights(make_quantile_design(0.9, scale=compute_sixfold_scale)), "constant"
    ),
    "0.9, clusters": add_shape(add_clusters(make_quantile_design(0.9), 10, ["x"]), "increasing"),
    "median, a series": add_shape(make_series_design(0.5, rho=0.6), "increasing"),
    "0.9, a volatile series": add_shape(make_series_design(0.9, volatility=0.7), "increasing"),
}
EFFECT_NULLS = {
    "constant, curved baseline": add_shape(make_trial_design(), "constant"),
    "the same, increasing": add_shape(make_trial_design(), "increasing"),
    "the same, linear": add_shape(make_trial_design(), "linear"),
    "none, steep baseline": add_shape(
        make_trial_design(ZERO, lambda x: 30 * evaluate_nonlinear_baseline(x)), "zero"
    ),
    "none, all jumps at once": add_shape(
        make_trial_design(ZERO, lambda x: 20.0 * (x > 0.5), lambda x: 0.15 + 0.6 * (x > 0.5)),
        "nonpositive",
    ),
    "a step": add_shape(make_trial_design(lambda x: 3.0 * (x > 0.5)), "increasing"),
    "a line, lognormal x": add_shape(
        make_trial_design(lambda x: 3 * x, np.sqrt, x="lognormal"), "linear"
    ),
    "none, 5 values of x": add_shape(make_trial_design(ZERO, x="5 values"), "zero"),
    "none, lognormal noise": add_shape(make_trial_design(ZERO, noise="lognormal"), "nonpositive"),
    "none, rare events": add_shape(make_trial_design(ZERO, ZERO, noise="binary"), "zero"),
    "none, 5% treated": add_shape(
        make_trial_design(ZERO, propensity=lambda x: 0.05 + 0 * x), "zero"
    ),
    "the same, 5 values, skewed": add_shape(
        make_trial_design(ZERO, ZERO, lambda x: 0.05 + 0 * x, "exponential", "5 values"), "zero"
    ),
    "none, weights": add_shape(add_weights(make_trial_design(ZERO)), "zero"),
    "none, clusters are treated": add_shape(
        add_clusters(RANDOMIZED_TRIAL, 10, ["treatment"]), "zero"
    ),
    "the same, a tenth of them": add_shape(
        add_clusters(make_trial_design(ZERO, ZERO, lambda x: 0.1 + 0 * x), 10, ["treatment"]),
        "zero",
    ),
    "half of them, x too": add_shape(add_clusters(RANDOMIZED_TRIAL, 5, ["treatment", "x"]), "zero"),
    "parallel trends": add_shape(make_panel_design(8, cluster="person"), "constant"),
    "the same, in time": add_shape(make_panel_design(8, cluster="person", time="wave"), "constant"),
    "none, a confounder": add_shape(make_confounded_design(use_fixed_effects=False), "zero"),
    "none, fixed effects": add_shape(make_confounded_design(use_fixed_effects=True), "zero"),
}

BOUND_ALTERNATIVES = {
    "slope 1.35": add_shape(designs.make_curve_design(lambda x: 1.35 * x, 1), UNIT_SLOPE),
    "slope -0.35": add_shape(designs.make_curve_design(lambda x: -0.35 * x, 1), UNIT_SLOPE),
    "x², steep at the end": add_shape(designs.make_curve_design(np.square, 0.3), UNIT_SLOPE),
    "a jump of 0.5": add_shape(
        designs.make_curve_design(lambda x: 0.5 * x + 0.5 * (x > 0.6), 0.5), UNIT_SLOPE
    ),
    "a steep stretch": add_shape(
        designs.make_curve_design(lambda x: 3 * evaluate_ramp(x, 0.3, 0.5), 0.5), UNIT_SLOPE
    ),
    "a wave": add_shape(
        designs.make_curve_design(lambda x: 0.5 * x + 0.15 * np.sin(12 * x), 0.3), UNIT_SLOPE
    ),
    "slope 1.35, t3 noise": add_shape(
        designs.make_curve_design(lambda x: 1.35 * x, 0.6, "t3"), UNIT_SLOPE
    ),
    "level, a dip below 0": add_shape(
        designs.make_curve_design(
            lambda x: 0.3 - 0.8 * designs.compute_gaussian_bump(x, 0.4, 100), 1
        ),
        up.Bound(0, lower=0),
    ),
    "level, a trend past 1": add_shape(
        designs.make_curve_design(lambda x: 1.35 * x, 1), up.Bound(0, upper=1)
    ),
    "curvature 5, at most 2": add_shape(
        designs.make_curve_design(lambda x: 2.5 * x * x, 1), up.Bound(2, upper=2)
    ),
}
QUANTILE_ALTERNATIVES = {
    "0.9 of (1.5 - 0.7x) e": add_shape(
        make_quantile_design(0.9, lambda x: 1.2816 * (1.5 - 0.7 * x), lambda x: 1.5 - 0.7 * x),
        "increasing",
    ),
    "0.1 of (0.8 + 0.7x) e": add_shape(
        make_quantile_design(0.1, lambda x: -1.2816 * (0.8 + 0.7 * x), lambda x: 0.8 + 0.7 * x),
        "increasing",
    ),
    "median falls": add_shape(make_quantile_design(0.5, lambda x: -0.5 * x), "increasing"),
    "median falls, t2": add_shape(
        make_quantile_design(0.5, lambda x: -0.6 * x, noise="t2"), "increasing"
    ),
    "median dips": add_shape(
        make_quantile_design(0.5, lambda x: x - 1.3 * designs.compute_gaussian_bump(x, 0.5, 100)),
        "increasing",
    ),
    "0.75 turns down": add_shape(
        make_quantile_design(0.75, lambda x: x - 5 * evaluate_ramp(x, 0.7, 1)), "increasing"
    ),
    "0.25 drops, lognormal": add_shape(
        make_quantile_design(0.25, lambda x: 0.2 * x - 0.35 * (x > 0.4), noise="lognormal"),
        "increasing",
    ),
    "median waves": add_shape(
        make_quantile_design(0.5, lambda x: 0.35 * np.sin(12 * x)), "increasing"
    ),
    "median is concave": add_shape(make_quantile_design(0.5, lambda x: -2.2 * x * x), "convex"),
    "0.9 passes 1": add_shape(make_quantile_design(0.9, lambda x: 1.7 * x), up.Bound(0, upper=1)),
}
EFFECT_ALTERNATIVES = {
    "hurts all": add_shape(
        make_trial_design(lambda x: -0.25 + 0 * x, np.sin, compute_constant_propensity),
        "nonnegative",
    ),
    "hurts at low x": add_shape(
        make_trial_design(lambda x: 2 * x - 0.9, np.sin, compute_constant_propensity), "nonnegative"
    ),
    "hurts in a band": add_shape(
        make_trial_design(
            lambda x: 0.3 - 1.4 * designs.compute_gaussian_bump(x, 0.5, 60),
            np.sin,
            compute_constant_propensity,
        ),
        "nonnegative",
    ),
    "hurts at high x, curved": add_shape(
        make_trial_design(lambda x: 0.3 - 1.0 * (x > 0.75)), "nonnegative"
    ),
    "falls": add_shape(
        make_trial_design(lambda x: -0.9 * x, np.sin, compute_constant_propensity), "increasing"
    ),
    "falls, curved": add_shape(make_trial_design(lambda x: -1.0 * x), "increasing"),
    "rises, then falls": add_shape(
        make_trial_design(lambda x: -7 * (x - 0.5) ** 2, np.sin, compute_constant_propensity),
        "increasing",
    ),
    "drops, t3": add_shape(
        make_trial_design(lambda x: -1.0 * (x > 0.5), np.sin, noise="t3"), "increasing"
    ),
    "varies": add_shape(
        make_trial_design(lambda x: 0.5 * np.sin(9 * x), np.sin, compute_constant_propensity),
        "constant",
    ),
    "is concave": add_shape(
        make_trial_design(lambda x: -4 * x * x, np.sin, compute_constant_propensity), "convex"
    ),
}
JOINT = ["increasing", "concave"]
JOINT_ALTERNATIVES = {
    "falls": designs.make_curve_design(lambda x: -0.45 * x, 1),
    "convex": designs.make_curve_design(lambda x: 1.7 * x * x, 1),
    "both": designs.make_curve_design(lambda x: 1.2 * (x - 0.6) ** 2, 1),
    "dips": designs.make_curve_design(
        lambda x: np.sqrt(x) - 0.8 * designs.compute_gaussian_bump(x, 0.5, 100), 1
    ),
    "jumps": designs.make_curve_design(lambda x: 0.9 * (x > 0.6), 1),
}

NAMED_BOUNDS = {
    "increasing": up.Bound(1, lower=0),
    "constant": up.Bound(1, 0, 0),
    "convex": up.Bound(2, lower=0),
    "nonnegative": up.Bound(0, lower=0),
}


def compute_binsreg_pvalue(data, seed, draws=BINSREG_RESAMPLES):
    """Return the p-value of `binstest` or `binspwc`, Bonferroni-adjusted; NaN on failure."""
    from binsreg import binspwc, binstest

    bound = NAMED_BOUNDS.get(data["shape"], data["shape"])
    options = {"deriv": bound.derivative, "nsims": draws, "simsseed": seed}
    if "quantile" in data:
        options |= {"estmethod": "qreg", "quantile": data["quantile"]}
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        try:
            if "treatment" in data:
                sides = "r" if bound.upper is None else "two-sided"
                by = data["treatment"].astype(int)
                pvalues = [binspwc(data["y"], data["x"], by=by, testtype=sides, **options).pval]
            else:
                lower, upper = (None if b is None else [b] for b in (bound.lower, bound.upper))
                result = binstest(
                    data["y"], data["x"], testshaper=lower, testshapel=upper, **options
                )
                side_results = ((result.testshapeR, lower), (result.testshapeL, upper))
                pvalues = [side_result.pval for side_result, value in side_results if value]
            return len(pvalues) * min(float(np.ravel(pvalue)[0]) for pvalue in pvalues)
        except Exception as error:
            if type(error) is not Exception:  # binsreg raises Exception if bin selection fails
                raise
            return np.nan


def run_binsreg_test(data, rng):
    return compute_binsreg_pvalue(data, int(rng.integers(2**31))) <= ALPHA


def run_bonferroni_test(data, rng):
    results = (
        up.test_shape(**data, shape=s, n_resamples=N_RESAMPLES, rng=rng, n_jobs=1) for s in JOINT
    )
    return min(result.pvalue for result in results) <= ALPHA / len(JOINT)


def build_power_table(title, named_designs):
    return SimulationTable(
        title,
        named_designs,
        build_columns([500], uproctest=SHAPE, binsreg=run_binsreg_test),
        400,
        has_mean_row=True,
    )


def build_level_table(title, named_designs):
    return SimulationTable(
        title, named_designs, {f"n = {n:,}": (SHAPE, n) for n in (200, 1000)}, 400
    )


TABLES = {
    "bound-level": build_level_table("Level for bounds, joint nulls and groups", BOUND_NULLS),
    "quantile-level": build_level_table("Level for quantiles", QUANTILE_NULLS),
    "treatment-level": build_level_table("Level for treatment effects", EFFECT_NULLS),
    "bound-power": build_power_table("Power against bounds", BOUND_ALTERNATIVES),
    "quantile-power": build_power_table("Power for quantiles", QUANTILE_ALTERNATIVES),
    "treatment-power": build_power_table("Power for treatment effects", EFFECT_ALTERNATIVES),
    "joint-power": SimulationTable(
        "Power against “increasing and concave”",
        JOINT_ALTERNATIVES,
        build_columns(
            [500],
            joint=make_decision_rule(up.test_shape, shape=JOINT),
            Bonferroni=run_bonferroni_test,
        ),
        400,
        has_mean_row=True,
    ),
}

if __name__ == "__main__":
    run_tables(TABLES, __doc__)

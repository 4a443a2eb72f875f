"""Confidence bands, peak tests, confidence intervals and confirmations, with baseline methods."""

import contextlib
import io
import time
import warnings
from functools import partial

import designs
import numpy as np
from scipy import signal, stats
from simulate import N_RESAMPLES, SimulationTable, run_tables

import uproctest as up

COMMON_OPTIONS = {"n_resamples": N_RESAMPLES, "n_jobs": 1}
INTERIOR_RANGE = (0.05, 0.95)  # the range of x on which binsreg's band is evaluated


def run_without_warnings(function, data, rng, **options):
    arguments = {name: value for name, value in data.items() if name != "truth"}
    with warnings.catch_warnings(action="ignore", category=up.ThinWindowsWarning):
        return function(**arguments, **options, **COMMON_OPTIONS, rng=rng)


# Designs


def make_known_mean_design(f, noise="normal", scale=0.3, x="uniform", **extra):
    """Return a design whose samples include E[y | x] as a function under the key ``truth``."""
    noise_mean = {"lognormal": np.exp(0.5), "exponential": 1.0}.get(noise, 0.0)

    def draw_sample(rng, n):
        values = designs.X_SAMPLERS[x](rng, n)
        data = {"x": values, "truth": f} | extra
        if noise == "binary":
            return data | {"y": rng.random(n) < f(values)}
        if noise == "clusters":
            cluster = rng.integers(40, size=n)
            cluster_effects = rng.normal(size=(2, 40))[:, cluster]
            e = (
                0.7 * rng.normal(size=n)
                + 0.5 * cluster_effects[0]
                + cluster_effects[1] * (values - 0.5)
            )
            return data | {"y": f(values) + scale * e, "cluster": cluster}
        if noise == "time":
            values = np.arange(n) / n
            e = signal.lfilter([np.sqrt(0.75)], [1, -0.5], rng.normal(size=n + 50))[50:]
            return data | {"x": values, "y": f(values) + scale * e, "time": np.arange(n)}
        if noise == "controls":
            z, weights = values - 0.5 + rng.normal(size=n), rng.lognormal(0, 0.5, n)
            y = f(values) + z + scale * rng.normal(size=n)
            return data | {"y": y, "controls": z, "weights": weights}
        return data | {
            "y": f(values) + scale * (designs.NOISE_SAMPLERS[noise](rng, values) - noise_mean)
        }

    return draw_sample


INCREASING = {
    "flat": lambda x: 0 * x,
    "line": lambda x: x,
    "step": lambda x: 1.0 * (x > 0.5),
    "kink": lambda x: 2 * np.maximum(x - 0.5, 0),
    "logistic": lambda x: 1 / (1 + np.exp(-30 * (x - 0.5))),
}
CONVEX = {"line": lambda x: x, "V": lambda x: 2 * abs(x - 0.5), "parabola": lambda x: x * x}
DIFFICULT_NOISES = ("lognormal", "V scale", "skew × x", "clusters", "time", "controls")
NORMAL_NOISE_BANDS = {
    name: make_known_mean_design(f, shape="increasing") for name, f in INCREASING.items()
}
BANDS = NORMAL_NOISE_BANDS | {
    f"{name}, {noise}": make_known_mean_design(INCREASING[name], noise, shape="increasing")
    for name in ("flat", "step")
    for noise in DIFFICULT_NOISES
}
BANDS |= {
    "flat, 5% binary": make_known_mean_design(lambda x: 0.05 + 0 * x, "binary", shape="increasing"),
    "step, binary": make_known_mean_design(
        lambda x: 0.1 + 0.5 * (x > 0.5), "binary", shape="increasing"
    ),
    "line, 5 values x": make_known_mean_design(
        INCREASING["line"], x="5 values", shape="increasing"
    ),
    "kink, increasing and convex": make_known_mean_design(
        INCREASING["kink"], shape=["increasing", "convex"]
    ),
}
BANDS |= {
    f"{shape or 'bins'}: {name}, {noise}": make_known_mean_design(f, noise, shape=shape)
    for shape, name, f in (
        ("unimodal", "flat", INCREASING["flat"]),
        ("u-shaped", "ditch", lambda x: -1.0 * (abs(x - 0.5) < 0.2)),
        (None, "flat", INCREASING["flat"]),
    )
    for noise in ("normal", "lognormal", "clusters", "time")
}
BANDS |= {
    f"{shape or 'bins'}: {name}, median, {noise}": make_known_mean_design(
        f, noise, shape=shape, quantile=0.5
    )
    for shape, name, f in (
        ("increasing", "step", INCREASING["step"]),
        ("convex", "V", CONVEX["V"]),
        (None, "flat", INCREASING["flat"]),
    )
    for noise in ("normal", "clusters", "time")
}
BANDS |= {
    f"flat, 0.9 quantile, {noise}": make_known_mean_design(
        lambda x: 0 * x,
        noise,
        shape="increasing",
        quantile=0.9,
        truth=partial(np.full_like, fill_value=level),
    )
    for noise, level in (
        ("normal", 0.3 * stats.norm.ppf(0.9)),
        ("exponential", 0.3 * (np.log(10) - 1)),
    )
}
BANDS |= {f"convex {name}": make_known_mean_design(f, shape="convex") for name, f in CONVEX.items()}
BANDS |= {
    f"convex line, {e}": make_known_mean_design(CONVEX["line"], e, shape="convex")
    for e in DIFFICULT_NOISES
}

SINGLE_PEAKS = {
    "-5(x - .5)²": designs.make_curve_design(lambda x: -5 * (x - 0.5) ** 2, 1),
    "-8(x - .7)²": designs.make_curve_design(lambda x: -8 * (x - 0.7) ** 2, 1),
    "min(4x, 1.56 - 1.2x)": designs.make_curve_design(
        lambda x: np.minimum(4 * x, 1.56 - 1.2 * x), 1
    ),
}
NO_PEAK = {
    "flat": lambda x: 0 * x,
    "log(.01 + x)": lambda x: np.log(0.01 + x),
    "steep, then flat": lambda x: 20 * np.minimum(x, 0.2),
    "flat, then a drop": lambda x: -4.0 * (x > 0.8),
    "a step up": lambda x: 4.0 * (x > 0.5),
    "valley": lambda x: 10 * (x - 0.5) ** 2,
    "flat, ditch, flat": lambda x: -5.0 * (abs(x - 0.5) < 0.08),
}
PEAKS = SINGLE_PEAKS | {
    f"no peak: {name}": designs.make_curve_design(f, 1) for name, f in NO_PEAK.items()
}
PEAKS |= {
    f"no peak: {name}, {noise}": make_known_mean_design(NO_PEAK[name], noise, 1)
    for name, noise in (
        ("flat, ditch, flat", "lognormal"),
        ("flat, ditch, flat", "clusters"),
        ("steep, then flat", "time"),
    )
}


def make_peak_design(f, peak_location, scale, x="uniform"):
    draw_sample = designs.make_curve_design(f, scale, x=x)
    return lambda rng, n: draw_sample(rng, n) | {"truth": peak_location}


SMOOTH_PEAKS = {
    "-5(x - .5)²": make_peak_design(lambda x: -5 * (x - 0.5) ** 2, 0.5, 1),
    "-8(x - .7)²": make_peak_design(lambda x: -8 * (x - 0.7) ** 2, 0.7, 1),
    "14x exp(-5x)": make_peak_design(lambda x: 14 * x * np.exp(-5 * x), 0.2, 0.3),
    "27x exp(-10x)": make_peak_design(lambda x: 27 * x * np.exp(-10 * x), 0.1, 0.2),
    "sin(πx³)": make_peak_design(lambda x: np.sin(np.pi * x**3), 0.5 ** (1 / 3), 0.3),
    "√x - x": make_peak_design(lambda x: np.sqrt(x) - x, 0.25, 0.1),
    "a narrow bell": make_peak_design(
        lambda x: designs.compute_gaussian_bump(x, 0.4, 50), 0.4, 0.5
    ),
    "-log²x, lognormal x": make_peak_design(lambda x: -(np.log(x) ** 2), 1.0, 1, "lognormal"),
}
SMOOTH_PEAKS |= {
    f"kink: {name}, noise of SD {scale}": make_peak_design(f, location, scale)
    for name, f, location in (
        ("min(4x, 1.56 - 1.2x)", lambda x: np.minimum(4 * x, 1.56 - 1.2 * x), 0.3),
        ("min(x, 7 - 9x)", lambda x: np.minimum(x, 7 - 9 * x), 0.7),
        ("min(8x², 2 exp(1 - 2x))", lambda x: np.minimum(8 * x * x, 2 * np.exp(1 - 2 * x)), 0.5),
    )
    for scale in (0.1, 0.5)
}


def make_step_design(increments, noise="normal", paired=False):
    def draw_sample(rng, n):
        means = np.cumsum([0, *increments])
        x = np.arange(n) % len(means)
        y = means[x] + designs.NOISE_SAMPLERS[noise](rng, x / x.max())
        if paired:
            table = y[: n - n % len(means)].reshape(-1, len(means))
            return {"x": np.arange(len(means)), "y": table + 3 * rng.normal(size=(len(table), 1))}
        return {"x": x, "y": y}

    return draw_sample


def evaluate_steps_with_plateau(x):
    return np.array([0.0, 1, 1, 2, 3])[np.minimum(5 * x + 1e-9, 4).astype(int)]


STEPS = {
    f"one flat step, {noise} noise": make_step_design([5, 0, 5, 5], noise)
    for noise in ("normal", "lognormal", "rising skew", "step scale", "binary")
}
STEPS |= {
    "one flat step, wide table": make_step_design([5, 0, 5, 5], paired=True),
    "one flat step, clusters": make_known_mean_design(
        evaluate_steps_with_plateau, "clusters", x="5 values"
    ),
    "one flat step, time": make_known_mean_design(evaluate_steps_with_plateau, "time", steps=5),
    "one step falls": make_step_design([5, -0.05, 5, 5, 5, 5, 5, 5, 5]),
    "all flat": make_step_design([0, 0, 0, 0]),
    "all rise by 0.5": make_step_design([0.5] * 4),
}


# Bands


def compute_fit_shape_band(data, rng):
    curve = run_without_warnings(up.fit_shape, data, rng).curve
    return curve.x, curve.lower, curve.upper


def fit_binsreg(x, y, **options):
    from binsreg import binsreg

    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        return binsreg(y, x, cb=True, noplot=True, **options)


def compute_binsreg_band(data, rng):
    result = fit_binsreg(data["x"], data["y"], nsims=N_RESAMPLES, simsseed=int(rng.integers(2**31)))
    band = result.data_plot[0].cb.dropna(subset=["cb_l", "cb_r"])
    band = band[band.x.between(*INTERIOR_RANGE)]
    return band.x, band.cb_l, band.cb_r


def check_band_coverage(compute_band, data, rng):
    """Return whether the band covers the true curve. A missing band counts as non-coverage."""
    x, lower, upper = compute_band(data, rng)
    return ((lower <= data["truth"](x)) & (data["truth"](x) <= upper)).all()


def compute_band_width(compute_band, data, rng):
    """Return the band's median width. A missing band has infinite width."""
    _, lower, upper = compute_band(data, rng)
    return np.median((upper - lower).fillna(np.inf))


def time_fit(fit, data, rng):
    fit(data["x"][:20_000], data["y"][:20_000])  # warm-up
    start = time.perf_counter()
    fit(data["x"], data["y"])
    return time.perf_counter() - start


def fit_curve(shape, x, y):
    return up.fit_shape(x, y, shape).curve


# Peaks


def detect_peak(method, data, rng):
    return run_without_warnings(up.shape_map, data, rng, method=method).peak_pvalue <= 0.05


def run_lind_mehlum_test(data, rng):
    """Lind and Mehlum (2010): a fitted parabola must increase at min(x) and decrease at max(x)."""
    x, y = data["x"], data["y"]
    design = np.vander(x, 3, increasing=True)
    inverse = np.linalg.inv(design.T @ design)
    beta = inverse @ design.T @ y
    variance = np.sum((y - design @ beta) ** 2) / (len(x) - 3)
    slopes = np.array([[0, 1, 2 * x.min()], [0, -1, -2 * x.max()]])
    t = slopes @ beta / np.sqrt(variance * np.diag(slopes @ inverse @ slopes.T))
    return t.min() > stats.t.ppf(0.95, len(x) - 3)


def condition_on_detected_peak(design):
    """Return a sampler of (detected peak, true location) that redraws until it detects one."""

    def draw_sample(rng, n):
        while True:
            data = design(rng, n)
            points = run_without_warnings(up.shape_map, data, rng).turning_points.query(
                "kind == 'peak'"
            )
            if len(points):
                return next(points.itertuples()), data["truth"]

    return draw_sample


def check_peak_coverage(detection, rng):
    peak, true_location = detection
    return peak.smooth_min <= true_location <= peak.smooth_max


def compute_relative_length(detection, rng):
    peak, _ = detection
    return (peak.smooth_max - peak.smooth_min) / (peak.x_max - peak.x_min)


# Confidence intervals and steps


def check_simultaneous_coverage(test, options, data, rng):
    """The designs are linear, so every cell has the same slope and zero second derivative."""
    cells = run_without_warnings(test, data, rng, **options).cells
    true_value = 0.0 if test is up.test_convexity else data["truth"](1.0) - data["truth"](0.0)
    return ((cells.ci_low <= true_value) & (true_value <= cells.ci_high)).all()


def is_confirmed(field, data, rng):
    return getattr(run_without_warnings(up.confirm_monotonicity, data, rng), field) <= 0.05


TABLES = {
    "bands": SimulationTable(
        "Coverage of the 95% band, n = 500",
        BANDS,
        {"fit_shape": (partial(check_band_coverage, compute_fit_shape_band), 500)},
        80,
    ),
    "widths": SimulationTable(
        "Bands beside binsreg's: coverage, and median width. n = 500, noise of SD 0.3",
        NORMAL_NOISE_BANDS,
        {
            "width": (partial(compute_band_width, compute_fit_shape_band), 500),
            "binsreg's width": (partial(compute_band_width, compute_binsreg_band), 500),
            "binsreg's coverage": (partial(check_band_coverage, compute_binsreg_band), 500),
        },
        20,
    ),
    "fit-speed": SimulationTable(
        "Seconds for a fit and its band, n = 1,000,000",
        {"parabola": make_known_mean_design(CONVEX["parabola"])},
        {
            "increasing": (partial(time_fit, partial(fit_curve, "increasing")), 10**6),
            "convex": (partial(time_fit, partial(fit_curve, "convex")), 10**6),
            "binsreg": (partial(time_fit, fit_binsreg), 10**6),
        },
        1,
    ),
    "peaks": SimulationTable(
        "How often a peak is found at the 5% level, n = 200, noise of SD 1",
        PEAKS,
        {
            "sign": (partial(detect_peak, "sign"), 200),
            "mean": (partial(detect_peak, "mean"), 200),
            "Lind and Mehlum": (run_lind_mehlum_test, 200),
        },
        150,
    ),
    "places": SimulationTable(
        "The smooth interval of a peak: coverage, and length over that of the other. n = 500",
        {name: condition_on_detected_peak(design) for name, design in SMOOTH_PEAKS.items()},
        {"coverage": (check_peak_coverage, 500), "length": (compute_relative_length, 500)},
        100,
    ),
    "limits": SimulationTable(
        "How often the 95% limits of all cells hold at once, on a line, n = 500",
        {
            noise: make_known_mean_design(INCREASING["line"], noise)
            for noise in ("normal", *DIFFICULT_NOISES)
        },
        {
            "slope": (
                partial(check_simultaneous_coverage, up.test_monotonicity, {"method": "mean"}),
                500,
            ),
            "curvature": (partial(check_simultaneous_coverage, up.test_convexity, {}), 500),
        },
        60,
    ),
    "steps": SimulationTable(
        "How often a rise is confirmed at the 5% level, n = 500",
        STEPS,
        {
            "pvalue": (partial(is_confirmed, "pvalue"), 500),
            "mr_pvalue": (partial(is_confirmed, "mr_pvalue"), 500),
        },
        250,
    ),
}

if __name__ == "__main__":
    run_tables(TABLES, __doc__, lowest=("bands", "places", "limits"))

"""Simulated designs. Each maps a generator and a sample size to the arguments of a test."""

import numpy as np


def compute_normal_pdf(u):
    return np.exp(-(u**2) / 2) / np.sqrt(2 * np.pi)


def compute_gaussian_bump(x, center, sharpness):
    return np.exp(-sharpness * (x - center) ** 2)


X_SAMPLERS = {
    "uniform": lambda rng, n: rng.random(n),
    "wide": lambda rng, n: rng.uniform(-1, 1, n),
    "normal": lambda rng, n: rng.normal(0.5, 0.25, n),
    "lognormal": lambda rng, n: rng.lognormal(size=n),
    "binary": lambda rng, n: (rng.random(n) < 0.3) * 1.0,
    "5 values": lambda rng, n: rng.integers(5, size=n) / 4,
    "20 values": lambda rng, n: rng.integers(20, size=n) / 19,
    "counts": lambda rng, n: rng.poisson(2, n) / 5,
    "half zero": lambda rng, n: rng.random(n) * (rng.random(n) < 0.5),
    "heaped": lambda rng, n: np.where(
        rng.random(n) < 0.85, rng.integers(5, size=n) / 4, rng.random(n)
    ),
    "mass": lambda rng, n: rng.random(n) * (rng.random(n) < 0.1),
}
NOISE_SAMPLERS = {
    "normal": lambda rng, x: rng.normal(size=len(x)),
    "±1": lambda rng, x: rng.choice([-1.0, 1.0], len(x)),
    "lognormal": lambda rng, x: rng.lognormal(size=len(x)),
    "-lognormal": lambda rng, x: -rng.lognormal(size=len(x)),
    "exponential": lambda rng, x: rng.exponential(size=len(x)),
    "t2": lambda rng, x: rng.standard_t(2, len(x)),
    "t3": lambda rng, x: rng.standard_t(3, len(x)),
    "binary": lambda rng, x: (rng.random(len(x)) < 0.1) * 1.0,
    "ordinal": lambda rng, x: rng.binomial(4, 0.3, len(x)) * 1.0,
    "zero-inflated": lambda rng, x: rng.lognormal(size=len(x)) * (rng.random(len(x)) < 0.3),
    "V scale": lambda rng, x: (0.02 + abs(x - 0.5)) * rng.normal(size=len(x)),
    "rising scale": lambda rng, x: (0.1 + abs(x)) * rng.normal(size=len(x)),
    "step scale": lambda rng, x: np.where(x > 0.8, 4, 1) * rng.normal(size=len(x)),
    "proportional": lambda rng, x: x * rng.normal(size=len(x)),
    "large off heaps": lambda rng, x: np.where(4 * x % 1, 4, 1) * rng.normal(size=len(x)),
    "skew × x": lambda rng, x: x * (rng.lognormal(size=len(x)) - np.exp(0.5)),
    "rising skew": lambda rng, x: np.exp((0.5 + x) * rng.normal(size=len(x)) - (0.5 + x) ** 2 / 2),
}


def make_curve_design(f=lambda x: 0 * x, scale=0.1, noise="normal", x="uniform"):
    def draw_sample(rng, n):
        values = X_SAMPLERS[x](rng, n)
        return {"x": values, "y": f(values) + scale * NOISE_SAMPLERS[noise](rng, values)}

    return draw_sample


def make_design_variants(noises=(), x_distributions=(), f=lambda x: 0 * x):
    """Return a design with mean ``f`` for each noise distribution and each distribution of x."""
    return {f"{e} noise": make_curve_design(f, noise=e) for e in noises} | {
        f"{x} x": make_curve_design(f, x=x) for x in x_distributions
    }


def select_designs(designs, *names):
    return {name: designs[name] for name in names}


IID_NOISES = ["±1", "lognormal", "t3", "binary", "zero-inflated"]
HETEROSKEDASTIC_NOISES = ["V scale", "rising scale", "step scale"]
X_DISTRIBUTIONS = ["lognormal", "5 values", "20 values", "mass"]

INCREASING = {
    "flat": make_curve_design(),
    "step": make_curve_design(lambda x: 1.0 * (x > 0.5)),
    "logistic": make_curve_design(lambda x: 1 / (1 + np.exp(-40 * (x - 0.5)))),
    "staircase": make_curve_design(lambda x: np.floor(5 * x)),
    "rise, then flat": make_curve_design(lambda x: 3 * np.minimum(x, 0.5)),
    **make_design_variants(IID_NOISES, [*X_DISTRIBUTIONS, "binary"]),
    "binary y, binary x": make_curve_design(noise="binary", x="binary"),
    "lognormal y, mass x": make_curve_design(noise="lognormal", x="mass"),
}
IRREGULAR_X = {
    "step scale, counts x": make_curve_design(noise="step scale", x="counts"),
    "noise ∝ x, lognormal x": make_curve_design(noise="proportional", x="lognormal"),
    "heaped x, noisy between": make_curve_design(noise="large off heaps", x="heaped"),
}
HETEROSKEDASTIC = make_design_variants(HETEROSKEDASTIC_NOISES) | IRREGULAR_X
SKEWED = {
    "x(exp(e) - √e), x lognormal": make_curve_design(noise="skew × x", x="lognormal"),
    "exp(σe - σ²/2), σ = 0.5 + x": make_curve_design(noise="rising skew"),
}


def make_population_weighted_design(draw_outcome):
    def draw_sample(rng, n):
        x = rng.lognormal(0, 1.5, n)
        return {"x": x, "y": draw_outcome(rng, n), "weights": x}

    return draw_sample


def draw_judge_design(rng, n):
    """x is the mean outcome of the judge's other cases, as in a leave-out instrument."""
    judge = np.arange(n) % 40
    y = 1.0 * (rng.random(n) < rng.uniform(0.3, 0.6, 40)[judge])
    return {"x": (np.bincount(judge, y)[judge] - y) / (n / 40 - 1), "y": y, "cluster": judge}


def draw_centered_events(rng, n):
    rate = rng.uniform(0.01, 0.1, n)
    return {"x": rate, "y": (rng.random(n) < rate) - rate}


def draw_scaled_events(rng, n):
    return {"x": rng.random(n), "y": (rng.random(n) < 0.1) / 0.1}


def draw_heavy_tailed_control(rng, n):
    z = rng.lognormal(0, 1.5, n)
    return {"x": np.log(z) + rng.normal(size=n), "y": z * rng.lognormal(0, 0.7, n), "controls": z}


def make_panel_design(slope):
    """Return a design of 50 people in 10 waves, with person effects of 3 times the noise SD."""

    def draw_sample(rng, n):
        person, wave = np.divmod(np.arange(500), 10)
        y = 3 * rng.normal(size=50)[person] + slope * wave + rng.normal(size=500)
        return {"x": wave, "y": y, "cluster": person}

    return draw_sample


def draw_quiet_dip(rng, n):
    """Revenue in levels, whose noise grows 400-fold along x, with a cut where it is small."""
    x = rng.random(n)
    cut = np.where((x > 0.2) & (x < 0.4), 0.3, 1)
    return {"x": x, "y": np.exp(6 * x) * cut * rng.lognormal(0, 0.3, n)}


NOT_INCREASING = {
    "edge": make_curve_design(lambda x: x + 0.415 * compute_gaussian_bump(x, 0, 50)),
    "wide dip": make_curve_design(lambda x: 1 + x - 0.45 * compute_gaussian_bump(x, 0.5, 50)),
    "narrow dip": make_curve_design(lambda x: x - 0.2 * compute_gaussian_bump(x, 0.5, 800)),
    "dip A": make_curve_design(lambda x: x - 1.2 * compute_normal_pdf(5 * x), 0.05, x="wide"),
    "dip B": make_curve_design(lambda x: x - 1.5 * compute_normal_pdf(4 * x), x="wide"),
    "slope": make_curve_design(lambda x: -0.06 * x),
    "slope, heavy tails": make_curve_design(lambda x: -0.1 * x, noise="t2"),
    "slope, skewed noise": make_curve_design(lambda x: -0.08 * x, noise="lognormal"),
}
CONVEX = {
    "line": make_curve_design(lambda x: 2 * x),
    "kink": make_curve_design(lambda x: 5 * np.maximum(x - 0.6, 0)),
    **make_design_variants(
        ["±1", "lognormal", "-lognormal", "t3", *HETEROSKEDASTIC_NOISES],
        X_DISTRIBUTIONS,
        lambda x: 2 * x,
    ),
    **make_design_variants(["binary", "zero-inflated"], ["half zero", "heaped"]),
    **IRREGULAR_X,
}
NOT_CONVEX = {
    "concave": make_curve_design(lambda x: -0.3 * (x - 0.5) ** 2),
    "bump": make_curve_design(
        lambda x: 2 * (x - 0.5) ** 2 + 0.15 * compute_gaussian_bump(x, 0.5, 200)
    ),
}
NOT_STOCHASTICALLY_INCREASING = {
    "slope": make_curve_design(lambda x: -0.1 * x),
    "hump": make_curve_design(lambda x: x * (1 - x)),
    "spread": lambda rng, n: {"x": (x := rng.random(n)), "y": (1 + 1.5 * x) * rng.normal(size=n)},
    "narrow dip": make_curve_design(lambda x: 0.2 * x - 0.2 * compute_gaussian_bump(x, 0.5, 250)),
}


def make_random_dip_design(trend, dip_count=1, noise="normal", strength=4.0):
    """Return a design with dips of random width and location, scaled for about equal power."""

    def draw_sample(rng, n):
        x = rng.random(n)
        y = trend * x + NOISE_SAMPLERS[noise](rng, x)
        for _ in range(dip_count):
            width = np.exp(rng.uniform(np.log(5 / n), np.log(0.2)))
            depth = strength * 1.5 / np.sqrt(n * width) + 2 * trend * width
            y -= depth * compute_gaussian_bump(x, rng.uniform(0.05, 1), 0.5 / width**2)
        return {"x": x, "y": y}

    return draw_sample


RANDOM_DIPS = {
    "dip in a flat line": make_random_dip_design(0),
    "dip in a gentle rise": make_random_dip_design(2, strength=3),
    "dip in a steep rise": make_random_dip_design(15, strength=2),
    "three dips": make_random_dip_design(5, dip_count=3, strength=2),
    "dip, t3 noise": make_random_dip_design(5, noise="t3"),
    "dip, lognormal noise": make_random_dip_design(5, noise="lognormal", strength=3),
}
HELD_OUT = {
    "wave on a rise": make_curve_design(lambda x: x + 0.11 * np.sin(6 * np.pi * x)),
    "late decline": make_curve_design(
        lambda x: np.minimum(x, 0.75) - 0.5 * np.maximum(x - 0.75, 0)
    ),
    "notch": make_curve_design(lambda x: 0.5 * x - 0.17 * (x > 0.4)),
    "sawtooth": make_curve_design(lambda x: x - 0.2 * np.floor(3 * x)),
    "inverted U, normal x": make_curve_design(lambda x: -0.6 * (x - 0.7) ** 2, x="normal"),
    "early decline, lognormal x": make_curve_design(
        lambda x: 0.15 * abs(np.log(x) + 0.7), x="lognormal"
    ),
    "dip, rising scale": make_curve_design(
        lambda x: 0.3 * x - 0.1 * compute_gaussian_bump(x, 0.3, 100), noise="rising scale"
    ),
    "hump, exponential noise": make_curve_design(
        lambda x: 0.08 * compute_gaussian_bump(x, 0.4, 30), noise="exponential"
    ),
}

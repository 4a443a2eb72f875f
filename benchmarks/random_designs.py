"""The level on true nulls drawn at random from a grammar of designs.

Each design is run 300 times. While its rejection rate exceeds 6.25%, it is rerun on new samples,
1,000 and then 4,000 times, and the last rate is reported.
"""

import warnings
from functools import partial
from typing import NamedTuple

import dependent
import numpy as np
import pandas as pd
import publish
import simulate
from joblib import Parallel, delayed
from scipy import special

import uproctest as up

SIZES = (50, 100, 200, 500, 1000, 3000, 10_000)
STAGE_REPLICATIONS = (300, 1000, 4000)
RERUN_THRESHOLD = 0.0625
REPORTED_DESIGN_COUNT = 2

X_QUANTILE_FUNCTIONS = {
    "uniform": lambda u: u,
    "normal": special.ndtri,
    "lognormal": lambda u: np.exp(special.ndtri(u)),
    "5 values": lambda u: np.floor(5 * u),
    "25 values": lambda u: np.floor(25 * u),
    "counts": lambda u: np.floor(-2 * np.log1p(-u)),
    "half zero": lambda u: np.maximum(u - 0.5, 0),
}
# Curves take x scaled to the unit interval, or for monotone ones its rank, to values from 0 to 1.
INCREASING = {
    "flat": lambda t: 0 * t,
    "step": lambda t: 1.0 * (t > 0.6),
    "stairs": lambda t: np.floor(3.999 * t) / 3,
    "rise, then flat": lambda t: np.minimum(2.5 * t, 1),
    "flat, then rise": lambda t: np.maximum(3 * t - 2, 0),
}
CONVEX = {"flat": lambda t: 0 * t, "line": lambda t: t, "kink": lambda t: np.maximum(2 * t - 1, 0)}
SCALES = {
    "even": lambda t: 1 + 0 * t,
    "rising": lambda t: 0.4 + 1.2 * t,
    "falling": lambda t: 1.6 - 1.2 * t,
    "V": lambda t: 0.3 + 2.8 * abs(t - 0.5),
}
NOISES = {
    "normal": lambda e: e,
    "t3": lambda e: special.stdtrit(3, special.ndtr(e)) / np.sqrt(3),
    "exponential": lambda e: -special.log_ndtr(-e) - 1,
    "lognormal": lambda e: (np.exp(e) - np.exp(0.5)) / 2.16,
    "left-skewed": lambda e: 1 + special.log_ndtr(e),
}
SYMMETRIC = ("normal", "t3")


def _compute_poisson_quantile(rate, e):
    k = np.arange(15)[:, None]
    return np.sum(special.pdtr(k, rate) < special.ndtr(e), axis=0) * 1.0


# Each outcome has a mean that is linear in the curve f, and is stochastically increasing in f.
OUTCOMES = {
    "binary": lambda f, e: 1.0 * (special.ndtr(-e) < 0.3 + 0.4 * f),
    "rare events": lambda f, e: 1.0 * (special.ndtr(-e) < 0.04 + 0.08 * f),
    "counts": lambda f, e: _compute_poisson_quantile(0.7 + 2 * f, e),
    "mostly zero": lambda f, e: np.maximum(np.log(0.25) - special.log_ndtr(-e), 0) * (1 + 2 * f),
}
# The mean of each outcome where f is 0.
BASELINE_MEANS = {"binary": 0.3, "rare events": 0.04, "counts": 0.7, "mostly zero": 0.25}
WEIGHTS = {
    "lognormal weights": lambda rng, t, u: rng.lognormal(0, 0.8, len(u)),
    "weights grow with x": lambda rng, t, u: np.exp(1.2 * special.ndtri(u)),
    "weights fall with x": lambda rng, t, u: 1 / (0.1 + t),
    "two weights": lambda rng, t, u: np.where(rng.random(len(u)) < 0.15, 6.0, 1.0),
}


def draw_independent(rng, n):
    return rng.random(n), rng.normal(size=n), {}


def draw_oversampled(rng, n):
    """Sample observations with large noise up to four times as often where x is low."""
    u, e = rng.random(6 * n), rng.normal(size=6 * n)
    inclusion_probability = np.where(e > 0.5, 1 - 0.75 * u, 0.25)
    sampled = np.flatnonzero(rng.random(6 * n) < inclusion_probability)[:n]
    return u[sampled], e[sampled], {"weights": 1 / inclusion_probability[sampled]}


def draw_clustered(cluster_size, between_share, rng, n):
    """``between_share`` is the share of the variance of x that lies between clusters."""
    cluster_count = max(25, n // cluster_size)
    shares = rng.lognormal(0, 0.5, cluster_count)
    extra_members = rng.choice(cluster_count, n - cluster_count, p=shares / shares.sum())
    group = np.append(np.arange(cluster_count), extra_members)
    x, e = (
        np.sqrt(share) * rng.normal(size=cluster_count)[group]
        + np.sqrt(1 - share) * rng.normal(size=n)
        for share in (between_share, 0.4)
    )
    return special.ndtr(x), e, {"cluster": group}


CLUSTERS = {
    f"clusters of {rows}, x {label}": partial(draw_clustered, rows, between)
    for rows in (3, 40)
    for label, between in (("free", 0.0), ("correlated", 0.6), ("constant", 1.0))
}


class NullTestCase(NamedTuple):
    function: object
    curves: dict
    estimand: str  # "mean", "ranks" or "distribution"
    sign: int = 1
    transform: object = None  # (data, outcome, f, rng) -> the arguments of this test


def add_boundary_slope(data, outcome, f, rng):
    return data | {"y": data["y"] + 2 * data["x"]}


def subtract_baseline_mean(data, outcome, f, rng):
    return data | {"y": data["y"] - BASELINE_MEANS.get(outcome.name, 0.0)}


def add_treatment(data, outcome, f, rng):
    """Use the curve as the effect, with a sinusoidal baseline and a propensity increasing in x."""
    rank = (np.searchsorted(np.sort(data["x"]), data["x"]) + 0.5) / len(f)
    d = rng.random(len(f)) < 0.15 + 0.6 * rank
    y = data["y"] - outcome(f) + outcome(f * d) + np.sin(6 * rank)
    return data | {"y": y, "treatment": d}


def add_groups(data, outcome, f, rng):
    group = rng.integers(3, size=len(f))
    return data | {"x": data["x"] + group, "y": data["y"] - 2 * group, "by": group}


TESTS = {
    "sign": NullTestCase(up.test_monotonicity, INCREASING, "ranks"),
    "sign, decreasing": NullTestCase(
        partial(up.test_monotonicity, direction="decreasing"), INCREASING, "ranks", -1
    ),
    "mean": NullTestCase(partial(up.test_monotonicity, method="mean"), INCREASING, "mean"),
    "mean, decreasing": NullTestCase(
        partial(up.test_monotonicity, method="mean", direction="decreasing"), INCREASING, "mean", -1
    ),
    "convex": NullTestCase(up.test_convexity, CONVEX, "mean"),
    "concave": NullTestCase(up.test_concavity, CONVEX, "mean", -1),
    "linear": NullTestCase(
        up.test_linearity, {"flat": CONVEX["flat"], "line": CONVEX["line"]}, "mean"
    ),
    "stochastic": NullTestCase(up.test_stochastic_monotonicity, INCREASING, "distribution"),
    "map": NullTestCase(up.shape_map, {"flat": INCREASING["flat"]}, "ranks"),
}
FLAT = {"flat": INCREASING["flat"]}
PLATEAU = FLAT | {"rise, then flat": INCREASING["rise, then flat"]}


def bind_shape(shape):
    return partial(up.test_shape, shape=shape)


SHAPES = {
    "slope at most 2": NullTestCase(
        bind_shape(up.Bound(1, upper=2)), INCREASING, "mean", -1, add_boundary_slope
    ),
    "nonnegative": NullTestCase(
        bind_shape("nonnegative"), INCREASING, "mean", 1, subtract_baseline_mean
    ),
    "zero": NullTestCase(bind_shape("zero"), FLAT, "mean", 1, subtract_baseline_mean),
    "increasing and concave": NullTestCase(bind_shape(["increasing", "concave"]), PLATEAU, "mean"),
    "quantiles": NullTestCase(
        partial(up.test_monotonicity, quantile=[0.25, 0.9]), INCREASING, "distribution"
    ),
    "effect increasing": NullTestCase(up.test_monotonicity, INCREASING, "mean", 1, add_treatment),
    "effect nonnegative": NullTestCase(
        bind_shape("nonnegative"), INCREASING, "mean", 1, add_treatment
    ),
    "sign, by group": NullTestCase(up.test_monotonicity, INCREASING, "ranks", 1, add_groups),
}
SCHEMES = {"oversampled": draw_oversampled} | CLUSTERS


class DesignGrammar(NamedTuple):
    title: str
    design_count: int
    tests: dict
    schemes: dict
    independent_share: float  # the share of designs with independent observations


GRAMMARS = {
    "core": DesignGrammar("Random designs", 300, TESTS, SCHEMES, 0.5),
    "dependent": DesignGrammar(
        "The same in time, two ways or strata", 60, TESTS, dependent.SCHEMES, 0
    ),
    "shapes": DesignGrammar(
        "The same for bounds, quantiles, effects and groups", 60, SHAPES, SCHEMES, 0.5
    ),
}
ALL_TESTS = TESTS | SHAPES
ALL_SCHEMES = {"independent": draw_independent} | SCHEMES | dependent.SCHEMES


class OutcomeModel(NamedTuple):
    """Maps a curve to y, using one sample's noise."""

    name: str
    scale: np.ndarray
    e: np.ndarray

    def __call__(self, f):
        if self.name in OUTCOMES:
            return OUTCOMES[self.name](f, self.e)
        return 3 * f + self.scale * NOISES[self.name](self.e)


class RandomDesign(NamedTuple):
    test: str
    n: int
    x_distribution: str
    curve: str
    outcome: str
    scale: str
    weights: str
    scheme: str
    controls: str

    def __str__(self):
        words = [self.test, f"n = {self.n:,}", f"{self.x_distribution} x", self.curve, self.outcome]
        words += [f"{self.scale} scale"] * (self.scale != "even")
        words += [self.weights, self.scheme * (self.scheme != "independent"), self.controls]
        return "; ".join(filter(None, words))

    @property
    def function(self):
        return ALL_TESTS[self.test].function

    @property
    def is_flat(self):
        return self.curve == "flat"

    def draw_sample(self, rng):
        test = ALL_TESTS[self.test]
        u, e, options = ALL_SCHEMES[self.scheme](rng, self.n)
        quantile_function = X_QUANTILE_FUNCTIONS[self.x_distribution]
        x, reference_quantiles = (
            quantile_function(u),
            quantile_function(np.linspace(0.0005, 0.9995, 1000)),
        )
        rank = (
            np.searchsorted(reference_quantiles, x, "left")
            + np.searchsorted(reference_quantiles, x, "right")
        ) / 2000
        location = (
            (x - reference_quantiles[0]) / np.ptp(reference_quantiles)
            if test.curves is not INCREASING
            else rank
        )
        f = test.curves[self.curve](location)
        f = f if test.sign > 0 else 1 - f
        outcome = OutcomeModel(self.outcome, SCALES[self.scale](rank), e)
        y = outcome(f)
        if self.weights:
            options["weights"] = WEIGHTS[self.weights](rng, rank, u)
        if self.controls == "fixed effects":
            level = np.floor((rank + 2 * rng.random(len(x))) * (1 + len(x) // 60)).astype(int)
            y, options["controls"] = y + np.sin(level), pd.Categorical(level)
        elif self.controls:
            z = np.sin(4 * rank) + rng.normal(size=len(x))
            options["controls"] = z = np.exp(z) if self.controls == "a skewed control" else z
            y = y - 2 * z
        data = {"x": x, "y": y} | options
        return test.transform(data, outcome, f, rng) if test.transform else data


def draw_option(rng, options, default=None, share=0.0):
    """Return ``default`` with probability ``share``, and otherwise any of ``options``."""
    return default if rng.random() < share else list(options)[rng.integers(len(options))]


def draw_design(grammar, rng):
    """Draw a design whose null is true."""

    choose_option = partial(draw_option, rng)
    name = choose_option(grammar.tests)
    test = grammar.tests[name]
    curve = choose_option(test.curves, "flat", 0.3)
    x_distribution, outcome = choose_option(X_QUANTILE_FUNCTIONS), choose_option(NOISES | OUTCOMES)
    if (
        outcome in OUTCOMES
        and test.curves is not INCREASING
        and x_distribution in ("normal", "lognormal")
    ):
        curve = "flat"  # a line would leave the outcome's range
    may_vary = outcome in {"mean": NOISES, "ranks": SYMMETRIC, "distribution": ()}[test.estimand]
    scale = choose_option(SCALES, "even", 0.2) if may_vary else "even"
    scheme = choose_option(grammar.schemes, "independent", grammar.independent_share)
    weights = choose_option(WEIGHTS, "", 0.6) if scheme != "oversampled" else ""
    kinds = ("a control", "a skewed control", "fixed effects")
    controls = choose_option(kinds, "", 0.7) if test.estimand == "mean" else ""
    if test.transform is subtract_baseline_mean:
        controls = ""  # controls would shift the mean of y
    n = choose_option(SIZES)
    return RandomDesign(name, n, x_distribution, curve, outcome, scale, weights, scheme, controls)


def simulate_level(design, entropy, share):
    """Return the last stage's rejection rate, replications, and share of ValueErrors."""
    decide = simulate.make_decision_rule(design.function)
    for stage, replications in enumerate(STAGE_REPLICATIONS):
        total, rejection_count, error_count = round(replications * share), 0, 0
        for r in range(total):
            rng = np.random.default_rng([*entropy, stage, r])
            data = design.draw_sample(rng)
            try:
                with warnings.catch_warnings(action="ignore"):
                    rejection_count += decide(data, rng)
            except ValueError:
                error_count += 1
        if rejection_count / total <= RERUN_THRESHOLD:
            break
    return rejection_count / total, total, error_count / total


def format_report(designs, outcomes):
    rates, replications, error_shares = np.transpose(outcomes)
    is_flat = np.array([design.is_flat for design in designs])
    rows = {
        str(designs[i]): [publish.format_rate(rates[i]), f"{replications[i]:,.0f}"]
        for i in np.argsort(-rates, kind="stable")[:REPORTED_DESIGN_COUNT]
    }
    return (
        f"Designs above .065: {np.sum(rates > 0.065)} of {len(designs)}. Median on flat curves: "
        f"{publish.format_rate(np.median(rates[is_flat]))}. "
        f"Samples refused: {error_shares.mean():.1%}. The highest rates:\n\n"
        + publish.format_markdown_table(["rate", "replications"], rows)
    )


def publish_levels(name, title, designs, entropy, arguments):
    outcomes = Parallel(n_jobs=-1, batch_size=1)(
        delayed(simulate_level)(design, (*entropy, i), arguments.share)
        for i, design in enumerate(designs)
    )
    report = format_report(designs, outcomes)
    publish.publish_table(name, title, report, arguments.write, arguments.flags)


if __name__ == "__main__":
    arguments = simulate.parse_arguments(__doc__, GRAMMARS)
    for grammar_index, (name, grammar) in enumerate(GRAMMARS.items()):
        if name in (arguments.tables or GRAMMARS):
            entropy = arguments.seed, grammar_index
            rng = np.random.default_rng(entropy)
            designs = [draw_design(grammar, rng) for _ in range(grammar.design_count)]
            publish_levels(name, grammar.title, designs, entropy, arguments)

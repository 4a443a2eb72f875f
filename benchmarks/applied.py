"""Level and power with controls, clusters and weights, and with those options omitted."""

import designs
import numpy as np
import pandas as pd
from simulate import SimulationTable, make_decision_rule, run_tables

import uproctest as up

OPTIONS = ("controls", "cluster", "weights")
SAMPLE_SIZE = 1000


def evaluate_step(x):
    return 3.0 * (x > 0.5)


def make_control_design(link, f=None):
    def draw_sample(rng, n):
        x = rng.random(n)
        z = link(x) + rng.normal(0, 0.3, n)
        return {"x": x, "y": (f(x) if f else 0) - 2 * z + rng.normal(size=n), "controls": z}

    return draw_sample


def make_fixed_effects_design(f=None, clustered=False):
    def draw_sample(rng, n):
        group = np.arange(2 * n) // 4
        group_location = rng.random(n // 2)[group]
        x = (group_location + rng.random(2 * n)) / 2
        y = (
            (f(x) if f else 0)
            - 2 * group_location
            + rng.normal(size=n // 2)[group]
            + rng.normal(size=2 * n)
        )
        data = {"x": x, "y": y, "controls": pd.Categorical(group)}
        return data | {"cluster": group} if clustered else data

    return draw_sample


def make_short_panel_design(person_count, draw_x_change):
    """Return a two-wave design with small changes in x, so its values are weakly connected."""

    def draw_sample(rng, n):
        person = np.arange(2 * person_count) // 2
        x = rng.integers(20, 60, person_count)[person] + draw_x_change(rng, 2 * person_count)
        y = rng.normal(size=person_count)[person] + rng.normal(size=2 * person_count)
        return {"x": x / 40, "y": y, "controls": pd.Categorical(person), "cluster": person}

    return draw_sample


def draw_binned_x_effects(rng, n):
    x = rng.random(n // 2)
    return {"x": x, "y": rng.normal(size=n // 2), "controls": pd.cut(x, 5)}


def draw_opposed_slopes(rng, n):
    """Draw independent x and y, with a positive slope between 30 clusters and negative within."""
    group = np.arange(450) // 15
    between, within = rng.normal(size=30)[group], rng.normal(size=450)
    y = between - within + 0.5 * rng.normal(size=450)
    return {"x": between + within, "y": y, "cluster": group}


def draw_unequal_clusters(rng, n, cluster_count):
    shares = rng.lognormal(0, 0.7, cluster_count)
    return np.append(
        np.arange(cluster_count),
        rng.choice(cluster_count, n - cluster_count, p=shares / shares.sum()),
    )


def make_cluster_design(cluster_count, between_share, slope_sd=0.0):
    """Return a design whose clusters determine ``between_share`` of x and have random slopes."""

    def draw_sample(rng, n):
        n = max(n, 4 * cluster_count)
        group = draw_unequal_clusters(rng, n, cluster_count)
        x = between_share * rng.random(cluster_count)[group] + (1 - between_share) * rng.random(n)
        effect = rng.normal(size=cluster_count)[group] + slope_sd * rng.normal(size=cluster_count)[
            group
        ] * (x - 0.5)
        return {"x": x, "y": (effect + rng.normal(size=n)) / np.sqrt(2), "cluster": group}

    return draw_sample


def draw_lognormal_weights(rng, n):
    return {"x": rng.random(n), "y": rng.normal(size=n), "weights": rng.lognormal(size=n)}


def make_selection_design(
    inclusion_probability, draw_outcome=lambda rng, x: rng.normal(size=len(x))
):
    """Return a design that samples a population with ``inclusion_probability(x, y)``."""

    def draw_sample(rng, n):
        x = rng.random(40 * n)
        y = draw_outcome(rng, x)
        p = inclusion_probability(x, y)
        sampled = np.flatnonzero(rng.random(len(x)) < p)[:n]
        return {"x": x[sampled], "y": y[sampled], "weights": 1 / p[sampled]}

    return draw_sample


def make_case_control_design(risk):
    return make_selection_design(
        lambda x, y: np.where(y > 0, 1, 0.03 + 0.04 * x),
        lambda rng, x: (rng.random(len(x)) < risk(x)) * 1.0,
    )


def draw_combined_design(rng, n):
    group = draw_unequal_clusters(rng, 6 * n, 50)
    x = (rng.random(50)[group] + rng.random(6 * n)) / 2
    noise = (rng.normal(size=50)[group] + rng.normal(size=6 * n)) / np.sqrt(2)
    z, year = x**2 + rng.normal(0, 0.3, 6 * n), rng.integers(10, size=6 * n)
    p = np.where(noise > 0.5, 0.2 + 0.6 * (1 - x), 0.2) * rng.uniform(0.4, 1, 6 * n)
    sampled = rng.random(6 * n) < p
    controls = pd.DataFrame({"z": z, "year": pd.Categorical(year)})[sampled]
    y = noise - 2 * z + np.sin(year)
    return {
        "x": x[sampled],
        "y": y[sampled],
        "controls": controls,
        "cluster": group[sampled],
        "weights": 1 / p[sampled],
    }


def subtract_linear_trend(design, slope):
    def draw_sample(rng, n):
        data = design(rng, n)
        return data | {"y": data["y"] - slope * data["x"]}

    return draw_sample


def add_neutral_option(option, design):
    """Return ``design`` with a value of ``option`` that should not affect the rejection rate."""

    def draw_sample(rng, n):
        data = design(rng, n)
        values = {
            "controls": rng.normal(size=n),
            "cluster": np.arange(n),
            "weights": np.full(n, 3.0),
        }
        return data | {option: values[option]}

    return draw_sample


CONTROLS = {
    "control linear in x": make_control_design(lambda x: x),
    "control nonlinear in x": make_control_design(lambda x: np.sin(6 * x)),
    "the same, f a step": make_control_design(lambda x: np.sin(6 * x), evaluate_step),
    "500 fixed effects of 4 rows": make_fixed_effects_design(),
    "the same, f is a step": make_fixed_effects_design(evaluate_step),
    "the same, clustered": make_fixed_effects_design(clustered=True),
    "200 people in two years, x is age": make_short_panel_design(
        200, lambda rng, n: np.arange(n) % 2
    ),
    "150 people, x drifts a little": make_short_panel_design(150, lambda rng, n: 4 * rng.random(n)),
    "fixed effects are bands of x": draw_binned_x_effects,
    "all at once": draw_combined_design,
}
CLUSTERS = {
    f"{count} clusters, {label}": make_cluster_design(count, between)
    for count in (20, 30, 50, 500)
    for label, between in (("x correlated", 0.7), ("x constant", 1.0))
} | {
    "30 clusters, slopes vary": make_cluster_design(30, 0.0, slope_sd=3.0),
    "30 clusters, slopes opposed": draw_opposed_slopes,
}
WEIGHTS = {
    "lognormal weights": draw_lognormal_weights,
    "weight 8 on large abs(y)": make_selection_design(lambda x, y: np.where(abs(y) > 1, 0.1, 0.8)),
    "weights depend on x and y": make_selection_design(
        lambda x, y: np.where(y > 0, 0.8 - 0.7 * x, 0.4)
    ),
    "the same, weights up to 400": make_selection_design(
        lambda x, y: 1 / (1 + np.exp(2 * y * (2 * x - 1)))
    ),
    "weight 16 on a few rows in one corner": make_selection_design(
        lambda x, y: np.where((x > 0.7) & (y > 0.5), 0.05, 0.8)
    ),
    "case-control": make_selection_design(
        lambda x, y: np.where(y > 0, 1 - 0.5 * x, 0.05),
        lambda rng, x: (rng.random(len(x)) < 0.05) * 1.0,
    ),
}
POWER = {name: subtract_linear_trend(design, 1.0) for name, design in (CLUSTERS | WEIGHTS).items()}
POWER["case-control"] = make_case_control_design(lambda x: 0.07 - 0.04 * x)
NEUTRAL_OPTIONS = {
    f"{name}, {option}": add_neutral_option(option, design)
    for name, design in {
        "flat": designs.make_curve_design(),
        **{k: designs.NOT_INCREASING[k] for k in ("slope", "dip A")},
    }.items()
    for option in OPTIONS
}

SIGN = (make_decision_rule(up.test_monotonicity), SAMPLE_SIZE)
MEAN = (make_decision_rule(up.test_monotonicity, method="mean"), SAMPLE_SIZE)
MEAN_WITHOUT = (make_decision_rule(up.test_monotonicity, OPTIONS, method="mean"), SAMPLE_SIZE)
SIGN_WITHOUT = (make_decision_rule(up.test_monotonicity, OPTIONS), SAMPLE_SIZE)
CONVEX = (make_decision_rule(up.test_convexity), SAMPLE_SIZE)
WITH_AND_WITHOUT = {
    "sign": SIGN,
    "mean": MEAN,
    "convex": CONVEX,
    "sign, without": SIGN_WITHOUT,
    "mean, without": MEAN_WITHOUT,
}
CONTINUOUS_CONTROLS = {name: design for name, design in CONTROLS.items() if "step" not in name}

TABLES = {
    "controls": SimulationTable(
        "Level with controls", CONTROLS, {"mean": MEAN, "without": MEAN_WITHOUT}
    ),
    "controls-convex": SimulationTable(
        "Level of convexity with controls", CONTINUOUS_CONTROLS, {"convex": CONVEX}
    ),
    "clusters": SimulationTable("Level with clusters", CLUSTERS, WITH_AND_WITHOUT),
    "weights": SimulationTable("Level with weights", WEIGHTS, WITH_AND_WITHOUT),
    "stochastic": SimulationTable(
        "Level of stochastic monotonicity with clusters or weights, 400 rows",
        {k: v for k, v in (CLUSTERS | WEIGHTS).items() if not k.startswith(("20", "50"))},
        {"stochastic": (make_decision_rule(up.test_stochastic_monotonicity), 400)},
        1000,
    ),
    "large": SimulationTable(
        "Level with clusters at 140,000 rows, where they are binned",
        designs.select_designs(CLUSTERS, "50 clusters, x correlated", "500 clusters, x constant")
        | {"20,000 clusters, x correlated": make_cluster_design(20_000, 0.7)},
        {"sign": (SIGN[0], 140_000), "mean": (MEAN[0], 140_000)},
        400,
    ),
    "large-controls": SimulationTable(
        "Level with controls at 140,000 rows",
        designs.select_designs(CONTROLS, "the same, f a step"),
        {"mean": (MEAN[0], 140_000)},
        400,
    ),
    "power": SimulationTable(
        "Power with clusters or weights, slope -1", POWER, {"sign": SIGN, "mean": MEAN}, 500, True
    ),
    "power-controls": SimulationTable(
        "Power with controls, slope -1",
        {name: subtract_linear_trend(design, 1.0) for name, design in CONTINUOUS_CONTROLS.items()},
        {"mean": MEAN},
        500,
        True,
    ),
    "idle": SimulationTable(
        "Options that should change nothing, 200 rows",
        NEUTRAL_OPTIONS,
        {"mean": (MEAN[0], 200), "without": (MEAN_WITHOUT[0], 200)},
    ),
}

if __name__ == "__main__":
    run_tables(TABLES, __doc__)

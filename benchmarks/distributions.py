"""Level, power and time of the tests of dominance, of a density and of an instrument."""

from functools import partial

import distribution_designs
import numpy as np
import publish
import pysdtest
import random_designs
import simulate
from scipy.special import ndtri
from simulate import SimulationTable, make_decision_rule
from speed import format_milliseconds, measure_seconds

import uproctest as up

DESIGN_COUNT = 50
# Each gives the order, and the two samples from standard normals. The first is said to dominate.
# They were fixed before either test was run on them.
DOMINANCE_ALTERNATIVES = {
    "a shift of −0.25": (1, lambda a, b: (a - 0.25, b)),
    "a spread of 1.5": (1, lambda a, b: (1.5 * a, b)),
    "a lower tail of 10%, shifted by −2": (1, lambda a, b: (a - 2 * (a < ndtri(0.1)), b)),
    "a hole in the middle": (1, lambda a, b: (np.where(abs(a) < 0.3, a - 0.6, a), b)),
    "lognormal, 0.8 times as large": (1, lambda a, b: (0.8 * np.exp(a), np.exp(b))),
    "a shift of −0.2": (2, lambda a, b: (a - 0.2, b)),
    "a spread of 1.3": (2, lambda a, b: (1.3 * a, b)),
    "lognormal, equal means": (2, lambda a, b: (np.exp(0.8 * a - 0.32), np.exp(0.6 * b - 0.18))),
}
TAIL = ndtri(0.15)
# The instrument's effects on treatment and y, given the covariates (after Farbmacher et al. 2022).
INSTRUMENT_EFFECTS = {
    "valid, no first stage": lambda x: (0, 0),
    "valid": lambda x: (0.2, 0),
    "defiers in a tail of x₁": lambda x: (np.where(x[:, 0] < TAIL, -0.75, 0.4), 0),
    "a direct effect in a tail of x₂": lambda x: (0.2, 1.25 * (x[:, 1] < TAIL)),
    "a direct effect": lambda x: (0.2, 0.5),
    "opposed direct effects": lambda x: (0.2, np.where(x[:, 2] < 0, 0.5, -0.5)),
}


def draw_two_samples(name, rng, n):
    order, transform = DOMINANCE_ALTERNATIVES[name]
    y = np.concatenate(transform(*rng.normal(size=(2, n // 2))))
    return {"y": y, "group": np.repeat([0, 1], n // 2), "dominant": 0, "order": order}


def run_pysdtest(data, rng):
    """PySDTest draws from NumPy's global generator."""
    np.random.seed(rng.integers(2**32))  # noqa: NPY002
    first, second = (data["y"][data["group"] == level] for level in (0, 1))
    test = pysdtest.test_sd(first, second, 100, data["order"], "bootstrap", quiet=True)
    test.testing()
    return test.result["p_val"] <= 0.05


def draw_instrument_design(name, rng, n):
    x, z, (u, noise) = rng.normal(size=(n, 3)), rng.random(n) < 0.5, rng.normal(size=(2, n))
    first_stage, direct_effect = INSTRUMENT_EFFECTS[name](x)
    d = first_stage * z + u > 0
    y = d + direct_effect * z + 0.3 * x.sum(axis=1) + 0.3 * u + np.sqrt(0.91) * noise
    return {"y": y, "treatment": d, "instrument": z, "controls": x}


def draw_judges(judge_count, direct_effect, rng, n):
    """Rates of treatment run from 0.35 to 0.45. One judge also shifts y."""
    judge = rng.integers(judge_count, size=n)
    d = rng.random(n) < 0.35 + 0.1 * judge / (judge_count - 1)
    y = d + direct_effect * (judge == judge_count // 2) + rng.normal(size=n)
    return {"y": y, "treatment": d, "instrument": judge}


def draw_bunching(share, rng, n):
    x = np.where(rng.random(n) < share, rng.uniform(0.9, 1, n), rng.exponential(size=n))
    return {"x": x, "shape": "decreasing"}


def draw_mixture(distance, rng, n):
    return {"x": distance * rng.integers(2, size=n) + rng.normal(size=n), "shape": "unimodal"}


INSTRUMENT = make_decision_rule(up.test_instrument)
POWER_TABLES = {
    "dominance-power": SimulationTable(
        "Power against dominance, with 200 observations in each group",
        {
            f"order {order}: {name}": partial(draw_two_samples, name)
            for name, (order, _) in DOMINANCE_ALTERNATIVES.items()
        },
        {
            "uproctest": (make_decision_rule(up.test_dominance), 400),
            "PySDTest": (run_pysdtest, 400),
        },
        400,
        has_mean_row=True,
    ),
    "density-power": SimulationTable(
        "Power against the shape of a density",
        {f"{share:.0%} bunch below 1": partial(draw_bunching, share) for share in (0.02, 0.05)}
        | {f"two normals, {gap} apart": partial(draw_mixture, gap) for gap in (3, 4)},
        simulate.build_columns((500, 2000), n=make_decision_rule(up.test_density)),
        400,
    ),
    "instrument-power": SimulationTable(
        "A binary instrument with three covariates",
        {name: partial(draw_instrument_design, name) for name in INSTRUMENT_EFFECTS},
        {"n = 3,000": (INSTRUMENT, 3000)},
        400,
    ),
    "judge-power": SimulationTable(
        "One judge shifts y",
        {
            f"{count} judges, a shift of {effect}": partial(draw_judges, count, effect)
            for count, effect in ((8, 0), (8, 0.25), (100, 0), (100, 1))
        },
        {"n = 16,000": (INSTRUMENT, 16_000)},
        400,
    ),
}


def time_tests():
    rng = np.random.default_rng(0)

    def build_column(n):
        samples = draw_two_samples("a spread of 1.5", rng, n)
        judges = draw_judges(300, 0, rng, n)
        calls = {
            "dominance": partial(up.test_dominance, **samples),
            "dominance, order 2": partial(up.test_dominance, **samples | {"order": 2}),
            "density": partial(up.test_density, samples["y"], "unimodal"),
            "a binary instrument": partial(up.test_instrument, **draw_judges(2, 0, rng, n)),
            "300 judges": partial(up.test_instrument, **judges),
            "a continuous instrument": partial(
                up.test_instrument, **judges | {"instrument": rng.random(n)}
            ),
        }
        if n < 10**5:
            calls["PySDTest, order 1, 200 draws"] = partial(run_pysdtest, samples, rng)
        return {name: format_milliseconds(measure_seconds(call)) for name, call in calls.items()}

    small, large = build_column(5000), build_column(10**6)
    rows = {name: [time, large.get(name, "")] for name, time in small.items()}
    return "Milliseconds.\n\n" + publish.format_markdown_table(["5,000 rows", "10⁶ rows"], rows)


if __name__ == "__main__":
    table_names = [*distribution_designs.NULLS, *POWER_TABLES, "time"]
    arguments = simulate.parse_arguments(__doc__, table_names)
    for name in arguments.tables or table_names:
        if name in distribution_designs.NULLS:
            entropy = arguments.seed, table_names.index(name)
            design_rng = np.random.default_rng(entropy)
            designs = [
                distribution_designs.draw_design(name, design_rng) for _ in range(DESIGN_COUNT)
            ]
            random_designs.publish_levels(
                name, f"Random nulls: {name}", designs, entropy, arguments
            )
        elif name in POWER_TABLES:
            simulate.publish_simulation(name, POWER_TABLES[name], arguments)
        else:
            publish.publish_table(name, "Time", time_tests(), arguments.write)

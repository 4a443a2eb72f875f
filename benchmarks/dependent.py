"""Level and power under serial dependence, panels, two-way clusters, strata and wide tables."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import signal, special
from simulate import SimulationTable, build_columns, make_decision_rule, run_tables

import uproctest as up

BURN_IN = 200


def draw_arma(rng, n, ar=(), ma=(), columns=()):
    """Stationary normal noise of unit variance, along the first axis."""
    apply_filter = partial(signal.lfilter, [1, *ma], [1, *np.negative(ar)], axis=0)
    scale = np.linalg.norm(apply_filter(np.eye(1, BURN_IN)[0]))
    return apply_filter(rng.normal(size=(BURN_IN + n, *columns)))[BURN_IN:] / scale


def draw_garch(rng, n):
    noise, variance = rng.normal(size=BURN_IN + n), 1.0
    for t in range(len(noise)):
        noise[t] *= variance**0.5
        variance = 0.05 + 0.1 * noise[t] ** 2 + 0.85 * variance
    return noise[BURN_IN:]


def draw_random_walk(rng, n):
    return np.cumsum(rng.normal(size=n)) / (n / 6) ** 0.5


def draw_time_series(draw_noise, rng, n):
    return (np.arange(n) + 0.5) / n, draw_noise(rng, n), {"time": np.arange(n)}


def draw_series_with_gaps(rng, n):
    time = rng.permutation(n * 5 // 4)[:n]
    return (time + 0.5) / (n * 5 // 4), draw_arma(rng, n * 5 // 4, [0.5])[time], {"time": time}


def draw_persistent_x(rho, rng, n):
    return special.ndtr(draw_arma(rng, n, [0.85])), draw_arma(rng, n, [rho]), {"time": np.arange(n)}


def _draw_two_way_effects(rng, unit_count, period_count, rho):
    """Draw a flattened periods × units table with equal unit, period and idiosyncratic variance."""
    table = rng.normal(size=(period_count, unit_count)) + rng.normal(size=unit_count)
    return (table + draw_arma(rng, period_count, [rho], columns=[1])).ravel() / 3**0.5


def draw_two_way_clusters(aspect_ratio, rng, n):
    year_count = max(20, round((n / aspect_ratio) ** 0.5))
    firm_count = max(20, n // year_count)
    year, firm = np.divmod(np.arange(year_count * firm_count), firm_count)
    x, e = (_draw_two_way_effects(rng, firm_count, year_count, 0) for _ in range(2))
    return special.ndtr(x), e, {"cluster": {"firm": firm, "year": year}}


def draw_panel(rng, n):
    """Draw a panel of firms with serially correlated common shocks."""
    period_count = max(40, n // 25)
    period, firm = np.divmod(np.arange(25 * period_count), 25)
    x, e = (_draw_two_way_effects(rng, 25, period_count, 0.5) for _ in range(2))
    return special.ndtr(x), e, {"cluster": firm, "time": period}


def draw_repeated_cross_sections(rng, n):
    """Draw five observations per period that share an AR(1) shock. x is time."""
    period_count = max(50, n // 5)
    period = np.repeat(np.arange(period_count), 5)
    e = draw_arma(rng, period_count, [0.5])[period] + rng.normal(size=len(period))
    return (period + 0.5) / period_count, e / 2**0.5, {"time": period}


def draw_strata(rng, n):
    """Draw two units per stratum. The noise has stratum and unit effects; x has unit effects."""
    stratum_count = max(15, n // 20)
    unit = np.repeat(np.arange(2 * stratum_count), max(2, n // (2 * stratum_count)))
    x, e = (rng.normal(size=2 * stratum_count)[unit] + rng.normal(size=len(unit)) for _ in range(2))
    e += rng.normal(size=stratum_count)[unit // 2] / 3
    options = {"strata": unit // 2, "cluster": unit % 2}
    return special.ndtr(x / 2**0.5), e / (2 + 1 / 9) ** 0.5, options


NOISE = {f"AR(1), {rho}": partial(draw_arma, ar=[rho]) for rho in (-0.5, 0, 0.25, 0.5)}
NOISE |= {
    "AR(2)": partial(draw_arma, ar=[0.3, 0.2]),
    "MA(1)": partial(draw_arma, ma=[0.6]),
    "GARCH": draw_garch,
}
SERIES = {name: partial(draw_time_series, noise) for name, noise in NOISE.items()}
OTHER_SCHEMES = {
    "AR(1), 0.5, with gaps": draw_series_with_gaps,
    "persistent x, AR(1) of 0.3": partial(draw_persistent_x, 0.3),
    "persistent x, AR(1) of 0.6": partial(draw_persistent_x, 0.6),
    "five rows a period": draw_repeated_cross_sections,
    "two ways, square": partial(draw_two_way_clusters, 1),
    "two ways, oblong": partial(draw_two_way_clusters, 2.5),
    "panel in time": draw_panel,
    "strata of two": draw_strata,
}
# Functions (rng, n) -> (u, e, options): u is uniform on (0, 1), and e is noise of unit variance
# that is independent of u. A balanced panel has about n observations, or its minimum size.
SCHEMES = SERIES | OTHER_SCHEMES
PERSISTENT_SERIES = {
    "AR(1), 0.8": partial(draw_time_series, partial(draw_arma, ar=[0.8])),
    "random walk": partial(draw_time_series, draw_random_walk),
}


def draw_sample(scheme, curve, rng, n):
    u, e, options = scheme(rng, n)
    return {"x": u, "y": curve(u) + e} | options


def evaluate_zero_curve(u):
    return 0 * u


def build_designs(schemes, curve=evaluate_zero_curve, suffix=""):
    return {name + suffix: partial(draw_sample, scheme, curve) for name, scheme in schemes.items()}


def draw_wide_table(rng, n, decrease=0.0, missing_share=0.0):
    """Draw n people in six waves, with large person effects."""
    table = 10 * rng.normal(size=(n, 1)) + draw_arma(rng, 6, [0.3], columns=[n]).T
    table[rng.random(table.shape) < missing_share] = np.nan
    return {"x": np.arange(6), "y": table - decrease * np.linspace(0, 1, 6)}


def draw_ar1_panel(rng, shape, rho):
    """Return the entity, the period and two independent AR(1) variables, for entities × periods."""
    paths = (draw_arma(rng, shape[1], [rho], columns=[shape[0]]).T.ravel() for _ in range(2))
    return *np.indices(shape).reshape(2, -1), *paths


def _run_panel_test(rho, slope, shape, rng):
    """Test a panel whose periods are numbered from 0, without stating its dependence."""
    entity, period, x, e = draw_ar1_panel(rng, shape, rho)
    controls = pd.DataFrame({"entity": entity, "period": period}).astype("category")
    return SIGN({"x": x, "y": e + slope * x / len(x) ** 0.5, "controls": controls}, rng)


SIGN, MEAN = (
    make_decision_rule(up.test_monotonicity),
    make_decision_rule(up.test_monotonicity, method="mean"),
)
STOCHASTIC = make_decision_rule(up.test_stochastic_monotonicity)
MONOTONE = {"sign": SIGN, "mean": MEAN, "thresholds": STOCHASTIC}
TESTS = MONOTONE | {"convex": make_decision_rule(up.test_convexity)}
TRENDS = {", stepped": lambda u: 2 * np.floor(3 * u), ", rising": lambda u: np.maximum(6 * u, 3)}
VIOLATIONS = {
    "fall": lambda u: -u,
    "step": lambda u: -0.8 * (u > 0.5),
    "dip": lambda u: -1.5 * (np.abs(u - 0.5) < 0.05),
    "waves": lambda u: 0.6 * np.sin(6 * np.pi * u),
}


def _decide_without_time(decide, data, rng):
    return decide(data | {"time": False}, rng)


TABLES = {
    "series": SimulationTable(
        "x is time", build_designs(SERIES), build_columns((100, 250), **TESTS), 500
    ),
    "long": SimulationTable(
        "x is time, in a long series", build_designs(SERIES), build_columns((1000,), **TESTS), 200
    ),
    "strong": SimulationTable(
        "Strong persistence",
        build_designs(PERSISTENT_SERIES),
        build_columns((100, 250, 1000), **TESTS),
        300,
    ),
    "trends": SimulationTable(
        "Trends that keep the null",
        {
            name: design
            for suffix, curve in TRENDS.items()
            for name, design in build_designs(
                {name: (SERIES | PERSISTENT_SERIES)[name] for name in ("AR(1), 0.5", "AR(1), 0.8")},
                curve,
                suffix,
            ).items()
        },
        build_columns((250,), **MONOTONE),
        500,
    ),
    "schemes": SimulationTable(
        "Other kinds of dependence",
        build_designs(OTHER_SCHEMES) | {"wide table": partial(draw_wide_table, missing_share=0.2)},
        build_columns((900,), **TESTS),
        300,
    ),
    "panels": SimulationTable(
        "Entities × periods, with fixed effects and defaults",
        {
            f"{shape[0]}×{shape[1]}": lambda rng, n, shape=shape: shape
            for shape in ((5, 18), (12, 8), (10, 50), (25, 50))
        },
        {
            "level": (partial(_run_panel_test, 0.9, 0), 0),
            "power": (partial(_run_panel_test, 0.9, -8), 0),
        },
        1000,
    ),
    "power": SimulationTable(
        "Power over 200 periods",
        {
            f"{name}, ρ = {rho}": partial(draw_sample, SERIES[f"AR(1), {rho}"], curve)
            for rho in (0, 0.5)
            for name, curve in VIOLATIONS.items()
        },
        build_columns((200,), sign=SIGN, mean=MEAN)
        | {"sign, time=False": (partial(_decide_without_time, SIGN), 200)}
        | {"mean, time=False": (partial(_decide_without_time, MEAN), 200)},
        500,
    ),
}

if __name__ == "__main__":
    run_tables(TABLES, __doc__, highest=("schemes",))

"""Level and power with controls and treatments, under both adjustments and beside binsreg."""

import warnings
from functools import partial

import baselines
import control_designs as designs
import numpy as np
import pandas as pd
import publish
import simulate
from simulate import make_decision_rule
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

import uproctest as up

NOBS, PANEL_NOBS = 2000, 3000


def run_binstest(data, rng, deriv=1, **options):
    """Pass binstest the controls, with dummies for fixed effects. A failure is no rejection."""
    controls = pd.get_dummies(pd.DataFrame(data["controls"]), drop_first=True).to_numpy(float)
    options |= {"w": controls, "cluster": data.get("cluster"), "seed": int(rng.integers(2**31))}
    pvalue = baselines.compute_binstest_pvalue(data["x"], data["y"], deriv, **options)
    return pvalue <= baselines.ALPHA


def run_fit(data, rng, **options):
    with warnings.catch_warnings(action="ignore", category=up.ThinWindowsWarning):
        return up.fit_shape(**data, shape="increasing", n_resamples=499, rng=rng, **options).reject


def compare_adjustments(test, **options):
    return {
        "default": make_decision_rule(test, **options),
        "linear": make_decision_rule(test, adjustment="linear", **options),
    }


INCREASING = compare_adjustments(up.test_monotonicity)
CONVEX = compare_adjustments(up.test_convexity)
CONSTANT = compare_adjustments(up.test_shape, shape="constant")
OTHER_METHODS = {
    "ranks": {"default": make_decision_rule(up.test_monotonicity, method="sign")},
    "median": {"default": make_decision_rule(up.test_monotonicity, quantile=0.5)},
    "0.9 quantile": {"default": make_decision_rule(up.test_monotonicity, quantile=0.9)},
    "thresholds": {"default": make_decision_rule(up.test_stochastic_monotonicity)},
}
BINSTEST = {"binstest": run_binstest}
LOGIT_GLM = {"binsglm": partial(run_binstest, estmethod="glm", dist="Binomial", link="Logit")}
POISSON_GLM = {"binsglm": partial(run_binstest, estmethod="glm", dist="Poisson", link="Log")}
LEARNERS = {
    name: make_decision_rule(up.test_monotonicity, learner=learner)
    for name, learner in {
        "trees": ExtraTreesRegressor(10, min_samples_leaf=3),
        "kernel ridge": make_pipeline(Nystroem(gamma=0.3, n_components=120), Ridge(0.01)),
    }.items()
}


def list_rows(all_designs, rules, nobs=NOBS, prefix=""):
    return {prefix + name: (design, rules, nobs) for name, design in all_designs.items()}


def list_method_rows(design, nobs=NOBS, suffix=""):
    return {name + suffix: (design, rules, nobs) for name, rules in OTHER_METHODS.items()}


# Each table has a title, replications, and rows of a design, its decision rules and its size.
TABLES = {
    "level": (
        "Level with controls, n = 2,000",
        1000,
        list_rows(designs.MAIN_NULLS | designs.OTHER_NULLS, INCREASING)
        | {
            "convex: a slope that varies": (designs.VARYING_SLOPE, CONVEX, NOBS),
            "concave: Poisson": (designs.POISSON, compare_adjustments(up.test_concavity), NOBS),
            "Poisson panel, n = 3,000": (designs.POISSON_PANEL, INCREASING, PANEL_NOBS),
        }
        | list_method_rows(designs.HETEROSKEDASTIC, suffix=": noise ∝ exp(c/2)")
        | list_rows(designs.TREATMENT_NULLS, CONSTANT, prefix="constant effect: "),
    ),
    "small": ("The same at n = 300", 1000, list_rows(designs.MAIN_NULLS, INCREASING, 300)),
    "large": ("The same at n = 30,000", 300, list_rows(designs.MAIN_NULLS, INCREASING, 30_000)),
    "claims": (
        "False confirmations, and false rejections by a fit",
        1000,
        {
            "fit_shape: logit, n = 5,000": (designs.LOGIT, {"default": run_fit}, 5000),
            "a fall in two steps of a rising curve": (
                designs.draw_rising_curve,
                compare_adjustments(up.confirm_monotonicity, steps=2, direction="decreasing"),
                NOBS,
            ),
            "a rise in three steps of a placebo effect, n = 4,000": (
                designs.draw_placebo_prices,
                {"default": make_decision_rule(up.confirm_monotonicity, steps=3)},
                4000,
            ),
        },
    ),
    "confounders": (
        "Level where a rough function of three controls drives both x and y",
        100,
        list_rows(designs.CONFOUNDER_NULLS, INCREASING | LEARNERS),
    ),
    "peers": (
        "Level beside binsreg",
        200,
        {
            "logit": (designs.LOGIT, INCREASING | BINSTEST | LOGIT_GLM, NOBS),
            "Poisson": (designs.POISSON, INCREASING | BINSTEST | POISSON_GLM, NOBS),
        },
    ),
    "power": (
        "Power with controls, n = 2,000",
        500,
        {"y = c − 0.1x + e": (designs.SLOPE, INCREASING | BINSTEST, NOBS)}
        | list_method_rows(designs.SLOPE, suffix=" of the same")
        | {
            "convex: y = c − 0.06x² + e": (
                designs.CONCAVE,
                CONVEX | {"binstest": partial(run_binstest, deriv=2)},
                NOBS,
            ),
            "panel, slope −0.11, n = 3,000": (designs.PANEL_SLOPE, INCREASING, PANEL_NOBS),
            "logit, slope −0.3": (designs.LOGIT_SLOPE, INCREASING | BINSTEST | LOGIT_GLM, NOBS),
            "Poisson, slope −0.08": (
                designs.POISSON_SLOPE,
                INCREASING | BINSTEST | POISSON_GLM,
                NOBS,
            ),
            "constant effect, slope 0.2": (designs.EFFECT_SLOPE, CONSTANT, NOBS),
        }
        | {
            f"a dip of width {width} and depth {depth}": (
                designs.make_dip_design(width, depth),
                INCREASING | BINSTEST,
                NOBS,
            )
            for width, depth in ((0.2, 0.6), (0.05, 1.0), (0.015, 1.8))
        },
    ),
}


def simulate_rows(rows, replications, seed):
    """Return a Markdown table with a column for each decision rule of any row."""
    keys = [(name, column) for name, (_, rules, _) in rows.items() for column in rules]
    cases = [(name, rows[name][0], rows[name][1][column], rows[name][2]) for name, column in keys]
    rates = np.ravel(simulate.simulate_rates(cases, replications, seed))
    cells = dict(zip(keys, map(publish.format_rate, rates), strict=True))
    columns = list(dict.fromkeys(column for _, column in keys))
    return publish.format_markdown_table(
        columns, {name: [cells.get((name, column), "") for column in columns] for name in rows}
    )


if __name__ == "__main__":
    arguments = simulate.parse_arguments(__doc__, TABLES)
    for table_name in arguments.tables or TABLES:
        title, default_replications, table_rows = TABLES[table_name]
        count = max(1, round(default_replications * arguments.share))
        text = f"{count:,} replications.\n\n{simulate_rows(table_rows, count, arguments.seed)}"
        publish.publish_table(table_name, title, text, arguments.write, arguments.flags)

"""Power at the 5% level, with the power and level of other published tests."""

from functools import partial

import baselines
import designs
import simulate
from simulate import SimulationTable, build_columns, run_tables

import uproctest as up

make_decision_rule = partial(simulate.make_decision_rule, n_resamples=1999)
PACKAGE_TESTS = {
    "sign": make_decision_rule(up.test_monotonicity),
    "mean": make_decision_rule(up.test_monotonicity, method="mean"),
}
BASELINE_TESTS = {
    "Chetverikov": baselines.run_chetverikov_test,
    "with local variance": partial(baselines.run_chetverikov_test, local=True),
    "Gumbel": baselines.run_gumbel_test,
    "binstest": baselines.run_binstest,
}
JMB_TESTS = {"literal JMB": make_decision_rule(up.test_monotonicity, calibration="jmb")}
CONVEXITY_TESTS = {
    "mean": make_decision_rule(up.test_convexity),
    "binstest": partial(baselines.run_binstest, deriv=2),
}
NULLS = designs.select_designs(
    designs.INCREASING | designs.HETEROSKEDASTIC,
    *("flat", "step", "logistic", "lognormal x", "lognormal noise", "V scale noise"),
)


def build_columns_for_size(n, decision_rules):
    return {name: (decide, n) for name, decide in decision_rules.items()}


TABLES = {
    "monotone": SimulationTable(
        "Power of monotonicity tests, n = 200",
        designs.NOT_INCREASING,
        build_columns_for_size(200, PACKAGE_TESTS | JMB_TESTS | BASELINE_TESTS),
        has_mean_row=True,
    ),
    "permutation": SimulationTable(
        "Power of the permutation test with 199 draws, n = 200",
        designs.NOT_INCREASING,
        build_columns_for_size(
            200,
            {
                "sign": make_decision_rule(
                    up.test_monotonicity, calibration="permutation", n_resamples=199
                )
            },
        ),
        250,
        True,
    ),
    "panel": SimulationTable(
        "50 people in 10 waves, clustered by person",
        {"slope of −0.06": designs.make_panel_design(-0.06), "flat": designs.make_panel_design(0)},
        build_columns_for_size(500, PACKAGE_TESTS),
        1000,
    ),
    "peers": SimulationTable(
        "Level of the same tests, n = 200",
        NULLS,
        build_columns_for_size(200, PACKAGE_TESTS | BASELINE_TESTS),
        1000,
    ),
    "narrow": SimulationTable(
        "The narrow dip, n = 500",
        designs.select_designs(designs.NOT_INCREASING, "narrow dip"),
        build_columns_for_size(500, PACKAGE_TESTS | BASELINE_TESTS),
        1000,
    ),
    "dips": SimulationTable(
        "Dips of random width and place, n = 200",
        designs.RANDOM_DIPS,
        build_columns_for_size(200, PACKAGE_TESTS | BASELINE_TESTS),
        1000,
        True,
    ),
    "fresh": SimulationTable(
        "Designs that played no part in any choice, n = 200",
        designs.HELD_OUT,
        build_columns_for_size(200, PACKAGE_TESTS | BASELINE_TESTS),
        1000,
        True,
    ),
    "convex": SimulationTable(
        "Convexity, n = 200: the line and the kink are true nulls",
        designs.select_designs(designs.CONVEX, "line", "kink") | designs.NOT_CONVEX,
        build_columns_for_size(200, CONVEXITY_TESTS),
        1000,
    ),
    "stochastic": SimulationTable(
        "Power of the test of stochastic monotonicity",
        designs.NOT_STOCHASTICALLY_INCREASING,
        build_columns((100, 300), n=make_decision_rule(up.test_stochastic_monotonicity)),
        1000,
        True,
    ),
}

if __name__ == "__main__":
    run_tables(TABLES, __doc__)

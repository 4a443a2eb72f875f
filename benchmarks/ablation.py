"""Level or power with and without each tuning constant that was chosen by simulation."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple
from unittest import mock

import designs
import hard
import level
import persistent
import publish
import shapes
import simulate

import uproctest as up
from uproctest import constants

SIGN, MEAN = level.SIGN, level.MEAN
LINEAR = simulate.make_decision_rule(up.test_linearity)
MAP = simulate.make_decision_rule(up.shape_map)
DECREASING = simulate.make_decision_rule(
    up.test_monotonicity, method="mean", direction="decreasing"
)
RISING_SKEW, SPREADING_SKEW = "exp(σe - σ²/2), σ = 0.5 + x", "x(exp(e) - √e), x lognormal"
DESIGNS = (
    designs.INCREASING
    | designs.IRREGULAR_X
    | designs.SKEWED
    | designs.NOT_INCREASING
    | designs.RANDOM_DIPS
)
DESIGNS |= {
    "flat, one small bandwidth": level.BANDWIDTHS["normal noise, 0.05"],
    "rise, then flat at the end": designs.make_curve_design(lambda x: 9 * x.clip(max=0.75)),
    "noise ∝ a lognormal control": lambda rng, n: (
        designs.draw_heavy_tailed_control(rng, n) | {"adjustment": "linear"}
    ),
    "corner weights": hard.applied.WEIGHTS[hard.CORNER],
    "30 clusters, slopes opposed": hard.applied.draw_opposed_slopes,
    "dip in revenue": designs.draw_quiet_dip,
    "few treated, skewed": shapes.EFFECT_NULLS["the same, 5 values, skewed"],
    "a stochastic season": persistent.NULLS["0.7 times the value 12 periods before"],
    "AR(0.9) plus white noise": persistent.NULLS["AR(0.9) plus white noise"],
}


class Ablation(NamedTuple):
    """A constant, the value that disables it, and the case that measures it."""

    name: str
    disabling_value: float
    metric: str
    decide: Callable
    design: str
    sample_size: int


CASES = [
    Ablation("UNIFORM_DESIGN_KURTOSIS", 1e9, "level", LINEAR, "noise ∝ x, lognormal x", 100),
    Ablation("FINITE_SAMPLE_DF_COEFFICIENT", 0.0, "level", MAP, "noise ∝ x, lognormal x", 20),
    Ablation("POOL_FACTOR", 0.2, "power", MEAN, "narrow dip", 200),
    Ablation("POOL_POWER", 1.0, "power", MEAN, "dip in revenue", 1000),
    Ablation("KURTOSIS_VARIANCE_SHRINKAGE", 0.0, "power", MEAN, "dip, lognormal noise", 200),
    Ablation("SKEWNESS_BIAS_FACTOR", 0.0, "level", MEAN, SPREADING_SKEW, 200),
    Ablation("OUTLIER_POOL_COUNT", 1000, "power", MEAN, "dip in revenue", 1000),
    Ablation("SKEWNESS_INFLATION", 0.0, "level", MEAN, "30 clusters, slopes opposed", 450),
    Ablation("UNSAMPLED_WEIGHT_INFLATION", 0.0, "level", MEAN, "corner weights", 1000),
    Ablation("FINITE_SAMPLE_PENALTY", 0.0, "power", SIGN, "narrow dip", 500),
    Ablation("SELECTION_THRESHOLD", 0.0, "level", SIGN, "flat, one small bandwidth", 200),
    Ablation("SELECTION_SIGN_IMBALANCE", 1e9, "power", SIGN, "dip A", 200),
    Ablation("SELECTION_REFERENCE_COUNT", 1e9, "level", SIGN, "rise, then flat at the end", 1000),
    Ablation("MALLOWS_CUTOFF", 1e9, "level", DECREASING, "noise ∝ a lognormal control", 300),
    Ablation("MIN_POOLED_SEGMENTS", 1, "level", shapes.SHAPE, "few treated, skewed", 200),
    Ablation("SPECTRUM_PEAK_RATIO", 1e9, "level", MEAN, "a stochastic season", 240),
    Ablation("TREND_ODDS_POWER", 2, "level", MEAN, "AR(0.9) plus white noise", 240),
]


def run_ablation(case, data, rng):
    """Return the decisions with the default constants, and with that of ``case`` disabled."""
    seed = int(rng.integers(2**32))
    with mock.patch.object(constants, case.name, case.disabling_value):
        ablated = case.decide(data, seed)
    return case.decide(data, seed), ablated


if __name__ == "__main__":
    arguments = simulate.parse_arguments(__doc__)
    replications = round(1000 * arguments.share)
    cases = [
        (case.design, DESIGNS[case.design], partial(run_ablation, case), case.sample_size)
        for case in CASES
    ]
    case_rates = simulate.simulate_rates(cases, replications, arguments.seed)
    rows = {
        f"`{case.name}` = {getattr(constants, case.name):g}": [
            f"{case.metric}: {case.design}, n = {case.sample_size:,}",
            publish.format_rate(default_rate),
            f"{publish.format_rate(ablated_rate)} at {case.disabling_value:g}",
        ]
        for case, (default_rate, ablated_rate) in zip(CASES, case_rates, strict=True)
    }
    table = publish.format_markdown_table(["case", "with", "without"], rows)
    text = f"{replications:,} replications.\n\n{table}"
    publish.publish_table("", "What breaks without each", text, arguments.write, arguments.flags)

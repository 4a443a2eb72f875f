"""The level on true nulls that are adversarial for the default calibration."""

import warnings
from functools import partial

import applied
import designs
import numpy as np
import publish
import simulate

import uproctest as up

ALPHAS = np.array([0.05, 0.01, 0.001])


def evaluate_identity_kernel(xs, ys):
    return ys[0]


def evaluate_mean_deficit_kernel(xs, ys):
    return 1 - (ys[0] + ys[1]) / 2


TESTS = {
    "sign": up.test_monotonicity,
    "mean": partial(up.test_monotonicity, method="mean"),
    "mean, decreasing": partial(up.test_monotonicity, method="mean", direction="decreasing"),
    "convex": up.test_convexity,
    "linear": up.test_linearity,
    "stochastic": up.test_stochastic_monotonicity,
    "shape map": up.shape_map,
    "kernel y, two-sided": partial(
        up.local_u_test, evaluate_identity_kernel, order=1, alternative="two-sided"
    ),
    "kernel 1 − (y₁ + y₂)/2": partial(up.local_u_test, evaluate_mean_deficit_kernel, order=2),
}
NORMAL = designs.make_population_weighted_design(lambda rng, n: rng.normal(size=n))
BINARY = designs.make_population_weighted_design(lambda rng, n: 1.0 * (rng.random(n) < 0.15))
CORNER = "weight 16 on a few rows in one corner"
CASES = [
    ("weights = lognormal x, normal y", NORMAL, {"stochastic": [300]}),
    ("weights = lognormal x, binary y", BINARY, {"sign": [300, 2000, 8300], "mean": [300]}),
    ("leave-out means of 40 judges", designs.draw_judge_design, {"mean": [8000]}),
    (
        "events less their rate",
        designs.draw_centered_events,
        {"mean": [2000], "kernel y, two-sided": [2000]},
    ),
    ("events over their rate", designs.draw_scaled_events, {"kernel 1 − (y₁ + y₂)/2": [200]}),
    ("noise ∝ a lognormal control", designs.draw_heavy_tailed_control, {"mean, decreasing": [300]}),
    (
        "noise ∝ lognormal x",
        designs.IRREGULAR_X["noise ∝ x, lognormal x"],
        {"shape map": [20], "linear": [100]},
    ),
    ("four steps", designs.make_curve_design(lambda x: np.floor(4 * x)), {"stochastic": [300]}),
    (CORNER, applied.WEIGHTS[CORNER], {"sign": [1000], "mean": [1000], "convex": [1000]}),
    (CORNER, applied.WEIGHTS[CORNER], {"stochastic": [400], "mean": [200]}),
    (
        "weights 1 + exp(2y(2x − 1))",
        applied.WEIGHTS["the same, weights up to 400"],
        {"mean": [3000]},
    ),
    *(
        (name, design, {"mean": [200, 1000], "convex": [200]})
        for name, design in designs.SKEWED.items()
    ),
]


def compute_rejections(test_name, data, rng):
    with warnings.catch_warnings(action="ignore", category=up.ThinWindowsWarning):
        return TESTS[test_name](**data, n_resamples=999, rng=rng, n_jobs=1).pvalue <= ALPHAS


if __name__ == "__main__":
    arguments = simulate.parse_arguments(__doc__)
    replications = round(2000 * arguments.share)
    cases = {
        f"{name}; {test}; n = {n:,}": (name, design, partial(compute_rejections, test), n)
        for name, design, tests in CASES
        for test, sizes in tests.items()
        for n in sizes
    }
    case_rates = zip(
        cases,
        simulate.simulate_rates(list(cases.values()), replications, arguments.seed),
        strict=True,
    )
    rows = {
        name: [f"{rate:.4f}".removeprefix("0") for rate in rates]
        for name, rates in sorted(case_rates, key=lambda row: -row[1][0])
    }
    table = publish.format_markdown_table([f"at {100 * level:g}%" for level in ALPHAS], rows)
    text = f"{replications:,} replications.\n\n{table}"
    publish.publish_table(
        "", "Nulls that were built to break it", text, arguments.write, arguments.flags, "highest"
    )

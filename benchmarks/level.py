"""Rejection rates of true nulls at the 5% level. Columns give the method and n."""

from functools import partial

import designs
import numpy as np
from simulate import N_RESAMPLES, SimulationTable, build_columns, make_decision_rule, run_tables

import uproctest as up

SIGN = make_decision_rule(up.test_monotonicity)
MEAN = make_decision_rule(up.test_monotonicity, method="mean")
CONVEX = make_decision_rule(up.test_convexity)
make_permutation_rule = partial(make_decision_rule, calibration="permutation", n_resamples=19)
SMALL_SIZES = (100, 500)
SIZES = (*SMALL_SIZES, 2000)


def evaluate_kendall_kernel(xs, ys):
    return -np.sign(xs[0] - xs[1]) * np.sign(ys[0] - ys[1])


def evaluate_covariance_kernel(xs, ys):
    return -(xs[0] - xs[1]) * (ys[0] - ys[1])


def has_turning_point(method, data, rng):
    result = up.shape_map(**data, method=method, n_resamples=N_RESAMPLES, rng=rng, n_jobs=1)
    return len(result.turning_points) > 0


def add_bandwidths(design, bandwidths):
    return lambda rng, n: design(rng, n) | {"bandwidths": bandwidths}


def make_plane_design(noise, covariate_count=2, x="uniform"):
    def draw_sample(rng, n):
        values = np.column_stack([designs.X_SAMPLERS[x](rng, n) for _ in range(covariate_count)])
        return {
            "x": values,
            "y": values.sum(axis=1) + 0.1 * designs.NOISE_SAMPLERS[noise](rng, values[:, 0]),
        }

    return draw_sample


BANDWIDTHS = {
    f"{noise} noise, {label}": add_bandwidths(designs.make_curve_design(noise=noise), widths)
    for noise in ("normal", "lognormal")
    for label, widths in {
        "0.01": 0.01,
        "0.05": 0.05,
        "0.3": 0.3,
        "100": 100,
        "0.005 to 10": np.geomspace(0.005, 10, 8),
    }.items()
}
SYMMETRIC = ("line", "kink", "±1 noise", "t3 noise", "V scale noise", "lognormal x", "5 values x")
SYMMETRIC += ("mass x", "half zero x", "heaped x")
PLANES = {
    f"{e} noise": make_plane_design(e) for e in ("normal", "lognormal", "-lognormal", "V scale")
}
PLANES |= {f"{x} x": make_plane_design("normal", x=x) for x in ("lognormal", "heaped", "half zero")}
PLANES |= {"3 covariates": make_plane_design("lognormal", 3)}
MONOTONE_NULLS = designs.INCREASING | designs.HETEROSKEDASTIC
SELECTED_NULLS = designs.select_designs(
    MONOTONE_NULLS,
    "flat",
    "staircase",
    "lognormal noise",
    "binary noise",
    "V scale noise",
    "mass x",
)

TABLES = {
    "monotone": SimulationTable(
        "Monotonicity", MONOTONE_NULLS, build_columns(SIZES, sign=SIGN, mean=MEAN)
    ),
    "bandwidths": SimulationTable(
        "Monotonicity with given bandwidths", BANDWIDTHS, build_columns(SIZES, sign=SIGN, mean=MEAN)
    ),
    "convex": SimulationTable(
        "Convexity, mean method", designs.CONVEX, build_columns(SMALL_SIZES, convex=CONVEX)
    ),
    "linear": SimulationTable(
        "Concavity and linearity, mean method",
        {name: design for name, design in designs.CONVEX.items() if name != "kink"},
        build_columns(
            SMALL_SIZES,
            concave=make_decision_rule(up.test_concavity),
            linear=make_decision_rule(up.test_linearity),
        ),
    ),
    "simplex": SimulationTable(
        "Convexity, sign method",
        designs.select_designs(designs.CONVEX, *SYMMETRIC),
        build_columns((100, 250), sign=make_decision_rule(up.test_convexity, method="sign")),
    ),
    "planes": SimulationTable(
        "Convexity in several covariates (sampled tuples)",
        PLANES,
        build_columns(SMALL_SIZES, mean=CONVEX),
        500,
    ),
    "stochastic": SimulationTable(
        "Stochastic monotonicity",
        designs.INCREASING,
        build_columns(SMALL_SIZES, default=make_decision_rule(up.test_stochastic_monotonicity)),
    ),
    "user": SimulationTable(
        "A user's kernel",
        SELECTED_NULLS,
        build_columns(
            SMALL_SIZES,
            Kendall=make_decision_rule(partial(up.local_u_test, evaluate_kendall_kernel), order=2),
            covariance=make_decision_rule(
                partial(up.local_u_test, evaluate_covariance_kernel), order=2
            ),
        )
        | build_columns(
            (500,),
            sampled=make_decision_rule(
                partial(up.local_u_test, evaluate_kendall_kernel), order=2, max_tuples=10**6
            ),
        ),
    ),
    "map": SimulationTable(
        "Shape map: share of samples with a turning point",
        designs.select_designs(MONOTONE_NULLS, "flat", "rise, then flat", "lognormal noise")
        | {"log(x)": designs.make_curve_design(np.log)},
        build_columns(
            SMALL_SIZES,
            sign=partial(has_turning_point, "sign"),
            mean=partial(has_turning_point, "mean"),
        ),
    ),
    "permutation": SimulationTable(
        "The permutation test, with 19 draws",
        designs.make_design_variants(["normal", "lognormal", "binary"])
        | designs.select_designs(MONOTONE_NULLS, "staircase"),
        build_columns(
            (15, 200),
            sign=make_permutation_rule(up.test_monotonicity),
            stochastic=make_permutation_rule(up.test_stochastic_monotonicity),
        ),
    ),
    "large": SimulationTable(
        "Large samples, which are binned",
        SELECTED_NULLS,
        build_columns((20_000, 100_000), sign=SIGN, mean=MEAN),
        1000,
    ),
}

if __name__ == "__main__":
    run_tables(TABLES, __doc__, highest=("large",))

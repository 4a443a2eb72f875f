"""The cases of the regression pins: every kernel × dependence scheme × option, binned or not.

After an intended change of method, ``python tests/pinned_cases.py`` rewrites pinned_values.json.
"""

import itertools
import json
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path
from unittest import mock

import naive
import numpy as np
from scipy import signal

import uproctest as up
from uproctest import constants

VALUES_PATH = Path(__file__).with_name("pinned_values.json")
REFUSED = "refused"
WIDE_COLUMNS = 4
PERIODS = 60
UNBINNED_SIZE = 240
# Beyond the two sample sizes at which binning starts, even if a treatment drops some observations.
BINNED_SIZE, LARGE_BINNED_SIZE = 8_220, 132_000
# Except with default options, the large size and these constants are divided by this, for speed.
SIZE_DIVISOR = 8
SCALED_CONSTANTS = (
    "CLUSTERED_BINNING_THRESHOLD",
    "GENERAL_BINNING_THRESHOLD",
    "CLUSTERED_X_BIN_COUNT",
    "MULTIWAY_X_BIN_COUNT",
)


def summarize_test(result):
    zvalue = result.cells["zvalue"]
    return {
        "pvalue": result.pvalue,
        "critical_value": result.critical_value,
        "statistic": result.statistic,
        "mean_abs_zvalue": zvalue.abs().mean(),
        "n_cells": len(zvalue),
        "n_batches": result.n_batches,
    }


def run_test(function, x, y, **options):
    return summarize_test(function(x, y, **options))


def run_two_covariates(x, y, **options):
    second = np.random.default_rng(1).random(len(x))
    return summarize_test(up.test_convexity(np.column_stack([x, second]), y, **options))


def run_shape_map(x, y, **options):
    result = up.shape_map(x, y, **options)
    turns = {"peak_pvalue": result.peak_pvalue, "trough_pvalue": result.trough_pvalue}
    return summarize_test(result) | turns


def run_confirmation(x, y, **options):
    result = up.confirm_monotonicity(x, y, steps=3, **options)
    return {"pvalue": result.pvalue, "statistic": result.statistic, "mr_pvalue": result.mr_pvalue}


def run_fit(x, y, **options):
    result = up.fit_shape(x, y, ["increasing", "concave"], **options)
    middle = result.predict(0.5).iloc[0]
    return summarize_test(result.test) | dict(middle[["estimate", "lower", "upper"]])


def run_u_statistic(x, y, **options):
    result = up.u_statistic(y, "gini", side=up.side.mean(0.0), **options)
    lower, upper = result.conf_int()
    return {
        "pvalue": result.test(result.estimate + result.stderr).pvalue,
        "side_pvalue": result.side_pvalue,
        "estimate": result.estimate,
        "lower": lower,
        "upper": upper,
    }


KERNELS = {
    "sign": partial(run_test, partial(up.test_monotonicity, method="sign")),
    "mean": partial(run_test, partial(up.test_monotonicity, method="mean")),
    "convex": partial(run_test, up.test_convexity),
    "stochastic": partial(run_test, up.test_stochastic_monotonicity),
    "thresholds": partial(run_test, partial(up.test_stochastic_monotonicity, thresholds=[-1, 1])),
    "quantile": partial(run_test, partial(up.test_monotonicity, quantile=0.7)),
    "quantile_convex": partial(run_test, partial(up.test_convexity, quantile=0.4)),
    "bounds": partial(run_test, partial(up.test_shape, shape=[up.Bound(1, 0, 1), up.Bound(0, -1)])),
    "simplex": partial(run_test, partial(up.test_convexity, method="sign")),
    "user": partial(run_test, partial(up.local_u_test, naive.evaluate_monotone_mean, order=2)),
    "two_covariates": run_two_covariates,
    "shape_map": run_shape_map,
    "confirmation": run_confirmation,
    "fit": run_fit,
    "u_statistic": run_u_statistic,
}
# Enumerated kernels are never binned, and the others here reuse a kernel that is listed.
BINNED_KERNELS = ("sign", "mean", "convex", "thresholds", "quantile")
SCHEMES = (
    "independent",
    "cluster",
    "two_way",
    "strata",
    "series",
    "panel",
    "panel_cluster",
    "wide",
)
UNBINNED_OPTIONS = ("jmb", "jmb_weights", "jmb_controls", "permutation")
BINNED_OPTIONS = (
    "default",
    "weights",
    "controls",
    "fixed_effects",
    "treatment",
    "treatment_controls",
    "linear_controls",
    "linear_fixed_effects",
    "linear_treatment_controls",
    "by",
    "bandwidths",
)


def draw_autoregression(rng, size):
    return signal.lfilter([0.8], [1, -0.6], rng.normal(size=size))


@cache
def draw_columns(scheme, size):
    """Data near the null, so that p-values are not at their minimum, and the scheme's keywords."""
    rng = np.random.default_rng(5)
    if scheme == "wide":
        size = max(size // WIDE_COLUMNS, UNBINNED_SIZE // 2)
    index = np.arange(size)
    period, firm = index % PERIODS, rng.permutation(index % max(40, size // 100))
    x, control = rng.random(size), rng.normal(size=size)
    noise = rng.exponential(size=size) - 1 + 0.3 * control
    if scheme == "series":
        x, noise = (index + 0.5) / size, noise / 2 + draw_autoregression(rng, size)
    elif scheme != "independent":
        noise += rng.normal(size=firm.max() + 1)[firm] / 2
    if scheme in ("two_way", "panel", "panel_cluster"):
        noise += draw_autoregression(rng, PERIODS)[period] * (x - 0.5)
    weights = (1 + 3 * x * rng.random(size)) * (1 + (noise > 1))
    if scheme == "wide":
        x = np.linspace(0.1, 0.9, WIDE_COLUMNS)
        noise = noise[:, None] + rng.normal(size=(size, WIDE_COLUMNS))
    design = {
        "cluster": {"cluster": firm},
        "two_way": {"cluster": np.column_stack([firm, period])},
        "strata": {"cluster": firm, "strata": firm // 2},
        "series": {"time": index},
        "panel": {"time": period},
        "panel_cluster": {"time": period, "cluster": firm},
    }
    columns = {
        "weights": weights,
        "control": control,
        "effect": rng.choice(list("abcdef"), size),
        "treatment": rng.random(size) < 0.5,
        "group": rng.permutation(index % 2),
    }
    return x, 4 * np.sin(5 * x) / np.sqrt(size) + noise, design.get(scheme, {}), columns


def choose_size(scheme, option, binning, divisor):
    if binning == "unbinned":
        return UNBINNED_SIZE
    bins_early = scheme in ("independent", "series") and option in ("default", "weights", "by")
    return (BINNED_SIZE if bins_early else LARGE_BINNED_SIZE // divisor) * (1 + (option == "by"))


def compute_case(case):
    """The pinned quantities of a case, or REFUSED for a combination that raises an error."""
    kernel, scheme, option, binning = case.split("-")
    divisor = 1 if option == "default" else SIZE_DIVISOR
    scaled_constants = {name: getattr(constants, name) // divisor for name in SCALED_CONSTANTS}
    x, y, design, columns = draw_columns(scheme, choose_size(scheme, option, binning, divisor))
    options = {
        "default": {},
        "weights": {"weights": columns["weights"]},
        "controls": {"controls": columns["control"]},
        "fixed_effects": {"controls": columns["effect"]},
        "treatment": {"treatment": columns["treatment"]},
        "treatment_controls": {"treatment": columns["treatment"], "controls": columns["control"]},
        "by": {"by": columns["group"]},
        "bandwidths": {"bandwidths": [0.3, 0.6], "kernel": "triangular"},
        "jmb": {"calibration": "jmb"},
        "jmb_weights": {"calibration": "jmb", "weights": columns["weights"]},
        "jmb_controls": {"calibration": "jmb", "controls": columns["control"]},
        "permutation": {"calibration": "permutation"},
    }[option.removeprefix("linear_")]
    if option.startswith("linear_"):
        options["adjustment"] = "linear"
    with (
        warnings.catch_warnings(action="ignore", category=UserWarning),
        mock.patch.multiple(constants, **scaled_constants),
    ):
        try:
            values = KERNELS[kernel](x, y, **design, **options, n_resamples=199, rng=0)
        except ValueError, TypeError:
            return REFUSED
    return {name: float(f"{value:.7g}") for name, value in values.items()}


def is_worth_binning(kernel, scheme, option):
    """Conditional kernels are slow at this size. They share their bins, and some have none."""
    if option == "controls":
        return kernel in ("mean", "convex", "thresholds") and scheme != "wide"
    return option != "fixed_effects" and (
        option != "treatment_controls" or (kernel == "mean" and scheme != "wide")
    )


def list_cases():
    unbinned = itertools.product(KERNELS, SCHEMES, BINNED_OPTIONS + UNBINNED_OPTIONS, ["unbinned"])
    binned = itertools.product(BINNED_KERNELS, SCHEMES, BINNED_OPTIONS, ["binned"])
    cases = [*unbinned, *(case for case in binned if is_worth_binning(*case[:3]))]
    return ["-".join(case) for case in cases]


if __name__ == "__main__":
    with ProcessPoolExecutor() as executor:
        values = list(executor.map(compute_case, list_cases(), chunksize=8))
    lines = [f'"{case}": {json.dumps(v)}' for case, v in zip(list_cases(), values, strict=True)]
    VALUES_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")

"""Rerun Tables 1 to 4 of Yuan, He, Wang and Qin (2013), and compare with the published values.

    python benchmarks/side_information_tables.py [replications] [largest n]

Variances are multiplied by n. The actual one is that of the estimates over the replications.
"""

import math
import sys
import warnings

import numpy as np
from scipy import stats

import uproctest as up

SIZES = (50, 100, 150, 200)
METHODS = ("el1", "el2", "el3", "an1", "an2")
PACKAGE_METHODS = ("profile", "bootstrap-t")
EXAMPLES = {
    "Example 1": {
        "distribution": stats.expon(-math.log(2)),
        "kernel": "variance",
        "side": up.side.median(0),
        "truth": 1.0,
        "asymptotic_variances": (8, 7.76916),
        "variances": [(8.5239, 8.4572), (7.8569, 7.5524), (7.3839, 7.2673), (7.1557, 7.0791)],
        "coverage": [
            (0.942, 0.949, 0.994, 0.783, 0.784),
            (0.929, 0.950, 0.991, 0.858, 0.878),
            (0.934, 0.954, 0.990, 0.872, 0.880),
            (0.950, 0.949, 0.989, 0.898, 0.904),
        ],
    },
    "Example 2": {
        "distribution": stats.norm(1, 2),
        "kernel": "wilcoxon",
        "side": up.side.symmetric(1, 1),
        "truth": stats.norm.cdf(-math.sqrt(0.5)),
        "asymptotic_variances": (0.222888, 0.057790),
        "variances": [(0.2413, 0.0548), (0.2208, 0.0526), (0.2199, 0.0527), (0.2203, 0.0572)],
        "coverage": [
            (0.876, 0.983, 0.918, 0.956, 0.945),
            (0.882, 0.981, 0.931, 0.961, 0.947),
            (0.926, 0.978, 0.968, 0.978, 0.968),
            (0.942, 0.956, 0.984, 0.970, 0.954),
        ],
    },
}


def compute_scaled_variances(result):
    return result.nobs * result.plain_stderr**2, result.nobs * result.stderr**2


def run_replication(example, n, rng):
    x = example["distribution"].rvs(n, random_state=rng)
    result = up.u_statistic(
        x, example["kernel"], side=example["side"], n_resamples=200, rng=rng, n_jobs=1
    )
    covered = [result.test(example["truth"], m).pvalue > 0.05 for m in (*METHODS, *PACKAGE_METHODS)]
    is_el1_empty = result.test(result.estimate, "el1").pvalue <= 0.05
    return (
        result.plain_estimate,
        result.estimate,
        *compute_scaled_variances(result),
        *covered,
        is_el1_empty,
    )


def print_table(headers, rows):
    print()
    for row in [headers, ["---"] * len(headers), *rows]:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def format_comparison(simulated, published, format_spec):
    return [
        f"{a:{format_spec}} ({b:{format_spec}})" for a, b in zip(simulated, published, strict=True)
    ]


def print_small_samples(example, replications, max_size, rng):
    variance_rows, coverage_rows = [], []
    for n, published_variances, published_coverage in zip(
        SIZES, example["variances"], example["coverage"], strict=True
    ):
        if n > max_size:
            break
        runs = np.array([run_replication(example, n, rng) for _ in range(replications)])
        actual, means = n * runs[:, :2].var(axis=0), runs[:, 2:].mean(axis=0)
        variance_rows.append(
            [
                n,
                *format_comparison(means[:2], published_variances, "#.3g"),
                *(f"{v:#.3g}" for v in actual),
            ]
        )
        coverage_rows.append(
            [
                n,
                *format_comparison(means[2:-3], published_coverage, ".3f"),
                *(f"{v:.3f}" for v in means[-3:]),
            ]
        )
    print_table(["n", "without", "with", "actual, without", "actual, with"], variance_rows)
    print_table(["n", *map(str.upper, METHODS), *PACKAGE_METHODS, "EL1 empty"], coverage_rows)


def print_large_samples(example):
    """Use evenly spaced quantiles as the population, to avoid sampling noise."""
    rows = []
    for n in (10**4, 10**6):
        x = example["distribution"].ppf((np.arange(n) + 0.5) / n)
        result = up.u_statistic(x, example["kernel"], side=example["side"], rng=0)
        tuples = f"{result.n_tuples:,} ({'sampled' if result.sampled else 'all'})"
        rows.append([f"{n:,}", tuples, *(f"{v:#.4g}" for v in compute_scaled_variances(result))])
    rows.append(["limit", "", *(f"{v:#.4g}" for v in example["asymptotic_variances"])])
    print_table(["n", "pairs", "without", "with"], rows)


def main(replications=1000, max_size=200):
    warnings.simplefilter("ignore", up.DegenerateKernelWarning)
    rng = np.random.default_rng(0)
    for name, example in EXAMPLES.items():
        print(f"\n{name}: ours (published), {replications:,} replications")
        print_small_samples(example, replications, max_size, rng)
        print_large_samples(example)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

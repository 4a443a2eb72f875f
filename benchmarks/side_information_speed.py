"""Time the named kernels against a sort, and a known mean against `statsmodels.emplike`.

    python benchmarks/side_information_speed.py

Each case with a known mean runs in a separate process, after a warm-up, so that its peak memory
is measured in isolation.
"""

import multiprocessing
import resource
import sys
import time
import timeit
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np


def fit_u_statistic(x, mean, n_jobs):
    import uproctest as up

    result = up.u_statistic(x, "gini", side=up.side.mean(mean), rng=0, n_jobs=n_jobs)
    return result.estimate, result.stderr, result.summary


def fit_materialized_pairs(x, mean, n_jobs):
    from statsmodels.emplike.descriptive import DescStat

    warnings.simplefilter("ignore", FutureWarning)
    n = len(x)
    i, j = np.triu_indices(n, 1)
    h, g = np.abs(x[i] - x[j]), (x[i] + x[j]) / 2 - mean
    weights = DescStat(g).test_mean(0, return_weights=True)[2]
    estimate = weights @ h
    residuals = h - estimate - g * (g @ (h - estimate)) / (g @ g)
    projections = (np.bincount(i, residuals, n) + np.bincount(j, residuals, n)) / (n - 1)
    return estimate, 2 * projections.std() / np.sqrt(n), None


def measure_method(method, n, mean, n_jobs):
    x = np.random.default_rng(0).exponential(size=n)
    method(x[:1000], 1.0, n_jobs)
    cpu_start, wall_start = time.process_time(), time.perf_counter()
    estimate, stderr, summary = method(x, mean, n_jobs)
    seconds = f"{time.process_time() - cpu_start:.3f} | {time.perf_counter() - wall_start:.3f}"
    peak_rss = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    megabytes = peak_rss / (1e6 if sys.platform == "darwin" else 1e3)
    summary_seconds = ""
    if summary:
        method(x[:1000], 1.0, n_jobs)[2]()
        cpu_start = time.process_time()
        summary()
        summary_seconds = f"{time.process_time() - cpu_start:.2f}"
    return f"{estimate:.6f} | {stderr:.5f} | {seconds} | {megabytes:,.0f} | {summary_seconds}"


def print_named_kernel_times(n=10**6):
    import uproctest as up

    def measure_cpu_seconds(function, *arguments):
        return min(
            timeit.repeat(lambda: function(*arguments), timer=time.process_time, number=1, repeat=6)
        )

    pairs = np.random.default_rng(0).normal(1, size=(n, 2))
    first_column = pairs[:, 0].copy()
    sort_seconds = measure_cpu_seconds(np.argsort, first_column)
    print("| Kernel | Seconds | Times `np.argsort` |\n|---|--:|--:|")
    for kernel in ("gini", "gini_coefficient", "variance", "wilcoxon", "covariance", "kendall"):
        data = pairs if kernel in ("covariance", "kendall") else first_column
        kernel_seconds = measure_cpu_seconds(up.u_statistic, data, kernel)
        print(
            f"| {kernel} | {kernel_seconds:.2f} | {kernel_seconds / sort_seconds:.1f} |", flush=True
        )


def main():
    labels = {fit_u_statistic: "ours", fit_materialized_pairs: "materialised"}
    cases = [(fit_u_statistic, n, 1) for n in (1000, 10**4, 10**6)]
    cases += [(fit_u_statistic, 10**4, 2), (fit_materialized_pairs, 10**4, 1)]
    print("| Method | n | Threads | Estimate | Std. err. | CPU s | Clock s | Peak MB | Summary |")
    print("|---" + "|--:" * 8 + "|")
    for method, n, n_jobs in cases:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            measurements = pool.submit(measure_method, method, n, 1.0, n_jobs).result()
        print(f"| {labels[method]} | {n:,} | {n_jobs} | {measurements} |", flush=True)
    print()
    print_named_kernel_times()


if __name__ == "__main__":
    main()

"""Time and memory, compared with binsreg.binstest in the same run, with 1,000 draws each.

Run it on an idle machine. Each time is the minimum over at least two calls.
"""

import compileall
import os
import subprocess
import sys
import tempfile
import time
from functools import partial

import matplotlib
import numpy as np
import pandas as pd
import publish
from baselines import compute_binstest_pvalue

import uproctest as up

N_RESAMPLES = 1000
TIME_BUDGET_SECONDS = 0.25  # for the repetitions of one call
ROUND_COUNT = 5
TESTS = {
    "sign": up.test_monotonicity,
    "mean": partial(up.test_monotonicity, method="mean"),
    "convex": up.test_convexity,
    "stochastic": up.test_stochastic_monotonicity,
}
CELL_NOTE = "Milliseconds, and in brackets the multiple of binstest's time."
OPTIONS = {"n_resamples": N_RESAMPLES}

run_binstest = partial(compute_binstest_pvalue, draws=N_RESAMPLES)


def draw_sample(n, kind="smooth"):
    """Draw a mean that increases to a plateau, with heteroskedastic, heavy-tailed noise."""
    rng = np.random.default_rng(n)
    x = rng.lognormal(size=n) if kind == "skewed" else rng.beta(2, 3, n)
    x = {"tied": np.floor(50 * x) / 50, "sorted": np.sort(x)}.get(kind, x)
    y = np.minimum(x, 0.4) + (0.5 + np.tanh(x)) * rng.standard_t(5, n)
    return x, y.round() if kind == "tied" else y


def draw_applied_sample(n):
    """Add five controls, and clusters of about 20 observations (at most 10⁴ clusters)."""
    rng = np.random.default_rng(n + 1)
    x, y = draw_sample(n)
    z, group = rng.normal(size=(n, 5)), rng.integers(min(n // 20, 10**4), size=n)
    return x, y + z.sum(axis=1) + rng.normal(size=n)[group], z, group


def measure_seconds(function, *args, **kwargs):
    clock, times = time.process_time if "n_jobs" in OPTIONS else time.perf_counter, []
    while len(times) < 2 or (sum(times[1:]) < TIME_BUDGET_SECONDS and len(times) < 20):
        start = clock()
        function(*args, **kwargs)
        times.append(clock() - start)
    return min(times)


def format_milliseconds(value):
    return f"{1e3 * value:,.0f}" if value >= 0.01 else f"{1e3 * value:.1f}"


def measure_in_rounds(timers):
    """Return each timer's minimum. They alternate, so that a drift in speed affects all alike."""
    return np.min([[timer() for timer in timers] for _ in range(ROUND_COUNT)], axis=0)


def format_relative_time(baseline_seconds, function, *args, **kwargs):
    return format_ratio(measure_seconds(function, *args, **kwargs, **OPTIONS), baseline_seconds)


def format_ratio(seconds, baseline_seconds):
    digits = 2 if seconds < baseline_seconds else 1 if seconds < 10 * baseline_seconds else 0
    return format_milliseconds(seconds) + (
        "" if np.isnan(baseline_seconds) else f" ({seconds / baseline_seconds:.{digits}f})"
    )


def time_baseline(x, y, **options):
    """Return binstest's time in seconds, or NaN if it gives no p-value."""
    return (
        np.nan
        if np.isnan(run_binstest(x, y, **options))
        else measure_seconds(run_binstest, x, y, **options)
    )


def format_baseline_time(value):
    return "no answer" if np.isnan(value) else format_milliseconds(value)


def benchmark_sizes():
    def build_row(n):
        x, y = draw_sample(n)
        timers = [partial(measure_seconds, test, x, y, **OPTIONS) for test in TESTS.values()]
        for options in ({}, {"deriv": 2}, {"masspoints": "off"}):
            timers.append(partial(time_baseline, x, y, **options))
        *seconds, plain, convex, without_mass_points = measure_in_rounds(timers)
        cells = [
            format_ratio(value, convex if name == "convex" else plain)
            for name, value in zip(TESTS, seconds, strict=True)
        ]
        return [*cells, *map(format_baseline_time, (plain, convex, without_mass_points))]

    rows = {f"{n:,}": build_row(n) for n in (300, 3000, 20_000, 10**5, 10**6)}
    headers = [*TESTS, "binstest", "with `deriv=2`", 'with `masspoints="off"`']
    note = f'{CELL_NOTE} "Sign" and "mean" are `test_monotonicity`; "convex" is beside `deriv=2`.'
    return "By the number of rows", note, headers, rows


def _build_option_cases(n):
    """Return the sample and, for each call, the binstest options that are most comparable."""
    x, y, z, group = draw_applied_sample(n)
    rng = np.random.default_rng(n + 2)
    weight, treated, year = rng.lognormal(0, 0.5, n), rng.integers(2, size=n), np.arange(n) % 40
    sign, mean, convex, stochastic = (partial(test, x, y) for test in TESTS.values())
    shape, clustered = partial(up.test_shape, x, y), {"cluster": group, "nbins": 20}
    effects = pd.DataFrame(z).assign(unit=pd.Categorical(group))
    return (x, y), {
        "`test_linearity`": (partial(up.test_linearity, x, y), {"deriv": 2}),
        "`test_concavity`": (partial(up.test_concavity, x, y), {"deriv": 2}),
        "`test_shape`, increasing and concave": (partial(shape, ["increasing", "concave"]), {}),
        "`test_shape`, a slope from 0 to 1": (partial(shape, up.Bound(1, 0, 1)), {}),
        "`shape_map`": (partial(up.shape_map, x, y), {}),
        "`confirm_monotonicity`, ten steps": (partial(up.confirm_monotonicity, x, y, steps=10), {}),
        "`quantile=0.5`": (partial(sign, quantile=0.5), {}),
        "`treatment=`": (partial(mean, treatment=treated), {}),
        "`by=`, four groups": (partial(sign, by=group % 4), {}),
        "`time=`, one series": (partial(mean, time=np.arange(n)), {}),
        "`weights=`, sign": (partial(sign, weights=weight), {"weights": weight}),
        "`cluster=`, sign": (partial(sign, cluster=group), clustered),
        "`cluster=`, mean": (partial(mean, cluster=group), clustered),
        "`cluster=`, stochastic": (partial(stochastic, cluster=group), clustered),
        "two-way clusters, mean": (partial(mean, cluster=np.c_[group, year]), clustered),
        "clusters in ten strata, mean": (
            partial(mean, cluster=group, strata=group % 10),
            clustered,
        ),
        "five controls": (partial(mean, controls=z), {"w": z, "nbins": 20}),
        "five controls, convex": (partial(convex, controls=z), {"w": z, "nbins": 20, "deriv": 2}),
        "five controls and clusters": (
            partial(mean, controls=z, cluster=group),
            clustered | {"w": z},
        ),
        "the same with a fixed effect for each": (
            partial(mean, controls=effects, cluster=group),
            clustered | {"w": z},
        ),
    }


def benchmark_options():
    from claims import fit_binsreg

    sizes, rows = (2000, 20_000, 200_000), {}
    for n in sizes:
        (x, y), cases = _build_option_cases(n)
        baselines = {frozenset(options): options for _, options in cases.values()}
        timers = {key: partial(time_baseline, x, y, **value) for key, value in baselines.items()}
        timers |= {
            name: partial(measure_seconds, call, **OPTIONS) for name, (call, _) in cases.items()
        }
        seconds = dict(zip(timers, measure_in_rounds(timers.values()), strict=True))
        for name, (_, options) in cases.items():
            ratio = format_ratio(seconds[name], seconds[frozenset(options)])
            rows.setdefault(name, []).append(ratio)
        band_seconds = measure_seconds(fit_binsreg, x, y, nsims=N_RESAMPLES)
        rows.setdefault("`fit_shape`, beside `binsreg(cb=True)`", []).append(
            format_relative_time(band_seconds, up.fit_shape, x, y, "increasing")
        )
    note = (
        f"{CELL_NOTE} binstest gets the weights, the first way of clustering and the numeric "
        "controls, with `nbins=20` for the last two. It has no match for the other options, and "
        "runs without them. Clusters hold about 20 rows."
    )
    return "By function and option", note, [f"{n:,} rows" for n in sizes], rows


def benchmark_input_kinds():
    import polars as pl

    def build_row(n, kind):
        x, y = draw_sample(n, kind)
        columns = {"x": x, "y": y}
        arguments, options = {
            "pandas": (("x", "y"), {"data": pd.DataFrame(columns)}),
            "polars": (("x", "y"), {"data": pl.DataFrame(columns)}),
            "formula": (("y ~ x",), {"data": pd.DataFrame(columns)}),
            "three bandwidths": ((x, y), {"bandwidths": [0.02, 0.1, 0.5]}),
        }.get(kind, ((x, y), {}))
        baseline_seconds = time_baseline(x, y)
        tests = (TESTS[name] for name in headers[:-1])
        return [
            *(
                format_relative_time(baseline_seconds, test, *arguments, **options)
                for test in tests
            ),
            format_baseline_time(baseline_seconds),
        ]

    headers = ["sign", "mean", "stochastic", "binstest"]
    names = ("pandas", "polars", "formula", "tied", "skewed", "sorted", "three bandwidths")
    rows = {f"{n:,}, {kind}": build_row(n, kind) for n in (2000, 200_000) for kind in names}
    note = (
        f"{CELL_NOTE} binstest gets arrays. Tied data have up to 50 values of x and "
        "whole-number y. The three bandwidths are 0.02, 0.1 and 0.5 on the unit interval."
    )
    return "By container and kind of data", note, headers, rows


def evaluate_kendall_kernel(xs, ys):
    return -np.sign(xs[0] - xs[1]) * np.sign(ys[0] - ys[1])


def benchmark_unbinned_methods():
    def build_column(n):
        x, y, z, _ = draw_applied_sample(n)
        calls = {
            '`calibration="permutation"`': partial(TESTS["sign"], x, y, calibration="permutation"),
            '`calibration="jmb"`': partial(TESTS["sign"], x, y, calibration="jmb"),
            '`test_convexity(method="sign")`': partial(up.test_convexity, x, y, method="sign"),
            "`test_convexity`, two covariates": partial(up.test_convexity, np.c_[x, z[:, 0]], y),
            "`local_u_test`, a kernel of pairs": partial(
                up.local_u_test, evaluate_kendall_kernel, x, y, order=2
            ),
        }
        baseline_seconds = time_baseline(x, y)
        return {name: format_relative_time(baseline_seconds, call) for name, call in calls.items()}

    columns = {f"{n:,} rows": build_column(n) for n in (400, 4000)}
    rows = {name: list(cells) for name, cells in pd.DataFrame(columns).iterrows()}
    return "Jobs that never bin their observations", CELL_NOTE, list(columns), rows


def benchmark_reports():
    matplotlib.use("Agg")
    from matplotlib import pyplot

    def build_row(test, n):
        x, y = draw_sample(n)
        result = test(x, y + np.sin(9 * x), **OPTIONS)

        def draw_plot():
            result.plot().canvas.draw()
            pyplot.close()

        calls = (lambda: str(result.summary()), lambda: str(up.table([result] * 3)), draw_plot)
        return [format_milliseconds(measure_seconds(call)) for call in calls]

    tests = {"sign": TESTS["sign"], "stochastic": TESTS["stochastic"], "map": up.shape_map}
    rows = {
        f"{name}, {n:,}": build_row(test, n) for name, test in tests.items() for n in (200, 10**6)
    }
    return "Reports", "Milliseconds.", ["summary", "table of three", "plot, drawn"], rows


def run_python(script, **environment):
    command = [sys.executable, "-c", script]
    benchmark_directory = os.path.dirname(os.path.abspath(__file__))
    path = os.pathsep.join([benchmark_directory, os.path.dirname(up.__path__[0])])
    environment = os.environ | {"PYTHONPATH": path} | environment
    return subprocess.check_output(command, env=environment, text=True)


def benchmark_memory():
    def measure_peak_memory(setup, call, n):
        script = f"from speed import *; {setup}({n}); {call}; "
        script += "print(open('/proc/self/status').read())"
        return f"{int(run_python(script).split('VmHWM:')[1].split()[0]) * 1024 / 1e6:,.0f}"

    basic_setup, applied_setup = "x, y = draw_sample", "x, y, z, g = draw_applied_sample"
    jobs = {"imports and data alone": (basic_setup, "pass")}
    jobs |= {
        name: (basic_setup, f"TESTS[{name!r}](x, y)") for name in ("sign", "mean", "stochastic")
    }
    jobs["sign, by 1,000 groups"] = (
        basic_setup,
        "TESTS['sign'](x, y, by=np.arange(len(x)) % 1000)",
    )
    jobs["binstest"] = basic_setup, "run_binstest(x, y)"
    jobs["five controls and 10⁴ clusters"] = (
        applied_setup,
        "TESTS['mean'](x, y, controls=z, cluster=g)",
    )
    rows = {
        name: [measure_peak_memory(*job, n) for n in (10**6, 10**7)] for name, job in jobs.items()
    }
    return "Memory", "Peak megabytes of the whole process.", ["10⁶ rows", "10⁷ rows"], rows


def benchmark_quantile_growth():
    def build_column(n):
        x, y = draw_sample(n)
        calls = (partial(TESTS["sign"], x, y, quantile=0.5, **OPTIONS), partial(np.sort, x))
        return [measure_seconds(call) for call in (*calls, partial(np.argsort, x))]

    names = ["`quantile=0.5`", "`np.sort`", "`np.argsort`"]
    rows = {
        name: [format_milliseconds(small), format_milliseconds(large), f"{large / small:.0f}"]
        for name, small, large in zip(names, build_column(10**6), build_column(10**7), strict=True)
    }
    return "A quantile beside a sort", "Milliseconds.", ["10⁶ rows", "10⁷ rows", "ratio"], rows


def benchmark_scripts():
    compileall.compile_dir(up.__path__[0], quiet=1)  # as pip does, but not in an editable install
    setup = "import numpy as np; x, y = np.random.default_rng(0).random((2, 1000)); "
    package_script = setup + "import uproctest as up; "
    package_script += "print(up.test_monotonicity(x, y, n_resamples={}, {}).summary())"
    baseline_script = setup + "from binsreg import binstest; "
    baseline_script += f"binstest(y, x, deriv=1, testshaper=0, nsims={N_RESAMPLES}).summary()"

    def time_script(script, cache):
        before = os.times()
        run_python(script, NUMBA_CACHE_DIR=cache)
        elapsed = np.subtract(os.times(), before)  # child CPU time at 2:4, wall time at 4
        return elapsed[2:4].sum() if "n_jobs" in OPTIONS else elapsed[4]

    def time_first_and_later(options):
        with tempfile.TemporaryDirectory() as cache:
            script = package_script.format(N_RESAMPLES, options)
            return time_script(script, cache), time_script(script, cache)

    def time_scripts():
        return [
            *time_first_and_later(""),
            time_first_and_later("quantile=0.5")[0],
            time_first_and_later("time=np.arange(1000)")[0],
            time_script(baseline_script, ""),
        ]

    times = np.min([time_scripts(), time_scripts()], axis=0)
    names = ["the first after installing, which compiles", "any later one"]
    names += ["the first, with `quantile=`", "the first, with `time=`", "binstest"]
    rows = {
        name: [f"{t:.1f}", f"{t / times[-1]:.1f}"] for name, t in zip(names, times, strict=True)
    }
    note = "Each imports its package, tests 1,000 rows and prints the summary."
    return "A whole script", note, ["seconds", "times binstest's"], rows


if __name__ == "__main__":
    tables = {
        "sizes": benchmark_sizes,
        "options": benchmark_options,
        "kinds": benchmark_input_kinds,
        "heavy": benchmark_unbinned_methods,
        "quantile": benchmark_quantile_growth,
        "reports": benchmark_reports,
        "memory": benchmark_memory,
        "scripts": benchmark_scripts,
    }
    parser = publish.build_parser(__doc__, tables)
    parser.add_argument(
        "--serial", action="store_true", help="one thread and processor time, for a busy machine"
    )
    arguments = parser.parse_args()
    if arguments.serial:
        OPTIONS["n_jobs"] = 1
    for name in arguments.tables or tables:
        title, note, headers, rows = tables[name]()
        text = f"{note}\n\n{publish.format_markdown_table(headers, rows)}"
        publish.publish_table(name, title, text, arguments.write, "--serial" * arguments.serial)

"""Processor time of each scheme of dependence, over that of one-way clusters on the same rows."""

import time
import warnings

import dependent
import numpy as np
import publish

import uproctest as up

SIZES = (1000, 10_000, 100_000, 1_000_000)
SCHEMES = ("AR(1), 0.5", "persistent x, AR(1) of 0.6", "five rows a period", "panel in time")
SCHEMES += ("two ways, square", "strata of two")


def measure_cpu_seconds(data):
    times = []
    for _ in range(3 if np.size(data["y"]) < 50_000 else 1):
        start = time.process_time()
        up.test_monotonicity(**data, rng=0, n_jobs=1)
        times.append(time.process_time() - start)
    return min(times)


def main():
    arguments = publish.build_parser(__doc__).parse_args()
    warnings.simplefilter("ignore", up.ThinWindowsWarning)
    designs = dependent.build_designs({name: dependent.SCHEMES[name] for name in SCHEMES})
    designs["wide table"] = lambda rng, n: dependent.draw_wide_table(rng, n // 6)
    designs["wide table, a fifth missing"] = lambda rng, n: dependent.draw_wide_table(
        rng, n // 6, 0, 0.2
    )
    rng = np.random.default_rng(0)
    clustered = [
        {"x": rng.random(n), "y": rng.normal(size=n), "cluster": np.arange(n) // 20} for n in SIZES
    ]
    measure_cpu_seconds(clustered[-1])  # warm-up
    baseline_seconds = np.array([measure_cpu_seconds(data) for data in clustered])
    rows = {"clusters of 20, seconds": [f"{s:.3f}" for s in baseline_seconds]}
    for name, design in designs.items():
        rows[name] = [
            f"{ratio:.1f}"
            for ratio in [measure_cpu_seconds(design(rng, n)) for n in SIZES] / baseline_seconds
        ]
    text = f"{__doc__}\n\n{publish.format_markdown_table([f'{n:,}' for n in SIZES], rows)}"
    publish.publish_table("", "Time of each scheme", text, arguments.write)


if __name__ == "__main__":
    main()

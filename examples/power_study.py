"""How deep must a dip be for 300 rows to find it? Pass --dask to run on a Dask cluster."""

import contextlib
import sys

import joblib
import numpy as np

import uproctest as up

REPLICATIONS = 200


def simulate_power(depth):
    rng = np.random.default_rng(0)
    rejections = 0
    for _ in range(REPLICATIONS):
        x = rng.random(300)
        y = x - depth * np.exp(-200 * (x - 0.5) ** 2) + rng.normal(0, 0.1, 300)
        rejections += up.test_monotonicity(x, y, rng=rng, n_jobs=1).reject
    return rejections / REPLICATIONS


if __name__ == "__main__":
    depths = [0.1, 0.15, 0.2, 0.25, 0.3]
    with contextlib.ExitStack() as stack:
        if "--dask" in sys.argv:
            from distributed import Client

            # Give Client a scheduler's address to use other machines.
            stack.enter_context(Client(dashboard_address=None))
            stack.enter_context(joblib.parallel_config(backend="dask"))
        powers = joblib.Parallel(n_jobs=-1)(map(joblib.delayed(simulate_power), depths))
    for depth, rate in zip(depths, powers, strict=True):
        print(f"depth {depth:.2f}: power {rate:.2f}")

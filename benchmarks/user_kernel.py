"""Time a user's kernel on the tuple engine against a hand-written Numba loop.

The hand-written loops have the kernel inlined, and return only the weighted total and the
projections. The engine also returns the denominator's sums and the second moments.

    python benchmarks/user_kernel.py
"""

import math
import time

import numba
import numpy as np

from uproctest.tuples import compile_user_kernel, compute_window_sums


def evaluate_discordance(xs, ys):
    return -np.sign(xs[0] - xs[1]) * np.sign(ys[0] - ys[1])


def evaluate_damped_slope(xs, ys):
    return (xs[0] - xs[1]) * math.tanh(ys[1] - ys[0])


def evaluate_curvature(xs, ys):
    a, b, c = xs[1] - xs[0], xs[2] - xs[0], xs[2] - xs[1]
    return -np.sign(a * b * c * (ys[0] * c - ys[1] * b + ys[2] * a))


@numba.njit
def sum_discordance_inline(x, y, w):
    total, projection = 0.0, np.zeros(len(x))
    for i in range(len(x)):
        partial_sum = 0.0
        for j in range(i):
            h = -np.sign(x[i] - x[j]) * np.sign(y[i] - y[j]) * w[i] * w[j]
            partial_sum += h
            projection[j] += h
        projection[i] += partial_sum
        total += partial_sum
    return total, projection


@numba.njit
def sum_damped_slope_inline(x, y, w):
    total, projection = 0.0, np.zeros(len(x))
    for i in range(len(x)):
        partial_sum = 0.0
        for j in range(i):
            h = (x[i] - x[j]) * math.tanh(y[j] - y[i]) * w[i] * w[j]
            partial_sum += h
            projection[j] += h
        projection[i] += partial_sum
        total += partial_sum
    return total, projection


@numba.njit
def sum_curvature_inline(x, y, w):
    total, projection = 0.0, np.zeros(len(x))
    for i in range(len(x)):
        for j in range(i):
            partial_sum, a, pair_weight = 0.0, x[j] - x[i], w[i] * w[j]
            for k in range(j):
                b, c = x[k] - x[i], x[k] - x[j]
                h = -np.sign(a * b * c * (y[i] * c - y[j] * b + y[k] * a)) * pair_weight * w[k]
                partial_sum += h
                projection[k] += h
            projection[i] += partial_sum
            projection[j] += partial_sum
            total += partial_sum
    return total, projection


def measure_min_seconds(function, *arguments):
    times, start = [], time.perf_counter()
    while len(times) < 3 or time.perf_counter() - start < 0.5:
        before = time.perf_counter()
        function(*arguments)
        times.append(time.perf_counter() - before)
    return min(times)


def main():
    cases = [
        (evaluate_discordance, sum_discordance_inline, 2, (300, 1_000, 5_000)),
        (evaluate_damped_slope, sum_damped_slope_inline, 2, (300, 2_000)),
        (evaluate_curvature, sum_curvature_inline, 3, (50, 150, 500)),
    ]
    rng = np.random.default_rng(0)
    print("| kernel | order | rows | engine, ns a tuple | by hand, ns a tuple | ratio |")
    print("|---|---|---|---|---|---|")
    for phi, inline_loop, order, sizes in cases:
        for row_count in sizes:
            x, y, w = rng.random((3, row_count))
            tuple_count = math.comb(row_count, order)
            arguments = (
                compile_user_kernel(phi, order, x[:, None], y),
                x[:, None],
                y,
                w,
                tuple_count,
                0,
            )
            np.testing.assert_allclose(
                compute_window_sums(*arguments).numerator_projection,
                inline_loop(x, y, w)[1],
                atol=1e-6,
            )
            engine_seconds = measure_min_seconds(compute_window_sums, *arguments)
            inline_seconds = measure_min_seconds(inline_loop, x, y, w)
            print(
                f"| {phi.__name__.removeprefix('evaluate_')} | {order} | {row_count:,} "
                f"| {engine_seconds / tuple_count * 1e9:.2f} "
                f"| {inline_seconds / tuple_count * 1e9:.2f} "
                f"| {engine_seconds / inline_seconds:.2f} |"
            )


if __name__ == "__main__":
    main()

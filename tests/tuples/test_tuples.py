"""The tuple engine against itertools."""

import dataclasses
import itertools
import math
import pickle
import subprocess
import sys
import types
from collections import Counter
from fractions import Fraction

import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from uproctest.tuples import compile_user_kernel, compute_window_sums, create_simplex_kernel
from uproctest.tuples.enumeration import TUPLES_PER_BLOCK, TupleSet

QUICK_SETTINGS = settings(max_examples=40, deadline=None, derandomize=True, database=None)
SEEDS = st.integers(0, 2**32)
FIELDS = (
    "numerator",
    "denominator",
    "numerator_projection",
    "denominator_projection",
    "numerator_squares",
    "cross_products",
    "denominator_squares",
)
SCALE = 1.0


def draw_sample(row_count, d=1, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(row_count, d)), rng.normal(size=row_count), rng.random(row_count)


def list_tuple_indices(tuples):
    return np.vstack(
        [tuples.generate_block(block_index).to_indices() for block_index in tuples.block_indices]
    )


def compute_naive_sums(evaluate_kernel, subsets, x, y, w):
    sums = dict.fromkeys(FIELDS, 0.0)
    sums["numerator_projection"], sums["denominator_projection"] = np.zeros((2, len(y)))
    for rows in map(list, subsets):
        h, m = np.array(evaluate_kernel(x[rows], y[rows]), float) * w[rows].prod()
        sums["numerator"] += h
        sums["denominator"] += m
        sums["numerator_squares"] += h * h
        sums["cross_products"] += h * m
        sums["denominator_squares"] += m * m
        sums["numerator_projection"][rows] += h
        sums["denominator_projection"][rows] += m
    return sums


def assert_same_sums(sums, expected):
    for field in FIELDS:
        np.testing.assert_allclose(getattr(sums, field), expected[field], rtol=1e-9, atol=1e-9)


def compute_determinant(matrix):
    if not matrix:
        return 1
    return sum(
        (-1) ** j * value * compute_determinant([row[:j] + row[j + 1 :] for row in matrix[1:]])
        for j, value in enumerate(matrix[0])
    )


def compute_exact_deviation(xs, ys):
    """Return the deviation from the plane and a simplex indicator, by Cramer's rule on integers."""
    points = [[1, *map(int, point)] for point in xs]
    for j, point in enumerate(points):
        others = points[:j] + points[j + 1 :]
        if volume := compute_determinant(others):
            weights = [
                Fraction(compute_determinant([*others[:i], point, *others[i + 1 :]]), volume)
                for i in range(len(others))
            ]
            if min(weights) > 0:
                plane = sum(a * int(y) for a, y in zip(weights, np.delete(ys, j), strict=True))
                return float(int(ys[j]) - plane), 1
    return 0.0, 0


def evaluate_symmetric_kernel(xs, ys):
    return xs.sum() * ys.max()


@pytest.mark.parametrize(
    ("n", "order"), [(70_000, 1), (400, 2), (75, 3), (26, 5), (23, 18), (4, 4)]
)
def test_blocks_contain_every_subset_once(n, order):
    tuples = TupleSet.from_budget(10**6, n, order, seed=0)
    actual = sorted(map(tuple, list_tuple_indices(tuples).tolist()))
    assert actual == list(itertools.combinations(range(n), order))


def test_last_block_of_large_enumeration_ends_with_last_pair():
    n = 3_000_000
    tuples = TupleSet.from_budget(10**13, n, 2, seed=0)
    assert tuples.generate_block(tuples.block_indices[-1]).to_indices()[-1].tolist() == [
        n - 2,
        n - 1,
    ]


@pytest.mark.parametrize("order", [1, 2, 3, 5])
def test_sampled_subsets_are_uniform_and_independent(order):
    from scipy.stats import chisquare

    rows = np.sort(
        list_tuple_indices(TupleSet(7, order, 3 * TUPLES_PER_BLOCK, True, seed=order)), axis=1
    )
    subsets = list(map(tuple, rows.tolist()))
    assert set(subsets) == set(itertools.combinations(range(7), order))
    successive = Counter(zip(subsets[::2], subsets[1::2], strict=True))
    assert len(successive) == math.comb(7, order) ** 2
    assert chisquare(list(successive.values())).pvalue > 1e-4


@pytest.mark.parametrize(("order", "d"), [(1, 1), (2, 1), (3, 2), (5, 1)])
@QUICK_SETTINGS
@given(rows=st.integers(0, 9), budget=st.integers(1, 150), seed=SEEDS)
def test_user_kernel_sums_match_enumeration(order, d, rows, budget, seed):
    kernel = compile_user_kernel(evaluate_symmetric_kernel, order, *draw_sample(20, d)[:2])
    x, y, w = draw_sample(rows, d, seed)
    sums = compute_window_sums(kernel, x, y, w, budget, seed)
    tuple_count = math.comb(rows, order)
    assert (sums.sampled, sums.tuple_count) == (tuple_count > budget, min(tuple_count, budget))
    subsets = itertools.combinations(range(rows), order)
    if sums.sampled:
        subsets = list_tuple_indices(TupleSet.from_budget(budget, rows, order, seed))
    assert_same_sums(
        sums,
        compute_naive_sums(lambda xs, ys: (evaluate_symmetric_kernel(xs, ys), 1), subsets, x, y, w),
    )


def test_sums_accumulate_across_blocks():
    x, y, w = draw_sample(600)
    sums = compute_window_sums(
        compile_user_kernel(evaluate_symmetric_kernel, 2, x, y), x, y, w, 10**6, 0
    )
    h = (x + x.T) * np.maximum.outer(y, y) * np.outer(w, w)
    np.fill_diagonal(h, 0)
    np.testing.assert_allclose(sums.numerator_projection, h.sum(axis=1))
    np.testing.assert_allclose(sums.numerator_squares, (h**2).sum() / 2)


def test_sampled_tuples_are_reproducible_from_seed():
    x, y, w = draw_sample(500)
    numerators = [
        compute_window_sums(create_simplex_kernel(1, False), x, y, w, 1000, s).numerator
        for s in (1, 1, 2)
    ]
    assert numerators[0] == numerators[1] != numerators[2]


@pytest.mark.parametrize("d", [1, 2, 3])
@QUICK_SETTINGS
@given(sign=st.booleans(), levels=st.sampled_from([3, 5, 50]), seed=SEEDS)
def test_simplex_kernel_matches_exact_arithmetic(d, sign, levels, seed):
    rng = np.random.default_rng(seed)
    x, y, w = rng.integers(levels, size=(7, d)), rng.integers(levels, size=7), rng.random(7)

    def evaluate_exact_kernel(xs, ys):
        deviation, inside = compute_exact_deviation(xs, ys)
        return np.sign(deviation) if sign else deviation / levels, inside

    sums = compute_window_sums(
        create_simplex_kernel(d, sign), x / levels - 0.3, y / levels - 0.7, w, 100, 0
    )
    assert_same_sums(
        sums,
        compute_naive_sums(evaluate_exact_kernel, itertools.combinations(range(7), d + 2), x, y, w),
    )


@pytest.mark.parametrize("d", [1, 2, 3])
def test_simplex_kernel_is_zero_on_plane_and_negative_on_paraboloid(d):
    x, _, w = draw_sample(25, d)
    kernel = create_simplex_kernel(d, True)
    plane = compute_window_sums(kernel, x, x @ [0.1, -0.7, 0.3][:d] + 0.2, w, 10**6, 0)
    assert plane.numerator_squares == 0 < plane.denominator
    paraboloid = compute_window_sums(kernel, x, (x**2).sum(axis=1), w, 10**6, 0)
    assert paraboloid.numerator == pytest.approx(-paraboloid.denominator)


def test_collinear_covariates_contain_no_simplex():
    x, y, w = draw_sample(25)
    assert (
        compute_window_sums(
            create_simplex_kernel(2, True), x * [1, 0.3] + 0.1, y, w, 10**6, 0
        ).denominator
        == 0
    )


def raise_runtime_error(xs, ys):
    raise RuntimeError("no")


@pytest.mark.parametrize(
    ("phi", "error", "message"),
    [
        (lambda xs, ys: xs[0] * ys[1], ValueError, "be symmetric"),
        (lambda xs, ys: np.log(xs[0] * xs[1]), ValueError, "return a finite number"),
        (lambda xs, ys: xs * ys, TypeError, "return one real number; got array"),
        (lambda xs, ys: None, TypeError, "return one real number"),
        (lambda xs, ys: xs[0] + xs[1] + xs[2], ValueError, "index only the 2 rows"),
        (lambda xs, ys: float(Fraction(1, 2)), TypeError, "be a function that Numba.*Fraction"),
        (lambda xs: xs[0], TypeError, "be a function that Numba"),
        (raise_runtime_error, (ValueError, TypeError), "return"),
        ("kendall", TypeError, "be a plain function"),
    ],
)
def test_rejects_invalid_kernel(phi, error, message):
    with pytest.raises(error, match=f"^phi must {message}"):
        compile_user_kernel(phi, 2, *draw_sample(30)[:2])


def test_non_finite_value_missed_by_validation_is_reported():
    x, y, w = draw_sample(30)
    kernel = compile_user_kernel(lambda xs, ys: (ys[0] - ys[1]) / (xs[0] - xs[1]), 2, x, y)
    x[3] = x[4]
    with pytest.raises(ValueError, match="phi must return a finite number"):
        compute_window_sums(kernel, x, y, w, 10**6, 0)


def test_kernel_can_mutate_its_arguments():
    def mutate_arguments(xs, ys):
        if xs[0] > xs[1]:
            xs[0], xs[1] = xs[1], xs[0]
        ys *= 2
        return xs[0] > ys[0] + ys[1]

    x, y, w = draw_sample(12)
    sums = compute_window_sums(compile_user_kernel(mutate_arguments, 2, x, y), x, y, w, 100, 0)
    pairs = itertools.combinations(range(12), 2)
    assert_same_sums(
        sums, compute_naive_sums(lambda xs, ys: (mutate_arguments(xs[:, 0], ys), 1), pairs, x, y, w)
    )


def test_kernel_captures_current_globals_and_closures(monkeypatch):
    factors, settings = np.ones(1), types.ModuleType("settings")
    settings.factor = 1.0

    def scale_value(value):
        return SCALE * value

    @numba.njit
    def evaluate_kernel(xs, ys):
        return scale_value(ys[0]) * factors[0] * settings.factor

    x, y, w = draw_sample(5)
    kernels = [compile_user_kernel(evaluate_kernel, 1, x, y)]
    monkeypatch.setitem(globals(), "SCALE", 2.0)
    kernels.append(compile_user_kernel(evaluate_kernel, 1, x, y))
    factors[0] = 3.0
    kernels.append(compile_user_kernel(evaluate_kernel, 1, x, y))
    settings.factor = 5.0
    kernels.append(pickle.loads(pickle.dumps(compile_user_kernel(evaluate_kernel, 1, x, y))))
    numerators = [compute_window_sums(kernel, x, y, w, 10, 0).numerator for kernel in kernels]
    np.testing.assert_allclose(numerators, np.array([1, 2, 6, 30]) * (y @ w))


def test_equal_functions_share_compiled_code():
    x, y, _ = draw_sample(5)
    first, second = (compile_user_kernel(lambda xs, ys: ys[0], 1, x, y) for _ in range(2))
    assert first.loop._get_compiled_loop() is second.loop._get_compiled_loop()


def test_pickled_kernels_run_in_another_process():
    x, y, w = draw_sample(20)
    kernels = [compile_user_kernel(lambda xs, ys: SCALE * np.abs(ys[0] - ys[1]), 2, x, y)]
    kernels.append(create_simplex_kernel(1, False))
    script = (
        "import pickle, sys; from uproctest.tuples import simplex, compute_window_sums;"
        "kernels, data = pickle.load(sys.stdin.buffer);"
        "print(*(compute_window_sums(kernel, *data, 50, 7).numerator for kernel in kernels),"
        "      sum(simplex._evaluate_simplex_1d.stats.cache_misses.values()))"
    )
    expected = [compute_window_sums(kernel, x, y, w, 50, 7).numerator for kernel in kernels]
    payload = pickle.dumps((kernels, (x, y, w)))
    completed = subprocess.run([sys.executable, "-c", script], input=payload, capture_output=True)
    assert list(map(float, completed.stdout.split())) == pytest.approx([*expected, 0]), (
        completed.stderr
    )


def raise_to_negative_power(xs, ys):
    return 10 ** -int(1 + abs(xs[0] + xs[1]))


def divide_by_rare_zero(xs, ys):
    return 10 // int(1 + xs[0] * xs[1])


@pytest.mark.parametrize(
    ("phi", "message"),
    [
        (raise_to_negative_power, "not raise an integer to a negative power"),
        (lambda xs, ys: int(50 + xs[0] + xs[1]) ** 13, "have the same value compiled as in Python"),
        (lambda xs, ys: (xs[0] > 0) + (xs[1] > 0), "have the same value compiled as in Python"),
    ],
)
def test_rejects_kernel_whose_compiled_value_differs(phi, message):
    with pytest.raises(TypeError, match=f"^phi must {message}"):
        compile_user_kernel(phi, 2, *draw_sample(30)[:2])


def test_integer_division_by_zero_missed_by_validation_is_reported():
    x, y, w = draw_sample(30)
    x = np.abs(x)
    kernel = compile_user_kernel(divide_by_rare_zero, 2, x, y)
    x[3], x[4] = 1, -1
    with pytest.raises(ValueError, match="it raised ZeroDivisionError"):
        compute_window_sums(kernel, x, y, w, 10**6, 0)


def test_jitted_helpers_keep_signatures_and_python_idioms_compile():
    @numba.njit("int64(float64)")
    def truncate_value(value):
        return value

    def evaluate_kernel(xs, ys):
        total = np.zeros(1, float)
        total[0] = float(ys[0] * ys[1] > 0) + abs(ys).sum() + min(float("inf"), 2.0 ** -len(xs))
        return total[0] + truncate_value(5 * (xs[0] + xs[1])) % 3

    x, y, w = draw_sample(12)
    sums = compute_window_sums(compile_user_kernel(evaluate_kernel, 2, x, y), x, y, w, 100, 0)
    pairs = itertools.combinations(range(12), 2)
    assert_same_sums(
        sums, compute_naive_sums(lambda xs, ys: (evaluate_kernel(xs[:, 0], ys), 1), pairs, x, y, w)
    )
    with pytest.raises(numba.TypingError):  # other users of Numba are unaffected
        numba.njit(lambda row: abs(row))(y)


def test_slow_kernel_is_evaluated_in_chunks_with_same_sums():
    x, y, w = draw_sample(40)
    kernel = compile_user_kernel(lambda xs, ys: ys[0] * ys[1], 2, x, y)
    assert 0 < kernel.seconds_per_tuple < 1e-3
    slow = dataclasses.replace(kernel, seconds_per_tuple=1e-3)
    np.testing.assert_equal(
        *(tuple(compute_window_sums(k, x, y, w, 10**6, 0)) for k in (kernel, slow))
    )

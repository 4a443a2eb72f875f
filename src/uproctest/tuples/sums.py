"""Reduce kernel values on tuples to totals and jackknife projections."""

import math
from typing import NamedTuple

import numpy as np

from uproctest._utils.arrays import FloatArray, IntArray
from uproctest._utils.compilation import compile_function
from uproctest.tuples.enumeration import TUPLES_PER_BLOCK, TupleSet
from uproctest.tuples.kernel import DENOMINATOR_ROW, NUMERATOR_ROW, TupleKernel

_ONES = np.ones(TUPLES_PER_BLOCK)


class WindowSums(NamedTuple):
    """Sums over a window's tuples.

    h is the kernel's value and m its denominator term, each times the product of the tuple's
    weights.
    """

    numerator: float  # Σ h
    denominator: float  # Σ m
    numerator_projection: FloatArray  # Σ h over the tuples that contain each observation
    denominator_projection: FloatArray  # the same for m
    numerator_squares: float  # Σ h²
    cross_products: float  # Σ h m
    denominator_squares: float  # Σ m²
    tuple_count: int
    sampled: bool


def compute_window_sums(
    kernel: TupleKernel, x: FloatArray, y: FloatArray, weights: FloatArray, budget: int, seed: int
) -> WindowSums:
    """Sum over all tuples of a window or, if they exceed ``budget``, over a sample of that size."""
    tuples = TupleSet.from_budget(budget, len(y), kernel.order, seed)
    table = as_table(x, y)
    numerator_projection = np.zeros(len(y))
    denominator_projection = np.zeros(len(y))
    numerator = denominator = numerator_squares = cross_products = denominator_squares = 0.0
    for block_index in tuples.block_indices:
        block = tuples.generate_block(block_index)
        output = kernel.evaluate_block(block, table)
        values = output[NUMERATOR_ROW]
        denominators = output[DENOMINATOR_ROW] if kernel.has_denominator else _ONES
        sum_h, sum_m, sum_hh, sum_hm, sum_mm = _accumulate_block(
            block.runs, values, denominators, weights, numerator_projection, denominator_projection
        )
        numerator += sum_h
        denominator += sum_m
        numerator_squares += sum_hh
        cross_products += sum_hm
        denominator_squares += sum_mm
        if not math.isfinite(numerator_squares):
            kernel.require_finite(block, table, values)
            raise ValueError(
                f"{kernel.name} must return values whose squares are finite; "
                f"got {np.abs(values).max():.3g}. Rescale it or the data"
            )
    return WindowSums(
        numerator,
        denominator,
        numerator_projection,
        denominator_projection,
        numerator_squares,
        cross_products,
        denominator_squares,
        tuples.size,
        tuples.sampled,
    )


def as_table(x: FloatArray, y: FloatArray) -> FloatArray:
    """Return the columns × observations table of the covariates, then y."""
    table = np.empty((x.shape[1] + 1, len(y)))
    table[:-1] = x.T
    table[-1] = y
    return table


@compile_function
def _accumulate_block(
    runs: IntArray,
    values: FloatArray,
    denominators: FloatArray,
    weights: FloatArray,
    numerator_projection: FloatArray,
    denominator_projection: FloatArray,
) -> tuple[float, float, float, float, float]:
    """Add a block to both projections, and return its Σ h, Σ m, Σ h², Σ h m and Σ m².

    `WindowSums` defines h and m.
    """
    order = runs.shape[1] - 1
    offset = np.uint64(0)
    sum_h = sum_m = sum_hh = sum_hm = sum_mm = 0.0
    for r in range(len(runs)):
        shared_weight = 1.0  # of the observations that all tuples of the run contain
        for p in range(1, order):
            shared_weight *= weights[runs[r, p]]
        start, length = np.uint64(runs[r, 0]), np.uint64(runs[r, order])
        run_sum_h = run_sum_m = 0.0
        for j in range(length):
            weight = shared_weight * weights[start + j]
            h = weight * values[offset + j]
            m = weight * denominators[offset + j]
            numerator_projection[start + j] += h
            denominator_projection[start + j] += m
            run_sum_h += h
            run_sum_m += m
            sum_hh += h * h
            sum_hm += h * m
            sum_mm += m * m
        for p in range(1, order):
            numerator_projection[runs[r, p]] += run_sum_h
            denominator_projection[runs[r, p]] += run_sum_m
        sum_h += run_sum_h
        sum_m += run_sum_m
        offset += length
    return sum_h, sum_m, sum_hh, sum_hm, sum_mm


@compile_function
def add_projections(runs: IntArray, values: FloatArray, projections: FloatArray) -> None:
    """Add each tuple's values to the projections of the observations that it contains.

    ``values`` is columns × tuples, and ``projections`` is columns × observations.
    """
    order = runs.shape[1] - 1
    if len(runs) == values.shape[1]:
        # All runs have length 1. A minimal inner loop lets the CPU overlap the cache misses.
        for p in range(order):
            for c in range(len(values)):
                for r in range(len(runs)):
                    projections[c, runs[r, p]] += values[c, r]
        return
    offset = np.uint64(0)
    for r in range(len(runs)):
        start, length = np.uint64(runs[r, 0]), np.uint64(runs[r, order])
        for c in range(len(values)):
            run_sum = 0.0
            for j in range(length):
                projections[c, start + j] += values[c, offset + j]
                run_sum += values[c, offset + j]
            for p in range(1, order):
                projections[c, runs[r, p]] += run_sum
        offset += length

"""Solve a stream's likelihood problem in few passes, even near the boundary of its domain.

With heavy tails or wrong side information, ``1 + λ'g`` nearly vanishes on a few tuples. Newton's
quadratic model omits their singularities, so it converges slowly. Each pass therefore adds the
tuples with the lowest tilts ``λ'g`` to an active set, and the next iterate maximizes a surrogate:
their exact terms plus a quadratic model of all the others. This gives only a warm start;
`solver.solve_multipliers` computes the solution.
"""

from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from uproctest._utils.arrays import FloatArray, IntArray
from uproctest.empirical_likelihood import solver
from uproctest.empirical_likelihood.solver import LikelihoodSums
from uproctest.empirical_likelihood.stream import TermStream, ValueChunks

ACTIVE_TILT_THRESHOLD = -0.8  # a tuple with a lower tilt may join the active set
MAX_ACTIVE_TUPLES_PER_PASS = 1024
MAX_WARM_START_ITERATIONS = 60
WARM_START_THRESHOLD = 2**17  # passes over so few tuples cost less than the warm start


class _PassResult(NamedTuple):
    """The sums over some tuples, and those among them with the lowest tilts."""

    sums: LikelihoodSums
    active_values: FloatArray  # columns × tuples
    active_tilts: FloatArray

    def merge_results(self, other: _PassResult) -> _PassResult:
        sums = self.sums.merge_sums(other.sums)
        if not len(other.active_tilts):
            return _PassResult(sums, self.active_values, self.active_tilts)
        values = np.hstack([self.active_values, other.active_values])
        return _select_lowest_tilts(sums, values, np.append(self.active_tilts, other.active_tilts))


def solve_stream(
    stream: TermStream, start: FloatArray, tolerance: float = solver.DECREMENT_TOLERANCE
) -> solver.LagrangeSolution:
    """Solve for the multipliers under which each column of ``stream`` has a weighted mean of 0."""
    tuple_count = stream.tuples.size
    cache: dict[bytes, _PassResult] = {}

    def run_pass(multipliers: FloatArray, collect_active: bool = False) -> _PassResult:
        key = multipliers.tobytes()
        if key not in cache:
            evaluate = partial(_evaluate_chunks, multipliers, collect_active)
            cache[key] = stream.map_reduce(evaluate, _PassResult.merge_results)
        return cache[key]

    trial = start
    best_objective = -np.inf
    active_set = np.empty((start.size, 0))
    for _ in range(MAX_WARM_START_ITERATIONS if tuple_count > WARM_START_THRESHOLD else 0):
        sums, new_values, _ = run_pass(trial, collect_active=True)
        previous_count = active_set.shape[1]
        active_set = np.unique(np.hstack([active_set, new_values]), axis=1)
        in_domain = sums.min_tilt[0] > -1
        if in_domain and sums.objective[0] > best_objective:
            start, best_objective = trial, sums.objective[0]
            newton_step = solver.compute_newton_step(sums.information, sums.gradient)
            squared_decrement = np.vdot(newton_step, sums.gradient)
            if squared_decrement < 0.1 or solver.is_separated(sums)[0]:
                break
        elif best_objective == -np.inf:  # no iterate inside the domain yet
            trial = trial * 0.8 / max(1.0, -sums.min_tilt[0])
            continue
        elif in_domain or active_set.shape[1] == previous_count:
            trial = (start + trial) / 2
            continue
        trial = _maximize_surrogate(start, run_pass(start).sums, active_set, tuple_count)

    solution = solver.solve_multipliers(
        lambda multipliers, _: run_pass(multipliers).sums, start, tuple_count, tolerance
    )
    return solution._replace(pass_count=len(cache))


def _evaluate_chunks(
    multipliers: FloatArray, collect_active: bool, chunks: ValueChunks
) -> _PassResult:
    def evaluate_chunk(values: FloatArray) -> _PassResult:
        sums = solver.compute_likelihood_sums(values[None], multipliers)
        if not collect_active or sums.min_tilt[0] >= ACTIVE_TILT_THRESHOLD:
            return _PassResult(sums, np.empty((len(values), 0)), np.empty(0))
        tilts = np.dot(multipliers[0], values)
        active = np.flatnonzero(tilts < ACTIVE_TILT_THRESHOLD)
        return _select_lowest_tilts(sums, values[:, active], tilts[active])

    return reduce(_PassResult.merge_results, (evaluate_chunk(values) for _, values in chunks))


def _select_lowest_tilts(
    sums: LikelihoodSums, values: FloatArray, tilts: FloatArray
) -> _PassResult:
    if len(tilts) <= MAX_ACTIVE_TUPLES_PER_PASS:
        return _PassResult(sums, values, tilts)
    selected = np.argpartition(tilts, MAX_ACTIVE_TUPLES_PER_PASS)[:MAX_ACTIVE_TUPLES_PER_PASS]
    return _PassResult(sums, values[:, selected], tilts[selected])


def _maximize_surrogate(
    center: FloatArray, sums: LikelihoodSums, active_set: FloatArray, tuple_count: int
) -> FloatArray:
    """Maximize the active set's exact terms plus the other tuples' expansion about ``center``.

    ``sums`` covers all tuples at ``center``. If the surrogate has no maximum, take a Newton step.
    """
    compute_active_sums = partial(
        solver.compute_likelihood_sums, np.ascontiguousarray(active_set[None])
    )
    active_sums = compute_active_sums(center)
    # The quadratic model of the other tuples.
    information = sums.information - active_sums.information
    gradient_at_zero = sums.gradient - active_sums.gradient + center @ information[0]

    def evaluate_surrogate(multipliers: FloatArray, problem_indices: IntArray) -> LikelihoodSums:
        gradient_decrease = multipliers @ information[0]
        objective = ((gradient_at_zero - gradient_decrease / 2) * multipliers).sum(axis=1)
        gradient = gradient_at_zero - gradient_decrease
        # Some of the other tuples have a negative tilt, so the surrogate is not separated.
        min_tilt = np.array([ACTIVE_TILT_THRESHOLD])
        model_sums = LikelihoodSums(objective, gradient, information, min_tilt, -min_tilt)
        return compute_active_sums(multipliers).merge_sums(model_sums)

    solution = solver.solve_multipliers(evaluate_surrogate, center, tuple_count, tolerance=1e-4)
    if np.isinf(solution.objective[0]):
        return center + solver.compute_newton_step(sums.information, sums.gradient)
    return solution.multipliers

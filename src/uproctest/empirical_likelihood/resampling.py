"""The nonparametric bootstrap of sampling units, and each resample's likelihood ratios.

The columns are centered first, so that the side information and the null hypothesis hold in the
population from which the resamples are drawn.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from uproctest import constants
from uproctest._utils import parallel
from uproctest._utils.arrays import FloatArray, IntArray, sum_by_code
from uproctest._utils.compilation import compile_function
from uproctest.covariance import CovarianceEstimator
from uproctest.empirical_likelihood import solver
from uproctest.empirical_likelihood.fit import LikelihoodFit
from uproctest.inference.bootstrap import ResamplingOptions

VALUES_PER_TASK = 2**20
COUNTS_PER_BATCH = 2**15  # so that a batch fits in the CPU cache


class LikelihoodReplicates(NamedTuple):
    """One value for each resample. A likelihood ratio with infeasible constraints is infinite."""

    side_ratio: FloatArray  # 2 n times the mean of log(1 + λ'g), under the side information
    joint_ratio: FloatArray  # the same, with the last column's mean also constrained
    estimate: FloatArray  # the last column's mean, likelihood-weighted unless it is a constraint


def assign_random_groups(covariance: CovarianceEstimator, max_groups: int, seed: int) -> IntArray:
    """Partition the sampling units at random into groups, and return each observation's group."""
    dense_codes = np.cumsum(np.bincount(covariance.sampling_unit) > 0) - 1
    permutation = np.random.default_rng([seed, 3]).permutation(dense_codes[-1] + 1)
    return (permutation % max_groups)[dense_codes][covariance.sampling_unit]


def compute_unit_totals(
    influence: FloatArray, covariance: CovarianceEstimator, seed: int
) -> FloatArray:
    """Return the estimates × units centered totals of ``influence``, which a bootstrap draws."""
    group = assign_random_groups(covariance, constants.MAX_RESAMPLED_UNITS, seed)
    totals = np.array([sum_by_code(group, values) for values in influence])
    return totals - totals.mean(axis=1, keepdims=True)


def draw_resample_counts(
    sample_size: int, population_size: int, resampling: ResamplingOptions
) -> Iterator[FloatArray]:
    """Yield batches of resamples × ``population_size`` counts, which sum to ``sample_size``."""
    rng = np.random.default_rng([resampling.seed, 5])
    max_batch_size = COUNTS_PER_BATCH // population_size
    for start in range(0, resampling.n_resamples, max_batch_size):
        batch_size = min(max_batch_size, resampling.n_resamples - start)
        indices = rng.integers(population_size, size=(batch_size, sample_size))
        indices += population_size * np.arange(batch_size)[:, None]
        counts = np.bincount(indices.ravel(), minlength=batch_size * population_size)
        yield counts.reshape(batch_size, population_size).astype(float)


def bootstrap_projections(
    fit: LikelihoodFit, estimate_count: int, resampling: ResamplingOptions
) -> LikelihoodReplicates:
    """Resample the jackknife influence values of the first ``estimate_count`` plain estimates."""
    influence = fit.plain.influence[:estimate_count]
    totals = compute_unit_totals(influence, fit.problem.covariance, resampling.seed)
    unit_count = totals.shape[1]
    singletons = np.arange(unit_count)[:, None]
    return _run_bootstrap(totals, singletons, unit_count, fit.constraint_count, resampling)


def bootstrap_tuples(
    fit: LikelihoodFit, resampling: ResamplingOptions
) -> LikelihoodReplicates | None:
    """Resample observations, and use all their tuples except those that repeat an observation.

    Return None if the tuples are sampled, or number more than `constants.MAX_RESAMPLED_TUPLES`.
    """
    tuples = fit.tuples
    if tuples.sampled or tuples.size > constants.MAX_RESAMPLED_TUPLES:
        return None
    block = tuples.generate_block(0, len(tuples.block_indices))
    values = fit.stream.compute_values(block)[: fit.constraint_count + 1]
    return _run_bootstrap(values, block.to_indices(), tuples.n, fit.constraint_count, resampling)


def _run_bootstrap(
    values: FloatArray,
    tuple_indices: IntArray,
    unit_count: int,
    constraint_count: int,
    resampling: ResamplingOptions,
) -> LikelihoodReplicates:
    """Bootstrap columns × tuples ``values``. ``tuple_indices`` lists the units in each tuple."""
    centered = values - values.mean(axis=1, keepdims=True)
    max_batch_size = max(1, VALUES_PER_TASK // values.size)
    tasks = []
    for start in range(0, resampling.n_resamples, max_batch_size):
        batch_size = min(max_batch_size, resampling.n_resamples - start)
        seed = [resampling.seed, 2, start]
        tasks.append((centered, tuple_indices, unit_count, constraint_count, batch_size, seed))
    estimated_seconds = values.size * resampling.n_resamples * 1e-8
    batches = parallel.run_tasks(
        _solve_batch,
        tasks,
        estimated_seconds=estimated_seconds,
        n_jobs=resampling.n_jobs,
        label="bootstrap",
    )
    return LikelihoodReplicates(*map(np.concatenate, zip(*batches, strict=True)))


def _solve_batch(
    values: FloatArray,
    tuple_indices: IntArray,
    unit_count: int,
    constraint_count: int,
    batch_size: int,
    seed: list[int],
) -> LikelihoodReplicates:
    """Draw ``batch_size`` resamples, and solve the likelihood problems of each."""
    drawn_units = np.random.default_rng(seed).integers(unit_count, size=(batch_size, unit_count))
    resamples, tuple_counts = _resample_tuples(values, tuple_indices, drawn_units)
    multipliers = np.zeros((batch_size, len(values)))
    side_objective: FloatArray = np.zeros(batch_size)
    if constraint_count:
        constraint_values = np.ascontiguousarray(resamples[:, :constraint_count])
        solution = solver.solve_multipliers(
            partial(solver.compute_likelihood_sums, constraint_values),
            multipliers[:, :constraint_count],
            len(tuple_indices),
        )
        side_objective = solution.objective
        is_feasible = np.isfinite(side_objective)
        multipliers[is_feasible, :constraint_count] = solution.multipliers[is_feasible]
    if constraint_count == len(values):
        joint_objective = side_objective
        last_total = resamples[:, -1].sum(axis=1)
    else:
        sums = solver.compute_likelihood_sums(resamples, multipliers)
        start = multipliers + solver.compute_newton_step(sums.information, sums.gradient)
        joint_objective = solver.solve_multipliers(
            partial(solver.compute_likelihood_sums, resamples), start, len(tuple_indices)
        ).objective
        last_total = sums.gradient[:, -1]
    return LikelihoodReplicates(
        side_ratio=2 * unit_count * (side_objective / tuple_counts),
        joint_ratio=2 * unit_count * (joint_objective / tuple_counts),
        estimate=last_total / tuple_counts,
    )


@compile_function
def _resample_tuples(
    values: FloatArray, tuple_indices: IntArray, drawn_units: IntArray
) -> tuple[FloatArray, IntArray]:
    """Repeat each tuple's values by its multiplicity in each resample of ``drawn_units``.

    Return resamples × columns × tuples values, padded with zeros, which change no likelihood sum,
    and the number of tuples in each resample.
    """
    resample_count, unit_count = drawn_units.shape
    resamples = np.zeros((resample_count, *values.shape))
    tuple_counts = np.zeros(resample_count, np.int64)
    unit_multiplicity = np.empty(unit_count, np.int64)
    source_tuples = np.empty(len(tuple_indices) + 1, np.uint32)
    for b in range(resample_count):
        unit_multiplicity[:] = 0
        for unit in drawn_units[b]:
            unit_multiplicity[unit] += 1
        tuple_count = 0
        for t in range(len(tuple_indices)):
            multiplicity = 1
            for p in range(tuple_indices.shape[1]):
                multiplicity *= unit_multiplicity[tuple_indices[t, p]]
            for copy in range(multiplicity):
                source_tuples[tuple_count + copy] = t
            tuple_count += multiplicity
        for c in range(len(values)):
            for t in range(tuple_count):
                resamples[b, c, t] = values[c, source_tuples[t]]
        tuple_counts[b] = max(tuple_count, 1)
    return resamples, tuple_counts

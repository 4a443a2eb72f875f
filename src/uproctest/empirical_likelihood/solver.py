"""Lagrange multipliers of empirical likelihood, by Newton's method with a backtracking line search.

The multipliers maximize the dual objective ``L(λ) = Σ log(1 + λ'g)``, where g is a tuple's
constraint values and ``λ'g`` is called its tilt. Since -L is self-concordant, a Newton decrement
below 1 proves that the maximum exists, and so that the weights ``1 / (1 + λ'g)`` average to 1.
The solver accesses g only through `LikelihoodSums`, and is vectorized over a batch of problems.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from uproctest._utils.arrays import BoolArray, FloatArray, IntArray
from uproctest._utils.compilation import compile_function

MAX_PASSES = 300
# On the squared Newton decrement. The final step, taken after convergence, squares the error again.
DECREMENT_TOLERANCE = 1e-10
MAX_TILT = 1e11  # above this, zero is on the boundary of the convex hull to within rounding error
_RIDGE = 1e-14  # relative to the diagonal of the information matrix
_CHUNK_SIZE = 512  # tuples whose product takes one logarithm


class LikelihoodSums(NamedTuple):
    """The objective and its derivatives for each problem, with ``w = 1 / (1 + λ'g)``."""

    objective: FloatArray  # Σ log(1 + λ'g)
    gradient: FloatArray  # Σ w g
    information: FloatArray  # Σ w² g g', the negative Hessian
    min_tilt: FloatArray  # min(λ'g, 0) over the tuples
    max_tilt: FloatArray  # max(λ'g, 0) over the tuples

    def merge_sums(self, other: LikelihoodSums) -> LikelihoodSums:
        """Return the sums over the union of two disjoint sets of tuples."""
        return LikelihoodSums(
            self.objective + other.objective,
            self.gradient + other.gradient,
            self.information + other.information,
            np.minimum(self.min_tilt, other.min_tilt),
            np.maximum(self.max_tilt, other.max_tilt),
        )


class LagrangeSolution(NamedTuple):
    """The maximizer of the dual objective for each problem."""

    multipliers: FloatArray  # problems × constraints
    objective: FloatArray  # the maximum of L, or infinity where zero is not inside the convex hull
    min_tilt: FloatArray  # near -1, a few tuples carry much of the weight
    pass_count: int  # evaluations of the objective


def compute_likelihood_sums(
    values: FloatArray, multipliers: FloatArray, problem_indices: IntArray | None = None
) -> LikelihoodSums:
    """Evaluate the objective and its derivatives on problems × columns × tuples ``values``.

    Row b of ``multipliers`` belongs to problem ``problem_indices[b]``, by default to problem b.
    """
    problem_count, column_count = multipliers.shape
    if problem_indices is None:
        problem_indices = np.arange(problem_count)
    sums = LikelihoodSums(
        objective=np.zeros(problem_count),
        gradient=np.zeros((problem_count, column_count)),
        information=np.zeros((problem_count, column_count, column_count)),
        min_tilt=np.zeros(problem_count),
        max_tilt=np.zeros(problem_count),
    )
    _accumulate_sums(values, np.ascontiguousarray(multipliers), problem_indices, *sums)
    return sums


def compute_newton_step(information: FloatArray, gradient: FloatArray) -> FloatArray:
    """Solve ``information @ step = gradient`` for each problem. A ridge allows repeated columns."""
    ridge = _RIDGE * np.eye(information.shape[-1]) * (information + 1e-200)
    return np.linalg.solve(information + ridge, gradient[..., None])[..., 0]


def is_separated(sums: LikelihoodSums) -> BoolArray:
    """Return where the multipliers define a hyperplane that separates zero from every tuple."""
    return (sums.min_tilt >= 0) & (sums.max_tilt > 0) | (sums.max_tilt > MAX_TILT)


def solve_multipliers(
    compute_sums: Callable[[FloatArray, IntArray], LikelihoodSums],
    initial_step: FloatArray,
    tuple_count: int,
    tolerance: float = DECREMENT_TOLERANCE,
) -> LagrangeSolution:
    """Maximize L for each problem, from λ = 0 and with ``initial_step`` as the first trial step.

    ``compute_sums(multipliers, problem_indices)`` evaluates the problems that are still active.
    """
    problem_count = len(initial_step)
    multipliers = np.zeros_like(initial_step)
    step = initial_step.copy()
    objective = np.zeros(problem_count)
    min_tilt = np.zeros(problem_count)
    # The derivative of L along the step: for a full step, the squared Newton decrement.
    decrement = np.zeros(problem_count)
    converged: BoolArray = np.zeros(problem_count, bool)
    active = np.arange(problem_count)
    pass_count = 0
    while len(active) and pass_count < MAX_PASSES:
        pass_count += 1
        trial = compute_sums(multipliers[active] + step[active], active)
        in_domain = trial.min_tilt > -1
        rounding_error = 1e-13 * (tuple_count + objective[active])
        armijo_bound = objective[active] + 1e-4 * decrement[active] - rounding_error
        is_accepted = in_domain & (trial.objective >= armijo_bound)

        # Backtrack: to just inside the domain if the trial point left it, and otherwise by half.
        rejected = active[~is_accepted]
        tilt_decrease = np.maximum(min_tilt[rejected] - trial.min_tilt[~is_accepted], 1e-300)
        feasible_fraction = (1 + min_tilt[rejected]) / tilt_decrease
        shrinkage = np.where(
            in_domain[~is_accepted], 0.5, np.clip(0.9 * feasible_fraction, 0.25, 0.9)
        )
        step[rejected] *= shrinkage[:, None]
        decrement[rejected] *= shrinkage

        accepted = active[is_accepted]
        trial = LikelihoodSums(*(field[is_accepted] for field in trial))
        multipliers[accepted] += step[accepted]
        objective[accepted] = trial.objective
        min_tilt[accepted] = trial.min_tilt
        step[accepted] = compute_newton_step(trial.information, trial.gradient)
        decrement[accepted] = (step[accepted] * trial.gradient).sum(axis=1)
        converged[accepted] = np.abs(decrement[accepted]) < tolerance
        active = np.concatenate([rejected, accepted[~converged[accepted] & ~is_separated(trial)]])
    maximum = np.where(converged, objective + decrement / 2, np.inf)
    return LagrangeSolution(multipliers + step, maximum, min_tilt, pass_count)


@compile_function
def _accumulate_sums(
    values: FloatArray,
    multipliers: FloatArray,
    problem_indices: IntArray,
    objective: FloatArray,
    gradient: FloatArray,
    information: FloatArray,
    min_tilt: FloatArray,
    max_tilt: FloatArray,
) -> None:
    """Add the tuples' terms to the last five arguments, the fields of `LikelihoodSums`."""
    column_count, tuple_count = values.shape[1:]
    tilts = np.empty(_CHUNK_SIZE)
    weighted_values = np.empty((column_count, _CHUNK_SIZE))
    # Viewed as integers, the largest float is the largest signed number and the most negative one
    # is the largest unsigned number. Maxima of integers vectorize, and those of floats do not.
    signed_bits, unsigned_bits = tilts.view(np.int64), tilts.view(np.uint64)
    for b, problem in enumerate(problem_indices):
        for start in range(0, tuple_count, _CHUNK_SIZE):
            chunk_size = min(_CHUNK_SIZE, tuple_count - start)
            for t in range(chunk_size):
                tilts[t] = 0.0
            for c in range(column_count):
                multiplier = multipliers[b, c]
                for t in range(chunk_size):
                    tilts[t] += multiplier * values[problem, c, np.uint64(start + t)]

            max_signed, max_unsigned = np.int64(0), np.uint64(0)
            product = 1.0
            for t in range(chunk_size):
                max_signed = max(max_signed, signed_bits[t])
                max_unsigned = max(max_unsigned, unsigned_bits[t])
                product *= 1 + tilts[t]
            chunk_min = np.uint64(max_unsigned).view(np.float64)
            chunk_max = np.int64(max_signed).view(np.float64)
            min_tilt[b] = min(min_tilt[b], chunk_min)
            max_tilt[b] = max(max_tilt[b], chunk_max)
            # Within these limits no partial product can overflow or underflow.
            is_in_range = chunk_min > -0.7 and chunk_max < 2.5
            objective[b] += np.log(product) if is_in_range else _sum_logs(tilts[:chunk_size])

            for t in range(chunk_size):  # the buffer now takes the weights w
                tilts[t] = 1 / (1 + tilts[t])
            for c in range(column_count):
                total = 0.0
                for t in range(chunk_size):
                    weighted_values[c, t] = tilts[t] * values[problem, c, np.uint64(start + t)]
                    total += weighted_values[c, t]
                gradient[b, c] += total
                for other in range(c + 1):
                    total = 0.0
                    for t in range(chunk_size):
                        total += weighted_values[c, t] * weighted_values[other, t]
                    information[b, c, other] += total
                    information[b, other, c] = information[b, c, other]


@compile_function
def _sum_logs(tilts: FloatArray) -> float:
    """Return ``Σ log(1 + tilt)``, with a logarithm only when the running product nears overflow."""
    total = 0.0
    product = 1.0
    for tilt in tilts:
        product *= 1 + tilt
        if not 1e-200 < product < 1e200:
            total += np.log(product)
            product = 1.0
    return total + np.log(product)

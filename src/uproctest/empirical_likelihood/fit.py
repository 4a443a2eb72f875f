"""The estimator: equations (2) to (4) of Yuan, He, Wang and Qin (2013), and its jackknife.

Every estimate is a ratio of two sums over tuples, or with a treatment the difference of two such
ratios. A tuple's sampling weight W is the product of its observations' weights, and multiplies
each of its values. So the constraints are ``E[W g] = 0``, and the likelihood problem itself has no
weights. Throughout, n is the number of observations, m the order of the tuples, and d the number
of constraints, which precede the kernels in every array.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from uproctest import constants
from uproctest._utils.arrays import BoolArray, FloatArray, IntArray, sum_by_code
from uproctest._utils.compilation import compile_function
from uproctest.covariance import CovarianceEstimator
from uproctest.empirical_likelihood import boundary, solver
from uproctest.empirical_likelihood.named_kernels import NAMED_KERNELS, RowSumFunction
from uproctest.empirical_likelihood.stream import ScaledTerm, TermRanges, TermStream, TermSums
from uproctest.empirical_likelihood.terms import BoundTerm
from uproctest.tuples.enumeration import TupleBlock, TupleSet

# After regression on the constraints, a smaller fraction of a term's mean square is rounding error.
COLLINEARITY_TOLERANCE = 1e-12


class ConvexHullError(ValueError):
    """No positive weights on the tuples satisfy the side information."""


class EstimationProblem(NamedTuple):
    """The validated input of `u_statistic`."""

    kernels: Sequence[BoundTerm]
    constraints: Sequence[BoundTerm]
    tuples: TupleSet
    covariance: CovarianceEstimator
    weight: FloatArray | None
    treated: BoolArray | None
    n_jobs: int | None

    def list_groups(self) -> list[tuple[int, FloatArray | None]]:
        """Return each treatment group's sign in an estimate, and weights that are 0 outside it."""
        if self.treated is None:
            return [(1, self.weight)]
        weight = 1.0 if self.weight is None else self.weight
        return [(1, weight * self.treated), (-1, weight * ~self.treated)]


class ColumnRatio(NamedTuple):
    """One summand of an estimate: ``sign`` times the ratio of two columns' totals."""

    estimate_index: int
    sign: int
    numerator_index: int
    denominator_index: int


class ColumnLayout(NamedTuple):
    """How the estimates are computed from the columns' totals. Arrays have a row for each kernel.

    A kernel's estimate in the units of the data is ``shift + scale_factor × scaled estimate``.
    """

    columns: list[ScaledTerm]  # the numerators, constraints first, and then the denominators
    ratios: list[ColumnRatio]
    shifts: FloatArray
    scale_factors: FloatArray
    bounds: FloatArray  # (lower, upper) of the parameter space, in the units of the data
    kernel_ranges: FloatArray  # (minimum, maximum) of the kernel over the tuples, in those units


class JointEstimate(NamedTuple):
    """The scaled estimates of the constraints and then the kernels, and their covariance."""

    mean: FloatArray
    influence: FloatArray  # estimates × observations: jackknife contributions to the error
    covariance: FloatArray  # includes the variance from sampling the tuples
    df: float  # degrees of freedom of the covariance
    # Estimates × columns: maps a tuple's values to its contributions to the error (delta method).
    linearization: FloatArray
    # The mean cross products of those contributions, each times the number of tuples.
    tuple_covariance: FloatArray
    # Bounds the variance of Hoeffding's terms of order 2 and above, for independent observations.
    higher_order_variance: FloatArray


class LikelihoodFit(NamedTuple):
    """The Lagrange multipliers, and the estimates with and without the side information."""

    problem: EstimationProblem
    layout: ColumnLayout
    tuples: TupleSet  # those that were summed
    uses_sorting: bool  # whether they were summed by sorting, rather than by enumeration
    constraint_indices: list[int]  # of the constraints that are not redundant
    solution: solver.LagrangeSolution
    max_residual: float  # the largest error in the constraints, and in the sum of the weights
    weighted: JointEstimate  # with the likelihood weights
    plain: JointEstimate  # the ordinary U-statistics

    @property
    def stream(self) -> TermStream:
        return TermStream(self.layout.columns, self.tuples, self.problem.n_jobs)

    @property
    def constraint_count(self) -> int:
        """The number of constraints that are not redundant."""
        return len(self.constraint_indices)

    @property
    def multipliers(self) -> FloatArray:
        return self.solution.multipliers[0]

    @property
    def mean_log_ratio(self) -> float:
        """The mean over tuples of ``log(1 + λ'g)``."""
        return max(0.0, float(self.solution.objective[0]) / self.tuples.size)

    @property
    def has_zero_variance(self) -> BoolArray:
        """Whether each kernel is constant, or determined by the side information."""
        return self.weighted.tuple_covariance.diagonal()[self.constraint_count :] == 0

    def rescale_estimates(self, joint: JointEstimate) -> tuple[FloatArray, FloatArray]:
        """Return the kernels' estimates and standard errors in the units of the data."""
        d = self.constraint_count
        estimate = self.layout.shifts + self.layout.scale_factors * joint.mean[d:]
        stderr = self.layout.scale_factors * np.sqrt(joint.covariance.diagonal()[d:])
        return np.clip(estimate, *self.layout.bounds.T), stderr


def fit_by_enumeration(problem: EstimationProblem) -> LikelihoodFit:
    """Fit by evaluating every term on each of ``problem.tuples``."""
    tuples, n_jobs = problem.tuples, problem.n_jobs
    unscaled = [ScaledTerm(term) for term in (*problem.constraints, *problem.kernels)]
    layout = _build_layout(problem, TermStream(unscaled, tuples, n_jobs).compute_ranges())
    sums = TermStream(layout.columns, tuples, n_jobs).compute_sums(np.zeros(0))
    given_count = len(problem.constraints)
    indices = _select_independent_constraints(sums.cross_products[:given_count, :given_count])
    layout, sums = _drop_redundant_constraints(layout, sums, indices, given_count)
    plain = _compute_joint_estimate(problem, layout, tuples, sums)
    d = len(indices)
    if not d:
        return LikelihoodFit(
            problem, layout, tuples, False, indices, _UNCONSTRAINED_SOLUTION, 0.0, plain, plain
        )

    start = solver.compute_newton_step(sums.cross_products[None, :d, :d], sums.totals[None, :d])
    solution = boundary.solve_stream(TermStream(layout.columns[:d], tuples, n_jobs), start)
    if np.isinf(solution.objective[0]):
        raise ConvexHullError(
            "side must lie strictly inside the convex hull of the data; no positive weights on "
            "the tuples of rows satisfy all of: "
            + "; ".join(problem.constraints[j].label for j in indices)
            + ". The constraints contradict each other or the data, or the sample is too small"
        )
    multipliers = solution.multipliers[0]
    sums = TermStream(layout.columns, tuples, n_jobs).compute_sums(multipliers)
    residuals = sums.totals[:d] / tuples.size
    max_residual = float(max(np.abs(residuals).max(), abs(multipliers @ residuals)))
    weighted = _compute_joint_estimate(problem, layout, tuples, sums, d)
    return LikelihoodFit(
        problem, layout, tuples, False, indices, solution, max_residual, weighted, plain
    )


def fit_by_sorting(problem: EstimationProblem) -> LikelihoodFit:
    """Sum named kernels over all pairs in O(n log n) time, without the side information.

    Only the columns' ranges and cross products, which set a scale and a lower bound on the
    variance, are estimated from a subsample of pairs.
    """
    problem = problem._replace(constraints=())
    n = problem.tuples.n
    tuples = TupleSet.from_budget(n * n, n, 2, 0)
    subsamples = [
        _select_pair_subsample(np.arange(n) if weight is None else np.flatnonzero(weight))
        for _, weight in problem.list_groups()
    ]
    block = TupleBlock.from_indices(np.vstack([pairs for pairs, _ in subsamples]))
    expansion_weights = np.concatenate([weights for _, weights in subsamples])
    unscaled = TermStream([ScaledTerm(term) for term in problem.kernels], tuples, 1)
    ranges = unscaled.compute_block_ranges(block, unscaled.compute_values(block), block.size)
    layout = _build_layout(problem, ranges)
    values = TermStream(layout.columns, tuples, 1).compute_values(block)
    cross_products = values * expansion_weights @ values.T
    projections = SortedPairProjector(layout.columns).compute_projections(np.ones(n))
    totals = projections.sum(axis=1) / 2
    if not np.isfinite(totals).all():
        raise ValueError("kernel must have a finite sum over all pairs; rescale the data")
    sums = TermSums(totals, cross_products, projections)
    plain = _compute_joint_estimate(problem, layout, tuples, sums)
    return LikelihoodFit(
        problem, layout, tuples, True, [], _UNCONSTRAINED_SOLUTION, 0.0, plain, plain
    )


class SortedPairProjector:
    """Computes the projections of columns of named kernels over all pairs, on sorted data."""

    def __init__(self, columns: Sequence[ScaledTerm]) -> None:
        self.columns = columns
        self.row_sum_functions: list[RowSumFunction] = [
            column.term.bind_row_sums() for column in columns
        ]

    def compute_projections(self, partner_weights: FloatArray) -> FloatArray:
        """Return ``Σ partner_weights[j] column(i, j)`` over j ≠ i, as columns × observations."""
        projections = np.empty((len(self.columns), len(partner_weights)))
        for column, compute_row_sums, out in zip(
            self.columns, self.row_sum_functions, projections, strict=True
        ):
            weights = partner_weights if column.weight is None else partner_weights * column.weight
            row_sums = compute_row_sums(weights)
            _rescale_row_sums(row_sums, weights, column.shift, column.scale_factor, out)
            if column.weight is not None:
                out *= column.weight
        return projections


_UNCONSTRAINED_SOLUTION = solver.LagrangeSolution(np.zeros((1, 0)), np.zeros(1), np.zeros(1), 0)


def _select_pair_subsample(indices: IntArray) -> tuple[IntArray, FloatArray]:
    """Return the pairs of evenly spaced ``indices``, and how many pairs each one represents."""
    n = len(indices)
    size = min(n, constants.PAIR_SUBSAMPLE_SIZE)
    subsample = indices[np.linspace(0, n - 1, size).round().astype(int)]
    pairs = subsample[np.column_stack(np.triu_indices(len(subsample), 1))]
    return pairs, np.full(len(pairs), n * (n - 1) / 2 / len(pairs))


def _build_layout(problem: EstimationProblem, ranges: TermRanges) -> ColumnLayout:
    """Scale each term to a magnitude of about 1, and write each estimate as ratios of columns."""
    d = len(problem.constraints)
    constant = BoundTerm("1", np.ones((1, problem.tuples.n)))
    groups = problem.list_groups()
    # For each ratio: the estimate's index, the sign, the numerator and the denominator.
    summands: list[tuple[int, int, ScaledTerm, ScaledTerm]] = []
    for j, term in enumerate(problem.constraints):
        low, high = ranges.minimum[j], ranges.maximum[j]
        if (low or high) and not low < 0 < high:
            raise ConvexHullError(
                f"side must lie strictly inside the convex hull of the data; got '{term.label}', "
                f"whose constraint ranges only from {low:.6g} to {high:.6g} over the tuples of "
                "rows and so cannot average to 0. Check its value and units"
            )
        numerator = ScaledTerm(term, 0.0, max(high, -low) or 1.0, problem.weight)
        summands.append((j, 1, numerator, ScaledTerm(constant, weight=problem.weight)))

    shifts, scale_factors, all_bounds = [], [], []
    for j, term in enumerate(problem.kernels, start=d):
        low, high = ranges.minimum[j], ranges.maximum[j]
        shift = float(np.clip(ranges.mean[j], low, high))
        divisor, divisor_scale = constant, 1.0
        # The sample range does not bound the population's, except for counts and indicators.
        inferred = (0.0 if low == 0 else -np.inf), (1.0 if (low, high) == (0, 1) else np.inf)
        bounds = term.named_kernel.bounds if term.named_kernel else inferred
        if term.named_kernel and term.named_kernel.is_relative:
            shift = 0.0
            divisor = BoundTerm("sum", 2 * term.table)
            divisor_scale = np.abs(term.table).max() or 1.0
            bounds = (0.0, 1.0) if term.table.min() >= 0 else bounds
        if term.named_kernel and term.named_kernel.is_two_sample:
            shift, variance = 0.0, NAMED_KERNELS["variance"]  # of √2 d, is 1 if d differs
            divisor = BoundTerm(
                "pairs", np.sqrt(2) * term.table[1:], variance.create_kernel("pairs"), variance
            )
        scale = max(high - shift, shift - low)
        scale = scale if scale > max(1e-14 * abs(shift), 1e-300) else abs(shift) or 1.0
        for sign, weight in groups:
            numerator = ScaledTerm(term, shift, scale, weight)
            summands.append((j, sign, numerator, ScaledTerm(divisor, 0.0, divisor_scale, weight)))
        if len(groups) == 2:  # the shift cancels in a difference
            shift = 0.0
            bounds = (bounds[0] - bounds[1], bounds[1] - bounds[0])
        shifts.append(shift)
        scale_factors.append(scale / divisor_scale)
        all_bounds.append(bounds)

    columns = [numerator for _, _, numerator, _ in summands]
    ratios = []
    denominator_indices = {}  # ratios with the same denominator share its column
    for numerator_index, (estimate_index, sign, _, denominator) in enumerate(summands):
        key = id(denominator.term), id(denominator.weight)
        if key not in denominator_indices:
            denominator_indices[key] = len(columns)
            columns.append(denominator)
        ratios.append(ColumnRatio(estimate_index, sign, numerator_index, denominator_indices[key]))
    return ColumnLayout(
        columns,
        ratios,
        shifts=np.array(shifts),
        scale_factors=np.array(scale_factors),
        bounds=np.array(all_bounds),
        kernel_ranges=np.column_stack([ranges.minimum[d:], ranges.maximum[d:]]),
    )


def _select_independent_constraints(cross_products: FloatArray) -> list[int]:
    """Return the indices of the constraints that are linearly independent of earlier ones."""
    indices = []
    schur_complement = cross_products.copy()
    for j in range(len(cross_products)):
        pivot = schur_complement[j, j]
        if pivot > COLLINEARITY_TOLERANCE * cross_products[j, j]:
            indices.append(j)
            schur_complement -= np.outer(schur_complement[j], schur_complement[j] / pivot)
    return indices


def _drop_redundant_constraints(
    layout: ColumnLayout, sums: TermSums, constraint_indices: list[int], given_count: int
) -> tuple[ColumnLayout, TermSums]:
    """Keep only ``constraint_indices`` of the first ``given_count`` columns, and renumber all."""
    if len(constraint_indices) == given_count:
        return layout, sums
    retained = [*constraint_indices, *range(given_count, len(layout.columns))]
    ratios = [
        ColumnRatio(
            retained.index(ratio.estimate_index),
            ratio.sign,
            retained.index(ratio.numerator_index),
            retained.index(ratio.denominator_index),
        )
        for ratio in layout.ratios
        if ratio.numerator_index in retained
    ]
    layout = layout._replace(columns=[layout.columns[j] for j in retained], ratios=ratios)
    cross_products = sums.cross_products[np.ix_(retained, retained)]
    return layout, TermSums(sums.totals[retained], cross_products, sums.projections[retained])


def _compute_joint_estimate(
    problem: EstimationProblem, layout: ColumnLayout, tuples: TupleSet, sums: TermSums, d: int = 0
) -> JointEstimate:
    """Linearize the ratios, residualize the kernels on the first d constraints, and jackknife.

    The residual is ``h - A'Ω⁻¹g`` in Theorem 2 of Yuan, He, Wang and Qin (2013).
    """
    n, m = tuples.n, tuples.order
    tuple_count = float(tuples.size)
    estimate_count = layout.ratios[-1].estimate_index + 1
    mean = np.zeros(estimate_count)
    linearization, inverse_denominators = np.zeros((2, estimate_count, len(layout.columns)))
    for j, sign, numerator_index, denominator_index in layout.ratios:
        denominator = sums.totals[denominator_index]
        if not denominator > 0:
            raise _create_denominator_error(layout.columns[numerator_index].term, tuples)
        ratio = sums.totals[numerator_index] / denominator
        mean[j] += sign * ratio
        linearization[j, numerator_index] = sign / denominator
        linearization[j, denominator_index] = -sign * ratio / denominator
        inverse_denominators[j, denominator_index] = 1 / denominator
    # The magnitude of the tuples' variance before any cancellation, which sets its rounding error.
    mean_square = linearization**2 @ sums.cross_products.diagonal() * tuple_count
    if d:
        products = linearization[:d] @ sums.cross_products @ linearization.T
        coefficients = solver.compute_newton_step(products[:, :d], products[:, d:].T)
        linearization[d:] -= coefficients @ linearization[:d]
    tuple_covariance = linearization @ sums.cross_products @ linearization.T * tuple_count

    influence = _compute_jackknife_influence(
        linearization, inverse_denominators, sums.projections, problem.covariance, m
    )
    iid_variance = np.einsum("ji,ji->j", influence, influence)
    rounding_error = COLLINEARITY_TOLERANCE * (mean_square + COLLINEARITY_TOLERANCE**1.25)
    is_constant = np.maximum(tuple_covariance.diagonal(), iid_variance * n / m) <= rounding_error
    influence[is_constant] = 0
    tuple_covariance[is_constant] = 0
    tuple_covariance[:, is_constant] = 0
    iid_variance[is_constant] = 0
    covariance, df = problem.covariance.estimate_covariance_matrix(influence)
    if problem.weight is not None:  # Satterthwaite's, as in Bell and McCaffrey (2002)
        squares = problem.weight**2
        df = min(df, max(float(squares.sum() ** 2 / (squares @ squares)) - 1, 1))
    if tuples.sampled:  # an incomplete U-statistic: m projections count each tuple's sampling error
        complete = compute_matrix_power(covariance - m * tuple_covariance / tuple_count, 1.0)
        covariance = complete + tuple_covariance / tuple_count
        iid_variance -= m * tuple_covariance.diagonal() / tuple_count

    # A tuple's variance, minus the projections' part of it, bounds the terms of order 2 and above.
    tuple_variance = tuple_covariance.diagonal()
    remainder = np.maximum(tuple_variance - np.maximum(iid_variance, 0) * n / m, 0)
    higher_order_variance = remainder * m * (m - 1) / (n * (n - 1))
    np.fill_diagonal(covariance, np.maximum(covariance.diagonal(), higher_order_variance))
    np.fill_diagonal(
        tuple_covariance, np.where(tuple_variance > 0, tuple_variance, iid_variance * n / m)
    )
    return JointEstimate(
        mean, influence, covariance, df, linearization, tuple_covariance, higher_order_variance
    )


def _compute_jackknife_influence(
    linearization: FloatArray,
    inverse_denominators: FloatArray,
    projections: FloatArray,
    covariance: CovarianceEstimator,
    order: int,
) -> FloatArray:
    """Return the estimates × observations influence values of the delete-one jackknife.

    Deleting an observation, or a cluster, also deletes its tuples' fraction of the denominator,
    which is its leverage.
    """
    max_leverage = constants.MAX_LEVERAGE
    influence = linearization @ projections
    leverage = inverse_denominators @ projections
    sampling_unit = covariance.sampling_unit
    unit_count = np.count_nonzero(np.bincount(sampling_unit))
    if unit_count < covariance.row_count:
        for values, own_leverage in zip(influence, leverage / order, strict=True):
            unit_leverage = sum_by_code(sampling_unit, own_leverage)[sampling_unit]
            values /= 1 - np.minimum(unit_leverage - own_leverage, max_leverage)
        influence *= (1 - 1 / unit_count) / (1 - 1 / covariance.row_count)
    np.minimum(leverage, max_leverage, out=leverage)
    influence /= np.subtract(1, leverage, out=leverage)
    influence *= 1 - 1 / covariance.row_count
    return influence


def _create_denominator_error(term: BoundTerm, tuples: TupleSet) -> ValueError:
    """Return the error for an estimate of ``term`` whose denominator is not positive."""
    if term.named_kernel and term.named_kernel.is_relative:
        return ValueError(f"data must have a positive mean in each group for the {term.label}")
    return ValueError(
        f"budget must be large enough to sample tuples within each group; got {tuples.size:,}"
    )


@compile_function
def _rescale_row_sums(
    row_sums: FloatArray, weights: FloatArray, shift: float, scale_factor: float, out: FloatArray
) -> None:
    """Convert weighted row sums of a kernel h to those of ``(h - shift) / scale_factor``."""
    total_weight = weights.sum()
    for i in range(len(weights)):
        out[i] = (row_sums[i] - shift * (total_weight - weights[i])) / scale_factor


def compute_matrix_power(matrix: FloatArray, power: float) -> FloatArray:
    """Return a power of a symmetric matrix's positive part, after scaling its diagonal to 1.

    The scaling makes the numerical rank independent of the variables' units. For the powers ½ and
    -½ the result R is a factor: R R' is the matrix, or its generalized inverse.
    """
    scale = np.sqrt(np.abs(matrix.diagonal()))
    scale[scale == 0] = 1
    eigenvalues, eigenvectors = np.linalg.eigh(matrix / np.outer(scale, scale))
    is_positive = eigenvalues > 1e-12
    scaled_vectors = eigenvectors[:, is_positive] * eigenvalues[is_positive] ** power
    scaled_power = scaled_vectors @ eigenvectors[:, is_positive].T
    row_scale = (scale ** np.sign(power) * (matrix.diagonal() != 0))[:, None]
    return row_scale * scaled_power * (row_scale.T if abs(power) == 1 else 1)

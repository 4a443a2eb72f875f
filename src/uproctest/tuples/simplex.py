"""The simplex kernels of Abrevaya and Jiang (2005), for d = 1, 2 or 3 covariates.

Any d + 2 points have an affine dependence ``Σ λ_i x_i = 0``, ``Σ λ_i = 0``. Point j is strictly
inside the simplex of the others when λ_j alone has its sign and no λ is zero. Its height above
their plane is then ``Σ λ_i y_i / λ_j``. The columns of the table, x then y, must be scaled to a
magnitude of about 1.
"""

from uproctest._utils.arrays import FloatArray, IntArray
from uproctest._utils.compilation import compile_function
from uproctest._utils.inlining import allocate_scratch, compile_inline
from uproctest.tuples.kernel import (
    DENOMINATOR_ROW,
    NUMERATOR_ROW,
    BuiltinLoop,
    TupleKernel,
    iterate_tuples,
)

ZERO_TOLERANCE = 1e-11  # a smaller height, or distance from a face, is treated as zero
_DETERMINANT_RELATIVE_ERROR = 1e-14


def create_simplex_kernel(d: int, sign: bool) -> TupleKernel:
    """Return the kernel for the interior point's height or, if ``sign``, the sign of that height.

    The denominator counts the tuples that have an interior point.
    """
    loops = {1: _evaluate_simplex_1d, 2: _evaluate_simplex_2d, 3: _evaluate_simplex_3d}
    if d not in loops:
        raise ValueError(f"d must be 1, 2 or 3 covariates; got {d!r}")
    loop = BuiltinLoop.from_function(loops[d])
    return TupleKernel("the simplex kernel", d + 2, loop, (bool(sign),), has_denominator=True)


@compile_inline
def _compute_minor(edges: FloatArray, d: int, omitted: int) -> float:
    """Return the determinant of ``edges[: d + 1, :d]`` without row ``omitted``."""
    a, b, c = int(omitted <= 0), 1 + (omitted <= 1), 2 + (omitted <= 2)  # the remaining rows
    if d == 1:
        return edges[a, 0]
    if d == 2:
        return edges[a, 0] * edges[b, 1] - edges[a, 1] * edges[b, 0]
    return (
        edges[a, 0] * (edges[b, 1] * edges[c, 2] - edges[b, 2] * edges[c, 1])
        - edges[a, 1] * (edges[b, 0] * edges[c, 2] - edges[b, 2] * edges[c, 0])
        + edges[a, 2] * (edges[b, 0] * edges[c, 1] - edges[b, 1] * edges[c, 0])
    )


@compile_inline
def _evaluate_height(points: FloatArray, parameters: tuple[bool], out: FloatArray, t: int) -> None:
    """Write tuple t's kernel value, and the indicator that it has an interior point."""
    use_sign = parameters[0]
    d = points.shape[1] - 1
    edges = allocate_scratch(4, 4)  # each point minus the last
    # The volume and surface of the edges' bounding box in x scale the tolerances.
    volume = 1.0
    surface = 0.0
    extent = 0.0  # of column c; after the loop, of y
    for c in range(d + 1):
        extent = 0.0
        for i in range(d + 1):
            edges[i, c] = points[i, c] - points[d + 1, c]
            extent = max(extent, abs(edges[i, c]))
        if c < d:
            surface = surface * extent + volume
            volume = volume * extent

    # By Cramer's rule, the coefficients λ_i are the signed minors.
    tolerance = ZERO_TOLERANCE * surface
    last_coefficient = 0.0
    weighted_y = 0.0  # Σ λ_i y_i
    absolute_sum = 0.0
    positive_count = negative_count = 0
    for i in range(d + 1):
        coefficient = (1 - 2 * (i & 1)) * _compute_minor(edges, d, i)
        last_coefficient -= coefficient
        weighted_y += coefficient * edges[i, d]
        absolute_sum += abs(coefficient)
        positive_count += coefficient > tolerance
        negative_count += coefficient < -tolerance
    positive_count += last_coefficient > tolerance
    negative_count += last_coefficient < -tolerance
    interior_coefficient = (absolute_sum + abs(last_coefficient)) / 2  # |λ_j|, since Σ λ_i = 0

    has_interior = (positive_count + negative_count == d + 2) & (
        (positive_count == 1) | (negative_count == 1)
    )
    scaled_height = weighted_y if positive_count == 1 else -weighted_y  # height × |λ_j|
    is_nonzero = has_interior & (
        abs(scaled_height)
        > ZERO_TOLERANCE * interior_coefficient + _DETERMINANT_RELATIVE_ERROR * volume * extent
    )
    divisor = abs(scaled_height) if use_sign else interior_coefficient
    out[NUMERATOR_ROW, t] = scaled_height / divisor if is_nonzero else 0.0
    out[DENOMINATOR_ROW, t] = has_interior


@compile_function
def _evaluate_simplex_1d(
    runs: IntArray, table: FloatArray, parameters: tuple[bool], out: FloatArray
) -> None:
    iterate_tuples(_evaluate_height, 3, 2, runs, table, parameters, out)


@compile_function
def _evaluate_simplex_2d(
    runs: IntArray, table: FloatArray, parameters: tuple[bool], out: FloatArray
) -> None:
    iterate_tuples(_evaluate_height, 4, 3, runs, table, parameters, out)


@compile_function
def _evaluate_simplex_3d(
    runs: IntArray, table: FloatArray, parameters: tuple[bool], out: FloatArray
) -> None:
    iterate_tuples(_evaluate_height, 5, 4, runs, table, parameters, out)

"""Adapt a tuple's values to the signature of a user's kernel function."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types

from uproctest._utils.arrays import FloatArray
from uproctest._utils.inlining import allocate_buffer, allocate_scratch, as_array, compile_inline
from uproctest.tuples.kernel import NUMERATOR_ROW


class ArgumentAdapter(NamedTuple):
    """One calling convention, implemented for compiled code and for the interpreter."""

    # (function, order, column_count) → the ``visit`` argument of `iterate_tuples`
    create_visitor: Callable[[Any, int, int], Callable[..., None]]
    # (function, points, parameters) → the function's value
    call_interpreted: Callable[[Any, FloatArray, tuple[Any, ...]], Any]


def as_number(value: Any) -> float:
    """Convert ``value`` to a float. In compiled code, only a real scalar passes type inference."""
    return float(value)


@numba.extending.overload(as_number, jit_options={"forceinline": True})
def _specialize_as_number(value: Any) -> Callable[[Any], Any]:
    if not isinstance(value, types.Float | types.Integer | types.Boolean):
        raise numba.TypingError(f"not a number: {value}")

    def convert_scalar(value: Any) -> Any:
        return np.float64(value)

    return convert_scalar


def _create_array_visitor(phi: Any, order: int, column_count: int) -> Callable[..., None]:
    """Return a visitor that calls ``phi(xs, ys)`` on copies, which ``phi`` may sort or modify."""
    covariate_count = column_count - 1
    x_shape = (order,) if covariate_count == 1 else (order, covariate_count)

    def evaluate_tuple(
        points: FloatArray, parameters: tuple[Any, ...], out: FloatArray, t: int
    ) -> None:
        xs = allocate_buffer(order, covariate_count)
        ys = allocate_buffer(order, 1)
        for p in range(order):
            for c in range(covariate_count):
                xs[p * covariate_count + c] = points[p, c]
            ys[p] = points[p, covariate_count]
        out[NUMERATOR_ROW, t] = as_number(phi(as_array(xs, x_shape), as_array(ys, order)))

    return evaluate_tuple


def _call_with_arrays(phi: Any, points: FloatArray, parameters: tuple[Any, ...]) -> Any:
    xs = points[:, 0] if points.shape[1] == 2 else points[:, :-1]
    return phi(xs.copy(), points[:, -1].copy())


def _create_row_visitor(function: Any, order: int, column_count: int) -> Callable[..., None]:
    """Return a visitor that calls ``function(row_1, …, row_order, *parameters)``.

    A row with one column is passed as a float.
    """
    arguments = ", ".join(
        f"rows[{p}, 0]" if column_count == 1 else f"rows[{p}]" for p in range(order)
    )
    source = f"lambda rows, parameters: function({arguments}, *parameters)"
    call_function = compile_inline(eval(source, {"function": function}))

    def evaluate_tuple(
        points: FloatArray, parameters: tuple[Any, ...], out: FloatArray, t: int
    ) -> None:
        rows = allocate_scratch(order, column_count)
        for p in range(order):
            for c in range(column_count):
                rows[p, c] = points[p, c]
        out[NUMERATOR_ROW, t] = as_number(call_function(rows, parameters))

    return evaluate_tuple


def _call_with_rows(function: Any, points: FloatArray, parameters: tuple[Any, ...]) -> Any:
    if points.shape[1] > 1:
        return function(*points.copy(), *parameters)
    try:
        return function(*points[:, 0].tolist(), *parameters)
    except ArithmeticError:
        # Retry with NumPy scalars, for which division by zero is infinite, as in compiled code.
        return function(*points[:, 0], *parameters)


ARRAY_ADAPTER = ArgumentAdapter(_create_array_visitor, _call_with_arrays)
ROW_ADAPTER = ArgumentAdapter(_create_row_visitor, _call_with_rows)

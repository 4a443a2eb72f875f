"""Inlined Numba functions, and the stack arrays that inlining makes possible."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.core import cgutils, types
from numba.extending import intrinsic

from uproctest._utils.arrays import FloatArray


def compile_inline(function: Callable[..., Any]) -> Any:
    """Inline ``function`` in Numba's IR, so that constant arguments are typed as literals."""
    return numba.njit(inline="always")(function)


def compile_llvm_inline(function: Callable[..., Any]) -> Any:
    """Compile ``function`` separately, and force LLVM to inline it. Python must not call it."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(forceinline=True, error_model="numpy", **options)(function)


@intrinsic(prefer_literal=True)
def _allocate_on_stack(typing_context: Any, row_count: Any, column_count: Any) -> Any:
    """Return a pointer to ``row_count × column_count`` floats. Both counts must be literals."""
    if not all(isinstance(count, types.IntegerLiteral) for count in (row_count, column_count)):
        return None

    def emit_allocation(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        size = row_count.literal_value * column_count.literal_value
        return cgutils.alloca_once(builder, context.get_data_type(types.float64), size=size)

    return types.CPointer(types.float64)(row_count, column_count), emit_allocation


def _allocate_on_heap(row_count: int, column_count: int) -> FloatArray:
    return np.empty(row_count * column_count)


# Allocate a flat buffer, and view it as an array. The interpreter cannot allocate on the stack.
allocate_buffer: Any = _allocate_on_heap if numba.config.DISABLE_JIT else _allocate_on_stack
as_array: Any = np.reshape if numba.config.DISABLE_JIT else numba.carray


@compile_inline
def allocate_scratch(row_count: int, column_count: int) -> FloatArray:
    """Return a stack array of constant shape, which the compiler can keep in registers."""
    return as_array(allocate_buffer(row_count, column_count), (row_count, column_count))

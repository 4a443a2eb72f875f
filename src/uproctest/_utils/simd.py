"""SIMD vectors of 64 float32 lanes, which compiled loops keep in registers.

A loop over an array would store and reload its accumulators at every iteration. The Python body of
each operation defines its semantics; in compiled code it is lowered to LLVM vector instructions.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from uproctest._utils.arrays import FloatArray

LANES = 64
CACHE_LINE_BYTES = 64

_LLVM_VECTOR = ir.VectorType(ir.FloatType(), LANES)


class _SimdVectorType(types.Type):
    pass


_NUMBA_VECTOR = _SimdVectorType("lanes")
extending.register_model(_SimdVectorType)(
    lambda manager, numba_type: extending.models.PrimitiveModel(manager, numba_type, _LLVM_VECTOR)
)


def allocate_aligned(*shape: int) -> FloatArray:
    """Return an uninitialized float32 array that starts at a cache line boundary."""
    buffer = np.empty(math.prod(shape) + CACHE_LINE_BYTES // 4, np.float32)
    offset = -buffer.ctypes.data % CACHE_LINE_BYTES // 4
    return buffer[offset : offset + math.prod(shape)].reshape(shape)


def _register_lowering[F: Callable[..., Any]](
    emit: Callable[..., Any], return_type: types.Type = _NUMBA_VECTOR
) -> Callable[[F], F]:
    """Return a decorator that makes Numba lower a function by ``emit(builder, *arguments)``.

    ``emit`` receives an array as a pointer, an integer as ``intp``, and a float broadcast to every
    lane.
    """

    def emit_call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def convert_argument(numba_type: types.Type, value: Any) -> Any:
            if isinstance(numba_type, types.Array):
                return context.make_array(numba_type)(context, builder, value).data
            if isinstance(numba_type, types.Integer):
                return context.cast(builder, value, numba_type, types.intp)
            if isinstance(numba_type, types.Float):
                scalar = context.cast(builder, value, numba_type, types.float32)
                vector = builder.insert_element(_LLVM_VECTOR(None), scalar, ir.IntType(32)(0))
                zero_mask = ir.VectorType(ir.IntType(32), LANES)(None)
                return builder.shuffle_vector(vector, vector, zero_mask)
            return value

        result = emit(builder, *map(convert_argument, signature.args, arguments, strict=True))
        return context.get_dummy_value() if return_type is types.none else result

    def register_function(function: F) -> F:
        typer = functools.wraps(function)(lambda *argument_types: return_type)
        extending.type_callable(function)(lambda context: typer)
        extending.lower_builtin(function, types.VarArg(types.Any))(emit_call)
        return function

    return register_function


def _emit_pointer(builder: Any, array: Any, start: Any) -> Any:
    return builder.bitcast(builder.gep(array, [start]), _LLVM_VECTOR.as_pointer())


@_register_lowering(lambda builder, value: value)
def broadcast_scalar(value: float) -> FloatArray:
    return np.full(LANES, value, np.float32)


def _emit_load(builder: Any, array: Any, start: Any) -> Any:
    return builder.load(_emit_pointer(builder, array, start), align=4)


@_register_lowering(_emit_load)
def load_vector(array: FloatArray, start: Any) -> FloatArray:
    """Load `LANES` values from flat index ``start`` of a contiguous float32 ``array``."""
    return array.reshape(-1)[int(start) : int(start) + LANES].copy()


def _emit_store(builder: Any, array: Any, start: Any, vector: Any) -> Any:
    return builder.store(vector, _emit_pointer(builder, array, start), align=4)


@_register_lowering(_emit_store, types.none)
def store_vector(array: FloatArray, start: Any, vector: FloatArray) -> None:
    """Store ``vector`` at flat index ``start`` of a contiguous float32 ``array``."""
    array.reshape(-1)[int(start) : int(start) + LANES] = vector


def _emit_multiply_add(builder: Any, factor: Any, vector: Any, term: Any) -> Any:
    product = builder.fmul(factor, vector, flags=["contract"])
    return builder.fadd(product, term, flags=["contract"])


@_register_lowering(_emit_multiply_add)
def multiply_add(factor: Any, vector: FloatArray, term: Any) -> FloatArray:
    return np.float32(factor) * vector + np.float32(term)


def _emit_maximum(builder: Any, vector: Any, other: Any) -> Any:
    # A compare and a select would compile to a masked store, which is very slow on some processors.
    signature = ir.FunctionType(_LLVM_VECTOR, [_LLVM_VECTOR, _LLVM_VECTOR])
    maximum = cgutils.get_or_insert_function(builder.module, signature, f"llvm.maxnum.v{LANES}f32")
    return builder.call(maximum, [vector, other])


@_register_lowering(_emit_maximum)
def compute_maximum(vector: FloatArray, other: FloatArray) -> FloatArray:
    """Return the elementwise maximum."""
    return np.fmax(vector, other)


def _emit_dot_product(builder: Any, vector: Any, other: Any) -> Any:
    """Multiply elementwise, then reduce by adding the two halves until one lane remains."""
    sums = builder.fmul(vector, other)
    while (half := sums.type.count // 2) > 0:
        mask_type = ir.VectorType(ir.IntType(32), half)
        low, high = (
            builder.shuffle_vector(sums, sums, mask_type(list(range(start, start + half))))
            for start in (0, half)
        )
        sums = builder.fadd(low, high)
    return builder.extract_element(sums, ir.IntType(32)(0))


@_register_lowering(_emit_dot_product, types.float32)
def compute_dot_product(vector: FloatArray, other: FloatArray) -> Any:
    return vector @ other

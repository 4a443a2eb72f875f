"""Compile a user's Python function into a kernel, and validate it on the data."""

import re
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numba
import numpy as np

from uproctest._utils import compiler_pass, validation
from uproctest._utils.arrays import FloatArray, IntArray
from uproctest._utils.inlining import compile_llvm_inline
from uproctest.tuples.adapters import ARRAY_ADAPTER, ArgumentAdapter
from uproctest.tuples.enumeration import MAX_ORDER, TupleBlock, TupleSet
from uproctest.tuples.kernel import (
    NUMERATOR_ROW,
    KernelLoop,
    TupleKernel,
    format_tuple,
    iterate_tuples,
)
from uproctest.tuples.snapshot import FunctionSnapshot, is_function
from uproctest.tuples.sums import as_table

VALIDATION_TUPLE_COUNT = 2048
INTERPRETED_TUPLE_COUNT = 32  # of those, on which the interpreter must agree with compiled code
RELATIVE_TOLERANCE = 1e-7  # smaller differences between kernel values are attributed to rounding
VALIDATION_TIMEOUT_SECONDS = 0.2  # ends the timing or the comparison of a slow function
LOOP_CACHE_SIZE = 512

_loop_cache: OrderedDict[tuple[Any, ...], tuple[KernelLoop, FunctionSnapshot]] = OrderedDict()
_loop_cache_lock = threading.Lock()


class CompileError(TypeError):
    """Numba cannot compile a user's function, or the compiled code disagrees with Python."""


def compile_user_kernel(
    phi: Callable[..., Any], order: int, x: FloatArray, y: FloatArray
) -> TupleKernel:
    """Return the kernel ``phi(xs, ys)``, compiled and validated on tuples of ``x`` and ``y``."""
    order = validation.validate_integer("order", order, 1, MAX_ORDER)
    if not is_function(phi):
        raise TypeError(f"phi must be a plain function phi(xs, ys); got {phi!r}")
    table = as_table(x, y)
    loop = UserLoop("phi", FunctionSnapshot(phi), ARRAY_ADAPTER, order, len(table))
    return validate_kernel(TupleKernel("phi", order, loop), table)


def validate_kernel(kernel: TupleKernel, table: FloatArray) -> TupleKernel:
    """Return ``kernel`` with its measured ``seconds_per_tuple``.

    Raise unless, on a sample of tuples, it is finite, symmetric and equal to its interpreted value.
    """
    tuples = TupleSet.from_budget(VALIDATION_TUPLE_COUNT, table.shape[1], kernel.order, seed=0)
    if not tuples.size:
        return kernel
    indices = tuples.generate_block(0).to_indices()
    # One rotation and one transposition generate every permutation.
    rotated = np.roll(indices, 1, axis=1)
    transposed = np.hstack([indices[:, 1::-1], indices[:, 2:]])
    permutations = [indices, rotated, transposed]
    block = TupleBlock.from_indices(np.vstack(permutations))
    kernel.evaluate_block(TupleBlock.from_indices(indices[:1]), table)  # compile before timing
    # A preliminary timing lets `evaluate_block` split the full block if the kernel is slow.
    kernel, _ = _time_kernel(kernel, TupleBlock.from_indices(indices[:4]), table)
    kernel, values = _time_kernel(kernel, block, table)
    kernel.require_finite(block, table, values)
    permuted_values = values.reshape(len(permutations), -1)
    values = permuted_values[0]
    if isinstance(kernel.loop, UserLoop):
        _verify_compiled_values(kernel.loop, kernel.parameters, table, indices, values)
    magnitudes = np.abs(values)
    tolerance = RELATIVE_TOLERANCE * (magnitudes + magnitudes.mean())
    excess = np.abs(permuted_values - values) - tolerance
    p, t = np.unravel_index(excess.argmax(), excess.shape)
    if excess[p, t] > 0:
        raise ValueError(
            f"{kernel.name} must be symmetric, with one value for any order of a tuple; "
            f"got {values[t]:.8g} for the observations {format_tuple(table, indices[t])} and "
            f"{permuted_values[p, t]:.8g} for {format_tuple(table, permutations[p][t])}. "
            "Average it over the permutations, and check how it handles ties"
        )
    return kernel


def _time_kernel(
    kernel: TupleKernel, block: TupleBlock, table: FloatArray
) -> tuple[TupleKernel, FloatArray]:
    """Return ``kernel`` with ``seconds_per_tuple`` set, and its values on ``block``.

    The minimum of up to three timings is used, because system load can inflate any one of them.
    """
    timings: list[float] = []
    while len(timings) < 3 and sum(timings) < VALIDATION_TIMEOUT_SECONDS:
        start = time.perf_counter()
        values = kernel.evaluate_block(block, table)[NUMERATOR_ROW]
        timings.append(time.perf_counter() - start)
    return replace(kernel, seconds_per_tuple=min(timings) / block.size), values


def _verify_compiled_values(
    loop: UserLoop,
    parameters: tuple[Any, ...],
    table: FloatArray,
    indices: IntArray,
    values: FloatArray,
) -> None:
    """Compare compiled ``values`` with the interpreter's, at the extremes and at a fixed stride."""
    tolerance = RELATIVE_TOLERANCE * (np.abs(values) + np.abs(values).mean())
    deadline = time.perf_counter() + VALIDATION_TIMEOUT_SECONDS
    stride = -(-len(indices) // INTERPRETED_TUPLE_COUNT)
    for t in (values.argmin(), values.argmax(), *range(0, len(indices), stride)):
        points = table[:, indices[t]].T
        expected = loop.evaluate_interpreted(points, parameters)
        if expected is not None and not abs(expected - values[t]) <= tolerance[t]:
            # At a discontinuity, the order of summation can determine the value. Accept any value
            # in the range that slightly perturbed inputs give.
            factors = 1 + 1e-13 * np.random.default_rng(0).normal(size=(16, *points.shape))
            perturbed = [loop.evaluate_interpreted(points * f, parameters) for f in factors]
            accepted = [expected, *(value for value in perturbed if value is not None)]
            if not np.min(accepted) - tolerance[t] <= values[t] <= np.max(accepted) + tolerance[t]:
                raise CompileError(
                    f"{loop.name} must have the same value compiled as in Python; got "
                    f"{values[t]:.8g} and {expected:.8g} for the observations "
                    f"{format_tuple(table, indices[t])}. Compiled integers overflow at 2**63, and "
                    "addition of NumPy booleans is a logical or: convert them with float()"
                )
        if time.perf_counter() > deadline:
            return


@dataclass(frozen=True)
class UserLoop:
    """`iterate_tuples` for a user's function, compiled at the first call in each process."""

    name: str
    snapshot: FunctionSnapshot
    adapter: ArgumentAdapter
    order: int
    column_count: int

    def __call__(
        self, runs: IntArray, table: FloatArray, parameters: tuple[Any, ...], out: FloatArray
    ) -> None:
        if len(table) != self.column_count:
            raise ValueError(f"{self.name} needs {self.column_count} columns; got {len(table)}")
        try:
            self._get_compiled_loop()(runs, table, parameters, out)
        except Exception as error:
            raise self._convert_error(error) from error

    def evaluate_interpreted(self, points: FloatArray, parameters: tuple[Any, ...]) -> float | None:
        """Return Python's value for an order × columns tuple, or None if only Numba can run it."""
        function = self.snapshot.function
        try:
            with np.errstate(all="ignore"):
                return float(self.adapter.call_interpreted(function, points, parameters))
        except (ArithmeticError, IndexError, ValueError) as error:
            raise self._convert_error(error) from error
        except AttributeError, NotImplementedError, TypeError:  # such as (a > b) - (a < b)
            return None

    def _get_compiled_loop(self) -> KernelLoop:
        """Return the compiled loop, building and caching it on a cache miss."""
        key = (self.snapshot.key, self.adapter, self.order, self.column_count)
        if key not in _loop_cache:
            with _loop_cache_lock:
                if key not in _loop_cache:
                    # Storing the snapshot keeps alive the objects whose id() is part of its key.
                    _loop_cache[key] = self._build_loop(), self.snapshot
                if len(_loop_cache) > LOOP_CACHE_SIZE:
                    _loop_cache.popitem(last=False)
        loop, _ = _loop_cache[key]
        return loop

    def _build_loop(self) -> KernelLoop:
        order, column_count = self.order, self.column_count
        function = self.snapshot.apply_decorator(compiler_pass.compile_user_function)
        visit = compile_llvm_inline(self.adapter.create_visitor(function, order, column_count))

        def evaluate_runs(
            runs: IntArray, table: FloatArray, parameters: tuple[Any, ...], out: FloatArray
        ) -> None:
            iterate_tuples(visit, order, column_count, runs, table, parameters, out)

        return numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)(evaluate_runs)

    def _convert_error(self, error: Exception) -> Exception:
        """Return an exception that names the user's function and the rule that it violates."""
        text = re.sub(r"\x1b\[[0-9;]*m", "", str(error))  # without ANSI color codes
        if isinstance(error, IndexError):
            return ValueError(
                f"{self.name} must index only the {self.order} rows of its tuple and the columns "
                "that the data have; got an index out of bounds. Check the kernel's order"
            )
        if isinstance(error, compiler_pass.NegativePowerError):
            return CompileError(
                f"{self.name} must not raise an integer to a negative power, which is 0 in "
                "compiled code. Make the base a float, as in 10.0 ** -k"
            )
        if returned := re.search(r"not a number: (.*)", text):
            return TypeError(f"{self.name} must return one real number; got {returned[1]}")
        if not type(error).__module__.startswith("numba"):
            return ValueError(
                f"{self.name} must return a number for any {self.order} observations; "
                f"it raised {error!r}"
            )
        lines = [line.strip() for line in text.splitlines()]
        reasons = [line for line in lines if line and not line.startswith("Failed in")]
        return CompileError(
            f"{self.name} must be a function that Numba can compile: arithmetic, loops, `math` "
            "and most of NumPy, but no pandas, SciPy, column names or Python objects. Numba says: "
            + " ".join(reasons[:2] if reasons[0].endswith(":") else reasons[:1])
        )

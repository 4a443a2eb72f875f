"""A term is a kernel or a constraint, bound to the data and evaluated on tuples of any order."""

import inspect
import itertools
import numbers
from collections.abc import Callable
from functools import partial
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from uproctest._utils.arrays import FloatArray, IntArray
from uproctest._utils.compilation import compile_function
from uproctest.empirical_likelihood.named_kernels import NamedKernel, RowSumFunction
from uproctest.tuples.adapters import ROW_ADAPTER
from uproctest.tuples.enumeration import MAX_ORDER, TupleBlock
from uproctest.tuples.kernel import TupleKernel
from uproctest.tuples.snapshot import FunctionSnapshot, is_function
from uproctest.tuples.user import CompileError, UserLoop, validate_kernel


class BoundTerm(NamedTuple):
    """A term and its data. Without a ``kernel`` it has order 1, and ``table[0]`` is its values."""

    label: str
    table: FloatArray  # variables × observations
    kernel: TupleKernel | None = None
    named_kernel: NamedKernel | None = None

    @property
    def order(self) -> int:
        return self.kernel.order if self.kernel else 1

    def bind_row_sums(self) -> RowSumFunction:
        """Return the function that sums over all pairs, for a named kernel or a term of order 1."""
        if self.named_kernel:
            return self.named_kernel.bind_row_sums(self.table)
        return partial(_sum_pair_averages, self.table[0])

    def write_values(self, block: TupleBlock, out: FloatArray, check_finite: bool = False) -> None:
        """Write each tuple's value to ``out``: the mean over its subsets of this term's order."""
        tuple_order = block.runs.shape[1] - 1
        if self.kernel is None:
            _average_over_tuples(block.runs, self.table[0], out)
        elif tuple_order == self.order and not check_finite:
            self.kernel.evaluate_block(block, self.table, out[None])
        else:
            subsets = list(itertools.combinations(range(tuple_order), self.order))
            out[:] = 0
            for positions in subsets:
                values = _evaluate_subset(self.kernel, self.table, block, positions, check_finite)
                out += values / len(subsets)


def _evaluate_subset(
    kernel: TupleKernel,
    table: FloatArray,
    block: TupleBlock,
    positions: tuple[int, ...],
    check_finite: bool,
) -> FloatArray:
    """Evaluate ``kernel`` on the observations at ``positions`` within each tuple of ``block``."""
    runs = block.runs.take([*positions, -1], axis=1)  # the last column is the run length
    varies_along_run = positions[0] == 0  # only a tuple's first index changes along a run
    if not varies_along_run:
        runs[:, -1] = 1
    subset_block = TupleBlock(runs, block.size if varies_along_run else len(runs))
    values = kernel.evaluate_block(subset_block, table)[0]
    if check_finite:
        kernel.require_finite(subset_block, table, values)
    return values if varies_along_run else np.repeat(values, block.runs[:, -1])


@compile_function
def _sum_pair_averages(values: FloatArray, weights: FloatArray) -> FloatArray:
    """Return ``Σ weights[j] (values[i] + values[j]) / 2`` over j ≠ i, for each i."""
    total_weight = weights.sum()
    weighted_sum = 0.0
    for i in range(len(weights)):
        weighted_sum += weights[i] * values[i]
    return (values * (total_weight - 2 * weights) + weighted_sum) / 2


@compile_function
def _average_over_tuples(runs: IntArray, values: FloatArray, out: FloatArray) -> None:
    """Write the mean of ``values`` over each tuple. ``runs`` is `TupleBlock.runs`."""
    order = runs.shape[1] - 1
    inverse_order = 1 / order
    if len(runs) == len(out):  # runs of length 1: a flat loop lets the cache misses overlap
        out[:] = 0.0
        for p in range(order):
            for r in range(len(runs)):
                out[r] += values[runs[r, p]] * inverse_order
        return
    offset = np.uint64(0)
    for r in range(len(runs)):
        fixed_sum = 0.0  # of the observations that are constant along the run
        for p in range(1, order):
            fixed_sum += values[runs[r, p]]
        start, run_length = np.uint64(runs[r, 0]), np.uint64(runs[r, order])
        for j in range(run_length):
            out[offset + j] = (fixed_sum + values[start + j]) * inverse_order
        offset += run_length


def create_function_term(
    name: str, function: Any, table: FloatArray, alternative: str
) -> BoundTerm:
    """Compile and validate a user's function. One of order 1 is evaluated immediately.

    Error messages call the argument ``name``, and give ``alternative`` as its other accepted type.
    """
    if not is_function(function):
        raise TypeError(
            f"{name} must be {alternative}, or a function made by def or lambda; got {function!r}"
        )
    function = getattr(function, "py_func", function)
    order = function.__code__.co_argcount - len(function.__defaults__ or ())
    if function.__code__.co_flags & inspect.CO_VARARGS or not 1 <= order <= MAX_ORDER:
        raise ValueError(
            f"{name} must name one argument for each of its 1 to {MAX_ORDER} observations; "
            f"got the signature {inspect.signature(function)}"
        )
    label = name if function.__name__ == "<lambda>" else function.__name__
    positional_function, parameters = _extract_numeric_defaults(function)
    loop = UserLoop(name, FunctionSnapshot(positional_function), ROW_ADAPTER, order, len(table))
    kernel = TupleKernel(name, order, loop, parameters)
    if order > 1:
        return BoundTerm(label, table, validate_kernel(kernel, table))
    nobs = table.shape[1]
    block = TupleBlock(np.array([[0, nobs]], np.uint32), nobs)
    try:
        values = validate_kernel(kernel, table).evaluate_block(block, table)
    except CompileError:
        values = _evaluate_uncompiled(name, function, table)
    kernel.require_finite(block, table, values[0])
    return BoundTerm(label, values)


def _extract_numeric_defaults(function: Any) -> tuple[Any, tuple[Any, ...]]:
    """Return a copy of ``function`` without its defaults, and the defaults, if all are numeric.

    They are then passed at run time, so that a family that binds ``t=t`` is compiled only once.
    """
    code = function.__code__
    defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
    # Numba does not support keyword-only arguments.
    code = code.replace(co_argcount=code.co_argcount + code.co_kwonlyargcount, co_kwonlyargcount=0)
    copy = FunctionType(code, function.__globals__, None, None, function.__closure__)
    if all(isinstance(value, int | float | np.integer | np.floating) for value in defaults):
        return copy, defaults
    copy.__defaults__ = defaults
    return copy, ()


def _evaluate_uncompiled(
    name: str, function: Callable[[Any], Any], table: FloatArray
) -> FloatArray:
    """Evaluate a function of order 1 in Python, which takes only one call for each observation."""
    observations = table[0].tolist() if len(table) == 1 else table.T.copy()
    try:
        values = [function(observation) for observation in observations]
    except Exception as error:
        argument_type = "a float" if len(table) == 1 else "an array, to be indexed by position"
        raise ValueError(
            f"{name} must return a number for any observation, which it gets as {argument_type}; "
            f"it raised {error!r}"
        ) from error
    for value in values:
        if not isinstance(value, numbers.Real | np.bool_):
            raise TypeError(f"{name} must return one real number; got {value!r}")
    return np.array([values], float)

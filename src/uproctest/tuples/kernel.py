"""The kernel of a U-statistic, and the generic loop that evaluates it on a block of tuples."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np

from uproctest._utils import parallel
from uproctest._utils.arrays import FloatArray, IntArray
from uproctest._utils.inlining import allocate_scratch, compile_inline
from uproctest.tuples.enumeration import TupleBlock

type KernelLoop = Callable[[IntArray, FloatArray, tuple[Any, ...], FloatArray], None]

MAX_UNINTERRUPTIBLE_SECONDS = 0.1  # per call of compiled code, which Ctrl-C cannot interrupt

# The rows of a kernel loop's output, which has one column per tuple.
NUMERATOR_ROW = 0
DENOMINATOR_ROW = 1


@dataclass(frozen=True)
class TupleKernel:
    """A symmetric function of ``order`` observations of a columns × observations table.

    ``loop(runs, table, parameters, out)`` is `iterate_tuples`, compiled for this kernel. It writes
    each tuple's value to ``out[NUMERATOR_ROW]`` and, if ``has_denominator``, the tuple's term of
    the denominator to ``out[DENOMINATOR_ROW]``. Otherwise that term is 1.
    """

    name: str  # for error messages
    order: int
    loop: KernelLoop
    parameters: tuple[Any, ...] = ()
    has_denominator: bool = False
    seconds_per_tuple: float = 0.0  # measured for a user's kernel; no result may depend on it

    def evaluate_block(
        self, block: TupleBlock, table: FloatArray, out: FloatArray | None = None
    ) -> FloatArray:
        """Return the output of ``loop``. A slow kernel runs in chunks, to remain interruptible."""
        if out is None:
            out = np.empty((1 + self.has_denominator, block.size))
        parallel.raise_if_cancelled()
        estimated_seconds = self.seconds_per_tuple * block.size
        if self.has_denominator or estimated_seconds <= MAX_UNINTERRUPTIBLE_SECONDS:
            self.loop(block.runs, table, self.parameters, out)
            return out
        indices = block.to_indices()
        chunk_size = max(1, int(MAX_UNINTERRUPTIBLE_SECONDS / self.seconds_per_tuple))
        for start in range(0, block.size, chunk_size):
            parallel.raise_if_cancelled()
            chunk = TupleBlock.from_indices(indices[start : start + chunk_size])
            self.loop(chunk.runs, table, self.parameters, out[:1, start : start + chunk.size])
        return out

    def require_finite(self, block: TupleBlock, table: FloatArray, values: FloatArray) -> None:
        """Raise a `ValueError` that shows the first tuple whose value is not finite, if any."""
        nonfinite = np.flatnonzero(~np.isfinite(values))
        if len(nonfinite):
            t = nonfinite[0]
            raise ValueError(
                f"{self.name} must return a finite number for every tuple; got {values[t]} "
                f"for the observations {format_tuple(table, block.to_indices()[t])}. "
                "Check for overflow, and for division by zero when values are tied"
            )


@dataclass(frozen=True)
class BuiltinLoop:
    """A kernel loop of this package, pickled by name so that other processes use its disk cache."""

    module: str
    name: str

    def __call__(
        self, runs: IntArray, table: FloatArray, parameters: tuple[Any, ...], out: FloatArray
    ) -> None:
        getattr(import_module(self.module), self.name)(runs, table, parameters, out)

    @classmethod
    def from_function(cls, loop: KernelLoop) -> BuiltinLoop:
        return cls(loop.__module__, loop.__name__)


def format_tuple(table: FloatArray, indices: IntArray) -> str:
    """Format the observations at ``indices`` for an error message."""
    points = [", ".join(f"{value:.6g}" for value in point) for point in table[:, indices].T]
    return ", ".join(points if len(table) == 1 else [f"({point})" for point in points])


@compile_inline
def iterate_tuples(
    visit: Callable[..., None],
    order: int,
    column_count: int,
    runs: IntArray,
    table: FloatArray,
    parameters: tuple[Any, ...],
    out: FloatArray,
) -> None:
    """Call ``visit(points, parameters, out, t)`` with tuple t as an order × columns array."""
    points = allocate_scratch(order, column_count)
    offset = np.uint64(0)
    for r in range(len(runs)):
        for p in range(1, order):
            for c in range(column_count):
                points[p, c] = table[c, runs[r, p]]
        start, length = np.uint64(runs[r, 0]), np.uint64(runs[r, order])
        for j in range(length):
            for c in range(column_count):
                points[0, c] = table[c, start + j]
            visit(points, parameters, out, offset + j)
        offset += length

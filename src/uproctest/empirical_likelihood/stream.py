"""Passes over the values of terms on tuples, one chunk at a time and in bounded memory."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from uproctest._utils import parallel
from uproctest._utils.arrays import FloatArray, IntArray
from uproctest._utils.compilation import compile_function
from uproctest.empirical_likelihood import solver
from uproctest.empirical_likelihood.terms import BoundTerm
from uproctest.tuples.enumeration import TUPLES_PER_BLOCK, TupleBlock, TupleSet
from uproctest.tuples.sums import add_projections

# Blocks of tuples, each with its columns × tuples values.
type ValueChunks = Iterator[tuple[TupleBlock, FloatArray]]

VALUES_PER_CHUNK = 2**19  # with fewer, threads spend their time waiting for the GIL
VALUES_PER_TASK = 2**23
MAX_RESULT_VALUES = 2**24  # in the results of all the tasks of one pass


class ScaledTerm(NamedTuple):
    """One column of a stream: a term's ``W (value - shift) / scale_factor`` on each tuple.

    W is the product of ``weight`` over the tuple's observations.
    """

    term: BoundTerm
    shift: float = 0.0
    scale_factor: float = 1.0
    weight: FloatArray | None = None

    def write_values(self, block: TupleBlock, out: FloatArray) -> None:
        self.term.write_values(block, out)
        if self.shift or self.scale_factor != 1:
            _rescale_values(self.shift, 1 / self.scale_factor, out)
        if self.weight is not None:
            _apply_sampling_weights(block.runs, self.weight, out)


class TermRanges(NamedTuple):
    """Each column's extremes and mean over the tuples."""

    minimum: FloatArray
    maximum: FloatArray
    mean: FloatArray  # for a subset of the tuples, its additive contribution to the mean

    def merge_ranges(self, other: TermRanges) -> TermRanges:
        return TermRanges(
            np.minimum(self.minimum, other.minimum),
            np.maximum(self.maximum, other.maximum),
            self.mean + other.mean,
        )


class TermSums(NamedTuple):
    """Sums of the columns over the tuples."""

    totals: FloatArray  # of each column
    cross_products: FloatArray  # of each pair of columns
    projections: FloatArray  # columns × observations: totals over the tuples that contain each

    def merge_sums(self, other: TermSums) -> TermSums:
        """Add ``other`` in place, and return self."""
        for accumulator, addend in zip(self, other, strict=True):
            accumulator += addend
        return self


class TermStream(NamedTuple):
    """The columns × tuples matrix of values, which each pass evaluates again and never stores."""

    columns: Sequence[ScaledTerm]
    tuples: TupleSet
    n_jobs: int | None

    def compute_values(self, block: TupleBlock, out: FloatArray | None = None) -> FloatArray:
        """Return the columns × tuples values of one block."""
        out = np.empty((len(self.columns), block.size)) if out is None else out
        for column, column_values in zip(self.columns, out, strict=True):
            column.write_values(block, column_values)
        return out

    def iterate_chunks(self, block_indices: range) -> ValueChunks:
        """Yield chunks in one reused buffer: a consumer may modify the values but not retain them.

        An array allocated for each chunk would return to the operating system when freed, and
        faulting its pages in again can take twice as long as the arithmetic.
        """
        column_count = len(self.columns)
        values_per_block = max(column_count, 2) * TUPLES_PER_BLOCK
        blocks_per_chunk = min(max(1, VALUES_PER_CHUNK // values_per_block), len(block_indices))
        buffer = np.empty(column_count * min(blocks_per_chunk * TUPLES_PER_BLOCK, self.tuples.size))
        for block_index in block_indices[::blocks_per_chunk]:
            block_count = min(blocks_per_chunk, block_indices.stop - block_index)
            block = self.tuples.generate_block(block_index, block_count)
            out = buffer[: column_count * block.size].reshape(column_count, block.size)
            yield block, self.compute_values(block, out)

    def map_reduce[T](
        self, mapper: Callable[[ValueChunks], T], reducer: Callable[[T, T], T], result_size: int = 1
    ) -> T:
        """Apply ``mapper`` to each task's chunks, and combine the results in task order.

        ``result_size``, the count of numbers in one task's result, limits the number of tasks.
        """
        block_indices = self.tuples.block_indices
        value_count = self.tuples.size * len(self.columns)
        max_tasks = MAX_RESULT_VALUES // result_size
        task_count = max(1, min(math.ceil(value_count / VALUES_PER_TASK), max_tasks))
        blocks_per_task = math.ceil(len(block_indices) / task_count)
        tasks = [
            (mapper, block_indices[start : start + blocks_per_task])
            for start in block_indices[::blocks_per_task]
        ]
        seconds_per_value = 8e-9 if self.tuples.sampled else 1e-9
        seconds_per_tuple = sum(
            column.term.kernel.seconds_per_tuple for column in self.columns if column.term.kernel
        )
        results = parallel.run_tasks(
            self._run_task,
            tasks,
            estimated_seconds=value_count * seconds_per_value
            + self.tuples.size * seconds_per_tuple,
            n_jobs=self.n_jobs,
            label="tuples",
        )
        return reduce(reducer, results)

    def _run_task[T](self, mapper: Callable[[ValueChunks], T], block_indices: range) -> T:
        return mapper(self.iterate_chunks(block_indices))

    def compute_ranges(self) -> TermRanges:
        return self.map_reduce(self._compute_chunk_ranges, TermRanges.merge_ranges)

    def _compute_chunk_ranges(self, chunks: ValueChunks) -> TermRanges:
        ranges = (self.compute_block_ranges(*chunk, self.tuples.size) for chunk in chunks)
        return reduce(TermRanges.merge_ranges, ranges)

    def compute_block_ranges(
        self, block: TupleBlock, values: FloatArray, tuple_count: int
    ) -> TermRanges:
        """Return the ranges of one block out of ``tuple_count`` tuples; raise if one overflows."""
        minimum, maximum = values.min(axis=1), values.max(axis=1)
        magnitude = np.maximum(maximum, -minimum)
        for j in np.flatnonzero(~(magnitude < 1e300)).tolist():
            term = self.columns[j].term
            term.write_values(block, np.empty(block.size), check_finite=True)
            raise ValueError(
                f"{term.label} must stay below 1e300 in absolute value; got {magnitude[j]:.3g}. "
                "Rescale the data"
            )
        return TermRanges(minimum, maximum, values.sum(axis=1) / tuple_count)

    def compute_sums(self, multipliers: FloatArray) -> TermSums:
        """Sum the columns with weights ``1 / (1 + λ'g)``, where g is the leading columns."""
        return self.map_reduce(
            partial(self._sum_chunks, multipliers),
            TermSums.merge_sums,
            result_size=len(self.columns) * self.tuples.n,
        )

    def _sum_chunks(self, multipliers: FloatArray, chunks: ValueChunks) -> TermSums:
        column_count = len(self.columns)
        # Sampled tuples access observations at random, so each one's sums are then contiguous.
        shape = column_count, self.tuples.n
        projections = np.zeros(shape, order="F" if self.tuples.sampled else "C")
        sums = TermSums(np.zeros(column_count), np.zeros((column_count, column_count)), projections)
        for block, values in chunks:
            apply_likelihood_weights(multipliers, values)
            # At λ = 0 the gradient is the totals, and the information is the cross products.
            chunk_sums = solver.compute_likelihood_sums(values[None], np.zeros((1, column_count)))
            sums.totals[:] += chunk_sums.gradient[0]
            sums.cross_products[:] += chunk_sums.information[0]
            add_projections(block.runs, values, projections)
        return sums


@compile_function
def apply_likelihood_weights(multipliers: FloatArray, values: FloatArray) -> None:
    """Divide each tuple's values in place by ``1 + λ'g``, where g is the leading columns."""
    factors = np.empty(512)
    for start in range(0, values.shape[1] if len(multipliers) else 0, len(factors)):
        chunk_size = min(len(factors), values.shape[1] - start)
        for t in range(chunk_size):
            factors[t] = 1.0
        for c in range(len(multipliers)):
            for t in range(chunk_size):
                factors[t] += multipliers[c] * values[c, np.uint64(start + t)]
        for t in range(chunk_size):
            factors[t] = 1 / factors[t]
        for c in range(len(values)):
            for t in range(chunk_size):
                values[c, np.uint64(start + t)] *= factors[t]


@compile_function
def _rescale_values(shift: float, factor: float, out: FloatArray) -> None:
    for t in range(len(out)):
        out[t] = (out[t] - shift) * factor


@compile_function
def _apply_sampling_weights(runs: IntArray, weight: FloatArray, out: FloatArray) -> None:
    """Multiply each tuple's value by its observations' weights. ``runs`` is `TupleBlock.runs`."""
    order = runs.shape[1] - 1
    offset = np.uint64(0)
    for r in range(len(runs)):
        fixed_product = 1.0  # of the observations that are constant along the run
        for p in range(1, order):
            fixed_product *= weight[runs[r, p]]
        start, run_length = np.uint64(runs[r, 0]), np.uint64(runs[r, order])
        for j in range(run_length):
            out[offset + j] *= fixed_product * weight[start + j]
        offset += run_length

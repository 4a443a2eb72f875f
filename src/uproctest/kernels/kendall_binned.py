"""Kendall's kernel on a binned sample, where all windows share a few sweeps over the observations.

A *binning* merges the sample's bins into *coarse bins* of x. Each window uses the finest binning
in which it spans at most 64 coarse bins, typically 16 to 64, and treats the observations of one
coarse bin as tied in x; y is exact. For each binning, one sweep in increasing y tabulates the
concordance of every bin with every nearby coarse bin. A window's projections are then weighted
sums over part of that table.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from uproctest import constants
from uproctest._utils import parallel
from uproctest._utils.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    label_runs,
    sum_by_code,
)
from uproctest._utils.compilation import compile_function, compile_loop, compile_subroutine
from uproctest._utils.simd import (
    LANES,
    allocate_aligned,
    broadcast_scalar,
    compute_dot_product,
    load_vector,
    multiply_add,
    store_vector,
)
from uproctest._utils.sorting import sort_rows
from uproctest.grid.windows import Windows, WindowWeights
from uproctest.kernels.base import KernelContext, KernelEvaluator, Projection
from uproctest.kernels.null_moments import permutation_moments

BINS_PER_WINDOW = constants.KENDALL_BINS_PER_WINDOW  # the maximum number of coarse bins
assert BINS_PER_WINDOW == LANES  # a window's coarse bins fill one SIMD vector


class _SortedObservations(NamedTuple):
    """The observations in increasing y."""

    bin_index: IntArray
    weight: FloatArray
    is_tied_with_next: BoolArray  # in y


class BinnedKendallEvaluator(KernelEvaluator):
    """Kendall's kernel, in time proportional to the number of bins in a window.

    Attributes
    ----------
    binnings
        The coarse bin of each bin, as a binnings × bins array with the finest binning first.
    binning_index
        The index of each window's binning.
    tables
        The concordance table of each binning.
    cumulative_rank_powers
        Prefix sums over bins of `_sum_rank_powers`, with informative weights for the weights.
    """

    order = 2

    def __init__(self, context: KernelContext) -> None:
        binned, windows = context.binned, context.windows
        self.binned = binned
        self.windows = windows
        self.informative_weight = context.weighting.informative_weight
        self.estimated_seconds = 2.5e-8 * (windows.stop - windows.start)
        observations = _sort_observations(context)

        # Coarse bins are equally spaced in the mean of the mid-rank and the tie group's index, so
        # that a mass point is separated from its neighbors and sparse tails keep their resolution.
        group_count = int(binned.tie_group[-1]) + 1
        position = (binned.compute_midranks()[:, 0] + (binned.tie_group + 0.5) / group_count) / 2
        step_count = math.log(group_count / BINS_PER_WINDOW, constants.KENDALL_BINNING_RATIO)
        binning_count = max(round(step_count), int(step_count > 0))
        bin_counts = np.geomspace(group_count, BINS_PER_WINDOW, binning_count + 1)[1:]
        coarser_binnings = [_assign_coarse_bins(position, round(count)) for count in bin_counts]
        self.binnings = np.array([binned.tie_group, *coarser_binnings])
        spans = self.binnings[:, windows.stop - 1] - self.binnings[:, windows.start]
        self.binning_index = np.argmax(spans < BINS_PER_WINDOW, axis=0)

        tasks = [
            (
                observations,
                coarse_bin,
                sum_by_code(coarse_bin, binned.weight),
                _mask_covered_bins(windows.take_subset(self.binning_index == j), len(coarse_bin)),
            )
            for j, coarse_bin in enumerate(self.binnings)
        ]
        table_seconds = 1e-8 * (len(context.sample) + 20 * len(binned)) * len(tasks)
        self.tables = parallel.run_tasks(
            _tabulate_concordances,
            tasks,
            estimated_seconds=table_seconds,
            n_jobs=context.n_jobs,
            label="ranks",
        )

        rank_bin = _assign_coarse_bins(position, constants.KENDALL_RANK_BIN_COUNT)
        powers = _sum_rank_powers(observations, rank_bin, sum_by_code(rank_bin, binned.weight))
        ignorable_weight = binned.weight / binned.observation_count / self.informative_weight
        powers /= ignorable_weight ** np.array([[2], [2], [4]])  # each sum's degree in w
        self.cumulative_rank_powers = np.cumsum(np.pad(powers, ((0, 0), (1, 0))), axis=1)

    def compute_projections(
        self, window_weights: WindowWeights, first_window: int
    ) -> Iterator[Projection]:
        window_count = len(window_weights.indptr) - 1
        chunk = slice(first_window, first_window + window_count)
        binning_index = self.binning_index[chunk]
        weights, local_bin = _compute_coarse_weights(
            window_weights, self.binnings, binning_index, self.binned.weight
        )
        window_weights = window_weights._replace(weights=weights)
        numerator_projection = np.empty(len(weights))
        numerator = np.zeros(window_count)
        for j in np.flatnonzero(np.bincount(binning_index)):
            _fill_concordance_sums(
                window_weights,
                np.flatnonzero(binning_index == j),
                local_bin,
                self.binned.weight,
                self.tables[j],
                allocate_aligned(BINS_PER_WINDOW),
                numerator_projection,
                numerator,
            )
        # Ties in x differ between windows, so every entry is passed as a row of its own.
        x_sums = permutation_moments.compute_regressor_sums(
            window_weights._replace(indices=np.arange(len(weights), dtype=np.uint32)),
            local_bin,
            self.binned.observation_count.take(window_weights.indices),
            self.informative_weight.take(window_weights.indices),
        )
        y_moments = self._approximate_y_moments(chunk, x_sums.nobs)
        yield Projection(
            numerator_projection=numerator_projection,
            denominator_projection=x_sums.denominator_projection,
            linear_weight=x_sums.linear_weight,
            numerator=numerator,
            denominator=x_sums.denominator,
            scale_factor=np.ones(window_count),
            jackknife_variance_bias=np.zeros(window_count),
            null_moments=permutation_moments.compute_permutation_moments(
                x_sums.nobs, x_sums.x_moments, y_moments
            ),
        )

    def _approximate_y_moments(
        self, chunk: slice, nobs: FloatArray
    ) -> permutation_moments.RowSumMoments:
        """Return the moments of β in `permutation_moments`, from ranks within coarse bins."""
        start, stop = self.windows.start[chunk], self.windows.stop[chunk]
        cumulative = self.cumulative_rank_powers
        weight_squares, second, fourth = cumulative[:, stop] - cumulative[:, start]
        # Σβ² enters only at order 1/nobs. It takes its value for untied y, capped by the value
        # that the variance of the ranks implies, which is lower under ties.
        pair_squares = np.minimum(weight_squares, 3 * second) * weight_squares
        return permutation_moments.RowSumMoments(pair_squares, second * nobs**2, fourth * nobs**4)


def _sort_observations(context: KernelContext) -> _SortedObservations:
    sample, bin_index = context.sample, context.binned.bin_index
    assert bin_index is not None
    columns = [sample.y, bin_index, *([sample.weight] if sample.is_weighted else [])]
    y, sorted_bin_index, *weight_columns = sort_rows(columns, 1, context.n_jobs)
    return _SortedObservations(
        bin_index=sorted_bin_index.astype(np.int32),
        weight=weight_columns[0] if weight_columns else sample.weight,
        is_tied_with_next=np.append(y[1:] == y[:-1], False),
    )


def _assign_coarse_bins(position: FloatArray, bin_count: int) -> IntArray:
    """Cut sorted positions in (0, 1) into equal intervals, and number the nonempty ones."""
    return label_runs(np.floor(position * bin_count))


def _mask_covered_bins(windows: Windows, bin_count: int) -> BoolArray:
    """Return whether each bin lies in at least one of ``windows``."""
    start_counts = np.bincount(windows.start, minlength=bin_count + 1)
    stop_counts = np.bincount(windows.stop, minlength=bin_count + 1)
    return np.cumsum(start_counts - stop_counts)[:-1] > 0


def _tabulate_concordances(
    observations: _SortedObservations,
    coarse_bin: IntArray,
    coarse_weight: FloatArray,
    is_covered: BoolArray,
) -> FloatArray:
    """Return the table of ``Σ w w' sign(j) sign(y - y')`` at ``[a, BINS_PER_WINDOW + j]``.

    (w, y) ranges over bin a, and (w', y') over the coarse bin at offset j from that of a. An entry
    is valid only if ``is_covered`` holds for a and for every bin of that coarse bin.
    """
    table = allocate_aligned(len(coarse_bin), 2 * BINS_PER_WINDOW)
    table[:] = 0
    padded_sign_sums = np.zeros(len(coarse_weight) + 2 * BINS_PER_WINDOW, np.float32)
    padded_sign_sums[BINS_PER_WINDOW:-BINS_PER_WINDOW] = -coarse_weight
    pending_weight = np.zeros(len(coarse_bin))
    pending_bins = np.empty(len(coarse_bin), np.uint32)
    _fill_concordance_table(
        observations,
        coarse_bin.view(np.uint32),
        is_covered,
        -coarse_weight,
        padded_sign_sums,
        pending_weight,
        pending_bins,
        table,
    )
    table[:, BINS_PER_WINDOW] = 0
    return table


@compile_loop
def _fill_concordance_table(
    observations: _SortedObservations,
    coarse_bin: IntArray,
    is_covered: BoolArray,
    sign_sums: FloatArray,
    padded_sign_sums: FloatArray,
    pending_weight: FloatArray,
    pending_bins: IntArray,
    table: FloatArray,
) -> None:
    """Sweep in increasing y, and add each observation's weighted ``sign_sums`` to ``table``.

    ``sign_sums`` is each coarse bin's weight below the current y less its weight above, and
    ``padded_sign_sums`` is a zero-padded single-precision copy. Observations with equal y are
    collected in ``pending_weight``. They enter ``sign_sums`` in two halves, before and after the
    table is updated, so that tied pairs contribute zero.
    """
    pending_count = 0
    for i in range(len(observations.bin_index)):
        a = np.uint32(observations.bin_index[i])
        if is_covered[a] and pending_count == 0 and not observations.is_tied_with_next[i]:
            _add_to_table_row(padded_sign_sums, coarse_bin[a], observations.weight[i], table, a)
            sign_sums[coarse_bin[a]] += 2 * observations.weight[i]
            padded_sign_sums[BINS_PER_WINDOW + coarse_bin[a]] = sign_sums[coarse_bin[a]]
        elif is_covered[a]:
            if pending_weight[a] == 0:
                pending_bins[pending_count] = a
                pending_count += 1
            pending_weight[a] += observations.weight[i]
        if pending_count == 0 or observations.is_tied_with_next[i]:
            continue
        for is_second_half in range(2):
            for a in pending_bins[:pending_count]:
                sign_sums[coarse_bin[a]] += pending_weight[a]
                padded_sign_sums[BINS_PER_WINDOW + coarse_bin[a]] = sign_sums[coarse_bin[a]]
            for a in pending_bins[:pending_count]:
                if is_second_half:
                    pending_weight[a] = 0.0
                else:
                    _add_to_table_row(padded_sign_sums, coarse_bin[a], pending_weight[a], table, a)
        pending_count = 0


@compile_subroutine
def _add_to_table_row(
    padded_sign_sums: FloatArray, coarse_index: Any, weight: float, table: FloatArray, row: Any
) -> None:
    """Add ``weight`` times the sign sums around ``coarse_index``, negated below it, to a row."""
    for j in range(0, 2 * BINS_PER_WINDOW, LANES):
        offset = row * 2 * BINS_PER_WINDOW + j
        sign_sums = load_vector(padded_sign_sums, coarse_index + j)
        factor = weight if j else -weight
        store_vector(table, offset, multiply_add(factor, sign_sums, load_vector(table, offset)))


@compile_function
def _sum_rank_powers(
    observations: _SortedObservations, coarse_bin: IntArray, coarse_weight: FloatArray
) -> FloatArray:
    """Return Σw², Σ(wu)² and Σ(wu)⁴ of each bin, as the rows of a 3 × bins array.

    u is the weighted mid-rank of y within the coarse bin, scaled to (-1, 1).
    """
    powers = np.zeros((len(coarse_bin), 3))
    weight_squares, second, fourth = powers[:, 0], powers[:, 1], powers[:, 2]
    bin_index, weight = observations.bin_index, observations.weight
    sign_sums = -coarse_weight
    first = 0
    for last in range(len(bin_index)):
        sign_sums[coarse_bin[bin_index[last]]] += weight[last]
        if observations.is_tied_with_next[last]:
            continue
        for i in range(first, last + 1):
            a = bin_index[i]
            wu = weight[i] * sign_sums[coarse_bin[a]] / coarse_weight[coarse_bin[a]]
            weight_squares[a] += weight[i] ** 2
            if abs(wu) > 1e-9:
                second[a] += wu * wu
                fourth[a] += (wu * wu) ** 2
        for i in range(first, last + 1):
            sign_sums[coarse_bin[bin_index[i]]] += weight[i]
        first = last + 1
    return powers.T


def _compute_coarse_weights(
    window_weights: WindowWeights,
    binnings: IntArray,
    binning_index: IntArray,
    bin_weight: FloatArray,
) -> tuple[FloatArray, IntArray]:
    """Return each entry's weight, and its coarse bin counted from the window's first.

    The window kernel is averaged over each coarse bin, and is zero in a coarse bin that extends
    beyond the window.
    """
    weights = np.empty(len(window_weights.indices))
    local_bin = np.empty(len(window_weights.indices), np.int32)
    kernel_values, coarse_weight = np.zeros((2, BINS_PER_WINDOW))
    _fill_coarse_weights(
        window_weights,
        binnings,
        binning_index,
        bin_weight,
        kernel_values,
        coarse_weight,
        weights,
        local_bin,
    )
    return weights, local_bin


@compile_loop
def _fill_coarse_weights(
    window_weights: WindowWeights,
    binnings: IntArray,
    binning_index: IntArray,
    bin_weight: FloatArray,
    kernel_values: FloatArray,
    coarse_weight: FloatArray,
    weights: FloatArray,
    local_bin: IntArray,
) -> None:
    """Fill ``weights`` and ``local_bin``. ``kernel_values`` and ``coarse_weight`` are workspace."""
    indptr, indices = window_weights.indptr, window_weights.indices
    for c in range(len(binning_index)):
        start, stop = np.uint64(indptr[c]), np.uint64(indptr[c + 1])
        first_row, last_row = indices[start], indices[indptr[c + 1] - 1]
        coarse_bin = binnings[binning_index[c]]
        current_bin = 0
        window_weight_sum = bin_weight_sum = 0.0
        for i in range(start, stop):
            local_bin[i] = coarse_bin[indices[i]] - coarse_bin[first_row]
            if local_bin[i] != current_bin:
                current_bin = local_bin[i]
                window_weight_sum = bin_weight_sum = 0.0
            window_weight_sum += window_weights.weights[i]
            bin_weight_sum += bin_weight[indices[i]]
            kernel_values[np.uint32(current_bin)] = window_weight_sum
            coarse_weight[np.uint32(current_bin)] = bin_weight_sum
        for j in range(current_bin + 1):
            kernel_values[j] /= coarse_weight[j]
        if first_row > 0 and coarse_bin[first_row - 1] == coarse_bin[first_row]:
            kernel_values[0] = 0.0
        if last_row + 1 < len(coarse_bin) and coarse_bin[last_row + 1] == coarse_bin[last_row]:
            kernel_values[current_bin] = 0.0
        for i in range(start, stop):
            weights[i] = bin_weight[indices[i]] * kernel_values[np.uint32(local_bin[i])]


@compile_loop
def _fill_concordance_sums(
    window_weights: WindowWeights,
    window_indices: IntArray,
    local_bin: IntArray,
    bin_weight: FloatArray,
    table: FloatArray,
    kernel_values: FloatArray,
    numerator_projection: FloatArray,
    numerator: FloatArray,
) -> None:
    """Write the projections and numerators of ``window_indices``, which share ``table``.

    ``kernel_values`` is workspace for the window kernel in each coarse bin.
    """
    indptr, indices, weights = window_weights.indptr, window_weights.indices, window_weights.weights
    for c in window_indices:
        start, stop = np.uint64(indptr[c]), np.uint64(indptr[c + 1])
        store_vector(kernel_values, 0, broadcast_scalar(0.0))
        for i in range(start, stop):
            kernel_values[np.uint32(local_bin[i])] = weights[i] / bin_weight[indices[i]]
        kernel_vector = load_vector(kernel_values, 0)
        projection_sum = 0.0
        for i in range(start, stop):
            table_row = load_vector(table, (2 * indices[i] + 1) * BINS_PER_WINDOW - local_bin[i])
            # The table has sign(x' - x), so its entries are the negatives of concordances.
            discordance = compute_dot_product(kernel_vector, table_row)
            numerator_projection[i] = -kernel_values[np.uint32(local_bin[i])] * discordance
            projection_sum += numerator_projection[i]
        numerator[c] = projection_sum / 2

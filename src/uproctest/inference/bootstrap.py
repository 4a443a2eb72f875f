"""The jackknife multiplier bootstrap (Chen and Kato 2020).

Given the data, a draw is ``E ξ``, where E has a row of scores for each cell and ξ is standard
normal. A one-sided test uses antithetic draws: both ξ and -ξ.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
lazy from scipy.special import ndtri

from uproctest._utils import parallel
from uproctest._utils.arrays import FloatArray, IntArray
from uproctest._utils.compilation import compile_loop
from uproctest._utils.simd import (
    LANES,
    allocate_aligned,
    compute_maximum,
    load_vector,
    multiply_add,
    store_vector,
)
from uproctest.process.scores import ScoreMatrix, multiply_row

PANELS = 4  # in a full task; a panel is a multipliers × `LANES` block of draws of ξ


class ResamplingOptions(NamedTuple):
    n_resamples: int
    seed: int
    n_jobs: int | None


class SelectedMoments(NamedTuple):
    """The cells (moment inequalities) over which the bootstrap takes its maxima."""

    cell: IntArray
    side: IntArray  # the draw is side × z* or, where this is 0, |z*|
    offset: FloatArray  # added to the draw
    maximum_index: IntArray  # cells with the same index share one maximum

    @classmethod
    def from_all_cells(cls, cell_count: int, side: int) -> SelectedMoments:
        """One maximum over all cells, without penalties."""
        zeros = np.zeros(cell_count, int)
        return cls(np.arange(cell_count), zeros + side, np.zeros(cell_count), zeros)


def draw_maxima(
    scores: ScoreMatrix, moments: SelectedMoments, resampling: ResamplingOptions
) -> FloatArray:
    """A maxima × draws array. Each z* has unit variance, or is zero if it has no scores."""
    squares = scores.compute_squared_norms()[moments.cell]
    scale = np.where(moments.side < 0, -1, 1) / np.sqrt(np.where(squares > 0, squares, np.inf))
    is_antithetic = bool(moments.side.all())
    moments = moments._replace(offset=moments.offset.astype(np.float32))
    job = _BootstrapJob(
        scores,
        moments,
        scale.astype(np.float32),
        is_antithetic,
        int(moments.maximum_index.max()) + 1,
    )
    panel_count = -(-resampling.n_resamples // (LANES * (1 + is_antithetic)))
    operations_per_draw = len(scores.values) + 10 * len(scale) + 3 * scores.multiplier_count
    operation_count = operations_per_draw * LANES * panel_count
    tasks = [
        (job, resampling.seed, first, min(PANELS, panel_count - first))
        for first in range(0, panel_count, PANELS)
    ]
    chunks = parallel.run_tasks(
        _draw_chunk,
        tasks,
        estimated_seconds=operation_count * 4e-11,
        n_jobs=resampling.n_jobs,
        label="bootstrap",
    )
    return np.hstack(chunks)[:, : resampling.n_resamples].astype(float)


def draw_normal_maxima(root: FloatArray, resampling: ResamplingOptions) -> FloatArray:
    """Draws of the largest |z| of normal variables whose covariance is ``root @ root.T``."""
    moments = SelectedMoments.from_all_cells(len(root), side=0)
    return draw_maxima(ScoreMatrix.from_dense(root), moments, resampling)[0]


class _BootstrapJob(NamedTuple):
    scores: ScoreMatrix
    moments: SelectedMoments
    scale: FloatArray  # ± 1 / the standard deviation of each selected cell's draw
    is_antithetic: bool
    maximum_count: int


def _draw_chunk(job: _BootstrapJob, seed: int, first_panel: int, panel_count: int) -> FloatArray:
    factor, multiplier_count = job.scores.factor, job.scores.multiplier_count
    quantiles = _shuffle_normal_quantiles()
    bits = np.random.SFC64([seed, 1, first_panel]).random_raw(multiplier_count * PANELS // 4)
    starts = bits.view(np.uint16).reshape(PANELS, multiplier_count)
    # The rows hold ξ, followed by ``factor @ ξ``.
    panel = allocate_aligned(multiplier_count + len(factor), LANES)
    maxima = allocate_aligned(panel_count, job.maximum_count, 2, LANES)
    maxima[:] = -np.inf
    for panel_index in range(panel_count):
        _fill_multipliers(quantiles, starts[panel_index], panel)
        if len(factor):
            np.matmul(factor, panel[:multiplier_count], out=panel[multiplier_count:])
        _update_maxima(job, panel, maxima[panel_index])
    if not job.is_antithetic:
        maxima = maxima.max(axis=2, keepdims=True)
    return maxima.transpose(1, 2, 0, 3).reshape(job.maximum_count, -1)


@cache
def _shuffle_normal_quantiles() -> FloatArray:
    """Return a shuffled cycle of 2¹⁶ normal quantiles, with the first `LANES` repeated last."""
    quantiles = ndtri((np.random.default_rng(0).permutation(2**16) + 0.5) / 2**16)
    return np.pad(quantiles.astype(np.float32), (0, LANES), "wrap")


@compile_loop
def _fill_multipliers(quantiles: FloatArray, starts: IntArray, panel: FloatArray) -> None:
    """Give each multiplier a run of ``quantiles`` from a random start, one value for each draw.

    Within a draw, the multipliers are then independent and uniform over the quantiles. Two draws
    have a correlation of about 2⁻⁸.
    """
    for j in range(len(starts)):
        store_vector(panel, j * LANES, load_vector(quantiles, starts[j]))


@compile_loop
def _update_maxima(job: _BootstrapJob, panel: FloatArray, maxima: FloatArray) -> None:
    """Update each maximum under ξ and, for antithetic draws or two-sided cells, under -ξ."""
    scores, moments = job.scores, job.moments
    factor_count, multiplier_count = scores.factor.shape
    entry = 0
    while entry < len(moments.cell):
        index = moments.maximum_index[entry]
        positive_maximum = load_vector(maxima, 2 * index * LANES)
        negative_maximum = load_vector(maxima, (2 * index + 1) * LANES)
        while entry < len(moments.cell) and moments.maximum_index[entry] == index:
            c, scale, offset = moments.cell[entry], job.scale[entry], moments.offset[entry]
            draw = multiply_row(scores, c, panel)
            for f in range(factor_count):
                draw = multiply_add(
                    scores.loading[c, f], load_vector(panel, (multiplier_count + f) * LANES), draw
                )
            positive_maximum = compute_maximum(multiply_add(scale, draw, offset), positive_maximum)
            if job.is_antithetic or moments.side[entry] == 0:
                negative_maximum = compute_maximum(
                    multiply_add(-scale, draw, offset), negative_maximum
                )
            entry += 1
        store_vector(maxima, 2 * index * LANES, positive_maximum)
        store_vector(maxima, (2 * index + 1) * LANES, negative_maximum)

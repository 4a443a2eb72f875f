"""A local U-process: the statistic of every cell, with its variance components and scores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from uproctest._utils.arrays import BoolArray, FloatArray, IntArray
from uproctest.kernels.base import NullMoments
from uproctest.process.permutation_sampler import PermutationSampler
from uproctest.process.scores import ScoreMatrix, stack_scores


class CellGrid(NamedTuple):
    """The window and the hypothesis of each cell. The first four are cells × covariates."""

    bandwidth: FloatArray
    location: FloatArray
    low: FloatArray  # the range of x over the window's observations
    high: FloatArray
    bandwidth_index: IntArray
    nobs: FloatArray
    effective_size: FloatArray  # Kish's, under the window kernel's weights
    has_tuples: BoolArray  # whether the denominator of its U-statistic is positive
    level: FloatArray  # its threshold or quantile level; NaN if the kernel has none
    side: IntArray  # the sign of a numerator that is a violation; 0 for both
    constraint_index: IntArray  # within a joint null
    group: IntArray
    group_nobs: IntArray  # in its group, or in the whole sample


class VarianceComponents(NamedTuple):
    """The inputs to the studentization of each cell's numerator. Symbols: docs/formulas.md."""

    jackknife_variance: FloatArray  # D J, plus the estimation error of any nuisance model
    null_model_variance: FloatArray  # D_F F, the variance floor from the kernel's `NullMoments`
    design_effect: FloatArray  # D
    inverse_df: FloatArray  # u, 1 / the Satterthwaite degrees of freedom of the design effect
    score_skewness: FloatArray  # γ_E, over the sampling units
    inverse_effective_size: FloatArray  # c = Σa⁴ / (Σa²)²
    excess_inverse_effective_size: FloatArray  # ι, its excess over that of evenly spaced x
    unsampled_weight_bound: FloatArray  # m, the effect of one unsampled high-weight observation
    serial_inverse_df: FloatArray  # 1 / the degrees of freedom of a fitted serial model
    long_run_variance_ratio: FloatArray  # the errors' long-run variance over their variance

    @property
    def numerator_stderr(self) -> FloatArray:
        """The standard error, from the larger of the jackknife variance and the floor."""
        return np.sqrt(np.maximum(self.jackknife_variance, self.null_model_variance))

    @property
    def inverse_unit_count(self) -> FloatArray:
        """max(c, u): one over the effective number of observations or, if fewer, of clusters."""
        return np.maximum(self.inverse_effective_size, self.inverse_df)

    @property
    def serial_design_effect(self) -> FloatArray:
        """The part of the design effect that is due to serial correlation; at least 1."""
        return np.maximum(np.minimum(self.long_run_variance_ratio, self.design_effect), 1)


@dataclass(frozen=True)
class LocalProcess:
    """Each cell's estimate is ``null_value + numerator * scale_factor``.

    The numerators and their variances are scaled so that their powers stay finite.
    """

    cells: CellGrid
    numerator: FloatArray
    scale_factor: FloatArray
    null_value: FloatArray
    variance_components: VarianceComponents
    null_moments: NullMoments
    scores: ScoreMatrix
    nobs: int
    grid_cell_count: int  # including the cells whose window holds no tuple
    sampled: bool  # whether some window sampled its tuples
    bin_count: int  # 0 if the sample is not binned
    # For the permutation test. Their numerators, concatenated, follow the cells.
    permutation_samplers: tuple[PermutationSampler, ...] = ()

    @property
    def estimate(self) -> FloatArray:
        return self.null_value + self.numerator * self.scale_factor

    @property
    def stderr(self) -> FloatArray:
        """Of each estimate, by the delta method where it is not proportional to the numerator."""
        numerator_stderr = self.variance_components.numerator_stderr
        slope = self.null_moments.delta_method_slope
        return numerator_stderr * np.where(numerator_stderr * (slope > 0), slope, self.scale_factor)

    def label_cells(self, **labels: Any) -> LocalProcess:
        """Set some fields of `CellGrid`, such as ``side``, to one value for all cells."""
        arrays = {name: np.full(len(self.numerator), value) for name, value in labels.items()}
        return replace(self, cells=self.cells._replace(**arrays))


def join_processes(
    processes: Sequence[LocalProcess], *, same_rows: bool, are_dependent: bool
) -> LocalProcess:
    """Concatenate the processes' cells. They share multipliers if ``are_dependent``."""
    if len(processes) == 1:
        return processes[0]

    return LocalProcess(
        concatenate_records([process.cells for process in processes]),
        np.concatenate([process.numerator for process in processes]),
        np.concatenate([process.scale_factor for process in processes]),
        np.concatenate([process.null_value for process in processes]),
        concatenate_records([process.variance_components for process in processes]),
        concatenate_records([process.null_moments for process in processes]),
        stack_scores([process.scores for process in processes], shared=are_dependent),
        (max if same_rows else sum)(process.nobs for process in processes),
        sum(process.grid_cell_count for process in processes),
        any(process.sampled for process in processes),
        (max if same_rows else sum)(process.bin_count for process in processes),
        sum((process.permutation_samplers for process in processes), ()),
    )


def concatenate_records[R: tuple[Any, ...]](records: Sequence[R]) -> R:
    if len(records) == 1:
        return records[0]
    return type(records[0])(*(np.concatenate(field) for field in zip(*records, strict=True)))

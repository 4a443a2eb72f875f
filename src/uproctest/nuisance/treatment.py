"""The conditional average treatment effect, as a pseudo-outcome that any mean kernel accepts.

x is partitioned into short segments. In each segment that contains both groups, y is regressed on
a line in x and the treatment. The segment's observations then get one common x, and pseudo-outcomes
whose mean is the treatment coefficient. The baseline E[y | x, untreated] therefore causes bias only
where both it and the propensity score are nonlinear within one segment.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from uproctest import constants
from uproctest._utils.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    find_run_boundaries,
    label_runs,
    sum_by_code,
)
from uproctest._utils.compilation import compile_function
from uproctest.covariance import CovarianceEstimator, MultiplierAssignment
from uproctest.exceptions import InsufficientDataError
from uproctest.grid.binning import BinnedSample
from uproctest.kernels.null_moments import pilot_residuals
from uproctest.process.local import LocalProcess
from uproctest.process.nuisance_protocol import AdjustedSample, NuisanceFit, NuisanceModel
from uproctest.sample import (
    ROUNDING_ERROR_FACTOR,
    Sample,
    compute_binary_scale,
    estimate_relative_precision,
)


class _ContrastWeights(NamedTuple):
    """The regressors of each observation. Segment j has the rows ``indptr[j]:indptr[j + 1]``."""

    indptr: IntArray
    weight_share: FloatArray  # of the segment's total weight
    standardized_x: FloatArray  # with mean 0 and variance 1 in each segment
    # The treatment's residual from a line in x, divided by its variance. The segment's treatment
    # effect is the weighted mean of ``contrast * y`` (the Frisch-Waugh-Lovell theorem).
    contrast: FloatArray


class _SegmentStatistics(NamedTuple):
    """One entry for each segment that is compared."""

    x_min: FloatArray
    x_max: FloatArray
    center: FloatArray  # the x at which a treatment effect that is linear in x equals the segment's
    treatment_variance: FloatArray  # about a line in x
    # From 0 to 1: the weight of the neighboring segments in the effect that residuals subtract.
    neighbor_weight: FloatArray
    residual_inflation: FloatArray  # corrects the shrinkage of the residuals by the fit
    # The number of sampling units, divided by the effective number that determines the effect.
    imbalance: FloatArray


class _LeverageCorrections(NamedTuple):
    """One entry for each segment. The first two fields are those of `_SegmentStatistics`."""

    neighbor_weight: FloatArray
    imbalance: FloatArray
    variance_ratio: FloatArray  # the expected share of their variance that the units' scores retain
    unit_weight_squares: FloatArray  # Σ over sampling units of (Σ weight_share × contrast)²


@dataclass
class TreatmentContrast(NuisanceModel):
    """The comparison of treated and untreated observations within segments of x."""

    sample: Sample  # the compared observations, with x at the segment's center and y unchanged
    covariance: CovarianceEstimator
    weights: _ContrastWeights
    segments: _SegmentStatistics
    is_cluster_assigned: bool  # whether the treatment varies mostly between clusters

    couples_windows = False

    def fit_outcome(self, binned: BinnedSample, x_blocks: MultiplierAssignment) -> NuisanceFit:
        pseudo_outcome = self.compute_pseudo_outcome(self.sample.y)
        return _TreatmentFit(AdjustedSample(replace(self.sample, y=pseudo_outcome)), self)

    def compute_pseudo_outcome(self, y: FloatArray) -> FloatArray:
        """Return each segment's treatment effect plus each observation's influence on it."""
        y_scale = compute_binary_scale(y)
        scaled_y = y / y_scale
        effect = _estimate_segment_effects(self.weights, scaled_y)
        # A segment's only treated observation has a zero residual, so its error can be estimated
        # only from the deviation of the segment's effect from the effects of its neighbors.
        segment_count = len(effect)
        pool_segments = segment_count * pilot_residuals.compute_pool_size(len(y)) // len(y)
        span = min(segment_count, max(constants.MIN_POOLED_SEGMENTS, pool_segments))
        deviation = effect - pilot_residuals.compute_moving_average(effect, span)
        deviation *= self.segments.neighbor_weight * np.sqrt(span / max(span - 1, 1))
        relative_error = ROUNDING_ERROR_FACTOR * estimate_relative_precision(y)
        return y_scale * _compute_pseudo_outcome(
            self.weights, self.segments, scaled_y, effect, deviation, relative_error
        )

    def adjust_degrees_of_freedom(self, process: LocalProcess) -> LocalProcess:
        """Correct the ranges of x and the degrees of freedom of a process of the pseudo-outcome.

        A cell extends from the centers of its outer segments to their ends. Where one group is
        rare, the variance depends on its few sampling units, however many the other group has.
        """
        cells = process.cells
        components = process.variance_components
        segments = self.segments
        first = np.searchsorted(segments.center, cells.low)
        last = np.searchsorted(segments.center, cells.high, "right") - 1
        effective_sizes = np.diff(self.weights.indptr) / segments.imbalance
        cumulative_size = np.append(0, np.cumsum(effective_sizes))
        imbalance = cells.nobs / (cumulative_size[last + 1] - cumulative_size[first])[:, 0]
        balanced_inverse_df = np.maximum(
            components.inverse_effective_size, components.inverse_df * self.is_cluster_assigned
        )
        added_inverse_df = balanced_inverse_df * (imbalance - 1)
        return replace(
            process,
            cells=cells._replace(low=segments.x_min[first], high=segments.x_max[last]),
            variance_components=components._replace(
                inverse_df=components.inverse_df + added_inverse_df
            ),
        )


@dataclass
class _TreatmentFit(NuisanceFit):
    adjusted: AdjustedSample
    contrast: TreatmentContrast

    def adjust_process(self, process: LocalProcess, summaries: Sequence[Any]) -> LocalProcess:
        return self.contrast.adjust_degrees_of_freedom(process)


def build_treatment_contrast(
    sample: Sample, covariance: CovarianceEstimator, min_segments: int
) -> TreatmentContrast:
    """Partition x, and keep the segments with overlap between the groups and no jump in y."""
    assert sample.treated is not None
    x = sample.adjustment_x
    sampling_unit = covariance.sampling_unit
    min_size = constants.SEGMENT_SIZE
    is_cluster_assigned = not sample.design.is_independent and _is_cluster_assigned(
        sampling_unit, sample.treated
    )
    indptr = _partition_segments(sample, sampling_unit, min_size if is_cluster_assigned else 1)
    x_scale = compute_binary_scale(x[[0, -1]])
    scaled_x = x / x_scale
    weights, center_offset, treatment_variance = _compute_contrast_weights(
        indptr, scaled_x, sample.treated, sample.weight
    )
    has_jump = _detect_jumps(
        indptr, scaled_x, sample.y / compute_binary_scale(sample.y), sample.treated
    )
    is_compared = (treatment_variance > 0) & ~has_jump
    if is_compared.sum() < min_segments:
        raise InsufficientDataError(
            "treatment must have treated and untreated rows at similar x: this test requires both "
            f"in {min_segments} or more segments of x, each of about {min_size} observations or "
            f"clusters; got {is_compared.sum()} of {len(is_compared):,}. Where x determines the "
            "treatment, the difference is not identified; analyze each group separately"
        )

    x_min = x[indptr[:-1]][is_compared]
    x_max = x[indptr[1:] - 1][is_compared]
    center = np.clip(x_min + center_offset[is_compared] * x_scale, x_min, x_max)
    if sample.exact_x is not None:
        x_min = x_max = center = sample.x[indptr[:-1], 0][is_compared]
    sizes = np.diff(indptr)[is_compared]
    treatment_variance = treatment_variance[is_compared]
    if not is_compared.all():
        row_mask = np.repeat(is_compared, np.diff(indptr))
        kept_rows = np.flatnonzero(row_mask)
        sample, covariance = sample.take_rows(kept_rows), covariance.take_rows(kept_rows)
        sampling_unit = sampling_unit[row_mask]
        weights = _ContrastWeights(
            indptr=np.append(0, np.cumsum(sizes)),
            weight_share=weights.weight_share[row_mask],
            standardized_x=weights.standardized_x[row_mask],
            contrast=weights.contrast[row_mask],
        )
    if sample.design.is_independent:
        # Unit codes need to differ only within a segment, and fewer codes need less workspace.
        sampling_unit = _enumerate_within_segments(weights.indptr)
    corrections = _compute_leverage_corrections(weights, treatment_variance, sampling_unit)

    # A cluster's scores in different segments add before squaring. For that share of the variance,
    # ``variance_ratio`` shrinks the scores themselves, and not their squares.
    cross_segment_share = 0.0
    if not sample.design.is_independent:
        unit_weight = sum_by_code(sampling_unit, weights.weight_share * weights.contrast)
        within_share = corrections.unit_weight_squares.sum() / np.sum(unit_weight**2 + 1e-300)
        cross_segment_share = max(1 - within_share, 0)
    ratio = corrections.variance_ratio
    residual_inflation = np.sqrt((1 - cross_segment_share) / ratio + cross_segment_share / ratio**2)
    segments = _SegmentStatistics(
        x_min=x_min,
        x_max=x_max,
        center=center,
        treatment_variance=treatment_variance,
        neighbor_weight=corrections.neighbor_weight,
        residual_inflation=residual_inflation,
        imbalance=corrections.imbalance,
    )
    # A treatment is compared between the rows of a wide table, so its kernels are not paired.
    unpaired_design = sample.design._replace(pairing=None)
    tied_sample = replace(sample, x=np.repeat(center, sizes)[:, None], design=unpaired_design)
    covariance = covariance.specialize_for_regressor(tied_sample.x)
    return TreatmentContrast(tied_sample, covariance, weights, segments, is_cluster_assigned)


def _partition_segments(sample: Sample, sampling_unit: IntArray, min_units: int) -> IntArray:
    """Return the ``indptr`` of the segments. If x is the index of a bin, none crosses a bin."""
    tie_group = label_runs(sample.adjustment_x)
    bins = [0, len(sample)] if sample.exact_x is None else find_run_boundaries(sample.x[:, 0])
    indptrs: list[IntArray] = [np.zeros(1, np.int64)]
    for start, stop in pairwise(bins):
        segment_index = pilot_residuals.partition_sorted_sample(
            tie_group[start:stop],
            sampling_unit[start:stop],
            constants.SEGMENT_SIZE,
            min_units,
        )
        indptrs.append(start + find_run_boundaries(segment_index)[1:])
    return np.concatenate(indptrs)


def _is_cluster_assigned(sampling_unit: IntArray, treated: BoolArray) -> bool:
    """Return whether the treatment varies mostly between clusters, so that a segment needs many."""
    sizes = np.bincount(sampling_unit)
    treated_counts = np.bincount(sampling_unit, treated)
    within_squares = np.sum(treated_counts * (sizes - treated_counts) / np.maximum(sizes, 1))
    between_squares = treated.var() * len(treated) - within_squares
    return bool(within_squares < between_squares)


@compile_function
def _compute_contrast_weights(
    indptr: IntArray, x: FloatArray, treated: BoolArray, weight: FloatArray
) -> tuple[_ContrastWeights, FloatArray, FloatArray]:
    """Regress the treatment on a line in x within each segment.

    Return the weights, each segment's center minus its first x, and the treatment's residual
    variance. That variance is set to 0 if the line almost determines the treatment.
    """
    weight_share, standardized_x, contrast = np.zeros(len(x)), np.zeros(len(x)), np.zeros(len(x))
    center_offset, treatment_variance = np.zeros(len(indptr) - 1), np.zeros(len(indptr) - 1)
    for j in range(len(indptr) - 1):
        start, stop = np.uint64(indptr[j]), np.uint64(indptr[j + 1])
        total_weight = x_mean = propensity = 0.0
        for i in range(start, stop):
            total_weight += weight[i]
            x_mean += weight[i] * (x[i] - x[start])
            propensity += weight[i] * treated[i]
        x_mean /= total_weight
        propensity /= total_weight
        inverse_total_weight = 1 / total_weight
        x_variance = slope = 0.0
        for i in range(start, stop):
            weight_share[i] = weight[i] * inverse_total_weight
            standardized_x[i] = x[i] - x[start] - x_mean
            x_variance += weight_share[i] * standardized_x[i] * standardized_x[i]
            slope += weight_share[i] * standardized_x[i] * treated[i]
        inverse_x_sd = 1 / np.sqrt(x_variance) if x_variance > 0 else 0.0
        slope *= inverse_x_sd
        variance = propensity * (1 - propensity) - slope * slope
        if not variance > constants.MIN_OVERLAP * propensity * (1 - propensity):
            continue
        offset = 0.0
        inverse_variance = 1 / variance
        for i in range(start, stop):
            standardized_x[i] *= inverse_x_sd
            contrast[i] = (treated[i] - propensity - slope * standardized_x[i]) * inverse_variance
            offset += weight_share[i] * contrast[i] * treated[i] * (x[i] - x[start])
        center_offset[j] = offset
        treatment_variance[j] = variance
    weights = _ContrastWeights(indptr, weight_share, standardized_x, contrast)
    return weights, center_offset, treatment_variance


@compile_function
def _detect_jumps(
    indptr: IntArray, all_x: FloatArray, all_y: FloatArray, treated: BoolArray
) -> BoolArray:
    """Flag the segments in which y jumps. They would be biased if the propensity score jumped too.

    Over a segment and its two neighbors, a step function is added to the regression of y on x and
    the treatment d. The least-squares change point is accepted if it lies inside the segment and
    satisfies Schwarz's criterion (BIC), in which its location counts as two parameters.
    """
    has_jump = np.zeros(len(indptr) - 1, np.bool_)
    for j in range(len(has_jump)):
        first_segment, stop_segment = max(j - 1, 0), min(j + 2, len(has_jump))
        start = indptr[first_segment]
        nobs = indptr[stop_segment] - start
        x, y, d = all_x[start:], all_y[start:], treated[start:]
        x_mean = y_mean = d_mean = 0.0
        for i in range(nobs):
            x_mean += x[i]
            y_mean += y[i]
            d_mean += d[i]
        x_mean, y_mean, d_mean = x_mean / nobs, y_mean / nobs, d_mean / nobs
        sum_xx = sum_xd = sum_dd = sum_xy = sum_dy = sum_yy = 0.0
        for i in range(nobs):
            centered_x, centered_d, centered_y = x[i] - x_mean, d[i] - d_mean, y[i] - y_mean
            sum_xx += centered_x * centered_x
            sum_xd += centered_x * centered_d
            sum_dd += centered_d * centered_d
            sum_xy += centered_x * centered_y
            sum_dy += centered_d * centered_y
            sum_yy += centered_y * centered_y
        if not (sum_xx > 0 and sum_dd * sum_xx > sum_xd * sum_xd):
            continue

        # From here on, d stands for its residual from a line in x.
        d_slope = sum_xd / sum_xx
        inverse_nobs, inverse_xx = 1 / nobs, 1 / sum_xx
        inverse_dd = 1 / (sum_dd - d_slope * sum_xd)
        sum_dy -= d_slope * sum_xy
        residual_squares = sum_yy - sum_xy * sum_xy * inverse_xx - sum_dy * sum_dy * inverse_dd
        prefix_x = prefix_d = prefix_y = explained_squares = 0.0
        change_point = 0
        for i in range(nobs - 1):
            prefix_x += x[i] - x_mean
            prefix_d += d[i] - d_mean - d_slope * (x[i] - x_mean)
            prefix_y += y[i] - y_mean
            # The step's sum of squares and its cross product with y, after partialling out x and d.
            step_squares = (
                (i + 1) * (1 - (i + 1) * inverse_nobs)
                - prefix_x**2 * inverse_xx
                - prefix_d**2 * inverse_dd
            )
            step_y = prefix_y - prefix_x * sum_xy * inverse_xx - prefix_d * sum_dy * inverse_dd
            # With a single value of x on one side, an outlier would be detected as a step.
            if (
                step_y * step_y > explained_squares * step_squares
                and x[0] < x[i] < x[i + 1] < x[nobs - 1]
                and step_squares > 1e-9
            ):
                explained_squares = step_y * step_y / step_squares
                change_point = start + i + 1
        if indptr[j] < change_point < indptr[j + 1] and residual_squares > 1e-12 * sum_yy:
            nominal_nobs = constants.SEGMENT_SIZE * (stop_segment - first_segment)
            critical_ratio = float(len(all_y)) ** (constants.JUMP_PARAMETER_COUNT / nominal_nobs)
            has_jump[j] = residual_squares > critical_ratio * (residual_squares - explained_squares)
    return has_jump


@compile_function
def _enumerate_within_segments(indptr: IntArray) -> IntArray:
    """Return each observation's index within its segment."""
    index = np.empty(indptr[-1], np.int32)
    for j in range(len(indptr) - 1):
        for i in range(indptr[j], indptr[j + 1]):
            index[i] = i - indptr[j]
    return index


@compile_function
def _compute_leverage_corrections(
    weights: _ContrastWeights, treatment_variance: FloatArray, sampling_unit: IntArray
) -> _LeverageCorrections:
    """Compute how the fit in each segment shrinks the scores of its sampling units.

    The working model has homoskedastic errors, as in Bell and McCaffrey (2002).
    """
    count = len(treatment_variance)
    max_leverage = constants.MAX_LEVERAGE
    corrections = _LeverageCorrections(
        np.empty(count), np.empty(count), np.empty(count), np.empty(count)
    )
    # Sums over each unit's observations in one segment, interleaved to share a cache line.
    # An observation's linear weight in the segment's effect is a = weight_share × contrast.
    unit_sums = np.zeros((sampling_unit.max() + 1, 5))
    sum_share = unit_sums[:, 0]
    sum_a = unit_sums[:, 1]
    sum_a_x = unit_sums[:, 2]
    sum_a_contrast = unit_sums[:, 3]
    sum_a_squared = unit_sums[:, 4]
    for j in range(count):
        start, stop = np.uint64(weights.indptr[j]), np.uint64(weights.indptr[j + 1])
        for i in range(start, stop):
            unit = np.uint32(sampling_unit[i])
            a = weights.weight_share[i] * weights.contrast[i]
            sum_share[unit] += weights.weight_share[i]
            sum_a[unit] += a
            sum_a_x[unit] += a * weights.standardized_x[i]
            sum_a_contrast[unit] += a * weights.contrast[i]
            sum_a_squared[unit] += a * a

        # The units' average leverages in the mean, in the line in x and in the treatment term.
        mean_leverage = line_leverage = treatment_leverage = 0.0
        unit_weight_squares = total_variance = 0.0
        for i in range(start, stop):
            unit = np.uint32(sampling_unit[i])
            unit_variance = sum_a_squared[unit]
            line_squares = sum_a[unit] * sum_a[unit] + sum_a_x[unit] * sum_a_x[unit]
            mean_leverage += sum_share[unit] * sum_share[unit]
            unit_weight_squares += sum_a[unit] * sum_a[unit]
            total_variance += unit_variance
            line_leverage += unit_variance * line_squares / max(sum_a_contrast[unit], 1e-300)
            treatment_leverage += unit_variance * sum_a_contrast[unit] * treatment_variance[j]
            for column in range(5):  # so that each unit counts once
                unit_sums[unit, column] = 0.0
        line_leverage /= total_variance
        treatment_leverage /= total_variance

        # Residuals about the neighbors' effect restore this share of the treatment term.
        restored_share = min(1.0, constants.SEGMENT_SIZE * treatment_leverage)
        restored = restored_share * (treatment_leverage - mean_leverage)
        ratio = 1 - line_leverage - treatment_leverage + restored
        ratio = ratio / (1 - mean_leverage) if mean_leverage < max_leverage else 1.0
        corrections.neighbor_weight[j] = np.sqrt(restored_share)
        corrections.imbalance[j] = max(treatment_leverage / mean_leverage, 1.0)
        corrections.variance_ratio[j] = min(max(ratio, 1 - max_leverage), 1.0)
        corrections.unit_weight_squares[j] = unit_weight_squares
    return corrections


@compile_function
def _estimate_segment_effects(weights: _ContrastWeights, y: FloatArray) -> FloatArray:
    """Return the coefficient of the treatment in each segment."""
    effect = np.zeros(len(weights.indptr) - 1)
    for j in range(len(effect)):
        start = np.uint64(weights.indptr[j])
        total = 0.0
        for i in range(start, np.uint64(weights.indptr[j + 1])):
            total += weights.weight_share[i] * weights.contrast[i] * (y[i] - y[start])
        effect[j] = total
    return effect


@compile_function
def _compute_pseudo_outcome(
    weights: _ContrastWeights,
    segments: _SegmentStatistics,
    y: FloatArray,
    effect: FloatArray,
    deviation: FloatArray,
    relative_error: float,
) -> FloatArray:
    """Return ``effect + residual_inflation * (contrast * residual - deviation)``.

    The residuals use ``effect - deviation`` as the coefficient of the treatment.
    """
    pseudo_outcome = np.empty(len(y))
    for j in range(len(effect)):
        start, stop = np.uint64(weights.indptr[j]), np.uint64(weights.indptr[j + 1])
        intercept = slope = max_abs_y = 0.0
        for i in range(start, stop):
            intercept += weights.weight_share[i] * (y[i] - y[start])
            slope += weights.weight_share[i] * weights.standardized_x[i] * (y[i] - y[start])
            max_abs_y = max(max_abs_y, abs(y[i]))
        # Add the rounding error of y to the residuals: a constant raises the pseudo-outcome's
        # variance and leaves its mean unchanged.
        intercept -= relative_error * max_abs_y
        contrast_coefficient = (effect[j] - deviation[j]) * segments.treatment_variance[j]
        for i in range(start, stop):
            residual = (
                y[i]
                - y[start]
                - intercept
                - slope * weights.standardized_x[i]
                - contrast_coefficient * weights.contrast[i]
            )
            influence = weights.contrast[i] * residual - deviation[j]
            pseudo_outcome[i] = effect[j] + segments.residual_inflation[j] * influence
    return pseudo_outcome

"""The curves of `fit_shape`: bounds from each window, and what a shape makes of them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from uproctest._utils.arrays import FloatArray, IntArray, split_by_keys
from uproctest.api import pipeline, specification
from uproctest.grid.bandwidths import GridOptions
from uproctest.inference import inversion
from uproctest.kernels.base import Kernel
from uproctest.kernels.bracketing import BracketingKernel, WeightProfile, locate_window_centers
from uproctest.kernels.quantile_bracketing import QuantileBracketingKernel, compute_window_quantiles
from uproctest.nuisance import Adjustment
from uproctest.results.fit import CurveKey
from uproctest.sample import Sample
from uproctest.smoothing import constrained_fit
from uproctest.smoothing.bands import WindowBounds, build_bands
from uproctest.smoothing.binned_curve import MAX_BINS, BinnedCurve
from uproctest.smoothing.constrained_fit import ShapeSigns
from uproctest.smoothing.fitted_curves import ConstrainedCurve, FittedCurve, UnconstrainedCurve

MAX_CURVE_POINTS = 1000
BIN_EDGE_SHIFT = 1e-9  # of the bins' centers, relative to their width, so that no x is on an edge


class _WindowEstimates(NamedTuple):
    """Weighted means or quantiles of y from ``low`` to ``high``, with simultaneous bounds."""

    low: FloatArray
    high: FloatArray
    values: FloatArray  # 3 × windows: the estimates, the lower bounds and the upper bounds


def estimate_curves(
    validated: pipeline.ValidatedInput, shape: ShapeSigns | None, quantiles: tuple[float, ...]
) -> dict[CurveKey, FittedCurve]:
    """Estimate the curve of each group and quantile, with bounds that hold for all at once."""
    _, _, scan_options, nuisance_options, calibration, alpha, resampling = validated
    if nuisance_options.adjustment is Adjustment.CONDITIONAL:
        nuisance_options = nuisance_options._replace(adjustment=Adjustment.ADDITIVE)
    if shape is None:
        scan_options = replace(scan_options, grid=_build_bins(validated))
    validated = validated._replace(scan_options=scan_options, nuisance_options=nuisance_options)
    sides = _choose_profile_sides(None if quantiles else shape)
    kernel: Kernel = (
        QuantileBracketingKernel(quantiles) if quantiles else BracketingKernel([*sides])
    )
    process, adjusted_samples, _ = pipeline.estimate_process(
        validated, [specification.ConstraintKernel(kernel, side=0)]
    )
    cells = process.cells
    side = np.select([cells.level == int(profile) for profile in sides], [*sides.values()])
    values = inversion.compute_band_bounds(
        calibration, process.label_cells(side=side), alpha, resampling
    )

    curves: dict[CurveKey, FittedCurve] = {}
    for index in split_by_keys([cells.level * bool(quantiles), cells.group]):
        key = CurveKey(int(cells.group[index[0]]), cells.level[index[0]] if quantiles else None)
        sample = adjusted_samples[key.group].sample
        windows = _WindowEstimates(cells.low[index, 0], cells.high[index, 0], values[:, index])
        if key.quantile is not None:
            windows = _convert_to_quantiles(windows, sample, key.quantile)
        elif shape and shape.curvature:
            centers = locate_window_centers(
                sample, cells.location[index, 0], scan_options.grid.is_rank_scale
            )
            is_centered = cells.level[index] >= WeightProfile.BALANCED
            low, high = np.where(is_centered, centers, [windows.low, windows.high])
            windows = windows._replace(low=low, high=high)
        curves[key] = (
            _build_unconstrained_curve(windows, sample)
            if shape is None
            else _build_constrained_curve(windows, sample, shape, key.quantile)
        )
    return curves


def _choose_profile_sides(shape: ShapeSigns | None) -> dict[WeightProfile, int]:
    """Return the profiles that bound a curve: 1 from below, -1 from above, or 0 on both sides."""
    if shape is None or shape.mode:
        return {WeightProfile.UNIFORM: 0}
    sides = {
        WeightProfile.INCREASING: shape.slope,
        WeightProfile.DECREASING: -shape.slope,
        WeightProfile.BALANCED: -shape.curvature,
        WeightProfile.EXTRAPOLATING: shape.curvature,
    }
    return {profile: side for profile, side in sides.items() if side}


def _build_bins(validated: pipeline.ValidatedInput) -> GridOptions:
    """Return adjacent windows of the user's bandwidth, or by default ∛n with equal counts."""
    sample, grid = validated.sample, validated.scan_options.grid
    if grid.locations is not None or (grid.bandwidths is not None and len(grid.bandwidths) > 1):
        raise ValueError(
            "with shape=None, bandwidths must be one half-width of the bins, without locations; "
            f"got {'several bandwidths' if grid.locations is None else 'locations'}"
        )
    if grid.bandwidths is None:
        group_size = int(np.median([len(rows) for rows in sample.split_group_rows()]))
        half_width = 0.5 / np.clip(round(np.cbrt(group_size)), 2, MAX_BINS)
    else:
        half_width = float(grid.bandwidths[0, 0])
    if grid.is_rank_scale:
        start, bin_index = 0.0, np.arange(np.ceil(min(0.5 / half_width, len(sample)) - 1e-6))
    else:
        start = float(sample.x.min())
        bin_index = np.unique(np.floor((sample.x - start) / (2 * half_width) + BIN_EDGE_SHIFT))
    centers = start + 2 * half_width * (bin_index + 0.5 - BIN_EDGE_SHIFT)
    return grid._replace(bandwidths=np.array([[half_width]]), locations=centers[:, None])


def _locate_rows(windows: _WindowEstimates, sample: Sample) -> tuple[IntArray, IntArray]:
    x = sample.x[:, 0]
    return np.searchsorted(x, windows.low), np.searchsorted(x, windows.high, side="right")


def _convert_to_quantiles(
    windows: _WindowEstimates, sample: Sample, level: float
) -> _WindowEstimates:
    """Map the errors in probability through each window's quantile function."""
    starts, stops = _locate_rows(windows, sample)
    quantiles = [
        compute_window_quantiles(sample.y, sample.weight, starts, stops, level + error)
        for error in windows.values
    ]
    return windows._replace(values=np.array(quantiles))


def _build_unconstrained_curve(windows: _WindowEstimates, sample: Sample) -> UnconstrainedCurve:
    mean_x = [
        np.average(sample.x[start:stop, 0], weights=sample.weight[start:stop])
        for start, stop in zip(*_locate_rows(windows, sample), strict=True)
    ]
    low, high, values = windows
    return UnconstrainedCurve(BinnedCurve(low, high, np.clip(mean_x, low, high), *values[:, None]))


def _build_constrained_curve(
    windows: _WindowEstimates, sample: Sample, shape: ShapeSigns, quantile: float | None
) -> ConstrainedCurve:
    lower, upper = (
        WindowBounds._make(field[np.isfinite(y)] for field in (windows.low, windows.high, y))
        for y in windows.values[1:]
    )
    if quantile is None:
        fitted = constrained_fit.fit_constrained_curve(sample, shape)
    else:
        fitted = constrained_fit.fit_constrained_quantile(sample, shape, quantile)
    locations = constrained_fit.select_spaced_values(np.unique(sample.x), MAX_CURVE_POINTS)
    return ConstrainedCurve(fitted, build_bands(lower, upper, shape), locations)

"""Build the grid of windows: on the ranks of x, as by default, or in its units.

A bandwidth is the half-width of a window. docs/formulas.md describes the default grid.
"""

import itertools
import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from uproctest import constants
from uproctest._utils.arrays import FloatArray, IntArray
from uproctest.exceptions import EmptyGridError, InsufficientDataError
from uproctest.grid.binning import BinnedSample
from uproctest.grid.windows import WindowExtent, Windows, compute_window_extent, locate_windows
from uproctest.sample import Sample

MAX_WINDOWS = 50_000
MAX_TOTAL_WINDOW_SIZE = 5e9  # bins, summed over all windows
DENSE_GRID_BUDGET = 2**15  # a location density above 1 is capped at this over the number of bins


class WindowRequirements(NamedTuple):
    """What a kernel requires of the windows and of the sample under them."""

    order: int  # observations in a tuple
    min_distinct_x: int  # distinct values of a single covariate in a tuple
    # Observations in the default grid's smallest windows, if not `constants.SMALLEST_WINDOW_SIZE`.
    smallest_window_size: float | None = None
    location_density: int = 1  # multiplies the default number of centers; see DENSE_GRID_BUDGET
    supports_binning: bool = False  # whether bins may replace the observations of a large sample
    compresses_bins: bool = False  # whether a bin costs as much as several observations
    bandwidth_ratio: float | None = None  # if not `constants.BANDWIDTH_RATIO`
    is_indicator: bool = False  # whether the outcome is 0 or 1, which bounds a window's evidence


class GridOptions(NamedTuple):
    """The requested windows. The arrays have a column for each covariate."""

    bandwidths: FloatArray | None = None  # largest first; None for the default grid
    locations: FloatArray | None = None  # None for a lattice
    is_rank_scale: bool = True
    is_for_steps: bool = False

    @classmethod
    def from_step_count(cls, step_count: int) -> GridOptions:
        """Return a window for each two adjacent values of an x that is 0, 1, 2, ..."""
        return cls(np.ones((1, 1)), np.arange(step_count)[:, None] + 0.5, False, True)

    @property
    def x_bandwidths(self) -> FloatArray | None:
        """The bandwidths, if they are in the units of x."""
        return None if self.is_rank_scale else self.bandwidths

    @property
    def supports_binning(self) -> bool:
        """False for windows on ranks that are narrower than the default bins resolve."""
        if self.bandwidths is None or not self.is_rank_scale:
            return True
        return bool(2 * self.bandwidths.min() + 1e-9 > constants.SMALLEST_WINDOW_SHARE)

    @property
    def remedy(self) -> str:
        """Advice for a user whose windows are too small."""
        if self.is_rank_scale:
            return "Increase the bandwidths, or omit them for the default grid"
        return (
            "Bandwidths are half-widths in the units of x: increase them, omit them for the "
            "default grid, or pass scale='rank' if they are shares of the sample"
        )


class Grid(NamedTuple):
    """The windows that contain at least one tuple."""

    position: FloatArray  # bins × covariates, on the scale of the windows
    is_rank_scale: bool  # whether that scale is the mid-rank of x rather than x
    windows: Windows
    extent: WindowExtent
    candidate_window_count: int  # including the windows that contain no tuple


def align_requirements(
    requirements: Sequence[WindowRequirements], total_nobs: int
) -> list[WindowRequirements]:
    """Give a joint null one ratio of bandwidths, and bound the number of windows of all groups."""
    ratio = next(filter(None, (item.bandwidth_ratio for item in requirements)), None)
    min_size = total_nobs * constants.SMALLEST_SHARE_OF_ALL_GROUPS
    return [
        item._replace(
            bandwidth_ratio=ratio,
            smallest_window_size=max(
                item.smallest_window_size or constants.SMALLEST_WINDOW_SIZE, min_size
            ),
        )
        for item in requirements
    ]


def build_grid(
    sample: Sample,
    binned: BinnedSample,
    requirements: WindowRequirements,
    options: GridOptions,
) -> Grid:
    """Return the windows of ``options`` that meet ``requirements``."""
    covariate_count = sample.x.shape[1]
    tie_group = binned.tie_group
    min_distinct_x = requirements.min_distinct_x
    if covariate_count == 1 and min_distinct_x > tie_group[-1] + 1:
        raise InsufficientDataError(
            f"x must take at least {min_distinct_x} values for this test; got {tie_group[-1] + 1}"
        )
    if options.is_rank_scale:
        position = binned.compute_midranks()
    else:
        position = binned.x_min / 2 + binned.x_max / 2 if binned.bin_index is not None else sample.x
    if options.bandwidths is None or (options.is_rank_scale and options.locations is None):
        windows = build_rank_grid(position, binned, requirements, options.bandwidths)
    else:
        windows = build_custom_grid(sample.x, position, options.bandwidths, options.locations)
    extent = compute_window_extent(
        windows, position, binned.observation_count, binned.x_min, binned.x_max
    )
    has_tuples = extent.nobs >= requirements.order
    if covariate_count == 1:
        first = np.minimum(windows.start, len(binned) - 1)
        has_tuples &= tie_group[windows.stop - 1] - tie_group[first] >= min_distinct_x - 1
    if not has_tuples.any():
        raise EmptyGridError(
            f"bandwidths and locations must give a window with {requirements.order} or more "
            f"observations at different x; the largest window has {extent.nobs.max():,.0f}. "
            + options.remedy
        )
    return Grid(
        position=position,
        is_rank_scale=options.is_rank_scale,
        windows=windows.take_subset(has_tuples),
        extent=WindowExtent._make(field[has_tuples] for field in extent),
        candidate_window_count=len(has_tuples),
    )


@lru_cache
def _build_grid_levels(
    bandwidths: tuple[tuple[float, ...], ...], location_density: int
) -> tuple[FloatArray, FloatArray, IntArray]:
    """Return each window's center, bandwidth and bandwidth index, on the unit cube."""
    widths = np.array(bandwidths)
    step_counts = np.ceil(_get_centers_per_bandwidth(widths.shape[1]) / widths)
    step_counts[widths == 1] = constants.WIDEST_LEVEL_STEP_COUNT
    step_counts *= location_density
    _check_size("windows", np.prod(step_counts + 1, axis=1).sum(), MAX_WINDOWS)
    centers = [_build_lattice([np.arange(s + 1) / s for s in steps]) for steps in step_counts]
    bandwidth_index = np.repeat(np.arange(len(bandwidths)), [len(c) for c in centers])
    return np.vstack(centers), widths[bandwidth_index], bandwidth_index


def build_rank_grid(
    midranks: FloatArray,
    binned: BinnedSample,
    requirements: WindowRequirements,
    bandwidths: FloatArray | None,
) -> Windows:
    """Return windows over ``midranks``. A default bandwidth has the same ones if it is passed.

    The default bandwidths decrease geometrically from 1 to that of the smallest window size.
    """
    covariate_count = midranks.shape[1]
    nobs = float(binned.observation_count.sum())
    min_share = (
        constants.SMALLEST_WINDOW_SHARE if covariate_count == 1 else constants.SMALLEST_BOX_SHARE
    )
    min_size = requirements.smallest_window_size or constants.SMALLEST_WINDOW_SIZE
    if requirements.is_indicator:
        min_size = max(min_size, constants.INDICATOR_WINDOW_LOG_FACTOR * math.log(nobs))
    share = max(min_size / nobs, min_share)
    bandwidth_range = 2 / share ** (1 / covariate_count)  # the largest over the smallest
    ratio = max(
        requirements.bandwidth_ratio or constants.BANDWIDTH_RATIO,
        bandwidth_range ** (1 / (constants.MAX_BANDWIDTH_COUNT - 1)),
    )
    last_level = int(np.log(bandwidth_range) / np.log(ratio) + 1e-9)
    default_bandwidths = ratio ** -np.arange(max(last_level, 0) + 1.0)
    if bandwidths is None:
        bandwidths = np.repeat(default_bandwidths[:, None], covariate_count, axis=1)
    density = min(requirements.location_density, max(DENSE_GRID_BUDGET // len(binned), 1))
    levels = _build_grid_levels(tuple(map(tuple, bandwidths.tolist())), density)
    windows = locate_windows(midranks, *levels)
    if covariate_count > 1 or binned.tie_group[-1] + 1 == len(binned):
        return windows
    return _add_adjacent_value_windows(
        windows,
        midranks[:, 0],
        binned,
        default_bandwidths,
        requirements.min_distinct_x,
        min(share, 1) * nobs,
    )


def build_custom_grid(
    x: FloatArray, position: FloatArray, bandwidths: FloatArray, locations: FloatArray | None
) -> Windows:
    """Return windows of the user's ``bandwidths``, centered at ``locations`` or on a lattice."""
    centers: list[FloatArray] = []
    for bandwidth in bandwidths:
        centers.append(_choose_centers(x, bandwidth) if locations is None else locations)
        _check_size("windows", sum(map(len, centers)), MAX_WINDOWS)
    bandwidth_index = np.repeat(np.arange(len(bandwidths)), [len(c) for c in centers])
    windows = locate_windows(
        position, np.vstack(centers), bandwidths[bandwidth_index], bandwidth_index
    )
    total_size = (windows.stop - windows.start).sum()
    _check_size("observations in all windows", total_size, MAX_TOTAL_WINDOW_SIZE)
    return windows


def compute_threshold_probabilities(count: int | None = None) -> FloatArray:
    """Return the probabilities of the default thresholds: the midpoints of equal intervals."""
    count = count or constants.THRESHOLD_COUNT
    return (np.arange(count) + 0.5) / count


def compute_default_thresholds(y: FloatArray, count: int | None = None) -> FloatArray:
    """Return quantiles of ``y``, or its distinct values if few, without the maximum."""
    sorted_y, probabilities = np.sort(y), compute_threshold_probabilities(count)
    distinct = sorted_y[np.flatnonzero(sorted_y[1:] != sorted_y[:-1])]  # without the maximum
    if len(distinct) < 2 * len(probabilities):
        return distinct if len(distinct) else sorted_y[:1]
    quantiles = sorted_y[(probabilities * len(y)).astype(int)]
    # A point mass gives duplicate quantiles. Replace them by quantiles of the distinct values.
    duplicate_count = len(quantiles) - len(np.unique(quantiles))
    extra = distinct[np.arange(1, duplicate_count + 1) * len(distinct) // (duplicate_count + 1)]
    return np.unique(np.minimum(np.concatenate([quantiles, extra]), distinct[-1]))


def _build_lattice(axes: list[FloatArray]) -> FloatArray:
    """Return the Cartesian product of ``axes``, as points × axes."""
    if len(axes) == 1:
        return axes[0][:, None]
    return np.array(list(itertools.product(*axes)))


def _get_centers_per_bandwidth(covariate_count: int) -> int:
    if covariate_count == 1:
        return constants.CENTERS_PER_BANDWIDTH
    return constants.BOX_CENTERS_PER_BANDWIDTH


def _choose_centers(x: FloatArray, bandwidth: FloatArray) -> FloatArray:
    """Return a regular lattice over the range of ``x``; if it is large, only points near the data.

    The spacing is at most half of ``bandwidth`` for one covariate, and ``bandwidth`` for several.
    """
    covariate_count = x.shape[1]
    x_min = x.min(axis=0)
    x_range = np.ptp(x, axis=0)
    steps_per_bandwidth = _get_centers_per_bandwidth(covariate_count)
    step_counts = np.ceil(np.clip(steps_per_bandwidth * x_range / bandwidth, 1, 2.0**50))
    if np.prod(step_counts + 1) <= min(len(x), constants.MAX_FULL_LATTICE_SIZE):
        return x_min + x_range * _build_lattice([np.arange(s + 1) / s for s in step_counts])
    index = np.floor((x - x_min) / x_range * step_counts)
    occupied = np.unique(index)[:, None] if covariate_count == 1 else np.unique(index, axis=0)
    _check_size("windows", len(occupied), MAX_WINDOWS)
    axis_offsets = np.arange(1.0 - steps_per_bandwidth, steps_per_bandwidth + 1)
    offsets = _build_lattice([axis_offsets] * covariate_count)
    points = np.clip(occupied[:, None] + offsets, 0, step_counts).reshape(-1, covariate_count)
    return x_min + x_range * (np.unique(points, axis=0) / step_counts)


def _check_size(quantity: str, size: float, limit: float) -> None:
    if size > limit:
        raise ValueError(
            f"bandwidths and locations must give at most {limit:,.0f} {quantity}; "
            f"got {size:,.0f} or more. Pass fewer or wider bandwidths, fewer locations, or neither "
            "for the default grid"
        )


def _add_adjacent_value_windows(
    windows: Windows,
    midranks: FloatArray,
    binned: BinnedSample,
    default_bandwidths: FloatArray,
    value_count: int,
    min_size: float,
) -> Windows:
    """Add one window for each ``value_count`` adjacent values of a discrete x.

    Values that together have fewer than ``min_size`` observations get none. Nor do those that fit
    within one of ``default_bandwidths`` that is smaller than any of ``windows`` that they fit.
    """
    tie_group = binned.tie_group
    boundaries = np.concatenate([[0], np.flatnonzero(np.diff(tie_group)) + 1, [len(tie_group)]])
    cumulative_count = np.concatenate([[0], np.cumsum(binned.observation_count)])
    start, stop = boundaries[:-value_count], boundaries[value_count:]
    is_large_enough = cumulative_count[stop] - cumulative_count[start] >= min_size
    first_rank, last_rank = midranks[start], midranks[stop - 1]
    bandwidths = np.unique(windows.bandwidth)
    candidates = np.union1d(bandwidths, default_bandwidths)
    min_bandwidth = constants.ADJACENT_WINDOW_BANDWIDTH_FACTOR * (last_rank - first_rank)
    bandwidth = candidates[np.searchsorted(candidates, min_bandwidth)]
    is_added = is_large_enough & np.isin(bandwidth, bandwidths)
    adjacent_windows = Windows(
        center=((first_rank + last_rank) / 2)[:, None],
        bandwidth=bandwidth[:, None],
        bandwidth_index=len(bandwidths) - 1 - np.searchsorted(bandwidths, bandwidth),
        start=start,
        stop=stop,
    ).take_subset(is_added)
    # Kernel weights have no effect in a window of ``value_count`` values, so such a window of the
    # lattice is needed only if its values are large enough and got no window of their own.
    windows = windows.take_subset(windows.stop > windows.start)
    first_value = tie_group[windows.start]
    surplus = tie_group[windows.stop - 1] - first_value + 1 - value_count
    is_needed = (is_large_enough & ~is_added).take(first_value, mode="clip")
    windows = windows.take_subset((surplus > 0) | ((surplus == 0) & is_needed))
    combined = Windows._make(
        np.concatenate(pair) for pair in zip(windows, adjacent_windows, strict=True)
    )
    return combined.take_subset(np.lexsort((combined.center[:, 0], combined.bandwidth_index)))

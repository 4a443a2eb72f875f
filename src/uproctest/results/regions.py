"""Subsets of a result's cells: minimal significant regions, and the windows of a given size."""

from typing import NamedTuple

import numpy as np

from uproctest._utils.arrays import BoolArray, FloatArray, IntArray, split_by_keys
from uproctest.results.arrays import CellArrays

# A window with less than this fraction of the largest count at its bandwidth is a boundary window.
MIN_RELATIVE_WINDOW_SIZE = 0.75


class SignificantRegions(NamedTuple):
    """Ranges of x that each contain a significant cell, and hence a violation of the null."""

    low: FloatArray  # regions × covariates
    high: FloatArray
    strongest_cell: IntArray  # the index of the cell with the largest margin in each region
    is_minimal: BoolArray  # False for the strongest window, if it is listed beside smaller ones


def split_by_curve(cells: CellArrays, by_level: bool) -> list[IntArray]:
    """Return the cell indices of each group, constraint and, if ``by_level``, quantile level."""
    return split_by_keys([cells.level] * by_level + [cells.constraint_index, cells.group])


def find_regions_by_curve(
    curve_cells: list[IntArray], cells: CellArrays, alpha: float, sign: int = 0
) -> SignificantRegions:
    """Apply `find_regions` to each index array of ``curve_cells``, and concatenate the results."""
    curve_regions = []
    for indices in curve_cells:
        regions = find_regions(cells.take_cells(indices), alpha, sign)
        curve_regions.append(regions._replace(strongest_cell=indices[regions.strongest_cell]))
    return SignificantRegions(*map(np.concatenate, zip(*curve_regions, strict=True)))


def find_regions(cells: CellArrays, alpha: float, sign: int = 0) -> SignificantRegions:
    """Find the minimal significant windows and the strongest one."""
    significant = cells.find_significant(alpha, sign)
    if not len(significant):
        return _list_windows(cells, significant)
    find_minimal = _select_disjoint_boxes if cells.low.shape[1] > 1 else _merge_minimal_intervals
    strongest = significant[np.argmax(cells.compute_margins(significant))]
    return _include_window(find_minimal(cells, significant), cells, strongest)


def _include_window(
    regions: SignificantRegions, cells: CellArrays, cell: int
) -> SignificantRegions:
    """Extend a region that holds half of the window of ``cell``, or else put the window first."""
    low, high = cells.low[cell], cells.high[cell]
    overlap = np.minimum(regions.high, high) / 2 - np.maximum(regions.low, low) / 2
    for index in np.flatnonzero(np.all(overlap >= high / 4 - low / 4, axis=1))[:1]:
        regions.low[index] = np.minimum(regions.low[index], low)
        regions.high[index] = np.maximum(regions.high[index], high)
        regions.strongest_cell[index] = cell
        return regions
    window = _list_windows(cells, np.array([cell]), is_minimal=False)
    return SignificantRegions._make(map(np.concatenate, zip(window, regions, strict=True)))


def _merge_minimal_intervals(cells: CellArrays, significant: IntArray) -> SignificantRegions:
    """Merge the minimal intervals among ``significant`` where they overlap."""
    minimal = _select_minimal_intervals(cells, significant)
    low, high = cells.low[minimal], cells.high[minimal]
    region_starts = np.flatnonzero(np.append(True, low[1:, 0] > high[:-1, 0]))
    low, high = low[region_starts], np.maximum.reduceat(high, region_starts)
    by_margin = significant[np.argsort(-cells.compute_margins(significant), kind="stable")]
    region_index = np.searchsorted(low[:, 0], cells.low[by_margin, 0], side="right") - 1
    is_contained = (region_index >= 0) & (cells.high[by_margin, 0] <= high[region_index, 0])
    _, first_in_region = np.unique(region_index[is_contained], return_index=True)
    return _list_windows(cells, by_margin[is_contained][first_in_region])._replace(
        low=low, high=high
    )


def select_cells_by_share(
    cells: CellArrays, group_sizes: IntArray, constraint_index: int, share: float
) -> IntArray:
    """Select one constraint's cells whose windows contain about ``share`` of their group.

    In each group they come from one bandwidth, and exclude windows truncated by the ends of x.
    """
    selected = []
    cell_share = cells.nobs / group_sizes[cells.group]
    for indices in split_by_curve(cells, by_level=False):
        if len(indices) and cells.constraint_index[indices[0]] == constraint_index:
            bandwidth_index = cells.bandwidth_index[indices]
            max_share = np.zeros(cells.bandwidth_index.max() + 1)
            np.maximum.at(max_share, bandwidth_index, cell_share[indices])
            nearest = bandwidth_index[np.argmin(np.abs(np.log(max_share[bandwidth_index] / share)))]
            indices = indices[bandwidth_index == nearest]
            if share == 1:  # several windows may contain every observation: keep the central one
                largest = indices[cell_share[indices] == max_share[nearest]]
                locations = np.unique(cells.location[largest], axis=0)
                center = locations[len(locations) // 2]
                indices = indices[(cells.location[indices] == center).all(axis=1)]
            is_interior = cell_share[indices] >= MIN_RELATIVE_WINDOW_SIZE * max_share[nearest]
            selected.append(indices[is_interior])
    return np.concatenate(selected) if selected else np.zeros(0, int)


def _select_minimal_intervals(cells: CellArrays, indices: IntArray) -> IntArray:
    """Select the cells whose intervals contain no other, from left to right.

    Of identical intervals, the one with the largest margin is kept.
    """
    low, high = cells.low[indices, 0], cells.high[indices, 0]
    order = np.lexsort((-cells.compute_margins(indices), high, -low))
    min_previous_high = np.minimum.accumulate(np.append(np.inf, high[order]))[:-1]
    return indices[order[high[order] < min_previous_high]][::-1]


def _select_disjoint_boxes(cells: CellArrays, indices: IntArray) -> SignificantRegions:
    """Select disjoint boxes greedily, by increasing bandwidth and then by decreasing margin."""
    indices = indices[
        np.lexsort((-cells.compute_margins(indices), -cells.bandwidth_index[indices]))
    ]
    selected = []
    while len(indices):
        box = indices[0]
        selected.append(box)
        is_above = cells.low[indices] > cells.high[box]
        is_below = cells.high[indices] < cells.low[box]
        indices = indices[(is_above | is_below).any(axis=1)]
    return _list_windows(cells, np.array(selected))


def _list_windows(
    cells: CellArrays, indices: IntArray, is_minimal: bool = True
) -> SignificantRegions:
    flags = np.full(len(indices), is_minimal)
    return SignificantRegions(cells.low[indices], cells.high[indices], indices, flags)

"""The data frames of a shape test, in the units and types of the user's columns."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from uproctest._utils.arrays import FloatArray, IntArray
from uproctest.data.labels import SampleLabels
from uproctest.inference.distributions import EmpiricalDistribution
from uproctest.reporting.formatting import format_interval, format_value
from uproctest.results import regions
from uproctest.results.arrays import ResultArrays
from uproctest.results.curve import get_group_names
from uproctest.results.hypothesis import Hypothesis

type TextColumns = list[tuple[str, list[str]]]  # the header and the cells of each


def format_intervals(lows: pd.Series, highs: pd.Series, digits: int = 4) -> list[str]:
    return [format_interval(low, high, digits) for low, high in zip(lows, highs, strict=True)]


@dataclass(frozen=True, eq=False, repr=False)
class FrameBuilder:
    """Build the frames whose columns `ShapeResult` and `ShapeMap` document."""

    arrays: ResultArrays
    labels: SampleLabels
    hypothesis: Hypothesis
    alpha: float
    scale: str

    def tabulate_coefficients(self) -> pd.DataFrame:
        fits = [fit.get_value() for fit in self.arrays.coefficients]
        index: Any = [name for fit in fits for name in fit]
        if self.labels.by:
            group = np.repeat(np.arange(len(fits)), [len(fit) for fit in fits])
            levels = [get_group_names(self.labels)[group], index]
            index = pd.MultiIndex.from_arrays(levels, names=["group", "control"])
        values = [value for fit in fits for value in fit.values()]
        return pd.DataFrame(values, index, ["coefficient", "stderr"], dtype=float)

    def tabulate_cells(self) -> pd.DataFrame:
        cells = self.arrays.cells
        frame = pd.DataFrame(
            self._build_grid_columns("bandwidth", cells.bandwidth)
            | self._build_grid_columns("location", cells.location)
            | self._build_range_columns(cells.low, cells.high)
            | self._build_cell_columns()
        )
        x_names = ", ".join(self.labels.x)
        x_units = f"units of {x_names}"
        grid_units = (
            f"shares of the sample, ranked by {x_names}" if self.scale == "rank" else x_units
        )
        frame.attrs["units"] = {
            "bandwidth": grid_units,
            "location": grid_units,
            "x_min": x_units,
            "x_max": x_units,
            "estimate": self.hypothesis.estimate_label,
        }
        return frame

    def tabulate_allowed_violations(self) -> pd.DataFrame:
        cells = self.arrays.cells
        group_sizes = np.array(self.arrays.group_sizes)
        rows = []
        for index, constraint in enumerate(self.hypothesis.constraints):
            for span, target_share in (("whole", 1.0), ("quarter", 0.25)):
                indices = regions.select_cells_by_share(cells, group_sizes, index, target_share)
                if len(indices) and not constraint.has_mode:
                    low, high = self.arrays.confidence_intervals.get_value()[:, indices]
                    share = np.median(cells.nobs[indices] / group_sizes[cells.group[indices]])
                    rows.append((constraint.name, span, share, low.min(), high.max()))
        return pd.DataFrame(rows, columns=["part", "span", "share", "ci_low", "ci_high"])

    def tabulate_bandwidths(self, null_distribution: FloatArray) -> pd.DataFrame:
        cells = self.arrays.cells
        statistics = self.arrays.bandwidth_statistics.statistic
        draws = self.arrays.bandwidth_statistics.draws
        _, first_cells, cell_counts = np.unique(
            cells.bandwidth_index, return_index=True, return_counts=True
        )
        uniform_pvalues = EmpiricalDistribution(null_distribution).compute_pvalues(statistics)
        distributions = list(map(EmpiricalDistribution, draws))
        pvalues = np.array(
            list(map(EmpiricalDistribution.compute_pvalue, distributions, statistics, strict=True))
        )
        critical_values = [null.compute_critical_value(self.alpha) for null in distributions]
        return pd.DataFrame(
            self._build_grid_columns("bandwidth", cells.bandwidth[first_cells])
            | {
                "n_cells": cell_counts,
                "statistic": statistics,
                "critical_value": critical_values,
                "pvalue": pvalues,
                "reject": pvalues <= self.alpha,
                "uniform_pvalue": uniform_pvalues,
                "uniform_reject": uniform_pvalues <= self.alpha,
            }
        )

    def tabulate_groups(self, null_distribution: FloatArray) -> pd.DataFrame:
        cells, group_count = self.arrays.cells, len(self.arrays.group_sizes)
        distribution = EmpiricalDistribution(null_distribution)
        cell_counts = np.bincount(cells.group, minlength=group_count)
        pvalues = np.full(group_count, np.nan)
        np.fmin.at(pvalues, cells.group, cells.pvalue)
        critical_value = distribution.compute_critical_value(self.alpha)
        region_groups = cells.group[self.find_regions(0).strongest_cell]
        return pd.DataFrame(
            {
                "group": get_group_names(self.labels) if self.labels.by else None,
                "nobs": self.arrays.group_sizes,
                "n_cells": cell_counts,
                "statistic": critical_value + cells.compute_group_margins(group_count),
                "critical_value": critical_value,
                "pvalue": pvalues,
                "reject": pvalues <= self.alpha,
                "n_violations": np.bincount(region_groups, minlength=group_count),
            }
        )

    def tabulate_turning_points(self) -> pd.DataFrame:
        intervals = [point.interval for point in self.arrays.turning_points]
        estimates = [point.estimate.get_value() for point in self.arrays.turning_points]

        def decode_x(values: list[float]) -> Any:
            return self.labels.x_encodings[0].decode_values(np.array(values, dtype=float))

        kinds = ["peak" if interval.sign > 0 else "trough" for interval in intervals]
        return pd.DataFrame(
            {
                "kind": pd.Series(kinds, dtype=str),
                "x_min": decode_x([interval.low for interval in intervals]),
                "x_max": decode_x([interval.high for interval in intervals]),
            }
            | self._build_curve_columns(
                np.array([interval.cell for interval in intervals], dtype=int)
            )
            | {
                "estimate": decode_x([smooth.estimate for smooth in estimates]),
                "smooth_min": decode_x([smooth.low for smooth in estimates]),
                "smooth_max": decode_x([smooth.high for smooth in estimates]),
                "pvalue": np.array([interval.pvalue for interval in intervals], dtype=float),
            }
        )

    def count_regions(self, sign: int) -> int:
        """Count the rows of `tabulate_regions` without computing their confidence intervals."""
        return len(self.find_regions(sign).strongest_cell)

    def find_regions(self, sign: int) -> regions.SignificantRegions:
        return regions.find_regions_by_curve(self._curve_cells, self.arrays.cells, self.alpha, sign)

    def tabulate_regions(self, sign: int) -> pd.DataFrame:
        """Tabulate the regions of significant cells with the given ``sign``, or any sign if 0."""
        significant = self.find_regions(sign)
        return pd.DataFrame(
            self._build_range_columns(significant.low, significant.high)
            | self._build_cell_columns(significant.strongest_cell)
        )

    def format_location_columns(self, frame: pd.DataFrame) -> TextColumns:
        """Format the columns of `tabulate_regions` that say where each region is."""
        # The frame starts with a minimum and a maximum column for each covariate.
        ranges = [
            (name, format_intervals(frame.iloc[:, 2 * j], frame.iloc[:, 2 * j + 1]))
            for j, name in enumerate(self.labels.x)
        ]
        return ranges + self.format_curve_columns(frame)

    def format_curve_columns(self, frame: pd.DataFrame) -> TextColumns:
        """Format the columns that identify each row's curve."""
        return [
            (
                ", ".join(self.labels.by) if name == "group" else name,
                list(map(format_value, frame[name])),
            )
            for name in ("group", "part", "quantile", "threshold", "arm", "region")
            if name in frame
        ]

    def _build_cell_columns(self, violations: IntArray | None = None) -> dict[str, Any]:
        """Identify all cells, or the cells ``violations``, and state their estimates and tests."""
        indices, intervals = violations, self.arrays.violation_intervals
        if indices is None:
            indices = np.arange(len(self.arrays.cells.nobs))
            intervals = self.arrays.confidence_intervals
        cells = self.arrays.cells.take_cells(indices)
        low, high = intervals.get_value()[:, indices] if len(indices) else np.zeros((2, 0))
        columns = {
            "nobs": cells.nobs,
            "estimate": cells.estimate,
            "stderr": cells.stderr,
            "ci_low": low,
            "ci_high": high,
            "zvalue": cells.zvalue,
            "critical_value": cells.critical_value,
            "pvalue": cells.pvalue,
        }
        if self.hypothesis.estimand.has_thresholds:
            columns = {"threshold": self.labels.y_encoding.decode_values(cells.level)} | columns
        return self._build_curve_columns(indices) | columns

    def _build_curve_columns(self, indices: IntArray) -> dict[str, Any]:
        """Build the given cells' "group", "part" and "quantile" columns, where they apply."""
        cells = self.arrays.cells
        columns: dict[str, Any] = {}
        if self.labels.by:
            columns["group"] = get_group_names(self.labels)[cells.group[indices]]
        if len(self.hypothesis.constraints) > 1:
            names = pd.Index([constraint.name for constraint in self.hypothesis.constraints])
            columns["part"] = names[cells.constraint_index[indices]]
        if self.hypothesis.quantiles:
            columns["quantile"] = cells.level[indices]
        return columns

    @cached_property
    def _curve_cells(self) -> list[IntArray]:
        """The cell indices of each group, constraint and quantile level."""
        return regions.split_by_curve(self.arrays.cells, by_level=bool(self.hypothesis.quantiles))

    def _build_range_columns(self, low: FloatArray, high: FloatArray) -> dict[str, Any]:
        """Build a "_min" and a "_max" column for each covariate, in its original units."""
        names = self.labels.x if len(self.labels.x) > 1 else ("x",)
        return {
            f"{name}_{suffix}": encoding.decode_values(values[:, j])
            for j, (name, encoding) in enumerate(zip(names, self.labels.x_encodings, strict=True))
            for suffix, values in (("min", low), ("max", high))
        }

    def _build_grid_columns(self, quantity: str, values: FloatArray) -> dict[str, Any]:
        """Build a column of ``quantity``, "bandwidth" or "location", for each covariate."""
        labels = self.labels
        columns = {}
        for j, (name, encoding) in enumerate(zip(labels.x, labels.x_encodings, strict=True)):
            column = values[:, j]
            if self.scale == "x" and encoding.origin is not None:
                column = (
                    encoding.decode_distances(column)
                    if quantity == "bandwidth"
                    else encoding.decode_values(column)
                )
            columns[f"{name}_{quantity}" if len(labels.x) > 1 else quantity] = column
        return columns

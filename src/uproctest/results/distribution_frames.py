"""The data frames of the tests whose violations are ranges of y."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from uproctest._utils.arrays import FloatArray, IntArray, find_run_boundaries, split_by_keys
from uproctest.reporting.formatting import format_value
from uproctest.results import regions
from uproctest.results.frames import FrameBuilder, TextColumns, format_intervals


class DominanceFrameBuilder(FrameBuilder):
    def tabulate_cells(self) -> pd.DataFrame:
        return pd.DataFrame(self._build_cell_columns())

    def find_regions(self, sign: int) -> regions.SignificantRegions:
        """Merge the consecutive significant thresholds of each group."""
        cells = self.arrays.cells
        is_significant = cells.pvalue <= self.alpha
        boundaries = find_run_boundaries((cells.group + 1) * is_significant)
        runs = np.split(np.arange(len(is_significant)), boundaries[1:-1])
        runs = [run for run in runs if is_significant[run].any()]
        first, last = (np.array([run[end] for run in runs], int) for end in (0, -1))
        strongest = np.array([run[np.argmax(cells.compute_margins(run))] for run in runs], int)
        return regions.SignificantRegions(
            cells.level[first, None], cells.level[last, None], strongest, np.ones(len(runs), bool)
        )

    def format_location_columns(self, frame: pd.DataFrame) -> TextColumns:
        ranges = format_intervals(frame["y_min"], frame["y_max"])
        return [(self.labels.y, ranges), *self.format_curve_columns(frame)]

    def _build_range_columns(self, low: FloatArray, high: FloatArray) -> dict[str, Any]:
        decode_values = self.labels.y_encoding.decode_values
        return {"y_min": decode_values(low[:, 0]), "y_max": decode_values(high[:, 0])}


@dataclass(frozen=True, eq=False, repr=False)
class InstrumentFrameBuilder(FrameBuilder):
    events: pd.DataFrame
    is_ordered: bool

    def tabulate_coefficients(self) -> pd.DataFrame:
        """The kernels see only a code for y, whose coefficients mean nothing."""
        return pd.DataFrame(columns=["coefficient", "stderr"], dtype=float)

    def tabulate_cells(self) -> pd.DataFrame:
        cells = self.arrays.cells
        return pd.DataFrame(
            self._build_range_columns(cells.low, cells.high) | self._build_cell_columns()
        )

    def format_location_columns(self, frame: pd.DataFrame) -> TextColumns:
        columns = super().format_location_columns(frame)
        if not self.is_ordered:
            pairs = zip(frame["x_min"], frame["x_max"], strict=True)
            columns[0] = (self.labels.x[0], list(map(format_value, pairs)))
        return [*columns, (self.labels.y, format_intervals(frame["y_min"], frame["y_max"]))]

    @cached_property
    def _curve_cells(self) -> list[IntArray]:
        """The cell indices of each group, arm and region, and of each pair of labels."""
        cells = self.arrays.cells
        region = pd.factorize(self.events["region"])[0][cells.level.astype(int)]
        pair = cells.location[:, 0] * (not self.is_ordered)
        return split_by_keys([pair, region, cells.constraint_index, cells.group])

    def _build_curve_columns(self, indices: IntArray) -> dict[str, Any]:
        columns = super()._build_curve_columns(indices)
        columns["arm"] = columns.pop("part")
        events = self.events.iloc[self.arrays.cells.level[indices].astype(int)]
        for name in ("y_min", "y_max"):
            columns[name] = self.labels.y_encoding.decode_values(events[name].to_numpy())
        if self.labels.controls:
            columns["region"] = events["region"].to_numpy()
        return columns

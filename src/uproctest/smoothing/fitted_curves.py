"""An estimated curve with simultaneous bounds: under a shape, or in bins without one."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from uproctest._utils.arrays import FloatArray, IntArray
from uproctest.smoothing.bands import ConfidenceBand
from uproctest.smoothing.binned_curve import BinnedCurve
from uproctest.smoothing.constrained_fit import Polyline

# On noiseless data, rounding error can put the lower bound above the upper bound. A crossing of up
# to this fraction of the largest absolute fitted value is ignored.
CROSSING_TOLERANCE = 1e-12


@dataclass(frozen=True, eq=False)
class ConstrainedCurve:
    fitted: Polyline
    bands: tuple[ConfidenceBand, ...]  # the reported band is their intersection
    locations: FloatArray  # values of x at which to tabulate the curve

    @cached_property
    def is_refuted(self) -> bool:
        """Whether no curve of the shape lies within the bounds."""
        x = np.concatenate([self.locations, *(band.knots for band in self.bands)])
        lower, upper = self._intersect_bands(x)
        return bool(np.any(lower - upper > CROSSING_TOLERANCE * np.abs(self.fitted.y).max()))

    def evaluate_at(self, x: FloatArray) -> FloatArray:
        """Return the estimate and its two bounds, which are widened to hold it: 3 × len(x)."""
        estimate = self.fitted.interpolate_at(x)
        lower, upper = np.where(self.is_refuted | np.isnan(x), np.nan, self._intersect_bands(x))
        inside = np.where(np.isfinite(estimate), estimate, upper)
        return np.array([estimate, np.minimum(lower, inside), np.maximum(upper, inside)])

    def _intersect_bands(self, x: FloatArray) -> tuple[FloatArray, FloatArray]:
        bounds = np.array([band.compute_bounds(x) for band in self.bands])
        return bounds[:, 0].max(axis=0), bounds[:, 1].min(axis=0)


@dataclass(frozen=True, eq=False)
class UnconstrainedCurve:
    bins: BinnedCurve

    is_refuted = False

    @property
    def locations(self) -> FloatArray:
        return self.bins.x

    def locate_bins(self, x: FloatArray) -> IntArray:
        """Return the index of the nearest bin."""
        return np.searchsorted(self.bins.high[:-1] / 2 + self.bins.low[1:] / 2, x)

    def evaluate_at(self, x: FloatArray) -> FloatArray:
        """Return the estimate and the bounds of the nearest bin; NaN beyond the bins."""
        low, high, _, *values = self.bins
        nearest = self.locate_bins(x)
        return np.where((x >= low[0]) & (x <= high[-1]), np.vstack(values)[:, nearest], np.nan)


type FittedCurve = ConstrainedCurve | UnconstrainedCurve

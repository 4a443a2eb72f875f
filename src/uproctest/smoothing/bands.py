"""Confidence bands for a shape-restricted curve, from bounds on window means (Dümbgen 2003)."""

from typing import NamedTuple, Protocol

import numpy as np
import scipy

from uproctest._utils.arrays import FloatArray
from uproctest.sample import compute_binary_scale
from uproctest.smoothing.constrained_fit import Polyline, ShapeSigns, select_spaced_values

PRUNING_GRID_SIZE = 1000  # a lower bound of a convex band is kept if it binds at one of so many x
EVALUATION_CHUNK_SIZE = 1024  # values of x at a time, which bounds the memory


class PointwiseBounds(NamedTuple):
    """Simultaneous one-sided confidence bounds ``y`` on the curve at the locations ``x``."""

    x: FloatArray
    y: FloatArray

    def sort_signed(self, sign: int) -> PointwiseBounds:
        """Multiply y by ``sign``, and sort by x and then by y."""
        order = np.lexsort((sign * self.y, self.x))
        return PointwiseBounds(self.x[order], sign * self.y[order])

    def take_points(self, selection: np.ndarray) -> PointwiseBounds:
        return PointwiseBounds(self.x[selection], self.y[selection])


class WindowBounds(NamedTuple):
    """One-sided bounds ``y``, each of which holds somewhere from ``low`` to ``high``."""

    low: FloatArray
    high: FloatArray
    y: FloatArray


class ConfidenceBand(Protocol):
    def compute_bounds(self, x: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the lower and the upper bound at each ``x``."""
        ...

    @property
    def knots(self) -> FloatArray:
        """If the lower bound exceeds the upper at any x, it does so at one of these."""
        ...


class MonotoneBand(NamedTuple):
    """Step-function bounds on a monotone curve.

    For an increasing curve, a lower bound at x holds at every larger x, and an upper bound at
    every smaller x.
    """

    lower: PointwiseBounds
    upper: PointwiseBounds
    sign: int  # -1 for a decreasing curve; the fields then bound its negative

    @classmethod
    def from_bounds(cls, lower: PointwiseBounds, upper: PointwiseBounds, sign: int) -> MonotoneBand:
        """Build the band from the bounds that no other bound implies."""
        lower, upper = (bounds.sort_signed(sign) for bounds in (lower, upper)[::sign])
        is_running_max = lower.y == np.maximum.accumulate(lower.y)
        is_running_min = upper.y == np.minimum.accumulate(upper.y[::-1])[::-1]
        return cls(lower.take_points(is_running_max), upper.take_points(is_running_min), sign)

    @property
    def knots(self) -> FloatArray:
        return self.lower.x

    def compute_bounds(self, x: FloatArray) -> tuple[FloatArray, FloatArray]:
        lower = np.append(-np.inf, self.lower.y)[np.searchsorted(self.lower.x, x, side="right")]
        upper = np.append(self.upper.y, np.inf)[np.searchsorted(self.upper.x, x)]
        return (lower, upper) if self.sign > 0 else (-upper, -lower)


class UnimodalBand(NamedTuple):
    """Step-function bounds on a curve that rises and then falls.

    It is at least the smaller of two lower bounds anywhere between them. An upper bound that lies
    below a lower bound holds on its far side from that one. Near the mode, only a window with one
    value of x gives an upper bound, since a narrow spike cannot be ruled out.
    """

    rising: MonotoneBand
    falling: MonotoneBand
    point_upper: PointwiseBounds
    sign: int  # -1 for a curve that falls and then rises; the fields then bound its negative

    @classmethod
    def from_bounds(cls, lower: WindowBounds, upper: WindowBounds, sign: int) -> UnimodalBand:
        lower, upper = (bounds._replace(y=sign * bounds.y) for bounds in (lower, upper)[::sign])
        no_points = PointwiseBounds(np.zeros(0), np.zeros(0))
        from_left, from_right = (
            MonotoneBand.from_bounds(PointwiseBounds(x, lower.y), no_points, direction)
            for x, direction in ((lower.high, 1), (lower.low, -1))
        )
        is_before_mode = upper.y < from_right.compute_bounds(upper.high)[0]
        is_after_mode = upper.y < from_left.compute_bounds(upper.low)[0]
        at_low, at_high = (PointwiseBounds(x, upper.y) for x in (upper.low, upper.high))
        return cls(
            MonotoneBand.from_bounds(
                PointwiseBounds(lower.high, lower.y), at_low.take_points(is_before_mode), 1
            ),
            MonotoneBand.from_bounds(
                PointwiseBounds(lower.low, lower.y), at_high.take_points(is_after_mode), -1
            ),
            at_low.take_points(upper.low == upper.high).sort_signed(1),
            sign,
        )

    @property
    def knots(self) -> FloatArray:
        return np.concatenate([self.rising.upper.x, self.falling.lower.x, self.point_upper.x])

    def compute_bounds(self, x: FloatArray) -> tuple[FloatArray, FloatArray]:
        lower, upper = np.minimum(self.rising.compute_bounds(x), self.falling.compute_bounds(x))
        index = np.searchsorted(self.point_upper.x, x)
        point_x, point_y = (np.append(values, np.inf)[index] for values in self.point_upper)
        upper = np.minimum(upper, np.where(point_x == x, point_y, np.inf))
        return (lower, upper) if self.sign > 0 else (-upper, -lower)


class ConvexBand(NamedTuple):
    """Piecewise linear bounds on a convex or concave curve.

    A convex curve lies below the greatest convex minorant of its upper bounds. It lies above the
    line from any upper bound through any lower bound, on the ray beyond the lower bound.
    """

    upper: Polyline
    lower: PointwiseBounds
    # For each lower bound, the largest change in y per unit of |Δx| / x_scale along such a ray.
    left_slopes: FloatArray
    right_slopes: FloatArray
    x_scale: float
    sign: int  # -1 for a concave curve; the fields then bound its negative

    @classmethod
    def from_bounds(cls, lower: PointwiseBounds, upper: PointwiseBounds, sign: int) -> ConvexBand:
        """Build the band, keeping only the lower bounds that bind somewhere on a grid of x."""
        x_scale = compute_binary_scale(np.concatenate([lower.x, upper.x, [0.0]]))
        lower, upper = (bounds.sort_signed(sign) for bounds in (lower, upper)[::sign])
        minorant = _compute_convex_minorant(upper)
        delta_x = lower.x[:, None] / x_scale - minorant.x / x_scale
        slopes = (lower.y[:, None] - minorant.y) / np.where(delta_x == 0, 1, np.abs(delta_x))
        left_slopes = slopes.max(axis=1, where=delta_x < 0, initial=-np.inf)
        right_slopes = slopes.max(axis=1, where=delta_x > 0, initial=-np.inf)
        unpruned = cls(minorant, lower, left_slopes, right_slopes, x_scale, sign)
        if not len(lower.x):
            return unpruned
        grid = select_spaced_values(lower.x, PRUNING_GRID_SIZE)
        # Also keep the bound that most exceeds the minorant, so that `knots` shows any crossing.
        largest_excess = np.argmax(lower.y - minorant.interpolate_at(lower.x, np.inf))
        binding = np.union1d(unpruned._evaluate_rays(grid).argmax(axis=1), [largest_excess])
        return unpruned._replace(
            lower=lower.take_points(binding),
            left_slopes=left_slopes[binding],
            right_slopes=right_slopes[binding],
        )

    @property
    def knots(self) -> FloatArray:
        return self.lower.x

    def compute_bounds(self, x: FloatArray) -> tuple[FloatArray, FloatArray]:
        chunks = np.split(x, range(EVALUATION_CHUNK_SIZE, len(x), EVALUATION_CHUNK_SIZE))
        lower = np.concatenate(
            [self._evaluate_rays(chunk).max(axis=1, initial=-np.inf) for chunk in chunks]
        )
        upper = self.upper.interpolate_at(x, np.inf)
        return (lower, upper) if self.sign > 0 else (-upper, -lower)

    def _evaluate_rays(self, x: FloatArray) -> FloatArray:
        """Return the bound that each point of ``lower`` implies at each ``x``: x × points."""
        delta_x = x[:, None] / self.x_scale - self.lower.x / self.x_scale
        slope = np.where(delta_x > 0, self.right_slopes, self.left_slopes)
        return self.lower.y + np.abs(delta_x) * np.where(delta_x == 0, 0, slope)


def build_bands(
    lower: WindowBounds, upper: WindowBounds, shape: ShapeSigns
) -> tuple[ConfidenceBand, ...]:
    """Return the bands whose intersection holds every curve of ``shape`` within the bounds."""
    band: ConfidenceBand
    if shape.slope:
        lower_x, upper_x = (lower.high, upper.low) if shape.slope > 0 else (lower.low, upper.high)
        band = MonotoneBand.from_bounds(
            PointwiseBounds(lower_x, lower.y), PointwiseBounds(upper_x, upper.y), shape.slope
        )
    else:
        band = UnimodalBand.from_bounds(lower, upper, shape.mode or -shape.curvature)
    if not shape.curvature:
        return (band,)
    x = np.unique(np.concatenate([lower.low, lower.high, upper.low, upper.high]))
    points = [PointwiseBounds(x, y).take_points(np.isfinite(y)) for y in band.compute_bounds(x)]
    return band, ConvexBand.from_bounds(points[0], points[1], shape.curvature)


def _compute_convex_minorant(points: PointwiseBounds) -> Polyline:
    """Return the greatest convex minorant of sorted points, by isotonic regression of slopes."""
    x, first_index = np.unique(points.x, return_index=True)
    y = points.y[first_index]
    if len(x) > 2:
        delta_x = np.diff(x / compute_binary_scale(x))
        slopes = np.diff(y / compute_binary_scale(y)) / delta_x
        vertices = scipy.optimize.isotonic_regression(slopes, weights=delta_x).blocks
        x, y = x[vertices], y[vertices]
    return Polyline(x, y)

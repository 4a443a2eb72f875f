"""What a kernel's cells estimate, in the form that results and plots need."""

import math
from typing import NamedTuple

DERIVATIVE_LABELS = ("level", "slope", "2nd derivative", "3rd derivative")
CORRELATION_BOUNDS = (-1.0, 1.0)  # of a mean of signs, or a difference of probabilities


class CurveTarget(NamedTuple):
    """The functional of y given x: its quantiles if any, else its mean rank or its mean."""

    ranks: bool = False
    quantiles: tuple[float, ...] = ()


class Estimand(NamedTuple):
    """The population quantity behind each cell's estimate.

    Attributes
    ----------
    label
        Its name in tables, such as "Kendall tau".
    bounds
        Its range, to which confidence intervals are clipped.
    plot_target
        The curve that a plot of the test shows.
    is_curve_height
        Whether it is the height of that curve, so that a bound on it can be drawn beside the curve.
    has_thresholds
        Whether each cell's level is a threshold in the units of y.
    """

    label: str
    bounds: tuple[float, float] = (-math.inf, math.inf)
    plot_target: CurveTarget = CurveTarget()
    is_curve_height: bool = False
    has_thresholds: bool = False

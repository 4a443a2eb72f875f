"""The curve of a given shape that fits best, with a confidence band."""

from collections.abc import Sequence
from typing import Any

from uproctest._utils.validation import RandomState
from uproctest.api import hypotheses, pipeline, specification
from uproctest.api.entry_point import BOOTSTRAP_CALIBRATIONS, Capabilities, declare_entry_point
from uproctest.api.fitted_curves import estimate_curves
from uproctest.api.request import Request
from uproctest.results.fit import ShapeFit
from uproctest.results.hypothesis import ShapeConstraint
from uproctest.results.shape import ShapeResult
from uproctest.sample import find_curve_bounds
from uproctest.smoothing.constrained_fit import ShapeSigns

SHAPES = ("increasing", "decreasing", "convex", "concave")


@declare_entry_point(Capabilities(BOOTSTRAP_CALIBRATIONS))
def fit_shape(
    x: Any,
    y: Any = None,
    shape: str | Sequence[str] | None = None,
    *,
    quantile: float | Sequence[float] | None = None,
    bandwidths: Any = None,
    locations: Any = None,
    scale: str | None = None,
    kernel: str = Request.kernel,
    calibration: str = Request.calibration,
    controls: Any = None,
    adjustment: str | None = None,
    learner: Any = None,
    cluster: Any = None,
    weights: Any = None,
    strata: Any = None,
    time: Any = None,
    by: Any = None,
    treatment: Any = None,
    data: Any = None,
    alpha: float = Request.alpha,
    n_resamples: int = Request.n_resamples,
    rng: RandomState = None,
    missing: str = Request.missing,
    n_jobs: int | None = None,
) -> ShapeFit:
    """Fit the mean or a quantile of y given x, with a confidence band that needs no smoothness.

    Parameters
    ----------
    shape : str or list of str
        "increasing", "decreasing", "convex" or "concave"; a list of a direction and a curvature;
        "unimodal" for a rise and then a fall; or "u-shaped" for the reverse. After a formula, pass
        it as a keyword. None gives estimates in bins of x, with simultaneous confidence intervals.
    quantile : float or sequence of float
        Fit these conditional quantiles of y, such as 0.9, in place of the mean. It cannot be
        combined with ``controls`` or ``treatment``.
    bandwidths : float or array_like
        One or more half-widths of the windows, in the units of ``scale``. By default, a geometric
        sequence on the ranks of x. With ``shape=None``, it is the one half-width of the bins.
    alpha : float
        If ``shape`` holds, the confidence band covers every whole curve with asymptotic probability
        at least ``1 - alpha``. It is also the significance level of the test of ``shape``.

    Returns
    -------
    ShapeFit
        With the table ``curve``, ``predict(x)``, the shape's ``pvalue``, a summary and a plot.

    References
    ----------
    Dümbgen, L. (2003). Optimal confidence bands for shape-restricted curves. Bernoulli 9, 423-449.

    Examples
    --------
    >>> import numpy as np
    >>> import uproctest as up
    >>> rng = np.random.default_rng(0)
    >>> x = rng.random(500)
    >>> fit = up.fit_shape(x, np.sqrt(x) + rng.normal(0, 0.1, 500), "concave", rng=0)
    >>> at = fit.predict(0.25).iloc[0]
    >>> bool(0.4 < at.lower < 0.5 < at.upper < 0.6)
    True
    """
    request = Request.from_call(fit_shape, locals())
    constraints, signs = _parse_fit_shape(shape)
    validated = pipeline.validate_request(request)
    sample, labels = validated.sample, validated.labels
    if quantile is not None and labels.controls:
        raise ValueError(
            "controls cannot be combined with quantile in fit_shape: no valid band is known; got "
            f"the control {labels.controls[0]!r}. Omit quantile, or pass discrete controls as by="
        )
    options = specification.HypothesisOptions(constraints, quantile=quantile)
    test = pipeline.build_result(
        validated, options.specify_test(sample, labels), ShapeResult, needs_one_curve=True
    )
    curves = estimate_curves(validated, signs, test.hypothesis.quantiles)
    return ShapeFit(test, curves, find_curve_bounds(sample), has_shape=signs is not None)


def _parse_fit_shape(shape: Any) -> tuple[list[ShapeConstraint], ShapeSigns | None]:
    """Return the null to test, which without a shape is a constant curve, and the shape to fit."""
    if shape is None:
        return hypotheses.parse_shape("constant"), None
    if isinstance(shape, str) and (constraint := hypotheses.MODAL_SHAPES.get(shape)):
        return [constraint], ShapeSigns(mode=-constraint.side)
    names = shape if isinstance(shape, list | tuple) else [shape]
    if names and all(isinstance(name, str) and name in SHAPES for name in names):
        constraints = hypotheses.parse_shape(names)
        signs = {constraint.derivative: -constraint.side for constraint in constraints}
        if len(signs) == len(constraints):
            return constraints, ShapeSigns(signs.get(1, 0), signs.get(2, 0))
    choices = ", ".join(map(repr, [*SHAPES, *hypotheses.MODAL_SHAPES]))
    raise ValueError(
        f"shape must be one of {choices}, a list of a direction and a curvature, or None (and a "
        f"keyword after a formula); got {shape!r}"
    )

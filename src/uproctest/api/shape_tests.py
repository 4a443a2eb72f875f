"""The general shape test, of any named shapes and bounds."""

from collections.abc import Sequence
from typing import Any

from uproctest._utils.validation import RandomState
from uproctest.api import pipeline, specification
from uproctest.api.entry_point import (
    ALL_CALIBRATIONS,
    MAX_COVARIATES,
    Capabilities,
    declare_entry_point,
)
from uproctest.api.hypotheses import Bound, parse_shape
from uproctest.api.request import Request
from uproctest.results.shape import ShapeResult


@declare_entry_point(Capabilities(ALL_CALIBRATIONS, MAX_COVARIATES))
def test_shape(
    x: Any,
    y: Any = None,
    shape: str | Bound | Sequence[str | Bound] | None = None,
    *,
    method: str | None = None,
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
) -> ShapeResult:
    """Test that a curve has a shape, or several at once, and find where it does not.

    The curve is E[y | x] unless ``method``, ``quantile`` or ``treatment`` says otherwise. It need
    not be smooth.

    Parameters
    ----------
    shape : str, Bound or list of these
        The null hypothesis, which is required: "increasing", "decreasing", "constant", "convex",
        "concave", "linear", "nonnegative", "nonpositive" or "zero", all in the weak sense; a
        `Bound`; or a list of these, which all hold under the null. After a formula, pass it as a
        keyword.
    method : {"mean", "sign"}
        By default "mean", which tests E[y | x]. "sign" tests the direction of the slope in ranks,
        or of the curvature by the signs of simplices. It takes no level, third derivative or
        nonzero bound and no ``treatment``, and it takes ``controls`` only for the slope.
    quantile : float or sequence of float
        Test these conditional quantiles of y, such as 0.9, for any named shape or for bounds on the
        level and the slope. It cannot be combined with ``method`` or ``treatment``.

    Returns
    -------
    ShapeResult
        The p-value, the regions that violate the null, a summary and a plot.

    References
    ----------
    Chen, X. and Kato, K. (2020). Jackknife multiplier bootstrap: finite sample approximations to
    the U-process supremum with applications. Probability Theory and Related Fields 176, 1097-1163.

    Dümbgen, L. and Spokoiny, V. G. (2001). Multiscale testing of qualitative hypotheses. Annals
    of Statistics 29, 124-152.

    Gutenbrunner, C. and Jurečková, J. (1992). Regression rank scores and regression quantiles.
    Annals of Statistics 20, 305-330.

    Examples
    --------
    >>> import numpy as np
    >>> import uproctest as up
    >>> rng = np.random.default_rng(0)
    >>> x, noise = rng.uniform(size=500), rng.normal(scale=0.2, size=500)
    >>> result = up.test_shape(x, 2 * x**2 + noise, ["increasing", "concave"], rng=0)
    >>> set(result.violations["part"])
    {'concave'}
    >>> up.test_shape(x, x / 2 + noise, up.Bound(derivative=1, lower=0, upper=1), rng=0).reject
    False
    """
    request = Request.from_call(test_shape, locals())
    hypothesis_options = specification.HypothesisOptions(parse_shape(shape), method, quantile)
    return pipeline.run_shape_test(request, hypothesis_options.specify_test, ShapeResult)

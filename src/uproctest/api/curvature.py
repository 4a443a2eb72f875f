"""The tests of convexity, concavity and linearity."""

from collections.abc import Sequence
from typing import Any

from uproctest._utils.validation import RandomState
from uproctest.api import pipeline, specification
from uproctest.api.entry_point import (
    BOOTSTRAP_CALIBRATIONS,
    MAX_COVARIATES,
    Capabilities,
    declare_entry_point,
)
from uproctest.api.hypotheses import SHAPES
from uproctest.api.request import Request
from uproctest.results.shape import ShapeResult

CAPABILITIES = Capabilities(BOOTSTRAP_CALIBRATIONS, MAX_COVARIATES)
METHOD_ENTRY = """
method : {"mean", "sign"}
    By default "mean", which tests E[y | x]. "sign" uses the signs of simplices, which are robust to
    outliers. Its null includes symmetric noise, and it cannot be combined with ``controls`` or
    ``treatment``.
"""


@declare_entry_point(CAPABILITIES, METHOD_ENTRY)
def test_convexity(
    x: Any,
    y: Any = None,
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
    """Test that y is convex in x, and find where it is not.

    Returns
    -------
    ShapeResult
        The p-value, the regions that violate the null, a summary and a plot.

    References
    ----------
    Abrevaya, J. and Jiang, W. (2005). A nonparametric approach to measuring and testing
    curvature. Journal of Business and Economic Statistics 23, 1-19.

    Chen, X. and Kato, K. (2020). Jackknife multiplier bootstrap: finite sample approximations to
    the U-process supremum with applications. Probability Theory and Related Fields 176, 1097-1163.

    Examples
    --------
    >>> import numpy as np
    >>> import uproctest as up
    >>> rng = np.random.default_rng(0)
    >>> x, noise = rng.uniform(size=500), rng.normal(scale=0.2, size=500)
    >>> up.test_convexity(x, np.sqrt(x) + noise, rng=0).reject
    True
    """
    request = Request.from_call(test_convexity, locals())
    return _run_curvature_test(request, "convex", method, quantile)


@declare_entry_point(CAPABILITIES, METHOD_ENTRY)
def test_concavity(
    x: Any,
    y: Any = None,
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
    """Test that y is concave in x, and find where it is not.

    Returns
    -------
    ShapeResult
        The p-value, the regions that violate the null, a summary and a plot.

    References
    ----------
    Abrevaya, J. and Jiang, W. (2005). A nonparametric approach to measuring and testing
    curvature. Journal of Business and Economic Statistics 23, 1-19.

    Chen, X. and Kato, K. (2020). Jackknife multiplier bootstrap: finite sample approximations to
    the U-process supremum with applications. Probability Theory and Related Fields 176, 1097-1163.

    Examples
    --------
    >>> import numpy as np
    >>> import uproctest as up
    >>> rng = np.random.default_rng(0)
    >>> x, noise = rng.uniform(size=500), rng.normal(scale=0.2, size=500)
    >>> up.test_concavity(x, np.sqrt(x) + noise, rng=0).reject
    False
    """
    request = Request.from_call(test_concavity, locals())
    return _run_curvature_test(request, "concave", method, quantile)


@declare_entry_point(CAPABILITIES, METHOD_ENTRY)
def test_linearity(
    x: Any,
    y: Any = None,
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
    """Test that y is linear in x, against curvature of either sign.

    Returns
    -------
    ShapeResult
        The p-value, the regions that violate the null, a summary and a plot.

    References
    ----------
    Abrevaya, J. and Jiang, W. (2005). A nonparametric approach to measuring and testing
    curvature. Journal of Business and Economic Statistics 23, 1-19.

    Chen, X. and Kato, K. (2020). Jackknife multiplier bootstrap: finite sample approximations to
    the U-process supremum with applications. Probability Theory and Related Fields 176, 1097-1163.

    Examples
    --------
    >>> import numpy as np
    >>> import uproctest as up
    >>> rng = np.random.default_rng(0)
    >>> x, noise = rng.uniform(size=500), rng.normal(scale=0.2, size=500)
    >>> up.test_linearity(x, abs(x - 0.5) + noise, rng=0).reject
    True
    """
    request = Request.from_call(test_linearity, locals())
    return _run_curvature_test(request, "linear", method, quantile)


def _run_curvature_test(request: Request, shape: str, method: Any, quantile: Any) -> ShapeResult:
    hypothesis_options = specification.HypothesisOptions([SHAPES[shape]], method, quantile)
    return pipeline.run_shape_test(request, hypothesis_options.specify_test, ShapeResult)

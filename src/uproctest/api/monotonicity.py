"""The tests of monotonicity, and the map of where a curve rises and falls."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from uproctest._utils import validation
from uproctest._utils.validation import RandomState
from uproctest.api import pipeline, specification
from uproctest.api.entry_point import (
    ALL_CALIBRATIONS,
    BOOTSTRAP_CALIBRATIONS,
    Capabilities,
    declare_entry_point,
)
from uproctest.api.hypotheses import FLAT, SHAPES
from uproctest.api.request import Request
from uproctest.results.shape import ShapeMap, ShapeResult

METHOD_ENTRY = """
method : {"sign", "mean"}
    By default "sign", which tests monotonicity in ranks. "mean" tests E[y | x]; it is the default
    with ``controls``, and the only choice with ``treatment``.
"""


@declare_entry_point(Capabilities(ALL_CALIBRATIONS), METHOD_ENTRY)
def test_monotonicity(
    x: Any,
    y: Any = None,
    *,
    direction: str = "increasing",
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
    """Test that y is increasing, or decreasing, in x, and find where it is not.

    Returns
    -------
    ShapeResult
        The p-value, the regions that violate the null, a summary and a plot.

    References
    ----------
    Ghosal, S., Sen, A. and van der Vaart, A. W. (2000). Testing monotonicity of regression. Annals
    of Statistics 28, 1054-1082.

    Chen, X. and Kato, K. (2020). Jackknife multiplier bootstrap: finite sample approximations to
    the U-process supremum with applications. Probability Theory and Related Fields 176, 1097-1163.

    Examples
    --------
    >>> import numpy as np
    >>> import uproctest as up
    >>> rng = np.random.default_rng(0)
    >>> x, noise = rng.uniform(size=500), rng.normal(scale=0.2, size=500)
    >>> up.test_monotonicity(x, np.sin(5 * x) + noise, rng=0).reject
    True
    >>> up.test_monotonicity(x, (x > 0.5) + noise, quantile=0.9, rng=0).reject
    False
    """
    request = Request.from_call(test_monotonicity, locals())
    validation.validate_choice("direction", direction, specification.DIRECTIONS)
    hypothesis_options = specification.HypothesisOptions(
        [SHAPES[direction]], method, quantile, default_method="sign"
    )
    return pipeline.run_shape_test(request, hypothesis_options.specify_test, ShapeResult)


@declare_entry_point(Capabilities(ALL_CALIBRATIONS))
def test_stochastic_monotonicity(
    x: Any,
    y: Any = None,
    *,
    direction: str = "increasing",
    order: int = 1,
    thresholds: Any = None,
    bandwidths: Any = None,
    locations: Any = None,
    scale: str | None = None,
    kernel: str = Request.kernel,
    calibration: str = Request.calibration,
    controls: Any = None,
    learner: Any = None,
    cluster: Any = None,
    weights: Any = None,
    strata: Any = None,
    time: Any = None,
    by: Any = None,
    data: Any = None,
    alpha: float = Request.alpha,
    n_resamples: int = Request.n_resamples,
    rng: RandomState = None,
    missing: str = Request.missing,
    n_jobs: int | None = None,
) -> ShapeResult:
    """Test that P(y > q | x) is increasing, or decreasing, in x at every threshold q.

    Parameters
    ----------
    order : {1, 2}
        The order of stochastic dominance. At order 2, the curves are E[min(y, q) | x]: a larger x
        is then better for every risk-averse agent. That needs the default calibration.
    thresholds : float or array_like
        The values of q, in the units of y. By default, quantiles of y, or its distinct values if
        they are few.

    Returns
    -------
    ShapeResult
        The p-value, the regions that violate the null, a summary and a plot.

    References
    ----------
    Lee, S., Linton, O. and Whang, Y.-J. (2009). Testing for stochastic monotonicity. Econometrica
    77, 585-602.

    Chen, X. and Kato, K. (2020). Jackknife multiplier bootstrap: finite sample approximations to
    the U-process supremum with applications. Probability Theory and Related Fields 176, 1097-1163.

    Examples
    --------
    >>> import numpy as np
    >>> import uproctest as up
    >>> rng = np.random.default_rng(0)
    >>> x, noise = rng.uniform(size=500), rng.normal(scale=0.2, size=500)
    >>> up.test_stochastic_monotonicity(x, (0.1 + x) * noise, rng=0).reject  # the low tail falls
    True
    """
    request = Request.from_call(test_stochastic_monotonicity, locals())
    validation.validate_choice("direction", direction, specification.DIRECTIONS)
    specify_test = partial(specification.specify_stochastic_test, direction, order, thresholds)
    return pipeline.run_shape_test(request, specify_test, ShapeResult)


@declare_entry_point(Capabilities(BOOTSTRAP_CALIBRATIONS), METHOD_ENTRY)
def shape_map(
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
) -> ShapeMap:
    """Find where y rises, falls and turns, with one family-wise error rate for all claims.

    Returns
    -------
    ShapeMap
        A test's result, with the tables ``rises``, ``falls`` and ``turning_points``.

    References
    ----------
    Chaudhuri, P. and Marron, J. S. (1999). SiZer for exploration of structures in curves. Journal
    of the American Statistical Association 94, 807-823.

    Dümbgen, L. and Spokoiny, V. G. (2001). Multiscale testing of qualitative hypotheses. Annals
    of Statistics 29, 124-152.

    Examples
    --------
    >>> import numpy as np
    >>> import uproctest as up
    >>> rng = np.random.default_rng(0)
    >>> x, noise = rng.uniform(size=500), rng.normal(scale=0.2, size=500)
    >>> list(up.shape_map(x, np.sin(3 * x) + noise, rng=0).turning_points["kind"])
    ['peak']
    """
    request = Request.from_call(shape_map, locals())
    hypothesis_options = specification.HypothesisOptions(
        [FLAT], method, quantile, default_method="sign"
    )
    return pipeline.run_shape_test(request, hypothesis_options.specify_test, ShapeMap)

"""The local U-process test of a kernel that the user supplies."""

from collections.abc import Callable
from functools import partial
from typing import Any

from uproctest._utils import validation
from uproctest._utils.validation import RandomState
from uproctest.api import pipeline, specification
from uproctest.api.entry_point import (
    BOOTSTRAP_CALIBRATIONS,
    MAX_COVARIATES,
    Capabilities,
    declare_entry_point,
)
from uproctest.api.request import Request
from uproctest.kernels.user import COMPLETE_TUPLES, MAX_TUPLES_LIMIT
from uproctest.results.shape import ShapeResult


@declare_entry_point(Capabilities(BOOTSTRAP_CALIBRATIONS, MAX_COVARIATES))
def local_u_test(
    phi: Callable[..., Any],
    x: Any,
    y: Any = None,
    *,
    order: int,
    alternative: str = "greater",
    max_tuples: int = COMPLETE_TUPLES,
    bandwidths: Any = None,
    locations: Any = None,
    scale: str | None = None,
    kernel: str = Request.kernel,
    calibration: str = Request.calibration,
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
    """Test that a symmetric kernel of your own has mean at most zero, or zero, in every window.

    Parameters
    ----------
    phi : callable
        ``phi(xs, ys)`` receives the values of ``order`` observations as arrays and returns a float
        that does not depend on their order. If x has several columns, so does ``xs``. Numba
        compiles ``phi``, so it may use numbers, loops and most of NumPy.
    order : int
        The number of observations that ``phi`` takes, from 1 to 10.
    alternative : {"greater", "two-sided"}
        The alternative hypothesis: in some window, the mean of ``phi`` is positive, or is nonzero.
    max_tuples : int
        If the windows contain more tuples than this in total, a random sample of tuples is used.

    Returns
    -------
    ShapeResult
        The p-value, the regions that violate the null, a summary and a plot.

    References
    ----------
    Chen, X. and Kato, K. (2020). Jackknife multiplier bootstrap: finite sample approximations to
    the U-process supremum with applications. Probability Theory and Related Fields 176, 1097-1163.

    Examples
    --------
    >>> import numpy as np
    >>> import uproctest as up
    >>> rng = np.random.default_rng(0)
    >>> x, noise = rng.uniform(size=500), rng.normal(scale=0.2, size=500)
    >>> def discordant(xs, ys):
    ...     return -np.sign(xs[0] - xs[1]) * np.sign(ys[0] - ys[1])
    >>> up.local_u_test(discordant, x, noise - x, order=2, rng=0).reject
    True
    """
    request = Request.from_call(local_u_test, locals())
    order = validation.validate_integer("order", order, 1, specification.MAX_USER_KERNEL_ORDER)
    validation.validate_choice("alternative", alternative, ("greater", "two-sided"))
    max_tuples = validation.validate_integer("max_tuples", max_tuples, 1, MAX_TUPLES_LIMIT)
    specify_test = partial(specification.specify_user_test, phi, order, alternative, max_tuples)
    return pipeline.run_shape_test(request, specify_test, ShapeResult)

"""The tests of stochastic dominance and of the shape of a density."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from uproctest import constants
from uproctest._utils import validation
from uproctest._utils.validation import RandomState
from uproctest.api import distribution_hypotheses, pipeline, specification
from uproctest.api.entry_point import DEFAULT_CALIBRATION_ONLY, Capabilities, declare_entry_point
from uproctest.api.request import Request
from uproctest.api.specification import TestSpecification
from uproctest.data import containers, levels, periods
from uproctest.data.columns import InputColumn
from uproctest.kernels.density import DensityKernel
from uproctest.results.distribution import DensityResult, DominanceResult
from uproctest.smoothing.distribution_curves import (
    estimate_distribution_function,
    estimate_histogram,
)

DENSITY_SHAPES = ("decreasing", "increasing", "constant", "unimodal")
MAX_LISTED_LEVELS = 5


@declare_entry_point(Capabilities(DEFAULT_CALIBRATION_ONLY, x_may_be_time=False))
def test_dominance(
    y: Any,
    group: Any,
    *,
    dominant: Any,
    order: int = 1,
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
) -> DominanceResult:
    """Test that the distribution of y in one group stochastically dominates that in the other.

    Parameters
    ----------
    y : array_like or str
        The outcome, or its name in ``data``.
    group : array_like or str
        A column with two values, or its name in ``data``. If both groups are measured on the same
        units or in the same periods, say so with ``cluster`` or ``time``.
    dominant : scalar
        The value of ``group`` that dominates under the null. Equal distributions satisfy the null.
    order : {1, 2}
        At order 1, that group's distribution function is nowhere above the other's. At order 2, its
        integral is nowhere above the other's, so that every risk-averse agent prefers that group.

    Returns
    -------
    DominanceResult
        The p-value, the ranges of y that violate the null, a summary and a plot.

    References
    ----------
    Barrett, G. F. and Donald, S. G. (2003). Consistent tests for stochastic dominance. Econometrica
    71, 71-104.

    Examples
    --------
    >>> import numpy as np
    >>> import uproctest as up
    >>> rng = np.random.default_rng(0)
    >>> asset = np.repeat(["safe", "risky"], 500)
    >>> returns = rng.normal(scale=np.where(asset == "safe", 1, 2))
    >>> up.test_dominance(returns, asset, dominant="safe", rng=0).reject
    True
    >>> up.test_dominance(returns, asset, dominant="safe", order=2, rng=0).reject
    False
    """
    frame = containers.require_frame(data)
    y = containers.read_single_column("y", y, frame)
    x, group_levels = levels.encode_levels(containers.read_single_column("group", group, frame))
    validated = pipeline.validate_request(Request.from_call(test_dominance, locals()))
    observed_levels = group_levels[
        np.flatnonzero(np.bincount(validated.sample.x[:, 0].astype(int)))
    ]
    if _locate_dominant_level(x, observed_levels, dominant):
        validated = pipeline.recode_x(validated, -validated.sample.x[:, 0], observed_levels[::-1])
    else:
        validated = pipeline.recode_x(validated, validated.sample.x[:, 0], observed_levels)

    sample, labels = validated.sample, validated.labels
    kernel = specification.create_threshold_kernel(
        order, labels, default_count=constants.DOMINANCE_THRESHOLD_COUNT
    )
    hypothesis = distribution_hypotheses.describe_dominance_null(labels, order)
    distribution_functions = tuple(
        tuple(
            estimate_distribution_function(sample.y[rows], sample.weight[rows])
            for rows in np.split(group_rows, [np.count_nonzero(sample.x[group_rows, 0] == 0)])
        )
        for group_rows in sample.split_group_rows()
    )
    return pipeline.build_result(
        validated,
        TestSpecification.from_kernels(hypothesis, [kernel], label="difference"),
        DominanceResult,
        order=order,
        distribution_functions=distribution_functions,
    )


@declare_entry_point(Capabilities(DEFAULT_CALIBRATION_ONLY, x_may_be_time=False))
def test_density(
    x: Any,
    shape: str,
    *,
    bandwidths: Any = None,
    locations: Any = None,
    scale: str | None = None,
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
) -> DensityResult:
    """Test the shape of the density of x over the range of the data, and find where it fails.

    Parameters
    ----------
    x : array_like or str
        Numbers, dates or ordered categories, or their name in ``data``. Values on a lattice, such
        as counts, are tested as a probability mass function.
    shape : {"decreasing", "increasing", "constant", "unimodal"}
        The null hypothesis, in the weak sense: a uniform distribution satisfies all four. No
        smoothness is assumed.
    time : array_like, str or False
        Each observation's period, to allow for serial dependence. By default, without ``cluster``
        or ``strata``, time is given by dates in the index. False turns that detection off.

    Returns
    -------
    DensityResult
        The p-value, the ranges of x that violate the null, a summary and a plot.

    References
    ----------
    Dümbgen, L. and Walther, G. (2008). Multiscale inference about a density. Annals of Statistics
    36, 1758-1785.

    Elliott, G., Kudrin, N. and Wüthrich, K. (2022). Detecting p-hacking. Econometrica 90, 887-906.

    Examples
    --------
    >>> import numpy as np
    >>> import uproctest as up
    >>> rng = np.random.default_rng(0)
    >>> x = rng.exponential(size=1000)
    >>> up.test_density(x, "decreasing", rng=0).reject
    False
    >>> up.test_density(np.append(x, rng.normal(2, 0.05, 60)), "decreasing", rng=0).reject
    True
    """
    x = y = containers.read_single_column("x", x, containers.require_frame(data))
    request = replace(Request.from_call(test_density, locals()), kernel="uniform")
    validation.validate_choice("shape", shape, DENSITY_SHAPES)
    validated = pipeline.validate_request(request)
    sample, labels = validated.sample, validated.labels
    labels.x_encodings[0].require_numbers(str(x))
    positions = values = sample.x[:, 0]
    if periods.is_evenly_spaced(values, min_count=0):  # such as months, whose lengths differ
        positions = 1.0 * periods.compute_period_index(InputColumn("x", x.name, values))
    test = TestSpecification.from_kernels(
        distribution_hypotheses.describe_density_null(shape), [DensityKernel()]
    )
    return pipeline.build_result(
        validated._replace(sample=replace(sample, y=positions)),
        test,
        DensityResult,
        histograms=tuple(
            estimate_histogram(values[rows], sample.weight[rows])
            for rows in sample.split_group_rows()
        ),
    )


def _locate_dominant_level(column: InputColumn, observed_levels: pd.Index, dominant: Any) -> int:
    """Return the index of ``dominant`` among the two ``observed_levels``."""
    listed = ", ".join(map(repr, observed_levels[:MAX_LISTED_LEVELS].tolist()))
    if len(observed_levels) != 2:
        raise ValueError(
            f"{column} must take two values; got {len(observed_levels):,}, among them {listed}. "
            "Select two groups or, if all are ordered, use test_stochastic_monotonicity"
        )
    for index, level in enumerate(observed_levels):
        if np.ndim(dominant) == 0 and pd.notna(dominant) and level == dominant:
            return index
    raise ValueError(f"dominant must be a value of {column} ({listed}); got {dominant!r}")

"""The positive claim that a mean rises, or falls, at every step."""

import numbers
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from uproctest._utils import validation
from uproctest._utils.arrays import FloatArray, IntArray, find_run_boundaries
from uproctest._utils.validation import RandomState
from uproctest.api import hypotheses, pipeline, specification
from uproctest.api.entry_point import BOOTSTRAP_CALIBRATIONS, Capabilities, declare_entry_point
from uproctest.api.request import Request
from uproctest.data import containers, grid_options
from uproctest.data.labels import SampleLabels
from uproctest.exceptions import EmptyGridError, InsufficientDataError, ThinWindowsWarning
from uproctest.grid.bandwidths import GridOptions
from uproctest.inference.steps import compute_mr_pvalue, run_step_tests
from uproctest.kernels.estimand import CurveTarget
from uproctest.results.confirmation import Confirmation, LevelRanges
from uproctest.sample import Sample, find_curve_bounds
from uproctest.smoothing.binned_curve import BinnedCurve, estimate_binned_curve

MAX_LEVELS = 1000
MIN_MEAN_LEVEL_SIZE = 3  # observations per distinct x, for x to be treated as discrete


@declare_entry_point(Capabilities(BOOTSTRAP_CALIBRATIONS))
def confirm_monotonicity(
    x: Any,
    y: Any = None,
    *,
    direction: str = "increasing",
    steps: Any = None,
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
) -> Confirmation:
    """Show that the mean of y rises, or falls, at every step of x.

    The null is that some step does not, so to reject it confirms a strict rise. The significance
    level holds whatever the other steps do.

    Parameters
    ----------
    y : array_like or str
        The outcome, or its name in ``data``. Omit it after a formula. A wide table has a column for
        each level of x, such as the returns of ten portfolios, and its rows are paired. Such a
        table may also be passed alone as ``x``; its columns are then the levels, in order.
    direction : {"increasing", "decreasing"}
        The alternative hypothesis, which a rejection confirms, in the strict sense.
    steps : int or array_like
        By default, the steps join adjacent values of a discrete x. An integer cuts x into that many
        bins with about equal numbers of observations. A list gives the x at which each bin begins,
        from the second bin on.
    by : array_like, str or list of str
        One or more discrete columns that define groups. The claim is confirmed only if it holds in
        every group.
    alpha : float
        The significance level.
    n_resamples : int
        The number of bootstrap draws for ``mr_pvalue``; at least ``1 / alpha - 1``. ``pvalue`` does
        not depend on it.

    Returns
    -------
    Confirmation
        With ``reject``, ``pvalue``, ``mr_pvalue``, the table ``steps``, a summary and a plot.

    References
    ----------
    Romano, J. P. and Wolf, M. (2013). Testing for monotonicity in expected asset returns. Journal
    of Empirical Finance 23, 93-116.

    Patton, A. J. and Timmermann, A. (2010). Monotonicity in asset returns: new tests with
    applications to the term structure, the CAPM, and portfolio sorts. Journal of Financial
    Economics 98, 605-625.

    Examples
    --------
    >>> import numpy as np
    >>> import uproctest as up
    >>> rng = np.random.default_rng(0)
    >>> x = rng.random(1000)
    >>> up.confirm_monotonicity(x, 2 * x + rng.normal(size=1000), steps=4, rng=0).reject
    True
    """
    request = Request.from_call(confirm_monotonicity, locals())
    validation.validate_choice("direction", direction, specification.DIRECTIONS)
    if y is None and not isinstance(x, str):
        request = replace(request, x=_build_wide_regressor(x, data), y=x)
    return _run_confirmation(pipeline.validate_request(request), direction, steps)


def _run_confirmation(
    validated: pipeline.ValidatedInput, direction: str, steps: Any
) -> Confirmation:
    sample, labels, scan_options, _, calibration, alpha, resampling = validated
    labels.y_encoding.require_numbers(f"y ({labels.y})")
    boundaries = _find_level_boundaries(sample, labels, steps)
    level_sizes = np.diff(boundaries)
    step_count = len(level_sizes) - 1

    # With x replaced by the index of its level, the slope between two levels is their step.
    level_index = np.repeat(np.arange(step_count + 1.0), level_sizes)[:, None]
    by_level = validated._replace(
        sample=replace(sample, x=level_index, exact_x=None if steps is None else sample.x[:, 0]),
        scan_options=replace(scan_options, grid=GridOptions.from_step_count(step_count)),
    )
    side = 1 if direction == "increasing" else -1
    step_kernel = specification.ConstraintKernel(
        specification.create_mean_kernel(1, 0.0, labels), side
    )
    try:
        process, adjusted_samples, _ = pipeline.estimate_process(by_level, [step_kernel])
    except EmptyGridError:
        raise InsufficientDataError(
            "steps must give two adjacent levels of x with enough observations to compare, within "
            f"one group of any by=; got none among {step_count + 1:,} levels"
        ) from None
    statistics = run_step_tests(calibration, process, len(adjusted_samples), step_count, alpha)
    if untested_count := np.count_nonzero(np.isnan(statistics.zvalue)):
        remedy = ". Pass steps= to merge their values with others" if step_count > 1 else ""
        validation.emit_warning(
            f"the claim cannot be confirmed: {untested_count:,} of its "
            f"{len(statistics.zvalue):,} steps have too few observations or clusters, or no "
            f"variation in {labels.y}{remedy}",
            ThinWindowsWarning,
        )

    x = sample.x[:, 0]
    level_mean_x = np.add.reduceat(x, boundaries[:-1]) / level_sizes
    bounds = find_curve_bounds(sample)
    return Confirmation(
        statistic=-np.inf if untested_count else float(statistics.zvalue.min()),
        pvalue=float(statistics.pvalue.max()),
        alpha=alpha,
        seed=resampling.seed,
        hypothesis=hypotheses.describe_confirmation_null(direction, labels.treatment is not None),
        labels=labels,
        direction=direction,
        mr_pvalue=np.nan if untested_count else compute_mr_pvalue(process, resampling),
        n_resamples=resampling.n_resamples,
        curve_bounds=bounds,
        level_ranges=LevelRanges(x[boundaries[:-1]], x[boundaries[1:] - 1]),
        step_statistics=statistics,
        binned_means=tuple(
            _compute_level_means(adjusted.remove_controls(), level_mean_x, alpha).clip_values(
                *bounds
            )
            for adjusted in adjusted_samples
        ),
    )


def _build_wide_regressor(table: Any, data: Any) -> pd.Categorical:
    """The x of a wide table: the names of its columns, in their order."""
    names = [c.name for c in containers.read_columns("x", table, containers.require_frame(data))]
    if len(names) < 2:
        raise TypeError(
            "y must be given unless x is a formula, or a table with a column for each level; "
            f"got y=None, and x with {len(names)} column"
        )
    # Names that are numbers would count as those numbers, which need not be in order.
    return pd.Categorical.from_codes(np.arange(len(names)), names, ordered=True)


def _find_level_boundaries(sample: Sample, labels: SampleLabels, steps: Any) -> IntArray:
    """Return b such that level k has the rows ``b[k]:b[k + 1]``. Tied x share a level."""
    x, boundaries = sample.x[:, 0], find_run_boundaries(sample.x[:, 0])
    if steps is None:
        if len(boundaries) - 1 > min(MAX_LEVELS, len(x) / MIN_MEAN_LEVEL_SIZE):
            raise ValueError(
                "steps must be a number of bins, or the x at which bins begin, unless x is "
                f"discrete; got None, and {len(boundaries) - 1:,} values in {len(x):,} observations"
            )
        return boundaries
    if isinstance(steps, numbers.Number):
        bins = validation.validate_integer("steps", steps, 2, min(MAX_LEVELS, len(x)))
        cumulative_share = np.cumsum(sample.weight)[boundaries[1:-1] - 1] / sample.weight.sum()
        midpoints = (cumulative_share[1:] + cumulative_share[:-1]) / 2
        inner_boundaries = boundaries[1:-1][np.searchsorted(midpoints, np.arange(1, bins) / bins)]
        boundaries = np.unique([0, *inner_boundaries, len(x)])
        if len(boundaries) <= bins:
            validation.emit_warning(
                f"ties in {labels.x[0]} leave {len(boundaries) - 1:,} of the {bins:,} bins"
            )
        return boundaries
    cut_points = np.unique(grid_options.parse_points("steps", steps, labels.x_encodings[0]))
    boundaries = np.array([0, *np.searchsorted(x, cut_points), len(x)])
    if (
        not 0 < len(cut_points) < MAX_LEVELS
        or np.isnan(cut_points).any()
        or not np.diff(boundaries).all()
    ):
        raise ValueError(
            f"steps must cut x into 2 to {MAX_LEVELS:,} bins that each hold rows; got {steps!r}"
        )
    return boundaries


def _compute_level_means(
    indexed_sample: Sample, level_mean_x: FloatArray, alpha: float
) -> BinnedCurve:
    """Estimate the mean of y in each level, and locate it at the level's mean of x."""
    located = replace(
        indexed_sample, x=np.interp(indexed_sample.x, np.arange(len(level_mean_x)), level_mean_x)
    )
    return estimate_binned_curve(
        located, find_run_boundaries(indexed_sample.x[:, 0]), CurveTarget(), alpha
    )

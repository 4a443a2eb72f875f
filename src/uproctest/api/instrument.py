"""The test of an instrument's validity."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from uproctest import constants
from uproctest._utils.validation import RandomState
from uproctest.api import distribution_hypotheses, pipeline
from uproctest.api.entry_point import DEFAULT_CALIBRATION_ONLY, Capabilities, declare_entry_point
from uproctest.api.instrument_events import define_events
from uproctest.api.request import Request
from uproctest.api.specification import TestSpecification
from uproctest.data import containers, levels
from uproctest.data.columns import InputColumn
from uproctest.grid.bandwidths import GridOptions
from uproctest.inference.orientation import orient_each_group, orient_each_window
from uproctest.kernels.instrument import ConditionalInstrumentKernel, InstrumentKernel
from uproctest.nuisance.propensity_order import rank_by_treatment_rate
from uproctest.results.distribution import InstrumentResult

MAX_LABELS = 2000


@declare_entry_point(Capabilities(DEFAULT_CALIBRATION_ONLY, x_may_be_time=False))
def test_instrument(
    y: Any,
    treatment: Any,
    instrument: Any,
    *,
    ordered: bool | None = None,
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
) -> InstrumentResult:
    """Test the exclusion, independence and monotonicity of an instrument for a binary treatment.

    Parameters
    ----------
    y : array_like or str
        The outcome, or its name in ``data``.
    treatment : array_like or str
        A binary column, or its name in ``data``.
    instrument : array_like or str
        Binary, ordered, or labels such as judges. Pass a judge's label, and not a leave-out mean,
        which is estimated from the other cases' treatments.
    ordered : bool
        Whether the null includes that treatment is monotone in the order of the instrument's
        values, in either direction. That has more power if the values are many. By default, true
        for fractional numbers, dates and ordered categories. Whole numbers count as labels.
    controls : array_like, str or list of str
        Covariates given which the instrument is claimed to be valid. Text and categorical columns
        are fixed effects; pass the shifts or courts within which judges are assigned as such. The
        test also scans the tails of each numeric control and the large levels of each fixed effect.
    time : array_like, str or False
        Each observation's period, to allow for serial dependence. By default, without ``cluster``
        or ``strata``, time is given by dates in the index. False turns that detection off.

    Returns
    -------
    InstrumentResult
        The p-value, the violations, a summary and a plot.

    References
    ----------
    Kitagawa, T. (2015). A test for instrument validity. Econometrica 83, 2043-2063.

    Frandsen, B., Lefgren, L. and Leslie, E. (2023). Judging judge fixed effects. American Economic
    Review 113, 253-277.

    Examples
    --------
    >>> import numpy as np
    >>> import uproctest as up
    >>> rng = np.random.default_rng(0)
    >>> offer = rng.random(3000) < 0.5
    >>> enrolled = rng.random(3000) < 0.4 + 0.1 * offer
    >>> y = enrolled + rng.normal(size=3000)
    >>> up.test_instrument(y, enrolled, offer, rng=0).reject
    False
    >>> up.test_instrument(y + offer, enrolled, offer, rng=0).reject
    True
    """
    frame = containers.require_frame(data)
    y = containers.read_single_column("y", y, frame)
    treatment = containers.read_single_column("treatment", treatment, frame)
    x = containers.read_single_column("instrument", instrument, frame)
    if ordered is not None and not isinstance(ordered, bool | np.bool_):
        raise TypeError(f"ordered must be True, False or None; got {ordered!r}")
    is_ordered = levels.has_natural_order(x) if ordered is None else bool(ordered)
    if not is_ordered:
        x, instrument_labels = levels.encode_levels(x)
    validated = pipeline.validate_request(Request.from_call(test_instrument, locals()))
    if not is_ordered:
        validated = _pair_similar_labels(validated, x, instrument_labels)

    coded_sample, events_by_arm, event_table = define_events(validated.sample, validated.labels)
    kernel_type = ConditionalInstrumentKernel if validated.labels.controls else InstrumentKernel
    smallest_window_size = max(
        constants.SMALLEST_INSTRUMENT_SHARE
        * len(coded_sample)
        / (len(validated.labels.groups) or 1),
        1,
    )
    test = TestSpecification.from_kernels(
        distribution_hypotheses.describe_instrument_null(is_ordered),
        [kernel_type(events, smallest_window_size) for events in events_by_arm],
    )
    return pipeline.build_result(
        validated._replace(sample=coded_sample),
        test._replace(orientation_rule=orient_each_group if is_ordered else orient_each_window),
        InstrumentResult,
        ordered=is_ordered,
        events=event_table,
    )


def _pair_similar_labels(
    validated: pipeline.ValidatedInput, column: InputColumn, labels: pd.Index
) -> pipeline.ValidatedInput:
    """Order the labels by their rates of treatment, and lay one window on each adjacent pair.

    Between those, the inequalities have the least slack. The null does not rest on that order.
    """
    observed, codes = np.unique(validated.sample.x[:, 0].astype(int), return_inverse=True)
    if len(observed) > MAX_LABELS:
        raise ValueError(
            f"{column} must have at most {MAX_LABELS:,} labels; got {len(observed):,}. If its "
            "values have an order, pass ordered=True"
        )
    rank = rank_by_treatment_rate(validated.sample, codes)
    recoded = pipeline.recode_x(validated, rank[codes], labels[observed[np.argsort(rank)]])
    grid = GridOptions.from_step_count(len(observed) - 1)
    return recoded._replace(scan_options=replace(recoded.scan_options, grid=grid))

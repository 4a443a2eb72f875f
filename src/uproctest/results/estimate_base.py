"""The base class of the results of `u_statistic`."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
lazy from matplotlib.axes import Axes
lazy from statsmodels.iolib.summary import Summary

from uproctest._utils import validation
from uproctest._utils.arrays import FloatArray, IntArray
from uproctest.data.labels import rename_words
from uproctest.data.prepare import PreparedTable
from uproctest.empirical_likelihood import methods
from uproctest.empirical_likelihood.fit import LikelihoodFit
from uproctest.inference.bootstrap import ResamplingOptions
from uproctest.reporting.formatting import format_interval
from uproctest.results.base import BaseResult
from uproctest.results.estimate_inference import EstimateInference
from uproctest.results.sampling import describe_sampling_design

MAX_LISTED_WEIGHTS = 10**7


class DegenerateKernelWarning(UserWarning):
    """The data do not show the variance on which an interval or a test rests."""


class HypothesisTestResult(NamedTuple):
    """The result of `UStatisticResult.test` and `UProcessResult.test`."""

    statistic: float
    pvalue: float


class TupleWeights(NamedTuple):
    """The empirical likelihood weight of each tuple."""

    rows: IntArray  # tuples × order positions in the data, in lexicographic order
    weights: FloatArray


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BaseEstimateResult(BaseResult):
    """The weighting of the tuples, and the test of the side information.

    `UStatisticResult` documents the attributes.
    """

    nobs: int
    n_dropped: int
    order: int
    n_tuples: int
    sampled: bool
    constraints: tuple[str, ...]
    redundant: tuple[str, ...]
    multipliers: FloatArray
    converged: bool
    iterations: int
    seed: int
    _fit: LikelihoodFit
    _plain_fit: LikelihoodFit  # of the ordinary estimates; over all pairs for named kernels
    _table: PreparedTable
    _resampling: ResamplingOptions

    @property
    def side_statistic(self) -> float | None:
        """The likelihood ratio of the side information, on a χ² scale; None without any."""
        return self._side_test.statistic if self._side_test else None

    @property
    def side_pvalue(self) -> float | None:
        """Small if the data contradict the side information; None without any."""
        return self._side_test.pvalue if self._side_test else None

    def summary(self, alpha: float = 0.05) -> Summary:
        """Summarize the estimates, their default intervals and the test of the side information.

        Parameters
        ----------
        alpha : float, default 0.05
            One minus the confidence level, and the level of the test. The intervals of a family
            of kernels are simultaneous.

        Returns
        -------
        statsmodels.iolib.summary.Summary
            Print it, or call ``as_html()`` or ``as_latex()``.
        """
        return self._render_summary(alpha=validation.validate_probability("alpha", alpha))

    def plot(self, alpha: float = 0.05, ax: Axes | None = None) -> Axes:
        """Plot the estimates, with and without side information, and their default intervals.

        For one kernel, the plot shows the p-value of each value. For a family, it shows the
        simultaneous band, against the labels if those are numbers.

        Parameters
        ----------
        alpha : float, default 0.05
            One minus the confidence level.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default, a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes drawn on.
        """
        alpha = validation.validate_probability("alpha", alpha)
        self._emit_warnings()
        return self._draw_plot(ax, alpha=alpha).main_axes

    def tuple_weights(self) -> TupleWeights:
        """List the empirical likelihood weight of each tuple.

        Returns
        -------
        rows : numpy.ndarray
            The observations of each tuple, as positions in the data.
        weights : numpy.ndarray
            The weights, which add up to 1.
        """
        if self.n_tuples > MAX_LISTED_WEIGHTS:
            raise ValueError(
                f"tuple_weights lists at most {MAX_LISTED_WEIGHTS:,} tuples; got "
                f"{self.n_tuples:,}. Each weight is proportional to W / (1 + W * multipliers @ g), "
                "for the tuple's constraints g and the product W of its rows' weights, scaled to "
                "a mean of 1"
            )
        fit = self._fit
        block = fit.tuples.generate_block(0, len(fit.tuples.block_indices))
        constraint_stream = fit.stream._replace(columns=fit.layout.columns[: fit.constraint_count])
        weights = 1 / (1 + fit.multipliers @ constraint_stream.compute_values(block))
        rows = block.to_indices()
        if self._table.weight is not None:
            weights *= self._table.weight[rows].prod(axis=1)
        rows = np.sort(self._table.positions[rows], axis=1)
        sort_order = np.lexsort(rows.T[::-1])
        return TupleWeights(rows[sort_order], weights[sort_order] / weights.sum())

    @cached_property
    def _side_test(self) -> HypothesisTestResult | None:
        if not self._fit.constraint_indices:
            return HypothesisTestResult(0.0, 1.0) if self.constraints else None
        return HypothesisTestResult(*methods.run_side_test(self._fit, self._resampling))

    @cached_property
    def _inference(self) -> EstimateInference:
        return EstimateInference(self._fit, self._table, self._resampling)

    def _build_table_column(
        self,
        names: Mapping[str, str],
        label: str,
        estimate: float,
        stderr: float,
        interval: tuple[float, float],
    ) -> dict[str, Any]:
        """Return the fields of `table` for one kernel, whose ``interval`` is at 95%."""
        labels = self._inference.contrast_labels.rename_variables(names)
        return {
            "kernel": rename_words(label, names),
            "side": "; ".join(rename_words(text, names) for text in self.constraints) or None,
            "treatment": labels.treatment and labels.treatment.name,
            "treated": labels.treatment and str(labels.treatment.treated),
            "estimate": estimate,
            "stderr": stderr,
            "interval": format_interval(interval[0], interval[1]),
            "side_pvalue": self.side_pvalue,
            "n_resamples": np.inf,  # that p-value need not come from draws
            "design": describe_sampling_design(labels),
            "nobs": self.nobs,
        }

    def _emit_warnings(self) -> None:
        for message in self._inference.list_warnings():
            validation.emit_warning(message, DegenerateKernelWarning)

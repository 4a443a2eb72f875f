"""The results of `u_statistic`: for one kernel, and for a family of kernels."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from uproctest._utils import validation
from uproctest._utils.arrays import BoolArray, FloatArray
from uproctest.data.prepare import PreparedTable
from uproctest.empirical_likelihood.fit import JointEstimate, LikelihoodFit
from uproctest.inference.bootstrap import ResamplingOptions
from uproctest.reporting.plot_records import PlotRecord
from uproctest.reporting.table_records import SummaryRecord
from uproctest.results.estimate_base import (
    BaseEstimateResult,
    DegenerateKernelWarning,
    HypothesisTestResult,
)
from uproctest.results.estimate_inference import DEFAULT_METHOD, MeanTest
from uproctest.results.plots.estimate import build_process_plot, build_statistic_plot
from uproctest.results.summaries.estimate import build_process_summary, build_statistic_summary


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class UStatisticResult(BaseEstimateResult):  # numpydoc ignore=PR01
    """A U-statistic with side information.

    Attributes
    ----------
    label : str
        The kernel in words.
    estimate, stderr : float
        With the side information.
    plain_estimate, plain_stderr : float
        Of the ordinary U-statistic.
    nobs, n_dropped : int
        Rows used, and rows dropped for missing values or a weight of 0.
    order, n_tuples : int
        Rows in a tuple, and tuples summed.
    sampled : bool
        Whether the tuples are a sample of all tuples.
    constraints, redundant : tuple of str
        All the side information in words, and the part that the rest implies.
    multipliers : numpy.ndarray
        The Lagrange multiplier of each constraint; 0 for a redundant one.
    converged : bool
        Whether the weights add up to 1 and meet the constraints, to within 1e-6.
    iterations : int
        Passes of Newton's method over the tuples.
    seed : int
        Repeats the result when passed as ``rng``.
    """

    label: str
    estimate: float
    stderr: float
    plain_estimate: float
    plain_stderr: float

    @property
    def degenerate(self) -> bool:
        """Whether the data fail to show a first-order variance, which a normal limit needs."""
        return bool(self._inference.is_degenerate[0])

    def conf_int(
        self, alpha: float = 0.05, method: str = DEFAULT_METHOD, *, bootstrap: bool = True
    ) -> tuple[float, float]:
        """Compute the confidence interval: the values that `test` does not reject.

        Parameters
        ----------
        alpha : float, default 0.05
            One minus the confidence level.
        method : {"bootstrap-t", "profile", "el1", "el2", "el3", "an1", "an2"}, optional
            The default, "bootstrap-t", contains the estimate, and allows for skew, degenerate
            kernels, weights and dependence. "profile" inverts the profile likelihood ratio. The
            others are the intervals of Yuan, He, Wang and Qin (2013).
        bootstrap : bool, default True
            If False, each method takes its large-sample critical value, as "el2", "el3" and "an2"
            do past 200,000 tuples or on sampled ones.

        Returns
        -------
        tuple of float
            The lower and the upper limit.

        Raises
        ------
        EmptyIntervalError
            If "el1", "el2" or "el3" rejects every value.
        """
        alpha = validation.validate_probability("alpha", alpha)
        test = self._get_test(method, bootstrap)
        return test.compute_interval(alpha) if test else (self.estimate, self.estimate)

    def test(
        self, value: float, method: str = DEFAULT_METHOD, *, bootstrap: bool = True
    ) -> HypothesisTestResult:
        """Test that the kernel's mean is ``value``, against a two-sided alternative.

        Parameters
        ----------
        value : float
            The mean under the null.
        method : {"bootstrap-t", "profile", "el1", "el2", "el3", "an1", "an2"}, optional
            As in `conf_int`.
        bootstrap : bool, default True
            As in `conf_int`.

        Returns
        -------
        statistic : float
            On a χ² scale, and infinite for a value that the kernel cannot reach.
        pvalue : float
            The two-sided p-value.
        """
        value = float(_validate_null_value(value, ()))
        if (test := self._get_test(method, bootstrap)) is None:
            if abs(value - self.estimate) <= 1e-9 * (abs(self.estimate) + self.plain_stderr):
                return HypothesisTestResult(0.0, 1.0)
            return HypothesisTestResult(math.inf, 0.0)
        statistic = float(test.compute_statistic(value))
        return HypothesisTestResult(statistic, test.null_distribution.compute_pvalue(statistic))

    def __repr__(self) -> str:
        return (
            f"UStatisticResult({self.label!r}, estimate={self.estimate:.6g}, "
            f"stderr={self.stderr:.4g}, nobs={self.nobs})"
        )

    def _list_table_columns(self, names: Mapping[str, str]) -> dict[str, dict[str, Any]]:
        figures = self.label, self.estimate, self.stderr, self.conf_int()
        return {"": self._build_table_column(names, *figures)}

    def _build_summary(self, alpha: float) -> SummaryRecord:
        interval = None
        if not self._fit.has_zero_variance[0]:
            interval = self._inference.bootstrap_t_tests[0].compute_interval(alpha)
        return build_statistic_summary(self, interval, self._inference.build_diagnostics(), alpha)

    def _build_plot(self, alpha: float) -> PlotRecord:
        test = self._inference.bootstrap_t_tests[0]
        return build_statistic_plot(self, test, self._inference.contrast_labels, alpha)

    def _get_test(self, method: str, bootstrap: bool) -> MeanTest | None:
        """Validate ``method`` and return its cached test; None if the estimate has no variance."""
        self._inference.validate_method(method)
        self._emit_warnings()
        if self._fit.has_zero_variance[0]:
            return None
        if method != DEFAULT_METHOD and self.degenerate:
            validation.emit_warning(
                "The kernel may be degenerate: its first-order variance is not significantly above "
                f"0 with {self.nobs:,} observations. If it is 0, method={method!r} is unreliable; "
                "the default method allows for a degenerate kernel.",
                DegenerateKernelWarning,
            )
        return self._inference.get_test(method, bootstrap)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class UProcessResult(BaseEstimateResult):  # numpydoc ignore=PR01
    """A family of U-statistics under one set of weights.

    It also has the attributes of a `UStatisticResult` that describe the fit, from ``nobs`` to
    ``seed``.

    Attributes
    ----------
    labels : tuple of str
        The kernels in words, or the keys of the dict that held them.
    estimate, stderr, cov : numpy.ndarray
        With the side information.
    plain_estimate, plain_stderr, plain_cov : numpy.ndarray
        Of the ordinary U-statistics.
    """

    labels: tuple[str, ...]
    estimate: FloatArray
    stderr: FloatArray
    plain_estimate: FloatArray
    plain_stderr: FloatArray

    @property
    def cov(self) -> FloatArray:
        """The covariance matrix of ``estimate``."""
        return _rescale_covariance(self._fit, self._fit.weighted)

    @property
    def plain_cov(self) -> FloatArray:
        """The covariance matrix of ``plain_estimate``."""
        return _rescale_covariance(self._plain_fit, self._plain_fit.plain)

    @property
    def degenerate(self) -> BoolArray:
        """Where the data fail to show a first-order variance, which a normal limit needs."""
        return self._inference.is_degenerate

    def conf_int(
        self, alpha: float = 0.05, *, simultaneous: bool = True
    ) -> tuple[FloatArray, FloatArray]:
        """Compute a bootstrap-t confidence interval for each kernel's mean.

        Parameters
        ----------
        alpha : float, default 0.05
            One minus the confidence level.
        simultaneous : bool, default True
            Whether the intervals cover every kernel's mean at once, or each by itself.

        Returns
        -------
        tuple of numpy.ndarray
            The lower and the upper limits.
        """
        band = self._inference.compute_band(alpha, simultaneous)
        self._emit_warnings()
        return band

    def test(self, value: Any = 0.0) -> HypothesisTestResult:
        """Test that the kernels' means equal ``value``, by a sup test.

        Parameters
        ----------
        value : float or array_like, default 0.0
            The means under the null: one number, or one for each kernel.

        Returns
        -------
        statistic : float
            The largest absolute z, the normal score of a kernel's own p-value. Kernels whose
            standard error is 0 are left out.
        pvalue : float
            The p-value, adjusted for all kernels.
        """
        shape = self.estimate.shape
        values = np.broadcast_to(_validate_null_value(value, shape), shape)
        squared_scores = [
            test.compute_statistic(null_value)
            for test, null_value in zip(
                self._inference.bootstrap_t_tests, values.tolist(), strict=True
            )
            if test.stderr > 0
        ]
        if not squared_scores:
            raise ValueError(
                "the sup test needs a kernel whose standard error is above 0; got none"
            )
        self._emit_warnings()
        pvalue = self._inference.sup_distribution.compute_pvalue(max(squared_scores))
        return HypothesisTestResult(math.sqrt(max(squared_scores)), pvalue)

    def __repr__(self) -> str:
        return f"UProcessResult({len(self.labels)} kernels, nobs={self.nobs})"

    def _list_table_columns(self, names: Mapping[str, str]) -> dict[str, dict[str, Any]]:
        intervals = zip(*self.conf_int(), strict=True)
        figures = zip(self.labels, self.estimate, self.stderr, intervals, strict=True)
        return {
            f".{number}": self._build_table_column(names, *kernel_figures)
            for number, kernel_figures in enumerate(figures, 1)
        }

    def _build_summary(self, alpha: float) -> SummaryRecord:
        band = self._inference.compute_band(alpha)
        return build_process_summary(self, band, self._inference.build_diagnostics(), alpha)

    def _build_plot(self, alpha: float) -> PlotRecord:
        band = self._inference.compute_band(alpha)
        return build_process_plot(self, band, self._inference.contrast_labels, alpha)


def build_estimate_result(
    fit: LikelihoodFit,
    plain_fit: LikelihoodFit,
    table: PreparedTable,
    resampling: ResamplingOptions,
    is_family: bool,
) -> UStatisticResult | UProcessResult:
    """Convert the fits to the units of the data, as a `UProcessResult` if ``is_family``."""
    constraints = tuple(term.label for term in fit.problem.constraints)
    constraint_scales = [
        column.scale_factor for column in fit.layout.columns[: fit.constraint_count]
    ]
    multipliers = np.zeros(len(constraints))
    multipliers[fit.constraint_indices] = fit.multipliers / constraint_scales
    base_fields: dict[str, Any] = {
        "nobs": table.labels.nobs,
        "n_dropped": table.labels.n_dropped,
        "order": fit.tuples.order,
        "n_tuples": fit.tuples.size,
        "sampled": fit.tuples.sampled,
        "constraints": constraints,
        "redundant": tuple(
            label for j, label in enumerate(constraints) if j not in fit.constraint_indices
        ),
        "multipliers": multipliers,
        "converged": fit.max_residual < 1e-6,
        "iterations": fit.solution.pass_count,
        "seed": resampling.seed,
        "_fit": fit,
        "_plain_fit": plain_fit,
        "_table": table,
        "_resampling": resampling,
    }
    estimate, stderr = fit.rescale_estimates(fit.weighted)
    plain_estimate, plain_stderr = plain_fit.rescale_estimates(plain_fit.plain)
    kernel_fields: dict[str, Any] = {
        "estimate": estimate,
        "stderr": stderr,
        "plain_estimate": plain_estimate,
        "plain_stderr": plain_stderr,
    }
    for array in (multipliers, *kernel_fields.values()):
        array.flags.writeable = False
    labels = tuple(term.label for term in fit.problem.kernels)
    if is_family:
        return UProcessResult(labels=labels, **kernel_fields, **base_fields)
    scalar_fields = {name: array.item() for name, array in kernel_fields.items()}
    return UStatisticResult(label=labels[0], **scalar_fields, **base_fields)


def _rescale_covariance(fit: LikelihoodFit, joint: JointEstimate) -> FloatArray:
    """Return the kernels' covariance matrix in the units of the data."""
    d = fit.constraint_count
    return joint.covariance[d:, d:] * np.outer(fit.layout.scale_factors, fit.layout.scale_factors)


def _validate_null_value(value: Any, shape: tuple[int, ...]) -> FloatArray:
    """Return a test's ``value`` as floats. It must be one number, or an array of ``shape``."""
    array = np.asarray(value)
    if array.dtype.kind not in "iuf" or array.shape not in ((), shape) or np.isnan(array).any():
        alternative = f", or {shape[0]} of them" if shape else ""
        raise ValueError(f"value must be a number{alternative}; got {value!r}")
    return array.astype(float)

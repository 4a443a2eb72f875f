"""The tests, intervals and diagnostics behind a `u_statistic` result, computed on first use."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from uproctest._utils import validation
from uproctest._utils.arrays import BoolArray, FloatArray
from uproctest.data.labels import ColumnEncoding, DesignLabels
from uproctest.data.prepare import PreparedTable
from uproctest.empirical_likelihood import methods
from uproctest.empirical_likelihood.bootstrap_t import BootstrapTTest, build_bootstrap_t_tests
from uproctest.empirical_likelihood.fit import (
    LikelihoodFit,
    compute_matrix_power,
    fit_by_enumeration,
)
from uproctest.empirical_likelihood.resampling import LikelihoodReplicates, bootstrap_tuples
from uproctest.empirical_likelihood.second_order import SecondOrderTerm, estimate_second_order_terms
from uproctest.inference import bootstrap, distributions
from uproctest.inference.bootstrap import ResamplingOptions

DEFAULT_METHOD = "bootstrap-t"
METHODS = (DEFAULT_METHOD, "profile", "el1", "el2", "el3", "an1", "an2")

type MeanTest = BootstrapTTest | methods.WaldTest | methods.LikelihoodRatioTest


class EstimateDiagnostics(NamedTuple):
    """What a summary states about a fit, besides the result's public attributes."""

    labels: DesignLabels
    column_encodings: list[tuple[str, ColumnEncoding]]  # with each column's name
    used_constraint_indices: list[int]  # the others are redundant
    kernel_count: int
    n_resamples: int
    max_sampling_share: float | None  # of a variance, due to sampling tuples; None if unsampled
    warnings: list[str]


@dataclass(frozen=True, eq=False, repr=False)
class EstimateInference:
    """Build and cache the tests of one fit."""

    fit: LikelihoodFit
    table: PreparedTable
    resampling: ResamplingOptions
    _test_cache: dict[tuple[str, bool], MeanTest] = field(default_factory=dict)

    @cached_property
    def bootstrap_t_tests(self) -> list[BootstrapTTest]:
        return build_bootstrap_t_tests(self.fit, self.resampling, self._second_order_terms)

    @property
    def is_degenerate(self) -> BoolArray:
        by_test = [bool(term and term.is_degenerate) for term in self._second_order_terms]
        return self.fit.has_zero_variance | by_test

    @property
    def contrast_labels(self) -> DesignLabels:
        """The labels, with a treatment only if the estimates are differences between its groups."""
        labels = self.table.labels
        return replace(labels, treatment=None) if self.fit.problem.treated is None else labels

    def list_warnings(self) -> list[str]:
        """Return one message for each cause of a standard error of 0."""
        fit = self.fit
        is_constant = fit.plain.tuple_covariance.diagonal()[fit.constraint_count :] == 0
        masks_by_reason = {
            "is degenerate: it has the same value for every tuple, so its standard error of 0 "
            "says nothing about the population": is_constant,
            "is fixed by the side information in this sample, so its standard error is 0 and its "
            "interval is a point": fit.has_zero_variance & ~is_constant,
        }
        messages = []
        for reason, mask in masks_by_reason.items():
            if labels := [fit.problem.kernels[j].label for j in np.flatnonzero(mask).tolist()]:
                label_list = f" ({'; '.join(labels[:4])}{'; ...' * (len(labels) > 4)})"
                messages.append(f"The kernel{label_list * (len(mask) > 1)} {reason}.")
        return messages

    def build_diagnostics(self) -> EstimateDiagnostics:
        fit, table = self.fit, self.table
        return EstimateDiagnostics(
            labels=self.contrast_labels,
            column_encodings=list(zip(table.names, table.encodings, strict=True)),
            used_constraint_indices=fit.constraint_indices,
            kernel_count=len(fit.problem.kernels),
            n_resamples=self.resampling.n_resamples,
            max_sampling_share=self._compute_max_sampling_share() if fit.tuples.sampled else None,
            warnings=self.list_warnings(),
        )

    def validate_method(self, method: str) -> None:
        validation.validate_choice("method", method, METHODS)
        if method not in (DEFAULT_METHOD, "an1"):
            self._require_iid_mean(method)

    def get_test(self, method: str, bootstrap: bool) -> MeanTest:
        """Return the test of the first kernel's mean, which is built on first use."""
        if (method, bootstrap) not in self._test_cache:
            self._test_cache[method, bootstrap] = self._build_test(method, bootstrap)
        return self._test_cache[method, bootstrap]

    def compute_band(
        self, alpha: float, simultaneous: bool = True
    ) -> tuple[FloatArray, FloatArray]:
        """Return each kernel's bootstrap-t interval at one critical normal score."""
        alpha = validation.validate_probability("alpha", alpha)
        if simultaneous:
            validation.validate_n_resamples(self.resampling.n_resamples, alpha)
        distribution = (
            self.sup_distribution if simultaneous else distributions.ChiSquareDistribution(1)
        )
        z = math.sqrt(distribution.compute_critical_value(alpha))
        low, high = np.transpose([test.invert_score(z) for test in self.bootstrap_t_tests])
        return low, high

    @cached_property
    def sup_distribution(self) -> distributions.NullDistribution:
        """The distribution of max z², by the jackknife multiplier bootstrap (Chen and Kato 2020).

        Given the data, its draws are normal with the jackknife covariance. The distribution of one
        z² is a lower bound, which Monte Carlo error could otherwise violate.
        """
        d = self.fit.constraint_count
        factor = compute_matrix_power(self.fit.weighted.covariance[d:, d:], 0.5)
        maxima = bootstrap.draw_normal_maxima(factor, self.resampling)
        return distributions.ConservativeDistribution(
            distributions.EmpiricalDistribution(maxima**2),
            distributions.ChiSquareDistribution(1),
            min_pvalue=0.0,
        )

    def _build_test(self, method: str, bootstrap: bool) -> MeanTest:
        if method == DEFAULT_METHOD:
            test = self.bootstrap_t_tests[0]
            return test if bootstrap else test._replace(draws=None)
        if method == "an1":
            return methods.build_published_test(method, self.fit, None)
        if method == "profile":
            resampling = self.resampling if bootstrap else None
            return methods.build_profile_test(self._enumerated_fit, resampling)
        replicates = self._replicates if bootstrap and method != "el1" else None
        return methods.build_published_test(method, self._enumerated_fit, replicates)

    def _require_iid_mean(self, method: str) -> None:
        """Raise unless the estimand is a kernel's mean over independent unweighted observations."""
        problem, labels = self.fit.problem, self.table.labels
        named_kernel = problem.kernels[0].named_kernel
        unsupported = {
            "weights": problem.weight is not None,
            "cluster": labels.clusters and not self.table.design.is_independent,
            "strata": labels.strata,
            "time": labels.time,
            "treatment": labels.treatment,
            "the Gini coefficient": named_kernel and named_kernel.is_relative,
        }
        if used := [option for option, is_used in unsupported.items() if is_used]:
            raise ValueError(
                f"method must be {DEFAULT_METHOD!r} or 'an1' with {' and '.join(used)}; got "
                f"{method!r}, which is for a kernel's mean over independent, unweighted "
                "observations"
            )

    @cached_property
    def _enumerated_fit(self) -> LikelihoodFit:
        """The fit by enumeration, because likelihood ratios need each tuple's value."""
        return fit_by_enumeration(self.fit.problem) if self.fit.uses_sorting else self.fit

    @cached_property
    def _replicates(self) -> LikelihoodReplicates | None:
        return bootstrap_tuples(self._enumerated_fit, self.resampling)

    @cached_property
    def _second_order_terms(self) -> list[SecondOrderTerm | None]:
        return estimate_second_order_terms(self.fit, self.resampling)

    def _compute_max_sampling_share(self) -> float:
        """Return the largest share of an estimate's variance that is due to sampling tuples."""
        fit = self.fit
        has_variance = ~fit.has_zero_variance
        tuple_variance, total_variance = (
            covariance.diagonal()[fit.constraint_count :][has_variance]
            for covariance in (fit.weighted.tuple_covariance, fit.weighted.covariance)
        )
        return (tuple_variance / total_variance).max(initial=0) / fit.tuples.size

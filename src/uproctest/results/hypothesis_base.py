"""The base class of the results of shape tests and confirmations."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from uproctest.data.labels import SampleLabels
from uproctest.results.base import BaseResult
from uproctest.results.hypothesis import Hypothesis
from uproctest.results.sampling import describe_dependence, describe_sampling_design


@dataclass(frozen=True, eq=False, repr=False)
class BaseTestResult(BaseResult):
    """The statistic and p-value of a test, with its hypothesis and the labels of its data."""

    statistic: float
    pvalue: float
    alpha: float
    seed: int
    hypothesis: Hypothesis
    labels: SampleLabels

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({self.hypothesis.title!r}, statistic={self.statistic:.3f}, "
            f"pvalue={self.pvalue:.4f}, reject={self.reject}, nobs={self.nobs})"
        )

    @property
    def reject(self) -> bool:
        """Whether ``pvalue <= alpha``."""
        return self.pvalue <= self.alpha

    @property
    def nobs(self) -> int:
        """The number of observations used."""
        return self.labels.nobs

    @property
    def n_dropped(self) -> int:
        """The number of observations dropped."""
        return self.labels.n_dropped

    @property
    def n_clusters(self) -> int | None:
        """The number of clusters; None without ``cluster=``."""
        return self.labels.n_clusters

    @property
    def method(self) -> str:
        """One of "mean", "sign", "quantile", "threshold", "user", "density" and "instrument"."""
        return self.hypothesis.method

    @property
    def null(self) -> str:
        """The null hypothesis in words."""
        return self.hypothesis.format_null(self.labels)

    def to_series(self) -> pd.Series:
        """Return the specification and the outcome as one row, for tables of many tests.

        Returns
        -------
        pandas.Series
            The variables, the null, the sampling design, the statistic and the p-value.
        """
        labels = self.labels
        numeric_controls = [name for name in labels.controls if name not in labels.effects]
        common_fields = {
            "y": labels.y,
            "x": ", ".join(labels.x),
            "null": self.hypothesis.shape or self.null,
            "method": self.method,
            "quantile": ", ".join(f"{level:g}" for level in self.hypothesis.quantiles) or None,
            "treatment": labels.treatment and labels.treatment.name,
            "treated": labels.treatment and str(labels.treatment.treated),
            "by": ", ".join(labels.by) or None,
            "controls": ", ".join(numeric_controls) or None,
            "fixed_effects": ", ".join(labels.effects) or None,
            "adjustment": labels.adjustment,
            "weights": labels.weights,
            "dependence": describe_dependence(labels),
            "nobs": self.nobs,
            "n_clusters": self.n_clusters,
            "statistic": self.statistic,
            "pvalue": self.pvalue,
            "reject": self.reject,
        }
        return pd.Series(
            common_fields | self._build_extra_fields() | {"alpha": self.alpha, "seed": self.seed}
        )

    def _list_table_columns(self, names: Mapping[str, str]) -> dict[str, dict[str, Any]]:
        renamed = replace(self, labels=self.labels.rename_variables(names))
        design = {"design": describe_sampling_design(renamed.labels)}
        return {"": dict(renamed.to_series()) | design | renamed._describe_strongest_violation()}

    def _describe_strongest_violation(self) -> dict[str, str]:
        """Return its location and size, as fields of `table`; none if there is no violation."""
        return {}

    @abstractmethod
    def _build_extra_fields(self) -> dict[str, Any]:
        """Return the fields of `to_series` that are specific to the subclass."""

"""The base class of all results, and the only link from a result to its renderers."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

lazy from statsmodels.iolib.summary import Summary

from uproctest.reporting.plot_records import PlotRecord
from uproctest.reporting.table_records import SummaryRecord
lazy from uproctest.reporting.figure import DrawnPlot, draw_plot
lazy from uproctest.reporting.summary import EscapedSummary


@dataclass(frozen=True, eq=False, repr=False)
class BaseResult(ABC):
    """An immutable result that can be summarized and plotted.

    A subclass builds the records. Its public ``plot``, and its ``summary`` if that has options,
    document their own parameters and call `_draw_plot` and `_render_summary`.
    """

    def summary(self) -> Summary:
        """Summarize the result.

        Returns
        -------
        statsmodels.iolib.summary.Summary
            Print it, or call ``as_html()`` or ``as_latex()``.
        """
        return self._render_summary()

    def _repr_html_(self) -> str:
        """Display the summary in a notebook."""
        return self.summary().as_html()

    @abstractmethod
    def _list_table_columns(self, names: Mapping[str, str]) -> dict[str, dict[str, Any]]:
        """Return the fields of each column of `table`, with the variables renamed by ``names``.

        The key is the suffix of the column's heading; it is empty if there is one column.
        """

    @abstractmethod
    def plot(self) -> Any:
        """Plot the result."""

    @abstractmethod
    def _build_summary(self, *args: Any, **kwargs: Any) -> SummaryRecord: ...

    @abstractmethod
    def _build_plot(self, *args: Any, **kwargs: Any) -> PlotRecord: ...

    def _render_summary(self, **options: Any) -> Summary:
        return EscapedSummary(self._build_summary(**options))

    def _draw_plot(self, ax: Any, **options: Any) -> DrawnPlot:
        return draw_plot(self._build_plot(**options), ax)

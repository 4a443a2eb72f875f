"""The entry point that sets results side by side."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from uproctest.results.base import BaseResult
from uproctest.results.table import ResultTable


def table(
    results: Mapping[Any, BaseResult] | Sequence[BaseResult],
    labels: Mapping[str, str] | None = None,
) -> ResultTable:
    """Tabulate results side by side, like the columns of a regression table.

    Parameters
    ----------
    results : dict or list
        A dict from headings to results, or a list, whose columns are headed (1), (2), ... They
        may come from any test, `shape_map`, `fit_shape`, `confirm_monotonicity` or `u_statistic`.
        A family of kernels has a column for each, with simultaneous confidence intervals.
    labels : dict, optional
        The text to show for each variable or term of a formula, such as ``{"lwage": "Log wage"}``.
        Unused keys are ignored.

    Returns
    -------
    ResultTable
        With ``as_text()``, ``as_html()``, ``as_latex()`` and ``to_frame()``.

    References
    ----------
    Fear, S. Publication quality tables in LaTeX. The manual of the booktabs package.

    Examples
    --------
    >>> import numpy as np
    >>> import uproctest as up
    >>> rng = np.random.default_rng(0)
    >>> x, y = rng.random((2, 300))
    >>> tests = {"Rises": up.test_monotonicity(x, y), "Convex": up.test_convexity(x, y)}
    >>> up.table(tests).to_frame().loc["Null"].tolist()
    ['increasing', 'convex']
    """
    if isinstance(results, list | tuple):
        results = {f"({number})": result for number, result in enumerate(results, 1)}
    if not isinstance(results, Mapping):
        raise TypeError(
            f"results must be a dict or a list of results; got {type(results).__name__}"
        )
    if not results:
        raise ValueError("results must contain at least one result; got none")
    if not isinstance(labels, Mapping | None):
        raise TypeError(f"labels must be a dict from names to text; got {labels!r}")
    names = {str(name): str(text) for name, text in (labels or {}).items()}
    headings, columns = [], []
    for heading, result in results.items():
        if not isinstance(result, BaseResult):
            raise TypeError(
                "results must come from functions of uproctest; got "
                f"{type(result).__name__} for {heading!r}"
            )
        for suffix, fields in result._list_table_columns(names).items():
            headings.append(f"{heading}{suffix}" if suffix else heading)
            columns.append(pd.Series(fields, dtype=object))
    index = pd.Index(headings, tupleize_cols=False)
    return ResultTable(pd.concat(columns, axis=1).set_axis(index, axis=1))

"""Predefined side information for `u_statistic`."""

import datetime
import math
import numbers
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from uproctest._utils import docstrings, validation

__all__ = ["Constraint", "mean", "median", "quantile", "symmetric", "variance"]

_SHARED_ENTRIES = """
column : int or str
    The position or the name of a column of the data. An integer that could be either is a
    position.
"""


@dataclass(frozen=True)
class Constraint:
    """One known fact about one column. Make it with the functions of this module."""

    kind: str
    value: Any
    column: int | str
    level: float = 0.0  # a quantile's probability, or a distance from the center


@docstrings.document_parameters(_SHARED_ENTRIES)
def mean(value: Any, column: int | str = 0) -> Constraint:
    """State the population mean of a column.

    Parameters
    ----------
    value : scalar
        The known mean: a number, date, duration or category, like the values of the column.

    Returns
    -------
    Constraint
        A value for the ``side`` argument of `u_statistic`.
    """
    return Constraint("mean", _validate_location("value", value), column)


@docstrings.document_parameters(_SHARED_ENTRIES)
def median(value: Any, column: int | str = 0) -> Constraint:
    """State that half of the population lies at or below ``value``.

    This is not true of a median that is a mass point; give `quantile` the exact share there.

    Parameters
    ----------
    value : scalar
        The known median: a number, date, duration or category, like the values of the column.

    Returns
    -------
    Constraint
        A value for the ``side`` argument of `u_statistic`.
    """
    return quantile(0.5, value, column)


@docstrings.document_parameters(_SHARED_ENTRIES)
def quantile(q: float, value: Any, column: int | str = 0) -> Constraint:
    """State that a share ``q`` of the population lies at or below ``value``.

    Parameters
    ----------
    q : float
        The probability, strictly between 0 and 1.
    value : scalar
        The known quantile: a number, date, duration or category, like the values of the column.

    Returns
    -------
    Constraint
        A value for the ``side`` argument of `u_statistic`.
    """
    return Constraint(
        "quantile",
        _validate_location("value", value),
        column,
        validation.validate_probability("q", q),
    )


@docstrings.document_parameters(_SHARED_ENTRIES)
def variance(value: float, column: int | str = 0) -> Constraint:
    """State the population variance of a column, whose mean need not be known.

    Parameters
    ----------
    value : float
        The known variance, which must be positive.

    Returns
    -------
    Constraint
        A value for the ``side`` argument of `u_statistic`.
    """
    if not _is_finite(value) or value <= 0:
        raise ValueError(f"value must be a positive, finite variance; got {value!r}")
    return Constraint("variance", float(value), column)


@docstrings.document_parameters(_SHARED_ENTRIES)
def symmetric(
    center: Any, distances: float | Iterable[float], column: int | str = 0
) -> list[Constraint]:
    """State that a column has equal tail probabilities on both sides of ``center``.

    Parameters
    ----------
    center : scalar
        The known center: a number, date, duration or category, like the values of the column.
    distances : float or iterable of float
        Non-negative distances d, at each of which P(X <= center - d) = P(X >= center + d).

    Returns
    -------
    list of Constraint
        One for each distance. The list is a value for the ``side`` argument of `u_statistic`.
    """
    distance_list = list(distances) if isinstance(distances, Iterable) else [distances]
    if not distance_list or not all(
        _is_finite(distance) and distance >= 0 for distance in distance_list
    ):
        raise ValueError(f"distances must be one or more non-negative numbers; got {distances!r}")
    center = _validate_location("center", center)
    return [Constraint("symmetric", center, column, float(distance)) for distance in distance_list]


def _is_finite(value: Any) -> bool:
    return isinstance(value, numbers.Real | Decimal) and math.isfinite(value)


def _validate_location(name: str, value: Any) -> Any:
    """Require a finite number, or a date, duration or category, which the data will encode."""
    time_types = datetime.date | datetime.timedelta | np.datetime64 | np.timedelta64 | pd.Period
    if isinstance(value, str | pd.Interval | time_types):
        return value
    if not _is_finite(value):
        raise ValueError(f"{name} must be a finite number, a date or a category; got {value!r}")
    return value if isinstance(value, int | np.integer) else float(value)

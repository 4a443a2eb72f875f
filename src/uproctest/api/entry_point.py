"""What each public shape function accepts, declared once for its validation and its docstring."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from uproctest._utils import docstrings
from uproctest.api import parameter_docs

DEFAULT_CALIBRATION_ONLY = ("multiscale",)
BOOTSTRAP_CALIBRATIONS = (*DEFAULT_CALIBRATION_ONLY, "jmb")
ALL_CALIBRATIONS = (*BOOTSTRAP_CALIBRATIONS, "permutation")
MAX_COVARIATES = 3


class Capabilities(NamedTuple):
    """The limits of an entry point that its parameter list cannot express."""

    calibrations: tuple[str, ...] = BOOTSTRAP_CALIBRATIONS
    max_covariates: int = 1  # columns of x
    x_may_be_time: bool = True  # whether dates or even spacing in x make the data a series


def declare_entry_point[F: Callable[..., Any]](
    capabilities: Capabilities, extra_entries: str = ""
) -> Callable[[F], F]:
    """Return a decorator that records ``capabilities`` and documents the shared parameters.

    ``extra_entries`` are numpydoc entries that only some functions share. The decorator returns
    the function itself, with its signature unchanged.
    """

    def annotate_function(function: F) -> F:
        # Without __test__, pytest collects a test_* function that a user's test module imports.
        vars(function).update(_capabilities=capabilities, __test__=False)
        names = inspect.signature(function).parameters
        entries = (
            parameter_docs.SHARED_ENTRIES
            + parameter_docs.format_x_entry(names, capabilities.max_covariates)
            + parameter_docs.format_calibration_entry(names, capabilities.calibrations)
            + extra_entries
        )
        return docstrings.document_parameters(entries)(function)

    return annotate_function


def get_capabilities(entry_point: Callable[..., Any]) -> Capabilities:
    return vars(entry_point)["_capabilities"]

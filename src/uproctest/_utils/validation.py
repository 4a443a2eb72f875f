"""Validation of scalar options. Every error names the argument, the rule and the value."""

import numbers
import os
import sys
import warnings
from collections.abc import Collection, Sequence
from decimal import Decimal
from types import FrameType
from typing import Any

import numpy as np

type RandomState = (
    int
    | Sequence[int]
    | np.random.Generator
    | np.random.SeedSequence
    | np.random.RandomState
    | None
)

MAX_RESAMPLES = 10**7
CALLING_PACKAGES = ("uproctest", "pandas", "polars", "narwhals")
PACKAGE_DIRECTORY = os.path.dirname(os.path.dirname(__file__)) + os.sep


def find_caller_frame() -> FrameType:
    """Return the innermost stack frame outside this package, and outside a ``pipe`` method."""
    frame = sys._getframe(1)
    while (
        frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in CALLING_PACKAGES
    ):
        frame = frame.f_back
    return frame


def emit_warning(message: str, category: type[Warning] = UserWarning) -> None:
    """Emit a warning that is attributed to the innermost caller outside this package."""
    warnings.warn(message, category, skip_file_prefixes=(PACKAGE_DIRECTORY,))


def validate_choice(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}")
    return value


def validate_probability(name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real | Decimal) or not 0 < float(value) < 1:
        raise ValueError(f"{name} must be a number strictly between 0 and 1; got {value!r}")
    return float(value)


def validate_integer(name: str, value: Any, minimum: int, maximum: int) -> int:
    """Return ``value`` as an int within the inclusive bounds. Integral floats are accepted."""
    is_integral = _is_integer(value) or (
        isinstance(value, float | np.floating) and value.is_integer()
    )
    if not is_integral or not minimum <= value <= maximum:
        raise ValueError(
            f"{name} must be an integer from {minimum:,} to {maximum:,}; got {value!r}"
        )
    return int(value)


def validate_n_resamples(value: Any, alpha: float) -> int:
    """Return ``n_resamples``, if the smallest attainable p-value is at most ``alpha``."""
    n_resamples = validate_integer("n_resamples", value, 1, MAX_RESAMPLES)
    if (min_alpha := 1 / (MAX_RESAMPLES + 1)) > alpha:
        raise ValueError(
            f"alpha must be at least {min_alpha:.0e}, the smallest p-value that resampling can "
            f"give; got {alpha:g}"
        )
    if 1 / (n_resamples + 1) > alpha:
        raise ValueError(
            f"n_resamples must be at least {int(np.ceil(1 / alpha)) - 1:,} "
            f"for a p-value to reach alpha={alpha:g}; got {value!r}"
        )
    return n_resamples


def validate_n_jobs(value: Any) -> int | None:
    if value is None:
        return None
    if not _is_integer(value) or value == 0:
        raise ValueError(
            f"n_jobs must be None or a non-zero integer (-1 for all cores); got {value!r}"
        )
    return int(value)


def resolve_seed(rng: Any) -> int:
    """Reduce ``rng`` to an integer seed that reproduces the result when passed as ``rng``."""
    if _is_integer(rng) and rng >= 0:
        return int(rng)
    generator_types = (np.random.Generator, np.random.SeedSequence, np.random.BitGenerator)
    if isinstance(rng, np.random.RandomState):
        return int(rng.randint(2**31 - 1))
    is_sequence = isinstance(rng, list | tuple | range) or (
        isinstance(rng, np.ndarray) and rng.ndim == 1
    )
    is_entropy = (
        is_sequence and len(rng) > 0 and all(_is_integer(item) and item >= 0 for item in rng)
    )
    if rng is None or is_entropy or isinstance(rng, generator_types):
        # Below 2**53, so that a float64 column stores the seed exactly.
        return int(np.random.default_rng(rng).integers(2**48))
    raise ValueError(
        "rng must be None, a non-negative integer, a sequence of them or a "
        f"numpy.random.Generator; got {rng!r}"
    )


def _is_integer(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)

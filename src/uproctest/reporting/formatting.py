"""Format values, p-values and intervals."""

from typing import Any

import numpy as np
import pandas as pd

MAX_DIGITS = 12  # significant digits; further ones may be rounding error


def format_percent(fraction: float) -> str:
    return f"{100 * fraction:g}%"


def format_pvalue(value: float, n_resamples: float = np.inf) -> str:
    """Round to three decimals. Below those, or at the least that the draws allow, give a bound."""
    if value < 0.001:
        return "<0.001"
    if value <= 1 / (n_resamples + 1):
        return f"≤{np.ceil(round(1000 * value, 6)) / 1000:.3f}"
    return f"{value + 1e-12:.3f}"  # a tie rounds up, so 0.0505 does not read as 0.050


def format_pvalue_clause(value: float, n_resamples: float = np.inf) -> str:
    """Return a clause such as "p = 0.025" or "p < 0.001"."""
    text = format_pvalue(value, n_resamples)
    return f"p {text[0]} {text[1:]}" if text[0] in "<≤" else f"p = {text}"


def format_value(value: Any, digits: int = 4) -> str:
    """Format a number (to ``digits`` significant digits), time or category, or a tuple of them."""
    if isinstance(value, tuple):
        return ", ".join(format_value(item, digits) for item in value)
    if isinstance(value, pd.Timestamp):
        return str(value.date() if value == value.normalize() else value)
    if not isinstance(value, float | np.floating):
        return str(value)
    if 10**digits - 0.5 <= abs(float(value)) < 1e12:
        return f"{value:,.0f}"
    return f"{value:z.{digits}g}"


def format_interval(low: Any, high: Any, digits: int = 4) -> str:
    """Format an interval with enough digits to distinguish its endpoints, or else as one value."""
    low_text, high_text = (format_in_interval(end, low, high, digits) for end in (low, high))
    if low_text == high_text:
        return "none" if low != low else low_text
    match low_text == "-inf", high_text == "inf":
        case True, True:
            return "unbounded"
        case True, False:
            return f"below {high_text}"
        case False, True:
            return f"above {low_text}"
    return f"{low_text} to {high_text}"


def format_in_interval(value: Any, low: Any, high: Any, digits: int = 4) -> str:
    """Format ``value`` with enough precision to resolve the interval from ``low`` to ``high``."""
    if isinstance(low, pd.Timestamp) and high - low > pd.Timedelta(days=30):
        return str(value.date())
    if isinstance(low, float) and 0 < high - low < np.inf:
        needed_digits = int(np.log10(max(abs(low), abs(high)) / (high - low))) + 3
        if needed_digits <= MAX_DIGITS:
            digits = max(digits, needed_digits)
    return format_value(value, digits)

"""The rounding of p-values and intervals."""

import numpy as np
import pytest

from uproctest.reporting.formatting import format_interval, format_pvalue_clause


@pytest.mark.parametrize(
    ("pvalue", "n_resamples", "expected"),
    [
        (0.0005, 1999, "p < 0.001"),
        (0.005, 199, "p ≤ 0.005"),
        (1 / 301, 300, "p ≤ 0.004"),
        (0.0505, 1999, "p = 0.051"),
        (1.0, 1999, "p = 1.000"),
    ],
)
def test_least_pvalue_is_a_bound(pvalue, n_resamples, expected):
    assert format_pvalue_clause(pvalue, n_resamples) == expected


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [
        (-482.000000000003, -482.0, "-482"),
        (1000.01, 1000.02, "1000.01 to 1000.02"),
        (999.7, 12345.6, "1,000 to 12,346"),
        (-np.inf, -0.5, "below -0.5"),
        (-np.inf, np.inf, "unbounded"),
    ],
)
def test_interval_has_the_digits_that_it_needs(low, high, expected):
    assert format_interval(low, high, 3) == expected

"""Do returns rise with momentum, and with book-to-market? A wide table of monthly returns.

The portfolios are Kenneth French's, from the linearmodels package.
"""

from linearmodels.datasets import french

import uproctest as up

returns = french.load().set_index("dates")

# A column for each quintile and a row for each month. The dated index orders the rows in time.
value = returns[["S1V1", "S1V3", "S1V5"]]
print(up.test_monotonicity([1, 3, 5], value, method="mean", rng=0).summary(), end="\n\n")

# Not rejecting a rise does not show one. Rejecting a fall does.
momentum = returns[["S5M1", "S5M3", "S5M5"]]
decreasing = up.test_monotonicity([1, 3, 5], momentum, method="mean", direction="decreasing", rng=0)
print(decreasing.summary())

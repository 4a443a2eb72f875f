"""Did the Nile's yearly flow ever fall? The data come with statsmodels. Saves trend.png."""

import statsmodels.api as sm

import uproctest as up

nile = sm.datasets.nile.load_pandas().data

# The years are evenly spaced, with one row each, so the test allows for serial dependence.
result = up.test_monotonicity("year", "volume", data=nile, method="mean", rng=0)
print(result.summary())
result.plot().savefig("trend.png", dpi=110)

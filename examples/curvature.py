"""Is income concave in age? Is food spending linear in income? Saves curvature.png."""

from statsmodels.datasets import anes96, engel

import uproctest as up

voters = anes96.load_pandas().data
concave = up.test_concavity("age", "income", data=voters, rng=0)
convex = up.test_convexity("age", "income", data=voters, rng=0)
linear = up.test_linearity("income", "foodexp", data=engel.load_pandas().data, rng=0)
print(concave.summary(), convex.summary(), linear.summary(), sep="\n\n")

convex.plot().savefig("curvature.png", dpi=110)

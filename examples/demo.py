"""Two questions of monotonicity, on data that ships with statsmodels. Saves demo.png."""

from statsmodels.datasets import anes96, engel

import uproctest as up

# The 1996 American National Election Study: income is a bracket from 1 to 24.
voters = anes96.load_pandas().data
print(f"Spearman's rank correlation: {voters.age.corr(voters.income, method='spearman'):.3f}\n")

increasing = up.test_monotonicity("age", "income", data=voters, rng=0)
decreasing = up.test_monotonicity("age", "income", data=voters, direction="decreasing", rng=0)
print(increasing.summary(), decreasing.summary(), sep="\n\n", end="\n\n")

# Engel's Belgian households of 1857.
food = up.test_monotonicity("income", "foodexp", data=engel.load_pandas().data, rng=0)
print(food.summary())

increasing.plot().savefig("demo.png", dpi=110)
print("\nSaved demo.png")

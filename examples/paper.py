"""Engel's law, from a DataFrame to a table and a figure. Saves engel.tex and engel.png."""

from pathlib import Path

from statsmodels.datasets import engel

import uproctest as up

households = engel.load_pandas().data
households["food share"] = households.foodexp / households.income
options = {"data": households, "rng": 0}

# Spending on food rises with income, ever more slowly, and so its share falls.
fit = up.fit_shape("foodexp ~ income", shape=["increasing", "concave"], **options)
decreasing = up.confirm_monotonicity(
    "`food share` ~ income", direction="decreasing", steps=3, **options
)
share_map = up.shape_map("`food share` ~ income", method="mean", **options)
print(fit.summary(), decreasing.summary(), share_map.verdict, sep="\n\n", end="\n\n")

results = up.table([fit, decreasing, share_map])
print(results)
Path("engel.tex").write_text(results.as_latex())
fit.plot().savefig("engel.png", dpi=110)

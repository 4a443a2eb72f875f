"""Is a simulated production function concave in two inputs? Saves two_covariates.png."""

import numpy as np
import pandas as pd

import uproctest as up

rng = np.random.default_rng(0)
plants = pd.DataFrame(rng.uniform(1, 10, (800, 2)), columns=["capital", "labour"])
plants["output"] = (plants.capital * plants.labour) ** 0.4 + rng.normal(0, 0.15, 800)
print(up.test_concavity(["capital", "labour"], "output", data=plants, rng=0), end="\n\n")

# Now plants near one mix of inputs do badly.
plants["output"] -= 1.2 * np.exp(-((plants.capital - 7) ** 2 + (plants.labour - 4) ** 2) / 2)
result = up.test_concavity(["capital", "labour"], "output", data=plants, rng=0)
print(result.summary())

result.plot().savefig("two_covariates.png", dpi=110)

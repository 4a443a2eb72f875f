"""Does the whole distribution of earnings move up with x? Saves stochastic.png.

The data are the Current Population Survey sample in the causaldata package.
"""

from causaldata import cps_mixtape

import uproctest as up

cps = cps_mixtape.load_pandas().data
past = up.test_stochastic_monotonicity("re75", "re78", data=cps, rng=0)
age = up.test_stochastic_monotonicity("age", "re78", data=cps, rng=0)
print(past.summary(), age.summary(), sep="\n\n")

age.plot().savefig("stochastic.png", dpi=110)

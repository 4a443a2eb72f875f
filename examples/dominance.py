"""Did job training improve the whole distribution of earnings? Saves dominance.png.

The data are the National Supported Work experiment in the causaldata package.
"""

from causaldata import nsw_mixtape

import uproctest as up

nsw = nsw_mixtape.load_pandas().data
trained, untrained = (
    up.test_dominance("re78", "treat", dominant=group, data=nsw, rng=0) for group in (1, 0)
)
print(up.table({"Training helps": trained, "Training harms": untrained}))
print(untrained.summary())

untrained.plot().savefig("dominance.png", dpi=110)

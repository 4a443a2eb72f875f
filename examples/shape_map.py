"""Where does income rise with age, and where does it turn? Saves shape_map.png."""

from statsmodels.datasets import anes96

import uproctest as up

result = up.shape_map("age", "income", data=anes96.load_pandas().data, rng=0)
print(result.summary())
print(result.turning_points)

result.plot().savefig("shape_map.png", dpi=110)

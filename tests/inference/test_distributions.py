"""P-values and critical values agree."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from uproctest.inference.distributions import EmpiricalDistribution


@given(
    st.lists(st.integers(0, 9), min_size=1, max_size=60), st.integers(0, 10), st.floats(0.01, 0.99)
)
def test_pvalues_and_critical_values_agree(draws, statistic, alpha):
    draws = np.array(draws, float)
    pvalue = EmpiricalDistribution(draws).compute_pvalues(statistic)
    assert pvalue == (1 + np.sum(draws >= statistic)) / (1 + len(draws))
    assert (pvalue <= alpha) == (
        statistic > EmpiricalDistribution(draws).compute_critical_value(alpha)
    )

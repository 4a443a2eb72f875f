"""Rounding error in a first stage must not change a statistic."""

import numpy as np
import pandas as pd
import pytest

import uproctest as up


@pytest.mark.parametrize("has_level_control", [False, True])
def test_shift_of_y_keeps_statistic_with_fixed_effects(has_level_control):
    rng = np.random.default_rng(0)
    level = rng.integers(8, size=400)
    x = rng.random(400) + level / 8
    y = rng.normal(size=8)[level] + rng.normal(size=400) * (1 + level / 4)
    controls = pd.DataFrame({"level": pd.Categorical(level)})
    if has_level_control:
        controls["constant_in_level"] = rng.normal(size=8)[level]
    first, second = (up.test_monotonicity(x, y + c, controls=controls, rng=0) for c in (0, 0.1))
    assert first.cells["zvalue"].to_numpy() == pytest.approx(second.cells["zvalue"], abs=1e-7)

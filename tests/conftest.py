import importlib
import pkgutil

import matplotlib
import numpy as np
import pytest
from hypothesis import settings

import uproctest

# Hypothesis also draws constants from the imported source. With every module imported first, its
# examples do not depend on which tests a worker has already run.
for module in pkgutil.walk_packages(uproctest.__path__, "uproctest."):
    importlib.import_module(module.name)

matplotlib.use("Agg")
settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def pytest_collection_modifyitems(items):
    """Run the tests that start other processes last, when those find the compiled code cached."""
    items.sort(key=lambda item: item.path.name == "test_runtime.py")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def dip(rng):
    """Return x and y, where E[y | x] decreases for x from 0.35 to 0.5."""
    x = rng.random(300)
    return x, x - 0.6 * np.exp(-100 * (x - 0.5) ** 2) + 0.1 * rng.normal(size=300)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    from matplotlib import pyplot

    pyplot.close("all")

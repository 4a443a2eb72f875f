"""Shape tests by local U-processes, and U-statistics with side information."""

from uproctest import side
from uproctest.api.confirmation import confirm_monotonicity
from uproctest.api.curvature import test_concavity, test_convexity, test_linearity
from uproctest.api.distribution_tests import test_density, test_dominance
from uproctest.api.estimation import u_statistic
from uproctest.api.fitting import fit_shape
from uproctest.api.hypotheses import Bound
from uproctest.api.instrument import test_instrument
from uproctest.api.monotonicity import shape_map, test_monotonicity, test_stochastic_monotonicity
from uproctest.api.shape_tests import test_shape
from uproctest.api.tables import table
from uproctest.api.user_kernel import local_u_test
from uproctest.empirical_likelihood.fit import ConvexHullError
from uproctest.empirical_likelihood.methods import EmptyIntervalError
from uproctest.exceptions import ThinWindowsWarning
from uproctest.results.confirmation import Confirmation
from uproctest.results.distribution import DensityResult, DominanceResult, InstrumentResult
from uproctest.results.estimate import UProcessResult, UStatisticResult
from uproctest.results.estimate_base import DegenerateKernelWarning
from uproctest.results.fit import ShapeFit
from uproctest.results.shape import ShapeMap, ShapeResult
from uproctest.results.table import ResultTable

__version__ = "0.3.0"

__all__ = [
    "Bound",
    "Confirmation",
    "ConvexHullError",
    "DegenerateKernelWarning",
    "DensityResult",
    "DominanceResult",
    "EmptyIntervalError",
    "InstrumentResult",
    "ResultTable",
    "ShapeFit",
    "ShapeMap",
    "ShapeResult",
    "ThinWindowsWarning",
    "UProcessResult",
    "UStatisticResult",
    "confirm_monotonicity",
    "fit_shape",
    "local_u_test",
    "shape_map",
    "side",
    "table",
    "test_concavity",
    "test_convexity",
    "test_density",
    "test_dominance",
    "test_instrument",
    "test_linearity",
    "test_monotonicity",
    "test_shape",
    "test_stochastic_monotonicity",
    "u_statistic",
]

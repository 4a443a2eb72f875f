"""The additive scale penalty of Dümbgen and Spokoiny (2001), with a finite-sample term."""

import numpy as np

from uproctest import constants
from uproctest._utils.arrays import FloatArray
from uproctest.process.local import LocalProcess


def compute_scale_penalties(process: LocalProcess) -> FloatArray:
    """Return √(2 log(1/S)) + 24/k′ for each cell, to subtract from its z and from its draws.

    S is the window's effective share of the sample: small windows are many, and would otherwise
    set the critical value. k′ is its effective number of independent observations: where that is
    small, a window has little power in any case. At a threshold or a quantile with a share p of the
    window below it, 24/k′ is multiplied by (1 - 2p)² / 4p(1 - p), a quarter of the indicator's
    squared skewness: in a small window, only a central threshold can show a violation.
    """
    cells, components = process.cells, process.variance_components
    unit_count = constants.UNIFORM_DESIGN_KURTOSIS / components.inverse_unit_count
    effective_count = np.maximum(np.minimum(cells.nobs, unit_count), 1e-9)
    balance = np.maximum(process.null_moments.relative_bernoulli_variance, 1e-9)
    tail_factor = np.where(np.isnan(cells.level), 1, 1 / balance - 1)
    multiplicity_term = np.sqrt(2 * np.log(np.maximum(process.nobs / cells.effective_size, 1)))
    return multiplicity_term + constants.FINITE_SAMPLE_PENALTY * tail_factor / effective_count

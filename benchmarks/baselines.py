"""Other tests of the null that y is increasing in x. Each maps (data, rng) to a rejection."""

import contextlib
import io
import warnings

import numpy as np

N_RESAMPLES = 999
ALPHA = 0.05
SELECTION_LEVEL = 0.01
GUMBEL_CRITICAL_VALUES = {50: 3.03412, 100: 3.05099, 200: 3.07254, 500: 3.10625}


def _sort_by_x(data):
    order = np.argsort(data["x"])
    return data["x"][order], data["y"][order]


def _compute_kernel_weights(x, centers, bandwidth):
    return np.maximum(1 - ((x - centers[:, None]) / bandwidth) ** 2, 0)


def _compute_signed_weight_sums(w):
    """Return Σ_j w_j sign(x_j - x_i) for each observation i of sorted, untied x."""
    left = np.cumsum(w, axis=1) - w
    return w.sum(axis=1, keepdims=True) - w - 2 * left


def run_chetverikov_test(data, rng, local=False):
    """The step-down test of Chetverikov (2019), with k = 0 and Rice's estimate of the noise.

    Windows are centred at every x. Half-widths halve from half the range of x down to
    0.4 (log n / n)^(1/3) times that. ``local`` lets the noise vary with x.
    """
    x, y = _sort_by_x(data)
    n = len(x)
    bandwidth_count = int(-np.log2(0.4 * (np.log(n) / n) ** (1 / 3))) + 1
    w = np.vstack(
        [_compute_kernel_weights(x, x, np.ptp(x) / 2 ** (k + 1)) for k in range(bandwidth_count)]
    )
    scores = w * _compute_signed_weight_sums(w)
    rice_terms = np.diff(y) ** 2 / 2
    sigma = np.full(n, np.sqrt(rice_terms.mean()))
    if local:
        is_neighbor = (
            np.abs(x[:, None] - x[:-1]) <= np.ptp(x) * np.sqrt(np.log(n)) / n ** (1 / 3) / 2
        )
        sigma = np.sqrt(is_neighbor @ rice_terms / np.maximum(is_neighbor.sum(axis=1), 1))
    stderr = np.linalg.norm(scores * sigma, axis=1)
    scores = scores[stderr > 0] / stderr[stderr > 0, None]
    z = scores @ y
    draws = (scores * sigma).astype(np.float32) @ rng.standard_normal((n, N_RESAMPLES), np.float32)

    def compute_critical_value(selected, level):
        return np.quantile(draws[selected].max(axis=0), 1 - level) if selected.any() else np.inf

    selected = np.ones(len(z), bool)
    plug_in = compute_critical_value(selected, SELECTION_LEVEL)
    while not np.array_equal(
        selected,
        reselected := selected & (z > -plug_in - compute_critical_value(selected, SELECTION_LEVEL)),
    ):
        selected = reselected
    return z.max() > compute_critical_value(selected, ALPHA)


def run_gumbel_test(data, rng):
    """The test of Ghosal, Sen and van der Vaart (2000), with x scaled to the unit interval."""
    x, y = _sort_by_x(data)
    n = len(x)
    w = _compute_kernel_weights((x - x[0]) / np.ptp(x), np.linspace(0.05, 0.95, 91), 0.5 * n**-0.2)
    discordant = -np.sign(x - x[:, None]) * np.sign(y - y[:, None])
    u = np.sum((w @ discordant) * w, axis=1) / (n * (n - 1))
    other_squared_weights = np.sum(w**2, axis=1, keepdims=True) - w**2
    variance = (
        4
        / 3
        * np.sum(w**2 * (_compute_signed_weight_sums(w) ** 2 - other_squared_weights), axis=1)
        / (n * (n - 1) * (n - 2))
    )
    usable = variance > 0
    return np.max(np.sqrt(n) * u[usable] / np.sqrt(variance[usable])) > GUMBEL_CRITICAL_VALUES[n]


def compute_binstest_pvalue(x, y, deriv=1, draws=N_RESAMPLES, seed=0, **options):
    """Return binsreg's p-value for a nonnegative derivative, or NaN if binstest fails."""
    from binsreg import binstest

    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        try:
            result = binstest(
                y, x, deriv=deriv, testshaper=0, nsims=draws, simsseed=seed, **options
            )
        except Exception:  # binsreg raises the base class when it cannot choose its bins
            return np.nan
    pvalues = np.ravel(np.array(result.testshapeR.pval, float))
    return float(pvalues[0]) if len(pvalues) else np.nan


def run_binstest(data, rng, deriv=1):
    """Return whether binstest rejects. A NaN p-value counts as no rejection."""
    return compute_binstest_pvalue(**data, deriv=deriv, seed=int(rng.integers(2**31))) <= ALPHA

"""Every fast path against brute-force enumeration of tuples."""

import itertools
from functools import partial

import naive
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import uproctest as up
from uproctest.covariance import IndependentCovariance
from uproctest.grid.bandwidths import GridOptions, WindowRequirements, build_grid
from uproctest.grid.binning import bin_sample, build_singleton_bins
from uproctest.grid.windows import compute_window_weights
from uproctest.kernels.base import KernelContext
from uproctest.kernels.kendall import KendallKernel
from uproctest.kernels.kendall_binned import BinnedKendallEvaluator
from uproctest.kernels.polynomial import PolynomialKernel
from uproctest.kernels.threshold import ThresholdKernel
from uproctest.sample import Sample

KERNELS = {
    "monotone sign": (up.test_monotonicity, naive.evaluate_monotone_sign, 2),
    "monotone mean": (
        partial(up.test_monotonicity, method="mean"),
        naive.evaluate_monotone_mean,
        2,
    ),
    "convex sign": (partial(up.test_convexity, method="sign"), naive.evaluate_convex_sign, 3),
    "convex mean": (up.test_convexity, naive.evaluate_convex_mean, 3),
    "user": (
        partial(up.local_u_test, naive.evaluate_convex_mean, order=3),
        naive.evaluate_convex_mean,
        3,
    ),
}
GRID = {"bandwidths": [0.26, 0.6, 3.0], "locations": [0.0, 0.33, 0.5, 1.0]}
JMB_OPTIONS = {"calibration": "jmb", "time": False, "n_resamples": 19, "rng": 0}
WINDOW_KERNELS = st.sampled_from(list(naive.WINDOW_KERNELS))


@st.composite
def draw_samples(draw, min_size=8, max_size=22):
    """Draw x, y and weights. Few distinct values give ties and exactly collinear triples."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    n = draw(st.integers(min_size, max_size))
    x, y = (rng.integers(k + 1, size=n) / k for k in (draw(LEVEL_COUNTS), draw(LEVEL_COUNTS)))
    assume(len(np.unique(x)) >= 3 and np.ptp(y) > 0)
    return x, y, rng.integers(1, 5, n) * 1.0 if draw(st.booleans()) else None


LEVEL_COUNTS = st.sampled_from([2, 4, 8, 2**12])


def compute_naive_zvalues(phi, order, x, y, weights, kernel):
    zvalues = {}
    for bandwidth, location in itertools.product(*GRID.values()):
        w = naive.compute_kernel_weights(x, location, bandwidth, kernel) * (
            1 if weights is None else weights
        )
        zvalues[bandwidth, location] = naive.compute_chen_kato_zvalue(phi, order, x, y, w)
    return {cell: z for cell, z in zvalues.items() if np.isfinite(z)}


def extract_zvalues(cells):
    return {(cell.bandwidth, cell.location): cell.zvalue for cell in cells.itertuples()}


@pytest.mark.parametrize("name", KERNELS)
@given(draw_samples(), WINDOW_KERNELS)
def test_jmb_zvalues_match_enumeration(name, sample, kernel):
    test, phi, order = KERNELS[name]
    x, y, weights = sample
    result = test(x, y, weights=weights, kernel=kernel, **GRID, **JMB_OPTIONS)
    expected = compute_naive_zvalues(phi, order, x, y, weights, kernel)
    assert extract_zvalues(result.cells) == pytest.approx(expected, abs=1e-8)


@given(draw_samples(), WINDOW_KERNELS)
def test_jmb_threshold_zvalues_match_enumeration(sample, kernel):
    x, y, weights = sample
    thresholds = [y.min(), 0.5]
    cells = up.test_stochastic_monotonicity(
        x, y, thresholds=thresholds, weights=weights, kernel=kernel, **GRID, **JMB_OPTIONS
    ).cells
    for q in thresholds:
        expected = compute_naive_zvalues(naive.make_threshold_kernel(q), 2, x, y, weights, kernel)
        assert extract_zvalues(cells[cells.threshold == q]) == pytest.approx(expected, abs=1e-8)


@given(draw_samples(), WINDOW_KERNELS)
def test_default_grid_uses_midranks(sample, kernel):
    x, y, _ = sample
    ranks = ((x[:, None] > x).sum(axis=1) + (x[:, None] >= x).sum(axis=1)) / 2 / len(x)
    cells = up.test_monotonicity(x, y, method="mean", kernel=kernel, **JMB_OPTIONS).cells
    for cell in cells.itertuples():
        w = naive.compute_kernel_weights(ranks, cell.location, cell.bandwidth, kernel)
        # Skip windows of adjacent discrete values, whose reported bandwidth is nominal.
        if cell.nobs == np.count_nonzero(w):
            assert cell.zvalue == pytest.approx(
                naive.compute_chen_kato_zvalue(naive.evaluate_monotone_mean, 2, x, y, w), abs=1e-8
            )
    assert cells.nobs.max() == len(x)


def test_user_kendall_kernel_matches_built_in(dip):
    user_defined = up.local_u_test(naive.evaluate_monotone_sign, *dip, order=2, **JMB_OPTIONS)
    built_in = up.test_monotonicity(*dip, **JMB_OPTIONS)
    np.testing.assert_allclose(user_defined.cells.zvalue, built_in.cells.zvalue, atol=1e-8)
    np.testing.assert_allclose(
        user_defined.null_distribution, built_in.null_distribution, atol=1e-4
    )


@pytest.mark.parametrize("calibration", ["jmb", "multiscale"])
def test_opposite_nulls_negate_the_zvalues(dip, calibration):
    z = [
        test(*dip, calibration=calibration, rng=0).cells.zvalue
        for test in (up.test_convexity, up.test_concavity, up.test_linearity)
    ]
    np.testing.assert_allclose(z[1], -z[0])
    np.testing.assert_allclose(z[2], np.abs(z[0]))


def test_estimates_match_local_tau_slope_and_second_derivative(dip):
    x, y = dip
    single_cell = {"bandwidths": 0.2, "locations": 0.4}
    w = naive.compute_kernel_weights(x, 0.4, 0.2)
    pairs = np.outer(w, w)
    tau = np.sum(pairs * np.sign(x - x[:, None]) * np.sign(y - y[:, None]))
    tau /= pairs.sum() - pairs.trace()
    line, parabola = (np.polyfit(x, y, degree, w=np.sqrt(w))[0] for degree in (1, 2))
    for result, expected in [
        (up.test_monotonicity(x, y, **single_cell), tau),
        (up.test_monotonicity(x, y, direction="decreasing", **single_cell), tau),
        (up.test_monotonicity(x, y, method="mean", **single_cell), line),
        (up.test_convexity(x, y, **single_cell), 2 * parabola),
        (up.test_concavity(x, y, **single_cell), 2 * parabola),
    ]:
        assert result.cells.estimate.item() == pytest.approx(expected)


def build_kernel_context(x, y, weights, x_bin_count=None):
    order = np.lexsort((y, x))
    weights = np.ones(len(x)) if weights is None else weights[order] / weights.mean()
    sample = Sample(x[order, None], y[order], weights)
    covariance = IndependentCovariance(len(x))
    if x_bin_count is None:
        binned = build_singleton_bins(sample, covariance)
    else:
        binned = bin_sample(sample, covariance.binning_rule._replace(x_bin_count=x_bin_count))
    grid = build_grid(sample, binned, WindowRequirements(2, 2, len(x) / 8), GridOptions())
    context = KernelContext(sample, binned, grid, seed=0, n_jobs=1)
    return context, compute_window_weights(
        grid.windows, grid.position, binned.weight, "epanechnikov"
    )


def compute_observation_weights(context, window_weights, window_index):
    """Return one window's weights on the unbinned observations, and its CSR slice."""
    binned, span = (
        context.binned,
        slice(window_weights.indptr[window_index], window_weights.indptr[window_index + 1]),
    )
    kernel_weight = np.zeros(len(binned))
    kernel_weight[window_weights.indices[span]] = (
        window_weights.weights[span] / binned.weight[window_weights.indices[span]]
    )
    return kernel_weight[binned.bin_index] * context.sample.weight, span


@pytest.mark.parametrize("name", ["concordance", "threshold"])
@given(draw_samples(60, 400), st.sampled_from([24, 300]))
def test_binned_sums_match_enumeration_with_ties_within_bins(name, sample, x_bin_count):
    context, window_weights = build_kernel_context(*sample, x_bin_count)
    binned, y = context.binned, context.sample.y
    sampling_weight = context.sample.weight
    if name == "threshold":
        kernel, phi = (
            ThresholdKernel(np.array([y.min()])).create_evaluator(context),
            naive.make_threshold_kernel(y.min()),
        )
    else:
        kernel, phi = BinnedKendallEvaluator(context), naive.evaluate_monotone_sign
    with np.errstate(invalid="ignore"):
        (projection,) = kernel.compute_projections(window_weights, 0)
    for c in range(0, len(projection.numerator), 9):
        w, span = compute_observation_weights(context, window_weights, c)
        bins = (
            binned.tie_group if name == "threshold" else kernel.binnings[kernel.binning_index[c]]
        )[binned.bin_index]
        # A bin has one kernel value, which is zero unless the window contains the whole bin.
        bin_kernel_weight = (
            np.bincount(bins, w)
            / np.bincount(bins, sampling_weight)
            * (np.bincount(bins, w == 0) == 0)
        )
        tuples, h = naive.enumerate_terms(
            phi, 2, bins, y, bin_kernel_weight[bins] * sampling_weight
        )
        g = np.bincount(binned.bin_index[tuples].ravel(), np.repeat(h, 2), len(binned))
        assert projection.numerator[c] == pytest.approx(-h.sum(), abs=1e-2)
        np.testing.assert_allclose(
            projection.numerator_projection[span], -g[window_weights.indices[span]], atol=1e-3
        )


@given(draw_samples(60, 120))
def test_binned_mean_numerators_match_least_squares_slopes(sample):
    context, window_weights = build_kernel_context(*sample, x_bin_count=24)
    (projection,) = (
        PolynomialKernel(1).create_evaluator(context).compute_projections(window_weights, 0)
    )
    ranks, y = context.grid.position[context.binned.bin_index, 0], context.sample.y
    slopes = [
        np.polyfit(
            ranks, y, 1, w=np.sqrt(compute_observation_weights(context, window_weights, c)[0])
        )[0]
        for c in range(len(projection.numerator))
    ]
    y_scale = 2.0 ** np.frexp(np.ptp(y) / 2)[1]
    position, windows = context.grid.position[:, 0], context.windows
    rank_range = position[windows.stop - 1] - position[windows.start]  # each window's unit
    np.testing.assert_allclose(projection.numerator * y_scale, slopes * rank_range, atol=1e-8)


@given(draw_samples(6, 7))
def test_kendall_null_variance_matches_permutation_variance(sample):
    x, y, _ = sample
    context, window_weights = build_kernel_context(x, y, None)
    (projection,) = KendallKernel().create_evaluator(context).compute_projections(window_weights, 0)
    x, y, w = (
        context.sample.x[:, 0],
        context.sample.y,
        window_weights.weights[window_weights.indptr[1] : window_weights.indptr[2]],
    )
    assume(len(w) == len(x))
    a = np.outer(w, w) * np.sign(x[:, None] - x)
    permutations = np.array(list(itertools.permutations(y)))
    numerators = (
        np.sum(a * np.sign(permutations[:, None] - permutations[:, :, None]), axis=(1, 2)) / 2
    )
    assert projection.null_moments.variance[1] == pytest.approx(numerators.var())

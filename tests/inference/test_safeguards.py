"""Corrections whose removal leaves ordinary results plausible, but breaks the level."""

import numpy as np
import pytest
from helpers import draw_ar1, simulate_rejection_rate

from uproctest.api import pipeline, specification
from uproctest.api.request import Request
from uproctest.covariance import WindowInfluence, compute_jackknife, create_covariance_estimator
from uproctest.inference.multiscale import MultiscaleCalibration
from uproctest.inference.sup_test import list_candidate_moments
from uproctest.kernels.polynomial import PolynomialKernel
from uproctest.sample import SamplingDesign

pytestmark = pytest.mark.filterwarnings("ignore::uproctest.ThinWindowsWarning")


def test_panel_variance_includes_serial_correlation_of_common_shocks():
    period = np.repeat(np.arange(120), 10)

    def draw_sample(rng):
        x = rng.normal(size=len(period))
        return {"x": x, "y": draw_ar1(rng, 120, 0.7)[period] * x + 0.1 * rng.normal(size=len(x))}

    serial, clustered = (
        simulate_rejection_rate(draw_sample, 100, method="mean", **{option: period})
        for option in ("time", "cluster")
    )
    assert serial <= 0.1 < clustered, (
        "time= must add the autocovariances of the periods' scores to the cluster variance; "
        "without them, a panel with persistent shocks rejects a true null too often"
    )


@pytest.mark.parametrize("units_per_stratum", [2, 5])
def test_stratified_df_is_units_minus_strata(units_per_stratum, rng):
    unit = np.repeat(np.arange(40, dtype=np.int32), 500)
    size, strata = len(unit), unit // units_per_stratum
    rows = np.arange(size, dtype=np.uint32)
    influence = WindowInfluence(
        np.array([0, size]),
        rows,
        rng.normal(size=size),
        np.zeros(size),
        np.ones(size),
        *np.ones((2, 1)),
    )
    covariance = create_covariance_estimator(SamplingDesign((unit,), strata), size)
    estimate = compute_jackknife(covariance, influence)
    assert 1 / estimate.inverse_df[0] == pytest.approx(40 - 40 / units_per_stratum, rel=1e-3), (
        "a stratified variance has (units - strata) degrees of freedom; more make z too large"
    )


def test_multiway_bootstrap_has_multipliers_for_every_way():
    firm, year = (np.ravel(codes).astype(np.int32) for codes in np.indices((30, 25)))
    covariance = create_covariance_estimator(SamplingDesign((firm, year)), len(firm))
    loadings = [
        np.eye(way.multiplier_count)[way.multiplier_index] * way.sign[:, None]
        for way in covariance.assign_multipliers(256)
    ]
    expected = 1.0 * (firm[:, None] == firm) + (year[:, None] == year)
    assert np.array_equal(sum(loading @ loading.T for loading in loadings), expected), (
        "observations that share either cluster must share a multiplier; otherwise the draws "
        "ignore the correlation between windows that the other way's shocks cause"
    )


def test_moment_selection_threshold_grows_with_window_size(rng):
    x, y = rng.random((2, 2000))
    validated = pipeline.validate_request(Request(x, y))
    constraint = specification.ConstraintKernel(PolynomialKernel(derivative=1), -1)
    process = pipeline.estimate_process(validated, [constraint]).process
    cell_index = np.arange(len(process.numerator))
    # Every z is negative, so only the threshold log(k/60) can keep a cell that is not the largest.
    zvalue = -1 - 1e-9 * cell_index
    candidates = list_candidate_moments(process, cell_index, 0 * zvalue)
    selected = MultiscaleCalibration().select_moments(process, candidates, zvalue)
    retained = selected.cell[selected.offset == 0]
    assert np.array_equal(retained, np.flatnonzero(process.cells.nobs > 60 * np.e)), (
        "a window of k observations is slack only if z < -log(k/60); with a threshold that does "
        "not diverge, binding windows are dropped and the asymptotic level exceeds alpha"
    )

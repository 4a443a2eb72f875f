"""Covariance estimators for dependent observations, one module for each sampling scheme."""

import numpy as np

from uproctest._utils.arrays import is_nested, map_to_outer_codes
from uproctest.covariance.base import (
    BinStructure,
    CovarianceEstimator,
    LinearizedOutcome,
    MultiplierAssignment,
    VarianceEstimate,
    WindowInfluence,
    compute_jackknife,
)
from uproctest.covariance.cluster import ClusterCovariance
from uproctest.covariance.independent import IndependentCovariance
from uproctest.covariance.multiway import MultiwayClusterCovariance
from uproctest.covariance.panel import PanelTimeCovariance
from uproctest.covariance.stratified import StratifiedCovariance
from uproctest.sample import SamplingDesign

__all__ = [
    "BinStructure",
    "CovarianceEstimator",
    "IndependentCovariance",
    "LinearizedOutcome",
    "MultiplierAssignment",
    "VarianceEstimate",
    "WindowInfluence",
    "compute_jackknife",
    "create_covariance_estimator",
]


def create_covariance_estimator(design: SamplingDesign, row_count: int) -> CovarianceEstimator:
    """Return the covariance estimator for the clusters, strata and periods of ``design``."""
    clusters, strata, period = design.clusters, design.strata, design.period
    if strata is None:
        ways: list[CovarianceEstimator] = [ClusterCovariance(cluster) for cluster in clusters]
    else:
        units = clusters or (np.arange(row_count, dtype=np.int32),)
        ways = [StratifiedCovariance(unit, map_to_outer_codes(unit, strata)) for unit in units]
    if period is not None:
        # Clustering by period subsumes any way whose units are nested in periods.
        ways = [way for way in ways if not is_nested(way.sampling_unit, period)]
        ways.append(PanelTimeCovariance(period))
    if len(ways) > 1:
        return MultiwayClusterCovariance(ways)
    return ways[0] if ways else IndependentCovariance(row_count)

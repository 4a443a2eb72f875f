"""The nuisance model of a test without controls or a treatment."""

from dataclasses import dataclass

from uproctest.covariance import CovarianceEstimator, MultiplierAssignment
from uproctest.grid.binning import BinnedSample
from uproctest.process.nuisance_protocol import AdjustedSample, NuisanceFit, NuisanceModel
from uproctest.sample import Sample


@dataclass
class IdentityModel(NuisanceModel):
    """Leaves y unchanged."""

    sample: Sample
    covariance: CovarianceEstimator

    couples_windows = False

    def fit_outcome(self, binned: BinnedSample, x_blocks: MultiplierAssignment) -> NuisanceFit:
        return FixedFit(AdjustedSample(self.sample))


@dataclass
class FixedFit(NuisanceFit):
    """A fit whose estimation error the cells may ignore."""

    adjusted: AdjustedSample

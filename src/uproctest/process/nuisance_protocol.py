"""The protocol by which controls or a treatment enter the loop over windows."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

from uproctest._utils.arrays import FloatArray
from uproctest.covariance import CovarianceEstimator, MultiplierAssignment, WindowInfluence
from uproctest.grid.binning import BinnedSample
from uproctest.kernels.first_stage import FirstStage
from uproctest.process.local import LocalProcess
from uproctest.sample import Sample


class Coefficient(NamedTuple):
    """Of a numeric control in the partially linear model."""

    estimate: float
    stderr: float


class AdjustedSample(NamedTuple):
    """The sample on which the kernels run, once a nuisance model is fitted."""

    sample: Sample  # with y replaced by the outcome whose curve is tested
    residual_inflation: FloatArray | float = 1.0  # corrects each row's shrinkage by the fit
    y_rounding_error: float = 0.0  # a bound on the rounding error that the fit leaves in y
    first_stage: FirstStage | None = None  # if the kernels hold the controls fixed themselves
    # These two are called only if a result needs them.
    estimate_coefficients: Callable[[], Mapping[str, Coefficient]] = dict
    test_additivity: Callable[[], float] | None = None  # None if there is one curve by assumption

    def remove_controls(self) -> Sample:
        """Return ``sample`` with y less any additive effect of the controls that is still in it."""
        if self.first_stage is None:
            return self.sample
        return replace(self.sample, y=self.first_stage.remove_control_effect(self.sample.y))


class NuisanceFit(Protocol):
    """A fitted `NuisanceModel`. The defaults are for a fit without estimation error."""

    adjusted: AdjustedSample

    def summarize_windows(self, influence: WindowInfluence) -> Any:
        """Reduce the influence in some consecutive windows to what `adjust_process` needs."""
        return None

    def adjust_process(self, process: LocalProcess, summaries: Sequence[Any]) -> LocalProcess:
        """Add the fit's estimation error to the cells. ``summaries`` follow the cells' order."""
        return process


class NuisanceModel(Protocol):
    """The part of the model for y that is not under test.

    Attributes
    ----------
    sample
        The observations over which the windows are laid.
    covariance
        The covariance estimator for ``sample``.
    couples_windows
        Whether all windows share the fit's estimation error, so that the score matrix is dense.
    supports_binning
        Whether bins may replace the observations of a large sample.
    """

    sample: Sample
    covariance: CovarianceEstimator
    couples_windows: bool
    supports_binning: bool = True

    @abstractmethod
    def fit_outcome(self, binned: BinnedSample, x_blocks: MultiplierAssignment) -> NuisanceFit:
        """Fit the model. ``x_blocks`` partitions ``binned`` so that each window spans several."""

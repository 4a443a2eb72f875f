"""Validate the options that say how the controls are held fixed."""

from uproctest._utils import validation
from uproctest.api.request import Request
from uproctest.data.labels import SampleLabels
from uproctest.inference.bootstrap import ResamplingOptions
from uproctest.inference.calibration import Calibration
from uproctest.nuisance import Adjustment, NuisanceOptions
lazy from uproctest.nuisance.first_stage.learner import validate_learner

ADJUSTMENTS = ("conditional", "linear")


def validate_adjustment(
    request: Request, labels: SampleLabels, calibration: Calibration, resampling: ResamplingOptions
) -> NuisanceOptions:
    """Resolve the default of ``adjustment``, which is "linear" only under "jmb"."""
    name = "linear" if calibration.requires_linear_controls else "conditional"
    if request.adjustment is not None:
        default_name = name
        name = validation.validate_choice("adjustment", request.adjustment, ADJUSTMENTS)
        if labels.controls and default_name == "linear" != name:
            raise ValueError(
                f"adjustment must be 'linear' with calibration={calibration.name!r}, which does "
                f"not allow for a fit within windows; got {name!r}. Omit calibration"
            )
    if labels.x_interactions and name == "linear":
        raise ValueError(
            "adjustment='linear' and calibration='jmb' must have no interaction with x, since they "
            f"assume one curve for all values of the controls; got {labels.x_interactions[0]!r}. "
            "Omit them, or test each group with by="
        )
    learner = None
    if request.learner is not None:
        learner = validate_learner(request.learner, resampling.seed)
        if not labels.controls:
            raise ValueError("learner must come with controls, which it is fitted to; got none")
        if name == "linear":
            raise ValueError(
                "learner must be omitted with adjustment='linear' or calibration='jmb', which have "
                f"no first stage; got {request.learner!r}"
            )
    return NuisanceOptions(Adjustment(name), learner, resampling.n_jobs)

"""The data and the shared options of a call to a shape function.

To add a shared option, add a field to `Request`, an entry to `parameter_docs.SHARED_ENTRIES`, and
a parameter to each entry point that accepts it.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from uproctest._utils.validation import RandomState
from uproctest.api.entry_point import Capabilities, get_capabilities
from uproctest.data.prepare import DataArguments


@dataclass(frozen=True)
class Request:
    """A call's unvalidated arguments. The public signatures read their defaults from this class."""

    x: Any
    y: Any
    bandwidths: Any = None
    locations: Any = None
    scale: str | None = None
    kernel: str = "epanechnikov"
    calibration: str = "multiscale"
    controls: Any = None
    adjustment: str | None = None
    learner: Any = None
    cluster: Any = None
    weights: Any = None
    strata: Any = None
    time: Any = None
    by: Any = None
    treatment: Any = None
    data: Any = None
    alpha: float = 0.05
    n_resamples: int = 1999
    rng: RandomState = None
    missing: str = "drop"
    n_jobs: int | None = None
    capabilities: Capabilities = field(default_factory=Capabilities)  # of the called function

    @classmethod
    def from_call(cls, entry_point: Callable[..., Any], arguments: Mapping[str, Any]) -> Request:
        """Select the fields from ``arguments``, the ``locals()`` at the start of ``entry_point``.

        An option that ``entry_point`` does not have keeps its default.
        """
        names = arguments.keys() & {option.name for option in fields(cls)}
        options = {name: arguments[name] for name in names}
        return cls(**options, capabilities=get_capabilities(entry_point))

    @property
    def arguments(self) -> DataArguments:
        return DataArguments._make(getattr(self, name) for name in DataArguments._fields)

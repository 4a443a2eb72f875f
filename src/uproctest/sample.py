"""The validated sample that all numerical code operates on."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from uproctest._utils.arrays import BoolArray, FloatArray, IntArray

# This factor times `estimate_relative_precision` of a residual's terms bounds its rounding error.
ROUNDING_ERROR_FACTOR = 16


@dataclass(frozen=True)
class Controls:
    """The columns of the numeric controls, and the level codes of each fixed effect."""

    values: tuple[FloatArray, ...]
    names: tuple[str, ...]
    fixed_effects: tuple[IntArray, ...]
    fixed_effect_names: tuple[str, ...]


class SamplingDesign(NamedTuple):
    """The dependence structure. Each array has a zero-based code for every observation."""

    clusters: tuple[IntArray, ...] = ()  # one array per clustering dimension; nested in any strata
    strata: IntArray | None = None
    period: IntArray | None = None  # time index; periods without observations leave gaps
    pairing: IntArray | None = None  # the observation's row in a wide-format input table

    @property
    def is_independent(self) -> bool:
        """Whether no field makes observations dependent. ``pairing`` does so via ``clusters``."""
        return not any(codes is not None and len(codes) for codes in self._replace(pairing=None))


@dataclass(frozen=True)
class Sample:
    """Complete cases in canonical order, with the first covariate as the primary sort key."""

    x: FloatArray  # observations × covariates
    y: FloatArray
    weight: FloatArray  # sampling weights: positive, with mean 1
    design: SamplingDesign = field(default_factory=SamplingDesign)
    controls: Controls | None = None
    group: IntArray | None = None  # zero-based codes of the ``by=`` groups
    treated: BoolArray | None = None

    def __len__(self) -> int:
        return len(self.y)

    @cached_property
    def is_weighted(self) -> bool:
        return bool(self.weight.min() < self.weight.max())

    def take_rows(self, rows: IntArray) -> Sample:
        """Return the subsample at ``rows``, with weights rescaled and fixed effects recoded.

        Its ``design`` keeps the codes of the full sample.
        """

        def select_rows(values: Any) -> Any:
            if isinstance(values, tuple):
                return tuple(map(select_rows, values))
            return None if values is None else values[rows]

        controls = self.controls and replace(
            self.controls,
            values=select_rows(self.controls.values),
            fixed_effects=tuple(
                np.unique(codes, return_inverse=True)[1].astype(np.int32)
                for codes in select_rows(self.controls.fixed_effects)
            ),
        )
        weight = self.weight[rows]
        return Sample(
            x=self.x[rows],
            y=self.y[rows],
            weight=weight / weight.mean(),
            design=SamplingDesign(*select_rows(self.design)),
            controls=controls,
            group=select_rows(self.group),
            treated=select_rows(self.treated),
        )


def compute_binary_scale(values: FloatArray) -> float:
    """Return a power of two near the range of ``values``. Division by it is exact."""
    return float(np.ldexp(1.0, np.frexp(values.max() / 2 - values.min() / 2)[1]))


def estimate_relative_precision(values: FloatArray) -> float:
    """Return the relative rounding error that ``values`` may have from the user's arithmetic.

    Fractional values that are all representable in float32 were most likely stored as float32.
    """
    subsample = values[:: max(1, len(values) // 200)]
    mantissa, _ = np.frexp(subsample)
    is_float32 = np.all(mantissa * 2**24 % 1 == 0) and np.any(subsample * 256 % 1 != 0)
    return 2.0**-23 if is_float32 else 2.0**-50

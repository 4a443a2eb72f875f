"""Metadata for reports: column names, counts, and the encoding of each column as floats."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from uproctest._utils.arrays import FloatArray

# The fields of `SampleLabels` that name columns.
VARIABLE_FIELDS = frozenset(
    ["x", "y", "controls", "effects", "weights", "clusters", "strata", "time", "treatment", "by"]
)


def rename_words(text: str, names: Mapping[str, str]) -> str:
    """Replace each key of ``names`` that is a whole word or phrase of ``text``, longest first."""
    pattern = "|".join(map(re.escape, sorted(names, key=len, reverse=True))) or "(?!)"
    return re.sub(rf"(?<!\w)({pattern})(?!\w)", lambda match: names[match[0]], text)


def _convert_period_to_start(time: Any) -> Any:
    """Return the start of a period or of a quarter such as "1980Q1", and any other ``time``."""
    if isinstance(time, str) and re.fullmatch(r"[\d-]+[Qq][\d-]+", time):
        time = pd.Period(time)
    return time.start_time if isinstance(time, pd.Period) else time


@dataclass(frozen=True)
class ColumnEncoding:
    """The mapping between the user's values and the floats that represent them.

    Dates are encoded as days since ``origin``, durations as days (with a zero ``origin``), and
    ordered categories as indices into ``categories``. With neither, the mapping is the identity.
    """

    origin: pd.Timestamp | pd.Timedelta | None = None
    categories: pd.Index | None = None
    non_numeric_label: str | None = None  # among numeric categories, such as "90 or older"

    def decode_values(self, encoded: FloatArray) -> Any:
        """Convert floats to the user's type, rounding to the nearest category if there are any."""
        if self.categories is not None:
            codes = np.clip(np.rint(encoded), 0, len(self.categories) - 1).astype(int)
            return pd.Categorical.from_codes(codes, self.categories, ordered=True)
        if self.origin is not None:
            return self.origin + self.decode_distances(encoded)
        return encoded

    def decode_distances(self, encoded: FloatArray) -> Any:
        """Convert differences of encoded values to durations, if the column holds times."""
        if self.origin is None:
            return encoded
        return pd.to_timedelta(np.rint(encoded * 86_400e6).astype("timedelta64[us]"))

    def encode_times(self, times: Any) -> FloatArray:
        """Convert dates, periods or durations, which may be strings, to days since ``origin``."""
        assert self.origin is not None
        if isinstance(self.origin, pd.Timestamp):
            parsed = pd.to_datetime([_convert_period_to_start(time) for time in times])
            if self.origin.tz is not None and parsed.tz is None:
                parsed = parsed.tz_localize(self.origin.tz)
        else:
            parsed = pd.to_timedelta(times)
        return (parsed.as_unit("us") - self.origin).to_numpy() / np.timedelta64(1, "D")

    def require_numbers(self, name: str) -> None:
        """Raise TypeError if there is a ``non_numeric_label``.

        Called by methods that use the distances between values, and not only their order.
        """
        if self.non_numeric_label is not None:
            raise TypeError(
                f"{name} must be numbers for this method; got the label "
                f"{self.non_numeric_label!r}, which has no numeric value. Assign one with "
                ".cat.rename_categories({label: number}), or read the "
                "file with pd.read_stata(..., convert_categoricals=False)"
            )


class ClusterInfo(NamedTuple):
    """One clustering dimension."""

    name: str
    cluster_count: int
    effective_count: float  # Kish's (Σ W)² / Σ W², where W is a cluster's total weight
    detected: bool  # a fixed effect or the index's entity, and not passed as ``cluster=``


class StrataInfo(NamedTuple):
    name: str
    stratum_count: int
    singleton_stratum_count: int  # strata with a single sampling unit


class TimeInfo(NamedTuple):
    name: str
    period_count: int  # periods with at least one observation
    detected: bool  # inferred from the data, and not passed as ``time=``


class TreatmentInfo(NamedTuple):
    """The name of the treatment column and its two values."""

    name: str
    treated: Any
    untreated: Any


@dataclass(frozen=True, kw_only=True)
class DesignLabels:
    """The observation counts, and the names and sizes of the sampling design's columns."""

    nobs: int
    n_dropped: int  # for any reason
    n_singletons: int = 0  # dropped as the only observation in a level of a fixed effect
    weights: str | None = None
    clusters: tuple[ClusterInfo, ...] = ()  # includes redundant ones that `SamplingDesign` omits
    strata: StrataInfo | None = None
    time: TimeInfo | None = None
    treatment: TreatmentInfo | None = None
    by: tuple[str, ...] = ()
    groups: tuple[tuple[Any, ...], ...] = ()  # for each group code, the values of ``by``
    wide_row_count: int | None = None  # rows of a wide table, whose entries ``nobs`` counts

    @property
    def cluster(self) -> str | None:
        return " and ".join(dimension.name for dimension in self.clusters) or None

    @property
    def n_clusters(self) -> int | None:
        return min((dimension.cluster_count for dimension in self.clusters), default=None)

    @property
    def effective_clusters(self) -> float | None:
        return min((dimension.effective_count for dimension in self.clusters), default=None)

    def rename_variables(self, names: Mapping[str, str]) -> Self:
        """Return a copy in which each column's name is replaced by its entry in ``names``."""

        def rename(value: Any) -> Any:
            if isinstance(value, str):
                return rename_words(value, names)
            if hasattr(value, "name"):
                return value._replace(name=rename(value.name))
            return value and tuple(map(rename, value))

        fields = vars(self).keys() & VARIABLE_FIELDS
        return replace(self, **{field: rename(getattr(self, field)) for field in fields})


@dataclass(frozen=True, kw_only=True)
class SampleLabels(DesignLabels):
    """`DesignLabels` with the names and encodings of a shape test's variables."""

    x: tuple[str, ...]
    y: str
    x_encodings: tuple[ColumnEncoding, ...]
    y_encoding: ColumnEncoding
    controls: tuple[str, ...] = ()
    effects: tuple[str, ...] = ()  # the controls that are fixed effects
    effect_levels: tuple[pd.Index, ...] = ()  # for each of those, the label of each code
    adjustment: str | None = None  # "conditional" or "linear", if there are controls
    learner: str | None = None  # the name of its class
    formula: str | None = None  # the formula whose terms gave the names above
    x_interactions: tuple[str, ...] = ()  # its terms that are replaced by their part without x

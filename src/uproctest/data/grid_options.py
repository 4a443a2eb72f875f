"""Parse ``bandwidths``, ``locations`` and ``thresholds``, and encode them like the data."""

import datetime
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from uproctest._utils import validation
from uproctest._utils.arrays import FloatArray
from uproctest.data.labels import ColumnEncoding

MAX_THRESHOLDS = 200


def parse_grid(
    bandwidths: Any, locations: Any, scale: Any, encodings: Sequence[ColumnEncoding]
) -> tuple[FloatArray | None, FloatArray | None, bool]:
    """Return the encoded ``bandwidths`` and ``locations``, and whether they are on ranks."""
    if scale is not None:
        validation.validate_choice("scale", scale, ("x", "rank"))
    if bandwidths is None:
        if locations is not None or scale == "x":
            name = "scale='x'" if locations is None else "locations"
            raise ValueError(f"{name} must come with bandwidths; got bandwidths=None")
        return None, None, True
    if scale == "rank":
        encodings = [ColumnEncoding()] * len(encodings)
    half_widths = _parse_bandwidths(bandwidths, encodings)
    centers = None if locations is None else _parse_locations(locations, encodings)
    for name, shares in (("bandwidths", half_widths), ("locations", centers)):
        if scale == "rank" and shares is not None and np.any(np.abs(shares - 0.5) > 0.5):
            raise ValueError(
                f"{name} must be shares of the sample, from 0 to 1, with scale='rank'; got "
                f"{shares.flat[np.argmax(np.abs(shares - 0.5))]:g}"
            )
    return half_widths, centers, scale == "rank"


def _parse_bandwidths(value: Any, encodings: Sequence[ColumnEncoding]) -> FloatArray:
    """Return the distinct half-widths, largest first, as a bandwidths × covariates array."""
    matrix = _convert_to_matrix("bandwidths", value, len(encodings))
    bandwidths = np.column_stack(
        [
            _encode_bandwidths(matrix[:, j % matrix.shape[1]], encoding)
            for j, encoding in enumerate(encodings)
        ]
    )
    if np.any(bandwidths <= 0):
        raise ValueError(f"bandwidths must be positive; got {bandwidths.min():g}")
    return np.unique(bandwidths, axis=0)[::-1]


def _parse_locations(value: Any, encodings: Sequence[ColumnEncoding]) -> FloatArray:
    """Return the distinct window centers as a locations × covariates array."""
    matrix = _convert_to_matrix("locations", value, len(encodings))
    if matrix.shape[1] != len(encodings):
        raise ValueError(
            f"locations must have a row of {len(encodings)} coordinates for each window; "
            f"got shape {np.shape(value)}"
        )
    coordinates = [
        _encode_points("locations", matrix[:, j], encoding) for j, encoding in enumerate(encodings)
    ]
    return np.unique(np.column_stack(coordinates), axis=0)


def parse_thresholds(value: Any, encoding: ColumnEncoding) -> FloatArray:
    """Return the distinct thresholds of y in increasing order."""
    values = _convert_to_matrix("thresholds", value, 1)[:, 0]
    thresholds = np.unique(_encode_points("thresholds", values, encoding))
    if len(thresholds) > MAX_THRESHOLDS:
        raise ValueError(
            f"thresholds must have at most {MAX_THRESHOLDS} values; got {len(thresholds):,}. "
            "Adjacent thresholds are nearly redundant: pass some quantiles of y"
        )
    return thresholds


def parse_points(name: str, value: Any, encoding: ColumnEncoding) -> FloatArray:
    """Encode values of one column in their given order, with NaN for a missing value."""
    values = _convert_to_matrix(name, value, 1)[:, 0]
    points = np.full(len(values), np.nan)
    is_observed = ~pd.isna(values)
    if is_observed.any():
        points[is_observed] = _encode_points(name, values[is_observed], encoding)
    return points


def _convert_to_matrix(name: str, value: Any, covariate_count: int) -> np.ndarray:
    """Return ``value`` as a non-empty matrix with one column or ``covariate_count`` columns."""
    array = np.atleast_1d(np.asarray(value))
    if not array.size or array.ndim > 2 or array.shape[1:] not in ((), (covariate_count,)):
        raise ValueError(
            f"{name} must be one value, a list of values or an array with a column for each "
            f"covariate; got shape {array.shape}"
        )
    return array.reshape(len(array), -1)


def _encode_bandwidths(values: np.ndarray, encoding: ColumnEncoding) -> FloatArray:
    if encoding.origin is None:
        return _require_finite("bandwidths", values)
    if values.dtype.kind == "m" or isinstance(values[0], datetime.timedelta | str):
        return _require_finite("bandwidths", pd.to_timedelta(values) / pd.Timedelta(days=1))
    raise ValueError(
        f"bandwidths must be durations, such as '30D', when x holds times; got {values[0]}"
    )


def _encode_points(name: str, values: np.ndarray, encoding: ColumnEncoding) -> FloatArray:
    if encoding.categories is not None:
        codes = encoding.categories.get_indexer(values)
        if np.any(codes < 0):
            raise ValueError(
                f"{name} must be among the categories {list(encoding.categories)}; "
                f"got {values[codes < 0][0]}"
            )
        return codes.astype(float)
    if encoding.origin is None:
        return _require_finite(name, values)
    if values.dtype.kind in "biuf":
        raise ValueError(f"{name} must be times, as the data are; got {values[0]}")
    return _require_finite(name, encoding.encode_times(values))


def _require_finite(name: str, values: Any) -> FloatArray:
    """Return ``values`` as floats. Raise ValueError for times, booleans and non-finite values."""
    numbers = np.asarray(pd.to_numeric(values, errors="coerce"), dtype=float)
    is_invalid = ~np.isfinite(numbers) | (values.dtype.kind in "mMb")
    if is_invalid.any():
        raise ValueError(f"{name} must be finite numbers; got {values[is_invalid][0]}")
    return numbers

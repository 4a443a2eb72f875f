"""The features of the first stage: standardized variables, and products of clipped terms."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from uproctest import constants
from uproctest._utils.arrays import FloatArray, IntArray
from uproctest._utils.compilation import compile_loop
from uproctest._utils.projection import TILE_ROWS, add_combination
from uproctest.sample import compute_binary_scale


class Term(NamedTuple):
    """``(clip(v, low, high) - offset) * scale``, for the standardized ``variable`` v."""

    variable: int
    low: float
    high: float
    offset: float = 0.0
    scale: float = 1.0

    @classmethod
    def create_step(cls, variable: int, below: float, above: float) -> Term:
        """Return the term that rises from 0 to 1 between two adjacent values."""
        return cls(variable, below, above, below, 1 / (above - below))


type Product = tuple[Term, ...]


class FeatureMap(NamedTuple):
    """Maps variables to their standardized values, followed by products of terms."""

    unit: FloatArray  # for each variable, like the next two. A power of two, against overflow.
    mean: FloatArray
    inverse_sd: FloatArray
    terms: FloatArray  # terms × the fields of `Term`
    product_indptr: IntArray  # into ``terms``

    @property
    def variable_count(self) -> int:
        return len(self.mean)

    @property
    def feature_count(self) -> int:
        return len(self.mean) + len(self.product_indptr) - 1

    def add_products(self, products: Iterable[Product]) -> FeatureMap:
        products = list(products)
        terms = np.array([term for product in products for term in product], float)
        stops = len(self.terms) + np.cumsum([len(product) for product in products], dtype=np.int64)
        return self._replace(
            terms=np.vstack([self.terms, terms.reshape(-1, len(Term._fields))]),
            product_indptr=np.append(self.product_indptr, stops),
        )

    def compute_features(self, variables: FloatArray) -> FloatArray:
        """Return features × rows, for ``variables`` × rows."""
        features = np.empty((self.feature_count, variables.shape[1]))
        _fill_features(self, variables, 0, variables.shape[1], features)
        return features

    def combine_features(self, variables: FloatArray, coefficients: FloatArray) -> FloatArray:
        """Return ``coefficients @ compute_features(variables)``, without storing the features."""
        combinations = np.zeros((len(coefficients), variables.shape[1]))
        tile = np.empty((self.feature_count, TILE_ROWS))
        _add_combinations(self, variables, np.array(coefficients, order="C"), tile, combinations)
        return combinations


class Marginals:
    """The distribution of each of ``variables`` × rows, from which terms take their knots."""

    def __init__(self, variables: FloatArray) -> None:
        unit = np.array([compute_binary_scale(values) for values in variables])
        ordered = np.sort(variables / unit[:, None], axis=1)
        mean = ordered.mean(axis=1)
        is_constant = ordered[:, -1] - ordered[:, 0] <= 2.0**-48 * np.abs(ordered[:, 0])
        inverse_sd = 1 / np.where(is_constant, np.inf, ordered.std(axis=1))
        ordered -= mean[:, None]
        ordered *= inverse_sd[:, None]
        self.ordered = ordered  # standardized
        self.linear_map = FeatureMap(
            unit, mean, inverse_sd, np.empty((0, len(Term._fields))), np.zeros(1, np.int64)
        )
        tail = int(constants.FIRST_STAGE_TAIL_SHARE * (ordered.shape[1] - 1))
        # For products, in which an outlier should have no more influence than in its linear term.
        # A rare dummy is constant between the two quantiles, and so is left unclipped.
        self.clipped_terms = [
            Term(j, values[tail], values[-1 - tail])
            if values[tail] < values[-1 - tail]
            else Term(j, values[0], values[-1])
            for j, values in enumerate(ordered)
        ]

    def list_hinges(self, variable: int, levels: FloatArray) -> list[Term]:
        """Return max(v - knot, 0) for the distinct inner quantiles at ``levels``."""
        values = self.ordered[variable]
        knots = dict.fromkeys(values[(levels * (len(values) - 1)).astype(int)].tolist())
        return [
            Term(variable, knot, np.inf, knot) for knot in knots if values[0] < knot < values[-1]
        ]

    def build_spline(self, variable: int, levels: FloatArray) -> FeatureMap:
        """Return the linear terms of all variables, and hinges in one."""
        return self.linear_map.add_products(zip(self.list_hinges(variable, levels), strict=True))


def stack_rows(columns: Sequence[FloatArray], rows: IntArray | slice, row_count: int) -> FloatArray:
    """Return a columns × rows array, also if there is no column."""
    return np.array([column[rows] for column in columns]).reshape(len(columns), row_count)


def count_knots(nobs: int) -> int:
    """Return the number of knots of a spline, which grows at the rate that minimizes its error."""
    return round(nobs**constants.SPLINE_KNOT_POWER)


def list_fine_knot_levels(nobs: int) -> FloatArray:
    """Return more quantile levels, and denser in the tails, where a quantile's spacing is wide."""
    knot_count = count_knots(nobs) + constants.EXTRA_FINE_KNOTS
    return (1 - np.cos(np.pi * np.arange(1, knot_count + 1) / (knot_count + 1))) / 2


@compile_loop
def _fill_features(
    feature_map: FeatureMap, variables: FloatArray, start: int, row_count: int, out: FloatArray
) -> None:
    """Write the features of ``row_count`` rows from ``start`` to the first rows of ``out``."""
    for j in range(len(variables)):
        source, feature = variables[j, start:], out[j]
        unit, mean, inverse_sd = feature_map.unit[j], feature_map.mean[j], feature_map.inverse_sd[j]
        for i in range(row_count):
            feature[i] = (source[i] / unit - mean) * inverse_sd
    indptr = feature_map.product_indptr
    for j in range(len(indptr) - 1):
        feature = out[len(variables) + j]
        for k in range(indptr[j], indptr[j + 1]):
            term = feature_map.terms[k]
            source, low, high, offset, scale = out[int(term[0])], term[1], term[2], term[3], term[4]
            if k == indptr[j]:
                for i in range(row_count):
                    feature[i] = (min(max(source[i], low), high) - offset) * scale
            else:
                for i in range(row_count):
                    feature[i] *= (min(max(source[i], low), high) - offset) * scale


@compile_loop
def _add_combinations(
    feature_map: FeatureMap,
    variables: FloatArray,
    coefficients: FloatArray,
    tile: FloatArray,
    out: FloatArray,
) -> None:
    for start in range(0, variables.shape[1], TILE_ROWS):
        row_count = min(TILE_ROWS, variables.shape[1] - start)
        _fill_features(feature_map, variables, start, row_count, tile)
        for k in range(len(out)):
            add_combination(out[k, start : start + row_count], 1.0, coefficients[k], tile, 0)

"""An order of an instrument's labels in which neighbors are comparable. It affects only power."""

import numpy as np
lazy from scipy.sparse import coo_array
lazy from scipy.sparse.csgraph import connected_components

from uproctest._utils.arrays import FloatArray, IntArray, sum_by_code
from uproctest.sample import Sample, compute_binary_scale


def rank_by_treatment_rate(sample: Sample, codes: IntArray) -> IntArray:
    """Rank the labels ``codes`` by their rates of treatment, less the effect of any controls.

    Labels that a fixed effect or ``by`` keeps apart, such as judges of different courts, cannot be
    compared. Each connected set of labels therefore gets consecutive ranks.
    """
    assert sample.treated is not None
    factors = [*(sample.controls.fixed_effects if sample.controls else ())]
    factors += [] if sample.group is None else [sample.group]
    numeric = sample.controls.values if sample.controls else ()
    columns = [1.0 * sample.treated, *(values / compute_binary_scale(values) for values in numeric)]
    for factor in (np.zeros_like(codes), *factors):
        columns = [values - _average(factor, values, sample.weight)[factor] for values in columns]
    residuals, *regressors = columns
    if regressors:
        design = np.column_stack(regressors)
        residuals = residuals - design @ np.linalg.lstsq(design, residuals)[0]
    components = [_find_components(codes, factor) for factor in factors]
    return np.argsort(np.lexsort([_average(codes, residuals, sample.weight), *components]))


def _average(codes: IntArray, values: FloatArray, weight: FloatArray) -> FloatArray:
    return sum_by_code(codes, values * weight) / sum_by_code(codes, weight)


def _find_components(codes: IntArray, factor: IntArray) -> IntArray:
    """Return each label's component in the graph that joins it to its levels of ``factor``."""
    label_count = codes.max() + 1
    node_count = label_count + factor.max() + 1
    graph = coo_array((np.ones(len(codes)), (codes, label_count + factor)), (node_count,) * 2)
    return connected_components(graph, directed=False)[1][:label_count]

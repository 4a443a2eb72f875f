"""Folds for cross-fitting, which keep dependent observations together."""

import numpy as np

from uproctest import constants
from uproctest._utils.arrays import IntArray
from uproctest.sample import SamplingDesign


def assign_folds(design: SamplingDesign, nobs: int, seed: int) -> IntArray:
    """Return each observation's fold. No cluster is split or, without clusters, no time block.

    A fold has several blocks of consecutive periods, so that it is not a range of a trending x.
    """
    fold_count = constants.FOLD_COUNT
    if design.clusters:
        unit = min(design.clusters, key=np.max)
    elif design.period is not None:
        period = design.period - design.period.min()
        block_count = fold_count * constants.TIME_BLOCKS_PER_FOLD
        unit = period.astype(np.int64) * block_count // (int(period.max()) + 1)
    else:
        return np.random.default_rng([seed, 2]).integers(fold_count, size=nobs, dtype=np.int8)
    present = np.flatnonzero(np.bincount(unit))
    unit_fold = np.zeros(present[-1] + 1, np.int8)
    unit_fold[present] = np.random.default_rng([seed, 2]).permutation(len(present)) % fold_count
    return unit_fold.take(unit)

"""Generalized moment selection (Andrews and Soares 2010)."""

import numpy as np

from uproctest import constants
from uproctest._utils.arrays import FloatArray
from uproctest.inference.bootstrap import SelectedMoments
from uproctest.process.local import CellGrid


def drop_slack_moments(
    cells: CellGrid, candidates: SelectedMoments, zvalue: FloatArray
) -> SelectedMoments:
    """Drop the ``candidates`` whose inequality is slack: z is below minus a threshold.

    The threshold is at least log(k/60) for a window of k observations, which diverges more slowly
    than √k. It is also at least 2(1 + m̄/0.4), where m̄ is the mean sign of z at that bandwidth:
    on the flat parts of a step function, a negative z is sampling error. Each bandwidth keeps its
    largest penalized z, with that z added to its draws if it is slack.
    """
    index = candidates.cell
    curve = (cells.group * (cells.constraint_index.max() + 1) + cells.constraint_index)[index]
    family = curve * (cells.bandwidth_index.max() + 1) + cells.bandwidth_index[index]
    mean_sign = np.bincount(family, np.sign(zvalue))[family] / np.bincount(family)[family]
    sign_threshold = constants.SELECTION_THRESHOLD * (
        1 + mean_sign / constants.SELECTION_SIGN_IMBALANCE
    )
    size_threshold = np.log(np.maximum(cells.nobs[index] / constants.SELECTION_REFERENCE_COUNT, 1))
    is_slack = zvalue < -np.maximum(size_threshold, sign_threshold)

    penalized_z = zvalue + candidates.offset
    family_maximum = np.full(family.max() + 1, -np.inf)
    np.maximum.at(family_maximum, family, penalized_z)
    is_selected = ~is_slack | (penalized_z == family_maximum[family])
    shifted = candidates._replace(offset=candidates.offset + is_slack * zvalue)
    return SelectedMoments._make(field[is_selected] for field in shifted)

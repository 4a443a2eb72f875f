"""The default calibration: the multiplier bootstrap of a corrected, penalized maximum."""

import numpy as np

from uproctest import constants
from uproctest._utils.arrays import BoolArray, FloatArray, IntArray
from uproctest.covariance import CovarianceEstimator
from uproctest.inference import moment_selection, scale_penalty, studentization
from uproctest.inference.bootstrap import SelectedMoments
from uproctest.inference.calibration import Calibration
from uproctest.kernels.base import Kernel
from uproctest.process import jackknife
from uproctest.process.local import LocalProcess
from uproctest.sample import Sample


class MultiscaleCalibration(Calibration):
    name = "multiscale"
    citation = (
        "multiscale jackknife multiplier bootstrap (Chen and Kato 2020; Dümbgen and Spokoiny 2001)"
    )

    compute_jackknife = staticmethod(jackknife.compute_corrected_jackknife)
    studentize_process = staticmethod(studentization.compute_corrected_zvalues)
    compute_scale_penalties = staticmethod(scale_penalty.compute_scale_penalties)

    def adapt_kernel(
        self, kernel: Kernel, sample: Sample, covariance: CovarianceEstimator
    ) -> Kernel:
        """Use the within-subject form of the kernel for a wide table."""
        subject = sample.design.pairing
        if subject is None:
            return kernel
        rule = covariance.binning_rule
        is_large = rule is not None and len(sample) > rule.threshold
        return kernel.specialize_for_wide_table(is_large and _is_balanced(subject, sample.x[:, 0]))

    def select_testable_cells(self, process: LocalProcess) -> BoolArray:
        """Require a minimum of observations, and two effective observations and clusters."""
        cells, components = process.cells, process.variance_components
        has_observations = cells.nobs >= constants.MIN_WINDOW_OBSERVATIONS
        has_units = components.inverse_unit_count <= 1 / constants.MIN_EFFECTIVE_UNITS
        return cells.has_tuples & has_observations & has_units

    def select_moments(
        self, process: LocalProcess, candidates: SelectedMoments, zvalue: FloatArray
    ) -> SelectedMoments:
        return moment_selection.drop_slack_moments(process.cells, candidates, zvalue)


def _is_balanced(subject: IntArray, x: FloatArray) -> bool:
    """Return whether every subject in the sample has an observation at each value of sorted x."""
    column_count = int(np.count_nonzero(np.diff(x))) + 1
    return bool(np.all(np.isin(np.bincount(subject), [0, column_count])))

"""The `Calibration` protocol: how a process is estimated, studentized and resampled."""

from abc import abstractmethod
from typing import Protocol

import numpy as np

from uproctest._utils.arrays import BoolArray, FloatArray
from uproctest.inference.bootstrap import ResamplingOptions, SelectedMoments, draw_maxima
from uproctest.process.local import LocalProcess
from uproctest.process.window_loop import ProcessEstimator


class Calibration(ProcessEstimator, Protocol):
    """One value of the ``calibration`` argument. `run_sup_test` combines its steps.

    The defaults are no scale penalty, no moment selection, and the multiplier bootstrap.
    """

    name: str
    citation: str
    requires_linear_controls: bool = False

    @abstractmethod
    def studentize_process(self, process: LocalProcess) -> FloatArray:
        """Return each cell's z, with the sign of its numerator; NaN where y does not vary."""

    def select_testable_cells(self, process: LocalProcess) -> BoolArray:
        """Mark the cells with enough observations to be tested, whether or not y varies."""
        return process.cells.has_tuples

    def compute_scale_penalties(self, process: LocalProcess) -> FloatArray:
        """Return what is subtracted from each cell's z and from its draws."""
        return np.zeros(len(process.numerator))

    def select_moments(
        self, process: LocalProcess, candidates: SelectedMoments, zvalue: FloatArray
    ) -> SelectedMoments:
        """Choose among ``candidates``, whose ``zvalue`` is positive for a violation."""
        return candidates

    def simulate_null(
        self, process: LocalProcess, moments: SelectedMoments, resampling: ResamplingOptions
    ) -> FloatArray:
        """Return a maxima × draws array of the largest penalized z under the null."""
        return draw_maxima(process.scores, moments, resampling)

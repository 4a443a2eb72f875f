"""The jackknife multiplier bootstrap exactly as in Chen and Kato (2020), without corrections."""

from dataclasses import replace

from uproctest._utils.arrays import FloatArray, count_distinct, sum_by_code
from uproctest.covariance import CovarianceEstimator
from uproctest.exceptions import InsufficientDataError
from uproctest.inference import studentization
from uproctest.inference.calibration import Calibration
from uproctest.kernels.base import Kernel, KernelVariant
from uproctest.process import jackknife
from uproctest.process.local import LocalProcess
from uproctest.process.window_loop import ScanJob
from uproctest.sample import MIN_CLUSTERS, Sample


class ChenKatoCalibration(Calibration):
    name = "jmb"
    citation = "jackknife multiplier bootstrap (Chen and Kato 2020)"
    requires_linear_controls = True

    compute_jackknife = staticmethod(jackknife.compute_uncorrected_jackknife)

    def adapt_kernel(
        self, kernel: Kernel, sample: Sample, covariance: CovarianceEstimator
    ) -> Kernel:
        plain_kernel = kernel.specialize_for_chen_kato()
        if plain_kernel is None or sample.treated is not None:
            option = "quantile= or order=2" if plain_kernel is None else "treatment="
            raise ValueError(
                f"calibration must be 'multiscale' with {option}; got "
                f"{self.name!r}, which does not allow for a fit within windows or segments of x"
            )
        _require_enough_periods(sample)
        return KernelVariant(plain_kernel, plain_kernel.create_evaluator, supports_binning=False)

    def finalize_process(self, process: LocalProcess, job: ScanJob) -> LocalProcess:
        """Subtract the mean projection from the score of every row, in the window or not."""
        sketch = job.sketch
        mean_projection = job.inputs.compute_mean_projection(process.numerator)[:, None]
        sign_sums = sum_by_code(sketch.column.ravel(), sketch.sign.ravel(), sketch.multiplier_count)
        return replace(
            process, scores=process.scores.add_low_rank(-mean_projection, sign_sums[None])
        )

    def studentize_process(self, process: LocalProcess) -> FloatArray:
        variance = process.variance_components.jackknife_variance
        return studentization.studentize_statistic(process.numerator, variance)


def _require_enough_periods(sample: Sample) -> None:
    """Refuse few periods of several rows each, which act as too few clusters."""
    if sample.design.period is None:
        return
    period_count = count_distinct(sample.design.period)
    if period_count < min(MIN_CLUSTERS, len(sample) / 2):
        raise InsufficientDataError(
            f"calibration='jmb' must have at least {MIN_CLUSTERS} periods, since it does not allow "
            f"for an imprecise variance; got {period_count}. Use the default calibration, or "
            "time=False if the rows are independent"
        )

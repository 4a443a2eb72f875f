"""Likelihood ratio and Wald tests of a kernel's mean, and the test of the side information.

Each test is a statistic and its null distribution, and its confidence interval is the set of values
that it accepts. Except for `WaldTest` and `run_side_test`, they require the unweighted mean of one
kernel over independent observations. As in Yuan, He, Wang and Qin (2013), Ũ is the estimate and
l(θ) the log likelihood ratio with the kernel's mean constrained to θ, here averaged over tuples.
"""

import math
from typing import NamedTuple

import numpy as np

from uproctest import constants
from uproctest._utils.arrays import FloatArray
from uproctest.empirical_likelihood import boundary, solver
from uproctest.empirical_likelihood.fit import LikelihoodFit, compute_matrix_power
from uproctest.empirical_likelihood.resampling import LikelihoodReplicates, bootstrap_projections
from uproctest.empirical_likelihood.stream import TermStream
from uproctest.inference import distributions
from uproctest.inference.bootstrap import ResamplingOptions

MIN_FEASIBLE_RESAMPLES = 20
MAX_ROOT_ITERATIONS = 80


class EmptyIntervalError(ValueError):
    """An EL1, EL2 or EL3 interval holds no value: the side information alone is rejected."""


class WaldTest(NamedTuple):
    """The test with the statistic ``((θ - Ũ) / stderr)²``."""

    estimate: float
    stderr: float
    null_distribution: distributions.NullDistribution = distributions.ChiSquareDistribution(1)

    def compute_statistic(self, value: float) -> float:
        z = (value - self.estimate) / self.stderr
        return z * z

    def compute_interval(self, alpha: float) -> tuple[float, float]:
        half_width = math.sqrt(self.null_distribution.compute_critical_value(alpha)) * self.stderr
        return self.estimate - half_width, self.estimate + half_width


class LikelihoodRatioTest(NamedTuple):
    """The test with the statistic ``min_statistic + scale × (l(θ) - l(Ũ))``."""

    fit: LikelihoodFit
    min_statistic: float
    scale: float
    null_distribution: distributions.NullDistribution

    def compute_statistic(self, value: float) -> float:
        scaled_value = (value - self.fit.layout.shifts[0]) / self.fit.layout.scale_factors[0]
        ratio, _ = _ProfileRatio(self.fit).evaluate_ratio(scaled_value)
        return self.min_statistic + self.scale * ratio

    def compute_interval(self, alpha: float) -> tuple[float, float]:
        critical_value = self.null_distribution.compute_critical_value(alpha)
        if math.isinf(critical_value):
            raise ValueError(
                "alpha must be at least 1 / (draws + 1), where draws is n_resamples or, for an "
                f"asymptotic distribution, {constants.ASYMPTOTIC_DRAW_COUNT:,}; got {alpha:g}. "
                "Increase alpha, or use the default method"
            )
        if critical_value <= self.min_statistic:
            raise EmptyIntervalError(
                f"the interval is empty at alpha={alpha:g}: the side information alone gives a "
                f"statistic of {self.min_statistic:.4g}, above the critical value "
                f"{critical_value:.4g}. Check side_pvalue, or use the default method, whose "
                "interval is never empty"
            )
        target = (critical_value - self.min_statistic) / self.scale
        limits = [_ProfileRatio(self.fit).invert_ratio(target, direction) for direction in (-1, 1)]
        low, high = (self.fit.layout.shifts + self.fit.layout.scale_factors * limits).tolist()
        return low, high


def build_profile_test(
    fit: LikelihoodFit, resampling: ResamplingOptions | None
) -> LikelihoodRatioTest:
    """Return the test of ``l(θ) - l(Ũ)``, scaled to χ²₁.

    Given ``resampling``, it is calibrated by bootstrapping the jackknife influence values.
    """
    variance = _convert_to_plug_in(fit.weighted.covariance, fit)[-1, -1]
    scale = 2 * fit.weighted.tuple_covariance[-1, -1] / variance
    distribution: distributions.NullDistribution = distributions.ChiSquareDistribution(1)
    if resampling:
        replicates = bootstrap_projections(fit, fit.constraint_count + 1, resampling)
        is_feasible = np.isfinite(replicates.side_ratio)
        ratios = replicates.joint_ratio[is_feasible] - replicates.side_ratio[is_feasible]
        distribution = distributions.calibrate_likelihood_ratio(
            np.maximum(ratios, 0),
            replicates.estimate[is_feasible],
            distributions.ChiSquareDistribution(1),
        )
    return LikelihoodRatioTest(fit, 0.0, float(scale), distribution)


def build_published_test(
    method: str, fit: LikelihoodFit, replicates: LikelihoodReplicates | None
) -> WaldTest | LikelihoodRatioTest:
    """Return EL1, EL2, EL3, AN1 or AN2, from section 5.2 of Yuan, He, Wang and Qin (2013).

    Without ``replicates``, the asymptotic distribution replaces the bootstrap's.
    """
    if method in ("an1", "an2"):
        estimate, stderr = fit.rescale_estimates(fit.weighted)
        if replicates:
            estimates = _select_feasible(replicates.estimate, replicates.side_ratio)
            stderr = fit.layout.scale_factors * estimates.std(ddof=1)
        return WaldTest(estimate.item(), stderr.item())

    scale = 2 * fit.tuples.n / fit.tuples.order**2
    distribution: distributions.NullDistribution
    if replicates:
        ratios = _select_feasible(replicates.joint_ratio, replicates.joint_ratio)
        draws = ratios / fit.tuples.order**2
        distribution = distributions.EmpiricalDistribution(draws)
        null_mean = draws.mean()
    else:
        whitening = compute_matrix_power(fit.plain.tuple_covariance, -0.5)
        covariance = _convert_to_plug_in(fit.plain.covariance, fit)
        eigenvalues = np.linalg.eigvalsh(whitening.T @ covariance @ whitening)
        distribution = _simulate_weighted_chi_square(eigenvalues * scale / 2)
        null_mean = eigenvalues.sum() * scale / 2
    if method == "el3":  # χ², scaled to have the same mean
        df = fit.constraint_count + 1
        distribution = distributions.ChiSquareDistribution(df, float(null_mean) / df)
    return LikelihoodRatioTest(fit, scale * fit.mean_log_ratio, scale, distribution)


def run_side_test(fit: LikelihoodFit, resampling: ResamplingOptions) -> tuple[float, float]:
    """Return the statistic and the p-value of the overidentification test of the constraints.

    The statistic is ``l(Ũ)``, rescaled by the jackknife to χ² on one degree of freedom for each
    constraint.
    """
    d = fit.constraint_count
    means = fit.plain.mean[:d]
    # Wald statistics of the constraints' means, under the tuples' and the jackknife's covariance.
    tuple_wald = means @ compute_matrix_power(fit.plain.tuple_covariance[:d, :d], -1) @ means
    covariance = _convert_to_plug_in(fit.plain.covariance[:d, :d], fit)
    jackknife_wald = means @ compute_matrix_power(covariance, -1) @ means
    statistic = 0.0
    if tuple_wald > 0:
        statistic = float(2 * fit.mean_log_ratio * jackknife_wald / tuple_wald)
    replicates = bootstrap_projections(fit, d, resampling)
    distribution = distributions.calibrate_likelihood_ratio(
        replicates.side_ratio,
        replicates.estimate,
        distributions.HotellingDistribution(d, fit.plain.df),
    )
    return statistic, distribution.compute_pvalue(statistic)


def _convert_to_plug_in(covariance: FloatArray, fit: LikelihoodFit) -> FloatArray:
    """Replace the divisor n - 1 by n, so that order 1 gives exactly Owen's likelihood ratio."""
    return covariance * (1 - 1 / fit.tuples.n)


def _select_feasible(values: FloatArray, ratios: FloatArray) -> FloatArray:
    """Return the ``values`` of the resamples whose likelihood ``ratios`` are finite."""
    feasible = values[np.isfinite(ratios)]
    if len(feasible) < MIN_FEASIBLE_RESAMPLES:
        raise ValueError(
            f"method requires at least {MIN_FEASIBLE_RESAMPLES} resamples in which the constraints "
            f"are feasible; got {len(feasible)} of {len(values):,}. Use more observations, fewer "
            "constraints or the default method"
        )
    return feasible


def _simulate_weighted_chi_square(weights: FloatArray) -> distributions.NullDistribution:
    """Return the distribution of ``Σ weights × χ²₁``: exact if they are equal, else from seed 0."""
    if np.ptp(weights) < 1e-9 * weights.max():
        return distributions.ChiSquareDistribution(len(weights), float(weights.mean()))
    rng = np.random.default_rng(0)
    draws = np.zeros(constants.ASYMPTOTIC_DRAW_COUNT)
    for weight in weights:
        draws += weight * rng.standard_normal(constants.ASYMPTOTIC_DRAW_COUNT) ** 2
    return distributions.EmpiricalDistribution(draws)


class _ProfileRatio:
    """``l(θ) - l(Ũ)`` as a function of scaled θ. Each evaluation warm-starts from the last one."""

    def __init__(self, fit: LikelihoodFit) -> None:
        d = fit.constraint_count
        layout = fit.layout
        self.fit = fit
        self.estimate = float(fit.weighted.mean[d])
        self.constraint_columns = layout.columns[:d]
        self.kernel_column = layout.columns[d]
        self.low, self.high = (layout.kernel_ranges[0] - layout.shifts[0]) / layout.scale_factors[0]
        # Near Ũ, the ratio is about (θ - Ũ)² / (2 tuple_variance).
        self.tuple_variance = float(fit.weighted.tuple_covariance[d, d])
        self.multipliers_at_estimate = np.append(fit.multipliers, 0.0)
        # dλ/dθ: at first the derivative at Ũ, and then the secant to the last solution.
        linearization = fit.weighted.linearization[d]
        self.multiplier_slope = -linearization[: d + 1] / linearization[d] / self.tuple_variance
        self.last_value = self.estimate
        self.last_multipliers = self.multipliers_at_estimate
        self.last_min_tilt = fit.solution.min_tilt[0]

    def evaluate_ratio(self, value: float) -> tuple[float, float]:
        """Return the ratio and its derivative. The ratio is infinite if ``value`` is infeasible."""
        offset = value - self.estimate
        if offset == 0:
            return 0.0, 0.0
        if not self.low < value < self.high:
            return math.inf, math.nan
        tuples = self.fit.tuples
        kernel = self.kernel_column
        centered = kernel._replace(shift=kernel.shift + value * kernel.scale_factor)
        stream = TermStream([*self.constraint_columns, centered], tuples, self.fit.problem.n_jobs)
        # The objective is tuples.size / n times the statistic, so its tolerance scales likewise.
        tolerance = min(1e-4, 100 * solver.DECREMENT_TOLERANCE * tuples.size / tuples.n)
        solution = boundary.solve_stream(stream, self._predict_multipliers(value)[None], tolerance)
        if np.isinf(solution.objective[0]):
            return math.inf, math.nan
        multipliers = solution.multipliers[0]
        self.multiplier_slope = (multipliers - self.multipliers_at_estimate) / offset
        self.last_value = value
        self.last_multipliers = multipliers
        self.last_min_tilt = solution.min_tilt[0]
        ratio = max(0.0, solution.objective[0] / tuples.size - self.fit.mean_log_ratio)
        return ratio, -multipliers[-1]

    def _predict_multipliers(self, value: float) -> FloatArray:
        """Extrapolate the multipliers linearly to ``value``, unless that might leave the domain."""
        divisor = 1 + self.last_multipliers[-1] * (value - self.last_value)
        is_near_boundary = self.last_min_tilt < constants.PROFILE_RESCALING_TILT
        if is_near_boundary and divisor > constants.PROFILE_MIN_RESCALING_DIVISOR:
            return self.last_multipliers / divisor  # divides every 1 + λ'g by it, so all stay > 0
        return self.multipliers_at_estimate + self.multiplier_slope * (value - self.estimate)

    def invert_ratio(self, target: float, direction: int) -> float:
        """Return the θ above (``direction`` 1) or below (-1) Ũ at which the ratio is ``target``.

        Newton's method, safeguarded by bisection, runs on the ratio's nearly linear square root.
        """
        target_root = math.sqrt(target)
        # The bracket for |θ - Ũ|.
        lower, upper = 0.0, abs((self.high if direction > 0 else self.low) - self.estimate)
        distance = target_root * math.sqrt(2 * self.tuple_variance)
        for _ in range(MAX_ROOT_ITERATIONS):
            if not lower < distance < upper:
                distance = (lower + upper) / 2
            ratio, slope = self.evaluate_ratio(self.estimate + direction * distance)
            lower, upper = (distance, upper) if ratio < target else (lower, distance)
            if upper - lower < 1e-10 * upper:
                break
            if 0 < ratio < math.inf and direction * slope > 0:
                root = math.sqrt(ratio)
                distance += (target_root - root) * 2 * root / (direction * slope)
                if abs(root / target_root - 1) < 1e-4 and lower <= distance <= upper:
                    return self.estimate + direction * distance
        return self.estimate + direction * lower

"""Linearized outcomes: the values of which a kernel's numerators are weighted sums, to first order.

The covariance estimator of a series fits its error model to these values.
"""

import math
from dataclasses import replace

import numpy as np
lazy from scipy.special import ndtri

from uproctest._utils.ranks import compute_observation_midranks
from uproctest.covariance import LinearizedOutcome
from uproctest.sample import Sample, compute_binary_scale


def linearize_mean(sample: Sample) -> LinearizedOutcome:
    """Return y, rescaled and shifted, for kernels that are linear in y."""
    y = sample.y / compute_binary_scale(sample.y)
    return LinearizedOutcome(y - y[len(y) // 2], sample.weight, "means")


def linearize_ranks(sample: Sample) -> LinearizedOutcome:
    """Return the normal scores of y or its mid-ranks, for sign kernels.

    Ranks flatten a noisy dip, and normal scores turn a smooth peak into a cusp. The choice goes to
    the scale on which the differences along x have the higher normal likelihood. The geometric mean
    of the squared Jacobian between the scales is 2πe.
    """
    ranks = compute_observation_midranks(sample.y)
    scores = ndtri(ranks)
    prefers_scores = np.var(np.diff(scores)) < math.tau * math.e * np.var(np.diff(ranks))
    return LinearizedOutcome(scores if prefers_scores else ranks, sample.weight, "ranks")


def linearize_indicator(sample: Sample) -> LinearizedOutcome:
    """Return mid-ranks, for sums of the indicator that y exceeds a threshold or a quantile."""
    return LinearizedOutcome(compute_observation_midranks(sample.y), sample.weight, "tails")


def linearize_unknown(sample: Sample) -> LinearizedOutcome:
    """Return mid-ranks, for a kernel that may depend on the location or the scale of y."""
    return linearize_indicator(sample)._replace(kind="unknown")


def remove_null_line(sample: Sample, derivative: int, bound: float = 0.0) -> Sample:
    """Subtract the line that a statistic ignores: its ``bound`` or, for curvature, the best fit.

    The ranks of y would otherwise show little but that line, and hide the dependence of the errors.
    """
    x = sample.x[:, 0] - sample.x[len(sample) // 2, 0]
    if derivative < 2:
        return replace(sample, y=sample.y - derivative * bound * x)
    x, y = x / compute_binary_scale(x), linearize_mean(sample).values
    return replace(sample, y=y - np.polynomial.polynomial.polyfit(x, y, 1)[1] * x)

"""Definitions that the tests of several packages share."""

from functools import partial

import naive
import numpy as np
from scipy import signal

import uproctest as up

FAST_OPTIONS = {"n_resamples": 199, "n_jobs": 1}
TESTS = [
    up.test_monotonicity,
    up.test_convexity,
    partial(up.test_convexity, method="sign"),
    up.test_stochastic_monotonicity,
    partial(up.local_u_test, naive.evaluate_monotone_sign, order=2),
    up.shape_map,
]


def normalize_whitespace(text):
    return " ".join(str(text).split())


def draw_ar1(rng, n, rho):
    return signal.lfilter([1], [1, -rho], rng.normal(size=n + 100))[100:] * (1 - rho**2) ** 0.5


def simulate_rejection_rate(draw_sample, replications, test=up.test_monotonicity, **options):
    streams = (np.random.default_rng([1, r]) for r in range(replications))
    return np.mean(
        [test(**draw_sample(rng), **options, **FAST_OPTIONS, rng=rng).reject for rng in streams]
    )

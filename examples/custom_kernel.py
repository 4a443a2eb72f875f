"""Add a test to the package's pipeline: that the median of y is nonnegative at every x.

Weights, dependence, groups, the summary and the plot need no further code. This uses internal
modules, which may change between releases; `local_u_test` is the public way to try a kernel.
"""

import numpy as np

import uproctest as up
from uproctest.api import pipeline
from uproctest.api.entry_point import Capabilities, declare_entry_point
from uproctest.api.request import Request
from uproctest.api.specification import TestSpecification, reject_nuisance_options
from uproctest.grid.bandwidths import WindowRequirements
from uproctest.kernels.base import Kernel, KernelEvaluator, NullMoments, Projection
from uproctest.kernels.estimand import CurveTarget, Estimand
from uproctest.results.hypothesis import Hypothesis, ShapeConstraint


class MedianSignKernel(Kernel):
    requirements = WindowRequirements(order=1, min_distinct_x=1)
    estimand = Estimand("mean sign", bounds=(-1, 1), plot_target=CurveTarget(quantiles=(0.5,)))

    def create_evaluator(self, context):
        return MedianSignEvaluator(context)


class MedianSignEvaluator(KernelEvaluator):
    """For order r, the numerator is the sum of the projections over r, less any bound.

    Without a model of the null variance, pass Σh² and set ``has_null_model`` to False.
    """

    order = 1

    def __init__(self, context):
        self.sign = np.sign(context.sample.y)
        self.estimated_seconds = 1e-8 * context.nobs

    def compute_projections(self, window_weights, first_window):
        weights, starts = window_weights.weights, window_weights.indptr[:-1]
        terms = weights * self.sign[window_weights.indices]
        yield Projection(
            numerator_projection=terms,
            denominator_projection=weights,
            linear_weight=weights,
            numerator=np.add.reduceat(terms, starts),
            denominator=np.add.reduceat(weights, starts),
            scale_factor=np.ones(len(starts)),
            jackknife_variance_bias=np.zeros(len(starts)),
            null_moments=NullMoments(variance=np.add.reduceat(terms**2, starts)),
        )


def specify_median_sign_test(sample, labels):
    # Controls would need a conditional form of the kernel, with a first_stage_target.
    reject_nuisance_options(labels, "test_median_sign", "Use test_shape")
    hypothesis = Hypothesis(
        title="Test of the sign of the median",
        shape="nonnegative",
        method="median sign",
        null="The median of {y} is nonnegative at every {x}.",
        constraints=(ShapeConstraint("nonnegative", derivative=0, side=-1),),
    )
    return TestSpecification.from_kernels(hypothesis, [MedianSignKernel()])


@declare_entry_point(Capabilities())
def test_median_sign(x, y=None, *, cluster=None, data=None, rng=None):
    """Test that the median of y is nonnegative at every x.

    Returns
    -------
    ShapeResult
        The p-value and the violations.
    """
    request = Request.from_call(test_median_sign, locals())
    return pipeline.run_shape_test(request, specify_median_sign_test, up.ShapeResult)


x, noise = np.random.default_rng(0).random((2, 1000))
for y, is_violated in ((noise - 0.3, False), (noise - x, True)):
    result = test_median_sign(x, y, cluster=np.arange(1000) % 50, rng=0)
    print(result.summary())
    result.plot()
    assert result.reject == is_violated

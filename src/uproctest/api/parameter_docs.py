"""The numpydoc entries of the parameters that several public functions share.

An entry here holds for every function that has the parameter and does not document it itself.
"""

import textwrap
from collections.abc import Collection, Sequence

SHARED_ENTRIES = """
y : array_like or str
    The outcome, or its name in ``data``. A wide table has a column for each value of ``x``, and
    its rows are paired. Omit it after a formula.
direction : {"increasing", "decreasing"}
    The null hypothesis, in the weak sense: a constant curve satisfies both.
quantile : float or sequence of float
    Test these conditional quantiles of y, such as 0.9. It cannot be combined with ``method`` or
    ``treatment``.
bandwidths : float or array_like
    One or more half-widths of the windows, in the units of ``scale``; durations such as "30D" if x
    holds dates. By default, a geometric sequence of half-widths on the ranks of x.
locations : float or array_like
    The centers of the windows, in the units of ``scale``. It requires ``bandwidths``. By default, a
    regular grid over the range of x for each bandwidth.
scale : {"x", "rank"}
    The units of ``bandwidths`` and ``locations``: by default those of x, or with "rank" shares of
    the sample, sorted by x. The default grid is on ranks, and its results report shares.
kernel : {"epanechnikov", "uniform", "triangular", "biweight"}
    The function that weights the observations in a window.
controls : array_like, str or list of str
    Covariates to hold fixed. Text and categorical columns are fixed effects. By default, the null
    is that the shape holds at every value of the controls, whatever their effect. None of them may
    be estimated from x, as a first-stage residual is.
adjustment : {"conditional", "linear"}
    What is assumed of the controls. The default, "conditional", assumes nothing. "linear" assumes
    y = f(x) + z'γ + ε, and has more power if that is true, above all for curvature; the level of f
    is that at the mean of z. It is for the mean alone, and the default with the calibration "jmb".
learner : scikit-learn regressor
    A model to predict y, x and any treatment from the controls, beside the default splines. It is
    cloned and cross-fitted, with folds that depend on ``rng`` and keep clusters and periods whole.
cluster : array_like, str, list of str or False
    Labels of clusters, within which observations may be dependent. Two columns give two-way
    clustering. By default, without ``strata``, it is the fixed effect or the entity of an
    (entity, date) index with the most levels, if it has 20; years and dates come last. False
    states independence.
weights : array_like or str
    Sampling weights, on any scale. An observation with weight zero is dropped.
strata : array_like or str
    Labels of a survey's strata, within which the clusters or observations were sampled.
time : array_like, str or False
    Each observation's period, to allow for serial dependence and for shocks common to a period.
    By default, without ``cluster`` or ``strata``, time is given by dates in x or the index, by an
    evenly spaced x with one observation for each value, or by a panel's periods if x persists
    along them and no cluster allows for that. False turns that detection off.
by : array_like, str or list of str
    One or more discrete columns that define groups. Each group has its own curve, and ``alpha``
    covers all groups jointly.
treatment : array_like or str
    A binary column. The curve is then the mean of the treated observations minus that of the
    untreated, where both occur. It is a causal effect if treatment is as good as random given x
    and the controls.
data : DataFrame or dict
    A pandas, polars or pyarrow table, or a dict of columns, in which names are looked up.
alpha : float
    The significance level, which is also the family-wise error rate of the reported regions.
n_resamples : int
    The number of draws from the null distribution; at least ``1 / alpha - 1``.
rng : int or numpy.random.Generator
    The source of all random draws. Passing the result's ``seed`` reproduces the result.
missing : {"drop", "raise"}
    Whether to drop observations with a missing value in any column, or to raise ValueError.
n_jobs : int
    The number of workers, or -1 for all cores. By default, all cores if the job is large enough
    to benefit. The result does not depend on it.
"""


def format_x_entry(parameter_names: Collection[str], max_covariates: int) -> str:
    """Describe ``x``, with only the formulas and the number of columns that a function accepts."""
    sentences = ["The regressor, or its name in ``data``: numbers, dates or ordered categories."]
    if "controls" in parameter_names:
        sentences.append(
            'Without ``y``, a formula such as ``"y ~ x + z | firm"``: the first term on the right '
            "is x, the others are controls, and those after the bar are fixed effects."
        )
    else:
        sentences.append('Without ``y``, a formula with one term on each side: ``"y ~ x"``.')
    if max_covariates > 1:
        condition = ""
        if "quantile" in parameter_names:
            condition = (
                " in a test of convexity, concavity or linearity without ``quantile``, "
                "``controls`` or ``treatment``"
            )
        sentences.append(
            f"It may have up to {max_covariates} columns{condition}. Then ``locations`` must have, "
            "and ``bandwidths`` may have, a column for each."
        )
    type_text = "array_like or str" if max_covariates == 1 else "array_like, str or list of str"
    return _format_entry("x", type_text, sentences)


def format_calibration_entry(parameter_names: Collection[str], calibrations: Sequence[str]) -> str:
    """Describe each of ``calibrations``, with its restrictions among a function's parameters."""
    jmb_conflicts = [f"``{name}``" for name in ("quantile", "treatment") if name in parameter_names]
    jmb_restriction = f"; it cannot be combined with {' or '.join(jmb_conflicts)}"
    permutation_requirement = (
        "the default ``thresholds``"
        if "thresholds" in parameter_names
        else "the sign test of one direction, increasing or decreasing"
    )
    descriptions = {
        "multiscale": "has finite-sample corrections, and is recommended.",
        "jmb": "is the jackknife multiplier bootstrap of Chen and Kato (2020) without corrections"
        f"{jmb_restriction if jmb_conflicts else ''}.",
        "permutation": "is exact at every sample size; it requires independent, unweighted "
        f"observations and {permutation_requirement}.",
    }
    choices = ", ".join(f'"{name}"' for name in calibrations)
    sentences = [f'"{name}" {descriptions[name]}' for name in calibrations]
    return _format_entry(
        "calibration", f"{{{choices}}}", ["How p-values are computed.", *sentences]
    )


def _format_entry(name: str, type_text: str, sentences: Sequence[str]) -> str:
    description = textwrap.indent(textwrap.fill(" ".join(sentences), 92), "    ")
    return f"{name} : {type_text}\n{description}\n"

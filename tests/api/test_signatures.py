"""Signatures, docstrings and error messages offer exactly the options that a function accepts."""

import inspect
import re
import subprocess
import sys

import naive
import numpy as np
import pytest
from numpydoc.docscrape import FunctionDoc
from sklearn.linear_model import LinearRegression

import uproctest as up

# The arguments, besides x and y, of a minimal call.
ENTRY_POINTS = {
    up.test_shape: {"shape": "increasing"},
    up.test_monotonicity: {},
    up.test_convexity: {},
    up.test_concavity: {},
    up.test_linearity: {},
    up.test_stochastic_monotonicity: {},
    up.local_u_test: {"phi": naive.evaluate_monotone_sign, "order": 2},
    up.shape_map: {},
    up.confirm_monotonicity: {"steps": 3},
    up.fit_shape: {"shape": "increasing"},
}
PERMUTATION_ENTRY_POINTS = (up.test_shape, up.test_monotonicity, up.test_stochastic_monotonicity)
NOBS = 120
INDEX = np.arange(NOBS)
X, Y, CONTROL = np.random.default_rng(0).random((3, NOBS))
VALID_VALUES = {
    "adjustment": "linear",
    "alpha": 0.1,
    "alternative": "two-sided",
    "bandwidths": [0.3, 0.5],
    "budget": 5000,
    "by": INDEX % 2,
    "calibration": "jmb",
    "cluster": INDEX // 3,
    "controls": CONTROL,
    "data": {"unused": CONTROL},
    "direction": "decreasing",
    "kernel": "uniform",
    "learner": LinearRegression(),
    "locations": [0.4, 0.6],
    "max_tuples": 10**6,
    "method": "mean",
    "missing": "raise",
    "n_jobs": 1,
    "n_resamples": 199,
    "order": 2,
    "quantile": 0.5,
    "rng": 1,
    "scale": "rank",
    "side": up.side.mean(0.5),
    "steps": 2,
    "strata": INDEX % 4,
    "thresholds": 0.5,
    "time": INDEX,
    "treatment": INDEX % 2,
    "weights": 1 + CONTROL,
}

for_each_entry_point = pytest.mark.parametrize("function", ENTRY_POINTS, ids=lambda f: f.__name__)


def list_keywords(function):
    parameters = inspect.signature(function).parameters.values()
    return [parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]


def list_refused_options(function):
    all_options = {name for entry_point in ENTRY_POINTS for name in list_keywords(entry_point)}
    return sorted(all_options - inspect.signature(function).parameters.keys())


def list_documented_choices(function):
    """Return each parameter name and string value in a type such as ``{"drop", "raise"}``."""
    return [
        (parameter.name, choice)
        for parameter in FunctionDoc(function)["Parameters"]
        for choice in re.findall(r'"(.+?)"', parameter.type.rpartition("}")[0])
    ]


def call_entry_point(function, **options):
    if function is up.u_statistic:
        return function(Y, "gini", **options)
    arguments = {"x": X, "y": Y, "n_resamples": 99, "rng": 0} | ENTRY_POINTS[function]
    if options.keys() & {"locations", "scale"}:
        arguments["bandwidths"] = 0.4
    if "learner" in options:
        arguments["controls"] = CONTROL
    if function is up.test_shape and options.get("calibration") == "permutation":
        arguments["method"] = "sign"
    return function(**arguments | options)


for_each_keyword = pytest.mark.parametrize(
    ("function", "name"),
    [(f, name) for f in (*ENTRY_POINTS, up.u_statistic) for name in list_keywords(f)],
)


def test_every_public_shape_function_is_covered():
    functions = {value for name in up.__all__ if inspect.isfunction(value := getattr(up, name))}
    distribution_tests = {up.test_dominance, up.test_density, up.test_instrument}  # in their file
    assert functions == {*ENTRY_POINTS, *distribution_tests, up.u_statistic, up.table}


@for_each_entry_point
def test_signature_is_explicit_and_pytest_does_not_collect_it(function):
    assert not function.__code__.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
    assert not {"__signature__", "__wrapped__"} & vars(function).keys()
    assert function.__test__ is False


def test_shared_options_have_one_default_and_one_annotation():
    first_seen = {}
    for function in ENTRY_POINTS:
        parameters = inspect.signature(function).parameters
        for name in list_keywords(function):
            if name != "order":  # of a user's kernel, or of dominance
                assert parameters[name] == first_seen.setdefault(name, parameters[name]), function


@for_each_keyword
def test_keyword_accepts_a_valid_value(function, name):
    assert call_entry_point(function, **{name: VALID_VALUES[name]}).nobs == NOBS


@for_each_keyword
def test_keyword_is_forwarded_to_its_validation(function, name):
    with pytest.raises((TypeError, ValueError), match=rf"^{name}\b"):
        call_entry_point(function, **{name: object()})


@pytest.mark.parametrize(
    ("function", "name", "choice"),
    [(f, *pair) for f in (*ENTRY_POINTS, up.u_statistic) for pair in list_documented_choices(f)],
)
def test_documented_choice_runs(function, name, choice):
    assert call_entry_point(function, **{name: choice}).nobs == NOBS


@for_each_entry_point
def test_calibrations_are_checked_before_the_data_and_match_the_docstring(function):
    expected = ["multiscale", "jmb"] + ["permutation"] * (function in PERMUTATION_ENTRY_POINTS)
    choices = list_documented_choices(function)
    assert [choice for name, choice in choices if name == "calibration"] == expected
    assert ("permutation" in function.__doc__) == ("permutation" in expected)
    for invalid in {"permutation", "wild"} - set(expected):
        message = f"calibration must be one of {', '.join(map(repr, expected))}; got {invalid!r}"
        with pytest.raises(ValueError, match=f"^{message}$"):
            call_entry_point(function, calibration=invalid, y="no such column")


@for_each_entry_point
def test_docstring_names_no_refused_option(function):
    named_options = re.findall(r"``(\w+)``", function.__doc__)
    assert not set(named_options) & set(list_refused_options(function))


@for_each_entry_point
def test_docstring_offers_several_covariates_only_if_accepted(function):
    x = np.column_stack([X, CONTROL])
    options = {"shape": "convex"} if function is up.test_shape else {}
    if function is up.local_u_test:
        options = {"phi": lambda xs, ys: ys[0], "order": 1}
    if "up to 3 columns" in " ".join(function.__doc__.split()):
        assert len(call_entry_point(function, x=x, **options).labels.x) == 2
    else:
        with pytest.raises(ValueError, match="x must have one column"):
            call_entry_point(function, x=x, **options)


def test_rejects_controls_in_formula_of_user_kernel():
    data = {"x": X, "y": Y, "z": CONTROL}
    with pytest.raises(ValueError, match=r"controls cannot be combined.*the control 'z'.*by="):
        call_entry_point(up.local_u_test, x="y ~ x + z", y=None, data=data)


@pytest.mark.parametrize(
    ("shape", "accepts_quantile"),
    [("zero", True), (up.Bound(1, 2), True), (up.Bound(2, 1), False), (up.Bound(3, 0), False)],
)
def test_sign_error_suggests_quantile_only_if_accepted(shape, accepts_quantile):
    with pytest.raises(ValueError, match="Use method='mean'") as error:
        up.test_shape(X, Y, shape, method="sign")
    assert ("quantile=" in str(error.value)) == accepts_quantile


def test_single_untestable_step_warning_does_not_suggest_steps():
    with pytest.warns(up.ThinWindowsWarning, match="1 of its 1 steps") as records:
        up.confirm_monotonicity(INDEX == 0, Y)
    assert "steps=" not in str(records[0].message)


@pytest.mark.parametrize("alpha", [1e-8, 1e-320])
def test_unattainable_alpha_error_does_not_suggest_n_resamples(alpha):
    with pytest.raises(ValueError, match=r"^alpha must be at least 1e-07"):
        up.test_monotonicity(X, Y, alpha=alpha)


def test_package_imports_without_docstrings():
    code = "import uproctest as up; assert up.fit_shape.__doc__ is up.side.mean.__doc__ is None"
    subprocess.run([sys.executable, "-OO", "-B", "-c", code], check=True)

"""Terms that read other rows, and formulas drawn from a grammar, against columns built by hand."""

from functools import reduce

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from test_formulas import assert_same_controls
from test_sampling_design import assert_same_sample, prepare_arguments


def draw_panel(seed):
    """Return 25 firms in 8 years, with missing rows and values, in random order."""
    rng = np.random.default_rng(seed)
    firm, year = np.divmod(np.arange(200), 8)
    frame = pd.DataFrame(1 + rng.random((200, 4)), columns=list("yxzw"))
    frame = frame.mask(rng.random(frame.shape) < 0.03)
    frame = frame.assign(firm=firm, year=2000 + year, g=rng.choice(list("abc"), 200))
    return frame.sample(frac=0.95, random_state=rng)


def compute_lag_by_merge(frame, values, offset=1):
    source = frame[["firm", "year"]].assign(year=frame.year + offset, value=values)
    return frame[["firm", "year"]].merge(source, how="left").value.set_axis(frame.index)


@pytest.mark.parametrize(
    ("formula", "prepare_data", "options"),
    [
        ("y ~ lag(x)", None, {"time": "year", "cluster": "firm"}),
        ("y ~ x.shift()", None, {"time": "year", "cluster": "firm"}),
        ("y ~ I(x - x.diff())", None, {"time": "year", "cluster": "firm"}),
        ("y ~ lag(x, time=year, unit=firm)", None, {}),
        ("y ~ lag(x)", lambda frame: frame.set_index(["firm", "year"]), {}),
        ("y ~ lag(x)", lambda frame: frame.set_index(["year", "firm"]), {}),
        ("y ~ lag(x) + C(firm)", None, {"time": "year"}),
        ("y ~ lag(x, time='year', unit=[firm])", None, {}),
        ("y ~ I(np.exp(np.log(x).shift(periods=1)))", None, {"time": "year", "cluster": "firm"}),
        ("y ~ I(x.groupby(firm).shift())", None, {"time": "year"}),
        ("y ~ lag(x, 1, year, firm)", lambda frame: frame.to_dict("list"), {}),
    ],
)
def test_lag_is_previous_period_of_same_unit(formula, prepare_data, options):
    frame = draw_panel(0).dropna()
    frame["lagged"] = compute_lag_by_merge(frame, frame.x)
    data = prepare_data(frame) if prepare_data else frame
    actual, expected = (
        prepare_arguments(f, data=data, **options)[0]
        for f in (formula, "y ~ lagged" + " | firm" * ("C(" in formula))
    )
    assert actual.x == pytest.approx(expected.x)
    assert actual.y == pytest.approx(expected.y)


def test_series_is_put_in_time_order(rng):
    frame = pd.DataFrame(
        rng.random((60, 2)), pd.date_range("2000", periods=60, freq="MS"), ["x", "y"]
    )
    actual = prepare_arguments(
        "y ~ I(x.rolling(3).mean()) + np.cumsum(y)", data=frame.sample(60, random_state=0)
    )
    expected = prepare_arguments(frame.x.rolling(3).mean(), frame.y, frame.y.cumsum())
    assert_same_controls(actual[0], expected[0])


def test_lag_and_moving_average_of_x_may_be_controls(rng):
    frame = pd.DataFrame(rng.random((60, 2)), pd.date_range("2000", periods=60), ["x", "y"])
    actual = prepare_arguments("y ~ x + lag(x) + I(x.rolling(3).mean())", data=frame)[0]
    controls = [frame.x.shift(), frame.x.rolling(3).mean()]
    assert_same_controls(actual, prepare_arguments(frame.x, frame.y, controls)[0])


def test_grouped_transform_is_put_in_time_order():
    frame = draw_panel(0).dropna()
    frame["total"] = frame.sort_values("year").groupby("firm").x.cumsum()
    options = {"data": frame, "time": "year", "cluster": "firm"}
    formulas = ("y ~ I(x.groupby(firm).cumsum())", "y ~ total")
    assert_same_sample(*(prepare_arguments(formula, **options)[0] for formula in formulas))


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ lag(x)", {}, "time must be known"),
        ("y ~ x.diff()", {"cluster": "firm"}, "time must be known"),
        ("y ~ np.cumsum(x)", {}, "time must be known"),
        ("y ~ lag(x)", {"time": "year"}, "got no column for that unit"),
        ("y ~ lag(x) | firm", {"time": np.arange(190)}, "got several choices for that unit"),
        ("y ~ lag(x, 0.5) | firm", {"time": "year"}, "whole number of periods"),
        ("y ~ x.cumsum() | firm", {"time": "year"}, "reads only its own unit's rows"),
    ],
)
def test_rejects_term_whose_order_of_rows_is_unknown(formula, options, message):
    with pytest.raises(ValueError, match=message):
        prepare_arguments(formula, data=draw_panel(0), **options)


# A factor is its text and a function of the frame. A term has a list of columns, or None if the
# formula must be refused.
def wrap_factor(factor, template, transform):
    text, compute_values = factor
    return template.format(text), lambda frame: transform(frame, compute_values(frame))


TRANSFORMS = [
    ("np.exp({})", lambda _, values: np.exp(values)),
    ("I({}**2)", lambda _, values: values**2),
    ("center({})", lambda _, values: values - values.mean()),
    ("np.where({} > 1.5, 2.0, 1.0)", lambda _, v: (1.0 + (v > 1.5)).mask(v.isna())),
    ("lag({})", compute_lag_by_merge),
    ("lag({}, -2)", lambda frame, values: compute_lag_by_merge(frame, values, -2)),
]


def draw_factors(name):
    column = (name, lambda frame: frame[name])
    transforms = st.lists(st.sampled_from(TRANSFORMS), max_size=2, unique=True)
    return transforms.map(
        lambda steps: reduce(lambda f, step: wrap_factor(f, *step), steps, column)
    )


def combine_factors(template, z, w):
    build_columns = {
        "{0} + {1}": lambda a, b, _: [a, b],
        "{0}:{1}": lambda a, b, _: [a * b],
        "{0}*{1}": lambda a, b, _: [a, b, a * b],
        "({0} + {1})**2": lambda a, b, _: [a, a * b, b],
        "I({0} - {1})": lambda a, b, _: [a - b],
        "{0} + C(g)": lambda a, _, g: [a, g],
        "{0}:g": lambda a, _, g: [a * (g == level) for level in "abc"],
    }.get(template)
    text = template.format(z[0], w[0])
    return text, build_columns and (lambda frame: build_columns(z[1](frame), w[1](frame), frame.g))


TEMPLATES = ["{0} + {1}", "{0}:{1}", "{0}*{1}", "({0} + {1})**2", "I({0} - {1})", "{0} + C(g)"]
TEMPLATES += ["{0}:g", "{0} + {0}**2", "{0}^3", "{0} - {1}", "{0}/{1}", "{0}:{0}"]
EFFECTS = {
    "": lambda frame: [],
    " | firm": lambda frame: [frame.firm],
    " | year + firm": lambda frame: [frame.year, frame.firm],
    " | g^year": lambda frame: [frame.g + frame.year.astype(str)],
}


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    st.integers(0, 2**32 - 1),
    draw_factors("y"),
    draw_factors("x"),
    st.builds(combine_factors, st.sampled_from(TEMPLATES), draw_factors("z"), draw_factors("w")),
    st.sampled_from(list(EFFECTS)),
)
@pytest.mark.filterwarnings("ignore:Fixed effects dropped")
def test_formula_equals_columns_built_by_hand_or_is_refused(seed, y, x, controls, effects):
    frame, formula = draw_panel(seed), f"{y[0]} ~ {x[0]} + {controls[0]}{effects}"
    frame = frame.set_index(["firm", "year"], drop=False).rename_axis(["unit", "period"])
    if controls[1] is None:
        with pytest.raises(ValueError, match=r"takes part; got .* Write I\("):
            prepare_arguments(formula, data=frame)
        return
    columns = controls[1](frame) + [codes.astype("category") for codes in EFFECTS[effects](frame)]
    try:
        expected = prepare_arguments(x[1](frame), y[1](frame), columns, cluster=False)[0]
    except ValueError as error:  # as when x is constant
        with pytest.raises(ValueError, match=str(error).partition(" must ")[2][:20]):
            prepare_arguments(formula, data=frame, cluster=False)
        return
    actual = prepare_arguments(formula, data=frame, cluster=False)[0]
    np.testing.assert_allclose(
        [actual.x[:, 0], actual.y], [expected.x[:, 0], expected.y], atol=1e-9
    )
    np.testing.assert_allclose(actual.controls.values, expected.controls.values, atol=1e-9)
    np.testing.assert_array_equal(actual.controls.fixed_effects, expected.controls.fixed_effects)

"""A formula is equivalent to passing the same columns as separate arguments."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import normalize_whitespace
from test_inputs import TESTS, assert_same_result
from test_sampling_design import assert_same_sample, prepare_arguments

import uproctest as up
from uproctest.data.prepare import DataArguments, prepare_sample


@pytest.fixture
def wages(rng):
    frame = pd.DataFrame(
        {
            "wage": np.exp(rng.normal(size=600)),
            "exper": 40 * rng.random(600),
            "educ": rng.integers(8, 20, 600).astype(np.int8),
            "region": rng.integers(4, size=600),
            "sex": rng.choice(["f", "m"], 600),
            "firm": rng.integers(25, size=600),
            "year": rng.integers(2000, 2004, 600),
            "hours worked": rng.random(600),
        }
    )
    return frame.assign(wage=frame.wage.mask(frame.index == 3))


def assert_same_controls(actual, expected):
    assert_same_sample(actual, expected)
    np.testing.assert_allclose(actual.controls.values, expected.controls.values)
    np.testing.assert_array_equal(actual.controls.fixed_effects, expected.controls.fixed_effects)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table, dict])
def test_formula_terms_map_to_x_y_controls_and_fixed_effects(wages, convert):
    wages = wages.assign(region=wages.region.astype("Int64").mask(wages.index == 5))
    formula = "np.log(wage) ~ exper + educ + I(educ**2) + C(region) + sex | firm + year"
    sample, labels = prepare_arguments(formula, data=convert(wages), cluster="firm")
    effects = [wages[name].astype("category") for name in ("region", "sex", "firm", "year")]
    controls = [wages.educ, wages.educ.astype(float) ** 2, *effects]
    expected = prepare_arguments(wages.exper, np.log(wages.wage), controls, wages.firm)[0]
    assert_same_controls(sample, expected)
    assert (labels.y, labels.x, labels.n_dropped) == ("np.log(wage)", ("exper",), 2)
    assert labels.controls[:2] == ("educ", "I(educ ** 2)")
    assert (labels.effects, labels.formula) == (("C(region)", "sex", "firm", "year"), formula)


def test_interactions_quoted_names_and_caller_functions(wages):
    def double_values(values):
        return 2 * values

    formula = "double_values(wage) ~ `hours worked` + educ:exper + exper:sex - 1 | firm^year"
    sample, labels = prepare_sample(DataArguments(formula, data=wages, controls="region"), 1)
    slopes = [wages.exper * (wages.sex == sex) for sex in "fm"]
    cell = (wages.firm * 10_000 + wages.year).astype("category")
    controls = [wages.educ * wages.exper, *slopes, cell, wages.region]
    assert_same_controls(
        sample, prepare_arguments(wages["hours worked"], 2 * wages.wage, controls)[0]
    )
    assert labels.controls == ("educ:exper", "exper:sex[f]", "exper:sex[m]", "firm:year", "region")


@pytest.mark.parametrize(
    ("term", "column_count"),
    [
        ("poly(z, 2)", 2),
        ("bs(z, df=4)", 4),
        ("center(z)", 1),
        ("scale(z)", 1),
        ("Q('z')", 1),
        ("I(z > 0.5)", 1),
        ("I(z.gt(0))", 1),
        ("standardize(z)", 1),
        ("bs(z, df=3, degree=0)", 3),
        ("cr(z, df=3)", 3),
        ("cs(z, df=3)", 3),
        ("cc(z, df=3)", 3),
        ("C(np.digitize(z, [0.2, 0.5]))", 0),
        ("np.where(z > 0.5, 1, 0)", 1),
        ("np.fmax(z, 0.5)", 1),
        ("I(z.gt(0.5) * educ.fillna(0))", 1),
    ],
)
def test_transforms_drop_only_missing_rows(wages, term, column_count):
    wages["z"] = wages["hours worked"].mask(wages.index == 9)
    sample, labels = prepare_arguments(f"wage ~ exper + {term}", data=wages)
    assert (len(sample.controls.values), labels.n_dropped) == (column_count, 2)


@pytest.mark.parametrize("name", ["log", "log2", "log10", "exp", "exp2"])
def test_elementary_transforms_are_those_of_numpy(wages, name):
    actual = prepare_arguments(f"wage ~ {name}(exper)", data=wages)[0]
    assert_same_sample(actual, prepare_arguments(getattr(np, name)(wages.exper), wages.wage)[0])


@pytest.mark.parametrize(
    ("formula", "equivalent"),
    [
        ("wage ~ exper + factor(region)", "wage ~ exper | region"),
        ("wage ~ exper + C(region, Treatment(reference=1))", "wage ~ exper | region"),
        ("wage ~ exper + (educ + year)**2", "wage ~ exper + educ + educ:year + year"),
        ("wage ~ 0 + exper + educ*year - educ:year", "wage ~ exper + educ + year"),
        ("wage ~ exper + . - sex - firm - year - `hours worked`", "wage ~ exper + educ + region"),
        ("wage ~ exper + sex/educ", "wage ~ exper + sex + sex:educ"),
        (
            "wage ~ exper + . - sex - `hours worked` | firm + year",
            "wage ~ exper + educ + region | firm + year",
        ),
        ("wage ~ exper*educ", "wage ~ exper + educ"),
        ("wage ~ exper + np.log(exper):sex:educ", "wage ~ exper + sex:educ"),
        ("wage ~ exper + educ + I(exper * educ)", "wage ~ exper + educ"),
    ],
)
def test_equivalent_formulas_give_same_sample(wages, formula, equivalent):
    assert_same_controls(*(prepare_arguments(f, data=wages)[0] for f in (formula, equivalent)))


def test_interaction_with_x_gives_no_violation_outside_data(rng):
    x, z = rng.random(1000), rng.uniform(2, 3, 1000)
    data = {"x": x, "z": z, "y": x * (z - 1.5) + 0.1 * rng.normal(size=1000)}
    result = up.test_monotonicity("y ~ x*z", data=data, rng=0)
    assert result.pvalue > 0.5
    assert "which allows for x:z" in normalize_whitespace(result.summary())
    with pytest.raises(ValueError, match=r"must have no interaction with x.*got 'x:z'"):
        up.test_monotonicity("y ~ x*z", data=data, adjustment="linear")


def test_names_of_user_win_over_transforms(wages):
    scale, i, row_weight = 1000, 3, np.arange(600.0)  # noqa: F841
    frame = wages.assign(C=wages.educ, **{"f^k": wages.firm})
    formula = (
        "I(wage / scale) ~ exper.map(lambda v: np.sqrt(v)) + I(C * i) + I(educ * row_weight)"
        " + C(C) + i(region) | `f^k`"
    )
    effects = [frame[name].astype("category") for name in ("C", "region", "firm")]
    controls = [frame.educ * 3.0, frame.educ * row_weight, *effects]
    expected = prepare_arguments(np.sqrt(frame.exper), frame.wage / 1000, controls)[0]
    assert_same_controls(prepare_sample(DataArguments(formula, data=frame), 1)[0], expected)


def test_function_of_caller_may_read_columns_of_its_own(wages):
    def divide_by_hours(values):
        return values / wages["hours worked"]

    actual = prepare_sample(DataArguments("divide_by_hours(wage) ~ exper", data=wages), 1)[0]
    assert_same_sample(actual, prepare_arguments(wages.exper, divide_by_hours(wages.wage))[0])


def test_names_of_caller_are_found_through_pipe(wages):
    divisor = 1000
    actual = wages.pipe((up.test_monotonicity, "data"), "I(wage / divisor) ~ exper", rng=0)
    assert_same_result(actual, up.test_monotonicity(wages.exper, wages.wage / divisor, rng=0))


def test_term_can_impute_missing_values(wages):
    wages["z"] = wages["hours worked"].mask(wages.index < 9)
    assert (
        prepare_arguments("wage ~ exper + I(z.fillna(0) > 0.5) + z.isna()", data=wages)[1].n_dropped
        == 1
    )


def test_formula_preserves_x_dtype_and_resolves_index_levels(wages):
    dated = wages.assign(day=pd.date_range("2020", periods=600)).set_index(["firm", "day"])
    sample, labels = prepare_arguments("wage ~ day | firm", data=dated)
    assert labels.x_encodings[0].origin == pd.Timestamp("2020")
    assert sample.controls.fixed_effects[0].max() == 24


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("wage", "y must be given unless x is a formula"),
        ("wage ~", "with one y, an x"),
        ("~ exper", "with one y, an x"),
        ("wage + educ ~ exper", "with one y, an x"),
        ("wage ~ 1 | firm", "with one y, an x"),
        ("wage ~ exper | firm | year", "at most one bar"),
        ("wage ~ (exper", "x must be a formula such as"),
        ("wage ~ expr", "x must be a column of data; got 'expr'. The columns are 'exper'"),
        ("np.log(wag) ~ exper", "y must be a column of data; got 'wag'"),
        ("np.lg(wage) ~ exper", "y must be a term that can be computed"),
        ("wage ~ exper + educ + educ**2", r"Write I\(educ\*\*2\)"),
        ("wage ~ exper + educ^2", r"Write I\(educ\*\*2\)"),
        ("wage ~ exper + educ:educ", r"Write I\(educ\*\*2\)"),
        ("wage ~ exper + `hours worked`*`hours worked`", r"Write I\(`hours worked`\*\*2\)"),
        ("wage ~ exper + (educ + year)**3", r"Write I\(\(educ \+ year\)\*\*3\)"),
        ("wage ~ exper | firm^2", r"Write I\(firm\*\*2\)"),
        ("wage - educ ~ exper", r"Write I\(wage - educ\)"),
        ("wage ~ exper + educ - year", r"Write I\(educ - year\)"),
        ("wage ~ -exper + educ", r"Write I\(- exper\)"),
        ("wage ~ exper + educ - educ", "'educ', which is removed again"),
        ("wage ~ exper + educ/year", r"Write I\(educ / year\)"),
        ("wage ~ exper + 1/educ", r"Write I\(1 / educ\)"),
        ("wage ~ exper + I(educ^2)", r"must write a power as \*\*"),
        ("wage ~ exper + wage", "controls must not include y"),
        ("wage ~ np.log(exper).abs()", "a chain of calls, goes inside I"),
        ("wage ~ np.log(id)", "must be a column of data; got 'id'"),
        ("wage ~ 2:exper", r"Write I\(2 \* z\)"),
        ("wage ~ exper + i(region, center(educ))", r"C\(region\):center\(educ\)"),
        ("wage ~ educ | exper", "no instrument as in ivreg; got 'exper'"),
        ("wage ~ exper + educ | firm + educ", "no instrument as in ivreg; got 'educ'"),
        ("wage ~ educ + [exper ~ year]", "instruments such as"),
        ("wage ~ educ | firm | exper ~ year", "instruments such as"),
        ("wage ~ exper | firm[year]", r"Write C\(firm\):year before the bar"),
        ("wage ~ exper + offset(np.log(educ))", "'offset' .* Subtract it from y"),
        ("wage ~ exp10(exper)", r"Write I\(10\*\*x\)"),
        ("wage ~ exper + hashed(sex, 4)", "must call a known function; got 'hashed'"),
        ("wage ~ I(exper / scale)", "must be a column of data; got 'scale'"),
        ("wage ~ poly(exper, 2)", "x must be one column in a formula; got 2"),
        ("wage ~ exper + I(exper**2)", "controls must not be functions of x alone"),
        ("np.log(region) ~ exper", r"np.log\(region\).*must be finite"),
    ],
)
def test_rejects_invalid_formula(wages, formula, message):
    with pytest.raises(ValueError, match=message):
        prepare_arguments(formula, data=wages)


def test_string_is_parsed_as_formula_only_without_y(wages):
    assert prepare_arguments("a ~ b", "wage", data=wages.rename(columns={"exper": "a ~ b"}))[
        1
    ].x == ("a ~ b",)
    with pytest.raises(ValueError, match="needs data="):
        prepare_arguments("wage ~ exper")


@pytest.mark.parametrize("name", TESTS)
def test_every_test_accepts_formula(name, wages):
    test, subset = TESTS[name], wages[:120]
    actual = test("np.log(wage) ~ exper", data=subset, rng=0)
    assert_same_result(actual, test(subset.exper, np.log(subset.wage), rng=0), 0)


def test_summary_reports_role_of_each_term(wages):
    def compute_root(values):
        return values**0.5

    result = up.test_concavity(
        "compute_root(wage) ~ exper + educ + C(region) | year", data=wages, rng=0
    )
    text = str(result.summary())
    assert "From the formula: y is compute_root(wage), and x is exper." in text
    estimate, stderr = result.coefficients["educ"], result.coefficient_stderr["educ"]
    assert f"linear fit: educ {estimate:.4g} ({stderr:.2g})." in " ".join(text.split())
    assert "Fixed effects: C(region), year." in text

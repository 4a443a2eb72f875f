"""Data as users hold them give the result of clean data, or an error that names the cause."""

import unicodedata

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from test_inputs import assert_same_result
from test_sampling_design import prepare_arguments

import uproctest as up
from uproctest.inference import permutation

pytestmark = pytest.mark.filterwarnings("error", "ignore::uproctest.ThinWindowsWarning")


@pytest.mark.parametrize("dtype", [int, float, "Int64", pd.CategoricalDtype(ordered=True)])
@pytest.mark.parametrize(
    ("frequency", "code_format"), [("M", "%Y%m"), ("Q", "%Y%q"), ("Q", "%Y0%q"), ("D", "%Y%m%d")]
)
def test_calendar_codes_are_periods(frequency, code_format, dtype, rng):
    periods = pd.period_range("1990-11-20", periods=90, freq=frequency).delete([5, 40])
    codes = pd.Series(periods.strftime(code_format).astype(int)).astype(dtype)
    x, y = rng.random(88), rng.normal(size=88).cumsum()
    assert_same_result(*(up.test_monotonicity(t, y, rng=0) for t in (codes, periods)))
    assert_same_result(*(up.test_monotonicity(x, y, time=t, rng=0) for t in (codes, periods)))
    assert len({up.u_statistic(y, "gini", time=t).stderr for t in (codes, periods)}) == 1


def test_week_codes_are_dates(rng):
    weeks = pd.date_range("2019-06-03", periods=120, freq="7D")
    x, y = weeks.strftime("%G%V").astype(int), rng.normal(size=120)
    assert_same_result(*(up.test_monotonicity(t, y, rng=0) for t in (x, weeks)))


def test_formula_sees_clean_labels(rng):
    data = {"x": rng.random(60), "y": rng.random(60), "s": ["a", "a ", "b", " "] * 15}
    sample, labels = prepare_arguments("y ~ x + I(s == 'a')", data=data)
    assert (labels.nobs, sample.controls.values[0].sum()) == (45, 30)


@pytest.mark.parametrize("start", [1990, 19_901, 199_001, 19_900_101])
def test_other_integers_stay_numbers(start, rng):
    x = start + np.arange(40)
    np.testing.assert_array_equal(prepare_arguments(x, rng.random(40))[0].x[:, 0], x)


@pytest.mark.parametrize(
    ("treated", "untreated"),
    [("Yes", "No"), ("Treatment", "Control"), ("1. yes", "2. no"), ("insured", "not insured")],
)
def test_treatment_follows_meaning_of_labels(treated, untreated, rng):
    x, y, d = *rng.random((2, 200)), rng.random(200) < 0.5
    labels = np.where(d, treated, untreated)
    expected = up.test_monotonicity(x, y, treatment=d, rng=0)
    for column in (labels, pd.Categorical(labels, [untreated, treated], ordered=True)):
        result = up.test_monotonicity(x, y, treatment=column, rng=0)
        assert_same_result(result, expected)
        assert up.table([result]).to_frame().loc["Treated level"].item() == treated
    conflicting = pd.Categorical(labels, [treated, untreated], ordered=True)
    with pytest.raises(ValueError, match=f"order and meaning agree.*== '{treated}'"):
        up.test_monotonicity(x, y, treatment=conflicting)


@pytest.mark.parametrize("convert", [np.array, pd.Categorical, pl.Series, pa.array])
def test_labels_that_differ_in_space_or_unicode_form_are_one(convert, rng):
    clean = [f"Société {j % 25}" for j in range(200)]
    variants = (
        str,
        " {} ".format,
        lambda label: label.replace(" ", "\N{NO-BREAK SPACE}"),
        lambda label: unicodedata.normalize("NFD", label),
    )
    dirty = convert([variants[j % 4](label) for j, label in enumerate(clean)])
    x, y = rng.random((2, 200))
    for option in ("cluster", "controls", "by"):
        assert_same_result(
            *(up.test_monotonicity(x, y, rng=0, **{option: c}) for c in (dirty, clean))
        )


@pytest.mark.parametrize("argument", ["x", "y", "controls", "weights"])
@pytest.mark.parametrize("convert", [str, lambda value: str(round(value * 100)), float])
def test_error_shows_offending_cell(argument, convert, rng):
    columns = dict(zip("xy", rng.random((2, 3000)), strict=True))
    columns[argument] = [convert(value) for value in rng.random(3000)]
    columns[argument][2500] = "about 3"
    with pytest.raises(TypeError, match="such as 'about 3'"):
        up.test_monotonicity(**columns)


def test_record_batch_is_a_table_and_lazy_frame_is_refused(rng):
    data = dict(zip("xy", rng.random((2, 50)), strict=True))
    actual = up.test_monotonicity("y ~ x", data=pa.record_batch(data), rng=0)
    assert_same_result(actual, up.test_monotonicity(**data, rng=0))
    assert up.u_statistic(pa.record_batch(data), "kendall").nobs == 50
    lazy_frame = pl.LazyFrame(data)
    with pytest.raises(TypeError, match=r"Call its collect\(\) first"):
        up.test_monotonicity("y ~ x", data=lazy_frame)
    with pytest.raises(TypeError, match=r"Call its collect\(\) first"):
        up.test_monotonicity(**data, controls=lazy_frame)
    with pytest.raises(TypeError, match=r"Call its collect\(\) first"):
        up.u_statistic(lazy_frame, "kendall")


@pytest.mark.parametrize("power", [10, 100])
@pytest.mark.parametrize("has_controls", [False, True])
def test_extreme_spacing_keeps_mean_test_without_warning(power, has_controls, rng):
    x, y, z = rng.random((3, 500))
    controls = z if has_controls else None
    spaced = up.test_monotonicity(x**power, y, method="mean", controls=controls, rng=0)
    assert np.isfinite(spaced.cells.estimate).all()
    assert 0 < up.test_convexity(x**power, y, controls=controls, rng=0).pvalue <= 1
    if power == 10 and not has_controls:
        assert len(spaced.cells) == len(up.test_monotonicity(x, y, method="mean", rng=0).cells)


@pytest.mark.parametrize("by", [None, np.arange(100_000) % 100])
def test_large_permutation_test_is_refused_before_any_window(by, rng, monkeypatch):
    monkeypatch.setattr(permutation.PermutationCalibration, "compute_jackknife", None)
    with pytest.raises(ValueError, match="must take at most about 120 s"):
        up.test_monotonicity(*rng.random((2, 100_000)), by=by, calibration="permutation")

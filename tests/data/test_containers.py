"""Results do not depend on the container or dtype of any argument."""

import csv
import datetime
from decimal import Decimal
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from test_inputs import TESTS, assert_same_result
from test_sampling_design import assert_same_sample, prepare_arguments

import uproctest as up
from uproctest.data.prepare import prepare_table

ROLES = ["x", "y", "controls", "weights", "cluster", "strata", "time", "by"]


def to_optional_ints(values):
    return [None if np.isnan(v) else int(v) for v in values]


def to_unmasked_float_array(values):
    return pd.arrays.FloatingArray(values.copy(), np.zeros(len(values), bool))


# Each converter takes integer-valued floats, with NaN for a missing value.
CONVERTERS = {
    "list": to_optional_ints,
    "tuple": lambda v: tuple(v.tolist()),
    "float32": lambda v: v.astype(np.float32),
    "big-endian": lambda v: v.astype(">f4"),
    "objects": lambda v: np.array(to_optional_ints(v), dtype=object),
    "blanks": lambda v: ["" if np.isnan(u) else u for u in v],
    "decimals": lambda v: [Decimal(u) if j % 2 or np.isnan(u) else int(u) for j, u in enumerate(v)],
    "masked": lambda v: np.ma.masked_array(np.nan_to_num(v).astype(np.uint8), np.isnan(v)),
    "Int16": lambda v: pd.Series(to_optional_ints(v), dtype="Int16"),
    "Float64 NaN": lambda v: pd.Series(to_unmasked_float_array(v)),
    "sparse": lambda v: pd.Series(v, dtype="Sparse[float]"),
    "double[pyarrow] NaN": lambda v: pd.Series(pd.arrays.ArrowExtensionArray(pa.array(v))),
    "int[pyarrow]": lambda v: pd.Series(to_optional_ints(v), dtype="int32[pyarrow]"),
    "pyarrow": lambda v: pa.array(to_optional_ints(v)),
    "chunked": lambda v: pa.chunked_array([v[:7], v[7:]]),
    "pyarrow decimal": lambda v: pa.array(to_optional_ints(v), pa.decimal128(9, 2)),
    "polars NaN": pl.Series,
    "polars null": lambda v: pl.Series(to_optional_ints(v)),
    "polars decimal": lambda v: pl.Series(to_optional_ints(v)).cast(pl.Decimal(9, 2)),
}


def draw_columns(seed, n=240):
    rng = np.random.default_rng(seed)
    level_counts = dict(zip(ROLES, [30, 9, 9, 4, 40, 3, 50, 3], strict=True))
    return {
        role: 1.0 + rng.integers(level_count, size=n) for role, level_count in level_counts.items()
    }


@pytest.mark.parametrize("container", CONVERTERS)
def test_missing_values_are_detected_in_every_container_and_role(container):
    clean = draw_columns(0)
    expected = prepare_arguments(**{role: values[1:] for role, values in clean.items()})[0]
    for role in ROLES:
        incomplete = clean | {role: CONVERTERS[container](np.r_[np.nan, clean[role][1:]])}
        sample, labels = prepare_arguments(**incomplete)
        assert_same_sample(sample, expected)
        np.testing.assert_array_equal(sample.controls.values, expected.controls.values)
        assert labels.n_dropped == 1
        with pytest.raises(ValueError, match=f"{role} must have no missing values"):
            prepare_arguments(**incomplete, missing="raise")


@given(st.lists(st.sampled_from(list(CONVERTERS)), min_size=8, max_size=8), st.integers(0, 999))
def test_sample_is_invariant_to_mixed_containers(containers, seed):
    reference = draw_columns(seed)
    for j, values in enumerate(reference.values()):
        values[(seed + j * j) % 240] = np.nan
    converted = {
        role: CONVERTERS[container](reference[role])
        for role, container in zip(ROLES, containers, strict=True)
    }
    assert_same_sample(prepare_arguments(**converted)[0], prepare_arguments(**reference)[0])
    np.testing.assert_array_equal(prepare_table(converted).values, prepare_table(reference).values)


FRAME_CONVERTERS = {
    "arrow-backed": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "pyarrow": lambda table: table,
    "polars": lambda table: pl.from_arrow(table).cast({"grade": pl.Enum(["low", "mid", "high"])}),
}


@pytest.fixture
def table(rng):
    columns = draw_columns(1, 120)
    columns["y"][5] = np.nan
    grade = pd.Categorical.from_codes(rng.integers(3, size=120), ["low", "mid", "high"], True)
    return pa.table(
        columns
        | {
            "grade": pa.array(grade),
            "firm": pa.array([f"f{k:.0f}" for k in columns["cluster"]]).dictionary_encode(),
            "region": [None, *rng.choice(list("abc"), 119)],
            "day": pa.array(columns["x"].astype("datetime64[D]")),
            "moment": pa.array(columns["x"].astype(int) * 10**9, pa.timestamp("ms", "Asia/Tokyo")),
        }
    )


@pytest.mark.parametrize("name", TESTS)
def test_arrow_and_polars_frames_match_pandas(name, table):
    test = partial(TESTS[name], "x", "y", cluster="firm", weights="weights", n_resamples=99, rng=0)
    expected = test(data=table.to_pandas())
    for frame in FRAME_CONVERTERS.values():
        result = test(data=frame(table))
        assert_same_result(result, expected, 0)
        assert str(result.summary()) == str(expected.summary())


@pytest.mark.parametrize("frame", FRAME_CONVERTERS)
def test_arrow_and_polars_frames_preserve_dtypes_and_names(frame, table):
    data, reference = FRAME_CONVERTERS[frame](table), table.to_pandas()
    for x in ("grade", "day", "moment"):
        options = {"controls": np.array(["controls", "region"]), "rng": 0}
        results = [up.test_monotonicity(x, "y", data=d, **options) for d in (data, reference)]
        pd.testing.assert_frame_equal(results[0].cells, results[1].cells)
        assert str(results[0].summary()) == str(results[1].summary())
    numbers = FRAME_CONVERTERS[frame](table)
    numbers = numbers[["x", "y"]] if frame != "pyarrow" else numbers.select(["x", "y"])
    actual, expected = (
        up.u_statistic(d, "kendall", rng=0) for d in (numbers, reference[["x", "y"]])
    )
    assert str(actual.summary()) == str(expected.summary())


def test_rejects_lazy_frame(table):
    with pytest.raises(TypeError, match=r"got a LazyFrame\. Call its collect"):
        prepare_arguments("x", "y", data=pl.from_arrow(table).lazy())


@pytest.mark.parametrize(
    "format_number",
    [
        lambda v: f"{v / 8}%",
        lambda v: f"{v * 100:,}",
        lambda v: f"-0,{v:02}",
        lambda v: f"${v / 10:.2f}",
        lambda v: "." if v == 3 else str(v),
        lambda v: "n/a" if v == 3 else v,
    ],
)
def test_rejects_numbers_stored_as_text(format_number, rng):
    x, y = rng.random((2, 400))
    text = [format_number(v) for v in rng.integers(40, size=400).tolist()]
    for control in (text, np.array(text), pl.Series(list(map(str, text)))):
        with pytest.raises(TypeError, match=r"numbers stored as text.*pd\.Categorical"):
            prepare_arguments(x, y, control)
    assert prepare_arguments(x, y, pd.Categorical(text))[1].effects == ("controls",)
    for role in ("x", "y", "weights", "time"):
        with pytest.raises(TypeError, match=f"{role} must be real numbers"):
            prepare_arguments(**{"x": x, "y": y, role: text})


@pytest.mark.parametrize("template", ["{:05}", "{}A7", "2001-{:02}", "firm {}"])
def test_string_codes_are_fixed_effects(template, rng):
    codes = [template.format(v) for v in rng.integers(12, size=200)]
    assert prepare_arguments(*rng.random((2, 200)), codes)[1].effects == ("controls",)


def test_warns_about_many_dropped_singletons(rng):
    x, y = rng.random((2, 200))
    person = [f"p{min(k, 50)}" for k in range(200)]
    with pytest.warns(UserWarning, match="dropped 50 of 200 rows") as caught:
        result = up.test_monotonicity(x, y, controls=person, rng=0)
    assert caught[0].filename == __file__
    assert (result.labels.n_singletons, result.n_dropped) == (50, 50)
    assert "Observations dropped as alone in a fixed effect: 50." in str(result.summary())


def test_controls_in_list_keep_dtype_and_get_unique_names(rng):
    x, y, z = rng.random((3, 100))
    days = [datetime.date(2020, 1, 1 + k % 28) for k in range(100)]
    sample, labels = prepare_arguments(x, y, [z, rng.choice(["a", "b"], 100), days])
    assert (sample.controls.names, labels.effects) == (("controls1", "controls3"), ("controls2",))
    z = pd.Series(z, name="z")
    named = up.test_monotonicity(x, y + z, controls=[z, z**2], rng=0).coefficients
    unnamed = up.test_monotonicity(x, y + z, controls=np.c_[z, z**2], rng=0).coefficients
    assert named.to_dict() == dict(zip(["z", "z (2)"], unnamed, strict=True))


def test_accepts_tuple_column_names(rng):
    data = pd.DataFrame(rng.random((50, 3)), columns=[("a", "x"), ("a", "y"), ("b", "x")])
    for frame in (data, data.set_axis(pd.MultiIndex.from_tuples(data.columns), axis=1)):
        sample, labels = prepare_arguments(("a", "x"), ("a", "y"), [("b", "x")], data=frame)
        assert (labels.x, labels.y, labels.controls) == (("a x",), "a y", ("b x",))
        assert_same_sample(sample, prepare_arguments(*data.to_numpy().T)[0])


def test_ordered_numeric_categories_are_numeric(rng):
    values, y = rng.choice([0, 1, 2, 5, 60], 200), rng.random(200)
    with_unused_label = pd.Categorical(values, [0, 1, 2, 5, 60, "90 or older"], ordered=True)
    string_enum = pl.Series(values.astype(str), dtype=pl.Enum(["0", "1", "2", "5", "60"]))
    for x in (pd.Categorical(values, ordered=True), with_unused_label, string_enum):
        assert_same_sample(
            prepare_arguments(x, y, weights=x)[0], prepare_arguments(values, y, weights=values)[0]
        )
    assert prepare_arguments(y, y, with_unused_label)[1].effects == ("controls",)
    descending = pd.Categorical(values, [60, 5, 2, 1, 0], ordered=True)
    assert prepare_arguments(descending, y)[1].x_encodings[0].categories.tolist() == [
        60,
        5,
        2,
        1,
        0,
    ]


@pytest.mark.parametrize("name", TESTS)
@pytest.mark.parametrize("role", ["x", "y"])
def test_rejects_non_numeric_category_when_distances_are_used(name, role, rng):
    codes = rng.integers(6, size=120)
    ages = pd.Categorical.from_codes(codes, [0, 1, 2, 5, 60, "90 or older"], ordered=True)
    test = partial(TESTS[name], **{"y" if role == "x" else "x": rng.random(120)}, rng=0)
    if name in ("sign", "stochastic", "map") or (name, role) == ("mean", "x"):
        assert_same_result(test(**{role: ages}), test(**{role: codes}))
    else:
        with pytest.raises(TypeError, match=f"{role}.* must be numbers.*'90 or older'"):
            test(**{role: ages})


def test_blank_ids_are_missing_and_large_ids_stay_distinct(rng):
    x, y = rng.random((2, 121))
    ids = [10**16 + k % 40 for k in range(120)]
    expected = prepare_arguments(x[:120], y[:120], cluster=np.arange(120) % 40)[0]
    for cluster in (
        [*ids, None],
        [*ids, np.nan],
        [*(k + 10**20 for k in ids), None],
        [*map(Decimal, ids), None],
        [*map(str, ids), ""],
        pd.Categorical([*map(str, ids), " "]),
        pl.Series([*ids, None]),
        pa.array([*ids, None]),
        np.ma.masked_equal(np.array([*ids, 0], ">i8"), 0),
    ):
        assert_same_sample(prepare_arguments(x, y, cluster=cluster)[0], expected)
    with pytest.raises(ValueError, match="different ids merge"):
        prepare_arguments(x, y, cluster=pd.Series([*ids, None]))


def test_time_axes_from_nanoseconds_to_centuries(rng):
    y = rng.random(500)
    years = pd.period_range("1500", periods=500, freq="Y")
    options = {"bandwidths": "36500D", "rng": 0}
    result = up.test_monotonicity(years, y, locations=years[[100, 450]], **options)
    assert result.cells.location.dt.year.tolist() == [1600, 1950]
    dates = pd.date_range("1700", periods=500, freq="YS", unit="ns")
    assert_same_result(
        up.test_monotonicity(dates, y, locations=dates[[100, 450]], **options),
        up.test_monotonicity(dates.date, y, locations=["1800", "2150"], **options),
    )
    ticks = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(500), "ns")
    assert len(np.unique(prepare_arguments(ticks, y)[0].x)) == 500


def test_float_budget_sequence_seed_and_csv_quoting(dip):
    result = TESTS["user"](*dip, max_tuples=1e9, rng=[1, 2])
    assert result.seed == up.test_monotonicity(*dip, rng=(1, 2)).seed
    result = up.test_monotonicity(pd.Series(dip[0], name='a, "b"'), dip[1], rng=0)
    rows = list(csv.reader(result.summary().as_csv().splitlines()))
    assert [f"H0: {result.null}"] in rows
    assert "1,999" in [cell for row in rows for cell in row]


def test_side_information_accepts_decimals_and_intervals(dip):
    x, bands = dip[0], pd.cut(dip[0], [0, 0.5, 0.8, 1])
    data = pd.DataFrame({"x": x, "band": bands})
    constraints = [
        up.side.mean(Decimal("0.5")),
        up.side.quantile(0.8, pd.Interval(0.5, 0.8), "band"),
    ]
    reference = [up.side.mean(0.5), up.side.quantile(0.8, 1, "band")]
    result = up.u_statistic(data, "variance", side=constraints)
    assert (
        result.estimate
        == up.u_statistic(data.assign(band=bands.codes), "variance", side=reference).estimate
    )

"""Parsing of clusters, strata, time, groups, treatments and wide tables."""

import numpy as np
import pandas as pd
import pytest

from uproctest.data.prepare import DataArguments, prepare_sample, prepare_table


def prepare_arguments(*args, **options):
    return prepare_sample(DataArguments(*args, **options), 3)


def is_same_partition(a, b):
    return np.array_equal(pd.factorize(np.asarray(a))[0], pd.factorize(np.asarray(b))[0])


def assert_same_sample(a, b):
    np.testing.assert_equal(
        (a.x, a.y, a.weight, a.group, a.treated, tuple(a.design)),
        (b.x, b.y, b.weight, b.group, b.treated, tuple(b.design)),
    )


@pytest.fixture
def panel(rng):
    firm, year = np.divmod(np.arange(600), 20)
    x = np.sort(rng.random(600))
    return pd.DataFrame({"x": x, "y": rng.normal(size=600), "firm": firm, "year": 2000 + year})


def test_parses_two_way_clusters(panel):
    sample, labels = prepare_arguments("x", "y", cluster=["firm", "year"], data=panel)
    assert all(
        map(is_same_partition, sample.design.clusters, (panel.firm, panel.year), strict=True)
    )
    assert labels.clusters == (("firm", 30, 30, False), ("year", 20, 20, False))
    with pytest.raises(ValueError, match="cluster must be one or two columns; got 3"):
        prepare_arguments("x", "y", cluster=["firm", "year", "x"], data=panel)


@pytest.mark.parametrize("finer", [np.arange(600), np.arange(600) // 5])
def test_nested_cluster_dimension_is_dropped(panel, finer):
    (remaining,) = prepare_arguments("x", "y", cluster=[finer, "firm"], data=panel)[
        0
    ].design.clusters
    assert is_same_partition(remaining, panel.firm)


def test_clusters_are_nested_in_strata(panel):
    panel = panel.assign(stratum=(panel.firm + 1) // 2, psu=panel.firm % 2)
    sample, labels = prepare_arguments("x", "y", cluster="psu", strata="stratum", data=panel)
    assert is_same_partition(sample.design.clusters[0], panel.firm)
    assert is_same_partition(sample.design.strata, panel.stratum)
    assert labels.strata == ("stratum", 16, 2)
    sample, labels = prepare_arguments("x", "y", strata="stratum", data=panel)
    assert (sample.design.clusters, labels.strata.singleton_stratum_count) == ((), 0)
    with pytest.raises(ValueError, match="strata of two or more clusters"):
        prepare_arguments("x", "y", cluster="firm", strata="firm", data=panel)


@pytest.mark.parametrize(
    "times",
    [
        pd.date_range("2001-01-31", periods=90, freq="ME"),
        pd.date_range("2001-03-01", periods=90, freq="D", tz="Europe/Paris"),
        pd.bdate_range("2001-03-01", periods=90),
        pd.date_range("2001-03-01", periods=90, freq="15min").as_unit("ns"),
        pd.period_range("1500Q1", periods=90, freq="Q"),
        pd.date_range("2001-03-01", periods=90, freq="W").date,
        np.round(1990 + np.arange(90) / 12, 3),
        1500 + 5 * np.arange(90),
    ],
)
def test_periods_count_gaps_in_typical_steps(times, rng):
    periods = np.r_[0:30, 31:40, 70:90]
    order = rng.permutation(len(periods))
    y = rng.normal(size=len(periods))
    sample, labels = prepare_arguments(periods[order] ** 2, y, time=times[periods][order])
    np.testing.assert_array_equal(sample.design.period, periods)
    assert labels.time == ("time", len(periods), False)
    sample, labels = prepare_arguments(times[periods][order], y)
    np.testing.assert_array_equal(sample.design.period, periods)
    assert labels.time == ("x", len(periods), True)
    assert prepare_arguments(times[periods], y, time=False)[0].design.period is None


def test_periods_can_be_shared_and_long_gaps_are_capped(panel):
    sample, _ = prepare_arguments("x", "y", time="year", cluster="firm", data=panel)
    np.testing.assert_array_equal(sample.design.period, panel.year - 2000)
    time = np.r_[0:300, 10**15 : 10**15 + 300]
    assert 5000 < prepare_arguments("x", "y", time=time, data=panel)[0].design.period.max() < 11_000


def test_parses_groups_and_treatment(panel):
    panel = panel.assign(
        sex=np.where(panel.firm % 2, "f", "m"),
        late=panel.year > 2009,
        arm=np.where(panel.year % 2, "drug", "placebo"),
    )
    sample, labels = prepare_arguments("x", "y", by=["sex", "late"], treatment="arm", data=panel)
    assert labels.groups == (("f", False), ("f", True), ("m", False), ("m", True))
    assert [labels.groups[g] for g in sample.group] == list(zip(panel.sex, panel.late, strict=True))
    assert labels.treatment == ("arm", "drug", "placebo")
    np.testing.assert_array_equal(sample.treated, panel.arm == "drug")
    assert prepare_arguments("x", "y", treatment="late", data=panel)[1].treatment == (
        "late",
        True,
        False,
    )
    for options, message in [
        ({"treatment": "sex"}, "which rows are treated"),
        ({"treatment": "year"}, "exactly two values; got 20"),
        ({"by": "y"}, "by must be discrete"),
        ({"time": True}, "time must be a column, None or False"),
    ]:
        with pytest.raises(ValueError, match=message):
            prepare_arguments("x", "y", data=panel, **options)


def test_wide_table_is_stacked(rng):
    months = pd.period_range("2000-01", periods=60, freq="M")
    table = pd.DataFrame(rng.normal(size=(60, 4)), months, list("abcd"))
    table.iloc[3, 1] = np.nan
    weights = 1 + rng.random(60)
    sample, labels = prepare_arguments([1, 2, 5, 9], table, weights=weights)
    month, column_index = sample.design.period, np.searchsorted([1, 2, 5, 9], sample.x[:, 0])
    np.testing.assert_array_equal(sample.y, table.to_numpy()[month, column_index])
    np.testing.assert_allclose(sample.weight, weights[month] / weights[month].mean())
    assert is_same_partition(sample.design.pairing, month)
    np.testing.assert_array_equal(sample.design.clusters, [sample.design.pairing])
    assert (labels.nobs, labels.n_dropped, labels.wide_row_count) == (239, 1, 60)
    assert_same_sample(
        sample, prepare_arguments([1, 2, 5, 9], list("abcd"), weights=weights, data=table)[0]
    )
    sample, _ = prepare_arguments(range(4), table, cluster=np.arange(60) // 3, time=months)
    assert is_same_partition(sample.design.clusters[0], sample.design.period // 3)
    with pytest.raises(ValueError, match="a column for each value of x; got 4 columns and 60"):
        prepare_arguments(range(60), table)
    with pytest.raises(ValueError, match="in the order of the columns"):
        prepare_arguments(pd.Series(range(4), list("badc")), table)


def test_sample_is_invariant_to_row_order(rng):
    frame = pd.DataFrame(rng.integers([3, 3, 3, 25, 25, 2, 2, 2, 9], size=(400, 9)))
    roles = {"cluster": [3, 4], "strata": 5, "by": 6, "treatment": 7, "time": 8}
    shuffled = frame.sample(frac=1, random_state=0)
    for x, y, options in [(0, 1, roles), (range(3), [0, 1, 2], roles), (range(3), [0, 1, 2], {})]:
        assert_same_sample(
            *(prepare_arguments(x, y, data=data, **options)[0] for data in (frame, shuffled))
        )


def test_prepare_table_parses_sampling_design(panel):
    panel = panel.assign(w=panel.firm % 3, d=panel.year % 2).sample(frac=1, random_state=0)
    table = prepare_table(panel, weights="w", cluster="firm", time="year", treatment="d")
    rows = panel.iloc[table.positions]
    assert (table.names, table.labels.n_dropped) == (("x", "y"), 200)
    assert rows.x.is_monotonic_increasing
    np.testing.assert_array_equal(table.values, rows[["x", "y"]].T)
    np.testing.assert_allclose(table.weight, rows.w / 1.5)
    np.testing.assert_array_equal(table.treated, rows.d)
    np.testing.assert_array_equal(table.design.period, rows.year - 2000)
    assert is_same_partition(table.design.clusters[0], rows.firm)

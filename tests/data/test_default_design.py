"""The clusters and the time that are inferred when the user states none."""

import numpy as np
import pandas as pd
import pytest
from helpers import draw_ar1, normalize_whitespace, simulate_rejection_rate

import uproctest as up
from uproctest.data.prepare import DataArguments, prepare_sample, prepare_table

pytestmark = pytest.mark.filterwarnings("ignore::uproctest.ThinWindowsWarning")

MONTHS = pd.date_range("1970-01", periods=600, freq="MS")


@pytest.fixture
def firms(rng):
    firm, year = np.divmod(np.arange(600), 20)
    frame = pd.DataFrame({"firm": firm, "year": 2000 + year, "x": rng.random(600)})
    return frame.assign(y=rng.normal(size=600), date=pd.to_datetime(frame.year.astype(str)))


def read_labels(*arguments, **options):
    return prepare_sample(DataArguments(*arguments, **options), 1)[1]


def test_index_of_distinct_dates_is_time(firms):
    dated = firms.set_index(MONTHS.to_period()[::-1]).assign(x=np.arange(600.0) ** 2)
    sample, labels = prepare_sample(DataArguments("x", "y", data=dated), 1)
    np.testing.assert_array_equal(sample.design.period, np.arange(600)[::-1])
    assert labels.time == ("the index", 600, True)
    assert read_labels(dated.x, dated.y).time == labels.time


@pytest.mark.parametrize("period_count", [12, 200])
def test_dates_are_time_when_one_repeats(period_count, rng):
    dates = MONTHS[:period_count].insert(3, MONTHS[3])
    frame = pd.DataFrame(rng.random((len(dates), 2)), dates, ["x", "y"])
    assert read_labels(dates, frame.y.to_numpy()).time.period_count == period_count
    assert read_labels("x", "y", data=frame).time.period_count == period_count
    assert prepare_table(frame).labels.time.period_count == period_count


def test_rows_without_date_have_separate_periods(firms):
    labels = read_labels("x", "y", data=firms.set_index(MONTHS.where(MONTHS.month > 3)))
    assert (labels.nobs, labels.time.period_count) == (600, 600)


def test_repeated_dates_are_time_except_for_few_waves_in_index(firms):
    assert read_labels("date", "y", data=firms).time == ("date", 20, True)
    waves = firms[firms.year < 2005].set_index("date")
    assert read_labels("date", "y", data=waves).time == ("date", 5, True)
    assert read_labels("x", "y", data=waves).time is None


@pytest.mark.parametrize(
    ("x", "is_time"),
    [
        (np.arange(100), True),
        (np.append(np.arange(99), 50), True),
        (np.append([0, 2, 5, 7, 10, 12, 15, 17], np.arange(20, 112)), True),
        (np.arange(100) // 2, False),
        (np.arange(100) ** 2, False),
        (np.random.default_rng(0).integers(100, size=100), False),
    ],
)
def test_evenly_spaced_x_is_time(x, is_time, rng):
    assert (read_labels(x, rng.random(100)).time is not None) == is_time


def test_evenly_spaced_x_is_time_only_if_no_group_repeats_it(firms):
    assert read_labels("year", "y", by="firm", data=firms).time == ("year", 20, True)
    assert read_labels("year", "y", by=firms.firm // 2, data=firms).time is None


def test_fixed_effect_with_most_levels_is_the_default_cluster(firms):
    default, stated = (
        up.test_monotonicity("y ~ x | year + firm", data=firms, rng=0, **options)
        for options in ({}, {"cluster": "firm"})
    )
    assert (default.statistic, default.pvalue) == (stated.statistic, stated.pvalue)
    assert "cluster=False states" in normalize_whitespace(str(default.summary()))
    assert "cluster=False" not in str(stated.summary())


@pytest.mark.parametrize(
    "options", [{"cluster": False}, {"cluster": np.False_}, {"strata": "year"}]
)
def test_stated_design_turns_defaults_off(firms, options):
    labels = read_labels("y ~ x | firm", data=firms.set_index(MONTHS), **options)
    assert (labels.clusters, labels.time) == ((), None)


TIME_LABELS = {
    "years": 1970 + np.arange(40),
    "float years": 1970.0 + np.arange(40),
    "dates": MONTHS[:40],
    "periods": MONTHS[:40].to_period(),
    "codes": 100 * MONTHS[:40].year + MONTHS[:40].month,
}


@pytest.mark.parametrize("labels", TIME_LABELS)
@pytest.mark.parametrize(
    ("country_count", "options"), [(25, {"cluster": "country"}), (10, {"time": "t"})]
)
def test_time_effect_with_most_levels_is_no_cluster(labels, country_count, options, rng):
    country, period = np.divmod(rng.permutation(40 * country_count), 40)
    x, y = rng.normal(size=(2, len(country)))
    data = pd.DataFrame({"x": x, "y": y, "country": country, "t": TIME_LABELS[labels][period]})
    default, stated = (
        up.test_monotonicity("y ~ x | country + t", data=data, rng=0, n_resamples=199, **design)
        for design in ({}, options)
    )
    assert (default.statistic, default.pvalue) == (stated.statistic, stated.pvalue)


PERIOD_LABELS = {
    "years": 1970 + np.arange(40),
    "numbers": 1 + np.arange(40),
    "text": MONTHS[:40].strftime("%Ym%m"),
}


def draw_panel(rng, country_count, period_count, labels="numbers", rho=0.9):
    """Return a shuffled panel with a tenth of its rows missing, where x and y are AR(1)."""
    x, y = np.reshape([draw_ar1(rng, period_count, rho) for _ in range(2 * country_count)], (2, -1))
    country, period = np.divmod(np.arange(len(x)), period_count)
    columns = {"x": x, "y": y, "country": country, "t": PERIOD_LABELS[labels][period]}
    return pd.DataFrame(columns).assign(period=period).sample(frac=0.9, random_state=rng)


@pytest.mark.parametrize("labels", PERIOD_LABELS)
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((10, 15), {"time": "period"}),
        ((15, 10), {"time": "period"}),
        ((10, 40), {"time": "period"}),
        ((25, 40), {"cluster": "country"}),
        ((40, 25), {"cluster": "country"}),
        ((40, 10), {"cluster": "country"}),
    ],
)
def test_default_allows_for_persistent_x_under_any_period_labels(shape, options, labels, rng):
    data = draw_panel(rng, *shape, labels)
    default, stated = (
        up.test_monotonicity("y ~ x | country + t", data=data, rng=0, n_resamples=199, **design)
        for design in ({}, options)
    )
    assert (default.statistic, default.pvalue) == (stated.statistic, stated.pvalue)


def test_effect_along_which_x_persists_both_ways_keeps_both_kinds_of_dependence(rng):
    data = draw_panel(rng, 25, 40)
    by_country = np.array([draw_ar1(rng, 40, 0.9) for _ in range(26)])
    data["x"] = (by_country[1:] + by_country[:-1])[data.country, data.period]
    labels = read_labels("y ~ x | country + t", data=data)
    assert (labels.cluster, labels.time) == ("country", ("t", 40, True))
    assert read_labels("y ~ x | country + t", data=data, time=False).time is None


def test_effect_of_the_stated_time_is_no_cluster(rng):
    labels = read_labels("y ~ x | country + t", data=draw_panel(rng, 25, 40), time="period")
    assert labels.cluster == "country"


def test_index_of_small_panel_is_time_if_x_persists(rng):
    data = draw_panel(rng, 10, 15, "years").set_index(["country", "t"])
    assert read_labels("x", "y", data=data).time == ("t", 15, True)


def test_periods_are_not_time_without_persistence_or_with_repeated_rows(rng):
    samples = [draw_panel(rng, 10, 15, rho=0) for _ in range(40)]
    assert sum(bool(read_labels("y ~ x | country + t", data=d).time) for d in samples) <= 4
    repeated = pd.concat([draw_panel(rng, 10, 15)] * 2)
    assert read_labels("y ~ x | country + t", data=repeated).time is None


def test_level_in_small_persistent_panel():
    def draw_sample(rng):
        return {"x": "y ~ x | country + t", "data": draw_panel(rng, 10, 15)}

    assert simulate_rejection_rate(draw_sample, 100) <= 0.1


def test_fixed_effect_in_formula_keeps_its_labels(firms):
    (levels,) = read_labels("y ~ x + C(year)", data=firms).effect_levels
    assert list(levels) == list(range(2000, 2020))


def test_time_effect_is_the_cluster_if_time_is_turned_off(firms):
    labels = read_labels("y ~ x | year", data=firms, time=False)
    assert (labels.cluster, labels.time) == ("year", None)


def test_fixed_effect_with_few_levels_is_no_cluster(firms):
    assert read_labels("y ~ x | firm", data=firms[firms.firm < 19]).clusters == ()


@pytest.mark.parametrize(
    ("levels", "time"),
    [
        (["firm", "date"], "date"),
        (["date", "firm"], "date"),
        (["firm", "year"], "year"),
        (["year", "firm"], "year"),
    ],
)
def test_entity_of_index_is_the_default_cluster(firms, levels, time):
    indexed = firms.set_index(levels)
    for labels in (read_labels("x", "y", data=indexed), prepare_table(indexed[["y"]]).labels):
        assert labels.clusters == (("firm", 30, 30, True),)
        assert (labels.time and labels.time.name) == time
    assert read_labels("x", "y", data=indexed, time=False).cluster == "firm"
    assert prepare_table(indexed[["y"]], cluster=False).design.is_independent


def test_index_of_years_gives_the_result_of_an_index_of_dates(firms):
    for data, entities in ((firms, ["firm"]), (firms[firms.firm == 0], [])):
        by_year, by_date = (
            up.test_monotonicity("y ~ x", data=data.set_index([*entities, time]), rng=0)
            for time in ("year", "date")
        )
        assert by_year.labels.time.period_count == 20
        assert (by_year.statistic, by_year.pvalue) == (by_date.statistic, by_date.pvalue)


def test_index_of_other_integers_is_not_time(firms):
    assert (
        read_labels("x", "y", data=firms.iloc[:90].set_index(pd.RangeIndex(1900, 1990))).time
        is None
    )
    visits = firms.assign(visit=firms.year - 2000).set_index(["firm", "visit"])
    labels = read_labels("x", "y", data=visits)
    assert (labels.cluster, labels.time) == ("firm", None)


def test_rejects_cluster_true(firms):
    with pytest.raises(ValueError, match="cluster must be a column, None or False; got True"):
        read_labels("x", "y", data=firms, cluster=True)

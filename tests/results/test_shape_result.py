"""Result objects: their frames, summaries and plots."""

import dataclasses
import io
import pickle
from functools import partial

import naive
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import pyplot
from statsmodels.iolib.summary import Summary
from statsmodels.iolib.table import SimpleTable

import uproctest as up

TESTS = [
    up.test_monotonicity,
    partial(up.test_monotonicity, method="mean", direction="decreasing"),
    partial(up.test_monotonicity, calibration="jmb", bandwidths=[0.1, 0.3]),
    up.test_convexity,
    up.test_linearity,
    up.test_stochastic_monotonicity,
    partial(up.local_u_test, naive.evaluate_monotone_sign, order=2, alternative="two-sided"),
    up.shape_map,
]


@pytest.mark.parametrize("test", TESTS)
@given(st.integers(0, 2**32), st.floats(0, 1.5), st.sampled_from([0.01, 0.05, 0.3]))
def test_pvalues_critical_values_and_rejections_are_consistent(test, seed, signal, alpha):
    rng = np.random.default_rng(seed)
    x = rng.random(80)
    result = test(x, signal * np.sin(8 * x) + rng.normal(size=80), alpha=alpha, rng=seed)
    cells, draws = result.cells, result.null_distribution
    assert result.pvalue == (1 + np.sum(draws >= result.statistic)) / (1 + len(draws))
    assert result.pvalue == cells.pvalue.min() == result.by_bandwidth.uniform_pvalue.min()
    assert result.reject == (result.statistic > result.critical_value)
    assert result.reject == (len(result.violations) > 0)
    assert list(cells.pvalue <= alpha) == list(cells.zvalue > cells.critical_value)
    assert (result.by_bandwidth.pvalue <= result.by_bandwidth.uniform_pvalue).all()
    assert (result.violations.pvalue <= alpha).all()


@pytest.mark.parametrize("test", TESTS)
def test_results_are_frozen_picklable_and_reportable(test, dip):
    result = test(*dip, rng=0)
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.pvalue = 0
    copy = pickle.loads(pickle.dumps(result))
    pd.testing.assert_frame_equal(copy.cells, result.cells)
    pd.testing.assert_series_equal(copy.to_series(), result.to_series())
    assert isinstance(copy.summary(), Summary)
    lines = str(copy.summary()).splitlines()
    assert len(lines) <= 40
    assert max(map(len, lines)) <= 80
    assert len(copy.plot().axes) == 3


@pytest.mark.parametrize("method", ["sign", "mean"])
def test_violations_locate_decrease(dip, method):
    result = up.test_monotonicity(*dip, method=method, rng=0)
    violations = result.violations
    strongest, smallest = violations.itertuples()
    assert 0.25 < strongest.x_min < smallest.x_min < 0.42 < smallest.x_max < 0.56
    assert strongest.zvalue == result.cells.zvalue.max()
    assert (violations.estimate < 0).all()


@given(seed=st.integers(0, 99), signal=st.floats(0.5, 3))
def test_violation_region_reports_most_significant_cell(seed, signal):
    rng = np.random.default_rng(seed)
    x = rng.random(400)
    result = up.test_monotonicity(x, signal * np.sin(15 * x) + rng.normal(size=400), rng=0)
    cells = result.cells
    for region in result.violations.itertuples():
        inside = cells[(cells.x_min >= region.x_min) & (cells.x_max <= region.x_max)]
        assert region.zvalue - region.critical_value == max(inside.zvalue - inside.critical_value)


def test_summary_leads_with_null_verdict_and_violations(dip):
    text = str(up.test_monotonicity(*dip, rng=0).summary())
    phrases = ["H0:", "assumed to be", "level (p < 0.001)", "Violations", "Critical value"]
    assert sorted(phrases, key=text.index) == phrases
    assert "Observations" in text and "confidence intervals" in text and "Rows" not in text
    assert "(p ≤ 0.010)" in str(up.test_monotonicity(*dip, n_resamples=99, rng=0).summary())


@pytest.mark.parametrize("method", ["as_text", "as_html", "as_latex", "as_csv"])
def test_summary_renders_extra_text_and_edited_tables(dip, method):
    summary = up.test_monotonicity(*dip, rng=0).summary()
    summary.add_extra_txt(["Source: <census>", "Second note"])
    summary.tables[-1][0][0].data = "Supremum"
    summary.tables[-1].title = "Settings"
    del summary.tables[0]
    summary.tables.append(SimpleTable([[1.5]], ["Appended"]))
    text = getattr(summary, method)()
    phrases = ["H0:", "Settings", "Supremum", "Appended", "census", "Second note"]
    assert sorted(phrases, key=text.index) == phrases
    assert "Violations" not in text
    assert ("<census>" in text) == (method in ("as_text", "as_csv"))


def test_group_rows_agree_with_the_joint_test(rng):
    x, group = rng.random(900), rng.choice(["flat", "falls", "rises"], 900)
    y = 3 * x * np.select([group == "falls", group == "rises"], [-1, 1]) + rng.normal(size=900)
    result = up.test_monotonicity(x, y, by=group, rng=0)
    by_group = result.by_group.set_index("group")
    assert by_group.reject.to_dict() == {"falls": True, "flat": False, "rises": False}
    assert by_group.pvalue.to_dict() == result.cells.groupby("group").pvalue.min().to_dict()
    assert by_group.statistic.max() == pytest.approx(result.statistic)
    assert (by_group.nobs.sum(), by_group.n_violations.sum()) == (900, len(result.violations))


def test_summary_states_null_hypothesis(dip):
    data = {"age": dip[0], "pay": dip[0]}
    sign, mean = (
        " ".join(str(up.test_monotonicity("age", "pay", data=data, method=m).summary()).split())
        for m in ("sign", "mean")
    )
    assert "pay is weakly increasing in age, in ranks" in sign
    assert "E[" not in sign
    assert "E[pay | age] is weakly increasing" in mean
    assert "That does not show that the null holds" in mean
    assert "symmetric noise" in str(up.test_convexity(*dip, method="sign").summary())


@pytest.mark.parametrize("test", [up.test_stochastic_monotonicity, up.shape_map])
def test_summary_and_plot_escape_markup_in_names(test, dip):
    x, y = "<b>a_b & 5%</b>", "$x^$ {0}"
    result = test(x, y, data={x: dip[0], y: dip[1]}, bandwidths=0.1, rng=0)
    html, latex = result.summary().as_html(), result.summary().as_latex()
    assert "<b>" not in html
    assert "&lt;b&gt;a_b &amp; 5%&lt;/b&gt;" in html
    assert not any("<b>" in table._repr_html_() for table in result.summary().tables)
    assert r"\textless{}b\textgreater{}a\_b \& 5\%" in latex
    assert r"\$x\textasciicircum{}\$ \{0\}" in latex
    assert "%" not in latex.replace(r"\%", "")
    svg = io.StringIO()
    with pyplot.rc_context({"svg.fonttype": "none"}):
        result.plot().savefig(svg, format="svg")
    assert ">$x^$ {0}<" in svg.getvalue()


def test_plot_draws_on_supplied_axes(dip):
    result = up.test_monotonicity(*dip, rng=0)
    figure, axes = pyplot.subplots(1, 3)
    assert result.plot(axes[0]) is figure
    assert result.plot(ax=axes[1:]) is figure
    assert all(ax.has_data() for ax in axes)
    with pytest.raises(ValueError, match="ax must be"):
        result.plot(axes)


def test_large_sample_plot_is_binned_and_pickle_size_is_bounded(rng):
    x = rng.random(300_000)
    result = up.test_monotonicity(x, x + rng.normal(size=len(x)), rng=0)
    assert len(pickle.dumps(result)) < 10**6
    assert all(len(c.get_offsets()) < 100 for c in result.plot().axes[0].collections)


def test_plotted_quantiles_are_weighted(rng):
    x, y = rng.random(3000), rng.normal(size=3000)
    result = up.test_stochastic_monotonicity(x, y, weights=np.where(y > 1, 30, 1), rng=0)
    median = result.plot().axes[0].lines[2].get_ydata()
    assert median.min() > 0.9


@pytest.mark.parametrize(("zero_count", "scale"), [(0, "log"), (100, "symlog")])
def test_heavy_tailed_x_is_plotted_on_log_scale(zero_count, scale, rng):
    x = rng.lognormal(0, 1.5, 500) * (np.arange(500) >= zero_count)
    figure = up.shape_map(x, np.abs(np.log(x + 0.1)) + rng.normal(size=500), rng=0).plot()
    figure.canvas.draw()
    assert [ax.get_xscale() for ax in figure.axes[:2]] == [scale, scale]

"""Result tables and figures."""

import itertools
from functools import partial

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from scipy import special, stats

import uproctest as up

MARKUP_NAME = "<b>a_b & 5%</b>"


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(1)
    x = rng.random(900)
    columns = {
        "x": x,
        "y": np.sin(5 * x) + rng.normal(0, 0.3, 900),
        MARKUP_NAME: rng.normal(size=900),
    }
    columns |= {"firm": rng.integers(50, size=900), "w": rng.uniform(1, 2, 900)}
    return pd.DataFrame(columns | {"d": rng.random(900) < 0.5, "g": rng.choice(list("abcde"), 900)})


@pytest.fixture(scope="module")
def results(data):
    common = {"data": data, "rng": 0, "n_resamples": 199}
    design = {"controls": [MARKUP_NAME, "g"], "weights": "w", "cluster": "firm"}
    return {
        "plain": up.test_monotonicity("x", "y", **common),
        "$x^$": up.shape_map("x", "y", **design, **common),
        "joint": up.test_shape("x", "y", ["increasing", "concave", up.Bound(0, -0.5)], **common),
        "groups": up.test_convexity("x", "y", by="g", **common),
        "quantiles": up.shape_map("x", "y", quantile=[0.25, 0.75], **common),
        "effect": up.test_shape("x", "y", "nonnegative", treatment="d", **common),
        "fit": up.fit_shape("x", "y", "concave", **design, **common),
        "steps": up.confirm_monotonicity("x", "y", steps=3, **design, **common),
    }


def test_table_reports_design_and_pvalue_of_each_result(results):
    frame = up.table(results).to_frame()
    assert list(frame.loc["P-value"]) == [result.pvalue for result in results.values()]
    rows = ["Method", "Controls", "Fixed effects", "Design", "Observations"]
    design = "clustered by firm (50), weighted by w"
    assert list(frame.loc[rows, "$x^$"]) == ["mean", MARKUP_NAME, "g", design, 900]
    assert list(frame.loc["Null", ["plain", "steps"]]) == ["increasing", "not strictly increasing"]
    assert frame.loc["P-value, no peak", "$x^$"] == results["$x^$"].peak_pvalue
    single_column = up.table([results["plain"]])
    assert list(single_column.to_frame()) == ["(1)"]
    assert "Quantile" not in single_column.as_text()
    lines = up.table([results["plain"], results["$x^$"]]).as_text().splitlines()
    assert ["Fixed", "effects", "none", "g"] in [line.split() for line in lines]


def test_table_renames_variables_and_locates_strongest_violation(results, data):
    labels = {"x": "Age", "y": "Pay", "firm": "Employer", "g": "Region", "unused": "Unused"}
    gini = up.u_statistic(data[["x"]], "gini", rng=0)
    frame = up.table([results["plain"], results["fit"], gini], labels=labels).to_frame()
    violations = results["plain"].violations
    strongest = violations.loc[(violations.zvalue - violations.critical_value).idxmax()]
    plain, fit, estimate = (column for _, column in frame.items())
    assert plain["Strongest violation"] == f"Age {strongest.x_min:.4g} to {strongest.x_max:.4g}"
    assert plain["Size of violation"] == f"Kendall tau {strongest.estimate:.3g}"
    assert list(fit[["Outcome", "Fixed effects"]]) == ["Pay", "Region"]
    assert fit["Design"].startswith("clustered by Employer")
    assert estimate["Kernel"] == "Gini mean difference of Age"
    assert list(estimate[["Estimate", "Standard error"]]) == [gini.estimate, gini.stderr]
    assert estimate["95% confidence interval"] == "{:.4g} to {:.4g}".format(*gini.conf_int())
    assert results["plain"].labels.y == "y"
    term = up.table([up.test_monotonicity("y ~ np.exp(x)", data=data)], labels=labels).to_frame()
    assert term.loc["Regressor"].item() == "np.exp(Age)"
    with pytest.raises(TypeError, match="labels must be a dict"):
        up.table([gini], labels=["Age"])


def test_table_has_a_column_for_each_kernel_of_a_family(data):
    family = up.u_statistic(data.x, ["gini", "variance"], rng=0)
    assert list(up.table([family]).to_frame().loc["Estimate"]) == list(family.estimate)


def test_table_escapes_markup_in_names(results):
    table = up.table({name: results[name] for name in ("plain", "$x^$")})
    assert MARKUP_NAME in table.as_text()
    assert "<b>" not in table.as_html()
    assert "&lt;b&gt;a_b &amp; 5%&lt;/b&gt;" in table.as_html()
    latex = table.as_latex()
    assert r"\textless{}b\textgreater{}a\_b \& 5\%" in latex
    assert r"plain & \$x\textasciicircum{}\$ \\" in latex
    assert {line.count(" & ") for line in latex.splitlines() if line.endswith(r"\\")} == {2}


@pytest.mark.parametrize("argument", [{}, {"a": 0.05}, "result"])
def test_table_rejects_invalid_results(argument):
    with pytest.raises((TypeError, ValueError), match="results must"):
        up.table(argument)


@pytest.mark.parametrize(
    "name", ["plain", "$x^$", "joint", "groups", "quantiles", "effect", "fit", "steps"]
)
def test_plot_text_is_not_clipped_or_overlapping(results, name):
    figure = results[name].plot()
    figure.draw_without_rendering()
    texts = [*figure.texts, *(ax.get_legend() for ax in figure.axes if ax.get_legend())]
    for ax in figure.axes:
        texts += [child for child in ax.get_children() if isinstance(child, pyplot.Text)]
        texts.append(ax.yaxis.label)
    boxes = [box for text in texts if (box := text.get_window_extent()).width > 1]
    for box in boxes:
        assert figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max)
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))


def test_error_bars_match_t_intervals_and_curve_spans_data(rng):
    x = np.repeat(np.arange(5), 600)
    y = rng.normal(size=3000) - x
    _, bars = up.test_monotonicity(x, y, method="mean", rng=0).plot().axes[0].collections
    expected = [stats.ttest_1samp(y[x == k], 0).confidence_interval() for k in range(5)]
    np.testing.assert_allclose(np.array(bars.get_segments())[:, :, 1], expected, atol=1e-3)

    x = rng.random(3000)
    tails, _ = up.test_monotonicity(x, y, rng=0).plot().axes[0].collections
    endpoints = np.array(tails.get_segments())[:, :, 0]
    assert (endpoints.min(), endpoints.max()) == (x.min(), x.max())


def test_error_bars_account_for_clusters_and_bins_without_events(rng):
    def compute_bar_lengths(y, **options):
        ax = up.test_monotonicity(x, y, method="mean", rng=0, **options).plot().axes[0]
        return np.ptp(np.array(ax.collections[-1].get_segments())[:, :, 1], axis=1)

    x, cluster = np.repeat(np.arange(5), 600), rng.integers(30, size=3000)
    y = rng.normal(size=30)[cluster]
    assert (compute_bar_lengths(y, cluster=cluster) > 3 * compute_bar_lengths(y)).all()
    wilson = stats.binomtest(0, 600).proportion_ci(method="wilson").high
    assert compute_bar_lengths((x == 4) & (y > 0))[0] == pytest.approx(wilson, rel=0.01)


@pytest.mark.parametrize(
    "function",
    [
        up.test_monotonicity,
        partial(up.fit_shape, shape="convex", adjustment="linear"),
        partial(up.confirm_monotonicity, steps=20),
    ],
)
def test_probability_axis_stays_within_unit_interval(function, rng):
    x, z = rng.lognormal(size=400), rng.normal(size=400)
    y = rng.random(400) < special.expit(3 * z - 2)
    low, high = function(x, y, controls=z, rng=0).plot().axes[0].get_ylim()
    assert 0 <= low < high <= 1


def test_axes_follow_estimates_and_ignore_outliers(rng):
    x, y = rng.random(1500), rng.normal(size=1500)
    x[0], y[:3] = 40, 15
    ax = up.test_convexity(x, y, rng=0).plot().axes[0]
    assert np.ptp(ax.get_ylim()) < 4
    assert ax.get_xlim()[1] < 5


def test_title_claims_no_evidence_and_untested_pixels_are_explained(rng):
    x = rng.integers(8, size=3000)
    result = up.test_monotonicity(x, 3 * x + rng.normal(size=3000), by=np.arange(3000) % 6, rng=0)
    figure = result.plot()
    assert "evidence" not in figure.get_suptitle()
    assert "The 4 of 6 groups" in figure.get_suptitle()
    heatmap = figure.axes[4]
    assert "grey" in heatmap.get_title("left")
    np.testing.assert_allclose(heatmap.collections[0].get_cmap().get_bad(), [0.65] * 3 + [1])


def test_bandwidth_plot_shows_both_pvalues(results):
    (ax,) = results["plain"].plot_bandwidths().axes
    frame = results["plain"].by_bandwidth
    for line, column in zip(ax.lines, ["pvalue", "uniform_pvalue"], strict=False):
        np.testing.assert_array_equal(line.get_xydata(), frame[["bandwidth", column]])
    assert (ax.get_xscale(), ax.get_yscale()) == ("log", "log")


def test_plot_labels_groups_quantiles_and_constraints(results):
    def collect_texts(figure):
        return {text.get_text() for text in figure.findobj(pyplot.Text)}

    assert {"25%", "75%", "25% quantile peak"} <= collect_texts(results["quantiles"].plot())
    assert "H0: increasing" in collect_texts(results["joint"].plot())
    assert sum(text.startswith("g = ") for text in collect_texts(results["groups"].plot())) == 4
    assert results["groups"].plot(group="e").axes[0].get_title("left").endswith("g = e")
    with pytest.raises(ValueError, match="group must be one of the groups"):
        results["groups"].plot(group="z")


def test_permutation_threshold_heatmap_has_bandwidth_axis(dip):
    result = up.test_stochastic_monotonicity(*dip, calibration="permutation", n_resamples=19, rng=0)
    assert result.plot().axes[1].get_ylabel().startswith("Bandwidth")


def test_skewed_covariates_are_plotted_on_rank_scale(rng):
    x = rng.lognormal(0, 2, (150, 2))
    ax = up.test_convexity(x, np.log(x).sum(axis=1), rng=0).plot().axes[0]
    ax.figure.draw_without_rendering()
    axes_coordinates = ax.transAxes.inverted().transform(ax.transData.transform(x))
    np.testing.assert_allclose(np.median(axes_coordinates, axis=0), 0.5, atol=0.1)
    assert "rank scale" in ax.get_xlabel()

"""What all results share: pickling, lazy imports, and reports that follow the estimand."""

import dataclasses
import pickle
import subprocess
import sys

import numpy as np
import pytest

import uproctest as up
from uproctest.results.base import BaseResult

OPTIONS = {"rng": 0, "n_resamples": 99}
RESULT_FACTORIES = {
    "sign": lambda x, y: up.shape_map(x, y, method="sign", **OPTIONS),
    "level": lambda x, y: up.test_shape(x, y, up.Bound(0, 0.3), **OPTIONS),
    "quantile": lambda x, y: up.test_monotonicity(x, y, quantile=[0.3, 0.7], **OPTIONS),
    "threshold": lambda x, y: up.test_stochastic_monotonicity(x, y, **OPTIONS),
    "fit": lambda x, y: up.fit_shape(x, y, "increasing", **OPTIONS),
    "confirmation": lambda x, y: up.confirm_monotonicity(x, y, steps=3, **OPTIONS),
    "statistic": lambda x, y: up.u_statistic(x, "gini", **OPTIONS),
    "process": lambda x, y: up.u_statistic(x, ["gini", "variance"], **OPTIONS),
}


def render_pixels(result):
    canvas = result.plot().figure.canvas
    canvas.draw()
    return np.array(canvas.buffer_rgba())


@pytest.mark.parametrize("name", RESULT_FACTORIES)
def test_result_is_frozen_and_picklable_after_reporting(name, dip):
    result = RESULT_FACTORIES[name](*dip)
    assert isinstance(result, BaseResult)
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.seed = 1
    text, pixels = str(result.summary()), render_pixels(result)
    assert result._repr_html_() == result.summary().as_html()
    copy = pickle.loads(pickle.dumps(result))
    assert str(copy.summary()) == text
    np.testing.assert_array_equal(render_pixels(copy), pixels)


@pytest.mark.parametrize("name", ["sign", "level", "quantile", "threshold"])
def test_reports_do_not_depend_on_method_name(name, dip):
    result = RESULT_FACTORIES[name](*dip)
    renamed = dataclasses.replace(result, hypothesis=result.hypothesis._replace(method="user"))
    assert list(renamed.cells) == list(result.cells)
    assert (
        str(renamed.summary()).split("Statistic")[0] == str(result.summary()).split("Statistic")[0]
    )
    np.testing.assert_array_equal(render_pixels(renamed), render_pixels(result))


def test_table_loads_no_report_library_and_summary_loads_no_matplotlib():
    script = (
        "import sys, numpy as np, uproctest as up\n"
        "x, y = np.random.default_rng(0).random((2, 60))\n"
        "results = [up.shape_map(x, y), up.fit_shape(x, y, 'increasing'),\n"
        "           up.confirm_monotonicity(x, y, steps=2)]\n"
        "up.table(results).as_latex()\n"
        "print('statsmodels' in sys.modules)\n"
        "for result in [*results, up.u_statistic(x, 'gini'), up.u_statistic(x, ['gini'])]:\n"
        "    result.summary().as_text()\n"
        "print('statsmodels' in sys.modules, 'matplotlib' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.split() == ["False", "True", "False"]

"""True nulls of dominance, of a density and of an instrument, drawn at random.

They share the sampling schemes, the weights and the outcomes of random_designs.py. A scheme gives a
uniform u and a standard normal e, each with its dependence.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import random_designs as base
from scipy.special import ndtr, ndtri

import uproctest as up

SIZES = (100, 200, 500, 1000, 3000)
OUTCOME_NAMES = (*base.NOISES, *base.OUTCOMES)
# A density is that of a function of e, which must be normal. Weights must not follow x.
DENSITY_SCHEMES = [name for name in base.ALL_SCHEMES if name != "GARCH"]
DENSITY_WEIGHTS = ("lognormal weights", "two weights")
UNIFORM_SHAPES = ("decreasing", "increasing", "constant", "unimodal")
DENSITIES = {  # the quantile function, and the shapes that hold
    "uniform": (lambda p: p, UNIFORM_SHAPES),
    "uniform on 6 values": (lambda p: np.floor(6 * p), UNIFORM_SHAPES),
    "uniform on 200 values": (lambda p: np.floor(200 * p) / 100, UNIFORM_SHAPES),
    "a step down": (lambda p: np.maximum(p, 3 * p - 1.4), ("decreasing", "unimodal")),
    "a mass at zero": (lambda p: np.maximum(p - 0.3, 0), ("decreasing", "unimodal")),
    "exponential": (lambda p: -np.log1p(-p), ("decreasing", "unimodal")),
    "a plateau": (lambda p: np.interp(p, [0, 0.1, 0.9, 1], [-1, 0, 1, 2]), ("unimodal",)),
    "a mass in the middle": (lambda p: p - np.clip(p, 0.4, 0.6), ("unimodal",)),
    "normal, rounded": (lambda p: np.round(ndtri(p), 1), ("unimodal",)),
}
INSTRUMENTS = {  # from u, with the options of the test
    "binary": (lambda u: u > 0.5, {}),
    "binary, 10% offered": (lambda u: u > 0.9, {}),
    "5 ordered values": (lambda u: np.floor(5 * u), {"ordered": True}),
    "continuous": (lambda u: u, {}),
    "8 judges": (lambda u: np.floor(8 * u), {}),
    "40 unequal judges": (lambda u: np.floor(40 * u**2), {}),
    "200 judges": (lambda u: np.floor(200 * u), {}),
}
FIRST_STAGES = {"equal": 0.0, "nearly equal": 0.04, "strong": 0.4}  # the range of the propensity


def build_outcome(name, e):
    return base.OutcomeModel(name, np.ones(len(e)), e)


def draw_dominance(share, curve, outcome, has_control, rng, u, e):
    group = u > 1 - share
    y = build_outcome(outcome, e)(0.3 * group * (curve == "a shift"))
    if curve == "a wider spread":
        y = y * (2 - group)
    if not has_control:
        return {"y": y, "group": group}
    z = group + rng.normal(size=len(u))
    return {"y": y - np.exp(z / 2), "group": group, "controls": z}


def draw_density(name, rng, u, e):
    return {"x": DENSITIES[name][0](ndtr(e))}


def draw_instrument(name, first_stage, outcome, selection, control, rng, u, e):
    """With a ``selection`` of 1, the resistance determines y, so compliers have a narrow y."""
    shift, options = 0 * u, {}
    if control == "shifts":  # each has its own judges, and its own cases
        court = np.floor(4 * u)
        shift, options["controls"] = (
            np.sin(2 * court),
            pd.Categorical(court + 4 * (rng.random(len(u)) < u)),
        )
        shift += options["controls"].to_numpy() >= 4
    elif control:
        options["controls"] = ndtri(u) + rng.normal(size=len(u))
        shift = np.tanh(options["controls"])
    instrument = INSTRUMENTS[name][0](u)
    rank = pd.Series(instrument).rank(pct=True).to_numpy()
    resistance = ndtr(selection * e + np.sqrt(1 - selection**2) * rng.normal(size=len(u)))
    treatment = resistance < 0.3 + FIRST_STAGES[first_stage] * rank + 0.1 * shift
    y = build_outcome(outcome, e)(0.3 * treatment + 0.1 * (1 + shift))
    return {"y": y, "treatment": treatment, "instrument": instrument} | options


class DistributionDesign(NamedTuple):
    words: tuple[str, ...]
    function: object
    draw_columns: object  # (rng, u, e) -> the arguments of the test
    is_flat: bool  # whether every inequality binds
    n: int
    scheme: str
    weights: str

    def __str__(self):
        scheme = self.scheme * (self.scheme != "independent")
        return "; ".join(filter(None, [*self.words, f"n = {self.n:,}", scheme, self.weights]))

    def draw_sample(self, rng):
        u, e, options = base.ALL_SCHEMES[self.scheme](rng, self.n)
        if self.weights:
            options["weights"] = base.WEIGHTS[self.weights](rng, u, u)
        return self.draw_columns(rng, u, e) | options


def draw_dominance_null(choose):
    order, share, has_control = choose([1, 2]), choose([0.5, 0.2, 0.9]), choose([True], False, 0.75)
    curve = choose(["a shift", "a wider spread"][:order], "equal", 0.6)
    outcome = choose(base.NOISES if curve == "a wider spread" else OUTCOME_NAMES)
    words = (f"order {order}", f"{share:.0%} dominant", curve, outcome, "a control" * has_control)
    function = partial(up.test_dominance, dominant=True, order=order)
    return (
        words,
        function,
        partial(draw_dominance, share, curve, outcome, has_control),
        curve == "equal",
    )


def draw_density_null(choose):
    name = choose(DENSITIES)
    shape = choose(DENSITIES[name][1])
    function = partial(up.test_density, shape=shape)
    return (shape, name), function, partial(draw_density, name), name.startswith("uniform")


def draw_instrument_null(choose):
    name, first_stage, outcome = choose(INSTRUMENTS), choose(FIRST_STAGES), choose(OUTCOME_NAMES)
    selection = choose([0, 0.5, 1])
    control = choose(["shifts" if "judges" in name else "a control"], "", 0.6)
    words = (name, first_stage, outcome, f"selection {selection}", control)
    function = partial(up.test_instrument, **INSTRUMENTS[name][1])
    draw_columns = partial(draw_instrument, name, first_stage, outcome, selection, control)
    return words, function, draw_columns, first_stage == "equal"


NULLS = {
    "dominance": (draw_dominance_null, base.ALL_SCHEMES, base.WEIGHTS),
    "density": (draw_density_null, DENSITY_SCHEMES, DENSITY_WEIGHTS),
    "instrument": (draw_instrument_null, base.ALL_SCHEMES, base.WEIGHTS),
}


def draw_design(name, rng):
    choose = partial(base.draw_option, rng)
    draw_null, schemes, all_weights = NULLS[name]
    null, scheme = draw_null(choose), choose(schemes, "independent", 0.5)
    weights = choose(all_weights, "", 0.6) if scheme != "oversampled" else ""
    return DistributionDesign(*null, choose(SIZES), scheme, weights)

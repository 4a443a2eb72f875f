"""Synthetic designs with controls. In each null, the shape holds at every value of the controls."""

import numpy as np
import pandas as pd
from scipy.special import expit

PANEL_YEARS = 10


def make_index_design(draw_outcome, **options):
    """Five normal controls z, their index c, and x with a correlation of 0.7 with c."""

    def draw_sample(rng, n):
        z = rng.normal(size=(n, 5))
        c = z[:, :3].sum(axis=1) / np.sqrt(3)
        x = 0.7 * c + np.sqrt(0.51) * rng.normal(size=n)
        y = draw_outcome(rng=rng, x=x, z=z, c=c, e=rng.normal(size=n))
        return {"x": x, "y": y, "controls": z} | options

    return draw_sample


def make_panel_design(draw_outcome):
    """Firms × years, with a firm effect a and a year effect b in both x and y."""

    def draw_sample(rng, n):
        firm, year = np.divmod(np.arange(n), PANEL_YEARS)
        a = rng.normal(size=firm[-1] + 1)[firm]
        b = np.linspace(-1, 0.8, PANEL_YEARS)[year]
        x = 0.7 * a + 0.5 * b + 0.5 * rng.normal(size=n)
        effects = pd.DataFrame({"firm": pd.Categorical(firm), "year": pd.Categorical(year)})
        return {"x": x, "y": draw_outcome(rng, x, a + b), "controls": effects, "cluster": firm}

    return draw_sample


def make_treatment_design(draw_outcome, compute_propensity=lambda x, z: expit(z)):
    """One confounder z, which is correlated with x."""

    def draw_sample(rng, n):
        x = rng.normal(size=n)
        z = 0.6 * x + 0.8 * rng.normal(size=n)
        d = rng.random(n) < compute_propensity(x, z)
        y = draw_outcome(x, z, d) + rng.normal(size=n)
        return {"x": x, "y": y, "controls": z, "treatment": d}

    return draw_sample


def draw_product_design(rng, n):
    z = rng.normal(size=(n, 5))
    product = 0.5 * z[:, 0] * z[:, 1]
    return {"x": product + rng.normal(size=n), "y": rng.normal(size=n) - product, "controls": z}


def make_confounder_design(compute_confounder):
    """The same function of three normal controls shifts x and y, by as much as their noise."""

    def draw_sample(rng, n):
        z = rng.normal(size=(n, 3))
        confounder = compute_confounder(z)
        x, y = confounder / confounder.std() + rng.normal(size=(2, n))
        return {"x": x, "y": -y, "controls": z}

    return draw_sample


def draw_control_function(rng, n):
    """Control for the residual of x on a weak instrument. Given the true error, y is flat in x."""
    instrument, error, noise = rng.normal(size=(3, n))
    x = 0.3 * instrument + error
    residual = x - np.polyval(np.polyfit(instrument, x, 1), instrument)
    return {"x": x, "y": error + 0.5 * noise, "controls": residual}


def draw_many_controls(rng, n):
    z = rng.normal(size=(n, 50))
    c = z @ np.resize([1, -1], 50) / np.sqrt(50)
    product = 0.4 * z[:, 7] * z[:, 30]
    x = 0.7 * c + product + 0.7 * rng.normal(size=n)
    return {"x": x, "y": rng.poisson(np.exp(0.7 * c - product / 2)), "controls": z}


def draw_rising_curve(rng, n):
    """Draw a curve that rises within the first half of x, which is almost the control."""
    x = rng.random(n)
    z = x + 0.1 * rng.normal(size=n)
    return {"x": x, "y": np.minimum(5 * x, 1) + z + 0.3 * rng.normal(size=n), "controls": z}


def draw_placebo_prices(rng, n):
    """Draw a steep price curve, like that of diamonds in carats, and a treatment without effect."""
    x = rng.lognormal(-0.4, 0.6, n)
    y = 4600 * x**1.7 * rng.lognormal(0, 0.25, n)
    return {"x": x, "y": y, "treatment": rng.random(n) < expit(2 * (x - 0.8))}


LOGIT = make_index_design(lambda rng, c, **_: 1.0 * (rng.random(len(c)) < expit(1.5 * c - 2)))
POISSON = make_index_design(lambda rng, c, **_: rng.poisson(np.exp(0.7 * c)))
MAIN_NULLS = {
    "logit": LOGIT,
    "Poisson": POISSON,
    "lognormal": make_index_design(lambda c, e, **_: np.exp(0.5 * c + 0.5 * e)),
    "a square of one control": make_index_design(lambda z, c, e, **_: c - 0.4 * z[:, 0] ** 2 + e),
}
OTHER_NULLS = {
    "a product of two controls": draw_product_design,
    "50 controls, Poisson": draw_many_controls,
    "a step whose height varies": make_index_design(
        lambda x, c, e, **_: (x > 0) * np.exp(0.5 * c) - c + e
    ),
    "rare events": make_index_design(
        lambda rng, c, **_: 1.0 * (rng.random(len(c)) < expit(1.5 * c - 5))
    ),
    "lognormal with σ = 1": make_index_design(lambda c, e, **_: np.exp(c + e)),
}
CONFOUNDER_NULLS = {
    "a step in z₁": make_confounder_design(lambda z: 1.0 * (z[:, 0] > 0.3)),
    "sin 2z₁": make_confounder_design(lambda z: np.sin(2 * z[:, 0])),
    "z₁z₂z₃": make_confounder_design(lambda z: z.prod(axis=1)),
    "the largest control": make_confounder_design(lambda z: z.max(axis=1)),
    "a quadrant": make_confounder_design(lambda z: 1.0 * (z[:, :2] > 0).all(axis=1)),
    "sin(2z₁ + 2z₂)": make_confounder_design(lambda z: np.sin(2 * z[:, 0] + 2 * z[:, 1])),
    "a control estimated from x, which is not allowed": draw_control_function,
}
VARYING_SLOPE = make_index_design(lambda x, c, e, **_: c + x * (1 - 0.5 * c) + e)
HETEROSKEDASTIC = make_index_design(lambda c, e, **_: c + np.exp(0.5 * c) * e)
POISSON_PANEL = make_panel_design(lambda rng, x, index: rng.poisson(np.exp(index)))
TREATMENT_NULLS = {
    "exponential baseline": make_treatment_design(lambda x, z, d: np.exp(0.7 * z) + d),
    "an effect that varies with the control": make_treatment_design(
        lambda x, z, d: np.sin(2 * z) + d * (z + 0.5 * z**2)
    ),
    "a threshold for eligibility": make_treatment_design(
        lambda x, z, d: z + 3 * (x > 0.3) + d, lambda x, z: expit(z - 1.5 + 3 * (x > 0.3))
    ),
    "5% treated": make_treatment_design(
        lambda x, z, d: np.exp(0.7 * z) + d, lambda x, z: expit(z - 3.4)
    ),
}

SLOPE = make_index_design(lambda x, c, e, **_: c - 0.1 * x + e)
CONCAVE = make_index_design(lambda x, c, e, **_: c - 0.06 * x**2 + e)
PANEL_SLOPE = make_panel_design(lambda rng, x, index: index - 0.11 * x + rng.normal(size=len(x)))
LOGIT_SLOPE = make_index_design(
    lambda rng, x, c, **_: 1.0 * (rng.random(len(c)) < expit(1.5 * c - 2 - 0.3 * x))
)
POISSON_SLOPE = make_index_design(lambda rng, x, c, **_: rng.poisson(np.exp(0.7 * c - 0.08 * x)))
EFFECT_SLOPE = make_treatment_design(lambda x, z, d: z + d * (1 + 0.2 * x))


def make_dip_design(width, depth):
    """A line of slope 0.2 with a Gaussian dip at x = 0."""
    return make_index_design(
        lambda x, c, e, **_: c + 0.2 * x - depth * np.exp(-0.5 * (x / width) ** 2) + e
    )

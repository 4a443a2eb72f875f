"""Slow reference implementations that follow the definitions in docs/formulas.md."""

import collections
import itertools
import math

import numpy as np

WINDOW_KERNELS = {
    "epanechnikov": lambda u: 1 - u**2,
    "uniform": lambda u: np.ones_like(u),
    "triangular": lambda u: 1 - np.abs(u),
    "biweight": lambda u: (1 - u**2) ** 2,
}
WindowStatistic = collections.namedtuple(
    "WindowStatistic", "T a s leverage variance_bias signal_concentration null_moments"
)


def compute_kernel_weights(x, location, bandwidth, kernel="epanechnikov"):
    u = (x - location) / bandwidth
    return np.where(np.abs(u) < 1, WINDOW_KERNELS[kernel](u), 0.0)


def evaluate_monotone_sign(x, y):
    return -np.sign(x[0] - x[1]) * np.sign(y[0] - y[1])


def evaluate_monotone_mean(x, y):
    return -(x[0] - x[1]) * (y[0] - y[1])


def evaluate_convex_mean(x, y):
    """Return -V² f[1,2,3] without a division, so that it is exact for small integers."""
    a, b, c = x[1] - x[0], x[2] - x[0], x[2] - x[1]
    return -a * b * c * (y[0] * c - y[1] * b + y[2] * a)


def evaluate_convex_sign(x, y):
    return np.sign(evaluate_convex_mean(x, y))


def make_threshold_kernel(threshold):
    return lambda x, y: (
        (1.0 * (y[0] <= threshold) - 1.0 * (y[1] <= threshold)) * np.sign(x[0] - x[1])
    )


def enumerate_terms(phi, order, x, y, w):
    """Return every tuple of the window and its term φ · w₁ ⋯ wᵣ."""
    tuples = np.array(list(itertools.combinations(np.flatnonzero(w), order)), int).reshape(
        -1, order
    )
    return tuples, phi(x[tuples.T], y[tuples.T]) * w[tuples].prod(axis=1)


def compute_projections(phi, order, x, y, w):
    """Return U and, for each observation, the mean of h over the tuples that contain it."""
    n = len(y)
    tuples, h = enumerate_terms(phi, order, x, y, w)
    g = np.bincount(tuples.ravel(), np.repeat(h, order), n) / math.comb(n - 1, order - 1)
    return h.sum() / math.comb(n, order), g


def compute_chen_kato_zvalue(phi, order, x, y, w):
    """Return Chen and Kato's statistic for one cell, or NaN if c is zero."""
    u, g = compute_projections(phi, order, x, y, w)
    c = np.sqrt(np.mean((g - u) ** 2))
    magnitude = np.abs(enumerate_terms(phi, order, x, y, w)[1]).sum() / math.comb(len(y), order)
    return np.sqrt(len(y)) * u / (order * c) if c > 1e-11 * magnitude else np.nan


# "The default z" of docs/formulas.md, in its notation. Observations are sorted by x and then y,
# and the sampling weights have mean 1.


def compute_pool_mean(values, x, pool_count=1):
    """Return the moving average over N neighbors, with ties in x averaged before and after."""
    n = len(x)
    pool_size = min(n, pool_count * (int(2 * n**0.6) + 1))
    tie_average = (x[:, None] == x) / np.sum(x[:, None] == x, axis=1, keepdims=True)
    starts = np.clip(np.arange(n) - pool_size // 2, 0, n - pool_size)
    pools = starts[:, None] + np.arange(pool_size)
    return tie_average @ (tie_average @ values)[pools].mean(axis=1)


def estimate_informative_weight(x, weight):
    """Return v, the sampling weight relative to its neighbors'."""
    return weight / compute_pool_mean(weight, x)


def compute_unsampled_weight_bound(x, y, weight):
    """Return W, which bounds the effect of an unsampled high-weight observation."""
    rank = np.mean(np.sign(y[:, None] - y), axis=1)
    rank -= compute_pool_mean(weight * rank, x) / compute_pool_mean(weight, x)
    effect = estimate_informative_weight(x, weight) * rank
    halves = np.split(effect * abs(effect), [len(x) // 2])
    asymmetry = sum(abs(half.sum()) for half in halves) / np.sum(effect**2)
    return asymmetry * abs(effect).max() * (np.ptp(weight) > 0)


def compute_permutation_moments(x, y, w, v):
    """Return the null moments of a Kendall sum under permutation of y within the window."""
    k = len(x)
    alpha = np.outer(w / v, w / v) * np.sign(x[:, None] - x)
    beta = np.outer(v, v) * np.sign(y[:, None] - y)
    A, B = ({p: np.sum(m.sum(axis=1) ** p) for p in (2, 4)} for m in (alpha, beta))
    a2, b2 = np.sum(alpha**2), np.sum(beta**2)
    F = (A[2] - a2) * (B[2] - b2) / (k * (k - 1) * (k - 2)) + a2 * b2 / (2 * k * (k - 1))
    KA, KB = (k * (k + 1) * M[4] / M[2] ** 2 - 3 * (k - 1) for M in (A, B))
    kurtosis = (k - 1) * KA * KB / (k * (k + 1) * (k - 2) * (k - 3)) - 6 / (k + 1)
    kurtosis += 4.8 * max(1 - A[2] * B[2] / (k**2 * (k - 1) * F), 0)
    return {"F": F, "kurtosis": kurtosis}


def compute_pilot_residuals(x, y, v, scale):
    """Return ε, the leverage-corrected residuals of a piecewise linear fit."""
    min_piece_size, starts = 12 * np.mean(v**2), [0]
    for i in range(1, len(x)):
        if i - starts[-1] >= min_piece_size and x[i] != x[i - 1]:
            starts.append(i)
    if len(starts) > 1 and len(x) - starts[-1] < min_piece_size:
        starts.pop()
    residuals = []
    for piece in np.split(np.arange(len(x)), starts[1:]):
        root_weight = np.sqrt(v[piece]) / scale[piece]
        basis = np.vander(x[piece] - x[piece].mean(), 2) * root_weight[:, None]
        hat = basis @ np.linalg.pinv(basis, rcond=1e-10)
        residual = y[piece] - hat @ (root_weight * y[piece]) / root_weight
        residuals += list(v[piece] * residual / np.sqrt(1 - np.minimum(np.diag(hat), 0.9)))
    return np.array(residuals) / scale


def compute_pooled_moments(x, y, v, inside, a, scale=1):
    """Return the null moments of Σ a y, from the pooled moments of the pilot residuals."""
    n, k, scale = len(x), len(a), scale * np.ones(len(x))
    residuals = compute_pilot_residuals(x, y, v, scale)
    pool_size = min(n, int(2 * n**0.6) + 1)
    sigma = np.sqrt(compute_pool_mean(residuals**2, x))
    standardized = residuals / sigma
    lam, gamma, kappa = (
        np.average(m, weights=standardized**2)
        for m in (abs(standardized), standardized, standardized**2)
    )
    kappa = 1 + gamma**2 if len(set(y)) == 2 else kappa
    M = lam * compute_pool_mean(sigma, x, pool_count=3)
    sigma = np.sqrt(np.maximum(sigma**2, M**2 / pool_size))[inside]
    b = a * (scale / v)[inside]
    P = np.sum((b * sigma) ** 2)
    scaled_skewness = np.sum((b * sigma) ** 3) / P**1.5
    weight_skewness = np.sum(b**3) / np.sum(b**2) ** 1.5
    tau = gamma * max(1 - (1 + gamma**2) / kappa, 0)
    delta1 = np.sum(b**3 * compute_pool_mean(residuals**3, x)[inside]) / P**1.5
    delta2 = gamma * scaled_skewness + 16 * tau * (scaled_skewness - weight_skewness)
    delta0 = abs(delta1 - delta2) / 2 + abs(np.sum((b * M[inside]) ** 3)) / (pool_size * P**1.5)
    delta0 += 2 * abs(tau) * k / n * np.sqrt(np.sum(b**4)) / np.sum(b**2)
    q = max(kappa - 3, 0) * (1 / k - 1 / n) * (1 - np.sum(b**3) ** 2 / np.sum(b**2) / np.sum(b**4))
    F = max(P / (1 + 40 * q), np.sum((b * M[inside]) ** 2) / pool_size)
    return {
        "F": F,
        "studentization_skewness": (delta1 + delta2) / 2,
        "skewness_error_bound": delta0,
    }


def compute_default_zvalue(x, y, kernel_weight, weight, cluster, degree=None, threshold=None):
    """Return the default z of one cell, with the sign of the estimate.

    The estimate is the polynomial coefficient of ``degree``. If that is None, it is Kendall's tau
    between x and y or, given a ``threshold``, the indicator that y exceeds it.
    """
    inside = np.flatnonzero(kernel_weight)
    v = estimate_informative_weight(x, weight)
    w, xs = (kernel_weight * weight)[inside], x[inside]
    if degree is None:
        ys = y[inside] if threshold is None else 1.0 * (y[inside] > threshold)
        pairs = np.outer(w, w) * np.sign(xs[:, None] - xs)
        h = pairs * np.sign(ys[:, None] - ys)
        T, a = h.sum() / 2, pairs.sum(axis=1)
        variance_bias = np.sum(h**2) / 2
        signal_concentration = 0
        leverage = np.abs(pairs).sum(axis=1) / (np.abs(pairs).sum() / 2)
        s = h.sum(axis=1) - T * leverage
        null_moments = compute_permutation_moments(xs, ys, w, v[inside])
    else:
        design = np.vander(xs - xs.mean(), degree + 1)
        coefficient_map = np.linalg.solve(design.T * w @ design, design.T * w)
        a = coefficient_map[0]
        leverage = np.diag(design @ coefficient_map)
        variance_bias = 0
        T, s = a @ y[inside], a * (y[inside] - design @ coefficient_map @ y[inside])
        signal_concentration = np.sum((a * a / w) ** 2) / np.sum(a * a / w) ** 2
        null_moments = compute_pooled_moments(x, y, v, inside, a)
    statistic = WindowStatistic(
        T, a, s, leverage, variance_bias, signal_concentration, null_moments
    )
    return studentize_window(statistic, x, y, inside, weight, cluster)


def rescale_level_weights(w, v, level, inside=slice(None)):
    """Return the weights ``w`` of the rows ``inside``, scaled by their level's predicted ``v``."""
    log_v = np.log(v) - np.log(v).mean()
    is_same_level = level[:, None] == level
    size = is_same_level.sum(axis=1)
    mean = is_same_level @ log_v / size
    within = np.sum((log_v - mean) ** 2) / (len(v) - len(set(level)))
    between = max(log_v.var() - within, 0)
    kappa = (size > 2) * between / (between * np.maximum(size - 2, 0) + within)
    prediction = np.exp(kappa * size * mean + np.log(v).mean())
    w, expected = w * np.exp(kappa * log_v)[inside], w * (prediction / v)[inside]
    is_same_level = is_same_level[inside][:, inside]
    return w * (is_same_level @ w) / (is_same_level @ expected)


def compute_conditional_zvalue(x, y, kernel_weight, weight, cluster, first_stage, outcome, degree):
    """Return the z of one cell with controls, and its estimate of the derivative ``degree``.

    ``outcome`` is y itself, or a bounded function of it. There may be one fixed effect.
    """
    inside = np.flatnonzero(kernel_weight)
    w, k, rho = (kernel_weight * weight)[inside], len(inside), first_stage.between_unit_share
    size = min(k, len(set(cluster)) / max(rho, 1e-9))
    functions = first_stage.functions[: max(int(size // (12 * degree)), 3), inside]
    t = x[inside] - x[inside].mean()
    (level,) = first_stage.fixed_effects[:, inside] if len(first_stage.fixed_effects) else [[]]
    dummies = [1.0 * (level == code) for code in set(level)]
    v = estimate_informative_weight(x, weight)
    if dummies and np.ptp(weight):
        w = rescale_level_weights(w, v, first_stage.fixed_effects[0], inside)
    powers = [t**m for m in range(degree)]
    controls = [function * power for function in functions[1:] for power in powers]

    def compute_hat_matrix(columns):
        design = np.reshape(columns, (-1, k)).T * np.sqrt(w)[:, None]
        design /= np.linalg.norm(design, axis=0)
        projection = design @ np.linalg.pinv(design, rcond=1e-6)
        return projection * np.sqrt(w) / np.sqrt(w)[:, None]

    absorbed, polynomial, restricted, full = map(
        compute_hat_matrix,
        itertools.accumulate([dummies, powers, controls, [t**degree]]),
    )
    tested = t**degree - restricted @ t**degree
    a = w * tested / (w @ tested**2)
    psi, share = outcome[inside], 1 - np.diag(absorbed)
    control_leverage = np.diag(restricted - polynomial)
    is_nested = first_stage.is_nested.any()
    row_share = (1 if is_nested else share) * (1 - (1 - rho) * control_leverage)
    s = a * (psi - full @ psi) / np.sqrt(np.maximum(row_share, 1e-9))
    leverage = np.diag(full - absorbed) - (1 - rho) * control_leverage

    if outcome is y:
        errors, index = v * first_stage.residuals, first_stage.functions[1]
        order, scale = np.argsort(index), np.empty(len(x))
        scale[order] = np.sqrt(
            compute_pool_mean(errors[order] ** 2, index[order]) / np.mean(errors**2)
        )
        null_moments = compute_pooled_moments(
            x, first_stage.residuals, v, inside, a, np.maximum(scale, 0.25)
        )
    else:
        b, errors = a / v[inside], v[inside] * (psi - restricted @ psi)
        null_moments = {"F": w / v[inside] @ errors**2 / (w / v[inside] @ share) * np.sum(b**2)}
    if is_nested:
        null_moments["F"] *= a**2 @ share / np.sum(a**2)
    statistic = WindowStatistic(a @ psi, a, s, leverage, 0, np.sum((a * tested) ** 2), null_moments)
    return studentize_window(statistic, x, y, inside, weight, cluster), a @ psi * math.factorial(
        degree
    )


def studentize_window(statistic, x, y, inside, weight, cluster):
    """Return the default z of a `WindowStatistic` of the rows ``inside``."""
    T, a, s, leverage, variance_bias, signal_concentration, null_moments = statistic
    k = len(inside)

    # Steps 1 to 3: the jackknife, the design effect and the variance floor.
    e = s / (1 - leverage)
    c = np.sum(a**4) / np.sum(a**2) ** 2
    J = max(e @ e - variance_bias, 0)
    cluster_indicator = cluster[inside] == np.unique(cluster[inside])[:, None]
    leverage_factor = (
        (1 - (cluster_indicator @ leverage).clip(max=1 - 1e-9))
        * (1 - cluster_indicator @ leverage**2 / (cluster_indicator @ leverage + 1e-99))
    ) ** -0.5
    E = cluster_indicator @ s * leverage_factor
    relative_weight = weight / compute_pool_mean(weight, x)
    D = E @ E / (e @ e)
    cluster_abs_weight = cluster_indicator @ abs(a)
    u = (
        np.sum(cluster_abs_weight**4 - (cluster_indicator @ a**2) ** 2).clip(1e-99)
        / np.sum(cluster_abs_weight**2) ** 2
    )
    iota = max(
        max(c, signal_concentration)
        - 3 * np.mean(relative_weight**4) / np.mean(relative_weight**2) ** 2 / k,
        0,
    )
    scale = np.sqrt(max(D * null_moments["F"], D * J + iota * T**2))
    t, side = abs(T) / scale, np.sign(T)
    unweighted_score = s * (leverage_factor @ cluster_indicator) / relative_weight[inside]
    m = (
        compute_unsampled_weight_bound(x, y, weight)
        * np.sum(abs(unweighted_score) ** 3)
        / np.sum(unweighted_score**2)
    )

    # Step 4: the Pearson, Student and Hall transforms.
    if excess_kurtosis := max(null_moments.get("kurtosis", 0), -1.2):
        R = -6 / excess_kurtosis - 2
        t = np.sqrt((1.5 - R) * np.log1p(-min(t**2 / R, 0.9)))
    nu = 1 / min(u + 24 / len(x) ** 2, 1)
    t = np.sqrt((nu - 0.5) * np.log1p(t**2 / nu))
    g = null_moments.get("skewness_error_bound", 0) - side * null_moments.get(
        "studentization_skewness", 0
    )
    g = max(g, -2 * side * np.sum(E**3) / (E @ E) ** 1.5 * min(u / c + 3 * m / scale, 1))
    t = 1.5 / g * np.log1p(g * t / 1.5) - g / 6 if g > 0 else t

    # Step 5: the caps for few clusters and for unsampled high-weight observations.
    return side * max(min(t, np.sqrt(2 * np.log(2) / u), np.sqrt(abs(T) / (3 * m + 1e-99))), 0)

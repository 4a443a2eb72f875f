"""A kernel of your own: does the spread of food spending rise with income?"""

import numpy as np
from statsmodels.datasets import engel

import uproctest as up


def compare_spreads(xs, ys):
    """Of four rows, is the gap in y wider between the upper two in x than the lower two?"""
    total = 0.0
    for a in range(4):
        for b in range(a):
            for c in range(4):
                for d in range(c):
                    if min(xs[a], xs[b]) > max(xs[c], xs[d]):
                        total += np.sign(abs(ys[a] - ys[b]) - abs(ys[c] - ys[d]))
    return total


households = engel.load_pandas().data
households["deviation"] = households.foodexp - np.polyval(
    np.polyfit(households.income, households.foodexp, 1), households.income
)
result = up.local_u_test(
    compare_spreads, "income", "deviation", data=households, order=4, max_tuples=10**8, rng=0
)
print(result.summary())

"""Do earnings rise with age in each group? Holm's correction, and a table in subgroups.tex."""

import pandas as pd
from causaldata import cps_mixtape
from statsmodels.stats.multitest import multipletests

import uproctest as up

cps = cps_mixtape.load_pandas().data
schooling = pd.cut(cps.educ, [-1, 11, 12, 18], labels=["No diploma", "High school", "College"])
married = cps.marr.map({0: "Unmarried", 1: "Married"})


def run_group_test(group):
    return up.test_monotonicity("age", "re78", data=group, method="mean", rng=0).to_series()


table = cps.groupby([schooling.rename("Schooling"), married.rename("Status")]).apply(run_group_test)
table["holm"] = multipletests(table.pvalue, method="holm")[1]
headings = {"nobs": "Rows", "statistic": "Statistic", "pvalue": "p", "holm": "p (Holm)"}
table = table[list(headings)].rename(columns=headings)
print(table.round(4))

table.style.format(precision=4, thousands=",").to_latex("subgroups.tex", hrules=True)

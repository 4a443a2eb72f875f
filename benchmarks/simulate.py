"""Rejection rates of tests over designs, printed as Markdown tables."""

import warnings
import zlib
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import publish
from joblib import Parallel, delayed

from uproctest import ThinWindowsWarning

N_RESAMPLES = 499
REPLICATIONS_PER_TASK = 100


class SimulationTable(NamedTuple):
    """A row for each design; a column for each (decision function, sample size)."""

    title: str
    designs: dict[str, Callable]
    columns: dict[str, tuple[Callable, int]]
    replications: int = 2000
    has_mean_row: bool = False


def make_decision_rule(test, omitted_options=(), n_resamples=N_RESAMPLES, **options):
    """Return a function (data, rng) -> bool that tells whether ``test`` rejects."""
    return partial(_run_test, test, omitted_options, options | {"n_resamples": n_resamples})


def _run_test(test, omitted_options, options, data, rng):
    data = {name: column for name, column in data.items() if name not in omitted_options}
    with warnings.catch_warnings(action="ignore", category=ThinWindowsWarning):
        return test(**data, **options, rng=rng, n_jobs=1).reject


def build_columns(sizes, **decision_rules):
    """Return a table column for each decision rule and sample size."""
    return {f"{name}, {n:,}": (decide, n) for name, decide in decision_rules.items() for n in sizes}


def _sum_decisions(design, decide, n, entropy, replications):
    """Sum the decisions over ``replications``. Columns with the same n use the same samples."""
    streams = (np.random.default_rng([*entropy, r]) for r in replications)
    return sum(np.asarray(decide(design(rng, n), rng), float) for rng in streams)


def simulate_rates(cases, replications, seed):
    """Return the mean decision for each case (name, design, decision rule, sample size)."""
    chunks = [
        range(i, min(i + REPLICATIONS_PER_TASK, replications))
        for i in range(0, replications, REPLICATIONS_PER_TASK)
    ]
    counts = Parallel(n_jobs=-1)(
        delayed(_sum_decisions)(design, decide, n, (seed, zlib.crc32(name.encode()), n), chunk)
        for name, design, decide, n in cases
        for chunk in chunks
    )
    return np.reshape(counts, (len(cases), len(chunks), -1)).sum(axis=1) / replications


def simulate_table(table, replications, seed):
    """Return the table as Markdown, sorted by decreasing rate unless it has a row of means."""
    cases = [(*row, *column) for row in table.designs.items() for column in table.columns.values()]
    rates = simulate_rates(cases, replications, seed).reshape(len(table.designs), -1)
    rows = dict(zip(table.designs, rates, strict=True))
    if table.has_mean_row:
        rows["**mean**"] = rates.mean(axis=0)
    else:
        is_sort_column = ["without" not in column for column in table.columns]
        rows = dict(sorted(rows.items(), key=lambda row: -row[1][is_sort_column].max()))
    return publish.format_markdown_table(
        table.columns, {k: map(publish.format_rate, v) for k, v in rows.items()}
    )


def parse_arguments(description, table_names=()):
    """Parse the command line. The attribute ``flags`` holds the options that reproduce the run."""
    parser = publish.build_parser(description, table_names)
    parser.add_argument(
        "--share", type=float, default=1.0, help="fraction of the default replications"
    )
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    arguments.flags = f"--share {arguments.share:g} " * (arguments.share != 1)
    arguments.flags += f"--seed {arguments.seed}" * (arguments.seed != 0)
    return arguments


def publish_simulation(name, table, arguments, kept_end=None):
    replications = max(1, round(table.replications * arguments.share))
    text = (
        f"{replications:,} replications.\n\n{simulate_table(table, replications, arguments.seed)}"
    )
    publish.publish_table(name, table.title, text, arguments.write, arguments.flags, kept_end)


def run_tables(tables, description, highest=(), lowest=()):
    """The manual gets only the highest or the lowest rates of the tables that those name."""
    arguments = parse_arguments(description, tables)
    for name in arguments.tables or tables:
        kept_end = "highest" if name in highest else "lowest" if name in lowest else None
        publish_simulation(name, tables[name], arguments, kept_end)

"""The public function `u_statistic`, and the parsing of its kernels and side information."""

import functools
import math
import reprlib
from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any

import numpy as np

from uproctest import constants
from uproctest._utils import docstrings, validation
from uproctest._utils.arrays import count_distinct
from uproctest.api import parameter_docs
from uproctest.covariance import create_covariance_estimator
from uproctest.data.labels import ColumnEncoding
from uproctest.data.prepare import PreparedTable, prepare_table
from uproctest.empirical_likelihood.fit import EstimationProblem, fit_by_enumeration, fit_by_sorting
from uproctest.empirical_likelihood.named_kernels import NAMED_KERNELS
from uproctest.empirical_likelihood.terms import BoundTerm, create_function_term
from uproctest.inference.bootstrap import ResamplingOptions
from uproctest.results.estimate import UProcessResult, UStatisticResult, build_estimate_result
from uproctest.side import Constraint
from uproctest.tuples.enumeration import TupleSet

MAX_TERMS = 256
MAX_PROJECTION_VALUES = 10**8  # observations × terms
MAX_TUPLE_VALUES = 10**11  # tuples × terms
MAX_RESAMPLES = 10**5


def _explain_repeated_data[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Replace Python's "multiple values" error, for a call in the style of the shape tests."""

    @functools.wraps(function)
    def call_function(*arguments: P.args, **options: P.kwargs) -> R:
        if arguments and "data" in options:
            name = (
                reprlib.repr(arguments[0]) if isinstance(arguments[0], str | list) else "'income'"
            )
            raise TypeError(
                "data must be given once, as the first argument; got data= too. Write "
                f"u_statistic(df[{name}], kernel)"
            )
        return function(*arguments, **options)

    return call_function


@_explain_repeated_data
@docstrings.document_parameters(parameter_docs.SHARED_ENTRIES)
def u_statistic(
    data: Any,
    kernel: Any,
    *,
    side: Any = None,
    weights: Any = None,
    cluster: Any = None,
    strata: Any = None,
    time: Any = None,
    treatment: Any = None,
    budget: int | None = None,
    n_resamples: int = 999,
    rng: validation.RandomState = None,
    n_jobs: int | None = None,
    missing: str = "drop",
) -> UStatisticResult | UProcessResult:
    """Estimate the mean of a symmetric kernel, using what is known about the population.

    The tuples of observations are weighted by empirical likelihood so that the side information
    holds in the sample.

    Parameters
    ----------
    data : array_like, DataFrame or dict
        One column or several, with an observation in each row. Columns that ``weights``,
        ``cluster``, ``strata``, ``time`` or ``treatment`` name are not part of an observation.
    kernel : str, callable, or a list or dict of these
        One of "variance", "gini" (the mean difference), "gini_coefficient" or "wilcoxon" of the
        first column; "mann_whitney", the probability that a treated observation's first column
        exceeds an untreated one's, with ties counted half; "kendall" or "covariance" of the first
        two; or a symmetric function of m observations that Numba can compile. It receives floats if
        the data have one column, and rows as arrays otherwise. Arguments that have defaults are
        parameters, not observations.
    side : Constraint, callable, or a list of these
        Constraints from `uproctest.side`, or functions of 1 to m observations whose population
        mean is known to be 0. A function of fewer than m observations is averaged over the tuple.
    time : array_like, str or False
        Each observation's period, to allow for serial dependence. By default, without ``cluster``
        or ``strata``, dates in the index are used. False turns that detection off.
    treatment : array_like or str
        A binary column. The estimate is then the treated group's value minus the untreated
        group's, and the side information describes both groups together.
    budget : int
        The maximum number of tuples. If there are more, this many are sampled, and the standard
        error includes the sampling noise. By default up to 60 million are enumerated, and beyond
        that 5 to 20 million are sampled; fewer with over four kernels and constraints. Named
        kernels without side information are always summed over every pair.
    n_resamples : int
        The number of bootstrap draws for the result's confidence intervals and p-values, from 99
        to 100,000.

    Returns
    -------
    UStatisticResult or UProcessResult
        The estimate, with its standard error, confidence interval and tests. A list or dict of
        kernels gives a `UProcessResult`.

    Raises
    ------
    ConvexHullError
        If no positive weights on the tuples satisfy the side information.

    References
    ----------
    Yuan, A., He, W., Wang, B. and Qin, G. (2013). U-statistic with side information.

    Examples
    --------
    >>> import uproctest as up
    >>> result = up.u_statistic([1.0, 2.0, 4.0, 8.0, 5.0], "gini", side=up.side.mean(3.5))
    >>> round(result.plain_estimate, 2), round(result.estimate, 2)
    (3.4, 3.08)
    """
    n_resamples = validation.validate_integer("n_resamples", n_resamples, 99, MAX_RESAMPLES)
    resampling = ResamplingOptions(
        n_resamples, validation.resolve_seed(rng), validation.validate_n_jobs(n_jobs)
    )
    table = prepare_table(
        data,
        weights=weights,
        cluster=cluster,
        strata=strata,
        time=time,
        treatment=treatment,
        missing=missing,
    )
    kernels, constraints = _build_terms(_list_kernels(kernel), _list_constraints(side), table)
    tuples = _select_tuples(table, kernels + constraints, budget, resampling.seed)
    covariance = create_covariance_estimator(table.design, tuples.n)
    treated = None if _is_two_sample(kernels) else table.treated
    problem = EstimationProblem(
        kernels, constraints, tuples, covariance, table.weight, treated, resampling.n_jobs
    )
    all_named = all(term.named_kernel for term in kernels)
    fit = fit_by_sorting(problem) if all_named and not constraints else fit_by_enumeration(problem)
    plain_fit = fit_by_sorting(problem) if all_named and fit.tuples.sampled else fit
    return build_estimate_result(fit, plain_fit, table, resampling, is_family=_is_family(kernel))


def _is_two_sample(kernels: list[BoundTerm]) -> bool:
    """Return whether the kernels compare the groups themselves, and are not differenced."""
    kinds = {bool(term.named_kernel and term.named_kernel.is_two_sample) for term in kernels}
    if len(kinds) > 1:
        raise ValueError(
            "kernel must not mix 'mann_whitney' with kernels whose groups are differenced; got "
            "both. Call u_statistic for each"
        )
    return kinds.pop()


def _select_tuples(
    table: PreparedTable, terms: list[BoundTerm], budget: int | None, seed: int
) -> TupleSet:
    """Return all tuples of the terms' highest order, or a sample if they exceed ``budget``."""
    nobs = table.labels.nobs
    order = max(term.order for term in terms)
    min_group_size = nobs if table.treated is None else int(np.bincount(table.treated).min())
    if min_group_size < order + 2:
        scope = "" if table.treated is None else " in each group of treatment"
        raise ValueError(
            f"data must have at least {order + 2} complete rows{scope} for tuples of {order}; "
            f"got {min_group_size}"
        )
    if table.treated is not None:
        arms = (table.treated, ~table.treated)
        counts = [count_distinct(codes[arm]) for codes in table.design.clusters for arm in arms]
        if min(counts, default=nobs) < order + 2:
            raise ValueError(
                f"cluster must have at least {order + 2} clusters in each group of treatment, from "
                f"which to estimate its variance; got {min(counts)}"
            )
    if budget is None:
        budget = _choose_default_budget(nobs, order, len(terms))
    else:
        budget = validation.validate_integer("budget", budget, 100, MAX_TUPLE_VALUES // len(terms))
    return TupleSet.from_budget(nobs if order == 1 else budget, nobs, order, seed)


def _choose_default_budget(nobs: int, order: int, term_count: int) -> int:
    fraction = min(1.0, constants.FULL_BUDGET_TERM_COUNT / term_count)
    if math.comb(nobs, order) <= constants.MAX_ENUMERATED_TUPLES * fraction:
        return constants.MAX_ENUMERATED_TUPLES
    target = max(constants.SAMPLED_TUPLES_PER_OBSERVATION * nobs, constants.MIN_SAMPLE_BUDGET)
    return max(
        int(min(target, constants.MAX_SAMPLE_BUDGET) * fraction),
        constants.MIN_TUPLES_PER_OBSERVATION * nobs,
        constants.MIN_REDUCED_SAMPLE_BUDGET,
    )


def _is_family(kernel: Any) -> bool:
    return isinstance(kernel, list | tuple | Mapping)


def _list_kernels(kernel: Any) -> list[tuple[str, str | None, Any]]:
    """Return each kernel's name in error messages, the user's label if any, and the kernel."""
    if not _is_family(kernel):
        return [("kernel", None, kernel)]
    if not kernel:
        raise ValueError(f"kernel must contain at least one kernel; got {kernel!r}")
    if isinstance(kernel, Mapping):
        return [(f"kernel[{key!r}]", str(key), item) for key, item in kernel.items()]
    return [(f"kernel[{j}]", None, item) for j, item in enumerate(kernel)]


def _list_constraints(side: Any, name: str = "side") -> list[tuple[str, Any]]:
    """Flatten ``side`` into each constraint's name in error messages, and the constraint."""
    if isinstance(side, list | tuple):
        return [
            pair for j, item in enumerate(side) for pair in _list_constraints(item, f"{name}[{j}]")
        ]
    return [] if side is None else [(name, side)]


def _build_terms(
    kernels: list[tuple[str, str | None, Any]],
    constraints: list[tuple[str, Any]],
    table: PreparedTable,
) -> tuple[list[BoundTerm], list[BoundTerm]]:
    """Compile the kernels and the constraints, and validate them on the data."""
    nobs = table.labels.nobs
    term_count = len(kernels) + len(constraints)
    max_terms = min(MAX_TERMS, MAX_PROJECTION_VALUES // nobs)
    if term_count > max_terms:
        raise ValueError(
            f"kernel and side must contain at most {max_terms} functions in total for {nobs:,} "
            f"rows; got {term_count:,}. Use a coarser family"
        )
    _reject_late_binding([(name, kernel) for name, _, kernel in kernels])
    _reject_late_binding(constraints)
    kernel_terms = [_build_kernel_term(*entry, table) for entry in kernels]
    order = max(term.order for term in kernel_terms)
    constraint_terms = [_build_constraint_term(*entry, table, order) for entry in constraints]
    _require_columns_used(
        [kernel for _, _, kernel in kernels], [constraint for _, constraint in constraints], table
    )
    return kernel_terms, constraint_terms


def _build_kernel_term(
    name: str, label: str | None, kernel: Any, table: PreparedTable
) -> BoundTerm:
    if not isinstance(kernel, str):
        _require_numeric_columns(table, range(len(table.names)))
        term = create_function_term(name, kernel, table.values, "a kernel's name")
        return term._replace(label=label or term.label)
    named_kernel = NAMED_KERNELS[validation.validate_choice(name, kernel, NAMED_KERNELS)]
    column_count = named_kernel.column_count
    if len(table.names) < column_count:
        raise ValueError(f"data must have two columns for the kernel {kernel!r}; got one")
    if kernel not in ("kendall", "mann_whitney"):
        _require_numeric_columns(table, range(column_count))
    encoding = table.encodings[0]
    is_encoded = encoding.origin is not None or encoding.categories is not None
    if named_kernel.is_relative and is_encoded:
        raise TypeError(
            f"{table.names[0]} must be on a ratio scale, with a true zero, for the kernel "
            f"{kernel!r}; got times or categories"
        )
    title = f"{named_kernel.title} of {' and '.join(table.names[:column_count])}"
    values = table.values[:column_count]
    if named_kernel.is_two_sample:
        if table.treated is None or table.labels.treatment is None:
            raise ValueError(f"treatment must give two groups for the kernel {kernel!r}; got None")
        values = np.vstack([values, table.treated])
        group, treated, untreated = table.labels.treatment
        title += f", where {group} is {treated} against {untreated}"
    elif (
        (name, kernel) == ("kernel", "wilcoxon")
        and table.treated is not None
        and (values.min() > 0 or values.max() <= 0)
    ):
        raise ValueError(
            "data must have both signs for 'wilcoxon', the one-sample signed-rank kernel; got one "
            "sign. To compare the groups by Wilcoxon's rank sum, pass the kernel 'mann_whitney'"
        )
    return BoundTerm(label or title, values, named_kernel.create_kernel(name), named_kernel)


def _build_constraint_term(
    name: str, constraint: Any, table: PreparedTable, kernel_order: int
) -> BoundTerm:
    if isinstance(constraint, Constraint):
        return _build_predefined_term(name, constraint, table)
    term = create_function_term(name, constraint, table.values, "a constraint from uproctest.side")
    if term.order > kernel_order:
        raise ValueError(
            f"{name} must take no more observations than the kernel, which takes {kernel_order}; "
            f"got {term.order}. Write the kernel as an average over {term.order} observations"
        )
    return term._replace(label=f"{term.label} has mean 0")


def _build_predefined_term(name: str, constraint: Constraint, table: PreparedTable) -> BoundTerm:
    """Return the moment function, of mean 0, for a constraint from `uproctest.side`."""
    index = _resolve_column_index(constraint.column, table)
    column_name = table.names[index]
    values = table.values[index : index + 1]
    level, value = constraint.level, constraint.value
    value_text = f"{value:.10g}" if isinstance(value, float) else str(value)
    if constraint.kind != "quantile":
        _require_numeric_columns(table, range(index, index + 1))
    if constraint.kind == "variance":
        kernel = NAMED_KERNELS["variance"].create_kernel(name, value)
        return BoundTerm(f"variance of {column_name} is {value_text}", values, kernel)
    location = _encode_value(name, value, table.encodings[index])
    deviations = values - location
    if constraint.kind == "mean":
        return BoundTerm(f"mean of {column_name} is {value_text}", deviations)
    if constraint.kind == "quantile":
        label = f"P({column_name} <= {value_text}) is {level:g}"
        return BoundTerm(label, (deviations <= 0) - level)
    # Values on a decimal grid must fall in both tails or in neither, whatever their rounding.
    in_tail = np.abs(deviations) >= level - 4 * np.spacing(abs(location) + level)
    label = f"{column_name} has equal tails from {level:g} either side of {value_text}"
    return BoundTerm(label, -np.sign(deviations) * in_tail)


def _resolve_column_index(column: Any, table: PreparedTable) -> int:
    """Return the non-negative index of ``column``, which is an index or a name."""
    names = table.names
    if isinstance(column, int | np.integer) and -len(names) <= column < len(names):
        return int(column) % len(names)
    if names.count(str(column)) != 1:
        raise ValueError(
            f"column must be a position below {len(names)} or name exactly one of "
            f"{', '.join(map(repr, names))}; got {column!r}"
        )
    return names.index(str(column))


def _encode_value(name: str, value: Any, encoding: ColumnEncoding) -> float:
    """Convert a constraint's ``value`` to a float by the ``encoding`` of its column."""
    is_number = isinstance(value, int | float | np.integer | np.floating)
    try:
        if encoding.categories is not None:
            return float(encoding.categories.get_loc(value))
        if encoding.origin is None and is_number:
            return float(value)
        if encoding.origin is not None and not is_number:
            return float(encoding.encode_times([value])[0])
    except KeyError, TypeError, ValueError:
        pass
    raise ValueError(f"{name} must give a value of the same kind as its column; got {value!r}")


def _require_numeric_columns(table: PreparedTable, indices: range) -> None:
    for index in indices:
        table.encodings[index].require_numbers(table.names[index])


def _require_columns_used(kernels: list[Any], constraints: list[Any], table: PreparedTable) -> None:
    """Reject unused columns, which suggest a mistake: named kernels read only the leading ones."""
    if not all(isinstance(item, str | Constraint) for item in kernels + constraints):
        return
    widest_kernel = max(kernels, key=lambda kernel: NAMED_KERNELS[kernel].column_count)
    column_count = NAMED_KERNELS[widest_kernel].column_count
    used = set(range(column_count))
    used.update(_resolve_column_index(constraint.column, table) for constraint in constraints)
    if unused := [name for j, name in enumerate(table.names) if j not in used]:
        raise ValueError(
            f"data must have {column_count} column{'s' * (column_count > 1)} for the kernel "
            f"{widest_kernel!r}, followed only by columns for the side information; got "
            f"{len(unused):,} unused, starting with {unused[0]!r}. Select the columns first, as in "
            "data[[...]]"
        )


def _reject_late_binding(functions: list[tuple[str, Any]]) -> None:
    """Reject ``[lambda a: f(a, t) for t in grid]``, where every closure reads the last t.

    Such functions bind no defaults, and share their code object, globals and closure cells.
    """
    seen: dict[tuple[int, ...], tuple[str, FunctionType]] = {}
    for name, item in functions:
        function = getattr(item, "py_func", item)
        if not isinstance(function, FunctionType):
            continue
        if function.__defaults__ or function.__kwdefaults__:
            continue
        key = function.__code__, function.__globals__, *(function.__closure__ or ())
        first_name, first_function = seen.setdefault(tuple(map(id, key)), (name, function))
        if first_function is not function:
            raise ValueError(
                f"{name} must differ from {first_name}; got closures that one loop created, which "
                "all read the last value of the loop variable. Bind it as a default, as in "
                "lambda a, t=t: ..."
            )

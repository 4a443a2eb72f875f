"""Evaluate one Python expression of a formula, such as ``np.log(wage)``, on the user's columns.

Three rules hold for any expression. The user's names win over the built-in transforms. A row that
lacks a column which is read is missing, unless the expression asks about missing values. And the
order of the rows does not matter.
"""

import ast
import builtins
import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS

from uproctest._utils import validation
from uproctest._utils.arrays import IntArray
from uproctest.data import columns, containers
from uproctest.data.columns import InputColumn
from uproctest.data.lags import Panel

MISSING_VALUE_FUNCTIONS = frozenset(
    "isna isnull isnan isfinite notna notnull fillna nan_to_num combine_first ffill bfill "  # noqa: SIM905
    "interpolate".split()
)
# Relative to a column's largest value. It allows for sums in single precision.
ROW_ORDER_TOLERANCE = 1e-5

_STRING_OR_QUOTED_NAME = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|`([^`]*)`""")
_FOREIGN_FUNCTIONS = frozendict(
    offset="Subtract it from y, as in I(np.log(y) - np.log(n)), or make it a control",
    exp10="Write I(10**x)",
)


def _convert_to_categorical(values: Any) -> pd.Categorical:
    return pd.Categorical(values).as_unordered()


def _transform_observed_values(name: str, values: Any, *arguments: Any, **options: Any) -> Any:
    """Apply formulaic's transform to the non-NaN values: one NaN would propagate to all."""
    result = np.array(values, dtype=float)
    is_observed = ~np.isnan(result)
    result[is_observed] = TRANSFORMS[name](result[is_observed], *arguments, **options)
    return result


CATEGORICAL_FUNCTIONS = ("C", "i", "factor")
FUNCTIONS: frozendict[str, Callable[..., Any]] = frozendict(
    {
        name: TRANSFORMS[name]
        for name in "I log log2 log10 exp exp2 poly bs cr cs cc".split()  # noqa: SIM905
    }
    | {n: partial(_transform_observed_values, n) for n in ("center", "scale", "standardize")}
    | dict.fromkeys(CATEGORICAL_FUNCTIONS, _convert_to_categorical)
)

# Maps an expression, and any columns of time and of the unit that it names, to the rows' order.
type PanelFinder = Callable[[str, InputColumn | None, list[InputColumn]], Panel]


class EvaluatedFactor(NamedTuple):
    columns: list[InputColumn]
    variables: frozenset[str]  # the columns and lags that it reads in its own row


class ExpressionScope:
    """The names that an expression can read: the columns of ``data``, and then the caller's."""

    def __init__(self, data: containers.Frame, find_panel: PanelFinder) -> None:
        self.data, self.find_panel = data, find_panel
        index_names = data.index.names if isinstance(data, pd.DataFrame) else []
        self.column_names = [name for name in (*data, *index_names) if isinstance(name, str)]
        caller = validation.find_caller_frame()
        self.caller_names = caller.f_globals | dict(caller.f_locals)

    def read_series(self, argument: str, name: str) -> pd.Series:
        raw = containers.get_column(argument, name, self.data)
        series = raw if isinstance(raw, pd.Series) else pd.Series(containers.convert_to_array(raw))
        column = containers.read_single_column(name, raw)
        if column.kind in ("text", "categories"):  # with clean labels, and blanks as missing
            cleaned = columns.convert_to_series(column)
            return cleaned.astype(object) if column.kind == "text" else cleaned
        if column.kind != "numbers":
            return series
        values = column.values
        # Cast integers to float where that is exact: the square of Stata's int8 age would overflow.
        if values.dtype.kind in "iu" and np.abs(values.astype(float)).max(initial=0) < 2**53:
            values = values.astype(float)
        numeric = pd.Series(values, series.index, name=name)
        if column.missing_mask is None:
            return numeric
        nullable = numeric if numeric.dtype.kind == "f" else numeric.convert_dtypes()
        return nullable.mask(column.missing_mask)

    def evaluate_expression(self, argument: str, text: str) -> EvaluatedFactor:
        source = _STRING_OR_QUOTED_NAME.sub(lambda m: m[1] or f"Q({m[2]!r})", text)
        expression = _Expression(self, argument, text, ast.parse(source, mode="eval").body)
        evaluated = expression.compute_columns()
        names = (
            [text] if len(evaluated) == 1 else [f"{text}[{j + 1}]" for j in range(len(evaluated))]
        )
        return EvaluatedFactor(
            [replace(column, name=name) for column, name in zip(evaluated, names, strict=True)],
            frozenset([text] if expression.reads_other_rows else expression.variables),
        )


class _Expression(ast.NodeTransformer):
    """An expression in which each free name, quoted name and lag is bound to its value."""

    def __init__(self, scope: ExpressionScope, argument: str, text: str, node: ast.expr) -> None:
        self.scope, self.argument, self.text = scope, argument, text
        self.values: dict[str, Any] = {}  # by identifier
        self.variables: dict[str, str] = {}  # the identifier of each column and lag
        self.optional: set[str] = set()  # identifiers whose missing values are asked about
        self.reads_other_rows = False
        self.local_names = {
            item.arg if isinstance(item, ast.arg) else item.id
            for item in ast.walk(node)
            if isinstance(item, ast.arg)
            or (isinstance(item, ast.Name) and isinstance(item.ctx, ast.Store))
        }
        tree = ast.fix_missing_locations(ast.Expression(self.visit(node)))
        self.code = compile(tree, "<formula>", "eval")

    def visit_Name(self, node: ast.Name) -> ast.expr:
        name, caller_names = node.id, self.scope.caller_names
        if name in self.local_names:
            return node
        if name not in self.scope.column_names:
            if name in caller_names or name == "np":
                return self._bind_value(caller_names.get(name, np))
            if isinstance(vars(builtins).get(name), type):  # as in astype(float)
                return self._bind_value(vars(builtins)[name])
        return self._bind_column(name)

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        if isinstance(node.op, ast.BitXor) and isinstance(node.right, ast.Constant):
            raise ValueError(f"{self.argument} must write a power as **; got ^ in {self.text!r}")
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        function, name = node.func, getattr(node.func, "id", getattr(node.func, "attr", ""))
        if isinstance(function, ast.Name) and name not in self.local_names:
            value = self.scope.caller_names.get(name)
            if not callable(value):
                match name, node.args:
                    case "Q", [ast.Constant(str(column_name))]:
                        return self._bind_column(column_name)
                    case "lag", _:
                        return self._bind_lag(node)
                    case _, [_, *_] if name in CATEGORICAL_FUNCTIONS:
                        self._drop_contrasts(node)
                value = self._find_function(name)
            node.func = ast.Constant(None)
            self.generic_visit(node)
            node.func = self._bind_value(value)
        elif (lagged := _rewrite_shift(node, {"np", "pd", *self.local_names})) is not None:
            lag = self._bind_lag(lagged)
            if name == "shift":
                return lag
            return ast.BinOp(self.visit(_copy_node(lagged.args[0])), ast.Sub(), lag)
        else:
            self.generic_visit(node)
        if name in MISSING_VALUE_FUNCTIONS:
            self.optional.update(item.id for item in ast.walk(node) if isinstance(item, ast.Name))
        return node

    def compute_columns(self) -> list[InputColumn]:
        """Evaluate on the rows as they are or, if their order changes the result, in time order."""
        if not self.variables:
            return self._evaluate_rows(None)
        first = self.values[next(iter(self.variables.values()))]
        missing_masks = [
            columns.combine_missing_masks([containers.read_single_column(self.argument, value)])
            for identifier, value in self.values.items()
            if identifier not in self.optional and _has_rows(value, len(first)) and value.ndim == 1
        ] or [np.zeros(len(first), bool)]
        # A row that has some of the columns counts in their means and quantiles.
        rows = np.flatnonzero(~np.all(missing_masks, axis=0) | bool(self.optional))
        try:
            result = self._evaluate_rows(rows)
            shuffled = self._evaluate_rows(np.random.default_rng(0).permutation(rows))
        except ValueError:  # the caller's function may read whole columns of its own
            result = shuffled = self._evaluate_rows(np.arange(len(first)))
        # A term that draws random numbers differs between any two evaluations.
        if not _are_equal(result, shuffled) and _are_equal(result, self._evaluate_rows(rows)):
            result = self._evaluate_in_time_order()
        indexer = np.where(np.any(missing_masks, axis=0), -1, np.arange(len(first)))
        return [columns.expand_column(column, indexer, column.index) for column in result]

    def _evaluate_in_time_order(self) -> list[InputColumn]:
        self.reads_other_rows = True
        panel = self.scope.find_panel(self.text, None, [])
        result = self._evaluate_rows(panel.rows)
        if not _are_equal(result, self._evaluate_rows(panel.reverse_units())):
            raise ValueError(
                f"{self.argument} must be a term that reads only its own unit's rows; got "
                f"{self.text!r}. Write lag(x), or group by the unit: I(x.groupby(firm).cumsum())"
            )
        return result

    def _evaluate_rows(self, rows: IntArray | None) -> list[InputColumn]:
        """Return columns for all rows, computed from only ``rows``, in their order."""
        if rows is None:
            return self._read_result(self._run_code(self.values))
        first = self.values[next(iter(self.variables.values()))]
        values = {
            identifier: value.take(rows, axis=0) if _has_rows(value, len(first)) else value
            for identifier, value in self.values.items()
        }
        result = self._read_result(self._run_code(values))
        reference = containers.read_single_column("data", first.take(rows))
        containers.require_aligned([reference, *result])
        indexer = np.full(len(first), -1)
        indexer[rows] = np.arange(len(rows))
        index = first.index if isinstance(self.scope.data, pd.DataFrame) else None
        return [columns.expand_column(column, indexer, index) for column in result]

    def _run_code(self, values: Mapping[str, Any]) -> Any:
        try:
            with np.errstate(all="ignore"):  # a later check rejects infinities and names the column
                return eval(self.code, dict(values))
        except Exception as error:
            raise ValueError(
                f"{self.argument} must be a term that can be computed from data; got "
                f"{self.text!r}, which raised {error!r}"
            ) from error

    def _read_result(self, value: Any) -> list[InputColumn]:
        return containers.read_columns(
            self.argument, dict(value) if isinstance(value, dict) else value
        )

    def _bind_value(self, value: Any) -> ast.Name:
        identifier = f"_value{len(self.values)}"
        self.values[identifier] = value
        return ast.Name(identifier, ast.Load())

    def _bind_variable(self, name: str, read_values: Callable[[], pd.Series]) -> ast.Name:
        if name not in self.variables:
            self.variables[name] = self._bind_value(read_values()).id
        return ast.Name(self.variables[name], ast.Load())

    def _bind_column(self, name: str) -> ast.Name:
        return self._bind_variable(name, lambda: self.scope.read_series(self.argument, name))

    def _bind_lag(self, node: ast.Call) -> ast.Name:
        """Bind ``lag(values, offset=1, time=None, unit=None)``, as a variable of its own."""

        def compute_lag(values: Any, offset: Any = 1, time: Any = None, unit: Any = None) -> Any:
            data = self.scope.data
            time = None if time is None else containers.read_single_column("time", time, data)
            panel = self.scope.find_panel(
                self.text, time, containers.read_columns("unit", unit, data)
            )
            earlier = panel.find_earlier_rows(operator.index(offset), len(values))
            series = pd.Series(values)
            return pd.Series(series.array.take(earlier, allow_fill=True), series.index)

        def evaluate_argument(item: ast.expr) -> Any:
            if isinstance(item, ast.List):
                return list(map(evaluate_argument, item.elts))
            expression = _Expression(self.scope, self.argument, self.text, _copy_node(item))
            if not expression.variables:
                return expression._run_code(expression.values)
            (column,) = expression.compute_columns()
            return columns.convert_to_series(column)

        def read_values() -> pd.Series:
            arguments = [evaluate_argument(item) for item in node.args]
            keywords = {str(item.arg): evaluate_argument(item.value) for item in node.keywords}
            try:
                return compute_lag(*arguments, **keywords)
            except TypeError as error:
                raise ValueError(
                    f"{self.argument} must write a lag as lag(x, 1, time=year, unit=firm), with a "
                    f"whole number of periods; got {self.text!r}"
                ) from error

        return self._bind_variable(ast.unparse(node), read_values)

    def _find_function(self, name: str) -> Any:
        function = FUNCTIONS.get(name) or vars(builtins).get(name)
        if function is None:
            remedy = _FOREIGN_FUNCTIONS.get(
                name, f"Define it, or use np or one of {', '.join(FUNCTIONS)}, lag"
            )
            raise ValueError(
                f"{self.argument} must call a known function; got {name!r} in {self.text!r}. "
                f"{remedy}"
            )
        return function

    def _drop_contrasts(self, node: ast.Call) -> None:
        """Keep the first argument of ``C(a, ...)``, since its coding does not affect a test."""
        for extra in [*node.args[1:], *(item.value for item in node.keywords)]:
            for item in ast.walk(extra):
                name = getattr(item, "id", "")
                is_column = name == "Q" or name in self.scope.column_names
                if is_column or (
                    extra in node.args
                    and hasattr(self.scope.caller_names.get(name), "ndim")
                    and name != "np"
                ):
                    raise ValueError(
                        f"{self.argument} must give {ast.unparse(node.func)} one column; got "
                        f"{self.text!r}. Write a slope for each category as "
                        f"C({ast.unparse(node.args[0])}):{ast.unparse(extra)}"
                    )
        node.args, node.keywords = node.args[:1], []


def _copy_node(node: ast.expr) -> ast.expr:
    return ast.parse(ast.unparse(node), mode="eval").body


def _rewrite_shift(node: ast.Call, excluded_names: set[str]) -> ast.Call | None:
    """Return the ``lag`` in ``a.shift(k)`` or ``a.diff(k)``, also after ``groupby(unit)``."""
    if not (isinstance(node.func, ast.Attribute) and node.func.attr in ("shift", "diff")):
        return None
    values, keywords = node.func.value, []
    match values:
        case ast.Call(ast.Attribute(grouped, "groupby"), [unit], []):
            values, keywords = grouped, [ast.keyword("unit", unit)]
    parts = list(ast.walk(values))
    if (
        getattr(values, "id", None) in excluded_names
        or any(getattr(part, "attr", None) == "groupby" for part in parts)
        or any(item.arg != "periods" for item in node.keywords)
    ):
        return None
    offset = [*node.args, *(item.value for item in node.keywords)]
    return ast.Call(ast.Name("lag", ast.Load()), [values, *offset], keywords)


def _has_rows(value: Any, row_count: int) -> bool:
    return isinstance(value, pd.Series | pd.DataFrame | pd.Index | np.ndarray) and value.shape[
        :1
    ] == (row_count,)


def _are_equal(left: list[InputColumn], right: list[InputColumn]) -> bool:
    if len(left) != len(right):
        return False
    for a, b in zip(left, right, strict=True):
        is_missing = columns.combine_missing_masks([a])
        if not np.array_equal(is_missing, columns.combine_missing_masks([b])):
            return False
        u, v = a.values[~is_missing], b.values[~is_missing]
        if u.dtype.kind == v.dtype.kind == "f":
            tolerance = ROW_ORDER_TOLERANCE * np.abs(u[np.isfinite(u)]).max(initial=0)
            is_close = np.allclose(u, v, rtol=0, atol=tolerance)
        else:
            is_close = np.array_equal(u, v)
        if not is_close:
            return False
    return True

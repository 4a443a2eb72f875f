"""Evaluate a formula ``y ~ x + controls | fixed effects``.

Each evaluated factor is read like any other column, so that dtypes and missing values are handled
identically with and without a formula.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np
import pandas as pd
from formulaic.parser.types import Factor, Term

from uproctest.data import columns, containers, lags, periods
from uproctest.data.columns import InputColumn
from uproctest.data.default_design import read_index_levels
from uproctest.data.expressions import CATEGORICAL_FUNCTIONS, EvaluatedFactor, ExpressionScope
from uproctest.data.formula_syntax import FormulaTerms, format_term, parse_formula, refuse_operator
from uproctest.data.sampling_design import DesignColumns

MAX_INTERACTION_LEVELS = 200  # of a categorical factor that is interacted with a numeric one


class FormulaColumns(NamedTuple):
    x: InputColumn
    y: InputColumn
    controls: list[InputColumn]  # with the fixed effects, as categorical columns
    x_interactions: tuple[str, ...]  # terms that are replaced by their part without x


def evaluate_formula(
    text: str, data: containers.Frame | None, design: DesignColumns
) -> FormulaColumns:
    """Evaluate ``text`` on ``data``. The ``design`` may give the time and the unit of a lag."""
    names = [] if data is None else [name for name in data if isinstance(name, str)]
    terms = parse_formula(text, names)
    if data is None:
        raise ValueError(f"x is the formula {text!r}, which needs data=")
    evaluator = _FormulaEvaluator(terms, data, design)
    x, y = (
        evaluator.evaluate_single_column("x", terms.x),
        evaluator.evaluate_single_column("y", terms.y),
    )
    evaluator.validate_terms()
    control_terms, x_interactions = evaluator.separate_x_interactions()
    controls = [c for term in control_terms for c in evaluator.evaluate_term("controls", term)]
    controls += map(evaluator.evaluate_fixed_effect, terms.fixed_effects)
    return FormulaColumns(x, y, controls, x_interactions)


class _FormulaEvaluator:
    def __init__(self, terms: FormulaTerms, data: containers.Frame, design: DesignColumns) -> None:
        self.terms, self.data, self.design = terms, data, design
        self.scope = ExpressionScope(data, self._find_panel)
        self.factors: dict[Factor, EvaluatedFactor] = {}

    def evaluate_factor(self, argument: str, factor: Factor) -> EvaluatedFactor:
        if factor not in self.factors:
            if factor.eval_method is Factor.EvalMethod.LOOKUP:
                read = containers.read_columns(argument, factor.expr, self.data)
                self.factors[factor] = EvaluatedFactor(read, frozenset([factor.expr]))
            else:
                self.factors[factor] = self.scope.evaluate_expression(argument, factor.expr)
        read, variables = self.factors[factor]
        return EvaluatedFactor([replace(c, argument=argument) for c in read], variables)

    def evaluate_term(self, argument: str, term: Term) -> list[InputColumn]:
        """Return the columns of ``term``. An interaction of categories is one fixed effect."""
        factors = [self.evaluate_factor(argument, factor).columns for factor in term.factors]
        if len(factors) == 1:
            return factors[0]
        all_columns = [column for factor in factors for column in factor]
        containers.require_aligned(all_columns)
        categorical = [column for column in all_columns if column.is_fixed_effect]
        for column in categorical:
            columns.reject_numeric_text(column)
        if len(categorical) == len(all_columns):
            return [columns.create_fixed_effect(format_term(term), categorical)]
        return reduce(_multiply_columns, map(_encode_factor, factors))

    def evaluate_single_column(self, argument: str, term: Term) -> InputColumn:
        evaluated = self.evaluate_term(argument, term)
        if len(evaluated) != 1:
            raise ValueError(
                f"{argument} must be one column in a formula; got {len(evaluated)} from "
                f"{format_term(term)!r}. The first term on the right is x, and the test fits no "
                "curve to it"
            )
        return evaluated[0]

    def validate_terms(self) -> None:
        if self.terms.y in self.terms.controls:
            raise ValueError(f"controls must not include y; got {format_term(self.terms.y)!r}")
        for term, ratio in self.terms.nesting_terms:
            if not all(column.is_fixed_effect for column in self.evaluate_term("controls", term)):
                refuse_operator(ratio, "is no ratio", f"I({ratio})")

    def evaluate_fixed_effect(self, term: Term) -> InputColumn:
        """Evaluate a term after the bar, where other tools put instruments or varying slopes."""
        name, factors = format_term(term), []
        for factor in term.factors:
            group, bracket, slope = factor.expr.removesuffix("]").partition("[")
            is_python = factor.eval_method is Factor.EvalMethod.PYTHON
            if is_python and bracket and group in self.scope.column_names:
                raise ValueError(
                    f"a fixed effect must have no varying slope; got {factor.expr!r}. Write "
                    f"C({group}):{slope.strip('[]')} before the bar, and {group} after it"
                )
            factors += self.evaluate_factor("controls", factor).columns
        is_control = term in (self.terms.x, *self.terms.controls)
        for column in factors:
            values = column.values[~columns.combine_missing_masks([column])]
            if column.kind == "numbers" and (is_control or np.any(values != np.rint(values))):
                raise ValueError(
                    f"a term after the bar must be a fixed effect, and no instrument as in ivreg; "
                    f"got {column.name!r}, which "
                    f"{'is also before it' if is_control else 'has fractional values'}. If it is "
                    f"one, write C({column.name}). For a reduced form, write the instrument as x"
                )
        return columns.create_fixed_effect(name, factors)

    def separate_x_interactions(self) -> tuple[list[Term], tuple[str, ...]]:
        """Return the controls' terms without x, and the names of those that had it.

        To hold both z and x × z fixed would hold x fixed. The null is about every value of z, so
        that z alone allows for the interaction.
        """

        def find_variables(factors: Sequence[Factor]) -> frozenset[str]:
            return frozenset().union(
                *(self.evaluate_factor("controls", factor).variables for factor in factors)
            )

        x_term = self.terms.x
        x_variables = find_variables(x_term.factors)

        def is_function_of_x(factor: Factor) -> bool:
            is_alike = len(x_variables) == 1 and find_variables([factor]) == x_variables
            return is_alike or Term([factor]) == x_term

        others = [find_variables(term.factors) for term in self.terms.controls]
        control_variables = frozenset().union(*(read for read in others if not read & x_variables))
        retained: dict[Term, None] = {}
        interactions = []
        for term, variables in zip(self.terms.controls, others, strict=True):
            factors = [factor for factor in term.factors if not is_function_of_x(factor)]
            if not factors:
                raise ValueError(
                    "controls must not be functions of x alone, since the shape in x is tested; "
                    f"got {format_term(term)!r} beside {format_term(x_term)!r}. Remove it from "
                    "the formula"
                )
            if len(factors) < len(term.factors):
                interactions.append(format_term(term))
            elif (
                len(x_variables) == 1 and x_variables < variables <= x_variables | control_variables
            ):
                interactions.append(format_term(term))
                continue
            retained[Term(factors)] = None
        return list(retained), tuple(interactions)

    def _find_panel(
        self, expression: str, time: InputColumn | None, units: list[InputColumn]
    ) -> lags.Panel:
        """Take what a lag does not state from ``time=`` or the index, and the other columns."""
        index = self.data.index if isinstance(self.data, pd.DataFrame) else None
        index_time, entities = read_index_levels(index)
        is_time_stated = time is not None
        time = time or next(iter(self.design.time), None)
        if time is None and index_time and periods.is_calendar_time(index_time):
            time, units = index_time, units or list(entities)
        factors = [factor for term in self.terms.fixed_effects for factor in term.factors]
        factors += [
            factor
            for term in self.terms.controls
            for factor in term.factors
            if factor.expr.partition("(")[0] in CATEGORICAL_FUNCTIONS
        ]
        names = [str(name) for factor in factors for name in factor.required_variables]
        names += index.names if isinstance(index, pd.MultiIndex) else []
        candidates = [
            containers.read_single_column("unit", name, self.data)
            for name in names
            if name in self.scope.column_names
        ]
        candidates += [*self.design.cluster, *self.design.by]
        return lags.build_panel(
            expression, time, units, [] if units else candidates, is_time_stated
        )


def _encode_factor(factor: list[InputColumn]) -> list[InputColumn]:
    """Convert a factor to float columns, with a dummy for each category and NaN where missing."""
    encoded = []
    for column in factor:
        is_observed = ~columns.combine_missing_masks([column])
        observed = column.take_rows(is_observed)
        if column.is_fixed_effect:
            codes, levels = columns.factorize_column(observed)
            if len(levels) > MAX_INTERACTION_LEVELS:
                raise ValueError(
                    f"{column} must have at most {MAX_INTERACTION_LEVELS} levels to have a slope "
                    f"for each; got {len(levels):,}"
                )
            regressors = {f"{column.name}[{level}]": codes == j for j, level in enumerate(levels)}
        else:
            regressors = {column.name: columns.encode_as_floats(observed)[0]}
        for name, regressor in regressors.items():
            values = np.full(len(column), np.nan)
            values[is_observed] = regressor
            encoded.append(columns.create_column(column.argument, name, values, column.index))
    return encoded


def _multiply_columns(left: list[InputColumn], right: list[InputColumn]) -> list[InputColumn]:
    """Return the product of each column of ``left`` with each column of ``right``."""
    return [
        columns.create_column(a.argument, f"{a.name}:{b.name}", a.values * b.values, a.index)
        for a in left
        for b in right
    ]

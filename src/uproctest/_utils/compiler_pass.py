"""Compile a user's function with Python's semantics where Numba's differ.

Numba does not support ``float(a < b)`` or ``abs(array)``, and returns 0 for an integer divided by
zero or raised to a negative power. A compiler pass corrects these cases in user functions only.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.core import compiler, compiler_machinery, ir, ir_utils, typed_passes, types
from numba.extending import intrinsic, overload


class NegativePowerError(ValueError):
    """An integer was raised to a negative power, so the result is not an integer."""


def compile_user_function(function: Callable[..., Any]) -> Any:
    # Without fastmath, the user's arithmetic is not reordered. Bounds checks on constant indices
    # are optimized away.
    options = {"forceinline": True, "boundscheck": True, "error_model": "numpy", "fastmath": False}
    return numba.njit(pipeline_class=_PythonSemanticsCompiler, **options)(function)


def _call_float(value: Any) -> float:
    """Replace ``float``; the compiled version also accepts a boolean."""
    return float(value)


@overload(_call_float, strict=False, jit_options={"forceinline": True})
def _specialize_float(value: Any) -> Callable[[Any], Any]:
    if isinstance(value, types.Boolean):
        return lambda value: np.float64(value)
    return lambda value: float(value)


def _call_abs(value: Any) -> Any:
    """Replace ``abs``; the compiled version also accepts an array."""
    return abs(value)


@overload(_call_abs, strict=False, jit_options={"forceinline": True})
def _specialize_abs(value: Any) -> Callable[[Any], Any]:
    if isinstance(value, types.Array):
        return lambda value: np.abs(value)
    return lambda value: abs(value)


def _create_operand_check(comparison: str, error: type[Exception], message: str) -> Any:
    """Return an intrinsic that raises ``error`` for integer operands if ``right comparison 0``."""

    @intrinsic
    def check_operands(typing_context: Any, left: Any, right: Any) -> Any:
        def emit_check(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
            if all(isinstance(arg, types.Integer | types.Boolean) for arg in signature.args):
                value = context.cast(builder, operands[1], signature.args[1], types.int64)
                is_invalid = builder.icmp_signed(comparison, value, value.type(0))
                with builder.if_then(is_invalid, likely=False):
                    context.call_conv.return_user_exc(builder, error, (message,))
            return context.get_dummy_value()

        return types.none(left, right), emit_check

    return check_operands


_DIVISOR_CHECK = _create_operand_check(
    "==", ZeroDivisionError, "integer division or modulo by zero"
)
_EXPONENT_CHECK = _create_operand_check("<", NegativePowerError, "an integer to a negative power")
_OPERAND_CHECKS = {
    operator.floordiv: _DIVISOR_CHECK,
    operator.ifloordiv: _DIVISOR_CHECK,
    operator.mod: _DIVISOR_CHECK,
    operator.imod: _DIVISOR_CHECK,
    operator.pow: _EXPONENT_CHECK,
    operator.ipow: _EXPONENT_CHECK,
}


@compiler_machinery.register_pass(mutates_CFG=False, analysis_only=False)
class _PythonSemanticsPass(compiler_machinery.FunctionPass):
    """Insert the operand checks, and replace calls of ``float`` and ``abs``, in Numba's IR."""

    _name = "uproctest_python_semantics"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        function_ir = state.func_ir
        function_ir._definitions = ir_utils.build_definitions(function_ir.blocks)
        for block in function_ir.blocks.values():
            statements = block.body
            block.body = []
            for statement in statements:
                if isinstance(statement, ir.Assign) and isinstance(statement.value, ir.Expr):
                    self.transform_expression(function_ir, block, statement.value)
                block.body.append(statement)
        function_ir._definitions = ir_utils.build_definitions(function_ir.blocks)
        return True

    @staticmethod
    def transform_expression(function_ir: Any, block: Any, expression: Any) -> None:
        """Update ``expression`` in place, and append to ``block`` the statements to precede it."""

        def assign_temporary(value: Any) -> Any:
            name = ir_utils.mk_unique_var("$python_semantics")
            variable = ir.Var(block.scope, name, expression.loc)
            block.body.append(ir.Assign(value, variable, expression.loc))
            return variable

        def load_global(function: Any) -> Any:
            return assign_temporary(ir.Global(function.__name__, function, expression.loc))

        def find_definition(variable: Any) -> Any:
            return ir_utils.guard(ir_utils.get_definition, function_ir, variable)

        if expression.op in ("binop", "inplace_binop") and expression.fn in _OPERAND_CHECKS:
            check = load_global(_OPERAND_CHECKS[expression.fn])
            operands = [expression.lhs, expression.rhs]
            assign_temporary(ir.Expr.call(check, operands, (), expression.loc))
        elif expression.op == "call" and len(expression.args) == 1:
            callee = find_definition(expression.func)
            argument = find_definition(expression.args[0])
            if isinstance(callee, ir.Global) and not isinstance(argument, ir.Const):
                for builtin, replacement in ((float, _call_float), (abs, _call_abs)):
                    if callee.value is builtin:
                        expression.func = load_global(replacement)


class _PythonSemanticsCompiler(compiler.CompilerBase):
    """Numba's nopython pipeline, with `_PythonSemanticsPass` just before type inference."""

    def define_pipelines(self) -> list[Any]:
        pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        pass_classes = [pass_class for pass_class, _ in pipeline.passes]
        inference_index = pass_classes.index(typed_passes.NopythonTypeInference)
        pipeline.add_pass_after(_PythonSemanticsPass, pass_classes[inference_index - 1])
        pipeline.finalize()
        return [pipeline]

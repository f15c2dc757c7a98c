"""Expressions are left to Python, since run-time values overload its operators.

What cannot be overloaded (`and`, `or`, `not`, `is`, chained comparisons, `x if c else y`) is first
rewritten into calls, and the built-in functions that would insist on a number are replaced.
"""

import ast
import builtins
import functools
from collections.abc import Callable
from types import CodeType
from typing import Any

from qjit_runtime.kernel import types
from qjit_runtime.kernel.flow import choose
from qjit_runtime.kernel.types import FLOAT, INT, Number
from qjit_runtime.kernel.values import Value, as_value, compare, convert, select, truth


def _and(left: Any, right: Callable[[], Any]) -> Any:
    if not isinstance(left, Value):
        return left and right()
    return choose(left, lambda: truth(right()), lambda: False)


def _or(left: Any, right: Callable[[], Any]) -> Any:
    if not isinstance(left, Value):
        return left or right()
    return choose(left, lambda: True, lambda: truth(right()))


def _not(operand: Any) -> Any:
    return ~truth(operand) if isinstance(operand, Value) else not operand


def _is(left: Any, right: Any) -> Any:
    if isinstance(left, Value) and isinstance(left.ir_type, types.Pointer | types.Signature):
        return compare("eq", left, right)
    return left is right


def _conversion(python: Callable[[Any], Any], element: Number) -> Callable[[Any], Any]:
    def converted(thing: Any) -> Any:
        if not isinstance(thing, Value):
            return python(thing)
        return convert(thing, types.shaped_like(as_value(thing).ir_type, element), explicit=True)

    return converted


def _extreme(python: Callable[..., Any], better: str) -> Callable[..., Any]:
    def extreme(*things: Any, **options: Any) -> Any:
        if not any(isinstance(thing, Value) for thing in things):
            return python(*things, **options)
        return functools.reduce(lambda a, b: select(compare(better, b, a), b, a), things)

    return extreme


# These replace the built-in functions where they are called; elsewhere `int` still names a type.
_CALLED = {
    "int": _conversion(int, INT),
    "float": _conversion(float, FLOAT),
    "bool": truth,
    "min": _extreme(min, "lt"),
    "max": _extreme(max, "gt"),
}
_SYNTAX = {"and": _and, "or": _or, "not": _not, "is": _is, "if": choose}
BUILTINS: dict[str, Any] = vars(builtins) | {
    f"<{name}>": function for name, function in (_CALLED | _SYNTAX).items()
}


def _call(name: str, *arguments: ast.expr) -> ast.expr:
    return ast.Call(ast.Name(f"<{name}>", ast.Load()), list(arguments), [])


def _later(node: ast.expr) -> ast.expr:
    return ast.Lambda(ast.arguments([], [], None, [], [], None, []), node)


def _chain(name: str, operands: list[ast.expr]) -> ast.expr:
    return functools.reduce(lambda left, right: _call(name, left, _later(right)), operands)


def _comparison(left: ast.expr, operator: ast.cmpop, right: ast.expr) -> ast.expr:
    if isinstance(operator, ast.Is):
        return _call("is", left, right)
    if isinstance(operator, ast.IsNot):
        return _call("not", _call("is", left, right))
    return ast.Compare(left, [operator], [right])


class _Rewriter(ast.NodeTransformer):
    def visit(self, node: ast.AST) -> Any:
        match self.generic_visit(node):
            case ast.BoolOp(op, values):
                return _chain("and" if isinstance(op, ast.And) else "or", values)
            case ast.UnaryOp(ast.Not(), operand):
                return _call("not", operand)
            case ast.IfExp(test, body, orelse):
                return _call("if", test, _later(body), _later(orelse))
            case ast.Compare(left, operators, rights):
                return _chain("and", list(map(_comparison, [left, *rights], operators, rights)))
            case ast.Call(ast.Name(name) as callee) if name in _CALLED:
                callee.id = f"<{name}>"
        return node


@functools.cache
def compiled(node: ast.expr, file: str) -> CodeType:
    """It rewrites the parts of the node in place, which a second time leaves them as they are."""
    rewritten = ast.copy_location(_Rewriter().visit(node), node)
    return compile(ast.fix_missing_locations(ast.Expression(rewritten)), file, "eval")

"""Builds the syntax that the rewriters put in."""

import ast
from typing import TypeVar

OPERATORS = "ag__"
"""The name by which converted code knows the module `operators`."""
RESULT = "result__"
"""The variable that holds what a function with an early return will return."""

Node = TypeVar("Node", bound=ast.AST)


def at(original: ast.AST, node: Node) -> Node:
    """The node, at the start of another: tracebacks then show the user's own lines."""
    line, column = original.lineno, original.col_offset  # type: ignore[attr-defined]
    vars(node).update(lineno=line, end_lineno=line, col_offset=column, end_col_offset=column)
    return node


def load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def assign(name: str, value: ast.expr | bool | None) -> ast.Assign:
    value = value if isinstance(value, ast.expr) else ast.Constant(value)
    return ast.Assign([ast.Name(name, ast.Store())], value)


def operator(name: str) -> ast.expr:
    return ast.Attribute(load(OPERATORS), name, ast.Load())


def call(name: str, *arguments: ast.expr, **constants: object) -> ast.Call:
    """A call of one of the operators. Constants that are empty are left out."""
    keywords = [ast.keyword(k, ast.Constant(v)) for k, v in constants.items() if v]  # type: ignore[arg-type]
    return ast.Call(operator(name), list(arguments), keywords)


def parameters(*names: str) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def thunk(value: ast.expr) -> ast.Lambda:
    return ast.Lambda(parameters(), value)


def define(name: str, body: list[ast.stmt], *names: str) -> ast.FunctionDef:
    (function,) = ast.parse(f"def {name}(): pass").body  # its fields vary with Python's version
    assert isinstance(function, ast.FunctionDef)
    function.args, function.body = parameters(*names), body or [ast.Pass()]
    return function

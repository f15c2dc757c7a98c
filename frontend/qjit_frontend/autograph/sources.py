"""From a function to its rewritten code, by way of its source."""

import __future__

import ast
import copy
import inspect
from itertools import pairwise
from types import CodeType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from qjit_frontend.autograph.rewriting import rewrite
from qjit_frontend.autograph.syntax import OPERATORS, define


class Rewritten(NamedTuple):
    code: CodeType
    syntax: ast.AST


# By file first: code objects from two files may compare equal.
_REWRITTEN: dict[str, WeakKeyDictionary[CodeType, Rewritten | None]] = {}


def _lambda_of(code: CodeType) -> ast.AST | None:
    """The innermost lambda whose body holds all of the code's instructions."""
    spans = [
        ((line, column), (last_line, last_column))
        for line, last_line, column, last_column in code.co_positions()
        if last_column
    ]
    found = [
        node
        for node in ast.walk(ast.parse("".join(inspect.findsource(code)[0])))
        if isinstance(node, ast.Lambda)
        and node.lineno == code.co_firstlineno
        and all(
            (node.body.lineno, node.body.col_offset) <= start  # type: ignore[operator]
            and end <= (node.body.end_lineno, node.body.end_col_offset)  # type: ignore[operator]
            for start, end in spans
        )
    ]
    return found[-1] if found and spans else None


def _definition_of(code: CodeType) -> ast.AST | None:
    lines, first = inspect.getsourcelines(code)
    is_indented = lines[0][0].isspace()
    module = ast.parse("\n" * (first - 1 - is_indented) + "if 1:\n" * is_indented + "".join(lines))
    node: Any = module.body[0]
    node = node.body[0] if is_indented else node
    if not isinstance(node, ast.FunctionDef) or node.name != code.co_name:
        return None
    node.decorator_list = []
    return node


def _compile(node: Any, code: CodeType) -> CodeType:
    """Compiles a function among the same free variables as before, and in a class of that name."""
    statement = ast.Expr(node) if isinstance(node, ast.Lambda) else copy.copy(node)
    if isinstance(statement, ast.FunctionDef):
        statement.name = "rewritten__"  # its own name must stay global, or free
    body: list[Any] = [statement]
    path = code.co_qualname.split(".")
    classes = [a for a, b in pairwise(path) if "<locals>" not in (a, b)]
    if classes and classes[-1].isidentifier():  # for the mangling of private names
        wrapper: Any = ast.parse(f"class {classes[-1]}: pass").body[0]
        wrapper.body, body = body, [wrapper]
        if classes[-1] not in code.co_freevars:
            body.insert(0, ast.Global([classes[-1]]))
    module = ast.Module([define("scope__", body, OPERATORS, *code.co_freevars)], [])
    flags = code.co_flags & __future__.annotations.compiler_flag
    found = compile(ast.fix_missing_locations(module), code.co_filename, "exec", flags, True)
    while found.co_name not in ("rewritten__", "<lambda>"):
        *_, found = (value for value in found.co_consts if isinstance(value, CodeType))
    return found.replace(co_name=code.co_name, co_qualname=code.co_qualname)


def _rewrite(code: CodeType) -> Rewritten | None:
    if code.co_flags & (inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        return None
    try:
        node = _lambda_of(code) if code.co_name == "<lambda>" else _definition_of(code)
    except (OSError, SyntaxError):
        return None
    return None if node is None else Rewritten(_compile(rewrite(node), code), node)


def rewritten(code: CodeType) -> Rewritten | None:
    """The converted form of a function's code; None for a generator, or if there is no source."""
    known = _REWRITTEN.setdefault(code.co_filename, WeakKeyDictionary())
    if code not in known:
        known[code] = _rewrite(code)
    return known[code]

"""From a function to its rewritten code, by way of its source."""

import __future__

import ast
import copy
import inspect
import linecache
import warnings
from functools import lru_cache
from importlib.machinery import SourceFileLoader
from itertools import pairwise
from types import CodeType, FunctionType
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
            (node.body.lineno, node.body.col_offset) <= start
            and end <= (node.body.end_lineno, node.body.end_col_offset)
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


def is_resumable(code: CodeType) -> bool:
    kinds = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
    return bool(code.co_flags & kinds)


def _meaning(code: Any) -> Any:
    """All of a code object, or of one of its constants, but for its place in the file."""
    if not isinstance(code, CodeType):
        return type(code), code
    names = code.co_qualname, code.co_names, code.co_varnames, code.co_freevars
    return code.co_code, names, *map(_meaning, code.co_consts)


@lru_cache(8)
def _functions_in(text: str, file: str) -> list[CodeType]:
    with warnings.catch_warnings(action="ignore"):  # they were shown at the import
        found = [compile(text, file, "exec", dont_inherit=True)]
    for code in found:
        found += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
    return found


def _in_present_file(function: FunctionType) -> CodeType | None:
    """The function's code at the lines where its file now has it; None if it has been edited.

    Another loader than Python's own, such as pytest's, may have changed the code, and is trusted.
    """
    code, module = function.__code__, function.__globals__
    file = code.co_filename
    if type(module.get("__loader__")) is not SourceFileLoader or module.get("__file__") != file:
        return code
    linecache.checkcache(file)
    present = _functions_in("".join(linecache.getlines(file)), file)
    alike = [x for x in present if x.co_name == code.co_name and _meaning(x) == _meaning(code)]
    return code if code in alike else next(iter(alike), None)


def _rewrite(function: FunctionType) -> Rewritten | None:
    try:
        if is_resumable(function.__code__) or (code := _in_present_file(function)) is None:
            return None
        node = _lambda_of(code) if code.co_name == "<lambda>" else _definition_of(code)
    except (OSError, SyntaxError):
        return None
    return None if node is None else Rewritten(_compile(rewrite(node), code), node)


def rewritten(function: FunctionType) -> Rewritten | None:
    """The converted form of a function's code; None for a generator, or if there is no source."""
    code = function.__code__
    known = _REWRITTEN.setdefault(code.co_filename, WeakKeyDictionary())
    if code not in known:
        known[code] = _rewrite(function)
    return known[code]

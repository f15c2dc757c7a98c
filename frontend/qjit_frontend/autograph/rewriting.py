"""Rewrites a function so that its control flow calls `operators`, which decide what to compile.

    if x > 0:              def then_1__():
        y = f(x)               nonlocal y
                               y = ag__.callee(f)(x)
                           def else_1__():
                               pass
                           ag__.if_stmt(x > 0, then_1__, else_1__)

A block shares its variables with the function as closure cells, which the operators read and set.
"""

import ast
import itertools
from functools import reduce
from typing import Any

from qjit_frontend.autograph.jumps import remove_jumps
from qjit_frontend.autograph.names import bound, contains, in_scope, reads
from qjit_frontend.autograph.statements import ITERATING, Simplifier, Statements
from qjit_frontend.autograph.syntax import (
    OPERATORS,
    at,
    call,
    define,
    load,
    operator,
    parameters,
    thunk,
)

_TESTS = {
    ast.In: ("is_in", False),
    ast.NotIn: ("is_in", True),
    ast.Is: ("is_", False),
    ast.IsNot: ("is_", True),
}


def _is_ours(node: ast.expr) -> bool:
    return isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == OPERATORS


def _selecting(node: ast.Call) -> ast.Call:
    """`sum(v for v in x if test)` becomes `selected(sum, ((test, lambda: v) for v in x))`."""
    source = node.args[0] if node.args else None
    if (
        getattr(node.func, "id", None) not in ("sum", "any", "all")
        or not isinstance(source, ast.GeneratorExp | ast.ListComp)
        or not (tests := source.generators[-1].ifs)
        or contains([source], ast.NamedExpr)
        or node.keywords
    ):
        return node
    source.generators[-1].ifs = []
    test = tests[0] if len(tests) == 1 else at(source, ast.BoolOp(ast.And(), tests))
    pairs = ast.GeneratorExp(ast.Tuple([test, thunk(source.elt)], ast.Load()), source.generators)
    is_list = isinstance(source, ast.ListComp)
    selected = call("selected", node.func, pairs, *node.args[1:], is_list=is_list)
    return ast.fix_missing_locations(at(node, selected))


class _Expressions(ast.NodeTransformer):
    """Calls, and the operators that ask for the truth of a value."""

    def __init__(self, receiver: str | None = None) -> None:
        self.receiver = receiver

    def _leave(self, node: ast.AST) -> ast.AST:
        return node

    visit_ClassDef = visit_AsyncFunctionDef = _leave

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        return node if contains(node.body, ast.Yield, ast.YieldFrom) else rewrite(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        node = _selecting(node)
        self.generic_visit(node)
        if getattr(node.func, "id", None) == "super" and not node.args and self.receiver:
            node.args = [load("__class__"), load(self.receiver)]  # a block has no `self` argument
        elif not _is_ours(node.func):
            node.func = at(node, call("callee", node.func))
        return node

    def visit_For(self, node: ast.For) -> ast.AST:
        def mark(iterable: ast.expr) -> None:
            if isinstance(iterable, ast.Call) and isinstance(iterable.func, ast.Call):
                iterable.func.func = operator("iterable")
                for argument in iterable.args:
                    if getattr(iterable.func.args[0], "id", "") in ITERATING:
                        mark(argument)

        self.generic_visit(node)
        mark(node.iter)
        return node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        self.generic_visit(node)
        if contains(node.values[1:], ast.NamedExpr):
            return node
        return self._chain(node, "and_" if isinstance(node.op, ast.And) else "or_", node.values)

    def _chain(self, node: ast.expr, name: str, values: list[ast.expr]) -> ast.expr:
        return reduce(lambda rest, first: at(node, call(name, first, thunk(rest))), values[::-1])

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        """`a < b < c` is `a < b and b < c`, with b evaluated once."""
        self.generic_visit(node)
        if len(node.ops) == 1 and type(node.ops[0]) in _TESTS:
            name, is_negated = _TESTS[type(node.ops[0])]
            found = at(node, call(name, node.left, *node.comparators))
            return at(node, call("not_", found)) if is_negated else found
        if len(node.ops) == 1 or contains([node], ast.NamedExpr):
            return node
        links = [
            ast.Lambda(parameters("a", "b"), ast.Compare(load("a"), [relation], [load("b")]))
            for relation in node.ops
        ]
        pairs = zip(links, map(thunk, node.comparators), strict=True)
        return at(node, call("compare", node.left, *itertools.chain(*pairs)))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        return at(node, call("not_", node.operand)) if isinstance(node.op, ast.Not) else node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.op, ast.Mod) and isinstance(getattr(node.left, "value", 0), str):
            node.right = at(node.right, call("shown", node.right))
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        is_plain = _is_ours(node.value) or not contains([node.slice], ast.Name)
        if is_plain or not isinstance(node.ctx, ast.Load):
            return node
        return at(
            node, call("item", node.value, ast.Subscript(operator("key"), node.slice, ast.Load()))
        )

    def visit_FormattedValue(self, node: ast.FormattedValue) -> ast.AST:
        self.generic_visit(node)
        node.value = at(node.value, call("shown", node.value))
        return node

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        self.generic_visit(node)
        if contains([node.body, node.orelse], ast.NamedExpr):
            return node
        return at(node, call("if_exp", node.test, thunk(node.body), thunk(node.orelse)))


class _Blocks(Statements):
    """Makes a function of the body of each `if`, `for` and `while`."""

    def __init__(self, function: ast.FunctionDef, globals_: set[str], outer: set[str]) -> None:
        self.flags = remove_jumps(function)
        self.globals = globals_
        self.numbers = itertools.count(1)
        everywhere = reads(function)
        self.assigned: dict[ast.stmt, set[str]] = {}
        self.temporaries: dict[ast.stmt, tuple[str, ...]] = {}
        for node in in_scope(function.body):
            if isinstance(node, ast.If | ast.For | ast.While):
                names, within = bound([node]), reads(node)
                self.assigned[node] = names
                unseen = {name for name in names - outer if within[name] == everywhere[name]}
                self.temporaries[node] = tuple(sorted(unseen - {*self.flags.stop.values()}))

    def _function(self, node: ast.stmt, role: str, body: list[ast.stmt], *names: str) -> Any:
        declared = _declarations(
            self.assigned[node] & self.globals, self.assigned[node] - self.globals
        )
        function = define(f"{role}_{next(self.numbers)}__", [*declared, *body], *names)
        return at(node, function)

    def _replace(self, node: ast.stmt, name: str, *parts: Any, **constants: Any) -> list[ast.stmt]:
        functions = [part for part in parts if isinstance(part, ast.FunctionDef)]
        arguments = [load(part.name) if part in functions else part for part in parts]
        statement = call(name, *arguments, temporaries=self.temporaries[node], **constants)
        return [*functions, at(node, ast.Expr(statement))]

    def visit_If(self, node: ast.If) -> list[ast.stmt]:
        self.generic_visit(node)
        then, otherwise = (
            self._function(node, "then", node.body),
            self._function(node, "else", node.orelse),
        )
        skip = self.flags.skip[node] if self.flags.skip[node] in self.assigned[node] else None
        return self._replace(node, "if_stmt", node.test, then, otherwise, jump=skip)

    def _loop(self, node: ast.For | ast.While, name: str, head: Any, body: Any) -> list[ast.stmt]:
        assigned = tuple(sorted(self.assigned[node]))
        return self._replace(
            node, name, head, body, assigned=assigned, jump=self.flags.stop.get(node)
        )

    def visit_While(self, node: ast.While) -> list[ast.stmt]:
        self.generic_visit(node)
        return self._loop(
            node, "while_stmt", thunk(node.test), self._function(node, "body", node.body)
        )

    def visit_For(self, node: ast.For) -> list[ast.stmt]:
        self.generic_visit(node)
        body = [at(node, ast.Assign([node.target], load("item__"))), *node.body]
        return self._loop(node, "for_stmt", node.iter, self._function(node, "body", body, "item__"))


def _declarations(globals_: set[str], nonlocals: set[str]) -> list[ast.stmt]:
    pairs = (ast.Global, globals_), (ast.Nonlocal, nonlocals)
    return [kind(sorted(names)) for kind, names in pairs if names]


def _declared(function: ast.FunctionDef, kind: type[ast.Global | ast.Nonlocal]) -> set[str]:
    return {
        name for node in in_scope(function.body) if isinstance(node, kind) for name in node.names
    }


def rewrite(function: Any) -> Any:
    """Rewrites a `def` or a lambda in place."""
    first = [*function.args.posonlyargs, *function.args.args][:1]
    expressions = _Expressions(first[0].arg if first else None)
    if isinstance(function, ast.Lambda):
        return expressions.generic_visit(function)
    docstring = function.body[:1] if ast.get_docstring(function) else []
    globals_, nonlocals = _declared(function, ast.Global), _declared(function, ast.Nonlocal)
    arguments = bound([function.args])
    Simplifier(bound(function.body) | arguments | nonlocals | globals_).generic_visit(function)
    ast.fix_missing_locations(function)
    function.body = [expressions.visit(statement) for statement in function.body]
    blocks = _Blocks(function, globals_, globals_ | nonlocals)
    # An annotation makes a name local without giving it a value.
    variables = bound(function.body) - arguments - globals_ - nonlocals
    own = [
        ast.AnnAssign(ast.Name(n, ast.Store()), ast.Constant(...), None, 1)
        for n in sorted(variables)
    ]
    blocks.generic_visit(function)
    function.body = [*docstring, *_declarations(globals_, nonlocals), *own, *function.body]
    return function

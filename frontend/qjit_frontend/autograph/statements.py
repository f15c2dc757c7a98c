"""Rewrites statements as simpler ones: assignments to variables, `if`, `for` and `while`."""

import ast
import itertools
from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from qjit_frontend.autograph.names import bound, contains, in_scope, reads
from qjit_frontend.autograph.patterns import as_branches
from qjit_frontend.autograph.syntax import assign, at, call, load, operator, thunk

ITERATING = ("enumerate", "zip", "reversed")
_IN_PLACE = {
    ast.Add: "iadd",
    ast.Sub: "isub",
    ast.Mult: "imul",
    ast.MatMult: "imatmul",
    ast.Div: "itruediv",
    ast.FloorDiv: "ifloordiv",
    ast.Mod: "imod",
    ast.Pow: "ipow",
    ast.LShift: "ilshift",
    ast.RShift: "irshift",
    ast.BitOr: "ior",
    ast.BitXor: "ixor",
    ast.BitAnd: "iand",
}


class Statements(ast.NodeTransformer):
    """Visits the statements of one function, and not those of the functions within it."""

    def visit(self, node: ast.AST) -> Any:
        is_own = not isinstance(
            node, ast.expr | ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
        )
        return super().visit(node) if is_own else node


def _stored_into(body: list[ast.stmt]) -> set[str]:
    """The variables whose items are assigned, but never they themselves."""
    names = set()
    for node in in_scope(body):
        if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
            while isinstance(node, ast.Subscript):
                node = node.value
            names.add(getattr(node, "id", ""))
    return names - bound(body)


def _live(iterable: ast.expr, names: set[str]) -> ast.expr:
    if isinstance(iterable, ast.Call) and getattr(iterable.func, "id", "") in ITERATING:
        iterable.args = [_live(argument, names) for argument in iterable.args]
    is_stored = isinstance(iterable, ast.Name) and iterable.id in names
    return at(iterable, call("live", thunk(iterable))) if is_stored else iterable


def _conditional_raises(body: list[ast.stmt]) -> Iterator[tuple[list[ast.stmt], ast.Raise]]:
    """Each `raise` within nothing but `if` statements, with the block that it ends."""
    for branching in (node for node in body if isinstance(node, ast.If)):
        for block in (branching.body, branching.orelse):
            yield from _conditional_raises(block)
            if block and isinstance(last := block[-1], ast.Raise) and last.exc:
                yield block, last


def _needs_exception(handler: ast.ExceptHandler) -> bool:
    again = any(isinstance(node, ast.Raise) and not node.exc for node in in_scope(handler.body))
    return again or reads(handler)[handler.name or ""] > 0


class Simplifier(Statements):
    """For one, `x[i] = v` becomes `x = store(v, x, [i])`: a JAX array cannot change."""

    def __init__(self, variables: set[str]) -> None:
        self.variables = variables
        self.numbers = itertools.count(1)

    def _path(self, target: ast.expr) -> tuple[str, ast.expr] | None:
        """The variable that an item belongs to, and the steps from it to the item."""
        steps: list[ast.expr] = []
        if not isinstance(target, ast.Subscript):
            return None
        while isinstance(target, ast.Subscript | ast.Attribute):
            if isinstance(target, ast.Subscript):
                steps.insert(0, ast.Subscript(operator("key"), target.slice, ast.Load()))
            elif target.attr.startswith("__"):  # only the compiler knows its mangled name
                return None
            else:
                steps.insert(0, call("Attribute", ast.Constant(target.attr)))
            target = target.value
        if isinstance(target, ast.Name) and target.id in self.variables:
            return target.id, ast.List(steps, ast.Load())
        return None

    def visit_Assign(self, node: ast.Assign) -> list[ast.stmt]:
        stores: list[ast.stmt] = []

        def replace(target: ast.expr) -> ast.expr:
            if isinstance(target, ast.Tuple | ast.List):
                target.elts = [replace(part) for part in target.elts]
            elif found := self._path(target):
                (name, path), item = found, f"item_{next(self.numbers)}__"
                stores.append(at(node, assign(name, call("store", load(item), load(name), path))))
                stores.append(at(node, ast.Delete([ast.Name(item, ast.Del())])))
                return ast.Name(item, ast.Store())
            return target

        node.targets = [replace(target) for target in node.targets]
        return [node, *stores]

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.stmt:
        if not (found := self._path(node.target)):
            return node
        (name, path), operation = found, _IN_PLACE[type(node.op)]
        return at(node, assign(name, call("store", node.value, load(name), path, by=operation)))

    def visit_AnnAssign(self, node: ast.AnnAssign) -> list[ast.stmt]:
        """A variable that is nonlocal in a block may not have an annotation."""
        if node.value is None:
            return [at(node, ast.Pass())]
        return self.visit_Assign(at(node, ast.Assign([node.target], node.value)))

    def visit_Assert(self, node: ast.Assert) -> ast.stmt:
        error = ast.Call(load("AssertionError"), [node.msg] if node.msg else [], [])
        check = ast.If(node.test, [ast.Pass()], [at(node, ast.Raise(error))])
        return at(node, check if __debug__ else ast.Pass())

    def visit_If(self, node: ast.If) -> ast.AST:
        """After `and` or `or` a `:=` may not run, so it gets an `if` of its own."""
        if isinstance(test := node.test, ast.BoolOp) and contains(test.values[1:], ast.NamedExpr):
            node.test, *rest = test.values
            later = rest[0] if len(rest) == 1 else at(test, ast.BoolOp(test.op, rest))
            inner = at(node, ast.If(later, deepcopy(node.body), deepcopy(node.orelse)))
            setattr(node, "body" if isinstance(test.op, ast.And) else "orelse", [inner])
            return self.visit_If(node)
        return self.generic_visit(node)

    def visit_For(self, node: ast.For) -> ast.AST:
        """A loop over an array sees what its body assigns to the later items."""
        node.iter = _live(node.iter, _stored_into(node.body))
        return self.generic_visit(node)

    def visit_Try(self, node: ast.Try) -> list[ast.AST]:
        """A `raise` in an `if` becomes a jump out of the body, and its handler a branch."""
        raises = [*_conditional_raises(node.body)]
        if (
            not (raises and node.handlers)
            or contains(node.body, ast.Break, ast.Continue)
            or any(map(_needs_exception, node.handlers))
        ):
            return [self.generic_visit(node)]
        number = next(self.numbers)
        caught, error = f"caught_{number}__", f"error_{number}__"
        kinds = [handler.type or load("BaseException") for handler in node.handlers]
        for block, old in raises:
            found = call("handler_of", load(error), *deepcopy(kinds))
            jump = [assign(caught, found), ast.Break()]
            again = ast.Raise(load(error), old.cause)
            test = ast.If(deepcopy(found), [at(old, x) for x in jump], [at(old, again)])
            block[-1:] = [at(old, assign(error, old.exc)), at(old, test)]
        once = ast.For(
            ast.Name(f"once_{number}__", ast.Store()),
            ast.Tuple([ast.Constant(0)], ast.Load()),
            node.body,
            [],
        )
        node.body = [at(node, once)]
        for k, handler in enumerate(node.handlers, 1):
            is_chosen = ast.Compare(load(caught), [ast.Eq()], [ast.Constant(k)])
            node.orelse = [at(handler, ast.If(is_chosen, deepcopy(handler.body), node.orelse))]
        return [at(node, assign(caught, ast.Constant(0))), self.generic_visit(node)]

    def visit_Match(self, node: ast.Match) -> list[ast.stmt]:
        self.generic_visit(node)
        return as_branches(node, f"subject_{next(self.numbers)}__") or [node]

    def visit_Global(self, node: ast.stmt) -> ast.stmt:
        return at(node, ast.Pass())  # declared again at the start of the function

    visit_Nonlocal = visit_Global

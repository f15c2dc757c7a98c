"""Replaces `break`, `continue` and early `return` by flags, so that every block runs to its end.

    for x in xs:                      stop = False
        if x < 0:                     for x in xs:  # until stop
            break                         skip = False
        total += x                        if x < 0:
                                              stop = skip = True
                                          if skip:
                                              skip = True
                                          else:
                                              total += x

The seemingly idle assignment makes the flag a known value in that branch.
"""

import ast
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

from qjit_frontend.autograph.names import bound, contains
from qjit_frontend.autograph.syntax import RESULT, assign, at, call, load

_RETURNED = "returned__"


@dataclass
class Flags:
    """The flags that the statements of one function need to know."""

    stop: dict[ast.stmt, str] = field(default_factory=dict)
    """For a loop, the one that ends it."""
    skip: dict[ast.stmt, str] = field(default_factory=dict)
    """For an `if`, the one that says that the code after it is skipped."""


def _blocks(statement: ast.stmt) -> Iterator[list[ast.stmt]]:
    if isinstance(statement, ast.If | ast.With | ast.Try | ast.TryStar | ast.Match):
        clauses = [*getattr(statement, "handlers", ()), *getattr(statement, "cases", ())]
        for owner in (statement, *clauses):
            yield from filter(
                None, (getattr(owner, f, []) for f in ("body", "orelse", "finalbody"))
            )


class _Remover:
    def __init__(self, early_return: bool) -> None:
        self.early_return = early_return
        self.flags = Flags()
        self.loops: list[tuple[str, str]] = []
        self.numbers = itertools.count(1)

    @property
    def skip(self) -> str:
        return self.loops[-1][1] if self.loops else _RETURNED

    def unless(self, flag: str, block: list[ast.stmt]) -> ast.stmt:
        guard = at(block[0], ast.If(load(flag), [assign(flag, True)], block))
        self.flags.skip[guard] = self.skip
        return guard

    def block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        done: list[ast.stmt] = []
        for k, statement in enumerate(statements):
            replacement = self.statement(statement)
            done += replacement
            if self.skip in bound(replacement) and (rest := self.block(statements[k + 1 :])):
                return [*done, self.unless(self.skip, rest)]
        return done

    def statement(self, node: ast.stmt) -> list[ast.stmt]:
        if isinstance(node, ast.For | ast.While):
            return self.loop(node)
        if isinstance(node, ast.Break | ast.Continue):
            flags = self.loops[-1] if isinstance(node, ast.Break) else [self.skip]
            return [at(node, assign(flag, True)) for flag in flags]
        if isinstance(node, ast.Return) and self.early_return:
            raised = [assign(flag, True) for flag in (_RETURNED, *itertools.chain(*self.loops))]
            return [at(node, new) for new in (assign(RESULT, node.value), *raised)]
        for block in _blocks(node):
            block[:] = self.block(block)
        if isinstance(node, ast.If):
            self.flags.skip[node] = self.skip
        elif isinstance(node, ast.Try) and node.orelse and self.skip in bound(node.body):
            node.orelse = [self.unless(self.skip, node.orelse)]
        return [node]

    def loop(self, node: ast.For | ast.While) -> list[ast.stmt]:
        if isinstance(node, ast.While) and contains([node.test], ast.NamedExpr):
            # A compiled loop's test cannot assign, so the body makes the test.
            going = f"going_{next(self.numbers)}__"
            test = at(node, assign(going, call("truth", node.test)))
            node.test, node.body = load(going), [test, at(node, ast.If(load(going), node.body, []))]
            return [at(node, assign(going, True)), *self.loop(node)]
        number = next(self.numbers)
        stop, skip = f"stop_{number}__", f"skip_{number}__"
        self.loops.append((stop, skip))
        node.body = self.block(node.body)
        self.loops.pop()
        afterwards, node.orelse = self.block(node.orelse), []
        assigned = bound(node.body)
        if skip in assigned:
            node.body.insert(0, at(node, assign(skip, False)))
        if stop not in assigned:
            return [node, *afterwards]
        self.flags.stop[node] = stop
        guarded = [self.unless(stop, afterwards)] if afterwards else []
        return [at(node, assign(stop, False)), node, *guarded]


def remove_jumps(function: ast.FunctionDef) -> Flags:
    last = function.body[-1]
    returns = isinstance(last, ast.Return)
    remover = _Remover(contains(function.body[:-1] if returns else function.body, ast.Return))
    if not remover.early_return:
        function.body = remover.block(function.body)
        return remover.flags
    body = remover.block(function.body if returns else [*function.body, at(last, ast.Return())])
    ending = at(last, ast.Return(load(RESULT)))
    function.body = [at(function, assign(_RETURNED, False)), *body, ending]
    return remover.flags

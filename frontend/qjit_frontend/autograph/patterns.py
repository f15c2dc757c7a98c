"""Turns a `match` on plain values into a chain of `if`s, so that its subject may be traced."""

import ast

from qjit_frontend.autograph.syntax import assign, at, load


def _test(pattern: ast.pattern, subject: str) -> ast.expr | None:
    """None for a pattern that takes its subject apart, or binds a name."""
    if isinstance(pattern, ast.MatchValue):
        return ast.Compare(load(subject), [ast.Eq()], [pattern.value])
    if isinstance(pattern, ast.MatchSingleton):
        return ast.Compare(load(subject), [ast.Is()], [ast.Constant(pattern.value)])
    if isinstance(pattern, ast.MatchOr):
        tests = list(filter(None, (_test(part, subject) for part in pattern.patterns)))
        return ast.BoolOp(ast.Or(), tests) if len(tests) == len(pattern.patterns) else None
    return None


def as_branches(node: ast.Match, subject: str) -> list[ast.stmt] | None:
    """The statements that do the same with the subject in that variable, if there are any."""
    chain: list[ast.stmt] = []
    for case in reversed(node.cases):
        pattern, body = case.pattern, case.body
        if isinstance(pattern, ast.MatchAs) and pattern.pattern is None:
            named = [at(pattern, assign(pattern.name, load(subject)))] if pattern.name else []
            guarded = [at(pattern, ast.If(case.guard, body, chain))] if case.guard else body
            chain = [*named, *guarded]
        elif test := _test(pattern, subject):
            test = ast.BoolOp(ast.And(), [test, case.guard]) if case.guard else test
            chain = [at(pattern, ast.If(test, body, chain))]
        else:
            return None
    return [at(node, assign(subject, node.subject)), *chain]

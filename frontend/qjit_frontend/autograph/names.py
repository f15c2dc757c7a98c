"""Which names a piece of syntax binds and reads."""

import ast
from collections import Counter
from collections.abc import Iterable, Iterator

SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)


def in_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """The nodes and those within them, but not within nested functions and classes."""
    for node in nodes:
        yield node
        if isinstance(node, ast.comprehension):  # its target is its own
            yield from in_scope([node.iter, *node.ifs])
        elif not isinstance(node, SCOPES):
            yield from in_scope(ast.iter_child_nodes(node))


def contains(nodes: Iterable[ast.AST], *kinds: type[ast.AST]) -> bool:
    return any(isinstance(node, kinds) for node in in_scope(nodes))


def bound(nodes: Iterable[ast.AST]) -> set[str]:
    """The names that the nodes assign or delete."""
    names = set()
    for node in in_scope(nodes):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.arg):
            names.add(node.arg)
        elif isinstance(name := getattr(node, "name", None) or getattr(node, "rest", None), str):
            names.add(name)  # a def, a class, an except clause or a pattern
    return names


def reads(node: ast.AST) -> Counter[str]:
    """How often each name is read, leaving out a loop's reads of its own target."""
    if isinstance(node, ast.Name):
        return Counter([node.id] if isinstance(node.ctx, ast.Load) else [])
    total: Counter[str] = Counter()
    if isinstance(node, ast.For):
        for statement in node.body:
            total.update(reads(statement))
        for name in bound([node.target]):
            del total[name]
        children: Iterable[ast.AST] = [node.target, node.iter, *node.orelse]
    else:
        children = ast.iter_child_nodes(node)
    if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
        total[node.target.id] += 1
    for child in children:
        total.update(reads(child))
    return total

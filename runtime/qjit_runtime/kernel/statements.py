"""Translates the body of a Python function, statement by statement.

This is partial evaluation: what is known now is computed now, and only the rest becomes code. So an
`if` on a constant leaves one branch, and a `for` over anything but `range(...)` is unrolled.
"""

import ast
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path as File
from typing import Any

from qjit_runtime.kernel import expressions, flow, types
from qjit_runtime.kernel.flow import LoopHead, Path, Variables
from qjit_runtime.kernel.types import INT
from qjit_runtime.kernel.unit import KernelError, current
from qjit_runtime.kernel.values import Value, compare, convert, emit, truth

_AUGMENTED: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
}


@functools.cache
def _definitions(file: str) -> dict[int, ast.FunctionDef]:
    """The functions of a file by their first line, which is that of the first decorator."""
    nodes = ast.walk(ast.parse(File(file).read_bytes()))
    functions = [node for node in nodes if isinstance(node, ast.FunctionDef)]
    return {min([f.lineno, *(d.lineno for d in f.decorator_list)]): f for f in functions}


@functools.cache
def _targets(loop: ast.stmt) -> dict[str, bool]:
    """The variables that a loop stores to, and for each whether it is only ever to an element."""
    found: dict[str, bool] = {}
    for node in _outside_comprehensions(loop):
        if isinstance(getattr(node, "ctx", None), ast.Store):
            root = node
            while isinstance(root, ast.Subscript):
                root = root.value
            if isinstance(root, ast.Name):
                found[root.id] = found.get(root.id, True) and root is not node
    return found


def _outside_comprehensions(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.comprehension):
            yield from _outside_comprehensions(child)


def _is_list(thing: Any) -> bool:
    """Whether storing to an element changes the variable, and not the memory it points at."""
    return isinstance(thing, list)


@dataclass
class _Exits:
    breaks: list[Path] = field(default_factory=list)
    continues: list[Path] = field(default_factory=list)


class _Namespace(dict[str, Any]):
    """Lets `eval` see the variables as they are at each moment."""

    def __init__(self, frame: "Frame") -> None:
        self.frame = frame

    def __missing__(self, name: str) -> Any:
        for scope in (self.frame.variables, *self.frame.outer_scopes):
            if name in scope:
                return flow.usable(f"'{name}'", scope[name])
        raise KeyError(name)


class Frame:
    """One translation of one function."""

    def __init__(self, function: Any, arguments: Variables) -> None:
        code = function.__code__
        self.file = code.co_filename
        self.definition = _definitions(self.file)[code.co_firstlineno]
        self.variables = dict(arguments)
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        closure = {name: cell.cell_contents for name, cell in cells}
        self.outer_scopes = (closure, function.__globals__, expressions.BUILTINS)
        self._borrowed = [thing for thing in arguments.values() if _is_list(thing)]
        self._namespace = _Namespace(self)
        self._loops: list[_Exits] = []
        self._returns: list[Path] = []

    def run(self) -> Any:
        """Translates the body where the code now stands, and gives what it returns."""
        self._run(self.definition.body)
        self._returns += flow.suspend({"result": None})
        return flow.usable(
            f"the result of {self.definition.name}", flow.join(self._returns).get("result")
        )

    def _evaluate(self, node: ast.expr) -> Any:
        return eval(expressions.compiled(node, self.file), self._namespace)

    def _run(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            if current().body.block is None:
                return
            try:
                self._statement(statement)
            except Exception as error:
                if not isinstance(statement, ast.If | ast.For | ast.While) or not hasattr(
                    error, "__notes__"
                ):
                    error.add_note(f"in {self.definition.name}, {self.file}:{statement.lineno}")
                raise

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Pass() | ast.Expr(ast.Constant()) | ast.AnnAssign(value=None):
                pass
            case ast.Expr(value):
                self._evaluate(value)
            case ast.Assign(targets, value):
                result = self._evaluate(value)
                for target in targets:
                    self._assign(target, result)
            case ast.AnnAssign(target, annotation, ast.expr() as value):
                self._assign(target, self._declared(annotation, self._evaluate(value)))
            case ast.AugAssign(target, op, value):
                old = self._evaluate(_as_load(target))
                self._assign(target, _AUGMENTED[type(op)](old, self._evaluate(value)))
            case ast.Return(value):
                self._returns += flow.suspend({"result": value and self._evaluate(value)})
            case ast.If():
                self._if(node)
            case ast.While(test, orelse=[]):
                self._loop(node, lambda: self._evaluate(test))
            case ast.For(iter=ast.Call(ast.Name("range"), bounds), orelse=[]):
                self._counted_loop(node, [self._evaluate(bound) for bound in bounds])
            case ast.For(orelse=[]):
                self._unrolled_loop(node)
            case ast.Break():
                self._loops[-1].breaks += flow.suspend(self.variables)
            case ast.Continue():
                self._loops[-1].continues += flow.suspend(self.variables)
            case ast.Assert(test):  # checked during translation
                if not self._evaluate(test):
                    raise KernelError(f"failed: {ast.unparse(node)}")
            case _:
                raise KernelError(f"'{ast.unparse(node).splitlines()[0]}' is not kernel code")

    def _declared(self, annotation: ast.expr, thing: Any) -> Any:
        if isinstance(thing, list | tuple) or (declared := self._evaluate(annotation)) is Any:
            return thing
        return convert(thing, types.widened(types.resolve(declared)))

    def _assign(self, target: ast.expr, thing: Any) -> None:
        match target:
            case ast.Name(name):
                self.variables[name] = thing
            case ast.Tuple(targets) | ast.List(targets):
                for pair in zip(targets, thing, strict=True):
                    self._assign(*pair)
            case ast.Attribute(owner, name):
                setattr(self._evaluate(owner), name, thing)
            case ast.Subscript(owner, index):
                container = self._evaluate(owner)
                if any(container is borrowed for borrowed in self._borrowed):
                    raise KernelError("a list argument cannot be changed; return a new list")
                if _is_list(container):  # paths share lists, so each change makes a new one
                    container = container.copy()
                container[self._evaluate(index)] = thing
                if _is_list(container):
                    self._assign(owner, container)
            case _:
                raise KernelError(f"'{ast.unparse(target)}' cannot be assigned")

    def _if(self, node: ast.If) -> None:
        condition = truth(self._evaluate(node.test))
        if not isinstance(condition, Value):
            self._run(node.body if condition else node.orelse)
            return
        before, paths = self.variables, []
        for block, statements in zip(flow.fork(condition), (node.body, node.orelse), strict=True):
            current().body.block, self.variables = block, dict(before)
            self._run(statements)
            paths += flow.suspend(self.variables)
        self.variables = flow.join(paths)

    def _iteration(self, statements: Sequence[ast.stmt]) -> list[Path]:
        """Translates a loop's body once, and gives the paths that break out of it."""
        exits = _Exits()
        self._loops.append(exits)
        self._run(statements)
        self._loops.pop()
        self.variables = flow.join(exits.continues + flow.suspend(self.variables))
        return exits.breaks

    def _unrolled_loop(self, node: ast.For) -> None:
        breaks = []
        for item in self._evaluate(node.iter):
            self._assign(node.target, item)
            breaks += self._iteration(node.body)
            if current().body.block is None:
                break
        self.variables = flow.join(breaks + flow.suspend(self.variables))

    def _counted_loop(self, node: ast.For, bounds: list[Any]) -> None:
        start, stop, step = [0, *bounds, 1] if len(bounds) == 1 else [*bounds, 1][:3]
        # A step that is known only at run time must be positive.
        downwards = not isinstance(step, Value) and step < 0
        counter = f"<counter {node.lineno}>"
        self.variables[counter] = convert(start, INT)

        def advance() -> None:
            index = self.variables[counter]
            self._assign(node.target, index)
            self.variables[counter] = emit(INT, f"add nsw {index}, {convert(step, INT).ir}")

        def test() -> Value:
            return compare("gt" if downwards else "lt", self.variables[counter], stop)

        self._loop(node, test, advance, [counter])
        self.variables.pop(counter, None)

    def _loop(
        self,
        node: ast.For | ast.While,
        test: Callable[[], Any],
        advance: Callable[[], None] = lambda: None,
        hidden: Sequence[str] = (),
    ) -> None:
        assigned = [
            name
            for name, only_elements in _targets(node).items()
            if name in self.variables and (not only_elements or _is_list(self.variables[name]))
        ]
        head = LoopHead(self.variables, [*hidden, *assigned])
        self.variables = dict(head.variables)
        condition, exits = truth(test()), []
        if isinstance(condition, Value):
            current().body.block, after = flow.fork(condition)
            exits.append(Path(after, dict(self.variables)))
        elif not condition:
            exits += flow.suspend(self.variables)
        advance()
        exits += self._iteration(node.body)
        mixed = head.close(self.variables)
        self.variables = flow.join(exits) | mixed


@functools.cache
def _as_load(target: ast.expr) -> ast.expr:
    return ast.increment_lineno(ast.parse(ast.unparse(target), mode="eval").body, target.lineno - 1)

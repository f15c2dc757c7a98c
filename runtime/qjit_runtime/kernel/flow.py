"""Branches and joins in SSA form: where paths meet, what differs between them becomes a phi.

Lists and tuples exist only during translation, so they are joined element by element.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from qjit_runtime.kernel.types import BOOL, Type
from qjit_runtime.kernel.unit import Block, KernelError, current
from qjit_runtime.kernel.values import Value, as_value, common_type, convert, truth

Variables = dict[str, Any]


@dataclass(frozen=True)
class Unusable:
    """Takes the place of a variable that has no one type here. Reading it is an error."""

    reason: str


_MIXED = Unusable("has different types on different paths")


class Path(NamedTuple):
    """A block that still lacks its jump, and the variables at its end."""

    block: Block
    variables: Variables


def suspend(variables: Variables) -> list[Path]:
    """Sets the present path aside, if there is one, to be joined later."""
    body = current().body
    block, body.block = body.block, None
    return [] if block is None else [Path(block, dict(variables))]


def fork(condition: Value) -> tuple[Block, Block]:
    body = current().body
    if_true, if_false = body.new_block(), body.new_block()
    body.leave(f"br {convert(condition, BOOL)}, label %{if_true.label}, label %{if_false.label}")
    return if_true, if_false


def rebuild(like: Any, items: Sequence[Any]) -> Any:
    """A list, tuple or named tuple of the same class as `like`."""
    return like._make(items) if hasattr(like, "_make") else type(like)(items)


def _same(left: Any, right: Any) -> bool:
    plain = type(left) is type(right) and isinstance(left, int | str)
    return left is right or (plain and left == right)


def _alike(left: Any, right: Any) -> bool:
    return type(left) is type(right) and len(left) == len(right)


def _incoming(block: Block, thing: Any, type: Type) -> str:
    body = current().body
    resumed, body.block = body.block, block
    try:
        return f"[{convert(thing, type).ir}, %{block.label}]"
    finally:
        body.block = resumed


def _merge(blocks: Sequence[Block], things: Sequence[Any]) -> Any:
    first = things[0]
    if all(_same(first, thing) for thing in things):
        return first
    if isinstance(first, list | tuple):
        if not all(_alike(first, thing) for thing in things):
            return _MIXED
        items = [_merge(blocks, column) for column in zip(*things, strict=True)]
        return _MIXED if any(item is _MIXED for item in items) else rebuild(first, items)
    try:
        type = common_type(*things)
        incoming = [_incoming(*pair, type) for pair in zip(blocks, things, strict=True)]
    except KernelError:
        return _MIXED
    body = current().body
    name = body.new_name()
    body.add(f"{name} = phi {type.ir} {', '.join(incoming)}")
    return Value(type, name)


def join(paths: Sequence[Path]) -> Variables:
    """Continues where `paths` meet. With none, what follows is unreachable."""
    body = current().body
    if len(paths) < 2:
        body.block = paths[0].block if paths else None
        return dict(paths[0].variables) if paths else {}
    meeting = body.block = body.new_block()
    blocks = [path.block for path in paths]
    variables = {}
    for name in dict.fromkeys(name for path in paths for name in path.variables):
        if all(name in path.variables for path in paths):
            variables[name] = _merge(blocks, [path.variables[name] for path in paths])
        else:
            variables[name] = Unusable("is not assigned on every path")
    for block in blocks:
        block.lines.append(f"br label %{meeting.label}")
    return variables


def usable(name: str, thing: Any) -> Any:
    if isinstance(thing, Unusable):
        raise KernelError(f"{name} {thing.reason}")
    return thing


def choose(condition: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
    """`if_true() if condition else if_false()`, which runs only the side that is chosen."""
    condition = truth(condition)
    if not isinstance(condition, Value):
        return if_true() if condition else if_false()
    paths = []
    for block, side in zip(fork(condition), (if_true, if_false), strict=True):
        current().body.block = block
        paths += suspend({"result": side()})
    return usable("this expression", join(paths)["result"])


class LoopHead:
    """The start of a run-time loop, with a phi for each variable that the loop assigns."""

    def __init__(self, variables: Variables, assigned: Sequence[str]) -> None:
        body = current().body
        (self._entry,) = suspend(variables)
        self._block = body.block = body.new_block()
        self._phis: dict[str, list[str]] = {}
        self._types: dict[str, Type] = {}
        self._carried = {name: self._carry(variables[name]) for name in assigned}
        self._entry.block.lines.append(f"br label %{self._block.label}")
        self.variables = variables | self._carried

    def _carry(self, thing: Any) -> Any:
        if isinstance(thing, list | tuple):
            return rebuild(thing, [self._carry(item) for item in thing])
        try:
            value = as_value(thing)
        except KernelError:
            return Unusable("has no run-time form, so a loop cannot change it")
        name = current().body.new_name()
        self._types[name] = value.ir_type
        self._phis[name] = [f"[{value.ir}, %{self._entry.block.label}]"]
        return Value(value.ir_type, name)

    def _feed(self, carried: Any, block: Block, thing: Any) -> list[str]:
        """Adds the way back to the phis, and names those that `thing` does not fit."""
        if isinstance(carried, Unusable):
            return []
        if isinstance(carried, list | tuple):
            items = thing if _alike(carried, thing) else [_MIXED] * len(carried)
            pairs = zip(carried, items, strict=True)
            return [phi for old, new in pairs for phi in self._feed(old, block, new)]
        try:
            self._phis[carried.ir].append(_incoming(block, thing, carried.ir_type))
        except KernelError:
            self._phis[carried.ir].append(f"[poison, %{block.label}]")
            return [carried.ir]
        return []

    def close(self, variables: Variables) -> dict[str, Unusable]:
        """Jumps back, if the present path is live. Gives the variables that changed type."""
        body = current().body
        mixed = {}
        for path in suspend(variables):
            for name, carried in self._carried.items():
                for phi in self._feed(carried, path.block, variables[name]):
                    mixed[name] = _MIXED
                    if body.mentions(phi):
                        raise KernelError(f"'{name}' changes its type in this loop")
            path.block.lines.append(f"br label %{self._block.label}")
        self._block.lines[:0] = [
            f"{name} = phi {self._types[name].ir} {', '.join(incoming)}"
            for name, incoming in self._phis.items()
        ]
        return mixed

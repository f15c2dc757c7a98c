"""Turns a choice between two versions of an array into an update of one of them.

    %new = insert %x into %old[%i]         %was = extract %old[%i]
    ...                              ->    %new = insert %x into %old[%i]
    %r = where(%ok, %new, %old)            ...
                                           %r = insert (%ok ? %x : %was) into %new[%i]

A proposal that is tried and then accepted or not would otherwise need a copy of the array, and a
pass over it. The updates that lead to one version are undone, and those that lead to the other are
done again, so that a single buffer serves both.
"""

from collections.abc import Callable
from typing import NamedTuple

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, OpResult, SSAValue

from qjit_passes.ir.attributes import attribute, constant_value
from qjit_passes.ir.builder import Builder, Values
from qjit_passes.ir.control import (
    CONTROL_FLOW,
    argument_for,
    blocks_of,
    set_yield,
    slots,
    trip_count,
    widen,
)
from qjit_passes.ir.generic import Generic, Operand, elementwise, identity, read_slice, tabulate
from qjit_passes.ir.module import maker, replace, terminator
from qjit_passes.ir.scalar import Scalar
from qjit_passes.ir.types import element_of, is_dynamic, is_tensor, shape_of, size_of
from qjit_passes.memory.aliases import ancestors, is_inside
from qjit_passes.ops import Arith, Linalg, Scf, Tensor

_LONGEST_HISTORY = 32  # updates; a bound keeps the pass linear
_SMALL = 16  # elements, which are copied sooner than patched


def _predecessor(version: SSAValue) -> SSAValue | None:
    """The array that a version is made from, by changing a known number of windows."""
    if not isinstance(version, OpResult):
        return None
    op = version.op
    if op.name == Tensor.RESHAPE:
        return op.operands[0]
    if op.name in (Tensor.INSERT, Tensor.INSERT_SLICE):
        has_offsets = len(op.operands) == 2 + len(shape_of(version))
        return op.operands[1] if has_offsets else None
    if trip_count(op):  # a scatter
        slot = slots(op)[version.index]
        is_counted = [*map(constant_value, op.operands[:3:2])] == [0, 1]
        if is_counted and _history(slot.yielded)[-1] is slot.argument:
            return slot.init
    return None


def _history(version: SSAValue) -> list[SSAValue]:
    found = [version]
    while len(found) < _LONGEST_HISTORY and (earlier := _predecessor(found[-1])) is not None:
        found.append(earlier)
    return found


def _changed(version: OpResult) -> int:
    """How many elements the last step to a version may change."""
    op = version.op
    if op.name == Scf.FOR:
        return (trip_count(op) or 0) * sum(map(_changed, _steps_in(version)))
    return 0 if op.name == Tensor.RESHAPE else size_of(op.operands[0])


def _steps_in(result: OpResult) -> list[OpResult]:
    """The versions that one iteration of a loop makes, last first."""
    return _results(_history(slots(result.op)[result.index].yielded)[:-1])


def _results(values: Values) -> list[OpResult]:
    return [value for value in values if isinstance(value, OpResult)]


class _Patch(NamedTuple):
    """One step between versions: values that are saved where it is taken, and how to use them."""

    saved: Values
    apply: Callable[[SSAValue, Values], SSAValue]


class _Route(NamedTuple):
    """From one version of an array to another."""

    undone: list[OpResult]
    redone: list[OpResult]

    def reversed(self) -> "_Route":
        return _Route(self.redone[::-1], self.undone[::-1])

    @property
    def is_uphill(self) -> bool:
        """The other way is then better: what is done again may have read an overwritten array."""
        return len(self.redone) > len(self.undone)


def _route(start: SSAValue, end: SSAValue) -> _Route | None:
    """None unless the two differ in a small part."""
    if start is end or is_dynamic(start) or size_of(start) <= _SMALL:
        return None
    back, forth = _history(start), _history(end)
    common = next((version for version in back if version in forth), None)
    if common is None or any(
        is_dynamic(x) for y in (*back, *forth) if isinstance(y, OpResult) for x in y.op.operands
    ):
        return None
    undone, redone = (_results(steps[: steps.index(common)]) for steps in (back, forth))
    is_small = 0 < 4 * sum(map(_changed, undone + redone)) <= size_of(start)
    return _Route(undone, redone[::-1]) if is_small else None


class _Mask(NamedTuple):
    flags: SSAValue
    choose: Callable[[SSAValue, SSAValue, SSAValue], SSAValue]
    """An element's flag, its current value and its patched one -> the value that it gets."""


class _Patcher:
    """Changes an array into another version of it, but for the elements that a mask holds back."""

    def __init__(self, b: Builder, mask: _Mask | None = None) -> None:
        self.b, self.mask = b, mask

    def follow(self, route: _Route, array: SSAValue) -> SSAValue:
        result = array
        for undoes, steps in ((True, route.undone), (False, route.redone)):
            for patch in self._patches(steps, undoes):
                result = patch.apply(result, patch.saved)
        return self.b.like(result, array)

    def _patches(self, steps: list[OpResult], undoes: bool) -> list[_Patch]:
        return [
            (self._loop if step.op.name == Scf.FOR else self._window)(step, undoes)
            for step in steps
            if step.op.name != Tensor.RESHAPE
        ]

    def _window(self, version: OpResult, undoes: bool) -> _Patch:
        b, (source, destination, *offsets) = self.b, version.op.operands
        strides = attribute(version.op, "static_strides")

        def read(array: SSAValue, at: Values) -> SSAValue:
            if strides is None:
                return b.load(array, at)
            return read_slice(b, array, at, shape_of(source), strides)

        def apply(array: SSAValue, saved: Values) -> SSAValue:
            array, (window, *at) = b.like(array, version), saved
            if self.mask is not None:
                flags = read(b.like(self.mask.flags, version), at)
                window = elementwise(b, self.mask.choose, flags, read(array, at), window)
            if strides is None:
                return b.store(window, array, at)
            return b.write_slice(window, array, at, strides)

        with b.before(version.op):
            return _Patch([read(destination, offsets) if undoes else source, *offsets], apply)

    def _loop(self, version: OpResult, undoes: bool) -> _Patch:
        """The loop logs what each iteration saves, and another loop applies it."""
        b, loop, steps = self.b, version.op, _steps_in(version)
        count = trip_count(loop) or 0
        patches = self._patches(steps if undoes else steps[::-1], undoes)
        models = [value for patch in patches for value in patch.saved]

        def apply(array: SSAValue, logs: Values) -> SSAValue:
            def iteration(done: SSAValue, current: SSAValue) -> Values:
                row = (count - 1 - Scalar(b, done)).value if undoes else done
                entries = (self._entry(*pair, row) for pair in zip(logs, models, strict=True))
                for patch in patches:
                    current = patch.apply(current, [next(entries) for _ in patch.saved])
                return [b.like(current, version)]

            return b.loop(count, [b.like(array, version)], iteration)[0]

        return _Patch([self._log(loop, count, value) for value in models], apply)

    def _log(self, loop: Operation, count: int, value: SSAValue) -> SSAValue:
        b, (body,), shape = self.b, blocks_of(loop), shape_of(value)
        with b.before(loop):
            log = widen(loop, b.empty([count, *shape], element_of(value)))
        with b.before(terminator(body)):
            at: list[int | SSAValue] = [body.args[0], *[0] * len(shape)]
            if shape:
                longer = b.write_slice(b.view(value, [1, *shape]), argument_for(log), at)
            else:
                longer = b.store(value, argument_for(log), at)
            set_yield(body, log, longer)
        return log

    def _entry(self, log: SSAValue, model: SSAValue, row: SSAValue) -> SSAValue:
        b, shape = self.b, shape_of(model)
        if not shape:
            return b.load(log, [row])
        return b.view(read_slice(b, log, [row, *[0] * len(shape)], [1, *shape]), shape)


def _where(b: Builder, op: Operation) -> bool:
    """A `select` between two whole inputs, by a scalar or by a test of a third input."""
    choice = (
        maker(terminator(op.regions[0].block).operands[0], Arith.SELECT) if op.results else None
    )
    if choice is None or not (generic := Generic(op)).is_map or generic.steps[-1:] != [choice]:
        return False
    inputs: dict[SSAValue, Operand] = dict(zip(generic.body.args, generic.inputs, strict=False))
    (condition, *sides), steps = choice.operands, generic.steps[:-1]
    if any(x not in inputs or inputs[x].access != identity(len(generic.domain)) for x in sides):
        return False
    then, otherwise = (inputs[x].array for x in sides)
    if then is otherwise:
        replace(op, [then])
        return True
    tested = {condition, *(value for step in steps for value in step.operands)} & inputs.keys()
    is_simple = len(tested) == 1 and all(step.name == Arith.CMPI for step in steps)
    if not (is_simple or not (steps or tested)) or (route := _route(then, otherwise)) is None:
        return False
    (source,), is_uphill = tested or [condition], route.is_uphill

    def choose(flag: SSAValue, current: SSAValue, patched: SSAValue) -> SSAValue:
        values = {source: flag}
        for step in steps:
            b.clone(step, values)
        pair = (patched, current) if is_uphill else (current, patched)
        return b.value(Arith.SELECT, [values.get(condition, condition), *pair])

    with b.before(op):
        flags = tabulate(b, generic.domain, [inputs[x] for x in tested], lambda x=source: x)
        path = (route.reversed(), otherwise) if is_uphill else (route, then)
        replace(op, [_Patcher(b, _Mask(flags, choose)).follow(*path)])
    return True


def _branch(b: Builder, op: Operation) -> bool:
    """Has both sides start from the same version: the later one."""

    def starts(value: SSAValue) -> list[SSAValue]:
        return [v for v in ancestors([value], lambda v: is_inside(v, op)) if not is_inside(v, op)]

    sides, changed = blocks_of(op), False
    for result in filter(is_tensor, op.results):
        first, second = (starts(terminator(side).operands[result.index]) for side in sides)
        if len(first) != 1 or len(second) != 1 or not (route := _route(*first, *second)):
            continue
        side, start, wanted = sides[1], first[0], second[0]
        if route.is_uphill:
            side, start, wanted, route = sides[0], wanted, start, route.reversed()
        uses = [use for use in wanted.uses if side.is_ancestor(use.operation)]
        with b.inside(side, side.first_op):
            b.location = op.location
            restored = b.like(_Patcher(b).follow(route, start), wanted)
        for use in uses:
            use.operation.operands[use.index] = restored
        changed = True
    return changed


def _visit(b: Builder, block: Block) -> bool:
    changed = False
    for op in list(block.ops):
        if op.name == Linalg.GENERIC:
            changed |= _where(b, op)
        elif op.name in CONTROL_FLOW:
            for inner in blocks_of(op):
                changed |= _visit(b, inner)
            changed |= op.name == Scf.IF and _branch(b, op)
    return changed


def patch_versions(function: FuncOp) -> bool:
    """Rewrites each such choice. Tells whether there was any."""
    return _visit(Builder(function), function.body.block)

"""Reduces a program with known arguments to what a quantum computer must do while it runs.

That is one function of scalars, with no calls and no arrays. What is known is computed now. A loop
stays one if it can without computing wires or keeping counts, which few machines can do,
or if it must.
"""

import math
from collections.abc import Sequence
from functools import reduce
from itertools import product
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from qjit_passes.evaluation.values import Evaluator
from qjit_passes.ir.attributes import attribute, error_at
from qjit_passes.ir.builder import Builder, Values
from qjit_passes.ir.control import LOOPS, blocks_of, first_slot, trip_count
from qjit_passes.ir.generic import Generic
from qjit_passes.ir.graphs import reachable
from qjit_passes.ir.module import Functions, erase, is_public, nested, terminator
from qjit_passes.ir.scalar import Scalar
from qjit_passes.ir.types import dtype_of, element_of, is_array, is_inexact, shape_of, size_of
from qjit_passes.ops import Arith, Func, Gradient, Linalg, Quantum, Runtime, Scf, Tensor
from qjit_passes.simplify import tidy
from qjit_runtime.errors import CompileError

_LONGEST_UNROLLED, _MOST_OPS, _MOST_ELEMENTS = 4096, 5_000_000, 1024
_PLAIN = (
    Arith.INDEX_CAST,
    Arith.SITOFP,
    Arith.NEGF,
    Arith.ADDF,
    Arith.SUBF,
    Arith.MULF,
    Arith.DIVF,
)
_SEVERAL = "An exported program has one circuit, but this may run several"
_UNSAID = (Quantum.MATRIX, Quantum.CHANNEL, Quantum.EVOLVE)


class _Finished(Exception):
    """At the `quantum.record`, with its values."""


class _NotKnownError(CompileError):
    """A loop around it may still be unrolled."""


def _is_known(x: Any) -> bool:
    return not isinstance(x, SSAValue) and not (isinstance(x, np.ndarray) and x.dtype == object)


def _settled(array: np.ndarray, value: SSAValue) -> np.ndarray:
    is_known = not any(isinstance(x, SSAValue) for x in array.flat)
    return array.astype(dtype_of(value)) if is_known else array


def _array(elements: Sequence[Any], value: SSAValue) -> np.ndarray:
    array = np.empty(len(elements), object)
    for k, element in enumerate(elements):
        array[k] = element
    return _settled(array.reshape(shape_of(value)), value)


def _unpacked(scalars: Sequence[Any], models: Sequence[SSAValue]) -> list[Any]:
    rest = iter(scalars)
    return [
        _array([next(rest) for _ in range(size_of(x))], x) if is_array(x) else next(rest)
        for x in models
    ]


def _only_turns_gates(index: SSAValue) -> bool:
    """Whether a loop's index goes into nothing but plain formulas for angles."""

    def computed(value: SSAValue) -> list[SSAValue]:
        return [use.operation.results[0] for use in value.uses if use.operation.name in _PLAIN]

    return all(
        use.operation.name in _PLAIN or (use.operation.name == Quantum.GATE and is_inexact(value))
        for value in reachable([index], computed)
        for use in value.uses
    )


class _Specialiser:
    """What stands for a value is a number, a new scalar value, or an array of those."""

    def __init__(self, evaluator: Evaluator, b: Builder) -> None:
        self.evaluator, self.b = evaluator, b
        self.values: dict[SSAValue, Any] = {}
        self.alloc: Operation | None = None
        self.steps = 0
        self._unrolled: set[Operation] = set()
        self._point: tuple[int, ...] = ()
        """In the domain of the generic that is being unrolled."""

    def scalars(self, given: Sequence[Any], models: Sequence[SSAValue]) -> list[SSAValue]:
        """All the elements in a row, with constants for the known ones."""
        return [
            x
            if isinstance(x, SSAValue)
            else self.b.constant(np.asarray(x).item(), element_of(model))
            for each, model in zip(given, models, strict=True)
            for x in (each.flat if is_array(model) else [each])
        ]

    def run(self, block: Block, arguments: Sequence[Any]) -> list[Any]:
        values = self.values
        values.update(zip(block.args, arguments, strict=True))
        for op in list(block.ops)[:-1]:
            self.b.location, self.steps = op.location, self.steps + 1
            if self.steps > _MOST_OPS:
                raise error_at(
                    op, f"The program is too long to export: it has over {_MOST_OPS:,} steps"
                )
            try:
                values.update(zip(op.results, self.apply(op), strict=True))
            except _Finished:
                later = op if op.name in LOOPS and trip_count(op) != 1 else op.next_op
                while later is not None:
                    if Quantum.ALLOC in self.evaluator.quantum_ops(later):
                        raise error_at(later, _SEVERAL) from None
                    later = later.next_op
                raise
        return [values[x] for x in terminator(block).operands]

    def apply(self, op: Operation) -> Sequence[Any]:
        evaluator = self.evaluator
        if op.name.startswith("quantum."):
            return self._quantum(op, [self.values[x] for x in op.operands])
        inputs = [self.values[x] for x in evaluator.inputs(op)]
        if all(map(_is_known, inputs)) and op.name != Linalg.INDEX and evaluator.is_pure(op):
            return evaluator.results(op, inputs)
        given = [self.values[x] for x in op.operands]
        if op.name in _RULES:
            return _RULES[op.name](self, op, *given)
        if op.name == Arith.SELECT and _is_known(given[0]):
            return [given[1 if given[0] else 2]]
        if op.name.startswith(("arith.", "math.", "complex.")):
            return self._copy(op, self.scalars(given, op.operands))
        if Quantum.ALLOC in evaluator.quantum_ops(op):  # a batch, or a derivative
            raise error_at(op, _SEVERAL)
        what = attribute(op, "what", op.name)
        raise error_at(op, f"An exported program cannot hold {what}", _NotKnownError)

    def _copy(self, op: Operation, operands: Values) -> Values:
        return self.b.clone(op, dict(zip(op.operands, operands, strict=True))).results

    def _quantum(self, op: Operation, given: list[Any]) -> Sequence[Any]:
        if op.name == Quantum.ALLOC:
            if self.alloc is not None or self.b.block is not self.b.function.body.block:
                raise error_at(op, _SEVERAL)
            self.alloc = self._copy(op, ())[0].owner  # type: ignore[assignment]
            return self.alloc.results  # type: ignore[union-attr]
        if op.name == Quantum.RECORD:
            raise _Finished(self.scalars(given[1:], op.operands[1:]))
        if op.name in (Quantum.END, Quantum.PROBS):  # which is only asked for the norm
            return [np.ones(1)] * len(op.results)
        if op.name in _UNSAID:
            raise error_at(op, f"An exported program cannot hold {attribute(op, 'what')}")
        if attribute(op, "postselect", -1) >= 0:
            raise error_at(op, "An exported program cannot postselect")
        if op.name == Quantum.CONTROL:
            rows = [
                self.scalars([x], [model])
                for x, model in zip(given[1:], op.operands[1:], strict=True)
            ]
            arrays = [
                self.b.from_elements(row, [len(row)]) if row else self.b.array(np.zeros(0, int))
                for row in rows
            ]
            return self._copy(op, [given[0], *arrays])
        return self._copy(op, self.scalars(given, op.operands))

    def _assert(self, op: Operation, condition: Any) -> Sequence[Any]:
        what = attribute(op, "what")
        if not _is_known(condition):
            raise error_at(
                op, f"An exported program cannot make the check '{what}'", _NotKnownError
            )
        if not condition:
            raise error_at(op, what, ValueError if attribute(op, "of_value") else RuntimeError)
        return ()

    def _call(self, op: Operation, *given: Any) -> Sequence[Any]:
        return self.run(self.evaluator.functions.callee(op).body.block, given)

    def _branch(self, op: Operation, condition: Any) -> Sequence[Any]:
        if _is_known(condition):
            return self.run(blocks_of(op)[not condition], ())
        blocks = [
            self.b.region((), lambda block=block: self.scalars(self.run(block, ()), op.results))
            for block in blocks_of(op)
        ]
        self.b.location = op.location
        made = self.b.op(Scf.IF, [condition], terminator(blocks[0]).operand_types, blocks)
        return _unpacked(made.results, op.results)

    def _as_loop(self, op: Operation, bounds: Sequence[Any], carried: Sequence[Any]) -> Operation:
        b, count = self.b, len(bounds[:1])
        limits, inits = (
            self.scalars(bounds, op.operands[: len(bounds)]),
            self.scalars(carried, op.results),
        )

        def body(*arguments: SSAValue) -> Values:
            given = [*arguments[:count], *_unpacked(arguments[count:], op.results)]
            return self.scalars(self.run(blocks_of(op)[0], given), op.results)

        block = b.region([x.type for x in (*limits[:1], *inits)], body)
        b.location = op.location
        if op.name == Scf.WHILE:
            return b.while_op(inits, block)
        return b.op(Scf.FOR, [*limits, *inits], [x.type for x in inits], [block])

    def _for(self, op: Operation, *given: Any) -> Sequence[Any]:
        bounds, carried = given[: first_slot(op)], given[first_slot(op) :]
        if not all(map(_is_known, bounds)):
            return _unpacked(self._as_loop(op, bounds, carried).results, op.results)
        indices = range(*bounds)
        is_long = len(indices) > _LONGEST_UNROLLED
        can_stay = len(indices) > 1 and not carried and op not in self._unrolled
        if (is_long or can_stay) and Quantum.ALLOC not in self.evaluator.quantum_ops(op):
            try:
                loop = self._as_loop(op, bounds, carried)
            except _NotKnownError:
                if len(indices) > _MOST_OPS:
                    raise
            else:
                if is_long or _only_turns_gates(loop.regions[0].block.args[0]):
                    return _unpacked(loop.results, op.results)
                for inner in reversed(nested([loop])):
                    erase(inner)
            self._unrolled.add(op)
        for index in indices:
            carried = self.run(blocks_of(op)[0], [index, *carried])  # type: ignore[assignment]
        return carried

    def _while(self, op: Operation, *carried: Any) -> Sequence[Any]:
        for _ in range(_LONGEST_UNROLLED):
            if not _is_known(carried[0]):
                break
            if not carried[0]:
                return carried
            carried = self.run(blocks_of(op)[0], carried)  # type: ignore[assignment]
        return _unpacked(self._as_loop(op, (), carried).results, op.results)

    def _small(self, op: Operation, size: int) -> None:
        if size > _MOST_ELEMENTS:
            message = f"An exported program cannot compute with an array of {size:,} elements"
            raise error_at(op, message, _NotKnownError)

    def _at(
        self, op: Operation, shape: Sequence[int], indices: Sequence[Any]
    ) -> list[tuple[Any, Any]]:
        """The positions that indices may mean, each with the condition that they do."""
        choices = [
            range(n) if isinstance(x, SSAValue) else [x]
            for n, x in zip(shape, indices, strict=True)
        ]
        self._small(op, math.prod(map(len, choices)))
        found = []
        for position in product(*choices):
            pairs = zip(indices, position, strict=True)
            tests = [Scalar(self.b, x).equals(k) for x, k in pairs if isinstance(x, SSAValue)]
            found.append((position, reduce(Scalar.__and__, tests) if tests else None))
        return found

    def _select(self, test: Scalar | None, then: Any, otherwise: Any, model: SSAValue) -> Any:
        return (
            then
            if test is None
            else test.select(*self.scalars([then, otherwise], [model] * 2)).value
        )

    def _extract(self, op: Operation, array: np.ndarray, *indices: Any) -> Sequence[Any]:
        (first, _), *others = self._at(op, array.shape, indices)
        element = array.item(first)
        for position, test in others:
            element = self._select(test, array.item(position), element, op.results[0])
        return [element]

    def _insert(
        self, op: Operation, element: Any, array: np.ndarray, *indices: Any
    ) -> Sequence[Any]:
        array = array.astype(object)
        for position, test in self._at(op, array.shape, indices):
            array[position] = self._select(test, element, array[position], op.operands[0])
        return [_settled(array, op.results[0])]

    def _insert_slice(
        self, op: Operation, part: np.ndarray, array: np.ndarray, *offsets: Any
    ) -> Sequence[Any]:
        array, strides = array.astype(object), attribute(op, "static_strides")
        room = [n - (m - 1) * k for n, m, k in zip(array.shape, part.shape, strides, strict=True)]
        for start, test in self._at(op, room, offsets):
            for source in np.ndindex(part.shape):
                target = tuple(np.add(start, np.multiply(source, strides)))
                pair = [part.item(source), array[target]]
                if test is not None:
                    pair = self.scalars([np.array(pair, object)], op.results)
                array[target] = pair[0] if test is None else test.select(*pair).value
        return [_settled(array, op.results[0])]

    def _generic(self, op: Operation, *given: np.ndarray) -> Sequence[Any]:
        generic = Generic(op)
        self._small(op, generic.work)
        arrays = [x.astype(object) for x in given]
        outputs = slice(len(generic.inputs), None)
        for self._point in np.ndindex(generic.domain):
            places = [
                tuple(0 if d is None else self._point[d] for d in x.access)
                for x in generic.operands
            ]
            results = self.run(generic.body, [x[at] for x, at in zip(arrays, places, strict=True)])
            for array, place, result in zip(arrays[outputs], places[outputs], results, strict=True):
                array[place] = result
        return [*map(_settled, arrays[outputs], op.results)]


_RULES: dict[str, Any] = {
    Runtime.ASSERT: _Specialiser._assert,
    Func.CALL: _Specialiser._call,
    Scf.IF: _Specialiser._branch,
    Scf.FOR: _Specialiser._for,
    Scf.WHILE: _Specialiser._while,
    Tensor.EXTRACT: _Specialiser._extract,
    Tensor.INSERT: _Specialiser._insert,
    Tensor.INSERT_SLICE: _Specialiser._insert_slice,
    Tensor.FROM_ELEMENTS: lambda _, op, *elements: [_array(elements, op.results[0])],
    Tensor.RESHAPE: lambda _, op, array, shape: [array.reshape(shape_of(op.results[0]))],
    Linalg.GENERIC: _Specialiser._generic,
    Linalg.INDEX: lambda self, op: [self._point[attribute(op, "dim")]],
    Gradient.STOP: lambda _, op, x: [x],
}


def specialise(evaluator: Evaluator, arguments: Sequence[Any]) -> tuple[Functions, Operation]:
    """The module of that function, and its `quantum.alloc`.

    The elements of the arguments that are None become its arguments. It returns the elements of the
    circuit's record, or else of the program's results.
    """
    entry: FuncOp = next(filter(is_public, evaluator.functions))
    block, functions = entry.body.block, Functions(ModuleOp([]))
    inputs = [x for x, known in zip(block.args, arguments, strict=True) if known is None]
    allocs = []

    def body(b: Builder, *scalars: SSAValue) -> Values:
        machine, rest = _Specialiser(evaluator, b), iter(_unpacked(scalars, inputs))
        try:
            results = machine.run(block, [next(rest) if x is None else x for x in arguments])
            return machine.scalars(results, terminator(block).operands)
        except _Finished as finished:
            return finished.args[0]
        finally:
            allocs.append(machine.alloc)

    types = [element_of(x) for x in inputs for _ in range(size_of(x))]
    function = functions.build(entry.sym_name.data, types, body, public=True)
    if allocs[0] is None:
        raise CompileError(f"'{entry.sym_name.data}' runs no QNode")
    b = Builder(function)
    with b.before(terminator(function.body.block)):  # which keeps the gates from being dead code
        b.op(Quantum.END, allocs[0].results)
    tidy(function, functions)
    return functions, allocs[0]

"""Writes one function as LLVM text, an op at a time, by the rules in `RULES`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from xdsl.ir import Attribute, Block, Operation, SSAValue

from qjit_passes.ir.attributes import error_at, line_of
from qjit_passes.ir.sizes import atom
from qjit_passes.ir.types import (
    Shape,
    bytes_of,
    dynamic_axes,
    element_of,
    is_buffer,
    is_dynamic,
    shape_of,
)
from qjit_passes.targets.llvm import access
from qjit_passes.targets.llvm.code import Code, Unit
from qjit_passes.targets.llvm.flow import rarely
from qjit_passes.targets.llvm.plan import Plan
from qjit_passes.targets.llvm.terms import Pair, Term, Value, literal, parts, with_sizes
from qjit_runtime.errors import Site
from qjit_runtime.sizes import readable

Rule = Callable[["Emitter", Operation], Any]
"""Emits an op. Returns its result or a list of its results, or None if it has bound them."""

RULES: dict[str, Rule] = {}

# Threads may have as little as 512 KiB of stack, and calls nest.
_STACK_BLOCK = 1024
_STACK_FRAME = 16 * 1024

_ATTRIBUTES = {
    "qjit_poll": "cold memory(inaccessiblemem: readwrite)",
    "qjit_fail": "cold noreturn",
    "qjit_refuse": "cold noreturn",
    "qjit_exhausted": "cold noreturn",
    "qjit_tape_grow": "cold",
}


def rule(*names: str) -> Callable[[Rule], Rule]:
    """Enters the decorated function as the rule of the ops with these names."""

    def enter(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return enter


class Emitter(Code):
    """A function's code, and the LLVM value of each of its MLIR values: `emitter[value]`."""

    def __init__(self, unit: Unit, plan: Plan, optimised: bool = False) -> None:
        super().__init__(unit)
        self.plan = plan
        self.optimised = optimised
        self.context = self.pointer("%ctx")
        self.results = self.pointer()
        """The addresses at which the program's caller wants its results, where they are known."""
        self.values: dict[SSAValue, Any] = {}
        self.off_heap: set[str] = set()
        """The addresses of allocations that need no free."""
        self._spare: dict[int, list[Term]] = {}

    def __getitem__(self, value: SSAValue) -> Any:
        """A `Pair` for a complex scalar, else a `Term`. Buffers and handles are pointers."""
        return self.values[value]

    def __setitem__(self, value: SSAValue, emitted: Value) -> None:
        self.values[value] = emitted

    def bind(self, values: Iterable[SSAValue], emitted: Iterable[Value]) -> None:
        self.values.update(zip(values, emitted, strict=True))

    def emit(self, op: Operation) -> None:
        if op.name not in RULES:
            raise error_at(op, f"The op {op.name} cannot be translated to LLVM")
        results = RULES[op.name](self, op)
        if isinstance(results, Term | Pair):
            self.values[op.results[0]] = results
        elif results is not None:
            self.bind(op.results, results)

    def run(self, block: Block, arguments: Sequence[Value] = ()) -> list[Value]:
        """Emits a block. Returns the operands of its terminator."""
        self.bind(block.args, arguments)
        *ops, end = block.ops
        for op in ops:
            self.emit(op)
        return [self[value] for value in end.operands]

    # Values

    def pointer(self, text: str = "null") -> Term:
        return Term(self, "ptr", text)

    def integer(self, number: Any) -> Term:
        return literal(self, "i64", number)

    def parameter(self, type: Attribute) -> Value:
        """New names for a value that the function receives."""
        scalar = access.scalar_type(type)
        if type.name == "complex":
            return Pair(Term(self, scalar, self.fresh()), Term(self, scalar, self.fresh()))
        sizes = [Term(self, "i64", self.fresh()) for _ in dynamic_axes(type)]
        return with_sizes(Term(self, scalar, self.fresh()), sizes)

    def shape(self, buffer: SSAValue) -> Shape:
        """Its dynamic sizes have this function's terms as their atoms."""
        sizes = iter(getattr(self[buffer], "sizes", ()))
        return tuple(n if type(n) is int else atom(next(sizes)) for n in shape_of(buffer.type))

    def bytes(self, buffer: SSAValue) -> Any:
        return math.prod(self.shape(buffer)) * bytes_of(element_of(buffer))

    def constant(self, data: np.ndarray) -> Term:
        """The address of read-only data."""
        return self.pointer(self.unit.constant(data))

    def site(self, op: Operation, what: str) -> int:
        """The number by which the runtime names this op in an error."""
        file, line = line_of(op) or ("", 0)
        return self.unit.sites.setdefault(Site(what, file, line), len(self.unit.sites))

    # Calls

    def call(self, symbol: str, result: str, *arguments: Any) -> Term:
        """Calls `symbol(context, *arguments)` in the runtime. An int is an i64; None is null."""
        terms = self.arguments(*arguments)
        self.unit.imports[symbol] = None
        returned = "noalias ptr" if symbol.startswith("qjit_alloc") else result
        attributes = f"nounwind {_ATTRIBUTES.get(symbol, '')}"
        self.unit.declare(symbol, returned, [term.type for term in terms], attributes)
        return self.invoke(f"@{symbol}", result, terms)

    def arguments(self, *given: Any) -> Sequence[Term]:
        return parts(self.context, *map(self._argument, given))

    def _argument(self, argument: Any) -> Value:
        if isinstance(argument, SSAValue):
            argument = self[argument]
        if argument is None:
            return self.pointer()
        return argument if isinstance(argument, Pair) else self.integer(argument).address

    def invoke(self, function: str, result: str, arguments: Sequence[Term], hint: str = "") -> Term:
        instruction = f"call {result} {function}({', '.join(map(str, arguments))}) {hint}".rstrip()
        if result != "void":
            return Term(self, result, self.assign(instruction))
        self.line(instruction)
        return Term(self, result, "")

    def poll(self) -> None:
        """Lets Ctrl-C stop the call here."""
        flag = self.unit.external("qjit_attention", "i32")
        raised = Term(self, "i32", self.assign(f"load volatile i32, ptr {flag}"))
        with rarely(raised.compare("ne", 0)):
            self.call("qjit_poll", "void")

    # Memory

    def _fits_stack(self, size: int) -> bool:
        return size <= _STACK_BLOCK and self.stack_bytes + size <= _STACK_FRAME

    def allocate(self, buffer: SSAValue, shape: Shape = ()) -> Term:
        """Binds a buffer that an op makes to new memory, which `memref.dealloc` will free.

        A dynamic one needs its `shape`.
        """
        if is_dynamic(buffer):
            sizes = [self.integer(shape[axis]) for axis in dynamic_axes(buffer)]
            total = self.integer(math.prod(shape) * bytes_of(element_of(buffer)))
            site = self.site(buffer.owner, "")  # type: ignore[arg-type]
            self[buffer] = with_sizes(self.call("qjit_alloc_at", "ptr", total, site), sizes)
            return self[buffer]
        size = bytes_of(buffer)
        if size >= 2**63:
            assert isinstance(buffer.owner, Operation)
            raise error_at(buffer.owner, f"An array of {readable(size)} is too large", MemoryError)
        if buffer in self.plan.placed:
            address = access.load_term(self.results, "ptr", self.plan.placed[buffer])
        elif self._fits_stack(size) and not self.plan.escapes(buffer):
            address = self.pointer(self.alloca(max(size, 1)))
            self.off_heap.add(address.text)
        else:
            address = self.call("qjit_alloc", "ptr", size)
        self[buffer] = address
        return address

    @contextmanager
    def scratch(self, size: Any) -> Iterator[Term]:
        """Memory for the code emitted inside: on the stack if it is small."""
        if type(size) is not int or size > _STACK_BLOCK:
            address = self.call("qjit_alloc", "ptr", size)
            yield address
            self.call("qjit_free", "void", address)
            return
        rounded = 1 << (max(size, 16) - 1).bit_length()
        spare = self._spare.setdefault(rounded, [])
        address = spare.pop() if spare else self.pointer(self.alloca(rounded))
        yield address
        spare.append(address)

    @contextmanager
    def addresses(
        self,
        operands: Sequence[SSAValue],
        results: Sequence[SSAValue] = (),
        described: Sequence[SSAValue] = (),
    ) -> Iterator[list[Term]]:
        """An address for each operand and then each result, to pass to a call emitted inside.

        Scalar operands are stored first, and so are the records of dynamic buffers that are to be
        `described`. Results are bound: buffers are allocated, and scalars are loaded afterwards.
        """
        stored = [
            v
            for v in dict.fromkeys([*operands, *results])
            if not is_buffer(v) or (is_dynamic(v) and v in described)
        ]
        slot = max([16, *(access.record_bytes(value.type) for value in stored)])
        with self.scratch(slot * len(stored)) as base:
            places = {value: access.advance(base, slot * i) for i, value in enumerate(stored)}
            for value in operands:
                if value in places:
                    access.store(self[value], places[value])
            yield [
                *(places.get(value) or self[value].address for value in operands),
                *(places.get(value) or self.allocate(value) for value in results),
            ]
            for value in results:
                if value in places:
                    self[value] = access.load(places[value], value.type)

"""Calls of BLAS and LAPACK, in the one form that suits every provider (see `qjit_runtime.blas`)."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np
from xdsl.ir import Operation, SSAValue

from qjit_passes.ir.attributes import attribute
from qjit_passes.ir.sizes import Size
from qjit_passes.ir.types import bytes_of, shape_of, size_of
from qjit_passes.ops import Runtime
from qjit_passes.targets.llvm import access, flow
from qjit_passes.targets.llvm.emitter import Emitter, rule
from qjit_passes.targets.llvm.terms import Term, parts
from qjit_runtime.blas import PREFIX, THREADS, WIDE
from qjit_runtime.threads import MOST_ARGUMENTS

_THREADED_ELEMENTS = 512 * 512  # of a matrix whose factorisation gains from the library's threads

Argument = Term | str | int | Size
"""An address, a letter or an integer."""


def require_width(e: Emitter, size: int) -> None:
    if size >= 2**31:
        e.unit.imports[WIDE] = None


def _declare(e: Emitter, routine: str, arguments: Sequence[Argument], result: str) -> list[Term]:
    """Gives the arguments as Fortran takes them."""
    terms, lengths = [], []
    for argument in arguments:
        if isinstance(argument, str):
            argument = e.constant(np.frombuffer(argument.encode(), np.uint8))
            lengths.append(e.integer(1))  # Fortran's hidden argument for each string
        elif isinstance(argument, int):
            require_width(e, argument)
            argument = e.constant(np.array(argument, np.int64))
        elif isinstance(argument, Size):
            number, argument = e.integer(argument), e.pointer(e.alloca(8))
            access.store(number, argument)
        terms.append(argument)
    terms += lengths
    e.unit.imports[PREFIX + routine] = None
    e.unit.declare(PREFIX + routine, result, [term.type for term in terms], "nounwind")
    return terms


def call(e: Emitter, routine: str, *arguments: Argument, result: str = "void") -> Term:
    return e.invoke(f"@{PREFIX}{routine}", result, _declare(e, routine, arguments, result))


def call_threaded(e: Emitter, routine: str, *arguments: Argument) -> None:
    """For a routine that will use the library's threads, and so may need a large stack."""
    words = [Term(e, "ptr", f"@{PREFIX}{routine}"), *_declare(e, routine, arguments, "void")]
    with e.scratch(8 * (1 + MOST_ARGUMENTS)) as base:
        for i, word in enumerate(words):
            access.store(word, access.advance(base, 8 * i))
        e.call("qjit_parallel_routine", "void", base)


@contextmanager
def single_threaded(e: Emitter) -> Iterator[None]:
    """Keeps the library's threads out of the calls emitted inside, none of which may fail or poll.

    Its threads wait for each other by spinning, so on a busy machine a call of 100 microseconds
    takes ten milliseconds; and they go on spinning afterwards, on cores that our pool needs. The
    setting is global, but since only a count above 1 is put back, racing callers cannot lose it.
    """
    controls = e.pointer(e.unit.external(THREADS, "ptr"))
    getter, setter = (access.load_term(controls, "ptr", i) for i in range(2))
    one = Term(e, "i32", "1")
    has_none = getter.equals(e.pointer())
    (count,) = parts(
        *flow.branch(has_none, lambda: [one], lambda: [e.invoke(getter.text, "i32", [])])
    )

    def set_to(number: Term) -> flow.Values:
        e.invoke(setter.text, "void", [number])
        return ()

    flow.branch(count > 1, lambda: set_to(one), tuple)
    yield
    flow.branch(count > 1, lambda: set_to(count), tuple)


def _row_bytes(array: SSAValue) -> int:
    return bytes_of(array) // shape_of(array)[0]


def _arguments(
    e: Emitter, op: Operation, index: Term, memory: dict[int, Sequence[Argument]]
) -> list[Argument]:
    """The arguments for one matrix of the batch. `memory` has those of scratch and work words."""
    operands, results = iter(op.operands), iter(op.results)
    found: list[Argument] = []
    for i, word in enumerate(attribute(op, "arguments").split()):
        if i in memory:
            found += memory[i]
        elif word in ("read", "update", "result"):
            operand = None if word == "result" else next(operands)
            array = next(results) if operand is None or word == "update" else operand
            found.append(access.advance(e[array], index * _row_bytes(array)))
        else:
            found.append(word if word.isalpha() else int(word))
    return found


def _workspace(e: Emitter, answer: Term, length: Term, dtype: np.dtype) -> Term:
    """Allocates what a query asked for, and stores the length where the real call will look."""
    if dtype.kind == "i":
        count = access.load_term(answer, "i64")
    else:
        asked = access.load_term(answer, "float" if dtype.char in "fF" else "double")
        rounded_up = asked.cast("fpext", "double") * (1 + 2.0**-22)  # single precision rounds down
        count = rounded_up.cast("fptosi", "i64")
    count = count.intrinsic("smax", 1)
    access.store(count, length)
    return e.call("qjit_alloc", "ptr", count * dtype.itemsize)


@rule(Runtime.LAPACK)
def _lapack(e: Emitter, op: Operation) -> None:
    routine, words = attribute(op, "routine"), attribute(op, "arguments").split()
    operands, results = iter(op.operands), iter(op.results)
    for word in words:
        operand = next(operands) if word in ("read", "update") else None
        if word in ("update", "result"):
            result = next(results)
            if operand is None:
                access.clear(e.allocate(result), bytes_of(result))
            else:
                access.copy(e[operand], e.allocate(result), bytes_of(result))
    require_width(e, attribute(op, "largest", 0))
    batch = shape_of(op.results[0])[0]
    elements = max(map(size_of, op.operands)) // batch
    with ExitStack() as stack:
        memory: dict[int, Sequence[Argument]] = {}
        queries = {}
        for i, (kind, _, detail) in enumerate(word.partition(":") for word in words):
            if kind == "scratch":
                memory[i] = [stack.enter_context(e.scratch(int(detail)))]
            elif kind == "work":
                answer = stack.enter_context(e.scratch(24))
                access.clear(answer, 16)
                queries[i], memory[i] = (answer, np.dtype(detail)), [answer, -1]
        if queries:
            call(e, routine, *_arguments(e, op, e.integer(0), memory))
        for i, (answer, dtype) in queries.items():
            length = access.advance(answer, 16)
            memory[i] = [_workspace(e, answer, length, dtype), length]

        def one(index: Term) -> flow.Values:
            if elements < _THREADED_ELEMENTS:
                with single_threaded(e):
                    call(e, routine, *_arguments(e, op, index, memory))
            else:
                call_threaded(e, routine, *_arguments(e, op, index, memory))
            e.poll()
            return ()

        flow.counted(e, batch, (), one)
        for i in queries:
            e.call("qjit_free", "void", memory[i][0])  # type: ignore[arg-type]

"""Rules for the `tape` dialect. Pushes and pops are inlined; the runtime does the rest."""

from collections.abc import Sequence

from xdsl.ir import Operation, SSAValue

from qjit_passes.ir.types import bytes_of, is_buffer
from qjit_passes.llvm import access
from qjit_passes.llvm.emitter import Emitter, rule
from qjit_passes.llvm.flow import rarely
from qjit_passes.llvm.terms import Term, Value

_BASE, _TOP, _CAPACITY = range(3)  # the first fields of the runtime's tape
_DESTRUCTORS = {"quantum.register": "qjit_sim_free", "tape.tape": "qjit_tape_free"}


def _layout(values: Sequence[SSAValue]) -> tuple[list[int], int]:
    """The offset of each value in a record, and the record's size."""
    offsets, size = [], 0
    for value in values:
        offsets.append(size)
        size += 16 if value.type.name == "complex" else 8
    return offsets, size


@rule("tape.new")
def _new(e: Emitter, op: Operation) -> Term:
    return e.call("qjit_tape_new", "ptr")


@rule("tape.free")
def _free(e: Emitter, op: Operation) -> None:
    e.call("qjit_tape_free", "void", *op.operands)


@rule("tape.push")
def _push(e: Emitter, op: Operation) -> None:
    tape, values = e[op.operands[0]], op.operands[1:]
    offsets, size = _layout(values)
    top = access.load_term(tape, "i64", _TOP)
    raised = top + size
    with rarely(raised > access.load_term(tape, "i64", _CAPACITY)):
        e.call("qjit_tape_grow", "void", tape, size)
    record = access.advance(access.load_term(tape, "ptr", _BASE), top)
    for value, offset in zip(values, offsets, strict=True):
        access.store(e[value], access.advance(record, offset))
    access.store(raised, tape, _TOP)


@rule("tape.pop")
def _pop(e: Emitter, op: Operation) -> list[Value]:
    tape = e[op.operands[0]]
    offsets, size = _layout(op.results)
    top, is_forwards = access.load_term(tape, "i64", _TOP), "forwards" in op.attributes
    moved = top + size if is_forwards else top - size
    access.store(moved, tape, _TOP)
    record = access.advance(access.load_term(tape, "ptr", _BASE), top if is_forwards else moved)
    return [
        access.load(access.advance(record, offset), result.type)
        for result, offset in zip(op.results, offsets, strict=True)
    ]


@rule("tape.position")
def _position(e: Emitter, op: Operation) -> Term:
    return access.load_term(e[op.operands[0]], "i64", _TOP)


@rule("tape.rewind")
def _rewind(e: Emitter, op: Operation) -> None:
    tape, position = op.operands
    access.store(e[position], e[tape], _TOP)


@rule("tape.copy")
def _copy(e: Emitter, op: Operation) -> Term:
    tape, buffer = op.operands
    return e.call("qjit_tape_copy", "ptr", tape, buffer, bytes_of(buffer))


@rule("tape.keep")
def _keep(e: Emitter, op: Operation) -> None:
    tape, kept = op.operands
    if is_buffer(kept):
        e.call("qjit_tape_keep", "void", tape, kept)
        return
    destructor = _DESTRUCTORS[kept.type.name]
    e.unit.imports[destructor] = None
    e.unit.declare(destructor, "void", ["ptr", "ptr"], "nounwind")
    e.call("qjit_tape_keep_object", "void", tape, kept, e.pointer(f"@{destructor}"))


@rule("tape.share")
def _share(e: Emitter, op: Operation) -> None:
    e.call("qjit_tape_share", "void", *op.operands)

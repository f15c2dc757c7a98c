"""Rules for the `tape` dialect. Pushes and pops are inlined; the runtime does the rest."""

from collections.abc import Sequence

from xdsl.ir import Operation, SSAValue

from qjit_passes.dialects.quantum import REGISTER
from qjit_passes.ir.types import is_buffer
from qjit_passes.ops import Tape
from qjit_passes.targets.llvm import access
from qjit_passes.targets.llvm.emitter import Emitter, rule
from qjit_passes.targets.llvm.flow import rarely
from qjit_passes.targets.llvm.quantum import function_of
from qjit_passes.targets.llvm.terms import Term, Value, parts, with_sizes

_BASE, _TOP, _CAPACITY = range(3)  # the first fields of the runtime's tape


def _layout(values: Sequence[SSAValue]) -> tuple[list[int], int]:
    """The offset of each value in a record, and the record's size."""
    offsets, size = [], 0
    for value in values:
        offsets.append(size)
        size += access.record_bytes(value.type)
    return offsets, size


@rule(Tape.NEW)
def _new(e: Emitter, op: Operation) -> Term:
    return e.call("qjit_tape_new", "ptr")


@rule(Tape.FREE)
def _free(e: Emitter, op: Operation) -> None:
    e.call("qjit_tape_free", "void", *op.operands)


@rule(Tape.PUSH)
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


@rule(Tape.POP)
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


@rule(Tape.POSITION)
def _position(e: Emitter, op: Operation) -> Term:
    return access.load_term(e[op.operands[0]], "i64", _TOP)


@rule(Tape.REWIND)
def _rewind(e: Emitter, op: Operation) -> None:
    tape, position = op.operands
    access.store(e[position], e[tape], _TOP)


@rule(Tape.COPY)
def _copy(e: Emitter, op: Operation) -> Term:
    tape, buffer = op.operands
    copy = e.call("qjit_tape_copy", "ptr", tape, buffer, e.bytes(buffer))
    return with_sizes(copy, parts(e[buffer])[1:])


@rule(Tape.KEEP)
def _keep(e: Emitter, op: Operation) -> None:
    tape, kept = op.operands
    if is_buffer(kept):
        e.call("qjit_tape_keep", "void", tape, kept)
        return
    if kept.type == REGISTER:
        destructor = function_of(e, kept, "free")
    else:
        e.unit.imports["qjit_tape_free"] = None
        e.unit.declare("qjit_tape_free", "void", ["ptr", "ptr"], "nounwind")
        destructor = e.pointer("@qjit_tape_free")
    e.call("qjit_tape_keep_object", "void", tape, kept, destructor)


@rule(Tape.SHARE)
def _share(e: Emitter, op: Operation) -> None:
    e.call("qjit_tape_share", "void", *op.operands)

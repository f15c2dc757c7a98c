"""Rules for `memref` and `memory`. A buffer is the address of its first element."""

from xdsl.ir import Operation, SSAValue

from qjit_passes.ir.attributes import attribute, constant_value
from qjit_passes.ir.types import bytes_of, element_of
from qjit_passes.ops import Linalg, Memory, MemRef
from qjit_passes.targets.llvm import access
from qjit_passes.targets.llvm.emitter import Emitter, rule
from qjit_passes.targets.llvm.kernels import copy_strided
from qjit_passes.targets.llvm.scalars import enter_formulas
from qjit_passes.targets.llvm.terms import Term, Value, with_sizes

enter_formulas(
    {
        **dict.fromkeys((Memory.ADDRESS, Memory.AT), lambda base: base.address),
        Memory.RESHAPE: lambda base, *sizes: with_sizes(base, sizes),
        Memory.OFFSET: access.advance,
        Memory.SAME: Term.equals,
    }
)


def _is_needed(buffer: SSAValue) -> bool:
    """False for a buffer that only gives a generic its extent, however large that is."""
    return any(
        use.operation.name != MemRef.DEALLOC
        and (
            use.operation.name != Linalg.GENERIC
            or use.index >= attribute(use.operation, "operandSegmentSizes")[0]
            or use.operation.regions[0].block.args[use.index].first_use is not None
        )
        for use in buffer.uses
    )


@rule(MemRef.ALLOC)
def _alloc(e: Emitter, op: Operation) -> Term:
    (buffer,) = op.results
    e[buffer] = with_sizes(e.pointer(), [e[size] for size in op.operands])
    return e.allocate(buffer, e.shape(buffer)) if _is_needed(buffer) else e[buffer]


@rule(MemRef.DIM)
def _dim(e: Emitter, op: Operation) -> Term:
    return e.integer(e.shape(op.operands[0])[constant_value(op.operands[1])])


@rule(MemRef.DEALLOC)
def _dealloc(e: Emitter, op: Operation) -> None:
    address = e[op.operands[0]]
    if address.text != "null" and address.text not in e.off_heap:
        e.call("qjit_free", "void", address)


@rule(Memory.CONSTANT)
def _constant(e: Emitter, op: Operation) -> Term:
    return e.constant(attribute(op, "value"))


@rule(Memory.ZEROS)
def _zeros(e: Emitter, op: Operation) -> Term:
    (buffer,) = op.results
    sizes = [e[size] for size in op.operands]
    e[buffer] = with_sizes(e.pointer(), sizes)
    if not _is_needed(buffer):
        return e[buffer]
    if sizes:
        return with_sizes(e.call("qjit_zeros", "ptr", e.bytes(buffer)), sizes)
    return e.pointer(e.unit.zeros(bytes_of(buffer)))


@rule(Memory.MASK)
def _mask(e: Emitter, op: Operation) -> Term:
    pointer, bits = (e[operand] for operand in op.operands)
    return e.pointer(e.assign(f"call ptr @llvm.ptrmask({pointer}, {bits})"))


def _position(e: Emitter, buffer: SSAValue, indices: list[SSAValue]) -> Term:
    strides = access.row_major(e.shape(buffer))
    return access.position(e[buffer], [e[index] for index in indices], strides)


@rule(MemRef.LOAD)
def _load(e: Emitter, op: Operation) -> Value:
    buffer, *indices = op.operands
    return access.load(e[buffer], op.results[0].type, _position(e, buffer, indices))


@rule(MemRef.STORE)
def _store(e: Emitter, op: Operation) -> None:
    value, buffer, *indices = op.operands
    access.store(e[value], e[buffer], _position(e, buffer, indices))


@rule(MemRef.COPY)
def _copy(e: Emitter, op: Operation) -> None:
    source, destination = op.operands
    access.copy(e[source], e[destination], e.bytes(source))


@rule(Memory.WRITE_SLICE)
def _write_slice(e: Emitter, op: Operation) -> None:
    source, destination, *offsets = op.operands
    shape, element = e.shape(source), element_of(source)
    steps = zip(attribute(op, "strides"), access.row_major(e.shape(destination)), strict=True)
    axes = [*zip(shape, access.row_major(shape), (a * b for a, b in steps), strict=True)]
    start = access.advance(e[destination], _position(e, destination, offsets) * bytes_of(element))
    copy_strided(e, op, e[source], start, element, axes)

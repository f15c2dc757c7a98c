"""Rules for `memref` and `memory`. A buffer is the address of its first element."""

from xdsl.ir import Operation, SSAValue

from qjit_passes.ir.attributes import attribute
from qjit_passes.ir.types import bytes_of, element_of, shape_of, size_of
from qjit_passes.llvm import access, flow
from qjit_passes.llvm.emitter import Emitter, rule
from qjit_passes.llvm.scalars import enter_formulas
from qjit_passes.llvm.terms import Term, Value

_SHORTEST_COPY = 4  # shorter rows are moved an element at a time

enter_formulas(
    {
        **dict.fromkeys(("memory.reshape", "memory.address", "memory.at"), lambda base: base),
        "memory.offset": access.advance,
        "memory.same": Term.equals,
    }
)


def _is_needed(buffer: SSAValue) -> bool:
    """False for a buffer that only gives a generic its extent, however large that is."""
    return any(
        use.operation.name != "memref.dealloc"
        and (
            use.operation.name != "linalg.generic"
            or use.index >= attribute(use.operation, "operandSegmentSizes")[0]
            or use.operation.regions[0].block.args[use.index].first_use is not None
        )
        for use in buffer.uses
    )


@rule("memref.alloc")
def _alloc(e: Emitter, op: Operation) -> Term:
    (buffer,) = op.results
    return e.allocate(buffer) if _is_needed(buffer) else e.pointer()


@rule("memref.dealloc")
def _dealloc(e: Emitter, op: Operation) -> None:
    address = e[op.operands[0]]
    if address.text != "null" and address.text not in e.off_heap:
        e.call("qjit_free", "void", address)


@rule("memory.constant")
def _constant(e: Emitter, op: Operation) -> Term:
    return e.constant(attribute(op, "value"))


@rule("memory.zeros")
def _zeros(e: Emitter, op: Operation) -> Term:
    (buffer,) = op.results
    return e.pointer(e.unit.zeros(bytes_of(buffer))) if _is_needed(buffer) else e.pointer()


@rule("memory.mask")
def _mask(e: Emitter, op: Operation) -> Term:
    pointer, bits = (e[operand] for operand in op.operands)
    return e.pointer(e.assign(f"call ptr @llvm.ptrmask({pointer}, {bits})"))


def _position(e: Emitter, buffer: SSAValue, indices: list[SSAValue]) -> Term:
    strides = access.row_major(shape_of(buffer))
    return access.position(e[buffer], [e[index] for index in indices], strides)


@rule("memref.load")
def _load(e: Emitter, op: Operation) -> Value:
    buffer, *indices = op.operands
    return access.load(e[buffer], op.results[0].type, _position(e, buffer, indices))


@rule("memref.store")
def _store(e: Emitter, op: Operation) -> None:
    value, buffer, *indices = op.operands
    access.store(e[value], e[buffer], _position(e, buffer, indices))


@rule("memref.copy")
def _copy(e: Emitter, op: Operation) -> None:
    source, destination = op.operands
    access.copy(e[source], e[destination], bytes_of(source))


@rule("memory.write_slice")
def _write_slice(e: Emitter, op: Operation) -> None:
    source, destination, *offsets = op.operands
    if not size_of(source):
        return
    shape, element = shape_of(source), element_of(source)
    width = bytes_of(element)
    strides = zip(attribute(op, "strides"), access.row_major(shape_of(destination)), strict=True)
    axes = zip(shape, access.row_major(shape), (a * b for a, b in strides), strict=True)
    loops = [axis for axis in axes if axis[0] > 1]
    run = 1
    while loops and loops[-1][2] == run and run * loops[-1][0] >= _SHORTEST_COPY:
        run *= loops.pop()[0]

    def nest(depth: int, read: Term, write: Term) -> flow.Values:
        if depth < len(loops):
            count, read_step, write_step = loops[depth]
            flow.counted(
                e, count, (), lambda i: nest(depth + 1, read + i * read_step, write + i * write_step)
            )
        elif run == 1:
            access.store(access.load(e[source], element, read), e[destination], write)
        else:
            start = access.advance(e[source], read * width)
            access.copy(start, access.advance(e[destination], write * width), run * width)
        return ()

    nest(0, e.integer(0), _position(e, destination, offsets))

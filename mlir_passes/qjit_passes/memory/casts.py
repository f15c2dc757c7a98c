"""The `rewrite-casts` stage: no pointer passes through an integer.

Type analysis cannot tell what an integer is once it has been both an address and a number. So each
integer that comes from an address gets a twin of pointer type, and what is done to the integer is
done to the twin:

    %i = llvm.ptrtoint %p                     %q = memory.offset %p, %c63
    %j = arith.addi %i, %c63                  %r = memory.mask %q, %c-64
    %k = arith.andi %j, %c-64
    %r = llvm.inttoptr %k

A comparison of two addresses becomes `memory.same`, and a buffer that holds only addresses becomes
a buffer of pointers. An address with any other use stays an integer, for type analysis to report.
"""

from collections.abc import Callable

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from qjit_passes.ir.attributes import attribute
from qjit_passes.ir.builder import Builder
from qjit_passes.ir.module import Functions, erase, maker, replace, set_type, walk
from qjit_passes.ir.scalar import INTEGER_PREDICATES, Scalar
from qjit_passes.ir.types import I1, I64, memref_type, pointer_type, shape_of
from qjit_passes.ops import Arith, Llvm, Memory, MemRef

TO_INTEGER = frozenset({Llvm.PTRTOINT, MemRef.EXTRACT_ALIGNED_POINTER_AS_INDEX})


class _Rewriter:
    def __init__(self, function: FuncOp) -> None:
        self.b = Builder(function, on_buffers=True)
        self.pointers: dict[SSAValue, SSAValue] = {}
        """For an integer, the pointer that it is the address of."""
        self.retyped: set[SSAValue] = set()

    def displace(self, op: Operation, name: str, negate: bool = False) -> SSAValue | None:
        """An op on one address and one number."""
        address, number = op.operands
        if number in self.pointers and not negate:
            address, number = number, address
        if address not in self.pointers or number in self.pointers:
            return None
        amount = Scalar(self.b, self.b.i64(number))
        operands = [self.pointers[address], (-amount if negate else amount).value]
        return self.b.value(name, operands, pointer_type())

    def compare(self, op: Operation) -> None:
        predicate = INTEGER_PREDICATES[attribute(op, "predicate")]
        if predicate in ("eq", "ne") and all(value in self.pointers for value in op.operands):
            same = self.b.value(Memory.SAME, [self.pointers[v] for v in op.operands], I1)
            replace(op, [same if predicate == "eq" else (~Scalar(self.b, same)).value])

    def to_pointer(self, op: Operation) -> None:
        if op.operands[0] in self.pointers:
            replace(op, [self.pointers[op.operands[0]]])

    def store(self, op: Operation) -> None:
        value, buffer = op.operands[:2]
        if value in self.pointers and (buffer in self.retyped or _holds_addresses(buffer)):
            self.retyped.add(buffer)
            set_type(buffer, memref_type(shape_of(buffer), pointer_type()))
            op.operands[0] = self.pointers[value]

    def load(self, op: Operation) -> SSAValue | None:
        buffer, *indices = op.operands
        return self.b.load(buffer, indices) if buffer in self.retyped else None


# Each row may return the twin of the op's result.
_RULES: dict[str, Callable[[_Rewriter, Operation], SSAValue | None]] = {
    Llvm.PTRTOINT: lambda r, op: op.operands[0],
    MemRef.EXTRACT_ALIGNED_POINTER_AS_INDEX: lambda r, op: r.b.value(
        Memory.ADDRESS, op.operands, pointer_type()
    ),
    Arith.INDEX_CAST: lambda r, op: r.pointers.get(op.operands[0]),
    Arith.ADDI: lambda r, op: r.displace(op, Memory.OFFSET),
    Arith.SUBI: lambda r, op: r.displace(op, Memory.OFFSET, negate=True),
    Arith.ANDI: lambda r, op: r.displace(op, Memory.MASK),
    Arith.CMPI: _Rewriter.compare,
    Llvm.INTTOPTR: _Rewriter.to_pointer,
    MemRef.STORE: _Rewriter.store,
    MemRef.LOAD: _Rewriter.load,
}


def _is_address(value: SSAValue) -> bool:
    op = value.owner
    if not isinstance(op, Operation):
        return False
    return op.name in TO_INTEGER or (op.name == Arith.INDEX_CAST and _is_address(op.operands[0]))


def _is_only_compared(value: SSAValue) -> bool:
    return all(
        use.operation.name == Llvm.INTTOPTR
        or (use.operation.name == Arith.CMPI and attribute(use.operation, "predicate") < 2)
        or (use.operation.name == Arith.INDEX_CAST and _is_only_compared(use.operation.results[0]))
        for use in value.uses
    )


def _holds_addresses(buffer: SSAValue) -> bool:
    """Whether a buffer is local, and all that goes in or comes out is used as an address."""

    def fits(op: Operation) -> bool:
        if op.name == MemRef.STORE:
            return _is_address(op.operands[0])
        if op.name == MemRef.LOAD:
            return _is_only_compared(op.results[0])
        return op.name == MemRef.DEALLOC

    is_local = maker(buffer, MemRef.ALLOC) is not None
    return is_local and all(fits(use.operation) for use in buffer.uses)


def rewrite_casts_in(function: FuncOp) -> None:
    ops = walk(function.body.block)
    if not any(op.name in TO_INTEGER for op in ops):
        return
    rewriter = _Rewriter(function)
    for op in ops:
        if op.name in _RULES:
            with rewriter.b.before(op):
                twin = _RULES[op.name](rewriter, op)
            if twin is not None:
                rewriter.pointers[op.results[0]] = twin
    for address in reversed(rewriter.pointers):
        assert isinstance(address.owner, Operation)
        if address.first_use is None:
            erase(address.owner)
        elif address.owner.name == MemRef.LOAD:  # compared with something that is no address
            with rewriter.b.before(address.owner):
                number = rewriter.b.value(Llvm.PTRTOINT, [rewriter.pointers[address]], I64)
                replace(
                    address.owner, [number if address.type == I64 else rewriter.b.index(number)]
                )


def rewrite_casts(module: ModuleOp) -> None:
    for function in Functions(module):
        rewrite_casts_in(function)

"""LLVM code for the `mpi` dialect: each op is one call of the runtime."""

import numpy as np
from xdsl.ir import Operation

from qjit_passes.dialects.mpi import MESSAGES
from qjit_passes.ir.attributes import attribute
from qjit_passes.ir.types import bytes_of, size_of
from qjit_passes.ops import Mpi
from qjit_passes.targets.llvm import access
from qjit_passes.targets.llvm.emitter import Emitter, rule
from qjit_passes.targets.llvm.terms import Term
from qjit_runtime.mpi.binding import DATATYPES, SUM

OPERANDS_OF_A_SUM = {Mpi.ALLREDUCE: 2, Mpi.REDUCE: 3}
"""With one more, the reduction is that operand."""


def _symbol(op: Operation) -> str:
    return f"qjit_{op.name.replace('.', '_')}"


@rule(*MESSAGES)
def _message(e: Emitter, op: Operation) -> None:
    given, comm, *options = op.operands
    reduction = [SUM] if OPERANDS_OF_A_SUM.get(op.name) == len(op.operands) else []
    datatype = DATATYPES.index(np.dtype(attribute(op, "dtype")))
    count, site = min(size_of(given), size_of(op.results[0])), e.site(op, op.name)
    with e.addresses([given], op.results) as buffers:
        e.call(_symbol(op), "void", comm, datatype, count, *buffers, *options, *reduction, site)


@rule(Mpi.SHARED_ARGUMENT, Mpi.SHARED_RESULT)
def _shared(e: Emitter, op: Operation) -> None:
    with e.addresses(op.operands[:1], op.results) as (given, result):
        access.copy(given, result, bytes_of(op.results[0]))


@rule(Mpi.BARRIER, Mpi.RESEED, Mpi.RANK)
def _plain(e: Emitter, op: Operation) -> Term | None:
    returned = e.call(
        _symbol(op), "i64" if op.results else "void", *op.operands, e.site(op, op.name)
    )
    return returned if op.results else None

"""Derivative rules of the `mpi` dialect.

Seen over all ranks, each message is a linear map. Its tangent is the same message, and its reverse
is the transposed one, so every rank gets the gradient of the sum of all ranks' results. What is
constant on one rank may vary on another, so the rules run whether or not anything is active here,
and send zeros if need be.

The front end writes reductions other than the sum as a gather followed by ordinary code.
"""

from collections.abc import Callable

from xdsl.ir import Operation, SSAValue

from qjit_passes.autodiff.analysis.activity import ALWAYS
from qjit_passes.autodiff.arrays import new_zeros
from qjit_passes.autodiff.forward import engine as forward
from qjit_passes.autodiff.forward.engine import Tangents
from qjit_passes.autodiff.refusals import refusal
from qjit_passes.autodiff.reverse import engine as reverse
from qjit_passes.autodiff.reverse.engine import Sweep
from qjit_passes.dialects.mpi import MESSAGES
from qjit_passes.ir.attributes import attribute
from qjit_passes.ir.builder import Builder, Values
from qjit_passes.ir.generic import generic, whole
from qjit_passes.ir.scalar import Scalar
from qjit_passes.ir.types import is_buffer, is_inexact, shape_of
from qjit_passes.mpi.emit import OPERANDS_OF_A_SUM
from qjit_passes.ops import Mpi

_TRANSPOSES = {
    Mpi.ALLREDUCE: Mpi.ALLREDUCE,
    Mpi.REDUCE: Mpi.BCAST,
    Mpi.BCAST: Mpi.REDUCE,
    Mpi.ALLGATHER: Mpi.REDUCE_SCATTER,
    Mpi.REDUCE_SCATTER: Mpi.ALLGATHER,
    Mpi.GATHER: Mpi.SCATTER,
    Mpi.SCATTER: Mpi.GATHER,
    Mpi.SENDRECV: Mpi.SENDRECV,
}
_SHARED = (Mpi.SHARED_ARGUMENT, Mpi.SHARED_RESULT)

ALWAYS.update(MESSAGES, [Mpi.SHARED_RESULT])


def _is_linear(op: Operation, is_active: Callable[[SSAValue], bool]) -> bool:
    """False if the result is a constant. A reduction that cannot be seen into is refused."""
    if len(op.operands) <= OPERANDS_OF_A_SUM.get(op.name, len(op.operands)):
        return is_inexact(op.operands[0])
    if is_active(op.operands[0]):
        raise refusal(
            op,
            "A reduction made by mpi4py's Op.Create cannot be differentiated; "
            "write it as qjit.mpi.Op(lambda a, b: ...) instead",
        )
    return False


@forward.rule(*MESSAGES)
def _send_tangent(t: Tangents, op: Operation) -> None:
    given, result = op.operands[0], op.results[0]
    if _is_linear(op, t.is_active):
        operands = [t.of(given), *op.operands[1:]]
        with t.after(op):
            t.set_new(result, t.b.value(op.name, operands, result.type, **op.attributes))
    elif t.is_active(result):
        t.set(result, new_zeros(t.b, result.type))


@reverse.rule(*MESSAGES)
def _send_back(s: Sweep, op: Operation) -> None:
    if not _is_linear(op, s.is_active):
        return
    given, (comm, *partners) = op.operands[0], map(s.primal, op.operands[1:])
    operands = [s.cotangent(op.results[0]), comm, *reversed(partners)]
    s.add(given, s.b.value(_TRANSPOSES[op.name], operands, given.type, **op.attributes))


def _mean(b: Builder, op: Operation, value: SSAValue, comm: SSAValue) -> SSAValue:
    """A scalar or a new buffer. The mean over ranks is its own transpose."""

    def divide(x: SSAValue) -> Values:
        return [(Scalar(b, x) * (1 / attribute(op, "ranks"))).value]

    total = b.value(Mpi.ALLREDUCE, [value, comm], value.type, dtype=op.attributes["dtype"])
    if not is_buffer(total):
        return divide(total)[0]
    generic(b, shape_of(total), [], [whole(total)], divide)
    return total


@forward.rule(*_SHARED)
def _average_tangent(t: Tangents, op: Operation) -> None:
    given, comm = op.operands
    t.set_new(op.results[0], _mean(t.b, op, t.of(given), comm))


@reverse.rule(*_SHARED)
def _average_cotangent(s: Sweep, op: Operation) -> None:
    given, comm = op.operands
    s.add(given, _mean(s.b, op, s.cotangent(op.results[0]), s.primal(comm)))

"""The `mpi` dialect: communication between ranks.

Every op is observable, so none is dropped, merged or moved past another. Communicators and
reductions are `i64` operands: having no floating-point type, they are never active. An op that
moves data takes it first, as a scalar or an array, with its NumPy `dtype` as an attribute, and
gives zeros to a rank that receives nothing.
"""

from xdsl.ir import Operation

from qjit_passes.dialects.define import define
from qjit_passes.ir.effects import ALL, Effects
from qjit_passes.ir.types import is_inexact
from qjit_passes.ops import Mpi

_MOVES = Effects(reads=ALL, allocates=ALL, observable=True)
_OBSERVABLE = Effects(observable=True)

MESSAGES = {
    Mpi.ALLREDUCE: (", reduction: i64?", "Reduced over the ranks; by default, summed."),
    Mpi.REDUCE: (", root: i64, reduction: i64?", "The same, on the root."),
    Mpi.BCAST: (", root: i64", "The root's."),
    Mpi.ALLGATHER: ("", "Each rank's as a row. `replicated`: all ranks have the arguments."),
    Mpi.REDUCE_SCATTER: ("", "This rank's row, summed over the ranks."),
    Mpi.GATHER: (", root: i64", "Each rank's as a row, on the root."),
    Mpi.SCATTER: (", root: i64", "This rank's row of the root's."),
    Mpi.SENDRECV: (", dest: i64, source: i64", "That of `source`."),
}
for _name, (_more, _meaning) in MESSAGES.items():
    _signature = f"(data, comm: i64{_more}) -> data"
    define(_name, _signature, _meaning, _MOVES, {"dtype": str}, {"replicated": bool})

for _name, _meaning in {
    Mpi.SHARED_ARGUMENT: """The data, which is the same on all `ranks`, and so is their mean. It
    is differentiated as that mean, and costs no message otherwise.""",
    Mpi.SHARED_RESULT: "The same, for a value that only some of the ranks may go on to use.",
}.items():
    define(_name, "(data, comm: i64) -> data", _meaning, _MOVES, {"dtype": str, "ranks": int})
define(Mpi.BARRIER, "(comm: i64)", "Waits for all ranks.", _OBSERVABLE)
define(Mpi.RANK, "(comm: i64) -> i64", "This process's number.", _OBSERVABLE)
define(Mpi.RESEED, "(comm: i64)", "Makes the ranks draw different random numbers.", _OBSERVABLE)


def couples_ranks(op: Operation) -> bool:
    """Whether an op lets one rank's results vary with another's arguments."""
    return op.name in MESSAGES and is_inexact(op.operands[0]) and "replicated" not in op.attributes

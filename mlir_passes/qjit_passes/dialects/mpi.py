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

_MOVES = Effects(reads=ALL, allocates=ALL, observable=True)
_OBSERVABLE = Effects(observable=True)

MESSAGES = {
    "mpi.allreduce": "(x, comm, reduction?) -> x reduced over the ranks; by default, summed.",
    "mpi.reduce": "(x, comm, root, reduction?) -> the same, on the root.",
    "mpi.bcast": "(x, comm, root) -> the root's x.",
    "mpi.allgather": """(x, comm) -> rows: each rank's x. Optional: `replicated`, if the ranks are
    sharing out the work on arguments that they all have.""",
    "mpi.reduce_scatter": "(rows, comm) -> this rank's row, summed over the ranks.",
    "mpi.gather": "(x, comm, root) -> rows: each rank's x, on the root.",
    "mpi.scatter": "(rows, comm, root) -> this rank's row of the root's.",
    "mpi.sendrecv": "(x, comm, dest, source) -> the x of `source`.",
}
for _name, _meaning in MESSAGES.items():
    define(_name, _meaning, _MOVES, ("dtype",))

define(
    "mpi.shared_argument",
    """(x, comm) -> x, which is the same on all `ranks`, and so is their mean. It is differentiated
    as that mean, and costs no message otherwise.""",
    _MOVES,
    ("dtype", "ranks"),
)
define(
    "mpi.shared_result",
    "(x, comm) -> x: the same, for a value that only some of the ranks may go on to use.",
    _MOVES,
    ("dtype", "ranks"),
)
define("mpi.barrier", "(comm): waits for all ranks.", _OBSERVABLE)
define("mpi.rank", "(comm) -> i64.", _OBSERVABLE)
define("mpi.reseed", "(comm): makes the ranks draw different random numbers.", _OBSERVABLE)


def couples_ranks(op: Operation) -> bool:
    """Whether an op lets one rank's results vary with another's arguments."""
    return op.name in MESSAGES and is_inexact(op.operands[0]) and "replicated" not in op.attributes

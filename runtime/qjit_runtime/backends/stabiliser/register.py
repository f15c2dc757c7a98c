"""A register's life, its branches, and the derivatives that it has not."""

from qjit_runtime.backends.interface import Backend
from qjit_runtime.backends.stabiliser.records import Register
from qjit_runtime.core.allocator import qjit_alloc, qjit_free
from qjit_runtime.core.context import Context
from qjit_runtime.core.failure import fail
from qjit_runtime.core.random import random_bits
from qjit_runtime.kernel import Ptr, export, variable
from qjit_runtime.kernel import intrinsics as k

_BACKEND: Ptr[Backend] = variable("qjit_stabiliser_backend", Backend)
_NO_DERIVATIVES = (
    "the stabiliser method has no derivatives; use qjit.grad inside qjit, or set `method`"
)


@export
def qjit_stabiliser_new(
    ctx: Context, qubits: int, method: int, order: int, recorded: int, difference: float, site: int
) -> Register:
    if order or recorded:
        fail(ctx, ValueError, site, _NO_DERIVATIVES)
    sim = k.cast(Register, qjit_alloc(ctx, k.sizeof(Register)))
    k.clear(sim)
    sim.backend, sim.ctx, sim.site = _BACKEND[0], ctx, site
    sim.arena.open(ctx)
    for tableau in (sim.tableau, sim.copy):
        tableau.qubits, tableau.words = qubits, (qubits + 63) // 64
    sim.tableau.rows = qjit_alloc(ctx, 8 * sim.tableau.size())
    sim.tableau.reset()
    return sim


@export
def qjit_frames_new(
    ctx: Context, qubits: int, method: int, order: int, recorded: int, difference: float, site: int
) -> Register:
    sim = qjit_stabiliser_new(ctx, qubits, method, order, recorded, difference, site)
    sim.has_frames, sim.seed = True, random_bits(ctx)
    return sim


@export
def qjit_stabiliser_free(ctx: Context, sim: Register) -> None:
    sim.arena.close()
    for memory in (sim.tableau.rows, sim.copy.rows, sim.log.memory, sim.walk.forks.memory, sim):
        if memory:
            qjit_free(ctx, k.cast(Ptr, memory))


@export
def qjit_stabiliser_split(ctx: Context, sim: Register, shots: int, may_reweigh: int) -> None:
    sim.walk.open(shots)


@export
def qjit_stabiliser_weight(ctx: Context, sim: Register) -> float:
    return sim.walk.weight()


@export
def qjit_stabiliser_next(ctx: Context, sim: Register) -> int:
    sim.tableau.reset()
    return sim.walk.advance(ctx, sim.site)


@export
def qjit_stabiliser_unreachable(ctx: Context, sim: Register) -> None:
    """Stands for the calls that could follow only one that has been refused."""
    fail(ctx, ValueError, sim.site, _NO_DERIVATIVES)

"""A register's life, and the checks on its wires."""

import resource

from qjit_runtime.backends.interface import Backend, refuse_in_scope, refuse_wire
from qjit_runtime.backends.statevector.kernels.paulis import fewest_qubits
from qjit_runtime.backends.statevector.records import ADJOINT, MOST_ORDER, Register
from qjit_runtime.backends.statevector.timeline import (
    drop_states,
    release,
    start_again,
    state_bytes,
)
from qjit_runtime.core.allocator import qjit_alloc, qjit_free
from qjit_runtime.core.context import Context, process
from qjit_runtime.core.failure import fail
from qjit_runtime.kernel import Ptr, Real, attributes, export, extern, i32, inline, kernel
from qjit_runtime.kernel import intrinsics as k
from qjit_runtime.kernel.functions import variable

_SMALL_BYTES = 2**24
_PARKED_BYTES = 2**25

_BACKEND: Ptr[Backend] = variable("qjit_sim_backend", Backend)


@extern
def getrlimit(resource: i32, limits: Ptr[int]) -> i32: ...  # type: ignore[empty-body]


@inline
def _check_memory(ctx: Context, qubits: int, bits: int, states: int, site: int) -> None:
    needed = 2 * k.sizeof(Real) * states * k.reinterpret(min(1023 + bits, 2047) << 52)
    if needed < _SMALL_BYTES:
        return
    available, limits = process[0].memory_limit, k.stack(int, 2)
    if getrlimit(resource.RLIMIT_AS, limits) == 0 and limits[0] > 0:
        available = min(available, limits[0])
    available -= ctx.heap.live_bytes
    if needed > available:
        message = "{:,} qubits need {:size} of memory, and at most {:size} are available"
        fail(ctx, MemoryError, site, message, qubits, needed, available)


@export
def qjit_sim_new(
    ctx: Context, qubits: int, method: int, order: int, recorded: int, difference: float, site: int
) -> Register:
    return qjit_sim_open(ctx, qubits, qubits, method, order, recorded, difference, site)


@export
def qjit_sim_open(
    ctx: Context,
    qubits: int,
    bits: int,
    method: int,
    order: int,
    recorded: int,
    difference: float,
    site: int,
) -> Register:
    """An index has so many `bits`. There is no state until something needs one."""
    if order > MOST_ORDER:
        message = "a QNode has derivatives up to order {}, not {}"
        fail(ctx, ValueError, site, message, MOST_ORDER + recorded, order + recorded)
    copies = 1 << order if method == ADJOINT else 1
    keeps_log = recorded != 0 or (method != ADJOINT and order > 0)
    _check_memory(ctx, qubits, bits, copies * (2 if keeps_log else 1), site)
    sim = k.cast(Register, qjit_alloc(ctx, k.sizeof(Register)))
    k.clear(sim)
    sim.backend = _BACKEND[0]
    sim.ctx, sim.qubits, sim.method, sim.order, sim.site = ctx, qubits, method, order, site
    sim.recorded, sim.keeps_log, sim.difference = recorded != 0, keeps_log, difference
    sim.bits = max(bits, fewest_qubits())
    sim.copies, sim.stride = copies, 2 << sim.bits
    sim.arena.open(ctx)
    start_again(sim)
    return sim


@export
def qjit_sim_free(ctx: Context, sim: Register) -> None:
    if sim.partition:
        sim.partition.close(sim.address())
    sim.arena.close()
    for depth in range(sim.walk.count):
        release(sim, sim.walk.at(depth).snapshot)
    for memory in (sim.ket, sim.bra, sim.gradients, sim.fused.memory, sim.walk.forks.memory):
        release(sim, memory)
    qjit_free(ctx, sim.address())


@export
def qjit_sim_park(ctx: Context, sim: Register) -> None:
    """A batch of recorded registers must not hold a state each. One that has none runs again."""
    is_crowded = ctx.heap.live_bytes - state_bytes(sim) > _PARKED_BYTES
    if sim.partition:
        is_crowded = sim.partition.on_any_rank(sim.address(), is_crowded)
    if is_crowded:
        drop_states(sim)


@inline
def qubit_of(sim: Register, wire: int, used: int, site: int) -> int:
    """The bit of a wire, which must not be among those `used`."""
    qubit = 1 << ((sim.qubits - 1 - wire) & 63)
    if (wire < 0) | (wire >= sim.qubits) | (qubit & used != 0):
        refuse_wire(sim.ctx, wire, sim.qubits, site)
    return qubit


@attributes("noinline")
@kernel
def qubits_of(sim: Register, count: int, wires: Ptr[int], site: int) -> Ptr[int]:
    """The bits of distinct wires, last wire first, followed by the mask of them all."""
    qubits, used = sim.arena.take(int, count + 1), 0
    for j in range(count):
        qubits[count - 1 - j] = qubit_of(sim, wires[j], used | sim.control_mask, site)
        used |= qubits[count - 1 - j]
    qubits[count] = used
    return qubits


@inline
def refuse_scope(sim: Register, site: int) -> None:
    if sim.scope:
        refuse_in_scope(sim.ctx, site)

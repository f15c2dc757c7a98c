"""The functions of the interface that are not the simulator's own."""

from qjit_runtime.backends.density import readouts
from qjit_runtime.backends.density.mirror import COLUMN, ROW, mirror, spread
from qjit_runtime.backends.interface import CHANNELS, Backend, Jet, refuse_in_scope
from qjit_runtime.backends.statevector.kernels.wide import MOST_DENSE_QUBITS
from qjit_runtime.backends.statevector.linear import new_array
from qjit_runtime.backends.statevector.log import limit_log, qjit_sim_array, take_slots
from qjit_runtime.backends.statevector.records import MATRIX, STATE, Mixture, Register
from qjit_runtime.backends.statevector.register import qjit_sim_open, qubits_of
from qjit_runtime.core.context import Context
from qjit_runtime.core.failure import fail
from qjit_runtime.kernel import Ptr, export, variable
from qjit_runtime.kernel import intrinsics as k

_BACKEND: Ptr[Backend] = variable("qjit_density_backend", Backend)


@export
def qjit_density_new(
    ctx: Context, qubits: int, method: int, order: int, recorded: int, difference: float, site: int
) -> Register:
    sim = qjit_sim_open(ctx, qubits, 2 * qubits, method, order, recorded, difference, site)
    functions = mirror, readouts.diagonal, readouts.words, readouts.reduced
    hooks = k.table(k.cast(Ptr, function) for function in functions)
    sim.backend, sim.mixture = _BACKEND[0], k.cast(Mixture, hooks)
    return sim


@export
def qjit_density_channel(
    ctx: Context,
    sim: Register,
    form: int,
    count: int,
    wires: Ptr[int],
    terms: int,
    entries: Jet,
    active: int,
    site: int,
) -> None:
    if form == CHANNELS["named"]:
        return
    is_mixture = form == CHANNELS["mixture"]
    if sim.control_mask:
        refuse_in_scope(ctx, site)
    if not is_mixture and (form != CHANNELS["superoperator"] or 2 * count > MOST_DENSE_QUBITS):
        message = "a density matrix takes a channel as a superoperator, on at most {} wires"
        fail(ctx, ValueError, site, message, MOST_DENSE_QUBITS // 2)
    qubits, doubled = qubits_of(sim, count, wires, site), sim.arena.take(int, 2 * count + 1)
    for j in range(count):
        doubled[j], doubled[count + j] = spread(qubits[j], COLUMN), spread(qubits[j], ROW)
    doubled[2 * count] = spread(qubits[count], ROW + COLUMN)
    array = new_array(sim, STATE if is_mixture else MATRIX, 2 * count, doubled)
    array.is_channel = True
    op = qjit_sim_array(sim, array, entries, take_slots(sim, active, array.size))
    op.x, op.collapses = qubits[count], is_mixture or active != 0 or bool(op.deltas)
    limit_log(sim)


@export
def qjit_density_state(ctx: Context, sim: Register, result: Jet, site: int) -> None:
    fail(ctx, ValueError, site, "a mixed state has no amplitudes")

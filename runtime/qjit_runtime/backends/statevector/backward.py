"""The protocol of a backward sweep: seeds go in and derivatives come out, both in reverse order.

The steps between two measurements are swept all at once, when the first derivative among them is
asked for or the earlier measurement is seeded. Until then, seeds only gather.
"""

from qjit_runtime.backends.interface import Jet
from qjit_runtime.backends.statevector import adjoint, shifts
from qjit_runtime.backends.statevector.execute import clear
from qjit_runtime.backends.statevector.observables import DENSITY_MATRIX, add_seed
from qjit_runtime.backends.statevector.records import ADJOINT, Measurement, Register
from qjit_runtime.backends.statevector.timeline import drop_states, new_state, seek
from qjit_runtime.core.allocator import qjit_alloc
from qjit_runtime.core.context import Context
from qjit_runtime.kernel import NULL, attributes, export, inline, kernel
from qjit_runtime.kernel import intrinsics as k


@export
def qjit_sim_reverse(ctx: Context, sim: Register) -> None:
    if not sim.gradients:
        sim.gradients = qjit_alloc(ctx, k.sizeof(float) * sim.slots << sim.order)
    k.clear(sim.gradients, sim.slots << sim.order)
    sim.unread, sim.unseeded, sim.seeded = sim.slots, sim.measurements, NULL


@attributes("noinline")
@kernel
def _sweep_to_next_seed(sim: Register) -> None:
    seeded, waiting = sim.seeded, sim.unseeded
    if not seeded:
        return
    continues = waiting and waiting.origin == seeded.origin
    start = waiting.position if continues else seeded.origin
    if start < sim.swept:
        if sim.method == ADJOINT:
            adjoint.sweep(sim, seeded.origin, start, sim.swept)
        else:
            shifts.sweep(sim, seeded, start, sim.swept)
        sim.swept = start
    if not continues:
        sim.seeded = NULL


@inline
def _keep_cotangent(sim: Register, measurement: Measurement, cotangent: Jet) -> None:
    size, is_complex = measurement.size, measurement.kind >= DENSITY_MATRIX
    if not measurement.kept:
        measurement.kept = sim.arena.take(float, size << sim.order)
    measurement.cotangent = measurement.kept
    for copy in range(1 << sim.order):
        for i in range(size):
            value = cotangent[copy][i]
            measurement.kept[copy * size + i] = -value if is_complex and i & 1 else value


@inline
def _is_zero(sim: Register, measurement: Measurement, cotangent: Jet) -> bool:
    for copy in range(1 << sim.order if cotangent else 0):
        for i in range(measurement.size):
            if cotangent[copy][i] != 0:
                return False
    return True


@export
def qjit_sim_seed(ctx: Context, sim: Register, cotangent: Jet) -> None:
    _sweep_to_next_seed(sim)
    measurement = sim.unseeded
    sim.unseeded, measurement.cotangent = measurement.previous, NULL
    if sim.unread == 0 or _is_zero(sim, measurement, cotangent):
        return
    if sim.method == ADJOINT:
        if not sim.bra:
            sim.bra = new_state(sim)
        if not sim.seeded:
            clear(sim, sim.bra)
        seek(sim, measurement.origin, measurement.position)
        add_seed(sim, measurement, cotangent)
    else:
        _keep_cotangent(sim, measurement, cotangent)
    sim.seeded, sim.swept = measurement, measurement.position


@export
def qjit_sim_gradient(ctx: Context, sim: Register, count: int, result: Jet) -> None:
    _sweep_to_next_seed(sim)
    sim.unread -= count
    if sim.unread == 0:
        # The sweep is over. Its ket has rounding errors, which the next must not inherit.
        sim.seeded = NULL
        drop_states(sim)
    for copy in range(1 << sim.order if result else 0):
        for i in range(count):
            result[copy][i] = sim.gradients[copy * sim.slots + sim.unread + i]

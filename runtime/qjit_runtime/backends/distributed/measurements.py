"""Probabilities, samples and amplitudes of a split state. Every rank gets the whole result."""

from qjit_runtime.backends.distributed.arrays import Rows, copy_rows
from qjit_runtime.backends.distributed.messages import check_agreement, new_digest, total
from qjit_runtime.backends.distributed.share import share_of
from qjit_runtime.backends.statevector.algebra import Complex, read, write
from qjit_runtime.backends.statevector.execute import add_to
from qjit_runtime.backends.statevector.probabilities import marginal
from qjit_runtime.backends.statevector.records import Measurement, Register
from qjit_runtime.backends.statevector.sampling import draw_samples
from qjit_runtime.core.random import qjit_random_uniform
from qjit_runtime.kernel import Ptr, inline, kernel
from qjit_runtime.kernel import intrinsics as k
from qjit_runtime.mpi.binding import FLOAT64, INT64
from qjit_runtime.mpi.randomness import qjit_mpi_reseed


@inline
def _rows_of(sim: Register, count: int, qubits: Ptr[int], shots: int) -> Rows:
    digest, rows = new_digest(sim), k.stack(Rows)[0]
    digest.note(shots)
    for j in range(count):
        digest.note(qubits[j])
    check_agreement(sim, digest)
    rows.find(share_of(sim), count, qubits)
    return rows


@kernel
def _local_marginal(
    sim: Register, rows: Rows, ket: Ptr[float], bra: Ptr[float], values: Ptr[float], seeds: bool
) -> None:
    share, local = share_of(sim), sim.arena.zeros(Measurement)[0]
    local.count, local.bits = rows.count, rows.places
    share.narrow(sim)
    if seeds:
        marginal(sim, local, ket, bra, values, seeds=True)
    else:
        marginal(sim, local, ket, bra, values, seeds=False)
    share.widen(sim)


@kernel
def marginal_split(
    sim: Register,
    measurement: Measurement,
    ket: Ptr[float],
    bra: Ptr[float],
    values: Ptr[float],
    seeds: bool,
) -> None:
    mark, size = sim.arena.mark(), 1 << measurement.count
    rows = _rows_of(sim, measurement.count, measurement.bits, measurement.shots)
    part = sim.arena.zeros(float, 1 << rows.count)
    if seeds:
        copy_rows(rows, values, part, 1, True)
    _local_marginal(sim, rows, ket, bra, part, seeds)
    if not seeds:
        whole = sim.arena.zeros(float, size)
        copy_rows(rows, whole, part, 1, False)
        total(sim, whole, size, FLOAT64)
        add_to(values, whole, size)
    sim.arena.release(mark)


@inline
def _draw_ranks(sim: Register, shots: int, result: Ptr[int]) -> int:
    """Gives each shot to a rank, by the norm of its share. Tells how many this rank has got."""
    share, nothing = share_of(sim), k.stack(Rows)[0]
    nothing.count = nothing.places[0] = 0
    norms = sim.arena.zeros(float, share.ranks)
    _local_marginal(sim, nothing, sim.ket, sim.ket, norms + share.hooks.rank, False)
    total(sim, norms, share.ranks, FLOAT64)
    last, mine = 0, 0
    for rank in range(1, share.ranks):
        last = rank if norms[rank] > 0 else last
        norms[rank] += norms[rank - 1]
    for shot in range(shots):
        target, owner = qjit_random_uniform(sim.ctx) * norms[last], 0
        while owner < last and norms[owner] <= target:
            owner += 1
        result[shot], mine = owner, mine + (owner == share.hooks.rank)
    return mine


@kernel
def draw_samples_split(
    sim: Register, count: int, qubits: Ptr[int], shots: int, result: Ptr[int]
) -> None:
    share, mark = share_of(sim), sim.arena.mark()
    rows = _rows_of(sim, count, qubits, shots)
    mine = _draw_ranks(sim, shots, result)
    drawn = sim.arena.take(int, mine)
    qjit_mpi_reseed(sim.ctx, share.comm, sim.site)
    share.narrow(sim)
    draw_samples(sim, rows.count, rows.places, mine, drawn)
    share.widen(sim)
    for shot in range(shots):
        is_mine, result[shot] = result[shot] == share.hooks.rank, 0
        if is_mine:
            result[shot], drawn = rows.whole(drawn[0]), drawn + 1
    total(sim, result, shots, INT64)
    sim.arena.release(mark)


@kernel
def amplitudes_split(sim: Register, state: Ptr[float], values: Ptr[float], seeds: bool) -> None:
    share, count = share_of(sim), 1 << sim.qubits
    if not seeds:
        k.clear(values, 2 * count)
    for start in range(0, 1 << share.local, k.lanes()):
        first = share.index(share.base() | start)
        for lane in range(min(k.lanes(), count - first)):  # none, beyond a state that is padded
            old, value = read(state, start + lane), values + 2 * (first + lane)
            if seeds:
                write(state, start + lane, Complex(old.re + value[0], old.im - value[1]))
            else:
                value[0], value[1] = old
    if not seeds:
        total(sim, values, 2 * count, FLOAT64)

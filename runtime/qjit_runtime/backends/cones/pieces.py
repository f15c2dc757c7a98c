"""Runs each piece on a register of its own, forward for its values or also backward."""

from qjit_runtime.backends.cones.records import (
    DENSITY_MATRIX,
    PROBABILITIES,
    WORDS,
    Factor,
    Piece,
    Readout,
    Register,
)
from qjit_runtime.backends.density.register import qjit_density_new
from qjit_runtime.backends.interface import METHODS, backend_of
from qjit_runtime.backends.journal.records import NO_SLOT, jet_of, replay
from qjit_runtime.backends.letters import X
from qjit_runtime.backends.statevector.register import qjit_sim_new
from qjit_runtime.core.allocator import qjit_alloc, qjit_free
from qjit_runtime.core.context import Context
from qjit_runtime.core.interrupts import poll
from qjit_runtime.kernel import NULL, Ptr, Struct, attributes, inline, kernel
from qjit_runtime.kernel import intrinsics as k
from qjit_runtime.maps import qjit_map

WIDEST = 58
_MOST_BITS_ON_ONE_THREAD = 15
_LEAST_COST_FOR_THREADS = 2e5


class _Job(Struct):
    sim: Register
    readout: Readout
    pieces: Ptr[Ptr[Piece]]
    sweeps: bool


@inline
def _place(piece: Piece, wire: int) -> int:
    place = 0
    while piece.wires[place] != wire:
        place += 1
    return place


@inline
def _read_words(ctx: Context, job: _Job, piece: Piece, register: Ptr) -> None:
    order, count, backend = job.sim.journal.order, piece.count, backend_of(register)
    masks = k.cast(Ptr[int], qjit_alloc(ctx, 8 * count * (2 + (1 << order))))
    values, wires = k.cast(Ptr[float], masks + 2 * count), k.stack(int, WIDEST)
    for j in range(piece.width):
        wires[j] = j
    factor, jet = piece.factors, jet_of(values, count, order)
    for i in range(count):
        x, z = 0, 0
        for j in range(factor.length):
            letter, place = factor.letters[j], _place(piece, factor.letters[j].wire)
            x, z = x | (letter.pauli & X) << place, z | letter.pauli >> 1 << place
        masks[2 * i], masks[2 * i + 1] = x, z
        for copy in range(1 << order if job.sweeps else 0):
            values[copy * count + i] = factor.cotangent[copy]
        factor = factor.next
    backend.paulis(
        ctx,
        register,
        piece.width,
        wires,
        count,
        masks,
        0,
        NULL if job.sweeps else jet,
        job.readout.site,
    )
    if job.sweeps:
        backend.reverse(ctx, register)
        backend.seed(ctx, register, jet)
    factor = piece.factors
    for i in range(0 if job.sweeps else count):
        for copy in range(1 << order):
            factor.values[copy] = values[copy * count + i]
        factor = factor.next
    qjit_free(ctx, k.cast(Ptr, masks))


@inline
def _read_wires(ctx: Context, job: _Job, piece: Piece, register: Ptr) -> None:
    factor, readout, backend = piece.factors, job.readout, backend_of(register)
    wires, count, site = k.stack(int, WIDEST), factor.length, readout.site
    for j in range(count):
        wires[j] = _place(piece, factor.letters[j].wire)
    jet = jet_of(
        factor.cotangent if job.sweeps else factor.values, factor.size, job.sim.journal.order
    )
    if readout.kind == PROBABILITIES:
        backend.probs(ctx, register, count, wires, 0, NULL if job.sweeps else jet, site)
    elif readout.kind == DENSITY_MATRIX:
        backend.density_matrix(ctx, register, count, wires, NULL if job.sweeps else jet, site)
    else:
        backend.sample(
            ctx, register, count, wires, readout.shots, k.cast(Ptr[int], factor.values), site
        )
    if job.sweeps:
        backend.reverse(ctx, register)
        backend.seed(ctx, register, jet)


@kernel
def _run(ctx: Context, data: Ptr, number: int) -> None:
    job = k.cast(_Job, data)
    piece, journal, wires = job.pieces[number][0], job.sim.journal, k.stack(int, WIDEST)
    if job.sweeps and not piece.gradients:
        return
    new = qjit_density_new if job.sim.is_mixed else qjit_sim_new
    register = k.cast(
        Ptr,
        new(
            ctx, piece.width, METHODS["adjoint"], journal.order, int(job.sweeps), 0.0, journal.site
        ),
    )
    for i in range(piece.length):
        entry = journal.at(piece.entries[i])
        for j in range(entry.width()):
            wires[j] = _place(piece, entry.wires[j])
        replay(
            ctx, entry, journal.order, register, wires, int(job.sweeps and entry.slot != NO_SLOT)
        )
    if job.readout.kind == WORDS:
        _read_words(ctx, job, piece, register)
    else:
        _read_wires(ctx, job, piece, register)
    gradients = piece.gradients
    for i in range(piece.length - 1 if job.sweeps else -1, -1, -1):
        entry = journal.at(piece.entries[i])
        if entry.slot != NO_SLOT:
            backend_of(register).gradient(
                ctx, register, entry.size, jet_of(gradients, entry.size, journal.order)
            )
            gradients += entry.size << journal.order
    backend_of(register).free(ctx, register)


@inline
def _gather(sim: Register, piece: Piece, adds: bool) -> int:
    """Gives the size of a piece's derivatives, and may add them to those of the whole circuit."""
    journal, size = sim.journal, 0
    for i in range(piece.length - 1, -1, -1):
        entry = journal.at(piece.entries[i])
        for copy in range(1 << journal.order if entry.slot != NO_SLOT else 0):
            for j in range(entry.size if adds else 0):
                journal.gradients[copy * journal.slots + entry.slot + j] += piece.gradients[
                    size + j
                ]
            size += entry.size
    return size


@inline
def _has_cotangent(factor: Factor, order: int) -> bool:
    while factor:
        for i in range(factor.size << order):
            if factor.cotangent[i] != 0:
                return True
        factor = factor.next
    return False


@attributes("noinline")
@kernel
def run_pieces(sim: Register, readout: Readout, sweeps: bool) -> None:
    """Finds the factors' values, or if it `sweeps`, the derivatives that their cotangents give."""
    ctx, arena, job = sim.journal.ctx, sim.journal.arena, k.stack(_Job)[0]
    mark, piece = arena.mark(), readout.first
    job.sim, job.readout, job.sweeps, job.pieces = (
        sim,
        readout,
        sweeps,
        arena.take(Ptr[Piece], readout.pieces),
    )
    for i in range(readout.pieces):
        size = (
            _gather(sim, piece, False)
            if sweeps and _has_cotangent(piece.factors, sim.journal.order)
            else 0
        )
        piece.gradients = arena.take(float, size) if size else NULL
        job.pieces[i], piece = k.cast(Ptr[Piece], piece), piece.next
    is_small = readout.widest * (2 if sim.is_mixed else 1) <= _MOST_BITS_ON_ONE_THREAD
    if is_small and readout.pieces > 1 and readout.cost > _LEAST_COST_FOR_THREADS:
        qjit_map(ctx, _run, k.cast(Ptr, job), readout.pieces)
    else:
        for i in range(readout.pieces):
            _run(ctx, k.cast(Ptr, job), i)
            poll(ctx)
    for i in range(readout.pieces):
        if job.pieces[i][0].gradients:
            _gather(sim, job.pieces[i][0], True)
    arena.release(mark)

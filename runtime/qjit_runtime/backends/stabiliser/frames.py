"""Many shots at once. Each differs from one reference run by a Pauli word, its *frame*.

A *plane* has a bit for each shot of a batch. The frames start as random words of Z, which change no
state but make an outcome random wherever the circuit does.
"""

from collections.abc import Callable
from typing import Any

from qjit_runtime.backends.letters import Sparse, X
from qjit_runtime.backends.stabiliser.records import (
    CLIFFORD,
    MEASURE,
    NOISE,
    Op,
    Register,
    pauli_in,
)
from qjit_runtime.cliffords import FIELD, HALF
from qjit_runtime.core.allocator import qjit_alloc, qjit_free
from qjit_runtime.core.context import Context
from qjit_runtime.core.random import qjit_random_uniform, random_bits, seed_generator
from qjit_runtime.kernel import Ptr, Struct, attributes, inline, kernel
from qjit_runtime.kernel import intrinsics as k
from qjit_runtime.maps import qjit_map

PLANE = 16
BATCH = 64 * PLANE


class Sampling(Struct):
    """Measures words, which may be outcomes instead: those have wires beyond the qubits."""

    sim: Register
    words: Ptr[Sparse]
    count: int
    reference: Ptr[int]  # each word's outcome in one run
    shots: int
    seed: int
    take: Callable[[Ptr, Ptr[int], int, int], None]
    """Is given this record, a plane of outcomes for each word, the first shot, and their number."""
    result: Ptr[int]


def _load(plane: Ptr[int]) -> Any:
    return k.load_vector(plane, PLANE)


@inline
def _randomise(ctx: Context, plane: Ptr[int]) -> None:
    for i in range(PLANE):
        plane[i] = random_bits(ctx)


def _conjugate(op: Op, frames: Ptr[int]) -> None:
    planes = [frames + PLANE * (2 * op.wires[j // 2] + j % 2) for j in range(4)]
    old = [*map(_load, planes)]
    for j in (2, 3, 0, 1):  # the first qubit last, since it may be the second too
        parts = [old[i] & -(op.code >> HALF + FIELD * i + j & 1) for i in range(4)]
        k.store_vector(planes[j], parts[0] ^ parts[1] ^ parts[2] ^ parts[3])


@inline
def _add_errors(ctx: Context, op: Op, frames: Ptr[int]) -> None:
    """The distances between the shots that have one are geometric."""
    chance, last = op.chances[0], (1 << 2 * op.code) - 1
    scale, place = 1 / (k.log(1 - chance) if chance > 1e-8 else -chance), -1.0
    while True:
        place += k.floor(k.log(1 - qjit_random_uniform(ctx)) * scale) + 1
        if not place < BATCH:
            return
        shot, word, left = int(place), 1, qjit_random_uniform(ctx) * chance
        while word < last and left >= op.chances[word]:
            word, left = word + 1, left - op.chances[word]
        for j in range(op.code):
            own, pauli = frames + 2 * PLANE * op.wires[j] + (shot >> 6), pauli_in(word, op.code, j)
            own[0] ^= (pauli & X) << (shot & 63)
            own[PLANE] ^= pauli >> 1 << (shot & 63)


@inline
def _run_log(ctx: Context, sim: Register, frames: Ptr[int]) -> None:
    """After the planes of the qubits, each measurement gets an X plane: how its outcome differs."""
    record = frames + 2 * PLANE * sim.tableau.qubits
    for qubit in range(sim.tableau.qubits):
        k.clear(frames + 2 * PLANE * qubit, PLANE)
        _randomise(ctx, frames + PLANE * (2 * qubit + 1))
    for position in range(sim.length):
        op = sim.op(position)
        if op.kind == CLIFFORD:
            _conjugate(op, frames)
        elif op.kind == NOISE:
            _add_errors(ctx, op, frames)
        elif op.kind == MEASURE:
            own = frames + 2 * PLANE * op.wires[0]
            k.store_vector(record, _load(own) ^ -op.outcome)
            k.store_vector(own, _load(own) & (op.code - 1))
            _randomise(ctx, own + PLANE)
            record += 2 * PLANE


@inline
def _from_tableau(ctx: Context, sim: Register, frames: Ptr[int]) -> None:
    """Without a log: the tableau says which of the first Z's each letter anticommutes with."""
    tableau = sim.tableau
    first = frames + 2 * PLANE * tableau.qubits
    for qubit in range(tableau.qubits):
        _randomise(ctx, first + PLANE * qubit)
    for number in range(2 * tableau.qubits):
        row, total = tableau.row(number), k.splat(0, PLANE)
        for i in range(tableau.words):
            left = row[1 + i]
            while left:
                total ^= _load(first + PLANE * (64 * i + k.trailing_zeros(left)))
                left &= left - 1
        k.store_vector(frames + PLANE * (number ^ 1), total)


@kernel
def _sample_batch(ctx: Context, data: Ptr, number: int) -> None:
    job = k.cast(Sampling, data)
    sim, first = job.sim, number * BATCH
    used = 3 * sim.tableau.qubits + 2 * sim.measurements
    frames = k.cast(Ptr[int], qjit_alloc(ctx, 8 * PLANE * (used + job.count)))
    planes, own = frames + PLANE * used, k.stack(int, 4)
    k.copy(own, ctx.random, 4)
    seed_generator(ctx, job.seed + number)
    if sim.has_frames:
        _run_log(ctx, sim, frames)
    else:
        _from_tableau(ctx, sim, frames)
    k.copy(ctx.random, own, 4)
    for i in range(job.count):
        word, total = job.words[i], k.splat(-job.reference[i], PLANE)
        for j in range(word.length):
            letter = word.letters[j]
            x = frames + 2 * PLANE * letter.wire
            total ^= _load(x) & -(letter.pauli >> 1) ^ _load(x + PLANE) & -(letter.pauli & X)
        k.store_vector(planes + PLANE * i, total)
    job.take(data, planes, first, min(BATCH, job.shots - first))
    qjit_free(ctx, k.cast(Ptr, frames))


@attributes("noinline")
@kernel
def sample_in_batches(job: Sampling) -> None:
    ctx = job.sim.ctx
    job.seed = job.sim.seed if job.sim.has_frames else random_bits(ctx)
    if job.shots <= BATCH:
        _sample_batch(ctx, k.cast(Ptr, job), 0)
    else:
        qjit_map(ctx, _sample_batch, k.cast(Ptr, job), (job.shots + BATCH - 1) // BATCH)

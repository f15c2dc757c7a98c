"""Gates, noise and measurements. They act at once, unless a scope or the frames need them later."""

from itertools import accumulate

from qjit_runtime import cliffords
from qjit_runtime.backends.interface import CHANNELS, IS_ADJOINT, Header, Jet
from qjit_runtime.backends.letters import X
from qjit_runtime.backends.stabiliser.records import (
    CLIFFORD,
    MEASURE,
    NOISE,
    SCOPE,
    WIDEST_NOISE,
    Op,
    Register,
    pauli_in,
)
from qjit_runtime.backends.stabiliser.tableau import RANDOM
from qjit_runtime.backends.walk import ANY
from qjit_runtime.cliffords import CONTROLLED, HALF, NOT_CLIFFORD, clifford
from qjit_runtime.core.context import Context
from qjit_runtime.core.failure import fail
from qjit_runtime.core.random import qjit_random_uniform, random_bits
from qjit_runtime.gates import GATES, NAMES
from qjit_runtime.kernel import Ptr, attributes, export, inline, kernel
from qjit_runtime.kernel import intrinsics as k

_NOT_CLIFFORD = "this is not a Clifford gate, which the stabiliser method needs"


def _inverse(gate: int) -> int:
    return gate >> HALF | (gate & (1 << HALF) - 1) << HALF


@attributes("noinline")
@kernel
def _catch_up(sim: Register) -> None:
    for position in range(sim.applied, sim.length):
        op = sim.op(position)
        if op.kind == CLIFFORD:
            sim.tableau.apply(op.code, op.wires[0], op.wires[1])
    sim.length = sim.applied = sim.length if sim.has_frames else 0


@attributes("noinline")
@kernel
def _add(sim: Register, gate: int, a: int, b: int) -> None:
    """A gate on one qubit has that twice."""
    if sim.reversals or sim.has_frames:
        op = sim.new_op(CLIFFORD)
        op.code, op.wires[0], op.wires[1] = gate, a, b
    if not sim.reversals:
        sim.tableau.apply(gate, a, b)
        sim.applied = sim.length


@inline
def _quarter_turns(ctx: Context, angle: float, site: int) -> int:
    turns = angle / cliffords.QUARTER_TURN
    whole = k.floor(turns + 0.5)
    if not (
        abs(turns - whole) <= cliffords.TOLERANCE * max(abs(turns), 1.0) and abs(turns) < 2.0**40
    ):
        fail(
            ctx,
            ValueError,
            site,
            "the angle {} is no multiple of pi/2, which the stabiliser method needs",
            angle,
        )
    return int(whole)


@attributes("noinline")
@kernel
def _about_a_word(sim: Register, header: Header, wires: Ptr[int], turns: int) -> None:
    """A rotation about Z on the last wire, between gates that gather the word's parity there."""
    has_word, last = header.code == NAMES.index("PauliRot"), -1
    for j in range(header.wires):
        last = wires[j] if not has_word or (header.x | header.z) >> j & 1 else last
    for is_back in (False, True):
        for gathers in (is_back, not is_back):
            for j in range(header.wires):
                x, z = (header.x >> j & 1, header.z >> j & 1) if has_word else (0, 1)
                if gathers and x | z and wires[j] != last:
                    _add(sim, clifford("CNOT"), wires[j], last)
                if not gathers and x:
                    gate = clifford("RX", (3 if is_back else 1,)) if z else clifford("Hadamard")
                    _add(sim, gate, wires[j], wires[j])
        if not is_back and last >= 0:
            _add(sim, k.table(cliffords.table_of("RZ"))[turns & 3], last, last)


@inline
def _controlled(sim: Register, header: Header, wires: Ptr[int]) -> None:
    gate = k.table([clifford(CONTROLLED[x]) if x in CONTROLLED else NOT_CLIFFORD for x in NAMES])[
        header.code
    ]
    if gate == NOT_CLIFFORD or header.controls > 1:
        fail(sim.ctx, ValueError, header.site, _NOT_CLIFFORD)
    for step in k.unroll(3):
        if step == 1:
            _add(sim, gate, wires[0], wires[1])
        elif not header.values:
            _add(sim, clifford("PauliX"), wires[0], wires[0])


@export
def qjit_stabiliser_gates(
    ctx: Context,
    sim: Register,
    count: int,
    headers: Ptr[Header],
    wires: Ptr[int],
    parameters: Jet,
    active: int,
) -> None:
    tables = [*map(cliffords.table_of, NAMES)]
    starts, periods = (
        k.table(accumulate(map(len, tables), initial=0)),
        k.table(map(cliffords.period, NAMES)),
    )
    sizes, first = k.table([gate.parameters for gate in GATES.values()]), 0
    for number in range(count):
        header = headers[number]
        code, is_adjoint, site = header.code, header.flags & IS_ADJOINT != 0, header.site
        is_idle = code == NAMES.index("Identity") or (
            code == NAMES.index("GlobalPhase") and not header.controls
        )
        if not is_idle:
            sim.check(header.controls + header.wires, wires, site)
        if is_idle:
            pass
        elif header.controls:
            _controlled(sim, header, wires)
        elif k.table(map(cliffords.is_about_a_word, NAMES))[code]:
            turns = _quarter_turns(ctx, parameters[0][first], site)
            _about_a_word(sim, header, wires, -turns if is_adjoint else turns)
        else:
            index = 0
            for j in range(sizes[code]):
                index = index * periods[code] + (
                    _quarter_turns(ctx, parameters[0][first + j], site) & periods[code] - 1
                )
            gate = (
                k.table([x for table in tables for x in table])[starts[code] + index]
                if periods[code]
                else NOT_CLIFFORD
            )
            if gate == NOT_CLIFFORD:
                fail(ctx, ValueError, site, _NOT_CLIFFORD)
            _add(sim, _inverse(gate) if is_adjoint else gate, wires[0], wires[header.wires - 1])
        wires, first = wires + header.controls + header.wires, first + sizes[code]


@inline
def _comes_up(sim: Register, chance: float, site: int) -> bool:
    if sim.walk.is_one_shot():
        return qjit_random_uniform(sim.ctx) < chance
    if sim.walk.is_new():
        sim.walk.decide(sim.ctx, 1 - chance, chance, ANY, site)
    return sim.walk.take_fork(sim.ctx).outcome != 0


@export
def qjit_stabiliser_channel(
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
    if form != CHANNELS["paulis"] or count > WIDEST_NOISE:
        fail(
            ctx,
            ValueError,
            site,
            "the stabiliser method takes only Pauli noise on up to {} wires",
            WIDEST_NOISE,
        )
    sim.check(count, wires, site)
    given, left, last = entries[0], 0.0, 0
    for word in range(1, terms):
        left, last = left + given[2 * word], word if given[2 * word] > 0 else last
    if sim.has_frames and last:
        op, sim.is_noisy = sim.new_op(NOISE), True
        op.code, op.chances = count, sim.arena.take(float, terms)
        k.copy(op.wires, wires, count)
        for word in range(terms):
            op.chances[word] = given[2 * word] if word else min(left, 1.0)
    elif last and _comes_up(sim, min(left, 1.0), site):
        word = 1
        while word < last and not (
            given[2 * word] > 0 and _comes_up(sim, min(given[2 * word] / left, 1.0), site)
        ):
            word, left = word + 1, left - given[2 * word]
        for j in range(count):
            paulis = k.table(
                [
                    clifford(name, (0,) * GATES[name].parameters)
                    for name in ("RZ", "PauliX", "PauliZ", "PauliY")
                ]
            )
            _add(sim, paulis[pauli_in(word, count, j)], wires[j], wires[j])


@export
def qjit_stabiliser_measure(
    ctx: Context, sim: Register, wire: int, reset: int, postselect: int, site: int
) -> int:
    wires, tableau = k.stack(int), sim.tableau
    wires[0] = wire
    sim.refuse_scope(site)
    sim.check(1, wires, site)
    row = tableau.row(2 * wire + 1)
    known = outcome = tableau.outcome(row)
    if postselect == ANY and known == RANDOM and sim.walk.is_one_shot():
        outcome = random_bits(ctx) & 1
    elif postselect != ANY or known == RANDOM:
        if sim.has_frames:
            fail(ctx, ValueError, site, "Pauli frames cannot postselect")
        if sim.walk.is_new():
            one = 0.5 if known == RANDOM else float(known)
            sim.walk.decide(ctx, 1 - one, one, postselect, site)
        outcome = sim.walk.take_fork(ctx).outcome
    if known == RANDOM:
        tableau.collapse(row, outcome)
    if reset:
        tableau.flip(wire, X * tableau.outcome(row))
    if sim.has_frames:
        op, sim.measurements = sim.new_op(MEASURE), sim.measurements + 1
        op.wires[0], op.code, op.outcome, sim.applied = wire, reset, outcome, sim.length
    return outcome


@export
def qjit_stabiliser_adjoint(ctx: Context, sim: Register) -> None:
    sim.new_op(SCOPE).code, sim.reversals = 1, sim.reversals + 1


@export
def qjit_stabiliser_end_adjoint(ctx: Context, sim: Register) -> None:
    first = sim.length
    while not (sim.op(first - 1).kind == SCOPE and sim.op(first - 1).code):
        first -= 1
    ops, held, count = k.cast(Ptr[Op], sim.log.memory) + first, k.stack(Op), sim.length - first
    sim.op(first - 1).code, sim.reversals = 0, sim.reversals - 1
    for i in range(count):
        ops[i].code = _inverse(ops[i].code) if ops[i].kind == CLIFFORD else ops[i].code
    for i in range(count // 2):
        held[0] = ops[i]
        ops[i] = ops[count - 1 - i]
        ops[count - 1 - i] = held[0]
    if not sim.reversals:
        _catch_up(sim)


@export
def qjit_stabiliser_matrix(
    ctx: Context,
    sim: Register,
    shape: int,
    count: int,
    wires: Ptr[int],
    entries: Jet,
    active: int,
    site: int,
) -> None:
    fail(ctx, ValueError, site, _NOT_CLIFFORD)


@export
def qjit_stabiliser_evolve(
    ctx: Context,
    sim: Register,
    count: int,
    wires: Ptr[int],
    terms: int,
    words: Ptr[int],
    is_unitary: int,
    entries: Jet,
    active: int,
    site: int,
) -> None:
    fail(ctx, ValueError, site, _NOT_CLIFFORD)


@export
def qjit_stabiliser_control(
    ctx: Context, sim: Register, count: int, wires: Ptr[int], values: Ptr[int], site: int
) -> None:
    fail(ctx, ValueError, site, _NOT_CLIFFORD)

"""Carries out rotations by measurements, with the help of further qubits.

A gadget lists only its measurements. The Pauli correction and the global phase that each series of
outcomes calls for are found by simulating it.
"""

import cmath
import math
from collections.abc import Sequence
from functools import cache, partial, reduce
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from xdsl.ir import SSAValue

from qjit_passes.circuit.gates import (
    PHASE,
    Gate,
    build_gate,
    pauli_rotation,
    scalar_of,
    to_z_basis,
)
from qjit_passes.circuit.pauli.frames import postpone_cliffords
from qjit_passes.circuit.pauli.rotations import denominator, is_rotation, to_ppr
from qjit_passes.circuit.steps import Built, Place, Step, for_each_gate
from qjit_passes.dialects.quantum import PREPARATIONS, REGISTER
from qjit_passes.ir.attributes import set_attributes
from qjit_passes.ir.builder import Builder, Values
from qjit_passes.ir.scalar import Scalar
from qjit_passes.ir.types import F64, I64
from qjit_passes.ops import Quantum, Scf
from qjit_runtime.gates import PAULI_MATRICES, WIDEST_MASK, matrix_of


class Measure(NamedTuple):
    """A word has P or I for the rotation's own word, and then a letter for each further qubit.

    Measuring one of those alone also resets it.
    """

    word: str


class Turn(NamedTuple):
    word: str
    angle: float | None
    """None for that of the rotation."""


class IfFirst(NamedTuple):
    """A choice by the first outcome."""

    one: Measure | Turn
    zero: Measure | None = None


class Gadget(NamedTuple):
    angle: float | None
    states: tuple[str | None, ...]
    """In which the further qubits start; None is state 0."""
    actions: tuple[Measure | Turn | IfFirst, ...]


_PZ, _X, _QUARTER = Measure("PZ"), Measure("IX"), math.pi / 2
_CLIFFORD = Gadget(-_QUARTER, (None,), (Measure("PY"), _X))
_CLIFFORD_WITHOUT_Y = Gadget(_QUARTER, ("plus_i",), (_PZ, _X))
_ARBITRARY = Gadget(None, ("plus",), (_PZ, IfFirst(Turn("IX", math.pi)), Turn("IZ", None), _X))
METHODS = {
    # Figure 13 of arXiv:2211.15465, and figures 17 and 7 of arXiv:1808.02892.
    "pauli-corrected": Gadget(math.pi / 4, ("magic",), (_PZ, IfFirst(Measure("IY"), _X))),
    "auto-corrected": Gadget(
        math.pi / 4,
        ("magic", None),
        (Measure("PZI"), Measure("IZY"), Measure("IXI"), IfFirst(Measure("IIX"), Measure("IIZ"))),
    ),
    "clifford-corrected": Gadget(math.pi / 4, ("magic",), (_PZ, _X, IfFirst(Turn("PI", _QUARTER)))),
}


def _resets(word: str) -> bool:
    return word[0] == "I" and len(word.replace("I", "")) == 1


def _product(gates: Sequence[Gate]) -> np.ndarray:
    matrices = [
        matrix_of(g.name, ()).conj().T if g.adjoint else matrix_of(g.name, ()) for g in gates
    ]
    return reduce(np.matmul, matrices[::-1], np.eye(2))


def _amplitude(gadget: Gadget, outcomes: Sequence[int], eigenvalue: int, angle: float) -> complex:
    """What a gadget multiplies an eigenstate of P by."""
    starts = [
        [Gate(name, (), (0,)) for name in PREPARATIONS.get(x or "", ())] for x in gadget.states
    ]
    state, left = reduce(np.kron, [_product(gates)[:, 0] for gates in starts]), iter(outcomes)
    for action in gadget.actions:
        chosen: Any = action[not outcomes[0]] if isinstance(action, IfFirst) else action
        if chosen is None:
            continue
        word = chosen.word
        pauli = reduce(np.kron, [PAULI_MATRICES[x] for x in word[1:]]) * (
            eigenvalue if word[0] == "P" else 1
        )
        if isinstance(chosen, Turn):
            half = (chosen.angle or angle) / 2
            state = math.cos(half) * state - 1j * math.sin(half) * pauli @ state
        elif _resets(word):
            bra = _product(to_z_basis({0: word.replace("I", "")}))[next(left)]
            factors = [np.eye(2) if x == "I" else np.outer([1, 0], bra) for x in word[1:]]
            state = reduce(np.kron, factors) @ state
        else:
            state = state + (-1) ** next(left) * pauli @ state
    return complex(state[0])


@cache
def _corrections(gadget: Gadget) -> tuple[list[int], np.ndarray]:
    """The terms of the exclusive or that says whether to apply P, and each case's global phase.

    A term and a case have bit k for outcome k.
    """
    count = sum(isinstance(x.one if isinstance(x, IfFirst) else x, Measure) for x in gadget.actions)
    angle, flips, phases = gadget.angle or 1.0, [], []
    for outcomes in product((0, 1), repeat=count):
        plus, minus = (
            _amplitude(gadget, outcomes[::-1], x, angle) * cmath.exp(0.5j * angle * x)
            for x in (1, -1)
        )
        flips.append(abs(minus / plus + 1) < 1e-9)
        assert flips[-1] or abs(minus / plus - 1) < 1e-9, f"{gadget} is wrong"
        phases.append(cmath.phase(plus) - _QUARTER * flips[-1])
    cases = range(len(flips))
    terms = [term for term in cases if sum(flips[x] for x in cases if x & term == x) % 2]
    return terms, np.round(np.array(phases) * 8 / math.pi) * math.pi / 8


class _Gadgets:
    """A rotation becomes a call. There is one function for each word and angle."""

    def __init__(self, place: Place, what: str, by_denominator: dict[int | None, Gadget]) -> None:
        self.circuit, self.by_denominator = place.in_program(what), by_denominator
        self._qubits: list[int] = []
        self._functions: dict[Any, Any] = {}

    def replace(self, gate: Gate) -> list[Step]:
        if not is_rotation(gate) or denominator(gate) not in self.by_denominator:
            return [gate]
        return [Built(gate, partial(self._call, gate))]

    def _call(self, gate: Gate, b: Builder, register: SSAValue) -> None:
        (angle,) = gate.parameters
        given = [] if type(angle) is float else [scalar_of(b, angle)]
        key = gate.word, None if given else angle

        def body(inner: Builder, register: SSAValue, *values: SSAValue) -> Values:
            inner.location = inner.function.location = b.location
            own = pauli_rotation(values[0] if given else angle, gate.word, values[len(given) :])
            self._build(self.by_denominator[denominator(gate)], inner, register, own)
            return ()

        if key not in self._functions:
            types = [REGISTER, *[F64] * len(given), *[I64] * len(gate.wires)]
            self._functions[key] = self.circuit.functions.build(f"rotate_{gate.word}", types, body)
            set_attributes(self._functions[key], noinline=True)
        b.call(self._functions[key], [register, *given, *map(b.i64, gate.wires)])

    def _build(self, gadget: Gadget, b: Builder, register: SSAValue, gate: Gate) -> None:
        while len(self._qubits) < len(gadget.states):
            self._qubits.append(self.circuit.add_qubit())
        sign = (
            -1 if gadget.angle and gadget.angle * gate.parameters[0] < 0 else 1
        )  # P is sign * word

        def act(action: Any) -> Values:
            if action is None:
                return ()
            has_own = action.word[0] == "P"
            letters = dict(zip(gate.wires, gate.word, strict=True)) if has_own else {}
            letters |= {
                q: x for q, x in zip(self._qubits, action.word[1:], strict=False) if x != "I"
            }
            word = "".join(letters.values())
            if isinstance(action, Measure):
                options = {"reset": _resets(action.word), "negated": (has_own and sign < 0) or None}
                operands = [register, *map(b.i64, letters)]
                return b.op(
                    Quantum.PAULI_MEASURE,
                    operands,
                    [I64],
                    word=word,
                    postselect=-1,
                    corrected=True,
                    **options,
                ).results
            angle = action.angle * (sign if has_own else 1) if action.angle else gate.parameters[0]
            turn = pauli_rotation(angle, word, letters)
            if action.angle == _QUARTER:
                self._call(turn, b, register)
            else:
                build_gate(b, register, turn)
            return ()

        def choose(bit: Scalar, one: Any, zero: Any) -> Values:
            blocks = [b.region((), partial(act, action)) for action in (one, zero)]
            types = [I64] * isinstance(one, Measure)
            return b.op(Scf.IF, [bit.compare("ne", 0).value], types, blocks, corrects=True).results

        for qubit, state in zip(self._qubits, gadget.states, strict=False):
            if state:
                b.op(Quantum.PREPARE, [register, b.i64(qubit)], state=state)
        bits: list[Scalar] = []
        for action in gadget.actions:
            outcomes = choose(bits[0], *action) if isinstance(action, IfFirst) else act(action)
            bits += [Scalar(b, outcome) for outcome in outcomes]
        terms, phases = _corrections(gadget)
        factors = [[bit for k, bit in enumerate(bits) if term >> k & 1] for term in terms]
        products = [reduce(Scalar.__and__, x) if x else bits[0].like(1) for x in factors]
        choose(reduce(Scalar.__xor__, products), Turn("P", math.pi), None)
        if phases.any():
            case = reduce(lambda high, low: high * 2 + low, bits[::-1])
            build_gate(b, register, PHASE(b.load(b.array(phases), [case.value])))


def ppr_to_ppm(
    steps: Sequence[Step],
    place: Place,
    *,
    decompose_method: str = "pauli-corrected",
    avoid_y_measure: bool = False,
) -> list[Step]:
    """The other two methods are ways to measure Y, so without that there is only the third."""
    table: dict[int | None, Gadget] = {4: _CLIFFORD, 8: METHODS[decompose_method]}
    if avoid_y_measure:
        table = {4: _CLIFFORD_WITHOUT_Y, 8: METHODS["clifford-corrected"]}
    gadgets = place.memory.setdefault(_Gadgets, _Gadgets(place, "ppr_to_ppm", table))
    return for_each_gate(to_ppr(steps, place), gadgets.replace)


def ppm_compilation(
    steps: Sequence[Step],
    place: Place,
    *,
    decompose_method: str = "pauli-corrected",
    avoid_y_measure: bool = False,
    max_pauli_size: int = 0,
) -> list[Step]:
    most = max_pauli_size or place.qubits
    steps = postpone_cliffords(steps, place, min(most, WIDEST_MASK), most)
    return ppr_to_ppm(
        steps, place, decompose_method=decompose_method, avoid_y_measure=avoid_y_measure
    )


def decompose_arbitrary_ppr(steps: Sequence[Step], place: Place) -> list[Step]:
    """A rotation about Z on one wire is what the gadget would leave, so it stays."""
    gadgets = _Gadgets(place, "decompose_arbitrary_ppr", {None: _ARBITRARY})
    replace = place.memory.setdefault(_Gadgets, gadgets).replace
    return for_each_gate(
        to_ppr(steps, place), lambda gate: [gate] if gate.word == "Z" else replace(gate)
    )

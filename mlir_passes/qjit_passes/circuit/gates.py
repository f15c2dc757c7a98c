"""A gate as a Python value, and the `quantum.gate` op that applies it."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from xdsl.ir import Operation, SSAValue

from qjit_passes.circuit.angles import Angle, angle_of
from qjit_passes.ir.attributes import attribute, constant_value
from qjit_passes.ir.builder import Builder
from qjit_passes.ir.scalar import Scalar
from qjit_passes.ir.types import F64, is_inexact, shape_of
from qjit_passes.ops import Quantum
from qjit_runtime.gates import GATES, encode


class Element(NamedTuple):
    """One element of an array, by its place in row-major order."""

    array: SSAValue
    offset: int


class Gate(NamedTuple):
    """One of the simulator's gates.

    In the IR a parameter is a float, an `f64`, an `Element` or an `Angle`, and a wire is an int or
    an `i64`.
    """

    name: str
    parameters: tuple[Any, ...]
    wires: tuple[Any, ...]
    """The controls, then the targets."""
    controls: tuple[bool, ...] = ()
    adjoint: bool = False
    word: str = ""
    origin: Any = None
    """The op that it was read or made from, which has the user's line."""

    @property
    def has_fixed_wires(self) -> bool:
        return {int}.issuperset(map(type, self.wires))

    def header(self, site: int = -1) -> list[int]:
        is_constant = {float}.issuperset(map(type, self.parameters))
        return _header(self.name, len(self.wires), *self[3:6], is_constant, site)


@lru_cache(maxsize=4096)
def _header(
    name: str,
    wires: int,
    controls: tuple[bool, ...],
    adjoint: bool,
    word: str,
    constant: bool,
    site: int,
) -> list[int]:
    targets = wires - len(controls)
    return encode(
        name,
        wires=targets,
        controls=controls,
        adjoint=adjoint,
        word=word,
        constant=constant,
        site=site,
    )


def scalar_of(b: Builder, parameter: float | SSAValue | Element | Angle) -> SSAValue:
    if isinstance(parameter, Angle):
        return parameter.evaluate(lambda term: Scalar(b, scalar_of(b, term))).value
    if isinstance(parameter, Element):
        indices = np.unravel_index(parameter.offset, shape_of(parameter.array))
        return b.load(parameter.array, [int(i) for i in indices])
    return parameter if isinstance(parameter, SSAValue) else b.constant(parameter, F64)


def build_gate(b: Builder, register: SSAValue, gate: Gate) -> Operation:
    return b.op(
        Quantum.GATE,
        [register, *(scalar_of(b, p) for p in gate.parameters), *map(b.i64, gate.wires)],
        gate=gate.name,
        controls=tuple(map(int, gate.controls)) or None,
        adjoint=gate.adjoint or None,
        word=gate.word or None,
    )


def read_gate(op: Operation) -> Gate:
    """What a `quantum.gate` applies. Constant operands come back as Python numbers."""

    def known(value: SSAValue) -> Any:
        number = constant_value(value)
        return value if number is None else number

    return Gate(
        attribute(op, "gate"),
        tuple(known(value) for value in op.operands[1:] if is_inexact(value)),
        tuple(known(value) for value in op.operands[1:] if not is_inexact(value)),
        tuple(map(bool, attribute(op, "controls", ()))),
        attribute(op, "adjoint", False),
        attribute(op, "word", ""),
        op,
    )


def angles_of(gate: Gate) -> tuple[Any, ...]:
    return tuple(map(angle_of, gate.parameters))


def signed_angle(gate: Gate) -> Any:
    """That of a rotation, which is negated if the gate is inverted."""
    return -angle_of(gate.parameters[0]) if gate.adjoint else angle_of(gate.parameters[0])


def inverse(gate: Gate) -> Gate:
    kind = GATES[gate.name]
    if kind.rate and not gate.adjoint:
        return gate._replace(parameters=(-angle_of(gate.parameters[0]),))
    return gate._replace(adjoint=not (gate.adjoint or kind.is_own_inverse))


def inverses(gates: Iterable[Gate]) -> list[Gate]:
    return [*map(inverse, gates)][::-1]


def controlled(gate: Gate, wires: Iterable[Any], values: Iterable[bool] | None = None) -> Gate:
    wires = tuple(wires)
    added = (True,) * len(wires) if values is None else tuple(values)
    return gate._replace(wires=wires + gate.wires, controls=added + gate.controls)


CONTROLLED = {
    "CNOT": ("PauliX", 1),
    "CY": ("PauliY", 1),
    "CZ": ("PauliZ", 1),
    "CH": ("Hadamard", 1),
    "CRX": ("RX", 1),
    "CRY": ("RY", 1),
    "CRZ": ("RZ", 1),
    "CRot": ("Rot", 1),
    "ControlledPhaseShift": ("PhaseShift", 1),
    "CSWAP": ("SWAP", 1),
    "Toffoli": ("PauliX", 2),
    "CCZ": ("PauliZ", 2),
}
"""The gates that are another with controls, and how many."""


def with_controls_shown(gate: Gate) -> Gate:
    if gate.name not in CONTROLLED:
        return gate
    base, count = CONTROLLED[gate.name]
    return gate._replace(name=base, controls=gate.controls + (True,) * count)


def _maker(name: str) -> Callable[..., Gate]:
    count = GATES[name].parameters
    return lambda *given: Gate(name, given[:count], given[count:])


# Each takes its parameters and then its wires.
H, X, Y, Z, S, T, SX = map(_maker, ("Hadamard", "PauliX", "PauliY", "PauliZ", "S", "T", "SX"))
RX, RY, RZ, ROT, SHIFT, PHASE = map(_maker, ("RX", "RY", "RZ", "Rot", "PhaseShift", "GlobalPhase"))
CNOT, CZ, SWAP, TOFFOLI = map(_maker, ("CNOT", "CZ", "SWAP", "Toffoli"))


def pauli_rotation(angle: Any, word: str, wires: Iterable[Any]) -> Gate:
    return Gate("PauliRot", (angle,), tuple(wires), word=word)


def to_z_basis(letters: dict[Any, str]) -> list[Gate]:
    """The gates after which measuring Z on each wire measures its Pauli letter."""
    gates = []
    for wire, letter in letters.items():
        if letter == "Y":
            gates.append(inverse(S(wire)))
        if letter in "XY":
            gates.append(H(wire))
    return gates


def gather_parity(letters: dict[Any, str]) -> list[Gate]:
    """The gates after which Z on the last wire stands for a Pauli word."""
    *others, last = letters
    return [*to_z_basis(letters), *(CNOT(wire, last) for wire in others)]

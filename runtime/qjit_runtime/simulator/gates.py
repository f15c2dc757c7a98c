"""The gates that the simulator knows, and the header by which generated code names one."""

from collections.abc import Sequence
from typing import NamedTuple


class Gate(NamedTuple):
    """One kind of gate. `wires` is None if it acts on any number of them."""

    code: int
    parameters: int
    wires: int | None


_SHAPES: dict[tuple[int, int | None], str] = {
    (0, None): "Identity",
    (1, 0): "GlobalPhase",
    (0, 1): "PauliX PauliY PauliZ Hadamard S T SX",
    (1, 1): "RX RY RZ PhaseShift",
    (2, 1): "U2",
    (3, 1): "Rot U3",
    (0, 2): "CNOT CY CZ CH SWAP ISWAP SISWAP ECR",
    (1, 2): "CRX CRY CRZ ControlledPhaseShift IsingXX IsingYY IsingZZ IsingXY PSWAP "
    "SingleExcitation SingleExcitationPlus SingleExcitationMinus",
    (3, 2): "CRot",
    (0, 3): "CSWAP Toffoli CCZ",
    (1, 4): "DoubleExcitation DoubleExcitationPlus DoubleExcitationMinus",
    (1, None): "MultiRZ PauliRot",
}
_NAMED = [(name, shape) for shape, names in _SHAPES.items() for name in names.split()]
GATES = {name: Gate(code, *shape) for code, (name, shape) in enumerate(_NAMED)}

METHODS = {"adjoint": 0, "parameter-shift": 1, "finite-diff": 2}
SHAPES = {"matrix": 0, "diagonal": 1, "state": 2}


def encode_word(word: str) -> list[int]:
    """The X and Z masks of a Pauli word; bit k stands for its letter k."""
    return [sum((letter in pair) << k for k, letter in enumerate(word)) for pair in ("XY", "ZY")]


def encode(
    name: str,
    *,
    wires: int,
    controls: Sequence[bool] = (),
    adjoint: bool = False,
    word: str = "",
    constant: bool = False,
    site: int = -1,
) -> list[int]:
    """The header of one gate, as `qjit_sim_gates` reads it."""
    values = sum(bool(value) << k for k, value in enumerate(controls))
    x, z = encode_word(word)
    return [GATES[name].code, wires, len(controls), values, adjoint + 2 * constant, x, z, site]

"""Approximates rotations about Z by Clifford gates and T (Ross and Selinger, arXiv:1403.2975).

Qiskit does the number theory. For an angle that is known only at run time the program calls it
then, and applies the gates that it names.
"""

import cmath
import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import groupby
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from qjit_passes.circuit.gates import PHASE, Gate, build_gate, scalar_of, signed_angle
from qjit_passes.circuit.pauli.rotations import to_ppr
from qjit_passes.circuit.peephole import combine_global_phases
from qjit_passes.circuit.steps import Built, Place, Step, fault, for_each_gate, made_from
from qjit_passes.dialects.quantum import REGISTER
from qjit_passes.ir.builder import Builder, Values
from qjit_passes.ir.scalar import Scalar
from qjit_passes.ir.types import F64, I64, tensor_type
from qjit_passes.ops import Runtime
from qjit_runtime.gates import matrix_of
from qjit_runtime.program import Callback, Spec

LEAST_EPSILON = 1e-12
_GATES = ("Hadamard", "T", "S", "PauliX", "PauliZ")
_MATRICES = {name: matrix_of(name, ()) for name in _GATES}
_EIGHTHS = {"t": 1, "s": 2, "z": 4, "sdg": 6, "tdg": 7}
_OTHERS = {"h": "Hadamard", "x": "PauliX"}
_LONGEST = 1024


def synthesiser() -> Callable[[float, float], Any]:
    try:
        from qiskit.synthesis import gridsynth_rz
    except ImportError as error:
        raise ImportError("gridsynth needs Qiskit: pip install 'qjit[gridsynth]'") from error
    return gridsynth_rz


def _shift(eighths: int) -> list[str]:
    return [name for bit, name in ((4, "PauliZ"), (2, "S"), (1, "T")) if eighths & bit]


def _searched(angle: float, epsilon: float) -> list[str]:
    names = []
    found = [instruction.name for instruction in synthesiser()(angle, epsilon).data]
    for is_diagonal, run in groupby(found, _EIGHTHS.__contains__):
        parts = [*run]
        names += (
            _shift(sum(_EIGHTHS[x] for x in parts)) if is_diagonal else [_OTHERS[x] for x in parts]
        )
    return names


def approximate(angle: float, epsilon: float) -> tuple[list[str], float]:
    """Gates, and the angle of a `GlobalPhase`, within epsilon of `RZ` in the operator norm."""
    if not math.isfinite(angle):
        raise ValueError(f"gridsynth cannot approximate a rotation by {angle}")
    wanted = matrix_of("RZ", [angle])
    angle = math.remainder(2 * cmath.phase(wanted[1, 1]), 2 * math.pi)
    # Qiskit stays within half of what it is asked for, so twice as much saves some T gates.
    for slack in (None, 2.0, 1.0, 0.5):
        names = _searched(angle, slack * epsilon) if slack else _shift(round(angle * 4 / math.pi))
        made = reduce(np.matmul, [_MATRICES[name] for name in reversed(names)], np.eye(2))
        phase = cmath.phase(np.trace(wanted.conj().T @ made))
        if np.linalg.norm(made * cmath.exp(-1j * phase) - wanted, 2) <= epsilon:
            return names, phase
    raise ValueError(f"gridsynth found no gates within {epsilon} of a rotation by {angle}")


def callback_for(epsilon: float) -> Callback:
    """It gives the gates' positions in `_GATES`, their number, and the phase."""

    def search(angle: np.ndarray) -> list[np.ndarray]:
        names, phase = approximate(float(angle), epsilon)
        codes = np.zeros(_LONGEST, np.int64)
        codes[: len(names)] = [*map(_GATES.index, names)]
        return [codes, np.array(len(names)), np.array(phase)]

    real, whole = Spec((), np.dtype(np.float64)), Spec((), np.dtype(np.int64))
    return Callback(search, [real], [whole._replace(shape=(_LONGEST,)), whole, real])


def _at_run_time(
    callback: int, spell: Callable[[list[Any]], list[Any]], b: Builder, *arguments: SSAValue
) -> Values:
    register, angle, wire = arguments
    types = [tensor_type((_LONGEST,), I64), I64, F64]
    codes, count, phase = b.op(
        Runtime.CALLBACK, [angle], types, index=callback, what="gridsynth"
    ).results

    def apply(code: Scalar, number: int = 0) -> Values:
        def gates() -> Values:
            for gate in spell([Gate(_GATES[number], (), (wire,))]):
                build_gate(b, register, gate)
            return ()

        if number == len(_GATES) - 1:
            return gates()
        return b.branch(code.equals(number).value, gates, partial(apply, code, number + 1))

    b.loop(count, (), lambda k: apply(Scalar(b, b.load(codes, [k]))))
    return build_gate(b, register, PHASE(phase)).results


def gridsynth(
    steps: Sequence[Step],
    place: Place,
    *,
    epsilon: float = 1e-4,
    ppr_basis: bool = False,
    callback: int | None = None,
) -> list[Step]:
    memory = place.memory

    def spell(gates: list[Any]) -> list[Any]:
        return to_ppr(gates, place) if ppr_basis else gates

    def call(gate: Gate, b: Builder, register: SSAValue) -> None:
        def body(inner: Builder, *arguments: SSAValue) -> Values:
            inner.location = inner.function.location = b.location
            return _at_run_time(callback, spell, inner, *arguments)  # type: ignore[arg-type]

        if gridsynth not in memory:
            functions = place.in_program("gridsynth").functions
            memory[gridsynth] = functions.build("gridsynth", [REGISTER, F64, I64], body)
        b.call(
            memory[gridsynth], [register, scalar_of(b, signed_angle(gate)), b.i64(gate.wires[0])]
        )

    def replace(gate: Gate) -> list[Step]:
        if gate.controls or not (gate.name in ("RZ", "PhaseShift") or gate.word == "Z"):
            return [gate]
        angle = signed_angle(gate)
        shift = made_from(gate, [PHASE(-angle / 2)] * (gate.name == "PhaseShift"))
        if type(angle) is not float:
            if callback is None:
                raise fault(gate, "Here gridsynth needs an angle that is known when compiling")
            return [Built(gate, partial(call, gate)), *shift]
        if not math.isfinite(angle):
            raise fault(gate, f"gridsynth cannot approximate a rotation by {angle}")
        if angle not in memory:
            memory[angle] = approximate(angle, epsilon)
        names, phase = memory[angle]
        gates = [*(Gate(name, (), gate.wires) for name in names), PHASE(phase)]
        return [*spell(made_from(gate, gates)), *shift]

    return combine_global_phases(for_each_gate(steps, replace), place)

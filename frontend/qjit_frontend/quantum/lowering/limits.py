"""Refuses what a method cannot run, where that shows only once operators are expanded."""

from qjit_frontend.lowering.engine import Scope
from qjit_frontend.quantum.primitives import TARGET, Method
from qjit_passes.circuit.gates import Gate
from qjit_runtime.cliffords import is_clifford

FEW_DERIVATIVES = (Method.STABILISER, Method.MPS)
_WIDEST_ON_A_CHAIN = {"matrix": 4, "diagonal": 7, "state": 10}


def has_traced_angle(gate: Gate) -> bool:
    return gate.name != "GlobalPhase" and any(type(x) is not float for x in gate.parameters)


def why_not_clifford(gate: Gate) -> str | None:
    """An angle that is known only at run time is checked then."""
    angles = [x if type(x) is float else 0.0 for x in gate.parameters]
    if is_clifford(gate.name, angles, len(gate.controls)):
        return None
    shown = (
        f"({', '.join(f'{x:.6g}' for x in angles)})"
        if angles and not has_traced_angle(gate)
        else ""
    )
    return f"{'controlled ' * bool(gate.controls)}{gate.name}{shown} is not a Clifford gate"


def check_gate(scope: Scope, gate: Gate) -> None:
    if TARGET.get().method is Method.STABILISER:
        if reason := why_not_clifford(gate):
            raise scope.refusal(reason)
        if scope.order and has_traced_angle(gate):
            raise scope.refusal(
                f"the stabiliser method has no derivative by the angle of {gate.name}"
            )


def check_matrix(scope: Scope, shape: str, wires: int, what: str) -> None:
    method = TARGET.get().method
    if method is Method.STABILISER:
        raise scope.refusal(f"{what} is not made of Clifford gates")
    if method is Method.MPS and wires > (most := _WIDEST_ON_A_CHAIN[shape]):
        raise scope.refusal(
            f"{what} is on {wires} wires, and a matrix product state takes one on {most}"
        )


def check_control(scope: Scope) -> None:
    if TARGET.get().method is Method.STABILISER:
        raise scope.refusal("what is in qml.ctrl is not a Clifford gate")


def check_register(scope: Scope) -> None:
    if TARGET.get().method is Method.MPS and scope.order > 1:
        raise scope.refusal("a matrix product state has only first derivatives")

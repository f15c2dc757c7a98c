"""What PennyLane's `pennylane.compilers` entry points name: its `qml.cond` and kin come here."""

from qjit.gradients import grad, jacobian, jvp, value_and_grad, vjp
from qjit_frontend.classical import cond, for_loop, while_loop
from qjit_frontend.quantum import adjoint, ctrl
from qjit_frontend.quantum import is_staging as is_tracing
from qjit_frontend.quantum.midcircuit import pennylane_measure as measure

__all__ = [
    "adjoint",
    "cond",
    "ctrl",
    "for_loop",
    "grad",
    "is_tracing",
    "jacobian",
    "jvp",
    "measure",
    "value_and_grad",
    "vjp",
    "while_loop",
]

"""What PennyLane's `pennylane.compilers` entry points name: its `qml.cond` and kin come here."""

from collections.abc import Callable
from typing import Any

from qjit import gradients
from qjit.gradients import jvp, value_and_grad, vjp
from qjit_frontend.classical import cond, for_loop, while_loop
from qjit_frontend.quantum import adjoint, ctrl
from qjit_frontend.quantum.capture.midcircuit import pennylane_measure as measure
from qjit_frontend.tracing import trainable
from qjit_frontend.tracing.source import warn

__all__ = [
    "adjoint",
    "cond",
    "ctrl",
    "for_loop",
    "grad",
    "jacobian",
    "jvp",
    "measure",
    "value_and_grad",
    "vjp",
    "while_loop",
]


def _following_requires_grad(derive: Callable[..., Any]) -> Callable[..., Any]:
    def of(function: Callable[..., Any], *, argnums: Any = None, **options: Any) -> Any:
        def derivative(*args: Any, **kwargs: Any) -> Any:
            chosen = trainable.default_argnums(args) if argnums is None else argnums
            if chosen == ():
                warn("Attempted to differentiate a function with no trainable parameters")
                return ()
            return derive(function, argnums=chosen, **options)(*args, **kwargs)

        return derivative

    return of


grad = _following_requires_grad(gradients.grad)
jacobian = _following_requires_grad(gradients.jacobian)

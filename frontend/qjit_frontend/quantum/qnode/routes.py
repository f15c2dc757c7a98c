"""The ways in which a QNode can run, and the one function that chooses among them."""

from collections.abc import Mapping
from enum import Enum
from typing import Any, NamedTuple

import pennylane as qml
from pennylane.measurements import Shots

from qjit_frontend.compat.pennylane import debugger_of, is_plain_null_qubit
from qjit_frontend.quantum.qnode.transforms import is_pass, needs_tape, transform_name
from qjit_frontend.tracing.functions import name_of
from qjit_frontend.tracing.source import refusal
from qjit_frontend.tracing.specialisation import Obstacle, specialisation

# By exact class: a subclass, such as a transform makes of a device, may do anything.
_BACKENDS = {
    "qjit.device.QjitQubit": "statevector",
    "pennylane.devices.default_qubit.DefaultQubit": "statevector",
    "pennylane_lightning.lightning_qubit.lightning_qubit.LightningQubit": "statevector",
    "pennylane.devices.null_qubit.NullQubit": "trace",
}


class Route(Enum):
    STAGED = "is staged with its loops and branches"
    TAPE = "becomes a tape, with its loops unrolled"
    AT_RUN_TIME = "becomes a tape in Python at each call"


class Decision(NamedTuple):
    route: Route
    backend: str | None
    """One of the runtime's `BACKENDS`, or None if the device is called through Python."""
    reason: str = ""

    def __str__(self) -> str:
        where = f"the {self.backend} back end" if self.backend else "a device called through Python"
        return f"{self.route.value}, for {where}" + (
            f", since {self.reason}" if self.reason else ""
        )


def backend_of(device: Any) -> str | None:
    backend = _BACKENDS.get(f"{type(device).__module__}.{type(device).__qualname__}")
    if backend == "trace" and (
        specialisation().calls_null_qubit
        or device.tracker.active
        or debugger_of(device)
        or not is_plain_null_qubit(device)
    ):
        return None
    return backend


def _can_transform_at_run_time(qnode: qml.QNode, shots: Shots) -> bool:
    """The results must keep their shapes, and `seed=` would not reach the shots."""
    pipeline = qnode.compile_pipeline
    return not (
        shots
        or pipeline.is_informative
        or pipeline.has_classical_cotransform()
        or debugger_of(qnode.device)
    )


def choose_route(qnode: qml.QNode, shots: Shots, met: Mapping[Route, Obstacle]) -> Decision:
    """The route to take, given what has stood in the way of those that were tried."""
    backend, transforms = backend_of(qnode.device), list(qnode.compile_pipeline)
    staged, tape = met.get(Route.STAGED), met.get(Route.TAPE)
    others = [transform_name(t) for t in transforms if not is_pass(t)]
    if backend and not others and not met:
        return Decision(Route.STAGED, backend)
    if not tape:
        reason = f"it has the transform '{others[0]}'" if others else str(staged or "")
        return Decision(Route.TAPE, backend, reason)
    if staged and staged.error:
        raise staged.error
    needed = [transform_name(t) for t in transforms if needs_tape(t)]
    if backend and not needed:
        return Decision(Route.STAGED, backend, str(tape))
    if backend != "statevector":
        return Decision(Route.AT_RUN_TIME, None, str(tape))
    if Route.AT_RUN_TIME not in met and _can_transform_at_run_time(qnode, shots):
        return Decision(Route.AT_RUN_TIME, backend, f"'{needed[0]}' needs a tape, but {tape}")
    raise refusal(
        f"The transform '{needed[0]}' needs a fixed list of gates, but those of "
        f"'{name_of(qnode)}' depend on values known only at run time",
        line=tape.line,
    ) from tape.error

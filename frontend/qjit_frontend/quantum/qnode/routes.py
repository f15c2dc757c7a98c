"""The ways in which a QNode can run, and the one function that chooses among them."""

from collections.abc import Mapping
from enum import Enum
from typing import Any, NamedTuple

import pennylane as qml
from pennylane.measurements import Shots

from qjit_frontend.compat.pennylane import debugger_of, is_plain_null_qubit
from qjit_frontend.quantum.qnode.devices import kind_of
from qjit_frontend.quantum.qnode.passes import is_pass
from qjit_frontend.quantum.qnode.transforms import needs_tape, transform_name
from qjit_frontend.tracing.functions import name_of
from qjit_frontend.tracing.source import refusal
from qjit_frontend.tracing.specialisation import Obstacle, specialisation


class Route(Enum):
    STAGED = "is staged with its loops and branches"
    TAPE = "becomes a tape, with its loops unrolled"
    AT_RUN_TIME = "becomes a tape in Python at each call"


class Decision(NamedTuple):
    route: Route
    backend: str | None
    """As `backend_of` gives it; None if the device is called through Python."""
    reason: str = ""

    def __str__(self) -> str:
        where = {
            "simulator": "our simulator",
            "trace": "the trace back end",
            None: "a device called through Python",
        }[self.backend]
        return f"{self.route.value}, for {where}" + (
            f", since {self.reason}" if self.reason else ""
        )


def backend_of(device: Any) -> str | None:
    """ "trace" for a device that simulates nothing, "simulator" for our others, or else None."""
    if (kind := kind_of(device)) is None or (device.tracker.active and not kind.is_replaceable):
        return None
    if kind.falls_back and (debugger_of(device) or device.name in specialisation().python_devices):
        return None
    if kind.methods:
        return None if getattr(device, "readout_err", None) else "simulator"
    return "trace" if is_plain_null_qubit(device) else None


def is_replaceable(device: Any) -> bool:
    """Whether `qjit.qubit` takes the same tapes, and gives the same results."""
    return (kind := kind_of(device)) is not None and kind.is_replaceable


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
    if not is_replaceable(qnode.device):
        return Decision(Route.AT_RUN_TIME, None, str(tape))
    if Route.AT_RUN_TIME not in met and _can_transform_at_run_time(qnode, shots):
        return Decision(Route.AT_RUN_TIME, backend, f"'{needed[0]}' needs a tape, but {tape}")
    raise refusal(
        f"The transform '{needed[0]}' needs a fixed list of gates, but those of "
        f"'{name_of(qnode)}' depend on values known only at run time",
        line=tape.line,
    ) from tape.error

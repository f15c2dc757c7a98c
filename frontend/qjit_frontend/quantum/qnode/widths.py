"""Registers whose number of qubits is known only at run time.

It is the traced number that the device was given. On a device without one, it follows from the
highest wire, which a first run of the gates on the trace back end finds.
"""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from functools import reduce
from numbers import Integral
from typing import Any

import jax.numpy as jnp
from jax import lax
from jax.core import Tracer

from qjit_frontend.compat.pennylane import CountedWires
from qjit_frontend.quantum.capture.recording import Recording
from qjit_frontend.quantum.inspection.circuit_log import WATCHER
from qjit_frontend.quantum.measurements.requests import Request
from qjit_frontend.quantum.primitives import (
    INTEGER,
    ON_REGISTER,
    Width,
    inline,
    instruction,
    register_p,
)
from qjit_frontend.quantum.qnode.devices import kind_of
from qjit_frontend.quantum.qnode.execution import Plan
from qjit_frontend.quantum.qnode.outcomes import is_steered
from qjit_frontend.tracing.functions import trace
from qjit_frontend.tracing.sizes import as_size, can_be_size, origins, require
from qjit_frontend.tracing.specialisation import specialisation
from qjit_passes.ops import Quantum
from qjit_runtime.backends.interface import WIRES_IN_A_WORD

_MOST_TO_GROW_TO = 1024
_OF_ALL_WIRES = ("probs", "state", "sample", "counts")


def likely_qubits(is_noisy: bool) -> int:
    """What the method is chosen for. Light cones then decide for themselves at run time."""
    return 8 if is_noisy else 16


def _reads_all(requests: Sequence[Request]) -> list[Request]:
    return [request for request in requests if request.is_of_all_wires]


def _grows(device: Any, circuit: Recording, traced: Sequence[Any]) -> bool:
    """PennyLane would leave out the idle wires, so only Catalyst's devices may show them."""
    sources, kind = origins(*traced), kind_of(device)
    function = circuit.body.function
    if sources is None or function.jaxpr.effects - {ON_REGISTER} or is_steered(function):
        return False
    return bool(kind and kind.grows) or not (sources or _reads_all(circuit.results))


def fixed_labels(
    device: Any, circuit: Recording, used: Iterable[Any]
) -> tuple[Hashable, ...] | None:
    """The wires up to the highest constant one, if the register can have a run-time width."""
    kind, is_counted = kind_of(device), isinstance(device.wires, CountedWires)
    if not (is_counted or device.wires is None):
        return None
    wires = [*used, *(wire for request in circuit.results for wire in request.wires)]
    traced = [wire for wire in wires if isinstance(wire, Tracer)]
    fixed = [wire for wire in wires if not isinstance(wire, Tracer)]
    is_possible = (
        kind is not None
        and not (kind.falls_back or getattr(device, "split_over", None) or WATCHER.get())
        and not specialisation().has_static_sizes
        and all(isinstance(wire, Integral) and int(wire) >= 0 for wire in fixed)
        and all(
            r.kind in _OF_ALL_WIRES and "custom" not in r.options and r.options["eigvals"] is None
            for r in _reads_all(circuit.results)
        )
        and not any(r.kind == "state" and r.wires for r in circuit.results)
        and (can_be_size(device.wires.number) if is_counted else traced)
        and (is_counted or _grows(device, circuit, traced))
    )
    return tuple(range(max(fixed, default=-1) + 1)) if is_possible else None


def _highest_wire_plus_one(plan: Plan) -> Any:
    def count() -> Any:
        requests = plan.frozen.thaw(plan.requests, inline(plan.body, is_circuit=True))
        ends = [wire + 1 for request in requests for wire in request.wires]
        return reduce(jnp.maximum, ends, instruction(Quantum.WIDTH, result=INTEGER))

    traced, settings = trace(count, [], "width"), plan.settings
    settings = replace(settings, backend="trace", attributes=(), width=Width(_MOST_TO_GROW_TO))
    closure = map(lax.stop_gradient, traced.closure)
    options = {"function": traced.function, "settings": settings, "is_random": False}
    return jnp.maximum(register_p.bind(0, *closure, **options)[0], len(settings.labels))


def with_width(plan: Plan, device: Any) -> Plan:
    least = max(len(plan.settings.labels), 1)
    count = _highest_wire_plus_one(plan) if device.wires is None else device.wires.number
    require(count >= least, f"The device has fewer than the {least} wires that the circuit needs")
    width = Width(as_size(count))
    if _reads_all(plan.requests):
        message = f"A measurement of all wires can have at most {WIRES_IN_A_WORD}"
        require(count <= WIRES_IN_A_WORD, message)
        width = width._replace(outcomes=as_size(jnp.left_shift(1, count.astype(int))))
    return replace(plan, settings=replace(plan.settings, width=width))

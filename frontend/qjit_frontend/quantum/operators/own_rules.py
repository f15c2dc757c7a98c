"""The rules of decomposition that a user gives to `graph_decomposition`.

Those for gates go to the pass. Those for other operators are used when these are expanded.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import pennylane as qml
from pennylane.queuing import AnnotatedQueue

from qjit_frontend.quantum.operators.gates import as_gate
from qjit_passes.circuit.decomposition.search import GateSet
from qjit_passes.circuit.passes import Request


class UserRule(NamedTuple):
    name: str
    is_fixed: bool
    function: Callable[..., Any]
    """As PennyLane's rules, it takes the parameters, `wires=` and the hyperparameters."""


def queued_by(rule: UserRule, parameters: Sequence[Any], wires: Any, **more: Any) -> list[Any]:
    with AnnotatedQueue() as queue:
        rule.function(*parameters, wires=qml.wires.Wires(wires), **more)
    return list(queue.queue)


def _cost(ops: Sequence[Any], gates: GateSet) -> float:
    total = 0.0
    for op in ops:
        if gate := as_gate(op):
            angles = tuple(x if type(x) is float else 1.0 for x in gate.parameters)
            total += gates.cost(gate._replace(parameters=angles))
        else:
            total += _cost(op.decomposition(), gates) if op.has_decomposition else math.inf
    return total


def own_decomposition(requests: Sequence[Request]) -> Callable[[Any], list[Any] | None] | None:
    """A function that gives the parts of an operator, unless its usual ones are to be taken."""
    with_rules = [request.options for request in requests if request.options.get("rules")]

    def decompose(op: Any) -> list[Any] | None:
        for options in with_rules:
            rules = [rule for rule in options["rules"] if rule.name == getattr(op, "name", None)]
            fixed, gates = [rule for rule in rules if rule.is_fixed], GateSet(options["gate_set"])
            ways = [
                queued_by(rule, op.data, op.wires, **op.hyperparameters) for rule in fixed or rules
            ]
            if ways:
                best = min(ways, key=lambda parts: _cost(parts, gates))
                return best if fixed or _cost(best, gates) <= _cost([op], gates) else None
        return None

    return decompose if with_rules else None

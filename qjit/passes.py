"""Optimisations of a QNode's gates that run in the compiler, and so also inside its loops.

Each takes a QNode, or a function that calls QNodes, and may be used as a decorator.
"""

from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any

import pennylane as qml

from qjit_frontend.quantum import default_passes
from qjit_frontend.tracing.state import converted

__all__ = ["apply_pass", "cancel_inverses", "merge_rotations", "pipeline"]

Function = Callable[..., Any]


def pipeline(pass_pipeline: Iterable[str]) -> Callable[[Function], Function]:
    """A decorator that applies the passes with these names, in order.

    >>> import pennylane as qml
    >>> import qjit
    >>> @qjit.qjit
    ... @qjit.passes.pipeline(["cancel_inverses", "merge_rotations"])
    ... @qml.qnode(qml.device("default.qubit", wires=1))
    ... def circuit(x):
    ...     qml.RX(x, 0), qml.Hadamard(0), qml.Hadamard(0), qml.RX(-x, 0)
    ...     return qml.expval(qml.Z(0))
    >>> float(circuit(0.4))
    1.0
    """
    names = [name.replace("-", "_") for name in pass_pipeline]
    default_passes(names)  # checks them

    def decorate(function: Function) -> Function:
        if isinstance(function, qml.QNode):
            # The capture knows these transforms by name; outside it they do the same to a tape.
            for name in names:
                function = getattr(qml.transforms, name)(function)
            return function

        @wraps(function)
        def optimised(*args: Any, **kwargs: Any) -> Any:
            with default_passes(names):
                return converted(function)(*args, **kwargs)

        return optimised

    return decorate


def apply_pass(pass_name: str) -> Callable[[Function], Function]:
    """A decorator that applies the pass with this name.

    >>> import pennylane as qml
    >>> import qjit
    >>> @qjit.qjit
    ... @qjit.passes.apply_pass("cancel-inverses")
    ... @qml.qnode(qml.device("default.qubit", wires=1))
    ... def circuit():
    ...     qml.X(0), qml.X(0)
    ...     return qml.expval(qml.Z(0))
    >>> qjit.specs(circuit)().resources.num_gates
    0
    """
    return pipeline([pass_name])


def cancel_inverses(qnode: Function) -> Function:
    """Removes pairs of neighbouring gates of which one is the inverse of the other.

    >>> import pennylane as qml
    >>> import qjit
    >>> @qjit.qjit
    ... @qjit.passes.cancel_inverses
    ... @qml.qnode(qml.device("default.qubit", wires=1))
    ... def circuit(n):
    ...     qjit.for_loop(0, n, 1)(lambda i: (qml.Hadamard(0), qml.Hadamard(0)))()
    ...     return qml.expval(qml.Z(0))
    >>> float(circuit(3))
    1.0
    >>> "Hadamard" in qjit.debug.get_compilation_stage(circuit, "simplify")
    False
    """
    return pipeline(["cancel_inverses"])(qnode)


def merge_rotations(qnode: Function) -> Function:
    """Makes one rotation of neighbouring ones about the same axis, by adding their angles.

    >>> import pennylane as qml
    >>> import qjit
    >>> @qjit.qjit
    ... @qjit.passes.merge_rotations
    ... @qml.qnode(qml.device("default.qubit", wires=1))
    ... def circuit(x):
    ...     qml.RX(x, 0), qml.RX(0.5, 0)
    ...     return qml.expval(qml.Z(0))
    >>> round(float(circuit(-0.5)), 9)
    1.0
    >>> qjit.debug.get_compilation_stage(circuit, "simplify").count('"RX"')
    1
    """
    return pipeline(["merge_rotations"])(qnode)

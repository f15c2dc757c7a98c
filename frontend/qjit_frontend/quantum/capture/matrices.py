"""`qml.matrix` of a large operator, as a function that all operators of its structure share."""

from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any

import jax
import pennylane as qml

from qjit_frontend.compat.patching import wrap_in_place
from qjit_frontend.derivatives.primitive import whole_p
from qjit_frontend.quantum.tracer_substitution import tracers_in
from qjit_frontend.tracing.blame import NEEDS_CONCRETE_VALUE
from qjit_frontend.tracing.functions import trace
from qjit_frontend.tracing.state import capture_cache, is_capturing

_FEWEST_TRACED = 6


def _is_shared(op: Any) -> bool:
    """A class of the user's may keep what its leaves do not show."""
    return (
        isinstance(op, qml.QSVT | qml.ops.SymbolicOp | qml.ops.CompositeOp)
        and len(tracers_in(op.data)) >= _FEWEST_TRACED
        and not tracers_in(op.wires)
        and all(
            kind.__module__.startswith(("pennylane.", "builtins"))
            for kind in _classes(jax.tree.structure(op))
        )
    )


def _classes(tree: Any) -> list[type]:
    own = [node[0]] if (node := tree.node_data()) else []
    return own + [kind for child in tree.children() for kind in _classes(child)]


def share_matrices() -> None:
    def shared(plain: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(plain)
        def matrix(op: Any, wire_order: Any = None) -> Any:
            if not (is_capturing() and _is_shared(op)):
                return plain(op, wire_order)
            tree: Any
            leaves, tree = jax.tree.flatten(op)
            traces = capture_cache()
            key = plain, tree, tuple(wire_order or ()), *map(jax.typeof, leaves)

            def of_leaves(*values: Any) -> Any:
                with qml.QueuingManager.stop_recording():
                    return plain(tree.unflatten(values), wire_order)

            if key not in traces:
                traces[key] = None  # while its parts are traced, and if they need their values
                with suppress(*NEEDS_CONCRETE_VALUE):
                    traces[key] = trace(of_leaves, leaves, "matrix")
            if traces[key] is None or traces[key].closure:
                return plain(op, wire_order)
            qml.QueuingManager.remove(op)
            return whole_p.bind(*leaves, function=traces[key].function)[0]

        return matrix

    wrap_in_place(qml.matrix, shared)

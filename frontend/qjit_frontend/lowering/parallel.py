"""Gives the threads a batch of small circuits, each of which is too small to use them itself.

`vmap`, `lax.map` and parameter broadcasting all arrive as a `scan` that carries nothing.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from jax.extend.core import JaxprEqn
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from qjit_frontend.lowering.engine import Scope
from qjit_frontend.tracing.functions import Function
from qjit_passes.ir.attributes import attribute
from qjit_passes.ir.effects import effects_of
from qjit_passes.ir.module import walk
from qjit_passes.ir.types import bytes_of, is_inexact
from qjit_passes.ops import Quantum, Runtime
from qjit_runtime.threads import configured_threads

_LEAST_COUNT = 4
_MOST_QUBITS = 15
_BITS_FOR_A_QUBIT = defaultdict(int, statevector=1, density=2, cones=1, single=1)
_MOST_GRADIENT_BYTES = 2**26  # each item has its own gradient of what the items share


def _jaxprs(parameter: Any) -> list[Any]:
    if isinstance(parameter, tuple | list):
        return [jaxpr for item in parameter for jaxpr in _jaxprs(item)]
    jaxpr = getattr(parameter, "jaxpr", parameter)
    return [jaxpr] if hasattr(jaxpr, "eqns") else []


def _has_circuit(equation: JaxprEqn) -> bool:
    inner = (e for jaxpr in _jaxprs([*equation.params.values()]) for e in jaxpr.eqns)
    return equation.primitive.name == "register" or any(map(_has_circuit, inner))


def outline_batch(scope: Scope, scan: JaxprEqn) -> FuncOp | None:
    """The body of a `scan` that carries nothing as a function, if it runs circuits of its own."""
    has_gates = scope.register is not None and scan.effects
    if scope.size(scan.params["length"]) < _LEAST_COUNT or has_gates or not _has_circuit(scan):
        return None
    return scope.outline(Function.of(scan.params["jaxpr"], "item"))


def _stays_in_order(op: Operation, is_differentiated: bool) -> bool:
    if op.name == Quantum.ALLOC:
        # One with an operand is split over ranks, or may be of any width.
        bits = attribute(op, "qubits") * _BITS_FOR_A_QUBIT[attribute(op, "backend", "statevector")]
        return bool(op.operands) or bits > _MOST_QUBITS
    if op.name == Runtime.CALLBACK:
        return True
    if op.name == Runtime.ASSERT or not effects_of(op).observable:
        return False
    # The reverse sweep runs each item again, and would draw other numbers.
    return is_differentiated or not op.name.startswith("quantum.")


def suits_threads(scope: Scope, body: FuncOp, count: int, shared: Sequence[SSAValue]) -> bool:
    if scope.order:
        size = sum(bytes_of(value.type) for value in shared if is_inexact(value))
        if configured_threads() == 1 or count * size > _MOST_GRADIENT_BYTES:
            return False
    functions = scope.translation.functions.reachable([body])
    ops = (op for function in functions for op in walk(function.body.block))
    return not any(_stays_in_order(op, scope.order > 0) for op in ops)

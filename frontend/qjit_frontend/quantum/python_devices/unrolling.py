"""Circuits for other devices whose loops and branches depend on values known only at run time.

A device takes a list of gates, so each call walks the traced quantum function on its numbers.
"""

from collections.abc import Callable, Sequence
from typing import Any

import autograd.numpy as anp
import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
from autograd.tracer import getval
from jax.extend.core import JaxprEqn, Literal
from pennylane.measurements import MeasurementProcess, Shots
from pennylane.tape import QuantumScript

from qjit_frontend.compat.jax import scan_counts
from qjit_frontend.compat.pennylane import is_applied
from qjit_frontend.lowering.control import split
from qjit_frontend.quantum.capture.recording import record
from qjit_frontend.quantum.operators.broadcasting import batch_size
from qjit_frontend.quantum.operators.gates import without_scopes
from qjit_frontend.quantum.python_devices.execution import call_device, result_types, run_tapes
from qjit_frontend.quantum.tracer_substitution import Frozen, concrete
from qjit_frontend.tracing.functions import Function, abstract, name_of, rebind
from qjit_frontend.tracing.source import refusal
from qjit_runtime.errors import CompileError


class NotUnrollableError(CompileError):
    """A circuit does what a list of gates that is made at run time cannot."""


class Unroller:
    """Evaluates a function on concrete values, and gathers the `items` that it applies."""

    def __init__(self) -> None:
        self.items: list[Any] = []

    def run(self, function: Any, operands: Sequence[Any]) -> list[Any]:
        function = Function.of(function)
        known = dict(zip(function.jaxpr.constvars, function.constants, strict=True))
        known.update(zip(function.inputs, operands, strict=True))

        def read(atom: Any) -> Any:
            is_literal = isinstance(atom, Literal)
            return jnp.asarray(atom.val, atom.aval.dtype) if is_literal else known[atom]

        for equation in function.jaxpr.eqns:
            values, step = [*map(read, equation.invars)], _STEPS.get(equation.primitive.name)
            if step is None:
                results = rebind(equation, *values)
            else:
                pairs = zip(step(self, equation, *values), equation.outvars, strict=True)
                results = [jnp.asarray(x, variable.aval.dtype) for x, variable in pairs]
            known.update(zip(equation.outvars, results, strict=True))
        return [*map(read, function.jaxpr.outvars)]

    def _operators(self, equation: JaxprEqn, *operands: Any) -> list[Any]:
        run = equation.params["run"]
        items = [entry.item for entry in run.entries if is_applied(entry.item)]
        self.items += concrete(run.frozen, items, operands)
        return []

    def _for_loop(self, equation: JaxprEqn, *operands: Any) -> list[Any]:
        bounds, closure, carried = split(operands, 3, len(operands) - 3 - len(equation.outvars))
        for index in range(*map(int, bounds)):
            carried = self.run(equation.params["body"], [*closure, jnp.asarray(index), *carried])
        return carried

    def _while(self, equation: JaxprEqn, *operands: Any) -> list[Any]:
        names = ("test", "body") if "test" in equation.params else ("cond_jaxpr", "body_jaxpr")
        test, body = (Function.of(equation.params[name]) for name in names)
        counts = [len(function.inputs) - len(equation.outvars) for function in (test, body)]
        for_test, for_body, carried = split(operands, *counts)
        while self.run(test, [*for_test, *carried])[0]:
            carried = self.run(body, [*for_body, *carried])
        return carried

    def _branch(self, equation: JaxprEqn, *operands: Any) -> list[Any]:
        branches = equation.params["branches"]
        counts = [len(branches) - 1, *(len(function.inputs) for function in branches[:-1])]
        predicates, *closures = split(operands, *counts)
        chosen = [*map(bool, predicates), True].index(True)
        return self.run(branches[chosen], closures[chosen])

    def _cond(self, equation: JaxprEqn, index: Any, *operands: Any) -> list[Any]:
        return self.run(equation.params["branches"][int(index)], operands)

    def _scan(self, equation: JaxprEqn, *operands: Any) -> list[Any]:
        params = equation.params
        constants, carried, inputs = split(operands, *scan_counts(params))
        rows = [jnp.zeros_like(abstract(v.aval)) for v in equation.outvars[len(carried) :]]
        for k in range(params["length"])[:: -1 if params["reverse"] else 1]:
            results = self.run(params["jaxpr"], [*constants, *carried, *(x[k] for x in inputs)])
            carried, outputs = split(results, len(carried))
            rows = [stack.at[k].set(row) for stack, row in zip(rows, outputs, strict=True)]
        return [*carried, *rows]

    def _call(self, equation: JaxprEqn, *operands: Any) -> list[Any]:
        return self.run(equation.params.get("function") or equation.params["jaxpr"], operands)


_STEPS: dict[str, Callable[..., list[Any]]] = {
    "operators": Unroller._operators,
    "dequeue": lambda *_: [],
    "for_loop": Unroller._for_loop,
    "branch": Unroller._branch,
    "cond": Unroller._cond,
    "scan": Unroller._scan,
    **dict.fromkeys(("while_loop", "while"), Unroller._while),
    **dict.fromkeys(("subroutine", "jit", "remat2"), Unroller._call),
}


def _linearised(unroll: Callable[..., Any], arrays: Sequence[Any]) -> Any:
    """The circuit for arrays that Autograd is following, with parameters linear in them."""
    point, seen = [getval(x) for x in arrays], {}
    varied = tuple(i for i, x in enumerate(arrays) if x is not point[i])

    def parameters(*values: Any) -> tuple[list[Any], list[Any]]:
        seen["circuit"] = unroll(*values)
        seen["frozen"] = Frozen(seen["circuit"])
        return seen["frozen"].operands, seen["frozen"].operands

    blocks, values = jax.jacfwd(parameters, varied, has_aux=True)(*point)
    moved = [np.asarray(value) for value in values]
    for k, row in enumerate(blocks):
        for i, block in zip(varied, row, strict=True):
            moved[k] = moved[k] + anp.tensordot(
                np.asarray(block), arrays[i] - point[i], point[i].ndim
            )
    return concrete(seen["frozen"], seen["circuit"], moved)


def execute_function(qnode: qml.QNode, function: Callable[[], Any], shots: Shots) -> Any:
    """What a quantum function returns, with the device's results in place of its measurements."""
    circuit, name = record(function, name_of(qnode), lambda _, result: result), qnode.device.name
    traced, steps, measurements = circuit.body, circuit.steps, circuit.results
    dynamic = "in a circuit whose loops or branches depend on values known only at run time"
    if any(step.primitive.name == "measure" for step in steps):
        raise refusal(
            f"The device {name} cannot make a mid-circuit measurement {dynamic}", NotUnrollableError
        )
    if not all(isinstance(leaf, MeasurementProcess) for leaf in measurements):
        raise refusal(
            f"The device {name} can return only measurements {dynamic}", NotUnrollableError
        )
    if qnode.device.wires is None and not all(m.wires for m in measurements):
        raise refusal(
            f"The device {name} needs a number of wires to measure them all {dynamic}",
            NotUnrollableError,
        )

    def unroll(*values: Any) -> tuple[list[Any], list[Any]]:
        unroller = Unroller()
        results = unroller.run(traced.function, values)
        return without_scopes(unroller.items), concrete(circuit.frozen, measurements, results)

    def run(order: int, arrays: list[Any]) -> list[Any]:
        tape = QuantumScript(*(_linearised(unroll, arrays) if order else unroll(*arrays)), shots)
        return run_tapes(qnode, [tape], order, qnode.compile_pipeline)

    measuring = QuantumScript([], measurements, shots)
    types = result_types(qnode.device, measuring, batch_size(steps))
    result = call_device(qnode, run, traced.closure, types, [measuring], has_hessian=False)

    def shaped(part: Any) -> Any:
        return circuit.tree.unflatten([part] if len(measurements) == 1 else part)

    return tuple(map(shaped, result)) if shots.has_partitioned_shots else shaped(result)

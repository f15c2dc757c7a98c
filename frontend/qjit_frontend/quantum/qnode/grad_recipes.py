"""Parameter shift by the `grad_recipe` that a user has given an operator."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import pennylane as qml
from jax.core import Tracer
from pennylane.measurements import ExpectationMP, ProbabilityMP
from pennylane.tape import QuantumScript

from qjit_frontend.quantum.tracer_substitution import Frozen


def has_recipe(op: Any) -> bool:
    """The simulator's rules do what PennyLane's own recipes do."""
    recipe = getattr(op, "grad_recipe", None)
    if not recipe or all(terms is None for terms in recipe):
        return False
    is_assigned = "grad_recipe" in vars(op) and type(op) is not qml.CommutingEvolution
    return is_assigned or not type(op).__module__.startswith("pennylane.")


def follows_recipes(qnode: qml.QNode, shots: Any) -> bool:
    method = getattr(qnode.diff_method, "__name__", qnode.diff_method)
    return method in ("parameter-shift", "param_shift") or (method == "best" and bool(shots))


def are_linear(measurements: Sequence[Any]) -> bool:
    return all(isinstance(m, ExpectationMP | ProbabilityMP) for m in measurements)


def with_recipes(tape: QuantumScript, simulate: Callable[[QuantumScript], Any]) -> Any:
    """A tape's result, whose derivative by each parameter that has a recipe is by that recipe."""
    recipes = {
        (i, k): terms
        for i, op in enumerate(tape.operations)
        if has_recipe(op)
        for k, terms in enumerate(op.grad_recipe)
        if terms is not None and isinstance(op.data[k], Tracer)
    }
    circuit = tape.operations, tape.measurements, tape.shots
    frozen = Frozen(circuit)

    @jax.custom_jvp
    def run(operands: list[Any], angles: dict[tuple[int, int], Any]) -> Any:
        operations, *rest = frozen.thaw(circuit, operands)
        operations = list(operations)
        for i in {i for i, _ in angles}:
            data = [angles.get((i, k), x) for k, x in enumerate(operations[i].data)]
            with qml.QueuingManager.stop_recording():
                operations[i] = qml.ops.functions.bind_new_parameters(operations[i], data)
        return simulate(QuantumScript(operations, *rest))

    @run.defjvp
    def derivative(primals: Any, tangents: Any) -> tuple[Any, Any]:
        operands, angles = primals
        _, change = jax.jvp(lambda x: run.fun(x, angles), [operands], [tangents[0]])
        for place, terms in recipes.items():
            for factor, scale, shift in terms:
                shifted = run(operands, angles | {place: scale * angles[place] + shift})
                change = _plus(change, factor * tangents[1][place], shifted)
        return run(operands, angles), change

    return run(frozen.operands, {(i, k): tape.operations[i].data[k] for i, k in recipes})


def _plus(totals: Any, weight: Any, results: Any) -> Any:
    """With broadcasting, the weight has the leading axis of the results."""
    return jax.tree.map(lambda total, x: total + (weight * x.T).T, totals, results)

"""What depends on the outcomes of a circuit's mid-circuit measurements."""

from collections.abc import Sequence
from typing import Any

from qjit_frontend.quantum.primitives import bodies, equations, has_gates
from qjit_frontend.tracing.functions import Function


def _measures(equation: Any) -> bool:
    return any(step.primitive.name == "measure" for step in equations([equation]))


def _random_variables(function: Function, given: Sequence[Any] = ()) -> set[int]:
    random = set(map(id, given))
    for equation in function.jaxpr.eqns:
        if _measures(equation) or not random.isdisjoint(map(id, equation.invars)):
            random.update(map(id, equation.outvars))
    return random


def random_results(function: Function) -> set[int]:
    """The positions of the results that may depend on an outcome."""
    random = _random_variables(function)
    return {i for i, atom in enumerate(function.jaxpr.outvars) if id(atom) in random}


def is_steered(function: Function, random_inputs: Sequence[Any] = ()) -> bool:
    """Whether an outcome may change which gates follow it."""
    random = _random_variables(function, random_inputs)
    for equation in filter(has_gates, function.jaxpr.eqns):
        name, carried = equation.primitive.name, len(equation.outvars)
        if not random.isdisjoint(map(id, equation.invars)):
            return True
        for body in bodies(equation) if _measures(equation) else ():
            fed_back = body.inputs[len(body.inputs) - carried :] if name == "for_loop" else ()
            if (carried and name in ("while", "while_loop", "scan")) or is_steered(body, fed_back):
                return True
    return False

"""Moves a quantum function's classical preparation out of it.

A circuit that broadcasts runs once for each row. Left inside, what it computes from the whole
batch, such as the norms of `AmplitudeEmbedding`, would be computed again each time.
"""

from typing import Any

from jax.extend.core import JaxprEqn, Literal

from qjit_frontend.tracing.functions import Traced, rebind, trace


def hoisted(body: Traced) -> Traced:
    """Replays here the equations that need no register, and gives a function of the rest."""
    function = body.function
    known = dict(zip(function.jaxpr.constvars, function.constants, strict=True))
    known.update(zip(function.inputs, body.closure, strict=True))

    def read(atom: Any) -> Any:
        return atom.val if isinstance(atom, Literal) else known[atom]

    def replay(equation: JaxprEqn) -> None:
        results = rebind(equation, *map(read, equation.invars))
        known.update(zip(equation.outvars, results, strict=True))

    later = []
    for equation in function.jaxpr.eqns:
        is_ready = all(isinstance(atom, Literal) or atom in known for atom in equation.invars)
        if is_ready and not equation.effects:
            replay(equation)
        else:
            later.append(equation)

    def rest() -> Any:
        for equation in later:
            replay(equation)
        return body.out_tree.unflatten(map(read, function.jaxpr.outvars))

    return trace(rest, [], function.name)

"""The `capture` stage: from a Python function to an MLIR module on tensors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from jax.tree_util import PyTreeDef
from pennylane.queuing import QueuingManager
from xdsl.dialects.builtin import ModuleOp

from qjit_frontend import (  # noqa: F401  (their rules)
    classical,
    derivatives,
    linalg,
    quantum,
    randomness,
)
from qjit_frontend.lowering.engine import Scope, Translation, type_of
from qjit_frontend.source import refusal
from qjit_frontend.tracing import Function, capturing, trace_program


@dataclass(frozen=True)
class Captured:
    function: Function
    out_tree: PyTreeDef
    module: ModuleOp
    callbacks: Sequence[Any]


def translate(function: Function, assertions: bool = True) -> Translation:
    """A new module whose entry is `function`."""
    translation = Translation(assertions=assertions)
    with capturing():
        translation.functions.build(
            function.name,
            [type_of(aval) for aval in function.in_avals],
            lambda b, *values: Scope(translation, b).run(function, values),
            public=True,
        )
    return translation


def capture(
    function: Callable[..., Any], avals: Sequence[Any], name: str, assertions: bool = True
) -> Captured:
    """Traces a function of flat arguments, and translates it."""
    with QueuingManager.stop_recording():  # the caller may be a QNode that is not compiled
        traced = trace_program(function, avals, name)
    if traced.closure:
        raise refusal(
            f"'{name}' uses a value that belongs to another trace; return it from the loop or "
            "branch that computes it or, if JAX is tracing it, pass it as an argument"
        )
    translation = translate(traced.function, assertions)
    module = translation.functions.module
    return Captured(traced.function, traced.out_tree, module, translation.callbacks)

"""The `capture` stage: from a Python function to an MLIR module on tensors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from jax.tree_util import PyTreeDef
from xdsl.dialects.builtin import ModuleOp

from qjit_frontend import (  # noqa: F401  (their rules)
    classical,
    derivatives,
    linalg,
    quantum,
    randomness,
)
from qjit_frontend.compat.jax import is_being_traced, lenient_promotion
from qjit_frontend.compat.pennylane import own_queues
from qjit_frontend.lowering.engine import Scope, Translation, type_of
from qjit_frontend.quantum.inspection.circuit_log import WATCHER
from qjit_frontend.tracing.attempts import trace_program
from qjit_frontend.tracing.functions import Function
from qjit_frontend.tracing.source import refusal
from qjit_frontend.tracing.specialisation import Specialisation, specialised
from qjit_frontend.tracing.state import capturing


@dataclass(frozen=True)
class Captured:
    function: Function
    out_tree: PyTreeDef
    module: ModuleOp
    callbacks: Sequence[Any]
    needed: Specialisation = Specialisation()  # noqa: RUF009
    """Such as the integers whose values are compiled in."""
    notes: Sequence[str] = ()
    """The route of each QNode, and the loops that were unrolled."""
    stream: Any = None
    closure: Sequence[Any] = ()
    """Values that JAX is tracing around the call. They go before the arguments."""
    has_limited_derivatives: bool = False


def translate(function: Function, **options: bool) -> Translation:
    """A new module whose entry is `function`. The options are those of a `Translation`."""
    translation = Translation(**options)  # type: ignore[arg-type]
    with capturing(), own_queues(), lenient_promotion():
        translation.functions.build(
            function.name,
            [type_of(aval) for aval in function.in_avals],
            lambda b, *values: Scope(translation, b).run(function, values),
            public=True,
        )
    return translation


def capture(
    function: Callable[..., Any],
    avals: Sequence[Any],
    name: str,
    passes: Callable[[ModuleOp], None] = lambda module: None,
    undo: Callable[[], None] = lambda: None,
    **options: bool,
) -> Captured:
    """Traces a function of flat arguments, and translates it.

    If it must be traced again, `undo` first takes back its side effects.
    """

    def once() -> Captured:
        with own_queues():  # the caller may be a QNode that is not compiled
            traced = trace_program(function, avals, name)
        if not all(map(is_being_traced, traced.closure)):
            raise refusal(
                f"'{name}' uses a value that belongs to another trace; return it from the loop or "
                "branch that computes it"
            )
        translation = translate(traced.function, **options)
        module = translation.functions.module
        passes(module)
        if log := WATCHER.get():
            log.prepare(module)
        found = Captured(traced.function, traced.out_tree, module, translation.callbacks)
        is_limited = translation.has_limited_derivatives
        return replace(
            found,
            stream=translation.stream,
            closure=traced.closure,
            has_limited_derivatives=is_limited,
        )

    captured, needed, notes = specialised(once, undo)
    return replace(captured, needed=needed, notes=notes)

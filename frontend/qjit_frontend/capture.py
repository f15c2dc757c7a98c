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
from qjit_frontend.tracing.dimensions import (
    CARRIED,
    mentions_sizes,
    new_name,
    origins_of,
    release_after,
)
from qjit_frontend.tracing.functions import Function
from qjit_frontend.tracing.source import refusal
from qjit_frontend.tracing.specialisation import Specialisation, specialisation, specialised
from qjit_frontend.tracing.state import capture_cache, capturing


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
    sized_by: frozenset[Any] = frozenset()
    """The origins of the sizes that are known only at run time."""
    trusted: frozenset[int] = frozenset()
    """The arguments that must not be negative."""


def translate(function: Function, **options: bool) -> Translation:
    """A new module whose entry is `function`. The options are those of a `Translation`."""
    translation = Translation(**options)  # type: ignore[arg-type]
    with capturing(), own_queues(), lenient_promotion():
        try:
            translation.functions.build(
                function.name,
                [type_of(aval) for aval in function.in_avals],
                lambda b, *values: Scope(translation, b).run(function, values),
                public=True,
            )
        except Exception as error:
            capture_cache()[new_name] = [*translation.names]
            if mentions_sizes(error):
                release_after(error)
            raise
    return translation


def capture(
    function: Callable[..., Any],
    avals: Sequence[Any],
    name: str,
    passes: Callable[[ModuleOp], None] = lambda module: None,
    undo: Callable[[], None] = lambda: None,
    start: Specialisation = Specialisation(),  # noqa: B008
    general: Sequence[Any] | None = None,
    **options: bool,
) -> Captured:
    """Traces a function of flat arguments, and translates it.

    If it must be traced again, `undo` first takes back its side effects. The `general` types
    have dimensions for abstracted axes, and are tried first.
    """

    def once() -> Captured:
        with own_queues():  # the caller may be a QNode that is not compiled
            is_general = general is not None and not specialisation().knows_axes
            traced = trace_program(function, general or () if is_general else avals, name)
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
            sized_by=frozenset(origins_of(translation.names) - {CARRIED}),
            trusted=frozenset(translation.trusted),
        )

    if WATCHER.get():
        start = replace(start, has_static_sizes=True, knows_axes=True)
    captured, needed, notes = specialised(once, undo, start)
    return replace(captured, needed=needed, notes=notes)

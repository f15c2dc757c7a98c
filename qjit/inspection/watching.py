"""Compiles a function anew, to look at the circuits of one call."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from types import MethodType
from typing import Any, NamedTuple

import jax
from autograd.tracer import getval
from jax.core import Tracer

from qjit.calling import arguments, handles
from qjit.calling.pennylane import flags_of
from qjit.compilation import stages
from qjit.compilation.guards import compiling
from qjit.compiled import QJIT
from qjit.options import Options
from qjit_frontend.compat.jax import maker_of, operands_of
from qjit_frontend.compat.pennylane import own_queues
from qjit_frontend.lowering.engine import to_stored
from qjit_frontend.quantum.inspection.circuit_log import WATCHER, Log, Run
from qjit_frontend.quantum.inspection.outline import Outline
from qjit_frontend.quantum.primitives import bodies
from qjit_frontend.tracing.source import refusal
from qjit_frontend.tracing.state import is_capturing, setting
from qjit_passes.evaluation.values import Evaluator, as_known
from qjit_passes.ir.module import Functions, is_public
from qjit_passes.simplify import optimise

_LARGEST_RESULT = 2**16


def _stand_ins(result: Any) -> list[Any]:
    """Small values that depend on the same circuits as a result does, which nobody will read."""
    if not isinstance(result, Tracer) or result.size <= _LARGEST_RESULT:
        return [result]
    maker = maker_of(result)
    if maker is None or bodies(maker):
        return [result.reshape(-1)[0]]
    return [x for operand in operands_of(result) for x in _stand_ins(operand)]


class _Watched(QJIT):
    """A function that is compiled anew, with its own options, to log the circuits of one call."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        options = Options()
        if isinstance(fn, QJIT):
            options, fn = fn._options, fn.original_function
        super().__init__(fn, replace(options, keep_intermediate=False, verbose=False))

    def _apply(self, tree: Any, *leaves: Any) -> Any:
        return [*map(_stand_ins, jax.tree.leaves(super()._apply(tree, *leaves)))]


def _watched(fn: Callable[..., Any], args: Any) -> tuple[_Watched, Any]:
    """With the arguments to call it with."""
    if is_capturing():
        raise refusal("A circuit can be inspected only from outside a compiled function")
    if isinstance(fn, MethodType) and isinstance(fn.__func__, QJIT):
        args, fn = (fn.__self__, *args), fn.__func__
    return _Watched(fn), args


def runs_of(
    fn: Callable[..., Any], circuit: int | None, args: Any, kwargs: Any, keeps: str = "gates"
) -> list[Run]:
    """The circuits that a call runs, or the one with an index."""
    (watched, args), log = _watched(fn, args), Log(keeps)
    with setting(WATCHER, log), own_queues():
        watched(*args, **kwargs)
    runs, name = log.runs, watched.__name__
    if not runs:
        raise refusal(f"'{name}' ran no QNode whose result it uses", ValueError)
    if circuit is not None and not -len(runs) <= circuit < len(runs):
        raise refusal(f"There is no circuit {circuit}: '{name}' ran {len(runs)}", IndexError)
    return runs if circuit is None else [runs[circuit]]


def first_of(runs: Sequence[Run]) -> Run:
    if len(runs) > 1:
        message = f"The call ran {len(runs)} circuits, and this is the first; choose with circuit="
        warnings.warn(message, stacklevel=3)
    return runs[0]


def order_of(run: Run, given: Sequence[Any] | None = None) -> Sequence[Any]:
    if given or run.device.wires:
        return given or run.device.wires
    try:
        return sorted(run.tape.wires)
    except TypeError:
        return run.tape.wires


class Outlined(NamedTuple):
    """A program after its circuit passes, which is not run."""

    outline: Outline
    evaluator: Evaluator
    arguments: list[Any]
    """None for one that was given as a type."""
    names: list[str]
    """Of the arguments, as messages give them."""


def outline_of(fn: Callable[..., Any], outline: Outline, args: Any, kwargs: Any) -> Outlined:
    watched, args = _watched(fn, args)
    leaves, tree = watched._flatten(args, kwargs)
    leaves, tree = handles.opened([arguments.annotated_type(x) or x for x in leaves], tree)
    values = [*map(getval, leaves)]
    leaves = arguments.readable(watched.original_function, tree, values)
    with setting(WATCHER, outline), own_queues(), compiling(watched.__name__):
        executable = watched._capture(watched._signature_of(tree, leaves, flags_of(values)), values)
        if not outline.qnodes:
            raise refusal(f"'{watched.__name__}' calls no QNode", ValueError)
        optimise(Functions(module := executable.take_module()))
        if outline.export is not None:
            if later := watched._options.user_passes.keys() - {"capture", "simplify"}:
                raise refusal(f"An export does not reach your pass after '{min(later)}'")
            stages.run_user_passes(watched._options, "simplify", module)
    functions = Functions(module)
    functions.remove_unreachable()
    entry = next(filter(is_public, functions)).body.block
    known = [
        None if isinstance(leaf, arguments.ABSTRACT) else as_known(to_stored(leaf, aval), value)
        for leaf, aval, value in zip(leaves, executable.function.in_avals, entry.args, strict=True)
    ]
    names = arguments.leaf_names(watched.original_function, tree)
    return Outlined(outline, Evaluator(functions, executable.callbacks), known, names)

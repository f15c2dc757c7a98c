"""A compiled function in plain PennyLane: with its arrays, under autograd, inside a plain QNode.

Autograd is what `qml.grad` and PennyLane's optimisers differentiate with. To it a program is one
primitive, whose derivative is another program of ours.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import pennylane as qml
from autograd.extend import defvjp_argnums, primitive
from autograd.tracer import getval
from jax.core import Tracer
from jax.tree_util import PyTreeDef
from pennylane.numpy import tensor
from pennylane.queuing import AnnotatedQueue

from qjit.calling import transforms
from qjit.calling.handles import grafted
from qjit.compilation.executable import Executable
from qjit_frontend.compat.pennylane import own_queues
from qjit_frontend.compat.tensors import as_result
from qjit_frontend.derivatives.primitive import inexact_positions
from qjit_frontend.lowering.engine import stored_dtype
from qjit_frontend.quantum.capture.recorder import forget_cached_traces, on_top
from qjit_frontend.tracing import trainable
from qjit_frontend.tracing.attempts import trace_program
from qjit_frontend.tracing.blame import culprits
from qjit_frontend.tracing.specialisation import specialised
from qjit_frontend.tracing.state import is_capturing
from qjit_runtime.errors import CompileError


class _Tensor:
    """The node above a leaf that is one of PennyLane's arrays, which holds its `requires_grad`."""

    def __init__(self, value: Any, requires_grad: bool) -> None:
        self.value, self.requires_grad = value, requires_grad


def _as_tensor(requires_grad: bool, children: Sequence[Any]) -> Any:
    (value,) = children
    if isinstance(value, Tracer):
        if is_capturing():
            trainable.mark_tensor(value, requires_grad)
        return value
    is_array = isinstance(value, jax.Array | np.ndarray | np.generic | float | complex)
    return as_result(value, requires_grad) if is_array else value


jax.tree_util.register_pytree_node(_Tensor, lambda x: ([x.value], x.requires_grad), _as_tensor)


@dataclass(frozen=True)
class _Known:
    """The node above a leaf of integers that an operator needs when compiling: their value."""

    shape: tuple[int, ...]
    dtype: np.dtype
    data: bytes

    def value(self, _children: Any) -> Any:
        array = np.frombuffer(self.data, self.dtype).reshape(self.shape)
        return array if self.shape else array.item()


jax.tree_util.register_pytree_node(_Known, lambda x: ([0], x), _Known.value)


def as_integers(leaf: Any) -> Any:
    """What a function is given for an argument that is compiled in, or None if it cannot be."""
    kind = getattr(getattr(leaf, "dtype", None), "kind", "i" if isinstance(leaf, int) else "f")
    if isinstance(leaf, Tracer) or kind not in "biu":
        return None
    return np.array(leaf) if np.ndim(leaf) else np.asarray(leaf).item()


def flags_of(leaves: Sequence[Any], needed: Collection[int] = ()) -> tuple[Any, ...]:
    """For each leaf its value if that is `needed`, or else its `requires_grad`; or nothing."""
    flags: list[Any] = [bool(x.requires_grad) if isinstance(x, tensor) else None for x in leaves]
    for i in needed:
        if as_integers(leaves[i]) is not None:
            array = np.asarray(leaves[i])
            flags[i] = _Known(array.shape, array.dtype, array.tobytes())
    return tuple(flags) if flags.count(None) < len(flags) else ()


def with_flags(tree: PyTreeDef, flags: Sequence[Any]) -> PyTreeDef:
    """The structure of a call's arguments, such that the function is given what the flags say."""
    nodes = (_Tensor(0, flag) if type(flag) is bool else flag or 0 for flag in flags)
    return grafted(tree, map(jax.tree.structure, nodes)) if flags else tree


def keeping_flags(results: Any, has_tensors: bool) -> Any:
    """A program returns PennyLane's arrays if it is given any, or `requires_grad` steers it.

    An optimiser moves only what has that flag, so a result without it would stop the next step.
    """
    if not (has_tensors or trainable.marks().has_chosen):
        return results

    def flagged(leaf: Any) -> Any:
        if isinstance(leaf, Tracer) and stored_dtype(leaf.aval) != leaf.dtype:  # a key
            return leaf
        return _Tensor(leaf, trainable.status_of(leaf) is trainable.Status.TRAINABLE)

    return jax.tree.map(flagged, results)


def has_tensors(tree: PyTreeDef) -> bool:
    kind, _ = tree.node_data() or (None, None)
    return kind is _Tensor or any(map(has_tensors, tree.children()))


@primitive
def _run(executable: Executable, *leaves: Any) -> tuple[np.ndarray, ...]:
    return tuple(map(np.array, transforms.run(*leaves, executable=executable)))


def call(executable: Executable, leaves: Sequence[Any]) -> list[Any]:
    """The flat results for leaves that autograd is tracing."""
    results = _run(executable, *leaves)
    return [results[i] for i in range(len(results))]


def _vjp(argnums: Sequence[int], _: Any, args: Sequence[Any], kwargs: Any) -> Callable[..., Any]:
    executable, *primals = args
    avals, wrt = executable.function.out_avals, tuple(number - 1 for number in argnums)

    def gradients(given: Any) -> list[Any]:
        cotangents = [qml.math.cast(given[i], avals[i].dtype) for i in inexact_positions(avals)]
        leaves = [*primals, *cotangents]
        return call(transforms.pullback(executable, wrt, [*map(getval, leaves)]), leaves)

    return gradients


defvjp_argnums(_run, _vjp)


def applies_gates(function: Callable[..., Any], avals: Sequence[Any]) -> bool:
    """Whether a function queues operators outside any QNode, which compiled code would drop."""

    def queues_any() -> bool:
        with own_queues(), on_top(queue := AnnotatedQueue()):
            try:
                trace_program(function, avals, "")
            except Exception as error:
                if not (isinstance(error, CompileError) or culprits(error)):
                    raise  # the user's own; running or compiling the function settles any other
            finally:
                forget_cached_traces()
        return len(queue) > 0

    return specialised(queues_any)[0]

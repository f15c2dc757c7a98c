"""PennyLane's algebra of operators tells wires apart by their hashes, so it takes two traced wires
to differ. Here it keeps the order of their factors, simplifies nothing, or asks for their values.
"""

import sys
from collections.abc import Callable, Iterable
from functools import partial, wraps
from itertools import product
from typing import Any

import jax
import pennylane as qml
from jax.core import Tracer
from pennylane.ops import Prod, Sum
from pennylane.pauli import PauliWord

from qjit_frontend.compat.patching import wrap_in_place
from qjit_frontend.tracing.attempts import need_value
from qjit_frontend.tracing.state import is_capturing


def may_coincide(first: Iterable[Any], second: Iterable[Any]) -> list[tuple[Any, Any]]:
    """The pairs of wires, one from each side, of which only the run time knows if they are one."""
    if not any(isinstance(wire, Tracer) for wire in (*first, *second)):
        return []
    pairs = product(first, second)
    return [(a, b) for a, b in pairs if a is not b and any(isinstance(x, Tracer) for x in (a, b))]


def _may_anticommute(first: PauliWord, second: PauliWord) -> list[tuple[Any, Any]]:
    return [(a, b) for a, b in may_coincide(first, second) if first[a] != second[b]]


def _need(pairs: list[tuple[Any, Any]], what: str) -> None:
    if pairs:
        reason = f"{what} depends on whether two wires are the same, so it needs each wire"
        need_value([x for pair in pairs for x in pair], reason, "use qml.prod and qml.sum")


class _OrderedWord(PauliWord):
    """A product whose letters may fall on one wire, so that their order matters."""

    __hash__ = PauliWord.__hash__

    def __eq__(self, other: Any) -> bool:
        is_equal = dict.__eq__(self, other) is True
        return (
            is_equal
            and [*self.values()] == [*other.values()]
            and [*map(hash, self)] == [*map(hash, other)]
        )


def _shares_a_wire(*words: Iterable[Any]) -> bool:
    wires = [wire for word in words for wire in word]
    return len(set(wires)) < len(wires)


def _matmul(plain: Callable[..., Any], first: PauliWord, second: PauliWord) -> Any:
    pairs = _may_anticommute(first, second)
    if not pairs and _OrderedWord not in (type(first), type(second)):
        return plain(first, second)
    if _shares_a_wire(first, second):
        _need(
            pairs or _may_anticommute(first, first) or _may_anticommute(second, second),
            "This product",
        )
        return plain(first, second)
    return _OrderedWord({**first, **second}), 1


def _commutes_with(plain: Callable[..., Any], first: PauliWord, second: PauliWord) -> Any:
    _need(_may_anticommute(first, second), "Whether they commute")
    return plain(first, second)


def _is_unsure(op: Any) -> bool:
    return bool(may_coincide(op.wires, op.wires))


def _pauli_rep(plain: Callable[..., Any], op: Prod) -> Any:
    """A letter that cancels would leave no sign of the letters that it has passed."""
    if _is_unsure(op) and _shares_a_wire(*(factor.wires for factor in op)):
        words = [word for factor in op for word in factor.pauli_rep or ()]
        if len({letter for word in words for letter in word.values()}) > 1:
            return None
    return plain(op)


def _simplify(plain: Callable[..., Any], op: Any) -> Any:
    return op if op.pauli_rep is None and _is_unsure(op) else plain(op)


def _terms(plain: Callable[..., Any], op: Prod) -> Any:
    return ([1.0], [op]) if op.pauli_rep is None and _is_unsure(op) else plain(op)


def _decomposition(plain: Callable[..., Any], op: Prod) -> Any:
    if not _is_unsure(op):
        return plain(op)
    return [qml.apply(x) if qml.QueuingManager.recording() else x for x in op.operands[::-1]]


def _swappable(plain: Callable[..., Any], op1: Any, op2: Any, wire_map: Any = None) -> Any:
    return not may_coincide(op1.wires, op2.wires) and plain(op1, op2, wire_map)


def _commutator(plain: Callable[..., Any], op1: Any, op2: Any, pauli: bool = False) -> Any:
    if pauli or not may_coincide(op1.wires, op2.wires):
        return plain(op1, op2, pauli)
    with qml.QueuingManager.stop_recording():
        a, b = (x if isinstance(x, qml.operation.Operator) else x.operation() for x in (op1, op2))
        return Sum(Prod(a, b), qml.ops.SProd(-1.0, Prod(b, a)))


def _is_commuting(plain: Callable[..., Any], operation1: Any, operation2: Any) -> Any:
    if operation1.pauli_rep is None or operation2.pauli_rep is None:
        _need(may_coincide(operation1.wires, operation2.wires), "Whether they commute")
    return plain(operation1, operation2)


def _labels(plain: Callable[..., Any], wires: Any) -> Any:
    """Only a whole label can be found at run time, not a part of one such as `(0, i)`."""
    labels = plain(wires)
    parts = [x for label in labels if type(label) is tuple for x in jax.tree.leaves(label)]
    if traced := [part for part in parts if isinstance(part, Tracer)]:
        need_value(traced, "A number is part of a wire's label", "number the wires instead")
    return labels


def _scaled(plain: Callable[..., Any], op: Any, value: Any) -> Any:
    """SciPy's matrices hold no tracers."""
    return qml.s_prod(value, op) if isinstance(value, Tracer) else plain(op, value)


def _while_capturing(own: Callable[..., Any], plain: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(plain)
    def call(*args: Any, **kwargs: Any) -> Any:
        return own(plain, *args, **kwargs) if is_capturing() else plain(*args, **kwargs)

    return call


def allow_for_traced_wires() -> None:
    methods: list[tuple[Any, str, Callable[..., Any]]] = [
        (PauliWord, "_matmul", _matmul),
        (PauliWord, "commutes_with", _commutes_with),
        (Prod, "_build_pauli_rep", _pauli_rep),
        (Prod, "simplify", _simplify),
        (Prod, "terms", _terms),
        (Prod, "decomposition", _decomposition),
        (sys.modules[Prod.__module__], "_swappable_ops", _swappable),
        (qml.wires, "_process", _labels),
        (qml.SparseHamiltonian, "__mul__", _scaled),
        (qml.SparseHamiltonian, "__rmul__", _scaled),
    ]
    for owner, name, own in methods:
        setattr(owner, name, _while_capturing(own, getattr(owner, name)))
    wrap_in_place(qml.commutator, partial(_while_capturing, _commutator))
    wrap_in_place(qml.is_commuting, partial(_while_capturing, _is_commuting))

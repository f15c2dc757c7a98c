"""Carries PennyLane objects from one trace into another, by finding and replacing their tracers.

PennyLane's own flattening will not do: it leaves out traced wires, and rebuilding an operator runs
its constructor again.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import is_dataclass
from functools import cache, partial
from types import CellType, FunctionType
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.core import Tracer
from pennylane.measurements import MeasurementProcess
from pennylane.operation import Operator
from pennylane.pauli import PauliSentence, PauliWord
from pennylane.tape import QuantumScript
from pennylane.wires import Wires

from qjit_frontend.compat.pennylane import with_attributes
from qjit_frontend.quantum.fast_indexing import (
    SHORTEST_VECTOR,
    Origin,
    element_at,
    gathered,
    is_expression,
    origin_of,
)
from qjit_passes.circuit.gates import Gate


class _Container(NamedTuple):
    parts: Callable[[Any], Iterable[Any]]
    rebuild: Callable[[Any, list[Any]], Any]


def _rebuild_gate(old: Gate, parts: list[Any]) -> Gate:
    count = len(old.parameters)
    return old._replace(parameters=tuple(parts[:count]), wires=tuple(parts[count:]))


def _cells(function: FunctionType) -> list[Any]:
    try:
        return [cell.cell_contents for cell in function.__closure__ or ()]
    except ValueError:  # a variable that is not yet bound
        return []


def _rebuild_function(old: FunctionType, parts: list[Any]) -> FunctionType:
    closure = tuple(map(CellType, parts))
    new = FunctionType(old.__code__, old.__globals__, old.__name__, old.__defaults__, closure)
    new.__kwdefaults__ = old.__kwdefaults__
    return new


_OBJECT = _Container(lambda x: vars(x).values(), with_attributes)
_MAPPING = _Container(
    lambda x: [*x.keys(), *x.values()],
    lambda x, parts: type(x)(dict(zip(parts, parts[len(x) :], strict=False))),
)
_CONTAINERS: dict[type, _Container] = {
    **dict.fromkeys((Operator, MeasurementProcess, QuantumScript, Wires), _OBJECT),
    **dict.fromkeys((PauliWord, PauliSentence, dict), _MAPPING),
    Gate: _Container(lambda x: x.parameters + x.wires, _rebuild_gate),
    list: _Container(iter, lambda x, parts: parts),
    tuple: _Container(iter, lambda x, parts: getattr(type(x), "_make", tuple)(parts)),
    FunctionType: _Container(_cells, _rebuild_function),
    partial: _Container(
        lambda x: (x.func, x.args, x.keywords), lambda x, p: partial(p[0], *p[1], **p[2])
    ),
}


@cache
def _container(kind: type) -> _Container | None:
    if is_dataclass(kind) and kind.__module__.startswith(__package__):
        return _OBJECT
    if kind.__module__.startswith("pennylane.pulse"):  # Hamiltonians, and the envelopes in them
        return _OBJECT
    return next((_CONTAINERS[base] for base in kind.__mro__ if base in _CONTAINERS), None)


def tracers_in(root: Any) -> list[Any]:
    found, seen, waiting = [], set(), [root]
    while waiting:
        item = waiting.pop()
        container = _container(type(item))  # type: ignore[arg-type]
        if (container or isinstance(item, Tracer)) and id(item) not in seen:
            seen.add(id(item))
            if container:
                waiting += container.parts(item)
            else:
                found.append(item)
    return found[::-1]


def map_tracers(function: Callable[[Any], Any], root: Any) -> Any:
    """An object with `function` applied to its tracers. It is copied only where that changes it."""
    done: dict[int, Any] = {}

    def visit(item: Any) -> Any:
        container = _container(type(item))  # type: ignore[arg-type]
        if not container and not isinstance(item, Tracer):
            return item
        if id(item) not in done:
            done[id(item)] = item
            if container:
                old = list(container.parts(item))
                new = [visit(part) for part in old]
                if any(x is not y for x, y in zip(old, new, strict=True)):
                    done[id(item)] = container.rebuild(item, new)
            else:
                done[id(item)] = function(item)
        return done[id(item)]

    return visit(root)


class Source(NamedTuple):
    """Which operand a tracer is, or with an offset, is an element of."""

    operand: int
    offset: int | None


class Frozen:
    """The tracers in an object, as the operands by which they enter or leave a jaxpr."""

    def __init__(self, root: Any) -> None:
        self._tracers = tracers_in(root)  # held, so that their addresses stay theirs
        self.operands: list[Any] = []
        self.sources: dict[int, Source] = {}
        positions: dict[int, int] = {}
        computed = [tracer for tracer in self._tracers if is_expression(tracer)]
        lifted = {}
        if len(computed) >= SHORTEST_VECTOR:
            vector = gathered(computed)
            lifted = {id(x): Origin(x, vector, k) for k, x in enumerate(computed)}
        for tracer in self._tracers:
            origin = None if tracer.aval.shape else lifted.get(id(tracer)) or origin_of(tracer)
            operand = origin.array if origin else tracer
            if id(operand) not in positions:
                positions[id(operand)] = len(self.operands)
                self.operands.append(operand)
            self.sources[id(tracer)] = Source(positions[id(operand)], origin and origin.offset)

    def thaw(
        self, root: Any, operands: Sequence[Any], element: Callable[[Any, int], Any] = element_at
    ) -> Any:
        """The object with its tracers taken from new operands."""

        def fresh(tracer: Any) -> Any:
            if id(tracer) not in self.sources:  # an operator took it on after it was queued
                return tracer
            position, offset = self.sources[id(tracer)]
            return operands[position] if offset is None else element(operands[position], offset)

        return map_tracers(fresh, root) if self.sources else root


def as_number(value: Any) -> Any:
    """At run time: an array as PennyLane takes it. Wires must be hashable."""
    value = np.asarray(value) if isinstance(value, jax.Array) and not tracers_in(value) else value
    return value.item() if not value.shape and value.dtype.kind in "biu" else value


def concrete(frozen: Frozen, root: Any, arrays: Sequence[Any]) -> Any:
    """At run time: an object with numbers in place of its tracers."""
    return frozen.thaw(root, [*map(as_number, arrays)], lambda x, i: as_number(x.reshape(-1)[i]))

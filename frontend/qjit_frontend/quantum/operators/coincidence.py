"""Sums and products on run-time wires, which are other operators if two of the wires are one."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import Tracer
from pennylane.ops import CompositeOp, Controlled, SymbolicOp

from qjit_frontend.quantum.primitives import Qubit, check, positions
from qjit_frontend.quantum.tracer_substitution import map_tracers
from qjit_passes.ir.attributes import Line

_MOST_CASES = 16

Case = tuple[int, ...]
"""For each wire, the first of the wires that is the same as it."""


def _leaves(op: Any) -> Iterator[Any]:
    if isinstance(op, CompositeOp):
        for operand in op.operands:
            yield from _leaves(operand)
    elif isinstance(op, SymbolicOp) and not isinstance(op, Controlled):
        yield from _leaves(op.base)
    else:
        yield op


def _is_movable(op: Any, wire: Any) -> bool:
    return isinstance(wire, Tracer) and all(wire is not parameter for parameter in op.data)


def _wires(op: Any) -> list[Any]:
    return sorted(op.wires, key=partial(_is_movable, op))


def _cases(op: Any) -> Iterator[Case]:
    """First that in which all differ. The wires of one gate always do."""
    wires = _wires(op)
    number = {wire: k for k, wire in enumerate(wires)}
    gates = [{number[wire] for wire in leaf.wires} for leaf in _leaves(op)]
    waiting: list[Case] = [()]
    while waiting:
        if (k := len(case := waiting.pop())) == len(wires):
            yield case
            continue
        taken = {case[j] for gate in gates if k in gate for j in gate if j < k}
        others = sorted(set(case) - taken) if _is_movable(op, wires[k]) else []
        waiting += [(*case, j) for j in (*others, k)]


def count_cases(op: Any) -> int:
    """Up to one more than are worth compiling."""
    if not any(isinstance(wire, Tracer) for wire in op.wires):
        return 1
    return len([*islice(_cases(op), _MOST_CASES + 1)])


def has_too_many_cases(op: Any) -> bool:
    return count_cases(op) > _MOST_CASES


def _in_case(op: Any, places: Any, case: Sequence[int]) -> Any:
    wires = _wires(op)
    labels = [Qubit(places[k]) if _is_movable(op, w) else w for k, w in enumerate(wires)]
    new = {id(wire): labels[k] for wire, k in zip(wires, case, strict=True)}
    return map_tracers(lambda tracer: new.get(id(tracer), tracer), op)


def with_comparable_wires(op: Any, line: Line | None) -> Any:
    """PennyLane compares wires, which tracers cannot do. Stand-ins can, and all differ."""
    if not any(isinstance(wire, Tracer) for wire in op.wires):
        return op
    return _in_case(op, positions(_wires(op), op.name, line), range(len(op.wires)))


def by_cases(op: Any, use: Callable[[Any], Any], line: Line | None) -> Any:
    """`use` of what the operator comes to at run time, with comparable wires."""
    places = positions(_wires(op), op.name, line)
    firsts = jnp.argmax(places[:, None] == places, axis=1)
    cases = [next(_cases(op))] if has_too_many_cases(op) else [*_cases(op)]
    matches = jnp.all(firsts == np.array(cases), axis=1)
    check(jnp.any(matches), f"{op.name} has a wire twice, but these wires must differ", line)
    branches = [partial(lambda case: use(_in_case(op, places, case)), case) for case in cases]
    return lax.switch(jnp.argmax(matches), branches)

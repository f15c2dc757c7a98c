"""Finds the size of the batch with which a circuit broadcasts."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pennylane as qml

from qjit_frontend.compat.pennylane import is_applied
from qjit_frontend.quantum.operators.expansion import expand
from qjit_frontend.quantum.operators.templates import RANKS
from qjit_frontend.quantum.primitives import entries_of, equations
from qjit_frontend.tracing.functions import trace
from qjit_frontend.tracing.source import refusal, with_line
from qjit_frontend.tracing.specialisation import specialisation
from qjit_passes.circuit.gates import Gate


def _batch_size(item: Any) -> int | None:
    if type(item) is Gate:
        sizes = [p.shape[0] for p in item.parameters if type(p) is not float and p.shape]
        return sizes[0] if sizes else None
    if type(item) in RANKS:
        return np.shape(item.data[0])[0] if np.ndim(item.data[0]) > RANKS[type(item)] else None
    if isinstance(item, qml.ops.SymbolicOp) and item.batch_size is None:
        return _batch_size(item.base)
    return getattr(item, "batch_size", None)


def batch_size(steps: Sequence[Any]) -> int | None:
    """The length of the leading axis with which the operators of these equations broadcast."""
    batch = None
    for entry in entries_of(steps):
        try:
            size = _batch_size(entry.item)
        except ValueError as error:
            raise with_line(error, entry.line) from None
        if size is not None and batch not in (None, size):
            message = f"{entry.item.name} has a batch of {size} parameters, after one of {batch}"
            raise refusal(message, ValueError, entry.line)
        batch = batch if size is None else size
    return (
        next(_hidden_sizes(steps), None)
        if batch is None and specialisation().finds_hidden_batches
        else batch
    )


def _expand_run(run: Any, *operands: Any) -> None:
    entries = [entry for entry in run.entries if is_applied(entry.item)]
    items = run.frozen.thaw([entry.item for entry in entries], operands)
    expand(zip(items, (entry.line for entry in entries), strict=True))


def _hidden_sizes(steps: Sequence[Any]) -> Iterator[int]:
    for step in (step for step in steps if step.primitive.name == "operators"):
        avals = [atom.aval for atom in step.invars]
        expanded = trace(partial(_expand_run, step.params["run"]), avals).function
        parts = equations(expanded.jaxpr.eqns)
        yield from (part.params["size"] for part in parts if part.primitive.name == "lane")
        yield from filter(None, (_batch_size(entry.item) for entry in entries_of(parts)))

"""Results without a state: those of `null.qubit`, and stand-ins for a circuit that is too wide to
simulate and is only being inspected.

Each measurement reads the norm instead, which is 1, and its result is made of that. So the results
still depend on the register, and a program that needs them finds out that it cannot have them.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from jax import lax
from pennylane.measurements import Shots

from qjit_frontend.quantum.measurements.requests import Request
from qjit_frontend.quantum.qnode.execution import Plan, execute


def _levels(request: Request) -> np.ndarray | None:
    """The values that `counts` tells apart, unless they are the numbers of bit strings."""
    if request.observable is None:
        known = request.options.get("levels", request.options.get("eigvals"))
    elif request.observable.is_word:
        known = np.array([-1, 1]) * request.observable.paulis.coefficients
    else:
        known = request.operator.eigvals()
    return None if known is None else np.unique(np.round(known, 12))


def _result(request: Request, one: Any, shots: Any) -> Any:
    """Zeros, but all the weight is on the first outcome. `one` has the axis of a batch, if any."""
    kind, value = request.kind, request.value
    wires = len(request.wires) if value is None else np.size(value)

    def filled(number: Any, dtype: Any, *shape: int) -> Any:
        values = lax.convert_element_type(one * number, dtype)
        return lax.broadcast_in_dim(values, one.shape + shape, range(one.ndim))

    def positions(size: int) -> Any:
        return lax.broadcasted_iota(np.int64, (*one.shape, size), one.ndim)

    def on_first(number: Any, dtype: Any, size: int) -> Any:
        return lax.select(
            lax.eq(positions(size), 0), filled(number, dtype, size), filled(0, dtype, size)
        )

    if kind in ("probs", "state"):
        return on_first(1, complex if kind == "state" else float, 2**wires)
    if kind == "counts":
        if (levels := _levels(request)) is None:
            return positions(2**wires), on_first(shots, int, 2**wires)
        return levels + filled(0, levels.dtype, len(levels)), on_first(shots, int, len(levels))
    if kind == "sample":
        is_bits = request.is_of_wires and request.options["eigvals"] is None
        dtype = request.options["dtype"] or (float if value is None and not is_bits else int)
        return filled(0, dtype, shots, *([wires] if is_bits else np.shape(value)))
    if kind == "density_matrix":
        return filled(0, complex, 2**wires, 2**wires)
    if kind == "classical_shadow":
        return filled(0, np.int8, 2, shots, wires)
    several = len(request.options.get("observables", ()))
    return filled(0, float, *[several] * (several > 1))


def execute_without_state(plan: Plan, shots: Shots) -> Sequence[list[Any]]:
    """As `execute`."""
    norms = [r if r.kind == "value" else Request("probs", r.line) for r in plan.requests]
    rows = execute(replace(plan, requests=norms), shots)
    return [
        [
            x if r.kind == "value" else _result(r, x[..., 0], count)
            for r, x in zip(plan.requests, row, strict=True)
        ]
        for row, count in zip(
            rows, shots if shots.has_partitioned_shots else [shots.total_shots], strict=True
        )
    ]

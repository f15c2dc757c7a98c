"""Zero-noise extrapolation."""

import numbers
from collections.abc import Callable, Mapping, Sequence
from functools import partial, wraps
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qjit.decorator import qjit
from qjit_frontend.quantum.qnode.folding import FOLDINGS, folded
from qjit_frontend.tracing.source import refusal
from qjit_frontend.tracing.state import converted, is_capturing


def _polynomial_at_zero(scales: np.ndarray, results: Any) -> Any:
    """By Lagrange's formula."""
    weights = [np.prod([other / (other - s) for other in scales if other != s]) for s in scales]
    return jnp.tensordot(np.array(weights), results, 1)


def mitigate_with_zne(
    fn: Callable[..., Any] | None = None,
    *,
    scale_factors: Sequence[int],
    extrapolate: Callable[..., Any] | None = None,
    extrapolate_kwargs: Mapping[str, Any] | None = None,
    folding: str = "global",
) -> Callable[..., Any]:
    """Estimates what a QNode, or a function that calls QNodes, would give without noise.

    It runs once for each of the odd `scale_factors`, with each circuit made that many times as
    long by gates that cancel: the whole circuit is undone and redone (`folding="global"`), or each
    gate is (`"local-all"`). Folding comes before the QNode's own transforms, so noise that they
    insert is scaled too. `extrapolate(scale_factors, results, **extrapolate_kwargs)` gives the
    value at 0; by default it is that of the polynomial through all the points.

    >>> import pennylane as qml
    >>> import qjit
    >>> @qml.qnode(qml.device("default.mixed", wires=1))
    ... def circuit(x):
    ...     qml.RX(x, 0)
    ...     return qml.expval(qml.Z(0))
    >>> noisy = qml.noise.insert(circuit, qml.DepolarizingChannel, 0.03)
    >>> mitigated = qjit.qjit(qjit.mitigate_with_zne(noisy, scale_factors=[1, 3, 5]))
    >>> round(float(noisy(0.0)), 3), round(float(mitigated(0.0)), 3)
    (0.96, 1.0)
    """
    if fn is None:
        return partial(
            mitigate_with_zne,
            scale_factors=scale_factors,
            extrapolate=extrapolate,
            extrapolate_kwargs=extrapolate_kwargs,
            folding=folding,
        )
    factors = np.asarray(scale_factors).tolist()
    is_odd = [isinstance(f, numbers.Real) and f > 0 and f % 2 == 1 for f in factors]  # type: ignore[operator]
    if not factors or not all(is_odd) or len(set(factors)) < len(factors):
        raise refusal(
            f"scale_factors must be distinct odd positive integers: {factors}", ValueError
        )
    if folding not in FOLDINGS:
        raise refusal(f"folding must be one of {list(FOLDINGS)}, not {folding!r}", ValueError)
    if extrapolate is None and extrapolate_kwargs:
        raise refusal("extrapolate_kwargs needs a function to pass them to", ValueError)
    at_zero = partial(extrapolate or _polynomial_at_zero, **extrapolate_kwargs or {})

    def staged(*args: Any, **kwargs: Any) -> Any:
        results = []
        for factor in factors:
            with folded(folding, int(factor) // 2):
                results.append(converted(fn)(*args, **kwargs))
        return jax.tree.map(lambda *y: at_zero(np.array(factors, float), jnp.stack(y)), *results)

    compiled = qjit(staged)

    @wraps(fn, updated=())
    def mitigated(*args: Any, **kwargs: Any) -> Any:
        return (staged if is_capturing() else compiled)(*args, **kwargs)

    return mitigated

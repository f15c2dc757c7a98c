"""Draws the circuits that a compiled function runs."""

from collections.abc import Callable, Sequence
from typing import Any

import pennylane as qml

from qjit.inspection.watching import first_of, order_of, runs_of


def draw(
    fn: Callable[..., Any],
    wire_order: Sequence[Any] | None = None,
    show_all_wires: bool = False,
    decimals: int | None = 2,
    *,
    circuit: int | None = None,
    show_matrices: bool = True,
    **options: Any,
) -> Callable[..., str]:
    """A function that calls `fn`, and draws as text the circuits that the call has run.

    Loops, branches and wires are those of that run, and a mid-circuit measurement shows its
    outcome. `circuit` picks one circuit by its index. The other options are those of
    `qml.drawer.tape_text`.

    >>> import pennylane as qml
    >>> import qjit
    >>> @qjit.qjit
    ... @qml.qnode(qml.device("default.qubit", wires=4))
    ... def ladder(n):
    ...     qjit.for_loop(0, n, 1)(lambda i: qml.RX(i / 2, i))()
    ...     return qml.expval(qml.Z(n - 1))
    >>> print(qjit.draw(ladder)(2))
    0: ──RX(0.00)─┤
    1: ──RX(0.50)─┤  <Z>
    """
    options |= {"show_all_wires": show_all_wires, "decimals": decimals, "show_matrices": False}

    def drawing(*args: Any, **kwargs: Any) -> str:
        cache: dict[str, Any] = {"tape_offset": 0, "matrices": []}  # numbers them across circuits
        blocks = [
            qml.drawer.tape_text(run.tape, order_of(run, wire_order), cache=cache, **options)
            for run in runs_of(fn, circuit, args, kwargs)
        ]
        if show_matrices and cache["matrices"]:
            blocks.append("\n".join(f"M{k} = \n{m}" for k, m in enumerate(cache["matrices"])))
        return "\n\n".join(blocks)

    return drawing


def draw_mpl(
    fn: Callable[..., Any],
    wire_order: Sequence[Any] | None = None,
    show_all_wires: bool = False,
    decimals: int | None = None,
    style: str | None = None,
    *,
    circuit: int | None = None,
    **options: Any,
) -> Callable[..., Any]:
    """As `draw`, but for one circuit, as Matplotlib's figure and axes.

    The other options are those of `qml.drawer.tape_mpl`.

    >>> import pennylane as qml
    >>> import qjit
    >>> @qml.qnode(qml.device("default.qubit", wires=2))
    ... def flip(wire):
    ...     qml.X(wire)
    ...     return qml.probs()
    >>> figure, axes = qjit.draw_mpl(qjit.qjit(flip))(1)
    >>> figure.savefig("flip.png")
    """

    def figure(*args: Any, **kwargs: Any) -> Any:
        run = first_of(runs_of(fn, circuit, args, kwargs))
        order = order_of(run, wire_order)
        return qml.drawer.tape_mpl(run.tape, order, show_all_wires, decimals, style, **options)

    return figure

"""Draws, counts and exports the circuits that a compiled function runs."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from types import MethodType
from typing import Any

import jax
import pennylane as qml
from jax.core import Tracer
from pennylane.resource import CircuitSpecs

from qjit.compiled import QJIT
from qjit.inspection import qasm
from qjit.options import Options
from qjit_frontend.compat.jax import maker_of, operands_of
from qjit_frontend.compat.pennylane import own_queues
from qjit_frontend.quantum.inspection.circuit_log import WATCHER, Log, Run
from qjit_frontend.quantum.primitives import bodies
from qjit_frontend.tracing.source import refusal
from qjit_frontend.tracing.state import is_capturing, setting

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


def _runs(
    fn: Callable[..., Any], circuit: int | None, args: Any, kwargs: Any, keeps: str = "gates"
) -> list[Run]:
    """The circuits that a call runs, or the one with an index."""
    if is_capturing():
        raise refusal("A circuit can be inspected only from outside a compiled function")
    if isinstance(fn, MethodType) and isinstance(fn.__func__, QJIT):
        args, fn = (fn.__self__, *args), fn.__func__
    watched, log = _Watched(fn), Log(keeps)
    with setting(WATCHER, log), own_queues():
        watched(*args, **kwargs)
    runs, name = log.runs, watched.__name__
    if not runs:
        raise refusal(f"'{name}' ran no QNode whose result it uses", ValueError)
    if circuit is not None and not -len(runs) <= circuit < len(runs):
        raise refusal(f"There is no circuit {circuit}: '{name}' ran {len(runs)}", IndexError)
    return runs if circuit is None else [runs[circuit]]


def _first(runs: Sequence[Run]) -> Run:
    if len(runs) > 1:
        message = f"The call ran {len(runs)} circuits, and this is the first; choose with circuit="
        warnings.warn(message, stacklevel=3)
    return runs[0]


def _wire_order(run: Run, given: Sequence[Any] | None = None) -> Sequence[Any]:
    if given or run.device.wires:
        return given or run.device.wires
    try:
        return sorted(run.tape.wires)
    except TypeError:
        return run.tape.wires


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
            qml.drawer.tape_text(run.tape, _wire_order(run, wire_order), cache=cache, **options)
            for run in _runs(fn, circuit, args, kwargs)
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
        run = _first(_runs(fn, circuit, args, kwargs))
        order = _wire_order(run, wire_order)
        return qml.drawer.tape_mpl(run.tape, order, show_all_wires, decimals, style, **options)

    return figure


class Specs(CircuitSpecs):
    """It equals PennyLane's, and has the same fields and dictionary."""

    method: str | None = None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CircuitSpecs) and self.to_dict() == other.to_dict()

    def __str__(self) -> str:
        return str(super().__str__()) + (f"\nMethod: {self.method}" if self.method else "")


def specs(
    fn: Callable[..., Any], *, circuit: int | None = None, compute_depth: bool = True
) -> Callable[..., CircuitSpecs]:
    """A function that calls `fn`, and counts the gates, wires and depth of what the call has run.

    The result is that of `qml.specs`. With several circuits its `resources` are a list, and its
    device and shots are the first one's. It also has the `method` by which they are simulated.

    >>> import pennylane as qml
    >>> import qjit
    >>> @qjit.qjit
    ... @qml.qnode(qml.device("default.qubit", wires=1))
    ... def repeat(n):
    ...     qjit.for_loop(0, n, 1)(lambda i: qml.Hadamard(0))()
    ...     return qml.probs()
    >>> qjit.specs(repeat)(5).resources.gate_types
    {'Hadamard': 5}
    """

    def counts(*args: Any, **kwargs: Any) -> CircuitSpecs:
        runs = _runs(fn, circuit, args, kwargs, "depth" if compute_depth else "counts")
        resources = [run.resources for run in runs]
        device, tape, *_ = runs[0]
        methods = dict.fromkeys(run.method for run in runs if run.method)
        specs = Specs(
            device_name=device.name,
            num_device_wires=None if device.wires is None else len(device.wires),
            shots=tape.shots,
            level="device",
            resources=resources if len(runs) > 1 else resources[0],
        )
        specs.method = ", ".join(methods) or None
        return specs

    return counts


def to_openqasm(
    fn: Callable[..., Any],
    wires: Sequence[Any] | None = None,
    rotations: bool = True,
    measure_all: bool = True,
    precision: int | None = None,
    *,
    circuit: int | None = None,
) -> Callable[..., str]:
    """A function that calls `fn`, and writes a circuit that the call has run as OpenQASM 3.

    The program is straight-line code: after a mid-circuit measurement it holds the gates for the
    outcome of this run, which a comment gives. `wires` orders the qubits, `rotations` turns to the
    observables' basis, `measure_all` measures every qubit rather than those that the QNode does,
    and `precision` is the number of significant digits.

    >>> import pennylane as qml
    >>> import qjit
    >>> @qjit.qjit
    ... @qml.qnode(qml.device("default.qubit", wires=2))
    ... def turn(angle, wire):
    ...     qml.RY(angle, wire)
    ...     return qml.expval(qml.X(wire))
    >>> print(qjit.to_openqasm(turn, measure_all=False)(0.5, 1))
    OPENQASM 3.0;
    include "stdgates.inc";
    qubit[2] q;
    bit[1] c;
    ry(0.5) q[1];
    h q[1];
    c[0] = measure q[1];
    <BLANKLINE>
    """

    def program(*args: Any, **kwargs: Any) -> str:
        run = _first(_runs(fn, circuit, args, kwargs))
        with own_queues():
            return qasm.write(run.tape, _wire_order(run, wires), rotations, measure_all, precision)

    return program

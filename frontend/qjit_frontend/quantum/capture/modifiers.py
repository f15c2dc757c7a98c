"""`adjoint` and `ctrl`. Around a function they open a scope, which may hold loops and branches."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.operation import Operator
from pennylane.ops.op_math.adjoint import create_adjoint_op
from pennylane.ops.op_math.controlled import create_controlled_op
from pennylane.pytrees import flatten

from qjit_frontend.quantum.capture.recorder import active_recorder, dequeue
from qjit_frontend.quantum.primitives import End, Entry, Start
from qjit_frontend.quantum.tracer_substitution import tracers_in
from qjit_frontend.tracing.source import current_line, refusal
from qjit_frontend.tracing.state import converted


def _scoped(
    function: Callable[..., Any], start: Start, plain: Callable[..., Any]
) -> Callable[..., Any]:
    """`plain` is PennyLane's own form of the modifier, which serves outside a staged QNode."""

    @wraps(function, updated=())
    def apply(*args: Any, **kwargs: Any) -> Any:
        recorder = active_recorder()
        if recorder is None:
            return plain(converted(function))(*args, **kwargs)
        dequeue((args, kwargs))
        opening = Entry(start, current_line())
        recorder.add(opening)
        with recorder.apart():
            result = converted(function)(*args, **kwargs)
        if start.wires is None and (only := recorder.unwrap(opening)) is not None:
            return plain(only)  # PennyLane returns this operator, and programs wrap it further
        recorder.add(Entry(End(controlled=start.wires is not None), opening.line))
        # Operators that the function returns lack the modifier, so they must not be used further.
        leaves = flatten(result, lambda x: isinstance(x, Operator))[0]
        return None if any(isinstance(leaf, Operator) for leaf in leaves) else result

    return apply


def _is_operator_class(function: Any) -> bool:
    return isinstance(function, type) and issubclass(function, Operator)


def adjoint(f: Any, lazy: bool = True) -> Any:
    """The inverse of an operator, or a function that applies the inverse of what `f` applies.

    The function may hold compiled loops and branches. `lazy=False` asks an operator for its own
    inverse instead of wrapping it.

    >>> import pennylane as qml
    >>> import qjit
    >>> def ladder(x, n):
    ...     qjit.for_loop(0, n, 1)(lambda i: qml.RX(x * i, 0))()
    >>> @qjit.qjit
    ... @qml.qnode(qml.device("default.qubit", wires=1))
    ... def there_and_back(x, n):
    ...     ladder(x, n)
    ...     qjit.adjoint(ladder)(x, n)
    ...     return qml.expval(qml.Z(0))
    >>> round(float(there_and_back(0.3, 5)), 9)
    1.0
    """
    if isinstance(f, Operator) or _is_operator_class(f) or not callable(f):
        return create_adjoint_op(f, lazy)
    return _scoped(f, Start(), lambda function: create_adjoint_op(function, lazy))


def ctrl(
    f: Any,
    control: Any,
    control_values: Any = None,
    work_wires: Any = None,
    work_wire_type: str = "borrowed",
) -> Any:
    """A controlled operator, or a function that applies what `f` applies under control.

    The function may hold compiled loops and branches. The `control` wires and the
    `control_values` that they must have, by default ones, may be known only at run time.

    >>> import pennylane as qml
    >>> import qjit
    >>> def flip_all(n):
    ...     qjit.for_loop(1, n, 1)(lambda i: qml.X(i))()
    >>> @qjit.qjit
    ... @qml.qnode(qml.device("default.qubit", wires=3))
    ... def ghz(n):
    ...     qml.Hadamard(0)
    ...     qjit.ctrl(flip_all, control=0)(n)
    ...     return qml.probs()
    >>> ghz(3).round(2).tolist()
    [0.5, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.5]
    """
    wires = qml.wires.Wires(control)
    values = [True] * len(wires) if control_values is None else control_values
    values = list(values) if isinstance(values, list | tuple | str) or np.ndim(values) else [values]
    if len(values) != len(wires):
        raise refusal(f"ctrl has {len(wires)} wires but {len(values)} control values", ValueError)

    def plain(op: Any) -> Any:
        return create_controlled_op(op, wires, values, work_wires, work_wire_type)

    start = Start(wires.labels, values)
    if not tracers_in(values):
        if isinstance(f, Operator) or not callable(f):
            return plain(f)
        if _is_operator_class(f):
            return lambda *args, **kwargs: plain(f(*args, **kwargs))
    elif isinstance(f, Operator):
        return _scoped(qml.apply, start, plain)(f)
    return _scoped(f, start, plain)

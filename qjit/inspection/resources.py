"""Counts the gates of circuits: those that a call runs, or without running them."""

from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any

import pennylane as qml
from pennylane.resource import CircuitSpecs

from qjit.compiled import QJIT
from qjit.inspection.tallies import resources_of
from qjit.inspection.watching import Outlined, outline_of, runs_of
from qjit_frontend.compat.patching import wrap_in_place
from qjit_frontend.quantum.inspection.outline import Outline
from qjit_frontend.quantum.qnode.levels import BEFORE_PASSES, level_names, marked_levels
from qjit_frontend.tracing.source import refusal


class Specs(CircuitSpecs):
    """It equals PennyLane's, and has the same fields and dictionary."""

    method: str | None = None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CircuitSpecs) and self.to_dict() == other.to_dict()

    def __str__(self) -> str:
        return str(super().__str__()) + (f"\nMethod: {self.method}" if self.method else "")


def _levels(asked: Any, names: Sequence[str], markers: dict[str, int]) -> list[int]:
    every = range(len(names))
    by_name: dict[Any, Sequence[int]] = {
        "all": every,
        "all-mlir": every[names.index(BEFORE_PASSES) :],
        "user": every[-1:],
    }
    by_name |= {label: [k] for label, k in markers.items()}
    if isinstance(asked, slice):
        return [*every[asked]]
    found: set[int] = set()
    for level in asked if isinstance(asked, list | tuple | range) else [asked]:
        if not (
            level in every
            if isinstance(level, Integral)
            else isinstance(level, str) and level in by_name
        ):
            known = ", ".join(map(repr, by_name))
            raise refusal(
                f"There is no level {level!r}; choose from 0 to {every[-1]}, {known}", ValueError
            )
        found.update(by_name.get(level, [level]))
    return sorted(found)


def outlines_at(
    fn: Callable[..., Any], level: Any, args: Any, kwargs: Any
) -> dict[tuple[int, str], Outlined]:
    """By the number and the name of each level that is asked for. They are the first QNode's."""
    guess = level if isinstance(level, int) and level >= 0 else None if level == "user" else 0
    first = outline_of(fn, Outline(guess), args, kwargs)
    pipeline = first.outline.qnodes[0].compile_pipeline
    names, markers = level_names(pipeline), marked_levels(pipeline)
    return {
        (k, ", ".join(label for label in markers if markers[label] == k) or names[k]): (
            first if guess in (k, None) else outline_of(fn, Outline(k), args, kwargs)
        )
        for k in _levels(level, names, markers)
    }


def _at_levels(
    fn: Callable[..., Any], level: Any, circuit: int | None, args: Any, kwargs: Any
) -> Specs:
    outlines, resources = outlines_at(fn, level, args, kwargs), {}
    if not outlines:
        raise refusal(f"level={level!r} names no level", ValueError)
    for (_, name), outlined in outlines.items():
        found = resources_of(outlined)
        if circuit is not None and not -len(found) <= circuit < len(found):
            raise refusal(f"There is no circuit {circuit}: there are {len(found)}", IndexError)
        resources[name] = found[circuit or 0] if circuit is not None or len(found) == 1 else found
    is_single = isinstance(level, Integral | str) and level not in ("all", "all-mlir")
    device = outlined.outline.qnodes[0].device
    return Specs(
        device_name=device.name,
        num_device_wires=None if device.wires is None else len(device.wires),
        shots=outlined.outline.endings[-1].shots,
        level=name if is_single else dict(outlines.keys()),
        resources=resources[name] if is_single else resources,
    )


def specs(
    fn: Callable[..., Any],
    level: Any = None,
    *,
    circuit: int | None = None,
    compute_depth: bool = True,
) -> Callable[..., CircuitSpecs]:
    """A function that calls `fn`, and counts the gates, wires and depth of what the call has run.

    The result is that of `qml.specs`. With several circuits its `resources` are a list, and its
    device and shots are the first one's. It also has the `method` by which they are simulated.

    With a `level` nothing is run, and there is no depth. Level 0 is the circuit as it is written,
    and each transform or pass adds one. It may also be the label of a `qml.marker`, "user" for the
    last level, a list, "all", or "all-mlir" for those from the first pass on. Such resources also
    say whether each count `is_exact`.

    >>> import pennylane as qml
    >>> import qjit
    >>> @qjit.qjit
    ... @qml.qnode(qml.device("default.qubit", wires=1))
    ... def repeat(n):
    ...     qjit.for_loop(0, n, 1)(lambda i: qml.Hadamard(0))()
    ...     return qml.probs()
    >>> qjit.specs(repeat)(5).resources.gate_types
    {'Hadamard': 5}
    >>> qjit.specs(repeat, level=0)(10**18).resources.gate_types
    {'Hadamard': 1000000000000000000}
    """

    def counts(*args: Any, **kwargs: Any) -> CircuitSpecs:
        if level not in (None, "device"):
            return _at_levels(fn, level, circuit, args, kwargs)
        runs = runs_of(fn, circuit, args, kwargs, "depth" if compute_depth else "counts")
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


def serve_pennylanes_specs() -> None:
    """`qml.specs` has no hook for a compiler. It keeps the levels that only a tape has."""

    def served(plain: Callable[..., Any]) -> Callable[..., Any]:
        def either(qnode: Any, level: Any = None, compute_depth: bool | None = None) -> Any:
            if not isinstance(qnode, QJIT) or level in ("top", "gradient"):
                return plain(qnode, level, compute_depth)
            return specs(qnode, level, compute_depth=compute_depth is not False)

        return either

    wrap_in_place(qml.specs, served)


serve_pennylanes_specs()

"""The JAX primitives of a circuit, and the functions that bind them.

None of them names the register: they carry an effect, so equation order is program order, and the
register is the one of the QNode that is being translated. Their rules are in `translation`.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax
from jax.core import ShapedArray, Tracer
from jax.extend.core import Primitive

from qjit_frontend.compat.jax import held_weakly, new_effect
from qjit_frontend.derivatives.primitive import make_transformable
from qjit_frontend.quantum.tracer_substitution import Frozen
from qjit_frontend.tracing.functions import Function, Traced
from qjit_passes.circuit.passes import Request
from qjit_passes.ir.attributes import Line
from qjit_runtime.program import Stream

ON_REGISTER = new_effect("Register")
_DRAWS = new_effect("Draws")
"""Of a circuit with random results, so that `vmap` repeats it and JAX does not hoist it."""

INTEGER = ShapedArray((), np.int64)


def has_gates(jaxpr: Any) -> bool:
    """Whether a jaxpr or an equation acts on the register of the QNode around it."""
    return ON_REGISTER in jaxpr.effects


def _primitive(name: str) -> Primitive:
    primitive = Primitive(name)
    primitive.multiple_results = True
    return primitive


def _on_register(name: str) -> Primitive:
    """A primitive whose results, if it has any, are given by its parameter `results`."""
    primitive = _primitive(name)
    primitive.def_effectful_abstract_eval(lambda *_, results=(), **__: (results, {ON_REGISTER}))
    return primitive


operators_p = _on_register("operators")
instruction_p = _on_register("instruction")
measure_p = _on_register("measure")
prepare_p = _on_register("prepare")
mixture_p = _on_register("mixture")
state_p = _on_register("state")
check_p = _on_register("check")
positions_p = _on_register("positions")
allocation_p = _on_register("allocation")
lane_p = _on_register("lane")
sampled_p = _on_register("sampled")
"""Marks what has no derivative, though it is computed from a readout that has one."""
dequeue_p = _on_register("dequeue")
"""Marks where a body takes an `entry` of the code around it off the queue."""

inline_p = _primitive("inline")
"""Stands for a function that is already traced, which is cheaper than replaying it."""
inline_p.def_effectful_abstract_eval(
    lambda *_, function, **__: (function.out_avals, function.jaxpr.effects)
)

seed_p = _primitive("seed")
"""Seeds the random generator; without an operand, goes back to the call's own."""
seed_p.def_effectful_abstract_eval(lambda *_: ((), {_DRAWS}))
make_transformable(seed_p)

register_p = _primitive("register")
"""(lane, arguments, communicator?) -> results: runs a function on a fresh register."""


@register_p.def_effectful_abstract_eval
def _register_type(*_: Any, function: Function, is_random: bool, **__: Any) -> tuple[Any, Any]:
    effects = set(function.jaxpr.effects) - {ON_REGISTER}
    return function.out_avals, effects | {_DRAWS} if is_random else effects


make_transformable(register_p)


class Method(Enum):
    """How a circuit is simulated. The values are what a user may force, and `specs` reports."""

    STATE_VECTOR = "state_vector"
    DENSITY_MATRIX = "density_matrix"
    TRAJECTORIES = "trajectories"
    STABILISER = "stabiliser"
    MPS = "mps"
    LIGHT_CONES = "light_cones"


class Target(NamedTuple):
    """What operators are expanded for."""

    method: Method = Method.STATE_VECTOR
    may_be_noisy: bool = False
    """Whether the device takes channels, even if the method was chosen for none."""
    is_split: bool = False
    is_watched: bool = False
    """Whether the circuit is being drawn or counted."""
    is_differentiated: bool = False
    has_cones: bool = False
    shows_parts: bool = False
    """Whether passes, transforms or drawings will see how templates are decomposed."""
    is_noisy: bool = False
    """Whether the method was chosen for noise."""
    wants_gates: bool = False
    """Whether matrices and states must be decomposed too, for a pass or for export."""
    decompose: Callable[[Any], list[Any] | None] | None = None
    """The user's own rules for the operators that are no gates."""


TARGET: ContextVar[Target] = ContextVar("target", default=Target())  # noqa: B039


class Width(NamedTuple):
    """That of a register whose wires are 0, 1, ... up to a number known only at run time."""

    qubits: Any
    outcomes: Any = None
    """Two to that power, if a measurement is of all the wires. Both are dimensions."""


@dataclass(frozen=True)
class Settings:
    labels: tuple[Hashable, ...]
    """The wires that measurements can see, in order."""
    device_wires: tuple[Hashable, ...] | None
    """Those that decompositions may add as work wires; None for any."""
    method: str
    step: float
    passes: tuple[Request, ...]
    batch: int | None
    keeps_shots: bool = False
    """Whether postselection forces its outcome, instead of discarding shots."""
    backend: str | None = None
    """One of `BACKENDS`, by default the state vector."""
    transform: Any = None
    """What PennyLane's transforms make of each stretch of operators that the function queues."""
    stream: Stream | None = field(default=None, compare=False)
    """The device's, if the circuit draws from it."""
    target: Target = Target()  # noqa: RUF009
    attributes: tuple[tuple[str, Any], ...] = ()
    """Those of `quantum.alloc` that only some back ends have."""
    name: str = ""
    """The QNode's."""
    python_device: str | None = None
    """The device that is called through Python for a circuit that the back end refuses."""
    method_name: str | None = None
    is_outlined: bool = False
    """Whether it will be counted or exported instead of run."""
    width: Width | None = None
    """With one, `labels` has only the wires that are named by constants."""


@held_weakly
@dataclass(eq=False)
class Entry:
    """Something that was queued: a `Gate`, an operator, or the `Start` or `End` of a scope."""

    item: Any
    line: Line | None
    alive: bool = True
    """False once PennyLane has taken it off the queue, as it does with an operator's parts."""
    is_queued: bool = False
    """Whether it is the quantum function's own, unlike a part of a decomposition or a readout."""


@dequeue_p.def_impl
def _dequeue_now(entry: Entry) -> list[Any]:
    entry.alive = False
    return []


class Start(NamedTuple):
    """Opens a scope: an adjoint one, or a controlled one if there are `wires`."""

    wires: Sequence[Any] | None = None
    values: Any = None


class End(NamedTuple):
    controlled: bool


@dataclass(eq=False)
class Qubit:
    """A wire given by its position in the register, where a label would otherwise stand."""

    position: Any


@dataclass(eq=False)
class Outcome:
    """That of a mid-circuit measurement, which Pauli frames sample as a wire after the qubits."""

    number: int


@held_weakly
class Run:
    """Entries that follow each other, as the parameter of one equation."""

    def __init__(self, entries: list[Entry]) -> None:
        self._entries = entries
        self.frozen = Frozen([entry.item for entry in entries])

    @property
    def entries(self) -> list[Entry]:
        return [entry for entry in self._entries if entry.alive]

    def __repr__(self) -> str:
        items = [entry.item for entry in self.entries]
        names = [str(getattr(item, "name", type(item).__name__)) for item in items[:8]]
        return " ".join(names + [f"and {len(items) - 8} more"] * (len(items) > 8)) or "none"


def apply(entries: list[Entry]) -> None:
    if entries:
        run = Run(entries)
        operators_p.bind(*run.frozen.operands, run=run)


def instruction(
    name: str,
    *operands: Any,
    result: ShapedArray | None = None,
    line: Line | None = None,
    **attributes: Any,
) -> Any:
    """An op of the `quantum` dialect on the register. Returns its result, if it has one."""
    results = instruction_p.bind(
        *operands,
        name=name,
        results=() if result is None else (result,),
        attributes=tuple(attributes.items()),
        line=line,
    )
    return results[0] if results else None


def positions(wires: Sequence[Any], what: str, line: Line | None) -> Any:
    """An array of the places that wires have in the register."""
    labels = tuple(wires)
    frozen = Frozen(labels)
    results = (ShapedArray((len(labels),), np.int64),)
    return positions_p.bind(
        *frozen.operands, wires=_Wires(labels, frozen), what=what, line=line, results=results
    )[0]


@held_weakly
@dataclass(eq=False)
class _Wires:
    labels: tuple[Any, ...]
    frozen: Frozen

    def __repr__(self) -> str:
        return str(["?" if isinstance(label, Tracer) else label for label in self.labels])


def measure(
    wire: Any, reset: bool, postselect: int | None, averaged: bool, line: Line | None
) -> Any:
    """A mid-circuit measurement's outcome. `averaged` asks for every branch rather than one."""
    return measure_p.bind(
        positions([wire], "measure", line),
        reset=reset,
        postselect=postselect,
        averaged=averaged,
        line=line,
        results=(INTEGER,),
    )[0]


def measure_word(word: str, wires: Sequence[Any], postselect: int | None, line: Line | None) -> Any:
    """The outcome of `qml.pauli_measure`."""
    options = {"reset": False, "postselect": postselect, "averaged": True, "word": word}
    places = positions(wires, "pauli_measure", line)
    return measure_p.bind(places, line=line, results=(INTEGER,), **options)[0]


def check(condition: Any, message: str, line: Line | None, of_value: bool = False) -> None:
    """Stops the compiled program unless the condition holds; `of_value`, with a `ValueError`."""
    check_p.bind(condition, message=message, line=line, of_value=of_value)


def inline(traced: Traced, is_circuit: bool = False) -> Any:
    """What a traced function of no arguments returns. `is_circuit` marks a QNode's own function."""
    results = inline_p.bind(*traced.closure, function=traced.function, is_circuit=is_circuit)
    return traced.out_tree.unflatten(results)


def as_array(value: Any, dtype: Any) -> Any:
    """An array, a list or a tracer with that dtype. What is concrete stays so."""
    if isinstance(value, Tracer):
        return lax.convert_element_type(value, dtype)
    if any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(value)):
        return jax.numpy.asarray(value, dtype)
    return np.asarray(value.toarray() if hasattr(value, "toarray") else value, dtype)


def bodies(equation: Any) -> list[Function]:
    """The functions that an equation holds."""
    return [
        Function.of(inner)
        for value in equation.params.values()
        for inner in (value if isinstance(value, tuple | list) else (value,))
        if isinstance(inner, Function) or hasattr(inner, "eqns")
    ]


def equations(among: Sequence[Any]) -> list[Any]:
    """The equations that act on the register, also those in loops, branches and calls.

    Those of a subroutine come once, however often it is called.
    """
    found, seen = [], set()

    def collect(own: Sequence[Any]) -> None:
        for equation in filter(has_gates, own):
            found.append(equation)
            for body in bodies(equation):
                if id(body.jaxpr) not in seen:
                    seen.add(id(body.jaxpr))
                    collect(body.jaxpr.eqns)

    collect(among)
    return found


def entries_of(steps: Sequence[Any]) -> Iterator[Entry]:
    """What these equations apply."""
    runs = [step.params["run"] for step in steps if step.primitive.name == "operators"]
    return (entry for run in runs for entry in run.entries)

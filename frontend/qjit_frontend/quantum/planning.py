"""Traces a quantum function, and decides from what it did how it is to be run."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import jax
import pennylane as qml
from jax.core import Tracer
from jax.extend.core import Literal
from pennylane.allocation import Allocate, DynamicWire
from pennylane.exceptions import QuantumFunctionError
from pennylane.measurements import MeasurementProcess, Shots
from pennylane.operation import Operator
from pennylane.ops import MeasurementValue
from pennylane.queuing import AnnotatedQueue
from pennylane.tape import QuantumScript

from qjit_frontend.quantum import choices, recipes
from qjit_frontend.quantum.broadcasting import batch_size
from qjit_frontend.quantum.circuit import WATCHER, Settings
from qjit_frontend.quantum.dequeuing import settle_the_rest, settled
from qjit_frontend.quantum.execution import Outcomes, Plan, execute
from qjit_frontend.quantum.frozen import Frozen, tracers_in
from qjit_frontend.quantum.hoisting import hoisted
from qjit_frontend.quantum.moments import SPECTRAL
from qjit_frontend.quantum.operators import Postselection
from qjit_frontend.quantum.primitives import entries_of, equations, has_gates
from qjit_frontend.quantum.recorder import (
    Recorder,
    forget_cached_traces,
    is_applied,
    on_top,
    recording,
)
from qjit_frontend.quantum.requests import Request, describe
from qjit_frontend.quantum.sampling import PER_SHOT
from qjit_frontend.quantum.shadows import SHADOWS
from qjit_frontend.source import current_line, refusal
from qjit_frontend.tracing import Function, Traced, name_of, trace
from qjit_passes.quantum.gates import Gate
from qjit_runtime.errors import CompileError

_SHIFT_METHODS = ("parameter-shift", "param_shift", "hadamard", "spsa", "direct", "reversed")
_DEFAULT_STEP = 1e-6


class UnknownWiresError(CompileError):
    """Wires are known only at run time, on a device that does not say how many it has."""


class PrefersTapeError(Exception):
    """Only as a tape does this circuit mean exactly what it does in PennyLane."""


def is_result(leaf: Any) -> bool:
    """Where to stop flattening what a quantum function returns."""
    return isinstance(leaf, MeasurementProcess | Operator | MeasurementValue)


class Recording(NamedTuple):
    """A traced quantum function."""

    function: Callable[[], Any]
    body: Traced
    """Applies the gates, and returns the operands of `frozen`."""
    steps: list[Any]
    """Its equations that act on the register."""
    tree: Any
    results: list[Any]
    frozen: Frozen
    queue: list[Any]


def record(
    function: Callable[[], Any], name: str, convert: Callable[[Recorder, Any], Any]
) -> Recording:
    """Traces a quantum function. `convert` is applied to each result within that trace."""
    outputs = []

    def body() -> list[Any]:
        with recording() as recorder:
            leaves, tree = jax.tree.flatten(function(), is_result)
            recorder.flush()
        results = [convert(recorder, leaf) for leaf in leaves]
        outputs.append((recorder, tree, results, Frozen(results)))
        return outputs[0][-1].operands

    traced = trace(body, [], name)
    recorder, tree, results, frozen = outputs[0]
    if recorder.is_contested:
        traced = settled(traced)
        settle_the_rest(traced.function)
    steps = equations(traced.function.jaxpr.eqns)
    return Recording(function, traced, steps, tree, results, frozen, recorder.queue)


def _wires_used(steps: Sequence[Any]) -> Iterator[Any]:
    for step in steps:
        if step.primitive.name == "positions":
            yield from step.params["wires"].labels
        elif step.primitive.name == "operators":
            for entry in step.params["run"].entries:
                if is_applied(entry.item):
                    yield from getattr(entry.item, "wires", None) or ()


def _labels(steps: Sequence[Any], requests: Sequence[Request]) -> tuple[Hashable, ...]:
    """The wires of a device that has no count, in PennyLane's order."""
    applied = dict.fromkeys(w for w in _wires_used(steps) if not isinstance(w, DynamicWire))
    labels = applied | dict.fromkeys(wire for request in requests for wire in request.wires)
    if tracers_in(list(labels)):
        message = "A wire is known only at run time, so the device needs a number of wires"
        raise refusal(message, UnknownWiresError)
    is_standard = all(wires.keys() == set(range(len(wires))) for wires in (applied, labels))
    return tuple(range(len(labels)) if is_standard else labels)


def _order_decomposed(device: Any, function: Callable[[], Any]) -> list[Hashable]:
    """The wires as they first occur in the device's decomposition of a circuit, if it has one."""
    order: list[Hashable] = []

    def decompose() -> None:
        with on_top(queue := AnnotatedQueue()):
            function()
        with on_top(AnnotatedQueue()):
            (tape,), _ = device.preprocess_transforms()([QuantumScript.from_queue(queue)])
        order.extend(tape.wires)

    with suppress(Exception):  # its gates depend on run-time values
        jax.eval_shape(decompose)
    forget_cached_traces()
    return order


def _wireless_labels(device: Any, circuit: Recording) -> tuple[Hashable, ...]:
    """A result on all the wires shows their order, which templates and `adjoint` may change."""
    labels = _labels(circuit.steps, circuit.results)
    if (
        labels == tuple(range(len(labels)))
        or not any(request.is_of_wires and not request.wires for request in circuit.results)
        or all(type(entry.item) is Gate for entry in entries_of(circuit.steps))
    ):
        return labels
    return tuple(_order_decomposed(device, circuit.function)) or labels


def _needed(device: Any, steps: Sequence[Any], requests: Sequence[Request]) -> tuple[Hashable, ...]:
    """The wires of a device that has a count, less those that are sure to stay idle.

    Each would double the state. `default.qubit` leaves them out too, so programs count on it.
    """
    labels = device.wires.labels
    is_split = getattr(device, "split_over", None) is not None
    if is_split or any(request.is_of_wires and not request.wires for request in requests):
        return labels
    idle = set(labels)
    for wire in chain(_wires_used(steps), *(request.wires for request in requests)):
        idle.discard(wire)
        if not idle or isinstance(wire, Tracer):
            return labels
    return tuple(label for label in labels if label not in idle) or labels[:1]


def _method(qnode: qml.QNode, shots: Shots) -> tuple[str, float]:
    name = str(getattr(qnode.diff_method, "__name__", qnode.diff_method))
    if name.startswith("finite"):
        return "finite-diff", float(qnode.gradient_kwargs.get("h", _DEFAULT_STEP))
    return "parameter-shift" if shots or name.startswith(_SHIFT_METHODS) else "adjoint", 0.0


def _random_results(function: Function) -> set[int]:
    """The positions of the results that may depend on a mid-circuit measurement."""
    random: set[int] = set()
    for equation in function.jaxpr.eqns:
        measures = has_gates(equation) and any(
            step.primitive.name == "measure" for step in equations([equation])
        )
        if measures or not random.isdisjoint(map(id, equation.invars)):
            random.update(map(id, equation.outvars))
    results = enumerate(function.jaxpr.outvars)
    return {i for i, atom in results if not isinstance(atom, Literal) and id(atom) in random}


def _outcomes(
    qnode: qml.QNode, shots: Shots, measures: Sequence[Any], needs_one_branch: bool
) -> Outcomes:
    method = qnode.execute_kwargs["mcm_method"]
    if method == "one-shot" and not shots:
        raise refusal("The mcm_method 'one-shot' needs shots", ValueError)
    if not measures:
        return Outcomes.NONE
    if method == "single-branch-statistics":
        return Outcomes.ONE_TRAJECTORY
    averages = method in ("deferred", "tree-traversal") or all(m["averaged"] for m in measures)
    if shots or (averages and not needs_one_branch):
        return Outcomes.ALL_BRANCHES
    return Outcomes.ONE_TRAJECTORY


def _check(request: Request, shots: Shots, outcomes: Outcomes) -> None:
    kind, line = request.kind, request.line
    if kind in PER_SHOT or kind in SHADOWS:
        if not shots:
            message = f"{kind} needs shots; set them with qml.set_shots"
            raise refusal(message, QuantumFunctionError, line)
        if isinstance(shots.total_shots, Tracer):
            raise refusal(f"{kind} needs a number of shots that is known when compiling", line=line)
    if outcomes is Outcomes.ALL_BRANCHES and (kind in SHADOWS or kind == "state"):
        raise refusal(f"{kind} cannot follow mid-circuit measurements with shots", line=line)


def _measures(steps: Sequence[Any]) -> list[dict[str, Any]]:
    """The options of each mid-circuit measurement, counting projectors that are used as gates."""
    found = [step.params for step in steps if step.primitive.name == "measure"]
    for entry in entries_of(steps):
        if isinstance(entry.item, qml.Projector):  # only now is it sure not to be an observable
            entry.item = Postselection(entry.item.wires.labels, entry.item.data[0])
        if isinstance(entry.item, Postselection):
            found.append({"averaged": True, "postselect": entry.item.bits})
    return found


def _allocations(steps: Sequence[Any]) -> list[Allocate]:
    return [entry.item for entry in entries_of(steps) if isinstance(entry.item, Allocate)]


def _parts(request: Request, pure: Sequence[Hashable]) -> list[Sequence[Hashable]]:
    """The sets of wires whose spectra a request needs. Both sides of a pure state have the same."""
    wires, first = request.wires, request.options.get("first")
    parts = [wires] if first is None else [wires[:first], wires[first:], wires]
    if tracers_in(wires) or not set(pure).issuperset(wires):
        return [*parts]
    return [min(part, tuple(w for w in pure if w not in part), key=len) for part in parts]


def _sees_allocations(device: Any, circuit: Recording) -> bool:
    """PennyLane allocates the device's own wires, or adds to them."""
    return any(request.is_of_wires and not request.wires for request in circuit.results) and any(
        device.wires is None or not op.restored for op in _allocations(circuit.steps)
    )


def _plan(qnode: qml.QNode, circuit: Recording, shots: Shots, passes: tuple[str, ...]) -> Plan:
    requests, steps, device = circuit.results, circuit.steps, qnode.device
    measures, kinds = _measures(steps), {request.kind for request in requests}
    random = _random_results(circuit.body.function) if measures else set()
    random_values = {
        i
        for i, request in enumerate(requests)
        if request.kind == "value" and isinstance(request.value, Tracer)
        if circuit.frozen.sources[id(request.value)].operand in random
    }
    outcomes = _outcomes(qnode, shots, measures, bool(random_values) or "state" in kinds)
    deciders = choices.deciders(circuit.tree.unflatten(range(len(requests))))
    if not random_values.isdisjoint(deciders) and (
        _outcomes(qnode, shots, measures, needs_one_branch=False) is Outcomes.ALL_BRANCHES
    ):
        raise refusal(
            "Outcomes that are averaged over cannot decide which measurement is returned; return "
            "one after the branches, and let them change its basis"
        )

    labels = (
        _wireless_labels(device, circuit)
        if device.wires is None
        else _needed(device, steps, requests)
    )
    is_pure = outcomes is not Outcomes.ALL_BRANCHES and all(
        op.restored for op in _allocations(steps)
    )
    for request in requests:
        _check(request, shots, outcomes)
        if request.is_of_wires and not request.wires:
            request.wires = labels
        if request.kind in SPECTRAL:
            request.options["parts"] = _parts(request, labels if is_pure else ())

    selects = [measure["postselect"] is not None for measure in measures]
    thins = bool(shots) and outcomes is Outcomes.ALL_BRANCHES and any(selects)
    mode = qnode.execute_kwargs["postselect_mode"]
    fills = thins and (mode == "fill-shots" or (mode is None and "sample" in kinds))
    settings = Settings(
        labels,
        None if device.wires is None else device.wires.labels,
        *_method(qnode, shots),
        passes,
        batch_size(steps),
        keeps_shots=fills and all(selects),
    )
    return Plan(
        circuit.body if settings.batch is None else hoisted(circuit.body),
        circuit.frozen,
        requests,
        settings,
        current_line(),
        outcomes,
        random_values,
        discards=thins and not fills,
        refills=fills and not settings.keeps_shots,
        comm=getattr(device, "split_over", None),
    )


def _spread(function: Callable[[], Any]) -> Any:
    return choices.spread(function())


def simulate(
    qnode: qml.QNode,
    function: Callable[[], Any],
    shots: Shots,
    passes: tuple[str, ...],
    may_decline: bool = False,
) -> Any:
    """What a quantum function returns, with results in place of its measurements.

    With a shot vector, a tuple of those.
    """
    function = partial(_spread, function)
    if log := WATCHER.get():
        function = log.around(function, qnode.device, shots)
    line = current_line()

    def request(recorder: Recorder, result: Any) -> Request:
        return describe(result, recorder.line_of(result) or line, recorder.value_of, bool(shots))

    circuit = record(function, name_of(qnode), request)
    if may_decline:
        if recipes.follows_recipes(qnode, shots) and any(map(recipes.has_recipe, circuit.queue)):
            raise PrefersTapeError("grad_recipe is not used")
        if _sees_allocations(qnode.device, circuit):
            raise PrefersTapeError("a measurement of all wires leaves out those that are allocated")
    rows = execute(_plan(qnode, circuit, shots, passes), shots)
    results = tuple(choices.chosen(circuit.tree.unflatten(row)) for row in rows)
    return results if shots.has_partitioned_shots else results[0]

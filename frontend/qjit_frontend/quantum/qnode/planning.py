"""Traces a quantum function, and decides from what it did how it is to be run."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import jax
import numpy as np
import pennylane as qml
from jax.core import Tracer
from pennylane.allocation import Allocate, DynamicWire
from pennylane.exceptions import DeviceError, QuantumFunctionError
from pennylane.measurements import Shots
from pennylane.queuing import AnnotatedQueue
from pennylane.tape import QuantumScript

from qjit_frontend.compat.pennylane import is_applied, is_single_precision, truncation_of
from qjit_frontend.quantum.capture import conditional_results
from qjit_frontend.quantum.capture.recorder import Recorder, forget_cached_traces, on_top
from qjit_frontend.quantum.capture.recording import Recording, record
from qjit_frontend.quantum.inspection.circuit_log import WATCHER
from qjit_frontend.quantum.inspection.outline import Export, Outline, ended
from qjit_frontend.quantum.inspection.tracking import tracker_of
from qjit_frontend.quantum.measurements.averages import SPECTRAL
from qjit_frontend.quantum.measurements.plain_results import AS_IN_PYTHON, Counts
from qjit_frontend.quantum.measurements.requests import Request, describe
from qjit_frontend.quantum.measurements.sampling import PER_SHOT
from qjit_frontend.quantum.measurements.shadows import SHADOWS
from qjit_frontend.quantum.operators.broadcasting import batch_size
from qjit_frontend.quantum.operators.rules import Postselection
from qjit_frontend.quantum.operators.seeding import seeds_of
from qjit_frontend.quantum.primitives import Method, Settings, Target, entries_of
from qjit_frontend.quantum.qnode import grad_recipes, widths
from qjit_frontend.quantum.qnode.devices import kind_of
from qjit_frontend.quantum.qnode.execution import Outcomes, Plan, execute
from qjit_frontend.quantum.qnode.frames import classical_part
from qjit_frontend.quantum.qnode.hoisting import hoisted
from qjit_frontend.quantum.qnode.methods import choose_method
from qjit_frontend.quantum.qnode.outcomes import is_steered, random_results
from qjit_frontend.quantum.qnode.stateless import execute_without_state
from qjit_frontend.quantum.qnode.survey import Survey, channels_in
from qjit_frontend.quantum.qnode.transforms import Staging
from qjit_frontend.quantum.tracer_substitution import tracers_in
from qjit_frontend.tracing.attempts import need_value
from qjit_frontend.tracing.blame import NEEDS_CONCRETE_VALUE, blame
from qjit_frontend.tracing.functions import name_of
from qjit_frontend.tracing.sizes import can_be_size
from qjit_frontend.tracing.source import current_line, refusal, warn
from qjit_frontend.tracing.specialisation import (
    Obstacle,
    call_in_python,
    note,
    specialisation,
)
from qjit_passes.circuit.gates import Gate
from qjit_passes.circuit.passes import PASSES
from qjit_runtime.errors import CompileError

_SHIFT_METHODS = ("parameter-shift", "param_shift", "hadamard", "spsa", "direct", "reversed")


class UnknownWiresError(CompileError):
    """Wires are known only at run time, on a device that does not say how many it has."""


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
    if traced := tracers_in(list(labels)):
        message = "A wire is known only at run time, so the device needs a number of wires"
        blame(error := refusal(message, UnknownWiresError), traced)
        raise error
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

    # These say that its gates depend on run-time values, or that only we can run them.
    with suppress(
        *NEEDS_CONCRETE_VALUE, jax.errors.UnexpectedTracerError, DeviceError, CompileError
    ):
        jax.eval_shape(decompose)
    forget_cached_traces()
    return order


def _wireless_labels(device: Any, circuit: Recording) -> tuple[Hashable, ...]:
    """A result on all the wires shows their order, which templates and `adjoint` may change."""
    labels = _labels(circuit.steps, circuit.results)
    if (
        labels == tuple(range(len(labels)))
        or not any(request.is_of_all_wires for request in circuit.results)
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
    if is_split or any(request.is_of_all_wires for request in requests):
        return labels
    idle = set(labels)
    for wire in chain(_wires_used(steps), *(request.wires for request in requests)):
        idle.discard(wire)
        if not idle or isinstance(wire, Tracer):
            return labels
    return tuple(label for label in labels if label not in idle) or labels[:1]


def _diff_method(qnode: qml.QNode, shots: Shots, method: Method) -> tuple[str, float]:
    name = str(getattr(qnode.diff_method, "__name__", qnode.diff_method))
    if name.startswith("finite"):
        return "finite-diff", float(qnode.gradient_kwargs.get("h", 0.0))
    # Exact shifts of a channel's entries would give what the sweep does, far more slowly.
    is_shifted = name.startswith(_SHIFT_METHODS) and method is not Method.DENSITY_MATRIX
    return "parameter-shift" if shots or is_shifted else "adjoint", 0.0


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
        if isinstance(count := shots.total_shots, Tracer) and not can_be_size(count):
            need_value([count], f"{kind} needs its number of shots", "make that static")
    if outcomes in (Outcomes.ALL_BRANCHES, Outcomes.ALL_AT_ONCE) and (
        kind in SHADOWS or kind == "state"
    ):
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
    return any(request.is_of_all_wires for request in circuit.results) and any(
        device.wires is None or not op.restored for op in _allocations(circuit.steps)
    )


def _plan(qnode: qml.QNode, circuit: Recording, shots: Shots, staging: Staging) -> Plan:
    requests, steps, device = circuit.results, circuit.steps, qnode.device
    kind = kind_of(device)
    assert kind is not None
    measures, kinds = _measures(steps), {request.kind for request in requests}
    random = random_results(circuit.body.function) if measures else set()
    random_values = {
        i
        for i, request in enumerate(requests)
        if request.kind == "value" and isinstance(request.value, Tracer)
        if circuit.frozen.sources[id(request.value)].operand in random
    }
    is_of_amplitudes = "state" in kinds and not kind.is_mixed
    outcomes = _outcomes(qnode, shots, measures, bool(random_values) or is_of_amplitudes)
    deciders = conditional_results.deciders(circuit.tree.unflatten(range(len(requests))))
    if not random_values.isdisjoint(deciders) and (
        _outcomes(qnode, shots, measures, needs_one_branch=False) is Outcomes.ALL_BRANCHES
    ):
        raise refusal(
            "Outcomes that are averaged over cannot decide which measurement is returned; return "
            "one after the branches, and let them change its basis"
        )

    channels = channels_in(steps, staging.is_folded)
    has_noise = bool(channels) or staging.adds_noise or specialisation().finds_hidden_noise
    needs_labels = (
        staging.compiled_passes
        or staging.on_stretches
        or ("state" in kinds and (kind.is_mixed or has_noise))
    )
    labels = None if needs_labels else widths.fixed_labels(device, circuit, _wires_used(steps))
    is_open = labels is not None
    if labels is None:
        is_wireless = device.wires is None
        labels = (
            _wireless_labels(device, circuit) if is_wireless else _needed(device, steps, requests)
        )
    qubits = max(len(labels), widths.likely_qubits(has_noise) * is_open)
    selects = [measure["postselect"] is not None for measure in measures]
    is_bulk = outcomes is Outcomes.ALL_BRANCHES and isinstance(shots.total_shots, int)
    replay = None
    passes = staging.compiled_passes
    passes_measure = any(PASSES[request.name].measures for request in passes)
    if (
        is_bulk
        and not passes_measure
        and not any(selects)
        and WATCHER.get() is None
        and not is_steered(circuit.body.function)
    ):
        replay = classical_part(circuit, random)
    name = name_of(qnode)
    survey = Survey(
        kind,
        qubits + sum(len(op.wires) for op in _allocations(steps)[:1]),
        steps,
        channels,
        has_noise and kind.takes_noise,
        requests,
        shots,
        len(measures) + passes_measure,
        outcomes is Outcomes.ONE_TRAJECTORY,
        not (measures or passes_measure) or replay is not None,
        staging.is_folded,
        getattr(device, "split_over", None) is not None,
        _diff_method(qnode, shots, Method.STATE_VECTOR)[0] == "finite-diff",
        is_single_precision(device),
        truncation_of(device),
        dict(specialisation().not_clifford).get(name),
    )
    choice = choose_method(survey)
    method = choice.method
    if kind.falls_back and kind.methods:
        if "state" in kinds:
            call_in_python(device.name, "its state has a form of its own")
        if choice.objections and (survey.not_clifford or not kind.is_clifford):
            call_in_python(device.name, survey.not_clifford or "no back end suits the circuit")
    if "state" in kinds and any(
        "GlobalPhase" not in x.options.get("gate_set", ["GlobalPhase"]) for x in passes
    ):
        warn("The gate set has no GlobalPhase, so the state is right only up to a global phase")
    if kind.methods:
        note(f"the QNode '{name}' runs by the method {choice.name}")
    if choice.backend == "frames" and measures:
        outcomes = Outcomes.ALL_AT_ONCE
    elif method is Method.TRAJECTORIES or (
        choice.backend == "stabiliser"
        and survey.is_noisy
        and outcomes is not Outcomes.ONE_TRAJECTORY
    ):
        outcomes = Outcomes.ALL_BRANCHES
    is_pure = (
        outcomes in (Outcomes.NONE, Outcomes.ONE_TRAJECTORY)
        and not (survey.is_noisy or is_open)
        and all(op.restored for op in _allocations(steps))
    )
    for request in requests:
        if request.kind == "state" and (kind.is_mixed or survey.is_noisy):
            request.kind = "density_matrix"
        _check(request, shots, outcomes)
        if request.is_of_all_wires and not is_open:
            request.wires = labels
        if request.kind in SPECTRAL:
            request.options["parts"] = _parts(request, labels if is_pure else ())

    thins = bool(shots) and outcomes is Outcomes.ALL_BRANCHES and any(selects)
    mode = qnode.execute_kwargs["postselect_mode"]
    must_fill = "sample" in kinds and not AS_IN_PYTHON.get()
    fills = thins and (mode == "fill-shots" or (mode is None and must_fill))
    is_random = bool(shots) or outcomes is Outcomes.ONE_TRAJECTORY
    seed, stream = seeds_of(device) if is_random else (None, None)
    settings = Settings(
        labels,
        None if device.wires is None or is_open else device.wires.labels,
        *_diff_method(qnode, shots, method),
        passes,
        batch_size(steps),
        keeps_shots=fills and all(selects),
        backend=choice.backend,
        transform=staging.on_stretches,
        stream=stream,
        target=Target(
            method,
            kind.takes_noise,
            survey.is_split,
            WATCHER.get() is not None,
            has_cones=choice.backend == "cones",
            is_noisy=survey.is_noisy,
        ),
        attributes=tuple(choice.attributes.items()),
        name=name,
        python_device=device.name if kind.falls_back else None,
        method_name=choice.name if kind.methods else None,
    )
    plan = Plan(
        circuit.body if settings.batch is None else hoisted(circuit.body),
        circuit.frozen,
        requests,
        settings,
        current_line(),
        outcomes,
        random_values,
        postselects=any(selects),
        discards=thins and not fills,
        refills=fills and not settings.keeps_shots,
        comm=getattr(device, "split_over", None),
        seed=seed,
        replay=replay,
    )
    return widths.with_width(plan, device) if is_open else plan


def _suits_trace(circuit: Recording) -> bool:
    is_custom = any("custom" in request.options for request in circuit.results)
    return not (is_custom or is_steered(circuit.body.function))


def _spread(function: Callable[[], Any]) -> Any:
    return conditional_results.spread(function())


def _as_returned(request: Request, result: Any) -> Any:
    if request.kind != "counts" or "custom" in request.options or not AS_IN_PYTHON.get():
        return result
    is_of_wires = request.is_of_wires and request.options.get("eigvals") is None
    is_bits = is_of_wires or np.ndim(request.value) > 0
    return Counts(result[0], result[1], is_bits, bool(request.options["all_outcomes"]))


def _outlined(plan: Plan, export: Export | None) -> Plan:
    """It has all the device's wires. An exported circuit is one run, whose outcomes are random."""
    labels = plan.settings.device_wires or plan.settings.labels
    if plan.settings.device_wires is None:
        with suppress(TypeError):
            labels = tuple(sorted(labels))  # type: ignore[type-var]
    if export is not None and plan.settings.batch is not None:
        raise refusal("An exported program has one circuit, but this is a batch")
    settings = replace(
        plan.settings,
        labels=tuple(dict.fromkeys((*((export and export.wires) or ()), *labels))),
        target=plan.settings.target._replace(wants_gates=export is not None),
        is_outlined=True,
    )
    outcomes = Outcomes.NONE if export else plan.outcomes
    return replace(plan, settings=settings, outcomes=outcomes, comm=None, seed=None)


def simulate(
    qnode: qml.QNode,
    function: Callable[[], Any],
    shots: Shots,
    staging: Staging,
    may_decline: bool = False,
) -> Any:
    """What a quantum function returns, with results in place of its measurements.

    With a shot vector, a tuple of those. If it `may_decline`, an `Obstacle` where only a tape means
    exactly what the circuit does in PennyLane.
    """
    function, log = partial(_spread, function), WATCHER.get()
    tracker = None if log else tracker_of(qnode.device)
    if staging.compiled_passes and not isinstance(log, Outline):
        function = partial(ended, function)
    if watcher := log or tracker:
        function = watcher.around(function, qnode.device, shots)
    line = current_line()

    def request(recorder: Recorder, result: Any) -> Request:
        return describe(result, recorder.line_of(result) or line, recorder.value_of, bool(shots))

    circuit = record(function, name_of(qnode), request)
    if may_decline:
        if grad_recipes.follows_recipes(qnode, shots) and any(
            map(grad_recipes.has_recipe, circuit.queue)
        ):
            return Obstacle("grad_recipe is not used")
        if _sees_allocations(qnode.device, circuit):
            return Obstacle("a measurement of all wires leaves out those that are allocated")
    plan = _plan(qnode, circuit, shots, staging)
    if isinstance(log, Outline):
        plan = _outlined(plan, log.export)
    elif tracker:
        plan.settings = replace(
            plan.settings,
            attributes=(("trace", tracker.keeps),),
            target=plan.settings.target._replace(is_watched=True, may_be_noisy=True),
            python_device=None,
        )
    elif plan.settings.backend == "trace" and not _suits_trace(circuit):
        call_in_python(qnode.device.name, "an outcome or a measurement needs that")
    is_too_wide = log and not plan.comm and log.can_do_without_state(len(plan.settings.labels))
    is_stateless = plan.settings.backend == "trace" or is_too_wide
    try:
        rows = (execute_without_state if is_stateless else execute)(plan, shots)
    except MemoryError as refused:  # such as an entropy, for which the device has a shortcut
        if plan.settings.python_device and not is_stateless:
            call_in_python(plan.settings.python_device, str(refused))
        raise
    rows = [[*map(_as_returned, plan.requests, row)] for row in rows]
    results = tuple(conditional_results.chosen(circuit.tree.unflatten(row)) for row in rows)
    return results if shots.has_partitioned_shots else results[0]

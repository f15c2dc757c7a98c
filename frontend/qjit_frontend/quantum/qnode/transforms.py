"""Which of a QNode's transforms and passes can run where, if its circuit is not a tape."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import partial
from itertools import dropwhile
from typing import Any, NamedTuple

import jax
from pennylane.exceptions import DecompositionError, DeviceError, OperatorPropertyUndefined
from pennylane.measurements import MeasurementProcess
from pennylane.queuing import AnnotatedQueue
from pennylane.tape import QuantumScript

from qjit_frontend.quantum.capture.conditional_results import Choice
from qjit_frontend.quantum.capture.modifiers import adjoint
from qjit_frontend.quantum.capture.recorder import flush, on_top
from qjit_frontend.quantum.capture.recording import is_result
from qjit_frontend.quantum.lowering.transformed import OnStretches
from qjit_frontend.quantum.measurements.bases import diagonalised
from qjit_frontend.quantum.primitives import Entry, apply, instruction
from qjit_frontend.quantum.qnode import noise_models
from qjit_frontend.quantum.qnode.passes import (
    DEFAULT_PASSES,
    DIAGONALISE,
    count_tape_transforms,
    is_pass,
    request_of,
)
from qjit_frontend.quantum.tracer_substitution import tracers_in
from qjit_frontend.tracing.blame import NEEDS_CONCRETE_VALUE
from qjit_frontend.tracing.functions import name_of
from qjit_frontend.tracing.source import current_line, warn
from qjit_frontend.tracing.specialisation import Obstacle
from qjit_passes.circuit.passes import Request
from qjit_passes.ir.attributes import Line
from qjit_passes.ops import Quantum

# These give equivalent operators for any stretch of a circuit.
_LOCAL = {
    *("cancel_inverses", "merge_rotations", "commute_controlled", "remove_barrier", "decompose"),
    *("combine_global_phases", "single_qubit_fusion", "unitary_to_rot", "compile"),
    "pattern_matching_optimization",
}
# These need the whole tape, but change no result on an ideal device.
_DISPENSABLE = {
    *("undo_swaps", "merge_amplitude_embedding", "broadcast_expand"),
    *("split_non_commuting", "split_to_single_terms"),
}
_AT_THE_END = "diagonalize_measurements"
_FOLDING = "fold_gates"
_CANNOT_TRANSFORM = (
    *NEEDS_CONCRETE_VALUE,
    DecompositionError,
    DeviceError,
    OperatorPropertyUndefined,
    RecursionError,
)

FIRST_TRANSFORM: ContextVar[Any] = ContextVar("first_transform", default=None)
"""Goes before the transforms of every QNode that is called."""


def transform_name(transform: Any) -> str:
    """Only PennyLane's transforms and ours go by their bare names."""
    function = transform.tape_transform
    if function is None:
        return transform.pass_name.replace("-", "_")
    is_known = function.__module__.partition(".")[0] in ("pennylane", "qjit_frontend")
    return name_of(function) if is_known else f"{function.__module__}.{name_of(function)}"


def needs_tape(transform: Any) -> bool:
    known = {*_LOCAL, *_DISPENSABLE, _AT_THE_END, _FOLDING}
    is_known = transform_name(transform) in known or is_pass(transform)
    return not (is_known or noise_models.goes_by_gate(transform))


def _is_local(transform: Any) -> bool:
    if is_pass(transform):
        return transform_name(transform) != DIAGONALISE
    if noise_models.goes_by_gate(transform):
        return True
    if (name := transform_name(transform)) == _FOLDING:
        return transform.args[0] == "local-all"
    if name != "compile":
        return name in _LOCAL
    steps = transform.args[0] if transform.args else transform.kwargs.get("pipeline", ())
    return all(transform_name(getattr(step, "func", step)) in _LOCAL for step in steps)


def _transformed(
    transforms: Sequence[Any], tape: QuantumScript, line: Line | None
) -> QuantumScript:
    for transform in transforms:
        try:
            (tape,), _ = transform(tape)
        except _CANNOT_TRANSFORM as error:
            if noise_models.goes_by_gate(transform):  # leaving that out would change the result
                raise
            name, reason = transform_name(transform), Obstacle.of(error).reason
            warn(f"The transform '{name}' is left out for some gates: {reason}", line)
    return tape


class Staging(NamedTuple):
    """How the transforms of a QNode run if it is staged with its loops and branches."""

    passes: tuple[Request, ...]
    on_stretches: OnStretches | None = None
    at_the_end: Sequence[Any] = ()
    """The transforms from the first one that changes the measurements on."""
    left_out: Sequence[str] = ()
    adds_noise: bool = False
    folds: int = 0
    """How often the whole circuit is undone and redone."""
    is_folded: bool = False
    """Also if that is gate by gate."""
    readout_noise: Sequence[Any] = ()

    @staticmethod
    def of(transforms: Sequence[Any]) -> "Staging":
        count = count_tape_transforms(transforms)
        passes, transforms = [*transforms[count:], *DEFAULT_PASSES.get()], transforms[:count]
        kept = [
            t for t in transforms if _is_local(t) or transform_name(t) in (_AT_THE_END, DIAGONALISE)
        ]
        foldings = [t for t in transforms if transform_name(t) == _FOLDING]
        left_out = [transform_name(t) for t in transforms if t not in [*kept, *foldings]]
        line = current_line()
        local = [noise_models.of_gates(t) for t in kept if _is_local(t)]
        noise = [*filter(noise_models.goes_by_gate, kept)]

        def stretch(chosen: Sequence[Any], ops: list[Any]) -> list[Any]:
            return _transformed(chosen, QuantumScript(ops), line).operations

        on_stretches = OnStretches(
            partial(stretch, local),
            partial(stretch, [*filter(noise_models.goes_by_gate, local)]) if noise else None,
            any(map(noise_models.reads_wires, noise)),
        )
        return Staging(
            tuple(map(request_of, passes)),
            on_stretches if local else None,
            [t for t in dropwhile(_is_local, kept) if t not in noise],
            left_out,
            bool(noise),
            sum(t.args[1] for t in foldings if t not in kept),
            any(t.args[1] for t in foldings),
            [model for model in map(noise_models.of_measurements, noise) if model],
        )

    @property
    def compiled_passes(self) -> tuple[Request, ...]:
        return tuple(request for request in self.passes if request.name != DIAGONALISE)

    def run(self, function: Callable[[], Any]) -> Any:
        """Calls a quantum function, and gives what it returns after the transforms."""
        output = function()
        for _ in range(self.folds):
            adjoint(lambda: (function(), None)[1])()
            function()
        if self.at_the_end:
            leaves = jax.tree.leaves(output, is_result)
            wires = [x.wires for x in leaves if isinstance(x, MeasurementProcess) and x.mv is None]
            if tracers_in(wires):
                warn(f"The transform '{_AT_THE_END}' is left out: the measurements are not fixed")
            else:
                output = _remeasured(
                    output, partial(_transformed, self.at_the_end, line=current_line())
                )
        for k, request in enumerate(self.passes):
            if request.name == DIAGONALISE:
                if earlier := sum(other.name != DIAGONALISE for other in self.passes[:k]):
                    flush()
                    instruction(Quantum.END, passes=earlier)
                output = _remeasured(output, partial(diagonalised, **request.options))
        return output


def _remeasured(output: Any, transform: Callable[[QuantumScript], QuantumScript]) -> Any:
    """What a quantum function returns, after the gates that its new measurements need."""
    flush()
    leaves, tree = jax.tree.flatten(output, is_result)
    if any(isinstance(leaf, Choice) for leaf in leaves):
        warn(f"The transform '{_AT_THE_END}' is left out: the measurements are not fixed")
        return output
    places = [i for i, x in enumerate(leaves) if isinstance(x, MeasurementProcess) and x.mv is None]
    with on_top(AnnotatedQueue()):
        tape = transform(QuantumScript([], [leaves[i] for i in places]))
    apply([Entry(op, current_line()) for op in tape.operations])
    changed = dict(zip(places, tape.measurements, strict=True))
    return jax.tree.unflatten(tree, [changed.get(i, leaf) for i, leaf in enumerate(leaves)])


def with_default_passes(tapes: Sequence[QuantumScript]) -> Sequence[QuantumScript]:
    """For a device that is called through Python."""
    if (passes := DEFAULT_PASSES.get()) and tracers_in([tape.wires for tape in tapes]):
        warn_of_default_passes()
        return tapes
    with on_top(AnnotatedQueue()):
        return [_transformed(passes, tape, current_line()) for tape in tapes]


def warn_of_default_passes() -> None:
    for name in map(transform_name, DEFAULT_PASSES.get()):
        warn(f"The pass '{name}' is left out: the gates are known only at run time, in Python")

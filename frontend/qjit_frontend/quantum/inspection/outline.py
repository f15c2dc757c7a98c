"""Captures circuits that will be counted, drawn or exported from their IR, and never run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import pennylane as qml
from jax.extend.core import JaxprEqn, Primitive
from pennylane.measurements import MeasurementProcess, Shots
from pennylane.resource.resource import resources_from_tape
from pennylane.tape import QuantumScript
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from qjit_frontend.lowering.engine import Scope, rule
from qjit_frontend.quantum import primitives
from qjit_frontend.quantum.capture.conditional_results import Choice
from qjit_frontend.quantum.capture.recorder import active_recorder, flush
from qjit_frontend.quantum.capture.recording import is_result
from qjit_frontend.quantum.inspection.circuit_log import Log, final_measurements
from qjit_frontend.quantum.lowering.register import current_circuit
from qjit_frontend.quantum.measurements.bases import to_common_basis
from qjit_frontend.quantum.primitives import ON_REGISTER, Entry, instruction
from qjit_frontend.tracing.functions import name_of
from qjit_frontend.tracing.source import current_line, refusal
from qjit_passes.ir.builder import Values
from qjit_passes.ir.types import I64
from qjit_passes.ops import Quantum


class Export(NamedTuple):
    """How an exported circuit ends."""

    wires: Sequence[Any] | None = None
    rotations: bool = True
    measure_all: bool = False


@dataclass(eq=False)
class Ending:
    name: str
    shots: Shots
    measurements: dict[str, int]
    labels: Sequence[Any] = ()
    """Filled in when the circuit is translated."""


end_p = Primitive("end")
"""(results): measures all the wires if it `measures_all`, ends the circuit, and may record both."""
end_p.multiple_results = True
end_p.def_effectful_abstract_eval(lambda *_, **__: ([], {ON_REGISTER}))


@rule("end")
def _end(scope: Scope, equation: JaxprEqn, *results: SSAValue) -> Values:
    b, params, labels = scope.b, equation.params, current_circuit().settings.labels
    register: Any = scope.register
    params["ending"].labels = labels
    outcomes = [
        b.value(Quantum.MEASURE, [register, b.i64(wire)], I64, reset=False, postselect=-1)
        for wire in range(len(labels) * params["measures_all"])
    ]
    b.op(Quantum.END, [register], is_read=params["is_read"], circuit=params["number"])
    if outcomes or results:
        b.op(Quantum.RECORD, [register, *outcomes, *results])
    return []


def ended(function: Callable[[], Any]) -> Any:
    """Calls a quantum function, and marks where its circuit ends."""
    output = function()
    flush()
    instruction(Quantum.END, is_read=bool(final_measurements(output)))
    return output


def _classical_results(output: Any) -> list[Any]:
    """With the outcomes whose statistics are asked for."""
    recorder = active_recorder()
    found: list[Any] = []
    assert recorder is not None
    for leaf in jax.tree.leaves(output, is_result):
        if isinstance(leaf, Choice):
            raise refusal("An exported circuit cannot choose among measurements at run time")
        if isinstance(leaf, MeasurementProcess):
            leaf = [] if final_measurements(leaf) else leaf.obs if leaf.mv is None else leaf.mv
        found += map(recorder.value_of, leaf if isinstance(leaf, list) else [leaf])
    return [*map(jnp.asarray, found)]


class Outline(Log):
    """As the `WATCHER`, keeps each QNode's transforms up to a `level`, by default all."""

    def __init__(self, level: int | None = None, export: Export | None = None) -> None:
        super().__init__("counts")
        self.level, self.export = level, export
        self.endings: list[Ending] = []
        """By the `circuit` of each `quantum.end`."""
        self.qnodes: list[Any] = []
        """As they were called, with all their transforms and passes."""

    def around(self, function: Callable[[], Any], device: Any, shots: Shots) -> Callable[[], Any]:
        name = name_of(self.qnodes[-1])

        def outlined() -> Any:
            output = function()
            flush()
            measured, results, measures_all = final_measurements(output), [], False
            with qml.QueuingManager.stop_recording():
                tape = QuantumScript([qml.Identity(device.wires or ())], measured)
                ending = Ending(name, shots, resources_from_tape(tape, False).measurements)
            if self.export is not None:
                measures_all = self.export.measure_all or not all(m.wires for m in measured)
                results = self._measure(measured, measures_all) + _classical_results(output)
                if not (
                    measures_all
                    or any(
                        isinstance(x, MeasurementProcess)
                        for x in jax.tree.leaves(output, is_result)
                    )
                ):
                    results = []  # the program's own results are exported
            self.endings.append(ending)
            end_p.bind(
                *results,
                measures_all=measures_all,
                is_read=bool(measured) and self.export is None,
                number=len(self.endings) - 1,
                ending=ending,
            )
            return output

        return outlined

    def _measure(self, measured: Sequence[Any], measures_all: bool) -> list[Any]:
        """Turns to the observables' basis, and measures their wires unless all will be."""
        assert self.export is not None
        with qml.QueuingManager.stop_recording():
            turns, line = to_common_basis(measured) if self.export.rotations else [], current_line()
        if turns is None:
            raise refusal("An exported circuit has one basis, but these observables share none")
        primitives.apply([Entry(op, line) for op in turns])
        wires = () if measures_all else dict.fromkeys(w for m in measured for w in m.wires)
        return [primitives.measure(wire, False, None, False, line) for wire in wires]

    def prepare(self, module: ModuleOp) -> None:
        """Its registers need no trace."""

    def can_do_without_state(self, qubits: int) -> bool:
        return True

"""Logs the circuits that a compiled program really runs.

While a `Log` is the `WATCHER`, each quantum function ends in a callback, which reads what the trace
back end has kept of its register. So loops, wires and outcomes are those of the run, and the gates
are those that decompositions and passes have left.
"""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

import jax
from jax.core import Tracer
from jax.extend.core import JaxprEqn, Primitive
from pennylane.measurements import MeasurementProcess, Shots
from pennylane.resource.resource import resources_from_tape
from pennylane.tape import QuantumScript
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from qjit_frontend.lowering.engine import Scope, rule
from qjit_frontend.lowering.host import call_host
from qjit_frontend.quantum.capture.recorder import flush
from qjit_frontend.quantum.capture.recording import is_result
from qjit_frontend.quantum.inspection.traces import operations_in, resources_in
from qjit_frontend.quantum.lowering.register import current_circuit
from qjit_frontend.quantum.primitives import INTEGER, ON_REGISTER, Settings, instruction
from qjit_frontend.quantum.tracer_substitution import Frozen, concrete
from qjit_frontend.tracing.specialisation import respecialise, specialisation
from qjit_passes.circuit.steering import SMALL, add_traces
from qjit_passes.ir.builder import Values
from qjit_passes.ops import Quantum
from qjit_runtime.backends.trace.reading import Reading
from qjit_runtime.process import memory_limit


class Run(NamedTuple):
    device: Any
    tape: QuantumScript
    """Without its operations, if the log only counts them."""
    resources: Any
    method: str | None = None


watch_p = Primitive("watch")
"""(operands): at run time, calls `listener(settings, *operands)` with those of the register."""
watch_p.multiple_results = True
watch_p.def_effectful_abstract_eval(lambda *_, **__: ([], {ON_REGISTER}))


@rule("watch")
def _watch(scope: Scope, equation: JaxprEqn, *operands: SSAValue) -> Values:
    listener = partial(equation.params["listener"], current_circuit().settings)
    avals = [atom.aval for atom in equation.invars]
    return call_host(scope, listener, operands, avals, [], "the log", True)


def final_measurements(output: Any) -> list[Any]:
    """Those of a quantum function's results that read the state."""
    leaves = jax.tree.leaves(output, is_result)
    return [
        m
        for m in leaves
        if isinstance(m, MeasurementProcess)
        and m.mv is None
        and not isinstance(m.obs, Tracer | list)
    ]


class Log:
    """The `runs` of one program, in the order in which they end. Call it under no queue."""

    def __init__(self, keeps: str) -> None:
        self.keeps = keeps
        """One of `TRACES`."""
        self.runs: list[Run] = []

    def note(self, run: Run) -> None:
        self.runs.append(run)

    def around(self, function: Callable[[], Any], device: Any, shots: Shots) -> Callable[[], Any]:
        """A quantum function for one of our back ends, which logs each of its runs."""

        def watched() -> Any:
            output = function()
            flush()
            measured = final_measurements(output)
            ending = measured, shots if shots.has_partitioned_shots else shots.total_shots
            frozen = Frozen(ending)

            def end(settings: Settings, address: Any, *arrays: Any) -> list[Any]:
                labels = settings.labels
                reading, tape = (
                    Reading(int(address)),
                    QuantumScript([], *concrete(frozen, ending, arrays)),
                )
                if self.keeps == "gates":
                    self.add(device, [tape.copy(operations=operations_in(reading, labels))])
                else:
                    resources = resources_in(reading, labels, tape, self.keeps == "depth")
                    self.note(Run(device, tape, resources, settings.method_name))
                return []

            address = instruction(Quantum.TRACE, result=INTEGER)
            watch_p.bind(address, *frozen.operands, listener=end)
            instruction(Quantum.TRACE, result=INTEGER)  # or the register would be freed too soon
            return output

        return watched

    def prepare(self, module: ModuleOp) -> None:
        if add_traces(module, self.keeps):
            respecialise("a wide circuit steers the program", simulates_wide_circuits=True)

    def can_do_without_state(self, qubits: int) -> bool:
        """As far as is known yet. A state that cannot exist is refused when the program runs."""
        is_needed = specialisation().simulates_wide_circuits and 16 << qubits <= memory_limit()
        return qubits > SMALL and not is_needed

    def add(self, device: Any, tapes: Sequence[QuantumScript]) -> None:
        for tape in tapes:
            counted = self.keeps != "gates" and resources_from_tape(tape, self.keeps == "depth")
            self.runs.append(Run(device, tape, counted))


WATCHER: ContextVar[Log | None] = ContextVar("watcher", default=None)

"""Logs the circuits that a compiled program really runs, as PennyLane's tapes.

While a `Log` is the `WATCHER`, each quantum function is traced between two callbacks, which begin
and end a circuit. Once the IR is simplified, `Log.instrument` adds a callback after every op that
changes a register. So loops, wires and outcomes are those of the run, and the gates are those that
decomposition and the peephole passes have left.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import jax
import numpy as np
import pennylane as qml
from jax.extend.core import JaxprEqn, Primitive
from pennylane.measurements import MeasurementProcess, Shots
from pennylane.ops import MidMeasure
from pennylane.tape import QuantumScript
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from qjit_frontend.lowering.engine import Scope, rule
from qjit_frontend.lowering.host import call_host
from qjit_frontend.quantum.circuit import current_circuit
from qjit_frontend.quantum.foreign import concrete
from qjit_frontend.quantum.frozen import Frozen
from qjit_frontend.quantum.planning import is_result
from qjit_frontend.quantum.primitives import ON_REGISTER, End, Start
from qjit_frontend.quantum.recorder import flush
from qjit_frontend.quantum.unrolling import Unroller
from qjit_passes.ir.attributes import attribute
from qjit_passes.ir.builder import Builder, Values
from qjit_passes.ir.module import Functions, walk
from qjit_passes.ir.types import dtype_of, is_handle, shape_of
from qjit_passes.quantum.gates import Gate, read_gate
from qjit_runtime.program import Callback, Spec
from qjit_runtime.simulator.gates import GATES


class Run(NamedTuple):
    device: Any
    tape: QuantumScript


watch_p = Primitive("watch")
"""(operands): at run time, calls `listener(labels, *operands)` with the register's wire labels."""
watch_p.multiple_results = True
watch_p.def_effectful_abstract_eval(lambda *_, **__: ([], {ON_REGISTER}))


@rule("watch")
def _watch(scope: Scope, equation: JaxprEqn, *operands: SSAValue) -> Values:
    listener = partial(equation.params["listener"], current_circuit().settings.labels)
    # Reading the register keeps its gates alive, and on their own side of this op.
    register = [scope.register] if equation.params["is_end"] and scope.register else []
    avals = [atom.aval for atom in equation.invars]
    return call_host(scope, listener, [*operands, *register], avals, [], "the log", True)


# What an op applies. A reader takes the op, and returns a function of its other operands and its
# results. That gives `Gate`s, operators and scopes, on wires that are positions in the register.


def _gate(op: Operation) -> Callable[..., list[Any]]:
    gate = read_gate(op)._replace(parameters=(), wires=())
    count = GATES[gate.name].parameters
    return lambda *xs: [gate._replace(parameters=xs[:count], wires=xs[count:])]


def _table(op: Operation) -> Callable[..., list[Any]]:
    headers, places = attribute(op, "headers").tolist(), attribute(op, "wires").tolist()
    names = list(GATES)

    def gates(values: Sequence[float] = ()) -> list[Any]:
        found, parameters, wires = [], iter(values), iter(places)
        for code, targets, controls, control_values, flags, x, z, _ in headers:
            name = names[code]
            letters = ["IXZY"[(x >> k & 1) + 2 * (z >> k & 1)] for k in range(targets)]
            gate = Gate(
                name,
                tuple(islice(parameters, GATES[name].parameters)),
                tuple(islice(wires, controls + targets)),
                tuple(bool(control_values >> k & 1) for k in range(controls)),
                bool(flags & 1),
                "".join(letters) if name == "PauliRot" else "",
            )
            found.append(gate)
        return found

    return gates


def _matrix(op: Operation) -> Callable[..., list[Any]]:
    kinds = {
        "matrix": qml.QubitUnitary,
        "diagonal": qml.DiagonalQubitUnitary,
        "state": qml.StatePrep,
    }
    kind = kinds[attribute(op, "shape")]
    return lambda entries, wires: [kind(np.array(entries), wires)]


def _measure(op: Operation) -> Callable[..., list[Any]]:
    reset = attribute(op, "reset")  # and the outcome stands as a postselection, which replays it
    return lambda wire, outcome: [MidMeasure(qml.wires.Wires(wire), reset, outcome)]


_READERS: dict[str, Callable[[Operation], Callable[..., list[Any]]]] = {
    "quantum.gate": _gate,
    "quantum.gates": _table,
    "quantum.matrix": _matrix,
    "quantum.measure": _measure,
    "quantum.control": lambda _: lambda wires, values: [Start(wires, values)],
    "quantum.end_control": lambda _: lambda: [End(controlled=True)],
    "quantum.adjoint": lambda _: lambda: [Start()],
    "quantum.end_adjoint": lambda _: lambda: [End(controlled=False)],
}


def _labelled(op: Any, labels: Sequence[Hashable]) -> Any:
    """Qubits beyond the device's own are work wires, which the compiler has allocated."""
    names = {k: labels[k] if k < len(labels) else f"work{k - len(labels)}" for k in op.wires}
    return op if all(k == name for k, name in names.items()) else op.map_wires(names)


class Log:
    """The `runs` of one program, in the order in which they end. Call it under no queue."""

    def __init__(self) -> None:
        self.runs: list[Run] = []
        self._open: list[Unroller] = []  # a quantum function may call another QNode

    def around(self, function: Callable[[], Any], device: Any, shots: Shots) -> Callable[[], Any]:
        """A quantum function for our simulator, which logs each of its runs."""

        def watched() -> Any:
            watch_p.bind(listener=self._begin, is_end=False)
            output = function()
            flush()
            leaves = jax.tree.leaves(output, is_result)
            measured = [m for m in leaves if isinstance(m, MeasurementProcess) and m.mv is None]
            ending = measured, shots if shots.has_partitioned_shots else shots.total_shots
            frozen = Frozen(ending)

            def end(labels: Sequence[Hashable], *arrays: Any) -> list[Any]:
                operations = [_labelled(op, labels) for op in self._open.pop().operations]
                self.add(device, [QuantumScript(operations, *concrete(frozen, ending, arrays))])
                return []

            watch_p.bind(*frozen.operands, listener=end, is_end=True)
            return output

        return watched

    def add(self, device: Any, tapes: Sequence[QuantumScript]) -> None:
        self.runs += [Run(device, tape) for tape in tapes]

    def _begin(self, labels: Sequence[Hashable]) -> list[Any]:
        self._open.append(Unroller())
        return []

    def _apply(self, read: Callable[..., list[Any]], *arrays: np.ndarray) -> list[Any]:
        for item in read(*(array.tolist() for array in arrays)):
            self._open[-1].add(item)
        return []

    def instrument(self, module: ModuleOp, callbacks: list[Callback]) -> None:
        """Makes the ops of a simplified module report here, through new `callbacks`."""
        for function in Functions(module):
            b = Builder(function)
            ended = set()  # what follows on these registers only changes the basis of a measurement
            for op in walk(function.body.block):
                if op.name == "runtime.callback" and any(map(is_handle, op.operands)):
                    ended.add(op.operands[-1])
                    op.operands = op.operands[:-1]
                elif op.name in _READERS and op.operands[0] not in ended:
                    values = [*op.operands[1:], *op.results]
                    specs = [Spec(shape_of(value), dtype_of(value)) for value in values]
                    callbacks.append(
                        Callback(partial(self._apply, _READERS[op.name](op)), specs, [])
                    )
                    with b.after(op):
                        index = len(callbacks) - 1
                        b.op(
                            "runtime.callback", values, index=index, what="the log", observable=True
                        )

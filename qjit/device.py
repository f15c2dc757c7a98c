"""`qml.device("qjit.qubit")`: our simulator as a PennyLane device.

Under `@qjit` it only describes the register. Without the decorator a tape is data for the
simulator, and is compiled only if its outcomes may steer it.
"""

import copy
import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import jax
import numpy as np
import pennylane as qml
from pennylane.devices import Device, ExecutionConfig
from pennylane.devices.modifiers import simulator_tracking, single_tape_support
from pennylane.devices.preprocess import validate_device_wires, validate_measurements
from pennylane.measurements import (
    ExpectationMP,
    ProbabilityMP,
    SampleMeasurement,
    StateMeasurement,
    VarianceMP,
)
from pennylane.queuing import AnnotatedQueue
from pennylane.tape import QuantumScript

from qjit.decorator import qjit
from qjit_frontend.compat.pennylane import is_single_precision, own_queues
from qjit_frontend.mpi.handles import ranks_for_state
from qjit_frontend.quantum.direct import running
from qjit_frontend.quantum.direct.listing import COMPILED, NeedsCompiling
from qjit_frontend.quantum.direct.varied import is_trainable, with_own_parameters
from qjit_frontend.quantum.primitives import TARGET, Target
from qjit_frontend.tracing.source import current_line, with_line
from qjit_frontend.tracing.state import setting

_ADJOINT = ("adjoint", "best")
_MOST_QUBITS_WITH_EARLY_GRADIENT = 14


@qml.transform
def _for_adjoint(tape: QuantumScript) -> Any:
    operations: list[Any] = []
    with qml.QueuingManager.stop_recording():
        for i, op in enumerate(tape.operations):
            is_first = isinstance(op, qml.StatePrep) and not any(
                wire in earlier.wires for earlier in tape.operations[:i] for wire in op.wires
            )
            operations += with_own_parameters(op, is_first)
    is_same = len(operations) == len(tape.operations) and all(
        map(operator.is_, operations, tape.operations)
    )
    return [tape if is_same else tape.copy(operations=operations)], operator.itemgetter(0)


def _is_exact(measurement: Any) -> bool:
    return isinstance(measurement, StateMeasurement) or measurement.mv is not None


def _is_sampled(measurement: Any) -> bool:
    """PennyLane's own functions of the state are exact, with or without shots."""
    is_of_state = isinstance(measurement, StateMeasurement) and not isinstance(
        measurement, SampleMeasurement
    )
    return not is_of_state or type(measurement).__module__.startswith(qml.measurements.__name__)


@simulator_tracking
@single_tape_support
class QjitQubit(Device):
    """A state-vector simulator. `seed` makes its sequence of random draws repeatable, and
    `c_dtype=np.complex64` halves the memory of its state.

    With `comm`, a communicator of mpi4py's, the state is split over its ranks. All of them must
    then run the same circuits, and each gets the whole result.

    >>> import pennylane as qml
    >>> @qml.qnode(qml.device("qjit.qubit", wires=2))
    ... def bell():
    ...     qml.Hadamard(0)
    ...     qml.CNOT([0, 1])
    ...     return qml.probs()
    >>> bell().round(2).tolist()
    [0.5, 0.0, 0.0, 0.5]
    """

    def __init__(
        self,
        wires: Any = None,
        shots: Any = None,
        seed: Any = None,
        comm: Any = None,
        c_dtype: Any = np.complex128,
    ) -> None:
        super().__init__(wires=wires, shots=shots)
        if np.dtype(c_dtype) not in (np.complex64, np.complex128):
            raise TypeError(f"c_dtype must be complex64 or complex128, not {np.dtype(c_dtype)}")
        self.c_dtype = c_dtype
        self.split_over = None if comm is None else ranks_for_state(comm, self.wires)
        if isinstance(seed, str) and seed == "global":
            seed = np.random.randint(2**31)
        is_key = isinstance(seed, jax.Array)
        self._prng_seed = seed if is_key else None  # these are the names in PennyLane's simulators
        self._rng = None if seed is None or is_key else np.random.default_rng(seed)

    @property
    def name(self) -> str:
        return "qjit.qubit"

    def supports_derivatives(self, execution_config: Any = None, circuit: Any = None) -> bool:
        if execution_config is None:
            return True
        if (
            execution_config.gradient_method not in _ADJOINT
            or execution_config.derivative_order > 1
        ):
            return False
        kinds = (ExpectationMP, VarianceMP, ProbabilityMP)
        return circuit is None or (
            not (circuit.shots or any(isinstance(op, COMPILED) for op in circuit.operations))
            and all(type(m) in kinds and not is_trainable(m.obs) for m in circuit.measurements)
            and all(m.obs is not None or type(m) is ProbabilityMP for m in circuit.measurements)
        )

    def setup_execution_config(self, config: Any = None, circuit: Any = None) -> ExecutionConfig:
        config = config or ExecutionConfig()
        if self.supports_derivatives(config, circuit):
            config = replace(config, gradient_method="adjoint", use_device_gradient=True)
        # Then PennyLane's own work on the tape is most of the time, and it should do that once.
        is_cheap = (
            config.use_device_gradient
            and config.grad_on_execution is not False
            and circuit is not None
            and len(circuit.wires) <= _MOST_QUBITS_WITH_EARLY_GRADIENT
            and all(type(m) is ExpectationMP for m in circuit.measurements)
        )
        return replace(config, grad_on_execution=bool(is_cheap))

    def preprocess_transforms(self, execution_config: Any = None) -> qml.CompilePipeline:
        pipeline = qml.CompilePipeline()
        pipeline.add_transform(validate_device_wires, self.wires, name=self.name)
        pipeline.add_transform(validate_measurements, _is_exact, _is_sampled, name=self.name)
        if execution_config is not None and execution_config.gradient_method == "adjoint":
            pipeline.add_transform(qml.transforms.broadcast_expand)
            pipeline.add_transform(_for_adjoint)
        return pipeline

    def _machine(self) -> running.Machine:
        if self._rng is None and self._prng_seed is not None:
            self._rng = np.random.default_rng(np.asarray(jax.random.bits(self._prng_seed, (4,))))
        comm = [int(self.split_over.handle)] if self.split_over else []
        backend = "single" if is_single_precision(self) else "statevector"
        return running.Machine(self.wires, comm, self._rng or np.random.default_rng(), backend)

    def _compiled_results(self, tape: QuantumScript, config: Any, rng: Any) -> Any:
        def circuit() -> tuple[Any, ...]:
            for op in tape.operations:
                qml.apply(op)
            return tuple(tape.measurements)

        options = {} if config is None else vars(config.mcm_config)
        options = {key: getattr(value, "value", value) for key, value in options.items()}
        device = copy.copy(self)
        device.tracker, device._prng_seed, device._rng = qml.Tracker(), None, rng.spawn(1)[0]
        found = qjit(qml.QNode(circuit, device, shots=tape.shots, **options), interface="numpy")()
        return found if tape.shots.has_partitioned_shots else [found]

    def _result(self, tape: QuantumScript, config: Any) -> Any:
        if tape.batch_size is not None and not any(isinstance(op, COMPILED) for op in tape):
            tapes, join = qml.transforms.broadcast_expand(tape)
            return join([self._result(row, config) for row in tapes])
        machine = self._machine()
        try:
            with setting(TARGET, Target(is_split=bool(machine.comm))):
                rows = running.results(machine, tape)
        except NeedsCompiling:
            rows = self._compiled_results(tape, config, machine.rng)
        rows = [
            _squeezed([x if isinstance(x, dict | list) else np.asarray(x) for x in row])
            for row in rows
        ]
        return tuple(rows) if tape.shots.has_partitioned_shots else rows[0]

    def execute(self, circuits: Sequence[QuantumScript], execution_config: Any = None) -> Any:
        with _in_python():
            return tuple(self._result(tape, execution_config) for tape in circuits)

    def _with_derivatives(self, circuits: Sequence[QuantumScript]) -> tuple[Any, Any]:
        with _in_python(), setting(TARGET, Target(is_split=bool(self.split_over))):
            found = [running.derivatives(self._machine(), tape) for tape in circuits]
        results = tuple(_squeezed([*map(np.asarray, values)]) for values, _ in found)
        return results, tuple(_squeezed([*map(_squeezed, rows)]) for _, rows in found)

    def compute_derivatives(
        self, circuits: Sequence[QuantumScript], execution_config: Any = None
    ) -> Any:
        return self._with_derivatives(circuits)[1]

    def execute_and_compute_derivatives(
        self, circuits: Sequence[QuantumScript], execution_config: Any = None
    ) -> Any:
        return self._with_derivatives(circuits)


@contextmanager
def _in_python() -> Iterator[None]:
    try:
        with own_queues(), AnnotatedQueue():  # decompositions take their plain paths under a queue
            yield
    except (MemoryError, ValueError) as error:
        raise with_line(error, current_line()) from None


def _squeezed(values: Sequence[Any]) -> Any:
    """PennyLane leaves out a tuple of one."""
    return values[0] if len(values) == 1 else tuple(values)

"""`qml.device("qjit.qubit")`: our simulator as a PennyLane device.

Under `@qjit` it only describes the register. Without the decorator each tape is compiled, once for
each structure, with its parameters as arguments.
"""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import jax
import numpy as np
import pennylane as qml
from pennylane.devices import Device, ExecutionConfig
from pennylane.devices.modifiers import simulator_tracking, single_tape_support
from pennylane.devices.preprocess import decompose, validate_device_wires
from pennylane.measurements import CountsMP, ExpectationMP, ProbabilityMP, VarianceMP
from pennylane.tape import QuantumScript

from qjit.decorator import qjit
from qjit.gradients import jacobian
from qjit_frontend.mpi.handles import ranks_for_state
from qjit_frontend.quantum.measurements.plain_results import counts_for
from qjit_frontend.tracing.blame import culprits
from qjit_runtime.errors import CompileError

_MOST_PROGRAMS = 256
_ADJOINT = ("adjoint", "best")


def _measures_mid_circuit(tape: QuantumScript) -> bool:
    return any(isinstance(op, qml.ops.MidMeasure | qml.ops.PauliMeasure) for op in tape.operations)


class _Flat:
    """A tape as the arrays that are its program's arguments, and a way to rebuild it of others."""

    def __init__(self, tape: QuantumScript, differentiate: bool) -> None:
        self.parts = tape.operations, tape.measurements
        self.leaves, self.tree = jax.tree.flatten(self.parts)
        self.varied: list[int] = []
        if differentiate:
            places: list[int] = []
            start = 0
            for op in tape.operations:
                places += range(start, start + len(op.data))
                start += len(jax.tree.leaves(op))
            self.varied = [places[i] for i in tape.trainable_params]
        arrays = [np.asarray(leaf) for leaf in self.leaves]
        others = sorted(set(range(len(arrays))) - set(self.varied))
        self.fixed = [i for i in others if arrays[i].dtype.kind in "fc"]
        compiled_in = [arrays[i] for i in others if arrays[i].dtype.kind not in "fc"]
        self.key: Hashable = None
        """What two tapes have in common if one program serves both; None if that is not known."""
        if _measures_mid_circuit(tape):  # such operators cannot be rebuilt, and never recur
            self.fixed = []
        elif all(array.dtype != object for array in compiled_in):
            constants = ((array.shape, array.dtype, array.tobytes()) for array in compiled_in)
            key = self.tree, tape.shots, differentiate, *self.varied, None, *self.fixed, *constants
            with suppress(TypeError):
                hash(key)
                self.key = key

    def arguments(self) -> tuple[list[Any], list[Any]]:
        varied = [np.asarray(self.leaves[i], float) for i in self.varied]
        return varied, [np.asarray(self.leaves[i]) for i in self.fixed]

    def circuit(self, varied: list[Any], fixed: list[Any]) -> tuple[Any, ...]:
        given = dict(zip(self.varied + self.fixed, varied + fixed, strict=True))
        leaves = [given.get(i, leaf) for i, leaf in enumerate(self.leaves)]
        with qml.QueuingManager.stop_recording():
            operations, measurements = (
                jax.tree.unflatten(self.tree, leaves) if given else self.parts
            )
        for op in operations:
            qml.apply(op)
        return tuple(measurements)


def _is_trainable(op: Any) -> bool:
    return op is not None and any(map(qml.math.requires_grad, op.data))


def _has_plain_parameters(op: Any) -> bool:
    """PennyLane takes one derivative for each parameter, so these must be scalars, and leaves."""
    is_plain = [*map(id, op.data)] == [*map(id, jax.tree.leaves(op))]
    return not _is_trainable(op) or (is_plain and not any(map(qml.math.ndim, op.data)))


@simulator_tracking
@single_tape_support
class QjitQubit(Device):
    """A state-vector simulator. `seed` makes its sequence of random draws repeatable.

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
        self, wires: Any = None, shots: Any = None, seed: Any = None, comm: Any = None
    ) -> None:
        super().__init__(wires=wires, shots=shots)
        self.split_over = None if comm is None else ranks_for_state(comm, self.wires)
        is_key = isinstance(seed, jax.Array)
        self._prng_seed = seed if is_key else None  # these are the names in PennyLane's simulators
        self._rng = None if seed is None or is_key else np.random.default_rng(seed)
        self._programs: OrderedDict[Hashable, Callable[..., Any]] = OrderedDict()

    @property
    def name(self) -> str:
        return "qjit.qubit"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_programs": OrderedDict()}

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
            not (circuit.shots or _measures_mid_circuit(circuit))
            and all(isinstance(m, kinds) and not _is_trainable(m.obs) for m in circuit.measurements)
        )

    def setup_execution_config(self, config: Any = None, circuit: Any = None) -> ExecutionConfig:
        config = config or ExecutionConfig()
        if self.supports_derivatives(config, circuit):
            config = replace(config, gradient_method="adjoint", use_device_gradient=True)
        return replace(config, grad_on_execution=False)

    def preprocess_transforms(self, execution_config: Any = None) -> qml.CompilePipeline:
        pipeline = qml.CompilePipeline()
        pipeline.add_transform(validate_device_wires, self.wires, name=self.name)
        if execution_config is not None and execution_config.gradient_method == "adjoint":
            pipeline.add_transform(
                decompose, _has_plain_parameters, skip_initial_state_prep=False, name=self.name
            )
            pipeline.add_transform(qml.transforms.broadcast_expand)
        return pipeline

    def _run(self, tape: QuantumScript, config: Any, differentiate: bool) -> Any:
        """One entry for each measurement; with `differentiate`, a list of its derivatives."""
        options = {} if config is None else vars(config.mcm_config)
        options = {key: getattr(value, "value", value) for key, value in options.items()}
        flat = _Flat(tape, differentiate)

        def compiled() -> Callable[..., Any]:
            qnode = qml.QNode(flat.circuit, self, shots=tape.shots, **options)
            return qjit(jacobian(qnode) if differentiate else qnode)

        key = flat.key, *options.values()
        program = self._programs.pop(key, None) or compiled()
        try:
            results = program(*flat.arguments())
        except Exception as error:
            if not (flat.fixed and (isinstance(error, CompileError) or culprits(error))):
                raise
            # Some operators cannot be rebuilt on tracers.
            flat.fixed, flat.key = [], None
            results = compiled()(*flat.arguments())
        if flat.key is not None:
            self._programs[key] = program
            if len(self._programs) > _MOST_PROGRAMS:
                self._programs.popitem(last=False)
        return jax.tree.map(np.array, results)

    def execute(self, circuits: Sequence[QuantumScript], execution_config: Any = None) -> Any:
        def of_shots(tape: QuantumScript, values: Sequence[Any]) -> Any:
            pairs = zip(tape.measurements, values, strict=True)
            return _squeezed(
                [counts_for(m, *x).as_dict() if isinstance(m, CountsMP) else x for m, x in pairs]
            )

        def result(tape: QuantumScript) -> Any:
            found = self._run(tape, execution_config, differentiate=False)
            if tape.shots.has_partitioned_shots:
                return tuple(of_shots(tape, part) for part in found)
            return of_shots(tape, found)

        return tuple(map(result, circuits))

    def compute_derivatives(
        self, circuits: Sequence[QuantumScript], execution_config: Any = None
    ) -> Any:
        def derivatives(tape: QuantumScript) -> Any:
            if not tape.trainable_params:
                return _squeezed([() for _ in tape.measurements])
            return _squeezed([*map(_squeezed, self._run(tape, execution_config, True))])

        return tuple(map(derivatives, circuits))


def _squeezed(values: Sequence[Any]) -> Any:
    """PennyLane leaves out a tuple of one."""
    return values[0] if len(values) == 1 else tuple(values)

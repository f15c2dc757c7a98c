"""`qml.device("qjit.qubit")`: our simulator as a PennyLane device.

Under `@qjit` it only describes the register. Without the decorator each tape is compiled, once for
each structure, with its parameters as arguments.
"""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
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

from qjit.compiled import qjit
from qjit.gradients import jacobian
from qjit_frontend.mpi.handles import ranks_for_state
from qjit_runtime.errors import CompileError

_MOST_PROGRAMS = 256
_ADJOINT = ("adjoint", "best")


def _is_argument(parameter: Any) -> bool:
    return np.asarray(parameter).dtype.kind in "fc"


def _structure(tape: QuantumScript) -> Hashable | None:
    """What two tapes have in common if one program serves both; None if that cannot be told."""
    leaves, tree = jax.tree.flatten((tape.operations, tape.measurements))
    arrays = [np.asarray(leaf) for leaf in leaves]
    # A leaf that is not a parameter would be compiled in, and could differ unnoticed.
    if len(arrays) != len(tape.get_parameters(False)) or any(x.dtype == object for x in arrays):
        return None
    key = tree, tape.shots, *((x.shape, x.dtype, _is_argument(x) or x.tobytes()) for x in arrays)
    try:
        hash(key)
    except TypeError:
        return None
    return key


def _as_dictionary(measurement: Any, outcomes: np.ndarray, counts: np.ndarray) -> Any:
    if counts.ndim > 1:
        return [_as_dictionary(measurement, *pair) for pair in zip(outcomes, counts, strict=True)]
    is_bits = measurement.obs is None and not isinstance(measurement.mv, qml.ops.MeasurementValue)
    width = len(counts).bit_length() - 1
    return {
        f"{outcome:0{width}b}" if is_bits else float(outcome): count
        for outcome, count in zip(outcomes, counts, strict=True)
        if count or measurement.all_outcomes
    }


def _has_scalar_parameters(op: Any) -> bool:
    return not any(qml.math.requires_grad(p) and qml.math.ndim(p) for p in op.data)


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
        self, wires: Any = None, shots: Any = None, seed: int | None = None, comm: Any = None
    ) -> None:
        super().__init__(wires=wires, shots=shots)
        self.split_over = None if comm is None else ranks_for_state(comm, self.wires)
        self._seeds = None if seed is None else np.random.default_rng(seed)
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
            not circuit.shots and all(isinstance(m, kinds) for m in circuit.measurements)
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
            # PennyLane takes one derivative for each parameter, and so needs them to be scalars.
            pipeline.add_transform(
                decompose, _has_scalar_parameters, skip_initial_state_prep=False, name=self.name
            )
            pipeline.add_transform(qml.transforms.broadcast_expand)
        return pipeline

    def _run(self, tape: QuantumScript, config: Any, differentiate: bool) -> Any:
        """One entry for each measurement; with `differentiate`, a list of its derivatives."""
        options = {} if config is None else vars(config.mcm_config)
        options = {key: getattr(value, "value", value) for key, value in options.items()}
        parameters = tape.get_parameters(trainable_only=False)
        varied = list(tape.trainable_params) if differentiate else []
        fixed = [i for i, p in enumerate(parameters) if i not in varied and _is_argument(p)]

        def compiled(fixed: Sequence[int], seed: int | None) -> Callable[..., Any]:
            def circuit(first: list[Any], second: list[Any]) -> tuple[Any, ...]:
                with qml.QueuingManager.stop_recording():
                    given = [*varied, *fixed], [*first, *second]
                    pairs = sorted(zip(*given, strict=True), key=lambda pair: pair[0])
                    bound = tape.bind_new_parameters([x for _, x in pairs], [i for i, _ in pairs])
                for op in bound.operations:
                    qml.apply(op)
                return tuple(bound.measurements)

            qnode = qml.QNode(circuit, self, shots=tape.shots, **options)
            return qjit(jacobian(qnode) if differentiate else qnode, seed=seed)

        def call(program: Callable[..., Any], fixed: Sequence[int]) -> Any:
            first = [np.asarray(parameters[i]) * 1.0 for i in varied]
            return jax.tree.map(
                np.array, program(first, [np.asarray(parameters[i]) for i in fixed])
            )

        seed = int(self._seeds.integers(2**32)) if self._seeds and tape.shots else None
        structure = _structure(tape) if seed is None else None
        key = structure, differentiate, tuple(varied), *options.values()
        program = self._programs.pop(key, None) or compiled(fixed, seed)
        try:
            results = call(program, fixed)
        except CompileError:  # some operator needs its parameters while compiling
            return call(compiled([], seed), [])
        if structure is not None:
            self._programs[key] = program
            if len(self._programs) > _MOST_PROGRAMS:
                self._programs.popitem(last=False)
        return results

    def execute(self, circuits: Sequence[QuantumScript], execution_config: Any = None) -> Any:
        def of_shots(tape: QuantumScript, values: Sequence[Any]) -> Any:
            pairs = zip(tape.measurements, values, strict=True)
            return _squeezed(
                [_as_dictionary(m, *x) if isinstance(m, CountsMP) else x for m, x in pairs]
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

"""Reduces any operator to the simulator's gates, matrices and scopes.

An operator that is not a gate has a rule in `RULES`, or else PennyLane's decomposition, or else
its matrix. This runs while the circuit is translated, in a trace of its own, because an operator
is queued before it is fully built and may be taken off the queue much later.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import jax.numpy as jnp
import numpy as np
import pennylane as qml
from jax import lax
from jax.core import Tracer
from pennylane.exceptions import OperatorPropertyUndefined
from pennylane.queuing import AnnotatedQueue

from qjit_frontend.quantum import primitives
from qjit_frontend.quantum.operators.coincidence import by_cases, count_cases, with_comparable_wires
from qjit_frontend.quantum.operators.gates import as_gate, as_operator
from qjit_frontend.quantum.operators.host_matrices import host_matrix
from qjit_frontend.quantum.operators.observables import Word, word_masks
from qjit_frontend.quantum.primitives import INTEGER, TARGET, End, Entry, Start, as_array, positions
from qjit_frontend.tracing.blame import NEEDS_CONCRETE_VALUE
from qjit_frontend.tracing.source import raising_line, refusal, with_line
from qjit_passes.circuit.gates import Gate
from qjit_passes.ir.attributes import Line
from qjit_passes.ops import Quantum
from qjit_runtime.errors import CompileError, DifferentiableCompileError

Rule = Callable[["Expander", Any], None]

RULES: dict[type, Rule] = {}
"""Also for subclasses, unless they are a user's and define a decomposition or a matrix."""

WIDEST_MATRIX = 12
_WIDEST_HOST_MATRIX = 10
_WIDEST_SYNTHESISED = 5
_LONGEST_UNROLLED = 4
_DEFINITIONS = {"decomposition", "compute_decomposition", "matrix", "compute_matrix"}


def expands(*kinds: type) -> Callable[[Rule], Rule]:
    """Enters the decorated function as the rule of these operators."""

    def enter(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(kinds, function))
        return function

    return enter


def is_users(kind: type) -> bool:
    return not kind.__module__.startswith("pennylane.")


def _rule_for(kind: type) -> Rule:
    for base in kind.__mro__:
        if base in RULES:
            return RULES[base]
        if (
            is_users(base)
            and not issubclass(base, qml.operation.Channel)
            and not _DEFINITIONS.isdisjoint(vars(base))
        ):
            break
    return Expander.decompose


def _decomposition(op: Any) -> list[Any]:
    """A few operators have only the rules of PennyLane's graph-based decomposition."""
    if not op.has_decomposition and not op.has_matrix:
        for rule in qml.list_decomps(type(op)):
            if rule.is_applicable(**op.resource_params):
                with AnnotatedQueue() as queue:
                    rule(*op.data, wires=op.wires, **op.hyperparameters)
                return queue.queue
    return op.decomposition()


def matrix_of(op: Any) -> Any:
    try:
        return op.matrix()
    except NEEDS_CONCRETE_VALUE:
        return host_matrix(op)


def is_complex_variable(value: Any) -> bool:
    return isinstance(value, Tracer) and value.dtype.kind == "c" and TARGET.get().is_differentiated


class Expander:
    """Binds the primitives for operators, gathering consecutive gates into one equation."""

    def __init__(self, line: Line | None) -> None:
        self.line = line
        self._pending: list[Entry] = []
        self.memory: dict[Any, Any] = {}
        """What rules have computed, and may use again outside a loop or a branch."""

    def apply(self, *ops: Any) -> None:
        for op in ops:
            gate = op if type(op) is Gate else as_gate(op)
            if gate is None and (own := TARGET.get().decompose) and (parts := own(op)) is not None:
                self.apply(*parts)
            elif gate is None:
                _rule_for(type(op))(self, op)
            elif any(map(is_complex_variable, gate.parameters)):
                self._by_matrix(gate)
            else:
                self._pending.append(Entry(gate, self.line))

    def _by_matrix(self, gate: Gate) -> None:
        """The simulator's gates have derivatives only by real angles."""
        count = len(gate.controls)
        wires, rows = gate.wires[count:], [self.unbatched(x, 0, gate.name) for x in gate.parameters]
        if len(wires) > _WIDEST_HOST_MATRIX:
            message = f"{gate.name} on {len(wires)} wires has no derivative by a complex angle"
            raise self.refusal(message, DifferentiableCompileError)
        bare = gate._replace(parameters=tuple(rows), wires=tuple(range(len(wires))), controls=())
        with self.inside(Start(gate.wires[:count], gate.controls)):
            if wires:
                self.matrix(as_operator(bare).matrix(), wires, gate.name)
            else:
                phase = jnp.exp(-1j * rows[0])[None]
                self.matrix(phase.conj() if gate.adjoint else phase, (), gate.name, diagonal=True)

    def gate(self, name: str, wires: Iterable[Any], *parameters: Any, word: str = "") -> None:
        numbers = tuple(p if isinstance(p, Tracer) or np.ndim(p) else float(p) for p in parameters)
        self.apply(Gate(name, numbers, tuple(wires), word=word))

    def flush(self) -> None:
        pending, self._pending = self._pending, []
        primitives.apply(pending)

    def decompose(self, op: Any) -> None:
        """Where a user's operator has a matrix too, that is its meaning, as on `default.qubit`."""
        if count_cases(op) > 1:
            return self.by_cases(op)
        op = self.own_row(op)
        has_matrix = op.has_matrix and len(op.wires) <= WIDEST_MATRIX
        if TARGET.get().wants_gates or not (
            has_matrix and is_users(type(op)) and len(op.wires) <= 4
        ):
            try:
                parts = _decomposition(with_comparable_wires(op, self.line))
            except (OperatorPropertyUndefined, *NEEDS_CONCRETE_VALUE) as error:
                if not has_matrix and not self._can_ask_python(op, error):
                    raise self._cannot(op, error) from error
            else:
                return self.apply(*parts)
        return self.matrix(matrix_of(op) if has_matrix else host_matrix(op), op.wires, op.name)

    def by_cases(self, op: Any) -> None:
        """Applies an operator with parts whose run-time wires may be the same."""
        by_cases(op, self.as_body(self.apply), self.line)

    def _can_ask_python(self, op: Any, error: Exception) -> bool:
        return isinstance(error, NEEDS_CONCRETE_VALUE) and len(op.wires) <= _WIDEST_HOST_MATRIX

    def _cannot(self, op: Any, error: Exception) -> Exception:
        if isinstance(error, NEEDS_CONCRETE_VALUE):
            return self.refusal(
                f"{op.name} needs parameters and wires that are known when compiling"
            )
        return self.refusal(f"{op.name} has no decomposition, and no matrix of a workable size")

    def refusal(self, message: str, kind: type[Exception] = CompileError) -> Exception:
        return refusal(message, kind, self.line)

    def real(self, values: Any, what: str) -> Any:
        """Parameters as doubles. They may have a complex type, but no imaginary part.

        Under a derivative they stay complex, since that need not be along the real axis.
        """
        if is_complex_variable(values):
            return values
        if np.iscomplexobj(values):
            self.check(~np.any(abs(values.imag) > 1e-9), f"{what} needs real parameters")
            values = values.real
        return as_array(values, np.float64)

    def unbatched(self, value: Any, rank: int, what: str) -> Any:
        """With broadcasting, the row of a parameter that belongs to the running circuit."""
        if np.ndim(value) <= rank:
            return value
        (lane,) = primitives.lane_p.bind(size=np.shape(value)[0], what=what, results=(INTEGER,))
        return lax.dynamic_index_in_dim(value, lane, keepdims=False, allow_negative_indices=False)

    def own_row(self, op: Any) -> Any:
        """With broadcasting, the operator that belongs to the running circuit."""
        if op.batch_size is None or isinstance(op, qml.ops.SymbolicOp | qml.ops.CompositeOp):
            return op
        rows = [self.unbatched(p, n, op.name) for p, n in zip(op.data, op.ndim_params, strict=True)]
        return qml.ops.functions.bind_new_parameters(op, rows)

    def _entries(self, entries: Any, wires: Sequence[Any], what: str, rank: int) -> Any:
        entries = self.unbatched(as_array(entries, np.complex128), rank, what)
        expected = (2 ** len(wires),) * rank
        if entries.shape != expected:
            message = (
                f"{what} on {len(wires)} wires needs the shape {expected}, not {entries.shape}"
            )
            raise self.refusal(message, ValueError)
        self.flush()
        return entries

    def _has_gates(self, entries: Any, what: str) -> bool:
        """The angles of a matrix's decomposition have no derivative at some matrices."""
        if isinstance(entries, Tracer) and TARGET.get().is_differentiated:
            return False
        square = (
            abs(entries) ** 2 - 1
            if entries.ndim == 1
            else entries @ entries.conj().T - np.eye(len(entries))
        )
        self.check(
            abs(square).max() < 1e-6, f"{what} is not unitary, so it cannot be made of gates"
        )
        return True

    def matrix(self, entries: Any, wires: Sequence[Any], what: str, diagonal: bool = False) -> None:
        entries = self._entries(entries, wires, what, 1 if diagonal else 2)
        if TARGET.get().wants_gates and self._has_gates(entries, what):
            kind = qml.DiagonalQubitUnitary if diagonal else qml.QubitUnitary
            phase = [qml.GlobalPhase(-qml.math.angle(entries.ravel()[0]))]
            return self.apply(*(kind(entries, wires).decomposition() if len(wires) else phase))
        places, shape = positions(wires, what, self.line), "diagonal" if diagonal else "matrix"
        primitives.instruction(
            Quantum.MATRIX, entries, places, line=self.line, shape=shape, what=what
        )

    def prepare(self, state: Any, wires: Sequence[Any], what: str) -> None:
        state = self._entries(state, wires, what, 1)
        places = positions(wires, what, self.line)
        primitives.prepare_p.bind(state, places, what=what, line=self.line)

    def channel(self, form: str, entries: Any, wires: Sequence[Any], what: str) -> None:
        self.flush()
        entries, places = as_array(entries, np.complex128), positions(wires, what, self.line)
        if form == "mixture":
            primitives.mixture_p.bind(entries, places, what=what, line=self.line)
        else:
            primitives.instruction(
                Quantum.CHANNEL, entries, places, line=self.line, form=form, what=what
            )

    def evolve(self, exponents: Any, words: Sequence[Word], what: str, is_unitary: bool) -> None:
        """Applies exp(sum of exponents times words), whose wires must all differ."""
        self.flush()
        wires, masks = word_masks(words)
        if TARGET.get().wants_gates and len(wires) <= _WIDEST_SYNTHESISED:
            matrices = [qml.pauli.PauliWord(word).to_mat(wires) for word in words]
            exponent = qml.math.tensordot(exponents, np.array(matrices, complex), 1)
            return self.matrix(qml.math.expm(exponent), wires, what)
        operands = as_array(exponents, np.complex128), positions(wires, what, self.line), masks
        primitives.instruction(
            Quantum.EVOLVE, *operands, line=self.line, unitary=is_unitary, what=what
        )

    def check(self, condition: Any, message: str, of_value: bool = False) -> None:
        if isinstance(condition, Tracer):
            primitives.check(condition, message, self.line, of_value)
        elif not condition:
            raise self.refusal(message, ValueError)

    def start(self, scope: Start) -> None:
        self.flush()
        if scope.wires is None:
            primitives.instruction(Quantum.ADJOINT, line=self.line)
        else:
            values = as_array(as_array(scope.values, np.bool_), np.int64)
            places = positions(scope.wires, "ctrl", self.line)
            primitives.instruction(Quantum.CONTROL, places, values, line=self.line)

    def end(self, scope: End) -> None:
        self.flush()
        primitives.instruction(
            Quantum.END_CONTROL if scope.controlled else Quantum.END_ADJOINT, line=self.line
        )

    @contextmanager
    def inside(self, scope: Start) -> Iterator[None]:
        self.start(scope)
        yield
        self.end(End(scope.wires is not None))

    def as_body(self, body: Callable[..., None]) -> Callable[..., None]:
        self.flush()

        def traced(*arguments: Any) -> None:
            outer, self.memory = self.memory, {}
            body(*arguments)
            self.flush()
            self.memory = outer

        return traced

    def repeat(self, count: Any, body: Callable[[], None]) -> None:
        if not isinstance(count, Tracer) and count <= 1:
            return body() if count == 1 else None
        traced = self.as_body(body)
        return lax.fori_loop(0, count, lambda *_: traced(), None)

    def for_each(self, body: Callable[..., None], *arrays: Any) -> None:
        """Calls `body` with each row of the arrays, in a compiled loop unless they are very few."""
        if len(arrays[0]) <= _LONGEST_UNROLLED:
            for rows in zip(*arrays, strict=True):
                body(*rows)
        else:
            traced = self.as_body(body)
            lax.scan(lambda _, rows: (None, traced(*rows)), None, arrays)

    def when(self, condition: Any, body: Callable[[], None]) -> None:
        if isinstance(condition, Tracer):
            lax.cond(condition, self.as_body(body), lambda: None)
        elif condition:
            body()


RULES.update({Start: lambda out, x: out.start(x), End: lambda out, x: out.end(x)})


@contextmanager
def expanding(line: Line | None) -> Iterator[Expander]:
    out = Expander(line)
    try:
        # Decompositions queue what they make, and take their plain Python paths under a queue.
        with AnnotatedQueue():
            yield out
            out.flush()
    except Exception as error:
        if raising_line(error.__traceback__) is None:  # the user's own has a line already
            with_line(error, out.line)
        raise


def expand(items: Iterable[tuple[Any, Line | None]]) -> None:
    """Binds the primitives for operators, each of which comes with its source line."""
    with expanding(None) as out:
        for item, out.line in items:
            out.apply(item)


def preparation(out: Expander, state: Any, wires: Sequence[Any], what: str) -> list[Any]:
    """The circuit that takes state 0 to `state`, as PennyLane applies it to any other state."""
    numbers = jnp if isinstance(state, Tracer) else np
    norm = numbers.sum(numbers.abs(state) ** 2)
    out.check(~(abs(norm - 1) > 1e-6), f"{what} needs a state of norm 1")
    return qml.MottonenStatePreparation.compute_decomposition(state, qml.wires.Wires(wires))

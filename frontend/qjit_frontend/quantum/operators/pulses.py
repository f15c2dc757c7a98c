"""`qml.pulse`: evolution under a Hamiltonian whose coefficients depend on the time.

Each step is two exponentials of Pauli sums, by the commutator-free Magnus method of order 4. Those
are exact, so the step size depends on the envelopes alone, and not on the state or on how large
the constant part is.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
from jax import lax

from qjit_frontend.compat.pennylane import span_of_pwc
from qjit_frontend.quantum.operators.expansion import Expander, expands
from qjit_frontend.quantum.operators.exponentials import can_evolve
from qjit_frontend.quantum.operators.observables import Word, as_pauli_sum
from qjit_frontend.quantum.primitives import TARGET, as_array
from qjit_frontend.quantum.tracer_substitution import tracers_in

_GAUSS = np.sqrt(3) / 6
# The ends lie just inside a step, since an envelope may jump there.
_NODES = np.array([1e-9, 0.5 - _GAUSS, 0.5, 0.5 + _GAUSS, 1 - 1e-9])
_MAGNUS = np.array(
    [[0, 0.25 + _GAUSS, 0, 0.25 - _GAUSS, 0], [0, 0.25 - _GAUSS, 0, 0.25 + _GAUSS, 0]]
)
# The envelope's change and its bend over a step, and Simpson's rule less Gauss's.
_DIFFERENCES = np.array([[-1, 0, 0, 0, 1], [4, 0, -8, 0, 4], [1 / 6, -1 / 2, 2 / 3, -1 / 2, 1 / 6]])
_TOLERANCE = 1.4e-8  # the default `atol` and `rtol` of PennyLane's
_FEWEST_STEPS = 16
_MOST_STEPS = 10**7
_SHORTEST_STEP = 1e-14
_PROBE = 1e-3


class _Terms(NamedTuple):
    """The Hamiltonian: the words' coefficients are `fixed + envelopes @ varied`."""

    words: list[Word]
    fixed: Any
    varied: Any


def _terms(hamiltonian: Any) -> _Terms | None:
    ops = [*hamiltonian.ops_fixed, *hamiltonian.ops_parametrized]
    sums = [terms for terms in map(as_pauli_sum, ops) if terms]
    if len(sums) < len(ops) or tracers_in(hamiltonian.wires):
        return None
    numbers: dict[frozenset[Any], int] = {}
    places = [
        [numbers.setdefault(frozenset(w.items()), len(numbers)) for w in x.words] for x in sums
    ]
    rows = [np.eye(len(numbers))[at].T @ x.coefficients for at, x in zip(places, sums, strict=True)]
    count, zero = len(hamiltonian.ops_fixed), np.zeros(len(numbers))
    fixed = sum((c * row for c, row in zip(hamiltonian.coeffs_fixed, rows, strict=False)), zero)
    varied = qml.math.stack(rows[count:]) if rows[count:] else np.zeros((0, len(numbers)))
    words = {frozenset(word.items()): word for terms in sums for word in terms.words}
    return _Terms([*words.values()], fixed, varied)


class _Pulse:
    def __init__(self, out: Expander, op: Any, terms: _Terms) -> None:
        self.out, self.op, self.terms = out, op, terms
        self.parameters = [jnp.asarray(x) for x in op.data]

    def coefficients(self, parameters: Any, time: Any) -> Any:
        functions = self.op.H.coeffs_parametrized
        if isinstance(self.op.H, qml.pulse.HardwareHamiltonian):
            parameters = self.op.H.reorder_fn(parameters, functions)
        values = [jnp.reshape(f(x, time), ()) for f, x in zip(functions, parameters, strict=True)]
        return self.terms.fixed + (jnp.array(values)[:, None] * self.terms.varied).sum(axis=0)

    def at_nodes(self, parameters: Any, start: Any, step: Any) -> Any:
        return lax.map(lambda time: self.coefficients(parameters, time), start + step * _NODES)

    def evolve(self, integrals: Any) -> None:
        is_unitary = not jnp.iscomplexobj(integrals)
        self.out.evolve(-1j * integrals, self.terms.words, self.op.name, is_unitary)

    def jumps(self) -> np.ndarray | None:
        """The times at which the envelopes change, if they are known to be constant otherwise."""
        if isinstance(self.op.H, qml.pulse.HardwareHamiltonian):
            return None
        times = [np.zeros(0)]
        for function, values in zip(self.op.H.coeffs_parametrized, self.parameters, strict=True):
            if function is not qml.pulse.constant:
                if (span := span_of_pwc(function)) is None or tracers_in(span):
                    return None
                times.append(np.linspace(*span, len(values) + 1))
        return np.unique(np.concatenate(times))

    def in_pieces(self, jumps: np.ndarray, start: Any, end: Any) -> None:
        def piece(left: Any, right: Any) -> None:
            self.evolve((right - left) * self.coefficients(self.parameters, (left + right) / 2))

        if not tracers_in([start, end]):
            times: Any = np.array([start, *jumps[(jumps > start) & (jumps < end)], end])
            self.out.for_each(piece, times[:-1], times[1:])
            return
        inside = jnp.where(jumps <= start, start, jnp.where(jumps >= end, end, jumps))
        times = jnp.concatenate([jnp.stack([start]), inside, jnp.stack([end])])
        self.out.for_each(piece, times[:-1], times[1:])

    def error(self, parameters: Any, start: Any, step: Any) -> Any:
        """An estimate for one step, from the leading terms of the Magnus expansion."""
        values = self.at_nodes(parameters, start, step)
        changes = [values]
        if TARGET.get().is_differentiated:  # an envelope may be flat where its derivative is not
            changes.append((self.at_nodes(_probed(parameters), start, step) - values) / _PROBE)
        slope, bend, rest = step * sum(
            abs((_DIFFERENCES[..., None] * x).sum(axis=1)).sum(axis=1) for x in changes
        )
        # A commutator is only of terms that share a wire, so this does not grow with their number.
        wires = np.array([[wire in word for word in self.terms.words] for wire in self.op.wires])
        turn = 2 * step * (wires * abs(values).max(axis=0)).sum(axis=1).max()
        return rest + turn * (slope * turn**2 / 720 + bend * turn / 720 + slope**2 / 120)

    def in_steps(self, start: Any, end: Any) -> None:
        options, name = self.op.odeint_kwargs, self.op.name
        tolerance = options.get("atol", _TOLERANCE) + options.get("rtol", _TOLERANCE)
        most = min(options.get("mxstep", np.inf), _MOST_STEPS)
        constant = lax.stop_gradient
        longest = jnp.minimum(constant(end - start) / _FEWEST_STEPS, options.get("hmax", np.inf))

        def attempt(state: tuple[Any, ...]) -> tuple[Any, ...]:
            time, step, count = state
            goes_on = (count < most) & (step > _SHORTEST_STEP * constant(abs(end) + abs(start)))
            self.out.check(goes_on, f"The integration of {name} does not converge")
            is_last = time + step >= end
            # Only the two ends move with the times, so a jump stays where it is.
            later = jnp.where(is_last, end, constant(time + step))
            step = constant(later - time)
            error = (
                constant(self.error(constant(self.parameters), constant(time), step)) / tolerance
            )

            def advance() -> None:
                values = (later - time) * self.at_nodes(self.parameters, time, later - time)
                for weights in _MAGNUS:
                    self.evolve((weights[:, None] * values).sum(axis=0))

            self.out.when(error <= 1, advance)
            factor = jnp.where(jnp.isnan(error), 0.2, jnp.clip(0.9 * error**-0.2, 0.2, 10))
            following = jnp.where(
                is_last & (error <= 1), longest, jnp.minimum(step * factor, longest)
            )
            return jnp.where(error <= 1, later, time), following, count + 1

        self.out.flush()
        lax.while_loop(
            lambda state: state[0] < end, attempt, (jnp.asarray(start, float), longest, 0)
        )


def _probed(parameters: Any) -> Any:
    """Moved a little, in a direction that has no pattern to it."""
    rng = np.random.default_rng(0)
    return jax.tree.map(
        lambda x: x + _PROBE * rng.uniform(0.5, 1, x.shape) if x.dtype.kind in "fc" else x,
        parameters,
    )


@expands(qml.pulse.ParametrizedEvolution)
def _pulse(out: Expander, op: Any) -> None:
    """With `return_intermediate` it broadcasts over its times, which are no parameter."""
    if not op.has_matrix:
        raise out.refusal(f"{op.name} needs its parameters and times", ValueError)
    if not can_evolve() or (terms := _terms(op.H)) is None:
        out.matrix(op.matrix(), op.wires, op.name)
        return
    times = as_array(op.t, np.float64)
    out.check(
        (times[1:] >= times[:-1]).all(), f"The times of {op.name} must increase", of_value=True
    )
    start, end = times[0], times[-1]
    if op.hyperparameters["return_intermediate"]:
        own = out.unbatched(times, 0, op.name)
        start, end = (own, end) if op.hyperparameters["complementary"] else (start, own)
    pulse = _Pulse(out, op, terms)
    if (jumps := pulse.jumps()) is None:
        pulse.in_steps(start, end)
    else:
        pulse.in_pieces(jumps, start, end)

"""Circuits as data, run both by the simulator and by NumPy with PennyLane's matrices.

Each instruction has `values`, its real parameters. Every result is flattened to real numbers.
"""

import dataclasses
import functools
import itertools

import numpy as np
import pennylane as qml

from qjit_runtime import gates
from qjit_runtime.backends.interface import SHAPES
from simulator.driver import SITE, Jet, run

instruction = functools.partial(dataclasses.dataclass, eq=False)
_NOTHING = np.zeros(0)
_PAULIS = {letter: getattr(qml, letter)(0).matrix() for letter in "IXYZ"}


@instruction
class Gate:
    name: str
    wires: list
    values: np.ndarray = dataclasses.field(default_factory=_NOTHING.copy)
    controls: dict = dataclasses.field(default_factory=dict)
    adjoint: bool = False
    word: str = ""

    def matrix(self, values):
        if self.name in ("Identity", "GlobalPhase"):
            return np.exp(-1j * values.sum()) * np.eye(2 ** len(self.wires))
        if self.name in ("PauliRot", "MultiRZ"):  # PennyLane takes seconds for a wide one
            word = functools.reduce(np.kron, map(_PAULIS.get, self.word or "Z" * len(self.wires)))
            return np.cos(values[0] / 2) * np.eye(len(word)) - 1j * np.sin(values[0] / 2) * word
        return np.asarray(getattr(qml, self.name).compute_matrix(*values))

    def call(self, native, sim, jet):
        options = {"adjoint": self.adjoint, "word": self.word, "site": SITE}
        controls = list(self.controls.values())
        header = gates.encode(self.name, wires=len(self.wires), controls=controls, **options)
        native.gates(sim, 1, header, [*self.controls, *self.wires], jet, 1)


@instruction
class Array:
    shape: str
    wires: list
    values: np.ndarray
    active: bool = True
    adjoint = False
    controls = {}  # noqa: RUF012

    def matrix(self, values):
        entries, size = values.view(complex), 2 ** len(self.wires)
        if self.shape == "state":
            return np.outer(entries, np.eye(size)[0])
        return np.diag(entries) if self.shape == "diagonal" else entries.reshape(size, size)

    def call(self, native, sim, jet):
        shape = SHAPES[self.shape]
        native.matrix(sim, shape, len(self.wires), self.wires, jet, self.active, SITE)


@instruction
class Collapse:
    wire: int
    reset: bool
    outcome: int | None = None  # the likelier one, and its scale, from the first run with NumPy
    scale: float = 1.0


@instruction
class Scope:
    body: list
    controls: dict | None = None  # or else it is the adjoint


@instruction
class Measure:
    kind: str
    wires: list = dataclasses.field(default_factory=list)
    words: tuple = ()

    def expected(self, state):
        if self.kind == "state":
            return state.ravel().view(float)
        if self.kind == "paulis":
            return np.array([np.vdot(state, self._times(word, state)).real for word in self.words])
        rows = np.moveaxis(state, self.wires, range(len(self.wires)))
        rows = rows.reshape(2 ** len(self.wires), -1)
        if self.kind == "probs":
            return (abs(rows) ** 2).sum(axis=1)
        return (rows @ rows.conj().T).ravel().view(float)

    def _times(self, word, state):
        for letter, wire in reversed([*zip(word, self.wires, strict=True)]):
            if letter != "I":
                state = _apply(_PAULIS[letter], [wire], {}, state)
        return state

    def size(self, qubits):
        count = len(self.wires)
        sizes = {"state": 2 << qubits, "probs": 1 << count, "density_matrix": 2 << 2 * count}
        return sizes.get(self.kind, len(self.words))

    def call(self, native, sim, jet):
        wires, words = (len(self.wires), self.wires), [*map(gates.encode_word, self.words)]
        arguments = {"state": (), "density_matrix": wires, "probs": (*wires, 0)}
        leading = arguments.get(self.kind, (*wires, len(words), words, 0))
        getattr(native, self.kind)(sim, *leading, jet, SITE)


def _apply(matrix, wires, controls, state):
    axes = [*controls, *wires]
    moved = np.moveaxis(state, axes, range(len(axes))).copy()
    part = moved[(*map(int, controls.values()), ...)]
    part[...] = (matrix @ part.reshape(len(matrix), -1)).reshape(part.shape)
    return np.moveaxis(moved, range(len(axes)), axes)


def _leaves(body):
    for item in body:
        yield from _leaves(item.body) if isinstance(item, Scope) else [item]


def _conjugated(item, values):
    """JAX pairs a complex cotangent with a change without conjugating it."""
    is_complex = isinstance(item, Array) or getattr(item, "kind", "") in ("state", "density_matrix")
    return values.view(complex).conj().view(float) if is_complex else values


class Circuit:
    def __init__(self, qubits, body):
        self.qubits, self.body = qubits, body
        self._items = [item for item in _leaves(body) if isinstance(item, Gate | Array)]
        self.values = np.concatenate([_NOTHING, *(item.values for item in self._items)])
        active = [np.full(len(i.values), getattr(i, "active", True)) for i in self._items]
        self.active = np.concatenate([_NOTHING, *active])
        self.results = self.expected(self.values)

    def _split(self, values):
        ends = np.cumsum([len(item.values) for item in self._items])
        return dict(zip(self._items, np.split(values, ends, axis=-1), strict=False))

    def expected(self, values):
        state = np.zeros((2,) * self.qubits, complex)
        state.flat[0], results = 1, []
        self._evolve(self.body, self._split(values), state, {}, False, results)
        return np.concatenate(results)

    def _evolve(self, body, values, state, controls, adjoint, results):
        for item in reversed(body) if adjoint else body:
            if isinstance(item, Scope):
                inner = controls | (item.controls or {}), adjoint ^ (item.controls is None)
                state = self._evolve(item.body, values, state, *inner, results)
            elif isinstance(item, Measure):
                results.append(item.expected(np.ascontiguousarray(state)))
            elif isinstance(item, Collapse):
                if item.outcome is None:
                    chances = Measure("probs", [item.wire]).expected(state)
                    item.outcome = int(chances.argmax())
                    item.scale = (chances.max() / chances.sum()) ** -0.5
                matrix = np.zeros((2, 2))
                matrix[0 if item.reset else item.outcome, item.outcome] = item.scale
                state = _apply(matrix, [item.wire], {}, state)
            else:
                matrix = item.matrix(values[item])
                matrix = matrix.conj().T if adjoint ^ item.adjoint else matrix
                state = _apply(matrix, item.wires, controls | item.controls, state)
        return state

    def derivative(self, *directions, step=2e-3):
        """The mixed derivative of the results, by fourth-order differences."""
        stencil = {-2: 1 / 12, -1: -2 / 3, 1: 2 / 3, 2: -1 / 12}
        total = 0.0
        for nodes in itertools.product(stencil, repeat=len(directions)):
            weight = np.prod([stencil[node] / step for node in nodes])
            total = total + weight * self.expected(self.values + step * np.dot(nodes, directions))
        return total

    def _log(self, native, sim, body, jets, calls):
        for item in body:
            if isinstance(item, Collapse):
                native.measure(sim, item.wire, item.reset, item.outcome, SITE)
            elif isinstance(item, Scope) and item.controls is None:
                native.adjoint(sim)
                self._log(native, sim, item.body, jets, calls)
                native.end_adjoint(sim)
            elif isinstance(item, Scope):
                wires, values = list(item.controls), list(item.controls.values())
                native.control(sim, len(wires), wires, values, SITE)
                self._log(native, sim, item.body, jets, calls)
                native.end_control(sim)
            else:
                if isinstance(item, Measure):
                    jets[item] = np.full((jets["components"], item.size(self.qubits)), np.nan)
                item.call(native, sim, Jet(jets[item]))
                calls.append(item)

    def simulate(self, tangents=(), cotangents=(), method="adjoint", **options):
        """The jet of the results, and a jet of gradients for each jet of cotangents."""
        values = np.array([self.values, *tangents])

        def script(native):
            order, calls = len(values).bit_length() - 1, []
            sim = native.register(self.qubits, method, order, len(cotangents) > 0)
            jets = self._split(values) | {"components": len(values)}
            self._log(native, sim, self.body, jets, calls)
            results = np.hstack([jets[item] for item in calls if isinstance(item, Measure)])
            gradients = [self._sweep(native, sim, calls, jets, row) for row in cotangents]
            native.free(sim)
            return results, gradients

        return run(script, **options)

    def _sweep(self, native, sim, calls, jets, cotangent):
        native.reverse(sim)
        gradients, cotangent = [np.zeros((len(cotangent), 0))], np.asarray(cotangent)
        for item in reversed(calls):
            size = jets[item].shape[1]
            if isinstance(item, Measure):
                cotangent, seed = np.split(cotangent, [cotangent.shape[1] - size], axis=1)
                native.seed(sim, Jet(_conjugated(item, seed.copy())))
                continue
            gradient = np.zeros(jets[item].shape)
            if getattr(item, "active", True):
                native.gradient(sim, size, Jet(gradient))
            gradients.append(_conjugated(item, gradient))
        return np.hstack(gradients[::-1])


def random_gate(rng, wires, names=tuple(gates.OPERATORS), most_controls=2):
    """Any gate that fits on these wires."""
    names = [name for name in names if (gates.GATES[name].wires or 0) <= len(wires)]
    name, wires = str(rng.choice(names)), rng.permutation(wires).tolist()
    parameters, count = gates.GATES[name].parameters, gates.GATES[name].wires
    count = int(rng.integers(1, len(wires) + 1)) if count is None else count
    controls = wires[count:][: rng.choice([0, 0, 0, 1, most_controls]) if most_controls else 0]
    word = "".join(rng.choice(list("IXYZ"), count)) if name == "PauliRot" else ""
    values = {wire: int(rng.integers(2)) for wire in controls}
    return Gate(
        name, wires[:count], rng.uniform(-4, 4, parameters), values, rng.random() < 0.2, word
    )


def random_array(rng, shape, wires, unitary=True, active=True):
    size = 2 ** len(wires)
    entries = np.exp(1j * rng.uniform(-3, 3, size))
    if shape == "matrix":
        entries = np.linalg.qr(rng.normal(size=(size, 2 * size)).view(complex))[0].ravel()
    elif shape == "state":
        entries *= np.sqrt(rng.dirichlet(np.ones(size)))
    entries = entries if unitary else entries * rng.uniform(0.7, 1.3, entries.shape)
    return Array(shape, list(wires), entries.view(float), active)


def random_measures(rng, qubits, kinds=("paulis", "probs", "density_matrix", "state")):
    wires = rng.permutation(qubits).tolist()
    # Few letters give words that share their X-mask.
    alphabets = [rng.choice(["IZ", "IZ", "XY", "IXYZ"]) for _ in wires]
    words = ["".join(rng.choice(list(letters)) for letters in alphabets) for _ in range(9)]
    measures = {
        "paulis": Measure("paulis", wires, (*words, "Z" * qubits, "Y" * qubits)),
        "probs": Measure("probs", wires[: rng.integers(qubits + 1)]),
        "density_matrix": Measure("density_matrix", wires[: rng.integers(5)]),
        "state": Measure("state"),
    }
    return [measures[kind] for kind in kinds]


def random_body(rng, wires, length, arrays=True, depth=0):
    """Gates of all kinds, with runs on few wires or of diagonals so that they fuse."""
    body = []
    while len(body) < length:
        kind, shuffled = rng.integers(12), rng.permutation(wires).tolist()
        if kind < 3:
            body += [random_gate(rng, wires)]
        elif kind < 6:
            body += [random_gate(rng, shuffled[:2], most_controls=1) for _ in range(5)]
        elif kind < 8:
            names = rng.choice(["RX", "RY", "RZ", "Hadamard", "PauliZ", "CNOT", "CZ", "CRX"], 3)
            body += [random_gate(rng, shuffled[:3], ["RY", *names], 0) for _ in range(5)]
        elif kind == 8:
            names = ["IsingZZ", "ControlledPhaseShift", "CRZ", "MultiRZ", "T", "CCZ", "GlobalPhase"]
            body += [random_gate(rng, wires, names) for _ in range(6)]
            if len(wires) > 1:  # a diagonal made of gates that are not
                flip = Gate(str(rng.choice(["CNOT", "CY"])), shuffled[:2])
                inner = Gate("RZ", shuffled[1:2], rng.normal(size=1))
                body += [flip, inner, dataclasses.replace(flip)]
        elif kind == 9 and arrays:
            shape, count = rng.choice(["matrix", "diagonal"]), rng.integers(1, 5)
            options = {"unitary": rng.random() < 0.8, "active": rng.random() < 0.6}
            body += [random_array(rng, str(shape), shuffled[:count], **options)]
        elif kind == 10 and depth < 2:
            body += [Scope(random_body(rng, wires, 3, arrays, depth + 1))]
        elif kind == 11 and depth < 2 and len(wires) > 1:
            inner = random_body(rng, shuffled[1:], 3, arrays, depth + 1)
            body += [Scope(inner, {shuffled[0]: int(rng.integers(2))})]
    return body


def random_circuit(seed, qubits, length=30, arrays=True, kinds=None):
    """It may start from a prepared state, and measure and collapse half-way."""
    rng, wires = np.random.default_rng(seed), list(range(qubits))
    measures = functools.partial(random_measures, rng, qubits, *([kinds] if kinds else []))
    body = []
    if arrays and rng.random() < 0.3:
        body += [random_array(rng, "state", rng.permutation(wires)[: rng.integers(1, 5)].tolist())]
    body += [Gate("RY", [wire], rng.uniform(1, 2, 1)) for wire in wires if rng.random() < 0.7]
    body += random_body(rng, wires, length // 2, arrays)
    if rng.random() < 0.3:
        body += measures()[:2]
    if rng.random() < 0.3:
        body += [Collapse(int(rng.integers(qubits)), rng.random() < 0.5)]
    body += random_body(rng, wires, length // 2, arrays)
    last = measures()
    body += [last[i] for i in rng.permutation(len(last))]  # the first one's light cone is run first
    return Circuit(qubits, [*body, random_gate(rng, wires)])

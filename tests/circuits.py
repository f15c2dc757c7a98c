"""Pieces of circuits, and ways to run them both compiled and on `default.qubit`."""

import jax
import numpy as np
import pennylane as qml

import qjit
from agreement import assert_same


class Foreign(qml.devices.DefaultMixed):
    """A device that only its own code can stand for."""


def qnode(function, wires, device="default.qubit", **options):
    made = Foreign(wires) if device == "foreign" else qml.device(device, wires=wires)
    return qml.QNode(function, made, **options)


def lightning(function, wires, **options):
    return qnode(function, wires, "lightning.qubit", **options)


def assert_compiles_unchanged(function, wires, *arguments, atol=1e-10, **options):
    circuit = qnode(function, wires, **options)
    assert_same(qjit.qjit(circuit)(*arguments), circuit(*arguments), atol)


def backprop(function, argnums=0):
    """The gradient by Autograd, which starts far sooner than JAX's."""

    def gradient(*arguments):
        varied = np.atleast_1d(argnums)
        given = [qml.numpy.array(x) if i in varied else x for i, x in enumerate(arguments)]
        return jax.tree.map(np.asarray, qml.grad(function, argnums=argnums)(*given))

    return gradient


def slopes(function, x, step=1e-3):
    """The Jacobian by differences of fourth order, which is far quicker than backpropagation."""

    def column(direction):
        values = [function(x + k * step * direction) for k in (-2, -1, 1, 2)]
        return jax.tree.map(lambda a, b, c, d: (a - 8 * b + 8 * c - d) / (12 * step), *values)

    return jax.tree.map(lambda *columns: np.stack(columns, -1), *map(column, np.eye(len(x))))


def loop(count, body):
    """`qml.for_loop`, whose body must not return its gates."""

    @qml.for_loop(count)
    def step(i):
        body(i)

    step()


def scramble(wires, seed=0):
    """Gates that leave no symmetry for a fault to hide behind."""
    wires = list(range(wires) if isinstance(wires, int) else wires)
    angles = np.random.default_rng(seed).uniform(0.3, 2.8, (len(wires), 3))
    for wire, row in zip(wires, angles, strict=True):
        qml.Rot(*row, wire)
    for k in range(len(wires) - 1):
        qml.CRY(angles[k, 0], wires[k : k + 2])


def uniform(seed, *shape):
    return np.random.default_rng(seed).uniform(-1, 1, shape)


def ising_chain(n, field):
    couplings = [qml.Z(i) @ qml.Z(i + 1) for i in range(n - 1)]
    return qml.dot([-1.0] * (n - 1) + [-field] * n, couplings + [qml.X(i) for i in range(n)])


def ry_ladder(weights):
    for layer in weights:
        for wire, angle in enumerate(layer):
            qml.RY(angle, wire)
        for wire in range(len(layer) - 1):
            qml.CNOT([wire, wire + 1])


def differences(function, x):
    steps = 1e-5 * np.eye(x.size).reshape(-1, *x.shape)
    return np.stack([(function(x + h) - function(x - h)) / 2e-5 for h in steps], axis=-1)


def natively(function, *arguments, **options):
    """Compiles and calls a function, whose program must have no call into Python."""
    compiled = qjit.qjit(function, **options)
    result = compiled(*arguments)
    assert "runtime.callback" not in compiled.mlir
    return result


def assert_drawn_from(counts, chances):
    """Within five standard deviations, and never an outcome that cannot occur."""
    expected = np.sum(counts) * np.asarray(chances)
    assert np.all(abs(counts - expected) <= 5 * np.sqrt(abs(expected)) + 1e-6), (counts, expected)

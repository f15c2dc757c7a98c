"""The maximum cut of a graph, by QAOA: train the angles, then sample cuts."""

from itertools import product

import jax.numpy as jnp
import numpy as np
import pennylane as qml

from qjit import for_loop, grad, qjit

NODES, LAYERS = 6, 3
EDGES = np.array([(0, 1), (1, 2), (2, 3), (3, 4), (4, 5), (5, 0), (0, 2), (1, 4)])
device = qml.device("lightning.qubit", wires=NODES)


def ansatz(angles):
    for node in range(NODES):
        qml.Hadamard(node)

    @for_loop(0, LAYERS, 1)  # compiled once, however many layers there are
    def layers(k):
        for edge in EDGES.tolist():
            qml.IsingZZ(angles[0, k], edge)
        for node in range(NODES):
            qml.RX(angles[1, k], node)

    layers()


@qml.qnode(device)
def expected_cut(angles):
    ansatz(angles)
    return qml.expval(sum(0.5 * (1 - qml.Z(a) @ qml.Z(b)) for a, b in EDGES.tolist()))


@qml.set_shots(200)
@qml.qnode(device)
def sample_sides(angles):
    ansatz(angles)
    return qml.sample()


def cut_sizes(sides):
    return (sides[:, EDGES[:, 0]] != sides[:, EDGES[:, 1]]).sum(axis=1)


@qjit(seed=1)
def solve(angles):
    @for_loop(0, 200, 1)
    def ascend(_, angles):
        return angles + 0.03 * grad(expected_cut)(angles)

    angles = ascend(angles)
    sides = sample_sides(angles)
    sizes = cut_sizes(sides)
    return expected_cut(angles), sides[sizes.argmax()], sizes.max()


ramp = jnp.linspace(0.2, 0.8, LAYERS)
mean, sides, size = solve(jnp.stack([-ramp, ramp[::-1]]))
best = cut_sizes(np.array([*product((0, 1), repeat=NODES)])).max()
print(f"Expected cut  {mean:.3f} edges, against {len(EDGES) / 2} for a random one")
print(f"Best sample   {sides} cuts {size}; the maximum is {best}")
assert size == best and mean > 0.9 * best

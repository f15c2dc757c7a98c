"""Data-parallel training: `mpiexec -n 2 python data_parallel.py`. Needs the extra `qjit[mpi]`.

Each rank has only its own part of the data, and all keep the same weights.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml

from qjit import for_loop, grad, mpi, qjit

POINTS, STEPS, RATE = 48, 150, 0.3


@qml.qnode(qml.device("lightning.qubit", wires=2))
def model(weights, x):
    for layer in weights:
        qml.RY(x / 2, 0)
        qml.RY(layer[0], 0)
        qml.RX(layer[1], 1)
        qml.CRY(layer[2], [1, 0])
    return qml.expval(qml.Z(0))


def squared_error(weights, xs):
    return jnp.sum((jax.vmap(model, (None, 0))(weights, xs) - 0.8 * jnp.sin(xs)) ** 2) / POINTS


@qjit
def train(weights, own_points):
    @for_loop(0, STEPS, 1)
    def descend(_, weights):
        return weights - RATE * mpi.allreduce(grad(squared_error)(weights, own_points))

    weights = descend(mpi.bcast(weights))  # all start from the weights of rank 0
    return weights, mpi.allreduce(squared_error(weights, own_points))


points = np.linspace(-np.pi, np.pi, POINTS)
start = np.random.default_rng(mpi.rank()).uniform(-1, 1, (2, 3))
weights, loss = train(start, points[mpi.rank() :: mpi.size()])

if mpi.rank() == 0:
    print(f"Loss after {STEPS} steps on {mpi.size()} ranks: {loss:.6f}")
    predicted = model(np.asarray(weights), points)  # plain PennyLane, on all the data
    assert abs(np.mean((predicted - 0.8 * np.sin(points)) ** 2) - loss) < 1e-10 and loss < 1e-2

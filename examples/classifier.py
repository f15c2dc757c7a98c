"""A data re-uploading classifier, trained with optax in one compiled loop. Needs `optax`."""

import jax
import jax.numpy as jnp
import optax
import pennylane as qml

from qjit import for_loop, grad, qjit

LAYERS, BATCH = 3, 32
optimiser = optax.adam(0.05)


def disc(key, count):
    """Points of a square, and whether each lies in a disc that covers half of it."""
    points = jax.random.uniform(key, (count, 2), minval=-1, maxval=1)
    return points, jnp.sum(points**2, axis=1) < 2 / jnp.pi


@qml.qnode(qml.device("lightning.qubit", wires=2))
def circuit(weights, point):
    for layer in range(LAYERS):
        for wire in range(2):
            qml.RY(weights["scales"][layer, wire] * point[wire], wire)
            qml.Rot(*weights["angles"][layer, wire], wire)
        qml.CZ([0, 1])
    return qml.expval(qml.Z(0))


def logits(weights, points):
    return weights["gain"] * jax.vmap(circuit, (None, 0))(weights, points) + weights["bias"]


def loss(weights, points, labels):
    return optax.sigmoid_binary_cross_entropy(logits(weights, points), labels).mean()


@qjit
def train(key, steps):
    start, batches, test = jax.random.split(key, 3)
    weights = {
        "scales": jnp.ones((LAYERS, 2)),
        "angles": jax.random.normal(start, (LAYERS, 2, 3)),
        "gain": 3.0,
        "bias": 0.0,
    }

    @for_loop(0, steps, 1, progress="training")
    def descend(step, weights, state):
        gradient = grad(loss)(weights, *disc(jax.random.fold_in(batches, step), BATCH))
        updates, state = optimiser.update(gradient, state)
        return optax.apply_updates(weights, updates), state

    weights, _ = descend(weights, optimiser.init(weights))
    points, labels = disc(test, 1000)
    return jnp.mean((logits(weights, points) > 0) == labels)


accuracy = train(jax.random.key(0), 500)
print(f"Accuracy on 1000 new points: {accuracy:.1%}")
assert accuracy > 0.95

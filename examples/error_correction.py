"""The three-qubit repetition code: measure the syndromes, and correct while the circuit runs."""

import jax
import jax.numpy as jnp
import pennylane as qml

from qjit import cond, draw, for_loop, measure, qjit

ANCILLA, ROUNDS = 3, 5


def parity(a, b):
    qml.CNOT([a, ANCILLA])
    qml.CNOT([b, ANCILLA])
    return measure(ANCILLA, reset=True)


@qml.qnode(qml.device("lightning.qubit", wires=4))
def memory(flips):
    """Keeps a logical 0 through rounds of bit flips. Gives the chance that it has become a 1."""

    @for_loop(0, len(flips), 1)
    def rounds(k):
        for wire in range(3):
            cond(flips[k, wire])(qml.X)(wire)
        left, right = parity(0, 1), parity(1, 2)
        culprit = jnp.where(left, right, 2)
        cond(left | right)(qml.X)(culprit)  # both the branch and the wire are chosen at run time

    rounds()
    return qml.expval(qml.Projector([1], 0))


@qjit
def failure_rate(key, p):
    return jax.vmap(memory)(jax.random.bernoulli(key, p, (20_000, ROUNDS, 3))).mean()


def after_all_rounds(p):
    """The chance of an odd number of flips."""
    return (1 - (1 - 2 * p) ** ROUNDS) / 2


print("One round, in which qubit 1 flips:")
print(draw(qjit(memory))(jnp.array([[False, True, False]])))
print("\n    p   bare  coded  theory")
for p in (0.02, 0.05, 0.1):
    found, theory = failure_rate(jax.random.key(0), p), after_all_rounds(3 * p**2 - 2 * p**3)
    print(f"{p:5.2f}  {after_all_rounds(p):.3f}  {found:.3f}   {theory:.3f}")
    assert abs(found - theory) < 0.01

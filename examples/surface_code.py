"""A surface-code memory with its decoder in the loop, and a plot of its logical error rate.

In each round the data qubits are depolarised, the checks are measured, and a compiled decoder
undoes the likeliest bit flips before the next. Phase flips do not harm the stored 0.
"""

import tempfile
from itertools import product
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pennylane as qml
from matplotlib.figure import Figure

from qjit import cond, for_loop, measure, qjit

ROUNDS, SHOTS, RATES = 3, 8000, np.array([0.03, 0.05, 0.08, 0.12, 0.18, 0.25])


def checks_of(distance, kind):
    """The data qubits of each Z check (kind 0) or X check (kind 1) of the rotated code."""
    found = []
    for row, column in product(range(-1, distance), repeat=2):
        corners = product((row, row + 1), (column, column + 1))
        qubits = [r * distance + c for r, c in corners if 0 <= r < distance and 0 <= c < distance]
        if (row + column) % 2 == kind and 0 <= (column if kind else row) < distance - 1:
            found.append(qubits)
    return found


def decoder_table(checks, count):
    """For each syndrome the fewest flips that explain it, as a mask."""
    effects = [sum((q in check) << k for k, check in enumerate(checks)) for q in range(count)]
    table, queue = {0: 0}, [0]
    for syndrome in queue:
        for qubit, effect in enumerate(effects):
            if syndrome ^ effect not in table:
                table[syndrome ^ effect] = table[syndrome] | 1 << qubit
                queue.append(syndrome ^ effect)
    return np.array([table[syndrome] for syndrome in range(len(table))])


def memory(distance):
    count, z_checks = distance**2, checks_of(distance, 0)
    table, ancilla = jnp.asarray(decoder_table(z_checks, count)), count

    @qjit(seed=1)
    @qml.qnode(qml.device("default.clifford", wires=count + 1), shots=SHOTS)
    def logical_z(rate):
        @for_loop(0, ROUNDS, 1)
        def rounds(_):
            for qubit in range(count):
                qml.DepolarizingChannel(rate, qubit)
            for check in checks_of(distance, 1):
                qml.Hadamard(ancilla)
                for qubit in check:
                    qml.CNOT([ancilla, qubit])
                qml.Hadamard(ancilla)
                measure(ancilla, reset=True)
            syndrome = 0
            for k, check in enumerate(z_checks):
                for qubit in check:
                    qml.CNOT([qubit, ancilla])
                syndrome += measure(ancilla, reset=True) * 2**k

            @for_loop(0, count, 1)
            def correct(qubit):
                cond(table[syndrome] >> qubit & 1 == 1)(lambda: qml.X(qubit) and None)()

            correct()

        rounds()
        return qml.expval(qml.prod(*map(qml.Z, range(distance))))

    return np.array([(1 - logical_z(rate)) / 2 for rate in RATES])


def exact_for_distance_3():
    flips, checks = np.array([*product((0, 1), repeat=9)]), checks_of(3, 0)
    syndromes = sum(flips[:, check].sum(axis=1) % 2 << k for k, check in enumerate(checks))
    left = flips ^ decoder_table(checks, 9)[syndromes, None] >> np.arange(9) & 1
    weights, p = flips[left[:, :3].sum(axis=1) % 2 == 1].sum(axis=1), 2 * RATES[:, None] / 3
    return (1 - (1 - 2 * (p**weights * (1 - p) ** (9 - weights)).sum(axis=1)) ** ROUNDS) / 2


failures = {distance: memory(distance) for distance in (3, 5)}
axes = Figure().subplots()
for distance, rates in failures.items():
    axes.loglog(RATES, rates, "o-", label=f"distance {distance}")
    print(f"Distance {distance} fails with {np.round(rates, 4)}")
axes.set(xlabel="physical error rate", ylabel=f"logical error rate after {ROUNDS} rounds")
axes.legend()
axes.figure.savefig(plot := Path(tempfile.mkdtemp()) / "surface_code.png")
print(f"at the rates {RATES}. The plot is {plot}")

exact = exact_for_distance_3()
assert np.all(abs(failures[3] - exact) < 4 * np.sqrt(exact / SHOTS))
assert failures[5][0] < failures[3][0] / 2

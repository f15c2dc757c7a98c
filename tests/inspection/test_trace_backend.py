"""Counting, drawing and `null.qubit` need no state."""

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest

import qjit
from agreement import assert_same
from circuits import loop, qnode


def ladder(angle, layers, wires):
    def layer(_):
        loop(wires, lambda i: qml.RY(angle, i))
        loop(wires - 1, lambda i: qml.CNOT([i, i + 1]))

    loop(layers, layer)


def parity(wires):
    return qml.prod(*map(qml.Z, range(wires)))


@pytest.mark.parametrize("wires", [28, 200])
def test_any_measurement_of_a_wide_circuit_is_counted(wires):
    def circuit(angle, layers):
        ladder(angle, layers, wires)
        outcome = qml.measure(3)
        every = range(wires)
        return (
            qml.probs(),
            qml.counts(),
            qml.sample(),
            qml.density_matrix(every),
            qml.expval(parity(wires)),
            qml.expval(outcome),
        )

    found = qjit.specs(qjit.qjit(qnode(circuit, wires, shots=10)))(0.3, 20).resources
    assert found.gate_types == {"RY": 20 * wires, "CNOT": 20 * (wires - 1), "MidMeasureMP": 1}
    assert found.num_allocs == wires


def test_counting_takes_no_memory_for_each_gate():
    circuit = qjit.qjit(qnode(lambda n: (ladder(0.3, n, 1000), qml.probs(0))[1], 1000))

    def allocations(layers):
        before = qjit.debug.memory_stats().allocations
        assert qjit.specs(circuit)(layers).resources.depth == 1000 + 3 * (layers - 1)
        return qjit.debug.memory_stats().allocations - before

    assert allocations(500) == allocations(2)


def test_a_wide_circuit_is_drawn_and_exported():
    circuit = qnode(lambda n: (ladder(0.3, n, 70), qml.expval(qml.Z(69)))[1], 70)
    assert qjit.draw(qjit.qjit(circuit))(1) == qml.draw(circuit, max_length=100)(1)
    assert qjit.to_openqasm(qjit.qjit(circuit))(2).count("cx ") == 138


def test_gates_too_wide_for_a_header_are_counted():
    def circuit():
        qml.MultiControlledX(range(100))
        qml.MultiRZ(0.1, range(100))
        qml.PauliRot(0.1, "X" * 70, range(70))
        return qml.probs(0)

    found = qjit.specs(qjit.qjit(qnode(circuit, 100)))().resources
    assert found.gate_types == {"MultiControlledX": 1, "MultiRZ": 2, "Hadamard": 140}


def random_gates(rng, wires, depth):
    for _ in range(rng.integers(2, 7)):
        chosen, kind = rng.permutation(wires).tolist(), rng.integers(8 if depth else 6)
        if kind == 7 and len(wires) > 3:
            qjit.ctrl(random_gates, chosen[0])(rng, chosen[1:], depth - 1)
        elif kind >= 6:
            qjit.adjoint(random_gates)(rng, wires, depth - 1)
        else:
            [
                lambda w: qml.RX(0.1, w[0]),
                lambda w: qml.CNOT(w[:2]),
                lambda w: qml.IsingXY(0.2, w[:2]),
                lambda w: qml.Toffoli(w[:3]),
                lambda w: qml.GlobalPhase(0.3),
                lambda w: qml.QubitUnitary(np.eye(4), w[:2]),
            ][kind](chosen)


@pytest.mark.parametrize("seed", range(6))
def test_counts_and_depth_of_random_circuits_are_pennylanes(seed):
    def circuit():
        rng = np.random.default_rng(seed)
        for _ in range(4):
            random_gates(rng, list(range(6)), 3)
        return qml.probs([0, 7])

    found, expected = (specs(qnode(circuit, 8))().resources for specs in (qjit.specs, qml.specs))
    assert (found.depth, found.gate_sizes, found.num_allocs) == (
        expected.depth,
        expected.gate_sizes,
        expected.num_allocs,
    )


def test_a_result_is_simulated_only_where_it_steers():
    small = qnode(lambda x: (qml.RX(x, 0), qml.expval(qml.Z(0)))[1], 1)
    wide = qnode(lambda x, n: (ladder(x, n, 50), qml.expval(qml.Z(0)))[1], 50)
    steered = qjit.specs(lambda x: wide(x, jnp.round(3 * small(x)).astype(int)))(0.8).resources
    assert [found.num_gates for found in steered] == [1, 2 * 99]

    def train(x):
        return qjit.for_loop(0, 2, 1)(lambda _, x: x - qjit.grad(wide)(x, 1))(x)

    assert [found.num_gates for found in qjit.specs(train)(0.1).resources] == [99, 99]
    with pytest.raises(MemoryError, match="50 qubits"):
        qjit.draw(qjit.qjit(train, method="state_vector"))(
            0.1
        )  # the second circuit's angles are the first one's result


def test_a_callback_sees_true_results():
    seen, circuit = (
        [],
        qnode(lambda: (qml.X(range(25)[-1]), loop(24, qml.Z), qml.probs(24))[-1], 25),
    )
    qjit.specs(lambda: qjit.debug.callback(seen.append)(circuit()))()
    assert_same(seen, [np.array([0.0, 1.0])])


def test_wires_are_checked_without_a_state():
    circuit = qnode(lambda a, b: (qml.ctrl(loop, a)(1, lambda _: qml.X(b)), qml.probs(0))[1], 90)
    for wires, message in {(3, 3): "used twice", (1, 90): "out of range"}.items():
        with pytest.raises(ValueError, match=rf"test_trace_backend.py:\d+: .*{message}"):
            qjit.specs(circuit)(*wires)


NULL_RESULTS = {
    None: lambda: [
        qml.expval(qml.X(0)),
        qml.var(qml.Z(1)),
        qml.probs(),
        qml.probs(1),
        qml.state(),
        qml.density_matrix(0),
        qml.purity(0),
    ],
    7: lambda: [qml.sample(), qml.sample(qml.X(0)), qml.probs(0), qml.expval(qml.Y(1))],
    (2, 3): lambda: [qml.sample(wires=1), qml.var(qml.Y(1))],
}


@pytest.mark.parametrize("x", [0.3, np.ones(3)])
@pytest.mark.parametrize("shots", NULL_RESULTS)
def test_null_qubit_gives_pennylanes_results(shots, x):
    circuit = qnode(
        lambda x, n: (ladder(x, n, 2), NULL_RESULTS[shots]())[1], 2, "null.qubit", shots=shots
    )
    compiled = qjit.qjit(circuit)
    assert_same(compiled(x, 2), jax.tree.map(np.asarray, circuit(x, 2)))
    assert "callback" not in compiled.mlir


def test_null_qubit_counts_and_differentiates_a_thousand_wires():
    def circuit(x, n, measure):
        ladder(x, n, 1000)
        qml.measure(5, reset=True)
        return measure()

    null = qnode(circuit, 1000, "null.qubit", shots=5)
    assert qjit.qjit(qjit.value_and_grad(lambda x, n: null(x, n, lambda: qml.expval(qml.Z(9)))))(
        0.3, 9
    ) == (0, 0)
    counts = qjit.qjit(lambda n: null(0.3, n, lambda: [qml.counts(wires=1), qml.counts(qml.X(0))]))(
        2
    )
    assert jax.tree.map(np.ndarray.tolist, jax.device_get(counts)) == [
        ([0, 1], [5, 0]),
        ([-1, 1], [5, 0]),
    ]


@pytest.mark.parametrize(
    "gates", [lambda: qml.BitFlip(0.1, 0), lambda: qml.cond(qml.measure(0), qml.X)(1)]
)
def test_null_qubit_is_called_through_python_for_the_rest(gates):
    compiled = qjit.qjit(qnode(lambda: (gates(), qml.probs(0))[1], 3, "null.qubit"))
    assert_same(compiled(), np.array([1.0, 0.0]))
    assert "callback" in compiled.mlir

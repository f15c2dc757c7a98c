"""Labels, run-time wires, idle wires and allocated ones."""

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest

import qjit
from agreement import assert_same
from circuits import assert_compiles_unchanged, lightning, loop, qnode, scramble

ANGLES = np.random.default_rng(0).uniform(-1, 1, (5, 4, 3))


def test_templates_on_run_time_wires():
    def circuit(wires, weights):
        wires = list(wires)
        qml.StronglyEntanglingLayers(weights, wires)
        qml.QFT(wires)
        qml.GroverOperator(wires)
        qml.IQPEmbedding(weights[0, 0], wires)
        qml.exp(qml.X(wires[0]) @ qml.Y(wires[1]), 0.3j)
        return qml.state()

    plain = qnode(circuit, 4)
    assert_same(qjit.qjit(plain)([3, 0, 1], ANGLES[:, :3]), plain([3, 0, 1], ANGLES[:, :3]))


def test_vmap_over_wires():
    flip = qnode(lambda wire: (qml.X(wire), qml.probs())[1], 2)
    assert_same(qjit.qjit(jax.vmap(flip))(np.arange(2)), np.eye(4)[[2, 1]])


def test_run_time_wires_among_other_labels():
    def circuit(wire):
        scramble([10, "a", 5])
        qml.CRX(0.4, [wire, "a"])
        return qml.probs()

    assert_compiles_unchanged(circuit, [10, "a", 5], 5)
    with pytest.raises(Exception, match=r"wires.py:\d+: .*CRX acts on a wire that is not"):
        qjit.qjit(qnode(circuit, [10, "a", 5]))(1)


def test_loop_over_wires_on_a_device_without_a_count():
    def circuit(x):
        loop(3, lambda i: qml.RX(x[i], i))
        qml.CNOT(jnp.array([[0, 1], [2, 0]])[1])
        return qml.probs()

    assert_compiles_unchanged(circuit, None, ANGLES[0, 0])


def test_idle_wires_take_no_memory():
    def circuit(x):
        scramble([70, 3, 41])
        qml.MultiControlledX([3, 41, 70], work_wires=[5])
        return qml.probs([41, 9]), qml.expval(qml.X(70) @ qml.Z(0))

    assert_compiles_unchanged(circuit, 100, 0.3)


def test_allocated_wires():
    def parity_phase(angle):
        with qml.allocate(1, restored=True) as (spare,):
            qml.CNOT([0, spare]), qml.CNOT([1, spare])
            qml.RZ(angle, spare)
            qml.CNOT([0, spare]), qml.CNOT([1, spare])

    def circuit(x, gate):
        scramble(2)
        loop(3, lambda i: gate(x * i))
        gate(x)
        return qml.state()

    expected = qnode(circuit, 2)(0.3, lambda angle: qml.IsingZZ(angle, [0, 1]))
    compiled = qjit.qjit(lambda x: qnode(circuit, 2)(x, parity_phase))
    assert_same(compiled(0.3), expected)
    assert "qubits = 3" in compiled.mlir


@pytest.mark.parametrize("device", ["default.qubit", "lightning.qubit"])
def test_order_of_named_wires_on_a_device_without_a_count(device):
    def circuit(x):
        qml.adjoint(lambda: (qml.RX(x, "p"), qml.RY(1.0, "q")))()
        qml.QuantumPhaseEstimation(qml.RX(0.4, "target"), estimation_wires=["a", "b"])
        return qml.probs()

    assert_compiles_unchanged(circuit, None, 0.3, device=device)


def after_scrambling(gates, result=qml.state):
    def circuit(*arguments):
        scramble(3)
        gates(*arguments)
        return result()

    return circuit


def test_the_wires_of_a_global_phase_count():
    circuit = after_scrambling(lambda t: qml.GlobalPhase(t, wires=3))
    assert_compiles_unchanged(circuit, None, 0.3)
    with pytest.raises(qml.exceptions.WireError, match="GlobalPhase acts on wire 3"):
        qjit.qjit(qnode(circuit, 3))(0.3)


def leak(angle):
    with qml.allocate(1) as (spare,):
        qml.CRY(angle, [0, spare])
        qml.CZ([spare, 1])


def test_wires_that_are_not_restored():
    looped = after_scrambling(
        lambda t, n: loop(n, lambda i: leak(t + i)), lambda: qml.density_matrix([0, 1])
    )
    assert_compiles_unchanged(looped, 6, 0.4, 3)
    for wires in (5, None):
        assert_compiles_unchanged(after_scrambling(leak, qml.probs), wires, 0.4)


def test_wires_from_a_32_bit_array():
    """Run-time wire numbers may be int32."""

    def body(targets):
        qml.X(targets[0])
        qml.CNOT([targets[0], targets[1]])
        return qml.probs(wires=[0, 1, 2])

    probabilities = qjit.qjit(lightning(body, 3))(jnp.array([2, 0], dtype=jnp.int32))
    assert_same(probabilities, np.eye(8)[0b101])

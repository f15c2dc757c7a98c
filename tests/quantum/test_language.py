"""Wires, broadcasting, scopes, and the order of gates around every kind of control flow."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest

import qjit
from agreement import assert_same
from circuits import assert_compiles_unchanged, backprop, loop, qnode, scramble, slopes

ANGLES = np.random.default_rng(0).uniform(-1, 1, (5, 4, 3))


def test_pennylanes_own_entry_points_reach_the_compiler():
    def circuit(x, n):
        assert qml.compiler.active_compiler() == "qjit"
        qml.for_loop(0, n, 1)(lambda i: qml.RX(x, 0))()
        qml.while_loop(lambda k: k < n)(lambda k: (qml.RX(x, 0), k + 1)[1])(1)
        qml.cond(n > 2, qml.RX, qml.RY)(x, wires=0)
        return qml.expval(qml.Z(0))

    def f(x):
        return qnode(circuit, 1)(x, jnp.asarray(3))

    @qml.qjit(compiler="qjit")
    def results(x):
        products = qml.jvp(f, [x], [1.0])[1], qml.vjp(f, [x], [1.0])[1]
        return qml.grad(f)(x), qml.jacobian(f)(x), qml.value_and_grad(f)(x)[1], products

    assert_same(jax.tree.leaves(results(0.2)), [-6 * np.sin(1.2)] * 5)
    assert not qml.compiler.active()


def test_every_way_of_indexing_parameters():
    def circuit(weights, wires):
        for layer in weights:
            for wire, row in enumerate(layer):
                qml.Rot(*row, wire)
            qml.CNOT([wires[0], wires[-1]])
        for k in range(5):
            qml.RX(weights[k][-1][np.int64(1)], 0)
            qml.CRY(weights[..., -k, 2, 0] * 2, [1, 0])
            qml.RZ(weights[1:, 0][2, 1], 1)
            qml.IsingXX(jnp.sin(weights[k])[1, 1], [2, 3])
            qml.RY(0.1 * k, 2)
        return qml.state()

    assert_compiles_unchanged(circuit, 4, ANGLES, np.array([3, 1], np.int32))


def test_arithmetic_on_many_elements_is_vectorised():
    def circuit(x, gamma):
        total = gamma
        for k, row in enumerate(x.reshape(-1, 3)):
            total = total + row[0]
            qml.RX(2 * row[0] - 0.1 * k, 0)
            qml.RY(1 / (3 - row[1]) * -gamma, 1)
            qml.CRZ(np.float64(0.5) + row[2] / 4 if k % 7 else row[0] * row[1], [0, 1])
        qml.RX(total, 1)
        words = [qml.X(0), qml.Y(1), qml.Z(0) @ qml.Z(1)] * 20
        return qml.expval(qml.dot([gamma * weight for weight in x.reshape(-1)], words))

    plain = qnode(circuit, 2)
    compiled = qjit.qjit(qjit.value_and_grad(plain, argnums=1))
    assert_same(compiled(ANGLES, 0.4), (plain(ANGLES, 0.4), backprop(plain, 1)(ANGLES, 0.4)))
    assert qjit.debug.get_compilation_stage(compiled, "simplify").count("arith.divf") <= 2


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


def test_parameters_in_python_lists():
    def circuit(x, weights):
        qml.AngleEmbedding(x, [0, 1])
        qml.BasicEntanglerLayers(weights=weights, wires=[0, 1])
        qml.AmplitudeEmbedding([x[0], 1.0], 2, normalize=True)
        return qml.probs()

    assert_compiles_unchanged(circuit, 3, [0.1, 0.2], [[0.3, 0.4], [0.5, 0.6]])


def test_python_may_branch_on_constant_jax_arrays():
    def circuit(x):
        for wire, bit in enumerate(jnp.array([1, 0])):
            if bit:
                qml.RX(x, wire)
        return qml.probs()

    assert_compiles_unchanged(circuit, 2, 0.3)


def test_vmap_over_wires():
    flip = qnode(lambda wire: (qml.X(wire), qml.probs())[1], 2)
    assert_same(qjit.qjit(jax.vmap(flip))(np.arange(2)), np.eye(4)[[2, 1]])


def test_the_adjoint_of_a_function_with_one_gate_is_an_operator():
    def circuit(x):
        scramble(2)
        qml.ctrl(qml.adjoint(lambda: qml.RX(x, 0))(), 1)
        return qml.state()

    assert_compiles_unchanged(circuit, 2, 0.3)


def test_a_long_circuit_is_a_table():
    def circuit(weights):
        for k in range(200):
            qml.RX(weights[k % 5, k % 4, k % 3], k % 3)
            qml.CRZ(0.01 * k, [k % 3, (k + 1) % 3])
            qml.RY(weights[0, 0, 0] / 2 if k == 7 else 0.3, 1)
        return qml.expval(qml.Z(0))

    plain = qnode(circuit, 3)
    compiled = qjit.qjit(qjit.value_and_grad(plain))
    value, gradient = compiled(ANGLES)
    assert_same(value, plain(ANGLES))
    assert_same(np.sum(gradient * ANGLES), slopes(lambda t: plain(t * ANGLES), np.ones(1))[0], 1e-6)
    assert qjit.debug.get_compilation_stage(compiled, "simplify").count("\n") < 80


@jax.jit
def jitted_gates(x):
    qml.RY(x, 0)
    qml.CNOT([0, 1])


def looped_gates(i, x):
    qml.RZ(x * i, 1)
    qml.Hadamard(1)
    return x


@qjit.subroutine
def shared_gates(x):
    qml.CRX(x, [1, 0])


def test_gates_keep_their_order_around_cached_traces():
    def circuit(x, helper, loop):
        observable = qml.X(0) @ qml.Y(1) + qml.Z(1)
        for _ in range(2):
            qml.RX(x, 0)
            shared_gates(x)
            qml.S(1)
            helper(x)
            qml.T(0)
            loop(x)
            qml.SX(1)
        return qml.expval(observable)

    def unrolled(x):
        return [looped_gates(i, x) for i in range(3)]

    def staged(x):
        return jax.lax.fori_loop(0, 3, looped_gates, x)

    jitted_gates(0.1)  # JAX now has a trace of it without gates
    expected = qnode(circuit, 2)(0.7, jitted_gates.__wrapped__, unrolled)
    both = qjit.qjit(lambda x: [qnode(circuit, w)(x, jitted_gates, staged) for w in (2, [1, 0])])
    assert_same(both(0.7), [expected] * 2)


def test_nested_scopes_around_loops_and_branches():
    def inner(x, n):
        @qjit.for_loop(0, n, 1)
        def step(i):
            qml.RX(x * i, i % 2)
            qjit.cond(i == 1)(lambda: qml.GlobalPhase(x))()
            qjit.adjoint(qml.QFT)([0, 1])

        step()

    def outer(x, n):
        qml.CY([2, 0])
        qjit.ctrl(qjit.adjoint(inner), 2, control_values=False)(x, n)
        inner(-x, n - 1)

    def circuit(x, n, control, value):
        scramble(5)
        qjit.adjoint(qjit.ctrl(outer, [control, 4], [value, 1]))(x, n)
        qjit.ctrl(qml.RY(x, 0), control, value)
        return qml.state()

    assert_compiles_unchanged(circuit, 5, 0.4, 3, 3, False)


def test_broadcasting():
    def circuit(xs, weights):
        qml.AmplitudeEmbedding(xs, [0, 1], pad_with=0.1, normalize=True)
        qml.AngleEmbedding(xs, range(3))
        qml.StronglyEntanglingLayers(weights, range(3))
        qml.ctrl(qml.RY(np.arange(4.0), 0), 2)
        qml.adjoint(qml.IQPEmbedding(xs, range(3)))
        loop(2, lambda i: qml.Rot(xs[:, i], 0.3, xs[:, 2], i))
        qml.QubitUnitary(qml.RX.compute_matrix(xs[:, 0]), 1)
        return qml.expval(qml.Z(0)), qml.probs([2, 1]), qml.state()

    assert_compiles_unchanged(
        circuit, 3, ANGLES[0], ANGLES[1:].reshape(4, -1)[:, :9].reshape(4, 1, 3, 3)
    )


def test_broadcasting_prepares_the_batch_once():
    def circuit(xs):
        qml.RX(jnp.cumsum(jnp.tanh(xs)), 0)
        return qml.expval(qml.Z(0))

    compiled, xs = qjit.qjit(qnode(circuit, 1)), ANGLES.ravel()
    assert_same(compiled(xs), np.cos(np.cumsum(np.tanh(xs))))
    (per_row,) = [text for text in compiled.mlir.split("func.func") if "quantum.alloc" in text]
    assert "tanh" not in per_row


def test_run_time_wires_among_other_labels():
    def circuit(wire):
        scramble([10, "a", 5])
        qml.CRX(0.4, [wire, "a"])
        return qml.probs()

    assert_compiles_unchanged(circuit, [10, "a", 5], 5)
    with pytest.raises(Exception, match=r"language.py:\d+: .*CRX acts on a wire that is not"):
        qjit.qjit(qnode(circuit, [10, "a", 5]))(1)


def test_loop_over_wires_on_a_device_without_a_count():
    def circuit(x):
        loop(3, lambda i: qml.RX(x[i], i))
        qml.CNOT(jnp.array([[0, 1], [2, 0]])[1])
        return qml.probs()

    assert_compiles_unchanged(circuit, None, ANGLES[0, 0])


def test_the_number_of_wires_cannot_be_traced():
    with pytest.raises(qjit.CompileError, match="make their number static"):
        qjit.qjit(lambda n: qnode(lambda: qml.probs(0), n)())(2)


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


def test_measurements_returned_in_an_array():
    def circuit(x):
        qml.RX(x, 0)
        return np.array([qml.expval(qml.Z(0)), qml.expval(qml.Y(0))])

    assert_same(qjit.qjit(qnode(circuit, 1))(0.3), np.array([np.cos(0.3), -np.sin(0.3)]))


FAULTS = {
    "RX acts on wire 2": lambda x: qml.RX(x[0], 2),
    "QubitUnitary acts on wire 'b'": lambda x: qml.QubitUnitary(np.eye(2), "b"),
    "CNOT.*wire": lambda x: qml.CNOT([0, x[0].astype(int)]),
    "RY.*wire": lambda x: qml.RY(0.1, x[1].astype(int)),
    "RZ must be one integer": lambda x: qml.RZ(0.1, x[1]),
    "RX: wrong number.* of dimensions": lambda x: qml.RX(jnp.outer(x, x), 0),
    "RY has a batch of 3": lambda x: (qml.RX(x, 0), qml.RY(np.ones(3), 0)),
    "StatePrep.*norm": lambda x: qml.StatePrep(x, 0),
    "StatePrep needs a state of norm 1": lambda x: (qml.H(0), qml.StatePrep(x, 0)),
    "BasisState needs a state of zeros and ones": lambda x: qml.BasisState(x, [0, 1]),
    "BasisState needs a state of zeros": lambda x: qml.BasisState(x / 4, [0, 1]),
    "BasisEmbedding needs a state": lambda x: qml.BasisEmbedding(2 * x[1].astype(int), [0, 1]),
    "BitFlip makes a mixed state": lambda x: qml.BitFlip(x[0], 0),
    "sample needs shots": lambda x: qml.sample(),
    "measure takes one wire": lambda x: qjit.measure([0, 1]),
    "measure": lambda x: qjit.adjoint(lambda: qjit.measure(0))(),
    "postselect": lambda x: qjit.measure(0, postselect=1),
}


@pytest.mark.parametrize("message", FAULTS)
def test_faults_name_the_gate_and_the_line(message):
    fault = FAULTS[message]

    def circuit(x):
        result = fault(x)
        return result if isinstance(result, qml.measurements.SampleMP) else qml.probs()

    with pytest.raises(Exception, match=message) as caught:
        qjit.qjit(qnode(circuit, 2))(np.array([0.0, 2.0]))
    assert f"{__file__}:{fault.__code__.co_firstlineno}:" in str(caught.value)


def test_plain_pennylane_in_another_thread_disturbs_no_trace():
    tracing, disturbed = Event(), Event()

    def traced(x):
        qml.RX(x, 0)
        tracing.set()
        assert disturbed.wait(30)
        qml.RX(x, 0)
        return qml.expval(qml.Z(0))

    def plain(x):
        qml.RY(x, 0)
        with qml.QueuingManager.stop_recording():
            disturbed.set()
            compiled.result(30)
        return qml.expval(qml.X(0))

    with ThreadPoolExecutor(1) as pool:
        compiled = pool.submit(qjit.qjit(qnode(traced, 1)), 0.3)
        assert tracing.wait(30)
        qml.X(0)
        assert_same(qnode(plain, 1)(0.5), np.sin(0.5))
    assert_same(compiled.result(), np.cos(0.6))


def test_the_patches_leave_plain_pennylane_and_jax_as_they_were():
    with qml.queuing.AnnotatedQueue() as queue:
        qml.X(0)
        qml.expval(qml.Y(0)).diagonalizing_gates()  # decorated with `stop_recording` at import
    assert queue.queue == [qml.X(0), qml.expval(qml.Y(0))]
    assert "unstack" not in str(jax.make_jaxpr(lambda x: x[1, 2])(ANGLES[0]))
    circuit = qnode(lambda x: (qml.RX(x[0], 0), qml.expval(qml.Z(0)))[1], 1)
    assert_same(jax.jit(circuit)(np.array([0.3])), np.cos(0.3))


def test_compiled_function_first_called_inside_a_plain_qnode():
    angle = qjit.qjit(lambda n: qjit.for_loop(0, n, 1)(lambda i, total: total + 0.1)(0.0))
    circuit = qnode(lambda n: (qml.RX(angle(n), 0), qml.expval(qml.Z(0)))[1], 1)
    assert_same(circuit(3), np.cos(0.3))


@pytest.mark.parametrize("device", ["default.qubit", "lightning.qubit"])
def test_order_of_named_wires_on_a_device_without_a_count(device):
    def circuit(x):
        qml.adjoint(lambda: (qml.RX(x, "p"), qml.RY(1.0, "q")))()
        qml.QuantumPhaseEstimation(qml.RX(0.4, "target"), estimation_wires=["a", "b"])
        return qml.probs()

    assert_compiles_unchanged(circuit, None, 0.3, device=device)


@pytest.mark.parametrize("optimiser", [qml.AdamOptimizer(), qml.SPSAOptimizer(maxiter=5)])
def test_an_optimiser_that_would_stand_still_is_refused(optimiser):
    with pytest.raises(qjit.CompileError, match="Optimizer cannot step inside"):
        qjit.qjit(lambda x: optimiser.step(jnp.sin, x))(0.3)

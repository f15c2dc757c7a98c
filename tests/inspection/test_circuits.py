"""`draw`, `draw_mpl`, `specs` and `to_openqasm` show the circuit that ran."""

import matplotlib.pyplot as plt
import numpy as np
import openqasm3
import pennylane as qml
import pytest
from openqasm3 import ast
from scipy.stats import unitary_group

import qjit


def qnode(wires, name="default.qubit", **options):
    return qml.qnode(qml.device(name, wires=wires), **options)


@qnode(4)
def dynamic(angles, n, wire):
    """Plain PennyLane can run this too, and so is the reference."""

    @qjit.for_loop(0, n, 1)
    def ladder(i):
        qml.RX(angles[i], i)
        qjit.cond(angles[i] > 0)(lambda: qml.CNOT([i, i + 1]))()

    ladder()
    qjit.adjoint(lambda: [qml.S(0), qml.RY(angles[0], wire)])()
    qjit.ctrl(lambda: [qml.T(wire), qml.RZ(0.5, wire)], 0)()
    return qml.expval(qml.X(wire) @ qml.Z(0)), qml.probs([1, 2])


@qnode(["a", "b", "c"])
def table(x):
    """Long enough to become a table of gates."""
    for k in range(3):
        qml.Rot(x, k, 0.3, "b")
        qml.PauliRot(x * k, "XIY", ["c", "a", "b"])
        qml.adjoint(qml.IsingXY(0.25, ["c", "a"]))
        qml.ctrl(qml.U3(x, 0.1, 0.2, "a"), ["b", "c"], [True, False])
    qml.QubitUnitary(unitary_group.rvs(4, random_state=1), ["c", "b"])
    return qml.var(qml.Y("a"))


@qnode(2, "default.mixed")
def noisy(x, n):
    qjit.for_loop(0, n, 1)(lambda i: qml.RX(x * i, 0))()
    qml.DepolarizingChannel(0.1, 1)
    return qml.expval(qml.Z(0))


ANGLES = np.array([0.4, -0.7, 1.1])
CALLS = [(dynamic, (ANGLES, 3, 3)), (table, (0.7,)), (noisy, (0.5, 3))]


@pytest.mark.parametrize(("circuit", "args"), CALLS)
def test_the_drawing_and_the_counts_are_pennylanes(circuit, args):
    compiled = qjit.qjit(circuit)
    assert qjit.draw(compiled)(*args) == qml.draw(circuit)(*args)
    found, expected = qjit.specs(compiled)(*args), qml.specs(circuit)(*args)
    assert found.resources == expected.resources
    assert (found.device_name, found.num_device_wires) == (
        circuit.device.name,
        len(circuit.device.wires),
    )


def test_the_figure_has_the_gates():
    figure, axes = qjit.draw_mpl(qjit.qjit(dynamic), decimals=1)(ANGLES, 2, 1)
    labels = [text.get_text() for text in axes.texts]
    plt.close(figure)
    assert [label for label in labels if "RX" in label] == ["RX\n(0.4)", "RX\n(-0.7)"]


@qml.set_shots(20)
@qnode(2)
def feed_forward():
    qml.Hadamard(0)
    qml.cond(qml.measure(0, reset=True), qml.X)(1)
    return qml.sample(qml.X(1))


def test_each_branch_of_outcomes_is_a_circuit():
    drawings = qjit.draw(qjit.qjit(feed_forward, seed=1))().split("\n\n")
    assert {("↗₁" in text, "─X─" in text) for text in drawings} == {(True, True), (False, False)}
    assert all(text.count("H") == 1 for text in drawings)  # not the turn to the basis of X


def test_a_seeded_function_is_drawn_on_the_trajectory_that_it_takes():
    @qjit.qjit(seed=5)
    @qnode(1)
    def tosses():
        def toss(count, heads):
            qml.Hadamard(0)
            return count + 1, heads + qjit.measure(0, reset=True)

        return qjit.while_loop(lambda count, heads: heads < 5)(toss)(0, 0)[0]

    assert qjit.specs(tosses)().resources.gate_types["Hadamard"] == tosses()


def test_gates_are_counted_after_the_passes_and_in_subroutines():
    @qjit.subroutine
    def twice(wire):
        qml.X(wire)
        qml.X(wire)

    @qjit.qjit
    @qjit.passes.merge_rotations
    @qnode(2)
    def circuit(x):
        qml.RX(x, 0)
        qml.RX(2 * x, 0)
        twice(1)
        return qml.expval(qml.Z(0))

    assert qjit.draw(circuit)(0.1) == "0: ──RX(0.30)────┤  <Z>\n1: ──X─────────X─┤     "


def test_a_training_loop_runs_one_circuit_a_step():
    @qnode(1)
    def cost(x):
        qml.RX(x, 0)
        return qml.expval(qml.Z(0))

    @qjit.qjit
    def train(x):
        return qjit.for_loop(0, 3, 1)(lambda i, x: x - qjit.grad(cost)(x))(x)

    angles = [0.5, 0.5 + np.sin(0.5)]
    angles.append(angles[1] + np.sin(angles[1]))
    drawings = [qml.draw(cost)(x) for x in angles]
    assert qjit.draw(train)(0.5) == "\n\n".join(drawings)
    assert qjit.draw(train, circuit=-1)(0.5) == drawings[-1]
    with pytest.warns(UserWarning, match="ran 3 circuits"):
        assert "rx(0.5) q[0];" in qjit.to_openqasm(train)(0.5)
    with pytest.raises(IndexError, match="ran 3"):
        qjit.specs(train, circuit=3)(0.5)


def test_wires_keep_their_labels_when_idle_ones_are_not_simulated():
    circuit = qnode(5)(lambda: (qml.CNOT([4, 2]), qml.expval(qml.Z(2)))[1])
    assert qjit.draw(qjit.qjit(circuit), show_all_wires=True)() == qml.draw(circuit, None, True)()


def test_a_method_keeps_its_static_arguments():
    class Model:
        @qjit.qjit(static_argnames="copies")
        def total(self, x, copies):
            return sum(table(k * x) for k in range(copies))

    assert len(qjit.specs(Model().total)(0.1, copies=2).resources) == 2


def test_a_function_without_a_circuit_is_refused():
    with pytest.raises(ValueError, match=r"test_circuits.py:\d+: .* ran no QNode"):
        qjit.draw(qjit.qjit(lambda x: x + 1))(1.0)


def unitary_of(program, qubits):
    """The matrix of the gates that the reference parser finds, by the standard's definitions."""
    names = {"x": "X", "y": "Y", "z": "Z", "h": "H", "p": "PhaseShift", "cx": "CNOT"}
    ops = []
    for node in openqasm3.parse(program).statements:
        if isinstance(node, ast.QuantumGate | ast.QuantumPhase):
            wires = [qubit.indices[0][0].value for qubit in node.qubits]
            kinds = [modifier.modifier.name for modifier in node.modifiers]
            values = [kind == "ctrl" for kind in kinds if kind != "inv"]
            if isinstance(node, ast.QuantumPhase):
                op = qml.GlobalPhase(-float(openqasm3.dumps(node.argument)))
            else:
                name = node.name.name.removesuffix("dg")
                kinds += ["inv"] * (name != node.name.name)
                angles = [float(openqasm3.dumps(angle)) for angle in node.arguments]
                op = getattr(qml, names.get(name, name.upper()))(*angles, wires[len(values) :])
            op = qml.adjoint(op) if kinds.count("inv") % 2 else op
            ops.append(qml.ctrl(op, wires[: len(values)], values) if values else op)
    return qml.matrix(qml.tape.QuantumScript(ops), wire_order=range(qubits))


@qnode(4)
def rare(x):
    qml.ECR([0, 1])
    qml.MultiControlledX([0, 1, 2], [0, 1])
    qml.ctrl(qml.GlobalPhase(x), 3)
    qml.DoubleExcitationPlus(x, range(4))  # PennyLane has no decomposition for it
    return qml.state()


@pytest.mark.parametrize(("circuit", "args"), [*CALLS[:2], (rare, (0.3,))])
def test_openqasm_has_the_circuits_matrix(circuit, args):
    program = qjit.to_openqasm(qjit.qjit(circuit), rotations=False)(*args)
    found = unitary_of(program, len(circuit.device.wires))
    np.testing.assert_allclose(found, qml.matrix(circuit)(*args), atol=1e-9)


def test_openqasm_measures_in_the_observables_basis():
    @qnode(2)
    def circuit(observable):
        qml.RX(0.3, 0)
        qml.CRY(0.9, [0, 1])
        return qml.expval(observable)

    observable = qml.Y(0) @ qml.X(1)
    program = qjit.to_openqasm(lambda: circuit(observable))()
    parity = np.abs(unitary_of(program, 2)[:, 0]) ** 2 @ [1, -1, -1, 1]
    np.testing.assert_allclose(parity, circuit(observable))
    assert program.endswith("c[0] = measure q[0];\nc[1] = measure q[1];\n")
    assert "no basis in common" in qjit.to_openqasm(lambda: circuit(qml.X(0) + qml.Z(0)))()


def test_openqasm_has_mid_circuit_measurements():
    program = qjit.to_openqasm(qjit.qjit(feed_forward, seed=1), circuit=0)()
    kinds = [type(node) for node in openqasm3.parse(program).statements]
    assert kinds.count(ast.QuantumMeasurementStatement) == 3 and ast.QuantumReset in kinds


def test_openqasm_refuses_noise():
    with pytest.raises(ValueError, match="no gate for DepolarizingChannel"):
        qjit.to_openqasm(qjit.qjit(noisy))(0.5, 1)

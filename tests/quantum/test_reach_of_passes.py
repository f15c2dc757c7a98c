"""A pass or a transform sees every gate, in loops, branches, scopes and subroutines too."""

import jax
import numpy as np
import pennylane as qml
import pytest
from xdsl.dialects.builtin import StringAttr

import qjit
from agreement import assert_same
from circuits import loop, qnode, scramble, slopes

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
GATE_SET = {"CNOT", "RX", "RY", "RZ", "GlobalPhase"}


def gate_types(compiled, *args):
    return qjit.specs(compiled)(*args).resources.gate_types


@qjit.subroutine
def block(x, wire):
    qml.IsingXY(x, [wire, 2])
    qml.S(wire)


def everywhere(x, n, flag):
    scramble(4)
    loop(n, lambda i: (qml.Toffoli([i, 2, 3]), qml.Hadamard(1)))
    qml.cond(x[0] > 0, lambda: qml.CRot(x[0], x[1], 0.3, [3, 0]) and None)()
    block(x[0], 0)
    qml.adjoint(lambda: (block(x[1], 1), loop(n, lambda i: (qml.T(i), qml.QFT([2, 3])))))()
    qml.ctrl(lambda: (block(x[1], 0), loop(n, lambda i: qml.adjoint(block)(x[0], i))), 3, flag)()
    jax.lax.fori_loop(0, n, lambda i, _: qml.SX(i) and None, None)
    return qml.state()


def unrolled(x):
    with jax.disable_jit():
        return qnode(everywhere, 4)(x, 2, False)


def test_decompose_leaves_only_its_gate_set():
    x, circuit = np.array([0.4, 0.9]), qml.decompose(qnode(everywhere, 4), gate_set=GATE_SET)
    compiled = qjit.qjit(circuit)
    assert set(gate_types(compiled, x, 2, False)) == GATE_SET
    assert_same(compiled(x, 2, False), unrolled(x))
    slope = qjit.qjit(qjit.jacobian(lambda *args: circuit(*args).real))(x, 2, False)
    assert_same(slope, slopes(unrolled, x).real, 1e-8)


def test_decompose_gives_pennylanes_counts():
    def circuit(n):
        qml.adjoint(loop)(n, lambda i: qml.Toffoli([0, 1, 2]))
        qml.ctrl(loop, 2)(n, lambda i: qml.CNOT([0, 1]))
        return qml.probs()

    decomposed = qml.decompose(qnode(circuit, 3), gate_set={"CNOT", "H", "T", "Adjoint(T)"})
    assert gate_types(qjit.qjit(decomposed), 4) == qml.specs(decomposed)(4).resources.gate_types


@pytest.mark.parametrize(
    ("transform", "expected"),
    [
        (qml.compile, {"RX": 3, "RY": 3}),
        (
            lambda f: qml.transforms.merge_rotations(f, include_gates=["RY"]),
            {"Hadamard": 6, "RX": 6, "RY": 3},
        ),
        (
            lambda f: qml.decompose(
                qjit.passes.cancel_inverses(f), gate_set={"RX", "RY", "RZ", "GlobalPhase"}
            ),
            {"RX": 6, "RY": 6},
        ),
    ],
)
def test_transforms_keep_their_options_and_their_order(transform, expected):
    def body(x):
        qml.H(0), qml.H(0), qml.RX(x, 0), qml.RX(0.1, 0), qml.RY(x, 0), qml.RY(0.2, 0)

    circuit = qnode(lambda x, n: (loop(n, lambda _: body(x)), qml.probs())[1], 1)
    compiled = qjit.qjit(transform(circuit))
    assert gate_types(compiled, 0.3, 3) == expected
    assert_same(compiled(0.3, 3), circuit(0.3, 3))


def test_a_transform_does_not_take_traced_wires_to_differ():
    def circuit(a, b):
        qml.H(a), qml.Z(b), qml.H(a)
        return qml.expval(qml.Z(0))

    assert_same(qjit.qjit(qml.compile(qnode(circuit, 2)))(0, 0), -1.0)


def test_measurements_are_diagonalised_after_a_loop():
    def circuit(n):
        loop(n, lambda _: qml.RY(0.2, 0))
        return {"x": qml.expval(qml.X(0)), "n": n}

    compiled = qjit.qjit(qml.transforms.diagonalize_measurements(qnode(circuit, 1)))
    assert qjit.draw(compiled)(1) == "0: ──RY(0.20)──RY(-1.57)─┤  <Z>"
    assert_same(compiled(3), {"x": np.sin(0.6), "n": 3})


def test_a_measurement_under_control_is_still_refused():
    def circuit(n):
        qml.ctrl(loop, 1)(n, lambda _: qjit.measure(0))
        return qml.probs()

    with pytest.raises(ValueError, match="cannot be in ctrl"):
        qjit.qjit(qml.compile(qnode(circuit, 2)))(1)


def test_a_pass_reaches_nested_subroutines():
    inner = qjit.subroutine(lambda x: [qml.H(0), qml.H(0), qml.RX(x, 0)])
    outer = qjit.subroutine(lambda x: loop(2, lambda _: inner(x)))
    circuit = qnode(lambda x: (outer(x), outer(2 * x), qml.expval(qml.Z(0)))[-1], 1)
    assert gate_types(qjit.qjit(qjit.passes.cancel_inverses(circuit)), 0.3) == {"RX": 4}


def turn_about_y(module):
    for op in module.walk():
        if op.name == "quantum.gate" and op.attributes["gate"].data == "RX":
            op.attributes["gate"] = StringAttr("RY")


def turns(angles):
    for angle in angles:
        qml.RX(angle, 0)
    return qml.expval(qml.X(0))


@pytest.mark.parametrize("stage", ["capture", "simplify", "bufferize", "dedupe-frees"])
def test_a_users_pass_sees_every_gate(stage):
    compiled = qjit.qjit(qnode(turns, 1), pipelines=[(stage, [turn_about_y])])
    assert_same(compiled(np.full(60, 0.01)), np.sin(0.6))
    assert ("quantum.gates" in compiled.mlir_opt) == (stage in ("capture", "simplify"))


def test_passes_on_a_device_that_python_calls_run_or_warn():
    def circuit(n):
        qml.H(0), qml.H(0), loop(n, lambda _: qml.X(0))
        return qml.expval(qml.Z(0))

    mixed, options = (
        qnode(circuit, 1, "foreign"),
        {"circuit_transform_pipeline": ["cancel_inverses"]},
    )
    assert gate_types(qjit.qjit(lambda: mixed(1), **options)) == {"PauliX": 1}
    with pytest.warns(UserWarning, match="'cancel_inverses' is left out"):
        assert_same(qjit.qjit(mixed, **options)(1), -1.0)
    with pytest.warns(UserWarning, match="do not see the gates"):
        qjit.qjit(mixed, pipelines=[("capture", [turn_about_y])])(1)

"""Exported programs, run on Aer and on qirrunner."""

import jax
import jax.numpy as jnp
import numpy as np
import openqasm3
import pennylane as qml
import pytest

import qjit
from circuits import assert_drawn_from, loop, qnode, scramble
from for_hardware import PASSES, random_block, run_openqasm, run_qir, with_passes

SHOTS = 500


def openqasm(circuit, *args):
    return qjit.to_openqasm(circuit, measure_all=False, dynamic=True)(*args)


def assert_exported(circuit, chances, *args):
    for bits in (
        run_openqasm(openqasm(circuit, *args), SHOTS),
        run_qir(qjit.to_qir(circuit)(*args), SHOTS),
    ):
        outcomes = (bits @ 2 ** np.arange(bits.shape[1])[::-1]).astype(int)
        assert_drawn_from(np.bincount(outcomes, minlength=len(chances)), chances)


def check_random_circuit(seed):
    names = [name for name in PASSES if name != "gridsynth"]
    name = names[seed % len(names)]
    measures = "ppm" in name or name in ("auto", "clifford", "without_y")

    def gates(x, n):
        scramble(3), random_block(seed, [0, 1, 2], x, n, depth=0 if measures else 2)
        first, second = qml.measure(0, reset=True), qml.measure(1)
        qml.cond(first ^ second, qml.RY, qml.RX)(1.2, 0)
        qml.cond(first + second == 2, qml.H)(2)
        random_block(seed + 1, [0, 1, 2], x, n, depth=0)
        return qml.probs([2, 0])

    circuit, args = qnode(gates, 5), (np.array([0.4, 1.1]), 3)
    assert_exported(PASSES[name](circuit), circuit(*args), *args)


@pytest.mark.parametrize("seed", range(1, 11, 3))
def test_random_circuits_after_a_pass(seed):
    check_random_circuit(seed)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(11, 50))
def test_many_more(seed, request):
    if seed == 48:  # it is wrong for rx(-pi/2), rx(-pi/2), ry, t adj, h, h, rx on a single qubit
        request.applymarker(pytest.mark.xfail(reason="a fault of qirrunner 0.9.7"))
    check_random_circuit(seed)


def test_loops_stay_loops_unless_they_choose_wires():
    def circuit(n, weights):
        loop(n, lambda i: qml.RX(0.1 * i + 0.2, 0))
        loop(n - 3, lambda i: qml.CRY(jnp.tanh(weights)[i], [i, i + 1]))
        return qml.probs()

    args = 5, np.array([1.0, 2.0])
    text = openqasm(compiled := qnode(circuit, 3), *args)
    assert text.count("for int") == 1 and "[0:4]" in text
    assert_exported(compiled, compiled(*args), *args)
    long = qnode(lambda: (loop(10**9, lambda i: qml.H(i % 3)), qml.probs())[1], 3)
    assert "ForInLoop" in repr(openqasm3.parse(openqasm(long)))
    assert "backwards_branching" in qjit.to_qir(long)()


@pytest.mark.parametrize("starts_with_a_measurement", [False, True])
def test_repeat_until_success(starts_with_a_measurement):
    def circuit():
        @qjit.while_loop(lambda heads: ~heads)
        def toss(heads):
            qml.RY(0.9, 1), qml.H(0)
            return qjit.measure(0, reset=True)

        qml.H(2)
        toss(qjit.measure(2) if starts_with_a_measurement else False)
        return qml.probs(1)

    compiled = qnode(circuit, 3)
    assert "while (" in openqasm(compiled)
    one = sum(np.sin(0.45 * k) ** 2 / 2**k for k in range(1, 50)) / (1 + starts_with_a_measurement)
    assert_exported(compiled, [1 - one, one])


def test_outcomes_as_wires_angles_and_arrays():
    def circuit():
        qml.H(0), qml.H(1)
        bits = qjit.for_loop(0, 2, 1)(lambda i, bits: bits.at[i].set(qjit.measure(i)))(
            jnp.zeros(2, int)
        )
        qml.X(2 + bits[0]), qml.RY(jnp.array([0.0, 1.0, 2.0])[bits.sum()], 4)
        return qml.probs([2, 3, 4])

    compiled = qnode(circuit, 5, mcm_method="deferred")
    assert_exported(compiled, qjit.qjit(compiled)())


def test_classical_results():
    def circuit(n):
        count = qjit.for_loop(0, n, 1)(lambda i, k: (qml.X(0), k + qjit.measure(0))[1])(0)
        last = qjit.measure(0)
        return count, last, ~last, 0.5 * count

    compiled = qnode(circuit, 1)
    for n in (5, 5001):
        assert run_qir(qjit.to_qir(compiled)(n), 1).tolist() == [[n // 2 + 1, 1, 0, n // 4 + 0.5]]
        assert "output int[64] result0;" in (text := openqasm(compiled, n))
        assert ("ForInLoop" in repr(openqasm3.parse(text))) == (n > 5)
    assert run_qir(qjit.to_qir(lambda: 3 * compiled(3)[0] - 1)(), 1).tolist() == [[5]]


def test_arguments_given_as_types_become_inputs():
    def circuit(x, weights, n):
        qml.RY(2 * x + weights[1], 0), loop(n, lambda _: qml.RY(-weights[0] / 2, 0))
        return qml.sample()

    compiled, vector = qml.set_shots(qnode(circuit, 1), 10), jax.ShapeDtypeStruct((2,), float)
    text = openqasm(compiled, float, vector, 2)
    bits = run_openqasm(text, 20, in_x=1.0, weights_0=0.5, weights_1=np.pi - 1.5)
    assert "input float[64] in_x;" in text and bits.all()
    text = openqasm(compiled, 0.1, np.ones(2), int)
    assert "input int[64] n;" in text and openqasm3.parse(text)
    assert "@main(i64 %in.n)" in qjit.to_qir(compiled)(0.1, np.ones(2), int)


def test_observables_labels_and_synthesised_angles():
    def circuit(x):
        qml.H("b"), qml.RZ(x, "b"), qml.X("a")
        return qml.expval(qml.Y("b")), qml.expval(qml.Z("a"))

    compiled = with_passes(qnode(circuit, ["idle", "a", "b"], "foreign"), PASSES["gridsynth"])
    assert "rz" not in (text := openqasm(compiled, 0.5)) and "x q[1];" in text
    plus = (1 + np.sin(0.5)) / 2
    assert_exported(compiled, [0, plus, 0, 1 - plus], 0.5)
    assert qjit.to_openqasm(compiled, dynamic=True)(0.5).count("measure") == 3


@pytest.mark.parametrize(
    ("gates", "message"),
    [
        (lambda: qml.measure(0, postselect=1), "cannot postselect"),
        (lambda: qml.BitFlip(0.1, 0), "cannot hold BitFlip"),
        (lambda: qjit.debug.print("{}", qml.measure(0)), "cannot hold"),
        (
            lambda: qml.RX(jax.scipy.special.erf(sum(qml.measure(0) for _ in range(9)) * 0.1), 0),
            "cannot compute erf",
        ),
        (lambda: qml.RX(np.ones(3), 0), "a batch"),
        (lambda: loop(3, lambda i: qml.X(i)), "wire 2 is out of range"),
    ],
)
def test_what_a_format_cannot_say_is_refused_with_its_line(gates, message):
    circuit = qnode(lambda: (gates(), qml.probs())[1], 2, "default.mixed")
    for export in (openqasm, lambda circuit: qjit.to_qir(circuit)()):
        with pytest.raises(
            (qjit.CompileError, ValueError), match=rf"test_export.py:\d+: .*{message}"
        ):
            export(circuit)


def test_two_circuits_are_refused():
    circuit = qnode(lambda x: (qml.RX(x, 0), qml.expval(qml.Z(0)))[1], 1)
    for program in (lambda: circuit(circuit(0.1)), lambda: qjit.grad(circuit)(0.1)):
        with pytest.raises(qjit.CompileError, match="one circuit"):
            qjit.to_qir(program)()

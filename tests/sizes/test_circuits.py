"""Wires, shots and batches whose number is known only at run time, against `default.qubit`."""

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest

import qjit
from agreement import assert_same
from traces import assert_one_program, counted

WIDTHS = (3, 2, 6)


def ladder(n, measured, angle=0.8, device="lightning.qubit", extra=lambda: None, **options):
    @qml.qnode(qml.device(device, wires=n), **options)
    def circuit():
        qml.RY(angle, 0)
        qjit.for_loop(1, n, 1)(lambda i: qml.CRY(2 * angle + 1 / i, [i - 1, i]))()
        extra()
        return measured()

    return circuit()


EXACT = {
    "all wires": lambda: (qml.probs(), qml.state()),
    "observables": lambda: (qml.expval(qml.Z(1) @ qml.X(0)), qml.var(qml.Z(1) + qml.X(0))),
    "some wires": lambda: (qml.probs([1, 0]), qml.density_matrix([1]), qml.vn_entropy([0, 1])),
}


@pytest.mark.parametrize("name", EXACT)
def test_the_number_of_wires_is_an_argument(name):
    assert_one_program(
        lambda n: ladder(n, EXACT[name]),
        lambda n: ladder(n, EXACT[name], device="default.qubit"),
        WIDTHS,
    )


def test_noise_on_a_number_of_wires():
    def noisy(n):
        return ladder(n, qml.probs, device="default.mixed", extra=lambda: qml.BitFlip(0.1, 1))

    assert_one_program(noisy, noisy, WIDTHS)


@pytest.mark.slow
@pytest.mark.parametrize(("ours", "theirs"), [(qjit.grad, jax.grad), (qjit.hessian, jax.hessian)])
def test_derivatives_on_a_number_of_wires(ours, theirs):
    def last(n):
        return lambda x: ladder(n, qml.probs, x, "default.qubit")[-1]

    assert_one_program(lambda n: ours(last(n))(0.8), lambda n: theirs(last(n))(0.8), (3, 2))


def test_light_cones_serve_a_wide_register():
    compiled = qjit.qjit(lambda n: ladder(n, lambda: qml.expval(qml.Z(0))))
    assert_same([compiled(2), compiled(100)], [np.cos(0.8)] * 2)


def test_too_few_or_too_many_wires():
    compiled = qjit.qjit(lambda n: ladder(n, qml.probs, extra=lambda: qml.X(2)))
    with pytest.raises(ValueError, match=r"circuits.py:\d+: .*fewer than the 3 wires"):
        compiled(2)
    with pytest.raises(MemoryError, match=r"circuits.py:\d+"):
        compiled(50)
    assert compiled(3).shape == (8,)


@pytest.mark.parametrize(
    "extra",
    [
        lambda n: qml.QFT(range(n)),
        lambda n: qml.X(0 * len(qml.device("default.qubit", wires=n).wires)),
    ],
)
def test_what_needs_the_number_of_wires_gets_it(extra):
    def program(n):
        return ladder(n, qml.state, device="default.qubit", extra=lambda: extra(n))

    compiled = qjit.qjit(program)
    assert_same([compiled(2), compiled(3)], [program(2), program(3)])


@pytest.mark.parametrize("extra", [lambda: None, lambda: qml.measure(0)], ids=["plain", "measured"])
def test_samples_counts_and_averages_share_run_time_shots(extra):
    def measured():
        return qml.sample(), qml.counts(), qml.probs(), qml.sample(wires=[1]), qml.expval(qml.Z(1))

    compiled = qjit.qjit(
        traced := counted(lambda n, shots: ladder(n, measured, extra=extra, shots=shots)), seed=1
    )
    for n, shots in (3, 5), (4, 20_000):
        bits, (levels, counts), probs, second, mean = compiled(n, shots)
        assert bits.shape == (shots, n)
        assert_same(levels, np.arange(2**n))
        assert_same(counts, np.bincount(bits @ 2 ** np.arange(n)[::-1], minlength=2**n))
        assert_same(
            (probs, second, mean), (counts / shots, bits[:, 1:2], 1 - 2 * np.mean(np.array(second)))
        )
    np.testing.assert_allclose(probs, ladder(4, qml.probs, device="default.qubit"), atol=0.015)
    assert traced.traces == 1


def test_shadows_and_observables_take_run_time_shots():
    def measured():
        return qml.classical_shadow([0, 1]), qml.shadow_expval(qml.Z(0)), qml.counts(qml.Z(0))

    compiled = qjit.qjit(traced := counted(lambda shots: ladder(2, measured, shots=shots)), seed=1)
    assert compiled(7)[0].shape == (2, 7, 2)
    _, estimate, (_, counts) = compiled(8000)
    np.testing.assert_allclose([estimate, (counts[1] - counts[0]) / 8000], np.cos(0.8), atol=0.06)
    assert traced.traces == 1


def test_a_device_without_wires_grows():
    def chain(device):
        @qml.qnode(device)
        def circuit(n, x):
            qjit.for_loop(0, n, 1)(lambda i: qml.RX(x * (i + 1), 2 * i))()
            return qml.probs()

        return circuit

    def both(circuit, derivative, n):
        return circuit(n, 0.3), derivative(lambda x: circuit(n, x)[0])(0.3)

    assert_one_program(
        lambda n: both(chain(qml.device("lightning.qubit")), qjit.grad, n),
        lambda n: both(chain(qml.device("default.qubit", wires=2 * n - 1)), jax.grad, n),
        (2, 1, 3),
    )


def test_default_qubit_without_wires_leaves_out_idle_ones_as_in_pennylane():
    flip = qml.QNode(lambda wire: (qml.X(wire), qml.probs())[1], qml.device("default.qubit"))
    assert_same(qjit.qjit(flip)(3), flip(3))


@pytest.mark.parametrize("batched", [lambda f: f, qjit.vmap], ids=["broadcasting", "vmap"])
def test_a_batch_of_any_size(batched):
    @qml.qnode(qml.device("default.qubit", wires=2))
    def model(w, x):
        qml.AngleEmbedding(x, range(2))
        qml.CRY(w, [0, 1])
        return qml.expval(qml.Z(1))

    def loss(xs):
        return lambda w: jnp.mean(batched(lambda x: model(w, x))(xs) ** 2)

    assert_one_program(
        lambda xs: qjit.value_and_grad(loss(xs))(0.4),
        lambda xs: jax.value_and_grad(loss(xs))(0.4),
        [np.sin(np.arange(2.0 * n)).reshape(n, 2) for n in (5, 1, 40)],
        abstracted_axes={0: "batch"},
    )


def test_a_growing_circuit_prints_once_in_each_call(capsys):
    def flip(wire):
        qml.X(wire)
        qjit.debug.print("flipped")
        return qml.probs()

    compiled = qjit.qjit(qml.QNode(flip, qml.device("lightning.qubit")))
    assert [compiled(wire).size for wire in (2, 3)] == [8, 16]
    assert capsys.readouterr().out == "flipped\n" * 2

"""A compiled function under JAX's transformations gives what the plain function gives."""

import gc

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest

import qjit

X = np.array([0.3, -0.8, 1.1])


def model(weights, x, steps):
    y = jax.lax.fori_loop(0, 3, lambda i, v: jnp.sin(v * weights["a"]) + weights["b"], x)
    return {"y": y, "count": steps + 1, "norm": jnp.sum(y**2) * steps}


def norm(f, x, a=0.7):
    return f({"a": a, "b": 0.1}, x, 2)["norm"]


def vector(f, x):
    return f({"a": x[0], "b": 0.1}, x, 2)["y"]


USES = {
    "jit": lambda f: jax.jit(f)({"a": 0.7, "b": 0.1}, X, 2),
    "scan": lambda f: jax.lax.scan(lambda x, _: (vector(f, x), x[0]), X, length=3),
    "grad": lambda f: jax.value_and_grad(lambda x, a: norm(f, x, a) ** 2, (0, 1))(X, 0.7),
    "jit of grad": lambda f: jax.jit(jax.grad(lambda x: norm(f, x)))(X),
    "grad of jit": lambda f: jax.grad(jax.jit(lambda x: norm(f, x)))(X),
    "jacfwd": lambda f: jax.jacfwd(lambda x: vector(f, x))(X),
    "jacrev": lambda f: jax.jacrev(lambda x: vector(f, x))(X),
    "hessian": lambda f: jax.hessian(lambda x: norm(f, x))(X),
    "grad of grad": lambda f: jax.grad(jax.grad(lambda a: norm(f, X, a)))(0.7),
    "vmap": lambda f: jax.vmap(lambda x: vector(f, x), 1)(np.outer(X, [1.0, 2.0])),
    "grad of vmap": lambda f: jax.grad(lambda a: jax.vmap(lambda a: norm(f, X, a))(a).sum())(X),
    "transposed batch": lambda f: jax.linear_transpose(
        jax.vmap(jax.linearize(lambda x: vector(f, x), X)[1]), np.eye(3)
    )(np.eye(3)),
}
COMPILED = qjit.qjit(model)


@pytest.mark.parametrize("use", USES)
def test_transformation(use):
    actual, expected = USES[use](COMPILED), USES[use](model)
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, 1e-11, strict=True), actual, expected
    )


def test_circuit_under_jit_grad_and_vmap():
    @qjit.qjit
    @qml.qnode(qml.device("lightning.qubit", wires=1))
    def circuit(angle):
        qml.RX(angle, 0)
        return qml.expval(qml.Z(0))

    np.testing.assert_allclose(jax.jit(jax.vmap(jax.grad(circuit)))(X), -np.sin(X))


def test_derivatives_are_compiled_once(capsys):
    compiled = qjit.qjit(jnp.sin, verbose=True)
    for x in X:
        assert jax.grad(compiled)(x) == pytest.approx(np.cos(x))
    assert capsys.readouterr().err.count("capture") == 2


def test_keys_and_empty_arrays_pass_through_xla():
    def draw(key, empty):
        return jax.random.split(key), jax.random.uniform(key) + empty.sum()

    actual, expected = (jax.jit(f)(jax.random.key(3), np.zeros(0)) for f in (qjit.qjit(draw), draw))
    assert np.array_equal(*(jax.random.key_data(r[0]) for r in (actual, expected)))
    assert actual[1] == expected[1]


def test_xla_keeps_the_code_alive_and_every_call_runs():
    seen = []

    def noisy(x):
        qjit.debug.callback(seen.append)(x)
        return x + 1

    def twice(x):
        compiled = qjit.qjit(noisy)
        return compiled(x) + compiled(x)

    executable = jax.jit(twice).lower(1.0).compile()
    jax.clear_caches()
    gc.collect()
    assert executable(2.0) == 6.0
    assert seen == [2.0, 2.0]


def test_failures_pass_through_xla_as_text():
    def root(x):
        qjit.debug_assert(x != 0, "zero is not allowed")
        return qjit.pure_callback(lambda x: np.float64(1 / int(x - 1)), float)(x)

    jitted = jax.jit(qjit.qjit(root))
    for x, message in [(0.0, "RuntimeError: .*zero is not allowed"), (1.0, "ZeroDivisionError")]:
        with pytest.raises(Exception, match=message):
            jitted(x).block_until_ready()
    assert jitted(3.0) == 0.5


def test_ordered_callbacks_keep_their_order_under_jit():
    seen = []

    def note(x):
        jax.debug.callback(lambda value: seen.append(float(value)), x, ordered=True)
        return x + 1

    compiled = qjit.qjit(note)
    result = jax.jit(lambda x: compiled(x) + note(2 * x) + compiled(3 * x))(1.0)
    jax.effects_barrier()
    assert result == 9 and seen == [1, 2, 3]

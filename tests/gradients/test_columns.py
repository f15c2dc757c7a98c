"""Jacobians by columns and Hessians, which share one run of the function."""

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest
from jax import lax

import qjit
from agreement import assert_same, by_jax, normal
from qjit_frontend.capture import capture
from qjit_passes.ir.control import LOOPS, enclosing
from qjit_passes.ir.module import Functions, is_call, walk
from qjit_passes.pipeline import PASSES

X = jnp.array([0.3, -0.7, 0.5])
TIMES = np.linspace(0.1, 2, 50)


def waves(x):
    return x[0] * jnp.sin(x[1] * TIMES + x[2]) * jnp.exp(-TIMES * x[0])


def trajectory(x):
    def step(v, t):
        v = lax.cond(v[0] > t - 1, lambda: jnp.sin(v * x), lambda: v.at[1].mul(jnp.tanh(v[2])))
        return v, jnp.sum(v) * t

    return lax.scan(step, x, TIMES)[1]


def solved(x):
    matrix = jnp.cos(normal(12, 12) * x[0]) + 9 * jnp.eye(12)
    return jax.nn.softplus(jnp.linalg.solve(matrix, jnp.sin(TIMES[:12] * x[1]) + x[2]))


FUNCTIONS = [waves, trajectory, solved]


def ops_in_loops(functions, function, is_repeated=False):
    """What the driver's loop over the columns runs."""
    for op in walk(function.body.block):
        loops = [outer for outer in enclosing(op) if outer.name in LOOPS]
        repeats = is_repeated or (bool(loops) and ".jacobian" in function.sym_name.data)
        if is_call(op):
            yield from ops_in_loops(functions, functions.callee(op), repeats)
        elif repeats:
            yield op.name


@pytest.mark.parametrize("f", FUNCTIONS)
def test_a_column_computes_no_function_values(f):
    module = capture(qjit.jacobian(f), [X], "jacobian").module
    for run in PASSES.values():
        run(module)
    functions = Functions(module)
    names = set(ops_in_loops(functions, next(iter(functions))))
    assert "arith.mulf" in names
    assert not names & {"math.sin", "math.cos", "math.tanh", "math.log1p"}


@pytest.mark.parametrize("f", FUNCTIONS)
def test_the_values_are_those_of_jax(f):
    def both(lib, x):
        return lib.jacobian(f)(x), lib.hessian(lambda x: f(x) @ f(x[::-1]))(x)

    assert_same(qjit.qjit(lambda x: both(qjit, x))(X), by_jax(lambda x: both(jax, x), X))


def test_columns_through_gradients_in_a_loop():
    def descended(lib, x):
        def energy(v):
            return jnp.sum(lax.fori_loop(0, 2, lambda _, u: jnp.sin(u * x[0] + x[1]), v) ** 2)

        def step(i, v):
            value, slope = lib.value_and_grad(energy)(v)
            return v.at[i].mul(value / 9) - x[2] * slope.at[i].mul(x[0])

        return lax.fori_loop(0, 3, step, x[0] * TIMES)

    found = qjit.qjit(qjit.jacobian(lambda x: descended(qjit, x)))(X)
    assert_same(found, by_jax(jax.jacfwd(lambda x: descended(jax, x)), X))


@pytest.mark.parametrize(
    "derivative",
    [qjit.jacobian, qjit.hessian, lambda f: qjit.hessian(lambda x: jnp.sum(f(x)))],
    ids=["jacobian", "hessian of a vector", "hessian"],
)
def test_callbacks_run_once(derivative):
    calls = []

    @jax.custom_jvp
    def cube(x):
        return jax.pure_callback(lambda x: calls.append("pure") or x**3, jax.typeof(x), x)

    cube.defjvp(lambda xs, ts: (cube(*xs), 3 * xs[0] ** 2 * ts[0]))

    def f(x):
        qjit.debug.callback(lambda _: calls.append("effect"))(x)
        return waves(cube(x))

    found = qjit.qjit(derivative(f))(X)
    assert sorted(calls) == ["effect", "pure"]
    assert_same(found, qjit.qjit(derivative(lambda x: waves(x**3)))(X))


def test_a_rule_need_not_be_linear():
    @jax.custom_jvp
    def limited(x):
        return x

    limited.defjvp(lambda xs, ts: (xs[0], jnp.clip(ts[0], -0.2, 0.2) * jnp.cos(xs[0])))

    def f(x):
        return waves(limited(x))

    assert_same(qjit.qjit(qjit.jacobian(f))(X), jax.jacfwd(f)(X))


@qjit.subroutine
def damp(v, x):
    return v.at[2].mul(x[2])


def decay(x):
    return lax.while_loop(lambda v: v @ v > 1e-3, lambda v: damp(jnp.sin(v) * x[0], x), waves(x))


@pytest.mark.parametrize("columns", [3, 12])
def test_a_loop_whose_length_depends_on_the_data(columns):
    def f(x, z):
        return decay(jnp.abs(z) * x.reshape(3, -1).mean(1)) * z.imag

    point = jnp.repeat(X, columns // 3), 0.6 + 0.8j
    found = qjit.qjit(qjit.jacobian(f, argnums=(0, 1)))(*point)
    real, imaginary = jax.jacfwd(lambda a, b: f(point[0], a + 1j * b), (0, 1))(0.6, 0.8)
    assert_same(found, (jax.jacfwd(f)(*point), real - 1j * imaginary))


def test_a_few_columns_of_a_long_loop_need_no_tape():
    module = capture(qjit.jacobian(decay), [X], "jacobian").module
    for run in PASSES.values():
        run(module)
    names = [op.name for op in walk(module.body.block)]
    assert names.count("scf.while") == 1
    assert "tape.new" not in names


@pytest.mark.parametrize("method", ["adjoint", "parameter-shift"])
def test_circuits(method):
    def circuit(x):
        for wire in range(5):
            qml.RY(jnp.sin(x[wire % 3]) * wire, wire)
            qml.adjoint(qml.ctrl(qml.RX, wire))(x[0] * x[1], (wire + 1) % 5)
        return qml.probs()

    ours = qml.QNode(circuit, qml.device("lightning.qubit", wires=5), diff_method=method)
    theirs = qml.QNode(circuit, qml.device("default.qubit", wires=5))
    found = qjit.qjit(qjit.jacobian(lambda x: jnp.sin(ours(x))))(X)
    assert_same(found, by_jax(jax.jacfwd(lambda x: jnp.sin(theirs(x))), X))


def test_all_columns_follow_one_trajectory():
    @qml.qnode(qml.device("lightning.qubit", wires=1))
    def coin(x):
        qml.Hadamard(0)
        qjit.measure(0)
        qml.RY(jnp.sum(x), 0)
        return qml.expval(qml.Z(0))

    both = qjit.qjit(
        lambda x: (qjit.hessian(coin)(x), qjit.jacobian(lambda x: coin(x) * jnp.ones(20))(x))
    )
    curvatures, slopes = map(np.array, zip(*(both(X) for _ in range(40)), strict=True))
    for found, size in ((curvatures, np.cos(0.1)), (slopes, np.sin(0.1))):
        signs = np.sign(found[:, :1, :1])
        assert set(signs.ravel()) == {-1, 1}
        assert_same(found * signs, np.full(found.shape, size))

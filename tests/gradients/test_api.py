"""The signatures and result layouts of the derivatives, inside and outside `@qjit`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import qjit
from agreement import assert_same

X = jnp.array([0.3, -1.2, 0.8])
PARAMS = {"w": jnp.array([[0.5, -0.2, 0.1], [1.0, 0.3, 0.7]]), "b": (0.4, jnp.array([0.2, -0.6]))}


def loss(params, x, scale=1.0, mode="tanh"):
    hidden = getattr(jnp, mode)(params["w"] @ x + params["b"][1])
    return scale * jnp.sum(hidden**2) * params["b"][0]


def model(params, x):
    return {"out": jnp.sin(params["w"] @ x), "norm": (x @ x * params["b"][0],)}


def everything(lib, params, x, **options):
    return [
        lib.grad(loss, **options)(params, x),
        lib.grad(loss, argnums=1, **options)(params, x, scale=x[0], mode="sin"),
        lib.grad(loss, argnums=(-1, 0), **options)(params, x),
        lib.value_and_grad(loss, argnums=[1], **options)(params, x),
        lib.jacobian(model, **options)(params, x),
        lib.jacobian(model, argnums=(0, 1), **options)(params, x),
        lib.jacobian(lambda t: model(params, t * x), **options)(0.7),
    ]


@pytest.mark.parametrize("outside", [False, True])
def test_layouts_are_those_of_jax(outside):
    run = lambda p, x: everything(qjit, p, x)  # noqa: E731
    assert_same((run if outside else qjit.qjit(run))(PARAMS, X), everything(jax, PARAMS, X))


def test_finite_differences():
    found = qjit.qjit(lambda p, x: everything(qjit, p, x, method="fd"))(PARAMS, X)
    assert_same(found, everything(jax, PARAMS, X), atol=1e-5)
    assert_same(qjit.grad(lambda x: x**2, method="fd", h=0.5)(1.0), 2.5)
    assert_same(
        qjit.hessian(loss, argnums=1, method="fd")(PARAMS, X),
        jax.hessian(loss, 1)(PARAMS, X),
        atol=1e-3,
    )


def test_the_default_step_suits_single_precision():
    curvature = qjit.hessian(lambda x: jnp.sum(jnp.sin(x)), method="fd")(X.astype("float32"))
    assert_same(curvature, np.diag(-np.sin(X)), atol=0.03)
    slope = qjit.grad(lambda x: jnp.sin(x.astype("float32")), method="fd")(1.2)
    assert_same(slope, np.cos(1.2), atol=1e-3)


@pytest.mark.parametrize(("method", "atol"), [("auto", 1e-12), ("fd", 1e-5)])
def test_products(method, atol):
    value, pullback = jax.vjp(model, PARAMS, X)

    @qjit.qjit
    def products(p, x):
        return (
            qjit.jvp(model, [p, x], [p, x], argnums=[0, 1], method=method),
            qjit.jvp(model, [p, x], [x], argnums=1, method=method),
            qjit.vjp(model, [p, x], value, argnums=[0, 1], method=method),
            qjit.vjp(model, [p, x], jax.tree.leaves(value), method=method),
        )

    expected = (
        jax.jvp(model, (PARAMS, X), (PARAMS, X)),
        jax.jvp(lambda x: model(PARAMS, x), (X,), (X,)),
        (value, pullback(value)),
        (value, pullback(value)[0]),
    )
    assert_same(products(PARAMS, X), expected, atol=atol)


def test_decorator_form_and_auxiliary_results():
    @qjit.value_and_grad(argnums=1, has_aux=True)
    def labelled(count, x):
        return jnp.sum(x**count), {"largest": jnp.argmax(x), "sine": jnp.sin(x)}

    (value, aux), gradient = qjit.qjit(lambda x: labelled(3, x))(X)
    assert_same((value, aux["sine"], gradient), (np.sum(X**3), np.sin(X), 3 * X**2))
    assert aux["largest"] == 2


def test_a_call_outside_sees_a_changed_closure():
    factors = [2.0]
    slope = qjit.grad(lambda x: factors[0] * x**2)
    assert slope(1.0) == 4.0
    factors[0] = 5.0
    assert slope(1.0) == 10.0


def test_unused_empty_and_single_precision_arguments():
    def f(a, unused, empty):
        return jnp.cos(a).astype(float) * 2, empty * 2

    arguments = jnp.float32([0.5, 1.5]), 1.0, jnp.zeros((0, 2))
    found = qjit.qjit(qjit.jacobian(f, argnums=(0, 1, 2)))(*arguments)
    expected = jax.jacobian(f, argnums=(0, 1, 2))(*arguments)
    assert_same(found, expected, atol=1e-6)
    assert found[0][0].dtype == np.float32


def test_complex_conventions():
    z = X + 1j * X[::-1]

    def real_of_complex(z):
        return jnp.stack(
            [jnp.abs(z[0] * jnp.exp(z[1])), jnp.imag(z.conj()[2] * z[0]), jnp.angle(z[1])]
        )

    def complex_of_real(x):
        return jnp.exp(1j * x) * x[0]

    def tall(z):
        return jnp.abs(z * X + 1)

    @qjit.qjit
    def slopes(x, z):
        return (
            qjit.jacobian(real_of_complex)(z),
            qjit.jacobian(tall)(z[0]),
            qjit.jacobian(complex_of_real)(x),
            qjit.jacobian(lambda x: complex_of_real(x)[1])(x),
            qjit.vjp(jnp.sin, [z], [z])[1],
        )

    by_columns = jax.jacfwd(complex_of_real)(X)
    expected = jax.jacrev(real_of_complex)(z), jax.jacrev(tall)(z[0]), by_columns, by_columns[1]
    assert_same(slopes(X, z), (*expected, z * jnp.cos(z)))


@pytest.mark.parametrize("shape", [(5, 2), (2, 5)])
def test_a_jacobian_shows_the_effects_of_one_run(shape):
    runs, matrix = [], np.arange(10.0).reshape(shape)

    def f(x):
        qjit.debug.callback(runs.append)(x)
        return jnp.sin(matrix @ x)

    x = np.linspace(0.1, 0.2, shape[1])
    assert_same(qjit.qjit(qjit.jacobian(f))(x), np.cos(matrix @ x)[:, None] * matrix)
    assert len(runs) == 1


def opaque(x):
    return qjit.pure_callback(np.sin, jax.ShapeDtypeStruct((), float))(x)


REFUSED = {
    "argument 0.* is int64": lambda: qjit.grad(jnp.sin)(1),
    r"argument 0.*\['n'\] is int64": lambda: qjit.grad(lambda p: p["x"])({"x": 1.0, "n": 2}),
    "returns int64": lambda: qjit.jacobian(jnp.argmax)(X),
    "one scalar": lambda: qjit.grad(jnp.sin)(X),
    "real number": lambda: qjit.grad(lambda x: 1j * x)(1.0),
    "both complex": lambda: qjit.jacobian(jnp.sin)(1j),
    "callback.*sin": lambda: qjit.grad(lambda x: x * opaque(x))(1.0),
    "sin": lambda: qjit.jvp(lambda x: x * opaque(x), [1.0], [1.0]),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_has_no_derivative_is_refused(cause):
    with pytest.raises(qjit.DifferentiableCompileError, match=rf"test_api\.py:\d+: .*{cause}"):
        qjit.qjit(REFUSED[cause])()


def test_a_callback_without_a_rule_may_be_inactive():
    def f(x, y):
        gate = jnp.where(opaque(x) > 0, 2.0, 3.0)
        return x * opaque(y) * gate + opaque(jax.lax.stop_gradient(x))

    assert_same(qjit.qjit(qjit.grad(f))(0.5, 0.25), 2 * np.sin(0.25))


@pytest.mark.parametrize(
    ("kind", "message", "call"),
    [
        (ValueError, "'auto' or 'fd'", lambda: qjit.grad(jnp.sin, method="adjoint")),
        (ValueError, "step", lambda: qjit.grad(jnp.sin, method="fd", h=0)),
        (ValueError, "list of them", lambda: qjit.grad(jnp.sin, argnums="x")),
        (ValueError, "given 1 arguments", lambda: qjit.grad(jnp.sin, argnums=1)(1.0)),
        (ValueError, "twice", lambda: qjit.grad(jnp.sin, argnums=(0, -1))(1.0)),
        (TypeError, "Only a function", lambda: qjit.grad(1.0)),
        (TypeError, "needs 1 cotangents", lambda: qjit.vjp(jnp.sin, [X], [X, X])),
        (ValueError, "shape", lambda: qjit.jvp(jnp.sin, [X], [1.0])),
    ],
)
def test_bad_options(kind, message, call):
    with pytest.raises(kind, match=message):
        call()

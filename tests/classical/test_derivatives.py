"""Every differentiable primitive has JAX's first and second derivatives, at ties and edges too.

Each group is one compiled function, which gives the Jacobian of all its expressions in forward and
in reverse mode, and the Hessian of their sums.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.scipy import special

import qjit
from agreement import assert_agree, by_jax, normal

TIES = np.array([0.0, 1.0, 1.0, -2.0, 0.0, 1.0])
AT = np.array([4, 0, 4, 9, 2, 0])


def applied(module, names, *arguments):
    return {name: getattr(module, name)(*arguments) for name in names.split()}


def elementary(x):
    names = "exp exp2 expm1 log log1p sqrt rsqrt cbrt sin cos tan sinh cosh tanh asin acos atan"
    return {
        **applied(lax, f"{names} asinh atanh logistic erf square floor round sign", x),
        **applied(lax, "div pow atan2 rem", x, x[::-1]),
        "acosh": lax.acosh(x + 1),
        "powers": x**-2 + x**5,
    }


def special_functions(x):
    return {
        **applied(lax, "erfc erf_inv lgamma digamma bessel_i0e bessel_i1e", x),
        "gammainc": special.gammainc(1.5, x),
        "zeta": special.zeta(2.5, x),
    }


def ties(x):
    return {
        **applied(jnp, "abs max min prod cumprod sort median", x),
        **applied(jnp, "maximum minimum hypot logaddexp", x, x[::-1]),
        **applied(lax, "cummax cummin cumlogsumexp", x),
        **applied(jax.nn, "relu relu6 softplus elu softmax logsumexp hard_tanh", x),
        "rows": x.reshape(2, 3).max(1) * x.reshape(2, 3).prod(1),
        "clamp": lax.clamp(x[::-1] - 1, x, 1.0) + jnp.clip(x, 0, 1) ** 2,
        "powers": x**2 + x**0 + x**3.0 + x ** jnp.arange(6) + 2.0**x,
        "saturated": jax.nn.sigmoid(900 * x) + jnp.tanh(900 * x),
        "top_k": lax.top_k(x, 3)[0] ** 2,
        "scatter": [x.at[AT].max(x[::-1]) ** 2, x.at[AT].min(x[::-1])],
    }


def moving(x):
    m = x.reshape(2, 3)
    return {
        "gather": [x.at[AT].get(mode="clip") * x, x.at[AT].get(mode="fill", fill_value=2) ** 2],
        "scatter": [x.at[AT].set(x**2), x.at[AT].add(x**2) ** 2, x.at[1:3].multiply(x[:2])],
        "rows": [m.at[AT[:2] // 3].add(m**2), jnp.cumsum(m, 1) ** 2],
        "shape": [jnp.tile(m, 2).T ** 2, lax.pad(x, x[0], [(1, -1, 1)]) ** 2, jnp.roll(x, 1) * x],
        "join": [jnp.concatenate([m, m**2]), jnp.array([x[0] * x[1], 1.0])],
        "products": [m @ m.T, jnp.convolve(x, x[:3]), jnp.linalg.norm(x)],
        "layer": lax.conv(m[None], jnp.tile(m[:, :2], (4, 1, 1)), (1,), "SAME"),
        "pool": lax.reduce_window(x, -np.inf, lax.max, (3,), (2,), "SAME") ** 2,
        "fourier": [jnp.abs(jnp.fft.fft(x)) ** 2, jnp.fft.irfft(jnp.fft.rfft(x) ** 2)],
        "scan": lax.scan(lambda c, v: (c * v, jnp.sin(c)), x[0], x, reverse=True),
        "single": jnp.sin(x.astype(np.float32)).astype(float) * 0 + x * lax.stop_gradient(x),
    }


def complex_numbers(x):
    z = lax.complex(x[:2] ** 2, x[2:])
    names = "exp expm1 log log1p sqrt rsqrt sin cos tan sinh cosh tanh asin acos atan asinh acosh"
    results = {
        **applied(lax, f"{names} atanh abs conj sign", z),
        **applied(jnp, "divide power vdot", z, z[::-1]),
        **applied(jnp, "angle prod", z),
    }
    return {name: jnp.real(value * (1 + 2j)) for name, value in results.items()}


@jax.custom_jvp
def steep(x, y):
    return x * y


steep.defjvp(lambda p, t: (steep(*p), 3 * jnp.cos(p[1]) * t[0] + p[0] * t[1]))


def rules(x):
    return {
        "custom_jvp": [steep(x, x**2), steep(2.0, x)],
        "checkpoint": jax.checkpoint(lambda v: jnp.sin(v * x).sum())(x**2),
        "stopped": x * lax.stop_gradient(lax.lgamma(x) + x.max() + steep(x, x)),
        "noise": jax.random.normal(jax.random.key(0), x.shape) * x**2,
    }


GROUPS = [
    (elementary, np.array([0.3, 0.8])),
    (special_functions, np.array([0.3, 0.8])),
    (ties, TIES),
    (moving, normal(6)),
    (complex_numbers, normal(4)),
    (rules, normal(3)),
]


@pytest.mark.parametrize(("function", "x"), GROUPS, ids=[f.__name__ for f, _ in GROUPS])
def test_derivatives_are_those_of_jax(function, x):
    tangent = normal(len(x), seed=1)
    cotangents = jax.tree.map(lambda y: normal(*y.shape), jax.eval_shape(function, x))

    def loss(x):
        return sum(jax.tree.leaves(jax.tree.map(jnp.vdot, function(x), cotangents)))

    def ours(x):
        (_, pushed) = qjit.jvp(function, [x], [tangent])
        return {"jvp": pushed, "grad": qjit.grad(loss)(x), "hessian": qjit.hessian(loss)(x)}

    def theirs(x):
        (_, pushed) = jax.jvp(function, [x], [tangent])
        return {"jvp": pushed, "grad": jax.grad(loss)(x), "hessian": jax.hessian(loss)(x)}

    assert_agree(qjit.qjit(ours)(x), by_jax(theirs, x), ulps=1e5)


def test_custom_vjp_is_honoured():
    @jax.custom_vjp
    def clipped(x):
        return x**2

    clipped.defvjp(lambda x: (x**2, x), lambda x, g: (jnp.sin(x) * g,))
    ours = qjit.qjit(lambda x: (qjit.grad(clipped)(x), qjit.hessian(clipped)(x)))
    np.testing.assert_allclose(ours(0.7), [np.sin(0.7), np.cos(0.7)])


def test_rules_may_close_over_what_their_function_does():
    def loss(x, y, extra):
        z = 2 * y
        by_vjp = jax.custom_vjp(lambda a: a * z)
        by_vjp.defvjp(lambda a: (a * z, None), lambda _, g: (3 * g * z * extra(y),))
        by_jvp = jax.custom_jvp(lambda a: a * y)
        by_jvp.defjvp(lambda p, t: (by_jvp(*p), 5 * t[0] * y))
        return by_vjp(x) + by_jvp(x)

    if jax.__version_info__ < (0, 11):
        assert qjit.qjit(lambda y: qjit.grad(lambda x: loss(x, y, lambda _: 1))(1.0))(2.0) == 22
    with pytest.raises(qjit.DifferentiableCompileError, match="closes over a traced value"):
        qjit.qjit(lambda y: qjit.grad(lambda x: loss(x, y, lambda y: y))(1.0))(2.0)


def test_a_gamma_sample_depends_on_its_shape_parameter():
    def total(a):
        return jax.random.gamma(jax.random.key(1), a)

    assert_agree(qjit.qjit(qjit.grad(total))(1.7), by_jax(jax.grad(total), 1.7))


def test_a_read_out_of_range_and_the_shape_of_a_gamma_function():
    def f(x, at):
        return jnp.sum(x[at] ** 2) + jnp.sum(special.gammainc(x + 3, 2.5))

    gradient = qjit.qjit(qjit.grad(f))
    assert_agree(gradient(TIES, AT), by_jax(jax.grad(f), TIES, AT))
    assert "XLA" not in gradient.mlir

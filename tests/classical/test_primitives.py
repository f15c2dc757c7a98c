"""Programs that between them use every primitive, with arguments at the edges, against JAX.

A case is a function that returns `(program, arguments)`. A program returns a dict, so that a
failure names the expression.
"""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.scipy import special

import qjit
from agreement import assert_agree, by_jax, normal

CASES = {}
INTEGERS = [np.int8, np.uint8, np.int16, np.uint32, np.int32, np.int64, np.uint64]
NEWER = ["sinpi", "cospi", "tanpi", "asinpi", "acospi", "atanpi", "exp2m1", "log2p1"]
EDGES = np.array([0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.5, 1e-9, 40.0, np.inf, -np.inf, np.nan])


def case(*variants):
    def enter(function):
        for variant in variants:
            CASES[f"{function.__name__}-{variant.__name__}"] = lambda v=variant: function(v)
        if not variants:
            CASES[function.__name__] = function
        return function

    return enter


def pairs(values):
    return np.repeat(values, len(values)), np.tile(values, len(values))


def applied(module, names, *arguments):
    return {name: getattr(module, name)(*arguments) for name in names.split()}


@case(*INTEGERS)
def integers(dtype):
    info = np.iinfo(dtype)
    values = [0, 1, 2, 7, info.bits - 1, info.bits, 100, info.max, info.min]
    values += [-1, -7] if info.min else []

    def program(x, y):
        return {
            **applied(lax, "add sub mul div rem max min lt le gt ge eq ne mulhi", x, y),
            **applied(lax, "shift_left shift_right_logical shift_right_arithmetic", x, y),
            **applied(lax, "neg sign bitwise_not population_count clz square", x),
            **applied(jnp, "floor_divide mod bitwise_xor", x, y),
            **applied(jnp, "abs sort argmax argmin max min cumsum", x),
            "power": x**3,
            "constant divisor": x // 3,
        }

    return program, pairs(np.array(values, dtype))


@case()
def booleans():
    def program(x, y):
        return {
            **applied(jnp, "add multiply maximum minimum logical_xor less greater_equal dot", x, y),
            **applied(jnp, "invert any all sum max min argmax argmin sort cumsum", x),
        }

    return program, pairs(np.array([True, False]))


@case(np.float32, np.float64)
def floats(dtype):
    def program(x, y):
        return {
            **applied(lax, "add sub mul div rem pow atan2 max min lt le gt ge eq ne", x, y),
            **applied(lax, "neg abs sign floor ceil round is_finite exp exp2 expm1 log log1p", x),
            **applied(lax, "sqrt rsqrt cbrt sin cos tan tanh sinh cosh logistic erf erfc", x),
            **applied(lax, "asin acos atan asinh acosh atanh", x),
            **applied(jnp, "rint log2 log10 signbit nan_to_num sinc sort argsort argmax argmin", x),
            **applied(jnp, "max min nanmax nansum cumsum", x),
            **applied(jnp, "mod floor_divide hypot logaddexp copysign heaviside", x, y),
            "powers": [x**n for n in (-3, 0, 1, 2, 5)],
            "clamp": lax.clamp(dtype(-1), x, y),
            "nextafter": lax.nextafter(x + 2, y).view(f"i{x.itemsize}") * jnp.isfinite(x + y),
            "top_k": lax.top_k(x, 40),
            "precision": [lax.reduce_precision(x / 3 * y**3, *bits) for bits in [(5, 10), (11, 3)]],
            "newer": applied(lax, " ".join(n for n in NEWER if hasattr(lax, n)), x),
            "fused": applied(lax, "fma fmuladd" * hasattr(lax, "fma"), x, y, x),
            "search": jnp.searchsorted(jnp.sort(x), y),
        }

    return program, pairs(EDGES.astype(dtype))


@case(np.complex64, np.complex128)
def complex_numbers(dtype):
    def program(x, y):
        return {
            **applied(lax, "add sub mul div pow max min eq ne", x, y),
            "atan2": lax.atan2(x[:12], y[:12] + 1),
            **applied(lax, "neg abs sign real imag conj exp exp2 expm1 log log1p sqrt rsqrt", x),
            **applied(lax, "sin cos tan tanh sinh cosh asin acos atan asinh acosh atanh", x),
            **applied(jnp, "angle sort sum prod cumsum log2 round", x),
            "logistic": lax.logistic(x),
            "less": x < y,
            "square": x**2,
        }

    x = np.concatenate([normal(12, dtype=dtype), [1e-9 + 1e-9j, 2, -2, 0.5, 0.5j]]).astype(dtype)
    return program, (x, np.roll(x, 5))


@case(np.bool_, np.int8, np.uint16, np.int64, np.uint64, np.float32, np.float64, np.complex64)
def conversions(dtype):
    targets = [np.bool_, *INTEGERS, np.float32, np.float64, np.complex64, np.complex128]

    def program(x):
        results = {t.__name__: lax.convert_element_type(x, t) for t in targets}
        if np.dtype(dtype).kind in "iuf":
            views = [np.uint8, np.int32, np.uint64]
            results |= {f"bits as {t.__name__}": x.view(t) for t in views}
        return results

    if np.dtype(dtype).kind in "fc":
        return program, (np.array([*EDGES, 300.7, -300.7, 1e19, 3e9], dtype),)
    return program, (np.array([0, 1, -1, 127, 128, -129, 2**40, -(2**62)]).astype(dtype),)


@case(np.float32, np.float64)
def special_functions(dtype):
    def program(x, a, p):
        return {
            **applied(lax, "lgamma bessel_i0e bessel_i1e", x),
            "digamma": lax.digamma(x[2:]),
            **applied(special, "erfinv ndtri logit entr", p),
            **applied(special, "gammainc gammaincc", a, 4 * p),
            **applied(special, "gamma ndtr log_ndtr i0", a),
            "betainc": special.betainc(a, a[::-1], p),
            "zeta": special.zeta(a + 1, a[::-1]),
            "polygamma": [special.polygamma(n, a) for n in range(3)],
            "poles": [lax.zeta(x[:9], x[8::-1]), lax.polygamma(dtype(1), x[:9])],
        }

    p = np.array([0, 1e-9, 0.01, 0.3, 0.5, 0.9, 0.999, 1 - 1e-6, 1 - 1e-12, 1, 0.7, 0.2])
    return program, tuple(v.astype(dtype) for v in (EDGES, np.linspace(0.3, 9, 12), p))


@case()
def activations():
    names = """relu relu6 sigmoid softplus soft_sign silu log_sigmoid leaky_relu hard_tanh elu celu
        selu gelu softmax log_softmax standardize mish hard_swish logsumexp"""

    def program(x):
        return {**applied(jax.nn, names, x), "one_hot": jax.nn.one_hot(x.astype(int), 3)}

    return program, (3 * normal(3, 4),)


@case(np.float64, np.int8)
def shapes(dtype):
    def program(x, s):
        return {
            "transpose": [x.transpose(order) for order in itertools.permutations(range(3))],
            "reshape": [x.reshape(4, 6), lax.reshape(x, (24,), (2, 0, 1)), s.reshape(1, 1)],
            "broadcast": [jnp.broadcast_to(x[:, :1], (2, 2, 5, 4)), jnp.full((2, 3), s)],
            "slice": [x[1], x[:, ::2, 1:], x[1, 2, 3], x[::-1, :, ::-2], x[:, 3:]],
            "join": [jnp.concatenate([x, x[:, :1], x[:, :0]], 1), jnp.stack([x, x + 1], 2)],
            "scalars": [jnp.array([[s, 1], [2, s]]), jnp.stack([s, s]), jnp.append(x[0, 0], s)],
            "split": [jnp.split(x, [1, 1, 3], axis=2), jnp.unstack(x, axis=1), list(x[0, 0])],
            "tile": [jnp.tile(x, (2, 1, 2)), jnp.repeat(x, 2, axis=1), jnp.roll(x, 2, 2)],
            "pad": [
                lax.pad(x, s, [(1, 0, 0), (-1, 2, 1), (2, -3, 2)]),
                lax.pad(x, s, [(-3, 2, 0), (0, 0, 0), (0, 0, 0)]),
                jnp.pad(x[0], 2, "reflect"),
            ],
            "iota": [jnp.arange(40, dtype=dtype), jnp.eye(5), jnp.tril(x[0]), jnp.diag(x[0])],
            "select": [lax.select_n(jnp.abs(x).astype(np.int32) % 3, x, -x, 2 * x)],
            "empty": [x[:0].sum(0), x[:, :0].prod(1), x[:0] + 1, x[0, :, :0] @ x[0, :0]],
        }

    return program, (normal(2, 3, 4, dtype=dtype), dtype(7))


@case(np.int64, np.uint8, np.uint64)
def reads(dtype):
    def program(x, at):
        i = at[2]
        modes = ("fill", "clip", "promise_in_bounds")
        return {
            "rows": [x[at], x[:, at], x[at, at], x[at[:, None], 1:3, at]],
            "modes": [x.at[at].get(mode=mode) for mode in modes],
            "fill": x.at[1, at].get(mode="fill", fill_value=-5),
            "scalars": [x[k] for k in (at[1], at[3], at[-1])] + [x[i, i, i], x[:, i]],
            "window": lax.dynamic_slice(x, (at[3], at[-1], i), (2, 2, 3)),
            "along": jnp.take_along_axis(x[0], at[None, :4] % 4, 0),
            "mapped": jax.vmap(lambda row, k: row[k])(x, at[:5]),
            "constant": x[np.array([9, -1, 0])],
        }

    return program, (normal(5, 4, 4), np.array([3, 0, 1, 77, 3, 4, -1]).astype(dtype))


@case(np.float64, np.int32, np.complex128)
def updates(dtype):
    def program(x, at, y):
        i, others = at[2], "add subtract multiply" + " min max" * (dtype != np.complex128)
        return {
            **applied(x.at[at], f"set {others}", y),
            "columns": x.at[:, at].add(y.T[:1]),
            "points": x.at[at, at[::-1]].add(y[:, 0]),
            "clipped": x.at[at].add(y, mode="clip"),
            "single": [x.at[k, 1].set(9) for k in (i, at[3], at[-1], 0, 9)],
            "row": [x.at[i].set(y[0]), x.at[at[3]].set(y[0]), x.at[:, i].multiply(2)],
            "strided": x.at[::2, 1:3].set(y[:3, :2]),
            "apply": x.at[at].apply(lambda v: v * v + 1),
            "window": lax.dynamic_update_slice(x, y[:2, :3], (at[3], i)),
            "mapped": jax.vmap(lambda row, k: row.at[k].add(1))(x, at[:5]),
            "count": [jnp.bincount(at, length=5), jnp.nonzero(at, size=7), jnp.unique(at, size=4)],
            "none": x.at[at[:0]].set(y[:0]),
        }

    at = np.array([3, 0, 1, 77, 3, 4, -1])
    return program, (normal(5, 4, dtype=dtype), at, normal(7, 4, dtype=dtype))


@case(np.float64, np.int16)
def reductions(dtype):
    def program(x):
        results = {}
        for axis in (0, 1, 2):
            results[f"axis {axis}"] = applied(jnp, "sum prod max argmin sort argsort", x, axis)
            results[f"running {axis}"] = applied(lax, "cumsum cumprod cummax", x, axis)
        results["reversed"] = applied(lax, "cumsum cummin", x, 1, True)
        results["several"] = applied(jnp, "sum min mean var any", x, (0, 2))
        results["whole"] = applied(jnp, "sum max median argmax", x)
        results["keys"] = lax.sort((x.round(), x[::-1], x * 2), dimension=2, num_keys=2)
        results["top_k"] = lax.top_k(x, 3)
        results["log"] = lax.cumlogsumexp(x * 1.0, 2)
        results["any function"] = lax.reduce(x, dtype(0), lambda a, b: a + b + a * b, (1,))
        return results

    return program, (normal(2, 3, 7, dtype=dtype),)


@case(np.float64, np.complex64, np.int32)
def products(dtype):
    def program(x, y):
        return {
            "matmul": [x @ y, x[0] @ y[0], x[0] @ y[0, :, 0], x[0, 0] @ y[0], x[0, 0] @ x[1, 1]],
            "einsum": [
                jnp.einsum("bij,bjk->kib", x, y),
                jnp.einsum("bij,cjk,bk->c", x, y, y[:, 0]),
            ],
            "outer": [jnp.outer(x[0], y[0, 0]), jnp.kron(x[0], y[0]), jnp.tensordot(x, y, 0)],
            "scalar": jnp.dot(x[0, 0, 0], y),
            "wider": lax.dot(x[0], y[0], preferred_element_type=np.result_type(dtype, np.int64)),
        }

    return program, (normal(2, 3, 4, dtype=dtype), normal(2, 4, 5, dtype=dtype))


@case()
def windows():
    def program(x, k):
        convolve, pool = lax.conv_general_dilated, lax.reduce_window
        pooling = (1, 1, 2, 3), (1, 1, 2, 1), "SAME"
        channels_last = ("NHWC", "HWIO", "NHWC")
        return {
            "line": [jnp.convolve(x[0, 0, 0], k[0, 0, 0], mode) for mode in ("full", "valid")],
            "plain": convolve(x, k, (1, 2), "SAME"),
            "dilated": convolve(x, k, (2, 1), [(1, -1), (2, 0)], (2, 1), (1, 2)),
            "features": convolve(x, k[:, :2], (1, 1), "VALID", feature_group_count=2),
            "depthwise": convolve(x, k[:, :1], (1, 1), "VALID", feature_group_count=4),
            "batches": convolve(x, k, (1, 1), "VALID", batch_group_count=2),
            "layout": convolve(
                x.transpose(0, 2, 3, 1), k.T, (1, 1), "SAME", None, None, channels_last
            ),
            "max": pool(x, -np.inf, lax.max, *pooling),
            "grad": jax.grad(lambda v: jnp.sin(pool(v, -np.inf, lax.max, *pooling)).sum())(
                x.round()
            ),
            "jvp": jax.jvp(lambda v: pool(v, np.inf, lax.min, *pooling), [x], [x**2]),
            "min": pool(x, np.inf, lax.min, *pooling),
            "sum": pool(x, 0.0, lax.add, *pooling, (1, 1, 2, 1), (1, 1, 1, 2)),
        }

    return program, (normal(2, 4, 5, 6), normal(8, 4, 2, 3))


@case(np.float32, np.float64)
def fourier(dtype):
    def program(x, line):
        return {
            **applied(jnp.fft, "fft ifft2 rfft rfftn irfft irfft2", x),
            "odd": jnp.fft.irfft(x + 1j * x[::-1], 7),
            "lengths": [jnp.fft.fft(line[:n]) / n for n in (1, 37, 64, 131, 300)],
        }

    return program, (normal(3, 6, dtype=dtype), normal(300, dtype=dtype))


@case()
def control_flow():
    def program(x, n):
        def step(total, row):
            return total * 0.5 + row, (total.sum(), row[:2])

        def collatz(k):
            return lax.while_loop(
                lambda s: s[0] > 1,
                lambda s: (lax.cond(s[0] % 2, lambda: 3 * s[0] + 1, lambda: s[0] // 2), s[1] + 1),
                (k, 0),
            )

        branches = [jnp.sin, jnp.cos, lambda v: v, jnp.exp]
        return {
            "scan": [lax.scan(step, x[0], x[:m], reverse=m == 3) for m in (0, 1, 3, 4)],
            "fori": lax.fori_loop(1, n, lambda i, v: v.at[i].add(v[i - 1]), x),
            "while": [collatz(n), jax.vmap(collatz)(n + jnp.arange(5))],
            "switch": [lax.switch(n - k, branches, x) for k in (-4, 1, 2, 9)],
            "map": lax.map(jnp.cumsum, x),
            "associative": lax.associative_scan(jnp.add, x),
            "checkpoint": jax.value_and_grad(jax.checkpoint(lambda v: jnp.tanh(v).sum()))(x),
            "grad": jax.grad(lambda v: lax.scan(step, v[0], jnp.sin(v))[0].sum())(x),
        }

    return program, (normal(4, 3), 3)


@case()
def distributions():
    def program(key, a):
        r = jax.random
        return {
            "normal": [r.normal(key, (50,), dtype) for dtype in (np.float32, float, complex)],
            "gamma": [r.gamma(key, a), r.loggamma(key, a)],
            "others": [r.truncated_normal(key, -1, 2, (4,)), r.exponential(key), r.gumbel(key)],
            "counts": [r.poisson(key, 2 * a), r.poisson(key, 12 + a)],
        }

    return program, (jax.random.PRNGKey(5), np.array([0.3, 1.0, 3.5]))


@case()
def rare_primitives():
    def program(x):
        return {
            "gamma": lax.igamma_grad_a(x**2, x.T**2),
            "largest": lax.approx_max_k(x, 2),
        }

    return program, (normal(4, 4),)


@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
@pytest.mark.parametrize("name", CASES)
def test_results_are_those_of_jax(name):
    program, arguments = CASES[name]()
    compiled = qjit.qjit(program)
    assert_agree(compiled(*arguments), by_jax(program, *arguments))
    assert ("runtime.callback" in compiled.mlir) == (name == "rare_primitives")

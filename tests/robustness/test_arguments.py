"""Arguments as users have them, and results that belong to the caller alone."""

import collections
import enum
import gc
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest

import qjit
from qjit_runtime.program import Spec, aligned_empty

GRID = np.arange(12.0).reshape(3, 4) ** 2 / 8
Point = collections.namedtuple("Point", "x y")


def summarise(m):
    return m @ np.arange(1.0, 5.0), m + 1


def test_any_layout_reads_the_same():
    compiled = qjit.qjit(summarise)
    records = np.zeros((3, 4), [("flag", "u1"), ("value", "f8")])
    records["value"] = GRID
    for matrix in [
        GRID,
        np.asfortranarray(GRID),
        GRID[::-1, ::-1],
        np.tile(GRID, 2)[:, ::2],
        np.broadcast_to(GRID[1], (3, 4)),
        np.frombuffer(b"-" + GRID.tobytes(), offset=1).reshape(3, 4),
        GRID.astype(">f8"),
        GRID.T.astype(">f8").T,
        records["value"],
        qml.numpy.array(GRID, requires_grad=True),
        jnp.asarray(GRID).T.T,
    ]:
        for _ in range(2):  # the second call takes the short way, if there is one
            jax.tree.map(np.testing.assert_allclose, compiled(matrix), summarise(np.array(matrix)))


def test_types_and_containers_are_those_of_jax():
    def describe(tree):
        return jax.tree.map(lambda x: (x, x + x, jnp.sum(x)), tree)

    tree = {
        "arrays": [np.array([3, 100], t) for t in ["?", "i1", "u2", "i4", "u8", "f4", "c8", "c16"]],
        "odd": (np.zeros((0, 3)), np.array(1.5), np.array([2**53 + 1])),
        "python": Point([0.5, -2, True], {"z": 1 - 2j, "none": None}),
        "numpy": collections.OrderedDict(b=np.float32(0.5), a=np.int8(-3), c=np.True_),
        "reversed": np.array([1, 2], np.int16)[::-1],
    }
    actual, expected = (jit(describe)(tree) for jit in (qjit.qjit, jax.jit))
    jax.tree.map(lambda a, b: np.testing.assert_array_equal(a, b, strict=True), actual, expected)


def test_integers_stay_exact_or_are_refused():
    successor = qjit.qjit(lambda n: n + 1)
    assert successor(0.5) == 1.5
    assert int(successor(2**53)) == 2**53 + 1
    assert successor(enum.IntEnum("Colour", "RED GREEN").GREEN) == 3
    assert successor(qml.numpy.array(0.25)) == 1.25
    with pytest.raises(OverflowError, match=r"'n' at position 0 .* 64 bits"):
        successor(2**63)


def test_random_keys_pass_in_and_out():
    keys = jax.random.split(jax.random.key(1), 3)
    assert (qjit.qjit(lambda k: jax.random.fold_in(k[1], 7))(keys)) == jax.random.fold_in(
        keys[1], 7
    )


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ((1.0, object()), {}, "'mode' at position 1 of 'f' is a object"),
        (({"a": [1.0, object()]},), {}, r"'x\['a'\]\[1\]' at position 0 of 'f' is a object"),
        ((1.0,), {"mode": bytearray()}, "'mode' of 'f' is a bytearray"),
        ((1.0, 2.0, object()), {}, "at position 2 of 'f' is a object"),
        ((np.array(["a"]),), {}, "is an array of <U1"),
        ((np.array([None]),), {}, "is an array of object"),
        ((np.array([1], "m8[s]"),), {}, "is an array of timedelta64"),
        ((np.ma.array([1.0], mask=True),), {}, "is a masked array"),
    ],
)
def test_what_cannot_be_an_argument_is_refused_by_name(args, kwargs, message):
    @qjit.qjit
    def f(x, mode=None, *rest):
        return x

    with pytest.raises(TypeError, match=rf"test_arguments.py:\d+: .*{message}.*static_argnums"):
        f(*args, **kwargs)


def test_a_deleted_array_is_an_exception():
    compiled, x = qjit.qjit(jnp.sin), jnp.ones(3)
    compiled(x)
    x.delete()
    with pytest.raises(RuntimeError, match="deleted"):
        compiled(x)


@pytest.mark.parametrize("make", [np.array, jnp.array])
def test_arguments_are_not_modified(make):
    def energy(a, b):
        return jnp.sum(qjit.for_loop(0, 4, 1)(lambda i, v: v.at[i].set(v[i] * b[3 - i]))(a))

    values = [1.0, 2.0, 3.0, 5.0]
    x = make(values)
    value, gradient = qjit.qjit(qjit.value_and_grad(energy))(x, x)
    assert (value, gradient.tolist(), x.tolist()) == (22, values[::-1], values)


@pytest.mark.parametrize("size", [64, 4096])
def test_results_share_nothing_with_arguments_code_or_other_calls(size):
    table = np.linspace(1.0, 2.0, size)

    def views(x):
        y = x * 2
        return x, x.reshape(8, -1), y, y, y[:16], jnp.asarray(table)

    compiled, x = qjit.qjit(views), aligned_empty(Spec((size,), np.dtype(float)))
    x[:] = np.arange(size)
    expected = views(x.copy())
    calls = [compiled(x) for _ in range(4)]
    x[:] = -1
    del compiled
    gc.collect()
    arrays = [np.asarray(leaf) for leaf in jax.tree.leaves(calls)]
    assert not any(np.shares_memory(*pair) for pair in itertools.combinations(arrays, 2))
    for results in calls:
        jax.tree.map(np.testing.assert_array_equal, results, expected)

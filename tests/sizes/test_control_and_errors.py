"""Sizes that change in loops and branches, those that are compiled in, and those that are wrong."""

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest

import qjit
from agreement import assert_same
from circuits import qnode
from traces import assert_one_program, counted

ROWS = [np.sin(np.arange(3.0 * n)).reshape(n, 3) for n in (5, 3, 2)]
OPEN = {"abstracted_axes": {0: "n"}}


def resizing(turns, body, *carried):
    return qjit.for_loop(0, turns, 1, allow_array_resizing=True)(body)(*carried)


def plainly(turns, body, carried):
    for i in range(turns):
        carried = body(i, carried)
    return carried


def test_each_carried_array_has_its_own_length():
    def grow(n):
        return resizing(
            n, lambda i, a, b: (jnp.append(a, i), jnp.hstack([b, b])), jnp.zeros(0), jnp.ones(1)
        )

    assert_one_program(grow, lambda n: (np.arange(1.0 * n), np.ones(2**n)), (3, 0, 6))


def test_a_loop_may_swap_the_sizes_of_an_array():
    def turn(i, x):
        return x.reshape(x.shape[::-1])

    start = np.arange(6.0).reshape(2, 3)
    assert_one_program(
        lambda n: resizing(n, turn, start), lambda n: plainly(n, turn, start), (1, 2, 3)
    )


def test_a_while_loop_shrinks_its_array():
    def pascal(x):
        loop = qjit.while_loop(lambda a: a.shape[0] > 1, allow_array_resizing=True)
        return loop(lambda a: a[1:] + a[:-1])(x)

    assert_one_program(
        pascal, lambda x: plainly(len(x) - 1, lambda i, a: a[1:] + a[:-1], x), ROWS, **OPEN
    )


@pytest.mark.parametrize(("ours", "theirs"), [(qjit.grad, jax.grad), (qjit.hessian, jax.hessian)])
def test_derivatives_of_a_resizing_loop(ours, theirs):
    def total(loop, n):
        return lambda y: loop(n, lambda i, a: jnp.append(jnp.sin(a) * y, y), jnp.ones(1)).sum()

    assert_one_program(
        lambda n: ours(total(resizing, n))(0.5), lambda n: theirs(total(plainly, n))(0.5), (3, 0)
    )


def test_branches_return_different_sizes():
    def pick(x):
        return qjit.cond(x > 2)(lambda: x * jnp.ones(3)).otherwise(lambda: x * x * jnp.ones(5))()

    def closed_form(x):
        return (np.full(3, x), 3.0) if x > 2 else (np.full(5, x * x), 10 * x)

    assert_one_program(
        lambda x: (pick(x), qjit.grad(lambda y: pick(y).sum())(x)), closed_form, (3.0, 1.5)
    )


def test_a_size_from_the_index_of_a_loop():
    def add(i, total):
        return total + jnp.arange(i).sum()

    assert_one_program(
        lambda n: qjit.for_loop(0, n, 1)(add)(0), lambda n: n * (n - 1) * (n - 2) // 6, (5, 0, 9)
    )


def test_a_size_from_a_measurement():
    def circuit(angle):
        qml.RX(angle, 0)
        return jnp.ones(1 + 2 * qjit.measure(0))

    compiled = qjit.qjit(qnode(circuit, 1))
    assert [compiled(angle).shape for angle in (np.pi, 0.0)] == [(3,), (1,)]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: jnp.where(x.shape[0] == 3, 1, 0),
        lambda x: 1 if x.shape == (3, 3) else 0,
        lambda x: int(x.shape[0] in (2, 3)),
        lambda x: {2: 7, 3: 8, 5: 9}[x.shape[0]],
        len,
        lambda x: jnp.fft.fft(x[:, 0]),
        lambda x: jnp.roll(x, 1, 0) + jnp.tile(x[0], x.shape[0]).sum(),
    ],
)
def test_what_needs_a_size_gets_the_true_one(function):
    compiled = qjit.qjit(lambda x: function(x), **OPEN)
    for x in ROWS:
        assert_same(compiled(x), function(x))


def test_a_size_that_cannot_be_compiled_in_is_refused_with_its_line():
    with pytest.raises(
        qjit.CompileError, match=r"errors.py:\d+: The operation 'fft' needs the sizes"
    ):
        qjit.qjit(lambda x: jnp.fft.fft(jnp.ones(x.astype(int))))(3.0)


@pytest.mark.parametrize(
    ("function", "wrong", "kind", "words"),
    [
        (lambda n: jnp.ones(n), -1, RuntimeError, "is negative"),
        (lambda n: jnp.ones((n, n)), 10**10, MemoryError, "needs more than"),
        (lambda n: jnp.cumsum(jnp.ones(n)) @ jnp.ones(2), 3, RuntimeError, "do not agree"),
        (lambda n: jnp.cumsum(jnp.ones(n)).max(), 0, RuntimeError, "too short"),
    ],
)
def test_a_wrong_size_raises_with_its_line_and_leaks_nothing(function, wrong, kind, words):
    compiled = qjit.qjit(traced := counted(function))
    before = qjit.debug.memory_stats().live_bytes
    with pytest.raises(kind, match=rf"errors.py:\d+: .*{words}"):
        compiled(wrong)
    assert_same(compiled(2), function(2))
    assert (traced.traces, qjit.debug.memory_stats().live_bytes) == (1, before)


def test_transformations_from_outside():
    compiled, x = qjit.qjit(lambda x: jnp.sin(x).sum(), **OPEN), np.arange(3.0)
    assert_same(jax.jit(jax.grad(compiled))(x), np.cos(x))
    assert_same(qml.grad(compiled)(qml.numpy.array(x)), np.cos(x))


def test_the_stages_can_be_kept(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    compiled = qjit.qjit(lambda n: jnp.cumsum(jnp.ones(n)), keep_intermediate=True)
    assert_same(compiled(2), np.array([1.0, 2.0]))
    assert "memref<?xf64>" in (compiled.workspace / "index.html").read_text().replace(
        "\\u003c", "<"
    )

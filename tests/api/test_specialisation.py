"""What is traced again, and why. A user's own exception passes once, unchanged."""

import io
import re

import jax.numpy as jnp
import networkx as nx
import numpy as np
import pennylane as qml
import pytest

import qjit
from agreement import assert_same
from circuits import loop, qnode


def in_for_loops(depth, body, total):
    step = (lambda i, x: in_for_loops(depth - 1, body, x)) if depth > 1 else body
    return qjit.for_loop(0, 3, 1)(step)(total)


def in_while_loops(depth, body, total):
    def step(i, x):
        return i + 1, in_while_loops(depth - 1, body, x) if depth > 1 else body(i, x)

    return qjit.while_loop(lambda i, x: i < 3)(step)(0, total)[1]


def in_python_loops(depth, body, total):
    for i in range(3):
        total = in_python_loops(depth - 1, body, total) if depth > 1 else body(i, total)
    return total


def complain(x):
    raise ValueError("mine")


MISTAKES = {
    KeyError: lambda x: {"rate": 0.1}["rote"],
    ValueError: complain,
    ZeroDivisionError: lambda x: 1 // 0,
    TypeError: lambda x: jnp.dot(jnp.ones(2) * x, jnp.ones(3)),
    AttributeError: lambda x: np.no_such_function(x),
}


@pytest.mark.parametrize("kind", MISTAKES)
@pytest.mark.parametrize("nest", [in_for_loops, in_while_loops, in_python_loops])
def test_a_mistake_five_loops_deep_runs_once(nest, kind):
    visits = io.StringIO()

    def body(i, x):
        visits.write("*")
        qml.RX(x * i, 0)
        return x + MISTAKES[kind](x)

    def circuit(x):
        return nest(5, body, x), qml.probs()

    with pytest.raises(kind) as caught:
        qjit.qjit(qnode(circuit, 1), autograph=nest is in_python_loops)(0.1)
    assert visits.getvalue() == "*" and set(vars(caught.value)) <= {"__notes__"}  # JAX's


def test_what_unrolling_cannot_mend_is_not_unrolled():
    visits = []

    def body(i, x):
        visits.append(1)
        return x if x > 0 else -x

    with pytest.raises(TypeError, match="Python cannot branch"):
        qjit.qjit(lambda x: in_for_loops(5, body, x))(0.1)
    assert len(visits) == 1


def checked(i):
    assert isinstance(i, int)
    return i


def wrapped(i):
    try:
        return [4, 5, 6][i]
    except TypeError as error:
        raise LookupError("no such layer") from error


def labelled(i):
    label = f"w{i}"
    return {"w0": 4, "w1": 5, "w2": 6}[label]


NEEDS_PYTHON = {
    "list": lambda i: [4, 5, 6][i],
    "dict": lambda i: {0: 4, 1: 5, 2: 6}[i],
    "get": lambda i: 2 * {1: 4, 2: 5, 3: 6}.get(i + 1),
    "label": labelled,
    "graph": lambda i: len(list(nx.path_graph(3).neighbors(i))),
    "method": lambda i: i.bit_length(),
    "repeat": lambda i: len("ab" * i),
    "slice": lambda i: jnp.arange(4)[:i].sum(),
    "assert": checked,
    "wrapped": wrapped,
    "branch": lambda i: qjit.cond(i > 5)(lambda: [][0]).otherwise(lambda: 1)(),
    "inner": lambda i: qjit.for_loop(0, i, 1)(lambda j, t: t + [4, 5][j])(0),
    "never": lambda i: qjit.for_loop(0, 0, 1)(lambda j, t: [][0])(i),
    "never while": lambda i: qjit.while_loop(lambda t: t < 0)(lambda t: [][0])(i),
}


@pytest.mark.parametrize("name", NEEDS_PYTHON)
@pytest.mark.parametrize("nest", [in_for_loops, in_while_loops])
def test_a_loop_whose_index_python_needs_is_unrolled(nest, name):
    def total(x):
        return nest(1, lambda i, x: 2 * x + NEEDS_PYTHON[name](i), x)

    assert_same(qjit.qjit(total)(0.5), total(0.5))


def report_of(function, *args, **options):
    log = io.StringIO()
    qjit.qjit(function, verbose=True, logfile=log, **options)(*args)
    return log.getvalue()


def test_only_the_loop_that_must_be_is_unrolled_and_reported():
    def total(x):
        def row(i, x):
            return qjit.for_loop(0, 10**7, 1)(lambda j, x: x + [1.0, 2.0][i])(x)

        return qjit.for_loop(0, 2, 1)(row)(x)

    first = total.__code__.co_firstlineno
    (line,) = [line for line in report_of(total, 0.0).splitlines() if "unrolled" in line]
    assert f"py:{first + 4}: the loop is unrolled: Python needs an integer" in line
    assert line.endswith(f"py:{first + 2})")


def turns(n):
    loop(n, lambda _: qml.RX(0.1, 0))
    return qml.expval(qml.Z(0))


@pytest.mark.parametrize(
    ("circuit", "is_static", "route"),
    [
        (qnode(turns, 1), False, "is staged with its loops and branches, for our simulator"),
        (qnode(turns, 1, "null.qubit"), False, "for the trace back end"),
        (
            qml.compile(qnode(turns, 1)),
            True,
            "becomes a tape, .* since it has the transform 'compile'",
        ),
        (qml.compile(qnode(turns, 1)), False, "is staged .* since its gates depend on run-time"),
        (qnode(turns, 1, "foreign"), True, "unrolled, for a device called through Python"),
        (
            qml.noise.insert(qnode(turns, 1), qml.RX, 0.1, position="end"),
            False,
            "each call.* 'insert' needs a tape",
        ),
    ],
)
def test_the_route_of_a_qnode_is_reported(circuit, is_static, route):
    assert re.search(
        f"the QNode 'turns' .*{route}", report_of(circuit, 2, static_argnums=[0] * is_static)
    )

"""Under autograph a function gives what plain Python gives."""

import dataclasses
import itertools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest

import qjit

PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


@program
def branches(x, n):
    if x > 2:
        y = x * 2
    elif x > 0 and n != 3:
        y = 1
    else:
        y, unused = -x, "only here"  # noqa: F841
    return y + (1 if not n or 0 < x <= n else 2)


@program
def matches(x, n):
    for i in range(n + 2):
        match (i + n) % 5:
            case 0:
                continue
            case 1 | 2 if x > 0:
                x = x - 1
            case other if other == n:
                return x * other
            case _:
                x = x + i
    match (n, "text"):
        case (count, str()):
            return x + count


@program
def returns_from_a_loop_that_python_starts(x, n):
    while n < 9:
        if n % 3 == 0:
            return x * float(n)
        n += 1
    return -x


@program
def ranges(x, n):
    for i in range(n):
        for j in range(i, -1, -2):
            x = x + i * j
    for i, j in zip(reversed(range(n)), range(1, 9), strict=False):
        x += i - 2 * j
    for last in range(3):  # noqa: B007
        pass
    return x + last


@program
def arrays(x, n):
    total = 0
    for i, row in enumerate(jnp.outer(jnp.arange(3) + n, jnp.ones(2) * x), 1):
        for value in row:
            total += i * value
    for weight in np.array([0.5, 2.0]):
        total *= weight
    return total


@program
def jumps(x, n):
    for i in range(10):
        if i == n:
            break
        if i % 2:
            continue
        x += i
    else:
        x = -x
    while True:
        x = x / 2
        if abs(x) < 0.1:
            break
    for factor in [1.5, 2, 3]:
        x *= factor
        if x > 0.1:
            break
    for k in itertools.count(2):
        if k * k > n:
            break
    return x + k


@program
def early_returns(x, n):
    if n == 0:
        return 7.0, 0
    if x < 0:
        if n == 3:
            return x, 1
        y = -x
    else:
        y = x
    for i in range(n):
        j = 0
        while j < i:
            j += 1
            if i * j * y > 5:
                return y, 10 * i + j
    return 0, -1


@program
def assignment_in_a_test(x, n):
    while (half := n // 2) > 0:
        n, x = half, x + half
    else:
        x += 100
    return x


@dataclasses.dataclass(slots=True)
class Box:
    count: int


@program
def python_containers(x, n):
    totals = {"even": 0.0, "odd": [0.0]}
    same, box = totals, Box(0)

    def count():
        box.count += 1

    for i in range(n):
        if i % 2 == 0:
            totals["even"] += x
            count()
        else:
            totals["odd"][0] -= x
    return same, box.count


@program
def loops_that_need_python(x, n):
    items, table, rng = [], {}, np.random.default_rng(0)
    for i in range(3):
        items.append(x * i)
    for i in range(3):
        table[f"key{i}"] = i
    for i in range(3):
        x += [1, 10, 100][i]
    for i in range(3):
        x += 2**-i
    for _ in range(300):
        x += rng.normal()
    numbers = iter(range(9))
    for _ in range(3):
        x += sum(itertools.islice(numbers, 2))
    grown = jnp.ones(1)
    while len(grown) < 3:
        grown = jnp.append(grown, x)
    return items, table, grown


@program
def size_computed_by_a_loop(x, n):
    size = 0
    for i in range(3):
        size += i
    return jnp.full(size, x)


@program
def builtins_and_tables(x, n):
    table, weights = np.arange(12.0), [0.5, 2, -1]
    for i in range(n):
        x += max(i, 2) - min([x, 1]) + int(x / 3) + table[i] * weights[i % 3]
        if i in (1, 3) or all(v > 9 for v in (x, i)):
            x -= float(i not in range(2))
    return x


@program
def identities(x, n):
    seen = False
    for i in range(n):
        if seen is True:
            x += 1
        seen = i > 1 and x is not None
    flag = re.ASCII
    for _ in range(n):
        x, flag = x + (flag is re.ASCII), re.ASCII
    return x


@program
def integers_beyond_64_bits(x, n):
    product = 1
    for i in range(1, 26):
        product *= i
    return x * (product / 1e20)


class Base:
    def scale(self, x):
        return x if x > 1 else 3 * x


class Model(Base):
    __offset = 0.5

    def __call__(self, x, n):
        for _ in range(n):
            x = super().scale(x) - self.__offset
        return x


@program
def calls(x, n):
    def shift():
        nonlocal x
        x = x + 1

    if n > 1:
        shift()
    return Model()(x, n) + sum(map(lambda v: v if v > 0 else 0, [x, -x]))  # noqa: C417


@pytest.mark.parametrize("function", PROGRAMS, ids=lambda function: function.__name__)
def test_results_are_those_of_python(function):
    compiled = qjit.qjit(function, autograph=True)
    for arguments in itertools.product([-1.5, 0.4, 2.5], [0, 1, 3, 12]):
        actual, expected = compiled(*arguments), function(*arguments)
        assert jax.tree.structure(actual) == jax.tree.structure(expected)
        for got, wanted in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
            np.testing.assert_allclose(got, wanted, rtol=1e-12, err_msg=str(arguments))


def test_item_assignment_means_what_it_does_in_numpy():
    def update(matrix, n):
        history, nested = np.zeros(4), {"m": matrix * 1}
        for i in range(n):
            matrix[i, 1:] += i
            matrix[0][i] = matrix[i, i] * 2
            matrix[i, 0], matrix[0, i] = matrix[0, i], matrix[i, 0]
            nested["m"][i] **= 2
            history[i] = matrix.sum()
        matrix[np.array([1, 1])] += 1
        return matrix, history, nested["m"]

    matrix = np.arange(9.0).reshape(3, 3)
    actual = qjit.qjit(update, autograph=True)(matrix, 3)
    for got, wanted in zip(actual, update(matrix.copy(), 3), strict=True):
        np.testing.assert_allclose(got, wanted)


def test_a_loop_with_constant_bounds_is_not_unrolled():
    @qjit.qjit(autograph=True)
    def iterate(x):
        for i in range(100_000):
            x = jnp.cos(x) if i % 2 else x
        return x

    np.testing.assert_allclose(iterate(1.0), 0.7390851332151607)
    assert iterate.mlir.count("math.cos") == 1


def test_circuits_and_their_gradients():
    def layer(x, wire):
        if x > 0.5:
            qml.RX(x, wire)
        else:
            qml.RY(x, wire)

    @qml.qnode(qml.device("default.qubit", wires=3))
    def circuit(xs, n):
        for _ in range(n):
            for wire, x in enumerate(xs):
                layer(x, wire)
            qml.adjoint(layer)(xs[0] / 2, 1)
            for wire in range(2):
                qml.CNOT([wire, wire + 1])
        return qml.expval(qml.Z(2))

    xs = jnp.array([0.9, 0.2, 0.7])
    value, slope = qjit.qjit(qjit.value_and_grad(circuit), autograph=True)(xs, 2)
    expected = jax.value_and_grad(circuit)(xs, 2)
    np.testing.assert_allclose([value, *slope], [expected[0], *expected[1]], atol=1e-12)


@pytest.mark.parametrize("measure", ["qjit", "qml"])
def test_branching_on_a_measurement(measure):
    @qjit.qjit(autograph=True)
    @qml.qnode(qml.device("default.qubit", wires=1))
    def reset(x):
        qml.RX(x, 0)
        if {"qjit": qjit, "qml": qml}[measure].measure(0):
            qml.X(0)
        return qml.expval(qml.Z(0))

    np.testing.assert_allclose([reset(x) for x in (0.0, 1.5, np.pi)], 1)


def test_functions_given_to_jax_are_converted():
    def ramp(x):
        return x * x if x > 0 else 0.0

    slopes = qjit.qjit(lambda xs: jax.vmap(jax.grad(ramp))(xs), autograph=True)
    np.testing.assert_allclose(slopes(jnp.array([-1.0, 3.0])), [0, 6])


def test_raise_and_assert_happen_when_their_branch_is_taken():
    @qjit.qjit(autograph=True)
    def root(x):
        assert x < 100, "too large"
        if x >= 0:
            y = jnp.sqrt(x)
        else:
            raise KeyError("negative")
        return y

    with pytest.raises(KeyError, match="negative"):
        root(-1.0)
    with pytest.raises(AssertionError, match="too large"):
        root(200.0)
    assert root(4.0) == 2


def test_operators_built_in_loops_and_branches():
    @qml.qnode(qml.device("default.qubit", wires=3))
    def circuit(x):
        if x > 0:  # noqa: SIM108
            gate = qml.RX(x, 0)
        else:
            gate = qml.RY(x, 1)  # noqa: F841
        total = 0 * qml.Z(0)
        for wire in range(3):
            total = total + x * qml.Z(wire)
        for wire in range(2):
            last = qml.Z(wire)
        return qml.expval(total), qml.expval(last)

    compiled = qjit.qjit(circuit, autograph=True)
    np.testing.assert_allclose([compiled(0.3), compiled(-0.5)], [circuit(0.3), circuit(-0.5)])


def undefined(x):
    if x > 0:
        y = x
    return y


def two_shapes(x):
    if x > 0:
        return jnp.ones(2)
    return jnp.ones(3)


def two_shapes_and_a_default(x):
    if x > 0:
        if x > 1:
            return jnp.ones(2)
        else:
            return jnp.ones(3)
    return jnp.ones(2)


def appended(x):
    found = []
    if x > 0:
        found.append(x)
    return found


def growing(x):
    values = jnp.ones(1)
    while x > 0:
        values, x = jnp.append(values, x), x - 1
    return values


@pytest.mark.parametrize(
    ("function", "line", "cause"),
    [
        (undefined, 1, "'y' is not given a value by every branch"),
        (two_shapes, 3, "The result has different shapes"),
        (two_shapes_and_a_default, 2, "The result has different shapes"),
        (appended, 2, "'found' is changed in place"),
        (growing, 2, "'values' changes its shape"),
    ],
)
def test_errors_name_the_cause_and_the_line(function, line, cause):
    where = f"test_autograph.py:{function.__code__.co_firstlineno + line}: "
    with pytest.raises(qjit.AutoGraphError, match=where + cause):
        qjit.qjit(function, autograph=True)(1.0)


def test_without_autograph_the_error_suggests_it():
    where = f"test_autograph.py:{undefined.__code__.co_firstlineno + 1}: "
    with pytest.raises(jax.errors.TracerBoolConversionError, match=where + ".*autograph=True"):
        qjit.qjit(undefined)(1.0)
    with pytest.raises(TypeError, match=r"test_autograph.py:\d+: .*use jax.numpy"):
        qjit.qjit(lambda x: np.asarray(x))(1.0)


def test_disabling():
    def in_block(x):
        with qjit.disable_autograph:
            return branches(x, 1)

    for function in (in_block, lambda x: qjit.disable_autograph(branches)(x, 1)):
        with pytest.raises(jax.errors.TracerBoolConversionError):
            qjit.qjit(function, autograph=True)(1.0)


def test_a_library_is_converted_only_if_it_is_included():
    import colorsys

    def value(r):
        return colorsys.rgb_to_yiq(*colorsys.yiq_to_rgb(r, 0.3, 0.2))

    with pytest.raises(jax.errors.TracerBoolConversionError):
        qjit.qjit(value, autograph=True)(0.9)
    compiled = qjit.qjit(value, autograph=True, autograph_include=["colorsys"])
    np.testing.assert_allclose(compiled(0.9), value(0.9))


def test_source():
    assert "if_stmt" in qjit.autograph_source(qjit.qjit(branches, autograph=True))
    with pytest.raises(qjit.AutoGraphError, match="no source"):
        qjit.autograph_source(eval("lambda x: x"))

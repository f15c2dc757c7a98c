"""Compiled loops, indices, sets and arrays mean what they mean in Python."""

import collections
import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest

import qjit
from agreement import assert_same


def node(wires, shots=None, device="lightning.qubit", **options):
    return lambda f: qml.QNode(f, qml.device(device, wires=wires), shots=shots, **options)


def reference(f, wires, **options):
    return qml.QNode(f, qml.device("default.qubit", wires=wires), **options)


def close(got, expected, tol=1e-8):
    assert_same(got, expected, atol=tol)


def agrees(f, wires, *args, autograph=False, **options):
    """The compiled circuit against the same one on plain default.qubit."""
    expected = reference(f, wires)(*args)
    close(qjit.qjit(node(wires, **options)(f), autograph=autograph)(*args), expected)


def stir(count):
    for w in range(count):
        qml.Rot(0.3 + w, 0.8 + 0.4 * w, -0.5 * w, w)
    for w in range(count - 1):
        qml.CRY(0.9 + w, [w, w + 1])


def repeat(count, action):
    @qml.for_loop(count)
    def body(k):
        action(k)

    body()


def test_negative_power_of_a_loop_index_is_a_fraction():
    def f():
        @qml.for_loop(4)
        def halve(k):
            qml.RY(2**-k, 0)

        halve()
        return qml.expval(qml.Z(0))

    close(qjit.qjit(node(1)(f))(), np.cos(1.875))


@pytest.mark.slow
def test_qasm_loads_when_qjit_is_imported_before_pennylane():
    code = "import qjit, pennylane as qml; qml.from_qasm3('qubit a; ry(0.3) a;')()"
    subprocess.run([sys.executable, "-c", code], check=True, timeout=100)


@pytest.mark.parametrize(
    ("source", "angle"),
    [
        ("float t = 0.1; for int i in [0:4] { ry(t) a; t = t * 2; }", 1.5),
        ("int n = 0; for int i in [0:4] { n += i; } ry(0.3 * n) a;", 1.8),
        ("for int i in [0:4] { if (i == 1) { continue; } ry(0.3) a; }", 0.9),
        ("int i = 0; while (i < 3) { ry(0.2) a; i += 1; }", 0.6),
    ],
)
def test_loops_of_a_qasm_program(source, angle):
    def f():
        qml.from_qasm3(f"qubit a; {source}", {"a": 0})()
        return qml.expval(qml.Z(0))

    close(qjit.qjit(node(1)(f))(), np.cos(angle))


def test_for_loop_body_draws_from_an_iterator():
    def f():
        angles = iter([0.1, 0.5, 0.9])
        repeat(3, lambda k: qml.RY(next(angles), 0))
        return qml.expval(qml.Z(0))

    close(qjit.qjit(node(1)(f))(), np.cos(1.5))


def test_index_in_a_set_chooses_gates_in_a_for_loop():
    def f():
        repeat(3, lambda k: qml.X(k) if k in {0, 2} else None)
        return qml.probs()

    close(qjit.qjit(node(3)(f))(), np.eye(8)[5])


def test_pair_of_indices_in_a_set_of_edges():
    def f():
        edges = {(0, 1), (1, 2)}
        qml.X(0)
        for i in range(3):
            for j in range(3):
                if (i, j) in edges:
                    qml.CNOT([i, j])
        return qml.probs()

    close(qjit.qjit(node(3)(f), autograph=True)(), np.eye(8)[7])


def test_index_looked_up_with_a_default():
    def f():
        fields, hits = {1: 0.5}, collections.Counter([0, 0])
        for i in range(3):
            qml.RY(fields.get(i, 0.0) + 0.1 * hits[i], 0)
        return qml.expval(qml.Z(0))

    close(qjit.qjit(node(1)(f), autograph=True)(), np.cos(0.7))


def test_member_of_a_set_is_found_or_refused():
    def f(k):
        return 1.0 if k in {0, 1} else 2.0

    assert [qjit.qjit(f)(k) for k in (1, 2)] == [1, 2]
    with pytest.raises(qjit.CompileError, match=r"meaning.py:\d+: .*set or a dict"):
        qjit.qjit(lambda x: f(jnp.argmax(x)))(np.ones(2))


def test_wire_label_formatted_from_a_for_loop_index():
    def f():
        repeat(3, lambda k: qml.X(f"q{k}"))
        return qml.expval(qml.Z("q1"))

    close(qjit.qjit(node(None, device="default.qubit")(f))(), -1.0)


def test_fourier_angles_with_a_run_time_size():
    def f(n):
        stir(4)
        for i in range(n):
            qml.Hadamard(i)
            for j in range(i + 1, n):
                qml.ControlledPhaseShift(np.pi * 2 ** (i - j), [j, i])
        return qml.probs([0, 1])

    agrees(f, 4, 4, autograph=True)


def test_series_with_a_running_factorial():
    def f(x):
        factorial, total = 1, 1.0
        for k in range(1, 40):
            factorial *= k
            total = total + x**k * (1 / factorial)
        return total

    close(qjit.qjit(f, autograph=True)(5.0), np.exp(5.0), 1e-6)


def test_geometric_series_in_a_long_constant_loop():
    def f(x):
        for k in range(300):
            x = x + 1 / 2**k
        return x

    close(qjit.qjit(f, autograph=True)(0.0), 2.0)


def test_comparisons_of_a_constant_index_add_as_numbers():
    def f(x):
        for k in range(4):
            x = x + ((k > 0) + (k > 1))
        return x

    close(qjit.qjit(f, autograph=True)(0.0), 5.0)


def test_rows_of_a_constant_matrix_scaled_in_place():
    def f(x):
        m = np.ones((3, 4))
        for row in m:
            row /= row.sum()
        return m @ x

    close(qjit.qjit(f, autograph=True)(np.arange(4.0)), np.full(3, 1.5))


def test_constant_array_updated_while_it_is_iterated():
    def f(x):
        sums = np.arange(1.0, 5.0)
        for i, value in enumerate(sums):
            if i < 3:
                sums[i + 1] += value
        return x * sums[-1]

    close(qjit.qjit(f, autograph=True)(1.0), 10.0)


def test_scipy_draws_anew_in_each_iteration():
    import scipy.stats

    def f(x):
        np.random.seed(0)
        for _ in range(4):
            x = x + scipy.stats.norm.rvs()
        return x

    close(qjit.qjit(f, autograph=True)(0.0), np.random.RandomState(0).normal(size=4).sum())


def test_generator_with_a_run_time_filter():
    def f(x):
        return sum(v for v in x if v > 0)

    close(qjit.qjit(f, autograph=True)(np.array([1.0, -2.0, 3.0])), 4.0)


def test_assignment_expression_after_a_run_time_and():
    def f(x):
        if x > 0 and (y := x - 3) < 0:
            return y
        return x

    close(qjit.qjit(f, autograph=True)(1.0), -2.0)


def test_assignment_through_a_run_time_mask():
    def f(x):
        y = x * 1
        y[y < 0] = 0.0
        return y

    close(qjit.qjit(f, autograph=True)(np.array([1.0, -2.0])), np.array([1.0, 0.0]))


def test_handler_catches_a_raise_in_a_run_time_branch():
    def f(x):
        try:
            if x < 0:
                raise ValueError
            y = x
        except ValueError:
            y = 0.0
        return y

    close(qjit.qjit(f, autograph=True)(-1.0), 0.0)


def test_tuple_wire_label_made_from_a_loop_index():
    def f():
        for i in range(2):
            qml.X([(0, i)])
        return qml.probs()

    close(
        qjit.qjit(node([(0, 0), (0, 1)], device="default.qubit")(f), autograph=True)(), np.eye(4)[3]
    )


def test_gate_on_the_wires_of_an_outcome():
    def f():
        qml.X(qml.measure(0).wires)
        return qml.expval(qml.Z(0))

    close(qjit.qjit(node(None, device="default.qubit")(f))(), -1.0)


def test_operators_on_a_loop_index_do_not_all_commute():
    def f():
        for i in range(3):
            if not qml.is_commuting(qml.X(i), qml.Z(1)):
                qml.X(3)
        return qml.expval(qml.Z(3))

    close(qjit.qjit(node(4)(f), autograph=True)(), -1.0)


def test_other_name_for_an_array_that_takes_a_traced_value_is_refused():
    def fill(array, x):
        array[0] = x
        return array

    def returned(x):
        a = np.zeros(2)
        a = fill(a, x)
        return a.sum()

    def in_place(x):
        a = np.zeros(2)
        fill(a, x)
        return a.sum()

    def added(x):
        a = b = np.zeros(2)
        a += x
        return b

    close(qjit.qjit(returned, autograph=True)(2.0), 2.0)
    for f in (in_place, added):
        with pytest.raises(qjit.CompileError, match=r"meaning.py:\d+: .*would not see"):
            qjit.qjit(f, autograph=True)(2.0)


def test_loop_sees_traced_updates_of_the_array_that_it_iterates():
    def f(x):
        sums = np.arange(1.0, 5.0)
        for i, value in enumerate(sums):
            if i < 3:
                sums[i + 1] += x * value
        return sums[-1]

    close(qjit.qjit(f, autograph=True)(0.5), f(0.5))


def test_loop_of_run_time_length_cannot_draw_from_numpy():
    def f(x):
        rng = np.random.default_rng(0)
        while x < 3:
            x = x + rng.random()
        return x

    with pytest.raises(qjit.CompileError, match=r"meaning.py:\d+: The loop draws from 'rng'"):
        qjit.qjit(f, autograph=True)(0.0)


def test_long_pure_loop_compiles_as_a_loop():
    def series(steps):
        def f(x):
            for k in range(steps):
                x = x + (-1) ** k / (2 * k + 1) + 2.0**-k * (k % 3 == 0)
            return x

        return qjit.qjit(f, autograph=True)

    short, long = series(1000), series(10**7)
    close(short(0.0), short.original_function(0.0))
    close(long(0.0), np.pi / 4 + 8 / 7, 1e-6)
    assert long.mlir.count("\n") <= short.mlir.count("\n") < 200


def test_function_without_source_is_compiled_path_by_path():
    names = {}
    exec("def f(x):\n if x > 2: return 1.0\n return x if x > 0 or x < -5 else -x", names)
    compiled = qjit.qjit(names["f"], autograph=True)
    for x in (3.0, 1.5, -1.0, -7.0):
        close(compiled(x), names["f"](x))


def test_an_iterator_is_advanced_as_often_as_in_python():
    def total(n, flag):
        source, found = iter(range(100)), 0
        for _ in range(n):
            found += next(source)
        if flag:
            next(source)
        return found + next(source)

    compiled = qjit.qjit(total, autograph=True)
    assert [compiled(*x) for x in [(4, False), (3, True)]] == [total(4, False), total(3, True)]


def test_a_callback_may_advance_an_iterator_in_a_loop_of_run_time_length():
    source, seen = iter(range(100)), []
    note = qjit.debug.callback(lambda: seen.append(next(source)))
    qjit.qjit(lambda x: qjit.for_loop(0, x.astype(int), 1)(lambda i: note())())(3.0)
    assert seen == [0, 1, 2]

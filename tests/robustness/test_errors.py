"""Errors are short and name the user's line; limits are refusals; names are only data."""

import os
import threading
import traceback

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest

import qjit
from qjit_passes import pipeline
from qjit_passes.ir.text import parse_module
from qjit_runtime.process import memory_limit

HERE = r"test_errors.py:\d+: "
NAMES = ["<lambda>", "main", "free", "sin", "qjit_main", "qjit_alloc", "llvm.trap", "", "0", ".."]
NAMES += ['a"b\\22', "../../up", "/abs", "two words\n", "функция", "\0", "x" * 5000]


def files_in_traceback(error):
    return [frame.filename for frame in traceback.extract_tb(error.__traceback__)]


def test_a_users_exception_comes_as_itself_without_our_frames():
    def faulty(x):
        return qjit.for_loop(0, 2, 1)(lambda i, y: {}["missing"])(x)

    with pytest.raises(KeyError) as caught:
        qjit.qjit(faulty)(1.0)
    files = files_in_traceback(caught.value)
    assert files[-1] == __file__ and len(files) <= 6
    with pytest.raises(KeyError) as caught:
        qjit.qjit(faulty, verbose=True)(1.0)
    assert any("qjit_frontend" in file for file in files_in_traceback(caught.value))


def test_an_internal_failure_says_how_to_keep_the_ir(monkeypatch):
    monkeypatch.setitem(pipeline.PASSES, "bufferize", dict)
    with pytest.raises(
        qjit.CompileError, match=HERE + "Internal error.*keep_intermediate"
    ) as caught:
        qjit.qjit(lambda x: x + np.random.default_rng().random())(1.0)
    assert len(str(caught.value)) < 500 and isinstance(caught.value.__cause__, TypeError)


def test_an_unknown_primitive_is_refused_with_its_name_and_line():
    primitive = jax.extend.core.Primitive("teleport")
    primitive.def_abstract_eval(lambda x: x)
    with pytest.raises(qjit.CompileError, match=HERE + ".*teleport"):
        qjit.qjit(lambda x: primitive.bind(x))(1.0)


@pytest.mark.parametrize("dtype", [jnp.float8_e4m3fn, jnp.int4, jnp.bfloat16, jnp.float16])
def test_rare_dtypes_give_jaxs_result_or_a_refusal(dtype):
    def function(x):
        return (x.astype(dtype) * x.astype(dtype)).astype(float)

    x = np.array([1.0, 2.0])
    try:
        assert qjit.qjit(function)(x).tolist() == [1, 4]
    except qjit.CompileError as error:
        assert np.dtype(dtype).name in str(error) and "Internal" not in str(error)


def test_endless_recursion_is_a_refusal():
    def factorial(n):
        return qjit.cond(n > 0)(lambda: n * factorial(n - 1))()

    def looping(n):
        return qjit.for_loop(0, 2, 1)(lambda i, m: looping(m))(n)

    for function in (factorial, looping):
        with pytest.raises(qjit.CompileError, match=HERE + ".*too deeply"):
            qjit.qjit(function)(3)


def test_loops_nest_forty_deep():
    def nest(depth, x):
        return qjit.for_loop(0, 1, 1)(lambda i, y: nest(depth - 1, y))(x) if depth else jnp.sin(x)

    assert qjit.qjit(qjit.grad(lambda x: nest(40, x)))(0.5) == pytest.approx(np.cos(0.5))


@pytest.mark.parametrize("shape", [(2**61,), (2**61 + 1,), (2**32, 2**32), (2**21,) * 3])
def test_an_array_whose_size_overflows_is_refused(shape):
    def function(i):
        return jnp.zeros(shape).at[(i,) * len(shape)].set(1.0)[(i - 1,) * len(shape)]

    with pytest.raises(MemoryError, match=HERE + ".*too large"):
        qjit.qjit(function)(5)


def test_an_array_larger_than_the_memory_is_a_memory_error():
    size = memory_limit() // 4
    for function in (lambda i: jnp.zeros(size).at[i].set(1.0)[i - 1], lambda i: jnp.full(size, i)):
        with pytest.raises(MemoryError):
            qjit.qjit(function)(5)


@pytest.mark.parametrize("qubits", [45, 63, 64, 200])
def test_too_many_qubits(qubits):
    @qml.qnode(qml.device("lightning.qubit", wires=qubits))
    def circuit(angle):
        for wire in range(qubits):
            qml.RY(angle, wire)
            qml.CNOT([wire, (wire + 1) % qubits])
        return qml.expval(qml.Z(0))

    with pytest.raises((MemoryError, qjit.CompileError), match=HERE + f".*{qubits} (qubits|wires)"):
        qjit.qjit(circuit)(0.3)


def test_large_temporaries_and_long_loops_need_little_stack():
    def loss(x):
        def step(i, total):
            return total + jnp.sort(jnp.sin(x * i))[7] + jnp.sort(x[:30] * i)[0]

        return jax.lax.fori_loop(0, 2, step, 0.0) + jax.lax.fori_loop(
            0, 100_000, lambda i, s: s + jnp.cumsum(x[:8] * i)[i % 8], 0.0
        )

    x, results = np.linspace(0.1, 1, 100_000), []
    compiled = qjit.qjit(qjit.grad(loss))
    expected = compiled(x)
    usual = threading.stack_size(256 * 1024)
    thread = threading.Thread(target=lambda: results.append(compiled(x)))
    thread.start()
    threading.stack_size(usual)
    thread.join()
    assert np.array_equal(results, [expected])


def test_any_name_is_safe(tmp_path, monkeypatch):
    (work := tmp_path / "a" / "work").mkdir(parents=True)
    monkeypatch.chdir(work)
    for name in NAMES:

        def helper(x):
            return jnp.sin(x)

        def function(x, helper=helper):
            return qjit.grad(qjit.subroutine(helper, inline=False))(x)

        helper.__name__ = helper.__qualname__ = function.__name__ = name
        compiled = qjit.qjit(function, keep_intermediate=True)
        assert compiled(0.5) == pytest.approx(np.cos(0.5))
        assert compiled.workspace.parent == work
        parse_module(compiled.mlir)
    assert os.listdir(tmp_path) == ["a"] and os.listdir(tmp_path / "a") == ["work"]
    assert len(os.listdir(work)) == len(NAMES)


def test_any_text_is_safe(capsys):
    text = '"}\\00 %s %n {x} \n; @main \0 𝜓'

    @qjit.qjit
    def function(x):
        qjit.debug.print(text.replace("{", "{{").replace("}", "}}") + "{x}", x=x)
        qjit.debug_assert(x > 0, text)

    with pytest.raises(RuntimeError) as caught:
        function(-1)
    assert str(caught.value).endswith(text) and capsys.readouterr().out == text + "-1\n"
    parse_module(function.mlir)

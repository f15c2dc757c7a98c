"""Programs that run without Python, and Catalyst's way of driving a compilation."""

import pickle
import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest

import qjit
from agreement import assert_same
from qjit.debug import compile_executable, print_memref


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(function, *args, **options):
    binary = compile_executable(qjit.qjit(function, **options), *args)
    return subprocess.run([binary], capture_output=True, text=True, timeout=60, env={})


def printed(function, *args, **options):
    done = run(lambda *xs: print_memref(function(*xs)), *args, **options)
    assert done.returncode == 0, done.stderr
    return np.array(eval(done.stdout.splitlines()[-1]))


def chain(x, wires):
    for wire in range(wires):
        qml.RY(x[wire % 2], wire)
        qml.CNOT([wire, (wire + 1) % wires])
    return qml.expval(qml.Z(1) @ qml.X(0))


@pytest.mark.parametrize(
    ("name", "wires", "options"),
    [
        ("lightning.qubit", 17, {}),
        ("lightning.qubit", 3, {"c_dtype": np.complex64}),
        ("default.tensor", 6, {"max_bond_dim": 4}),
    ],
)
def test_a_gradient_and_its_simulator(name, wires, options):
    def cost(device):
        return qml.QNode(lambda x: chain(x, wires), device)

    x = np.array([0.3, 1.1])
    ours = cost(qml.device(name, wires=wires, **options))
    expected = qml.grad(cost(qml.device("default.qubit")))(qml.numpy.array(x))
    assert_same(printed(qjit.grad(ours), x), expected, atol=1e-6)


def test_linear_algebra_and_run_time_sizes():
    matrix, rows = np.random.default_rng(0).normal(size=(2, 40, 40))
    assert_same(
        printed(lambda a: jnp.linalg.solve(a @ a, rows[0]), matrix),
        np.linalg.solve(matrix @ matrix, rows[0]),
        atol=1e-8,
    )
    assert_same(printed(jnp.cumsum, rows[0], abstracted_axes={0: "n"}), np.cumsum(rows[0]))


def test_a_seed_gives_the_draws_of_a_call():
    circuit = qml.QNode(
        lambda: (qml.H(0), qml.sample())[1], qml.device("lightning.qubit", wires=1), shots=50
    )
    assert_same(printed(circuit, seed=3), qjit.qjit(circuit, seed=3)())


def test_a_failure_names_its_line():
    circuit = qml.QNode(lambda w: qml.expval(qml.Z(w)), qml.device("lightning.qubit", wires=2))
    done = run(circuit, 5)
    assert done.returncode == 1
    assert "ValueError: " in done.stderr and "test_executables.py:" in done.stderr
    assert "wire 5 is out of range for a device with 2 wires" in done.stderr


def test_a_callback_is_refused_by_name():
    @qjit.pure_callback
    def lookup(x) -> float:
        return x

    with pytest.raises(qjit.CompileError, match=r"test_executables.py:\d+: .*no Python.*lookup"):
        run(lambda x: lookup(x), 1.0)


def test_print_memref_in_a_call_and_under_a_gradient(capfd):
    def shown(x):
        for array in (jnp.array([[1, -20], [0, np.iinfo(int).min]]), x * 1j, x[:0]):
            print_memref(array)
        return jnp.sum(x**2)

    assert_same(qjit.qjit(qjit.grad(shown))(np.array([0.5])), np.ones(1))
    lines = capfd.readouterr().out.splitlines()
    assert lines[0].endswith("rank = 2 offset = 0 sizes = [2, 2] strides = [2, 1] data =")
    assert lines[1::2] == ["[[1, -20], [0, -9223372036854775808]]", "[(0,0.5)]", "[]"]


def test_the_steps_of_a_compilation():
    traces = []

    def scaled(x: float):
        traces.append(x)
        return {"y": 2 * x}

    compiled = qjit.QJIT(scaled, qjit.CompileOptions(capture=True, async_qnodes=True))
    compiled.aot_compile()
    assert compiled.jit_compile([1.0]) is False and len(traces) == 1
    _, (result,), tree, (argument,) = compiled.capture([np.ones(3)])
    assert (result.shape, argument.shape, tree) == ((3,), (3,), jax.tree.structure({"y": 0}))
    assert "tensor<3xf64>" in str(compiled.generate_ir()) and "fmul" in compiled.compile()[1]
    assert_same(compiled.run([np.ones(3)], {}), {"y": np.full(3, 2.0)})
    assert len(traces) == 2


def test_options_in_use_cannot_be_changed_and_can_be_pickled():
    options = qjit.qjit(jnp.sin, seed=4).compile_options
    with pytest.raises(AttributeError, match="compile it anew"):
        options.seed = 5
    assert pickle.loads(pickle.dumps(options)).seed == 4


def test_stage_groups_list_the_passes_of_the_user():
    def mine(module):
        pass

    groups = qjit.debug.get_compilation_stages_groups(
        qjit.CompileOptions(pipelines={"simplify": mine})
    )
    assert dict(groups)["simplify"] == ["simplify", "mine"]

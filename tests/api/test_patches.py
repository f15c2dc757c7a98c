"""What we change in JAX and PennyLane is listed, and plain programs do not notice it."""

import ast
import importlib
import re
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest

import qjit
from agreement import assert_same
from circuits import qnode

ANGLES = np.random.default_rng(0).uniform(-1, 1, (5, 4, 3))


def test_plain_pennylane_in_another_thread_disturbs_no_trace():
    tracing, disturbed = Event(), Event()

    def traced(x):
        qml.RX(x, 0)
        tracing.set()
        assert disturbed.wait(30)
        qml.RX(x, 0)
        return qml.expval(qml.Z(0))

    def plain(x):
        qml.RY(x, 0)
        with qml.QueuingManager.stop_recording():
            disturbed.set()
            compiled.result(30)
        return qml.expval(qml.X(0))

    with ThreadPoolExecutor(1) as pool:
        compiled = pool.submit(qjit.qjit(qnode(traced, 1)), 0.3)
        assert tracing.wait(30)
        qml.X(0)
        assert_same(qnode(plain, 1)(0.5), np.sin(0.5))
    assert_same(compiled.result(), np.cos(0.6))


def test_the_patches_leave_plain_pennylane_and_jax_as_they_were():
    with qml.queuing.AnnotatedQueue() as queue:
        qml.X(0)
        qml.expval(qml.Y(0)).diagonalizing_gates()  # decorated with `stop_recording` at import
    assert queue.queue == [qml.X(0), qml.expval(qml.Y(0))]
    assert "unstack" not in str(jax.make_jaxpr(lambda x: x[1, 2])(ANGLES[0]))
    circuit = qnode(lambda x: (qml.RX(x[0], 0), qml.expval(qml.Z(0)))[1], 1)
    assert_same(jax.jit(circuit)(np.array([0.3])), np.cos(0.3))


def test_compiled_function_first_called_inside_a_plain_qnode():
    angle = qjit.qjit(lambda n: qjit.for_loop(0, n, 1)(lambda i, total: total + 0.1)(0.0))
    circuit = qnode(lambda n: (qml.RX(angle(n), 0), qml.expval(qml.Z(0)))[1], 1)
    assert_same(circuit(3), np.cos(0.3))


@pytest.mark.parametrize("optimiser", [qml.AdamOptimizer(), qml.SPSAOptimizer(maxiter=5)])
def test_an_optimiser_that_would_stand_still_is_refused(optimiser):
    with pytest.raises(qjit.CompileError, match="Optimizer cannot step inside"):
        qjit.qjit(lambda x: optimiser.step(jnp.sin, x))(0.3)


def test_a_plain_qnode_may_apply_gates_from_another_thread():
    def circuit():
        with ThreadPoolExecutor(1) as pool:
            pool.submit(qml.X, 0).result()
        return qml.expval(qml.Z(0))

    assert qnode(circuit, 1)() == -1


@pytest.mark.slow
def test_pennylane_is_whole_if_we_are_imported_first():
    script = "import qjit, pennylane as qml; gates = qml.from_qasm3('qubit a; x a;')\n"
    script += "print(len(qml.tape.make_qscript(gates)()))"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "1\n", done.stderr


ROOT = Path(__file__).parents[2]


def foreign_private_names():
    """By file, the names with an underscore that it takes from objects which are not ours."""
    files = [*ROOT.glob("qjit/**/*.py"), *ROOT.glob("frontend/**/*.py")]
    nodes = {file: list(ast.walk(ast.parse(file.read_text()))) for file in files}
    ours, used = {"_fields", "_make", "_replace", "_asdict", "_getframe", "_exit"}, defaultdict(set)
    for file, node in ((each, part) for each in files for part in nodes[each]):
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") in ("self", "cls"):
            ours.add(node.attr)
        elif isinstance(node, ast.Attribute):
            used[file].add(node.attr)
        elif isinstance(node, ast.ImportFrom):
            used[file].update(node.module.split("."), [alias.name for alias in node.names])
        elif isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("getattr", "hasattr"):
            used[file].add(str(getattr(node.args[1], "value", "")))
        elif isinstance(node, ast.FunctionDef):
            ours.add(node.name)
    return {
        file: {x for x in names - ours if re.match("_[a-z]", x)} for file, names in used.items()
    }


def test_private_names_stay_in_compat_and_are_in_the_manual():
    found, page = foreign_private_names(), (ROOT / "docs/compatibility.md").read_text()
    assert {file: x for file, x in found.items() if x and file.parent.name != "compat"} == {}
    names = set().union(*found.values())
    assert len(names) > 10 and [name for name in names if name not in page] == []


def private_names_of_pennylane():
    """Objects of PennyLane's, each with the private names that we take from it."""
    devices = {name: qml.device(name, wires=1) for name in ("default.qubit", "null.qubit")}
    return [
        (qml.QueuingManager, "_active_contexts"),
        (qml.queuing.AnnotatedQueue, "_lock"),
        (qml.QNode, "_get_shots"),
        (importlib.import_module("pennylane.workflow.qnode"), "_to_qfunc_output_type"),
        (qml.transforms.merge_rotations(atol=1e-9), "_kwargs"),
        (qml.CompilePipeline(), "_compile_pipeline"),
        (qml.PauliRot(0.1, "X", 0), "_queue_category _hyperparameters"),
        (qml.sample(), "_dtype"),
        (devices["default.qubit"], "_debugger _wires _rng _prng_seed _prng_key"),
        (devices["null.qubit"], "_target_device"),
        (qml.device("default.tensor", wires=2), "_max_bond_dim _cutoff"),
        (qml.wires.Wires(0), "_labels _hash"),
        (qml.wires, "_process"),
        (qml.pauli.PauliWord, "_matmul"),
        (importlib.import_module("pennylane.ops.op_math.prod"), "_swappable_ops"),
        (
            qml.X(0) @ qml.Y(0),
            "_build_pauli_rep _pauli_rep _overlapping_ops _has_overlapping_wires",
        ),
        (qml.X(0) + qml.Y(0), "_grouping_indices"),
    ]


def test_each_private_name_of_pennylane_is_still_there():
    pairs = [(owner, x) for owner, names in private_names_of_pennylane() for x in names.split()]
    assert [f"{owner!r}.{name}" for owner, name in pairs if not hasattr(owner, name)] == []
    found = foreign_private_names()
    used = [x for file, x in found.items() if file.stem in ("pennylane", "operator_algebra")]
    assert set().union(*used) <= {name for _, name in pairs}


def test_a_thread_that_stops_recording_hides_no_queue_of_another():
    stopped, closed = Event(), Event()

    def bystander():
        with qml.QueuingManager.stop_recording():
            stopped.set()
            assert closed.wait(30)

    with ThreadPoolExecutor(1) as pool:
        try:
            with qml.queuing.AnnotatedQueue() as queue:
                waiting = pool.submit(bystander)
                assert stopped.wait(30)
                qml.X(0)
        finally:
            closed.set()
        waiting.result()
    assert queue.queue == [qml.X(0)] and not qml.QueuingManager.recording()

"""MLIR's own `mlir-opt` accepts the kept files. Optional: it must be on the PATH."""

import shutil
import subprocess

import jax
import jax.numpy as jnp
import pennylane as qml
import pytest

import qjit
from qjit_passes.ir.text import parse_module, print_module

_NAMES = ["mlir-opt", *(f"mlir-opt-{version}" for version in range(25, 18, -1))]
MLIR_OPT = next(filter(None, map(shutil.which, _NAMES)), None)


@qml.qnode(qml.device("default.qubit", wires=3))
def circuit(angles):
    qml.StronglyEntanglingLayers(angles.reshape(1, 3, 3), range(3))
    qjit.cond(qjit.measure(0))(lambda: qml.X(1))()
    return qml.expval(qml.Z(1) @ qml.X(2))


def hybrid(x):
    """Has ops of every dialect."""
    y = qjit.while_loop(lambda y: y.sum() < 20)(lambda y: y.at[2].mul(2.0) + jnp.exp(-y))(x)
    y = jax.lax.cond(y[0] > 0, jnp.sort, lambda y: jnp.abs(y * (1 + 2j)), y)
    square = y.reshape(3, 3) @ x.reshape(3, 3) + 50 * jnp.eye(3)
    qjit.debug_assert(jnp.isfinite(square), "overflow")
    return circuit(jnp.cumsum(y)) + jnp.linalg.solve(square, y[:3]).astype(jnp.float32).max()


@pytest.mark.skipif(MLIR_OPT is None, reason="mlir-opt is not installed")
def test_every_stage_is_valid_mlir_as_kept_and_in_generic_form(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    compiled = qjit.qjit(qjit.grad(hybrid), keep_intermediate=True)
    compiled(jnp.linspace(0.1, 0.9, 9))
    files = sorted(compiled.workspace.glob("*.mlir"))
    assert len(files) == 7
    for file in files:
        kept = file.read_text()
        for text in (kept, print_module(parse_module(kept), generic=True)):
            command = [MLIR_OPT, "--allow-unregistered-dialect"]
            done = subprocess.run(command, input=text, capture_output=True, text=True, timeout=60)
            assert done.returncode == 0, f"{file.name}: {done.stderr[:2000]}"

"""Counts that are made without running, and the files and pictures that show them."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest

import qjit
from circuits import loop, qnode
from for_hardware import counts, random_block, with_passes
from qjit import passes

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def gate(_=None):
    qml.X(0)


def resources(gates, *args, level=0):
    return qjit.specs(qnode(lambda *x: (gates(*x), qml.probs(0))[1], 3), level)(*args).resources


@pytest.mark.parametrize("seed", range(4))
def test_counts_are_those_of_a_run(seed):
    def gates(x, n):
        random_block(seed, [0, 1, 2], x, n, length=12)
        qml.adjoint(qml.QubitUnitary(np.eye(4), [0, 1])), qjit.measure(0)

    counted, run = (resources(gates, np.array([0.3, 0.4]), 3, level=x) for x in (0, "device"))
    assert (counted.gate_types, counted.gate_sizes) == (run.gate_types, run.gate_sizes)
    assert counted.measurements == run.measurements and counted.is_exact


def doubling(depth):
    inner = doubling(depth - 1) if depth else gate
    return qjit.subroutine(lambda: [inner(), inner()][-1])


def collatz(n):
    @qml.while_loop(lambda k: k != 1)
    def step(k):
        gate()
        return jnp.where(k % 2, 3 * k + 1, k // 2)

    step(n)


@pytest.mark.parametrize(
    ("gates", "argument", "expected"),
    [
        (lambda n: loop(n, lambda _: loop(n, gate)), 10**15, 10**30),
        (lambda n: loop(n, lambda i: loop(i, gate)), 10**9, 10**9 * (10**9 - 1) // 2),
        (lambda n: loop(n, lambda i: loop(i, lambda j: loop(j, gate))), 10**6, 166666166667000000),
        (lambda n: loop(n, lambda i: qml.for_loop(i + 1, n)(gate)()), 10**6, 499999500000),
        (lambda n: loop(n, lambda i: qml.for_loop(i, 3)(gate)()), 10, 6),
        (lambda n: loop(n, lambda i: qml.for_loop(0, i, 3)(gate)()), 10, 18),
        (lambda n: loop(n, lambda i: qml.cond(i % 3 == 0, gate)()), 1000, 334),
        (lambda n: jax.lax.fori_loop(0, n, lambda i, _: gate(), None), 10**12, 10**12),
        (lambda n: qml.for_loop(n, 0, -2)(gate)(), 10**12 + 1, 10**12 // 2 + 1),
        (lambda sizes: loop(3, lambda i: loop(jnp.cumsum(sizes)[i], gate)), np.arange(3), 4),
        (lambda x: qml.cond(jnp.linalg.det(x) > 0.5, gate)(), np.eye(4), 1),
        (lambda _: doubling(30)(), 0, 2**31),
        (collatz, 27, 111),
    ],
)
def test_exact_counts(gates, argument, expected):
    assert counts(gates, 1, args=[argument]) == {"PauliX": expected}


@pytest.mark.parametrize(
    ("gates", "count", "doubt"),
    [
        (lambda: loop(10**9, lambda i: qml.cond(i % 2, gate)()), 10**9, "a branch is not decided"),
        (lambda: loop(10**9, lambda i: loop(i % 7, gate)), 6 * 10**9, "as at its longest"),
        (lambda: loop(2 + qml.measure(1), gate), 3, "as at its longest"),
        (
            lambda: qml.while_loop(lambda m: m)(lambda m: (gate(), qjit.measure(0))[1])(True),
            1,
            "as one turn",
        ),
    ],
)
def test_what_is_not_exact_says_so(gates, count, doubt):
    with pytest.warns(UserWarning, match=rf"test_counting.py:\d+: .*{doubt}|circuits.py.*{doubt}"):
        found = resources(gates)
    assert found.gate_types["PauliX"] == count and not found.is_exact and doubt in str(found)


def test_levels_by_number_and_by_name():
    def circuit(x):
        qml.H(0), qml.H(0), qml.RX(x, 0), qml.RX(x, 0), qml.Barrier(0), qml.SWAP([0, 1])
        return qml.expval(qml.Z(0))

    steps = [
        qml.transforms.undo_swaps,
        passes.cancel_inverses,
        qml.marker("clean"),
        passes.merge_rotations,
        passes.cancel_inverses,
    ]
    compiled = qjit.qjit(with_passes(qnode(circuit, 2), *steps))
    report = qml.specs(compiled, level="all")(0.3)
    assert {name: x.num_gates for name, x in report.resources.items()} == {
        "Before Tape Transforms": 5,
        "undo_swaps": 4,
        "Before MLIR Passes": 4,
        "clean": 2,
        "merge-rotations": 1,
        "cancel-inverses-2": 1,
    }
    assert "merge-rotations" in str(report)
    assert qjit.specs(compiled, "clean")(0.3).resources.num_gates == 2
    assert list(qjit.specs(compiled, "all-mlir")(0.3).level) == [2, 3, 4, 5]
    with pytest.raises(ValueError, match="no level 6; choose from 0 to 5"):
        qjit.specs(compiled, 6)(0.3)


def test_several_circuits_noise_shots_and_other_devices():
    noisy = qnode(
        lambda n: (loop(n, lambda _: qml.BitFlip(0.1, 0)), qml.probs())[1], 1, "default.mixed"
    )
    foreign = qml.set_shots(
        qnode(lambda n: (loop(n, gate), qml.measure(0), qml.counts())[2], 1, "foreign"), 10
    )
    found = qjit.specs(lambda n: (noisy(n), foreign(2 * n)), 0)(10**9).resources
    assert [x.gate_types for x in found] == [
        {"BitFlip": 10**9},
        {"PauliX": 2 * 10**9, "MidMeasureMP": 1},
    ]


def test_null_qubit_writes_its_file_at_every_call(tmp_path):
    path = tmp_path / "tally.json"
    device = qml.device("null.qubit", wires=100, track_resources=True, resources_filename=path)

    @qml.qnode(device)
    def circuit(x, n):
        loop(n, lambda i: qml.RX(x, i))
        qml.cond(qml.measure(0), qml.X, qml.Y)(1)
        return qml.expval(qml.Z(0))

    for function in (circuit, qjit.grad(circuit)):
        compiled = qjit.qjit(function)
        for n in (3, 5):
            assert compiled(0.1, n) == 0
            tally = json.loads(path.read_text())
            assert tally["gate_types"] == {"RX": n, "MidMeasureMP": 1, "PauliY": 1}
            assert (tally["total_allocations"], tally["depth"]) == (100, None)


def test_the_graph_shows_loops_branches_and_levels():
    def circuit(n):
        loop(7, lambda i: (qml.H(0), qml.RX(0.5, i), qml.CNOT([0, 1])))
        qml.cond(n > 1, qml.T)(1)
        return qml.expval(qml.Z(0))

    compiled = qjit.qjit(passes.to_ppr(qnode(circuit, 8)))
    texts = [
        {text.get_text() for text in qml.draw_graph(compiled, level=k)(2)[1].texts}
        for k in (0, None)
    ]
    assert {"for, 7 turns", "if", "Hadamard", "RX(0.50)", "computed", "expval(PauliZ)"} <= texts[0]
    assert "Z PPR-pi/8" in texts[1] and "Hadamard" not in texts[1]
